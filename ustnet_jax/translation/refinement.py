"""Improving the encoders' codes at inference, for the generator's own output. It is not in the paper."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PyTree

from ustnet_jax.models.ustnet import Codes, USTNet
from ustnet_jax.translation.codec import Codec, apply_in_batches
from ustnet_jax.translation.losses import compute_reconstruction_loss
from ustnet_jax.translation.styles import StyleBank

# The content's offset is in units of each dimension's standard deviation over the training shapes.
LEARNING_RATE = 0.08
FINAL_LEARNING_RATE = 0.015
OFFSET_PENALTY = 0.02
STRAY_WEIGHT = 1.5
QUERY_COUNT = 256


class CodeRefiner(NamedTuple):
    """Refines codes. With `step_count` and `emphasis` at 0, it changes nothing.

    Attributes:
        codec: the networks.
        bank: the codes of the training shapes.
        step_count: the gradient steps that fit a content code to its shape.
        emphasis: how far a style is moved past its domain's mean, in distances between the domains.
    """

    codec: Codec
    bank: StyleBank
    step_count: int
    emphasis: float

    def encode(self, clouds: np.ndarray) -> Codes:
        """Return the refined codes of normalised (batch, N, 3) clouds."""
        return self.refine_codes(self.codec.encode(clouds), clouds)

    def refine_codes(self, codes: Codes, clouds: np.ndarray) -> Codes:
        """Refine the encoders' `codes` of normalised (batch, N, 3) `clouds`, as NumPy arrays."""
        if not self.step_count:
            return Codes(codes.content, self.emphasize_styles(codes.style))
        return apply_in_batches(lambda inputs: self.refine_traced(*inputs), (codes, clouds))

    def refine_traced(self, codes: Codes, clouds: Any) -> Codes:
        """Refine one batch of `codes`, as `refine_codes` does. It also runs under jit."""
        codes = Codes(codes.content, self.emphasize_styles(codes.style))
        if not self.step_count:
            return codes
        targets = self.codec.split_inputs(clouds).reshape(len(clouds), -1, 3)
        prior = self.codec.build_even_prior(targets.shape[1])
        deviations = self.bank.contents.std(0)
        network = self.codec.network
        contents = _fit_contents(
            network, self.step_count, self.codec.variables, prior, deviations, codes, targets
        )
        return Codes(contents, codes.style)

    def predict_styles(self, contents: Any, domain: int) -> Any:
        """Return the emphasised (batch, style) results of `StyleBank.predict_styles`."""
        return self.emphasize_styles(self.bank.predict_styles(contents, domain))

    def emphasize_styles(self, styles: Any) -> Any:
        """Move each of the (batch, style) NumPy or JAX `styles` away from the domains that it is not of.

        Along the line from their mean to its own domain's, which is at 1, it ends at 1 + `emphasis` or more.
        So a reference with a faint trait gives a clear one, and a second call changes nothing.
        """
        if not self.emphasis:
            return styles
        xp = styles.__array_namespace__()
        domains = np.unique(self.bank.domains)
        means = xp.asarray(
            np.array([self.bank.styles[self.bank.domains == domain].mean(0) for domain in domains])
        )
        own_means = means[xp.argmin(xp.linalg.norm(styles[:, None] - means, axis=2), axis=1)]
        other_means = (means.sum(0) - own_means) / (len(domains) - 1)
        directions = own_means - other_means
        positions = ((styles - other_means) * directions).sum(1) / ((directions**2).sum(1) + 1e-12)
        return styles + xp.maximum(1 + self.emphasis - positions, 0)[:, None] * directions


@functools.partial(jax.jit, static_argnums=(0, 1))
def _fit_contents(
    network: USTNet,
    step_count: int,
    variables: PyTree,
    prior: Array,
    deviations: Float[Array, " content"],
    codes: Codes,
    targets: Float[Array, "batch points 3"],
) -> Float[Array, "batch content"]:
    """Minimise the reconstruction loss over the content codes with Adam, as an auto-decoder does."""
    optimizer = optax.adam(optax.linear_schedule(LEARNING_RATE, FINAL_LEARNING_RATE, step_count))

    def compute_loss(offsets: Array, step: Array) -> Array:
        moved_codes = Codes(codes.content + deviations * offsets, codes.style)
        outputs = network.apply(variables, moved_codes, prior, method="decode")
        # The queries are each cloud's first points, so a rotation gives each step other ones.
        clouds = (jnp.roll(jnp.asarray(cloud), QUERY_COUNT * step, axis=1) for cloud in (outputs, targets))
        chamfer, stray_loss = compute_reconstruction_loss(*clouds, query_count=QUERY_COUNT)
        # The sum over the batch makes each row's gradient independent of the batch size.
        return len(targets) * (chamfer + STRAY_WEIGHT * stray_loss + OFFSET_PENALTY * jnp.mean(offsets**2))

    def apply_step(state: tuple[Array, PyTree], step: Array) -> tuple[tuple[Array, PyTree], None]:
        offsets, optimizer_state = state
        updates, optimizer_state = optimizer.update(jax.grad(compute_loss)(offsets, step), optimizer_state)
        return (offsets + jnp.asarray(updates), optimizer_state), None

    offsets = jnp.zeros_like(codes.content)
    (offsets, _), _ = jax.lax.scan(apply_step, (offsets, optimizer.init(offsets)), jnp.arange(step_count))
    return codes.content + deviations * offsets
