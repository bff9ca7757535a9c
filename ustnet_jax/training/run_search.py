"""Keeping one nearest-neighbour search for a whole run, because the two can break near-ties differently."""

import json
from pathlib import Path

import numpy as np

from ustnet_jax.errors import UserError
from ustnet_jax.filesystem import write_json
from ustnet_jax.ops.gpu_search import GpuSearch, is_kernel_supported, select_gpu_search
from ustnet_jax.training.hosts import Hosts

SEARCH_FILE = "gpu_search.json"


def select_run_search(hosts: Hosts, run_directory: Path, is_resumed: bool) -> GpuSearch:
    """Select the search for a run's steps, and store it in SEARCH_FILE if the device offers a choice.

    Args:
        hosts: the processes of the run. All must call this, and all get the same result.
        run_directory: read and written by the leader alone.
        is_resumed: whether the run continues from a checkpoint, and so keeps a stored selection.

    Raises:
        UserError: if SEARCH_FILE is damaged.
    """
    if not hosts.all_gather(is_kernel_supported()).all():
        return GpuSearch.XLA
    path = run_directory / SEARCH_FILE
    stored_search = _read_search(path) if hosts.is_leader and is_resumed and path.exists() else None
    candidates = [None, *GpuSearch]
    previous_search = candidates[int(hosts.broadcast_arrays(np.int32(candidates.index(stored_search))))]
    all_use_kernel = hosts.all_gather(select_gpu_search(previous_search) == GpuSearch.MOSAIC).all()
    search = GpuSearch.MOSAIC if all_use_kernel else GpuSearch.XLA
    if hosts.is_leader and search != previous_search:
        write_json(path, {"search": search.value})
    return search


def _read_search(path: Path) -> GpuSearch:
    try:
        return GpuSearch(json.loads(path.read_bytes())["search"])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path}: is damaged ({error!r}); delete it to select the search again") from error
