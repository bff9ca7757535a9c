"""Finding the piece of a surface that a click, a ball or a box selects.

A selection is imprecise: a box around a stub also contains some of the surface that carries the stub. So the
selected samples are trimmed by planes, to maximise their area relative to the length of their boundary. This
is a greedy Cheeger cut of the samples' nearest-neighbour graph.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ustnet_jax.editing.surface import Surface
from ustnet_jax.geometry.clipping import PLANE_TOLERANCE, find_boundary_edges
from ustnet_jax.geometry.directions import compute_face_normals, normalize_vectors
from ustnet_jax.geometry.sampling import compute_face_areas, sample_faces
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.geometry.welding import label_connected_components

AXIS_DIRECTIONS = np.r_[np.eye(3), -np.eye(3)]
SAMPLE_COUNT = 4000  # inside a region
MAX_DRAW_COUNT = 400_000
NEIGHBOR_COUNT = 12
EDGES_PER_UNIT_LENGTH = 10.5  # The graph's edges that cross a curve, per sample spacing of its length.
# A piece's score is area / boundary ** exponent. 1 favours large flat patches, and 2 favours thin spikes.
BOUNDARY_EXPONENT = 1.5
FLUSH_COST_FACTOR = 0.5  # on the boundary of a cut that is flush with the adjoining surface
PARALLEL_COSINE = 0.9
SNAP_SPACINGS = 5  # How many sample spacings a plane may move to become flush.
MAX_PLANE_COUNT = 3  # that trim a ball or a box
OBLIQUE_DIRECTION_COUNT = 4
MIN_SCORE_GAIN = 1.1  # for which another plane is added
MIN_SAMPLE_FRACTION = 0.03  # of a region's samples, in a piece that a plane separates
MIN_RELATIVE_SCORE = 0.5  # of a piece, against the best one in the same region
MIN_PROTRUSION_RATIO = 0.12  # area / boundary ** 2, which is 0.08 for a flat disc
# Lengths are in normalised units, in which a shape's diagonal is 2.
CLICK_RADII = (0.06, 0.1, 0.16, 0.25, 0.4, 0.64, 1.0)
SPOT_RADIUS = 0.08  # of a click that finds no protrusion
MAX_CLICK_AREA_FRACTION = 0.5  # of the surface, in a component that a click selects
MIN_WHOLE_FRACTION = 0.85  # A component with this much of its area in a piece is removed uncut.


class _ClickLimits(NamedTuple):
    """The largest protrusion that a click selects: its share of the surface, and its joints with the body."""

    area_fraction: float
    joint_count: int


_PROTRUSION_LIMITS = _ClickLimits(area_fraction=0.25, joint_count=2)  # A handle has two joints.
_STUB_LIMITS = _ClickLimits(area_fraction=0.04, joint_count=1)


class Region(NamedTuple):
    """The points within `radius` of the (3,) `center` that are inside all (P, 4) half-spaces `planes`."""

    center: np.ndarray
    radius: float = np.inf
    planes: np.ndarray = np.empty((0, 4))

    def compute_depths(self, points: np.ndarray) -> np.ndarray:
        """Return the (N,) distances of (N, 3) `points` from the border, which are negative outside."""
        plane_depths = (self.planes[:, 3] - points @ self.planes[:, :3].T).min(axis=1, initial=np.inf)
        return np.minimum(plane_depths, self.radius - np.linalg.norm(points - self.center, axis=1))


class Piece(NamedTuple):
    """What to remove from a surface. Both masks index its `face_components`.

    Attributes:
        whole_components: The components to remove uncut.
        cut_components: The components from which to subtract the intersection of `planes`.
        planes: (P, 4) half-spaces, `point @ plane[:3] < plane[3]`.
    """

    whole_components: np.ndarray
    cut_components: np.ndarray
    planes: np.ndarray


class _SampleGraph(NamedTuple):
    """N samples of a region and of its margin, with the (E, 2) `edges` to their nearest neighbours."""

    points: np.ndarray
    normals: np.ndarray
    components: np.ndarray
    depths: np.ndarray
    edges: np.ndarray
    spacing: float


class _Cluster(NamedTuple):
    """A connected set of a graph's samples.

    Attributes:
        indices: The samples, (n,).
        edges: The edges among them, (e, 2), which index `indices`.
        boundary_costs: The cost of each sample's edges that leave the cluster, (n,).
        planes: The (P, 4) half-spaces that have trimmed it.
    """

    indices: np.ndarray
    edges: np.ndarray
    boundary_costs: np.ndarray
    planes: np.ndarray

    @property
    def boundary_length(self) -> float:
        return float(_compute_boundary_lengths(len(self.indices), self.boundary_costs.sum()))

    @property
    def score(self) -> float:
        return len(self.indices) / self.boundary_length**BOUNDARY_EXPONENT


class _Sweep(NamedTuple):
    """A (4,) half-space that trims a cluster, its score, and the (e,) cost of cutting each edge with it."""

    score: float
    plane: np.ndarray
    edge_costs: np.ndarray


def find_region_pieces(surface: Surface, region: Region) -> list[Piece]:
    """Find the pieces of a mesh that a ball or a box selects.

    These are the components inside `region`, and its clusters as trimmed by planes. One that scores far below
    the best, such as a leg that only passes through a box, is left out.

    Returns:
        The pieces, which are none if `region` contains no surface.
    """
    graph = _sample_region(surface, region)
    if graph is None:
        return []
    is_enclosed = _find_enclosed_components(surface, region)
    is_inside = graph.depths > 0
    scored_pieces = []
    for cluster in _find_clusters(graph, is_inside & is_enclosed[graph.components]):
        components = _mask_components(surface, graph.components[cluster.indices])
        scored_pieces.append((cluster.score, _build_whole_piece(components)))
    for untrimmed_cluster in _find_clusters(graph, is_inside):
        for cluster in _trim_cluster(graph, untrimmed_cluster, MAX_PLANE_COUNT):
            centrality = graph.depths[cluster.indices].max() / graph.depths.max()
            score = centrality * cluster.score / _count_boundary_loops(graph, cluster)
            scored_pieces.append((score, _build_piece(surface, graph, cluster, region)))
    min_score = MIN_RELATIVE_SCORE * max(score for score, _ in scored_pieces)
    return [piece for score, piece in scored_pieces if score >= min_score]


def find_clicked_pieces(
    surface: Surface, point: np.ndarray, face_index: int, is_cap: np.ndarray, whole_component: bool
) -> list[Piece]:
    """Find the smallest component or protrusion of a mesh at a point, by searching balls of growing size.

    Args:
        surface: The mesh.
        point: (3,) position on it.
        face_index: The face that `point` lies on.
        is_cap: (F,) mask of the faces that close a cut. A component with one is the remainder of a cut, such
            as a leg below a stub. It is not selected whole, and its protrusion must be small.
        whole_component: Whether to prefer the component to a protrusion of it, and to ignore `is_cap`.

    Returns:
        That piece. Without one, the point's component if it is a minor part of the surface, or else the
        pieces within `SPOT_RADIUS`.
    """
    component = surface.face_components[face_index]
    component_mesh = surface.shape.keep_faces(surface.face_components == component)
    component_area = compute_face_areas(component_mesh).sum()
    component_piece = _build_whole_piece(_mask_components(surface, component))
    component_radius = np.linalg.norm(component_mesh.vertices - point, axis=1).max()
    is_minor = component_area <= MAX_CLICK_AREA_FRACTION * surface.area
    if whole_component and is_minor:
        return [component_piece]
    is_remainder = is_cap[surface.face_components == component].any()
    is_selectable = is_minor and not is_remainder
    limits = _PROTRUSION_LIMITS
    if whole_component:
        limits = limits._replace(area_fraction=MAX_CLICK_AREA_FRACTION)
    elif is_remainder:
        limits = _STUB_LIMITS
    # A flat component is one side of a solid in a triangle soup.
    is_solid = component_area >= MIN_PROTRUSION_RATIO * _measure_open_boundary(component_mesh) ** 2
    for radius in CLICK_RADII:
        if is_selectable and is_solid and component_radius < radius:
            return [component_piece]
        if piece := _find_enclosed_protrusion(surface, Region(point, radius), limits):
            return [piece]
    if is_selectable:
        return [component_piece]
    return find_region_pieces(surface, Region(point, SPOT_RADIUS))


def _find_enclosed_protrusion(surface: Surface, ball: Region, limits: _ClickLimits) -> Piece | None:
    """Return the best protrusion that contains the centre of `ball` and ends inside it, if there is one."""
    graph = _sample_region(surface, ball)
    if graph is None:
        return None
    seed = int(graph.depths.argmax())
    untrimmed_cluster = next(
        component for component in _find_clusters(graph, graph.depths > 0) if seed in component.indices
    )
    # The best trimming may reach the ball's border, so each direction's single plane is a candidate too.
    sweeps = _sweep_planes(graph, untrimmed_cluster, seed)
    candidates = [part for sweep in sweeps for part in _cut_cluster(graph, untrimmed_cluster, sweep, seed)]
    best_cluster = max(candidates, key=lambda cluster: cluster.score, default=untrimmed_cluster)
    candidates += [untrimmed_cluster, *_trim_cluster(graph, best_cluster, limits.joint_count, seed)]
    max_sample_count = limits.area_fraction * surface.area / graph.spacing**2
    protrusions = [
        cluster
        for cluster in candidates
        if MIN_PROTRUSION_RATIO * cluster.boundary_length**2 <= len(cluster.indices) <= max_sample_count
        and graph.depths[cluster.indices].min() > 2 * graph.spacing
        and _count_boundary_loops(graph, cluster) <= limits.joint_count
    ]
    if not protrusions:
        return None
    return _build_piece(surface, graph, max(protrusions, key=lambda cluster: cluster.score), ball)


def _sample_region(surface: Surface, region: Region) -> _SampleGraph | None:
    """Draw about `SAMPLE_COUNT` samples inside `region`, and a margin. Return None if it has no surface."""
    mesh = surface.shape
    corners = mesh.vertices[mesh.faces]
    centers = corners.mean(axis=1)
    face_radii = np.linalg.norm(corners - centers[:, None], axis=2).max(axis=1)
    margin = surface.contact_distance * 3
    face_indices = np.flatnonzero(region.compute_depths(centers) > -face_radii - margin)
    nearby_mesh = Shape(mesh.vertices, mesh.faces[face_indices])
    nearby_area = compute_face_areas(nearby_mesh).sum()
    if not nearby_area:
        return None
    trial_points = sample_faces(nearby_mesh, SAMPLE_COUNT)[0]
    inside_fraction = np.mean(region.compute_depths(trial_points) > 0)
    draw_count = round(SAMPLE_COUNT / max(inside_fraction, SAMPLE_COUNT / MAX_DRAW_COUNT))
    points, sampled_faces = sample_faces(nearby_mesh, draw_count)
    spacing = float(np.sqrt(nearby_area / draw_count))
    depths = region.compute_depths(points)
    is_near = depths > -4 * spacing
    if (depths > 0).sum() <= NEIGHBOR_COUNT:
        return None
    points = points[is_near]
    faces = face_indices[sampled_faces[is_near]]
    neighbors = KDTree(points).query(points, NEIGHBOR_COUNT + 1)[1][:, 1:]
    edges = np.c_[np.arange(len(points)).repeat(NEIGHBOR_COUNT), neighbors.ravel()]
    normals = normalize_vectors(compute_face_normals(corners[faces]))
    return _SampleGraph(points, normals, surface.face_components[faces], depths[is_near], edges, spacing)


def _find_clusters(graph: _SampleGraph, mask: np.ndarray) -> list[_Cluster]:
    """Split the samples of an (N,) mask into connected clusters."""
    count = len(graph.points)
    full_cluster = _Cluster(np.arange(count), graph.edges, np.zeros(count), np.empty((0, 4)))
    return list(_split_cluster(full_cluster, mask, np.ones(len(graph.edges))))


def _split_cluster(
    cluster: _Cluster, mask: np.ndarray, edge_costs: np.ndarray, seed: int | None = None
) -> Iterator[_Cluster]:
    """Yield the connected parts of an (n,) mask, or only the one with the sample `seed`.

    The (e,) costs of the edges that leave the mask are added to their boundaries.
    """
    is_end_selected = mask[cluster.edges]
    is_cut = is_end_selected[:, 0] != is_end_selected[:, 1]
    inner_ends = cluster.edges[is_cut][is_end_selected[is_cut]]
    boundary_costs = cluster.boundary_costs + np.bincount(inner_ends, edge_costs[is_cut], len(mask))
    edges = cluster.edges[is_end_selected.all(axis=1)]
    labels = label_connected_components(edges, len(mask))
    for label in np.unique(labels[mask if seed is None else mask & (cluster.indices == seed)]):
        is_member = labels == label
        member_edges = (np.cumsum(is_member) - 1)[edges[is_member[edges[:, 0]]]]
        yield _Cluster(cluster.indices[is_member], member_edges, boundary_costs[is_member], cluster.planes)


def _trim_cluster(
    graph: _SampleGraph, cluster: _Cluster, max_plane_count: int, seed: int | None = None
) -> Iterator[_Cluster]:
    """Cut `cluster` recursively with the best plane while its score rises, and yield what remains.

    With `seed`, the index of a sample, only the one cluster that contains it is yielded.
    """
    sweeps = _sweep_planes(graph, cluster, seed) if len(cluster.planes) < max_plane_count else []
    # A sweep's own score is that of all its parts together, so unrelated parts would hide a good one.
    splits = [_cut_cluster(graph, cluster, sweep, seed) for sweep in sweeps]
    min_count = _get_min_sample_count(graph)
    scores = [
        max((part.score for part in parts if len(part.indices) >= min_count), default=0) for parts in splits
    ]
    if max(scores, default=0) < MIN_SCORE_GAIN * cluster.score:
        yield cluster
        return
    for part in splits[np.argmax(scores)]:
        yield from _trim_cluster(graph, part, max_plane_count, seed)


def _get_min_sample_count(graph: _SampleGraph) -> float:
    return MIN_SAMPLE_FRACTION * (graph.depths > 0).sum()


def _cut_cluster(graph: _SampleGraph, cluster: _Cluster, sweep: _Sweep, seed: int | None) -> list[_Cluster]:
    """Return the connected parts of `cluster` inside the sweep's half-space, or only the one with `seed`."""
    is_inside = graph.points[cluster.indices] @ sweep.plane[:3] < sweep.plane[3] - PLANE_TOLERANCE / 4
    trimmed_cluster = cluster._replace(planes=np.r_[cluster.planes, [sweep.plane]])
    return list(_split_cluster(trimmed_cluster, is_inside, sweep.edge_costs, seed))


