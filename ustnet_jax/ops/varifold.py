"""The varifold distance (Charon and Trouvé, 2013): it compares surfaces, whatever their meshes or winding."""

from typing import NamedTuple, Self

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from ustnet_jax.errors import UserError
from ustnet_jax.geometry.shape import check_indices
from ustnet_jax.ops.normals import compute_area_normals, compute_safe_length
from ustnet_jax.ops.pairwise import compute_squared_distance
from ustnet_jax.ops.precision import convert_to_array, shift_to_origin

BLOCK_SIZE = 256  # Rows of the Gaussian kernel matrix that are in memory at once.


class Varifold(NamedTuple):
    """A surface as a set of flat elements. The length of each normal is its element's area."""

    centers: Float[Array, "elements 3"]
    normals: Float[Array, "elements 3"]

    @classmethod
    def from_triangles(cls, triangles: Float[Array, "elements 3 3"]) -> Self:
        """Make an element of each triangle, given as its three corners."""
        return cls(triangles.mean(1), compute_area_normals(triangles))


def compute_inner_product(first: Varifold, second: Varifold, width: ArrayLike) -> Float[Array, ""]:
    """Compute the kernel inner product of two varifolds.

    Args:
        first: one surface.
        second: the other surface.
        width: the scalar width of the Gaussian kernel, in the surfaces' units.

    Returns:
        The sum over all pairs of elements of exp(-distance^2 / width^2) * cos(angle)^2 * both areas.
    """
    return _compute_unitless_product(first, second, width) * width**4


def _compute_unitless_product(first: Varifold, second: Varifold, width: ArrayLike) -> Float[Array, ""]:
    """Compute the inner product with all lengths divided by `width`."""
    return _sum_kernel(_embed_varifold(first, width), _embed_varifold(second, width))


class _Embedding(NamedTuple):
    """A varifold in units of the kernel's width, with each normal's outer product as a vector of weights.

    The dot product of two elements' weights is cos(angle)^2 times both areas.
    """

    centers: Float[Array, "elements 3"]
    weights: Float[Array, "elements 6"]


def _embed_varifold(varifold: Varifold, width: ArrayLike) -> _Embedding:
    normals = varifold.normals / width**2
    products = jnp.hstack([normals * normals, 2**0.5 * normals * jnp.roll(normals, 1, 1)])
    return _Embedding(varifold.centers / width, products / compute_safe_length(normals))


@jax.custom_jvp
def _sum_kernel(first: _Embedding, second: _Embedding) -> Float[Array, ""]:
    """Sum exp(-distance^2) times the dot product of the weights, over all pairs of elements."""
    return (first.weights * _compute_gauss_transform(first.centers, second.centers, second.weights)).sum()


@_sum_kernel.defjvp
def _compute_kernel_jvp(
    primals: tuple[_Embedding, ...], tangents: tuple[_Embedding, ...]
) -> tuple[Array, Array]:
    """Differentiate analytically, with one pass over the pairs per argument, so that no pair is stored."""
    first, second = primals
    inner_product, first_gradient = _compute_value_and_gradient(first, second)
    _, second_gradient = _compute_value_and_gradient(second, first)
    derivatives = jax.tree.map(
        lambda gradient, tangent: (gradient * tangent).sum(), (first_gradient, second_gradient), tangents
    )
    return inner_product, jax.tree.reduce(jnp.add, derivatives)


def _compute_value_and_gradient(first: _Embedding, second: _Embedding) -> tuple[Array, _Embedding]:
    """Return `_sum_kernel(first, second)` and its gradient with respect to `first`.

    The gradient for a centre x is 2 * sum(kernel * (y - x)) over the centres y of `second`. One Gauss
    transform of the weights times (y, 1) therefore gives both terms, and the value too.
    """
    origin = second.centers.mean(0)  # Far from zero, the two terms would cancel catastrophically.
    homogeneous_centers = jnp.pad(second.centers - origin, ((0, 0), (0, 1)), constant_values=1)
    moments = (homogeneous_centers[:, :, None] * second.weights[:, None]).reshape(
        len(homogeneous_centers), -1
    )
    transformed_moments = _compute_gauss_transform(first.centers, second.centers, moments)
    transformed_moments = transformed_moments.reshape(len(first.centers), 4, -1)
    totals = (transformed_moments * first.weights[:, None]).sum(2)
    center_gradient = 2 * (totals[:, :3] - totals[:, 3:] * (first.centers - origin))
    weight_gradient = transformed_moments[:, 3]
    return (first.weights * weight_gradient).sum(), _Embedding(center_gradient, weight_gradient)


