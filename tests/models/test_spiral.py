import jax
import numpy as np
import pytest

from tests.autoencoding.miniatures import build_grid_mesh
from ustnet_jax.geometry.hierarchy import build_hierarchy
from ustnet_jax.geometry.projection import BarycentricPoints
from ustnet_jax.models.layers.spiral import SpiralConv, upsample_features


@pytest.mark.parametrize("features", [2, 6])
def test_a_convolution_is_a_dense_layer_over_each_padded_spiral(features, random):
    spirals = build_hierarchy(build_grid_mesh(3), length=12)[0].spirals
    x, kernel = random.normal(size=(9, 5, 4)).astype("f"), random.normal(size=(12, 4, features)).astype("f")
    params = {"kernel": kernel, "bias": np.ones(features, "f")}
    expected = np.einsum("vlbc,lcf->vbf", np.pad(x, ((0, 1), (0, 0), (0, 0)))[spirals], kernel) + 1
    actual = jax.jit(SpiralConv(features).apply)({"params": params}, x, spirals)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_upsampling_interpolates_coarse_vertices_barycentrically(random):
    level = build_hierarchy(build_grid_mesh(6))[0]
    x = random.normal(size=(2, len(level.kept), 3)).astype("f")
    actual = jax.jit(upsample_features)(x.swapaxes(0, 1), level).swapaxes(0, 1)
    np.testing.assert_allclose(
        actual, BarycentricPoints(level.corners, level.weights).interpolate(x), atol=1e-6
    )
