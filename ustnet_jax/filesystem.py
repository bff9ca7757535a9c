"""Atomic file writes: a crash, a full disk or another process never damages an existing file."""

import contextlib
import errno
import filecmp
import itertools
import json
import os
import unicodedata
import uuid
from collections.abc import Callable, Container, Generator, Iterator
from pathlib import Path
from typing import BinaryIO

from ustnet_jax.errors import UserError, require_local_path


class OverwriteError(UserError):
    """An output path holds a file with different content, which was left unchanged."""


class _SideFileConflictError(Exception):
    """Another process wrote different content to a side file's path after that path was chosen."""


@contextlib.contextmanager
def open_atomic(path: Path) -> Generator[BinaryIO]:
    """Open a temporary file that replaces `path` if the block succeeds.

    This is for files that the package owns, such as a run's. Use `open_output` for a path that a user names.
    """
    with _open_temporary(path, lambda temporary_path: temporary_path.replace(path)) as file:
        yield file


@contextlib.contextmanager
def open_output(path: Path, overwrite: bool) -> Generator[BinaryIO]:
    """Open a temporary file that becomes `path` if the block succeeds. An identical file is left as it is.

    Args:
        path: The output file. Missing directories are created.
        overwrite: Whether to replace a file with different content.

    Raises:
        OverwriteError: `path` has different content, and `overwrite` is false.
        OSError: The file cannot be written.
    """

    def commit(temporary_path: Path) -> None:
        if _create_exclusive(path, temporary_path) or _has_same_contents(path, temporary_path):
            return
        if not overwrite:
            raise _make_overwrite_error(path)
        temporary_path.replace(path)

    _require_not_directory(path)
    with _open_temporary(path, commit) as file:
        yield file


@contextlib.contextmanager
def _open_temporary(path: Path, commit: Callable[[Path], object]) -> Generator[BinaryIO]:
    if not path.parent.exists():
        require_local_path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = _make_temporary_path(path)
    try:
        with _attribute_errors_to(path):
            with _open_synced(temporary_path) as file:
                yield file
            commit(temporary_path)
    finally:
        temporary_path.unlink(missing_ok=True)


class FileTransaction:
    """The outputs and side files of one `write_files` call.

    An output has the path that the user asked for. A side file, such as a texture, may be shared by several
    outputs, so it never replaces a file: it takes a numbered path instead.
    """

    def __init__(self, overwrite: bool, inputs: Container[Path], cleanup: contextlib.ExitStack) -> None:
        self._overwrite = overwrite
        self._inputs = inputs
        self._cleanup = cleanup
        # From each final path to its temporary file.
        self._outputs: dict[Path, Path] = {}
        self._side_files: dict[Path, Path] = {}
        self._staged_names: set[str] = set()  # Case-folded.

    def add_output(self, path: Path, data: bytes) -> None:
        """Stage `data` for `path`, unless `path` holds it already."""
        _require_not_directory(path)
        if _has_content(path, data):
            return
        if os.path.lexists(path):
            self._require_replaceable_path(path)
        self._outputs[path] = self._stage_file(path, data)

    def add_side_file(self, path: Path, data: bytes) -> Path:
        """Stage `data` for the first numbered variant of `path` that is free or identical. Return it."""
        for candidate in generate_numbered_paths(path):
            if not os.path.lexists(candidate) and fold_filename(str(candidate)) not in self._staged_names:
                self._side_files[candidate] = self._stage_file(candidate, data)
                break
            if _has_content(self._side_files.get(candidate, candidate), data):
                break
        return candidate

    def _require_replaceable_path(self, path: Path) -> None:
        if path in self._inputs:
            raise OverwriteError(f"{path}: would replace the input of that name; choose another --out")
        if not self._overwrite:
            raise _make_overwrite_error(path)

    def _stage_file(self, path: Path, data: bytes) -> Path:
        if not path.parent.exists():
            require_local_path(path)
        temporary_path = _make_temporary_path(path)
        with _attribute_errors_to(path):
            for directory in reversed([parent for parent in path.parents if not parent.exists()]):
                directory.mkdir(exist_ok=True)
                self._cleanup.callback(_remove_if_empty, directory)
            self._cleanup.callback(temporary_path.unlink, missing_ok=True)
            with _open_synced(temporary_path) as file:
                file.write(data)
        self._staged_names.add(fold_filename(str(path)))
        return temporary_path

    def _commit(self) -> None:
        """Commit the side files first, so that no output refers to a missing file."""
        with contextlib.ExitStack() as rollback:
            try:
                for path, temporary_path in self._side_files.items():
                    self._commit_side_file(path, temporary_path, rollback)
                self._commit_outputs()
            except (_SideFileConflictError, OverwriteError):
                # Another process is writing to this directory, and may refer to these side files by now.
                rollback.pop_all()
                raise
            rollback.pop_all()

    def _commit_side_file(self, path: Path, temporary_path: Path, rollback: contextlib.ExitStack) -> None:
        with _attribute_errors_to(path):
            if _create_exclusive(path, temporary_path):
                rollback.callback(path.unlink)
            elif not _has_same_contents(path, temporary_path):
                raise _SideFileConflictError(path)

    def _commit_outputs(self) -> None:
        backups = []
        with contextlib.ExitStack() as rollback:
            for output_number, (path, temporary_path) in enumerate(self._outputs.items(), 1):
                with _attribute_errors_to(path):
                    if _create_exclusive(path, temporary_path):
                        rollback.callback(path.unlink)
                    elif not _has_same_contents(path, temporary_path):
                        self._require_replaceable_path(path)
                        if output_number < len(self._outputs):  # The last replacement is never rolled back.
                            backups.append(path.replace(_make_temporary_path(path)))
                            rollback.callback(backups[-1].replace, path)
                        temporary_path.replace(path)
            rollback.pop_all()
        for backup in backups:
            backup.unlink()


