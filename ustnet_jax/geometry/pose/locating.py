"""Locating the objects of a category in a file, with the orientation of each."""

import functools
from typing import NamedTuple

import numpy as np

from ustnet_jax.geometry.frames import Direction, Frame
from ustnet_jax.geometry.pose.category import Category
from ustnet_jax.geometry.pose.objects import find_objects
from ustnet_jax.geometry.pose.orientation import compute_best_misfit, find_rotation
from ustnet_jax.geometry.pose.selection import Selection
from ustnet_jax.geometry.shape import Shape


class LocatedObject(NamedTuple):
    """One object of a file.

    Attributes:
        faces: The indices of its faces or, in a cloud, of its points.
        shape: Its geometry, in the file's coordinates.
        frame: Its position, size and orientation.
    """

    faces: np.ndarray
    shape: Shape
    frame: Frame


def locate_objects(
    shape: Shape, category: Category | None, up: Direction | None = None, front: Direction | None = None
) -> list[LocatedObject]:
    """Find each object of a category in a shape.

    Args:
        shape: The contents of a file.
        category: Example shapes. Without them, the defaults are y up and +z front, and only named collision
            meshes, lower levels of detail and distant outliers are excluded.
        up: The objects' up direction, or None to estimate it.
        front: Their front direction, or None to estimate it.

    Returns:
        At least one object, largest first.

    Raises:
        UserError: `up` or `front` is invalid, or the two are parallel.
    """
    compute_misfit = functools.partial(compute_best_misfit, category=category) if category else None
    return [
        orient_object(selection, category, up, front) for selection in find_objects(shape, compute_misfit)
    ]


def orient_object(
    selection: Selection, category: Category | None, up: Direction | None, front: Direction | None
) -> LocatedObject:
    """Fit the frame of one object. The other arguments and the errors are those of `locate_objects`."""
    _, up_vector, front_vector = find_rotation(selection, category, up, front)
    frame = Frame.from_shape(selection.shape, up_vector, front_vector)
    return LocatedObject(selection.elements, selection.shape, frame)
