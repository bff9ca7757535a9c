"""Normals and winding for new faces, and how normals and tangents follow a deformation."""

import numpy as np

from ustnet_jax.geometry.directions import compute_face_normals, normalize_vectors
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.geometry.welding import (
    FaceAdjacency,
    find_unique_rows,
    get_next_corner,
    label_connected_components,
    sum_by_label,
)

CREASE_ANGLE = np.radians(50)  # An eight-sided rod is shaded smooth, and a box is shaded flat.
_NEIGHBOR_COUNT = 12


def find_smooth_pairs(adjacency: FaceAdjacency) -> np.ndarray:
    """Return a mask, (H,), of the face pairs that are wound consistently and bend below `CREASE_ANGLE`."""
    return adjacency.is_consistent & (adjacency.cosines > np.cos(CREASE_ANGLE))


def compute_smooth_normals(adjacency: FaceAdjacency, is_smooth: np.ndarray) -> np.ndarray:
    """Average face normals, weighted by area and corner angle, over each smooth fan around a vertex.

    Args:
        adjacency: The triangles.
        is_smooth: A mask, (H,), of the face pairs to average across.

    Returns:
        (F, 3, 3) unit normals, one for each corner.
    """
    first_edges, second_edges = adjacency.edges[:, is_smooth & adjacency.is_consistent]
    corner_links = np.r_[
        np.c_[first_edges, get_next_corner(second_edges)], np.c_[get_next_corner(first_edges), second_edges]
    ]
    fans = label_connected_components(corner_links, adjacency.areas.size * 3)
    edge_directions = normalize_vectors(np.roll(adjacency.corners, -1, axis=1) - adjacency.corners)
    corner_cosines = np.einsum("fkc,fkc->fk", edge_directions, -np.roll(edge_directions, 1, axis=1))
    weights = np.arccos(corner_cosines.clip(-1, 1)) * adjacency.areas[:, None]
    weighted_normals = weights[..., None] * adjacency.normals[:, None]
    fan_normals = sum_by_label(fans, weighted_normals.reshape(-1, 3))
    return normalize_with_fallback(fan_normals[fans].reshape(-1, 3, 3))


def normalize_with_fallback(vectors: np.ndarray) -> np.ndarray:
    """Normalise `vectors`, (..., 3). A zero vector becomes +y, because file formats forbid zero normals."""
    has_length = np.linalg.norm(vectors, axis=-1, keepdims=True) > 0
    return np.where(has_length, normalize_vectors(vectors), [0.0, 1.0, 0.0])


def find_inward_faces(
    adjacency: FaceAdjacency, is_fixed: np.ndarray | None = None, max_open_fraction: float = 0.3
) -> np.ndarray:
    """Find the faces to flip so that each connected component is wound consistently and outward.

    A closed component gets a positive signed volume. An open one keeps the winding of most of its area.
    A non-orientable one is left unchanged.

    Args:
        adjacency: The triangles.
        is_fixed: A mask, (F,). A component with one of these faces is left unchanged.
        max_open_fraction: A component counts as closed if its net vector area is below this fraction of its
            area.

    Returns:
        A mask, (F,).
    """
    components, signs = _orient_components(adjacency)
    areas = np.bincount(components, adjacency.areas) + np.finfo(float).tiny
    face_centers = adjacency.corners.mean(axis=1)
    centroids = sum_by_label(components, face_centers * adjacency.areas[:, None]) / areas[:, None]
    vector_areas = (signs * adjacency.areas)[:, None] * adjacency.normals
    # By the divergence theorem, this is three times the signed volume.
    volumes = np.bincount(
        components, np.einsum("fc,fc->f", face_centers - centroids[components], vector_areas)
    )
    is_closed = np.linalg.norm(sum_by_label(components, vector_areas), axis=1) < max_open_fraction * areas
    is_closed &= np.abs(volumes) > 1e-6 * areas**1.5
    outward_scores = np.where(is_closed, volumes, np.bincount(components, signs * adjacency.areas))
    is_inward = signs * np.where(outward_scores < 0, -1, 1)[components] < 0
    if is_fixed is None:
        return is_inward
    return is_inward & (np.bincount(components, is_fixed) == 0)[components]


