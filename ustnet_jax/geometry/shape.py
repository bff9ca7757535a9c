"""The one type for a mesh or a point cloud."""

import dataclasses
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ustnet_jax.errors import UserError
from ustnet_jax.geometry.images import convert_to_png
from ustnet_jax.geometry.origin import Origin

MAX_VERTICES = 50_000_000
MAX_FACES = 50_000_000
MAX_COORDINATE = 1e30
NO_MATERIAL = -1


@dataclasses.dataclass(frozen=True)
class Material:
    """A subset of glTF's metallic-roughness material.

    `color` is linear RGBA in [0, 1]. `textures` holds PNG or JPEG bytes under the roles "color", "normal",
    "emissive", "occlusion" and "metallic_roughness", and MTL's "bump", "alpha", "metallic" and "roughness".
    `wrap` is "repeat", "clamp" or "mirror" for u and for v. Textures are read at `uv_scale * uv + uv_offset`.
    """

    name: str = ""
    color: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0)
    textures: Mapping[str, bytes] = dataclasses.field(default_factory=dict)
    metallic: float = 0.0
    roughness: float = 1.0
    emissive: tuple[float, ...] = (0.0, 0.0, 0.0)
    alpha_mode: str = "OPAQUE"
    double_sided: bool = True
    alpha_cutoff: float = 0.5
    normal_scale: float = 1.0
    wrap: tuple[str, ...] = ("repeat", "repeat")
    uv_scale: tuple[float, ...] = (1.0, 1.0)
    uv_offset: tuple[float, ...] = (0.0, 0.0)


@dataclasses.dataclass(frozen=True, eq=False)
class Shape:
    """A triangle mesh or a point cloud, with optional colours, UVs and materials.

    The constructor checks nothing. `write_shape` and the models raise `UserError` for wrong array shapes,
    indices out of range, coordinates that are not finite, or a shape without extent or area.

    Attributes:
        vertices: Positions, (V, 3) float64.
        faces: Vertex indices of each triangle, (F, 3) int64. A point cloud has F = 0.
        colors: sRGB and alpha of each vertex, (V, 4) uint8.
        face_colors: sRGB and alpha of each face, (F, 4) uint8.
        uvs: Texture coordinates of each corner, (F, 3, 2), so a seam splits no vertex. v points up.
        face_materials: Each face's index into `materials`, (F,), or `NO_MATERIAL`.
        materials: A tuple of `Material`.
        face_objects: The name of each face's object, (F,) Python strings.
        origin: The link to the source file, through which `write_shape` keeps what these fields lack.
    """

    vertices: np.ndarray
    faces: np.ndarray = dataclasses.field(default_factory=lambda: np.empty((0, 3), np.int64))
    colors: np.ndarray | None = None
    face_colors: np.ndarray | None = None
    uvs: np.ndarray | None = None
    face_materials: np.ndarray | None = None
    materials: tuple[Material, ...] = dataclasses.field(default=(), repr=False)
    face_objects: np.ndarray | None = None
    origin: Origin | None = dataclasses.field(default=None, repr=False)

    @property
    def is_mesh(self) -> bool:
        """Whether the shape has faces."""
        return len(self.faces) > 0

    @property
    def material_slots(self) -> np.ndarray:
        """`face_materials`, or `NO_MATERIAL` for every face if there are none."""
        return np.full(len(self.faces), NO_MATERIAL) if self.face_materials is None else self.face_materials

    @property
    def object_names(self) -> np.ndarray:
        """`face_objects`, or "" for every face if there are none."""
        return np.full(len(self.faces), "", object) if self.face_objects is None else self.face_objects

    def keep_faces(self, selection: np.ndarray | slice) -> "Shape":
        """Return the faces that a mask, (F,), or indices select, with their attributes and vertices."""
        used_vertices, faces = np.unique(self.faces[selection], return_inverse=True)
        return self._extract_subset(used_vertices, selection, faces.reshape(-1, 3))

    def keep_vertices(self, mask: np.ndarray) -> "Shape":
        """Return the vertices that a mask, (V,), selects and the faces among them, with their attributes."""
        is_face_kept = mask[self.faces].all(axis=1)
        return self._extract_subset(mask, is_face_kept, (np.cumsum(mask) - 1)[self.faces[is_face_kept]])

    def _extract_subset(
        self, vertices: np.ndarray, faces: np.ndarray | slice, reindexed_faces: np.ndarray
    ) -> "Shape":
        origin = self.origin and dataclasses.replace(
            self.origin,
            vertices=self.origin.get_vertex_records(len(self.vertices))[vertices],
            faces=self.origin.get_face_records(len(self.faces))[faces],
        )
        return Shape(
            self.vertices[vertices],
            reindexed_faces,
            colors=_select_rows(self.colors, vertices),
            face_colors=_select_rows(self.face_colors, faces),
            uvs=_select_rows(self.uvs, faces),
            face_materials=_select_rows(self.face_materials, faces),
            materials=self.materials,
            face_objects=_select_rows(self.face_objects, faces),
            origin=origin,
        )