def _sweep_planes(graph: _SampleGraph, cluster: _Cluster, seed: int | None) -> list[_Sweep]:
    """Return the best half-space of each direction that has one, which contains `seed` if that is given."""
    min_count = _get_min_sample_count(graph)
    if len(cluster.indices) <= max(min_count, 1):
        return []
    directions = _list_directions(graph.normals[cluster.indices])
    sweeps = [_sweep_plane(graph, cluster, direction, min_count, seed) for direction in directions]
    return [sweep for sweep in sweeps if sweep.score > 0]


def _list_directions(normals: np.ndarray) -> np.ndarray:
    """Return the six axis directions, and the most frequent oblique (n, 3) `normals` with both signs."""
    normals = normals[np.abs(normals).max(axis=1) < 0.9999]
    largest_coordinates = np.take_along_axis(normals, np.abs(normals).argmax(axis=1)[:, None], axis=1)
    normals = normals * np.sign(largest_coordinates)
    bins = np.rint(normals * 12) @ [1, 32, 1024]
    _, first_indices, counts = np.unique(bins, return_index=True, return_counts=True)
    frequent_normals = normals[first_indices[np.argsort(-counts, kind="stable")[:OBLIQUE_DIRECTION_COUNT]]]
    return np.r_[AXIS_DIRECTIONS, frequent_normals, -frequent_normals]


