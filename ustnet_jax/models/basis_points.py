"""An encoder on a basis point set (Prokudin et al., 2019): a cloud's distances from a fixed grid."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from ustnet_jax.models.layers.residual import NormalizedBlockDense, ResidualMLP
from ustnet_jax.models.registry import register_encoder
from ustnet_jax.ops.chamfer import compute_distances_to_nearest

GRID_RESOLUTION = 10
# These lengths are in the normalised frame, where a shape's box diagonal is 2.
BOX_MARGIN = 0.04
DISTANCE_SCALE = 0.15
BOX_FEATURE_GAIN = 4.0  # Upweights the six box features relative to the thousand distances.


def compute_basis_features(cloud: Float[Array, "points 3"]) -> Float[Array, " features"]:
    """Describe a normalised cloud independently of its point order.

    The grid spans the cloud's own bounding box, so a feature keeps its meaning when the proportions change.

    Args:
        cloud: (N, 3) normalised points.

    Returns:
        (GRID_RESOLUTION**3 + 6,) features: exp(-distance / DISTANCE_SCALE) from each grid point to the cloud,
        followed by the box's half-size and centre, times BOX_FEATURE_GAIN.
    """
    box_min = cloud.min(0)
    box_max = cloud.max(0)
    center = (box_min + box_max) / 2
    half_size = (box_max - box_min) / 2 + BOX_MARGIN
    cells = np.indices((GRID_RESOLUTION,) * 3, np.float32).reshape(3, -1).T
    unit_grid = (2 * cells + 1) / GRID_RESOLUTION - 1
    distances = compute_distances_to_nearest(center + half_size * unit_grid, cloud)
    box_features = jnp.concatenate([half_size, center])
    return jnp.concatenate([jnp.exp(-distances / DISTANCE_SCALE), BOX_FEATURE_GAIN * box_features])


class BasisPointEncoder(nn.Module):
    """`compute_basis_features` and a perceptron. Unlike PointNet, it runs no layer on each point.

    Attributes:
        widths: the widths of the hidden layers.
        features: the length of the code.
        dtype: the type of the products' factors.
    """

    widths: tuple[int, ...]
    features: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, clouds: Float[Array, "batch points 3"], train: bool) -> Float[Array, "batch features"]:
        basis_features = jax.vmap(compute_basis_features)(clouds)
        hidden = ResidualMLP(self.widths, self.dtype, name="trunk")(basis_features, train)
        return NormalizedBlockDense(self.features, name="head")(hidden, train)


def _build_encoder(model: ConfigDict, features: int) -> BasisPointEncoder:
    """Build an encoder whose widths are `model.encoder_widths`, scaled by `features / model.content`."""
    widths = tuple(max(features, width * features // model.content) for width in model.encoder_widths)
    return BasisPointEncoder(widths, features, jnp.dtype(model.precision))


register_encoder("basis_points", _build_encoder)
