"""A picture of a run's donors."""

import itertools
from collections.abc import Sequence

import numpy as np

from ustnet_jax.editing.donor_selection import DonorPart
from ustnet_jax.errors import escape_unprintable
from ustnet_jax.geometry.frames import Frame
from ustnet_jax.rendering.figures import build_grid_figure, encode_figure, get_domain_color
from ustnet_jax.rendering.meshes import render_mesh
from ustnet_jax.rendering.splats import CAMERA_DIRECTION, IMAGE_SIZE

COLUMN_COUNT = 8
CAPTION_HEIGHT = 56  # pixels
MAX_CAPTION_LENGTH = 26


def render_donors(donors: Sequence[DonorPart], domain_names: Sequence[str]) -> bytes:
    """Return a PNG file with each donor's part in its domain's colour, above its name and triangle count."""
    cells = []
    for donor in donors:
        vertices = Frame.from_shape(donor.shape).normalize(donor.shape.vertices)
        color = get_domain_color(domain_names.index(donor.domain))
        image = render_mesh(vertices, donor.shape.faces, color, camera_direction=CAMERA_DIRECTION)
        cells.append(np.pad(image, ((0, CAPTION_HEIGHT), (0, 0), (0, 0)), constant_values=1))
    column_count = min(COLUMN_COUNT, len(cells))
    padded_cells = cells + [None] * (-len(cells) % column_count)
    rows = list(itertools.batched(padded_cells, column_count, strict=True))
    figure = build_grid_figure(rows, [""] * column_count)
    cell_height = IMAGE_SIZE + CAPTION_HEIGHT
    figure.set_figheight(figure.get_figwidth() * len(rows) * cell_height / (column_count * IMAGE_SIZE))
    axes = figure.axes[0]
    axes.set_position((0, 0, 1, 1))
    for index, donor in enumerate(donors):
        row, column = divmod(index, column_count)
        name = escape_unprintable(donor.name)
        if len(name) > MAX_CAPTION_LENGTH:
            name = f"…{name[1 - MAX_CAPTION_LENGTH :]}"
        axes.text(
            (column + 0.5) * IMAGE_SIZE,
            (row + 1) * cell_height - 4,
            f"{name}\n{donor.triangle_count:,} triangles",
            ha="center",
            va="bottom",
            fontsize=9,
            parse_math=False,
        )
    return encode_figure(figure)
