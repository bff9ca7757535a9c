"""Starting or resuming a run in a directory, without ever overwriting a different run."""

import contextlib
import copy
import zlib
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from ustnet_jax.config import AUTO, apply_overrides, flatten_config, get_unset_names
from ustnet_jax.data.dataset import Dataset, save_dataset
from ustnet_jax.errors import UserError, print_message, require_local_path
from ustnet_jax.ops.precision import disable_x64
from ustnet_jax.training.checkpoints import list_saved_steps
from ustnet_jax.training.hosts import Hosts
from ustnet_jax.training.loop import train_task_on_hosts
from ustnet_jax.training.run_directory import Run, lock_directory, open_run, save_run_config
from ustnet_jax.training.sharding import build_batch_mesh, describe_devices
from ustnet_jax.training.task import Task

SOURCE_SETTINGS = {"data", "generated", "generated_shapes"}
# The data is compared by its contents, so the settings that locate it may change too.
# `part` affects only the editor, which is learned again.
CHANGEABLE_SETTINGS = {"steps", "epochs", "log_every", "checkpoint_every", "up", "part", *SOURCE_SETTINGS}


@contextlib.contextmanager
def train_in_workdir(
    directory: Path,
    kind: str,
    config: ConfigDict,
    defaults: dict[str, Any],
    load_data: Callable[[ConfigDict], Dataset],
    build_task: Callable[[ConfigDict, Dataset], Task],
    former_defaults: dict[str, Any] | None = None,
    infer_settings: Callable[[ConfigDict, Dataset], ConfigDict] | None = None,
) -> Generator[Run | None]:
    """Train the task in `directory` for the configured steps, and lock the directory while the block runs.

    Among several hosts, each waits at the end of the block until all have reached it.

    Args:
        directory: the run directory. A run with a checkpoint there is resumed with its stored settings.
        kind: the model family, as recorded in config.json.
        config: the requested settings.
        defaults: the family's nested defaults.
        load_data: loads the dataset that a config names.
        build_task: builds the task from the final config and the dataset.
        former_defaults: by dotted name, the values for a stored run that lacks those settings.
        infer_settings: for a new run, returns the config with its `AUTO` settings inferred from the dataset.

    Yields:
        The trained run on the leader, which alone has the directory, and None on the other hosts.

    Raises:
        UserError: if the directory is in use, holds other files, or holds a run with other settings or data.
    """
    if not directory.exists():
        require_local_path(directory)
    hosts = Hosts.from_cluster()
    with disable_x64(), hosts.propagate_failures(), contextlib.ExitStack() as stack:
        # The first collective has a short timeout, so it precedes work whose duration varies by host.
        hosts.all_gather()
        existing_run = _find_resumable_run(directory, kind) if hosts.is_leader else None
        stored_settings = None
        if existing_run:
            stored_settings = _get_stored_settings(existing_run, defaults, former_defaults or {})
            _require_compatible_settings(directory, config, stored_settings, defaults)
        stored_settings = hosts.broadcast_json(stored_settings)
        is_data_given = bool(config.data or config.get("part"))
        if stored_settings:
            config = _inherit_settings(config, flatten_config(stored_settings), defaults)
        dataset = existing_run.load_dataset() if existing_run else load_data(config)
        if existing_run and is_data_given:
            _require_same_shapes(directory, load_data(config), dataset)
        if hosts.is_leader:
            stack.enter_context(lock_directory(directory))
            # Another process may have written here between the first check and the lock.
            if _find_resumable_run(directory, kind) != existing_run:
                raise UserError(f"{directory}: another process has just trained here; run the command again")
        if infer_settings and not stored_settings:
            config = infer_settings(config, dataset)
        _require_consistent_hosts(hosts, config, dataset)
        task = build_task(config, dataset)
        device_description = describe_devices(hosts, build_batch_mesh(hosts, task))
        if hosts.is_leader and task.steps > max(list_saved_steps(directory / "checkpoints"), default=0):
            save_run_config(directory, kind, flatten_config(config), dataset.domain_names)
            if not existing_run:
                save_dataset(directory / "data.npz", dataset, overwrite=True)
            print_message(f"shapes: {dataset.format_shape_counts()}")
            print_message(f"training {task.steps} steps on {device_description} in {directory}")
        new_step_count = train_task_on_hosts(
            hosts, task, directory, config.seed, config.log_every, config.checkpoint_every, "training"
        )
        if new_step_count == 0:
            print_message(
                f"{directory}: is already trained that far; ask for more --config.steps to continue it"
            )
        del task, dataset  # Release their memory before the caller's block runs.
        yield open_run(directory) if hosts.is_leader else None


