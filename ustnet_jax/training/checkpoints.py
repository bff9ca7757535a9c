"""Orbax checkpoints: a directory per step, with an item each for the model, the optimiser and the summary.

Only one host reads and writes them. Orbax's original API can exclude the other hosts. Its v1 API cannot, but
it reads what is written here.
"""

import asyncio
import contextlib
import json
import os
import re
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from errno import EISDIR, ENOENT, ENOMEM, ENOTDIR
from pathlib import Path
from typing import Any

import jax
import numpy as np
from etils import epath
from jaxtyping import PyTree

from ustnet_jax.errors import UserError, print_message
from ustnet_jax.filesystem import open_atomic
from ustnet_jax.training.absl_logging import suppress_absl_logging

with suppress_absl_logging("orbax"):  # It logs while it is imported.
    import orbax.checkpoint as ocp

MAX_CHECKPOINT_COUNT = 2
READ_ATTEMPT_COUNT = 2
INCOMPLETE_SUFFIX = ".orbax-checkpoint-tmp"
# These errors mean that a checkpoint is damaged. Any other errno is a fault of the disk or the system.
MISSING_FILE_ERRNOS = (ENOENT, ENOTDIR, EISDIR)


def list_saved_steps(directory: Path) -> list[int]:
    """Return the steps of the checkpoints in `directory`, in ascending order, without incomplete ones."""
    return sorted(int(path.name) for path in directory.glob("*") if path.name.isdecimal())


def save_checkpoint(directory: Path, step: int, items: dict[str, PyTree]) -> None:
    """Write a checkpoint atomically, and delete all but the newest MAX_CHECKPOINT_COUNT.

    Orbax needs file locks, which network and cloud drives may lack. It therefore writes to the system's
    temporary directory, from which the files are copied.

    Args:
        directory: the parent directory of the checkpoints.
        step: the training step, which names the checkpoint.
        items: pytrees by name. They are stored as NumPy arrays, which restore on any device.

    Raises:
        UserError: if the operating system reports an error, such as a full disk.
    """
    path = directory / str(step)
    incomplete_path = directory / f"{step}{INCOMPLETE_SUFFIX}"
    for stale_path in directory.glob(f"*{INCOMPLETE_SUFFIX}*"):
        _remove_directory(stale_path)
    try:
        with tempfile.TemporaryDirectory() as staging_directory:
            _call_isolated(_write_items, Path(staging_directory), step, jax.device_get(items))
            _copy_files(Path(staging_directory, str(step)), incomplete_path)
        incomplete_path.rename(path)
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
        error_number = _find_errno(error)
        if not error_number:
            raise
        raise UserError(
            f"{path}: could not be saved via TMPDIR={tempfile.gettempdir()} ({os.strerror(error_number)}); "
            "earlier checkpoints are intact"
        ) from error
    for old_step in list_saved_steps(directory)[:-MAX_CHECKPOINT_COUNT]:
        # Renamed first, so that a killed process leaves no partial checkpoint under a step's name.
        old_path = (directory / str(old_step)).rename(directory / f"{old_step}{INCOMPLETE_SUFFIX}")
        _remove_directory(old_path)


def restore_checkpoint(directory: Path, templates: dict[str, PyTree]) -> tuple[int, dict[str, PyTree]]:
    """Read the newest undamaged checkpoint, with a warning for each damaged one that is skipped.

    Args:
        directory: the parent directory of the checkpoints.
        templates: for each item to read, a pytree with the expected structure and array shapes. For a
            template of None, the item is returned as nested dictionaries and lists.

    Returns:
        The checkpoint's step, and its items by name.

    Raises:
        UserError: if there is no undamaged checkpoint, the disk fails, or an item differs from its template.
    """
    steps = list_saved_steps(directory)
    if not steps:
        raise UserError(f"{directory.parent}: has no checkpoint yet; run the training command again")
    for step in reversed(steps):
        path = directory.resolve() / str(step)
        items = _read_unless_damaged(path, templates)
        if items is not None:
            return step, {name: _match_template(templates[name], item, path) for name, item in items.items()}
    raise UserError(
        f"{directory}: every checkpoint is damaged; restore a backup, or train in a new directory"
    )


def quarantine_checkpoints_after(directory: Path, step: int) -> None:
    """Rename the damaged checkpoints after the restored `step`, so that their steps can be saved again."""
    for later_step in list_saved_steps(directory):
        if later_step > step:
            (directory / str(later_step)).rename(directory / f"{later_step}.damaged-{uuid.uuid4().hex[:6]}")


def _build_single_host_options() -> ocp.options.MultiprocessingOptions:
    """Return options with which Orbax waits for no other host."""
    return ocp.options.MultiprocessingOptions(jax.process_index(), active_processes={jax.process_index()})


def _write_items(directory: Path, step: int, items: dict[str, PyTree]) -> None:
    """Write `items` and their checksums to `directory / step` with Orbax."""
    single_host = _build_single_host_options()
    options = ocp.CheckpointManagerOptions(
        create=False, enable_async_checkpointing=False, multiprocessing_options=single_host
    )
    handlers = {name: ocp.PyTreeCheckpointHandler(multiprocessing_options=single_host) for name in items}
    with ocp.CheckpointManager(directory, options=options, item_handlers=handlers) as manager:
        manager.save(
            step,
            args=ocp.args.Composite(**{name: ocp.args.PyTreeSave(item) for name, item in items.items()}),
            custom_metadata={"crc32": {name: _compute_checksum(item) for name, item in items.items()}},
        )
    for marker in directory.rglob("commit_success.txt"):
        marker.write_text("")  # Orbax writes the staging path in this file, but only tests that it exists.


