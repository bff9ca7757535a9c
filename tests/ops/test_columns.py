import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ustnet_jax.ops.columns import multiply_columns


# XLA chooses its kernel by the sizes, and not every kernel has bfloat16.
@pytest.mark.parametrize(("input_count", "feature_count", "point_count"), [(3, 1, 5), (130, 64, 1000)])
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_product_and_gradients_accumulate_in_float32(dtype, input_count, feature_count, point_count, random):
    shapes = (input_count, point_count), (input_count, feature_count), (feature_count, point_count)
    arrays = [jnp.asarray(random.normal(size=shape), dtype).astype(jnp.float32) for shape in shapes]

    @jax.jit
    def compute_product_and_gradients(columns, kernel, cotangent):
        product, pull_back = jax.vjp(lambda *factors: multiply_columns(*factors, dtype), columns, kernel)
        return product, *pull_back(cotangent)

    columns, kernel, cotangent = (np.asarray(array, np.float64) for array in arrays)
    expected_arrays = kernel.T @ columns, kernel @ cotangent, columns @ cotangent.T
    for actual, expected in zip(compute_product_and_gradients(*arrays), expected_arrays, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())
