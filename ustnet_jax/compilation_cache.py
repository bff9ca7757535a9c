"""JAX's persistent compilation cache, for the commands.

JAX writes an entry in place and never replaces it, so a kill or a full disk leaves a truncated entry for
good. JAX then warns and recompiles on every run. Deleting the entry at that warning lets JAX write it again.
"""

import contextlib
import re
import warnings
from pathlib import Path
from typing import Any

import jax

from ustnet_jax.filesystem import get_cache_directory

_MIN_COMPILE_SECONDS = 0.1
_ENTRY_WARNING = r"Error (?:reading|writing) persistent compilation cache entry for '([\w.-]+)'"


def enable_compilation_cache() -> None:
    """Cache compiled programs in the user's cache directory, unless JAX has been given another.

    This changes JAX's configuration and `warnings.showwarning`, so only a command may call it.
    """
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(get_cache_directory()))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _MIN_COMPILE_SECONDS)
    show_other_warning = warnings.showwarning

    def show_warning(message: Warning | str, *arguments: Any, **keywords: Any) -> None:
        if not handle_cache_warning(message):
            show_other_warning(message, *arguments, **keywords)

    warnings.filterwarnings("always", _ENTRY_WARNING)
    warnings.showwarning = show_warning  # ty: ignore[invalid-assignment]


def handle_cache_warning(message: Warning | str) -> bool:
    """If `message` reports a corrupt cache entry, delete that program's entries and return True."""
    match = re.match(_ENTRY_WARNING, str(message))
    if not match:
        return False
    program_name = match[1]
    with contextlib.suppress(OSError):  # A read-only cache only costs the compilation.
        for entry in Path(jax.config.values["jax_compilation_cache_dir"]).glob(f"{program_name}-*"):
            entry.unlink(missing_ok=True)
    return True
