"""USTNet's loss terms. They follow the authors' code where it departs from the printed equations.

A batch is two halves: row i of the first is paired with row i of the second, from another domain.
"""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from ustnet_jax.models.layers.normalized import EPSILON
from ustnet_jax.models.registry import LOSSES as LOSSES
from ustnet_jax.models.registry import register_loss
from ustnet_jax.models.ustnet import Codes, Modulation, compute_domain_logits
from ustnet_jax.ops.chamfer import compute_distances_to_nearest
from ustnet_jax.ops.energy import compute_energy_distance

Scalar = Float[Array, ""]
STYLE_SMOOTHING = 0.1
RETENTION_SATURATION_DISTANCE = 0.08
DENSITY_POINT_COUNT = 128


@dataclasses.dataclass
class Outputs:
    """What one training step has computed, for the loss terms. All clouds are normalised."""

    inputs: Float[Array, "batch targets 3"]
    domains: Int[Array, " batch"]  # Indices into the sorted domain names.
    domain_count: int
    codes: Codes
    modulation: Modulation
    reconstructions: Float[Array, "batch points 3"]
    translations: Float[Array, "batch points 3"]  # Each row's content in its partner's style.
    translation_codes: Codes  # The translations, encoded again.
    logits: Float[Array, "batch domains"]  # The discriminator's, of the content.
    # All the generated points. A generator that oversamples has more than the fields above hold.
    dense_reconstructions: Float[Array, "batch generated 3"]
    dense_translations: Float[Array, "batch generated 3"]
    query_count: int | None  # The points of each cloud whose distances are averaged, or None for all.

    @functools.cached_property
    def chamfer(self) -> tuple[Scalar, Scalar]:
        """The results of `compute_reconstruction_loss`, cached because two terms share the search."""
        return compute_reconstruction_loss(self.dense_reconstructions, self.inputs, self.query_count)


