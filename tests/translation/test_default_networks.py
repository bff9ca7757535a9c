"""The basis point encoder, the bilinear generator, their losses, and the defaults that go with them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import ustnet_jax as ust
from ustnet_jax.config import flatten_config, get_unset_names
from ustnet_jax.models.basis_points import compute_basis_features
from ustnet_jax.models.bilinear import OVERSAMPLING, BilinearPatches
from ustnet_jax.models.layers.residual import BLOCK_SIZE, BlockDense
from ustnet_jax.ops.energy import SMOOTHING, compute_energy_distance
from ustnet_jax.translation.config import ATLASNET_DEFAULTS
from ustnet_jax.translation.losses import compute_nearest_distances

pytestmark = pytest.mark.usefixtures("quick_compilation")
KEY = jax.random.key(0)


def make_cloud(*shape, seed=0):
    return jnp.asarray(np.random.default_rng(seed).uniform(-0.5, 0.5, (*shape, 3)), jnp.float32)


def test_basis_features_ignore_point_order_and_duplicates():
    cloud = make_cloud(40)
    shuffled_cloud = cloud[np.random.default_rng(0).permutation(80) % 40]
    np.testing.assert_allclose(
        compute_basis_features(shuffled_cloud), compute_basis_features(cloud), atol=1e-4
    )


def test_flat_cloud_has_finite_feature_gradients():
    cloud = make_cloud(40) * np.float32([1, 0, 1])
    gradient = jax.jit(jax.grad(lambda points: compute_basis_features(points).sum()))(cloud)
    assert np.isfinite(gradient).all()
    assert gradient.any()


@pytest.mark.parametrize(("input_count", "feature_count"), [(BLOCK_SIZE + 1, 3), (3, BLOCK_SIZE + 1)])
def test_block_dense_has_full_rank_when_blocks_do_not_divide_its_width(input_count, feature_count):
    matrix, _ = BlockDense(feature_count).init_with_output(KEY, jnp.eye(input_count))
    assert matrix.shape == (input_count, feature_count)
    assert np.linalg.matrix_rank(matrix) == 3


def test_patch_center_is_the_mean_of_its_corners():
    generator = BilinearPatches(points=8, patches=2, widths=(4,))
    squares = np.float32([[0, 0], [0, 1], [1, 0], [1, 1], [0.5, 0.5]])
    points, _ = generator.init_with_output(KEY, make_cloud(1), jnp.repeat(squares, 2, axis=0), False)
    patches = points.reshape(5, 2, 3)
    np.testing.assert_allclose(patches[4], patches[:4].mean(0), atol=1e-6)
    assert np.ptp(patches, axis=0).min() > 0


def test_training_prior_is_oversampled_and_inside_the_unit_square():
    prior = BilinearPatches(points=8, patches=2, widths=(4,)).random_prior(KEY)
    assert len(np.unique(prior, axis=0)) == OVERSAMPLING * 8
    assert prior.min() >= 0
    assert prior.max() < 1


def test_energy_distance_matches_its_definition_in_value_and_gradient():
    def compute_reference(x, y):
        def compute_mean_distance(first, second):
            return jnp.sqrt(((first[:, None] - second) ** 2).sum(-1) + SMOOTHING**2).mean()

        return 2 * compute_mean_distance(x, y) - compute_mean_distance(x, x) - compute_mean_distance(y, y)

    clouds = make_cloud(20), make_cloud(12, seed=1)
    actual_value, actual_gradient = jax.jit(jax.value_and_grad(compute_energy_distance))(*clouds)
    expected_value, expected_gradient = jax.jit(jax.value_and_grad(compute_reference))(*clouds)
    np.testing.assert_allclose(actual_value, expected_value, atol=1e-5)
    np.testing.assert_allclose(actual_gradient, expected_gradient, atol=1e-5)


def test_query_count_limits_the_queries_but_not_the_targets():
    first_clouds = make_cloud(1, 20)
    second_clouds = make_cloud(1, 30, seed=1)
    forward_distances, backward_distances = compute_nearest_distances(first_clouds, second_clouds, 5)
    expected = cdist(first_clouds[0], second_clouds[0])
    np.testing.assert_allclose(forward_distances[0], expected.min(1)[:5], rtol=1e-4)
    np.testing.assert_allclose(backward_distances[0], expected.min(0)[:5], rtol=1e-4)


@pytest.mark.parametrize("variants", ["atlasnet", "spgan", "whole_shape", "adam", "paper"])
def test_variants_for_pointwise_networks_use_pointnet_and_the_whole_chamfer_distance(variants):
    config = ust.translation_config(variants)
    assert config.model.encoder == "pointnet"
    assert config.query_points == 0
    assert config.loss.density == 0


def test_another_generator_changes_only_unset_defaults():
    changes = {"model.generator": "folding", "pairs": ust.translation_config().pairs}
    config = ust.translation_config(changes=changes)
    assert flatten_config(config).items() >= (ATLASNET_DEFAULTS | changes).items()
    assert flatten_config(config).keys() - get_unset_names(config) == changes.keys()
