"""AtlasNet (Groueix et al., 2018): a shape as square patches, each deformed by its own network."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from ustnet_jax.models.layers.normalized import BatchNorm, Moments, compute_moments, kernel_init
from ustnet_jax.models.layers.patches import PatchLayout
from ustnet_jax.models.registry import Generator, register_generator

PLASTIC_NUMBER = 1.324717957244746  # The real root of x^3 = x + 1, which generates the R2 sequence.


class Patch(nn.Module):
    """An MLP from the unit square to space. The code is added to its first layer, before normalisation."""

    widths: tuple[int, ...]
    layout: PatchLayout

    @nn.compact
    def __call__(
        self, square: Float[Array, "points 2"], codes: Float[Array, "batch code"], train: bool
    ) -> Float[Array, "batch points 3"]:
        lift = self.param("lift", kernel_init, (2, codes.shape[1]))
        # Every code is added to every point, so the moments of their sums are the sums of their moments.
        sum_moments = (
            Moments(*map(jnp.add, compute_moments(square @ lift), compute_moments(codes))) if train else None
        )
        gain, shift = BatchNorm(codes.shape[1], name="norm")(sum_moments)
        x = nn.relu(self.layout.compute_outer_sum(codes * gain + shift, square, lift * gain))
        for depth, width in enumerate(self.widths):
            x = nn.relu(self.layout.build_normalized_dense(width, f"hidden_{depth}")(x, train))
        kernel = self.param("kernel", kernel_init, (self.widths[-1], 3))
        return self.layout.project_to_points(x, kernel, len(codes)) + self.param(
            "bias", nn.initializers.zeros, (3,)
        )


class PatchGenerator(Generator):
    """A generator of square patches. Point i of the prior lies on patch i modulo the number of patches."""

    patches: int
    widths: tuple[int, ...]
    dtype: DTypeLike = jnp.float32

    pointwise = True

    @nn.nowrap
    def even_prior(self, count: int) -> Any:
        """Return (count, 2) points of Roberts's R2 low-discrepancy sequence, the same on each patch."""
        indices_in_patch = np.arange(count)[:, None] // self.patches
        return np.float32((0.5 + indices_in_patch / PLASTIC_NUMBER ** np.array([1, 2])) % 1)

    @nn.nowrap
    def mesh_prior(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return about `count` points as a square grid on every patch, and its (F, 3) triangles."""
        side = max(2, round((count / self.patches) ** 0.5))
        square = np.mgrid[0 : 1 : side * 1j, 0 : 1 : side * 1j].reshape(2, -1).T
        corners = np.arange(side * side).reshape(side, side)[:-1, :-1].reshape(-1, 1, 1)
        triangles = corners + np.array([[0, side, 1], [1, side, side + 1]])
        faces = triangles.reshape(-1, 3) * self.patches + np.arange(self.patches)[:, None, None]
        return square.repeat(self.patches, axis=0), faces.reshape(-1, 3)


class AtlasNet(PatchGenerator):
    """The paper's generator G: each patch has a network of its own."""

    @nn.compact
    def __call__(
        self, codes: Float[Array, "batch code"], prior: Float[Array, "points 2"], train: bool
    ) -> Float[Array, "batch points 3"]:
        layout = PatchLayout.choose_fastest(codes.size * len(prior), self.dtype, train)
        patch = Patch(self.widths, layout, name="patches")
        points = layout.map_patches(patch, prior.reshape(-1, self.patches, 2), codes, train)
        return points.reshape(len(codes), -1, 3)


def _build_atlasnet(model_config: ConfigDict) -> AtlasNet:
    widths = tuple(model_config.patch_widths)
    return AtlasNet(model_config.points, model_config.patches, widths, jnp.dtype(model_config.precision))


register_generator("atlasnet", _build_atlasnet)
