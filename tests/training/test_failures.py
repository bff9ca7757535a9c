"""Recovery of a run directory from signals, damage and conflicting settings, through the command line."""

import json
import shutil
import signal
import subprocess
import sys
import time
from unittest import mock

import jax
import numpy as np
import pytest

from tests.tiny import TINY, format_flags
from ustnet_jax.training import checkpoints
from ustnet_jax.training.run_directory import lock_directory

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("failures")]

# Each test compiles the step again, and tiny PointNet and AtlasNet compile faster than the default networks.
LONG_RUN_SETTINGS = TINY | {
    "model.encoder": "pointnet",
    "steps": 3000,
    "log_every": 100,
    "checkpoint_every": 1000,
}

# Kills the command after Orbax has written a checkpoint's arrays, and before it has renamed the directory.
KILLED_WHILE_SAVING = """
import os, signal, sys
from ustnet_jax.main import main

def kill_at_second_save(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("checkpoints/2000"):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(kill_at_second_save)
main()
"""


def start_training(directory, *program):
    command = [
        sys.executable,
        *(program or ("-m", "ustnet_jax.main")),
        f"--workdir={directory}",
        *format_flags(LONG_RUN_SETTINGS),
    ]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def wait_for_logged_step(process, directory):
    log = directory / "metrics.jsonl"
    while not (log.exists() and log.stat().st_size):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)


def read_metrics(directory):
    return [json.loads(line) for line in (directory / "metrics.jsonl").read_text().splitlines()]


def assert_same_state(first, second):
    templates = dict.fromkeys(("model", "optimizer", "summary"))
    states = (
        checkpoints.restore_checkpoint(directory / "checkpoints", templates) for directory in (first, second)
    )
    jax.tree.map(np.testing.assert_array_equal, *states)


@pytest.fixture(scope="module")
def uninterrupted_run(tmp_path_factory):
    jax.clear_caches()  # What an earlier test compiled without optimisation rounds differently.
    directory = tmp_path_factory.mktemp("unbroken")
    process = start_training(directory)
    assert process.communicate()
    assert process.returncode == 0
    return directory


@pytest.fixture
def finished_run(uninterrupted_run, tmp_path):
    return shutil.copytree(uninterrupted_run, tmp_path / "run")


@pytest.fixture
def run_training(ustnet):
    return lambda directory, **changes: ustnet(
        "train", "--workdir", directory, *format_flags(LONG_RUN_SETTINGS | changes)
    )


def test_run_directory_has_metrics_figures_and_checkpoints(uninterrupted_run):
    lines = read_metrics(uninterrupted_run)
    assert [line["step"] for line in lines] == list(range(100, 3001, 100))
    assert lines[-1]["reconstruction"] < lines[0]["reconstruction"] / 1.3
    assert all(line["step_seconds"] > 0 for line in lines)
    assert len(list(uninterrupted_run.glob("pictures/step_*.png"))) == 3
    assert b"reconstruction" in next(uninterrupted_run.glob("tensorboard/events.*")).read_bytes()
    assert checkpoints.list_saved_steps(uninterrupted_run / "checkpoints") == [2000, 3000]


def test_run_killed_during_save_resumes_to_same_state(uninterrupted_run, run_training, tmp_path):
    process = start_training(tmp_path, "-c", KILLED_WHILE_SAVING)
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    with (tmp_path / "metrics.jsonl").open("a") as log:
        log.write('{"step": 21')

    status, _, messages = run_training(tmp_path)
    assert status == 0
    assert "resuming from step 1000" in messages
    assert_same_state(tmp_path, uninterrupted_run)
    assert [(line["step"], line["loss"]) for line in read_metrics(tmp_path)] == [
        (line["step"], line["loss"]) for line in read_metrics(uninterrupted_run)
    ]
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["2000", "3000"]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_run_stopped_by_signal_resumes_to_same_state(
    uninterrupted_run, run_training, tmp_path, signal_number
):
    process = start_training(tmp_path)
    wait_for_logged_step(process, tmp_path)
    process.send_signal(signal_number)
    _, messages = process.communicate()
    assert process.returncode != 0
    assert "Traceback" not in messages
    if signal_number != signal.SIGKILL:
        assert f"saved step {checkpoints.list_saved_steps(tmp_path / 'checkpoints')[-1]};" in messages

    assert run_training(tmp_path)[0] == 0
    assert_same_state(tmp_path, uninterrupted_run)
    steps = [line["step"] for line in read_metrics(tmp_path)]
    assert steps == sorted(set(steps))


@pytest.mark.parametrize("damage", ["emptied", "flipped", "removed"])
def test_damaged_checkpoint_is_reported_and_previous_one_is_restored(
    uninterrupted_run, finished_run, run_training, damage
):
    item = finished_run / "checkpoints/3000/model"
    for path in item.glob("**/d/*"):
        path.write_bytes(b"" if damage == "emptied" else bytes(byte ^ 1 for byte in path.read_bytes()))
    if damage == "removed":
        shutil.rmtree(item)
    status, _, messages = run_training(finished_run)
    assert status == 0
    assert any("3000 is damaged" in message for message in messages)
    assert_same_state(finished_run, uninterrupted_run)


def test_run_with_only_damaged_checkpoints_is_not_retrained(finished_run, run_training):
    for item in finished_run.glob("checkpoints/*/model"):
        shutil.rmtree(item)
    status, _, messages = run_training(finished_run)
    assert status == 1
    assert "every checkpoint is damaged" in messages[-1]