def _get_stored_settings(
    run: Run, defaults: dict[str, Any], former_defaults: dict[str, Any]
) -> dict[str, Any]:
    """Return the run's settings, with `former_defaults` for missing ones, and without obsolete ones."""
    current_defaults = flatten_config(defaults)
    removed_names = former_defaults.keys() - current_defaults.keys()
    settings = current_defaults | former_defaults | run.settings
    return {name: value for name, value in settings.items() if name not in removed_names}


def _get_inherited_names(config: ConfigDict, defaults: dict[str, Any]) -> set[str]:
    """Return the settings that a resumed run takes from its config.json: those that are unset or `AUTO`."""
    settings = flatten_config(config)
    auto_names = {name for name, value in flatten_config(defaults).items() if value == settings[name] == AUTO}
    return get_unset_names(config) | auto_names


def _require_compatible_settings(
    directory: Path, config: ConfigDict, stored_settings: dict[str, Any], defaults: dict[str, Any]
) -> None:
    """Raise `UserError` if `config` sets a value that conflicts with the run's, or adds other settings."""
    settings = flatten_config(config)
    ignored_names = CHANGEABLE_SETTINGS if config.data else CHANGEABLE_SETTINGS - SOURCE_SETTINGS
    ignored_names = ignored_names | (_get_inherited_names(config, defaults) & stored_settings.keys())
    differences = [
        f"{name} was {stored_settings.get(name)!r}, now {settings.get(name)!r}"
        for name in sorted((settings.keys() | stored_settings.keys()) - ignored_names)
        if settings.get(name) != stored_settings.get(name)
    ]
    if differences:
        raise UserError(
            f"{directory}: holds a different run ({'; '.join(differences)}); choose another --workdir, "
            "or resume it without the flags, variants or config file that set those values"
        )


def _inherit_settings(
    config: ConfigDict, stored_settings: dict[str, Any], defaults: dict[str, Any]
) -> ConfigDict:
    """Return a copy of `config` in which each unset or `AUTO` setting has the run's stored value."""
    settings = flatten_config(config)
    inherited_settings = {
        name: stored_settings[name]
        for name in sorted(_get_inherited_names(config, defaults) & stored_settings.keys())
        if stored_settings[name] != settings[name]
    }
    if inherited_settings:
        listing = ", ".join(f"{name}={value}" for name, value in inherited_settings.items())
        print_message(f"the run keeps its stored settings {listing}")
    return apply_overrides(copy.deepcopy(config), inherited_settings)


def _require_same_shapes(directory: Path, dataset: Dataset, stored_dataset: Dataset) -> None:
    """Raise `UserError` if the given `dataset` differs from the one that the run has stored."""
    if differences := dataset.list_differences(stored_dataset):
        listing = "; ".join(f"shapes: {difference}" for difference in differences)
        raise UserError(
            f"{directory}: holds a different run ({listing}); choose another --workdir, "
            "or omit --config.data to resume it on its stored shapes"
        )


def _require_consistent_hosts(hosts: Hosts, config: ConfigDict, dataset: Dataset) -> None:
    """Raise `UserError` on every host if one has other settings or data than the leader."""
    # Paths may differ by host.
    settings = sorted((flatten_config(config) | {"data": "", "template": ""}).items())
    shapes = (
        dataset.points.shape,
        dataset.digests.tolist(),
        dataset.splits.tolist(),
        dataset.domains.tolist(),
    )
    checksums = hosts.all_gather(zlib.crc32(ascii(settings).encode()), zlib.crc32(ascii(shapes).encode()))
    mismatches = np.argwhere(checksums != checksums[0])
    if len(mismatches):
        host_index, checksum_index = mismatches[0]
        raise UserError(
            f"host {host_index} has other {('settings', 'shapes')[checksum_index]} than host 0; "
            "give every host the same command and the same data"
        )


def _find_resumable_run(directory: Path, kind: str) -> Run | None:
    """Return the run in `directory`, or None if there is none with a checkpoint, and so nothing to lose.

    Raises:
        UserError: if the directory holds a run of another `kind`, or files that are not those of a run.
    """
    if (directory / "config.json").exists():
        run = open_run(directory)
        if not list_saved_steps(directory / "checkpoints"):
            return None
        if run.kind != kind:
            raise UserError(
                f"{directory}: holds a run of another kind ({run.kind}); choose another --workdir"
            )
        return run
    if directory.exists() and any(not path.name.startswith(".") for path in directory.iterdir()):
        raise UserError(
            f"{directory}: holds other files and is not a run directory; choose another --workdir"
        )
    return None
