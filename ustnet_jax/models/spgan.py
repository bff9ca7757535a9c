"""SP-GAN's generator (Li et al., 2021): a sphere, moved by graph attention under a per-point style."""

import functools
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from ustnet_jax.models.layers.normalized import (
    EPSILON,
    BatchNorm,
    NormalizedDense,
    compute_moments,
    kernel_init,
)
from ustnet_jax.models.registry import Generator, register_generator
from ustnet_jax.ops.splitting import shard_map_batch

NEIGHBOR_COUNT = 10
ATTENTION_NEGATIVE_SLOPE = 0.2


def build_neighbor_graph(x: Float[Array, "batch points features"]) -> Int[Array, "batch points neighbours"]:
    """Return the indices of each point's nearest other points in feature space, nearest first."""
    return lax.platform_dependent(
        lax.stop_gradient(x).astype(jnp.float32),
        cpu=lambda x: shard_map_batch(functools.partial(lax.map, _build_graph_by_groups), x),
        default=jax.vmap(
            lambda cloud: lax.top_k(_compute_similarity(cloud, candidate_axis=1), NEIGHBOR_COUNT)[1]
        ),
    )


def _compute_similarity(
    cloud: Float[Array, "points features"], candidate_axis: int
) -> Float[Array, "points points"]:
    """Return negative squared distances, up to a constant per query point, with -inf on the diagonal."""
    cloud = cloud - cloud.mean(0)
    # Only the order is used, so the rounding error of expanding the square into a product is acceptable.
    products = jnp.matmul(cloud, cloud.T, precision=lax.Precision.HIGHEST)
    similarity = 2 * products - jnp.expand_dims((cloud * cloud).sum(1), 1 - candidate_axis)
    return jnp.where(jnp.eye(len(cloud), dtype=bool), -jnp.inf, similarity)