def _orient_components(adjacency: FaceAdjacency) -> tuple[np.ndarray, np.ndarray]:
    """Label the components that manifold edges connect, and find a consistent winding for each.

    This uses the orientation double cover, in which face f has the nodes f (front) and f + F (back). An
    orientable component separates there into its two sides.

    Returns:
        Each face's component, (F,), and the sign, (F,), that makes its winding consistent within that
        component. The sign is 0 in a non-orientable one.
    """
    face_count = len(adjacency.areas)
    pair_counts = np.bincount(adjacency.edges.ravel(), minlength=3 * face_count)
    is_manifold = (pair_counts[adjacency.edges] == 1).all(axis=0)
    first_faces, second_faces = adjacency.faces[:, is_manifold]
    side_offsets = np.where(adjacency.is_consistent[is_manifold], 0, face_count)
    front_links = np.c_[first_faces, second_faces + side_offsets]
    back_links = np.c_[first_faces + face_count, second_faces + face_count - side_offsets]
    side_labels = label_connected_components(np.r_[front_links, back_links], 2 * face_count)
    front_labels = side_labels[:face_count]
    back_labels = side_labels[face_count:]
    return np.unique(np.minimum(front_labels, back_labels), return_inverse=True)[1], np.sign(
        back_labels - front_labels
    )


def orient_faces_outward(mesh: Shape) -> np.ndarray:
    """Return the faces, (F, 3), wound so that each component, even if open, points away from its centroid."""
    is_inward = find_inward_faces(FaceAdjacency(mesh.vertices[mesh.faces]), max_open_fraction=np.inf)
    return np.where(is_inward[:, None], mesh.faces[:, ::-1], mesh.faces)


def deform_directions(
    before: np.ndarray, after: np.ndarray, directions: np.ndarray, *, are_normals: bool
) -> np.ndarray:
    """Transform corner normals or tangents by each triangle's deformation gradient.

    Args:
        before: The triangles before the deformation, (F, 3, 3).
        after: The triangles after it, (F, 3, 3).
        directions: A vector for each corner, (F, 3, 3).
        are_normals: Whether `directions` are normals, as opposed to tangents.

    Returns:
        (F, 3, 3) directions. Corners that shared a position and a direction still do. If none of their faces
        moved, they keep the direction exactly.
    """
    old_bases = _build_local_bases(before)
    new_bases = _build_local_bases(after)
    if are_normals:  # A normal follows the inverse transpose, which is the cofactor matrix up to scale.
        transformed_directions = directions @ old_bases.swapaxes(1, 2) @ _compute_cofactors(new_bases)
    else:
        transformed_directions = directions @ _compute_cofactors(old_bases).swapaxes(1, 2) @ new_bases
    areas = np.linalg.norm(compute_face_normals(after), axis=1)
    groups = find_unique_rows(np.dstack([before, directions]).reshape(-1, 6))[1]
    group_sums = sum_by_label(
        groups, (normalize_vectors(transformed_directions) * areas[:, None, None]).reshape(-1, 3)
    )
    is_group_moved = np.bincount(groups, np.repeat((before != after).any(axis=(1, 2)), 3)) > 0
    is_changed = (is_group_moved & group_sums.any(axis=1))[groups].reshape(-1, 3, 1)
    return np.where(is_changed, normalize_vectors(group_sums)[groups].reshape(-1, 3, 3), directions)


def _build_local_bases(corners: np.ndarray) -> np.ndarray:
    """Return each triangle's basis as rows: two edges and a scaled normal (Sumner and Popović, 2004)."""
    normals = compute_face_normals(corners)
    scaled_normals = normalize_vectors(normals) * np.linalg.norm(normals, axis=1, keepdims=True) ** 0.5
    return np.concatenate([corners[:, 1:] - corners[:, :1], scaled_normals[:, None]], axis=1)


def _compute_cofactors(matrices: np.ndarray) -> np.ndarray:
    return np.cross(np.roll(matrices, -1, axis=1), np.roll(matrices, -2, axis=1))


