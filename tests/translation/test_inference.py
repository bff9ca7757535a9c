"""The Python API of a small model that is trained to convergence."""

import json
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
import trimesh

import ustnet_jax as ust
from ustnet_jax.data.generated import COLLECTIONS
from ustnet_jax.geometry.frames import UP_AXIS_ROTATIONS
from ustnet_jax.geometry.proximity import compute_nearest_distances
from ustnet_jax.geometry.sampling import sample_points
from ustnet_jax.models.ustnet import Codes
from ustnet_jax.ops.chamfer import chamfer_distance

pytestmark = pytest.mark.xdist_group("trained")

ARMLESS, ARMCHAIR = (COLLECTIONS["chairs"].make(1000, domain) for domain in ("armless", "armchair"))


@pytest.fixture(scope="module")
def model(trained_run):
    return ust.load(trained_run)


@pytest.fixture(scope="module")
def evaluation(trained_run, tmp_path_factory):
    directory = shutil.copytree(trained_run, tmp_path_factory.mktemp("evaluated") / "run")
    return directory, ust.evaluate(directory)


def test_evaluation_scores_beat_the_baselines_and_are_written(evaluation):
    directory, scores = evaluation
    mean = scores["mean"]
    assert mean["raw --to"]["accuracy"] >= 80 > 20 >= mean["do nothing"]["accuracy"]
    assert mean["edit --to"]["accuracy"] >= 60
    assert mean["sampling floor"]["input_to_output"] < mean["edit --to"]["input_to_output"]
    assert mean["edit --to"]["input_to_output"] < mean["raw --to"]["input_to_output"]
    assert mean["raw --to"]["input_to_output"] < mean["copy the reference"]["input_to_output"]
    assert scores["linear_probe_accuracy"]["style"] >= 80
    assert "not squared" in scores["distances"]
    assert json.loads((directory / "evaluation.json").read_text()) == scores
    assert all((directory / name).stat().st_size > 10_000 for name in scores["pictures"])


@pytest.mark.parametrize("raw", [False, True])
def test_output_preserves_input_position_scale_and_up_axis(model, raw):
    def transform_points(points):
        return 1000 * points @ UP_AXIS_ROTATIONS["z"] + [500_000, 6_000_000, -70]

    original_result = model.translate(ARMLESS, to="armchair", raw=raw)
    transformed_result = model.translate(
        ust.Shape(transform_points(ARMLESS.vertices), ARMLESS.faces), "armchair", up="z", raw=raw
    )
    assert (
        compute_nearest_distances(
            transform_points(original_result.vertices), transformed_result.vertices
        ).max()
        < 1
    )


def test_a_moved_run_gives_the_same_translation_in_a_new_process(model, run_copy, tmp_path):
    moved_directory = run_copy.rename(tmp_path / "moved elsewhere")
    (moved_directory / "data.npz").unlink()
    ust.write_shape(tmp_path / "chair.obj", ARMLESS)
    command = ["translate", moved_directory.name, "chair.obj", "--to", "armchair", "--out", "out"]
    subprocess.run([sys.executable, "-m", "ustnet_jax.main", *command], cwd=tmp_path, check=True)
    expected = model.translate(ARMLESS, to="armchair")
    np.testing.assert_array_equal(ust.read_shape(tmp_path / "out/chair.obj").vertices, expected.vertices)


def test_arrays_and_trimesh_objects_are_accepted_as_shapes(model):
    expected = model.encode(ARMLESS)
    np.testing.assert_array_equal(
        model.encode(trimesh.Trimesh(ARMLESS.vertices, ARMLESS.faces, process=False)).content,
        expected.content,
    )
    content, style = model.encode(sample_points(ARMLESS, 5000))
    assert np.linalg.norm(content - expected.content) < 0.3 * np.linalg.norm(content)
    assert model.decode(content, style, points=77).vertices.shape == (77, 3)


def test_a_shape_gives_the_same_result_alone_and_in_a_batch(model):
    codec = model.codec
    clouds = model.run.load_dataset().points[:11]
    batch_outputs = codec.decode(codec.encode(clouds))
    np.testing.assert_allclose(codec.decode(codec.encode(clouds[9:10]))[0], batch_outputs[9], atol=1e-4)


def test_evaluation_mode_error_matches_training_mode_in_every_domain(model):
    codec = model.codec
    dataset = model.run.load_dataset()
    rows, domains = dataset.select_labeled_rows("train", 16)
    clouds, prior = (
        jax.numpy.array(dataset.points[rows, : codec.training_point_count]),
        codec.network.generator.random_prior(jax.random.key(0)),
    )

    def compute_domain_errors(train):
        outputs, _ = codec.network.apply(codec.variables, clouds, prior, train, mutable="batch_stats")
        return np.bincount(
            domains, jax.vmap(lambda a, b: chamfer_distance(a, b, squared=False))(outputs, clouds)
        )

    np.testing.assert_allclose(compute_domain_errors(False), compute_domain_errors(True), rtol=0.1)


def test_wrong_up_axis_raises_unfamiliar_shape_warning(model, recwarn):
    model.reconstruct(ARMLESS)
    assert not recwarn
    with pytest.warns(ust.UnfamiliarShapeWarning, match="up axis"):
        model.reconstruct(ARMLESS, up="x")


def test_raw_interpolation_runs_from_the_reconstruction_to_the_translation(model):
    first_frame, middle_frame, last_frame = model.interpolate(ARMLESS, like=ARMCHAIR, frames=3, raw=True)
    np.testing.assert_allclose(first_frame.vertices, model.reconstruct(ARMLESS).vertices, atol=1e-4)
    np.testing.assert_allclose(
        last_frame.vertices, model.translate(ARMLESS, like=ARMCHAIR, raw=True).vertices, atol=1e-4
    )
    assert (
        0
        < np.abs(middle_frame.vertices - first_frame.vertices).mean()
        < np.abs(last_frame.vertices - first_frame.vertices).mean()
    )


@pytest.mark.parametrize("raw", [False, True])
def test_sampled_translations_are_distinct(model, raw):
    assert len({sample.vertices.tobytes() for sample in model.sample(ARMLESS, "armchair", 3, raw=raw)}) == 3


def test_the_patch_mesh_lies_on_the_generators_cloud(model):
    mesh, cloud = model.reconstruct(ARMLESS, mesh=True), model.reconstruct(ARMLESS, points=20_000)
    assert len(np.unique(mesh.faces)) == len(mesh.vertices)
    assert compute_nearest_distances(cloud.vertices, sample_points(mesh, 1000)).mean() < 0.01 * np.ptp(
        cloud.vertices
    )


def test_new_point_counts_cause_no_recompilation(model, caplog):
    model.translate(sample_points(ARMCHAIR, 3000), "armless")
    with jax.log_compiles():
        model.translate(sample_points(ARMCHAIR, 7001), "armless")
        model.reconstruct(sample_points(ARMCHAIR, 1234), points=4321)
    assert "Compiling" not in caplog.text


def test_invalid_arguments_raise_user_error(model):
    with pytest.raises(ust.UserError, match="unknown domain sofa; this model knows armchair, armless"):
        model.translate(ARMLESS, to="sofa")
    with pytest.raises(ust.UserError, match="either"):
        model.translate(ARMLESS)
    with pytest.raises(ust.UserError, match="shapes"):
        model.decode(*Codes(np.zeros(3), np.zeros(3)))