def test_non_finite_loss_stops_training_and_keeps_checkpoint(finished_run, run_training):
    _, items = checkpoints.restore_checkpoint(
        finished_run / "checkpoints", dict.fromkeys(("model", "optimizer", "summary"))
    )
    items["model"]["network"]["params"]["fusion"]["log_variance"]["dense_1"]["bias"] += 1e4
    shutil.rmtree(finished_run / "checkpoints/3000")
    checkpoints.save_checkpoint(finished_run / "checkpoints", 2500, items)
    status, _, messages = run_training(finished_run)
    assert status == 1
    assert all(part in messages[-1] for part in ("not finite at step 2501", "fusion_kl", "2500 is kept"))
    assert checkpoints.list_saved_steps(finished_run / "checkpoints") == [2000, 2500]


def test_finished_run_is_unchanged_until_steps_are_increased(uninterrupted_run, finished_run, run_training):
    for steps in (3000, 10):
        status, _, messages = run_training(finished_run, steps=steps)
        assert status == 0
        assert any("already trained" in message for message in messages)
    for name in ("metrics.jsonl", "config.json"):
        assert (finished_run / name).read_bytes() == (uninterrupted_run / name).read_bytes()
    assert "resuming from step 3000" in run_training(finished_run, steps=3004)[2]
    assert read_metrics(finished_run)[-1]["step"] == 3004


@pytest.mark.parametrize(
    ("changes", "difference"),
    [
        ({"model.content": 16}, "model.content was 8, now 16"),
        ({"seed": 1}, "seed was 0, now 1"),
        ({"generated": "tables"}, "generated was 'chairs', now 'tables'"),
    ],
)
def test_conflicting_setting_is_rejected_and_named(finished_run, run_training, changes, difference):
    status, _, messages = run_training(finished_run, **changes)
    assert status == 1
    assert difference in messages[-1]


def test_run_resumes_from_its_stored_settings_without_flags(finished_run, ustnet):
    expected = json.loads((finished_run / "config.json").read_text())
    expected["config"]["steps"] = 3002
    status, _, messages = ustnet("train", "--workdir", finished_run, "--config.steps=3002")
    assert status == 0
    assert "resuming from step 3000" in messages
    assert json.loads((finished_run / "config.json").read_text()) == expected


def test_variant_that_conflicts_with_the_stored_settings_is_refused(finished_run, ustnet):
    status, _, messages = ustnet("train", "--workdir", finished_run, "--config=:spgan")
    assert status == 1
    assert "model.generator was 'atlasnet', now 'spgan'" in messages[-1]


@pytest.mark.slow
def test_seed_reaches_the_editor(run_training, tmp_path):
    with mock.patch("ustnet_jax.translation.editor_training.learn_part_editors", return_value={}) as learn:
        assert run_training(tmp_path, steps=2, seed=7)[0] == 0
    assert learn.call_args.args[1].seed == 7


def test_dataset_is_compared_by_contents(ustnet, chairs, tmp_path):
    data = shutil.copytree(chairs, tmp_path / "data")
    command = ("train", "--workdir", tmp_path / "run", *format_flags(TINY))
    assert ustnet(*command, f"--config.data={chairs}")[0] == 0
    assert ustnet(*command, f"--config.data={data}")[0] == 0
    np.save(data / "armchair/chair_3.npy", np.load(data / "armchair/chair_3.npy") * [1, 2, 1])
    status, _, messages = ustnet(*command, f"--config.data={data}")
    assert status == 1
    assert "1 changed" in messages[-1]
    assert "armchair/chair_3" in messages[-1]


def test_locked_directory_is_rejected(finished_run):
    with lock_directory(finished_run):
        process = start_training(finished_run)
        assert "in use by another process" in process.communicate()[1]
    assert process.returncode == 1


def test_directory_with_unrelated_files_is_rejected(run_training, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    status, _, messages = run_training(tmp_path)
    assert status == 1
    assert "not a run directory" in messages[-1]
    assert list(tmp_path.iterdir()) == [tmp_path / "thesis.txt"]


def test_newer_run_format_is_rejected(finished_run, run_training, ustnet):
    stored_config = json.loads((finished_run / "config.json").read_text())
    (finished_run / "config.json").write_text(json.dumps(stored_config | {"format_version": 99}))
    for status, _, messages in (run_training(finished_run), ustnet("evaluate", finished_run)):
        assert status == 1
        assert "format 99 is newer" in messages[-1]


def test_full_disk_during_save_keeps_previous_checkpoint(tmp_path):
    program = """
import pathlib, resource, sys, numpy
from ustnet_jax.errors import handle_cli_errors
from ustnet_jax.training.checkpoints import save_checkpoint

directory = pathlib.Path(sys.argv[1])
save_checkpoint(directory, 1, {"model": {"weights": numpy.ones(4)}})
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
with handle_cli_errors():
    save_checkpoint(directory, 2, {"model": {"weights": numpy.random.default_rng(0).random(100_000)}})
"""
    result = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, text=True)
    assert result.returncode == 1
    assert "could not be saved" in result.stderr
    assert "Traceback" not in result.stderr
    assert checkpoints.restore_checkpoint(tmp_path, {"model": None})[0] == 1


def test_setting_missing_from_stored_config_takes_former_default(finished_run, run_training):
    stored_config = json.loads((finished_run / "config.json").read_text())
    del stored_config["config"]["stretch"], stored_config["config"]["loss"]["strays"]
    (finished_run / "config.json").write_text(json.dumps(stored_config))
    status, _, messages = run_training(finished_run, stretch=0.3)
    assert status == 1
    assert "(stretch was 0.0, now 0.3)" in messages[-1]
    assert "resuming from step 3000" in run_training(finished_run, steps=3004)[2]
    assert read_metrics(finished_run)[-1]["step"] == 3004
