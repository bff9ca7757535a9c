"""Where a shape's vertices and faces come from in the file that it was read from."""

import dataclasses
import enum
from typing import Any, NamedTuple

import numpy as np


class Role(enum.IntEnum):
    """The relation of a face to its host, a face of the source."""

    KEPT = -1  # The host itself.
    FRAGMENT = 0  # A remainder of the host after a cut. It lies inside the host.
    CAP = 1  # It closes a cut, and belongs to the host's object.
    PART = 2  # It belongs to the added part, which joins the host.


# `source` is the file's vertex, or for a new point of a cloud the nearest one. A new vertex records its
# colour, so that a writer can tell whether it has been recoloured.
VERTEX_ORIGIN = np.dtype([("source", np.int64), ("new", bool), ("color", np.uint8, 4)])
# `weights` are the barycentric coordinates of each corner, or of the point nearest to it, on the host.
# `donor` is the face whose appearance it copies, which is the host except in an added part.
# A face that was copied from another file is face `copied_face` of `Origin.copied_parts[copied_part]`.
FACE_ORIGIN = np.dtype(
    [
        ("host", np.int64),
        ("role", np.int8),
        ("weights", np.float32, (3, 3)),
        ("donor", np.int64),
        ("copied_part", np.int16),
        ("copied_face", np.int32),
    ]
)
NOT_COPIED = -1


@dataclasses.dataclass(frozen=True, eq=False)
class CopiedPart:
    """A part that is copied from one file to others, with the data that a `Shape` lacks.

    Attributes:
        shape: Its F faces as a `Shape`, in the coordinates of its own file. Each has an object name.
        name: The name of the whole, which becomes a parent node or a group if an object's name differs.
            It may be empty.
        keeps_looks: Whether it keeps its materials, UVs and colours. Otherwise it takes its host's.
        normals: The (F, 3, 3) normals of its corners, or None if it is flat-shaded.
        polygons: The grouping of its faces into polygons, which is opaque outside `formats`.
        primitives: Its glTF primitives if it is from a glTF file, which are opaque too.
        mtl_definitions: Its materials' statements by name if it is from an OBJ file, likewise.
    """

    shape: Any
    name: str
    keeps_looks: bool = True
    normals: np.ndarray | None = None
    polygons: Any = None
    primitives: tuple[Any, ...] = ()
    mtl_definitions: dict[str, Any] = dataclasses.field(default_factory=dict)


class HiddenLevel(NamedTuple):
    """A lower level of detail that the file keeps outside its scene, as glTF's `MSFT_lod` does.

    Attributes:
        shape: The level's `Shape`, in the scene's coordinates and with its own `Origin`.
        replaced_objects: The names of the objects in the scene that it replaces.
        reference: The scene's geometry, as a `Shape`, when the level was read or last edited.
    """

    shape: Any
    replaced_objects: frozenset[str]
    reference: Any


@dataclasses.dataclass(frozen=True, eq=False)
class Origin:
    """A shape's link to its file. A writer checks it against the file before using it.

    Attributes:
        document: The file as it was read, which is opaque outside `formats`.
        vertex_count: How many vertices the file has.
        vertices: A `VERTEX_ORIGIN` record for each vertex, or None while they are the file's own.
        faces: A `FACE_ORIGIN` record for each face, or None likewise.
        hidden_levels: The file's levels of detail that are not among the shape's faces.
        copied_parts: The parts that were copied into the shape from other files.
    """

    document: Any
    vertex_count: int
    vertices: np.ndarray | None = None
    faces: np.ndarray | None = None
    hidden_levels: tuple[HiddenLevel, ...] = ()
    copied_parts: tuple[CopiedPart, ...] = ()

    def get_vertex_records(self, count: int) -> np.ndarray:
        """Return a `VERTEX_ORIGIN` record for each of `count` vertices. On a mismatch, every source is -1."""
        if self.vertices is not None and len(self.vertices) == count:
            return self.vertices
        records = np.zeros(count, VERTEX_ORIGIN)
        records["source"] = np.arange(count) if self.vertices is None and count == self.vertex_count else -1
        return records

    def get_face_records(self, count: int) -> np.ndarray:
        """Return a `FACE_ORIGIN` record for each of `count` faces. On a mismatch, every host is -1."""
        if self.faces is not None and len(self.faces) == count:
            return self.faces
        records = np.zeros(count, FACE_ORIGIN)
        records["host"] = np.arange(count) if self.faces is None else -1
        records["donor"] = records["host"]
        records["role"] = Role.KEPT
        records["weights"] = np.eye(3)
        records["copied_part"] = NOT_COPIED
        return records