def _sweep_plane(
    graph: _SampleGraph, cluster: _Cluster, direction: np.ndarray, min_count: float, seed: int | None
) -> _Sweep:
    """Score every offset of a half-space with the outward normal `direction`, by cumulative sums.

    Returns:
        The best one, whose plane passes through the first sample outside it. Its score is 0 if no offset
        keeps `min_count` samples and `seed`.
    """
    heights = graph.points[cluster.indices] @ direction
    order = np.argsort(heights)
    count = len(order)
    ranks = np.empty(count, int)
    ranks[order] = np.arange(count)
    starts, ends = ranks[cluster.edges.T]
    inner_ranks = np.minimum(starts, ends)
    outer_ranks = np.maximum(starts, ends)
    sorted_heights = heights[order]

    # An edge crosses a concave corner if it rises from a surface that is parallel to the plane.
    is_parallel = np.abs(graph.normals[cluster.indices[order]] @ direction) > PARALLEL_COSINE
    rises = sorted_heights[outer_ranks] - sorted_heights[inner_ranks]
    is_flush = is_parallel[outer_ranks] & (rises > 0.4 * graph.spacing)
    edge_costs = np.where(is_flush, FLUSH_COST_FACTOR, 1.0)
    cost_steps = np.bincount(inner_ranks, edge_costs, count) - np.bincount(outer_ranks, edge_costs, count)
    costs = np.cumsum(cost_steps + cluster.boundary_costs[order])[:-1]

    sample_counts = np.arange(1, count)
    if seed is not None:
        min_count = max(min_count, ranks[cluster.indices == seed][0] + 1)
    is_valid = (sample_counts >= min_count) & (np.diff(sorted_heights) > PLANE_TOLERANCE / 2)
    scores = is_valid * sample_counts / _compute_boundary_lengths(sample_counts, costs) ** BOUNDARY_EXPONENT
    best_index = scores.argmax()
    return _Sweep(float(scores[best_index]), np.r_[direction, sorted_heights[best_index + 1]], edge_costs)


