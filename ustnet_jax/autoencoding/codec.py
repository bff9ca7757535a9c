"""Reconstructors, which map a shape in the `TemplateSpace` to the template's vertices."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree
from ml_collections import ConfigDict

from ustnet_jax.data.pca import compute_principal_components
from ustnet_jax.data.space import TemplateSpace
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.models.autoencoders.network import FixedArrays, Network
from ustnet_jax.models.autoencoders.pointnet import PointNetAutoencoder
from ustnet_jax.models.autoencoders.spiralnet import SpiralNet
from ustnet_jax.models.autoencoders.surface import SurfaceAutoencoder

# Returns (V, 3) vertices, or None if it does not support the shape's type or topology.
Reconstructor = Callable[[Shape], np.ndarray | None]


def build_network(config: ConfigDict) -> Network:
    """Build the Flax module that `config.network` names."""
    if config.network == "spiralnet":
        return SpiralNet(latent_size=config.latent, widths=config.spiralnet.widths)
    if config.network == "surface":
        return SurfaceAutoencoder(
            latent_size=config.latent,
            anchor_count=config.surface.anchors,
            point_count=config.surface.points,
            hidden_width=config.surface.hidden,
            component_count=config.surface.components,
        )
    return PointNetAutoencoder(
        latent_size=config.latent,
        use_normals=config.network == "pointnet_normals",
        tnet_widths=config.pointnet.tnet_widths,
        tnet_head_width=config.pointnet.tnet_head,
        widths=config.pointnet.widths,
        head_widths=config.pointnet.head,
        decoder_width=config.pointnet.decoder,
    )


class AutoencoderCodec:
    """A trained network in evaluation mode, applied to one shape at a time. It is a `Reconstructor`."""

    def __init__(self, network: Network, variables: PyTree, fixed_arrays: FixedArrays) -> None:
        self.network = network
        self.variables = jax.device_put(variables)
        self.fixed = jax.device_put(fixed_arrays)

    def encode(self, shape: Shape) -> np.ndarray | None:
        """Return the (latent,) code of `shape`, or None if the network does not support it."""
        inputs = self.network.build_inputs(shape, self.fixed)
        if inputs is None:
            return None
        return np.asarray(_encode(self.network, self.variables, inputs, self.fixed))[0]

    def decode(self, code: np.ndarray) -> np.ndarray:
        """Return the (V, 3) float64 vertices for a (latent,) code."""
        return np.asarray(_decode(self.network, self.variables, code[None], self.fixed), np.float64)[0]

    def __call__(self, shape: Shape) -> np.ndarray | None:
        code = self.encode(shape)
        return None if code is None else self.decode(code)


def build_baselines(
    space: TemplateSpace, training_vertices: np.ndarray, latent_size: int
) -> dict[str, Reconstructor]:
    """Build the two reconstructors that the networks are compared with.

    Args:
        space: the space of the training shapes.
        training_vertices: (shapes, V, 3), in `space`.
        latent_size: the number of principal components.

    Returns:
        "mean", which always returns the mean shape, and "pca", which projects on to the components.
    """
    components = compute_principal_components(training_vertices - space.mean, latent_size)
    components = components.reshape(-1, space.mean.size)
    components /= np.linalg.norm(components, axis=1, keepdims=True) + 1e-30

    def project_on_components(shape: Shape) -> np.ndarray | None:
        if shape.vertices.shape != space.mean.shape:
            return None
        offsets = (shape.vertices - space.mean).ravel().astype(np.float32)
        return space.mean + (components @ offsets @ components).reshape(-1, 3)

    return {"mean": lambda shape: space.mean, "pca": project_on_components}


@functools.partial(jax.jit, static_argnums=0)
def _encode(network: Network, variables: PyTree, inputs: PyTree, fixed_arrays: FixedArrays) -> Any:
    return network.apply(variables, inputs, fixed_arrays, train=False, method="encode")


@functools.partial(jax.jit, static_argnums=0)
def _decode(network: Network, variables: PyTree, codes: PyTree, fixed_arrays: FixedArrays) -> Any:
    return network.apply(variables, codes, fixed_arrays, method="decode")
