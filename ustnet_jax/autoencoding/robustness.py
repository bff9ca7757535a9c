"""The paper's benchmark (section 5): train on one parameterisation, and test on others and on scans."""

import contextlib
import copy
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from ustnet_jax.autoencoding.codec import Reconstructor
from ustnet_jax.autoencoding.config import KIND, NETWORKS, check_config
from ustnet_jax.autoencoding.evaluation import build_dataset_baselines, select_test_rows
from ustnet_jax.autoencoding.figures import FigureRow, plot_errors
from ustnet_jax.autoencoding.model import Autoencoder
from ustnet_jax.autoencoding.scores import METRIC_DEFINITIONS, Scores, compute_scores
from ustnet_jax.autoencoding.shapes import get_held_out_identities, get_shapes, load_dataset
from ustnet_jax.autoencoding.simulation import CONDITIONS, simulate_scan
from ustnet_jax.autoencoding.train import train
from ustnet_jax.config import require_setting
from ustnet_jax.data.dataset import Dataset, select_evenly_spaced_indices
from ustnet_jax.data.generated import ellipses
from ustnet_jax.data.space import TemplateSpace
from ustnet_jax.errors import UserError
from ustnet_jax.filesystem import write_json
from ustnet_jax.geometry.remeshing import REMESHINGS
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.progress import show_progress
from ustnet_jax.rendering.figures import save_figure
from ustnet_jax.training.run_directory import lock_directory, open_run

RESULTS_FILENAME = "robustness.json"
DETAILS_FILENAME = "details.json"
FIGURE_FILENAME = "errors.png"

# The row of the `surface` network followed by registration. Every other row is a single pass.
REGISTRATION_ROW = "registered"

# Scores by model, then by parameterisation. None where the model does not support the input.
ScoreTable = dict[str, dict[str, Scores | None]]


def robustness(config: ConfigDict, workdir: str | os.PathLike[str]) -> dict[str, Any]:
    """Train or resume every network, and score each on remeshed test shapes and on simulated scans.

    Args:
        config: an auto-encoder's config for registered meshes. With `identities`, each held-out identity is
            one fold, and the scores are means over the folds.
        workdir: the directory for the runs, `robustness.json` and `details.json`.

    Returns:
        The content of `details.json`.

    Raises:
        UserError: if `config` is invalid or unsuitable, or `workdir` holds unrelated files.
    """
    if config.get("kind") != KIND:
        raise UserError("the benchmark needs an auto-encoder's config, such as configs/ellipses.py")
    require_setting(
        config, "loss", config.loss != "varifold", "l1 or standardized: the benchmark is on registered data"
    )
    check_config(config)
    directory = Path(workdir)
    dataset = load_dataset(config)
    identities = get_held_out_identities(config, dataset)
    if identities:
        fold_directories = [directory / f"identity_{fold + 1}" for fold in range(len(identities))]
        expected_names = {path.name for path in fold_directories}
    else:
        select_test_rows(dataset, config.data)  # Raises before training if there are none.
        fold_directories = [directory]
        expected_names = {FIGURE_FILENAME, *NETWORKS}
    _check_workdir(directory, fold_directories[0], expected_names)

    with lock_directory(directory):
        tables = [_run_fold(config, dataset, fold, path) for fold, path in enumerate(fold_directories)]
        details = {
            "definitions": METRIC_DEFINITIONS,
            "scores": _average_tables(tables, tuple(METRIC_DEFINITIONS)),
            "identities": dict(zip(identities, tables, strict=False)),
            "pictures": [
                (path / FIGURE_FILENAME).relative_to(directory).as_posix() for path in fold_directories
            ],
        }
        write_json(directory / DETAILS_FILENAME, details)
        write_json(directory / RESULTS_FILENAME, _average_tables(tables, ("vertex_l1", "surface")))
    return details


def build_parameterizations(
    config: ConfigDict, dataset: Dataset, space: TemplateSpace, rows: np.ndarray
) -> dict[str, list[Shape]]:
    """Remesh the dataset's `rows` in each way that the benchmark tests.

    Returns:
        The shapes in `space`, by parameterisation: "original", each of `REMESHINGS`, and "flame" if the
        dataset has refitted meshes.
    """

    def build_ellipsoid_remesher(name: str) -> Callable[[np.ndarray], Shape]:
        def remesh(vertices: np.ndarray) -> Shape:
            mesh = ellipses.reparameterize_ellipsoid(name, space.frame.denormalize(vertices))
            return Shape(space.frame.normalize(mesh.vertices), mesh.faces)

        return remesh

    is_generated_ellipses = not config.data and config.generated == "ellipses"
    originals = get_shapes(dataset, space, rows)
    inputs = {"original": originals}
    for name, build_remesher in REMESHINGS.items():
        if is_generated_ellipses and name in ellipses.REPARAMETERIZATIONS:
            remesh = build_ellipsoid_remesher(name)  # Its vertices lie on the exact ellipsoid.
        else:
            remesh = build_remesher(space.template)
        inputs[name] = [remesh(shape.vertices) for shape in originals]
    if dataset.meshes and dataset.meshes.refitted is not None:
        refitted_vertices = space.transform_rows(dataset, dataset.meshes.refitted, rows)
        inputs["flame"] = [space.build_mesh(vertices) for vertices in refitted_vertices]
    return inputs


