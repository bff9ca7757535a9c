"""The folded and pooled layers against Flax's plain ones, on values, gradients and running statistics."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ustnet_jax.models.layers.normalized import EPSILON, MOMENTUM, NormalizedDense
from ustnet_jax.models.layers.pointnet import PointNet, PooledDense


def apply_reference_layer(variables, x, train, pooled):
    norm = nn.BatchNorm(use_running_average=not train, momentum=MOMENTUM, epsilon=EPSILON)
    stats = variables["batch_stats"]["norm"]
    flax_variables = {
        "params": variables["params"]["norm"],
        "batch_stats": {"mean": stats["mean"], "var": stats["variance"]},
    }
    y, updated_variables = norm.apply(
        flax_variables, x @ variables["params"]["kernel"], mutable="batch_stats"
    )
    return y.max(1) if pooled else y, updated_variables


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize("layer", [NormalizedDense(4), NormalizedDense(24), PooledDense(24)])
def test_fused_layer_matches_flax_reference(layer, train, random):
    x = jnp.float32(random.normal(1, 2, (3, 50, 8)))
    variables = jax.tree.map(
        lambda v: jnp.float32(random.normal(size=v.shape)), layer.init(jax.random.key(0), x, False)
    )
    variables["batch_stats"] = jax.tree.map(jnp.abs, variables["batch_stats"])

    def compute_results(apply):
        def compute_loss(params, x):
            y, statistics = apply(variables | {"params": params}, x)
            return jnp.sin(y).sum(), (y, statistics)

        return jax.tree.leaves(jax.jit(jax.grad(compute_loss, (0, 1), has_aux=True))(variables["params"], x))

    actual_leaves = compute_results(lambda v, x: layer.apply(v, x, train, mutable="batch_stats"))
    expected_leaves = compute_results(
        lambda v, x: apply_reference_layer(v, x, train, isinstance(layer, PooledDense))
    )
    for actual, expected in zip(actual_leaves, expected_leaves, strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-5 * np.abs(expected).max())


def test_the_wide_activation_is_never_stored():
    layer, x = PooledDense(1024), jnp.zeros((16, 2500, 16))
    variables = jax.eval_shape(lambda: layer.init(jax.random.key(0), x, False))
    gradient = jax.jit(jax.grad(lambda v, x: layer.apply(v, x, True, mutable="batch_stats")[0].sum(), (0, 1)))
    assert gradient.lower(variables, x).compile().memory_analysis().temp_size_in_bytes < 16 * 2500 * 1024


def test_pointnet_ignores_the_order_of_points(random):
    network, clouds = PointNet((8, 16), (8,)), jnp.float32(random.normal(size=(2, 40, 3)))
    variables = network.init(jax.random.key(0), clouds, False)
    codes = network.apply(variables, clouds, False)
    np.testing.assert_allclose(
        network.apply(variables, clouds[:, random.permutation(40)], False), codes, atol=1e-6
    )
    assert not np.allclose(codes[0], codes[1])
