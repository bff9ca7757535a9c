"""Appending the parts that are copied from other files to a patched OBJ file."""

import numpy as np

from ustnet_jax.formats.destination import Destination
from ustnet_jax.formats.lines import Lines, format_polygons, format_rows
from ustnet_jax.formats.notices import report_warning
from ustnet_jax.formats.obj import mtl
from ustnet_jax.formats.obj.reader import FLAT_SMOOTHING_GROUPS, Obj
from ustnet_jax.formats.obj.vertex_tables import find_paired_keywords
from ustnet_jax.formats.obj.writer import get_corner_template, sanitize_name
from ustnet_jax.formats.revision import CannotPatchError, PartCopy, Revision
from ustnet_jax.geometry.naming import create_unique_name
from ustnet_jax.geometry.origin import Role
from ustnet_jax.geometry.shape import NO_MATERIAL, Material
from ustnet_jax.geometry.welding import FaceAdjacency, find_unique_rows, get_next_corner

_TEMPLATES = {"vt": "vt %.9g %.9g", "vn": "vn %.6f %.6f %.6f"}
_MIN_SMOOTH_COSINE = 1 - 1e-4  # Between the normals on the two sides of an edge.


class CopiedPartWriter:
    """Writes what the copied parts of `revision` add to `document`, other than their `v` statements.

    Raises:
        CannotPatchError: The file pairs its UVs or normals with its vertices by their order.
    """

    def __init__(self, document: Obj, revision: Revision, destination: Destination) -> None:
        if _TEMPLATES.keys() & find_paired_keywords(document):
            raise CannotPatchError("its UVs or normals are listed by vertex")
        self._document = document
        self._revision = revision
        self._destination = destination
        self._material_names = {
            slot: material.name for slot, material in enumerate(revision.before.materials)
        }
        # Blender ignores `s` in a file with any `vn`, so a file that relies on `s` must not get any.
        has_smoothing = not np.isin(document.smoothing_groups, FLAT_SMOOTHING_GROUPS).all()
        self._has_normals = bool(len(document.lines.select_by_keyword("vn")))
        self._allows_normals = self._has_normals or not has_smoothing

    def append_parts(self, text: str, vertex_indices: np.ndarray) -> str:
        """Complete the patched file, and add its libraries and images to the destination.

        Args:
            text: The patched file, with the parts' `v` statements and the original `mtllib` lines.
            vertex_indices: The OBJ index of each vertex of the new shape, (V,).

        Returns:
            The file's text.
        """
        definitions = self._define_materials()
        for part_copy in self._revision.copies:
            self._report_lost_colors(part_copy)
            text += self._format_part(Lines.from_text(text), part_copy, vertex_indices)
        is_stored = not definitions or self._document.libraries.extend_first_library(definitions)
        text = self._document.relink_libraries(text, self._destination)
        if is_stored:
            return text
        name = f"{self._destination.stem}_part.mtl"
        return f"mtllib {self._destination.add_side_file(name, definitions.encode(errors='replace'))}\n{text}"

    def _define_materials(self) -> str:
        """Name the materials that the file lacks, and return their MTL definitions."""
        edited_shape = self._revision.after
        destination = self._destination
        for side_file in self._document.source.side_files.values():
            destination.preferred_image_names.setdefault(side_file.data, side_file.name)
        used_names = {*self._material_names.values(), *self._document.libraries.material_names}
        definitions = []
        for part_copy in self._revision.copies if edited_shape.materials else ():
            for slot in np.unique(edited_shape.material_slots[part_copy.faces]).tolist():
                if slot in self._material_names:
                    continue
                material = Material("default") if slot == NO_MATERIAL else edited_shape.materials[slot]
                name = create_unique_name(" ".join(material.name.split()) or "material", used_names)
                used_names.add(name)
                self._material_names[slot] = name
                if statements := part_copy.part.mtl_definitions.get(material.name):
                    definitions.append(mtl.format_definition(name, statements, destination))
                else:
                    definitions.append(mtl.encode_library({name: material}, destination).decode())
        return "\n".join(definitions)

    def _report_lost_colors(self, part_copy: PartCopy) -> None:
        part = part_copy.part.shape
        loses_vertex_colors = part.colors is not None and self._revision.before.colors is None
        if part_copy.part.keeps_looks and (loses_vertex_colors or part.face_colors is not None):
            message = "the part is written without its vertex or face colours; use .glb to keep them"
            report_warning(self._destination.path, message)

    def _format_part(self, preceding_lines: Lines, part_copy: PartCopy, vertex_indices: np.ndarray) -> str:
        """Return the statements of one part, which follow the lines `preceding_lines`."""
        edited_shape = self._revision.after
        polygons = part_copy.polygons
        corner_values = {}
        if edited_shape.uvs is not None and not (
            part_copy.part.keeps_looks and part_copy.part.shape.uvs is None
        ):
            corner_values["vt"] = np.nan_to_num(edited_shape.uvs.reshape(-1, 2)[polygons.corners])
        if self._allows_normals and (part_copy.part.normals is not None or self._has_normals):
            corner_values["vn"] = self._revision.normals.reshape(-1, 3)[polygons.corners].round(6) + 0.0

        text = ""
        index_columns = [vertex_indices[edited_shape.faces.ravel()[polygons.corners]]]
        for keyword, values in corner_values.items():
            unique_rows, inverse = find_unique_rows(values)
            text += format_rows(_TEMPLATES[keyword], values[unique_rows]).decode()
            index_columns.append(len(preceding_lines.select_by_keyword(keyword)) + 1 + inverse)
        template = get_corner_template("vt" in corner_values, "vn" in corner_values)
        face_lines = format_polygons("f", template, np.column_stack(index_columns), polygons.sizes)

        groups = np.full(len(edited_shape.faces), "1" if "vn" in corner_values else "off", object)
        if not self._allows_normals:
            groups[part_copy.faces] = self._create_smoothing_groups(part_copy)
        names = edited_shape.object_names
        slots = edited_shape.material_slots
        # The patcher has written the first object's name, before its vertices.
        active_name = names[part_copy.faces[0]] if has_leading_header(self._revision, part_copy) else None
        active_slot = None
        active_group = None
        lines = []
        for face, face_line in zip(polygons.first_triangles.tolist(), face_lines, strict=True):
            if names[face] != active_name:
                active_name = names[face]
                active_slot = None
                lines += format_header(self._document, active_name, part_copy.part.name)
            if edited_shape.materials and slots[face] != active_slot:
                active_slot = slots[face]
                lines.append(f"usemtl {self._material_names[active_slot]}")
            if groups[face] != active_group:
                active_group = groups[face]
                lines.append(f"s {active_group}")
            lines.append(face_line)
        return text + "\n".join([*lines, ""])

    def _create_smoothing_groups(self, part_copy: PartCopy) -> np.ndarray:
        """Return a group for each face, (N,), such that edges with continuous normals are inside a group."""
        edited_shape = self._revision.after
        if part_copy.part.normals is None:
            return np.full(len(part_copy.faces), "off")
        adjacency = FaceAdjacency(edited_shape.vertices[edited_shape.faces[part_copy.faces]])
        normals = self._revision.normals[part_copy.faces].reshape(-1, 3)
        cosines = np.vecdot(normals[adjacency.edges], normals[get_next_corner(adjacency.edges[::-1])])
        components = adjacency.label_components((cosines > _MIN_SMOOTH_COSINE).all(axis=0))
        is_curved = (
            np.vecdot(normals.reshape(-1, 3, 3), adjacency.normals[:, None]).min(axis=1) < _MIN_SMOOTH_COSINE
        )
        return np.where(np.isin(components, components[is_curved]), (components + 1).astype(str), "off")


def has_leading_header(revision: Revision, part_copy: PartCopy) -> bool:
    """Return whether `part_copy` is the first part. Some readers need its name before the new vertices."""
    has_generated_part = ((revision.roles == Role.PART) & ~revision.is_copied).any()
    return part_copy is revision.copies[0] and not has_generated_part


def format_header(document: Obj, object_name: str, part_name: str) -> list[str]:
    """Return the statements that begin an object of a part, with the keywords that `document` uses."""
    has_objects, has_groups = (len(document.lines.select_by_keyword(keyword)) for keyword in ("o", "g"))
    name = sanitize_name(object_name)
    group = name if object_name.startswith(part_name) else sanitize_name(part_name)
    if has_groups and not has_objects:
        return [f"g {name}" if group == name else f"g {name} {group}"]
    return [f"o {name}", f"g {group}"] if has_groups or group != name else [f"o {name}"]
