"""The optional parts of a dataset. As in its clouds, each shape is y up, centred, with diagonal 2.

The dataclasses' field names are the keys of the .npz file, so they must not be renamed.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from ustnet_jax.geometry.frames import Frame
from ustnet_jax.geometry.hierarchy import LEVEL_COUNT, Hierarchy, HierarchyLevel
from ustnet_jax.geometry.shape import Shape


@dataclasses.dataclass(frozen=True, eq=False)
class Placement:
    """Each shape's frame, which maps back to its file's position, units and up axis."""

    centres: np.ndarray  # (shapes, 3) float64
    scales: np.ndarray  # (shapes,) float64
    rotation: np.ndarray  # (3, 3), the same for all

    @classmethod
    def from_frames(cls, frames: Sequence[Frame]) -> Self:
        """Stack `frames`, which must share one rotation."""
        centers = np.array([frame.center for frame in frames])
        scales = np.array([frame.scale for frame in frames])
        return cls(centers, scales, frames[0].rotation)

    def get_frame(self, row: int) -> Frame:
        """Return the frame of the shape in `row`."""
        return Frame(self.centres[row], float(self.scales[row]), self.rotation)

    def restore_upright(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Restore the files' position and units to the `points` (rows, N, 3) of `rows`, but keep y up."""
        return points * self.scales[rows, None, None] + self.centres[rows, None] @ self.rotation.T

    def validate(self, shape_count: int) -> None:
        """Raise `ValueError` unless the arrays are consistent with `shape_count`."""
        _check_floats("centres", self.centres, (shape_count, 3))
        _check_floats("scales", self.scales, (shape_count,))
        _check_floats("rotation", self.rotation, (3, 3))


