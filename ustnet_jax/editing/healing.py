"""Healing a removal, so that the body's surface continues where the part was.

The holes that the removal opened are capped, a leg that the part crossed is continued, and members that end
in mid-air are trimmed. Last, the stub under each cap is removed, if the faces around it can be continued
across its base.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ustnet_jax.editing.defects import MIN_UPRIGHT_COSINE, find_facing_caps
from ustnet_jax.editing.fillets import fit_supporting_surface
from ustnet_jax.editing.free_ends import trim_free_ends
from ustnet_jax.editing.part_removal import Division
from ustnet_jax.editing.stubs import Neighborhood, StubGraph
from ustnet_jax.editing.surface import Surface
from ustnet_jax.geometry.clipping import Triangles
from ustnet_jax.geometry.hole_filling import Fill, Rim, bridge_rims, fill_hole
from ustnet_jax.geometry.outlines import split_into_trails
from ustnet_jax.geometry.proximity import compute_bounding_ball, compute_nearest_distances
from ustnet_jax.geometry.sampling import compute_face_areas
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.geometry.welding import label_face_components

# Lengths are in normalised units, in which a shape's diagonal is 2. Bendings are as in `Fill`.
MAX_STUB_LENGTH = 0.2
MAX_CAP_RADIUS = 0.3  # A larger cap is a side of the body, and not the end of a stub.
MAX_CAP_COUNT = 16  # The largest are healed.
FLARES = (0.3, 0.8, 1.05)  # the arguments of `StubGraph.find_stub` that are tried
MAX_HEALED_BENDING = 1.15
MIN_BENDING_GAIN = 0.15
AREA_COST = 1.0  # of the removed area, in units of bending
MIN_EXPOSED_FRACTION = 0.7  # of a hole's perimeter, that must touch the part
MAX_HOLE_SLOPE = np.radians(115)  # A loop whose faces lean further over it is the outline of a sheet.
MAX_HOLE_COUNT = 32
MAX_CONCENTRIC_OFFSET = 0.25  # of two rims' centres and radii, as a fraction of the larger radius
MIN_END_BENDING = 1.2  # A cap with less is flush with a surface, and not the end of a member.
MAX_PERIMETER_RATIO = 1.6  # of the two ends of one member


class Repair(NamedTuple):
    """A replacement of some faces of a body.

    Attributes:
        removed_faces: The indices of the faces to remove, (R,).
        fills: For each hole, the (N,) vertex indices of its rim and its fill.
        cost: Of several repairs of one cap, the one with the lowest is used.
    """

    removed_faces: np.ndarray
    fills: list[tuple[np.ndarray, Fill]]
    cost: float = 0.0


def heal_division(surface: Surface, division: Division) -> Division:
    """Repair the holes, gaps, free ends and stubs that a removal has left on the body.

    Args:
        surface: The shape that `division` divides.
        division: The result of a removal.

    Returns:
        The healed division, with its `repair_zones`. No vertex moves: the faces of a stub join `removed`, and
        their replacements are caps. A cloud's division is returned as it is.
    """
    if not (surface.shape.is_mesh and division.is_removed.any()):
        return division
    division = _apply_repairs(surface, division, list(_generate_hole_repairs(surface, division)))
    division = _apply_repairs(surface, division, list(_generate_gap_repairs(division)))
    division = trim_free_ends(surface, division)
    return _apply_repairs(surface, division, list(_generate_stub_repairs(surface, division)))


def label_caps(division: Division) -> np.ndarray:
    """Number the body's connected sets of caps by descending area, (F,). Other faces are -1."""
    kept_triangles = division.kept
    labels = np.full(len(kept_triangles.faces), -1)
    if kept_triangles.is_cap.any():
        caps = Shape(division.vertices, kept_triangles.faces[kept_triangles.is_cap])
        components = label_face_components(caps.faces)
        ranks = np.argsort(np.argsort(-np.bincount(components, compute_face_areas(caps))))
        labels[kept_triangles.is_cap] = ranks[components]
    return labels


