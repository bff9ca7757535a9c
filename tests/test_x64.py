"""JAX's 64-bit mode changes no result."""

import jax
import numpy as np
import pytest

import ustnet_jax as ust
from tests.test_stored import STORED
from tests.tiny import TINY

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("quick_compilation")]


def run_in_both_modes(function):
    try:
        for enable_x64 in (False, True):
            jax.config.update("jax_enable_x64", enable_x64)
            yield function(enable_x64)
            assert jax.config.jax_enable_x64 == enable_x64
    finally:
        jax.config.update("jax_enable_x64", False)


@pytest.mark.slow
def test_x64_does_not_change_training_or_evaluation(tmp_path):
    def train(enable_x64):
        ust.train(ust.translation_config(changes=TINY), tmp_path / str(enable_x64))
        return ust.evaluate(tmp_path / str(enable_x64))

    np.testing.assert_equal(*run_in_both_modes(train))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("demo", "wooden_armless"),
        ("spgan", "chair"),
        ("spiral", "dog"),
        ("surface", "ellipsoid"),
        ("spiralnet", "ellipsoid"),
    ],
)
def test_x64_does_not_change_inference(name, file):
    def run_inference(_):
        model = ust.load(name if name == "demo" else STORED / "runs" / name)
        shape = ust.read_shape(STORED / f"{file}.ply")
        return (
            model.translate(shape, to="armchair") if name == "demo" else model.reconstruct(shape)
        ).vertices

    np.testing.assert_allclose(*run_in_both_modes(run_inference), atol=1e-3)
