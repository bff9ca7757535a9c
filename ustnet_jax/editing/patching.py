"""Conversion between the user's shape and the normalised, welded surface that the editor works on."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from ustnet_jax.editing.attempt import Attempt
from ustnet_jax.editing.corrections import remove_faces
from ustnet_jax.editing.edit import Check, Edit, LevelEdit, Mark
from ustnet_jax.editing.level_transfer import LEVEL_FAULT, transfer_division
from ustnet_jax.editing.part_removal import Division
from ustnet_jax.editing.surface import Surface, build_welded_surface
from ustnet_jax.geometry.detail_levels import (
    DetailLevel,
    copy_geometry,
    find_detail_levels,
    has_same_topology,
    update_hidden_levels,
)
from ustnet_jax.geometry.frames import Frame
from ustnet_jax.geometry.patch import Patch, Role, apply_mesh_patches, apply_patch, replace_vertices
from ustnet_jax.geometry.projection import project_onto_triangles
from ustnet_jax.geometry.sampling import compute_face_areas, sample_points
from ustnet_jax.geometry.shape import Shape, join_shapes

BODY_SAMPLE_COUNT = 20_000
PART_SAMPLE_COUNT = 2000
JOINT_DISTANCE_QUANTILE = 0.03  # This fraction of a part's samples, the nearest to the body, are its joints.


class EditContext:
    """The welded, normalised `surface` of a located object, with its mapping back to the source `shape`.

    Args:
        shape: the whole source, in its file's coordinates.
        frame: maps the object to the normalised frame.
        object_indices: the object's faces in `shape`, or its points in a cloud.
        is_face_named: (F,) mask of the faces that the user removes by name. Those outside the object are
            removed by every edit; an attempt's division must hold the others.
    """

    def __init__(
        self, shape: Shape, frame: Frame, object_indices: np.ndarray, is_face_named: np.ndarray | None = None
    ) -> None:
        self.shape = shape
        self.frame = frame
        self.object_indices = object_indices
        self.is_face_named = np.zeros(len(shape.faces), bool) if is_face_named is None else is_face_named
        vertices = self.frame.normalize(self.shape.vertices)
        if self.shape.is_mesh:
            mesh = Shape(
                vertices,
                shape.faces[object_indices],
                face_materials=shape.material_slots[object_indices],
                face_objects=shape.object_names[object_indices],
            )
            self.surface = build_welded_surface(mesh)
        else:
            self.surface = Surface(Shape(vertices[self.object_indices]))

    def build_edit(self, attempt: Attempt, name: str, material: int | None) -> Edit:
        """Express an attempt as a patch of the source shape and of its lower levels of detail.

        Args:
            attempt: the result in the normalised frame.
            name: the object name of the added part.
            material: its index in the source's materials, or None to inherit one.

        Returns:
            The edit with its checks, in the source's coordinates.
        """
        division = attempt.division
        added_part = attempt.added and self._restore_shape(attempt.added)
        removed_part = self._restore_removed(division)
        donor = (attempt.fit.donor or None) if attempt.fit else None
        if not self.shape.is_mesh:
            patch = Patch(
                self.object_indices[division.removed.parents],
                added_part.vertices if added_part else np.empty((0, 3)),
            )
            result = apply_patch(self.shape, patch)
            edit = Edit(
                self.shape,
                result,
                removed=removed_part,
                added=added_part,
                donor=donor,
                patch=patch,
                cut=attempt.cut,
            )
            return edit.with_checks(self._restore_checks(attempt.checks))

        patch = self._build_cut_patch(self.shape, self.object_indices, self.surface, division)
        patch = dataclasses.replace(patch, name=name, material=material)
        if attempt.fit and added_part:
            hosts = division.kept.parents[division.body.source_indices[attempt.fit.host_samples]]
            copied_part = attempt.fit.copied_part
            if copied_part:
                keeps_looks = copied_part.keeps_looks and material is None
                patch = dataclasses.replace(
                    patch, copied_part=dataclasses.replace(copied_part, keeps_looks=keeps_looks)
                )
            elif division.is_removed.any():  # A replacement inherits the appearance of the removed part.
                hosts[:] = np.bincount(self.surface.source_indices[division.is_removed]).argmax()
            patch = _add_part(self.shape, patch, added_part, self.object_indices[hosts])
        level_results = [
            self._edit_level(level, surface, division, patch, added_part) for level, surface in self._levels
        ]
        level_edits = tuple(level_edit for level_edit, _ in level_results)
        checks = self._restore_checks(attempt.checks)
        if level_results:
            checks.append(Check("levels", all(is_clean for _, is_clean in level_results), LEVEL_FAULT))
        if len(other_faces := self._find_other_named_faces()):
            patch = dataclasses.replace(patch, removed=np.union1d(patch.removed, other_faces))
            other_mesh = Shape(self.shape.vertices, self.shape.faces).keep_faces(other_faces)
            removed_part = join_shapes([removed_part, other_mesh]) if removed_part else other_mesh
        result = _apply_edit_patches(self.shape, patch, level_edits)
        edit = Edit(
            self.shape,
            result,
            removed=removed_part,
            added=added_part,
            donor=donor,
            patch=patch,
            level_edits=level_edits,
            repair_zones=tuple(map(self._restore_ball, division.repair_zones)),
            cut=attempt.cut,
        )
        return edit.with_checks(checks)

    def extract_removed(self, division: Division) -> Shape:
        """Return the part that `division` removes from a mesh, with its looks and its link to the file."""
        complement = Division(division.vertices, division.removed, division.kept, ~division.is_removed)
        patch = self._build_cut_patch(self.shape, self.object_indices, self.surface, complement)
        other_faces = np.delete(np.arange(len(self.shape.faces)), self.object_indices)
        part = apply_patch(self.shape, dataclasses.replace(patch, removed=np.r_[patch.removed, other_faces]))
        return part.keep_faces(slice(None))

    def _find_other_named_faces(self) -> np.ndarray:
        """Return the indices of the named faces that are neither in the object nor in its lower levels."""
        level_faces = [level.faces for level, _ in self._levels if level.hidden_index is None]
        handled_faces = np.concatenate([self.object_indices, *level_faces])
        return np.setdiff1d(np.flatnonzero(self.is_face_named), handled_faces)

    def _restore_checks(self, checks: Sequence[Check]) -> list[Check]:
        """Return `checks` with their locations in the source's coordinates."""
        restored_checks = []
        for check in checks:
            locations = self.frame.denormalize(np.reshape(check.locations, (-1, 3)))
            restored_checks.append(check._replace(locations=tuple(map(tuple, locations.tolist()))))
        return restored_checks

    def _restore_ball(self, ball: np.ndarray) -> Mark:
        """Convert a normalised centre and radius, (4,), to the source's coordinates."""
        return Mark(tuple(self.frame.denormalize(ball[:3]).tolist()), float(ball[3] * self.frame.scale))

    def _restore_shape(self, shape: Shape, offset: np.ndarray | float = 0.0) -> Shape:
        return Shape(self.frame.denormalize(shape.vertices) + offset, shape.faces)

    def _restore_removed(self, division: Division, offset: np.ndarray | float = 0.0) -> Shape | None:
        return (
            self._restore_shape(division.build_shape(division.removed), offset)
            if len(division.removed.parents)
            else None
        )

    @functools.cached_property
    def _levels(self) -> list[tuple[DetailLevel, Surface]]:
        """Each lower level of detail that has an area, with its surface in the object's normalised frame."""
        levels = []
        for level in find_detail_levels(self.shape):
            mesh = Shape(
                self.frame.normalize(level.shape.vertices - level.offset), level.shape.faces[level.faces]
            )
            if compute_face_areas(mesh).any():
                levels.append((level, build_welded_surface(mesh.keep_faces(slice(None)))))
        return levels

    def _edit_level(
        self, level: DetailLevel, surface: Surface, division: Division, patch: Patch, added_part: Shape | None
    ) -> tuple[LevelEdit, bool]:
        """Repeat the finest level's `division` and `patch` on `level`. Also return if its cut is clean."""
        if level.hidden_index is None and self.is_face_named[level.faces].any():
            level_division = remove_faces(surface, self.is_face_named[level.faces])
            is_clean = True
        else:
            level_division, is_clean = transfer_division(self.surface, division, surface)
        level_patch = self._build_cut_patch(level.shape, level.faces, surface, level_division, level.offset)
        material = _match_material(self.shape, patch.material, level.shape)
        level_patch = dataclasses.replace(level_patch, name=patch.name, material=material)
        removed_part = self._restore_removed(level_division, level.offset)
        if added_part is None:
            return LevelEdit(level, level_patch, removed_part, None), is_clean

        hosts = patch.hosts[patch.roles == Role.PART]
        names, name_indices = np.unique(self.shape.object_names[hosts], return_inverse=True)
        if (
            names[np.bincount(name_indices, compute_face_areas(added_part)).argmax()]
            not in level.replaced_objects
        ):
            # This level does not replace the part's object, so the finest level's part is still shown.
            return LevelEdit(level, level_patch, removed_part, None), is_clean
        # Each face joins the level where it is closest to that face on its host in the finest level.
        centers = added_part.vertices[added_part.faces].mean(axis=1)
        host_corners = self.shape.vertices[self.shape.faces[hosts]]
        joints = np.einsum("fk,fkc->fc", project_onto_triangles(host_corners, centers)[0], host_corners)
        level_hosts = level.faces[surface.source_indices[surface.tree.query(self.frame.normalize(joints))[1]]]
        level_added = Shape(added_part.vertices + level.offset, added_part.faces)
        level_patch = dataclasses.replace(level_patch, copied_part=patch.copied_part)
        level_patch = _add_part(level.shape, level_patch, level_added, level_hosts)
        return LevelEdit(level, level_patch, removed_part, level_added), is_clean

    def _build_cut_patch(
        self,
        shape: Shape,
        rows: np.ndarray,
        surface: Surface,
        division: Division,
        offset: np.ndarray | float = 0.0,
    ) -> Patch:
        """Express the `division` of `surface`, the faces `rows` of `shape`, as a patch of `shape`."""
        source_faces = shape.faces[rows]
        welded_mesh = surface.shape
        kept_triangles = division.kept
        is_intact = ~kept_triangles.is_cap & (
            kept_triangles.faces == welded_mesh.faces[kept_triangles.parents]
        ).all(1)
        new_triangles = kept_triangles.select_faces(~is_intact)
        # Welding may merge several source vertices, so a corner uses its parent face's vertex if possible.
        new_vertex_indices = np.unique(new_triangles.faces[new_triangles.faces >= len(welded_mesh.vertices)])
        vertex_map = np.empty(len(division.vertices), int)
        vertex_map[welded_mesh.faces] = source_faces
        vertex_map[new_vertex_indices] = len(shape.vertices) + np.arange(len(new_vertex_indices))
        is_parent_corner = (
            new_triangles.faces[:, :, None] == welded_mesh.faces[new_triangles.parents][:, None]
        )
        faces = np.where(
            is_parent_corner.any(2),
            np.take_along_axis(source_faces[new_triangles.parents], is_parent_corner.argmax(2), axis=1),
            vertex_map[new_triangles.faces],
        )
        return Patch(
            removed=np.delete(rows, kept_triangles.parents[is_intact]),
            vertices=self.frame.denormalize(division.vertices[new_vertex_indices]) + offset,
            faces=faces,
            hosts=rows[new_triangles.parents],
            roles=np.where(new_triangles.is_cap, Role.CAP, Role.FRAGMENT),
            object_faces=rows,
        )


