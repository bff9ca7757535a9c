"""Linear layers followed by batch normalisation, with the cheapest computation of the statistics."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from ustnet_jax.ops.columns import multiply_columns

MOMENTUM = 0.9
EPSILON = 1e-5
SAVED_PRODUCT_NAME = "costly"  # Tags the products that rematerialisation must not recompute.

# PyTorch's default, which the paper's learning rates were chosen for.
kernel_init = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


class Moments(NamedTuple):
    """The statistics of each feature over a batch."""

    mean: Float[Array, " features"]
    variance: Float[Array, " features"]


def compute_moments(x: Float[Array, "rows columns"], axis: int = 0) -> Moments:
    """Return the float32 mean and biased variance of `x` along `axis`."""
    x = x.astype(jnp.float32)
    mean = x.mean(axis)
    return Moments(mean, jnp.maximum((x * x).mean(axis) - mean * mean, 0))


def compute_product_moments(
    rows: Float[Array, "rows inputs"], kernel: Float[Array, "inputs features"]
) -> Moments:
    """Return the moments of `rows @ kernel` from the mean and covariance of the narrower `rows`."""
    mean = rows.mean(0, dtype=jnp.float32)
    # Centred rows sum to zero, so no gradient would come through the mean.
    covariance = _compute_gram_matrix((rows - lax.stop_gradient(mean)).astype(rows.dtype)) / len(rows)
    variance = (jnp.matmul(covariance, kernel, precision=lax.Precision.HIGHEST) * kernel).sum(0)
    return Moments(jnp.matmul(mean, kernel, precision=lax.Precision.HIGHEST), jnp.maximum(variance, 0))


@jax.custom_vjp
def _compute_gram_matrix(rows: Float[Array, "rows inputs"]) -> Float[Array, "inputs inputs"]:
    return jnp.einsum("ri,rj->ij", rows, rows, preferred_element_type=jnp.float32)


# The backward pass takes one product over the rows, where autodiff would take two.
_compute_gram_matrix.defvjp(
    lambda rows: (_compute_gram_matrix(rows), rows),
    lambda rows, cotangent: (rows @ (cotangent + cotangent.T).astype(rows.dtype),),
)


class BatchNorm(nn.Module):
    """Batch normalisation as a gain and a shift, which the caller can fold into other work."""

    features: int

    @nn.compact
    def __call__(self, batch: Moments | None) -> tuple[Float[Array, " features"], Float[Array, " features"]]:
        """Return the gain and the shift such that `x * gain + shift` is normalised.

        Args:
            batch: the batch's moments, which update the running averages, or None to use those averages.
        """
        scale = self.param("scale", nn.initializers.ones, (self.features,))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        mean = self.variable("batch_stats", "mean", jnp.zeros, self.features)
        variance = self.variable("batch_stats", "variance", jnp.ones, self.features)
        if batch is None:
            batch = Moments(mean.value, variance.value)
        elif not self.is_initializing():
            mean.value = MOMENTUM * mean.value + (1 - MOMENTUM) * batch.mean
            variance.value = MOMENTUM * variance.value + (1 - MOMENTUM) * batch.variance
        gain = scale * lax.rsqrt(batch.variance + EPSILON)
        return gain, bias - gain * batch.mean


class NormalizedDense(nn.Module):
    """A dense layer and batch normalisation over all leading axes. A bias would cancel, so it has none."""

    features: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Float[Array, "*rows inputs"], train: bool) -> Float[Array, "*rows features"]:
        rows = x.reshape(-1, x.shape[-1]).astype(self.dtype)
        kernel = self.param("kernel", kernel_init, (rows.shape[1], self.features))
        norm = BatchNorm(self.features, name="norm")
        row_count, input_count = rows.shape
        # The gain is folded into the kernel, unless it is cheaper to measure or scale the product itself.
        is_product_cheaper = self.features <= input_count if train else row_count < input_count
        if is_product_cheaper:
            product = rows @ kernel.astype(self.dtype)
            gain, shift = norm(compute_moments(product) if train else None)
            result = product * gain + shift
        else:
            gain, shift = norm(compute_product_moments(rows, kernel) if train else None)
            result = rows @ (kernel * gain).astype(self.dtype) + shift
        return result.astype(self.dtype).reshape(*x.shape[:-1], self.features)


class NormalizedColumns(NormalizedDense):
    """The same layer and variables, with a column for each point: see `multiply_columns`."""

    @nn.compact
    def __call__(self, x: Float[Array, "inputs points"], train: bool) -> Float[Array, "features points"]:
        kernel = self.param("kernel", kernel_init, (len(x), self.features))
        product = checkpoint_name(multiply_columns(x, kernel, self.dtype), SAVED_PRODUCT_NAME)
        gain, shift = BatchNorm(self.features, name="norm")(compute_moments(product, 1) if train else None)
        return product * gain[:, None] + shift[:, None]
