"""A residual multilayer perceptron whose weight matrices are stored in blocks."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from ustnet_jax.models.layers.normalized import BatchNorm, compute_moments

# Muon orthogonalises each block alone, at a cost per weight that is proportional to this size.
BLOCK_SIZE = 64


class BlockDense(nn.Module):
    """A dense layer without a bias. Its kernel is stored as blocks of BLOCK_SIZE along the longer axis.

    Attributes:
        features: the output width.
        dtype: the type of the product's factors. Its sums are float32.
    """

    features: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Float[Array, "batch inputs"]) -> Float[Array, "batch features"]:
        input_width = x.shape[1]
        short_side, long_side = sorted((input_width, self.features))
        block_size = min(BLOCK_SIZE, long_side)
        bound = input_width**-0.5

        def initialize_blocks(key: Array, shape: tuple[int, ...]) -> Array:
            return jax.random.uniform(key, shape, minval=-bound, maxval=bound)

        blocks = self.param(
            "kernel", initialize_blocks, (math.ceil(long_side / block_size), block_size, short_side)
        )
        kernel = blocks.reshape(-1, short_side)[:long_side]
        if input_width < self.features:
            kernel = kernel.T
        return jnp.matmul(x.astype(self.dtype), kernel.astype(self.dtype), preferred_element_type=jnp.float32)


class NormalizedBlockDense(nn.Module):
    """`BlockDense`, whose attributes it shares, followed by batch normalisation."""

    features: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Float[Array, "batch inputs"], train: bool) -> Float[Array, "batch features"]:
        x = BlockDense(self.features, self.dtype, name="dense")(x)
        gain, shift = BatchNorm(self.features, name="norm")(compute_moments(x) if train else None)
        return x * gain + shift


class ResidualMLP(nn.Module):
    """A stack of `NormalizedBlockDense` layers with ReLUs.

    Attributes:
        widths: each layer's output width. A layer whose input has that width has a residual connection.
        dtype: the type of the products' factors.
    """

    widths: tuple[int, ...]
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Float[Array, "batch inputs"], train: bool) -> Float[Array, "batch features"]:
        for depth, width in enumerate(self.widths):
            update = nn.relu(NormalizedBlockDense(width, self.dtype, name=f"layer_{depth}")(x, train))
            x = x + update if update.shape == x.shape else update
        return x