def _generate_hole_repairs(surface: Surface, division: Division) -> Iterator[Repair]:
    """Fill each boundary loop of the body that lay against the part, whether or not the source had it."""
    body_edges = division.body.edges
    is_open = (body_edges.degrees == 1)[body_edges.face_edges] & body_edges.is_distinct[:, None]
    face_indices = np.flatnonzero(is_open.any(1))
    if not len(face_indices):
        return
    border = Neighborhood(division.vertices, division.kept.faces[face_indices])
    is_boundary = np.zeros(len(border.edge_lengths), bool)
    is_boundary[border.edges.face_edges[is_open[face_indices]]] = True
    is_kept = np.ones(len(face_indices), bool)
    outward_directions = border.compute_outward_directions(is_kept, is_boundary)
    midpoints = division.vertices[border.edges.ends].mean(1)
    part_points = surface.points[division.is_removed]
    is_exposed = compute_nearest_distances(part_points, midpoints, 1.5 * surface.contact_distance) < np.inf

    holes = []
    for trail in split_into_trails(border.list_directed_edges(is_boundary, is_kept)):
        if trail[0] != trail[-1]:
            continue
        loop = np.array(trail[:0:-1])
        edge_indices = border.find_edge_indices(loop)
        lengths = border.edge_lengths[edge_indices]
        if lengths[is_exposed[edge_indices]].sum() <= MIN_EXPOSED_FRACTION * lengths.sum():
            continue
        rim = Rim(division.vertices[loop], outward_directions[edge_indices])
        if np.average(rim.slopes, weights=lengths) < MAX_HOLE_SLOPE:
            holes.append((loop, rim))

    holes = holes[:MAX_HOLE_COUNT]
    for loop, rim in holes:
        if not any(_are_concentric(rim, other) for _, other in holes if other is not rim):
            yield Repair(np.arange(0), [(loop, fill_hole(rim))])


def _are_concentric(first: Rim, second: Rim) -> bool:
    """Whether two rims bound the inner and the outer side of one hollow shell, which a disc would plug."""
    first_ball = compute_bounding_ball(first.points)
    second_ball = compute_bounding_ball(second.points)
    radius = max(first_ball[3], second_ball[3])
    return bool(np.linalg.norm(first_ball - second_ball) < MAX_CONCENTRIC_OFFSET * radius)


def _generate_gap_repairs(division: Division) -> Iterator[Repair]:
    """Continue each upright member across the notch or the gap that a part left where it crossed it."""
    body = division.body
    pairs = find_facing_caps(division)
    pairs = pairs[np.abs(body.normals[pairs[:, 0], 1]) > MIN_UPRIGHT_COSINE]
    if not len(pairs):
        return
    cap_labels = label_caps(division)
    label_pairs = np.sort(cap_labels[body.source_indices[pairs]], axis=1)
    repaired_labels: set[int] = set()
    for labels in map(set, np.unique(label_pairs, axis=0).tolist()):
        if repaired_labels.isdisjoint(labels) and (
            repair := _repair_gap(division, np.isin(cap_labels, [*labels]))
        ):
            repaired_labels |= labels
            yield repair


def _repair_gap(division: Division, is_cap: np.ndarray) -> Repair | None:
    """Replace the caps of an (F,) mask, which line a notch or end two members, by the members' own sides."""
    faces = division.kept.faces
    face_indices = np.flatnonzero(np.isin(faces, faces[is_cap]).any(1))
    neighborhood = Neighborhood(division.vertices, faces[face_indices])
    holes = neighborhood.trace_holes(is_cap[face_indices])
    if (
        not holes
        or len(holes) > 2
        or any(np.ptp(rim.points[:, ::2], axis=0).max() > MAX_CAP_RADIUS for _, rim in holes)
    ):
        return None
    loops, rims = zip(*holes, strict=True)
    fills = [fill_hole(rim) for rim in rims]
    if len(holes) == 1:
        is_continued = fills[0].bending < MAX_HEALED_BENDING
        return Repair(np.flatnonzero(is_cap), [(loops[0], fills[0])]) if is_continued else None

    perimeters = [rim.edge_lengths.sum() for rim in rims]
    are_ends = all(fill.bending > MIN_END_BENDING for fill in fills)
    if not are_ends or max(perimeters) > MAX_PERIMETER_RATIO * min(perimeters):
        return None
    tube = Fill(np.empty((0, 3)), bridge_rims(*rims), 0.0)
    return Repair(np.flatnonzero(is_cap), [(np.concatenate(loops), tube)])


def _generate_stub_repairs(surface: Surface, division: Division) -> Iterator[Repair]:
    """Find the best repair of each cap that has one. No two of them share a vertex."""
    faces = division.kept.faces
    cap_labels = label_caps(division)
    is_vertex_repaired = np.zeros(len(division.vertices), bool)
    for label in range(min(cap_labels.max() + 1, MAX_CAP_COUNT)):
        is_cap = cap_labels == label
        if is_vertex_repaired[faces[is_cap]].any():
            continue
        repair = _find_stub_repair(surface, division, is_cap)
        if repair and not is_vertex_repaired[faces[repair.removed_faces]].any():
            is_vertex_repaired[faces[repair.removed_faces]] = True
            yield repair


