import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from tests.tiny import TINY
from ustnet_jax import translation_config
from ustnet_jax.data.dataset import Dataset
from ustnet_jax.data.loading import generate_dataset
from ustnet_jax.models import atlasnet
from ustnet_jax.models.layers import patches
from ustnet_jax.models.spgan import build_neighbor_graph
from ustnet_jax.models.ustnet import Codes, Modulation
from ustnet_jax.training.batches import augment_clouds, warp_clouds
from ustnet_jax.translation import losses
from ustnet_jax.translation.codec import Codec
from ustnet_jax.translation.scores import compute_style_transfer_score
from ustnet_jax.translation.task import TranslationTask

pytestmark = pytest.mark.usefixtures("quick_compilation")

KEY = jax.random.key(0)


def build_task(variants="", changes=TINY):
    return TranslationTask(translation_config(variants, changes), generate_dataset("chairs", 4))


def test_paper_variant_matches_published_parameter_and_step_counts():
    task = build_task("paper", {})
    model = jax.eval_shape(task.init, KEY).model
    parameter_count = sum(
        leaf.size for leaf in jax.tree.leaves([model["network"]["params"], model["discriminator"]])
    )
    # The authors' count includes the biases that batch normalisation cancels.
    omitted_bias_count = 25 * (1024 + 3 * 512) + 2 * (64 + 128 + 1024 + 1024) + 1024 + 512
    assert round((parameter_count + omitted_bias_count) / 1e6, 1) == 33.7
    assert task.steps == 180
    assert task.pair_count == 8
    assert task.point_count == 2500


@pytest.mark.parametrize(
    "variants",
    [
        "",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("atlasnet", "spgan", "bfloat16", "atlasnet,bfloat16")
        ),
    ],
)
def test_a_step_changes_every_weight_and_lowers_for_gpus_and_tpus(variants, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")  # For the patches' layout there.
    task = build_task(variants)
    step = jax.jit(lambda state: task.step(state, task.sample_batch(task.data, KEY, 0), KEY))
    initial_state = jax.jit(task.init)(KEY)
    updated_state, terms = step(initial_state)
    assert all(np.isfinite(value) for value in terms.values())
    is_changed = jax.tree.map(
        lambda a, b: a.dtype == b.dtype and bool((a != b).any()), initial_state.model, updated_state.model
    )
    assert [
        path
        for path, is_leaf_changed in jax.tree.leaves_with_path(is_changed)
        if not is_leaf_changed and "kernel" in str(path)
    ] == []
    assert "callback" not in step.trace(initial_state).lower(lowering_platforms=("cuda", "tpu")).as_text()


@pytest.mark.parametrize("train", [True, False])
def test_sequential_patches_match_batched_outputs_gradients_and_statistics(train, monkeypatch, random):
    generator = atlasnet.AtlasNet(points=32, patches=4, widths=(6, 6))
    codes, prior = jnp.float32(random.normal(size=(5, 8))), generator.random_prior(KEY)
    variables = generator.init(KEY, codes, prior, False)

    def compute_results():
        def compute_loss(params, codes):
            outputs = generator.apply(
                variables | {"params": params}, codes, prior, train, mutable="batch_stats"
            )
            return jnp.sin(outputs[0]).sum(), outputs

        traced_gradient = jax.jit(jax.grad(compute_loss, (0, 1), has_aux=True)).trace(
            variables["params"], codes
        )
        return "scan" in str(traced_gradient.jaxpr), traced_gradient.lower().compile()(
            variables["params"], codes
        )

    is_scanned, batched_results = compute_results()
    monkeypatch.setattr(patches, "MAX_CACHED_ACTIVATION_COUNT", 0)
    is_scanned_without_cache, sequential = compute_results()
    assert not is_scanned
    assert is_scanned_without_cache == (jax.default_backend() == "cpu")
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4), sequential, batched_results
    )


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_bfloat16_patches_are_near_float32_in_either_layout(backend, monkeypatch, random):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    float32_generator, bfloat16_generator = (
        atlasnet.AtlasNet(256, 2, (64, 64), dtype) for dtype in (jnp.float32, jnp.bfloat16)
    )
    codes, prior = jnp.float32(random.normal(size=(8, 64))), float32_generator.random_prior(KEY)
    variables = jax.jit(lambda: float32_generator.init(KEY, codes, prior, False))()

    def compute_gradient(generator):
        def compute_loss(params):
            points, _ = generator.apply(
                variables | {"params": params}, codes, prior, True, mutable="batch_stats"
            )
            return (points**2).mean()

        return ravel_pytree(jax.jit(jax.grad(compute_loss))(variables["params"]))[0]

    expected = compute_gradient(float32_generator)
    assert (
        0 < np.linalg.norm(compute_gradient(bfloat16_generator) - expected) < 0.1 * np.linalg.norm(expected)
    )


@pytest.mark.parametrize("variants", ["", "atlasnet", "spgan"])
def test_generators_decode_any_point_count_independently_of_batch(variants, random):
    task = build_task(variants)
    codec = Codec(task.network, jax.jit(task.init)(KEY).model["network"])
    codes = Codes(*(random.normal(size=(3, width)).astype(np.float32) for width in (8, 4)))
    for point_count in (1, 31, 101):
        clouds = codec.decode(codes, point_count)
        assert len(np.unique(clouds[0], axis=0)) == point_count
    np.testing.assert_allclose(
        codec.decode(Codes(codes.content[2:], codes.style[2:]), 101)[0], clouds[2], atol=1e-5
    )


