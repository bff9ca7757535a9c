"""Normals of triangle meshes. Slivers and faces without area keep values and gradients finite."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

MIN_SQUARED_LENGTH = 1e-24


def compute_safe_length(vectors: Float[Array, "*rows 3"]) -> Float[Array, "*rows 1"]:
    """Return each vector's length, or 1 if it is nearly zero, so that division by it stays finite."""
    squared_length = (vectors * vectors).sum(-1, keepdims=True)
    return jnp.sqrt(jnp.where(squared_length < MIN_SQUARED_LENGTH, 1, squared_length))


def compute_area_normals(triangles: Float[Array, "*faces 3 3"]) -> Float[Array, "*faces 3"]:
    """Return each triangle's normal, scaled to its area. The input's last axes are corner and xyz."""
    corner_a, corner_b, corner_c = jnp.moveaxis(triangles, -2, 0)
    return jnp.cross(corner_b - corner_a, corner_c - corner_a) / 2


def compute_vertex_normals(
    vertices: Float[Array, "batch vertices 3"], faces: Int[Array, "faces 3"]
) -> Float[Array, "batch vertices 3"]:
    """Compute area-weighted vertex normals for a batch of meshes with one topology.

    Args:
        vertices: the positions in each mesh.
        faces: the vertex indices of each triangle.

    Returns:
        Unit normals, or zeros for a vertex without faces.
    """
    vertex_major = vertices.swapaxes(0, 1)  # Each gathered vertex is then one contiguous row.
    normals = compute_area_normals(vertex_major[faces].swapaxes(1, 2))
    totals = jnp.zeros_like(vertex_major)
    for corner_indices in faces.T:
        totals = totals.at[corner_indices].add(normals)
    return (totals / compute_safe_length(totals)).swapaxes(0, 1)
