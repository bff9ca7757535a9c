"""Validation of an auto-encoder at each checkpoint."""

import jax
import numpy as np

from ustnet_jax.autoencoding.codec import AutoencoderCodec
from ustnet_jax.autoencoding.figures import MAX_FIGURE_ROWS, FigureRow, plot_errors
from ustnet_jax.autoencoding.scores import compute_surface_distance, compute_vertex_scores
from ustnet_jax.autoencoding.shapes import get_shapes, get_split_rows
from ustnet_jax.data.dataset import Dataset, select_evenly_spaced_indices
from ustnet_jax.data.space import SPACE_SCHEMA, TemplateSpace
from ustnet_jax.training.task import ValidationResult

MAX_VALIDATION_SHAPES = 32
MAX_SHAPES_FOR_BASELINE = 8


def validate_autoencoder(codec: AutoencoderCodec, space: TemplateSpace, dataset: Dataset) -> ValidationResult:
    """Reconstruct validation shapes, or training shapes if the dataset has no validation split.

    Returns:
        The scores, the summary that `Autoencoder` restores beside the weights, and a figure of the errors.
    """
    split = "validation" if "validation" in dataset.splits else "train"
    shapes = get_shapes(dataset, space, get_split_rows(dataset, split, MAX_VALIDATION_SHAPES))
    outputs = [np.asarray(codec(shape)) for shape in shapes]
    errors = [
        compute_surface_distance(shape, space.build_mesh(output))
        for shape, output in zip(shapes, outputs, strict=True)
    ]
    scores = compute_vertex_scores(space, shapes, outputs)
    scores["distance"] = float(np.mean(errors) * space.scale)

    # An unseen identity has a larger error than any validation shape. So that it does not count as out of
    # distribution, the threshold is at least the error of the mean shape.
    stride = len(shapes) // MAX_SHAPES_FOR_BASELINE + 1
    baseline_error = np.median(
        [compute_surface_distance(shape, space.template) for shape in shapes[::stride]]
    )
    summary = {
        "space": SPACE_SCHEMA.serialize(space),
        "fixed": jax.device_get(codec.fixed),
        "familiar_distance": np.array(max(baseline_error, *errors)),
    }
    figure_rows = [
        FigureRow(shapes[index], shapes[index], [outputs[index]])
        for index in select_evenly_spaced_indices(len(shapes), MAX_FIGURE_ROWS)
    ]
    return ValidationResult(
        {f"validation_{name}": value for name, value in scores.items()},
        summary,  # ty: ignore[invalid-argument-type]
        plot_errors(space, figure_rows, ["reconstruction"]),
    )