def _compute_boundary_lengths(sample_counts: np.ndarray | int, costs: np.ndarray | float) -> np.ndarray:
    """Convert edge costs to sample spacings. The lower limit gives a detached piece a finite score."""
    return np.maximum(costs / EDGES_PER_UNIT_LENGTH, np.sqrt(sample_counts) / 2)


def _count_boundary_loops(graph: _SampleGraph, cluster: _Cluster) -> int:
    """Count the separate stretches, at least 1, along which `cluster` joins the rest of the surface."""
    points = graph.points[cluster.indices[cluster.boundary_costs > 0]]
    if not len(points):
        return 1
    pairs = KDTree(points).query_pairs(5 * graph.spacing, output_type="ndarray")
    return int(label_connected_components(pairs, len(points)).max()) + 1


def _build_piece(surface: Surface, graph: _SampleGraph, cluster: _Cluster, region: Region) -> Piece:
    """Bound the samples of `cluster` by its planes, those of `region`, and their own padded box."""
    points = graph.points[cluster.indices]
    snap_distance = SNAP_SPACINGS * graph.spacing
    is_adjacent = KDTree(points).query(graph.points, distance_upper_bound=snap_distance)[0] < snap_distance
    flush_planes = [
        _snap_plane(plane, graph.points[is_adjacent], graph.normals[is_adjacent]) for plane in cluster.planes
    ]
    # The box must not stop a cut short of its flush plane.
    is_flush_side = (AXIS_DIRECTIONS @ cluster.planes[:, :3].T > PARALLEL_COSINE).any(axis=1)
    plane_offsets = (points @ AXIS_DIRECTIONS.T).max(axis=0) + np.where(
        is_flush_side, snap_distance, 2 * graph.spacing
    )
    planes = np.vstack([*flush_planes, region.planes, np.c_[AXIS_DIRECTIONS, plane_offsets]])
    bounds = Region(region.center, planes=planes)
    is_sampled = _mask_components(surface, graph.components[cluster.indices])
    inside_fractions = surface.average_by_component(bounds.compute_depths(surface.points) > 0)
    is_whole = is_sampled & (inside_fractions >= MIN_WHOLE_FRACTION)
    is_whole |= _find_enclosed_components(surface, bounds)
    is_cut = is_sampled & ~is_whole
    cut_points = np.r_[
        graph.points[is_cut[graph.components]],
        surface.points[is_cut[surface.face_components[surface.source_indices]]],
        surface.shape.vertices[np.unique(surface.shape.faces[is_cut[surface.face_components]])],
    ]
    return Piece(is_whole, is_cut, drop_redundant_planes(planes, cut_points))