def compute_uv_tangents(corners: np.ndarray, uvs: np.ndarray) -> np.ndarray:
    """Compute each triangle's tangent for normal mapping.

    Args:
        corners: Triangles, (F, 3, 3).
        uvs: Their texture coordinates, (F, 3, 2).

    Returns:
        (F, 4): the unit direction of increasing u, then +1 or -1 for the handedness of the UVs.
    """
    first_edges, second_edges = (corners[:, 1:] - corners[:, :1]).swapaxes(0, 1)
    du, dv = (uvs[:, 1:] - uvs[:, :1]).T
    handedness = np.where(du[0] * dv[1] < du[1] * dv[0], -1.0, 1.0)[:, None]
    tangents = handedness * (first_edges * dv[1, :, None] - second_edges * dv[0, :, None])
    return np.hstack([normalize_vectors(tangents), handedness])


def orthonormalize_tangents(tangents: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Make `tangents`, (..., 3), unit vectors perpendicular to the unit `normals`, (..., 3).

    A tangent that is zero, or parallel to its normal, is replaced by an arbitrary perpendicular one.
    """
    bitangents = np.cross(normals, normalize_vectors(tangents))
    fallbacks = np.cross(normals, np.eye(3)[np.abs(normals).argmin(axis=-1)])
    is_valid = np.linalg.norm(bitangents, axis=-1, keepdims=True) > 1e-6
    return normalize_with_fallback(np.cross(np.where(is_valid, bitangents, fallbacks), normals))


def deform_point_normals(before: np.ndarray, after: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Transform a cloud's normals by the least-squares linear map of each point's neighbourhood.

    Args:
        before: The points before the deformation, (N, 3).
        after: The points after it, (N, 3).
        normals: Their normals before it, (N, 3).

    Returns:
        (N, 3) normals. One whose neighbourhood did not move is unchanged.
    """
    neighbors = find_nearest_neighbors(before)
    old_offsets = _center_neighborhoods(before[neighbors])
    new_offsets = _center_neighborhoods(after[neighbors])
    # Two tangents are transformed, because the neighbours do not constrain the map along the normal.
    unit_normals = normalize_vectors(normals)
    first_tangents = orthonormalize_tangents(np.zeros_like(normals), unit_normals)
    old_tangents = np.stack([first_tangents, np.cross(unit_normals, first_tangents)], axis=2)
    new_tangents = np.linalg.pinv(old_offsets @ old_tangents) @ new_offsets
    new_normals = np.cross(new_tangents[:, 0], new_tangents[:, 1])
    is_changed = (before != after).any(axis=1)[neighbors].any(axis=1) & new_normals.any(axis=1)
    return np.where(is_changed[:, None], normalize_vectors(new_normals), normals)


def estimate_point_normals(points: np.ndarray) -> np.ndarray:
    """Return unit normals, (N, 3), by local PCA. Each points away from a wider neighbourhood's centroid."""
    neighborhoods = points[find_nearest_neighbors(points, 4 * _NEIGHBOR_COUNT)]
    normals = compute_principal_axes(neighborhoods[:, :_NEIGHBOR_COUNT])[1][..., 0]
    is_inward = np.einsum("pc,pc->p", normals, points - neighborhoods.mean(axis=1)) < 0
    return np.where(is_inward[:, None], -normals, normals)


def compute_principal_axes(neighborhoods: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Run PCA on each of `neighborhoods`, (N, K, 3).

    Returns:
        The ascending eigenvalues of the scatter matrices, (N, 3), and the eigenvectors as the columns of
        (N, 3, 3). The first column is the surface normal.
    """
    offsets = _center_neighborhoods(neighborhoods)
    return np.linalg.eigh(offsets.swapaxes(1, 2) @ offsets)


def _center_neighborhoods(neighborhoods: np.ndarray) -> np.ndarray:
    return neighborhoods - neighborhoods.mean(axis=1, keepdims=True)


def find_nearest_neighbors(points: np.ndarray, neighbor_count: int = _NEIGHBOR_COUNT) -> np.ndarray:
    """Return the indices, (N, min(neighbor_count, N)), of each point's nearest points, itself included."""
    from scipy.spatial import KDTree

    return KDTree(points).query(points, range(1, min(neighbor_count, len(points)) + 1))[1]
