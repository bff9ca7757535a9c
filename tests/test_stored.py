"""Datasets and runs which every later release must open. Never remake these files.

The runs `parts`, `registrar` and `bilinear` are of format 2, and the rest of format 1.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree

import ustnet_jax as ust
from tests.tiny import format_flags
from ustnet_jax.config import flatten_config
from ustnet_jax.data.dataset import load_dataset
from ustnet_jax.training.checkpoints import list_saved_steps
from ustnet_jax.training.run_directory import open_run
from ustnet_jax.translation.config import DEFAULTS, FORMER_DEFAULTS

STORED = Path(__file__).parent / "stored"
TRANSLATORS = ("atlasnet", "spgan")
AUTOENCODERS = ("spiralnet", "pointnet", "pointnet_normals", "surface", "varifold")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def short_editor_training(monkeypatch, quick_compilation):
    """Shorten the retraining of the editor, whose quality does not matter for the undertrained runs."""
    monkeypatch.setitem(DEFAULTS, "editor_steps", 2)


def get_current_settings(run):
    """Return the run's settings, without those that have been removed from the package."""
    removed_names = FORMER_DEFAULTS.keys() - flatten_config(DEFAULTS).keys()
    return {name: value for name, value in run.settings.items() if name not in removed_names}


def test_stored_datasets_load_with_all_arrays():
    cloud_dataset, registered_dataset = (
        load_dataset(STORED / f"{name}.npz") for name in ("clouds", "registered")
    )
    assert cloud_dataset.points.shape == (20, 800, 3)
    assert cloud_dataset.domain_names == ["armchair", "armless"]
    assert registered_dataset.meshes.vertices.shape == (14, 256, 3)
    assert len(load_dataset(STORED / "runs/varifold/data.npz").scans.areas) == 14


@pytest.mark.parametrize("name", TRANSLATORS + AUTOENCODERS)
def test_stored_run_matches_recorded_reconstruction(name, short_editor_training):
    shape = ust.read_shape(STORED / ("chair.ply" if name in TRANSLATORS else "ellipsoid.ply"))
    settings = {} if name in TRANSLATORS else {"raw": True}
    actual = ust.load(STORED / "runs" / name).reconstruct(shape, **settings).vertices[:100]
    np.testing.assert_allclose(actual, np.load(STORED / "reconstructions.npz")[name], atol=2e-3)


def test_stored_bilinear_run_reconstructs_the_recorded_points():
    actual = ust.load(STORED / "runs/bilinear").reconstruct(ust.read_shape(STORED / "chair.ply")).vertices
    np.testing.assert_allclose(actual[:100], np.load(STORED / "bilinear_reconstruction.npy"), atol=2e-3)


def test_stored_spiral_run_matches_recorded_translation():
    actual = ust.load(STORED / "runs/spiral").translate(ust.read_shape(STORED / "dog.ply"), to="hippo")
    np.testing.assert_allclose(actual.vertices, np.load(STORED / "hippo.npy"), atol=1e-3)


def sample_surface_points(shape, count=40_000):
    return trimesh.sample.sample_surface(
        trimesh.Trimesh(shape.vertices, shape.faces, process=False), count, seed=0
    )[0]


def find_points_off_surface(shape, other, tolerance=0.02):
    """Return the samples of `shape` that are farther than `tolerance`, in metres, from `other`."""
    points = sample_surface_points(shape)
    return points[KDTree(sample_surface_points(other)).query(points)[0] > tolerance]


@pytest.fixture(scope="module")
def arms():
    """A run that has really learned arms, and one chair with them and without. Its seat is 0.45 high."""
    chairs = (ust.read_shape(STORED / f"wooden_{name}.ply") for name in ("armchair", "armless"))
    return ust.load(STORED / "runs/arms"), *chairs


@pytest.mark.slow
@pytest.mark.xdist_group("arms")
def test_stored_run_removes_arms_and_preserves_body(arms):
    model, armchair, armless = arms
    result = model.translate(armchair, to="armless")
    assert len(find_points_off_surface(armchair, armless)) > 3000
    assert len(find_points_off_surface(result, armless)) < 100
    assert len(find_points_off_surface(armless, result)) < 100


