"""A part that the user has supplied on an example, split into members with their joints."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ustnet_jax.editing.depth_maps import DenseSamples
from ustnet_jax.editing.donors import Member, build_member
from ustnet_jax.editing.joint_fitting import (
    compute_stretch_profile,
)
from ustnet_jax.editing.joints import Joint, find_joints
from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.surface import Surface, build_welded_surface, cluster_points, list_reflections
from ustnet_jax.editing.voxels import Box
from ustnet_jax.geometry.origin import CopiedPart
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.geometry.welding import label_connected_components

MEMBER_SEPARATION = 0.012  # Components that are closer than about this move together.
MAX_EXAMPLE_GAP = 0.04  # A member that is further from the example's body is not joined to it.
MIRROR_SAMPLE_COUNT = 500
MAX_MIRROR_ERROR = 0.03  # For 90% of a body's samples.
PROBE_COUNT = 400
MIN_FREE_CLEARANCE = 0.04  # A probe with this clearance on the example must not collide with the host.
MIN_TOUCH_DISTANCE = 0.02


class ExampleMember(NamedTuple):
    """One connected piece of an example's part, such as one of two arms, in normalised coordinates.

    Attributes:
        vertex_indices: Its vertices among the part's.
        box: Their bounding box.
        joints: Its compact joints, or none if it has a broad contact with the body.
        stretch_profile: The result of `compute_stretch_profile`.
        free_probes: (N, 3) samples that are clear of the body.
        contacts: Its description as a donor's member, by which a broad contact is fitted.
    """

    vertex_indices: np.ndarray
    box: Box
    joints: tuple[Joint, ...]
    stretch_profile: np.ndarray
    free_probes: np.ndarray
    contacts: Member


class PartExample(NamedTuple):
    """A part and the body that wears it, in normalised coordinates.

    Attributes:
        name: The example's name, for `Edit.donor`.
        copied_part: The part in its file.
        vertices: The normalised vertices of `copied_part.shape`, (V, 3).
        members: Its members.
        body: The example without the part.
        mirror_axes: The axes along which both the body and the part are symmetric.
    """

    name: str
    copied_part: CopiedPart
    vertices: np.ndarray
    members: tuple[ExampleMember, ...]
    body: Surface
    mirror_axes: tuple[int, ...]


def build_example(
    name: str, copied_part: CopiedPart, vertices: np.ndarray, body: Surface, settings: Settings
) -> PartExample | None:
    """Split a part into members, and record how each joins the body.

    Args:
        name: The example's name.
        copied_part: The part.
        vertices: Its vertices, (V, 3), in the normalised coordinates of `body`.
        body: The example without the part.
        settings: The editor's settings.

    Returns:
        The example, or None if the part does not touch the body.
    """
    faces = copied_part.shape.faces
    surface = build_welded_surface(Shape(vertices, faces))
    body_samples = DenseSamples.from_surface(body)
    tree = KDTree(body_samples.coordinates.T, balanced_tree=False, compact_nodes=False)
    clearances = tree.query(surface.points, eps=0.1, distance_upper_bound=settings.max_clearance)[0]
    clearances = clearances.clip(0, settings.max_clearance)
    if clearances.min() > MAX_EXAMPLE_GAP:
        return None

    face_labels = _label_members(
        surface, clearances < max(clearances.min() + MEMBER_SEPARATION, MIN_TOUCH_DISTANCE)
    )
    floor = min(body.box.low[1], vertices[:, 1].min())
    members = []
    for label in np.unique(face_labels):
        vertex_indices = np.unique(faces[face_labels == label])
        mesh = Shape(vertices, faces).keep_faces(face_labels == label)
        is_in_member = face_labels[surface.source_indices] == label
        points = surface.points[is_in_member]
        normals = surface.normals[is_in_member]
        box = Box.from_points(mesh.vertices)
        is_free = (clearances[is_in_member] > MIN_FREE_CLEARANCE) & ~body.contains(points)
        members.append(
            ExampleMember(
                vertex_indices,
                box,
                find_joints(points, clearances[is_in_member], body, body_samples),
                compute_stretch_profile(box, points, normals),
                points[is_free][:PROBE_COUNT],
                build_member(mesh, points, normals, body, floor, settings),
            )
        )
    axes = tuple(axis for axis in range(3) if is_symmetric(body, axis) and is_symmetric(surface, axis))
    return PartExample(name, copied_part, vertices, tuple(members), body, axes)


def _label_members(surface: Surface, is_touching: np.ndarray) -> np.ndarray:
    """Return each face's member. Every member has a sample that the mask `is_touching` selects.

    Components that are connected or nearly touch form a cluster. A cluster without such a sample joins the
    nearest one that has one.
    """
    components = surface.face_components
    component_count = components.max() + 1
    sample_components = components[surface.source_indices]
    links = np.c_[sample_components, component_count + cluster_points(surface.points, MEMBER_SEPARATION)]
    labels = label_connected_components(links, max(links.max() + 1, component_count))[:component_count]
    is_joined = np.isin(labels, labels[sample_components[is_touching]])
    if not is_joined.all():
        is_joined_sample = is_joined[sample_components]
        first_faces = np.unique(components, return_index=True)[1]
        corners = surface.shape.vertices[surface.shape.faces[first_faces, 0]]
        distances, nearest_indices = KDTree(surface.points[is_joined_sample]).query(corners)
        nearest_labels = labels[sample_components[is_joined_sample][nearest_indices]]
        for label in np.unique(labels[~is_joined]):
            rows = np.flatnonzero(labels == label)
            labels[rows] = nearest_labels[rows[distances[rows].argmin()]]
    return labels[components]


def is_symmetric(surface: Surface, axis: int) -> bool:
    """Return whether `surface` is roughly its own mirror image in the plane where `axis` is 0."""
    mirrored_points = surface.points[:MIRROR_SAMPLE_COUNT] * list_reflections((axis,))[1]
    return bool(
        np.quantile(surface.tree.query(mirrored_points)[0], 0.9) < MAX_MIRROR_ERROR + surface.spacing / 2
    )
