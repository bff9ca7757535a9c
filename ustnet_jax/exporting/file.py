"""Writing a function of one shape as a `jax.export` file that takes batches of any size."""

import contextlib
from collections.abc import Callable, Generator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.export
import numpy as np

from ustnet_jax.errors import UserError, format_suggestion
from ustnet_jax.filesystem import open_output
from ustnet_jax.ops.gpu_search import GpuSearch, pin_gpu_search

PLATFORMS = ("cpu", "cuda", "tpu")
NAME_PREFIX = "ustnet_"


class ExportableFunction(NamedTuple):
    """A function of one shape or code.

    It is batched by `vmap`, because the networks call `len`, which a symbolic batch size does not support.
    """

    call: Callable[..., Any]
    argument_shapes: list[tuple[int, ...]]  # The arguments are float32.


def write_function(
    path: Path, functions: Mapping[str, ExportableFunction], name: str | None, overwrite: bool
) -> jax.export.Exported:
    """Export one function for every platform in `PLATFORMS`, with a symbolic batch size.

    Args:
        path: the file to write.
        functions: the model's functions, by name.
        name: the one to export, or None for the first.
        overwrite: whether to replace a file that has different content.

    Returns:
        The exported function.

    Raises:
        UserError: if `name` is not in `functions`, or `path` cannot be written.
    """
    name = name or next(iter(functions))
    if name not in functions:
        raise UserError(f"this model has no function {name} to export; {format_suggestion(name, functions)}")

    function = functions[name]
    batched_function = jax.vmap(function.call)
    batched_function.__name__ = NAME_PREFIX + name  # ty: ignore[missing-attribute]
    (batch_size,) = jax.export.symbolic_shape("batch")
    arguments = (jax.ShapeDtypeStruct((batch_size, *shape), np.float32) for shape in function.argument_shapes)
    # Unlike XLA's search, the kernel is specific to one GPU architecture and one version of JAX.
    with _omit_source_locations(), pin_gpu_search(GpuSearch.XLA):
        exported_function = jax.export.export(jax.jit(batched_function), platforms=PLATFORMS)(*arguments)
    with open_output(path, overwrite) as file:
        file.write(exported_function.serialize())
    return exported_function


@contextlib.contextmanager
def _omit_source_locations() -> Generator[None]:
    """Stop JAX from recording each operation's Python source path in the exported file."""
    option = "jax_traceback_in_locations_limit"
    previous_limit = jax.config.values[option]
    jax.config.update(option, 0)
    try:
        yield
    finally:
        jax.config.update(option, previous_limit)
