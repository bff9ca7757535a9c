"""Scene descriptions that viser and plotly both draw: coloured shapes side by side, and a legend."""

import dataclasses
from typing import NamedTuple

import numpy as np
from matplotlib.colors import to_hex, to_rgb

from ustnet_jax.geometry.connectivity import describe_topology_difference
from ustnet_jax.geometry.frames import PERCENT_OF_DIAGONAL, Frame
from ustnet_jax.geometry.normals import compute_principal_axes, find_nearest_neighbors
from ustnet_jax.geometry.pose.surroundings import remove_auxiliary_faces
from ustnet_jax.geometry.projection import compute_surface_distances
from ustnet_jax.geometry.proximity import compute_nearest_distances
from ustnet_jax.geometry.sampling import sample_points
from ustnet_jax.geometry.shape import Shape, convert_to_rgba
from ustnet_jax.rendering.meshes import compute_heat_colors
from ustnet_jax.report.changes import PIECE_COLORS, Pieces

DEFAULT_COLOR = PIECE_COLORS["kept"]
MAX_FACES = 1_000_000
MAX_POINTS = 200_000
UNCOVERED_GRAY = 0.3
COLOR_SCALE_QUANTILE = 0.99
NORMAL_NEIGHBOR_COUNT = 16
LIGHT_DIRECTION = np.array([0.15, 0.85, 0.5])
AMBIENT_INTENSITY = 0.55
DIFFUSE_INTENSITY = 0.55


class Layer(NamedTuple):
    """A normalised shape. `color` applies only if it has no materials or colours of its own."""

    shape: Shape
    color: str = DEFAULT_COLOR


class Panel(NamedTuple):
    """Layers that share an origin, and their caption."""

    title: str
    layers: list[Layer]


class Scene(NamedTuple):
    """A row of panels, and their legend."""

    panels: list[Panel]
    legend: str = ""  # HTML


def build_plain_panel(title: str, shape: Shape, frame: Frame) -> Panel:
    """Return `shape` in its own materials, normalised by `frame`, without collision meshes."""
    shape = remove_auxiliary_faces(shape)
    shape = dataclasses.replace(shape, vertices=frame.normalize(shape.vertices))
    return Panel(title, [Layer(_simplify_for_display(shape))])


def build_plain_scene(source: Shape, result: Shape, frame: Frame) -> Scene:
    """Return `source` and `result` side by side, in their own materials."""
    return Scene([build_plain_panel("input", source, frame), build_plain_panel("result", result, frame)])


def build_change_scene(panels: dict[str, Pieces]) -> Scene:
    """Colour the pieces of each panel by their kind of change. `panels` is keyed by title."""
    piece_names = {name for pieces in panels.values() for name in pieces}
    legend = "".join(
        f'<span style="white-space:nowrap;margin-right:.8em;opacity:{1 if name in piece_names else 0.3}">'
        f'<span style="color:{color}">&#9632;</span> {name}</span> '
        for name, color in PIECE_COLORS.items()
        if (name == "generated") == ("generated" in piece_names)
    )
    return Scene([_build_colored_panel(title, pieces) for title, pieces in panels.items()], legend)


def build_error_scene(source: Shape, result: Shape, frame: Frame, covered: np.ndarray | None = None) -> Scene:
    """Colour each vertex of `result` by its distance from `source`.

    Args:
        source: The input. The distance is to its corresponding vertex if the topologies match, and otherwise
            to its surface or its nearest point.
        result: The reconstruction, with V vertices.
        frame: Normalises both shapes.
        covered: (V,) mask of the vertices that a scan covers. The others are grey, and not in the statistics.

    Returns:
        The two panels, and a legend in the input's units.
    """
    source = Shape(frame.normalize(source.vertices), source.faces)
    result = Shape(frame.normalize(result.vertices), result.faces)
    if not describe_topology_difference(source, result):
        measure = "same vertex"
        errors = np.linalg.norm(result.vertices - source.vertices, axis=1)
    elif source.is_mesh:
        measure = "surface"
        errors = compute_surface_distances(source, result.vertices)
    else:
        measure = "nearest point"
        errors = compute_nearest_distances(source.vertices, result.vertices)
    if covered is None or not covered.any():
        covered = np.ones(len(errors), bool)
    mean_error = errors[covered].mean()
    color_scale_max = np.quantile(errors[covered], COLOR_SCALE_QUANTILE)
    colors = np.where(covered[:, None], compute_heat_colors(errors / (color_scale_max or 1)), UNCOVERED_GRAY)
    heat_map = dataclasses.replace(result, colors=convert_to_rgba(colors, max_value=1))
    uncovered_note = "" if covered.all() else "<br>Dark grey: not in the scan, and filled in from the model"
    gradient = ",".join(map(to_hex, compute_heat_colors(np.linspace(0, 1, 9))))
    legend = (
        f'<div style="max-width:30em">Distance to the input\'s {measure}, in its units'
        f'<div style="height:.8em;margin-top:.3em;background:linear-gradient(to right,{gradient})"></div>'
        f'0<span style="float:right">{color_scale_max * frame.scale:.3g}</span><br>'
        f"Mean {mean_error * frame.scale:.3g} "
        f"({mean_error * PERCENT_OF_DIAGONAL:.2f}% of the diagonal), "
        f"greatest {errors[covered].max() * frame.scale:.3g}{uncovered_note}</div>"
    )
    return Scene(
        [_build_colored_panel("input", {"kept": source}), Panel("result", [Layer(heat_map)])], legend
    )


def compute_point_colors(layer: Layer) -> np.ndarray:
    """Return (N, 4) RGBA bytes for a cloud. Points are drawn unlit, so this shades them with PCA normals."""
    if layer.shape.colors is not None:
        return layer.shape.colors
    points = layer.shape.vertices
    normals = compute_principal_axes(points[find_nearest_neighbors(points, NORMAL_NEIGHBOR_COUNT)])[1][..., 0]
    intensities = AMBIENT_INTENSITY + DIFFUSE_INTENSITY * np.abs(normals @ LIGHT_DIRECTION)
    return convert_to_rgba(intensities[:, None] * to_rgb(layer.color), max_value=1)


def _build_colored_panel(title: str, pieces: Pieces) -> Panel:
    return Panel(
        title, [Layer(_simplify_for_display(piece), PIECE_COLORS[name]) for name, piece in pieces.items()]
    )


def _simplify_for_display(shape: Shape) -> Shape:
    """Drop unused vertices, or sample points if the shape is too large for a browser."""
    if len(shape.faces) > MAX_FACES:
        return Shape(sample_points(shape, MAX_POINTS))
    if shape.is_mesh:
        return shape.keep_faces(np.ones(len(shape.faces), bool))
    indices = np.random.default_rng(0).permutation(len(shape.vertices))[:MAX_POINTS]
    return Shape(shape.vertices[indices], colors=None if shape.colors is None else shape.colors[indices])
