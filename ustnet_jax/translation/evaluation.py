"""Scoring a run on its test shapes, and drawing the paper's figures."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import os
import zlib
from collections.abc import Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from ustnet_jax.data.dataset import Dataset
from ustnet_jax.editing.edit import Corrections, Edit, Status
from ustnet_jax.editing.editor import Editor, VertexEditor
from ustnet_jax.editing.inputs import EncodedShape, Target
from ustnet_jax.errors import UserError
from ustnet_jax.filesystem import write_json
from ustnet_jax.geometry.sampling import sample_points
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.ops.blas import limit_blas_threads
from ustnet_jax.ops.precision import disable_x64
from ustnet_jax.progress import show_progress
from ustnet_jax.rendering.figures import save_figure
from ustnet_jax.rendering.path_tracing import choose_renderer
from ustnet_jax.translation.classifier import TrainedClassifier
from ustnet_jax.translation.figures import draw_comparison_figure, draw_matrix_figure
from ustnet_jax.translation.latents import analyze_latents
from ustnet_jax.translation.scores import (
    COLUMNS,
    DirectionSplit,
    EditedClouds,
    ScoreRow,
    get_scored_point_count,
    score_direction,
)
from ustnet_jax.translation.spiral.scores import score_mesh_direction
from ustnet_jax.translation.translator import Translator
from ustnet_jax.translation.verdict import build_verdict

FIGURE_SHAPES_PER_DOMAIN = 32
EDIT_REFERENCE_COUNT = 16  # They are reused, because extracting a part costs as much as two edits.

Refusals = dict[int, list[str]]  # The failed checks of each refused shape, by its row in the dataset.


class Failure(NamedTuple):
    """A test shape whose translation is not classified as the target, with both normalised point sets."""

    name: str
    source: str
    target: str
    input: np.ndarray
    result: np.ndarray


def evaluate(
    model: Translator, paired: bool, mitsuba: bool, max_shapes_per_domain: int | None
) -> tuple[dict[str, Any], list[Failure]]:
    """Score a translator on its run's test shapes, and write `evaluation.json` and the figures.

    Args:
        model: the translator.
        paired: whether test shapes of the same name in different domains are ground-truth pairs.
        mitsuba: whether to path-trace the figures.
        max_shapes_per_domain: the most test shapes to score in each domain, or None for all.

    Returns:
        The contents of `evaluation.json`, and the failed translations.

    Raises:
        UserError: if the run has no test shapes, or `paired` is true and no names match.
    """
    run = model.run
    render = choose_renderer(mitsuba)
    editor = model.editor
    dataset = run.load_dataset()
    test_counts = [len(dataset.select_rows("test", name)) for name in run.domains]
    if not any(test_counts) or not get_scored_point_count(dataset):
        raise UserError(
            f"{run.directory}: its data has no test shapes to score; train on a directory that has some"
        )
    if paired and not _has_counterparts(dataset):
        raise UserError(
            f"{run.directory}: no test shape has a namesake in another domain; leave out --paired"
        )

    full_dataset = dataset
    dataset = model.codec.prepare_dataset(_subsample_test_split(dataset, max_shapes_per_domain))
    distances = model.codec.distance_description.format(points=get_scored_point_count(dataset))
    pairs = [pair for pair in itertools.permutations(range(len(test_counts)), 2) if test_counts[pair[0]]]
    splits_by_direction = [
        DirectionSplit.from_dataset(dataset, pair, paired or dataset.paired) for pair in pairs
    ]
    directions: list[dict[str, Any]] = []
    failures: list[Failure] = []
    with contextlib.ExitStack() as stack:
        stack.enter_context(limit_blas_threads())
        pool = ThreadPoolExecutor(os.cpu_count())
        stack.callback(pool.shutdown, cancel_futures=True)
        pending_edits = (_start_edits(pool, model, editor, dataset, split) for split in splits_by_direction)
        # The edits of the first two directions run while the classifier trains.
        started_edits = list(itertools.islice(pending_edits, 2))
        classify = TrainedClassifier(run, model.config, full_dataset)
        report_scoring_progress = stack.enter_context(show_progress("scoring", len(splits_by_direction)))
        for split, (edits, refusals) in zip(
            splits_by_direction, itertools.chain(started_edits, pending_edits), strict=True
        ):
            report_progress = functools.partial(report_scoring_progress, len(directions))
            if model.codec.is_registered:
                rows, failed_outputs = score_mesh_direction(model, classify, dataset, split, report_progress)
            else:
                rows, failed_outputs = score_direction(
                    model, edits, classify, dataset, split, report_progress
                )
            source = run.domains[split.source]
            target = run.domains[split.target]
            directions.append(
                {
                    "source": source,
                    "target": target,
                    "shapes": len(split.rows),
                    "test_shapes": test_counts[split.source],
                    "meshes": int(dataset.has_mesh(split.rows).sum()),
                    "rows": rows,
                    "failed": dataset.names[list(failed_outputs)].tolist(),
                    "refused": dataset.names[sorted(refusals)].tolist(),
                    "check_failures": _count_check_failures(refusals),
                }
            )
            for row, result in failed_outputs.items():
                failures.append(
                    Failure(dataset.names[row].item(), source, target, dataset.points[row], result)
                )
            report_scoring_progress(len(directions), "")

    probe_accuracies, latent_figure = analyze_latents(model.codec, dataset)
    figure_clouds = dataset.select_example_clouds("test", FIGURE_SHAPES_PER_DOMAIN)
    edit_clouds = functools.partial(_edit_clouds, model, editor) if editor else None
    figures = {
        "pictures/latents.png": latent_figure,
        "pictures/matrix.png": draw_matrix_figure(model.refiner, figure_clouds, render),
        "pictures/comparison.png": draw_comparison_figure(model.refiner, figure_clouds, render, edit_clouds),
    }
    for name, figure in figures.items():
        save_figure(run.directory / name, figure)

    evaluation = {
        "verdict": build_verdict(directions),
        "step": model.step,
        "distances": f"{distances}, in hundredths of the shape's box diagonal",
        "directions": directions,
        "mean": {
            name: _average_rows([direction["rows"][name] for direction in directions])
            for name in directions[0]["rows"]
        },
        "linear_probe_accuracy": probe_accuracies,
        "pictures": list(figures),
    }
    write_json(run.directory / "evaluation.json", evaluation)
    return evaluation, failures


def _start_edits(
    pool: Executor, model: Translator, editor: Editor | None, dataset: Dataset, split: DirectionSplit
) -> tuple[Iterable[EditedClouds], Refusals]:
    """Submit the edits of one direction to `pool`. Of a cloud, only the model's half is edited.

    Returns:
        The results, and the refusals of `--to`, which are complete once the results have been consumed.
    """
    refusals: Refusals = {}
    if not editor or isinstance(editor, VertexEditor):  # Its edits are scored vertex by vertex.
        return [], refusals
    point_count = get_scored_point_count(dataset)
    references = [
        model.encode_upright_shape(dataset.get_shape(row))
        for row in split.reference_rows[:EDIT_REFERENCE_COUNT]
    ]

    @disable_x64()
    def edit_row(row: int, reference: EncodedShape) -> EditedClouds:
        shape = dataset.get_shape(row)
        source = model.encode_upright_shape(shape if shape.is_mesh else Shape(shape.vertices[:point_count]))
        (edit,) = editor.create_edits(
            source, model.build_domain_target(source, split.target), 1, Corrections()
        )
        if edit.status == Status.REFUSED:
            refusals[row] = [check.name for check in edit.checks if not check.passed]
        to = like = _get_scored_shape(edit)
        if not editor.is_reference_redundant(source.domain, split.target, reference):
            like = _edit_shape(editor, source, Target.from_reference(reference))
        return {"edit --to": sample_points(to, point_count), "edit --like": sample_points(like, point_count)}

    return pool.map(edit_row, split.rows, itertools.cycle(references)), refusals


def _count_check_failures(refusals: Refusals) -> dict[str, int]:
    """Return how many refused shapes failed each check, the most frequent first."""
    names = sorted(itertools.chain.from_iterable(refusals.values()))
    return dict(collections.Counter(names).most_common())


def _edit_clouds(model: Translator, editor: Editor, clouds: np.ndarray, domain: int) -> list[Shape]:
    sources = (model.encode_upright_shape(model.codec.to_shape(cloud.astype(float))) for cloud in clouds)
    return [_edit_shape(editor, source, model.build_domain_target(source, domain)) for source in sources]


def _edit_shape(editor: Editor, source: EncodedShape, target: Target) -> Shape:
    (edit,) = editor.create_edits(source, target, 1, Corrections())
    return _get_scored_shape(edit)


def _get_scored_shape(edit: Edit) -> Shape:
    """Return the result of an edit. A refusal returns the source, and so counts as a failure."""
    return edit.source if edit.status == Status.REFUSED else edit.shape


def _subsample_test_split(dataset: Dataset, max_shapes_per_domain: int | None) -> Dataset:
    """Limit the test shapes of each domain, by a hash of their names so that pairs stay together."""
    splits = dataset.splits.copy()
    for domain in dataset.domain_names if max_shapes_per_domain else ():
        rows = sorted(
            dataset.select_rows("test", domain),
            key=lambda row: zlib.crc32(ascii(str(dataset.names[row])).encode()),
        )
        splits[rows[max_shapes_per_domain:]] = ""
    return dataclasses.replace(dataset, splits=splits)


def _has_counterparts(dataset: Dataset) -> bool:
    names = dataset.names[dataset.splits == "test"]
    return len(np.unique(names)) < len(names)


def _average_rows(rows: list[ScoreRow]) -> ScoreRow:
    """Return each column's mean over the rows that have a value for it."""
    values_by_column = {
        column: [value for row in rows if (value := row[column]) is not None] for column in COLUMNS
    }
    return {
        column: sum(values) / len(values) if values else None for column, values in values_by_column.items()
    }
