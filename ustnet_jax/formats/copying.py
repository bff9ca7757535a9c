"""Extracting a part from its file, with all that the writers need to copy it into another."""

import dataclasses

import numpy as np

from ustnet_jax.formats import reparse_document
from ustnet_jax.formats.document import group_faces_by_name
from ustnet_jax.formats.gltf import Gltf
from ustnet_jax.formats.gltf.copied_primitives import extract_primitives
from ustnet_jax.formats.obj import Obj
from ustnet_jax.formats.revision import CannotPatchError, Revision
from ustnet_jax.geometry.origin import CopiedPart
from ustnet_jax.geometry.sampling import compute_face_areas
from ustnet_jax.geometry.shape import Shape

_MIN_WHOLE_AREA_FRACTION = 0.999


def extract_part(
    source_shape: Shape, part: Shape, name: str, *, is_group: bool = False, keeps_looks: bool = True
) -> CopiedPart:
    """Read the normals, polygons and material definitions of a part from its file.

    Args:
        source_shape: The mesh that has the part.
        part: Some of its faces, as `keep_faces` or `apply_patch` leaves them.
        name: The part's name.
        is_group: Whether `name` is that of a group or a node, which copies keep above their own names.
        keeps_looks: Whether its copies keep its looks. One without any takes its host's regardless.

    Returns:
        The value for `Patch.copied_part`. An object that lies wholly in the part keeps its name, and the
        other faces become an object called `name`.
    """
    has_own_name = np.isin(part.object_names, _list_whole_objects(source_shape, part))
    object_names = np.where(has_own_name, part.object_names, name)
    group_name = name if is_group or not has_own_name.all() else ""
    has_looks = (part.material_slots >= 0).any() or any(
        values is not None for values in (part.uvs, part.colors, part.face_colors)
    )
    shape = dataclasses.replace(part, face_objects=object_names.astype(object), origin=None)
    copied_part = CopiedPart(shape, group_name, keeps_looks and bool(has_looks))
    if part.origin is None:
        return copied_part
    document = reparse_document(part.origin)
    try:
        revision = Revision(document, part, part.origin)
        portable = revision.to_portable_shape()
        copied_part = dataclasses.replace(copied_part, normals=portable.normals, polygons=portable.polygons)
        revision.check_looks()
    except CannotPatchError:  # The shape was changed in memory, so the rest of the file does not describe it.
        return copied_part
    if isinstance(document, Gltf):
        return dataclasses.replace(copied_part, primitives=extract_primitives(document, revision))
    if isinstance(document, Obj):
        definitions = {
            material.name: document.libraries.inline_definition(material.name)
            for material in portable.materials
        }
        return dataclasses.replace(copied_part, mtl_definitions=definitions)
    return copied_part


def _list_whole_objects(source_shape: Shape, part: Shape) -> list[str]:
    """Return the names of the objects of `source_shape` that have all their area in its subset `part`."""
    whole_areas = compute_face_areas(source_shape)
    part_areas = compute_face_areas(part)
    return [
        name
        for name, faces in group_faces_by_name(part.object_names)
        if name
        and part_areas[faces].sum()
        >= _MIN_WHOLE_AREA_FRACTION * whole_areas[source_shape.object_names == name].sum()
    ]
