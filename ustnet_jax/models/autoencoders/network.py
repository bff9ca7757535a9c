"""The interface that training and inference need from each auto-encoder network."""

from typing import Any

import flax.linen as nn
import numpy as np
from jaxtyping import Array, Float, PyTree

from ustnet_jax.geometry.shape import Shape

# Arrays that are not trained: the space's "mean", "deviation" and "faces", and those of a single network.
# `autoencoding/network_data.py` computes them, and checkpoints store them under these keys.
FixedArrays = dict[str, Any]


class Network(nn.Module):
    """The base class of the auto-encoder networks. All coordinates are in the `TemplateSpace`.

    Attributes:
        latent_size: the length of a code.
    """

    latent_size: int

    @nn.nowrap
    def sample_inputs(
        self,
        vertices: Float[Array, "batch vertices 3"],
        fixed_arrays: FixedArrays,
        sampling_data: PyTree,
        key: Array,
    ) -> PyTree:
        """Return the encoder's inputs for a batch of training shapes. This runs under jit."""
        return vertices

    @nn.nowrap
    def build_inputs(self, shape: Shape, fixed_arrays: FixedArrays) -> PyTree | None:
        """Return the encoder's inputs for `shape` as a batch of one, or None if it is not supported."""
        return shape.vertices[None].astype(np.float32)

    def encode(self, inputs: Any, fixed_arrays: FixedArrays, train: bool) -> Float[Array, "batch latent"]:
        """Return the codes for `inputs` from `sample_inputs` or `build_inputs`."""
        raise NotImplementedError

    def decode(
        self, codes: Float[Array, "batch latent"], fixed_arrays: FixedArrays
    ) -> Float[Array, "batch vertices 3"]:
        """Return the template's vertices for each code."""
        raise NotImplementedError

    def __call__(self, inputs: Any, fixed_arrays: FixedArrays, train: bool) -> tuple[Array, Array]:
        """Return the (batch, latent) codes and the (batch, V, 3) reconstructed vertices."""
        codes = self.encode(inputs, fixed_arrays, train)
        return codes, self.decode(codes, fixed_arrays)
