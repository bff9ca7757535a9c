"""Not in the paper: the loss that keeps a mesh's pose when its domain changes."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ustnet_jax.translation.spiral.template import Template

PATCH_LEVEL_COUNT = 2  # Wider patches converge faster, but those of coarser levels span joints.
RIDGE_FACTOR = 0.01  # A flat patch does not constrain the motion along its normal.


class PoseRetention:
    """A deformation-transfer loss on local patches.

    Each patch of a translation must deform from its domain's mean shape by the same linear map as the
    source's patch does from its own. So a longer leg rotates by the same angle, not by the same distance.
    """

    def __init__(self, template: Template) -> None:
        self.means, self.weights = template.alignment
        self.patches = _build_patches(template)
        self.mean_edges = self._compute_edge_vectors(self.means)
        scatter = self.mean_edges.swapaxes(2, 3) @ self.mean_edges
        ridge = RIDGE_FACTOR * np.trace(scatter, axis1=2, axis2=3)[..., None, None] + 1e-12
        # Ridge regression: these map the motion of a patch's edges to its best-fitting linear map.
        self.pseudoinverses = np.linalg.solve(scatter + ridge * np.eye(3), self.mean_edges.swapaxes(2, 3))

    def __call__(
        self,
        translations: Float[Array, "batch vertices 3"],
        inputs: Float[Array, "batch vertices 3"],
        sources: Int[Array, " batch"],
        targets: Int[Array, " batch"],
    ) -> Float[Array, ""]:
        """Return the L1 loss of translating `inputs` from the domain indices `sources` to `targets`."""
        means, mean_edges, pseudoinverses = map(
            jnp.asarray, (self.means, self.mean_edges, self.pseudoinverses)
        )
        motion = self._compute_edge_vectors(inputs - means[sources])
        expected_motion = motion + (mean_edges[targets] - mean_edges[sources]) @ (
            pseudoinverses[sources] @ motion
        )
        offsets = translations - means[targets]
        # Edge vectors are translation-invariant, so the second term fixes the weighted centroid.
        return (
            jnp.abs(self._compute_edge_vectors(offsets) - expected_motion).mean()
            + jnp.abs(self.weights @ offsets).mean()
        )

    def _compute_edge_vectors(self, meshes: Array | np.ndarray) -> Array | np.ndarray:
        """Return (batch, patches, length - 1, 3) vectors from each patch's first vertex to its others."""
        corners = meshes[:, self.patches]
        return corners[:, :, 1:] - corners[:, :, :1]


def _build_patches(template: Template) -> np.ndarray:
    """Return the (patches, length) spirals around the finer levels' kept vertices, as template indices."""
    patches, finest_indices = [], np.arange(len(template.hierarchy[0].spirals))
    for level in template.hierarchy[:PATCH_LEVEL_COUNT]:
        spirals = level.spirals[level.kept]
        patches.append(finest_indices[np.where(spirals == len(finest_indices), spirals[:, :1], spirals)])
        finest_indices = finest_indices[level.kept]
    return np.concatenate(patches)
