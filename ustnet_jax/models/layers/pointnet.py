"""PointNet's trunk: the same layers on every point, then a maximum over the points."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from ustnet_jax.models.layers.normalized import (
    BatchNorm,
    NormalizedDense,
    compute_product_moments,
    kernel_init,
)
from ustnet_jax.ops.splitting import shard_map_batch


class PooledDense(nn.Module):
    """Dense, batch normalisation and max pooling, without ever storing the wide activation.

    Only the point that attains a channel's maximum has a gradient, so training first finds those points
    and then recomputes their activations.
    """

    features: int

    @nn.compact
    def __call__(self, x: Float[Array, "batch points inputs"], train: bool) -> Float[Array, "batch features"]:
        kernel = self.param("kernel", kernel_init, (x.shape[-1], self.features))
        batch_moments = compute_product_moments(x.reshape(-1, x.shape[-1]), kernel) if train else None
        gain, shift = BatchNorm(self.features, name="norm")(batch_moments)
        folded_kernel = kernel * gain
        if not train:
            return (
                jnp.matmul(x, folded_kernel.astype(x.dtype), preferred_element_type=jnp.float32).max(1)
                + shift
            )
        argmax_points = _find_argmax_points(
            lax.stop_gradient(x), lax.stop_gradient(folded_kernel).astype(x.dtype)
        )
        # In float32, as the gradient is a scatter, and a GPU adds bfloat16 atomically very slowly.
        gather = jax.vmap(lambda cloud, indices: cloud.at[indices].get(mode="promise_in_bounds"))
        rows = gather(x.astype(jnp.float32), argmax_points)
        return (rows * folded_kernel.T).sum(-1) + shift


def _find_argmax_points(x: Array, kernel: Array) -> Int[Array, "batch features"]:
    """Return the index of the point that maximises each feature of `x @ kernel`."""

    def find_cloud_argmax(cloud: Array) -> Array:
        # Two maxima, as XLA's CPU `argmax` is not vectorised.
        scores = jnp.matmul(cloud, kernel, preferred_element_type=jnp.float32)
        point_indices = lax.broadcasted_iota(jnp.float32, scores.shape, 0)
        return jnp.where(scores == scores.max(0), point_indices, 0).max(0).astype(jnp.int32)

    return lax.platform_dependent(
        x,
        # One cloud's scores stay in the cache.
        cpu=lambda x: shard_map_batch(lambda shard: lax.map(find_cloud_argmax, shard), x),
        default=lambda x: lax.argmax(x @ kernel, 1, jnp.int32),
    )


class PointNet(nn.Module):
    """Per-point layers of the given widths, max pooling, and a normalised layer for each of `head`."""

    widths: tuple[int, ...]
    head: tuple[int, ...]
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, clouds: Float[Array, "batch points 3"], train: bool) -> Float[Array, "batch features"]:
        x = clouds
        for depth, width in enumerate(self.widths[:-1]):
            # Coordinates stay in float32: bfloat16 would snap them to a coarse grid.
            layer = NormalizedDense(width, self.dtype if depth else jnp.float32, name=f"point_{depth}")
            x = nn.relu(layer(x, train)).astype(self.dtype)
        x = PooledDense(self.widths[-1], name="pooled")(x, train)
        for depth, width in enumerate(self.head):
            x = NormalizedDense(width, name=f"head_{depth}")(nn.relu(x) if depth else x, train)
        return x
