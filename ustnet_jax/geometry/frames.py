"""The similarity transform from a file's coordinates to the networks': y up, box centred, diagonal 2."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np

from ustnet_jax.errors import UserError, format_suggestion
from ustnet_jax.geometry.sampling import compute_face_areas, sample_points
from ustnet_jax.geometry.shape import Shape

NORMALIZED_DIAGONAL = 2.0
PERCENT_OF_DIAGONAL = 100 / NORMALIZED_DIAGONAL  # The factor that converts a normalised length.

# The unit vectors "x" to "-z". Here and below, adding 0.0 turns -0.0 into 0.0.
AXES = {
    prefix + name: sign * axis + 0.0
    for prefix, sign in (("", 1), ("-", -1))
    for name, axis in zip("xyz", np.eye(3), strict=True)
}

# The name of an axis, such as "z" or "-y", or a vector.
Direction = str | Sequence[float] | np.ndarray


def parse_direction(direction: Direction, role: str = "up") -> np.ndarray:
    """Convert a direction to a unit vector, (3,).

    Args:
        direction: A key of `AXES`, or three numbers.
        role: What error messages call the direction, such as "up" or "front".

    Raises:
        UserError: `direction` is an unknown name, or is not a finite, non-zero vector.
    """
    if isinstance(direction, str):
        if direction not in AXES:
            raise UserError(f"unknown {role} axis {direction}; {format_suggestion(direction, AXES)}")
        return AXES[direction]
    vector = np.asarray(direction, float)
    if vector.shape != (3,) or not 0 < np.linalg.norm(vector) < np.inf:
        raise UserError(f"the {role} direction is {direction}; give an axis, or three numbers that are not 0")
    return vector / np.linalg.norm(vector)


def build_upright_rotation(up: Direction, front: Direction | None = None) -> np.ndarray:
    """Build the rotation that maps `up` to +y and `front` to +z.

    Args:
        up: The shape's up direction.
        front: Its front, which is orthogonalised against `up`. The default is +z, or -y where z is up.

    Returns:
        A (3, 3) matrix whose rows are the side, up and front vectors.

    Raises:
        UserError: A direction is invalid, or the two are parallel.
    """
    up_vector = parse_direction(up)
    if front is None:
        is_z_up = np.abs(up_vector).argmax() == 2
        front = -np.sign(up_vector[2]) * AXES["y"] if is_z_up else "z"
    side = np.cross(up_vector, parse_direction(front, "front"))
    if np.linalg.norm(side) < 1e-6:
        raise UserError(f"the front ({front}) lies along the up axis ({up}); choose one across it")
    side /= np.linalg.norm(side)
    return np.array([side, up_vector, np.cross(side, up_vector)]) + 0.0


UP_AXIS_ROTATIONS = {axis: build_upright_rotation(axis) for axis in "xyz"}


def format_direction(vector: np.ndarray) -> str:
    """Format a unit vector, (3,), as an axis name such as "-y", or else as "(0.5, 0, 0.87)"."""
    for name, axis in AXES.items():
        if np.allclose(vector, axis, atol=1e-6):
            return name
    return "({:g}, {:g}, {:g})".format(*(vector.round(2) + 0.0))


@dataclasses.dataclass(frozen=True, eq=False)
class Frame:
    """A shape's position, size and orientation, in float64 so that georeferenced coordinates stay precise.

    Attributes:
        center: The file's point that maps to the origin, (3,).
        scale: The length, in the file's units, of one normalised unit.
        rotation: (3, 3), whose rows are the side, up and front vectors in the file's coordinates.
    """

    center: np.ndarray
    scale: float
    rotation: np.ndarray

    @classmethod
    def from_shape(cls, shape: Shape, up: Direction = "y", front: Direction | None = None) -> Self:
        """Fit a frame to the bounding box of a shape, along the axes that `up` and `front` define.

        A mesh's vertices count only if they belong to a face with a non-zero area.

        Raises:
            UserError: A direction is invalid, or the two are parallel.
        """
        is_precomputed = front is None and isinstance(up, str) and up in UP_AXIS_ROTATIONS
        rotation = UP_AXIS_ROTATIONS[up].copy() if is_precomputed else build_upright_rotation(up, front)
        vertices = shape.vertices
        if shape.is_mesh:
            is_on_surface = np.zeros(len(vertices), bool)
            is_on_surface[shape.faces.compress(compute_face_areas(shape) > 0, axis=0)] = True
            vertices = vertices.compress(is_on_surface, axis=0)
        rotated_columns = rotation @ vertices.T
        low = rotated_columns.min(1)
        high = rotated_columns.max(1)
        center = (low + high) / 2 @ rotation
        return cls(center, float(np.linalg.norm(high - low)) / NORMALIZED_DIAGONAL, rotation)

    @property
    def up(self) -> np.ndarray:
        """The unit up vector in the file's coordinates, (3,)."""
        return self.rotation[1]

    @property
    def front(self) -> np.ndarray:
        """The unit front vector in the file's coordinates, (3,)."""
        return self.rotation[2]

    def normalize(self, points: np.ndarray) -> np.ndarray:
        """Map `points`, (..., 3), from the file's coordinates to normalised ones."""
        return (points - self.center) @ self.rotation.T / self.scale

    def denormalize(self, points: np.ndarray) -> np.ndarray:
        """Map normalised `points`, (..., 3), back to the file's coordinates."""
        return points @ self.rotation * self.scale + self.center


def sample_normalized_points(
    shape: Shape, point_count: int, up: Direction = "y", front: Direction | None = None
) -> tuple[np.ndarray, Frame]:
    """Sample a shape in the frame that `Frame.from_shape(shape, up, front)` fits.

    Returns:
        (point_count, 3) float32 normalised points, and the frame.
    """
    frame = Frame.from_shape(shape, up, front)
    return frame.normalize(sample_points(shape, point_count)).astype(np.float32), frame
