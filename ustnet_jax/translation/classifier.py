"""The PointNet that classifies a shape's domain (section 4.2). It sees only real training shapes."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PyTree
from ml_collections import ConfigDict

from ustnet_jax.data.dataset import Dataset
from ustnet_jax.models.classifier import Classifier
from ustnet_jax.training import checkpoints
from ustnet_jax.training.batches import TrainingShapes, augment_clouds
from ustnet_jax.training.loop import train_task
from ustnet_jax.training.optimizers import apply_gradients, build_adam, build_schedule
from ustnet_jax.training.run_directory import Run, lock_directory
from ustnet_jax.training.task import Losses, State, ValidationResult
from ustnet_jax.translation.codec import apply_in_batches, average_over_subsets, split_into_subsets

BATCH_SIZE = 16
LEARNING_RATE = 3e-3
MAX_JITTER = 0.02
MAX_OUTLIER_FRACTION = 0.02


class ClassifierOutput(NamedTuple):
    """The classifier's outputs for a batch of clouds."""

    logits: np.ndarray  # (batch, domains)
    features: np.ndarray  # (batch, features), from the last hidden layer


class ClassifierTask:
    """The `Task` that trains the classifier with cross-entropy, on balanced batches."""

    def __init__(self, config: ConfigDict, dataset: Dataset) -> None:
        self.data = TrainingShapes.from_dataset(dataset)
        self.steps = config.classifier.steps
        self.point_count = config.classifier.points
        self.mirror = config.mirror
        self.stretch = config.stretch
        self.network = Classifier(tuple(config.classifier.widths), len(dataset.domain_names))
        self.optimizer = build_adam(build_schedule("cosine", LEARNING_RATE, self.steps))

    def init(self, key: Array) -> State:
        variables = self.network.init(key, jnp.zeros((2, self.point_count, 3)))
        return State(variables, self.optimizer.init(variables["params"]))

    def sample_batch(self, data: TrainingShapes, key: Array, step: Array) -> tuple[Array, Array]:
        """Return clouds and their domains, with jitter and outliers so that the classifier ignores both.

        The outliers are points of the previous row, which is of another domain.
        """
        sample_key, augment_key, outlier_key, scale_key, jitter_key = jax.random.split(key, 5)
        domains = (step * BATCH_SIZE + jnp.arange(BATCH_SIZE)) % self.network.domain_count
        clouds = augment_clouds(
            augment_key, data.sample_clouds(sample_key, domains, self.point_count), self.mirror, self.stretch
        )
        outlier_counts = (
            jax.random.uniform(
                outlier_key, (BATCH_SIZE, 1, 1), maxval=MAX_OUTLIER_FRACTION * self.point_count
            )
            - 1
        )
        clouds = jnp.where(
            jnp.arange(self.point_count)[:, None] < outlier_counts, jnp.roll(clouds, 1, axis=0), clouds
        )
        jitter_scale = jax.random.uniform(scale_key, (BATCH_SIZE, 1, 1), maxval=MAX_JITTER)
        return clouds + jitter_scale * jax.random.normal(jitter_key, clouds.shape), domains

    def step(self, state: State, batch: tuple[Array, Array], key: Array) -> tuple[State, Losses]:
        clouds, domains = batch

        def compute_loss(params: PyTree) -> tuple[Array, PyTree]:
            variables = state.model | {"params": params}
            (logits, _), statistics = self.network.apply(variables, clouds, True, mutable="batch_stats")
            return optax.softmax_cross_entropy_with_integer_labels(logits, domains).mean(), statistics

        (loss, statistics), gradients = jax.value_and_grad(compute_loss, has_aux=True)(state.model["params"])
        params, optimizer = apply_gradients(self.optimizer, gradients, state.optimizer, state.model["params"])
        return State({"params": params, **statistics}, optimizer), {"loss": loss}

    def validate(self, model: PyTree) -> ValidationResult:
        return ValidationResult({}, {"domains": np.array(self.network.domain_count)})


class TrainedClassifier:
    """A run's classifier. It is trained on first use, and stored in the run's `classifier` directory."""

    def __init__(self, run: Run, config: ConfigDict, dataset: Dataset) -> None:
        self.task = ClassifierTask(config, dataset)
        directory = run.directory / "classifier"
        with lock_directory(directory):
            train_task(
                self.task,
                directory,
                config.seed,
                config.log_every,
                self.task.steps,
                "training the classifier",
            )
            self.variables = checkpoints.restore_checkpoint(directory / "checkpoints", {"model": None})[1][
                "model"
            ]

    def __call__(self, clouds: np.ndarray) -> ClassifierOutput:
        """Classify normalised (batch, N, 3) clouds, averaging over random subsets of their points."""
        shuffled_clouds = clouds[:, np.random.default_rng(0).permutation(clouds.shape[1])]
        classify = functools.partial(_classify_subsets, self.task.network, self.variables)
        return ClassifierOutput(
            *apply_in_batches(classify, split_into_subsets(shuffled_clouds, self.task.point_count))
        )


@functools.partial(jax.jit, static_argnums=0)
def _classify_subsets(network: Classifier, variables: PyTree, subsets: Array) -> tuple[Array, Array]:
    return average_over_subsets(functools.partial(network.apply, variables), subsets)
