"""A result beside its input in a notebook, through plotly."""

import numpy as np
import plotly.graph_objects as go
from IPython.display import HTML, display
from plotly.subplots import make_subplots

from ustnet_jax.autoencoding.model import Autoencoder
from ustnet_jax.editing.edit import Edit
from ustnet_jax.geometry.frames import Frame
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.report.changes import split_by_change
from ustnet_jax.translation.translator import Translator
from ustnet_jax.viewer.scenes import Layer, Panel, build_change_scene, build_error_scene, compute_point_colors

CAMERA = {"up": {"x": 0, "y": 1, "z": 0}, "eye": {"x": 0.85, "y": 0.55, "z": 1.35}}
LIGHT_POSITION = {"x": 0, "y": 1, "z": 0}  # Plotly's default leaves the side that faces the camera dark.
LIGHTING = {"ambient": 0.5, "diffuse": 0.55, "specular": 0.0, "fresnel": 0.0, "facenormalsepsilon": 0.0}


def show(model: Translator | Autoencoder, source: Shape, result: Edit | Shape, up: str | None = None) -> None:
    """Display an interactive 3D figure of `source` and `result`, with a legend.

    Args:
        model: For a translator the changes are coloured, and for an auto-encoder the error of each vertex.
        source: The model's input.
        result: The model's output. Only an `Edit` says which faces were added or removed.
        up: The up axis of `source`. By default a translator estimates it, and an auto-encoder assumes y.
    """
    edit = result if isinstance(result, Edit) else Edit(source, result)
    if isinstance(model, Autoencoder):
        panels, legend = build_error_scene(source, edit.shape, Frame.from_shape(source, up or "y"))
    else:
        source_layers, result_layers = split_by_change(edit, model.locate(source, up=up)[0].frame)
        panels, legend = build_change_scene({"input": source_layers, "result": result_layers})
    build_figure(panels).show()
    display(HTML(legend))


def build_figure(panels: list[Panel]) -> go.Figure:
    """Return a plotly figure with a 3D subplot for each panel, in one row."""
    titles = [panel.title for panel in panels]
    specs = [[{"type": "scene"}] * len(panels)]
    figure = make_subplots(cols=len(panels), specs=specs, subplot_titles=titles, horizontal_spacing=0)
    for column, panel in enumerate(panels, start=1):
        figure.add_traces([_build_trace(layer) for layer in panel.layers], rows=1, cols=column)
    # One range for every axis of every panel, so that sizes can be compared.
    max_coordinate = max(np.abs(layer.shape.vertices).max() for panel in panels for layer in panel.layers)
    axis = {"visible": False, "range": [-1.05 * max_coordinate, 1.05 * max_coordinate]}
    figure.update_scenes(
        xaxis=axis, yaxis=axis, zaxis=axis, aspectmode="cube", camera=CAMERA, dragmode="orbit"
    )
    return figure.update_layout(height=440, margin={"l": 0, "r": 0, "t": 30, "b": 0}, showlegend=False)


def _build_trace(layer: Layer) -> go.Mesh3d | go.Scatter3d:
    shape, color = layer
    coordinates = dict(zip("xyz", shape.vertices.T.astype(np.float32), strict=True))
    if not shape.is_mesh:
        marker = {"size": 2, "color": _format_hex_colors(compute_point_colors(layer))}
        return go.Scatter3d(**coordinates, hoverinfo="skip", mode="markers", marker=marker)
    return go.Mesh3d(
        **coordinates,
        **dict(zip("ijk", shape.faces.T, strict=True)),
        hoverinfo="skip",
        color=color,
        vertexcolor=None if shape.colors is None else _format_hex_colors(shape.colors),
        flatshading=True,
        lighting=LIGHTING,
        lightposition=LIGHT_POSITION,
    )


def _format_hex_colors(colors: np.ndarray) -> list[str]:
    return [f"#{rgba[:3].tobytes().hex()}" for rgba in colors]
