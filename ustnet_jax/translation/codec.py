"""USTNet in evaluation mode: the one wrapper between the Flax module and the user's `Translator`."""

import functools
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PyTree
from ml_collections import ConfigDict

from ustnet_jax.data.dataset import Dataset
from ustnet_jax.geometry.distances import compute_two_sided_distances
from ustnet_jax.geometry.frames import NORMALIZED_DIAGONAL, PERCENT_OF_DIAGONAL, Frame
from ustnet_jax.geometry.pose.locating import locate_objects
from ustnet_jax.geometry.sampling import sample_points
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.models.ustnet import Codes, USTNet, build_network

INFERENCE_BATCH_SIZE = 8
DEFAULT_POINT_COUNT = 2500  # The paper's size of an input cloud and of an output cloud.
IDENTITY_FRAME = Frame(np.zeros(3), 1.0, np.eye(3))


class Codec:
    """Encodes and decodes any number of normalised point clouds, as NumPy arrays.

    Every call is padded to one of two batch sizes, so a new input size causes no recompilation.

    Attributes:
        network: the Flax module.
        variables: its `params` and `batch_stats`, on the device.
        training_point_count: the size of the clouds that the network was trained on.
        default_point_count: the size of an input and of an output, unless the caller specifies one.
        max_result_count: the most shapes that one call may decode.
        is_registered: whether shapes are meshes of one topology, instead of clouds.
        distance_description: how `compute_errors` measures, as a format string with the field `points`.
    """

    is_registered = False
    default_point_count = DEFAULT_POINT_COUNT
    max_result_count = math.inf
    distance_description = "mean Euclidean (not squared), exact neighbours, {points} points"
    locate_objects = staticmethod(locate_objects)

    def __init__(self, network: USTNet, variables: PyTree) -> None:
        self.network = network
        self.variables = jax.device_put(variables)
        self.training_point_count = network.generator.points

    @classmethod
    def from_checkpoint(cls, model_config: ConfigDict, variables: PyTree, summary: PyTree) -> Self:
        """Restore a codec.

        Args:
            model_config: the settings under `config.model`.
            variables: the network's variables.
            summary: the checkpoint's summary, which includes the entries of `serialize_constants`.
        """
        return cls(build_network(model_config), variables)

    def serialize_constants(self) -> dict[str, Any]:
        """Return the arrays, other than the variables, that `from_checkpoint` needs."""
        return {}

    def compute_center_and_scale(self, points: Array) -> tuple[Array, Array]:
        """Return the (3,) centre and the scale that normalise upright (N, 3) `points`. It runs under jit."""
        low = points.min(0)
        high = points.max(0)
        return (low + high) / 2, jnp.linalg.norm(high - low) / NORMALIZED_DIAGONAL

    def prepare_input(self, shape: Shape, frame: Frame, label: str) -> tuple[np.ndarray, Frame]:
        """Convert a shape to the encoders' input, normalising it in float64.

        Args:
            shape: one object, in its file's coordinates.
            frame: the object's bounding frame.
            label: the name of the shape in error messages.

        Returns:
            The normalised (N, 3) float32 points, and the frame that maps them back.
        """
        points = sample_points(shape, 2 * DEFAULT_POINT_COUNT)
        return frame.normalize(points).astype(np.float32), frame

    def prepare_dataset(self, dataset: Dataset) -> Dataset:
        """Return `dataset` with the encoders' inputs as its `points`."""
        return dataset

    def split_inputs(self, clouds: Any) -> Any:
        """Split (batch, N, 3) clouds into (batch, subsets, training_point_count, 3), in NumPy or JAX.

        A cloud that is denser than the training clouds would shift the encoders' max-pooled features.
        """
        return split_into_subsets(clouds, self.training_point_count)

    def encode(self, clouds: np.ndarray) -> Codes:
        """Return the (batch, content) and (batch, style) codes of normalised (batch, N, 3) clouds."""
        encode_batch = functools.partial(encode_subsets, self.network, self.variables)
        return apply_in_batches(encode_batch, self.split_inputs(clouds))

    def fuse(self, codes: Codes) -> np.ndarray:
        """Return the generator's (batch, content) input for a batch of codes."""
        return np.asarray(self.network.apply(self.variables, codes, method="fuse"))

    def decode(self, codes: Codes, point_count: int = DEFAULT_POINT_COUNT) -> np.ndarray:
        """Return the normalised (batch, point_count, 3) clouds of a batch of codes."""
        return self._decode_prior(codes, self.build_even_prior(point_count))[:, :point_count]

    def decode_shapes(
        self, codes: Codes, frame: Frame, source: Shape | None, point_count: int | None, as_mesh: bool
    ) -> list[Shape]:
        """Decode a batch of codes into shapes.

        Args:
            codes: one row for each result.
            frame: maps the normalised outputs to the results' coordinates.
            source: the shape that was encoded, if any. Only `MeshCodec` uses it.
            point_count: the size of each result, or None for the default.
            as_mesh: whether to return the generator's own surfaces instead of clouds.

        Raises:
            UserError: if `as_mesh` is true and the generator has no mesh.
        """
        point_count = point_count or DEFAULT_POINT_COUNT
        if not as_mesh:
            return [Shape(frame.denormalize(cloud)) for cloud in self.decode(codes, point_count)]
        prior, faces = self.network.generator.mesh_prior(point_count)
        return [Shape(frame.denormalize(vertices), faces) for vertices in self._decode_prior(codes, prior)]

    def build_even_prior(self, point_count: int) -> np.ndarray:
        """Return the inference prior, with `point_count` rounded up to a multiple of the training size."""
        return np.asarray(
            self.network.generator.even_prior(_round_up(point_count, self.training_point_count))
        )

    def split_prior(self, prior: np.ndarray) -> np.ndarray:
        """Zero-pad an (N, D) prior and split it into (chunks, chunk_size, D), one chunk per decoder call.

        A chunk has the training size. A pointwise generator takes a whole default output in one chunk.
        """
        chunk_size = self.training_point_count
        if self.network.generator.pointwise:
            chunk_size = _round_up(DEFAULT_POINT_COUNT, self.training_point_count)
        padded_prior = np.pad(prior, ((0, -len(prior) % chunk_size), (0, 0))).astype(np.float32)
        return padded_prior.reshape(-1, chunk_size, prior.shape[1])

    def compute_errors(self, inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return the (batch,) two-sided distances of (batch, N, 3) clouds, in percent of the diagonal."""
        return PERCENT_OF_DIAGONAL * compute_two_sided_distances(inputs[:, :DEFAULT_POINT_COUNT], outputs)

    def to_shape(self, points: np.ndarray) -> Shape:
        """Convert one (N, 3) input or output of the network to a shape, for display."""
        return Shape(points[:DEFAULT_POINT_COUNT])

    def _decode_prior(self, codes: Codes, prior: np.ndarray) -> np.ndarray:
        chunks = [self._decode_chunk(codes, chunk) for chunk in self.split_prior(prior)]
        return np.concatenate(chunks, axis=1)[:, : len(prior)]

    def _decode_chunk(self, codes: Codes, prior: np.ndarray) -> np.ndarray:
        return apply_in_batches(functools.partial(decode_codes, self.network, self.variables, prior), codes)


def split_into_subsets(clouds: np.ndarray, subset_size: int) -> np.ndarray:
    """Split the first DEFAULT_POINT_COUNT points of each cloud into subsets.

    Args:
        clouds: (batch, N, 3) points in random order. They are repeated if there are too few.
        subset_size: the number of points in a subset.

    Returns:
        (batch, subsets, subset_size, 3) points.
    """
    subset_count = max(1, DEFAULT_POINT_COUNT // subset_size)
    indices = np.arange(subset_count * subset_size) % clouds.shape[1]
    return clouds[:, indices.reshape(-1, subset_size)]


def average_over_subsets(
    function: Callable[[Array], PyTree], subsets: Float[Array, "batch subsets points 3"]
) -> PyTree:
    """Apply a network to every subset, and average the results of each cloud.

    Args:
        function: maps (rows, points, 3) clouds to a tree of (rows, features) arrays.
        subsets: the result of `split_into_subsets`.

    Returns:
        The same tree, with (batch, features) leaves.
    """

    def apply_sequentially(clouds: Array) -> PyTree:
        # One subset's activations fit in the CPU's cache.
        return jax.tree.map(lambda result: result[:, 0], lax.map(function, clouds[:, None]))

    clouds = subsets.reshape(-1, *subsets.shape[2:])
    results = lax.platform_dependent(clouds, cpu=apply_sequentially, default=function)
    return jax.tree.map(lambda result: result.reshape(*subsets.shape[:2], -1).mean(1), results)


def apply_in_batches(function: Callable[[Any], Any], inputs: PyTree) -> PyTree:
    """Call a jitted function on batches of 1 or INFERENCE_BATCH_SIZE rows.

    Args:
        function: maps a tree of arrays to a tree of arrays with as many rows.
        inputs: arrays with a common leading axis. The last batch is padded with copies of the last row.

    Returns:
        The concatenated results without the padding, as NumPy arrays.
    """
    row_count = len(jax.tree.leaves(inputs)[0])
    batch_size = 1 if row_count == 1 else INFERENCE_BATCH_SIZE
    padded_rows = np.minimum(np.arange(_round_up(row_count, batch_size)), row_count - 1)
    results = [
        function(jax.tree.map(lambda array, rows=rows: array[rows], inputs))
        for rows in padded_rows.reshape(-1, batch_size)
    ]
    return jax.tree.map(lambda *batches: np.concatenate(batches)[:row_count], *results)


@functools.partial(jax.jit, static_argnums=0)
def encode_subsets(
    network: USTNet, variables: PyTree, subsets: Float[Array, "batch subsets points 3"]
) -> Codes:
    """Return each cloud's codes, averaged over its subsets."""
    return average_over_subsets(functools.partial(network.apply, variables, method="encode"), subsets)


@functools.partial(jax.jit, static_argnums=0)
def decode_codes(network: USTNet, variables: PyTree, prior: Array, codes: Codes) -> Array:
    """Return the generator's (batch, points, 3) output for one (points, D) prior."""
    return network.apply(variables, codes, prior, method="decode")  # ty: ignore[invalid-explicit-return]


def _round_up(count: int, multiple: int) -> int:
    return count + -count % multiple