def swap_pairs(batch: Array) -> Array:
    """Replace each row of `batch` with its partner, by swapping the two halves."""
    return jnp.roll(batch, len(batch) // 2, axis=0)


def compute_nearest_distances(
    first: Float[Array, "batch n 3"], second: Float[Array, "batch m 3"], query_count: int | None
) -> tuple[Array, Array]:
    """Return the distances from `first` to `second` and back, each for the first `query_count` points.

    Fewer queries leave the mean unbiased. Fewer targets would favour points that spread around the surface.
    """
    search = jax.vmap(compute_distances_to_nearest)
    return search(first[:, :query_count], second), search(second[:, :query_count], first)


def compute_reconstruction_loss(
    outputs: Float[Array, "batch n 3"], inputs: Float[Array, "batch m 3"], query_count: int | None = None
) -> tuple[Scalar, Scalar]:
    """Return L_r, the Chamfer distance (not squared), and its output-to-input half, the `strays` term."""
    output_to_input, input_to_output = (
        distances.mean() for distances in compute_nearest_distances(outputs, inputs, query_count)
    )
    return output_to_input + input_to_output, output_to_input


def compute_retention_loss(
    translations: Float[Array, "batch n 3"], inputs: Float[Array, "batch m 3"], query_count: int | None = None
) -> Scalar:
    """Not in the paper: a Chamfer distance to the source that saturates with distance.

    It penalises small displacements, but has no gradient on a part that was added or removed.
    """
    distances = compute_nearest_distances(translations, inputs, query_count)
    forward_loss, backward_loss = (
        jnp.tanh(direction / RETENTION_SATURATION_DISTANCE).mean() for direction in distances
    )
    return RETENTION_SATURATION_DISTANCE * (forward_loss + backward_loss)


def compute_density_loss(outputs: Float[Array, "batch n 3"], inputs: Float[Array, "batch m 3"]) -> Scalar:
    """Not in the paper: the energy distance between samples of the two clouds.

    The Chamfer distance alone lets points crowd on the predictable parts, and leaves the others sparse.
    """
    samples = outputs[:, :DENSITY_POINT_COUNT], inputs[:, :DENSITY_POINT_COUNT]
    return jax.vmap(compute_energy_distance)(*samples).mean()


def compute_latent_consistency_loss(actual: Codes, expected: Codes) -> Scalar:
    """L_l: a mean squared error for each code and each direction, the four added."""
    return 2 * sum(jnp.mean((a - b) ** 2) for a, b in zip(actual, expected, strict=True))  # ty: ignore[invalid-explicit-return]


def compute_fusion_kl(modulation: Modulation) -> Scalar:
    """L_z^KL (equation 1): the two styles of a pair, added as Gaussians, against N(0, I)."""
    variance = jnp.exp(modulation.log_variance)
    divergence = _compute_kl_from_standard_normal(
        modulation.shift + swap_pairs(modulation.shift), variance + swap_pairs(variance)
    )
    return divergence.sum(1).mean()


def compute_content_kl(content: Float[Array, "batch content"]) -> Scalar:
    """L_c^KL, on each code's own mean and variance."""
    return _compute_kl_from_standard_normal(content.mean(1), content.var(1) + EPSILON).mean()


def compute_confusion_loss(logits: Float[Array, "batch domains"]) -> Scalar:
    """L_c^AE: the cross-entropy of the discriminator's `logits` against the uniform distribution."""
    return -jax.nn.log_softmax(logits).mean()


def compute_discriminator_loss(
    logits: Float[Array, "batch domains"], domains: Int[Array, " batch"], smoothing: float
) -> Scalar:
    """L_c^D: the cross-entropy of `logits` against `domains`, with label smoothing."""
    labels = optax.smooth_labels(jax.nn.one_hot(domains, logits.shape[1]), smoothing)
    return optax.softmax_cross_entropy(logits, labels).mean()


def compute_style_domain_loss(
    style: Float[Array, "batch style"], domains: Int[Array, " batch"], domain_count: int
) -> Scalar:
    """Not in the paper: the cross-entropy of the domain logits that are read from the style."""
    return compute_discriminator_loss(compute_domain_logits(style, domain_count), domains, STYLE_SMOOTHING)


def compute_decorrelation_loss(content: Float[Array, "batch content"]) -> Scalar:
    """Not in the paper: the mean squared correlation between the content's dimensions.

    Without it they can all copy one factor, and hide the domain from the discriminator in what is left.
    """
    content = standardize_codes(content)
    return jnp.mean((content @ content.T / content.shape[1]) ** 2)


def standardize_codes(codes: Float[Array, "batch code"]) -> Float[Array, "batch code"]:
    """Give each dimension zero mean and unit variance over the batch."""
    return (codes - codes.mean(0)) * jax.lax.rsqrt(codes.var(0) + EPSILON)


def _compute_kl_from_standard_normal(mean: Array, variance: Array) -> Array:
    return (mean * mean + variance - jnp.log(variance) - 1) / 2


def _compute_step_retention(step: Outputs) -> Scalar:
    """Return the retention loss on half the reconstruction's queries, because its weight is far smaller."""
    query_count = None if step.query_count is None else math.ceil(step.query_count / 2)
    return compute_retention_loss(step.dense_translations, step.inputs, query_count)


def _compute_step_style_consistency(step: Outputs) -> Scalar:
    """Return the two style terms of `latent_consistency`, so that they can be weighted separately."""
    return 2 * jnp.mean((step.translation_codes.style - swap_pairs(step.codes.style)) ** 2)


register_loss("reconstruction", lambda step: step.chamfer[0])
register_loss("strays", lambda step: step.chamfer[1])
register_loss("retention", _compute_step_retention)
register_loss("density", lambda step: compute_density_loss(step.reconstructions, step.inputs))
register_loss("style_consistency", _compute_step_style_consistency)
register_loss(
    "latent_consistency",
    lambda step: compute_latent_consistency_loss(
        step.translation_codes, Codes(step.codes.content, swap_pairs(step.codes.style))
    ),
)
register_loss("confusion", lambda step: compute_confusion_loss(step.logits))
register_loss("fusion_kl", lambda step: compute_fusion_kl(step.modulation))
register_loss("content_kl", lambda step: compute_content_kl(step.codes.content))
register_loss("decorrelation", lambda step: compute_decorrelation_loss(step.codes.content))
register_loss(
    "style_domain", lambda step: compute_style_domain_loss(step.codes.style, step.domains, step.domain_count)
)