def _copy_files(source: Path, target: Path) -> None:
    """Copy a directory tree without its metadata, as some drives refuse to set permissions and times."""
    for path in filter(Path.is_file, source.rglob("*")):
        with path.open("rb") as source_file, open_atomic(target / path.relative_to(source)) as target_file:
            shutil.copyfileobj(source_file, target_file)


def _remove_directory(directory: Path) -> None:
    """Delete a directory tree, first truncating its files, as Google Drive keeps deleted ones in its bin."""
    for path in directory.rglob("*"):
        # A linked file may be part of a backup, so it is not truncated.
        if path.is_file() and not path.is_symlink() and path.stat().st_nlink == 1:
            with contextlib.suppress(OSError):
                os.truncate(path, 0)
    shutil.rmtree(directory)


def _read_unless_damaged(path: Path, names: Iterable[str]) -> dict[str, PyTree] | None:
    """Read the named items of the checkpoint at `path`, retrying once in case an error is transient.

    Returns:
        The items, or None, after a warning, if the checkpoint is damaged.

    Raises:
        UserError: if the last attempt fails with an errno that is not in MISSING_FILE_ERRNOS.
    """
    for _ in range(READ_ATTEMPT_COUNT):
        try:
            return _call_isolated(_read_items, path, names)
        except Exception as error:  # Orbax and TensorStore report damage with many exception types.
            error_number = _find_errno(error)
    if error_number and error_number not in MISSING_FILE_ERRNOS:
        raise UserError(
            f"{path}: could not be read ({os.strerror(error_number)}); nothing was changed, so try again"
        )
    print_message(f"warning: checkpoint {path} is damaged, and is skipped")
    return None


class _JoiningNumpyHandler(ocp.type_handlers.NumpyHandler):
    """Waits for the reads of all arrays before it raises the first error.

    Orbax closes its event loop on an error, and each read that is still pending would then print a traceback.
    """

    async def deserialize(
        self, infos: Sequence[Any], args: Sequence[Any] | None = None
    ) -> Sequence[np.ndarray]:
        read_arrays = super().deserialize
        reads = [read_arrays([info], args and [args[index]]) for index, info in enumerate(infos)]
        arrays = []
        for result in await asyncio.gather(*reads, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result
            arrays += result
        return arrays


def _read_items(path: Path, names: Iterable[str]) -> dict[str, PyTree]:
    """Read the named items with Orbax, and raise `ValueError` if one does not match its stored checksum."""
    checksums = json.loads((path / "_CHECKPOINT_METADATA").read_bytes())["custom_metadata"]["crc32"]
    handler = ocp.PyTreeCheckpointHandler(
        multiprocessing_options=_build_single_host_options(),
        type_handler_registry=ocp.type_handlers.create_type_handler_registry(
            (np.ndarray, _JoiningNumpyHandler()), (int, ocp.type_handlers.ScalarHandler())
        ),
    )
    items = {name: handler.restore(epath.Path(path / name)) for name in names}
    if any(_compute_checksum(item) != checksums[name] for name, item in items.items()):
        raise ValueError("the arrays do not match their checksum")
    return items


def _find_errno(error: BaseException) -> int | None:
    """Return the operating system's error number from `error` or its chain of causes, if there is one."""
    if isinstance(error, MemoryError):
        return ENOMEM
    if match := re.search(r"os_error_code='(\d+)'", str(error)):  # TensorStore gives it only as text.
        return int(match[1])
    if error_number := getattr(error, "errno", None):
        return error_number
    return _find_errno(error.__cause__) if error.__cause__ else None


def _match_template(template: PyTree, stored_tree: PyTree, path: Path) -> PyTree:
    """Return the arrays of `stored_tree` in the containers of `template`, or `stored_tree` if that is None.

    Orbax restores a named tuple as a dictionary, and a tuple as a list.

    Raises:
        UserError: naming the checkpoint's `path`, if an array is missing or has another shape.
    """

    def get_stored_leaf(key_path: tuple, template_leaf: np.ndarray) -> np.ndarray:
        with contextlib.suppress(LookupError, TypeError, AttributeError):
            node = stored_tree
            for key in key_path:
                # Each type of JAX key has one field, which holds an index, a key or an attribute name.
                node = node[getattr(key, key.__match_args__[0])]
            if node.shape == template_leaf.shape:
                return node
        raise UserError(
            f"{path}: has no {jax.tree_util.keystr(key_path)} of shape {template_leaf.shape}, so it is of "
            "another network; use the code that trained it, or another --workdir"
        )

    return stored_tree if template is None else jax.tree.map_with_path(get_stored_leaf, template)


def _compute_checksum(item: PyTree) -> int:
    """Sum the leaves' CRC-32s. A sum is independent of leaf order, which varies with the container types."""
    return sum(zlib.crc32(np.ascontiguousarray(leaf).data) for leaf in jax.tree.leaves(item))


def _call_isolated[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function that uses Orbax, without changing the caller's event loop or logging configuration.

    Orbax unsets the event loop of the thread that calls it, so it gets a thread of its own. Its log records
    are dropped, as its errors are also raised.
    """
    with suppress_absl_logging("orbax"), ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()
