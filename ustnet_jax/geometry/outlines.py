"""Triangulating the regions that edges enclose in a plane."""

from collections.abc import Callable, Iterator

import manifold3d
import numpy as np
from scipy.spatial import KDTree

from ustnet_jax.geometry.connectivity import get_half_edges
from ustnet_jax.geometry.directions import compute_face_normals

# A loop with a larger fraction of its length bridged is the section of an open sheet, and gets no cap.
MAX_BRIDGED_FRACTION = 0.38
# An inner loop is a hole if its faces are wound like one, or if it has this fraction of the outer loop's
# area. Otherwise it is an embedded component.
MIN_HOLE_AREA_FRACTION = 0.4
MIN_WINDING_AGREEMENT = 0.8
MIN_SOLID_FRACTION = 0.6  # Of a cap's area.
_COLLINEAR_TOLERANCE = 1e-5
_PROBE_WEIGHTS = np.eye(3) * 0.35 + 0.65 / 3  # The barycentric coordinates of three points inside a triangle.

# For each undirected edge of a cross-section, its index among the input edges.
_EdgeIndices = dict[frozenset[int], int]


def fill_section(
    vertices: np.ndarray,
    edges: np.ndarray,
    component_labels: np.ndarray,
    normal: np.ndarray,
    is_solid: Callable[[np.ndarray], np.ndarray] | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Cap a planar cross-section.

    Gaps are bridged between the nearest dangling ends, so the section of a triangle soup works too.

    Args:
        vertices: (V, 3) positions.
        edges: The section's edges, (E, 2), directed as their faces wind them. The winding may be arbitrary.
        component_labels: The connected component of each edge, (E,). Each is capped separately.
        normal: The plane's normal, (3,).
        is_solid: Maps (N, 3) points to a mask of those within the material. None accepts every cap.

    Returns:
        Triangles, (T, 3), that face along `normal`, and the index of an edge that adjoins each, (T,).
    """
    plane_basis = _build_plane_basis(normal)
    caps = [np.empty((0, 3), int)]
    adjoining_edges = []
    for component in np.unique(component_labels):
        indices = np.flatnonzero(component_labels == component)
        edge_indices = {
            frozenset((start, end)): index
            for (start, end), index in zip(edges[indices].tolist(), indices.tolist(), strict=True)
            if start != end
        }
        for sliver, edge_index in _merge_collinear_edges(vertices, edge_indices):
            caps.append(np.array([sliver]))
            adjoining_edges.append(edge_index)
        for cap, edge_index in _triangulate_component(vertices, edges, edge_indices, plane_basis):
            if is_solid is None or _compute_solid_fraction(vertices[cap], is_solid) > MIN_SOLID_FRACTION:
                caps.append(cap)
                adjoining_edges += [edge_index] * len(cap)
    return np.concatenate(caps), np.array(adjoining_edges, int)


def _triangulate_component(
    vertices: np.ndarray, directed_edges: np.ndarray, edge_indices: _EdgeIndices, plane_basis: np.ndarray
) -> Iterator[tuple[np.ndarray, int]]:
    """Yield the triangles of each region that the edges enclose, and the index of its longest input edge."""
    edges = np.array([sorted(edge) for edge in edge_indices], int).reshape(-1, 2)
    loops = _trace_loops(vertices, np.r_[edges, _bridge_dangling_ends(vertices, edges)], plane_basis)
    polygons = [vertices[loop] @ plane_basis for loop in loops]
    areas = np.array([_compute_signed_area(polygon) for polygon in polygons])
    windings = np.array([_measure_winding(vertices, loop, directed_edges, edge_indices) for loop in loops])
    hole_vertices: set[int] = set()
    for loop_index in np.argsort(-areas)[: (areas >= 0).sum()]:  # The anticlockwise loops, largest first.
        loop = loops[loop_index]
        polygon = polygons[loop_index]
        sides = zip(loop, np.roll(loop, -1), strict=True)
        side_indices = np.array([edge_indices.get(frozenset(side), -1) for side in sides])
        is_bridge = side_indices < 0
        lengths = np.linalg.norm(np.roll(polygon, -1, axis=0) - polygon, axis=1)
        if loop[0] in hole_vertices or lengths[is_bridge].sum() > MAX_BRIDGED_FRACTION * lengths.sum():
            continue
        # A hole is a clockwise loop, so its area is negative.
        has_hole_area = -areas > MIN_HOLE_AREA_FRACTION * areas[loop_index]
        has_hole_winding = windings * windings[loop_index] > MIN_WINDING_AGREEMENT
        is_candidate = (has_hole_area | has_hole_winding) & (areas < 0) & (-areas < areas[loop_index])
        hole_indices: list[int] = []
        for index in sorted(np.flatnonzero(is_candidate).tolist(), key=lambda index: areas[index]):
            if np.isin(loops[index], loop).any() or not _is_inside_polygon(polygons[index], polygon):
                continue
            if not any(
                _is_inside_polygon(polygons[index], polygons[outer_index]) for outer_index in hole_indices
            ):
                hole_indices.append(index)
        holes = [loops[index] for index in hole_indices]
        hole_vertices.update(*holes)
        longest_edge = int(side_indices[np.argmax(np.where(is_bridge, 0, lengths))])
        yield _triangulate_loops(vertices, [loop, *holes], plane_basis), longest_edge


def _measure_winding(
    vertices: np.ndarray, loop: np.ndarray, directed_edges: np.ndarray, edge_indices: _EdgeIndices
) -> float:
    """Return 1 if the (E, 2) `directed_edges` all run along `loop`, -1 if against it, or a value between."""
    successors = np.roll(loop, -1)
    sides = zip(loop.tolist(), successors.tolist(), strict=True)
    indices = np.array([edge_indices.get(frozenset(side), -1) for side in sides])
    edge_vectors = vertices[directed_edges[indices, 1]] - vertices[directed_edges[indices, 0]]
    signs = np.sign(np.vecdot(edge_vectors, vertices[successors] - vertices[loop]))
    return float(np.mean(signs * (indices >= 0)))


def _merge_collinear_edges(vertices: np.ndarray, edges: _EdgeIndices) -> Iterator[tuple[list[int], int]]:
    """If a section has junctions, merge its consecutive collinear `edges`, in place.

    The two sides of a double-sided face are often triangulated differently. Their sections then overlap,
    which a planar graph does not allow.

    Yields:
        A zero-area triangle for each vertex that is dropped, and the index of an adjoining edge.
    """
    neighbors: dict[int, set[int]] = {}
    for start_vertex, neighbor_vertex in edges:
        neighbors.setdefault(start_vertex, set()).add(neighbor_vertex)
        neighbors.setdefault(neighbor_vertex, set()).add(start_vertex)
    if max(map(len, neighbors.values()), default=0) <= 2:
        return
    for middle_vertex in [
        vertex for vertex, adjacent_vertices in neighbors.items() if len(adjacent_vertices) == 2
    ]:
        if len(neighbors[middle_vertex]) != 2:
            continue
        start_vertex, end_vertex = neighbors[middle_vertex]
        to_start, to_end = vertices[[start_vertex, end_vertex]] - vertices[middle_vertex]
        max_cross_product = _COLLINEAR_TOLERANCE * np.linalg.norm(to_end - to_start)
        if to_start @ to_end <= 0 and np.linalg.norm(np.cross(to_start, to_end)) <= max_cross_product:
            del edges[frozenset((start_vertex, middle_vertex))]
            edge_index = edges.pop(frozenset((middle_vertex, end_vertex)))
            edges[frozenset((start_vertex, end_vertex))] = edge_index
            neighbors[start_vertex] = (neighbors[start_vertex] - {middle_vertex}) | {end_vertex}
            neighbors[end_vertex] = (neighbors[end_vertex] - {middle_vertex}) | {start_vertex}
            yield [start_vertex, middle_vertex, end_vertex], edge_index


def retriangulate_fragments(
    vertices: np.ndarray, face: np.ndarray, fragments: np.ndarray, is_vertex_needed: np.ndarray
) -> np.ndarray:
    """Triangulate the union of some fragments of one face again, with fewer vertices.

    Args:
        vertices: (V, 3) positions.
        face: The vertex indices of the face, (3,).
        fragments: Triangles inside it, (N, 3).
        is_vertex_needed: A mask, (V,), of the vertices to keep on the boundary of the union.

    Returns:
        (T, 3) triangles.
    """
    starts, ends = get_half_edges(fragments)
    half_edges = set(zip(starts.tolist(), ends.tolist(), strict=True))
    boundary = {edge for edge in half_edges if edge[::-1] not in half_edges}
    plane_basis = _build_plane_basis(np.cross(*(vertices[face[1:]] - vertices[face[0]])))
    loops = [
        loop[is_vertex_needed[loop]]
        for loop in _trace_loops(vertices, np.array(list(boundary)), plane_basis)
        if (loop[0], loop[1]) in boundary and is_vertex_needed[loop].sum() > 2
    ]
    return _triangulate_loops(vertices, loops, plane_basis)


def split_into_trails(edges: np.ndarray) -> Iterator[list[int]]:
    """Decompose `edges`, (E, 2), into simple paths and cycles, along their direction where possible.

    Yields:
        The vertex indices of each path or cycle. A cycle ends with its first vertex.
    """
    # Each list is popped from its end, where the forward edges are.
    unvisited_edges: dict[int, list[int]] = {}
    for start, end in np.r_[edges[:, ::-1], edges].tolist():
        unvisited_edges.setdefault(start, []).append(end)
    # A path ends at vertices of odd degree, so those go first.
    for start_vertex in sorted(unvisited_edges, key=lambda vertex: len(unvisited_edges[vertex]) % 2 == 0):
        path = {start_vertex: None}  # An ordered set.
        while unvisited_edges[end_vertex := next(reversed(path))]:
            successor = unvisited_edges[end_vertex].pop()
            unvisited_edges[successor].remove(end_vertex)
            if successor in path:
                cycle = []
                while next(reversed(path)) != successor:
                    cycle.append(path.popitem()[0])
                yield [successor, *cycle[::-1], successor]
            path[successor] = None
        if len(path) > 1:
            yield list(path)


def fill_loop(vertices: np.ndarray, loop: np.ndarray) -> np.ndarray:
    """Triangulate a loop that need not be planar, in the plane of its Newell normal.

    Args:
        vertices: (V, 3) positions.
        loop: (N,) vertex indices, without a repetition of the first.

    Returns:
        (T, 3) triangles that are wound like the loop. A loop of fewer than three vertices has none.
    """
    if len(loop) < 3:
        return np.empty((0, 3), int)
    centered_points = vertices[loop] - vertices[loop].mean(0)
    normal = np.cross(centered_points, np.roll(centered_points, -1, axis=0)).sum(0)
    return _triangulate_loops(vertices, [loop], _build_plane_basis(normal))


def _triangulate_loops(vertices: np.ndarray, loops: list[np.ndarray], plane_basis: np.ndarray) -> np.ndarray:
    """Call Manifold's triangulator, which keeps every edge of the loops, even where they cross."""
    if not loops:
        return np.empty((0, 3), int)
    polygons = [vertices[loop] @ plane_basis for loop in loops]
    return np.concatenate(loops)[manifold3d.triangulate(polygons, allow_convex=False)]


def _trace_loops(vertices: np.ndarray, edges: np.ndarray, plane_basis: np.ndarray) -> list[np.ndarray]:
    """Return the face loops of a planar graph: anticlockwise for a region, and clockwise for its exterior."""
    if not len(edges):
        return []
    starts, ends = np.unique(np.r_[edges, edges[:, ::-1]], axis=0).T
    angles = np.arctan2(*((vertices[ends] - vertices[starts]) @ plane_basis).T)
    order = np.lexsort([angles, starts])
    fans: dict[int, list[int]] = {}  # Each vertex's neighbours, sorted by angle.
    for start, end in zip(starts[order].tolist(), ends[order].tolist(), strict=True):
        fans.setdefault(start, []).append(end)
    successor_by_edge = {
        (predecessor, vertex): successor
        for vertex, fan in fans.items()
        for predecessor, successor in zip(fan, fan[1:] + fan[:1], strict=True)
    }
    loops = []
    for edge in list(successor_by_edge):
        loop = []
        while edge in successor_by_edge:
            loop.append(edge[0])
            edge = (edge[1], successor_by_edge.pop(edge))
        if len(loop) > 2:
            loops.append(np.array(loop))
    return loops


def _bridge_dangling_ends(vertices: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return new edges, (B, 2), that match the vertices of degree 1 greedily, nearest pair first."""
    indices, degrees = np.unique(edges, return_counts=True)
    dangling_indices = indices[degrees == 1]
    bridges = []
    while len(dangling_indices) > 1:
        distances, nearest_indices = KDTree(vertices[dangling_indices]).query(vertices[dangling_indices], 2)
        is_unmatched = np.ones(len(dangling_indices), bool)
        for index in np.argsort(distances[:, 1]).tolist():
            # The nearest point is the query itself, unless another coincides with it.
            partner = (
                nearest_indices[index, 1] if nearest_indices[index, 0] == index else nearest_indices[index, 0]
            )
            if is_unmatched[index] and is_unmatched[partner]:
                is_unmatched[[index, partner]] = False
                bridges.append(dangling_indices[[index, partner]])
        dangling_indices = dangling_indices[is_unmatched]
    return np.array(bridges, int).reshape(-1, 2)


def _build_plane_basis(normal: np.ndarray) -> np.ndarray:
    """Return orthonormal axes of a plane as the columns of (3, 2), right-handed with `normal`."""
    u_axis, v_axis = np.linalg.svd(normal[None])[2][1:]
    is_right_handed = np.cross(u_axis, v_axis) @ normal >= 0
    return np.c_[u_axis, v_axis if is_right_handed else -v_axis]


def _compute_signed_area(polygon: np.ndarray) -> float:
    """Apply the shoelace formula to a polygon, (N, 2). An anticlockwise one has a positive area."""
    x, y = (polygon - polygon[0]).T
    return float(x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2


def _is_inside_polygon(inner_polygon: np.ndarray, outer_polygon: np.ndarray) -> bool:
    """Test the winding number of (N, 2) `outer_polygon` at up to 16 corners of (M, 2) `inner_polygon`."""
    probes = inner_polygon[:: 1 + len(inner_polygon) // 16, None]
    rays = (outer_polygon - probes) @ [1, 1j] + 1e-12
    return bool((np.angle(np.roll(rays, -1, axis=1) / rays).sum(1) > np.pi).all())


def _compute_solid_fraction(corners: np.ndarray, is_solid: Callable[[np.ndarray], np.ndarray]) -> float:
    """Estimate the fraction of the area of triangles, (T, 3, 3), that lies within the material."""
    areas = np.linalg.norm(compute_face_normals(corners), axis=1) + 1e-30
    probes = _PROBE_WEIGHTS @ corners
    return float(np.average(is_solid(probes.reshape(-1, 3)).reshape(-1, 3).mean(1), weights=areas))
