"""USTNet on registered meshes."""

import dataclasses
import functools
import json
import shutil

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import ustnet_jax as ust
from tests.tiny import format_flags
from ustnet_jax.config import apply_overrides
from ustnet_jax.data.generated import animals
from ustnet_jax.data.loading import open_dataset
from ustnet_jax.geometry.decimation import decimate_mesh
from ustnet_jax.geometry.frames import UP_AXIS_ROTATIONS
from ustnet_jax.geometry.shape import Material, Shape
from ustnet_jax.training.steps import run_step
from ustnet_jax.translation.spiral.alignment import Alignment
from ustnet_jax.translation.spiral.retention import PoseRetention
from ustnet_jax.translation.spiral.task import SpiralTask

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("spiral")]

SETTINGS = {
    "steps": 1000,
    "model.encoder_widths": (12,),
    "classifier.steps": 2,
    "classifier.points": 32,
    "classifier.widths": (8, 8),
}
KEPT_VERTICES, FACES = decimate_mesh(animals.generate_animal(0, "dog"), 300)


def build_animal(seed, species):
    """Return a decimated animal, to train quickly."""
    return Shape(animals.generate_animal(seed, species).vertices[KEPT_VERTICES], FACES)


DOG, HIPPO = build_animal(0, "dog"), build_animal(0, "hippo")


