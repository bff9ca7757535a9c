"""A NumPy rasteriser for flat-shaded meshes, and heat map figures of a value at each vertex."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgb
from matplotlib.figure import Figure

from ustnet_jax.errors import escape_unprintable
from ustnet_jax.rendering.figures import CELL_INCHES, LABEL_INCHES, build_grid_figure
from ustnet_jax.rendering.splats import IMAGE_SIZE, LIGHT_DIRECTION, VIEW_HALF_WIDTH, transform_to_camera

CAMERA_DIRECTION = np.array([0.45, 0.15, 0.88])  # From the origin to the camera.
SUPERSAMPLING = 2
PIXEL_BATCH_SIZE = 1_000_000
AMBIENT_INTENSITY = 0.35
DIFFUSE_INTENSITY = 0.75
EDGE_INTENSITY_FACTOR = 0.55
HEAT_COLORMAP = "coolwarm"
COLORBAR_INCHES = 0.6


def compute_heat_colors(values: np.ndarray) -> np.ndarray:
    """Map `values`, (N,), which are clipped to [0, 1], to (N, 3) RGB."""
    return colormaps[HEAT_COLORMAP](values.clip(0, 1))[:, :3]


def render_mesh(
    vertices: np.ndarray,
    faces: np.ndarray,
    color: str | np.ndarray,
    show_edges: bool = False,
    camera_direction: np.ndarray = CAMERA_DIRECTION,
    size: int = IMAGE_SIZE,
) -> np.ndarray:
    """Render a mesh with an orthographic camera, on a white background.

    Args:
        vertices: (V, 3) normalised positions.
        faces: (F, 3) vertex indices. Both sides are lit.
        color: A Matplotlib colour, or (V, 3) RGB from 0 to 1.
        show_edges: Whether to draw the wireframe.
        camera_direction: The direction from the origin to the camera, (3,).
        size: The image's width and height in pixels.

    Returns:
        (size, size, 3) RGB from 0 to 1.
    """
    raster_size = size * SUPERSAMPLING
    camera_vertices = transform_to_camera(camera_direction, vertices)
    corners = (camera_vertices * [1, -1, 1] * raster_size / (2 * VIEW_HALF_WIDTH) + raster_size / 2)[faces]
    pixels, pixel_faces, weights = _rasterize_triangles(corners, raster_size)

    # Shading is flat, since smooth shading would hide the noise that an image should show.
    normals = np.cross(
        *(camera_vertices[faces[:, corner]] - camera_vertices[faces[:, 0]] for corner in (1, 2))
    )
    normals *= np.sign(normals[:, 2:]) / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-30)
    intensities = (AMBIENT_INTENSITY + DIFFUSE_INTENSITY * np.maximum(normals @ LIGHT_DIRECTION, 0))[
        pixel_faces
    ]
    if show_edges:
        edge_lengths = np.linalg.norm(np.roll(corners, 1, axis=1) - np.roll(corners, 2, axis=1), axis=2)
        doubled_areas = np.abs(_compute_edge_functions(corners[..., :2]).sum(1))
        edge_distances = weights * doubled_areas[pixel_faces, None] / edge_lengths[pixel_faces]
        intensities *= np.where(edge_distances.min(1) < 0.5, EDGE_INTENSITY_FACTOR, 1)
    if isinstance(color, str):
        albedo = to_rgb(color)
    else:
        albedo = np.einsum("pk,pkc->pc", weights, color[faces[pixel_faces]])

    # Average each pixel's subsamples as differences from white, so that the background costs nothing.
    rows, columns = np.divmod(pixels, raster_size)
    output_pixels = rows // SUPERSAMPLING * size + columns // SUPERSAMPLING
    differences = 1 - (intensities[:, None] * albedo).clip(0, 1)
    sums = [np.bincount(output_pixels, channel, minlength=size**2) for channel in differences.T]
    return 1 - np.stack(sums, axis=1).reshape(size, size, 3) / SUPERSAMPLING**2


def _rasterize_triangles(corners: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Run scanline rasterisation with a z-buffer.

    Args:
        corners: (F, 3, 3) pixel coordinates x and y, and a z that increases towards the camera.
        size: The raster's width and height.

    Returns:
        The flat indices of the covered pixels, (P,); the visible face at each, (P,); and the pixel's
        barycentric coordinates in that face, (P, 3).
    """
    doubled_areas = _compute_edge_functions(corners[..., :2]).sum(1)
    top = np.ceil(corners[..., 1].min(1))
    bottom = np.where(np.abs(doubled_areas) > 1e-9, np.floor(corners[..., 1].max(1) + 1), 0)
    # A span is one row of pixels of one face.
    span_faces, span_y = _expand_ranges(top.clip(0, size), bottom.clip(0, size))

    # Along a span, the barycentric coordinates are `slopes * x + intercepts`, and none may be negative.
    corner_y = corners[span_faces, :, 1]
    slopes = (np.roll(corner_y, -1, axis=1) - np.roll(corner_y, -2, axis=1)) / doubled_areas[span_faces, None]
    intercepts = _compute_edge_functions(corners[span_faces, :, :2] - span_y[:, None, None] * [0, 1])
    intercepts /= doubled_areas[span_faces, None]
    roots = -intercepts / np.where(slopes == 0, 1, slopes)
    left = np.ceil(np.where(slopes > 0, roots, 0).max(1)).clip(0, size)
    right = np.floor(np.where(slopes < 0, roots, size).min(1) + 1).clip(0, size)
    z_slopes = (slopes * corners[span_faces, :, 2]).sum(1)
    z_intercepts = (intercepts * corners[span_faces, :, 2]).sum(1)

    z_buffer = np.full(size**2, -np.inf)
    span_buffer = np.full(size**2, -1)
    batch_starts = np.flatnonzero(np.diff(np.maximum(right - left, 0).cumsum() // PIXEL_BATCH_SIZE)) + 1
    for batch in np.split(np.arange(len(span_faces)), batch_starts):
        indices_in_batch, x = _expand_ranges(left[batch], right[batch])
        spans = batch[indices_in_batch]
        pixels = x + size * span_y[spans]
        z = z_slopes[spans] * x + z_intercepts[spans]
        np.maximum.at(z_buffer, pixels, z)
        is_visible = z == z_buffer[pixels]
        span_buffer[pixels[is_visible]] = spans[is_visible]
    pixels = np.flatnonzero(span_buffer >= 0)
    spans = span_buffer[pixels]
    return pixels, span_faces[spans], slopes[spans] * (pixels % size)[:, None] + intercepts[spans]


def _expand_ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate `range(start, stop)` for all pairs. Return each value's range index, and the values."""
    counts = np.maximum(stops - starts, 0).astype(int)
    range_indices = np.arange(len(counts)).repeat(counts)
    offsets = starts.astype(int) - counts.cumsum() + counts
    return range_indices, np.arange(len(range_indices)) + offsets[range_indices]


def _compute_edge_functions(corners: np.ndarray) -> np.ndarray:
    """Return twice the signed area, (F, 3), between the origin and the edge opposite each 2D corner."""
    starts = np.roll(corners, -1, axis=1)
    ends = np.roll(corners, -2, axis=1)
    return starts[..., 0] * ends[..., 1] - starts[..., 1] * ends[..., 0]


def build_heatmap_figure(
    rows: Sequence[Sequence[np.ndarray | None]],
    titles: Sequence[str],
    row_labels: Sequence[str],
    max_value: float,
    colorbar_label: str,
) -> Figure:
    """Arrange images in a grid, with row labels and a colour bar.

    Args:
        rows: (IMAGE_SIZE, IMAGE_SIZE, 3) images. None is shown as "n/a".
        titles: A title for each column.
        row_labels: A label for each row.
        max_value: The value at the top of the colour bar, which starts at 0.
        colorbar_label: The caption of the colour bar.
    """
    figure = build_grid_figure(rows, titles)
    height = len(rows) * CELL_INCHES + LABEL_INCHES + COLORBAR_INCHES
    figure.set_figheight(height)
    grid_axes = figure.axes[0]
    grid_axes.set_position((0, COLORBAR_INCHES / height, 1, len(rows) * CELL_INCHES / height))
    for title in figure.texts:
        title.set_y(1 - LABEL_INCHES / height)
    for row, label in enumerate(row_labels):
        grid_axes.text(
            6, (row + 0.5) * IMAGE_SIZE, escape_unprintable(label), rotation=90, va="center", parse_math=False
        )
    for row, column in np.argwhere([[cell is None for cell in row] for row in rows]):
        grid_axes.text((column + 0.5) * IMAGE_SIZE, (row + 0.5) * IMAGE_SIZE, "n/a", ha="center", va="center")
    colorbar_axes = figure.add_axes((0.2, 0.45 / height, 0.6, 0.1 / height))
    color_scale = ScalarMappable(Normalize(0, max_value), HEAT_COLORMAP)
    figure.colorbar(color_scale, colorbar_axes, orientation="horizontal", extend="max")
    colorbar_axes.set_xlabel(colorbar_label, fontsize=8)
    colorbar_axes.tick_params(labelsize=8)
    return figure
