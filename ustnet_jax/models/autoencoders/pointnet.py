"""The PointNet auto-encoder, with or without normals (Pierson et al., 2022, sections 4.1 and 4.2).

Its inputs are not standardised per vertex, because that would make it depend on their order.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from ustnet_jax.geometry.shape import Shape
from ustnet_jax.models.autoencoders.network import FixedArrays, Network
from ustnet_jax.models.layers.normalized import NormalizedDense
from ustnet_jax.models.layers.pointnet import PooledDense
from ustnet_jax.ops.normals import compute_vertex_normals


class PointNetAutoencoder(Network):
    """A PointNet encoder with an input transform (T-Net), and a decoder with one hidden layer.

    Attributes:
        use_normals: whether each point's features include its vertex normal, which needs a mesh.
        tnet_widths: the widths of the T-Net's per-point layers.
        tnet_head_width: the width of the T-Net's layer after pooling.
        widths: the widths of the encoder's per-point layers.
        head_widths: the widths of the encoder's layers after pooling.
        decoder_width: the width of the decoder's hidden layer.
    """

    use_normals: bool
    tnet_widths: tuple[int, ...]
    tnet_head_width: int
    widths: tuple[int, ...]
    head_widths: tuple[int, ...]
    decoder_width: int

    @nn.nowrap
    def sample_inputs(
        self, vertices: Array, fixed_arrays: FixedArrays, sampling_data: PyTree, key: Array
    ) -> Array:
        return _append_normals(vertices, fixed_arrays["faces"]) if self.use_normals else vertices

    @nn.nowrap
    def build_inputs(self, shape: Shape, fixed_arrays: FixedArrays) -> PyTree | None:
        points = super().build_inputs(shape, fixed_arrays)
        if not self.use_normals:
            return points
        return _append_normals(points, shape.faces) if shape.is_mesh else None

    @nn.compact
    def encode(
        self, inputs: Float[Array, "batch points channels"], fixed_arrays: FixedArrays, train: bool
    ) -> Array:
        channel_count = inputs.shape[2]
        tnet_features = _PointNetTrunk(self.tnet_widths, (self.tnet_head_width,), name="tnet")(inputs, train)
        # The T-Net predicts the transform's difference from the identity.
        transform = nn.Dense(channel_count**2, kernel_init=nn.initializers.zeros, name="transform")
        residual_matrices = transform(tnet_features).reshape(-1, channel_count, channel_count)
        aligned_inputs = inputs + inputs @ residual_matrices
        features = _PointNetTrunk(self.widths, self.head_widths, name="trunk")(aligned_inputs, train)
        return nn.Dense(self.latent_size, name="code")(features)

    @nn.compact
    def decode(self, codes: Array, fixed_arrays: FixedArrays) -> Array:
        hidden = nn.leaky_relu(nn.Dense(self.decoder_width, name="hidden")(codes))
        offsets = nn.Dense(fixed_arrays["mean"].size, kernel_init=nn.initializers.zeros, name="vertices")(
            hidden
        )
        return fixed_arrays["mean"] + fixed_arrays["deviation"] * offsets.reshape(len(codes), -1, 3)


class _PointNetTrunk(nn.Module):
    """Per-point layers, max pooling and a head.

    Unlike USTNet's PointNet, it takes any number of channels and has a ReLU after every layer.
    """

    widths: tuple[int, ...]
    head_widths: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Float[Array, "batch points channels"], train: bool) -> Float[Array, "batch width"]:
        for width in self.widths[:-1]:
            x = nn.relu(NormalizedDense(width)(x, train))
        x = nn.relu(PooledDense(self.widths[-1])(x, train))
        for width in self.head_widths:
            x = nn.relu(NormalizedDense(width)(x, train))
        return x


@jax.jit
def _append_normals(
    vertices: Float[Array, "batch vertices 3"], faces: Array
) -> Float[Array, "batch vertices 6"]:
    return jnp.concatenate([vertices, compute_vertex_normals(vertices, faces)], axis=2)
