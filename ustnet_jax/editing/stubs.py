"""Finding the stub that a planar cut leaves under its cap, by a minimum cut of the face graph.

The cut pays for its length and earns the area that it removes. So it moves down a stub, whose girth is
constant, and stops at the crease or fillet where the stub widens into the body. This needs no normals, which
a triangle soup does not have reliably.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from ustnet_jax.geometry.directions import compute_face_normals, normalize_vectors
from ustnet_jax.geometry.edges import EdgeTable
from ustnet_jax.geometry.hole_filling import Rim
from ustnet_jax.geometry.outlines import split_into_trails
from ustnet_jax.geometry.welding import compute_edge_keys, group_points_by_cell

SOURCE = 0
SINK = 1
FILLET_REWARD = 40.0  # per unit of area, against a cost of 1 per unit of length
SIGNIFICANT_HEIGHT = 1.5  # in units of the surface's noise
CAPACITY_PER_LENGTH = 100_000  # SciPy's capacities are 32-bit integers.
NODE_SIZE = 0.012  # Smaller faces are merged into nodes of this size, so that a dense mesh costs no more.
MIN_OPEN_ALIGNMENT = 0.98  # An edge is open if its faces coincide, as the two sides of one sheet do.


class Neighborhood:
    """Some faces of a mesh, with their edges.

    Attributes:
        vertices: (V, 3) positions.
        faces: (F, 3) vertex indices.
        edges: Their edge table.
        edge_lengths: (E,).
        areas: The area of each face, or 0 for a duplicate, (F,).
    """

    def __init__(self, vertices: np.ndarray, faces: np.ndarray) -> None:
        self.vertices = vertices
        self.faces = faces
        self.edges = EdgeTable(faces)
        self.edge_lengths = self.edges.compute_lengths(vertices)
        self.areas = (
            np.linalg.norm(compute_face_normals(vertices[faces]), axis=1) / 2 * self.edges.is_distinct
        )

    def find_border_edges(self, is_selected: np.ndarray) -> np.ndarray:
        """Mask the edges, (E,), between the faces of the (F,) mask `is_selected` and the others."""
        selected_counts = self.edges.count_faces(is_selected)
        return (selected_counts > 0) & (selected_counts < self.edges.degrees)

    def compute_outward_directions(self, is_kept: np.ndarray, is_edge_used: np.ndarray) -> np.ndarray:
        """Average, for each edge, the unit vectors that point from it into its faces in the mask `is_kept`.

        The result is (E, 3), and zero outside the mask `is_edge_used`. A vector has unit length if its edge
        is open, and is shorter if faces lie on several sides of the edge.
        """
        face_edges = self.edges.face_edges
        is_counted = is_edge_used[face_edges] & (is_kept & self.edges.is_distinct)[:, None]
        faces, corners = np.nonzero(is_counted)
        starts, ends, opposites = (self.vertices[self.faces[faces, (corners + k) % 3]] for k in range(3))
        edge_directions = normalize_vectors(ends - starts)
        offsets = opposites - starts
        directions = normalize_vectors(
            offsets - np.vecdot(offsets, edge_directions)[:, None] * edge_directions
        )
        sums = np.zeros((len(is_edge_used), 3))
        np.add.at(sums, face_edges[is_counted], directions)
        return sums / self.edges.count_faces(is_kept).clip(1)[:, None]

    def find_edge_indices(self, loop: np.ndarray) -> np.ndarray:
        """Return the index of the edge from each vertex of `loop`, (N,), to the next."""
        return np.searchsorted(self.edges.keys, compute_edge_keys(loop, np.roll(loop, -1)))

    def trace_holes(self, is_removed: np.ndarray) -> list[tuple[np.ndarray, Rim]] | None:
        """Find the holes that removing the faces of an (F,) mask would open.

        Returns:
            The (N,) vertex indices and the rim of each hole, wound like the removed faces; or None if the
            open edges do not form loops.
        """
        is_border = self.find_border_edges(is_removed)
        outward_directions = self.compute_outward_directions(~is_removed, is_border)
        is_open = np.linalg.norm(outward_directions, axis=1) > MIN_OPEN_ALIGNMENT
        # Where a hidden face meets the rim, an edge is not open but still belongs to the loop.
        for is_traced in (is_open, is_border):
            trails = list(split_into_trails(self.list_directed_edges(is_traced, ~is_removed)))
            if all(trail[0] == trail[-1] for trail in trails):
                loops = [np.array(trail[:0:-1]) for trail in trails]
                return [
                    (
                        loop,
                        Rim(
                            self.vertices[loop],
                            normalize_vectors(outward_directions[self.find_edge_indices(loop)]),
                        ),
                    )
                    for loop in loops
                ]
        return None

    def list_directed_edges(self, is_edge_selected: np.ndarray, is_kept: np.ndarray) -> np.ndarray:
        """Return the (N, 2) vertex indices of the selected edges, each as one of its kept faces winds it."""
        is_counted = is_edge_selected[self.edges.face_edges] & (is_kept & self.edges.is_distinct)[:, None]
        half_edges = np.c_[self.faces[is_counted], np.roll(self.faces, -1, axis=1)[is_counted]]
        return half_edges[np.unique(self.edges.face_edges[is_counted], return_index=True)[1]]


class StubGraph:
    """The flow network from a cap to the fixed faces around it.

    Args:
        neighborhood: The faces around the cap.
        is_cap: An (F,) mask of the faces that must be removed.
        is_fixed: An (F,) mask of the faces that must stay.
    """

    def __init__(self, neighborhood: Neighborhood, is_cap: np.ndarray, is_fixed: np.ndarray) -> None:
        self._neighborhood = neighborhood
        self._is_cap = is_cap
        edges = neighborhood.edges
        corners = neighborhood.vertices[neighborhood.faces]
        centers = corners.mean(1)

        # Each node other than the source and the sink is one large face or some small ones.
        cells = group_points_by_cell(centers, NODE_SIZE)[1]
        is_small = (neighborhood.edge_lengths[edges.face_edges].max(1) < NODE_SIZE) & ~is_cap & ~is_fixed
        is_separating = edges.find_label_borders(np.where(is_small, cells, -1))
        regions = edges.label_regions(~is_separating[edges.face_edges] & is_small[:, None])
        self._face_nodes = np.select([is_cap, is_fixed], [SOURCE, SINK], 2 + regions)
        self._node_count = 3 + regions.max()

        # The faces of one edge are linked in a ring, so that separating any number of them costs the same.
        edge_indices = edges.face_edges[edges.is_distinct].ravel()
        order = np.argsort(edge_indices, kind="stable")
        edge_indices = edge_indices[order]
        nodes = self._face_nodes[edges.is_distinct].repeat(3)[order]
        is_last = np.r_[edge_indices[1:] != edge_indices[:-1], True]
        successors = np.where(is_last, np.searchsorted(edge_indices, edge_indices), np.arange(len(nodes)) + 1)
        self._links = np.array([nodes, nodes[successors]])
        self._link_costs = neighborhood.edge_lengths[edge_indices] / 2

        # A circle in a plane gains area over its radius as fast as it gains length, so that is the unit.
        cap_areas = neighborhood.areas[is_cap] + 1e-30
        cap_center = np.average(centers[is_cap], axis=0, weights=cap_areas)
        cap_normal = normalize_vectors(compute_face_normals(corners[is_cap]))[cap_areas.argmax()]
        cap_radius = neighborhood.edge_lengths[neighborhood.find_border_edges(is_cap)].sum() / (2 * np.pi)
        radii = np.linalg.norm(np.cross(centers - cap_center, cap_normal), axis=1)
        self._flare_rewards = 1 / np.maximum(radii, max(cap_radius, NODE_SIZE))

    def find_stub(self, flare: float) -> np.ndarray:
        """Mask the faces, (F,), of the cap and its stub.

        Args:
            flare: The sine of the angle from the stub's axis at which the cut stops in a fillet.
        """
        return self._solve_cut(flare * self._flare_rewards)

    def find_fillet(self, excess_heights: np.ndarray) -> np.ndarray:
        """Mask the faces, (F,), of the cap and of its surroundings with significant (F,) `excess_heights`."""
        return self._solve_cut(FILLET_REWARD * (excess_heights / SIGNIFICANT_HEIGHT - 1).clip(-1, 2))

    def _solve_cut(self, rewards: np.ndarray) -> np.ndarray:
        """Mask the faces that maximise their area times the (F,) `rewards`, minus their border's length."""
        nodes = np.arange(self._node_count)
        node_rewards = np.bincount(self._face_nodes, rewards * self._neighborhood.areas, self._node_count)
        is_rewarded = node_rewards > 0
        starts = np.r_[self._links[0], self._links[1], np.where(is_rewarded, SOURCE, nodes)]
        ends = np.r_[self._links[1], self._links[0], np.where(is_rewarded, nodes, SINK)]
        costs = np.r_[self._link_costs, self._link_costs, np.abs(node_rewards)]
        is_arc = starts != ends
        capacities = csr_array(
            (np.ceil(CAPACITY_PER_LENGTH * costs[is_arc]).astype(np.int32), (starts[is_arc], ends[is_arc])),
            shape=(self._node_count, self._node_count),
        )
        residuals = capacities - maximum_flow(capacities, SOURCE, SINK).flow
        residuals.eliminate_zeros()
        source_nodes = breadth_first_order(residuals, SOURCE, return_predecessors=False)
        is_selected = np.isin(self._face_nodes, source_nodes)

        # The reward also selects unrelated components that lie wholly in the neighbourhood.
        edges = self._neighborhood.edges
        regions = edges.label_regions(np.broadcast_to(is_selected[:, None], edges.face_edges.shape))
        return np.isin(regions, regions[self._is_cap])
