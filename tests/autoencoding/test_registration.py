"""End-to-end registration of scans of an unseen face, with a briefly trained locator."""

import numpy as np
import pytest
import trimesh

import ustnet_jax as ust
from tests.autoencoding.miniatures import TINY_AUTOENCODER
from ustnet_jax.autoencoding.simulation import CONDITIONS, simulate_scan
from ustnet_jax.data.generated import faces

pytestmark = pytest.mark.slow

FACE = faces.generate_face(999, "stranger")  # in metres


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("masks")
    for seed in range(100):
        ust.write_shape(directory / "masks" / f"{seed}.ply", faces.generate_face(seed, f"person {seed}"))
    changes = {"data": directory / "masks", "steps": 300, "log_every": 100, "surface.locator_steps": 300}
    ust.train(ust.autoencoder_config(changes=TINY_AUTOENCODER | changes), directory / "run")
    return directory / "run"


@pytest.fixture(scope="module")
def model(run_directory):
    return ust.load(run_directory)


def compute_mean_distance(shape, vertices):
    return np.linalg.norm(shape.vertices - vertices, axis=1).mean()


@pytest.mark.parametrize(
    ("condition", "units", "offset"), [("raw", 1, 0), ("turned", 1000, 5e6), ("turned", 39.37, 0)]
)
def test_scan_is_registered_in_any_pose_and_units(model, condition, units, offset):
    scan, expected = simulate_scan(FACE, CONDITIONS[condition], 0)
    actual = model.reconstruct(scan.vertices * units + offset)
    assert compute_mean_distance(actual, expected.vertices * units + offset) < 0.0015 * units


def test_encode_registers_the_scan_first(model):
    scan = simulate_scan(FACE, CONDITIONS["turned"], 1)[0]
    mean_error = compute_mean_distance(model.decode(np.zeros(8)), FACE.vertices)
    assert compute_mean_distance(model.decode(model.encode(scan)), FACE.vertices) < mean_error


def test_command_reports_each_fit_and_writes_a_failed_one_only_with_force(ustnet, run_directory, tmp_path):
    scan, _ = simulate_scan(FACE, CONDITIONS["partial"], 2)
    ring = trimesh.creation.torus(0.07, 0.02)
    red = np.tile(np.uint8([200, 0, 0, 255]), (len(scan.vertices), 1))
    ust.write_shape(tmp_path / "scan.ply", ust.Shape(scan.vertices, colors=red))
    ust.write_shape(tmp_path / "ring.ply", ust.Shape(ring.vertices, ring.faces))
    command = (
        "reconstruct",
        run_directory,
        tmp_path / "ring.ply",
        tmp_path / "scan.ply",
        "--out",
        tmp_path / "out",
    )
    status, stdout, (message,) = ustnet(*command)
    assert status == 1
    assert "could not be registered" in message
    assert "--force" in message
    assert "fit error" in stdout
    assert "of the template covered" in stdout
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["scan.ply"]
    assert (ust.read_shape(tmp_path / "out/scan.ply").colors == red[0]).all()
    assert ustnet(*command, "--force")[0] == 0
    assert (tmp_path / "out/ring.ply").exists()
