"""A subset of a shape's elements, which are the faces of a mesh or the points of a cloud."""

import functools

import numpy as np

from ustnet_jax.geometry.sampling import compute_face_areas, sample_faces
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.geometry.welding import label_face_components, weld_points

SAMPLE_COUNT = 6000


class Selection:
    """A subset of a shape's elements, with uniform samples of it.

    Attributes:
        source: The whole shape.
        elements: The indices of the selected elements in `source`, (E,). By default all are selected.
        shape: Their geometry. A mesh keeps all vertices of `source`.
        points: Up to `SAMPLE_COUNT` samples in random order, (S, 3).
        sample_elements: The index into `elements` that each sample lies on, (S,).
        size: The diagonal of the box between the 2% and the 98% quantile, which outliers do not affect.
    """

    def __init__(self, source: Shape, elements: np.ndarray | None = None) -> None:
        self.source = source
        self.elements = np.arange(len(source.faces) or len(source.vertices)) if elements is None else elements
        self.shape = source if elements is None else _extract_geometry(source, elements)
        if source.is_mesh:
            self.points, self.sample_elements = sample_faces(self.shape, SAMPLE_COUNT)
        else:
            self.sample_elements = np.random.default_rng(0).permutation(len(self.elements))[:SAMPLE_COUNT]
            self.points = self.shape.vertices[self.sample_elements]
        self.size = float(np.linalg.norm(np.diff(np.quantile(self.points, [0.02, 0.98], axis=0), axis=0)))

    def exclude(self, is_excluded: np.ndarray) -> "Selection | None":
        """Return the elements outside a mask, (E,), or None if those have no area or no extent."""
        if not is_excluded.any():
            return self
        if is_excluded.all():
            return None
        if self.source.is_mesh and not compute_face_areas(self.shape)[~is_excluded].any():
            return None
        remainder = Selection(self.source, self.elements[~is_excluded])
        return remainder if remainder.size else None

    @property
    def corners(self) -> np.ndarray:
        """Each element's indices into `shape.vertices`: (E, 3) for a mesh, and (E, 1) for a cloud."""
        return self.shape.faces if self.source.is_mesh else np.arange(len(self.elements))[:, None]

    @functools.cached_property
    def vertices(self) -> np.ndarray:
        """The positions of the vertices that the elements use, (V, 3)."""
        is_used = np.zeros(len(self.shape.vertices), bool)
        is_used[self.corners] = True
        return self.shape.vertices.compress(is_used, axis=0)

    @functools.cached_property
    def box(self) -> np.ndarray:
        """The bounding box of `vertices`, (2, 3)."""
        return compute_bounding_box(self.vertices)

    @functools.cached_property
    def components(self) -> np.ndarray:
        """Each element's connected component after welding, (E,). Each point of a cloud is its own."""
        if not self.source.is_mesh:
            return np.arange(len(self.elements))
        _, welded_indices = weld_points(self.shape.vertices.clip(*self.clip_bounds))
        return label_face_components(welded_indices[self.corners])

    @property
    def clip_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The box to clip positions to before spatial hashing, whose grid a distant outlier would coarsen."""
        center = np.median(self.points, axis=0)
        return center - 100 * self.size, center + 100 * self.size


def _extract_geometry(shape: Shape, elements: np.ndarray) -> Shape:
    """Return some faces, with unchanged vertex indices, or some points. Other attributes are dropped."""
    return Shape(shape.vertices, shape.faces[elements]) if shape.is_mesh else Shape(shape.vertices[elements])


def compute_bounding_box(points: np.ndarray) -> np.ndarray:
    """Return the minimum and the maximum corner, (2, 3), of `points`, (N, 3)."""
    columns = np.asfortranarray(points)  # NumPy reduces contiguous columns many times faster.
    return np.array([columns.min(0), columns.max(0)])
