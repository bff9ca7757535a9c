"""The arrays that each auto-encoder network needs from its training set, computed once before training."""

import math

import jax
import numpy as np
from jaxtyping import Array, PyTree
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from ustnet_jax.data.dataset import Dataset
from ustnet_jax.data.pca import compute_principal_components
from ustnet_jax.data.space import TemplateSpace
from ustnet_jax.geometry.hierarchy import LEVEL_SCHEMA
from ustnet_jax.geometry.proximity import sample_farthest_points
from ustnet_jax.geometry.quadrature import sample_stratified_quadrature
from ustnet_jax.models.autoencoders.network import FixedArrays, Network
from ustnet_jax.models.autoencoders.spiralnet import SpiralNet
from ustnet_jax.models.autoencoders.surface import SurfaceAutoencoder, compute_anchor_moments
from ustnet_jax.ops.resampling import Triangulations

CANDIDATES_PER_ANCHOR = 8
# An anchor's kernel is at least this many times as wide as the RMS displacement of the surface there.
WIDTH_PER_DISPLACEMENT = 1.5
STATISTICS_SHAPE_COUNT = 128
RANDOM_FIELD_WIDTH = 0.5


def prepare_network_data(
    network: Network, dataset: Dataset, space: TemplateSpace, vertices: np.ndarray
) -> tuple[FixedArrays, PyTree]:
    """Precompute what `network` needs from the training set.

    Args:
        network: the network to train.
        dataset: the whole dataset.
        space: its space.
        vertices: (shapes, V, 3) training vertices, or (shapes, N, 3) points of training scans.

    Returns:
        The network's fixed arrays, and the `sampling_data` for its `sample_inputs`.
    """
    fixed_arrays: FixedArrays = {"mean": space.mean, "deviation": space.deviation, "faces": space.faces}
    if isinstance(network, SurfaceAutoencoder):
        surface_arrays, triangulations = _prepare_surface_data(network, bool(dataset.scans), space, vertices)
        return fixed_arrays | surface_arrays, triangulations
    if isinstance(network, SpiralNet):
        assert dataset.meshes is not None
        for depth, level in enumerate(dataset.meshes.hierarchy):
            fixed_arrays[f"level{depth}"] = LEVEL_SCHEMA.serialize(level)
    return fixed_arrays, None


def _prepare_surface_data(
    network: SurfaceAutoencoder, are_scans: bool, space: TemplateSpace, vertices: np.ndarray
) -> tuple[FixedArrays, Triangulations | None]:
    """Compute the anchors, their kernel widths, the decoder's basis and the moments' statistics."""
    candidates, _ = sample_stratified_quadrature(space.template, CANDIDATES_PER_ANCHOR * network.anchor_count)
    anchor_indices, spacing = sample_farthest_points(candidates.points, network.anchor_count)
    anchors = candidates.points[anchor_indices]
    examples = vertices[np.arange(STATISTICS_SHAPE_COUNT) * len(vertices) // STATISTICS_SHAPE_COUNT]
    if are_scans:
        triangulations = None
        squared_distances = [KDTree(scan).query(anchors)[0] ** 2 for scan in examples]
        displacements = np.sqrt(np.mean(squared_distances, axis=0))
        basis = _compute_smooth_basis(space.mean, anchors, network.latent_size) * float(displacements.mean())
    else:
        triangulations = Triangulations.from_template(space.template)
        _, nearest_vertices = KDTree(space.mean).query(anchors)
        displacements = np.linalg.norm(space.deviation, axis=1)[nearest_vertices]
        basis_size = max(network.latent_size, network.component_count)
        basis = compute_principal_components(vertices - space.mean, basis_size)
    widths = np.maximum(spacing, WIDTH_PER_DISPLACEMENT * displacements)
    fixed_arrays = {
        "anchors": anchors.astype(np.float32),
        "widths": widths.astype(np.float32),
        "basis": basis,
    }

    @jax.jit
    def sample_moments(shapes: Array, fixed_arrays: FixedArrays, sampling_data: PyTree, key: Array) -> Array:
        return compute_anchor_moments(
            network.sample_inputs(shapes, fixed_arrays, sampling_data, key), fixed_arrays
        )

    moments = np.asarray(sample_moments(examples, fixed_arrays, triangulations, jax.random.key(0)))
    # The gain standardises each moment, with a floor so that a nearly constant one is not amplified.
    deviation = moments.std(0)
    gain = np.where(deviation > 0, 1 / (deviation + 0.1 * deviation.mean(0) + 1e-6), 0)
    return fixed_arrays | {"moment_mean": moments.mean(0), "moment_gain": gain}, triangulations


def _compute_smooth_basis(vertices: np.ndarray, anchors: np.ndarray, basis_size: int) -> np.ndarray:
    """Return (basis_size, V, 3) deformations for unregistered data: a Gaussian random field's modes."""
    fields = np.exp(-cdist(anchors, vertices, "sqeuclidean") / RANDOM_FIELD_WIDTH**2)
    modes = compute_principal_components(fields, math.ceil(basis_size / 3))
    # Taking the square root of each norm strengthens the finer modes, so that the optimiser can use them.
    modes /= np.sqrt(np.linalg.norm(modes, axis=1, keepdims=True))
    modes /= np.abs(modes[0]).max()
    # Each scalar mode gives one deformation along each axis.
    deformations = np.einsum("mv,ab->mavb", modes, np.eye(3, dtype=np.float32))
    return deformations.reshape(-1, *vertices.shape)[:basis_size]
