"""Objects that stand in for the visible one, found by name: collision meshes and lower levels of detail."""

import re
from collections.abc import Callable

import numpy as np

from ustnet_jax.geometry.sampling import compute_face_areas
from ustnet_jax.geometry.shape import Shape

# The names that Unreal, Godot and Unity projects give to collision meshes.
COLLISION_NAME = re.compile(r"^U(CX|BX|SP|CP)_|[-_$](conv)?colonly\b|collision|collider", re.IGNORECASE)
# "Chair_LOD1", "chair.lod_1", "ChairLOD1" or "LOD1", but not "Clod1".
_LEVEL_TAG = re.compile(r"[-_. ]?(?:(?<![A-Za-z])(?i:lod)|LOD|Lod)[-_ ]?([0-9]{1,2})(?![0-9])")


def parse_level_number(name: str) -> int | None:
    """Return the level of detail that an object's name states, such as 1 for "Chair_LOD1", or None."""
    match = _LEVEL_TAG.search(name)
    return int(match[1]) if match else None


def remove_level_tag(name: str) -> str:
    """Return an object's name without its level of detail, such as "Chair" for "Chair_LOD1"."""
    return _LEVEL_TAG.sub("", name)


def append_level_tag(name: str, number: int | None) -> str:
    """Return `name` with the suffix `_LOD<number>`, unless `number` is None or `name` has a level."""
    if number is None or parse_level_number(name) is not None:
        return name
    return f"{name}_LOD{number}"


def find_level_numbers(shape: Shape) -> dict[str, int]:
    """Find the level of detail of each object that has one. Collision meshes have none.

    Args:
        shape: A mesh or a cloud.

    Returns:
        The level by object name. "Chair" is level 0 if there is a "Chair_LOD1". Any other object without a
        tag is shown at every level, and is omitted.
    """
    if shape.face_objects is None:
        return {}
    names = [name for name in set(shape.face_objects.tolist()) if not COLLISION_NAME.search(name)]
    numbers = {name: number for name in names if (number := parse_level_number(name)) is not None}
    base_names = {_LEVEL_TAG.sub("", name).casefold() for name in numbers}
    return {name: 0 for name in names if name.casefold() in base_names} | numbers


def select_object_faces(shape: Shape, is_selected: Callable[[str], object]) -> np.ndarray:
    """Return a mask, (F,), of the faces of a mesh whose object's name satisfies `is_selected`."""
    names = shape.object_names
    run_starts = np.flatnonzero(np.r_[True, names[1:] != names[:-1]])
    is_run_selected = [bool(is_selected(name)) for name in names[run_starts]]
    return np.repeat(is_run_selected, np.diff(run_starts, append=len(names)))


def find_collision_faces(shape: Shape) -> np.ndarray:
    """Find the faces of objects that are named as collision meshes.

    Args:
        shape: A mesh or a cloud.

    Returns:
        A mask, (F,), or (V,) for a cloud. It is all false if no other surface would remain.
    """
    return _find_optional_faces(shape, COLLISION_NAME.search)


def find_auxiliary_faces(shape: Shape) -> np.ndarray:
    """Like `find_collision_faces`, but also true for every level of detail except the finest."""
    numbers = find_level_numbers(shape)
    finest_number = min(numbers.values(), default=0)
    return _find_optional_faces(
        shape, lambda name: COLLISION_NAME.search(name) or numbers.get(name, 0) > finest_number
    )


def _find_optional_faces(shape: Shape, is_selected: Callable[[str], object]) -> np.ndarray:
    if shape.is_mesh and shape.face_objects is not None:
        is_face_selected = select_object_faces(shape, is_selected)
        if is_face_selected.any() and compute_face_areas(shape)[~is_face_selected].any():
            return is_face_selected
    return np.zeros(len(shape.faces) or len(shape.vertices), bool)
