"""The editor's part segmentation network. `editing.segmenter` computes its features and trains it."""

import flax.linen as nn
from jaxtyping import Array, Float

RESIDUAL_LAYER_COUNT = 2


class SegmenterNetwork(nn.Module):
    """A residual MLP from a point's occupancy features to the logits of the two domains' parts."""

    width: int

    @nn.compact
    def __call__(self, features: Float[Array, "points features"]) -> Float[Array, "points 2"]:
        x = nn.relu(nn.Dense(self.width)(3 * features - 1))  # Most features lie in [0, 1].
        for _ in range(RESIDUAL_LAYER_COUNT):
            x = x + nn.relu(nn.Dense(self.width)(x))
        return nn.Dense(2)(x)
