"""USTNet's training step."""

import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PyTree
from ml_collections import ConfigDict

from ustnet_jax.data.dataset import Dataset
from ustnet_jax.models.ustnet import MLP, USTNet, build_network
from ustnet_jax.training.batches import TrainingShapes, augment_clouds, warp_clouds
from ustnet_jax.training.optimizers import OPTIMIZERS, apply_gradients, build_adam, build_schedule
from ustnet_jax.training.task import Losses, State, ValidationResult
from ustnet_jax.translation import losses
from ustnet_jax.translation.codec import Codec
from ustnet_jax.translation.validation import validate_translator


class Batch(NamedTuple):
    """Row i is paired with row i + pairs. The encoders see only the first `model.points` of a cloud."""

    clouds: Float[Array, "batch points 3"]
    domains: Int[Array, " batch"]


class TranslationTask:
    """USTNet's `Task`: a step updates the encoders, fusion and generator, and then the discriminator.

    Args:
        config: a translation config.
        dataset: shapes of two or more domains.
        network: the module to train. By default it is built from `config.model`.
    """

    def __init__(self, config: ConfigDict, dataset: Dataset, network: USTNet | None = None) -> None:
        domain_count = len(dataset.domain_names)
        self.dataset = dataset
        self.data = TrainingShapes.from_dataset(dataset)
        self.steps = config.steps or config.epochs * math.ceil(len(self.data.points) / (2 * config.pairs))
        self.network = network or build_network(config.model)
        self.discriminator = MLP((*config.model.discriminator_widths, domain_count))
        self.domain_pairs = jnp.array(list(itertools.combinations(range(domain_count), 2)))
        self.pair_count = config.pairs
        self.target_point_count = config.target_points
        self.query_count = config.query_points or None
        self.point_count = self.network.generator.points
        self.mirror = config.mirror
        self.stretch = max(config.stretch, config.warp / 2)
        self.warp = config.warp
        self.loss_weights = config.loss.to_dict()
        self.loss_functions = dict(losses.LOSSES)
        optimizer_config = config.optimizer
        self.label_smoothing = optimizer_config.label_smoothing
        schedule = build_schedule(optimizer_config.schedule, optimizer_config.learning_rate, self.steps)
        self.optimizer = OPTIMIZERS[optimizer_config.name](
            schedule, optimizer_config.beta1, optimizer_config.l2_penalty, optimizer_config.clip_norm
        )
        self.discriminator_optimizer = build_adam(
            lambda step: optimizer_config.discriminator_speed * schedule(step),
            optimizer_config.beta1,
            optimizer_config.l2_penalty,
            optimizer_config.clip_norm,
        )
        self.should_standardize_content = config.model.discriminator_input == "standardized"

    def init(self, key: Array) -> State:
        """Initialise the network, the discriminator and both optimisers."""
        network_key, discriminator_key = jax.random.split(key)
        clouds = jnp.zeros((2, self.point_count, 3))
        prior = self.network.generator.random_prior(key)
        network = self.network.init(network_key, clouds, prior)
        discriminator = self.discriminator.init(
            discriminator_key, jnp.zeros((2, self.network.fusion.features))
        )
        return State(
            {"network": network, "discriminator": discriminator},
            {
                "network": self.optimizer.init(network["params"]),
                "discriminator": self.discriminator_optimizer.init(discriminator),
            },
        )

    def sample_batch(self, data: TrainingShapes, key: Array, step: Array) -> Batch:
        """Sample pairs of shapes. Domain pairs are used round-robin, whatever the domains' sizes."""
        pair_indices = (step * self.pair_count + jnp.arange(self.pair_count)) % len(self.domain_pairs)
        domains = self.domain_pairs[pair_indices].T.reshape(-1)
        return Batch(self.sample_clouds(data, key, domains), domains)

    def sample_clouds(self, data: TrainingShapes, key: Array, domains: Array) -> Array:
        """Return an augmented (batch, points, 3) training cloud for each of the (batch,) `domains`."""
        sample_key, augment_key = jax.random.split(key)
        clouds = data.sample_clouds(sample_key, domains, max(self.point_count, self.target_point_count))
        if self.warp:
            clouds = warp_clouds(jax.random.fold_in(augment_key, 2), clouds, self.mirror, self.warp)
        return augment_clouds(augment_key, clouds, self.mirror, self.stretch)

    def step(self, state: State, batch: Batch, key: Array) -> tuple[State, Losses]:
        """Return the state after both updates, and the losses to log."""
        state, terms, content = self.update_network(state, batch, self.network.generator.random_prior(key))
        state, terms["discriminator"] = self.update_discriminator(state, content, batch.domains)
        return state, terms

    def update_network(self, state: State, batch: Batch, prior: Array) -> tuple[State, Losses, Array]:
        """Update the encoders, fusion and generator. Return the state, the losses and the content codes."""
        params = state.model["network"]["params"]
        gradients, (terms, content, statistics) = jax.grad(self.compute_loss, has_aux=True)(
            params, state.model, batch, prior
        )
        params, optimizer = apply_gradients(self.optimizer, gradients, state.optimizer["network"], params)
        model = state.model | {"network": {"params": params, **statistics}}
        terms["gradient_norm"] = optax.tree.norm(gradients)
        return State(model, state.optimizer | {"network": optimizer}), terms, content

    def update_discriminator(self, state: State, content: Array, domains: Array) -> tuple[State, Array]:
        """Train the discriminator to predict `domains` from `content`. Return the state and its loss."""

        def compute_loss(variables: PyTree) -> Array:
            return losses.compute_discriminator_loss(
                self.discriminate(variables, content), domains, self.label_smoothing
            )

        variables = state.model["discriminator"]
        loss, gradients = jax.value_and_grad(compute_loss)(variables)
        variables, optimizer = apply_gradients(
            self.discriminator_optimizer, gradients, state.optimizer["discriminator"], variables
        )
        model = state.model | {"discriminator": variables}
        return State(model, state.optimizer | {"discriminator": optimizer}), loss

    def discriminate(self, variables: PyTree, content: Array) -> Any:
        """Return the discriminator's (batch, domains) logits for (batch, content) codes."""
        return self.discriminator.apply(
            variables, losses.standardize_codes(content) if self.should_standardize_content else content
        )

    def compute_loss(self, params: PyTree, model: PyTree, batch: Batch, prior: Array) -> tuple[Array, tuple]:
        """Compute L_{E,F,G} (equation 2).

        Args:
            params: the network's parameters, which are differentiated.
            model: the state's model, for the running statistics and the discriminator.
            batch: the paired clouds.
            prior: the generator's (points, D) prior for this step.

        Returns:
            The weighted loss, and a tuple of its terms, the content codes and the new running statistics.
        """
        variables = model["network"] | {"params": params}

        def reconstruct_and_translate(network: USTNet) -> tuple:
            codes = network.encode(batch.clouds[:, : self.point_count], train=True)
            modulation = network.fusion(codes.style)
            partner_modulation = jax.tree.map(losses.swap_pairs, modulation)
            # One batch for all domains and both stages: normalising a domain alone would cancel its style.
            fused_codes = jnp.concatenate(
                [modulation.fuse(codes.content), partner_modulation.fuse(codes.content)]
            )
            styles = jnp.concatenate([codes.style, losses.swap_pairs(codes.style)])
            return codes, modulation, *jnp.split(network.generate(fused_codes, styles, prior, train=True), 2)

        results, statistics = self.network.apply(
            variables, method=reconstruct_and_translate, mutable="batch_stats"
        )
        codes, modulation, dense_reconstructions, dense_translations = results
        translations = dense_translations[:, : self.point_count]
        # The statistics of this pass are dropped, as inference encodes real shapes.
        translation_codes, _ = self.network.apply(
            variables, translations, True, method="encode", mutable="batch_stats"
        )
        outputs = losses.Outputs(
            inputs=batch.clouds[:, : self.target_point_count],
            domains=batch.domains,
            domain_count=len(self.dataset.domain_names),
            codes=codes,
            modulation=modulation,
            reconstructions=dense_reconstructions[:, : self.point_count],
            translations=translations,
            translation_codes=translation_codes,
            logits=self.discriminate(model["discriminator"], codes.content),
            dense_reconstructions=dense_reconstructions,
            dense_translations=dense_translations,
            query_count=self.query_count,
        )
        terms = {
            name: self.loss_functions[name](outputs) for name, weight in self.loss_weights.items() if weight
        }
        total_loss = sum((self.loss_weights[name] * term for name, term in terms.items()), jnp.zeros(()))
        return total_loss, (terms | {"loss": total_loss}, codes.content, statistics)

    def build_codec(self, variables: PyTree) -> Codec:
        """Wrap the network and `variables` for inference."""
        return Codec(self.network, variables)

    def validate(self, model: PyTree) -> ValidationResult:
        """Compute the validation error, the style bank and a figure for a checkpoint."""
        return validate_translator(self.build_codec(model["network"]), self.dataset)
