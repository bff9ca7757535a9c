"""Resolving `Corrections.remove_names` to the faces of a user's file."""

import dataclasses
import warnings
from collections.abc import Sequence

import numpy as np

from ustnet_jax.editing.edit import Edit
from ustnet_jax.errors import UnsuitableShapeError, format_suggestion
from ustnet_jax.formats.names import find_named_faces, select_named_faces
from ustnet_jax.geometry.patch import Patch, apply_patch
from ustnet_jax.geometry.shape import Shape

MAX_LISTED_NAME_COUNT = 12


def select_removed_faces(shape: Shape, patterns: Sequence[str]) -> np.ndarray:
    """Mask the faces, (F,), that any of `patterns` names, as in `select_named_faces`."""
    mask = np.zeros(len(shape.faces), bool)
    for pattern in patterns:
        mask |= select_named_faces(shape, pattern)
    return mask


def report_unmatched_names(shape: Shape, patterns: Sequence[str], edit: Edit) -> None:
    """Warn about each pattern that names no face of `shape`, as the files of a batch may differ.

    Raises:
        UnsuitableShapeError: No pattern matches, and `edit` would deform the shape or cut it elsewhere.
    """
    unmatched_patterns = [pattern for pattern in patterns if not select_named_faces(shape, pattern).any()]
    messages = [_describe_unmatched_name(shape, pattern) for pattern in unmatched_patterns]
    if unmatched_patterns and len(unmatched_patterns) == len(patterns) and (edit.removed or edit.deformed):
        raise UnsuitableShapeError(messages[0])
    for message in messages:
        warnings.warn(message, stacklevel=2)


def _describe_unmatched_name(shape: Shape, pattern: str) -> str:
    names = list(find_named_faces(shape))
    hint = format_suggestion(pattern, names) if names else "the shape has no names"
    if len(names) > MAX_LISTED_NAME_COUNT and hint.startswith("choose"):
        listed_names = ", ".join(names[:MAX_LISTED_NAME_COUNT])
        hint = f"choose from {listed_names} and {len(names) - MAX_LISTED_NAME_COUNT} more"
    return f"no object or material to remove is named {pattern}; {hint}"


def remove_from_deformation(edit: Edit, is_face_removed: np.ndarray) -> Edit:
    """Delete the faces of an (F,) mask from both the source and the result, so that they still correspond."""
    if not is_face_removed.any():
        return edit
    patch = Patch(np.flatnonzero(is_face_removed), np.empty((0, 3)))
    return dataclasses.replace(
        edit,
        source=apply_patch(edit.source, patch),
        shape=apply_patch(edit.shape, patch),
        removed=Shape(edit.source.vertices, edit.source.faces).keep_faces(is_face_removed),
    )
