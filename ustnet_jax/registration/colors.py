"""Transferring a scan's colours to the vertices of its registration."""

import warnings

import numpy as np
from scipy.spatial import KDTree

from ustnet_jax.errors import UserError
from ustnet_jax.geometry.images import sample_image
from ustnet_jax.geometry.projection import project_onto_candidates
from ustnet_jax.geometry.sampling import sample_faces
from ustnet_jax.geometry.shape import Shape

# A point's closest face is searched for among the faces of its nearest surface samples.
SURFACE_SAMPLE_COUNT = 100_000
CANDIDATE_FACE_COUNT = 3


def transfer_colors(scan: Shape, vertices: np.ndarray, is_covered: np.ndarray) -> np.ndarray | None:
    """Give each vertex the colour of the closest point of `scan`.

    Args:
        scan: a mesh or a cloud.
        vertices: (V, 3), in the scan's coordinates.
        is_covered: (V,) mask. A vertex outside it takes the colour of the nearest vertex inside it.

    Returns:
        (V, 4) uint8 RGBA, or None if no vertex is covered or `scan` has no vertex, face or texture colours.
    """
    has_texture = scan.uvs is not None and any("color" in material.textures for material in scan.materials)
    has_colors = has_texture or scan.colors is not None or scan.face_colors is not None
    if not is_covered.any() or not has_colors:
        return None
    covered_vertices = vertices[is_covered]
    if scan.is_mesh:
        colors = _sample_mesh_colors(scan, covered_vertices)
    else:
        assert scan.colors is not None
        _, nearest_points = KDTree(scan.vertices, balanced_tree=False).query(covered_vertices)
        colors = scan.colors[nearest_points]
    _, nearest_covered = KDTree(covered_vertices).query(vertices)
    return colors[nearest_covered]


def _sample_mesh_colors(scan: Shape, points: np.ndarray) -> np.ndarray:
    """Return the (N, 4) colours, including textures, of the mesh's closest points to (N, 3) `points`."""
    samples, sample_face_indices = sample_faces(scan, SURFACE_SAMPLE_COUNT)
    _, nearest_samples = KDTree(samples, balanced_tree=False).query(points, CANDIDATE_FACE_COUNT)
    face_indices, barycentric = project_onto_candidates(scan, sample_face_indices[nearest_samples], points)

    colors = np.full((len(points), 4), 255.0)
    if scan.colors is not None:
        colors = np.einsum("pk,pkc->pc", barycentric, scan.colors[scan.faces[face_indices]])
    elif scan.face_colors is not None:
        colors = scan.face_colors[face_indices].astype(float)
    for slot, material in enumerate(scan.materials):
        has_material = scan.material_slots[face_indices] == slot
        if scan.uvs is not None and has_material.any() and "color" in material.textures:
            uvs = np.einsum("pk,pkc->pc", barycentric[has_material], scan.uvs[face_indices[has_material]])
            uvs = uvs * material.uv_scale + material.uv_offset
            try:
                colors[has_material] *= sample_image(material.textures["color"], uvs) / 255
            except UserError as error:  # A texture is first decoded here, not when its file is read.
                warnings.warn(f"leaving out the scan's texture: {error}", stacklevel=2)
    return np.rint(colors).astype(np.uint8)
