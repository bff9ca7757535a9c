"""The domain classifier with which `translation.classifier` scores translations."""

import flax.linen as nn
from jaxtyping import Array, Float

from ustnet_jax.models.layers.pointnet import PointNet


class Classifier(nn.Module):
    """A PointNet that returns domain logits and the features that they are computed from."""

    widths: tuple[int, ...]
    domain_count: int

    @nn.compact
    def __call__(self, clouds: Float[Array, "batch points 3"], train: bool = False) -> tuple[Array, Array]:
        features = nn.relu(PointNet(self.widths, self.widths[-1:], name="trunk")(clouds, train))
        return nn.Dense(self.domain_count, name="logits")(features), features
