"""SpiralNet (Pierson et al., 2022, section 4.3): spiral convolutions on standardised coordinates."""

import flax.linen as nn
from jaxtyping import Array, PyTree

from ustnet_jax.geometry.hierarchy import LEVEL_SCHEMA, Hierarchy
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.models.autoencoders.network import FixedArrays, Network
from ustnet_jax.models.layers.spiral import SpiralDecoder, SpiralEncoder


class SpiralNet(Network):
    """An auto-encoder whose inputs must have the template's topology.

    Attributes:
        widths: the number of channels at each level of the mesh hierarchy, finest first.
    """

    widths: tuple[int, ...]

    def setup(self) -> None:
        self.encoder = SpiralEncoder(self.widths, self.latent_size)
        self.decoder = SpiralDecoder(self.widths)

    @nn.nowrap
    def build_inputs(self, shape: Shape, fixed_arrays: FixedArrays) -> PyTree | None:
        if len(shape.vertices) != len(fixed_arrays["mean"]):
            return None
        return super().build_inputs(shape, fixed_arrays)

    def encode(self, inputs: Array, fixed_arrays: FixedArrays, train: bool) -> Array:
        return self.encoder(
            (inputs - fixed_arrays["mean"]) / fixed_arrays["deviation"], self._get_hierarchy(fixed_arrays)
        )

    def decode(self, codes: Array, fixed_arrays: FixedArrays) -> Array:
        return fixed_arrays["mean"] + fixed_arrays["deviation"] * self.decoder(
            codes, self._get_hierarchy(fixed_arrays)
        )

    def _get_hierarchy(self, fixed_arrays: FixedArrays) -> Hierarchy:
        return tuple(
            LEVEL_SCHEMA.deserialize(fixed_arrays[f"level{depth}"]) for depth in range(len(self.widths))
        )
