"""OBJ's material libraries. Parsed here so that every reference is confined to the model's directory."""

import contextlib
import math
import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ustnet_jax.errors import UserError
from ustnet_jax.formats.destination import Destination
from ustnet_jax.formats.source import SideFile, Source, decode_text, encode_text_like, parse_reference
from ustnet_jax.formats.textures import (
    TextureLoader,
    add_texture,
    convert_textures_to_mtl,
    read_image_file,
    try_convert_textures,
)
from ustnet_jax.geometry.shape import Material

_MAP_ROLES = {
    "map_Kd": "color",
    "map_Ke": "emissive",
    "norm": "normal",
    "map_Bump": "bump",
    "bump": "bump",
    "map_d": "alpha",
    "map_Pm": "metallic",
    "map_Pr": "roughness",
}
_CONVERTED_KEYWORDS = {"kd", "ke", "d", "tr", "ns", "pm", "pr", *map(str.lower, _MAP_ROLES)}
_STATEMENT = re.compile(r"(?m)^[ \t]*(\w+)[ \t]+(\S(?:.*\S)?)")
_IMAGE_KEYWORD = re.compile(r"(?i)map_(?!aat)\w+|bump|disp|decal|refl|norm")
_MAP_OPTIONS = re.compile(r"^(?:-(?:imfchan|type)\s+\w+\s+|-\w+\s+(?:(?:on|off|[-+.\deE]+)\s+)+)*")
# A line may list several libraries, and a library's name may have spaces.
_LIBRARY_SEPARATOR = re.compile(r"(?i)(?<=\.mtl)\s+")
_DEFAULT_DIFFUSE = 0.8
_MAX_SHININESS = 1000  # Blender's scale, on which roughness is 1 - sqrt(Ns / 1000).


class InlinedStatement(NamedTuple):
    """An MTL statement. If it refers to an image, `text` is all that precedes the reference."""

    text: str
    image: SideFile | None = None