def _find_stub_repair(surface: Surface, division: Division, is_cap: np.ndarray) -> Repair | None:
    """Return the repair that bends least, of the cap that an (F,) mask selects, or None if it is flush."""
    vertices = division.vertices
    faces = division.kept.faces
    *center, radius = compute_bounding_ball(vertices[faces[is_cap].ravel()])
    if radius > MAX_CAP_RADIUS:
        return None
    is_vertex_free = np.linalg.norm(vertices - center, axis=1) < radius + MAX_STUB_LENGTH
    is_vertex_free &= vertices[:, 1] > surface.box.low[1] + surface.contact_distance
    components = division.body.face_components
    is_near = is_vertex_free[faces].any(1) & (components == components[is_cap.argmax()])
    face_indices = np.flatnonzero(is_near | is_cap)
    neighborhood = Neighborhood(vertices, faces[face_indices])
    is_cap = is_cap[face_indices][neighborhood.edges.originals]
    is_fixed = ~is_vertex_free[neighborhood.faces].all(1)

    identity_repair = _build_repair(neighborhood, is_cap)
    max_cost = min(MAX_HEALED_BENDING, identity_repair.cost - MIN_BENDING_GAIN if identity_repair else np.inf)
    if max_cost <= 0:
        return None
    graph = StubGraph(neighborhood, is_cap, is_fixed)
    repair = _repair_fillet(neighborhood, graph, is_cap) or _repair_crease(
        neighborhood, graph, is_cap, max_cost
    )
    return repair and repair._replace(removed_faces=face_indices[repair.removed_faces])


def _repair_fillet(neighborhood: Neighborhood, graph: StubGraph, is_cap: np.ndarray) -> Repair | None:
    """Replace all that rises above the smooth surface around a cap, or return None if there is none."""
    corners = neighborhood.vertices[neighborhood.faces]
    support = fit_supporting_surface(corners, is_cap)
    if support is None:
        return None
    is_removed = graph.find_fillet(support.compute_excess_heights(corners.mean(1)))
    holes = neighborhood.trace_holes(is_removed)
    if holes is None or len(holes) != 1:
        return None
    loop, rim = holes[0]
    if np.average(rim.slopes, weights=rim.edge_lengths) > MAX_HEALED_BENDING:
        return None
    return Repair(np.flatnonzero(is_removed), [(loop, fill_hole(support.align_rim(rim)))])


def _repair_crease(
    neighborhood: Neighborhood, graph: StubGraph, is_cap: np.ndarray, max_cost: float
) -> Repair | None:
    """Remove a stub down to the crease whose fill costs least, or return None if that exceeds `max_cost`."""
    distinct_stubs = {stub.tobytes(): stub for stub in map(graph.find_stub, FLARES) if (stub & ~is_cap).any()}
    repairs = (_build_repair(neighborhood, stub) for stub in distinct_stubs.values())
    acceptable_repairs = [repair for repair in repairs if repair and repair.cost <= max_cost]
    return min(acceptable_repairs, key=lambda repair: repair.cost, default=None)


def _build_repair(neighborhood: Neighborhood, is_removed: np.ndarray) -> Repair | None:
    """Fill the holes that removing an (F,) mask opens, or return None if they cannot be traced."""
    holes = neighborhood.trace_holes(is_removed)
    if holes is None:
        return None
    fills = [(loop, fill_hole(rim)) for loop, rim in holes]
    bending = max((fill.bending for _, fill in fills), default=0.0)
    return Repair(
        np.flatnonzero(is_removed), fills, bending + AREA_COST * neighborhood.areas[is_removed].sum()
    )


def _apply_repairs(surface: Surface, division: Division, repairs: list[Repair]) -> Division:
    """Move the repairs' faces from the body to the part, and add their fills as caps."""
    is_moved = np.zeros(len(division.kept.faces), bool)
    for repair in repairs:
        is_moved[repair.removed_faces] = True
    if not repairs or is_moved.all():
        return division
    kept_triangles = division.kept.select_faces(~is_moved)
    stubs = division.kept.select_faces(is_moved)
    parent_by_vertex = np.zeros(len(division.vertices), int)
    parent_by_vertex[kept_triangles.faces] = kept_triangles.parents[:, None]
    is_face_removed = np.zeros(len(surface.shape.faces), bool)
    is_face_removed[stubs.parents[~stubs.is_cap]] = True
    is_face_removed[kept_triangles.parents[~kept_triangles.is_cap]] = False

    vertices = division.vertices
    zones = [division.repair_zones]
    for repair in repairs:
        zone_points = [vertices[division.kept.faces[repair.removed_faces].ravel()]]
        for loop, fill in repair.fills:
            faces = np.r_[loop, len(vertices) + np.arange(len(fill.vertices))][fill.faces]
            vertices = np.r_[vertices, fill.vertices]
            nearest_indices = KDTree(vertices[loop]).query(vertices[faces].mean(1))[1]
            kept_triangles += Triangles(
                faces, parent_by_vertex[loop[nearest_indices]], np.ones(len(faces), bool)
            )
            zone_points.append(vertices[faces.ravel()])
        zones.append(compute_bounding_ball(np.concatenate(zone_points)))
    return dataclasses.replace(
        division,
        vertices=vertices,
        kept=kept_triangles,
        removed=division.removed + stubs,
        is_removed=division.is_removed | is_face_removed[surface.source_indices],
        repair_zones=np.vstack(zones),
    )
