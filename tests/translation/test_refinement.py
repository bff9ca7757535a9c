"""Refining codes at inference."""

from pathlib import Path

import numpy as np
import pytest

import ustnet_jax as ust
from ustnet_jax.translation.refinement import CodeRefiner
from ustnet_jax.translation.styles import StyleBank

STORED = Path(__file__).parents[1] / "stored"


def test_emphasis_moves_only_faint_styles_and_only_along_the_domain_axis():
    bank = StyleBank(np.zeros((2, 1)), styles=np.array([[0.0, 0.0], [2.0, 0.0]]), domains=np.arange(2))
    refiner = CodeRefiner(None, bank, step_count=0, emphasis=0.1)
    emphasized_styles = refiner.emphasize_styles(np.array([[1.2, 0.5], [0.4, -0.5], [3.0, 0.5]]))
    np.testing.assert_allclose(emphasized_styles, [[2.2, 0.5], [-0.2, -0.5], [3.0, 0.5]])
    np.testing.assert_allclose(refiner.emphasize_styles(emphasized_styles), emphasized_styles)


@pytest.mark.slow
def test_fitted_content_reconstructs_better_whatever_the_batch():
    model = ust.load("demo")
    shapes = [ust.read_shape(STORED / "chair.ply")] * 2
    clouds = np.stack([model.encode_upright_shape(shape).cloud for shape in shapes])
    clouds[1] *= [0.8, 1.1, 0.9]
    codec = model.codec
    refiner = model.refiner._replace(step_count=24)
    codes = refiner.encode(clouds)
    errors = codec.compute_errors(clouds, codec.decode(codes))
    assert (errors < 0.98 * codec.compute_errors(clouds, codec.decode(codec.encode(clouds)))).all()
    single_error = codec.compute_errors(clouds[:1], codec.decode(refiner.encode(clouds[:1])))
    assert single_error[0] == pytest.approx(errors[0], rel=0.02)


def test_run_from_before_refinement_keeps_its_codes():
    refiner = ust.load(STORED / "runs/bilinear").refiner
    assert refiner.step_count == 0
    assert refiner.emphasis == 0
