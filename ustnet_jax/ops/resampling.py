"""Data augmentation on the device: random surface samples of randomly decimated training meshes."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ustnet_jax.geometry.decimation import decimate_mesh
from ustnet_jax.geometry.quadrature import Quadrature, sort_faces_spatially
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.ops.normals import compute_area_normals

# A series is a chain of decimations, which keep these fractions of the template's vertices.
VERTEX_FRACTIONS = (0.7, 0.5, 0.35, 0.22, 0.15)
# By default there are as many series as the template's vertex count fits into `VERTEX_BUDGET`.
VERTEX_BUDGET = 30_000
MIN_SERIES = 3
MAX_SERIES = 32

UNDECIMATED_PROBABILITY = 0.4  # includes the clouds
CLOUD_PROBABILITY = 0.2
MAX_POSITION_NOISE = 0.004
MAX_WEIGHT_NOISE = 0.4


class Triangulations(NamedTuple):
    """The template's faces at index 0, followed by coarser triangulations of the same vertices.

    The faces are in spatial order. Shorter lists are padded with faces that are never sampled.
    """

    faces: Int[Array, "meshes faces 3"]
    cumulative_area_fractions: Float[Array, "meshes faces"]  # measured on the template

    @classmethod
    def from_template(cls, template: Shape, series_count: int | None = None) -> Self:
        """Decimate `template` in `series_count` random ways. None chooses the count by `VERTEX_BUDGET`."""
        rng = np.random.default_rng(1)
        vertex_count = len(template.vertices)
        if series_count is None:
            series_count = int(np.clip(VERTEX_BUDGET // vertex_count, MIN_SERIES, MAX_SERIES))
        meshes = [template]
        for _ in range(series_count):
            # The cost grows along a random direction, so each series decimates a different side first.
            log_cost_scale = template.vertices @ rng.normal(0, 2, 3) + rng.normal(0, 1.5, vertex_count)
            collapse_cost_scale = np.exp(log_cost_scale)
            mesh = template
            for fraction in VERTEX_FRACTIONS:
                kept_indices, faces = decimate_mesh(mesh, int(fraction * vertex_count), collapse_cost_scale)
                mesh = Shape(template.vertices, kept_indices[faces])
                meshes.append(mesh)

        sorted_meshes = [(faces, areas) for faces, areas in map(sort_faces_spatially, meshes) if len(faces)]
        max_face_count = max(len(faces) for faces, _ in sorted_meshes)
        padded_faces = []
        padded_fractions = []
        for faces, cumulative_fractions in sorted_meshes:
            indices = np.minimum(np.arange(max_face_count), len(faces) - 1)
            padded_faces.append(faces[indices])
            padded_fractions.append(cumulative_fractions[indices])
        return cls(jnp.asarray(np.stack(padded_faces)), jnp.asarray(np.stack(padded_fractions)))

    def sample_faces(
        self, mesh_index: Array | int, count: int, key: Array
    ) -> tuple[Int[Array, "count 3"], Float[Array, " count"]]:
        """Choose faces by systematic sampling: equal steps of the template's area, from a random offset.

        Returns:
            The faces' vertex indices, and each face's fraction of the template's area.
        """
        cumulative_fractions = self.cumulative_area_fractions[mesh_index]
        quantiles = (jnp.arange(count) + jax.random.uniform(key, minval=0.01, maxval=0.99)) / count
        indices = jnp.searchsorted(cumulative_fractions, quantiles)
        faces = self.faces[mesh_index, indices]
        return faces, cumulative_fractions[indices] - jnp.where(indices, cumulative_fractions[indices - 1], 0)

    def sample_quadrature(self, vertices: Float[Array, "vertices 3"], key: Array, count: int) -> Quadrature:
        """Simulate the encoder's input for a random triangulation of a shape, or for a noisy cloud of it.

        Args:
            vertices: the shape, with the template's topology.
            key: the key for every random choice.
            count: the number of points.
        """
        mode_key, mesh_key, face_key, barycentric_key, noise_key = jax.random.split(key, 5)
        # One uniform number decides whether to decimate, whether the input is a cloud, and its noise level.
        mode = jax.random.uniform(mode_key)
        is_undecimated = mode < UNDECIMATED_PROBABILITY
        mesh_index = jnp.where(is_undecimated, 0, jax.random.randint(mesh_key, (), 0, len(self.faces)))
        faces, area_fractions = self.sample_faces(mesh_index, count, face_key)
        corners = vertices[faces]
        barycentric = sample_barycentric_weights(barycentric_key, count)[..., None]
        points = (barycentric * corners).sum(1)
        slack = (barycentric * (corners - points[:, None]) ** 2).sum((1, 2))
        weights = jnp.linalg.norm(compute_area_normals(corners), axis=1) / area_fractions

        is_cloud = mode < CLOUD_PROBABILITY
        noise = jax.random.uniform(noise_key, (count, 4), minval=-1) * is_cloud * mode / CLOUD_PROBABILITY
        weights *= 1 + MAX_WEIGHT_NOISE * noise[:, 3]
        points += MAX_POSITION_NOISE * noise[:, :3]
        return Quadrature(points, weights, slack * ~is_cloud)  # ty: ignore[invalid-argument-type]


def sample_barycentric_weights(key: Array, count: int) -> Float[Array, "count 3"]:
    """Sample points uniformly in a triangle, as the spacings of two sorted uniform numbers."""
    u, v = jax.random.uniform(key, (2, count))
    low = jnp.minimum(u, v)
    high = jnp.maximum(u, v)
    return jnp.stack([low, high - low, 1 - high], axis=1)
