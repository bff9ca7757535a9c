"""Donors: parts that were removed cleanly from training shapes, with the data to fit them to a host."""

from typing import NamedTuple

import numpy as np

from ustnet_jax.editing.box_fitting import fit_boxes
from ustnet_jax.editing.part_removal import Division
from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.surface import Surface, cluster_points
from ustnet_jax.editing.voxels import Box
from ustnet_jax.geometry.clipping import Triangles, cap_holes
from ustnet_jax.geometry.connectivity import remove_redundant_faces
from ustnet_jax.geometry.directions import normalize_vectors
from ustnet_jax.geometry.proximity import sample_farthest_points
from ustnet_jax.geometry.shape import Shape

SLICE_COUNT = 12
MAX_HANDLE_COUNT = 12
CONTEXT_POINT_COUNT = 20
PROBE_COUNT = 300
PART_SAMPLE_COUNT = 8000
MAX_MEMBER_COUNT = 8
MIN_MEMBER_AREA_FRACTION = 0.02  # Smaller clusters of a part are dropped.
OPEN_PART_COST = 0.1
COST_PER_PLANE = 0.02
BASE_SLICE_STIFFNESS = 0.08  # This bounds the compliance of a slice that is parallel to the stretch.


class Member(NamedTuple):
    """One connected piece of a part, such as one of two arms."""

    vertices: np.ndarray
    faces: np.ndarray
    stretch_profile: np.ndarray  # (3, SLICE_COUNT + 1): the cumulative fraction of a stretch, by slice
    handles: np.ndarray  # (H, 3): points where it touches the body
    joint_labels: np.ndarray  # (H,): the index of each handle's joint
    inward_directions: np.ndarray  # (H, 3): unit vectors from the member into the body
    context: np.ndarray  # (H, CONTEXT_POINT_COUNT, 3): samples of the body around each handle
    probes: np.ndarray  # (P, 3): samples of its surface
    clearances: np.ndarray  # (P,): the distance from each probe to the body
    is_on_floor: np.ndarray  # whether it reaches the floor


class Donor(NamedTuple):
    """A training shape's part. The `body_` fields describe the shape without it, to rank it for a host."""

    name: str
    members: tuple[Member, ...]
    body_occupancy: np.ndarray  # as a solid grid
    body_box: Box  # of the body
    style_features: np.ndarray
    base_cost: float  # what it adds to the cost of any fit


def build_donor(
    name: str, division: Division, axes: tuple[int, ...], floor: float, settings: Settings
) -> Donor | None:
    """Close a removed part, split it into connected members, and record their joints.

    Args:
        name: the source shape's name.
        division: the shape split into body and part. A cloud's part is first meshed as boxes.
        axes: the shape's mirror axes.
        floor: the y of its lowest point.
        settings: the limits and costs.

    Returns:
        The donor, or None if the part has too many faces or members, or a member does not touch the body.
    """
    body = division.body
    part = division.build_shape(division.removed)
    error = 0.0
    if not part.is_mesh and len(part.vertices) >= CONTEXT_POINT_COUNT:
        part, error = fit_boxes(part.vertices, axes, body.spacing)
    if (
        not part.is_mesh
        or not 0 < len(faces := remove_redundant_faces(part.faces)) <= settings.max_donor_face_count
    ):
        return None
    # It is closed, so that a closed host stays so.
    closed_triangles = cap_holes(part.vertices, Triangles.from_faces(faces))
    surface = Surface(Shape(part.vertices, closed_triangles.faces), PART_SAMPLE_COUNT)
    faces = closed_triangles.faces
    cap_fraction = np.mean(closed_triangles.is_cap[surface.source_indices])
    error += cap_fraction + OPEN_PART_COST * (not surface.is_closed)
    # Each component joins the cluster of its samples or, if it has none, that of the nearest sample.
    sample_clusters = surface.clusters
    corners = part.vertices[faces[np.unique(surface.face_components, return_index=True)[1], 0]]
    mean_clusters = surface.average_by_component(sample_clusters)
    component_clusters = np.where(
        np.isnan(mean_clusters), sample_clusters[surface.tree.query(corners)[1]], mean_clusters
    ).round()
    members = []
    for cluster in np.flatnonzero(
        np.bincount(sample_clusters) > MIN_MEMBER_AREA_FRACTION * len(sample_clusters)
    ):
        mesh = surface.shape.keep_faces(component_clusters[surface.face_components] == cluster)
        is_in_member = sample_clusters == cluster
        if (
            body.tree.query(surface.points[is_in_member], distance_upper_bound=1.5 * body.contact_distance)[
                0
            ].min()
            == np.inf
        ):
            return None
        members.append(
            build_member(
                mesh, surface.points[is_in_member], surface.normals[is_in_member], body, floor, settings
            )
        )
    if not 0 < len(members) <= MAX_MEMBER_COUNT:
        return None
    style = np.r_[body.style_features[:2], (body.style_features[2:] + surface.style_features[2:]) / 2]
    return Donor(
        name,
        tuple(members),
        body.occupancy,
        body.box,
        style,
        float(settings.cap_cost * division.cap_fraction + COST_PER_PLANE * division.plane_count + error),
    )