def compute_vertex_error(first, second):
    return np.linalg.norm(first.vertices - second.vertices, axis=1).mean()


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Only the test shapes have counterparts."""
    directory = tmp_path_factory.mktemp("animals")
    for species, first_seed in (("dog", 100), ("hippo", 300)):
        for split, seeds in (("test", range(12)), ("train", range(first_seed, first_seed + 150))):
            for seed in seeds:
                ust.write_shape(directory / split / species / f"{seed}.ply", build_animal(seed, species))
    return directory


@pytest.fixture(scope="module")
def run(directory, tmp_path_factory):
    run = tmp_path_factory.mktemp("runs") / "spiral"
    ust.train(apply_overrides(ust.translation_config("spiral"), SETTINGS | {"data": directory}), run)
    return run


@pytest.fixture(scope="module")
def model(run):
    return ust.load(run)


def test_translation_changes_species_and_preserves_pose(run):
    scores = ust.evaluate(run, paired=True)["mean"]
    truth_distances = {name: row["truth"] for name, row in scores.items()}
    assert (
        truth_distances["edit --to"]
        < 0.85 * truth_distances["mean difference"]
        < 0.3 * truth_distances["do nothing"]
    )
    assert truth_distances["sampling floor"] == 0


def test_translation_is_close_to_ground_truth(model):
    for raw in (False, True):
        assert compute_vertex_error(
            model.translate(DOG, to="hippo", raw=raw), HIPPO
        ) < 0.2 * compute_vertex_error(DOG, HIPPO)
    reference_result = model.translate(DOG, like=build_animal(1, "hippo"))
    assert compute_vertex_error(reference_result, HIPPO) < 0.5 * compute_vertex_error(
        reference_result, build_animal(1, "hippo")
    )


def test_results_preserve_input_frame_faces_uvs_and_materials(model, random):
    def transform_vertices(vertices):
        return 1000 * vertices @ UP_AXIS_ROTATIONS["z"] + [5e6, -3e6, 40]

    faces = DOG.faces[::-1]
    appearance = {"uvs": random.random((len(faces), 3, 2)), "face_materials": np.zeros(len(faces), int)}
    dog = Shape(transform_vertices(DOG.vertices), faces, materials=(Material("fur"),), **appearance)
    translate = functools.partial(model.translate, to="hippo")
    for method in (translate, functools.partial(translate, raw=True), model.reconstruct):
        result = method(dog, up="z")
        np.testing.assert_allclose(
            result.vertices, transform_vertices(method(DOG).vertices), rtol=0, atol=0.05
        )
        assert np.array_equal(result.faces, faces)
        assert np.array_equal(result.uvs, dog.uvs)
        assert result.materials == dog.materials


def test_decode_interpolate_and_sample_return_consistent_shapes(model):
    decoded_shape, reconstruction = model.decode(*model.encode(DOG)), model.reconstruct(DOG)
    assert np.array_equal(decoded_shape.faces, DOG.faces)
    assert np.corrcoef(*((s.vertices - s.vertices.mean(0)).ravel() for s in (decoded_shape, reconstruction)))[
        0, 1
    ] == pytest.approx(1)
    first_frame, _, last_frame = model.interpolate(DOG, to="hippo", frames=3)
    assert compute_vertex_error(first_frame, DOG) == 0
    assert compute_vertex_error(last_frame, model.translate(DOG, to="hippo")) < 1e-6
    assert [len(shape.vertices) for shape in model.sample(DOG, "hippo", 3)] == [len(DOG.vertices)] * 3
    for raw in (False, True):
        cloud = model.translate(DOG, to="hippo", raw=raw, points=77)
        assert cloud.vertices.shape == (77, 3)
        assert not cloud.is_mesh


def test_wrong_up_axis_raises_unfamiliar_shape_warning(model):
    with pytest.warns(ust.UnfamiliarShapeWarning, match="up axis"):
        model.translate(DOG, to="hippo", up="z")


def test_topology_mismatch_is_reported_and_other_files_are_translated(run, ustnet, tmp_path):
    order = np.roll(np.arange(len(DOG.vertices)), 1)
    shapes = {
        "cut": Shape(DOG.vertices, DOG.faces[1:]),
        "cloud": Shape(DOG.vertices),
        "shuffled": Shape(DOG.vertices[order], np.argsort(order)[DOG.faces]),
        "dog": DOG,
    }
    paths = [tmp_path / f"{name}.ply" for name in shapes]
    for path, shape in zip(paths, shapes.values(), strict=True):
        ust.write_shape(path, shape)
    output_flags = ("--out", tmp_path / "out", "--format", "npy")
    status, _, messages = ustnet("translate", run, *paths, "--to", "hippo", *output_flags)
    assert status == 1
    causes = (f"has {len(DOG.faces) - 1:,} faces", "is a point cloud", "joins its vertices differently")
    for path, cause, message in zip(paths[:3], causes, messages[:3], strict=True):
        assert f"{path}: the shape {cause}" in message
    assert compute_vertex_error(Shape(np.load(tmp_path / "out/dog.npy")), HIPPO) < 0.2 * compute_vertex_error(
        DOG, HIPPO
    )
    status, _, messages = ustnet("translate", run, paths[3], "--like", paths[1], *output_flags)
    assert status == 1
    assert "the reference shape is a point cloud" in messages[0]


def test_training_resumes(directory, run, ustnet, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    settings = format_flags(SETTINGS | {"data": directory, "steps": 1002})
    status, _, messages = ustnet("train", "--config=:spiral", *settings, "--workdir", copy)
    assert status == 0
    assert "resuming from step 1000" in messages
    previous_record, last_record = map(json.loads, (copy / "metrics.jsonl").read_text().splitlines()[-2:])
    assert last_record["step"] == 1002
    assert last_record["validation_error"] == pytest.approx(previous_record["validation_error"], rel=0.05)


@pytest.mark.parametrize(
    "setting",
    [
        "mirror=x",
        "stretch=0.1",
        "loss.strays=1",
        "model.precision=bfloat16",
        "model.encoder_widths=4,4,4,4,4",
    ],
)
def test_point_cloud_settings_are_rejected(setting, ustnet, tmp_path):
    status, _, messages = ustnet(
        "train", "--config=:spiral", f"--config.{setting}", "--workdir", tmp_path / "run"
    )
    assert status == 1
    assert f"--config.{setting.partition('=')[0]}" in messages[0]


def test_training_step_traces_at_paper_size(model):
    task = SpiralTask(ust.translation_config("paper,spiral"), model.run.load_dataset())
    key = jax.random.key(0)
    state = jax.eval_shape(task.init, key)
    losses = jax.eval_shape(functools.partial(run_step, task), state, task.data, key, 0)[1]
    assert {"reconstruction", "retention", "latent_consistency", "confusion"} <= losses.keys()
    assert state.model["network"]["params"]["content_encoder"]["head"]["kernel"].shape[1] == 1024


def test_pose_retention_prefers_equal_rotation_to_equal_displacement(model):
    template = model.codec.template
    means, weights = template.alignment
    centres = (weights @ means)[:, None]
    dog, hippo = (means - centres) @ Rotation.from_rotvec([0.3, 0, 0]).as_matrix() + centres
    rotated_loss, displaced_loss = (
        PoseRetention(template)(result[None], dog[None], np.array([0]), np.array([1]))
        for result in (hippo, dog - means[0] + means[1])
    )
    assert rotated_loss < 0.3 * displaced_loss


def test_domain_means_are_centered_if_files_have_no_common_frame(directory, random):
    dataset = open_dataset(directory, registered=True)
    placement = dataset.placement
    centres = placement.centres + 100 * random.normal(size=placement.centres.shape)
    shared_frame_alignment = Alignment.from_dataset(dataset)
    separate_frame_alignment = Alignment.from_dataset(
        dataclasses.replace(dataset, placement=dataclasses.replace(placement, centres=centres))
    )
    gaps = [
        np.ptp(alignment.weights @ alignment.means, axis=0).max()
        for alignment in (shared_frame_alignment, separate_frame_alignment)
    ]
    assert gaps[0] > 0.01 > 1e-5 > gaps[1]