def _select_rows(values: np.ndarray | None, selection: np.ndarray | slice) -> np.ndarray | None:
    return None if values is None else values[selection]


def join_shapes(parts: Sequence[Shape]) -> Shape:
    """Concatenate shapes, without object names. Missing attributes become white, UV 0 and no material."""
    if not parts:
        return Shape(np.empty((0, 3)))
    vertex_counts = [len(part.vertices) for part in parts]
    face_counts = [len(part.faces) for part in parts]
    vertex_offsets = np.cumsum([0, *vertex_counts[:-1]])
    materials = {id(material): material for part in parts for material in part.materials}
    slots = {key: slot for slot, key in enumerate(materials)}
    face_materials = [
        np.array([*(slots[id(material)] for material in part.materials), NO_MATERIAL])[part.face_materials]
        if part.face_materials is not None
        else None
        for part in parts
    ]
    return Shape(
        np.concatenate([part.vertices for part in parts]),
        np.concatenate([part.faces + offset for part, offset in zip(parts, vertex_offsets, strict=True)]),
        colors=_concatenate_attribute([part.colors for part in parts], vertex_counts, 255),
        face_colors=_concatenate_attribute([part.face_colors for part in parts], face_counts, 255),
        uvs=_concatenate_attribute([part.uvs for part in parts], face_counts, 0),
        face_materials=_concatenate_attribute(face_materials, face_counts, NO_MATERIAL),
        materials=tuple(materials.values()),
    )


def _concatenate_attribute(
    arrays: list[np.ndarray | None], counts: list[int], default: int
) -> np.ndarray | None:
    """Concatenate `arrays`, with `counts` rows of `default` for each None. Return None if all are None."""
    prototype = next((array for array in arrays if array is not None), None)
    if prototype is None:
        return None
    blocks = [
        np.full((count, *prototype.shape[1:]), default, prototype.dtype) if array is None else array
        for array, count in zip(arrays, counts, strict=True)
    ]
    return np.concatenate(blocks)


def convert_to_rgba(channels: np.ndarray, max_value: float | None = None) -> np.ndarray:
    """Convert colours to (N, 4) uint8 RGBA.

    Args:
        channels: (N, 3) RGB or (N, 4) RGBA. Values are clipped, and NaN becomes 0.
        max_value: The value of white. The default is 255 if any colour channel exceeds 1, and otherwise 1.
    """
    if max_value is None:
        max_value = 255 if (channels[:, :3] > 1).any() else 1
    rgba = np.full((len(channels), 4), 255, np.uint8)
    rgba[:, : channels.shape[1]] = np.rint(np.nan_to_num(channels / max_value).clip(0, 1) * 255)
    return rgba


def check_counts(vertex_count: int = 0, face_count: int = 0) -> None:
    """Raise `UserError` if a count exceeds its limit. Readers call this before they allocate."""
    for count, limit, name in ((vertex_count, MAX_VERTICES, "vertices"), (face_count, MAX_FACES, "faces")):
        if count > limit:
            raise UserError(f"{count:,} {name} are more than the limit of {limit:,}; simplify the shape")


def check_indices(indices: np.ndarray, vertex_count: int) -> None:
    """Raise `UserError` unless all vertex `indices` are in the range [0, vertex_count)."""
    if indices.size and not (indices.min() >= 0 and indices.max() < vertex_count):
        raise UserError(f"a face uses a vertex that is not among the {vertex_count:,} there are")


def convert_to_shape(value: Any) -> Shape:
    """Convert a user's value to a validated `Shape`, with float64 vertices and int64 faces.

    Args:
        value: A `Shape`, an (N, 3) array-like, or a trimesh `Trimesh`, `PointCloud` or `Scene`.

    Raises:
        UserError: An array has the wrong shape or type, an index is out of range, a coordinate is not finite,
            or the shape has no extent or area.
    """
    trimesh = sys.modules.get("trimesh")  # Its objects cannot exist before it has been imported.
    if trimesh and isinstance(value, trimesh.Scene):
        supported_types = (trimesh.Trimesh, trimesh.PointCloud)
        value = join_shapes(
            [_convert_trimesh(part) for part in value.dump() if isinstance(part, supported_types)]
        )
    elif trimesh and isinstance(value, trimesh.Trimesh | trimesh.PointCloud):
        value = _convert_trimesh(value)
    shape = value if isinstance(value, Shape) else Shape(value)
    vertices = _convert_to_triples(shape.vertices, "vertices", np.float64)
    faces = _convert_to_triples(shape.faces, "faces", np.int64)
    if vertices is not shape.vertices or faces is not shape.faces:
        shape = dataclasses.replace(shape, vertices=vertices, faces=faces)
    _check_geometry(shape)
    _check_attributes(shape)
    return shape