def write_files(
    stage: Callable[[FileTransaction], object], *, overwrite: bool, inputs: Container[Path] = ()
) -> None:
    """Write all the files that `stage` adds to a transaction, or none. Identical files are left as they are.

    Args:
        stage: Adds the files. It is called again if another process takes a side file's path meanwhile.
        overwrite: Whether an output may replace a file with different content.
        inputs: Files that are not replaced, even with `overwrite`.

    Raises:
        OverwriteError: An output's path holds different content that may not be replaced.
        OSError: A file cannot be written.
    """
    while True:
        with contextlib.suppress(_SideFileConflictError), contextlib.ExitStack() as cleanup:
            transaction = FileTransaction(overwrite, inputs, cleanup)
            stage(transaction)
            transaction._commit()
            return


def generate_numbered_paths(path: Path) -> Iterator[Path]:
    """Yield `path` and its numbered variants without end: `oak.png`, `oak-2.png`, `oak-3.png`."""
    yield path
    for number in itertools.count(2):
        yield path.with_stem(f"{path.stem}-{number}")


def fold_filename(name: str) -> str:
    """Return a comparison key for `name`, as many file systems ignore case and Unicode normalisation."""
    return unicodedata.normalize("NFC", name).casefold()


def _make_overwrite_error(path: Path) -> OverwriteError:
    return OverwriteError(
        f"{path}: an earlier file with different content is still there; give --overwrite to replace it"
    )


def _require_not_directory(path: Path) -> None:
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))


def _create_exclusive(path: Path, temporary_path: Path) -> bool:
    """Give `path` the content of `temporary_path` unless `path` exists. Return whether it was created."""
    try:
        path.hardlink_to(temporary_path)  # Unlike a rename, this fails atomically if `path` exists.
    except FileExistsError:
        return False
    except OSError:  # exFAT and most cloud drives have no hard links.
        if os.path.lexists(path):
            return False
        temporary_path.rename(path)
    return True


def _has_content(path: Path, data: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data


def _has_same_contents(path: Path, other_path: Path) -> bool:
    return path.is_file() and filecmp.cmp(path, other_path, shallow=False)


def _make_temporary_path(path: Path) -> Path:
    return path.with_name(f".{uuid.uuid4().hex}.partial")


def _remove_if_empty(directory: Path) -> None:
    with contextlib.suppress(OSError):
        directory.rmdir()


@contextlib.contextmanager
def _open_synced(path: Path) -> Generator[BinaryIO]:
    with path.open("xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextlib.contextmanager
def _attribute_errors_to(path: Path) -> Generator[None]:
    """Make an `OSError` name `path` instead of its temporary file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def get_cache_directory() -> Path:
    """Return the package's directory in the user's cache. It may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ustnet_jax"


def write_json(path: Path, value: object) -> None:
    """Atomically replace `path` with `value` as indented JSON."""
    with open_atomic(path) as file:
        file.write(json.dumps(value, indent=2).encode() + b"\n")