def _compute_gauss_transform(
    queries: Float[Array, "n 3"], centers: Float[Array, "m 3"], values: Float[Array, "m k"]
) -> Float[Array, "n k"]:
    """For each query, sum exp(-distance^2) * values over the centres. Blocks keep the memory linear."""
    center_coordinates = centers.T[:, None]

    def transform_block(block: Array) -> Array:
        kernel = jnp.exp(-compute_squared_distance(block[:, :, None], center_coordinates))
        return jnp.matmul(kernel, values, precision=lax.Precision.HIGHEST)

    padded_queries = jnp.pad(queries.T, ((0, 0), (0, -len(queries) % BLOCK_SIZE)))
    blocks = padded_queries.reshape(3, -1, BLOCK_SIZE).swapaxes(0, 1)
    return lax.map(transform_block, blocks).reshape(-1, values.shape[1])[: len(queries)]


@jax.jit
def compute_squared_varifold_distance(
    first: Varifold, second: Varifold, width: ArrayLike
) -> Float[Array, ""]:
    """Return the squared norm of `first - second` under `compute_inner_product`, clamped at zero."""
    first_product = _compute_unitless_product(first, first, width)
    cross_product = _compute_unitless_product(first, second, width)
    squared_distance = (
        first_product - cross_product + (_compute_unitless_product(second, second, width) - cross_product)
    )
    # Scaled last: a fused multiply-add rounds only one operand, and a mesh would then differ from itself.
    return jnp.maximum(squared_distance, 0) * width**4


def varifold_distance(
    vertices: ArrayLike, faces: ArrayLike, other_vertices: ArrayLike, other_faces: ArrayLike, width: float
) -> Float[Array, ""]:
    """Compute the squared varifold distance between two triangle meshes.

    Works under jit, vmap and grad, in time quadratic and memory linear in the number of faces. Float64 is
    treated as by `chamfer_distance`.

    Args:
        vertices: the first mesh's positions, (V, 3).
        faces: its vertex indices, (F, 3).
        other_vertices: the second mesh's positions, (W, 3).
        other_faces: its vertex indices, (G, 3).
        width: of the Gaussian kernel. It should span a few triangles. Much finer differences are ignored.

    Returns:
        The squared distance, in the meshes' units to the fourth power.

    Raises:
        UserError: if an array is empty or has another shape, a vertex index is out of range, or `width` is
            not positive.
    """
    if isinstance(width, int | float) and not width > 0:
        raise UserError(f"the width is {width}; give a positive length")
    points, other_points = shift_to_origin(
        _validate_mesh(vertices, faces), _validate_mesh(other_vertices, other_faces)
    )
    return compute_squared_varifold_distance(
        _build_varifold(points, faces), _build_varifold(other_points, other_faces), width
    )


def _validate_mesh(vertices: ArrayLike, faces: ArrayLike) -> Array | np.ndarray:
    """Return `vertices` as an array, or raise `UserError` if the arguments are not a triangle mesh."""
    points = convert_to_array(vertices)
    for name, array in (("vertices", points), ("faces", convert_to_array(faces))):
        if array.ndim != 2 or array.shape[1] != 3 or not len(array):
            raise UserError(f"the {name} have shape {array.shape}; a varifold needs a mesh, as (N, 3) arrays")
    if not isinstance(faces, jax.core.Tracer):
        check_indices(np.asarray(faces), len(points))
    return points


def _build_varifold(vertices: ArrayLike, faces: ArrayLike) -> Varifold:
    points = jnp.asarray(vertices)
    points = points.astype(jnp.promote_types(points.dtype, jnp.float32))
    return Varifold.from_triangles(points[jnp.asarray(faces)])
