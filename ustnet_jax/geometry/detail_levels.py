"""A mesh's lower levels of detail, and how they follow its motion.

A named level, such as "Chair_LOD1", consists of faces of the shape itself. A hidden level, such as one of
glTF's `MSFT_lod`, is a separate shape in `Origin.hidden_levels`.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from ustnet_jax.geometry.attachment import transport_points
from ustnet_jax.geometry.auxiliary_objects import (
    find_auxiliary_faces,
    find_level_numbers,
    select_object_faces,
)
from ustnet_jax.geometry.origin import HiddenLevel
from ustnet_jax.geometry.shape import Shape


class DetailLevel(NamedTuple):
    """One lower level of detail.

    Attributes:
        shape: The shape that holds the level's faces.
        faces: Their indices, (N,).
        replaced_objects: The names of the objects of the finest level that it replaces.
        offset: Its translation from the finest level, (3,). It is zero unless the levels stand side by side.
        hidden_index: Its index in `Origin.hidden_levels`, or None for a named level.
    """

    shape: Shape
    faces: np.ndarray
    replaced_objects: frozenset[str]
    offset: np.ndarray
    hidden_index: int | None = None


def find_detail_levels(shape: Shape) -> list[DetailLevel]:
    """Return the named and the hidden lower levels of a mesh, in the mesh's current coordinates."""
    levels = _find_named_levels(shape)
    for index, level in enumerate(update_hidden_levels(shape)):
        faces = np.arange(len(level.shape.faces))
        levels.append(DetailLevel(level.shape, faces, level.replaced_objects, np.zeros(3), index))
    return levels


def _find_named_levels(shape: Shape) -> list[DetailLevel]:
    numbers = find_level_numbers(shape)
    if len(set(numbers.values())) < 2:
        return []
    finest_names, *lower_level_names = (
        frozenset(name for name in numbers if numbers[name] == number)
        for number in sorted(set(numbers.values()))
    )
    finest_low, finest_high = _compute_bounds(shape, select_object_faces(shape, finest_names.__contains__))
    levels = []
    for names in lower_level_names:
        faces = np.flatnonzero(select_object_faces(shape, names.__contains__))
        low, high = _compute_bounds(shape, faces)
        is_apart = (low > finest_high).any() or (high < finest_low).any()
        offset = (low + high - finest_low - finest_high) / 2 if is_apart else np.zeros(3)
        levels.append(DetailLevel(shape, faces, finest_names, offset))
    return levels


def _compute_bounds(shape: Shape, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    corners = shape.vertices[shape.faces[faces].ravel()]
    return corners.min(axis=0), corners.max(axis=0)


def has_same_topology(level: HiddenLevel, shape: Shape) -> bool:
    """Return whether `shape` has the faces that it had when `level` was read or last edited."""
    reference = level.reference
    return len(reference.vertices) == len(shape.vertices) and np.array_equal(reference.faces, shape.faces)


def update_hidden_levels(shape: Shape) -> tuple[HiddenLevel, ...]:
    """Return the shape's hidden levels, moved as its vertices have been since they were read or edited."""
    levels = []
    for level in shape.origin.hidden_levels if shape.origin else ():
        if has_same_topology(level, shape) and not np.array_equal(level.reference.vertices, shape.vertices):
            visible_shape = Shape(level.reference.vertices, shape.faces[~find_auxiliary_faces(shape)])
            vertices = transport_points(visible_shape, shape.vertices, level.shape.vertices)
            moved_shape = dataclasses.replace(level.shape, vertices=vertices)
            level = level._replace(shape=moved_shape, reference=copy_geometry(shape))
        levels.append(level)
    return tuple(levels)


def copy_geometry(shape: Shape) -> Shape:
    """Return a copy of the vertices and faces, which a later change in place does not affect."""
    return Shape(shape.vertices.copy(), shape.faces.copy())


def propagate_deformation(shape: Shape, faces: np.ndarray, new_vertices: np.ndarray) -> np.ndarray:
    """Extend the deformation of an object to its named levels, and to the loose vertices that lie on it.

    Args:
        shape: The mesh or cloud before the deformation.
        faces: The indices of the object's faces, (N,).
        new_vertices: (V, 3) positions, in which only the object's vertices have moved.

    Returns:
        (V, 3) positions.
    """
    if not shape.is_mesh:
        return new_vertices
    mesh = Shape(shape.vertices, shape.faces[faces])
    result = new_vertices.copy()
    loose_indices = np.setdiff1d(np.arange(len(result)), shape.faces)
    result[loose_indices] = transport_points(
        mesh, new_vertices, shape.vertices[loose_indices], only_on_surface=True
    )
    for level in _find_named_levels(shape):
        indices = np.setdiff1d(shape.faces[level.faces], mesh.faces)
        aligned_vertices = shape.vertices[indices] - level.offset
        result[indices] = transport_points(mesh, new_vertices, aligned_vertices) + level.offset
    return result
