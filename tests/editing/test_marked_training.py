"""Training an editor from marked shapes, through the command line."""

import numpy as np
import pytest
from scipy.spatial import KDTree

import ustnet_jax as ust
from tests.editing.generated_tasks import TASKS
from tests.tiny import TINY, format_flags
from ustnet_jax.editing.storage import EDITOR_FILE
from ustnet_jax.formats.names import select_named_faces
from ustnet_jax.geometry.sampling import sample_points

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

FLAGS = format_flags(TINY | {"editor_steps": 800, "model.encoder": "pointnet"})
HELD_OUT_SEEDS = range(900, 905)


def write_shapes(directory, collection, domain, seeds, is_marked=False):
    for seed in seeds:
        shape = collection.make(seed, domain)
        ust.write_shape(
            directory / f"{seed:03}.obj", shape if is_marked else ust.Shape(shape.vertices, shape.faces)
        )


def count_correct_removals(model, collection, target):
    """Count the held-out shapes from which nearly all of the part, and little else, is removed."""
    correct_count = 0
    for seed in HELD_OUT_SEEDS:
        shape = collection.make(seed, collection.domains[1])
        edit = model.edit(ust.Shape(shape.vertices, shape.faces), to=target, up="y", front="z")
        if edit.status != "edited":
            continue
        part_points = sample_points(shape.keep_faces(select_named_faces(shape, collection.part)), 10_000)
        removed_points = sample_points(edit.removed, 10_000)
        tolerance = 0.02 * np.linalg.norm(np.ptp(shape.vertices, axis=0))
        recall = np.mean(KDTree(removed_points).query(part_points)[0] < tolerance)
        precision = np.mean(KDTree(part_points).query(removed_points)[0] < tolerance)
        correct_count += min(recall, precision) > 0.9
    return correct_count


def test_marks_relearn_only_the_editor_and_wrong_labels_are_named(ustnet, tmp_path):
    cars = TASKS["cars"]
    write_shapes(tmp_path / "data/train/plain", cars, "plain", range(20))
    write_shapes(tmp_path / "data/train/plain", cars, "rack", [77])
    write_shapes(tmp_path / "data/train/rack", cars, "rack", range(100, 120))
    write_shapes(tmp_path / "data/train/rack", cars, "plain", [177])
    run_directory = tmp_path / "run"
    assert ustnet("train", "--workdir", run_directory, f"--config.data={tmp_path / 'data'}", *FLAGS)[0] == 0
    checkpoint_times = {path: path.stat().st_mtime_ns for path in run_directory.glob("checkpoints/*/*")}

    write_shapes(tmp_path / "data/train/rack", cars, "rack", [100], is_marked=True)
    status, _, messages = ustnet("train", "--workdir", run_directory, "--config.part=rack")
    assert status == 0
    assert "marked shapes, with the part rack: 1 of rack" in messages
    assert "warning: these shapes of plain look like rack: 077" in messages
    assert "warning: these shapes of rack look like plain: 177" in messages
    assert {
        path: path.stat().st_mtime_ns for path in run_directory.glob("checkpoints/*/*")
    } == checkpoint_times
    model = ust.load(run_directory)
    assert model.config.part == "rack"
    assert count_correct_removals(model, cars, "plain") >= 4

    editor_time = (run_directory / EDITOR_FILE).stat().st_mtime_ns
    assert ustnet("train", "--workdir", run_directory, "--config.part=rack")[0] == 0
    assert (run_directory / EDITOR_FILE).stat().st_mtime_ns == editor_time


@pytest.mark.parametrize("name", ["figures", "lamps"])
def test_one_directory_with_marks_is_a_training_set(ustnet, tmp_path, name):
    collection = TASKS[name]
    write_shapes(tmp_path / "data", collection, collection.domains[1], range(3), is_marked=True)
    write_shapes(tmp_path / "data", collection, collection.domains[1], range(3, 20))
    command = ("train", "--workdir", tmp_path / "run", f"--config.data={tmp_path / 'data'}", *FLAGS)
    assert ustnet(*command, f"--config.part={collection.part}")[0] == 0
    model = ust.load(tmp_path / "run")
    assert model.domains == [f"with_{collection.part}", f"without_{collection.part}"]
    assert count_correct_removals(model, collection, model.domains[1]) >= 4
    bare_shapes = [collection.make(seed, collection.domains[0]) for seed in HELD_OUT_SEEDS]
    statuses = [model.edit(shape, to=model.domains[0], up="y", front="z").status for shape in bare_shapes]
    assert statuses.count("edited") >= 4
    assert ustnet(*command)[0] == 0
