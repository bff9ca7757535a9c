"""One direction's scores on registered meshes, where every distance is between corresponding vertices."""

from collections.abc import Callable

import numpy as np

from ustnet_jax.data.dataset import Dataset
from ustnet_jax.geometry.frames import sample_normalized_points
from ustnet_jax.translation.classifier import ClassifierOutput
from ustnet_jax.translation.codec import DEFAULT_POINT_COUNT
from ustnet_jax.translation.scores import DirectionSplit, ProgressCallback, ScoreTable
from ustnet_jax.translation.spiral.codec import MeshCodec
from ustnet_jax.translation.translator import Translator


def score_mesh_direction(
    model: Translator,
    classify: Callable[[np.ndarray], ClassifierOutput],
    dataset: Dataset,
    split: DirectionSplit,
    report_progress: ProgressCallback,
) -> ScoreTable:
    """Score one direction of a spiral model, as `score_direction` does for clouds.

    `dataset.points` must be aligned (shapes, V, 3) vertices. An edit is computed here, as the input plus the
    difference between its translation and its reconstruction.
    """
    codec = model.codec
    assert isinstance(codec, MeshCodec)
    meshes = dataset.points
    inputs = meshes[split.rows]
    means = codec.template.alignment.means
    raw_outputs = split.compute_raw_outputs(model, meshes, codec.training_point_count)
    outputs = {
        f"edit {option}": inputs + raw_outputs[f"raw {option}"] - raw_outputs["reconstruct"]
        for option in ("--to", "--like")
    }
    outputs |= raw_outputs | {"mean difference": inputs + means[split.target] - means[split.source]}

    def classify_surfaces(batch: np.ndarray) -> ClassifierOutput:
        return classify(
            np.stack(
                [
                    sample_normalized_points(codec.to_shape(vertices), DEFAULT_POINT_COUNT)[0]
                    for vertices in batch
                ]
            )
        )

    def measure_distances(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
        distance = float(codec.compute_errors(first, second).mean())
        return distance, distance

    def measure_truth_distance(batch: np.ndarray) -> float:
        return measure_distances(meshes[split.truth_rows], batch)[0]

    return split.compute_table(
        outputs, meshes, inputs, classify_surfaces, measure_distances, measure_truth_distance, report_progress
    )
