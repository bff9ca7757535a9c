"""Rendering a `Shape`, whether it is a mesh or a cloud."""

import numpy as np

from ustnet_jax.geometry.frames import Frame
from ustnet_jax.geometry.sampling import sample_points
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.rendering.figures import build_grid_figure, encode_animation, encode_figure, get_domain_color
from ustnet_jax.rendering.meshes import render_mesh
from ustnet_jax.rendering.splats import Renderer, render_splats

MAX_POINT_COUNT = 5000
MAX_STRIP_STEP_COUNT = 11


def render_shape(
    shape: Shape, frame: Frame, color: str, render: Renderer = render_splats, show_edges: bool = False
) -> np.ndarray:
    """Render a mesh or a cloud.

    Args:
        shape: The shape, in its file's coordinates.
        frame: The frame that normalises it.
        color: A Matplotlib colour.
        render: The point renderer. A mesh is rasterised with the default, and sampled for any other.
        show_edges: Whether to draw the wireframe of a rasterised mesh.

    Returns:
        (IMAGE_SIZE, IMAGE_SIZE, 3) RGB from 0 to 1.
    """
    if shape.is_mesh and render is render_splats:
        return render_mesh(frame.normalize(shape.vertices), shape.faces, color, show_edges)
    point_count = MAX_POINT_COUNT if shape.is_mesh else min(len(shape.vertices), MAX_POINT_COUNT)
    return render(frame.normalize(sample_points(shape, point_count)), color)


def render_interpolation(
    source: Shape, steps: list[Shape], source_frame: Frame, render: Renderer = render_splats
) -> dict[str, bytes]:
    """Render an input and its gradual translation, as in USTNet's Figure 1.

    Args:
        source: The input shape.
        steps: At least two evenly spaced shapes, from 0% to 100% of the translation.
        source_frame: The input's frame, which gives the up and front directions.
        render: The point renderer.

    Returns:
        The bytes of a strip of images under "png", and of an animation under "gif".
    """
    endpoints = Shape(np.vstack([sample_points(steps[index], MAX_POINT_COUNT) for index in (0, -1)]))
    frame = Frame.from_shape(endpoints, source_frame.up, source_frame.front)
    images = [render_shape(shape, frame, get_domain_color(1), render) for shape in steps]
    indices = np.linspace(0, len(steps) - 1, min(len(steps), MAX_STRIP_STEP_COUNT)).round().astype(int)
    titles = ["input", *(f"{index / (len(steps) - 1):.0%}" for index in indices)]
    row = [render_shape(source, frame, get_domain_color(0), render), *(images[index] for index in indices)]
    return {"png": encode_figure(build_grid_figure([row], titles)), "gif": encode_animation(images)}