def test_domain_pairs_are_equally_frequent_for_unequal_domain_sizes():
    domains = np.repeat(list("abcd"), [1, 2, 5, 40])
    points = np.ones((48, 40, 3), np.float32) * np.unique(domains, return_inverse=True)[1][:, None, None]
    dataset = Dataset(points.astype(np.float32), domains, domains, np.full(48, "train"), domains)
    task = TranslationTask(translation_config(changes=TINY | {"warp": 0.0}), dataset)
    batches = [task.sample_batch(task.data, jax.random.key(step), step) for step in range(6)]
    pairings = np.concatenate([batch.domains.reshape(2, -1).T for batch in batches])
    assert np.unique(pairings, axis=0, return_counts=True)[1].tolist() == [2] * 6
    for batch in batches:
        np.testing.assert_allclose(batch.clouds[:, 0, 0], batch.domains, atol=1e-5)


@pytest.mark.parametrize("count", [16, 20, 60, 61])
def test_neighbor_graph_is_sorted_by_distance_and_excludes_self(count, random):
    x = random.normal(size=(1, count, 5)) + 100
    expected = np.linalg.norm(x[0, :, None] - x[0], axis=2).argsort(1)[:, 1:11]
    np.testing.assert_array_equal(build_neighbor_graph(jnp.float32(x))[0], expected)


def test_the_fusion_kl_is_zero_when_a_pair_sums_to_the_standard_normal():
    shift, log_variance = jnp.array([[1.0, -2], [-1, 2]]), jnp.log(jnp.array([[0.25, 0.5], [0.75, 0.5]]))
    assert losses.compute_fusion_kl(Modulation(shift, log_variance)) == pytest.approx(0, abs=1e-6)
    assert losses.compute_fusion_kl(Modulation(jnp.abs(shift), log_variance)) == pytest.approx((4 + 16) / 2)


def test_latent_and_adversarial_losses_match_analytic_values():
    assert losses.compute_confusion_loss(jnp.zeros((2, 4))) == pytest.approx(np.log(4))
    assert losses.compute_confusion_loss(jnp.eye(4)) > np.log(4)
    assert losses.compute_content_kl(jnp.array([[1.0, -1]])) == pytest.approx(0, abs=1e-6)
    assert (
        losses.compute_latent_consistency_loss(
            *(Codes(jnp.full((2, 3), value), jnp.full((2, 5), value)) for value in (0.0, 1.0))
        )
        == 4
    )
    assert losses.compute_discriminator_loss(
        jnp.array([[np.log(99), 0]]), jnp.array([0]), 0.02
    ) == pytest.approx(0.056, abs=1e-3)


def test_retention_is_linear_at_small_distances_and_saturates_at_large_ones():
    def compute_value_and_gradient(distance):
        return jax.value_and_grad(
            lambda x: losses.compute_retention_loss(jnp.array([[[x, 0, 0]]]), jnp.zeros((1, 1, 3)))
        )(distance)

    assert compute_value_and_gradient(0.0) == (0, 0)
    assert compute_value_and_gradient(0.001) == pytest.approx((0.002, 2), rel=1e-3)
    assert compute_value_and_gradient(1.0) == pytest.approx(
        (2 * losses.RETENTION_SATURATION_DISTANCE, 0), abs=1e-6
    )


def test_decorrelation_is_the_scale_invariant_mean_squared_correlation(random):
    content = random.normal(size=(16, 5)) * [1, 2, 30, 4, 5] + 7
    assert losses.compute_decorrelation_loss(jnp.float32(content)) == pytest.approx(
        (np.corrcoef(content.T) ** 2).mean(), rel=1e-3
    )
    assert losses.compute_decorrelation_loss(jnp.float32(content[:, :1] * [1, -2, 3])) == pytest.approx(
        1, rel=1e-3
    )


def test_the_style_transfer_score_rewards_moving_from_the_source_to_the_target():
    source, target = np.zeros((1, 4)), np.ones((1, 4))
    assert compute_style_transfer_score(source, target, source, source) == 0
    assert compute_style_transfer_score(source, target, source, target) == 2


def test_augmentation_mirrors_only_the_named_axes_and_keeps_the_size():
    clouds = jnp.broadcast_to(jnp.array([[0.0, 0, 0], [1, 1, 1]]), (64, 2, 3))
    corners = augment_clouds(KEY, clouds, "x", 0.2)[:, 1]
    assert (corners < 0).any(0).tolist() == [True, False, False]
    assert corners[:, 1].std() > 0.03
    np.testing.assert_allclose(np.linalg.norm(corners, axis=1), 3**0.5, rtol=1e-5)


def test_a_warp_changes_each_shape_but_keeps_it_symmetric_normalised_and_unfolded():
    side = np.linspace(-1, 1, 9) / 3**0.5
    cube = np.stack(np.meshgrid(side, side, side, indexing="ij"), axis=-1)
    warped_clouds = np.asarray(warp_clouds(KEY, jnp.float32([cube.reshape(-1, 3)] * 50), "x", 0.3))
    np.testing.assert_allclose(np.linalg.norm(np.ptp(warped_clouds, axis=1), axis=1), 2, rtol=1e-5)
    np.testing.assert_allclose(warped_clouds.min(1), -warped_clouds.max(1), atol=1e-5)
    grids = warped_clouds.reshape(-1, *cube.shape)
    np.testing.assert_allclose(grids[:, ::-1] * [-1, 1, 1], grids, atol=1e-5)
    assert np.abs(grids - cube).max((1, 2, 3, 4)).min() > 0.02
    assert np.linalg.det(np.stack(np.gradient(grids, axis=(1, 2, 3)), axis=-1)).min() > 0
