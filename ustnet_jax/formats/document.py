"""The types that all formats share: a parsed file, and a shape ready for conversion."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ustnet_jax.formats.destination import Destination
from ustnet_jax.formats.polygons import Triangulation
from ustnet_jax.formats.source import Source
from ustnet_jax.geometry.color_space import convert_linear_to_srgb
from ustnet_jax.geometry.origin import HiddenLevel, Origin
from ustnet_jax.geometry.shape import Material, Shape


class Document:
    """A parsed file. Each format's reader is a subclass, which keeps the data that its patcher needs.

    The constructor computes only `shape`. The methods are called when the shape is written.

    Attributes:
        source: The file's bytes and side files.
        shape: The file's geometry, with its looks if `source.looks` is true.
        triangulation: The mapping from the file's polygons to `shape.faces`, in a format that has polygons.
        hidden_levels: A document for each lower level of detail that is not part of `shape`.
        replaced_objects: For such a level, the names of the objects in the finest level that it replaces.
    """

    shape: Shape
    triangulation: Triangulation | None = None
    hidden_levels: tuple["Document", ...] = ()
    replaced_objects: frozenset[str] = frozenset()

    def __init__(self, source: Source) -> None:
        self.source = source

    def read_normals(self) -> np.ndarray | None:
        """Return the file's normals, or None if it has none.

        They are (F, 3, 3) per corner for a mesh, and (V, 3) for a point cloud. A missing normal is zero.
        """
        return None

    def iterate_face_groups(self) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the name and the face indices of each group that `shape.face_objects` may omit."""
        return iter(())

    def get_copyright(self) -> str:
        """Return the file's copyright notice, or an empty string."""
        return ""

    def list_unconvertible_data(self) -> list[str]:
        """Return the names of the file's contents that a patch keeps but a conversion loses."""
        return []

    def describe_outdated_data(self) -> list[str]:
        """Return a warning for each kind of data that a patch keeps, although it depends on the surface."""
        return []

    def create_origin(self) -> Origin:
        """Return the link from `shape` to this file."""
        reference = Shape(self.shape.vertices.copy(), self.shape.faces.copy()) if self.hidden_levels else None
        levels = tuple(
            HiddenLevel(
                dataclasses.replace(level.shape, origin=level.create_origin()),
                level.replaced_objects,
                reference,
            )
            for level in self.hidden_levels
        )
        return Origin(self.source, len(self.shape.vertices), hidden_levels=levels)

    def encode_unchanged(self, destination: Destination) -> bytes:
        """Return the file's bytes, with side-file references rewritten to resolve from `destination`."""
        return self.source.data


def group_faces_by_name(names: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each distinct string of `names`, (F,), with the indices at which it occurs."""
    run_starts = np.flatnonzero(np.r_[True, names[1:] != names[:-1]][: len(names)])
    runs: dict[str, list[np.ndarray]] = {}
    for start, stop in itertools.pairwise([*run_starts, len(names)]):
        runs.setdefault(names[start], []).append(np.arange(start, stop))
    return ((name, np.concatenate(blocks)) for name, blocks in runs.items())


def find_copyright_line(text: str, comment_keyword: str) -> str:
    """Return the first copyright notice on a line that starts with `comment_keyword`, or an empty string."""
    match = re.search(rf"(?im)^{comment_keyword}[ \t]*(?:copyright:[ \t]*(.*\S)|(.*(?:copyright|©).*))", text)
    return (match[1] or match[2]) if match else ""


class Polygons(NamedTuple):
    """A shape's triangles, grouped into polygons.

    Attributes:
        corners: The corners of all polygons, concatenated, (C,). Corner k of triangle f has index 3 f + k.
        sizes: The corner count of each polygon, (P,).
    """

    corners: np.ndarray
    sizes: np.ndarray

    @classmethod
    def from_triangle_count(cls, triangle_count: int) -> "Polygons":
        """Return one polygon for each triangle."""
        return cls(np.arange(3 * triangle_count), np.full(triangle_count, 3))

    @property
    def first_triangles(self) -> np.ndarray:
        """The triangle that holds each polygon's first corner, (P,). It has the polygon's looks."""
        return self.corners[np.cumsum(self.sizes) - self.sizes] // 3


@dataclasses.dataclass(frozen=True)
class PortableShape:
    """The format-independent data that a conversion passes from a reader to a writer.

    Attributes:
        shape: The geometry and looks.
        polygons: The grouping of `shape.faces` into polygons.
        normals: (F, 3, 3) for a mesh or (V, 3) for a point cloud, or None.
        copyright: The copyright notice, or an empty string.
    """

    shape: Shape
    polygons: Polygons
    normals: np.ndarray | None = None
    copyright: str = ""

    @classmethod
    def from_shape(cls, shape: Shape) -> "PortableShape":
        """Wrap `shape`, with triangles as its polygons and without normals."""
        return cls(shape, Polygons.from_triangle_count(len(shape.faces)))

    @property
    def materials(self) -> list[Material]:
        """The materials that some face uses."""
        return [self.shape.materials[index] for index in np.unique(self.shape.material_slots) if index >= 0]

    def compute_face_colors(self) -> np.ndarray | None:
        """Return (F, 4) sRGB face colours for a format without materials.

        They are `shape.face_colors`, or else the materials' colours, or None if every material is white.
        """
        if self.shape.face_colors is not None or all(min(material.color) == 1 for material in self.materials):
            return self.shape.face_colors
        colors = np.array([material.color for material in (*self.shape.materials, Material())])
        return convert_linear_to_srgb(colors)[self.shape.material_slots]

    def list_features(self) -> list[str]:
        """Return the names of the attributes that are present, besides positions and triangles."""
        shape = self.shape
        materials = self.materials
        is_present_by_name = {
            "normals": self.normals is not None,
            "quads and polygons": (self.polygons.sizes > 3).any(),
            "vertex colours": shape.colors is not None,
            "vertex opacity": shape.colors is not None and (shape.colors[:, 3] < 255).any(),
            "face colours": shape.face_colors is not None,
            "UVs": shape.uvs is not None,
            "materials": any(material != Material(textures=material.textures) for material in materials),
            "colour textures": any("color" in material.textures for material in materials),
            "other textures": any(material.textures.keys() - {"color"} for material in materials),
            "object names": shape.face_objects is not None and any(shape.face_objects),
            "copyright line": self.copyright,
        }
        return [name for name, is_present in is_present_by_name.items() if is_present]
