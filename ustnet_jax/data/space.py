"""The coordinate frame that all of an auto-encoder's shapes share, and the training set's statistics."""

from typing import NamedTuple, Self

import numpy as np

from ustnet_jax.data.dataset import Dataset
from ustnet_jax.geometry.frames import Frame
from ustnet_jax.geometry.procrustes import SimilarityTransform
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.schema import RecordSchema

# A fraction of the mean deviation. It prevents division by zero at a vertex that never moves.
MIN_RELATIVE_DEVIATION = 0.01
# How far an input's bounding box may lie outside the training boxes' range, and keep the data's frame.
SIZE_MARGIN_FACTOR = 1.25
POSITION_MARGIN = 0.1
ROWS_PER_CHUNK = 256


class TemplateSpace(NamedTuple):
    """The frame in which the mean shape is y up, and its bounding box is centred with a diagonal of 2.

    Attributes:
        center: (3,), the origin in the data's coordinates.
        scale: (), the unit of length in the data's units.
        mean: (V, 3), the mean training shape. For scans it is the user's template.
        deviation: (V, 3), the standard deviation of each coordinate.
        faces: (F, 3), the template's faces.
        box_statistics: (3, 4), the minimum, mean and maximum over the training shapes of the bounding box's
            centre (columns 0 to 2) and half diagonal (column 3).
    """

    center: np.ndarray
    scale: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray
    faces: np.ndarray
    box_statistics: np.ndarray

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        """Compute the space of the training split of a dataset of registered meshes or of scans."""
        rows = np.flatnonzero(dataset.splits == "train")
        placement = dataset.placement
        assert placement is not None
        if dataset.scans:
            template = Shape(dataset.scans.template_vertices, dataset.scans.faces)
            # Scans have no per-vertex statistics, so the deviation is 1% of the diagonal.
            deviation = np.full(template.vertices.shape, Frame.from_shape(template).scale / 50)
        else:
            assert dataset.meshes is not None
            vertices = dataset.meshes.vertices
            chunks = np.array_split(rows, len(rows) // ROWS_PER_CHUNK + 1)
            mean = sum(placement.restore_upright(vertices[chunk], chunk).sum(0) for chunk in chunks) / len(
                rows
            )
            sum_of_squares = sum(
                ((placement.restore_upright(vertices[chunk], chunk) - mean) ** 2).sum(0) for chunk in chunks
            )
            template = Shape(np.asarray(mean), dataset.meshes.faces)
            deviation = np.sqrt(sum_of_squares / len(rows))
        frame = Frame.from_shape(template)
        deviation = np.maximum(deviation, max(MIN_RELATIVE_DEVIATION * deviation.mean(), 1e-6 * frame.scale))
        box_centers = frame.normalize(placement.centres[rows] @ placement.rotation.T)
        boxes = np.column_stack([box_centers, placement.scales[rows] / frame.scale])
        return cls(
            center=frame.center,
            scale=np.array(frame.scale),
            mean=frame.normalize(template.vertices).astype(np.float32),
            deviation=(deviation / frame.scale).astype(np.float32),
            faces=template.faces,
            box_statistics=np.stack([boxes.min(0), boxes.mean(0), boxes.max(0)]),
        )

    @property
    def frame(self) -> Frame:
        """The frame that maps the training data's coordinates, with y up, to this space."""
        return Frame(self.center, float(self.scale), np.eye(3))

    @property
    def template(self) -> Shape:
        """The mean shape as a mesh."""
        return self.build_mesh(self.mean)

    def build_mesh(self, vertices: np.ndarray) -> Shape:
        """Return the mesh with these (V, 3) vertices and the template's faces."""
        return Shape(np.asarray(vertices, np.float64), self.faces)

    def transform_rows(self, dataset: Dataset, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Transform rows of a dataset's array from their individual frames to this space.

        Args:
            dataset: the dataset, whose placement has each row's frame.
            points: (shapes, N, 3), one of the dataset's arrays.
            rows: the indices to transform.

        Returns:
            (rows, N, 3) float32 points.
        """
        assert dataset.placement is not None
        transformed_points = np.empty((len(rows), *points.shape[1:]), np.float32)
        for start in range(0, len(rows), ROWS_PER_CHUNK):
            chunk = rows[start : start + ROWS_PER_CHUNK]
            upright_points = dataset.placement.restore_upright(points[chunk], chunk)
            transformed_points[start : start + len(chunk)] = self.frame.normalize(upright_points)
        return transformed_points

    def estimate_frame_from_box(self, shape: Shape, up: str) -> Frame:
        """Return the frame that maps `shape`, whose up axis is `up`, to this space.

        It is the training data's frame if the shape's bounding box is in the training boxes' range. Otherwise
        the box is centred on the mean box, and also scaled to it if its size is out of range.
        """
        box = Frame.from_shape(shape, up)
        min_box, mean_box, max_box = self.box_statistics
        scale = float(self.scale)
        if self._is_size_in_range(box.scale / scale):
            data_frame = Frame(self.center @ box.rotation, scale, box.rotation)
            position = data_frame.normalize(box.center)
            if np.abs(position - position.clip(min_box[:3], max_box[:3])).max() <= POSITION_MARGIN:
                return data_frame
        else:
            scale = box.scale / mean_box[3]
        return Frame(box.center - scale * mean_box[:3] @ box.rotation, scale, box.rotation)

    def estimate_frame_from_vertices(self, vertices: np.ndarray) -> Frame:
        """Return the frame that aligns a registered mesh's (V, 3) vertices with the mean shape.

        The frame has the training data's scale, unless the mesh's size is outside the training range.
        """
        transform = SimilarityTransform.from_correspondences(self.mean, vertices, scale=None)
        mean_half_diagonal = self.box_statistics[1, 3]
        if self._is_size_in_range(mean_half_diagonal * transform.scale / self.scale):
            transform = SimilarityTransform.from_correspondences(self.mean, vertices, scale=float(self.scale))
        return Frame(transform.translation, float(transform.scale), transform.rotation)

    def _is_size_in_range(self, half_diagonal: float) -> bool:
        minimum, _, maximum = self.box_statistics[:, 3]
        return minimum / SIZE_MARGIN_FACTOR <= half_diagonal <= maximum * SIZE_MARGIN_FACTOR


SPACE_SCHEMA = RecordSchema(
    TemplateSpace,
    {
        "centre": "center",
        "scale": "scale",
        "mean": "mean",
        "deviation": "deviation",
        "faces": "faces",
        "boxes": "box_statistics",
    },
)
