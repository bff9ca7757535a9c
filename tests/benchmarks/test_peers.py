"""The PyTorch peers compute the same losses, gradients and updates as the package."""

import jax
import numpy as np
import pytest

from benchmarks.inputs import (
    make_deformed_sphere,
    make_random_clouds,
    make_registered_dataset,
    make_training_clouds,
)
from ustnet_jax import autoencoder_config, chamfer_distance, translation_config, varifold_distance
from ustnet_jax.config import apply_overrides
from ustnet_jax.ops.pairwise import find_nearest_fused
from ustnet_jax.training.optimizers import build_muon

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compilation")]

from benchmarks import agreement  # noqa: E402
from benchmarks.peers import chamfer, training, varifold  # noqa: E402
from benchmarks.peers import muon as peer_muon  # noqa: E402

TINY_TRANSLATOR = {
    "pairs": 3,
    "target_points": 30,
    "model.points": 24,
    "model.encoder_widths": (5, 9),
    "model.content": 7,
    "model.style": 6,
    "model.discriminator_widths": (5,),
    "model.patches": 3,
    "model.patch_widths": (6, 8),
    "model.spgan_width": 8,
    "loss.content_kl": 1.0,
}
BILINEAR_SETTINGS = {
    "model.encoder": "basis_points",
    "model.generator": "bilinear",
    "model.encoder_widths": (9, 9),
    "model.patch_widths": (70, 70),  # More than one block, and a skip connection.
    "query_points": 11,
    "loss.density": 1.0,
}
TINY_AUTOENCODER = {
    "latent": 5,
    "spiralnet.widths": (4, 6),
    "surface.anchors": 6,
    "surface.points": 50,
    "surface.hidden": 7,
    "surface.components": 0,
}


@pytest.mark.parametrize(("variants", "tuned"), [("paper", False), ("paper", True), ("paper,spgan", False)])
def test_translator_losses_and_gradients_match_jax(variants, tuned):
    errors = agreement.compute_translator_errors(
        apply_overrides(translation_config(variants), TINY_TRANSLATOR), tuned, "kdtree"
    )
    assert errors == pytest.approx(dict.fromkeys(errors, 0), abs=2e-3)


@pytest.mark.parametrize("tuned", [False, True])
def test_bilinear_losses_and_gradients_match_jax(tuned, monkeypatch):
    # Among thousands of basis points, some have near-ties, which the CPU search may break either way.
    monkeypatch.setattr(
        "ustnet_jax.ops.chamfer.find_nearest",
        lambda *clouds: find_nearest_fused(*jax.lax.stop_gradient(clouds)),
    )
    config = translation_config("", TINY_TRANSLATOR | BILINEAR_SETTINGS)
    errors = agreement.compute_translator_errors(config, tuned, "kdtree")
    assert {"density", "retention", "generator gradient"} <= errors.keys()
    assert errors == pytest.approx(dict.fromkeys(errors, 0), abs=2e-3)


@pytest.mark.parametrize(
    ("variants", "tuned"),
    [("paper,spiralnet", False), ("spiralnet", True), ("pointnet_normals", False), ("surface", False)],
)
def test_autoencoder_loss_and_gradients_match_jax(variants, tuned):
    config = apply_overrides(autoencoder_config(variants), TINY_AUTOENCODER)
    errors = agreement.compute_autoencoder_errors(config, make_registered_dataset(40, 8), tuned)
    assert errors == pytest.approx(dict.fromkeys(errors, 0), abs=2e-3)


@pytest.mark.parametrize("fused", [False, True])
def test_varifold_value_and_gradient_match_jax(fused):
    source = make_deformed_sphere(80, 0)
    target = make_deformed_sphere(50, 1)
    expected_value, expected_gradient = jax.value_and_grad(varifold_distance)(
        source.vertices, source.faces, target.vertices, target.faces, 0.4
    )
    vertices = torch.tensor(source.vertices, requires_grad=True)
    target_triangles = torch.tensor(target.vertices[target.faces])
    peer_distance = varifold.compute_varifold_distance(vertices[source.faces], target_triangles, 0.4, fused)
    peer_distance.backward()
    np.testing.assert_allclose(peer_distance.item(), expected_value, rtol=1e-4)
    np.testing.assert_allclose(vertices.grad, expected_gradient, atol=1e-5)


@pytest.mark.parametrize(
    ("search_method", "max_entries"), [("kdtree", 0), ("broadcast", 0), ("cdist", 999), ("cdist", 50)]
)
def test_chamfer_distance_matches_jax_for_each_search_method(monkeypatch, search_method, max_entries):
    monkeypatch.setattr(chamfer, "MAX_MATRIX_ENTRIES", max_entries)
    x = make_random_clouds(1, 20)
    y = make_random_clouds(1, 13, seed=1)
    actual = chamfer.compute_chamfer_distance(torch.tensor(x), torch.tensor(y), search_method, squared=True)
    np.testing.assert_allclose(actual.item(), chamfer_distance(x[0], y[0]), rtol=1e-5)


@pytest.mark.parametrize("networks", [{}, BILINEAR_SETTINGS], ids=["atlasnet", "bilinear"])
@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_step_updates_every_parameter(optimizer, networks):
    settings = TINY_TRANSLATOR | networks | {"optimizer.name": optimizer, "model.patch_widths": (32, 32)}
    config = translation_config("paper", settings)
    trainer = training.Trainer(config, torch.tensor(make_training_clouds()), False, "cdist")
    initial_weights = {name: weight.clone() for name, weight in trainer.model.named_parameters()}
    trainer.step()
    unchanged_names = [
        name for name, weight in trainer.model.named_parameters() if weight.equal(initial_weights[name])
    ]
    assert not unchanged_names


@pytest.mark.parametrize("shape", [(40, 32), (32, 40, 1), (2, 32, 48)])
def test_muon_update_matches_jax(shape, random):
    gradient = np.float32(random.normal(size=shape))
    weight = torch.nn.Parameter(torch.zeros(shape))
    weight.grad = torch.tensor(gradient)
    peer_muon.Muon([weight], 0.1).step()
    optimizer = build_muon(lambda _: 0.1)
    gradients = {"kernel": gradient.squeeze()}
    updates, _ = jax.jit(optimizer.update)(gradients, optimizer.init(gradients), gradients)
    np.testing.assert_allclose(weight.detach().squeeze(), updates["kernel"], atol=1e-4)
