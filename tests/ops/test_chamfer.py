import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist

from ustnet_jax import UserError, chamfer_distance
from ustnet_jax.ops import chamfer
from ustnet_jax.ops.block_search import MAX_BLOCK_SIZE, TILE_SIZE
from ustnet_jax.ops.neighbors import find_nearest_fused, find_nearest_tiled

# test_mosaic_kernel.py puts the kernel through the same cases, in the interpreter's own process.
IMPLEMENTATIONS = {"tiled": find_nearest_tiled, "fused": find_nearest_fused}
compute_value_and_gradients = jax.jit(jax.value_and_grad(chamfer_distance, (0, 1)), static_argnums=2)


def make_cloud(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=(*shape, 3)).astype(np.float32)


def compute_brute_force(x, y, squared):
    """The value and both gradients in float64, from the whole matrix of distances."""
    clouds = np.asarray(x, np.float64), np.asarray(y, np.float64)
    distance = 0.0
    gradients = [np.zeros_like(points) for points in clouds]
    for source, target in ((0, 1), (1, 0)):
        nearest_indices = cdist(clouds[source], clouds[target]).argmin(1)
        offsets = clouds[source] - clouds[target][nearest_indices]
        lengths = np.linalg.norm(offsets, axis=1, keepdims=True)
        distance += (lengths**2 if squared else lengths).mean()
        derivatives = (2 * offsets if squared else offsets / np.maximum(lengths, 1e-300)) / len(offsets)
        gradients[source] += derivatives
        np.subtract.at(gradients[target], nearest_indices, derivatives)
    return distance, gradients


def assert_matches_brute_force(x, y, squared):
    distance, gradients = compute_value_and_gradients(x, y, squared)
    expected_value, expected_gradients = compute_brute_force(x, y, squared)
    np.testing.assert_allclose(distance, expected_value, rtol=1e-5)
    for actual, expected in zip(gradients, expected_gradients, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)


class TestEachImplementation:
    @pytest.fixture(autouse=True, scope="class", params=IMPLEMENTATIONS)
    @classmethod
    def implementation(cls, request):
        with pytest.MonkeyPatch.context() as patch:
            search = IMPLEMENTATIONS[request.param]
            patch.setattr(chamfer, "find_nearest", lambda *clouds: search(*jax.lax.stop_gradient(clouds)))
            jax.clear_caches()
            yield
        jax.clear_caches()

    @pytest.mark.parametrize(
        ("x_count", "y_count", "squared"),
        [(1, 3, True), (TILE_SIZE - 1, TILE_SIZE + 1, False), (2500, 700, True)],
    )
    def test_values_and_gradients_match_brute_force(self, x_count, y_count, squared):
        assert_matches_brute_force(make_cloud(x_count), make_cloud(y_count, seed=1), squared)

    def test_ties_and_duplicates_match_brute_force(self):
        generator = np.random.default_rng(0)
        x, y = (
            generator.integers(3, size=(point_count, 3)).astype(np.float32)
            for point_count in (TILE_SIZE - 1, TILE_SIZE + 1)
        )
        assert_matches_brute_force(x, y, False)

    @pytest.mark.parametrize(
        ("x_count", "y_count", "squared"), [(1, 3, True), (TILE_SIZE - 1, TILE_SIZE + 1, False)]
    )
    @pytest.mark.parametrize("offset", [0, 1000])
    def test_distance_to_same_points_is_exactly_zero(self, x_count, y_count, squared, offset):
        x = make_cloud(x_count) / 100 + offset
        distance, gradients = compute_value_and_gradients(x, x[np.arange(y_count) % x_count], squared)
        assert distance == 0
        assert not any(np.any(gradient) for gradient in gradients)

    @pytest.mark.parametrize("side", [0, 1])
    @pytest.mark.parametrize("nan", [np.nan, -np.nan])
    def test_nan_propagates(self, side, nan):
        clouds = [make_cloud(TILE_SIZE - 1), make_cloud(TILE_SIZE + 1, seed=1)]
        clouds[side][-1, 1] = nan
        assert np.isnan(compute_value_and_gradients(*clouds, False)[0])


# The sizes are fixed, because each pair is compiled anew.
@pytest.mark.parametrize(
    ("x_count", "y_count", "squared"),
    [(1, 3, True), (TILE_SIZE, TILE_SIZE + 1, False), (5, MAX_BLOCK_SIZE + 1, True)],
)
@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(data=st.data(), scale=st.sampled_from([1e-4, 1.0, 1e4]), offset=st.sampled_from([0.0, 1000.0]))
def test_distance_matches_brute_force_on_arbitrary_clouds(x_count, y_count, squared, data, scale, offset):
    coordinates = st.floats(-10, 10, width=32)
    x = data.draw(arrays(np.float32, (x_count, 3), elements=coordinates)) * scale + offset
    y = data.draw(arrays(np.float32, (y_count, 3), elements=coordinates)) * scale + offset
    distances = cdist(x, y, "sqeuclidean" if squared else "euclidean")
    expected = distances.min(0).mean() + distances.min(1).mean()
    # The search treats squared distances within 2^-14 of each other as ties, and tiny squares underflow.
    np.testing.assert_allclose(chamfer_distance(x, y, squared), expected, rtol=1e-4, atol=1e-18)


def test_distance_sums_both_directions():
    assert chamfer_distance([[0, 0, 0]], [[3, 0, 0]]) == 18
    assert chamfer_distance([[0, 0, 0]], [[3, 0, 0]], squared=False) == 6
    assert chamfer_distance([[0, 0, 0]], [[3, 4, 0]], squared=False) == 10


@pytest.mark.parametrize(
    ("shape", "message"), [((0, 3), "y is empty"), ((4, 2), "y has shape"), ((2, 4, 3), "jax.vmap")]
)
def test_invalid_cloud_shape_is_reported(shape, message):
    with pytest.raises(UserError, match=message):
        chamfer_distance(make_cloud(4), np.zeros(shape))


def test_bfloat16_is_measured_in_float32():
    x, y = (jnp.asarray(make_cloud(9, seed=seed), jnp.bfloat16) for seed in range(2))
    distance = chamfer_distance(x, y)
    assert distance.dtype == jnp.float32
    np.testing.assert_allclose(distance, compute_brute_force(x, y, True)[0], rtol=1e-5)


def test_batch_gradients_match_brute_force():
    x, y = make_cloud(3, 20), make_cloud(3, 7, seed=1)
    gradients = jax.jit(jax.grad(lambda x: jax.vmap(chamfer_distance)(x, y).sum()))(x)
    expected = [compute_brute_force(*pair, True)[1][0] for pair in zip(x, y, strict=True)]
    np.testing.assert_allclose(gradients, expected, atol=1e-6)


def test_memory_is_linear_in_point_count():
    points = jax.ShapeDtypeStruct((50_000, 3), jnp.float32)
    memory = compute_value_and_gradients.lower(points, points, True).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 200 * points.shape[0]


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_accelerator_program_has_no_loop_or_matrix_product(platform):
    traced_gradient = jax.jit(jax.vmap(jax.grad(chamfer_distance))).trace(
        make_cloud(2, 30), make_cloud(2, 20)
    )
    program = traced_gradient.lower(lowering_platforms=(platform,)).as_text()
    assert "stablehlo.reduce" in program
    assert "stablehlo.while" not in program
    assert "dot_general" not in program
