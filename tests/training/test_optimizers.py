import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ustnet_jax.training.optimizers import build_adam, build_muon, build_schedule


def test_paper_schedule_decays_tenfold_at_three_epochs():
    schedule = build_schedule("paper", 1e-3, 180)
    assert [float(schedule(step)) for step in (119, 120, 140, 145)] == pytest.approx([1e-3, 1e-4, 1e-5, 1e-6])


def test_linear_schedule_warms_up_holds_and_decays_to_zero():
    schedule = build_schedule("linear", 2.0, 100)
    assert [float(schedule(step)) for step in (0, 2, 30, 65, 100)] == pytest.approx([0.2, 2, 2, 1, 0])


def test_gradients_are_clipped_per_module_before_l2_penalty():
    params = {"large": jnp.ones(1), "small": jnp.ones(1)}
    optimizer = build_adam(lambda _: 1.0, beta1=0.0, l2_penalty=0.5, clip_norm=10)
    _, state = optimizer.update(
        {"large": jnp.array([50.0]), "small": jnp.array([2.0])}, optimizer.init(params), params
    )
    assert jax.tree.map(lambda moment: moment.item(), state[2][0].mu) == {"large": 10.5, "small": 2.5}


def test_muon_orthogonalizes_each_large_matrix_and_uses_adam_for_others(random):
    ill_conditioned = random.normal(size=(2, 32, 64)) * np.geomspace(1, 20, 32)[:, None] * [[[1]], [[1000]]]
    gradients = {"patches": jnp.float32(ill_conditioned), "thin": jnp.float32(random.normal(size=(64, 3)))}
    optimizer = build_muon(lambda _: 1.0)
    updates, _ = jax.jit(optimizer.update)(gradients, optimizer.init(gradients), gradients)
    singular_values = np.linalg.svd(updates["patches"], compute_uv=False) / (0.2 * 64**0.5)
    np.testing.assert_allclose(singular_values, 0.93, atol=0.3)
    steps = updates["thin"] / -np.sign(gradients["thin"])
    np.testing.assert_allclose(steps, abs(steps[0, 0]), rtol=1e-3)