class MaterialLibraries:
    """The material libraries of an OBJ file. Every image that they refer to is read, whether used or not.

    Args:
        source: The OBJ file.
        lines: The content of its `mtllib` lines.
    """

    def __init__(self, source: Source, lines: Sequence[str]) -> None:
        self._source = source
        self._files = TextureLoader(source)
        self._definitions: dict[str, tuple[dict[str, str], str]] = {}
        self._statements: dict[str, list[tuple[str, str]]] = {}
        self._appended_texts: dict[str, str] = {}
        self._references = [name for line in lines for name in _LIBRARY_SEPARATOR.split(line)]
        for reference in dict.fromkeys(self._references):
            try:
                self._read_library(reference)
            except UserError as error:
                source.side_files.pop((reference, "."), None)
                source.warn_skipped_side_file("a material library", error)

    def _read_library(self, reference: str) -> None:
        name, data = self._source.read_side_file(reference)
        statements = _STATEMENT.findall(decode_text(data))
        directory = _get_parent_directory(name)
        # Writing copies what was fetched, and another kind of file may be private.
        if not name.lower().endswith(".mtl") and all(key.lower() != "newmtl" for key, _ in statements):
            raise UserError(f"{name} defines no material")
        entries: dict[str, str] = {}
        material_statements: list[tuple[str, str]] = []
        for key, value in statements:
            if key.lower() == "newmtl":
                entries = {}
                self._definitions[value] = (entries, directory)
                material_statements = []
                self._statements[value] = material_statements
                continue
            material_statements.append((key, value))
            entries[key.lower()] = value
            if _IMAGE_KEYWORD.fullmatch(key):
                with contextlib.suppress(UserError):
                    read_image_file(self._source, _MAP_OPTIONS.sub("", value), directory)

    @property
    def material_names(self) -> list[str]:
        """The names of all the materials that the libraries define."""
        return list(self._definitions)

    def inline_definition(self, name: str) -> list[InlinedStatement]:
        """Return the statements of the material `name` with their images, omitting any that was not read."""
        statements = []
        for key, value in self._statements.get(name, ()):
            reference = _MAP_OPTIONS.sub("", value)
            if not _IMAGE_KEYWORD.fullmatch(key):
                statements.append(InlinedStatement(f"{key} {value}"))
            elif image := self._source.side_files.get((reference, self._definitions[name][1])):
                statements.append(InlinedStatement(f"{key} {value.removesuffix(reference)}", image))
        return statements

    def extend_first_library(self, definitions: str) -> bool:
        """Append `definitions` to the copy of the first library, as many programs read no other.

        Returns:
            False, after doing nothing, unless that library was read from beside the model.
        """
        if not self._references:
            return False
        reference = self._references[0]
        library = self._source.side_files.get((reference, "."))
        if library is None or "/" in library.name or ".." in parse_reference(reference).parts:
            return False
        self._appended_texts[reference] = f"\n{definitions}"
        return True

    def create_material(self, name: str) -> Material:
        """Return the material `name`, or a plain grey one if no library defines it."""
        entries, directory = self._definitions.get(name, ({}, "."))
        textures: dict[str, bytes] = {}
        for key, role in _MAP_ROLES.items():
            if reference := entries.get(key.lower()):
                textures |= self._files.load_texture(role, _MAP_OPTIONS.sub("", reference), directory)

        def parse_fractions(key: str, count: int, default: float) -> tuple[float, ...]:
            return tuple(
                min(max(value, 0.0), 1.0) for value in _parse_floats(entries.get(key), count, default)
            )

        def find_option(key: str, flag: str) -> str | None:
            match = re.search(rf"(?:^|\s){flag}\s+((?:[-+]?[.\d][-+.\deE]*\s+)+|on\s)", entries.get(key, ""))
            return match and match[1]

        color = parse_fractions("kd", 3, _DEFAULT_DIFFUSE)
        emissive = parse_fractions("ke", 3, 0.0)
        # Exporters that let a map replace its colour leave that colour black, or out.
        if "color" in textures and ("kd" not in entries or not any(color)):
            color = (1.0, 1.0, 1.0)
        (transparency,) = parse_fractions("tr", 1, 0.0)
        (alpha,) = parse_fractions("d", 1, 1 - transparency or 1.0)  # To some exporters, Tr 1 is opaque.
        (shininess,) = _parse_floats(entries.get("ns"), 1, 0.0)
        (roughness,) = parse_fractions("pr", 1, 1 - math.sqrt(min(max(shininess / _MAX_SHININESS, 0), 1)))
        return Material(
            name,
            color=(*color, alpha),
            textures=textures,
            metallic=1.0 if "metallic" in textures else parse_fractions("pm", 1, Material.metallic)[0],
            roughness=1.0 if "roughness" in textures else roughness,
            emissive=(1.0, 1.0, 1.0) if "emissive" in textures and not any(emissive) else emissive,
            alpha_mode="BLEND" if alpha < 1 or "alpha" in textures else "OPAQUE",
            normal_scale=_parse_floats(find_option("map_bump", "-bm") or find_option("bump", "-bm"), 1, 1.0)[
                0
            ],
            wrap=("clamp", "clamp") if find_option("map_kd", "-clamp") else Material.wrap,
            uv_scale=_parse_floats(f"{find_option('map_kd', '-s') or 1} 1", 2, 1.0),
            uv_offset=_parse_floats(f"{find_option('map_kd', '-o') or 0} 0", 2, 0.0),
        )

    def list_unconvertible_data(self) -> list[str]:
        """Return the libraries' entries for `Document.list_unconvertible_data`."""
        keywords = {key for entries, _ in self._definitions.values() for key in entries} - _CONVERTED_KEYWORDS
        descriptions = [f"the MTL statements {' '.join(sorted(keywords)):.80}"] if keywords else []
        return descriptions + self._files.list_unconvertible_data()

    def relink_line(self, line: str, destination: Destination) -> str:
        """Copy the libraries of an `mtllib` line to `destination`, and return the line's new content."""
        references = _LIBRARY_SEPARATOR.split(line)
        copied_references = [self._copy_library(reference, destination) for reference in references]
        return line if copied_references == references else " ".join(copied_references)

    def _copy_library(self, reference: str, destination: Destination) -> str:
        if (library := self._source.side_files.get((reference, "."))) is None:
            return destination.relink_reference(self._source, reference)

        def relink_statement(statement: re.Match[str]) -> str:
            if not _IMAGE_KEYWORD.fullmatch(statement[1]):
                return statement[0]
            image = _MAP_OPTIONS.sub("", statement[2])
            reference = destination.relink_reference(self._source, image, _get_parent_directory(library.name))
            return statement[0].removesuffix(image) + reference

        original_text = decode_text(library.data)
        text = _STATEMENT.sub(relink_statement, original_text) + self._appended_texts.get(reference, "")
        data = library.data if text == original_text else encode_text_like(text, library.data)
        return destination.relink_reference(self._source, reference, data=data)


