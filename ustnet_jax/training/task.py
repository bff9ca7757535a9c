"""The interface between the training loop and a model."""

from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import Array, Float, PyTree
from matplotlib.figure import Figure

Losses = dict[str, Float[Array, ""]]


class State(NamedTuple):
    """The model's variables and the optimiser's state. The field names are the checkpoints' item names."""

    model: PyTree
    optimizer: PyTree


class ValidationResult(NamedTuple):
    """What a task computes from its model at a checkpoint.

    Attributes:
        scores: metrics by name, which are logged with the losses.
        summary: arrays that inference needs, which are saved beside the weights.
        figure: saved in the run's `pictures` directory, if given.
    """

    scores: dict[str, float]
    summary: dict[str, np.ndarray]
    figure: Figure | None = None


class Task(Protocol):
    """Something to train. `init`, `sample_batch` and `step` run under jit, and must be pure.

    Attributes:
        steps: the total number of training steps.
        data: the training data, as a pytree from `streaming.transfer_data`.
    """

    steps: int
    data: Any

    def init(self, key: Array) -> State:
        """Return the initial state for a random `key`."""
        ...

    def sample_batch(self, data: Any, key: Array, step: Array) -> Any:
        """Return the batch for index `step` from `data`: a pytree whose first leaf has a row per shape."""
        ...

    def step(self, state: State, batch: Any, key: Array) -> tuple[State, Losses]:
        """Return the state after one update on `batch`, and scalar metrics that include "loss"."""
        ...

    def validate(self, model: PyTree) -> ValidationResult:
        """Evaluate `State.model`. The leader calls this at each checkpoint, outside jit."""
        ...


def derive_step_keys(key: Array, step: Array) -> Array:
    """Derive from the run's `key` the two keys of a `step`: for `Task.sample_batch`, and for `Task.step`."""
    return jax.random.split(jax.random.fold_in(key, step))
