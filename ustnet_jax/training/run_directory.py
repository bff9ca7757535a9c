"""Reading, writing and locking a run directory's settings and data."""

import contextlib
import dataclasses
import errno
import json
from collections.abc import Generator
from pathlib import Path
from typing import Any

import filelock

from ustnet_jax.config import flatten_config, unflatten_config
from ustnet_jax.data.dataset import Dataset, load_dataset
from ustnet_jax.errors import UserError, print_message, require_local_path
from ustnet_jax.filesystem import write_json

FORMAT_VERSION = 2
LOCKING_UNSUPPORTED_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL)


@dataclasses.dataclass(frozen=True)
class Run:
    """The contents of a run's config.json.

    Attributes:
        directory: the run directory.
        kind: the model family.
        settings: the config's values by dotted name.
        domains: the domain names, in the order of their indices.
    """

    directory: Path
    kind: str
    settings: dict[str, Any]
    domains: list[str]

    def get_domain_index(self, name: str) -> int:
        """Return the index of the domain `name`, or raise `UserError` if it is unknown."""
        if name not in self.domains:
            raise UserError(f"unknown domain {name}; this model knows {', '.join(self.domains)}")
        return self.domains.index(name)

    def load_dataset(self) -> Dataset:
        """Read the copy of the training data that the run directory holds."""
        return load_dataset(self.directory / "data.npz")


def open_run(directory: Path) -> Run:
    """Read the config.json of a run `directory`.

    Raises:
        UserError: if the file is missing or damaged, or its format is newer than FORMAT_VERSION.
    """
    path = directory / "config.json"
    if not path.is_file():
        require_local_path(directory)
        cause = (
            "has no config.json, so it is not a run directory"
            if directory.exists()
            else "no such run directory"
        )
        raise UserError(f"{directory}: {cause}; give the --workdir of `ustnet train`")
    try:
        stored_config = json.loads(path.read_bytes())
        version = int(stored_config["format_version"])
        if version <= FORMAT_VERSION:
            return Run(
                directory,
                stored_config["kind"],
                flatten_config(stored_config["config"]),
                list(stored_config["domains"]),
            )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path}: is damaged, or not the config.json of a run ({error!r})") from error
    raise UserError(
        f"{directory}: run format {version} is newer than this release reads ({FORMAT_VERSION}); "
        "upgrade ustnet-jax"
    )


def save_run_config(directory: Path, kind: str, settings: dict[str, Any], domains: list[str]) -> None:
    """Write the config.json that `open_run` reads. The arguments are the fields of `Run`."""
    stored_config = {"kind": kind, "domains": domains, "config": unflatten_config(settings)}
    write_json(directory / "config.json", {"format_version": FORMAT_VERSION} | stored_config)


@contextlib.contextmanager
def lock_directory(directory: Path) -> Generator[None]:
    """Create `directory` if necessary, and hold an exclusive file lock on it in the block.

    The operating system releases the lock if this process is killed. On a file system without locks, the
    block runs unlocked after a notice.

    Raises:
        UserError: if another process holds the lock.
    """
    directory.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            # A soft lock is a marker file, which would outlive a killed process and block the next.
            stack.enter_context(
                filelock.FileLock(directory / ".lock", blocking=False, fallback_to_soft=False)
            )
        except filelock.Timeout:
            raise UserError(
                f"{directory}: is in use by another process; wait for it, or choose another directory"
            ) from None
        except OSError as error:
            if error.errno not in LOCKING_UNSUPPORTED_ERRNOS:
                raise
            print_message(
                f"{directory}: its disk has no file locks, so start only one command at a time there"
            )
        yield
