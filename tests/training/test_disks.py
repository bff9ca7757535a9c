"""Checkpoints and caches under transient I/O errors, without file locks, and at URLs."""

import errno
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import ustnet_jax as ust
from tests.training.toy import ToyTask
from ustnet_jax.training import checkpoints, loop
from ustnet_jax.training.run_directory import lock_directory


@pytest.fixture
def checkpoint_directory(tmp_path):
    for step in (1, 2):
        checkpoints.save_checkpoint(
            tmp_path / "checkpoints", step, {"model": {name: np.full(999, step) for name in "abcdef"}}
        )
    return tmp_path / "checkpoints"


def inject_read_errors(monkeypatch, error, error_count):
    read_items = checkpoints._read_items
    errors = [error] * error_count

    def read_or_fail(*arguments):
        if errors:
            raise errors.pop()
        return read_items(*arguments)

    monkeypatch.setattr(checkpoints, "_read_items", read_or_fail)


@pytest.mark.parametrize("error", [OSError(errno.EIO, ""), FileNotFoundError(errno.ENOENT, "")])
def test_transient_read_error_keeps_checkpoint(checkpoint_directory, monkeypatch, error):
    inject_read_errors(monkeypatch, error, 1)
    assert checkpoints.restore_checkpoint(checkpoint_directory, {"model": None})[0] == 2


@pytest.mark.parametrize("error", [OSError(errno.EIO, ""), MemoryError()])
def test_persistent_read_error_stops_training_and_renames_nothing(tmp_path, monkeypatch, error):
    loop.train_task(ToyTask(2), tmp_path, 0, 1, 1, "toy")
    inject_read_errors(monkeypatch, error, 2)
    with pytest.raises(ust.UserError, match="2: could not be read"):
        loop.train_task(ToyTask(3), tmp_path, 0, 1, 1, "toy")
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["1", "2"]


def test_tensorstore_os_error_is_not_reported_as_damage(checkpoint_directory):
    manifest = checkpoint_directory / "2/model/manifest.ocdbt"
    manifest.unlink()
    manifest.symlink_to(manifest.name)
    with pytest.raises(ust.UserError, match=os.strerror(errno.ELOOP)):
        checkpoints.restore_checkpoint(checkpoint_directory, {"model": None})


@pytest.mark.filterwarnings("error")
def test_damaged_checkpoint_prints_one_warning(checkpoint_directory, capfd, caplog):
    for path in (checkpoint_directory / "2/model").glob("**/d/*"):
        path.write_bytes(path.read_bytes()[:9])
    assert checkpoints.restore_checkpoint(checkpoint_directory, {"model": None})[0] == 1
    assert (
        capfd.readouterr().err
        == f"warning: checkpoint {checkpoint_directory / '2'} is damaged, and is skipped\n"
    )
    assert not caplog.records


def test_template_mismatch_is_not_reported_as_damage(checkpoint_directory):
    with pytest.raises(ust.UserError, match="of another network"):
        checkpoints.restore_checkpoint(checkpoint_directory, {"model": {"a": np.empty(5)}})


def test_old_checkpoint_files_are_truncated_unless_hard_linked(checkpoint_directory, tmp_path):
    (tmp_path / "backup").hardlink_to(checkpoint_directory / "1/model/manifest.ocdbt")
    with (checkpoint_directory / "1/_CHECKPOINT_METADATA").open() as deleted_file:
        checkpoints.save_checkpoint(checkpoint_directory, 3, {"model": {"a": np.ones(1)}})
        assert deleted_file.read() == ""
    assert (tmp_path / "backup").stat().st_size


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_checkpoint_is_saved_on_file_system_without_locks(tmp_path, monkeypatch, capsys, error_number):
    def raise_os_error(*_):
        raise OSError(error_number, os.strerror(error_number))

    write_items = mock.Mock(wraps=checkpoints._write_items)
    monkeypatch.setattr("fcntl.flock", raise_os_error)
    monkeypatch.setattr(checkpoints, "_write_items", write_items)
    with lock_directory(tmp_path):
        checkpoints.save_checkpoint(tmp_path, 1, {"model": {"a": np.ones(1)}})
    assert "has no file locks" in capsys.readouterr().err
    assert checkpoints.list_saved_steps(tmp_path) == [1]
    assert not write_items.call_args.args[0].is_relative_to(tmp_path)  # TensorStore locks what it writes.


def test_url_is_rejected_as_output_path(ustnet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in ("train --workdir gs://bucket/run", "export demo --out=s3://bucket/model.jax"):
        status, _, messages = ustnet(*command.split())
        assert status == 1
        assert ":// paths are not supported" in messages[-1]
    with pytest.raises(ust.UserError, match="gs:// paths"):
        ust.train(ust.translation_config(), "gs://bucket/run")
    with pytest.raises(ust.UserError, match="gs:// paths"):
        ust.write_shape("gs://bucket/points.ply", ust.Shape(np.eye(3)))
    assert not list(Path().iterdir())


def test_truncated_compilation_cache_entry_is_replaced_without_warning(tmp_path):
    program = """
import os, pathlib, warnings, jax
from ustnet_jax.compilation_cache import enable_compilation_cache

warnings.simplefilter("error")
enable_compilation_cache()
jax.jit(abs)(1.0)
(entry,) = pathlib.Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).glob("*-cache")
os.truncate(entry, 20)
jax.clear_caches()
jax.jit(abs)(1.0)
assert entry.stat().st_size > 20
"""
    subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)},
        check=True,
    )
