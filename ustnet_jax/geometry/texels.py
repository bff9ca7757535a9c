"""The region of a material's texture that new faces may use, and their texel density.

A tiling texture is usable everywhere. An atlas has a region for each member of the model, and a palette has a
flat swatch for each. With those, new faces must stay inside a window that matches their member.
"""

import contextlib
import functools
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from ustnet_jax.errors import UserError
from ustnet_jax.geometry.directions import compute_face_normals
from ustnet_jax.geometry.images import open_image
from ustnet_jax.geometry.shape import Material

GRID_SIZE = 256
_MIN_TILING_SPAN = 1.25  # UVs that span more than this repeat the image.
_MIN_FULL_COVERAGE = 0.8  # A member that covers more than this fraction of the image may use all of it.
_MIN_PALETTE_FLAT_FRACTION = 0.75  # Of the faces.
# Differences of colour, where 1 is from black to white.
_FLAT_TOLERANCE = 0.004
_SWATCH_TOLERANCE = 0.03
_SIMILARITY_TOLERANCE = 0.1


class Window(NamedTuple):
    """A rectangle in UV space, and the scale and orientation of the faces to unwrap into it.

    Attributes:
        center: (2,) UV coordinates.
        size: (2,) extents, infinite along an axis on which the texture tiles.
        density: The change in u and in v for each unit of length, (2,).
        grain_axis: The axis that the long side of a face should follow: 0 for u, 1 for v.
    """

    center: np.ndarray
    size: np.ndarray
    density: np.ndarray
    grain_axis: int


