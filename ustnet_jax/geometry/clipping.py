"""Subtracting a convex region from a triangle soup, and capping the resulting holes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import breadth_first_order

from ustnet_jax.geometry.connectivity import build_adjacency, get_half_edges, remove_redundant_faces
from ustnet_jax.geometry.outlines import fill_loop, fill_section, retriangulate_fragments, split_into_trails
from ustnet_jax.geometry.welding import compute_edge_keys, group_points_by_cell

PLANE_TOLERANCE = 2e-4  # A vertex within this distance of a plane lies on it. It assumes a normalised shape.


class Triangles(NamedTuple):
    """Faces, each with the original face that it derives from. Coincident vertices must share an index.

    Attributes:
        faces: Vertex indices, (F, 3).
        parents: The index of the original face that each face lies in or, for a cap, adjoins, (F,).
        is_cap: Whether each face closes a cut or a hole, (F,).
    """

    faces: np.ndarray
    parents: np.ndarray
    is_cap: np.ndarray

    @classmethod
    def from_faces(cls, faces: np.ndarray) -> "Triangles":
        """Wrap `faces`, (F, 3), as original faces: each is its own parent."""
        return cls(faces, np.arange(len(faces)), np.zeros(len(faces), bool))

    def select_faces(self, selection: np.ndarray) -> "Triangles":
        """Return the faces that a mask, (F,), or an array of indices selects."""
        return Triangles(*(column[selection] for column in self))

    def __add__(self, other: "Triangles") -> "Triangles":  # ty: ignore[incompatible-method-override]
        return _concatenate_triangles([self, other])


def _concatenate_triangles(groups: list[Triangles]) -> Triangles:
    return Triangles(*map(np.concatenate, zip(*groups, strict=True)))


class _ClippedFaces(NamedTuple):
    """The faces of a mesh after every plane has split them, and the caps on those planes.

    Attributes:
        faces: Vertex indices, (N, 3).
        sources: The index of the input face that each face lies in or, for a new cap, adjoins, (N,).
        is_new_cap: Whether each face lies on one of the planes and closes the cut, (N,).
        is_inside: Whether each face is in the region, (N,). Every new cap is.
    """

    faces: np.ndarray
    sources: np.ndarray
    is_new_cap: np.ndarray
    is_inside: np.ndarray


def subtract_convex_region(
    vertices: np.ndarray,
    mesh: Triangles,
    planes: np.ndarray,
    component_labels: np.ndarray,
    is_solid: Callable[[np.ndarray], np.ndarray] | None = None,
) -> tuple[np.ndarray, Triangles, Triangles]:
    """Split a mesh into the parts outside and inside an intersection of half-spaces.

    The mesh is clipped against one plane at a time, as in the Sutherland-Hodgman algorithm. Both parts are
    capped, so a closed mesh gives two closed ones. Faces that lie on a plane count as outside.

    Args:
        vertices: (V, 3) positions.
        mesh: The faces to clip. They need not be manifold or consistently wound.
        planes: (P, 4), with unit normals. The region is where `point @ plane[:3] < plane[3]` for all of them.
        component_labels: The connected component of each parent face. Each is capped separately.
        is_solid: Maps (N, 3) points to a mask of those within the material. Without it, every closed
            cross-section is capped, even that of a single-sheet bowl.

    Returns:
        `vertices` with the new ones appended, the part outside the region, and the part inside it.
    """
    original_vertex_count = len(vertices)
    vertices, clipped_mesh = _clip_against_planes(vertices, mesh, planes, component_labels, is_solid)
    faces, sources, is_new_cap, is_inside = clipped_mesh
    split_mesh = Triangles(faces, mesh.parents[sources], mesh.is_cap[sources] | is_new_cap)

    # The planes also split faces far from the region. Only the new vertices that bound the region are needed.
    is_vertex_needed = np.arange(len(vertices)) < original_vertex_count
    is_vertex_needed[faces[is_inside]] = True
    has_needed_new_vertex = (is_vertex_needed[faces] & (faces >= original_vertex_count)).any(1)
    is_source_modified = np.zeros(len(mesh.faces), bool)
    is_source_modified[sources[~is_new_cap & (is_inside | has_needed_new_vertex)]] = True

    # The outside part consists of the unmodified faces, the reversed caps, and fragments of modified faces.
    fragments = np.flatnonzero(~is_inside & is_source_modified[sources])
    has_unneeded_vertex = ~is_vertex_needed[faces[fragments]].all(1)
    needs_retriangulation = np.isin(sources[fragments], sources[fragments[has_unneeded_vertex]])
    outside_groups = [
        mesh.select_faces(~is_source_modified),
        split_mesh._replace(faces=faces[:, ::-1]).select_faces(is_new_cap),
        split_mesh.select_faces(fragments[~needs_retriangulation]),
    ]
    for source in np.unique(sources[fragments[needs_retriangulation]]):
        source_fragments = faces[fragments[sources[fragments] == source]]
        remainder = retriangulate_fragments(vertices, mesh.faces[source], source_fragments, is_vertex_needed)
        outside_groups.append(mesh.select_faces(np.full(len(remainder), source))._replace(faces=remainder))
    return vertices, _concatenate_triangles(outside_groups), split_mesh.select_faces(is_inside)


def _clip_against_planes(
    vertices: np.ndarray,
    mesh: Triangles,
    planes: np.ndarray,
    component_labels: np.ndarray,
    is_solid: Callable[[np.ndarray], np.ndarray] | None,
) -> tuple[np.ndarray, _ClippedFaces]:
    """Split all faces at each plane in turn, and cap the part that is inside all planes so far."""
    input_count = len(mesh.faces)
    faces = mesh.faces
    is_inside = np.ones(input_count, bool)
    # A face's ID is inherited by its fragments. Input faces have their indices, and caps the following IDs.
    face_ids = np.arange(input_count)
    source_by_id = np.arange(input_count)
    for plane in planes:
        depths = plane[3] - vertices @ plane[:3]
        depths[np.abs(depths) < PLANE_TOLERANCE] = 0
        vertices, depths, faces, previous_indices = _split_faces(vertices, depths, faces)
        face_ids = face_ids[previous_indices]
        is_inside = is_inside[previous_indices] & (depths[faces] > 0).any(1)

        # Discard the fragments of earlier caps that this plane cuts off.
        is_kept = is_inside | (face_ids < input_count)
        faces = faces[is_kept]
        face_ids = face_ids[is_kept]
        is_inside = is_inside[is_kept]

        # The cross-section consists of the edges on the plane of the faces that are inside.
        section_faces = np.flatnonzero(is_inside & ((depths[faces] == 0).sum(1) == 2))
        apex_corners = (depths[faces[section_faces]] != 0).argmax(1)
        section_edges = faces[section_faces[:, None], (apex_corners[:, None] + [1, 2]) % 3]
        edge_sources = source_by_id[face_ids[section_faces]]
        edge_components = component_labels[mesh.parents[edge_sources]]
        caps, adjoining_edges = fill_section(vertices, section_edges, edge_components, plane[:3], is_solid)

        faces = np.r_[faces, caps]
        is_inside = np.r_[is_inside, np.ones(len(caps), bool)]
        face_ids = np.r_[face_ids, len(source_by_id) + np.arange(len(caps))]
        source_by_id = np.r_[source_by_id, edge_sources[adjoining_edges]]
    return vertices, _ClippedFaces(faces, source_by_id[face_ids], face_ids >= input_count, is_inside)


def _split_faces(vertices: np.ndarray, depths: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, ...]:
    """Insert a vertex wherever an edge crosses depth 0.

    Returns:
        The extended vertices and depths, the split faces, and the index in `faces` that each derives from.
    """
    signs = np.sign(depths).astype(np.int8)

    def find_crossing_edges(triangles: np.ndarray) -> np.ndarray:
        return signs[triangles] * signs[np.roll(triangles, -1, axis=1)] < 0

    is_crossing = find_crossing_edges(faces)
    edge_keys = np.unique(compute_edge_keys(faces[is_crossing], np.roll(faces, -1, axis=1)[is_crossing]))
    starts = edge_keys >> 32
    ends = edge_keys & 0xFFFFFFFF
    first_new_vertex = len(vertices)
    fractions = (depths[starts] / (depths[starts] - depths[ends]))[:, None]
    vertices = np.r_[vertices, vertices[starts] + fractions * (vertices[ends] - vertices[starts])]
    signs = np.pad(signs, (0, len(edge_keys)))
    depths = np.pad(depths, (0, len(edge_keys)))

    # Each pass bisects a face at its first crossing edge, from a to b. A face has at most two such edges.
    finished_groups = []
    previous_indices = np.arange(len(faces))
    while len(faces):
        is_split = is_crossing.any(1)
        finished_groups.append((faces[~is_split], previous_indices[~is_split]))
        corner_order = (is_crossing[is_split].argmax(1)[:, None] + np.arange(3)) % 3
        a, b, c = np.take_along_axis(faces[is_split], corner_order, axis=1).T
        inserted_vertices = first_new_vertex + np.searchsorted(edge_keys, compute_edge_keys(a, b))
        faces = np.r_[np.c_[a, inserted_vertices, c], np.c_[inserted_vertices, b, c]]
        previous_indices = np.tile(previous_indices[is_split], 2)
        is_crossing = find_crossing_edges(faces)
    finished_groups.append((faces, previous_indices))  # Empty arrays, so that a mesh without faces works too.
    return vertices, depths, *map(np.concatenate, zip(*finished_groups, strict=True))


def cap_holes(vertices: np.ndarray, mesh: Triangles, fixed_vertex_count: int = 0) -> Triangles:
    """Triangulate each boundary loop and crack of a mesh, whether or not it is manifold.

    Nearly coincident vertices are merged first, because a program that reads the file may merge them.

    Args:
        vertices: (V, 3) positions.
        mesh: The faces to close.
        fixed_vertex_count: How many leading vertices are exempt from being replaced in the merge.

    Returns:
        The faces of `mesh`, followed by the caps.
    """
    first_in_cell, cell_indices = group_points_by_cell(vertices, PLANE_TOLERANCE / 4)
    merged_faces = first_in_cell[cell_indices][mesh.faces]
    mesh = mesh._replace(faces=np.where(mesh.faces < fixed_vertex_count, mesh.faces, merged_faces))
    boundary_edges = find_boundary_edges(mesh.faces)
    if not len(boundary_edges):
        return mesh

    # The graph of the edges that belong to no face with a boundary edge.
    interior_graph = build_adjacency(mesh.faces, len(vertices))
    starts = boundary_edges.ravel()
    ends = np.roll(boundary_edges, 1, axis=1).ravel()
    interior_graph[starts, ends] = 0
    interior_graph[ends, starts] = 0
    interior_graph.eliminate_zeros()

    caps = [np.empty((0, 3), int)]
    for trail in split_into_trails(boundary_edges[:, :2]):
        if trail[0] != trail[-1]:  # Close an open path with the shortest path back in `interior_graph`.
            predecessors = breadth_first_order(interior_graph, trail[0], return_predecessors=True)[1]
            while trail[-1] != trail[0] and predecessors[trail[-1]] >= 0:
                trail.append(predecessors[trail[-1]])
        loop = trail[:-1] if trail[0] == trail[-1] else trail
        caps.append(fill_loop(vertices, np.array(loop[::-1])))
    cap_faces = np.concatenate(caps)
    parent_by_vertex = np.zeros(len(vertices), int)
    parent_by_vertex[mesh.faces] = mesh.parents[:, None]
    return mesh + Triangles(cap_faces, parent_by_vertex[cap_faces[:, 0]], np.ones(len(cap_faces), bool))


def find_boundary_edges(faces: np.ndarray) -> np.ndarray:
    """Find the edges that belong to exactly one face. Duplicate faces count once.

    Args:
        faces: (F, 3) vertex indices.

    Returns:
        (E, 3) vertex indices: each edge's start, its end, and the opposite corner of its face.
    """
    faces = remove_redundant_faces(faces)
    starts, ends = get_half_edges(faces)
    edge_keys = compute_edge_keys(starts, ends)
    _, first_indices, face_counts = np.unique(edge_keys, return_index=True, return_counts=True)
    opposites = np.roll(faces, 1, axis=1).ravel()
    return np.c_[starts, ends, opposites][first_indices[face_counts == 1]]
