"""The paper's Tables 1 to 3 for one direction of translation, with the scores of trivial baselines."""

import collections
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

import numpy as np

from ustnet_jax.data.dataset import Dataset
from ustnet_jax.geometry.distances import compute_one_sided_distances
from ustnet_jax.geometry.frames import PERCENT_OF_DIAGONAL, Frame
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.geometry.welding import deduplicate_points
from ustnet_jax.models.ustnet import Codes
from ustnet_jax.translation.classifier import ClassifierOutput
from ustnet_jax.translation.codec import DEFAULT_POINT_COUNT
from ustnet_jax.translation.translator import Translator

ScoreRow = dict[str, float | None]
EditedClouds = dict[str, np.ndarray]  # The points of one shape's edits, by the name of the table's row.
ProgressCallback = Callable[[str], None]  # Takes the current stage: one direction can take many minutes.
POINT_COUNT_SAMPLE_SIZE = 9  # test shapes per domain whose distinct points are counted
COLUMNS = (
    "accuracy",
    "input_to_output",
    "output_to_input",
    "reconstruction_to_output",
    "output_to_reconstruction",
    "truth",
    "style_transfer_score",
)


def get_scored_point_count(dataset: Dataset) -> int:
    """Return how many points of a shape the model gets. Distances are measured to as many other points.

    A sparse cloud is stored with repeated points, which must not occur in both halves.
    """
    domains = dataset.select_example_clouds("test", POINT_COUNT_SAMPLE_SIZE).values()
    return min(
        DEFAULT_POINT_COUNT,
        *(int(np.median([len(deduplicate_points(cloud)) for cloud in clouds])) // 2 for clouds in domains),
    )


class ScoreTable(NamedTuple):
    """One direction's scores, by method and then by column."""

    rows: dict[str, ScoreRow]
    failed: dict[int, np.ndarray]  # The first method's results that miss the target, by row of the dataset.


class DirectionSplit(NamedTuple):
    """The shapes that one direction is scored on, as rows of the dataset."""

    source: int
    target: int
    rows: np.ndarray
    target_rows: np.ndarray
    reference_rows: np.ndarray  # for each of `rows`, a training shape of the target domain
    has_truth: np.ndarray  # for each of `rows`
    truth_rows: list[int]

    @classmethod
    def from_dataset(cls, dataset: Dataset, direction: tuple[int, int], paired: bool) -> Self:
        """Select the shapes for a (source, target) `direction`.

        If `paired`, the target domain's test shape of the same name is a source's ground truth.
        """
        names = [dataset.domain_names[domain] for domain in direction]
        rows, target_rows = (dataset.select_rows("test", name) for name in names)
        reference_rows = np.random.default_rng(0).choice(dataset.select_rows("train", names[1]), len(rows))
        counterparts = dict(zip(dataset.names[target_rows], target_rows, strict=True)) if paired else {}
        has_truth = np.array([name in counterparts for name in dataset.names[rows]])
        truth_rows = [counterparts[name] for name in dataset.names[rows[has_truth]]]
        return cls(*direction, rows, target_rows, reference_rows, has_truth, truth_rows)

    def compute_raw_outputs(
        self, model: Translator, shapes: np.ndarray, point_count: int
    ) -> dict[str, np.ndarray]:
        """Return the generator's outputs and the baselines' by method, each (len(rows), point_count, 3).

        Args:
            model: the translator.
            shapes: the encoders' input for each row of the dataset.
            point_count: the size of a generated cloud.
        """
        codec = model.codec
        inputs = shapes[self.rows]
        references = shapes[self.reference_rows]
        codes = codec.encode(inputs)
        domain_styles = model.refiner.predict_styles(codes.content, self.target)
        reference_styles = model.refiner.emphasize_styles(codec.encode(references).style)
        codes = model.refiner.refine_codes(codes, inputs)
        return {
            "raw --to": codec.decode(Codes(codes.content, domain_styles), point_count),
            "raw --like": codec.decode(Codes(codes.content, reference_styles), point_count),
            "reconstruct": codec.decode(codes, point_count),
            "do nothing": inputs,
            "copy the reference": references,
        }

    def compute_table(
        self,
        outputs: dict[str, np.ndarray],
        shapes: np.ndarray,
        held_out_inputs: np.ndarray,
        classify: Callable[[np.ndarray], ClassifierOutput],
        measure_distances: Callable[[np.ndarray, np.ndarray], tuple[float, float]],
        measure_truth_distance: Callable[[np.ndarray], float],
        report_progress: ProgressCallback,
    ) -> ScoreTable:
        """Score every method, and add the row "sampling floor" for real shapes.

        Args:
            outputs: (len(rows), N, 3) results by method. The first method's failures are recorded.
            shapes: the points of each row of the dataset.
            held_out_inputs: the points of the inputs that distances are measured to.
            classify: the domain classifier.
            measure_distances: returns the mean distances from one batch to another, and back.
            measure_truth_distance: returns the mean distance from results to the shapes of `truth_rows`.
            report_progress: is called with the name of each stage.
        """

        predictions = {name: classify(clouds) for name, clouds in outputs.items()}

        def score_accuracy(prediction: ClassifierOutput, domain: int) -> ScoreRow:
            return {"accuracy": 100 * float(np.mean(prediction.logits.argmax(1) == domain))}

        def score_against_ground_truth(clouds: np.ndarray) -> ScoreRow:
            return {"truth": measure_truth_distance(clouds)} if self.truth_rows else {}

        table: dict[str, ScoreRow] = {}
        for name, clouds in outputs.items():
            report_progress(f"measuring {name}")
            row = table[name] = dict.fromkeys(COLUMNS)
            row |= score_accuracy(predictions[name], self.source if name == "reconstruct" else self.target)
            row |= score_against_ground_truth(clouds[self.has_truth])
            row["input_to_output"], row["output_to_input"] = measure_distances(held_out_inputs, clouds)
            if name.startswith("raw"):
                row["reconstruction_to_output"], row["output_to_reconstruction"] = measure_distances(
                    outputs["reconstruct"], clouds
                )
            if name in ("raw --like", "copy the reference"):
                compared_methods = ("do nothing", "copy the reference", "reconstruct", name)
                features = (predictions[compared_method].features for compared_method in compared_methods)
                row["style_transfer_score"] = compute_style_transfer_score(*features)

        floor = table["sampling floor"] = dict.fromkeys(COLUMNS)
        floor |= {column: table["do nothing"][column] for column in ("input_to_output", "output_to_input")}
        floor |= score_against_ground_truth(shapes[self.truth_rows])
        if len(self.target_rows):
            floor |= score_accuracy(classify(shapes[self.target_rows]), self.target)
        first_method, results = next(iter(outputs.items()))
        is_misclassified = predictions[first_method].logits.argmax(1) != self.target
        return ScoreTable(
            table, dict(zip(self.rows[is_misclassified].tolist(), results[is_misclassified], strict=True))
        )


def score_direction(
    model: Translator,
    edits: Iterable[EditedClouds],
    classify: Callable[[np.ndarray], ClassifierOutput],
    dataset: Dataset,
    split: DirectionSplit,
    report_progress: ProgressCallback,
) -> ScoreTable:
    """Score one direction of a point cloud model.

    Args:
        model: the translator.
        edits: an entry for each of `split.rows`, or none if the run has no editor.
        classify: the domain classifier.
        dataset: the run's shapes.
        split: the rows of `dataset` to score.
        report_progress: is called with the name of each stage.
    """
    point_count = get_scored_point_count(dataset)
    clouds_by_method = collections.defaultdict(list)
    first_half = dataset.points[:, :point_count]
    second_half = dataset.points[:, point_count : 2 * point_count]
    for done_count, edited_clouds in enumerate(edits, 1):
        report_progress(f"editing {done_count}/{len(split.rows)}")
        for name, points in edited_clouds.items():
            clouds_by_method[name].append(points)
    outputs = {name: np.array(clouds, np.float32) for name, clouds in clouds_by_method.items()}
    outputs |= split.compute_raw_outputs(model, first_half, point_count)

    def measure_truth_distance(clouds: np.ndarray) -> float:
        # Each counterpart is stored in its own box, so each output is put in its own too.
        normalized_clouds = np.array([Frame.from_shape(Shape(cloud)).normalize(cloud) for cloud in clouds])
        return sum(_measure_directed_distances(normalized_clouds, second_half[split.truth_rows])) / 2

    return split.compute_table(
        outputs,
        first_half,
        second_half[split.rows],
        classify,
        _measure_directed_distances,
        measure_truth_distance,
        report_progress,
    )


def compute_style_transfer_score(
    source: np.ndarray, target: np.ndarray, reconstruction: np.ndarray, translation: np.ndarray
) -> float:
    """Return 3DSNet's score: the feature distance gained from the source plus that lost to the target.

    All arguments are the classifier's (shapes, features) arrays.
    """

    def compute_distance_change(anchor: np.ndarray) -> float:
        return float(np.mean((translation - anchor) ** 2) - np.mean((reconstruction - anchor) ** 2))

    return compute_distance_change(source) - compute_distance_change(target)


def _measure_directed_distances(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    forward_distance, backward_distance = (
        PERCENT_OF_DIAGONAL * compute_one_sided_distances(*pair).mean()
        for pair in ((first, second), (second, first))
    )
    return float(forward_distance), float(backward_distance)