class Texture:
    """A material's image on a coarse grid, indexed [u, v], and the faces that use it.

    Private methods work in image UVs, to which the material's `uv_scale` and `uv_offset` have been applied.

    Args:
        material: The material, which need not have an image.
        corners: Its triangles, (F, 3, 3).
        uvs: Their texture coordinates, (F, 3, 2).
    """

    def __init__(self, material: Material, corners: np.ndarray, uvs: np.ndarray) -> None:
        self._material = material
        self._corners = corners
        self._uvs = self._convert_to_image_uvs(uvs)

    def _convert_to_image_uvs(self, uvs: np.ndarray) -> np.ndarray:
        return uvs * self._material.uv_scale + self._material.uv_offset

    @functools.cached_property
    def _pixels(self) -> np.ndarray | None:
        images = self._material.textures
        return _decode_to_grid(images.get("color") or next(iter(images.values()))) if images else None

    @functools.cached_property
    def _is_tiling(self) -> bool:
        return bool(np.ptp(self._uvs, axis=(0, 1)).max() > _MIN_TILING_SPAN)

    @functools.cached_property
    def is_palette(self) -> bool:
        """Whether the faces sample only flat colours or gradients."""
        if self._is_tiling or {"normal", "bump"} & self._material.textures.keys() or self._pixels is None:
            return False
        high_pass = np.abs(self._pixels - ndimage.uniform_filter(self._pixels, (3, 3, 1))).max(axis=2)
        face_details = high_pass[_get_cell_indices(self._uvs.mean(axis=1))]
        if np.mean(face_details < _FLAT_TOLERANCE) > _MIN_PALETTE_FLAT_FRACTION:
            return True
        is_within_one_cell = np.ptp(self._uvs, axis=1).max(axis=1) < 1 / GRID_SIZE
        return bool(is_within_one_cell.all() and len(np.unique(face_details)) < GRID_SIZE)

    def sample_colors(self, uvs: np.ndarray) -> np.ndarray:
        """Return RGB from 0 to 1, (N, 3), at `uvs`, (N, 2). Without a readable image, all are white."""
        return self._sample_image_colors(self._convert_to_image_uvs(uvs))

    def _sample_image_colors(self, uvs: np.ndarray) -> np.ndarray:
        return np.ones((len(uvs), 3)) if self._pixels is None else self._pixels[_get_cell_indices(uvs)]

    def find_window(self, corners: np.ndarray, uvs: np.ndarray) -> Window:
        """Find the window for new faces that should match a member's triangles, (F, 3, 3), and their UVs."""
        window = self._find_image_window(corners, self._convert_to_image_uvs(uvs))
        scale = np.where(self._material.uv_scale, self._material.uv_scale, 1)
        center = (window.center - self._material.uv_offset) / scale
        return Window(center, window.size / abs(scale), window.density / abs(scale), window.grain_axis)

    def _find_image_window(self, corners: np.ndarray, uvs: np.ndarray) -> Window:
        areas = np.linalg.norm(compute_face_normals(corners), axis=1)
        face_uvs = uvs.mean(axis=1)
        median_uv = face_uvs[find_median_row(self._sample_image_colors(face_uvs), areas)]
        density = _compute_uv_density(corners, uvs)
        if not density.any():  # The member was never unwrapped, but others may have been.
            density = _compute_uv_density(self._corners, self._uvs)
        if not density.any():
            return Window(median_uv, np.zeros(2), density, 0)

        is_covered = np.ones((GRID_SIZE, GRID_SIZE), bool) if self._is_tiling else _rasterize_coverage(uvs)
        if is_covered.mean() > _MIN_FULL_COVERAGE or self._is_homogeneous:
            window_size = np.where(
                [wrap == "clamp" for wrap in self._material.wrap], 1 - 2 / GRID_SIZE, np.inf
            )
            return Window(np.full(2, 0.5), window_size, density, self._grain_axis)

        start, window_size = _find_largest_rectangle(self._find_matching_cells(is_covered, median_uv))
        inset_size = (
            np.maximum(window_size - 2, window_size / 4) / GRID_SIZE
        )  # Texture filtering reads past the edge.
        center = (start + window_size / 2) / GRID_SIZE + np.floor(median_uv)
        return Window(center, inset_size, density, int(np.argmax(inset_size * density[::-1])))

    def _find_matching_cells(self, is_covered: np.ndarray, uv: np.ndarray) -> np.ndarray:
        """Mask the grid cells that match the colour at `uv`, (2,), for a member that uses `is_covered`."""
        if self._pixels is None:
            return is_covered
        cell = _get_cell_indices(uv)
        if self.is_palette:
            swatches = ndimage.label(
                np.abs(self._pixels - self._pixels[cell]).max(axis=2) < _SWATCH_TOLERANCE
            )[0]
            return swatches == swatches[cell]
        # An atlas paints hidden sides dark, and has seams and labels on others.
        blurred_pixels = ndimage.uniform_filter(self._pixels, (9, 9, 1))
        is_matching = is_covered & (
            np.abs(blurred_pixels - blurred_pixels[cell]).max(axis=2) < _SIMILARITY_TOLERANCE
        )
        return is_matching if is_matching.any() else is_covered

    @functools.cached_property
    def _is_homogeneous(self) -> bool:
        """Whether all of the image's 8 x 8 blocks have a similar mean, as with wood or cloth."""
        if self._pixels is None:
            return False
        blocks = self._pixels.reshape(8, GRID_SIZE // 8, 8, GRID_SIZE // 8, 3).mean(axis=(1, 3))
        return bool(np.abs(blocks - blocks.mean(axis=(0, 1))).max() < _SIMILARITY_TOLERANCE)

    @functools.cached_property
    def _grain_axis(self) -> int:
        """The axis along which the image varies least."""
        if self._pixels is None:
            return 0
        return int(np.argmin([np.abs(np.diff(self._pixels, axis=axis)).mean() for axis in (0, 1)]))


def find_median_row(values: np.ndarray, weights: np.ndarray) -> int:
    """Return the index of the row of `values`, (N, K), that is nearest to the weighted column medians.

    Ties go to the largest of `weights`, (N,).
    """
    distances = np.abs(values - _compute_weighted_median(values, weights)).sum(axis=1)
    return int(np.lexsort((-weights, distances))[0])


def _compute_weighted_median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.quantile(values, 0.5, axis=0, weights=weights + np.finfo(float).tiny, method="inverted_cdf")


def _decode_to_grid(data: bytes) -> np.ndarray | None:
    """Return an image file as (GRID_SIZE, GRID_SIZE, 3) RGB, indexed [u, v], or None if it is unreadable."""
    with contextlib.suppress(UserError), open_image(data) as image:
        # Nearest-neighbour down-sampling keeps a fine weave from averaging out to a flat colour.
        resampling = Image.Resampling.NEAREST if min(image.size) >= GRID_SIZE else Image.Resampling.BILINEAR
        pixels = np.asarray(image.convert("RGB").resize((GRID_SIZE, GRID_SIZE), resampling))
        return pixels[::-1].swapaxes(0, 1) / 255
    return None


def _get_cell_indices(uvs: np.ndarray) -> tuple[np.ndarray, ...]:
    return tuple(np.floor(uvs % 1 * GRID_SIZE).astype(np.int64).T % GRID_SIZE)


def _compute_uv_density(corners: np.ndarray, uvs: np.ndarray) -> np.ndarray:
    """Return the median gradient magnitudes of u and v, (2,), over the faces with non-degenerate UVs."""
    first_edges, second_edges = (corners[:, 1:] - corners[:, :1]).swapaxes(0, 1)
    uv_edges = uvs[:, 1:] - uvs[:, :1]
    areas = np.linalg.norm(np.cross(first_edges, second_edges), axis=1)
    scaled_gradients = (
        uv_edges[:, 0, :, None] * second_edges[:, None] - uv_edges[:, 1, :, None] * first_edges[:, None]
    )
    magnitudes = np.linalg.norm(scaled_gradients, axis=2) / np.where(areas > 0, areas, np.inf)[:, None]
    is_unwrapped = magnitudes.all(axis=1)
    if not is_unwrapped.any():
        return np.zeros(2)
    return _compute_weighted_median(magnitudes[is_unwrapped], areas[is_unwrapped])


def _rasterize_coverage(uvs: np.ndarray) -> np.ndarray:
    """Return a mask of the grid cells that triangles with `uvs`, (F, 3, 2), cover."""
    centers = uvs.mean(axis=1, keepdims=True)
    triangles = ((uvs - np.floor(centers)) * GRID_SIZE).clip(-GRID_SIZE, 2 * GRID_SIZE)
    is_larger_than_cell = np.ptp(triangles, axis=1).max(axis=1) > 1
    image = Image.new("1", (GRID_SIZE, GRID_SIZE))
    draw = ImageDraw.Draw(image)
    for triangle in triangles[is_larger_than_cell].reshape(-1, 6).tolist():
        draw.polygon(triangle, fill=1)
    is_covered = np.array(image).T
    is_covered[_get_cell_indices(centers[:, 0])] = True
    return is_covered


def _find_largest_rectangle(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first cell, (2,), and the size, (2,), of the largest all-true rectangle of a 2D mask."""
    largest_rectangle = (0, 0, 0, 0, 0)  # Area, row, column, height and width.
    columns = np.arange(mask.shape[1], dtype=np.int16)
    for height in range(1, len(mask) + 1):
        # Here a cell of `mask` is true if `height` cells from it downwards were.
        run_lengths = columns - np.maximum.accumulate(np.where(mask, -1, columns), axis=1)
        row, last_column = divmod(int(run_lengths.argmax()), mask.shape[1])
        width = int(run_lengths[row, last_column])
        if not width:
            break
        largest_rectangle = max(
            largest_rectangle, (height * width, row, last_column - width + 1, height, width)
        )
        mask = mask[:-1] & mask[1:]
    return np.array(largest_rectangle[1:3]), np.array(largest_rectangle[3:])
