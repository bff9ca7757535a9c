"""Reconstructions coloured by their error (the paper's Figures 8 and 9), and a scatter plot of codes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy.spatial import KDTree

from ustnet_jax.data.pca import compute_principal_components
from ustnet_jax.data.space import TemplateSpace
from ustnet_jax.geometry.frames import Frame
from ustnet_jax.geometry.pictures import render_shape
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.rendering.figures import build_scatter_figure, get_domain_color
from ustnet_jax.rendering.meshes import build_heatmap_figure, compute_heat_colors, render_mesh

MAX_FIGURE_ROWS = 3
MAX_FACES_WITH_EDGES = 15_000


class FigureRow(NamedTuple):
    """One row of `plot_errors`, in the `TemplateSpace`."""

    source: Shape  # the models' input
    target: Shape  # the ground truth: a registered mesh, or a scan
    outputs: Sequence[np.ndarray | None]  # each model's (V, 3) vertices; None if it rejected the input


def compute_vertex_errors(output: np.ndarray, target: Shape) -> np.ndarray:
    """Return the (V,) distances from `output` to a mesh's corresponding vertices, or to a scan's points."""
    if target.is_mesh:
        return np.linalg.norm(output - target.vertices, axis=1)
    return KDTree(target.vertices).query(output)[0]


def plot_errors(
    space: TemplateSpace,
    rows: Sequence[FigureRow],
    model_names: Sequence[str],
    row_labels: Sequence[str] = (),
) -> Figure:
    """Draw a grid of inputs and their reconstructions, coloured by vertex error.

    Args:
        space: the shapes' space. The colour scale ends at its mean standard deviation of a vertex.
        rows: the content of each row.
        model_names: the title of each column of outputs.
        row_labels: a label for each row, or none.
    """
    max_error = float(np.linalg.norm(space.deviation, axis=1).mean())
    image_rows = []
    for source, target, outputs in rows:
        frame = Frame.from_shape(target)
        draw_edges = len(source.faces) <= MAX_FACES_WITH_EDGES
        images: list[np.ndarray | None] = [
            render_shape(source, frame, get_domain_color(0), show_edges=draw_edges)
        ]
        for output in outputs:
            if output is None:
                images.append(None)
                continue
            colors = compute_heat_colors(compute_vertex_errors(output, target) / max_error)
            images.append(render_mesh(frame.normalize(output), space.faces, colors))
        image_rows.append(images)
    legend = "a vertex's distance from the truth, in the data's units"
    return build_heatmap_figure(
        image_rows, ["input", *model_names], row_labels, max_error * float(space.scale), legend
    )


def plot_codes(codes: np.ndarray, groups: np.ndarray) -> Figure:
    """Plot (N, latent) codes along their first two principal components, coloured by (N,) group names."""
    offsets = codes - codes.mean(0)
    components = compute_principal_components(offsets, 2)
    coordinates = np.pad(offsets @ components.T, ((0, 0), (0, 2 - len(components))))
    group_names, labels = np.unique(groups, return_inverse=True)
    return build_scatter_figure({"the codes' two main directions": coordinates}, labels, group_names.tolist())
