from pathlib import Path

import jax
import pytest

from ustnet_jax import autoencoder_config
from ustnet_jax.autoencoding.task import AutoencoderTask
from ustnet_jax.training.run_directory import open_run

STORED_RUNS = Path(__file__).parents[1] / "stored/runs"


@pytest.mark.parametrize("name", ["spiralnet", "pointnet", "pointnet_normals", "surface", "varifold"])
def test_training_step_lowers_for_gpus_and_tpus(name):
    run = open_run(STORED_RUNS / name)
    key = jax.random.key(0)
    task = AutoencoderTask(autoencoder_config(changes=run.settings), run.load_dataset())
    step = jax.jit(
        lambda state, data, step_index: task.step(state, task.sample_batch(data, key, step_index), key)
    )
    traced_step = step.trace(jax.eval_shape(task.init, key), task.data, 0)
    program = traced_step.lower(lowering_platforms=("cuda", "tpu")).as_text()
    assert "dot_general" in program
    assert "callback" not in program