@pytest.mark.slow
@pytest.mark.xdist_group("arms")
def test_stored_run_adds_both_arms_and_preserves_body(arms):
    model, _, armless = arms
    result = model.translate(armless, to="armchair")
    assert KDTree(result.vertices).query(armless.vertices)[0].max() < 1e-6
    assert len(find_points_off_surface(armless, result)) == 0
    x, y, z = find_points_off_surface(result, armless).T
    assert min((x > 0.2).sum(), (x < -0.2).sum()) > 700
    assert np.mean((abs(x) > 0.15) & (y > 0.35) & (y < 0.8)) > 0.98
    assert np.ptp(z) > 0.25


def test_stored_generator_adds_and_removes_arms(arms):
    model, armchair, armless = arms

    def get_arm_fraction(shape, to):
        x, y, z = model.translate(shape, to=to, raw=True).vertices.T
        return np.mean((abs(x) > 0.2) & (y > 0.55) & (z > -0.1))

    assert get_arm_fraction(armless, "armchair") > 0.03
    assert get_arm_fraction(armchair, "armless") < 0.005


@pytest.mark.slow
@pytest.mark.parametrize("name", TRANSLATORS)
def test_undertrained_stored_editor_loads(name, short_editor_training):
    model = ust.load(STORED / "runs" / name)
    chair = ust.read_shape(STORED / "chair.ply")
    assert all(model.translate(chair, to=domain, force=True).is_mesh for domain in model.domains)


@pytest.mark.parametrize(
    ("name", "factory_name"),
    [
        ("spiral", "translation_config"),
        ("spiralnet", "autoencoder_config"),
    ],
)
def test_stored_run_resumes(name, factory_name, tmp_path, short_editor_training):
    run = open_run(shutil.copytree(STORED / "runs" / name, tmp_path / name))
    changes = {"data": run.directory / "data.npz", "steps": run.settings["steps"] + 2}
    ust.train(getattr(ust, factory_name)("", get_current_settings(run) | changes), run.directory)
    assert list_saved_steps(run.directory / "checkpoints") == [changes["steps"] - 2, changes["steps"]]


def test_original_command_resumes_stored_run_with_stored_optimizer(ustnet, tmp_path, short_editor_training):
    directory = shutil.copytree(STORED / "runs/atlasnet", tmp_path / "run")
    stored_settings = get_current_settings(open_run(directory))
    requested_settings = {
        name: value for name, value in stored_settings.items() if not name.startswith("optimizer.")
    }
    for steps in (stored_settings["steps"] + 1, stored_settings["steps"] + 2):
        options = format_flags(requested_settings | {"data": directory / "data.npz", "steps": steps})
        status, _, messages = ustnet("train", "--workdir", directory, *options)
        assert status == 0
        assert f"resuming from step {steps - 1}" in messages
        assert "optimizer.learning_rate=0.004, optimizer.name=adam" in messages[0]
    status, _, messages = ustnet(
        "train", "--workdir", directory, *options, "--config.optimizer.learning_rate=0.01"
    )
    assert status == 1
    assert "learning_rate was 0.004, now 0.01" in messages[-1]


def test_stored_editor_adds_donor_parts_without_dataset(tmp_path):
    directory = shutil.copytree(STORED / "runs/parts", tmp_path / "run")
    dataset = load_dataset(directory / "data.npz")
    assert dataset.has_mesh(np.arange(60)).all()
    assert dataset.get_shape(0).is_mesh
    (directory / "data.npz").unlink()
    armless = ust.read_shape(STORED / "wooden_armless.ply")
    rotated_chair = ust.Shape(armless.vertices[:, ::-1] * [1, 1, -1], armless.faces)
    z, y, x = find_points_off_surface(
        ust.load(directory).translate(rotated_chair, to="armchair"), rotated_chair
    ).T
    assert min((x > 0.15).sum(), (x < -0.15).sum()) > 700
    assert np.mean((abs(x) > 0.15) & (y > 0.35) & (y < 0.8)) > 0.98
    assert np.ptp(z) > 0.25


def test_a_stored_registrar_keeps_its_decoder_and_locator():
    model = ust.load(STORED / "runs/registrar")
    shape = ust.read_shape(STORED / "ellipsoid.ply")
    raw_vertices = model.reconstruct(shape, raw=True).vertices
    np.testing.assert_allclose(raw_vertices, np.load(STORED / "registrar_raw.npy"), atol=2e-3)
    scan = sample_surface_points(shape)[:, ::-1] * [40, 40, -40] + 7
    actual = model.reconstruct(ust.Shape(scan)).vertices
    assert KDTree(scan).query(actual)[0].mean() < 0.01 * np.ptp(scan, axis=0).max()
