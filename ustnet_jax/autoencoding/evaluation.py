"""Evaluation of an auto-encoder on its test shapes, against the mean shape and PCA."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

from ustnet_jax.autoencoding.codec import Reconstructor, build_baselines
from ustnet_jax.autoencoding.figures import (
    MAX_FIGURE_ROWS,
    FigureRow,
    compute_vertex_errors,
    plot_codes,
    plot_errors,
)
from ustnet_jax.autoencoding.model import Autoencoder
from ustnet_jax.autoencoding.scores import METRIC_DEFINITIONS, Scores, compute_scores
from ustnet_jax.autoencoding.shapes import get_points, get_scan_normals, get_shapes, get_split_rows
from ustnet_jax.data.dataset import Dataset, select_evenly_spaced_indices
from ustnet_jax.data.space import TemplateSpace
from ustnet_jax.errors import UserError
from ustnet_jax.filesystem import write_json
from ustnet_jax.geometry.quadrature import sample_stratified_quadrature
from ustnet_jax.geometry.sampling import compute_face_areas
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.ops.varifold import Varifold, compute_inner_product, compute_squared_varifold_distance
from ustnet_jax.rendering.figures import save_figure
from ustnet_jax.training.run_directory import Run

MAX_TEST_SHAPES = 500
MAX_VARIFOLD_SHAPES = 8
MAX_VARIFOLD_ELEMENTS = 16384
MAX_PLOTTED_CODES_PER_SPLIT = 40
# Limits on the network's error, as a fraction of the mean shape's error.
POOR_RELATIVE_ERROR = 0.9
NEGLIGIBLE_RELATIVE_ERROR = 0.01


def evaluate(run: Run) -> dict[str, Any]:
    """Score the network and the baselines on the test shapes, and write the results into the run.

    Returns:
        The content of the run's `evaluation.json`. Its entry "pictures" lists the figures' paths.

    Raises:
        UserError: if the run's dataset has no test shapes.
    """
    model = Autoencoder(run)
    dataset = run.load_dataset()
    space = model.space
    network_name = model.config.network
    kernel_width = model.config.surface.varifold_width
    rows = select_test_rows(dataset, run.directory)
    targets = get_shapes(dataset, space, rows)

    reconstructors = build_dataset_baselines(dataset, space, model.config.latent)
    reconstructors[network_name] = model.codec
    outputs = {
        name: [np.asarray(reconstruct(target)) for target in targets]
        for name, reconstruct in reconstructors.items()
    }
    scores = {name: compute_scores(space, targets, outputs[name]) for name in outputs}
    for name, distance in _score_varifolds(dataset, space, rows, targets, outputs, kernel_width).items():
        scores[name]["varifold"] = distance

    network_pairs = zip(outputs[network_name], targets, strict=True)
    errors = np.array([compute_vertex_errors(*pair).mean() for pair in network_pairs]) * space.scale
    worst_indices = np.argsort(-errors, kind="stable")[:MAX_FIGURE_ROWS]

    def plot_test_shapes(indices: np.ndarray, row_labels: Sequence[str] = ()) -> Figure:
        figure_rows = [
            FigureRow(targets[index], targets[index], [outputs[name][index] for name in outputs])
            for index in indices
        ]
        return plot_errors(space, figure_rows, list(outputs), row_labels)

    rank_labels = [f"No. {rank + 1}" for rank in range(len(worst_indices))]
    figures = {
        "pictures/errors.png": plot_test_shapes(select_evenly_spaced_indices(len(rows), MAX_FIGURE_ROWS)),
        "pictures/worst.png": plot_test_shapes(worst_indices, rank_labels),
        "pictures/latents.png": _plot_dataset_codes(model, dataset),
    }
    for name, figure in figures.items():
        save_figure(run.directory / name, figure)

    definitions = METRIC_DEFINITIONS | {
        "varifold": "varifold distance over the truth's norm, "
        f"with a kernel {kernel_width * space.scale:.3g} wide, on up to {MAX_VARIFOLD_SHAPES} shapes"
    }
    if dataset.scans:
        definitions["surface"] = (
            "mean Euclidean distance from a scan's points to the output, in the data's units"
        )
    evaluation = {
        "step": model.step,
        "verdict": build_verdict(scores, network_name, model.config.latent),
        "shapes": len(rows),
        "definitions": {metric: definitions[metric] for metric in scores["mean"]},
        "scores": scores,
        "median_error": float(np.median(errors)),
        "worst": [
            {"domain": dataset.domains[row].item(), "name": dataset.names[row].item(), "error": error}
            for row, error in zip(rows[worst_indices], errors[worst_indices].tolist(), strict=True)
        ],
        "pictures": list(figures),
    }
    write_json(run.directory / "evaluation.json", evaluation)
    return evaluation


def build_verdict(scores: Mapping[str, Scores], network_name: str, latent_size: int) -> dict[str, str]:
    """Summarise how the network compares with the baselines.

    Args:
        scores: the scores of "mean", of `network_name` and, for registered meshes, of "pca".
        network_name: the network's key in `scores`.
        latent_size: the length of a code, which is also PCA's number of components.

    Returns:
        A "level" (good, fair or poor), a "headline" and "advice".
    """
    metric = "vertex_l1" if "vertex_l1" in scores[network_name] else "surface"
    network_error = scores[network_name][metric]
    mean_error = scores["mean"][metric]
    pca_error = scores.get("pca", {}).get(metric)
    relative_error = network_error / (mean_error + 1e-30)
    mean_comparison = f"Its error is {relative_error:.0%} of that of always answering the mean shape"

    if relative_error > POOR_RELATIVE_ERROR:
        level = "poor"
        headline = f"The network is no better than the mean shape. {mean_comparison}."
        hint = "Train for more --config.steps, and check that the test shapes are like the training shapes."
    elif pca_error is not None and network_error > pca_error and relative_error > NEGLIGIBLE_RELATIVE_ERROR:
        level = "fair"
        headline = (
            f"The network is behind PCA. {mean_comparison}, "
            f"and PCA's, with {latent_size} numbers, {pca_error / mean_error:.0%}."
        )
        hint = (
            "PCA needs meshes that are registered already. For others, `ustnet reconstruct` with a `surface` "
            "model fits each scan, which is far more accurate than the single pass that is scored here."
        )
    else:
        level = "good"
        pca_comparison = ""
        if pca_error is not None and network_error <= pca_error:
            pca_comparison = f", and below that of PCA with {latent_size} numbers"
        headline = f"The network has learned the shapes. {mean_comparison}{pca_comparison}."
        hint = "Use it: `ustnet reconstruct` and `ustnet view` take your own shapes."
    return {"level": level, "headline": headline, "advice": hint}


def select_test_rows(dataset: Dataset, source_name: object) -> np.ndarray:
    """Return the indices of up to `MAX_TEST_SHAPES` test shapes.

    Raises:
        UserError: if there are none. Its message starts with `source_name`.
    """
    rows = get_split_rows(dataset, "test", MAX_TEST_SHAPES)
    if not len(rows):
        raise UserError(
            f"{source_name}: its data has no test shapes to score; train on a directory that has some"
        )
    return rows


def build_dataset_baselines(
    dataset: Dataset, space: TemplateSpace, latent_size: int
) -> dict[str, Reconstructor]:
    """Call `build_baselines` on the training split. Scans have only "mean", which is the template."""
    if dataset.scans:
        return {"mean": lambda shape: space.mean}
    return build_baselines(space, get_points(dataset, space, get_split_rows(dataset, "train")), latent_size)


def _plot_dataset_codes(model: Autoencoder, dataset: Dataset) -> Figure:
    rows_by_split = [
        get_split_rows(dataset, split, MAX_PLOTTED_CODES_PER_SPLIT) for split in ("train", "test")
    ]
    rows = np.concatenate(rows_by_split)
    codes = np.array([model.codec.encode(shape) for shape in get_shapes(dataset, model.space, rows)])
    return plot_codes(codes, dataset.splits[rows])


def _score_varifolds(
    dataset: Dataset,
    space: TemplateSpace,
    rows: np.ndarray,
    targets: Sequence[Shape],
    outputs: Mapping[str, Sequence[np.ndarray]],
    kernel_width: float,
) -> dict[str, float]:
    """Return each model's mean varifold distance to a subset of `targets`, relative to their norms."""
    indices = select_evenly_spaced_indices(len(rows), MAX_VARIFOLD_SHAPES)
    varifolds = [_build_target_varifold(dataset, space, rows[index], targets[index]) for index in indices]
    squared_norms = [compute_inner_product(varifold, varifold, kernel_width) for varifold in varifolds]
    scores = {}
    for name, vertices in outputs.items():
        squared_distances = []
        for index, target in zip(indices, varifolds, strict=True):
            output = _build_mesh_varifold(space.build_mesh(vertices[index]))
            squared_distances.append(compute_squared_varifold_distance(output, target, kernel_width))
        scores[name] = float(np.sqrt(np.divide(squared_distances, squared_norms)).mean())
    return scores


def _build_mesh_varifold(mesh: Shape) -> Varifold:
    """Use one element for each face, or stratified samples if there are too many faces."""
    if len(mesh.faces) <= MAX_VARIFOLD_ELEMENTS:
        return Varifold.from_triangles(jnp.asarray(mesh.vertices[mesh.faces]))
    samples, normals = sample_stratified_quadrature(mesh, MAX_VARIFOLD_ELEMENTS)
    return Varifold(
        jnp.asarray(samples.points), jnp.asarray(normals * compute_face_areas(mesh).sum() / len(normals))
    )


def _build_target_varifold(dataset: Dataset, space: TemplateSpace, row: int, target: Shape) -> Varifold:
    if target.is_mesh:
        return _build_mesh_varifold(target)
    normals = get_scan_normals(dataset, space, np.array([row]))[0]
    return Varifold(jnp.asarray(target.vertices), jnp.asarray(normals / len(normals)))
