"""Axis-aligned ray casting against dense surface samples, which serves triangle soups and clouds alike."""

import math
from typing import NamedTuple, Self

import numpy as np

from ustnet_jax.editing.surface import Surface
from ustnet_jax.geometry.sampling import compute_face_areas
from ustnet_jax.geometry.shape import Shape

MIN_PIXEL_SIZE = 0.008
SAMPLES_PER_PIXEL = 5
R2_STEPS = (0.7548776662466927, 0.5698402909980532)  # The powers -1 and -2 of the plastic number.
MAX_SAMPLE_COUNT = 500_000
LAYER_PIXEL_COUNT = (
    1.5  # Samples that are fewer pixels than this behind the first hit are on the same surface.
)


class DenseSamples(NamedTuple):
    """The (3, N) `coordinates` of surface points that leave no hole in a grid of `pixel_size`."""

    coordinates: np.ndarray
    pixel_size: float

    @classmethod
    def from_surface(cls, surface: Surface) -> Self:
        """Sample a mesh, or take the points of a cloud."""
        if surface.shape.is_mesh:
            count = math.ceil(SAMPLES_PER_PIXEL * surface.area / MIN_PIXEL_SIZE**2)
            coordinates = _sample_evenly(surface.shape, min(count, MAX_SAMPLE_COUNT))
        else:
            coordinates = np.ascontiguousarray(surface.shape.vertices.T, np.float32)
        pixel_size = math.sqrt(SAMPLES_PER_PIXEL * surface.area / coordinates.shape[1])
        return cls(coordinates, max(MIN_PIXEL_SIZE, round(pixel_size, 3)))


def _sample_evenly(mesh: Shape, count: int) -> np.ndarray:
    """Return (3, count) float32 samples: systematic among faces, and Roberts's R2 sequence in each."""
    cumulative_areas = np.cumsum(compute_face_areas(mesh))
    counts = np.diff(np.rint(cumulative_areas / cumulative_areas[-1] * count).astype(int), prepend=0)
    weights = np.modf(np.outer(R2_STEPS, np.arange(count)))[0].astype(np.float32)
    weights = np.where(weights.sum(axis=0) > 1, 1 - weights, weights)
    corners = mesh.vertices[mesh.faces[counts > 0]].transpose(1, 2, 0).astype(np.float32)
    corners[1:] -= corners[0]
    origins, first_edges, second_edges = corners.repeat(counts[counts > 0], axis=2)
    return origins + weights[0] * first_edges + weights[1] * second_edges


class RayDirection(NamedTuple):
    """The direction `sign`, 1 or -1, along the coordinate `axis`."""

    axis: int
    sign: int

    @property
    def basis(self) -> np.ndarray:
        """(3, 3) rows: the two lateral axes, and the direction. `points @ basis.T` gives (u, v, depth)."""
        rows = np.roll(np.eye(3), -self.axis - 1, axis=0)
        rows[2] *= self.sign
        return rows


class DepthMap(NamedTuple):
    """Where parallel rays enter and leave a surface, as depths beyond a centre point.

    Attributes:
        entries: (W, W) depth of each ray's first hit, or infinity. The middle ray passes through the centre.
        exits: (W, W) depth of its second hit, or else the far side of the first, or minus infinity.
        pixel_size: The distance between adjacent rays.
    """

    entries: np.ndarray
    exits: np.ndarray
    pixel_size: float

    def look_up(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the entries and the exits, (...,), of the rays nearest to lateral `positions`, (..., 2)."""
        width = len(self.entries)
        pixels = (np.rint(positions / self.pixel_size).astype(int) + width // 2).clip(0, width - 1)
        indices = pixels[..., 0] * width + pixels[..., 1]
        return self.entries.take(indices), self.exits.take(indices)


def render_depth_map(
    samples: DenseSamples, center: np.ndarray, basis: np.ndarray, radius: float, start_depth: float
) -> DepthMap:
    """Cast a square of rays by z-buffering samples.

    Args:
        samples: The surface.
        center: The point, (3,), from which lateral positions and depths are measured.
        basis: The rays' `RayDirection.basis`, in which any row may be negated.
        radius: Half the side of the square.
        start_depth: The depth at which the rays begin.
    """
    half_width = math.ceil(radius / samples.pixel_size)
    width = 2 * half_width + 1
    limit = (half_width + 0.49) * samples.pixel_size
    axes = np.abs(basis).argmax(axis=1)
    is_visible = np.ones(samples.coordinates.shape[1], bool)
    for axis in axes[:2]:
        is_visible &= np.abs(samples.coordinates[axis] - float(center[axis])) < limit
    u, v, depths = basis @ (samples.coordinates.compress(is_visible, axis=1) - center[:, None])
    rows, columns = np.rint(np.array([u, v]) / samples.pixel_size).astype(int) + half_width
    is_ahead = depths > start_depth
    pixels = (rows * width + columns)[is_ahead]
    depths = depths[is_ahead]
    entries = np.full(width**2, np.inf)
    np.minimum.at(entries, pixels, depths)
    is_behind = depths > entries[pixels] + LAYER_PIXEL_COUNT * samples.pixel_size
    second_hits = np.full(width**2, np.inf)
    np.minimum.at(second_hits, pixels[is_behind], depths[is_behind])
    last_hits = np.full(width**2, -np.inf)
    np.maximum.at(last_hits, pixels, depths)
    exits = np.minimum(second_hits, last_hits)
    return DepthMap(entries.reshape(width, width), exits.reshape(width, width), samples.pixel_size)
