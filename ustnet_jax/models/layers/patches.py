"""How AtlasNet's patches are laid out in memory. Every layout has the same variables and the same values."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from ustnet_jax.models.layers.normalized import SAVED_PRODUCT_NAME, NormalizedColumns, NormalizedDense
from ustnet_jax.ops.columns import materialize_transpose, multiply_columns

MAX_CACHED_ACTIVATION_COUNT = 2**23


class PatchLayout(NamedTuple):
    """Activations are (batch, points, features), or if `is_feature_major` (features, batch * points)."""

    dtype: DTypeLike
    is_feature_major: bool
    is_sequential: bool  # Scan over the patches, to stay in the CPU's cache, instead of batching them.

    @classmethod
    def choose_fastest(cls, activation_count: int, dtype: DTypeLike, train: bool) -> "PatchLayout":
        """Choose the layout for the current platform.

        Args:
            activation_count: the size of the widest layer's activations, summed over all patches.
            dtype: the type of the activations.
            train: whether gradients will be computed.
        """
        device = jax.sharding.get_abstract_mesh().abstract_device
        is_cpu = (device.platform if device else jax.default_backend()) == "cpu"
        exceeds_cache = activation_count > MAX_CACHED_ACTIVATION_COUNT
        is_feature_major = is_cpu and train and (exceeds_cache or dtype != jnp.float32)
        return cls(dtype, is_feature_major, is_sequential=is_cpu and exceeds_cache)

    def compute_outer_sum(self, codes: Array, square: Array, kernel: Array) -> Array:
        """Add each of (batch, code) `codes` to each row of (points, code) `square @ kernel`."""
        if not self.is_feature_major:
            return (codes[:, None] + square @ kernel).astype(self.dtype)
        # The same sums as a product: XLA does not vectorise a broadcast that it has flattened.
        inputs = jnp.vstack([jnp.eye(len(codes)).repeat(len(square), 1), jnp.tile(square.T, len(codes))])
        return multiply_columns(inputs, jnp.vstack([codes, kernel]), jnp.float32)

    def build_normalized_dense(self, features: int, name: str) -> NormalizedDense:
        """Return a normalised dense layer for activations in this layout."""
        return (NormalizedColumns if self.is_feature_major else NormalizedDense)(
            features, self.dtype, name=name
        )

    def project_to_points(self, x: Array, kernel: Array, batch_size: int) -> Float[Array, "batch points 3"]:
        """Multiply activations in this layout by the last (features, 3) kernel, in float32."""
        if self.is_feature_major:
            return materialize_transpose(multiply_columns(x, kernel, jnp.float32)).reshape(batch_size, -1, 3)
        return jnp.matmul(x, kernel.astype(x.dtype), preferred_element_type=jnp.float32)

    def map_patches(
        self, patch: nn.Module, squares: Float[Array, "points patches 2"], *shared: Any
    ) -> Float[Array, "batch points patches 3"]:
        """Call `patch(square, *shared)` on every square, with variables of its own for each."""
        axes: dict[str, Any] = {
            "variable_axes": {"params": 0, "batch_stats": 0},
            "split_rngs": {"params": True},
            "in_axes": 1,
            "out_axes": 2,
        }

        def apply_patch(patch: nn.Module, square: Array) -> Array:
            return patch(square, *shared)

        if not self.is_sequential:
            return nn.vmap(apply_patch, **axes)(patch, squares)
        # Only the matrix products are stored for the backward pass.
        policy = jax.checkpoint_policies.save_only_these_names(SAVED_PRODUCT_NAME)
        apply_with_remat = nn.remat(apply_patch, prevent_cse=False, policy=policy)
        scan = nn.scan(lambda patch, _, square: (None, apply_with_remat(patch, square)), **axes)
        _, points = scan(patch, None, squares)
        return points