def _add_part(shape: Shape, patch: Patch, part: Shape, hosts: np.ndarray) -> Patch:
    """Extend a patch of `shape` by the mesh `part`, whose faces join the faces `hosts`."""
    return dataclasses.replace(
        patch,
        vertices=np.r_[patch.vertices, part.vertices],
        faces=np.r_[patch.faces, part.faces + len(shape.vertices) + len(patch.vertices)],
        hosts=np.r_[patch.hosts, hosts],
        roles=np.r_[patch.roles, np.full(len(hosts), Role.PART)],
    )


def _match_material(source: Shape, material: int | str | None, target: Shape) -> int | None:
    """Return the index in `target` of a material of `source`, or None if no face of `target` has it."""
    requested_materials = [
        candidate for slot, candidate in enumerate(source.materials) if material in (slot, candidate.name)
    ]
    slots = np.unique(target.material_slots).tolist()
    return next((slot for slot in slots if slot >= 0 and target.materials[slot] in requested_materials), None)


def _apply_edit_patches(source: Shape, patch: Patch, level_edits: Sequence[LevelEdit]) -> Shape:
    """Apply `patch` to the finest level of the mesh `source`, and `level_edits` to its lower levels."""
    named_patches = [level_edit.patch for level_edit in level_edits if level_edit.level.hidden_index is None]
    result = apply_mesh_patches(source, [patch, *named_patches])
    if result.origin is None or not result.origin.hidden_levels:
        return result
    levels = list(update_hidden_levels(source))
    for level, level_patch, _, _ in level_edits:
        if (index := level.hidden_index) is not None:
            levels[index] = levels[index]._replace(shape=apply_patch(level.shape, level_patch))
    reference = copy_geometry(result)
    levels = [
        level._replace(reference=reference) if has_same_topology(level, source) else level for level in levels
    ]
    return dataclasses.replace(result, origin=dataclasses.replace(result.origin, hidden_levels=tuple(levels)))


