"""Float64 shapes at map coordinates, where float32 has steps of half a metre."""

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import ustnet_jax as ust
from tests.autoencoding.miniatures import build_grid_mesh

MAP_OFFSET = np.array([5e5, 5.4e6, 100])


@pytest.fixture(params=[False, True], ids=["x32", "x64"])
def add_offset(request):
    """With JAX's 64-bit mode on, its own arrays can hold such shapes too."""
    jax.config.update("jax_enable_x64", request.param)
    yield (
        (lambda points: jax.numpy.asarray(points + MAP_OFFSET))
        if request.param
        else (lambda points: points + MAP_OFFSET)
    )
    jax.config.update("jax_enable_x64", False)


def test_chamfer_distance_is_accurate_far_from_origin(add_offset, random):
    x, y = random.random((2, 200, 3))
    distances = cdist(x, y)
    expected = distances.min(0).mean() + distances.min(1).mean()
    assert ust.chamfer_distance(add_offset(x), add_offset(y), squared=False) == pytest.approx(
        expected, rel=1e-5
    )


def test_float32_and_float64_clouds_get_the_same_shift():
    assert (
        ust.chamfer_distance(np.float32([MAP_OFFSET]), [MAP_OFFSET + np.array([0, 0.125, 0])], squared=False)
        == 0.25
    )


def test_varifold_distance_is_accurate_far_from_origin(add_offset):
    curved_mesh = build_grid_mesh(10)
    flat_mesh = build_grid_mesh(7, bump=0)
    origin_distance, offset_distance = (
        ust.varifold_distance(
            transform(curved_mesh.vertices),
            curved_mesh.faces,
            transform(flat_mesh.vertices),
            flat_mesh.faces,
            0.4,
        )
        for transform in (np.asarray, add_offset)
    )
    assert offset_distance == pytest.approx(float(origin_distance), rel=1e-3)
