import json
import re
import shutil

import numpy as np
import pytest

import ustnet_jax as ust
from tests.autoencoding.miniatures import TINY_AUTOENCODER, build_grid_mesh
from ustnet_jax.data.generated import ellipses
from ustnet_jax.errors import UnfamiliarShapeWarning
from ustnet_jax.geometry.frames import UP_AXIS_ROTATIONS
from ustnet_jax.geometry.remeshing import decimate_template, shuffle_vertices
from ustnet_jax.geometry.sampling import sample_points

UNSEEN_MESH = ellipses.generate_ellipsoid(1003, "ellipsoid")
REFERENCE_MESH = ellipses.generate_ellipsoid(1004, "ellipsoid")

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("four_networks")]


@pytest.fixture(scope="module")
def surface_model(benchmark_directory):
    return ust.load(benchmark_directory / "surface")


def compute_l1_error(shape, vertices):
    return np.abs(shape.vertices - vertices).mean()


def test_reconstruct_command_registers_a_partial_cloud(ustnet, benchmark_directory, tmp_path, random):
    points = sample_points(UNSEEN_MESH, 9000)
    np.save(tmp_path / "scan.npy", points[(points[:, 1] > 0) | (random.random(9000) < 0.2)])
    options = (
        "reconstruct",
        benchmark_directory / "surface",
        tmp_path / "scan.npy",
        "--out",
        tmp_path / "out",
    )
    status, _, messages = ustnet(*options)
    assert status == 0
    assert messages == []
    result = ust.read_shape(tmp_path / "out" / "scan.ply")
    np.testing.assert_array_equal(result.faces, UNSEEN_MESH.faces)
    assert compute_l1_error(result, UNSEEN_MESH.vertices) < 0.025
    assert ustnet(*options, "--format=npy")[0] == 0
    assert compute_l1_error(result, np.load(tmp_path / "out" / "scan.npy")) < 1e-6


@pytest.mark.parametrize(("scale", "offset", "up"), [(1000, 5e6, "y"), (1, 30, "y"), (1, 0, "z")])
def test_reconstruction_keeps_input_position_units_and_up_axis(surface_model, scale, offset, up):
    transformed_vertices = UNSEEN_MESH.vertices @ UP_AXIS_ROTATIONS[up] * scale + offset
    actual = surface_model.reconstruct(ust.Shape(transformed_vertices, UNSEEN_MESH.faces), up=up)
    assert compute_l1_error(actual, transformed_vertices) < 0.025 * scale


def test_out_of_distribution_shape_gives_a_warning(surface_model):
    spike = build_grid_mesh(9, bump=2)
    with pytest.warns(UnfamiliarShapeWarning, match="up axis"):
        surface_model.reconstruct(ust.Shape(spike.vertices * 1.3, spike.faces), raw=True)


def test_spiralnet_rejects_other_connectivity_and_processes_remaining_files(
    ustnet, benchmark_directory, tmp_path
):
    ust.write_shape(tmp_path / "a.obj", shuffle_vertices(UNSEEN_MESH)(UNSEEN_MESH.vertices))
    ust.write_shape(tmp_path / "b.obj", UNSEEN_MESH)
    files = (tmp_path / "a.obj", tmp_path / "b.obj")
    status, _, (line,) = ustnet(
        "reconstruct", benchmark_directory / "spiralnet", *files, "--out", tmp_path / "out"
    )
    assert status == 1
    assert f"{files[0]}: the shape joins its vertices differently" in line
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["b.obj"]


def test_pointnet_is_permutation_invariant_and_needs_a_mesh_only_for_normals(benchmark_directory):
    model = ust.load(benchmark_directory / "pointnet")
    np.testing.assert_allclose(model.encode(UNSEEN_MESH.vertices[::-1]), model.encode(UNSEEN_MESH), atol=1e-5)
    with pytest.raises(ust.UserError, match="needs a mesh"):
        ust.load(benchmark_directory / "pointnet_normals").reconstruct(UNSEEN_MESH.vertices)


def test_interpolation_ends_at_reference_shape_or_domain_mean(
    ustnet, benchmark_directory, surface_model, tmp_path
):
    ust.write_shape(tmp_path / "a.ply", UNSEEN_MESH)
    ust.write_shape(tmp_path / "b.ply", REFERENCE_MESH)
    options = (tmp_path / "a.ply", "--like", tmp_path / "b.ply", "--frames=3", "--out", tmp_path / "out")
    assert ustnet("interpolate", benchmark_directory / "surface", *options)[0] == 0
    for index, expected in enumerate(np.linspace(UNSEEN_MESH.vertices, REFERENCE_MESH.vertices, 3)):
        assert compute_l1_error(ust.read_shape(tmp_path / "out" / f"a_{index:03d}.ply"), expected) < 0.025
    assert (tmp_path / "out" / "a_style.gif").exists()
    domain_mean = surface_model.interpolate(UNSEEN_MESH, to="ellipsoid", frames=2)[1]
    assert compute_l1_error(domain_mean, surface_model.decode(np.zeros(8)).vertices) < 0.03


def test_translator_options_are_rejected(ustnet, benchmark_directory, tmp_path):
    run = benchmark_directory / "surface"
    for command in (
        ("translate", run, "a.ply", "--to=ellipsoid", "--out", tmp_path),
        ("reconstruct", run, "a.ply", "--points=9", "--out", tmp_path),
        ("evaluate", run, "--paired"),
    ):
        status, _, (line,) = ustnet(*command)
        assert status == 1
        assert "is an auto-encoder" in line


def test_evaluate_prints_the_baselines_of_a_moved_run(ustnet, benchmark_directory, tmp_path):
    run = shutil.copytree(benchmark_directory / "surface", tmp_path / "moved")
    status, stdout, _ = ustnet("evaluate", run)
    assert status == 0
    row_names = [line.split()[0] for line in stdout.splitlines() if re.match(r"  \w", line)]
    assert row_names == ["mean", "pca", "surface"]
    scores = json.loads((run / "evaluation.json").read_text())["scores"]
    for metric in ("vertex_l1", "surface", "varifold"):
        assert scores["pca"][metric] < scores["surface"][metric] < scores["mean"][metric] / 3


def test_varifold_loss_trains_on_unregistered_meshes(tmp_path, random):
    for index, height in enumerate(np.linspace(0, 0.8, 16)):
        mesh = build_grid_mesh(12 + index, height)
        ust.write_shape(tmp_path / "scans" / f"{index}.stl", decimate_template(mesh)(mesh.vertices))
    ust.write_shape(tmp_path / "template.obj", build_grid_mesh(12, 0.4))
    paths = {"data": tmp_path / "scans", "template": tmp_path / "template.obj"}
    settings = TINY_AUTOENCODER | paths | {"steps": 150, "log_every": 50, "batch": 4, "latent": 24}
    ust.train(ust.autoencoder_config("varifold", settings), tmp_path / "run")
    scores = ust.evaluate(tmp_path / "run")["scores"]
    assert scores["surface"]["surface"] < scores["mean"]["surface"] / 2
    reconstruction = ust.load(tmp_path / "run").reconstruct(build_grid_mesh(30, 0.7))
    expected_height = build_grid_mesh(12, 0.7).vertices[:, 2].max()
    assert reconstruction.vertices[:, 2].max() == pytest.approx(expected_height, abs=0.1)
