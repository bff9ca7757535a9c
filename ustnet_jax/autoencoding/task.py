"""The `Task` that trains an auto-encoder."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PyTree
from ml_collections import ConfigDict

from ustnet_jax.autoencoding.codec import AutoencoderCodec, build_network
from ustnet_jax.autoencoding.losses import ScanTargets, compute_varifold_loss
from ustnet_jax.autoencoding.network_data import prepare_network_data
from ustnet_jax.autoencoding.shapes import get_points, get_scan_normals, get_split_rows
from ustnet_jax.autoencoding.validation import validate_autoencoder
from ustnet_jax.data.dataset import Dataset
from ustnet_jax.data.space import TemplateSpace
from ustnet_jax.models.autoencoders.network import FixedArrays
from ustnet_jax.ops.resampling import Triangulations
from ustnet_jax.training.optimizers import apply_gradients, build_adam, build_schedule
from ustnet_jax.training.streaming import transfer_data
from ustnet_jax.training.task import Losses, State, ValidationResult

PAPER_DECAY_PER_EPOCH = 0.99
# The varifold loss has no correspondences, so without this penalty vertices drift along the surface.
CODE_PENALTY = 1e-3


class AutoencoderData(NamedTuple):
    """The arrays from which batches are sampled."""

    targets: Any  # the training shapes: (shapes, V, 3) vertices, or `ScanTargets`
    fixed: FixedArrays
    sampling_data: PyTree  # from `prepare_network_data`


class AutoencoderBatch(NamedTuple):
    """The input of one training step."""

    inputs: PyTree  # from `Network.sample_inputs`
    targets: Any  # (batch, V, 3) vertices, or `ScanTargets`
    fixed: FixedArrays
    step: Array


class AutoencoderTask:
    """Trains the network of `config` to reconstruct the training split of `dataset`."""

    def __init__(self, config: ConfigDict, dataset: Dataset) -> None:
        self.dataset = dataset
        self.space = TemplateSpace.from_dataset(dataset)
        self.network = build_network(config)
        self.batch_size = config.batch
        self.blend_probability = config.blend
        self.loss_name = config.loss
        self.varifold_width = config.surface.varifold_width
        self.train_rows = get_split_rows(dataset, "train")

        steps_per_epoch = math.ceil(len(self.train_rows) / config.batch)
        self.steps = config.steps or config.epochs * steps_per_epoch
        self.batch_norm_freeze_step = round(self.steps * (1 - config.pointnet.frozen_fraction))
        peak_rate = config.optimizer.learning_rate
        if config.optimizer.schedule == "paper":
            schedule = optax.exponential_decay(
                peak_rate, steps_per_epoch, PAPER_DECAY_PER_EPOCH, staircase=True
            )
        else:
            schedule = build_schedule("cosine", peak_rate, self.steps)
        self.optimizer = build_adam(schedule, l2_penalty=config.optimizer.l2_penalty)
        self.template = Triangulations.from_template(self.space.template, series_count=0)
        self.data = self._build_data()

    def _build_data(self) -> AutoencoderData:
        targets: Any = get_points(self.dataset, self.space, self.train_rows)
        fixed_arrays, sampling_data = prepare_network_data(self.network, self.dataset, self.space, targets)
        if self.dataset.scans:
            normals = get_scan_normals(self.dataset, self.space, self.train_rows)
            targets = ScanTargets(targets, normals)  # ty: ignore[invalid-argument-type]
        return transfer_data(AutoencoderData(targets, fixed_arrays, sampling_data))

    def init(self, key: Array) -> State:
        """Initialise the network's variables and the optimiser's state."""
        # A batch of zeros is used, because a real one would compile the whole dataset in as a constant.
        batch = jax.tree.map(jnp.zeros_like, jax.eval_shape(self.sample_batch, self.data, key, jnp.array(0)))
        variables = self.network.init(key, batch.inputs, batch.fixed, train=False)
        return State(variables, self.optimizer.init(variables["params"]))

    def sample_batch(self, data: AutoencoderData, key: Array, step: Array) -> AutoencoderBatch:
        """Sample training shapes with replacement, blend some with others, and sample their inputs."""
        row_key, blend_key, input_key = jax.random.split(key, 3)
        rows, blend_rows = jax.random.randint(row_key, (2, self.batch_size), 0, len(self.train_rows))
        targets = jax.tree.map(lambda array: array[rows], data.targets)
        if self.blend_probability and not isinstance(targets, ScanTargets):
            blend_targets = data.targets[blend_rows]
            targets = _blend_shapes(
                targets, blend_targets, data.fixed["mean"], self.blend_probability, blend_key
            )
        points = targets.points if isinstance(targets, ScanTargets) else targets
        inputs = self.network.sample_inputs(points, data.fixed, data.sampling_data, input_key)
        return AutoencoderBatch(inputs, targets, data.fixed, step)

    def step(self, state: State, batch: AutoencoderBatch, key: Array) -> tuple[State, Losses]:
        """Take one optimiser step, and return the new state and the loss."""

        def compute_batch_loss(params: PyTree, train: bool) -> tuple[Array, PyTree]:
            variables = state.model | {"params": params}
            (codes, vertices), batch_stats = self.network.apply(
                variables, batch.inputs, batch.fixed, train, mutable="batch_stats"
            )
            return self.compute_loss(codes, vertices, batch, key), batch_stats

        params = state.model["params"]
        compute_gradients = jax.value_and_grad(compute_batch_loss, has_aux=True)
        if "batch_stats" in state.model and self.batch_norm_freeze_step < self.steps:
            # The last steps use the running statistics. A small batch's statistics are noisy, and that noise
            # would mask the effect of remeshing on a PointNet.
            (loss, batch_stats), gradients = jax.lax.cond(
                batch.step < self.batch_norm_freeze_step,
                lambda: compute_gradients(params, train=True),
                lambda: compute_gradients(params, train=False),
            )
        else:
            (loss, batch_stats), gradients = compute_gradients(params, train=True)
        params, optimizer_state = apply_gradients(self.optimizer, gradients, state.optimizer, params)
        return State({"params": params, **batch_stats}, optimizer_state), {"loss": loss}

    def compute_loss(
        self,
        codes: Float[Array, "batch latent"],
        vertices: Float[Array, "batch vertices 3"],
        batch: AutoencoderBatch,
        key: Array,
    ) -> Float[Array, ""]:
        """Return the configured loss of the network's `codes` and `vertices` against `batch.targets`."""
        if self.loss_name == "varifold":
            compute_distance = functools.partial(
                compute_varifold_loss, template=self.template, kernel_width=self.varifold_width
            )
            keys = jax.random.split(key, len(vertices))
            distances = jax.vmap(compute_distance)(vertices, batch.targets, keys)
            return distances.mean() + CODE_PENALTY * (codes**2).mean()
        is_standardized = self.loss_name == "standardized"
        deviation = batch.fixed["deviation"] if is_standardized else np.mean(self.space.deviation)
        return (jnp.abs(vertices - batch.targets) / deviation).mean()

    def validate(self, model: PyTree) -> ValidationResult:
        """Validate the network with the variables `model`."""
        fixed_arrays = jax.device_get(self.data.fixed)  # Streamed data is committed to the host's CPU.
        return validate_autoencoder(
            AutoencoderCodec(self.network, model, fixed_arrays), self.space, self.dataset
        )


def _blend_shapes(
    vertices: Array, other_vertices: Array, mean: Array, probability: float, key: Array
) -> Array:
    """With `probability`, replace each shape by `mean + cos(a) (shape - mean) + sin(a) (other - mean)`.

    The angle `a` is uniform, so the new shapes have the data's mean and covariance.
    """
    selection_draws, angle_fractions = jax.random.uniform(key, (2, len(vertices), 1, 1))
    angles = jnp.where(selection_draws < probability, 2 * jnp.pi * angle_fractions, 0)
    return mean + jnp.cos(angles) * (vertices - mean) + jnp.sin(angles) * (other_vertices - mean)
