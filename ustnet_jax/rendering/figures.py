"""Matplotlib figures of rendered images and of metrics. Labels are user text, so mathtext is disabled."""

import io
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from ustnet_jax.errors import escape_unprintable
from ustnet_jax.filesystem import open_atomic

DOMAIN_COLORS = ("#f0a04b", "#6aa9e9", "#7cc576", "#e07b9a", "#a98fe0", "#5cc8c0", "#d9c84e", "#b08968")
CELL_INCHES = 1.7
LABEL_INCHES = 0.5
MAX_MARKER_COUNT = 20
MIN_LOG_SCALE_RATIO = 20
FRAME_MILLISECONDS = 120


def get_domain_color(domain_index: int) -> str:
    """Return a domain's hex colour. The palette repeats after eight domains."""
    return DOMAIN_COLORS[domain_index % len(DOMAIN_COLORS)]


def build_grid_figure(
    rows: Sequence[Sequence[np.ndarray | None]], titles: Sequence[str], captions: Sequence[str] = ()
) -> Figure:
    """Arrange images in a grid.

    Args:
        rows: Images of one size, (H, W, 3) from 0 to 1. None leaves a cell empty.
        titles: A title of one or two lines for each column.
        captions: A line at the top left of each row.
    """
    blank_image = np.ones_like(next(cell for row in rows for cell in row if cell is not None))
    mosaic = np.vstack([np.hstack([blank_image if cell is None else cell for cell in row]) for row in rows])
    height = len(rows) * CELL_INCHES
    figure = Figure(figsize=(len(titles) * CELL_INCHES, height + LABEL_INCHES), dpi=120)
    top = height / (height + LABEL_INCHES)
    axes = figure.add_axes((0, 0, 1, top))
    axes.imshow((mosaic * 255).astype(np.uint8))
    axes.set_axis_off()
    for column, title in enumerate(titles):
        text = "\n".join(map(escape_unprintable, title.split("\n", 1)))
        figure.text((column + 0.5) / len(titles), top, text, ha="center", va="bottom", parse_math=False)
    for row, caption in enumerate(captions):
        axes.text(
            0, row * len(mosaic) / len(rows), f" {escape_unprintable(caption)}", va="top", parse_math=False
        )
    return figure


def build_scatter_figure(
    embeddings: Mapping[str, np.ndarray], labels: np.ndarray, domain_names: Sequence[str]
) -> Figure:
    """Plot several 2D embeddings of the same shapes side by side, coloured by domain.

    Args:
        embeddings: (N, 2) coordinates by subplot title.
        labels: Each shape's index into `domain_names`, (N,).
        domain_names: The entries of the legend.
    """
    figure = Figure(figsize=(4 * len(embeddings), 4.4), dpi=120, layout="constrained")
    domain_count = len(domain_names)
    for column, (title, points) in enumerate(embeddings.items(), 1):
        axes = figure.add_subplot(1, len(embeddings), column, title=title, xticks=[], yticks=[])
        handles = [
            axes.scatter(points[labels == i, 0], points[labels == i, 1], s=12, color=get_domain_color(i))
            for i in range(domain_count)
        ]
    legend = figure.legend(
        handles, [""] * domain_count, loc="outside lower center", ncols=min(domain_count, 6)
    )
    for text, name in zip(legend.get_texts(), domain_names, strict=True):
        text.set(text=escape_unprintable(name), parse_math=False)
    return figure


def build_curve_figure(steps: Sequence[int], values: Sequence[float], color: str) -> Figure:
    """Plot a metric against the step. The y axis is logarithmic if all values are positive and vary a lot."""
    figure = Figure(figsize=(3.4, 1.9), dpi=160)
    axes = figure.add_axes((0.17, 0.15, 0.77, 0.8))
    axes.plot(steps, values, color=color, marker="o" if len(steps) <= MAX_MARKER_COUNT else "", markersize=3)
    if 0 < MIN_LOG_SCALE_RATIO * min(values) < max(values):
        axes.set_yscale("log")
    axes.set_xlim(0, 1.04 * steps[-1])
    axes.locator_params("x", nbins=4, integer=True)
    axes.tick_params(which="both", length=0, labelsize=8)
    axes.spines[:].set_visible(False)
    axes.grid(color="#e6e6e6")
    return figure


def encode_figure(figure: Figure) -> bytes:
    """Return a figure as the bytes of a PNG file."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format="png")
    return buffer.getvalue()


def save_figure(path: Path, figure: Figure) -> None:
    """Write a figure atomically to a PNG file."""
    with open_atomic(path) as file:
        file.write(encode_figure(figure))


def encode_animation(images: Sequence[np.ndarray]) -> bytes:
    """Return a looping GIF that plays `images`, each (H, W, 3) from 0 to 1, forwards and then backwards."""
    frames = [Image.fromarray((image * 255).astype(np.uint8)) for image in images]
    first_frame, *other_frames = frames + frames[::-1]
    buffer = io.BytesIO()
    first_frame.save(
        buffer, "GIF", save_all=True, append_images=other_frames, duration=FRAME_MILLISECONDS, loop=0
    )
    return buffer.getvalue()