def _convert_to_triples(value: Any, name: str, dtype: type) -> np.ndarray:
    try:
        array = np.asarray(value)
        if array.size == 0:
            return np.empty((0, 3), dtype)
        array = array.astype(dtype, order="C", casting="same_kind", copy=False)
    except (TypeError, ValueError):
        element_type = "whole numbers" if dtype is np.int64 else "numbers"
        requirement = f"the {name} must be an (N, 3) array of {element_type}"
        raise UserError(f"{requirement}, which this {type(value).__name__} is not") from None
    if array.ndim != 2 or array.shape[1] != 3:
        raise UserError(f"the {name} must be an (N, 3) array, not one of shape {array.shape}")
    return array


def _check_geometry(shape: Shape) -> None:
    vertices = shape.vertices
    if not len(vertices):
        raise UserError("there are no vertices")
    check_counts(len(vertices), len(shape.faces))
    if not -MAX_COORDINATE < vertices.min() <= vertices.max() < MAX_COORDINATE:
        row = np.argmin((np.abs(vertices) < MAX_COORDINATE).all(axis=1))
        raise UserError(
            f"vertex {row + 1:,} of {len(vertices):,} is {vertices[row].tolist()}; "
            f"coordinates must be finite and below {MAX_COORDINATE:g}"
        )
    if vertices[-1, 0] == vertices[0, 0] and (vertices == vertices[0]).all():
        raise UserError("all vertices are at one position, so the shape has no extent")
    check_indices(shape.faces, len(vertices))
    # Testing the first few faces nearly always suffices.
    if shape.is_mesh and not (_has_area(vertices[shape.faces[:16]]) or _has_area(vertices[shape.faces])):
        raise UserError("every face has zero area, so there is no surface")


def _has_area(triangles: np.ndarray) -> bool:
    """Return whether any of `triangles`, (F, 3, 3), has an area above the rounding error."""
    first_edges = triangles[:, 1] - triangles[:, 0]
    second_edges = triangles[:, 2] - triangles[:, 0]
    products = first_edges[:, :, None] * second_edges[:, None, :]
    # These are the components of the cross product, which rounding leaves non-zero for collinear points.
    cross = products - products.swapaxes(1, 2)
    return bool((cross.max(axis=(1, 2)) > 1e-12 * np.abs(products).max(axis=(1, 2))).any())


def _check_attributes(shape: Shape) -> None:
    face_count = len(shape.faces)
    expected_shapes = {
        "colors": (len(shape.vertices), 4),
        "face_colors": (face_count, 4),
        "uvs": (face_count, 3, 2),
        "face_materials": (face_count,),
        "face_objects": (face_count,),
    }
    for name, expected_shape in expected_shapes.items():
        values = getattr(shape, name)
        if values is not None and np.shape(values) != expected_shape:
            raise UserError(f"`{name}` must have shape {expected_shape}, not {np.shape(values)}")
        if values is not None and name.endswith("colors") and np.asarray(values).dtype != np.uint8:
            raise UserError(f"`{name}` must be uint8 RGBA")
    slots = shape.face_materials
    if slots is not None and ((slots < NO_MATERIAL) | (slots >= len(shape.materials))).any():
        raise UserError(f"`face_materials` must index the {len(shape.materials)} materials")


def _convert_trimesh(geometry: Any) -> Shape:
    faces = np.array(getattr(geometry, "faces", ()), np.int64).reshape(-1, 3)
    shape = Shape(np.array(geometry.vertices), faces)
    visual = geometry.visual
    if visual.kind == "vertex" and len(visual.vertex_colors) == len(shape.vertices):
        return dataclasses.replace(shape, colors=np.array(visual.vertex_colors))
    if visual.kind == "face":
        return dataclasses.replace(shape, face_colors=np.array(visual.face_colors))
    if visual.kind != "texture":
        return shape
    has_uvs = visual.uv is not None and len(visual.uv) == len(shape.vertices)
    return dataclasses.replace(
        shape,
        uvs=np.array(visual.uv)[faces, :2] if has_uvs else None,
        face_materials=np.zeros(len(faces), np.int64),
        materials=(_convert_trimesh_material(visual.material),),
    )


def _convert_trimesh_material(material: Any) -> Material:
    pbr = material.to_pbr() if hasattr(material, "to_pbr") else material
    color = getattr(pbr, "baseColorFactor", None)
    image = getattr(pbr, "baseColorTexture", None)
    return Material(
        name=getattr(material, "name", None) or "",
        color=Material.color if color is None else tuple((color / 255).tolist()),
        textures={} if image is None else {"color": convert_to_png(image)},
    )
