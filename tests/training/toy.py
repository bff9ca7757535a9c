"""A task that compiles quickly, and whose model is a rolling hash of all its batches."""

import jax
import jax.numpy as jnp
import numpy as np

from ustnet_jax.training.streaming import transfer_data
from ustnet_jax.training.task import State, ValidationResult


class ToyTask:
    def __init__(self, steps, batch_size=4):
        self.steps = steps
        self.batch_size = batch_size
        self.data = transfer_data({"values": np.arange(1000, dtype=np.int32), "factor": np.int32(3)})

    def init(self, key):
        return State({"checksum": jnp.zeros((), jnp.int32)}, {"count": jnp.zeros((), jnp.int32)})

    def sample_batch(self, data, key, step):
        return data["values"][jax.random.randint(key, (self.batch_size,), 0, 1000)] + step, data["factor"]

    def step(self, state, batch, key):
        values, factor = batch
        checksum = (
            state.model["checksum"] * factor + values @ jnp.arange(1, self.batch_size + 1)
        ) % 1_000_003
        return State({"checksum": checksum}, {"count": state.optimizer["count"] + 1}), {"loss": values.mean()}

    def validate(self, model):
        return ValidationResult({}, {"checksum": np.asarray(model["checksum"])})
