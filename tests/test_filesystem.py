"""Outputs and side files are written together, and replace nothing without `overwrite`."""

import errno
import os
from pathlib import Path

import pytest

from ustnet_jax.filesystem import OverwriteError, open_output, write_files


@pytest.fixture(params=["hard links", "no hard links"])
def directory(request, tmp_path, monkeypatch):
    def refuse_link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    if request.param == "no hard links":
        monkeypatch.setattr(Path, "hardlink_to", refuse_link)
    return tmp_path


def read_tree(directory):
    return {
        str(path.relative_to(directory)): path.is_file() and path.read_bytes()
        for path in directory.rglob("*")
    }


def write_by_transaction(path, data, overwrite):
    write_files(lambda transaction: transaction.add_output(path, data), overwrite=overwrite)


def write_by_stream(path, data, overwrite):
    with open_output(path, overwrite) as file:
        file.write(data)


@pytest.mark.parametrize("write", [write_by_transaction, write_by_stream])
class TestOverwriteRule:
    def test_different_content_needs_overwrite(self, directory, write):
        write(directory / "a", b"old", overwrite=False)
        with pytest.raises(OverwriteError, match="--overwrite"):
            write(directory / "a", b"new", overwrite=False)
        assert read_tree(directory) == {"a": b"old"}
        write(directory / "a", b"new", overwrite=True)
        assert read_tree(directory) == {"a": b"new"}

    @pytest.mark.parametrize("overwrite", [False, True])
    def test_identical_file_is_untouched(self, directory, write, overwrite):
        (directory / "a").write_bytes(b"same")
        inode = (directory / "a").stat().st_ino
        write(directory / "a", b"same", overwrite)
        assert (directory / "a").stat().st_ino == inode
        assert read_tree(directory) == {"a": b"same"}

    def test_dangling_link_is_not_replaced(self, directory, write):
        (directory / "a").symlink_to("missing")
        with pytest.raises(OverwriteError):
            write(directory / "a", b"new", overwrite=False)
        assert (directory / "a").is_symlink()


def test_side_file_takes_the_first_free_or_identical_path(directory):
    names = []

    def stage_files(transaction):
        for data in (b"x", b"mine", b"y", b"x"):
            names.append(transaction.add_side_file(directory / "a.mtl", data).name)

    (directory / "a.mtl").write_bytes(b"mine")
    write_files(stage_files, overwrite=True)
    write_files(stage_files, overwrite=True)
    assert names == ["a-2.mtl", "a.mtl", "a-3.mtl", "a-2.mtl"] * 2
    assert read_tree(directory) == {"a.mtl": b"mine", "a-2.mtl": b"x", "a-3.mtl": b"y"}


@pytest.mark.parametrize(
    ("other_texture", "expected"),
    [
        (b"oak", {"oak.png": b"oak", "a.obj": b"oak.png"}),
        (b"elm", {"oak.png": b"elm", "oak-2.png": b"oak", "a.obj": b"oak-2.png"}),
    ],
)
def test_concurrent_writer_may_take_a_side_files_path(directory, other_texture, expected):
    def stage_files(transaction):
        texture = transaction.add_side_file(directory / "oak.png", b"oak")
        transaction.add_output(directory / "a.obj", texture.name.encode())
        (directory / "oak.png").write_bytes(other_texture)

    write_files(stage_files, overwrite=False)
    assert read_tree(directory) == expected


def test_output_of_a_concurrent_writer_is_not_replaced(directory):
    def stage_files(transaction):
        transaction.add_output(directory / "a.obj", b"ours")
        transaction.add_output(directory / "b.obj", b"ours")
        (directory / "b.obj").write_bytes(b"theirs")

    with pytest.raises(OverwriteError, match=r"b\.obj"):
        write_files(stage_files, overwrite=False)
    assert read_tree(directory) == {"b.obj": b"theirs"}


@pytest.mark.parametrize(
    ("owner", "function_name", "failing_index"),
    [*((os, "fsync", index) for index in range(4)), *((Path, "replace", index) for index in range(3))],
)
def test_failure_at_any_step_rolls_back(directory, monkeypatch, owner, function_name, failing_index):
    for name in ("a.obj", "b.obj"):
        (directory / name).write_text(name)
    expected = read_tree(directory)
    original_function = getattr(owner, function_name)
    call_indices = iter(range(99))

    def fail_once(*arguments):
        if next(call_indices) == failing_index:
            raise OSError(errno.ENOSPC, "No space left on device")
        return original_function(*arguments)

    def stage_files(transaction):
        transaction.add_side_file(directory / "maps/oak.png", b"oak")
        for name in ("new.obj", "a.obj", "b.obj"):
            transaction.add_output(directory / name, b"new")

    monkeypatch.setattr(owner, function_name, fail_once)
    with pytest.raises(OSError, match="No space"):
        write_files(stage_files, overwrite=True)
    assert read_tree(directory) == expected