def interpolate_edit(edit: Edit, amount: float) -> Shape:
    """Interpolate an edit. Added parts grow out of the body, and removed parts shrink into it.

    Args:
        edit: a part edit or a deformation.
        amount: 0 for the source, up to 1 for the result.

    Returns:
        The intermediate shape.
    """
    source = edit.source
    patch = edit.patch
    if amount == 0 or amount == 1 or not (patch or edit.deformed):
        return edit.shape if amount else source
    if patch is None:
        return replace_vertices(source, source.vertices + amount * (edit.shape.vertices - source.vertices))
    if not source.is_mesh:
        body = KDTree(np.delete(source.vertices, patch.removed, axis=0))
        # Of the removed and of the added points, keep the given fraction that is nearest to the body.
        clouds = ((source.vertices[patch.removed], 1 - amount), (patch.vertices, amount))
        nearest_points = [
            points[np.argsort(body.query(points)[0])[: round(fraction * len(points))]]
            for points, fraction in clouds
        ]
        return apply_patch(source, dataclasses.replace(patch, vertices=np.concatenate(nearest_points)))
    level_edits = [
        level_edit._replace(
            patch=_interpolate_patch(
                level_edit.level.shape, level_edit.patch, level_edit.removed, level_edit.added, amount
            )
        )
        for level_edit in edit.level_edits
    ]
    interpolated_patch = _interpolate_patch(source, patch, edit.removed, edit.added, amount)
    return _apply_edit_patches(source, interpolated_patch, level_edits)


