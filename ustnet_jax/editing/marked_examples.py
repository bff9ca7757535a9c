"""Marking a part on a mesh without any model, and naming it so that the mesh is a marked training example."""

import dataclasses
import re

import numpy as np

from ustnet_jax.editing.attempt import Attempt
from ustnet_jax.editing.corrections import apply_marks, normalize_marks
from ustnet_jax.editing.edit import Corrections, Edit
from ustnet_jax.editing.part_removal import create_empty_division
from ustnet_jax.editing.patching import EditContext
from ustnet_jax.errors import UserError
from ustnet_jax.formats.names import select_named_faces
from ustnet_jax.geometry.auxiliary_objects import find_auxiliary_faces
from ustnet_jax.geometry.frames import Frame
from ustnet_jax.geometry.patch import Patch, Role, apply_patch
from ustnet_jax.geometry.shape import Shape

# OBJ cannot hold whitespace in a name, and the characters of globs would match other names.
PART_NAME_PATTERN = re.compile(r"[\w.-]{1,60}")
BODY_NAME = "body"  # The object name of the faces that had none.


class MarkedPart:
    """The part of a mesh that the marks of `corrections` select, starting from no part.

    Args:
        shape: The mesh. Its collision meshes and lower levels of detail cannot be marked.
        frame: Turns it upright, so that cuts follow its axes.
        corrections: `remove` adds surface to the part, and `keep` takes surface out of it.

    Raises:
        UserError: `shape` is a cloud.
    """

    def __init__(self, shape: Shape, frame: Frame, corrections: Corrections) -> None:
        if not shape.is_mesh:
            raise UserError("a point cloud has no faces to name, so only a mesh can be marked")
        self._context = EditContext(shape, frame, np.flatnonzero(~find_auxiliary_faces(shape)))
        surface = self._context.surface
        marks = normalize_marks(corrections, frame)
        self._division = apply_marks(surface, create_empty_division(surface), marks)

    def build_edit(self) -> Edit:
        """Return the edit that removes the part, without checks."""
        return self._context.build_edit(Attempt(self._division, None, None, []), "", None)

    def build_example(self, part_name: str) -> Shape:
        """Return the whole mesh with the part as an object named `part_name`.

        Faces that the part's border crosses are split along it, and no caps are added.

        Raises:
            UserError: Nothing is marked, or `part_name` is invalid or also names faces outside the part.
        """
        if self._division.removed.is_cap.all():
            raise UserError("nothing is marked yet; click the part, or Shift-drag a box around it")
        if not PART_NAME_PATTERN.fullmatch(part_name):
            raise UserError("the part's name must be 1 to 60 letters, digits, dots, hyphens or underscores")
        mesh, is_part = self._split_faces()
        body_names = np.where(mesh.object_names == "", BODY_NAME, mesh.object_names)
        mesh = dataclasses.replace(mesh, face_objects=np.where(is_part, part_name, body_names).astype(object))
        if (select_named_faces(mesh, part_name) != is_part).any():
            raise UserError(f"another object or material of the shape is named {part_name}; use another name")
        return mesh.keep_faces(np.argsort(is_part, kind="stable"))

    def _split_faces(self) -> tuple[Shape, np.ndarray]:
        """Return the mesh with its cut faces replaced by their fragments, and the (F,) mask of the part."""
        context = self._context
        division = self._division
        source = dataclasses.replace(context.shape, origin=None)
        welded_mesh = context.surface.shape
        triangles = division.kept + division.removed
        is_part = np.arange(len(triangles.parents)) >= len(division.kept.parents)
        is_intact = ~triangles.is_cap & (triangles.faces == welded_mesh.faces[triangles.parents]).all(axis=1)
        is_fragment = ~triangles.is_cap & ~is_intact
        hosts = context.object_indices[triangles.parents]

        new_vertices = context.frame.denormalize(division.vertices[len(welded_mesh.vertices) :])
        vertex_map = np.r_[
            np.zeros(len(welded_mesh.vertices), int), len(source.vertices) + np.arange(len(new_vertices))
        ]
        vertex_map[welded_mesh.faces] = source.faces[context.object_indices]
        patch = Patch(
            removed=np.unique(hosts[is_fragment]),
            vertices=new_vertices,
            faces=vertex_map[triangles.faces[is_fragment]],
            hosts=hosts[is_fragment],
            roles=np.full(is_fragment.sum(), Role.FRAGMENT),
        )
        is_source_face_in_part = np.isin(np.arange(len(source.faces)), hosts[is_intact & is_part])
        is_face_in_part = np.r_[np.delete(is_source_face_in_part, patch.removed), is_part[is_fragment]]
        return apply_patch(source, patch), is_face_in_part
