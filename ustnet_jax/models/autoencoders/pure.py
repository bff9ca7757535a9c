"""An auto-encoder as one pure Flax module, in the training data's position and units."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from ustnet_jax.geometry.frames import Frame
from ustnet_jax.geometry.quadrature import Quadrature
from ustnet_jax.models.autoencoders.network import FixedArrays, Network
from ustnet_jax.models.autoencoders.surface import SurfaceAutoencoder


class PureAutoencoder(nn.Module):
    """The network's single pass, in evaluation mode. Its constants are in the collection "fixed"."""

    inner: Network

    def encode(
        self, points: Float[Array, "batch points 3"], weights: Any = None, slack: Any = None
    ) -> Float[Array, "batch latent"]:
        """Encode a batch of shapes.

        Args:
            points: samples of the surface for `surface`, any points for `pointnet`, and the template's
                vertices for the other networks.
            weights: (batch, points), for `surface` only, as in `Quadrature`. None means even samples.
            slack: (batch, points), for `surface` only, as in `Quadrature`. None means zero.
        """
        fixed_arrays = dict(self.variables["fixed"])
        normalized_points = (jnp.asarray(points) - fixed_arrays["centre"]) / fixed_arrays["scale"]
        if isinstance(self.inner, SurfaceAutoencoder):
            weights = jnp.ones(points.shape[:2]) if weights is None else weights
            slack = jnp.zeros(points.shape[:2]) if slack is None else slack / fixed_arrays["scale"] ** 2
            inputs = Quadrature(normalized_points, weights, slack)  # ty: ignore[invalid-argument-type]
            return self.inner.encode(inputs, fixed_arrays, train=False)
        # For these networks `sample_inputs` is deterministic: at most it appends the vertex normals.
        inputs = self.inner.sample_inputs(normalized_points, fixed_arrays, None, jax.random.key(0))
        return self.inner.encode(inputs, fixed_arrays, train=False)

    def decode(self, codes: Float[Array, "batch latent"]) -> Float[Array, "batch vertices 3"]:
        """Return the template's vertices for each code."""
        fixed_arrays = dict(self.variables["fixed"])
        return (
            self.inner.decode(jnp.asarray(codes), fixed_arrays) * fixed_arrays["scale"]
            + fixed_arrays["centre"]
        )

    def __call__(self, points: Array, weights: Any = None, slack: Any = None) -> Array:
        return self.decode(self.encode(points, weights, slack))


def build_pure_variables(network_variables: PyTree, fixed_arrays: FixedArrays, frame: Frame) -> PyTree:
    """Return the variables of a `PureAutoencoder` whose inner network works in the normalised `frame`."""
    variables = {collection: {"inner": values} for collection, values in network_variables.items()}
    normalization = {"centre": jnp.float32(frame.center), "scale": jnp.float32(frame.scale)}
    return variables | {"fixed": fixed_arrays | normalization}
