"""Selecting the faces of a mesh by the names that its file gives them."""

import collections
import fnmatch
from collections.abc import Iterator

import numpy as np

from ustnet_jax.formats import reparse_document
from ustnet_jax.formats.document import group_faces_by_name
from ustnet_jax.geometry.auxiliary_objects import remove_level_tag
from ustnet_jax.geometry.naming import remove_duplicate_suffix
from ustnet_jax.geometry.origin import Role
from ustnet_jax.geometry.shape import Shape


def find_named_faces(shape: Shape) -> dict[str, np.ndarray]:
    """Return the sorted face indices under each name of an object, group, node, mesh or material.

    A glTF node's name covers its descendants too. Groups, ancestors and meshes are read through
    `shape.origin`, which `keep_faces` preserves and `read_shape(path, looks=False)` leaves unset.
    """
    blocks = collections.defaultdict(list)
    for name, faces in _iterate_named_faces(shape):
        if name and len(faces):
            blocks[name].append(faces)
    return {name: np.unique(np.concatenate(faces)) for name, faces in blocks.items()}


def _iterate_named_faces(shape: Shape) -> Iterator[tuple[str, np.ndarray]]:
    yield from group_faces_by_name(shape.object_names)
    if shape.origin and shape.is_mesh:
        records = shape.origin.get_face_records(len(shape.faces))
        is_from_file = (records["host"] >= 0) & (records["role"] != Role.PART)
        for name, file_faces in reparse_document(shape.origin).iterate_face_groups():
            yield name, np.flatnonzero(is_from_file & np.isin(records["host"], file_faces))
        for index, part in enumerate(shape.origin.copied_parts):
            yield part.name, np.flatnonzero(records["copied_part"] == index)
    for slot, material in enumerate(shape.materials):
        yield material.name, np.flatnonzero(shape.material_slots == slot)


def select_named_faces(shape: Shape, pattern: str) -> np.ndarray:
    """Mask the faces, (F,), with a name that equals `pattern` or matches it as a glob, ignoring case.

    "Arm" also selects duplicates and levels of detail, such as "Arm.001" and "Arm_LOD1", unless that would
    select the whole mesh.
    """
    is_match = np.zeros(len(shape.faces), bool)
    is_duplicate = np.zeros(len(shape.faces), bool)
    for name, faces in find_named_faces(shape).items():
        if matches_name(name, pattern):
            is_match[faces] = True
        elif matches_name(get_base_name(name), pattern):
            is_duplicate[faces] = True
    is_selected = is_match | is_duplicate
    return is_match if is_selected.all() and is_match.any() else is_selected


def get_base_name(name: str) -> str:
    """Return `name` without the suffix of a duplicate or the tag of a level of detail."""
    return remove_level_tag(remove_duplicate_suffix(name))


def matches_name(name: str, pattern: str) -> bool:
    """Return whether `name` equals `pattern` or matches it as a glob, ignoring case."""
    return name.casefold() == pattern.casefold() or fnmatch.fnmatchcase(name.casefold(), pattern.casefold())
