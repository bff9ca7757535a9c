"""Training an auto-encoder into a run directory."""

import os
from collections.abc import Callable
from pathlib import Path

from ml_collections import ConfigDict

from ustnet_jax.autoencoding.config import DEFAULTS, FORMER_DEFAULTS, KIND, autoencoder_config, check_config
from ustnet_jax.autoencoding.registrar_storage import train_locator
from ustnet_jax.autoencoding.shapes import apply_fold_split, load_dataset
from ustnet_jax.autoencoding.task import AutoencoderTask
from ustnet_jax.data.dataset import Dataset
from ustnet_jax.training.checkpoints import list_saved_steps
from ustnet_jax.training.workdir import train_in_workdir


def train(
    config: ConfigDict,
    workdir: str | os.PathLike[str],
    load_data: Callable[[ConfigDict], Dataset] = load_dataset,
) -> None:
    """Train or resume an auto-encoder, and then its locator if it is a `surface` model of registered meshes.

    Args:
        config: the settings, from `autoencoder_config`.
        workdir: the run directory.
        load_data: returns the dataset for a config.

    Raises:
        UserError: if a setting or the data is invalid, or `workdir` holds an incompatible run.
    """
    check_config(config)
    with train_in_workdir(
        Path(workdir),
        KIND,
        config,
        DEFAULTS,
        lambda config: apply_fold_split(config, load_data(config)),
        AutoencoderTask,
        FORMER_DEFAULTS,
    ) as run:
        if run is None:
            return
        config = autoencoder_config(changes=FORMER_DEFAULTS | run.settings)
        if config.network == "surface" and config.loss != "varifold":
            trained_steps = list_saved_steps(run.directory / "checkpoints")[-1]
            train_locator(
                run, min(config.surface.locator_steps, trained_steps), config.seed, config.log_every
            )
