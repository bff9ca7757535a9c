"""Training the locator into its subdirectory of a run, and restoring a `Registrar` from a run."""

import numpy as np

from ustnet_jax.autoencoding.codec import AutoencoderCodec
from ustnet_jax.autoencoding.shapes import get_points
from ustnet_jax.data.dataset import Dataset, select_evenly_spaced_indices
from ustnet_jax.data.space import TemplateSpace
from ustnet_jax.geometry.procrustes import align_to_mean
from ustnet_jax.models.locator import Locator
from ustnet_jax.registration.registrar import Registrar
from ustnet_jax.registration.shape_model import LANDMARK_COUNT, SHAPE_MODEL_SCHEMA, ShapeModel
from ustnet_jax.registration.votes import TrainedLocator
from ustnet_jax.training import checkpoints
from ustnet_jax.training.run_directory import Run

LOCATOR_DIRECTORY = "locator"
LOCATOR = Locator(LANDMARK_COUNT, width=192)
MIN_LOCATOR_STEPS = 100
# Limits on the number of shapes that the shape model is built from.
MIN_SHAPES = 16
MAX_SHAPES = 2048
MAX_TOTAL_VERTICES = 20_000_000
DECODED_SHAPE_COUNT = 256


def train_locator(run: Run, steps: int, seed: int, log_every: int) -> None:
    """Train or resume the locator of `run`, up to a total of `steps`.

    It does nothing if `steps` is below `MIN_LOCATOR_STEPS`, because such a locator's votes would mislead.
    """
    # These imports are deferred because inference does not need the optimiser.
    from ustnet_jax.registration.task import LocatorTask
    from ustnet_jax.training.loop import train_task

    directory = run.directory / LOCATOR_DIRECTORY
    if steps < MIN_LOCATOR_STEPS or steps <= max(
        checkpoints.list_saved_steps(directory / "checkpoints"), default=0
    ):
        return
    dataset = run.load_dataset()
    space = TemplateSpace.from_dataset(dataset)
    shapes = _get_aligned_shapes(dataset, space)
    task = LocatorTask(LOCATOR, ShapeModel.from_shapes(shapes, space.faces), shapes, steps)
    train_task(task, directory, seed, log_every, steps, "locator")


def restore_registrar(run: Run, space: TemplateSpace, codec: AutoencoderCodec) -> Registrar:
    """Restore the locator and the shape model of `run`, whose auto-encoder has `space` and `codec`.

    If the run has no locator, the shape model is built from its registered meshes. If it has none of those
    either, the model is built by decoding random codes.
    """
    directory = run.directory / LOCATOR_DIRECTORY / "checkpoints"
    if checkpoints.list_saved_steps(directory):
        _, items = checkpoints.restore_checkpoint(directory, {"model": None, "summary": None})
        model = SHAPE_MODEL_SCHEMA.deserialize(items["summary"])
        return Registrar(space, model, TrainedLocator(LOCATOR, items["model"], model))
    if (run.directory / "data.npz").exists() and (dataset := run.load_dataset()).meshes:
        shapes = _get_aligned_shapes(dataset, space)
    else:
        codes = np.random.default_rng(0).normal(size=(DECODED_SHAPE_COUNT, codec.network.latent_size))
        decoded_vertices = np.array([codec.decode(code) for code in codes.astype(np.float32)])
        shapes = align_to_mean(decoded_vertices, space.mean)
    return Registrar(space, ShapeModel.from_shapes(shapes, space.faces), locator=None)


def _get_aligned_shapes(dataset: Dataset, space: TemplateSpace) -> np.ndarray:
    """Return the (shapes, V, 3) rigidly aligned vertices of training and validation shapes."""
    max_count = min(MAX_SHAPES, max(MIN_SHAPES, MAX_TOTAL_VERTICES // len(space.mean)))
    rows = np.flatnonzero(dataset.splits != "test")
    rows = rows[select_evenly_spaced_indices(len(rows), max_count)]
    return align_to_mean(get_points(dataset, space, rows), space.mean)
