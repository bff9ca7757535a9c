"""A dense layer on activations with a column for each point, which is the fast way to train on a CPU.

XLA's quickest CPU kernels, and its only ones for bfloat16, need the left factor summed along its last axis.
With a column for each point, the product and both of its gradients are of that kind.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float


def materialize_transpose(matrix: Float[Array, "rows columns"]) -> Float[Array, "columns rows"]:
    """Transpose in memory. A flat array has just one layout, so XLA cannot fold this into later work."""
    return lax.optimization_barrier(matrix.T.ravel()).reshape(matrix.shape[::-1])


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def multiply_columns(
    columns: Float[Array, "inputs points"], kernel: Float[Array, "inputs features"], dtype: DTypeLike
) -> Float[Array, "features points"]:
    """Compute `kernel.T @ columns`, with a custom VJP that uses the fast CPU kernels too.

    Args:
        columns: the activations, with a column for each point.
        kernel: the dense layer's weights.
        dtype: what the factors are rounded to. Sums and gradients are float32.

    Returns:
        The outputs, with a column for each point.
    """
    return _multiply_factors("fi,ip->fp", materialize_transpose(kernel.astype(dtype)), columns, dtype)


def _run_forward(columns: Array, kernel: Array, dtype: DTypeLike) -> tuple[Array, tuple[Array, Array]]:
    return multiply_columns.fun(columns, kernel, dtype), (columns, kernel)


def _run_backward(dtype: DTypeLike, factors: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    columns, kernel = factors
    return _multiply_factors("if,fp->ip", kernel, cotangent, dtype), _multiply_factors(
        "ip,fp->if", columns, cotangent, dtype
    )


def _multiply_factors(subscripts: str, left: Array, right: Array, dtype: DTypeLike) -> Array:
    return jnp.einsum(subscripts, left.astype(dtype), right.astype(dtype), preferred_element_type=jnp.float32)


multiply_columns.defvjp(_run_forward, _run_backward)