def _interpolate_patch(
    source: Shape, patch: Patch, removed_part: Shape | None, added_part: Shape | None, amount: float
) -> Patch:
    """Return the mesh's patch with `removed_part` scaled by 1 - `amount`, and `added_part` by `amount`."""
    is_body = patch.roles != Role.PART
    all_vertices = np.r_[source.vertices, patch.vertices]
    object_faces = np.arange(len(source.faces)) if patch.object_faces is None else patch.object_faces
    body = Shape(
        all_vertices, np.r_[source.faces[np.setdiff1d(object_faces, patch.removed)], patch.faces[is_body]]
    )
    tree = KDTree(sample_points(body, BODY_SAMPLE_COUNT))
    scaled_parts = []
    hosts = [patch.hosts[is_body]]
    for part, fraction in ((removed_part, 1 - amount), (added_part, amount)):
        if part and compute_face_areas(part).any():
            # Scale the part along one axis only, towards the plane of its joints, so that it stays straight.
            points = sample_points(part, PART_SAMPLE_COUNT)
            distances = tree.query(points)[0]
            joints = points[distances <= np.quantile(distances, JOINT_DISTANCE_QUANTILE)]
            axis = (np.abs(points.mean(0) - joints.mean(0)) / (np.ptp(points, axis=0) + 1e-30)).argmax()
            scales = np.where(np.arange(3) == axis, fraction, 1)
            scaled_parts.append(Shape(joints.mean(0) + scales * (part.vertices - joints.mean(0)), part.faces))
            hosts.append(
                patch.hosts[~is_body] if part is added_part else np.full(len(part.faces), patch.removed[0])
            )
    parts = join_shapes(scaled_parts)
    faces = np.r_[patch.faces[is_body], parts.faces + len(all_vertices)]
    roles = np.r_[patch.roles[is_body], np.full(len(parts.faces), Role.PART)]
    return dataclasses.replace(
        patch,
        vertices=np.r_[patch.vertices, parts.vertices],
        faces=faces,
        hosts=np.concatenate(hosts),
        roles=roles,
        copied_part=None if removed_part else patch.copied_part,  # The shrinking faces are not the copy's.
    )
