"""Training on several devices and on two hosts gives what one device gives."""

import contextlib
import functools
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import pytest
from jax.sharding import AbstractDevice, AbstractMesh, AxisType, NamedSharding, PartitionSpec

import ustnet_jax as ust
from tests.tiny import TINY, format_flags
from tests.training.toy import ToyTask
from ustnet_jax.data.loading import generate_dataset
from ustnet_jax.ops import neighbors
from ustnet_jax.ops.gpu_search import GpuSearch, pin_gpu_search
from ustnet_jax.training import checkpoints, loop
from ustnet_jax.training.steps import run_step
from ustnet_jax.translation.task import TranslationTask

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("sharding")]

# With per-point networks, the size of the largest product shows how many rows a device has.
CHANGES = {"steps": 2, "log_every": 1, "checkpoint_every": 1, "model.encoder": "pointnet"}


def start_script(module, devices, *arguments):
    environment = {name: value for name, value in os.environ.items() if "_proxy" not in name.lower()}
    return subprocess.Popen(
        [sys.executable, "-m", f"tests.training.{module}", *map(str, arguments), json.dumps(CHANGES)],
        env=environment | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"},
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def collect_results(*processes):
    with contextlib.ExitStack() as stack:
        for process in processes:
            stack.callback(process.kill)
        outputs = [process.communicate(timeout=600) for process in processes]
    assert not any(process.returncode for process in processes), "\n".join(log for _, log in outputs)
    return [json.loads(output.splitlines()[-1]) | {"messages": log} for output, log in outputs]


def read_metrics(directory):
    return [json.loads(line) for line in (directory / "metrics.jsonl").read_text().splitlines()]


def assert_same_losses(directory, reference):
    first, second = read_metrics(directory)
    expected, expected_second = read_metrics(reference)
    assert second["loss"] == pytest.approx(expected_second["loss"], rel=1e-4)
    # Normalising over four shapes magnifies rounding, and so the order in which the devices add.
    assert first.pop("gradient_norm") == pytest.approx(expected.pop("gradient_norm"), rel=2e-3)
    del first["step_seconds"], expected["step_seconds"]
    assert first.pop("validation_error") == pytest.approx(expected.pop("validation_error"), rel=1e-2)
    assert first == pytest.approx(expected, rel=1e-4)


def read_checksum(directory):
    return checkpoints.restore_checkpoint(directory / "checkpoints", {"model": None})[1]["model"]["checksum"]


def compute_single_device_checksum(directory, steps, batch_size):
    loop.train_task(ToyTask(steps, batch_size), directory, 0, steps, steps, "toy")
    return read_checksum(directory)


@pytest.fixture(scope="module")
def one_device(tmp_path_factory):
    directory = tmp_path_factory.mktemp("one")
    ust.train(ust.translation_config(changes=TINY | CHANGES), directory)
    return directory


@pytest.fixture(scope="module")
def four_devices(tmp_path_factory):
    directory = tmp_path_factory.mktemp("four")
    return directory, *collect_results(start_script("four_devices", 4, directory))


@pytest.fixture(scope="module")
def two_hosts(tmp_path_factory):
    """Each host has two devices, and a disk of its own."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    directories = [tmp_path_factory.mktemp("host") for _ in range(2)]
    return directories, collect_results(
        *(start_script("two_hosts", 2, directories[index], port, index) for index in range(2))
    )


def test_checkpoint_from_four_devices_resumes_on_one(two_hosts, one_device, ustnet, tmp_path):
    directory = shutil.copytree(two_hosts[0][0] / "run", tmp_path / "run")
    shutil.rmtree(directory / "checkpoints/2")
    status, _, messages = ustnet("train", "--workdir", directory, *format_flags(TINY | CHANGES))
    assert status == 0
    assert "resuming from step 1" in messages
    assert_same_losses(directory, one_device)


@pytest.mark.parametrize(
    ("batch_size", "devices"), [(4, "4 x cpu"), (6, "3 x cpu (of 4"), (7, "1 x cpu (of 4")]
)
def test_device_count_is_largest_divisor_of_batch_size(four_devices, tmp_path, batch_size, devices):
    directory, results = four_devices
    assert results[f"devices for {batch_size}"].startswith(devices)
    assert read_checksum(directory / str(batch_size)) == compute_single_device_checksum(
        tmp_path, 5, batch_size
    )


@pytest.mark.parametrize("name", ["chamfer", "loop", "kernel"])
def test_sharded_operation_needs_no_all_gather(four_devices, name):
    assert four_devices[1][name] == {"is_correct": True, "local_row_count": 2, "has_all_gather": False}


@pytest.mark.parametrize(("platform", "kind"), [("cuda", "NVIDIA H200"), ("tpu", "TPU v4")])
def test_sharded_step_lowers_for_gpu_and_tpu(monkeypatch, platform, kind):
    monkeypatch.setattr(neighbors, "MIN_KERNEL_POINT_COUNT", 1)
    task = TranslationTask(ust.translation_config(changes=TINY | {"pairs": 4}), generate_dataset("chairs", 2))
    key = jax.random.key(0)
    arguments = jax.eval_shape(lambda: (task.init(key), task.data, key, 0))
    mesh = AbstractMesh(
        (4,), ("batch",), (AxisType.Auto,), abstract_device=AbstractDevice(kind, None, platform)
    )
    with jax.sharding.use_abstract_mesh(mesh), pin_gpu_search(GpuSearch.MOSAIC):
        step = jax.jit(functools.partial(run_step, task), in_shardings=NamedSharding(mesh, PartitionSpec()))
        program = step.trace(*arguments).lower(lowering_platforms=(platform,)).as_text()
    assert "num_partitions = 4" in program
    kernels = [line for line in program.splitlines() if "custom_call" in line and "mosaic_gpu" in line]
    assert bool(kernels) == (platform == "cuda")
    assert all("} : (tensor<2x" in line for line in kernels)  # Of the 8 clouds.


def test_two_hosts_match_one_device_and_only_leader_writes(two_hosts, one_device):
    (first, second), outcomes = two_hosts
    assert [outcome["translator"] for outcome in outcomes] == [0, 0]
    assert "on 4 x cpu on 2 hosts" in outcomes[0]["messages"]
    # The encoders see 4 clouds, and each of 2 patches makes half of 8: a cloud's worth of rows a device.
    assert outcomes[0]["max product dimension"] == TINY["model.points"]
    assert_same_losses(first / "run", one_device)
    assert ust.load(first / "run").editor is not None
    assert list(second.iterdir()) == []
    assert not any("Traceback" in outcome["messages"] for outcome in outcomes)


def test_signal_to_either_host_stops_both_and_run_resumes(two_hosts, tmp_path):
    (first, _), outcomes = two_hosts
    for outcome in outcomes:
        assert outcome["SIGTERM"] == 143
        assert outcome["SIGINT"] == "KeyboardInterrupt()"
        assert outcome["resumed"] == 0
    assert [outcomes[0][f"steps after {name}"] for name in ("SIGTERM", "SIGINT")] == [[2], [2, 4]]
    assert "resuming from step 4" in outcomes[1]["messages"]
    assert read_checksum(first / "toy") == compute_single_device_checksum(tmp_path, 40, 4)


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("odd batch", "cannot share a batch of 3", "cannot share a batch of 3"),
        ("other settings", "host 1 has other settings", "host 1 has other settings"),
        ("other shapes", "host 1 has other shapes", "host 1 has other shapes"),
        ("conflicting seed", "seed was 0, now 1", "host 0 has stopped"),
        ("full disk", "the disk is full", "host 0 has stopped"),
    ],
)
def test_user_error_on_one_host_stops_both(two_hosts, name, first, second):
    outcomes = two_hosts[1]
    assert first in outcomes[0][name]
    assert second in outcomes[1][name]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--hosts=2", "need each other"),
        ("--coordinator=127.0.0.1:1 --hosts=2 --host-index=0", "and --distributed"),
        ("--distributed --coordinator=127.0.0.1 --hosts=2 --host-index=0", "ADDRESS:PORT"),
        ("--distributed --coordinator=127.0.0.1:1 --hosts=2 --host-index=2", "--host-index 2"),
        ("--distributed", "no cluster was found"),
    ],
)
def test_invalid_cluster_options_are_rejected(ustnet, tmp_path, options, message):
    with mock.patch("jax.distributed.initialize", side_effect=ValueError) as initialize:
        status, _, messages = ustnet("train", "--workdir", tmp_path / "run", *options.split())
    assert status == 1
    assert message in messages[-1]
    assert initialize.called == (options == "--distributed")
    assert not (tmp_path / "run").exists()