def _check_workdir(directory: Path, first_fold_directory: Path, expected_names: set[str]) -> None:
    """Raise a `UserError` if `directory` holds a visible file that this benchmark did not write."""
    if (first_fold_directory / NETWORKS[0] / "config.json").exists():
        expected_names = expected_names | {RESULTS_FILENAME, DETAILS_FILENAME}
    else:  # Training has not started, so any results belong to something else.
        expected_names = expected_names - {FIGURE_FILENAME}
    unexpected_names = {path.name for path in directory.glob("[!.]*")} - expected_names
    if unexpected_names:
        raise UserError(
            f"{directory}: holds {min(unexpected_names)}, which is not this benchmark's; "
            "choose another --workdir"
        )


def _run_fold(config: ConfigDict, dataset: Dataset, fold: int, directory: Path) -> ScoreTable:
    """Train or resume every network on one fold, in subdirectories of `directory`, and score them."""
    config = copy.deepcopy(config)
    config.fold = fold
    models = {}
    for name in NETWORKS:
        config.network = name
        train(config, directory / name, lambda _: dataset)
        _replace_with_hard_link(directory / name / "data.npz", directory / NETWORKS[0] / "data.npz")
        models[name] = Autoencoder(open_run(directory / name))
    space = models[NETWORKS[0]].space
    fold_dataset = models[NETWORKS[0]].run.load_dataset()

    def register_shape(shape: Shape) -> np.ndarray:
        scan = Shape(space.frame.denormalize(shape.vertices), shape.faces)
        return space.frame.normalize(models["surface"].fit_template(scan).shape.vertices)

    reconstructors = build_dataset_baselines(fold_dataset, space, config.latent)
    reconstructors |= {name: model.codec for name, model in models.items()}
    reconstructors[REGISTRATION_ROW] = register_shape
    inputs = build_parameterizations(config, fold_dataset, space, select_test_rows(fold_dataset, directory))
    return _score_reconstructors(reconstructors, space, inputs, config.scanned_shapes, directory)


def _score_reconstructors(
    reconstructors: dict[str, Reconstructor],
    space: TemplateSpace,
    inputs: dict[str, list[Shape]],
    scan_count: int,
    directory: Path,
) -> ScoreTable:
    """Score every output against its original mesh, and save a figure of the errors in `directory`.

    Registration is slow, so its row and the columns of simulated scans use only `scan_count` shapes.
    """
    originals = inputs["original"]
    # Each column is a list of (input, target) pairs.
    columns = {name: list(zip(shapes, originals, strict=True)) for name, shapes in inputs.items()}
    scanned_indices = select_evenly_spaced_indices(len(originals), scan_count)
    for name, condition in CONDITIONS.items():
        columns[name] = [simulate_scan(originals[index], condition, seed=index) for index in scanned_indices]

    table: ScoreTable = {name: {} for name in reconstructors}
    figure_rows = []
    with show_progress("scoring", len(columns)) as report_progress:
        for column, pairs in columns.items():
            first_outputs = []
            for name, reconstruct in reconstructors.items():
                indices = select_evenly_spaced_indices(
                    len(pairs), scan_count if name == REGISTRATION_ROW else len(pairs)
                )
                shapes, targets = zip(*(pairs[index] for index in indices), strict=True)
                outputs = [output for output in map(reconstruct, shapes) if output is not None]
                table[name][column] = compute_scores(space, targets, outputs) if outputs else None
                first_outputs.append(outputs[0] if outputs else None)
            figure_rows.append(FigureRow(*pairs[0], first_outputs))
            report_progress(len(figure_rows), "")
    figure = plot_errors(space, figure_rows, list(reconstructors), list(columns))
    save_figure(directory / FIGURE_FILENAME, figure)
    return table


def _average_tables(tables: list[ScoreTable], metrics: tuple[str, ...]) -> ScoreTable:
    """Average `metrics` over the folds, cell by cell."""

    def average_cell(model: str, column: str) -> Scores | None:
        cells = [cell for table in tables if (cell := table[model][column])]
        if not cells:
            return None
        return {metric: float(np.mean([cell[metric] for cell in cells])) for metric in metrics}

    return {
        model: {column: average_cell(model, column) for column in row} for model, row in tables[0].items()
    }


def _replace_with_hard_link(duplicate: Path, original: Path) -> None:
    """Atomically replace `duplicate` with a hard link to `original`, if the file system supports that."""
    temporary_link = duplicate.with_name(".data.link")
    with contextlib.suppress(OSError):
        if not duplicate.samefile(original):
            temporary_link.unlink(missing_ok=True)
            temporary_link.hardlink_to(original)
            temporary_link.replace(duplicate)