def _get_parent_directory(name: str) -> str:
    return posixpath.dirname(name) or "."


def _parse_floats(text: str | None, count: int, default: float) -> tuple[float, ...]:
    """Parse `count` floats from `text`, repeating them if too few, with `default` for invalid ones."""
    try:
        values = [float(word) for word in (text or "").replace(",", ".").split()[:count]] or [default]
    except ValueError:
        values = [default]
    return tuple(value if math.isfinite(value) else default for value in (values * count)[:count])


def create_unique_names(materials: Sequence[Material]) -> list[str]:
    """Return a distinct name for each material, since OBJ identifies materials by name alone."""
    names: dict[str, None] = {}
    for index, material in enumerate(materials):
        name = " ".join(material.name.split()) or "material"
        while name in names:
            name += f"_{index}"
        names[name] = None
    return list(names)


def format_definition(name: str, statements: Sequence[InlinedStatement], destination: Destination) -> str:
    """Return the MTL definition of a material from another library, and add its images to `destination`."""
    lines = [f"newmtl {name}"]
    for text, image in statements:
        if image:
            filename = "_".join(posixpath.basename(image.name).split())
            destination.preferred_image_names.setdefault(image.data, filename)
        lines.append(text + add_texture(destination, image.data) if image else text)
    return "\n".join([*lines, ""])


def encode_library(materials: Mapping[str, Material], destination: Destination) -> bytes:
    """Return a new MTL file for `materials`, keyed by name, and add its images to `destination`."""
    lines = []
    for name, material in materials.items():
        red, green, blue, alpha = material.color
        lines += [
            f"newmtl {name}",
            f"Kd {red} {green} {blue}",
            f"d {1.0 if material.alpha_mode == 'MASK' else alpha}",
            "Ke {} {} {}".format(*material.emissive),
            f"Ns {_MAX_SHININESS * (1 - material.roughness) ** 2:.6g}",
            f"Pm {material.metallic}\nPr {material.roughness}",
            *_format_map_statements(material, destination),
        ]
    return "\n".join([*lines, ""]).encode(errors="replace")


def _format_map_statements(material: Material, destination: Destination) -> list[str]:
    images = try_convert_textures(convert_textures_to_mtl, material, destination)
    if "normal" in images:  # Blender looks for it under this name alone.
        images["bump"] = images["normal"]
    if "occlusion" in images:
        destination.lost_features.append("occlusion textures")
    if material.wrap not in (Material.wrap, ("clamp", "clamp")):
        destination.lost_features.append("texture wrapping")
    options = "-clamp on " if material.wrap == ("clamp", "clamp") else ""
    if (material.uv_scale, material.uv_offset) != (Material.uv_scale, Material.uv_offset):
        options += "-s {} {} 1 -o {} {} 0 ".format(*material.uv_scale, *material.uv_offset)
    bump_option = f"-bm {material.normal_scale} " if material.normal_scale != 1 else ""
    return [
        f"{key} {options}{bump_option if role == 'bump' else ''}{add_texture(destination, images[role])}"
        for key, role in _MAP_ROLES.items()
        if role in images and key != "bump"
    ]