def drop_redundant_planes(planes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Drop, last first, each of the (P, 4) half-spaces that excludes no further (N, 3) `points`."""
    is_outside = planes[:, :3] @ points.T >= planes[:, 3:] - PLANE_TOLERANCE
    is_needed = np.ones(len(planes), bool)
    for index in reversed(range(len(planes))):
        is_needed[index] = False
        is_needed[index] = (is_outside[index] & ~is_outside[is_needed].any(axis=0)).any()
    return planes[is_needed]


def _snap_plane(plane: np.ndarray, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Move a (4,) half-space outwards to the first of the (N, 3) `points` on a parallel surface, if any.

    A sweep stops a few samples short of such a surface, because the graph's edges reach it early.
    """
    heights = points @ plane[:3]
    is_wall = (heights >= plane[3] - PLANE_TOLERANCE / 4) & (np.abs(normals @ plane[:3]) > PARALLEL_COSINE)
    return np.r_[plane[:3], heights[is_wall].min()] if is_wall.any() else plane


def _build_whole_piece(components: np.ndarray) -> Piece:
    return Piece(components, np.zeros_like(components), np.empty((0, 4)))


def _mask_components(surface: Surface, components: np.ndarray) -> np.ndarray:
    return np.isin(np.arange(surface.face_components.max() + 1), components)


def _find_enclosed_components(surface: Surface, region: Region) -> np.ndarray:
    """Mask the components that have no vertex outside `region`, and some inside it."""
    depths = region.compute_depths(surface.shape.vertices)[surface.shape.faces]
    outside_counts = np.bincount(surface.face_components, (depths < -PLANE_TOLERANCE).any(axis=1))
    inside_counts = np.bincount(surface.face_components, (depths > PLANE_TOLERANCE).any(axis=1))
    return (outside_counts == 0) & (inside_counts > 0)


def _measure_open_boundary(mesh: Shape) -> float:
    """Return the total length of the edges that belong to one face."""
    edges = find_boundary_edges(mesh.faces)
    return float(np.linalg.norm(mesh.vertices[edges[:, 0]] - mesh.vertices[edges[:, 1]], axis=1).sum())
