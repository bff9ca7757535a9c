"""Data that streams from the host gives the batches that resident data gives."""

import jax
import numpy as np
import pytest

import ustnet_jax as ust
from tests.autoencoding.miniatures import TINY_AUTOENCODER
from tests.tiny import TINY, format_flags
from tests.training.toy import ToyTask
from ustnet_jax.autoencoding.task import AutoencoderTask
from ustnet_jax.data.loading import generate_dataset
from ustnet_jax.training import checkpoints, loop, streaming
from ustnet_jax.training.hosts import Hosts
from ustnet_jax.training.sharding import build_batch_mesh
from ustnet_jax.training.task import derive_step_keys
from ustnet_jax.translation.task import TranslationTask

KEY = jax.random.key(0)
TASKS = {
    "translator": lambda: TranslationTask(
        ust.translation_config(changes=TINY | {"mirror": "x", "stretch": 0.2}), generate_dataset("chairs", 3)
    ),
    "auto-encoder": lambda: AutoencoderTask(
        ust.autoencoder_config("pointnet", TINY_AUTOENCODER), generate_dataset("ellipses", 6, registered=True)
    ),
}


def train_toy(directory, steps):
    directory.mkdir(exist_ok=True)
    loop.train_task(ToyTask(steps), directory, 0, 5, 10, "toy")
    return checkpoints.restore_checkpoint(directory / "checkpoints", {"model": None, "optimizer": None})


@pytest.mark.parametrize("name", TASKS)
def test_streamed_batches_equal_resident_batches(monkeypatch, name):
    monkeypatch.setattr(streaming, "MAX_STACKED_STEPS", 3)
    task = TASKS[name]()
    sample_batch = jax.jit(task.sample_batch)
    with streaming.open_streamed_feed(task, KEY, build_batch_mesh(Hosts(), task)) as feed:
        for step in range(1, 4):
            data, stop_step = feed.get_data(step)
            assert stop_step == (3 if step < 3 else 6)
            actual = feed.task.sample_batch(data, KEY, step)
            expected = sample_batch(task.data, derive_step_keys(KEY, step)[0], step)
            jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-6), actual, expected)
    stacks, constant_leaves = data
    assert len(constant_leaves) == len(jax.tree.leaves(getattr(task.data, "fixed", ())))
    assert len(stacks) + len(constant_leaves) == len(jax.tree.leaves(expected))


@pytest.mark.parametrize(
    ("device_bytes", "location", "expected_streaming"),
    [(10**9, "", False), (5000, "", True), (10**9, "host", True), (5000, "device", False)],
)
def test_streaming_follows_memory_limit_or_override_and_resumes_exactly(
    monkeypatch, tmp_path, capsys, device_bytes, location, expected_streaming
):
    expected = train_toy(tmp_path / "resident", 23)
    monkeypatch.setattr(streaming, "MAX_STACK_BYTES", 7 * 16)
    monkeypatch.setattr(streaming, "get_device_memory_limit", lambda: device_bytes)
    monkeypatch.setenv("USTNET_DATA_ON", location)
    train_toy(tmp_path / "run", 9)
    assert train_toy(tmp_path / "run", 23) == expected
    assert ("streams from the host" in capsys.readouterr().err) == expected_streaming


def test_invalid_data_location_is_rejected(monkeypatch, ustnet, tmp_path):
    monkeypatch.setenv("USTNET_DATA_ON", "disk")
    status, _, messages = ustnet("train", "--workdir", tmp_path, *format_flags(TINY))
    assert status == 1
    assert "USTNET_DATA_ON=disk: must be host or device" in messages[-1]
