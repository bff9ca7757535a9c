"""Taking the part of a `like` reference as an example, so that it keeps its names, materials and UVs."""

import numpy as np

from ustnet_jax.editing.corrections import remove_faces
from ustnet_jax.editing.examples import PartExample, build_example
from ustnet_jax.editing.part_removal import Division
from ustnet_jax.editing.patching import EditContext
from ustnet_jax.editing.settings import Settings
from ustnet_jax.formats.copying import extract_part

MIN_OBJECT_REMOVED_FRACTION = 0.5
MIN_EXPLAINED_FRACTION = 0.8  # Of the removed surface, by such objects.


def build_reference_example(
    name: str, context: EditContext, division: Division, default_part_name: str, settings: Settings
) -> PartExample | None:
    """Turn the part that the editor has found on a mesh into an example.

    Args:
        name: The example's name, for `Edit.donor`.
        context: The reference mesh.
        division: Its division into a body and a part.
        default_part_name: The part's name, unless it consists of whole objects.
        settings: The editor's settings.

    Returns:
        The example, or None if the part does not touch the body.
    """
    division = _extend_to_objects(context, division)
    part = context.extract_removed(division)
    copied_part = extract_part(context.shape, part, default_part_name)
    return build_example(name, copied_part, context.frame.normalize(part.vertices), division.body, settings)


def _extend_to_objects(context: EditContext, division: Division) -> Division:
    """Return the division that removes whole objects, if `division` is nearly that, and else `division`."""
    surface = context.surface
    face_objects = np.unique(context.shape.object_names[context.object_indices], return_inverse=True)[1]
    sample_objects = face_objects[surface.source_indices]
    object_count = face_objects.max() + 1
    removed_counts = np.bincount(sample_objects, division.is_removed, object_count)
    sample_counts = np.bincount(sample_objects, minlength=object_count)
    is_part = removed_counts > MIN_OBJECT_REMOVED_FRACTION * sample_counts
    is_explained = removed_counts[is_part].sum() >= MIN_EXPLAINED_FRACTION * removed_counts.sum()
    return remove_faces(surface, is_part[face_objects]) if is_explained and not is_part.all() else division