def _build_graph_by_groups(cloud: Float[Array, "points features"]) -> Int[Array, "points neighbours"]:
    """Two-stage top-k for the CPU: select the k nearest groups, then the k nearest of their members.

    It is exact, because the k nearest points all lie in the k groups with the nearest members.
    """
    point_count = len(cloud)
    # The group size divides the point count, because padding the matrix would take as long as the search.
    max_group_size = min(math.isqrt(point_count // NEIGHBOR_COUNT) + 1, point_count // NEIGHBOR_COUNT)
    group_size = max(size for size in range(1, max_group_size + 1) if point_count % size == 0)
    similarity = _compute_similarity(cloud, candidate_axis=0)
    groups = _find_top_rows(similarity.reshape(group_size, -1, point_count).max(0))
    member_offsets = jnp.arange(0, point_count, point_count // group_size, dtype=jnp.int32)
    members = (member_offsets[:, None, None] + groups).reshape(-1, point_count)
    top_rows = _find_top_rows(jnp.take_along_axis(similarity, members, 0, mode="promise_in_bounds"))
    return jnp.take_along_axis(members, top_rows, 0).T


def _find_top_rows(scores: Float[Array, "rows columns"]) -> Int[Array, "neighbours columns"]:
    """Return each column's top-k row indices by repeated maxima: XLA's CPU `top_k` is not vectorised."""
    row_indices = lax.broadcasted_iota(jnp.float32, scores.shape, 0)

    def pop_maximum(scores: Array, _: None) -> tuple[Array, Array]:
        argmax_rows = jnp.where(scores == scores.max(0), row_indices, 0).max(0)
        return jnp.where(row_indices == argmax_rows, -jnp.inf, scores), argmax_rows.astype(jnp.int32)

    return lax.scan(pop_maximum, scores, length=NEIGHBOR_COUNT)[1]


class GraphAttention(nn.Module):
    """An edge convolution on the k-nearest-neighbour graph, with softmax weights per channel."""

    features: int
    dtype: DTypeLike

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch points inputs"], train: bool
    ) -> Float[Array, "batch points out"]:
        graph = build_neighbor_graph(x)

        def project_features(features: int, name: str) -> Array:
            return nn.Dense(features, use_bias=False, dtype=self.dtype, kernel_init=kernel_init, name=name)(x)

        def compute_edge_offsets(projected_features: Array) -> Array:
            # A linear map of neighbour - centre, applied once per point instead of once per edge.
            return (
                jax.vmap(lambda rows, index: rows[index])(projected_features, graph)
                - projected_features[:, :, None]
            )

        def normalize_and_activate(edges: Array, name: str) -> Array:
            width = edges.shape[-1]
            gain, shift = BatchNorm(width, name=name)(
                compute_moments(edges.reshape(-1, width)) if train else None
            )
            return nn.leaky_relu(edges * gain + shift).astype(self.dtype)

        hidden = normalize_and_activate(
            compute_edge_offsets(project_features(self.features // 2, "weight_offset")), "weight_norm"
        )
        weights = nn.leaky_relu(NormalizedDense(self.features, self.dtype, name="weight")(hidden, train))
        edges = project_features(self.features, "value_centre")[:, :, None] + compute_edge_offsets(
            project_features(self.features, "value_offset")
        )
        weighted_values = normalize_and_activate(edges, "value_norm") * nn.softmax(weights, axis=2)
        merge = nn.Dense(self.features, dtype=self.dtype, kernel_init=kernel_init, name="merge")
        return merge(weighted_values.reshape(*x.shape[:2], -1))


class SPGAN(Generator):
    """The paper's other generator G. The paper's widths follow from `width` = 128."""

    width: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, codes: Float[Array, "batch code"], prior: Float[Array, "points 3"], train: bool
    ) -> Float[Array, "batch points 3"]:
        def build_dense(
            features: int, name: str, dtype: DTypeLike = self.dtype, bias: bool = True
        ) -> nn.Dense:
            return nn.Dense(features, use_bias=bias, dtype=dtype, kernel_init=kernel_init, name=name)

        # Layers on [per-point, per-shape] inputs are split in two, so the second half runs once per shape.
        style = (
            build_dense(self.width, "style_sphere", bias=False)(prior)
            + build_dense(self.width, "style_code")(codes)[:, None]
        )
        style = nn.leaky_relu(build_dense(self.width, "style")(nn.leaky_relu(style)))

        x = prior[None]  # The batch shares the sphere, and with it the whole first block.
        for depth, features in enumerate((self.width // 2, self.width)):
            x = GraphAttention(features, self.dtype, name=f"attention_{depth}")(x, train)
            x = nn.leaky_relu(x, ATTENTION_NEGATIVE_SLOPE).astype(jnp.float32)
            # Adaptive instance normalisation, with a scale and a shift for each point.
            x = (x - x.mean(1, keepdims=True)) * lax.rsqrt(x.var(1, keepdims=True) + EPSILON)
            x = x * (1 + build_dense(features, f"scale_{depth}")(style)) + build_dense(
                features, f"shift_{depth}"
            )(style)

        pooled_features = x.max(1)
        for depth, features in enumerate((self.width, 4 * self.width)):
            pooled_features = nn.leaky_relu(
                NormalizedDense(features, name=f"pooled_{depth}")(pooled_features, train)
            )
        x = (
            build_dense(2 * self.width, "tail_point", bias=False)(x)
            + build_dense(2 * self.width, "tail_pooled")(pooled_features)[:, None]
        )
        x = nn.leaky_relu(build_dense(self.width // 2, "tail")(nn.leaky_relu(x)))
        return jnp.tanh(build_dense(3, "output", jnp.float32)(x))

    @nn.nowrap
    def random_prior(self, key: Array) -> Float[Array, "points 3"]:
        """Return points that are uniform on the unit sphere."""
        directions = jax.random.normal(key, (self.points, 3))
        return directions / jnp.linalg.norm(directions, axis=1, keepdims=True)

    @nn.nowrap
    def even_prior(self, count: int) -> Any:
        """Return random points as in training, because the neighbour graphs depend on their spacing."""
        directions = np.random.default_rng(0).normal(size=(count, 3))
        return np.float32(directions / np.linalg.norm(directions, axis=1, keepdims=True))


register_generator("spgan", lambda model: SPGAN(model.points, model.spgan_width, jnp.dtype(model.precision)))