def build_member(
    mesh: Shape, points: np.ndarray, normals: np.ndarray, body: Surface, floor: float, settings: Settings
) -> Member:
    """Record where a member joins the body, and where it can be stretched.

    Args:
        mesh: the member.
        points: its (N, 3) samples.
        normals: their (N, 3) normals.
        body: the donor's shape without its part.
        floor: the y of the shape's lowest point.
        settings: gives `max_clearance`.

    Returns:
        The member, whose handles are farthest-point samples of its contact with `body`.
    """
    clearances = body.tree.query(points, distance_upper_bound=settings.max_clearance)[0].clip(
        0, settings.max_clearance
    )
    contacts = points[clearances < clearances.min() + 0.7 * body.contact_distance]
    rows = sample_farthest_points(contacts, MAX_HANDLE_COUNT, body.contact_distance)[0]
    handles = contacts[rows]
    joints = np.unique(cluster_points(contacts, 2.5 * body.contact_distance)[rows], return_inverse=True)[1]
    # A handle's context is spread over its nearest 1% of the body's samples.
    ranks = np.linspace(1, min(len(body.points), 1 + len(body.points) // 100), CONTEXT_POINT_COUNT).astype(
        int
    )
    context = body.points[body.tree.query(handles, ranks.tolist())[1]]
    member_points = points[
        np.argsort(np.linalg.norm(points - handles[:, None], axis=2), axis=1)[:, : 1 + len(points) // 30]
    ]
    inward_directions = normalize_vectors(
        context[:, : CONTEXT_POINT_COUNT // 3].mean(1) - member_points.mean(1)
    )

    profile = _compute_stretch_profile(mesh, points, normals)
    is_on_floor = np.array(mesh.vertices[:, 1].min() < floor + body.contact_distance)
    probes = points[:PROBE_COUNT], clearances[:PROBE_COUNT]
    return Member(
        mesh.vertices, mesh.faces, profile, handles, joints, inward_directions, context, *probes, is_on_floor
    )


def _compute_stretch_profile(mesh: Shape, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Return the (3, SLICE_COUNT + 1) cumulative fractions of a stretch of `mesh` along each axis.

    A slice stretches most where its (N, 3) sample `normals` are perpendicular to the axis, as in slippage
    analysis (Kraevoy et al., 2008).
    """
    fractions = Box.from_points(mesh.vertices).to_fractions(points)
    slice_indices = (fractions * SLICE_COUNT).astype(int).clip(0, SLICE_COUNT - 1)
    compliance = np.empty((3, SLICE_COUNT))
    for axis in range(3):
        squared_normal_sums = np.bincount(slice_indices[:, axis], normals[:, axis] ** 2, SLICE_COUNT)
        sample_counts = np.bincount(slice_indices[:, axis], minlength=SLICE_COUNT).clip(1)
        compliance[axis] = 1 / (BASE_SLICE_STIFFNESS + squared_normal_sums / sample_counts)
    return np.pad((compliance / compliance.sum(1, keepdims=True)).cumsum(1), ((0, 0), (1, 0)))
