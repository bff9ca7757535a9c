"""Adam and Muon, and their learning-rate schedules."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import PyTree

PAPER_DECAY_FRACTIONS = (120 / 180, 140 / 180, 145 / 180)  # USTNet's decay epochs, of its 180.
WARMUP_FRACTION = 0.02
# Pairs of a fraction of the steps and a fraction of the peak rate.
LINEAR_SCHEDULE_KNOTS = ((0, 0.1), (WARMUP_FRACTION, 1), (0.3, 1), (1, 0))
MIN_MUON_DIMENSION = 32
ADAM_UPDATE_RMS = 0.2  # The typical root mean square of Adam's updates, before the learning rate.


def build_schedule(name: str, peak_rate: float, step_count: int) -> optax.Schedule:
    """Build a learning-rate schedule.

    Args:
        name: "paper" divides the rate by 10 at each of PAPER_DECAY_FRACTIONS. "linear" interpolates
            LINEAR_SCHEDULE_KNOTS. "cosine" warms up linearly, and then decays to 0.1% of the peak.
        peak_rate: the largest learning rate.
        step_count: the length of the run.

    Returns:
        A function from the step to the learning rate.
    """
    if name == "linear":
        return lambda step: peak_rate * jnp.interp(step / step_count, *jnp.array(LINEAR_SCHEDULE_KNOTS).T)
    if name == "paper":
        decay_steps = jnp.array([round(fraction * step_count) for fraction in PAPER_DECAY_FRACTIONS])
        return lambda step: peak_rate * 0.1 ** jnp.sum(step >= decay_steps)
    return optax.warmup_cosine_decay_schedule(
        init_value=peak_rate / 10,
        peak_value=peak_rate,
        warmup_steps=int(WARMUP_FRACTION * step_count),
        decay_steps=step_count,
        end_value=peak_rate / 1000,
    )


def build_adam(
    schedule: optax.Schedule, beta1: float = 0.9, l2_penalty: float = 0.0, clip_norm: float = 0.0
) -> optax.GradientTransformation:
    """Build Adam, preceded by gradient clipping and an L2 penalty.

    Args:
        schedule: the learning rate at each step.
        beta1: the decay rate of the first moment.
        l2_penalty: this multiple of the parameters is added to the clipped gradient, as in PyTorch's Adam.
            It is not a decoupled weight decay.
        clip_norm: the maximum norm of each top-level module's gradient, or 0 for no clipping.

    Returns:
        The optimiser.
    """
    return _add_clipping_and_penalty(optax.adam(schedule, b1=beta1), l2_penalty, clip_norm)


def build_muon(
    schedule: optax.Schedule, beta1: float = 0.9, l2_penalty: float = 0.0, clip_norm: float = 0.0
) -> optax.GradientTransformation:
    """Build Muon (Jordan et al., 2024) for the large weight matrices, with Nesterov Adam for the others.

    Muon orthogonalises a matrix's momentum, so that all its singular directions are learned equally fast. It
    applies to an array whose last two axes are at least MIN_MUON_DIMENSION long. Leading axes, such as that
    of AtlasNet's patches, index separate matrices. Updates are scaled to ADAM_UPDATE_RMS, so that both
    optimisers can share a learning rate. The arguments and the result are as for `build_adam`.
    """

    def get_matrix_axes(weights: jax.Array) -> optax.contrib.MuonDimensionNumbers | None:
        is_large_matrix = weights.ndim >= 2 and min(weights.shape[-2:]) >= MIN_MUON_DIMENSION
        return optax.contrib.MuonDimensionNumbers(-2, -1) if is_large_matrix else None

    optimizer = optax.contrib.muon(
        schedule,
        adam_b1=beta1,
        muon_weight_dimension_numbers=lambda params: jax.tree.map(get_matrix_axes, params),
        consistent_rms=ADAM_UPDATE_RMS,
    )
    return _add_clipping_and_penalty(optimizer, l2_penalty, clip_norm)


OPTIMIZERS = {"adam": build_adam, "muon": build_muon}


def _add_clipping_and_penalty(
    optimizer: optax.GradientTransformation, l2_penalty: float, clip_norm: float
) -> optax.GradientTransformation:
    """Chain per-module gradient clipping, the L2 penalty and `optimizer`, in that order."""

    def clip_gradients(gradients: PyTree, _: PyTree) -> PyTree:
        if not clip_norm:
            return gradients
        return {
            name: optax.tree.scale(clip_norm / jnp.maximum(optax.tree.norm(gradient), clip_norm), gradient)
            for name, gradient in gradients.items()
        }

    return optax.chain(optax.stateless(clip_gradients), optax.add_decayed_weights(l2_penalty), optimizer)


def apply_gradients(
    optimizer: optax.GradientTransformation, gradients: PyTree, state: optax.OptState, params: PyTree
) -> tuple[PyTree, optax.OptState]:
    """Take one step of `optimizer`, and return the updated `params` and `state`."""
    updates, state = optimizer.update(gradients, state, params)
    return optax.apply_updates(params, updates), state