@dataclasses.dataclass(frozen=True, eq=False)
class Meshes:
    """Registered meshes: vertex i is the same surface point on every mesh."""

    vertices: np.ndarray  # (shapes, V, 3) float32
    faces: np.ndarray  # (F, 3)
    template_vertices: np.ndarray  # (V, 3): the mean of the training shapes
    hierarchy: Hierarchy
    refitted: np.ndarray | None = None  # like `vertices`: a second registration of the same surfaces

    @property
    def template(self) -> Shape:
        """The mean training shape."""
        return Shape(self.template_vertices, self.faces)

    def validate(self, points: np.ndarray) -> None:
        """Raise `ValueError` unless the arrays are consistent with the dataset's `points`."""
        vertex_count = _check_template(self.template_vertices, self.faces)
        for vertices in (self.vertices, self.refitted):
            if vertices is not None:
                _check_floats("vertices", vertices, (len(points), vertex_count, 3))
        # The networks gather without checking bounds.
        for level in self.hierarchy:
            _check_indices(
                "spirals", level.spirals, (vertex_count, level.spirals.size // vertex_count), vertex_count + 1
            )
            _check_indices("kept vertices", level.kept, (level.kept.size,), vertex_count)
            _check_indices("up-sampling corners", level.corners, (vertex_count, 3), len(level.kept))
            _check_floats("up-sampling weights", level.weights, (vertex_count, 3))
            vertex_count = len(level.kept)


@dataclasses.dataclass(frozen=True, eq=False)
class Scans:
    """Meshes of any topology, as oriented samples, and the template that is to be fitted to them."""

    points: np.ndarray  # (shapes, points, 3) float32, spread evenly and in spatial order
    normals: np.ndarray  # at those points
    areas: np.ndarray  # (shapes,)
    faces: np.ndarray  # (F, 3)
    template_vertices: np.ndarray  # (V, 3), in the files' position and units, but y up

    def validate(self, points: np.ndarray) -> None:
        """Raise `ValueError` unless the arrays are consistent with the dataset's `points`."""
        _check_template(self.template_vertices, self.faces)
        _check_floats("even points", self.points, points.shape)
        _check_floats("normals", self.normals, points.shape)
        _check_floats("areas", self.areas, points.shape[:1])


@dataclasses.dataclass(frozen=True, eq=False)
class Originals:
    """The shapes' original meshes, concatenated, and normalised as their points are."""

    vertices: np.ndarray  # float32
    faces: np.ndarray  # int32, counted from their own mesh's first vertex
    starts: np.ndarray  # (shapes + 1, 2): each mesh's first vertex and first face. A cloud has neither.

    @classmethod
    def from_meshes(cls, meshes: Sequence[Shape | None]) -> Self | None:
        """Concatenate `meshes`, in which None is a row without a mesh. Return None if all are None."""
        if not (stored_meshes := [mesh for mesh in meshes if mesh]):
            return None
        counts = [(len(mesh.vertices), len(mesh.faces)) if mesh else (0, 0) for mesh in meshes]
        return cls(
            np.concatenate([mesh.vertices for mesh in stored_meshes], dtype=np.float32),
            np.concatenate([mesh.faces for mesh in stored_meshes], dtype=np.int32),
            np.cumsum([(0, 0), *counts], axis=0),
        )

    def get_mesh(self, row: int) -> Shape:
        """Return the mesh of `row`, which is empty if none is stored."""
        vertex_range, face_range = (slice(*bounds) for bounds in self.starts[row : row + 2].T)
        return Shape(self.vertices[vertex_range].astype(float), self.faces[face_range].astype(np.int64))

    def validate(self, shape_count: int) -> None:
        """Raise `ValueError` unless the arrays are consistent with `shape_count`."""
        _check_floats("meshes' vertices", self.vertices, (len(self.vertices), 3))
        _check_indices(
            "meshes' starts", self.starts, (shape_count + 1, 2), len(self.vertices) + len(self.faces)
        )
        _check_indices("meshes' faces", self.faces, (self.starts[-1, 1], 3), len(self.vertices))
        vertex_counts, face_counts = np.diff(self.starts, axis=0).T
        is_out_of_range = self.faces.max(1) >= vertex_counts.repeat(face_counts)
        if self.starts[-1, 0] != len(self.vertices) or is_out_of_range.any():
            raise ValueError("a mesh uses a vertex that it does not have")


def serialize_part(name: str, part: Any) -> dict[str, np.ndarray]:
    """Return the arrays of `part` under their .npz keys, `<name>.<field>`. None has no arrays."""
    fields = dict(vars(part)) if part else {}
    for depth, level in enumerate(fields.pop("hierarchy", ())):
        fields |= {f"level{depth}.{field}": array for field, array in level._asdict().items()}
    return {f"{name}.{field}": array for field, array in fields.items() if array is not None}


def deserialize_part(name: str, part_type: type, arrays: Mapping[str, np.ndarray]) -> Any:
    """Invert `serialize_part`. Return None if `arrays` has no key that starts with `<name>.`."""
    prefix = f"{name}."
    fields: dict[str, Any] = {
        key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)
    }
    if fields and part_type is Meshes:
        levels = [
            [fields.pop(f"level{depth}.{field}") for field in HierarchyLevel._fields]
            for depth in range(LEVEL_COUNT)
        ]
        fields["hierarchy"] = tuple(map(HierarchyLevel._make, levels))
    return part_type(**fields) if fields else None


def _check_template(vertices: np.ndarray, faces: np.ndarray) -> int:
    """Validate the template's arrays, and return its vertex count."""
    _check_floats("template's vertices", vertices, (len(vertices), 3))
    _check_indices("faces", faces, (len(faces), 3), len(vertices))
    return len(vertices)


def _check_floats(name: str, array: np.ndarray, shape: tuple[int, ...]) -> None:
    if array.shape != shape or array.dtype.kind != "f" or not np.isfinite(array).all():
        raise ValueError(f"the {name} are not {shape} finite numbers")


def _check_indices(name: str, array: np.ndarray, shape: tuple[int, ...], limit: int) -> None:
    if array.shape != shape or array.dtype.kind != "i" or not 0 <= array.min() <= array.max() < limit:
        raise ValueError(f"the {name} are not {shape} indices below {limit}")
