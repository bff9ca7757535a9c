"""Helpers for the benchmarks that run `ustnet` commands in subprocesses."""

import os
from pathlib import Path

CONFIG_DIRECTORY = Path(__file__).parents[1] / "configs"
USTNET_MODULE = "ustnet_jax.main"


def build_isolated_cache_environment(cache_directory: Path) -> dict[str, str]:
    """Return a copy of the environment in which `ustnet` caches compilations under `cache_directory`."""
    environment = os.environ | {"XDG_CACHE_HOME": str(cache_directory)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    return environment
