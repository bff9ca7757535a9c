"""The segmenter: a network that predicts, for each point, whether it is of either domain's part."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
import optax
from jaxtyping import Array, Float, PyTree

from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.surface import Surface
from ustnet_jax.editing.voxels import GRID_SIZE, Box, blur_grids, compute_occupancy
from ustnet_jax.geometry.directions import normalize_vectors
from ustnet_jax.models.segmenter import SegmenterNetwork
from ustnet_jax.training.background import map_in_threads

BATCH_SIZE = 1024
INFERENCE_BATCH_SIZE = 3000
EPOCH_COUNT = 4
STEPS_PER_COPY = 3
# The augmentation of each copy: a power law and a stretch along each axis, and sometimes a sparse cloud.
MAX_LOG_OVERHANG = 0.7
MAX_LOG_EXPONENT = 0.4
MAX_LOG_STRETCH = 0.2
CLOUD_FRACTION = 0.3
CLOUD_SIZE_RANGE = (2000, 8000)
PART_ROW_FRACTION = 0.08  # of a copy's rows are drawn from its part alone, which may be small.
NEIGHBOR_OFFSETS = np.array(list(itertools.product((-1, 0, 1), repeat=3)))
OCTANT_SIGNS = np.array(list(itertools.product((1, -1), repeat=3)))


def compute_features(
    context: np.ndarray, points: np.ndarray, normals: np.ndarray, axes: tuple[int, ...]
) -> np.ndarray:
    """Compute the segmenter's input: multi-scale occupancy around each point, mirrored to one side.

    Args:
        context: (M, 3) samples of the whole shape.
        points: (N, 3) points to describe.
        normals: their (N, 3) normals, or zeros.
        axes: the mirror axes.

    Returns:
        (N, features) in float32, in column-major order.
    """
    box = Box.from_points(context)
    cells = box.to_cells(points)
    occupancy = compute_occupancy(box.to_cells(context))
    is_mirrored = np.isin(range(3), axes) & (box.to_fractions(points) < 0.5)
    # A point on the negative side of a mirror axis reads its offsets reflected, by its row of OCTANT_SIGNS.
    octants = is_mirrored @ [4, 2, 1]
    surface_voxels = np.zeros((2 * GRID_SIZE,) * 3, np.float32)
    surface_voxels[tuple((2 * box.to_cells(context) + 1).astype(int).T)] = 1
    cell_indices = {
        size: ((cells + 0.5) * (size / GRID_SIZE)).astype(int).clip(0, size - 1)
        for size in (GRID_SIZE, 2 * GRID_SIZE)
    }

    def gather_features(grid: np.ndarray, offsets: np.ndarray) -> list[np.ndarray]:
        """Return, for each of the (K, 3) `offsets`, the (N,) values of `grid` at the points' cells plus it.

        An axis of `grid` with length 1 has been averaged over, and is not offset.
        """
        is_full_axis = np.array(grid.shape) > 1
        pad_width = np.abs(offsets).max()
        padded_grid = np.pad(grid, np.outer(is_full_axis, [pad_width, pad_width]))
        strides = is_full_axis * np.array(
            [padded_grid.shape[1] * padded_grid.shape[2], padded_grid.shape[2], 1]
        )
        starts = ((cell_indices[max(grid.shape)] + pad_width) * strides).sum(1)
        return [
            padded_grid.take(starts + shifts.take(octants)) for shifts in offsets @ (OCTANT_SIGNS * strides).T
        ]

    fine_density = np.sqrt(blur_grids(surface_voxels, 1.0))
    medium_density = np.sqrt(blur_grids(occupancy, 0.8))
    coarse_density = np.sqrt(blur_grids(occupancy, 2.0))
    # Local features: 3 x 3 x 3 neighbourhoods at three scales.
    columns = (
        gather_features(fine_density, 2 * NEIGHBOR_OFFSETS)
        + gather_features(medium_density, 2 * NEIGHBOR_OFFSETS)
        + gather_features(coarse_density, 5 * NEIGHBOR_OFFSETS)
    )
    for axis, step in enumerate(np.eye(3, dtype=int)):
        other_axes = tuple(np.flatnonzero(step == 0))
        # The shape's profile along the axis, and then its projection onto the other two.
        slices = fine_density.mean(other_axes, keepdims=True)
        columns += gather_features(slices / slices.max(), np.outer([-12, -7, -4, -2, 0, 2, 4, 7, 12], step))
        columns += gather_features(
            np.sqrt(fine_density.mean(axis, keepdims=True)),
            3 * NEIGHBOR_OFFSETS[NEIGHBOR_OFFSETS[:, axis] == 0],
        )
        # How much of the shape is on either side of the point, along the axis.
        for grid in (medium_density, coarse_density):
            cumulative_sums = grid.cumsum(axis)
            sides = gather_features(cumulative_sums, step[None]) + gather_features(
                cumulative_sums.take([-1], axis) - cumulative_sums + grid, step[None]
            )
            columns += [*np.sqrt(np.where(is_mirrored[:, axis], sides[::-1], sides).clip(0)) / 4]
    # Global features: the position in the box, the normal, and the box's proportions.
    proportions = np.broadcast_to(np.log(box.size / box.size.max()) / 2, points.shape)
    for table in (
        np.where(is_mirrored, -2, 2) * (box.to_fractions(points) - 0.5),
        np.abs(normals),
        proportions,
    ):
        columns += [*table.T]
    return np.array(columns, np.float32).T


class Segmenter(NamedTuple):
    """A trained per-point network, with the options of its input features."""

    variables: PyTree
    axes: tuple[int, ...]  # along which the shapes are symmetric
    cloud_size: int  # If it has learned from clouds alone, it samples meshes to this size; else 0.

    def __call__(self, surface: Surface, sample_count: int | None = None) -> np.ndarray:
        """Return the (samples, 2) probabilities of the two parts, at up to `sample_count` samples."""
        context = surface.points[: self.cloud_size or None]
        points = surface.points[:sample_count]
        normals = surface.normals[:sample_count] * (not self.cloud_size)
        columns = compute_features(context, points, normals, self.axes).T
        results = []
        for chunk in np.split(
            columns, range(INFERENCE_BATCH_SIZE, columns.shape[1], INFERENCE_BATCH_SIZE), axis=1
        ):
            padded_chunk = np.pad(chunk, ((0, 0), (0, INFERENCE_BATCH_SIZE - chunk.shape[1])))
            results.append(_predict_probabilities(self.variables, padded_chunk))
        return np.concatenate(results)[: len(points)]


@jax.jit
def _predict_probabilities(variables: PyTree, columns: Float[Array, "features points"]) -> Array:
    return nn.sigmoid(_compute_logits(variables, columns.T))


def _compute_logits(variables: PyTree, features: Float[Array, "points features"]) -> Any:
    width = variables["params"]["Dense_0"]["bias"].size
    return SegmenterNetwork(width).apply(variables, features)


class LabeledSurface(NamedTuple):
    """A shape of the `domain` 0 or 1, with (samples,) `labels` of its part: 0 to 1, or NaN if unknown."""

    surface: Surface
    labels: np.ndarray
    domain: int


def train_segmenter(
    training_set: Sequence[LabeledSurface],
    axes: tuple[int, ...],
    settings: Settings,
    initial: Segmenter | None = None,
) -> Segmenter:
    """Train the per-point network for one round, on randomly warped copies of shapes.

    Args:
        training_set: the labelled shapes.
        axes: the mirror axes.
        settings: the seed, width and learning rate. A round has half of `segmenter_steps`.
        initial: the previous round's segmenter, whose training continues.

    Returns:
        The segmenter, with its variables as NumPy arrays.
    """
    random = np.random.default_rng([settings.seed, len(training_set)])
    step_count = 1 + settings.segmenter_steps // 2
    copy_count = max(len(training_set), step_count // STEPS_PER_COPY)
    # Every round has as many rows, so that all share one compiled program.
    row_count = step_count * BATCH_SIZE // EPOCH_COUNT
    generators = random.spawn(copy_count)

    def sample_copy(index: int) -> tuple[np.ndarray, np.ndarray]:
        example = training_set[index % len(training_set)]
        return _sample_rows(example, 1 + row_count // copy_count, axes, generators[index])

    copies = map_in_threads(sample_copy, range(copy_count))
    kept_rows = random.permutation(sum(len(targets) for _, targets in copies))[:row_count]
    features, targets = (np.concatenate(arrays)[kept_rows] for arrays in zip(*copies, strict=True))
    if initial:
        variables = initial.variables
    else:
        variables = _initialize_network(settings.seed, features[:1], settings.segmenter_width)
    variables = _train_network(
        variables, features, targets, settings.seed, step_count, settings.learning_rate
    )
    has_meshes = any(example.surface.shape.is_mesh for example in training_set)
    return Segmenter(
        jax.device_get(variables), axes, 0 if has_meshes else len(training_set[0].surface.points)
    )


def _sample_rows(
    example: LabeledSurface, row_count: int, axes: tuple[int, ...], random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Warp a shape at random, and return the (row_count, features) inputs and (row_count, 2) targets."""
    surface, labels, domain = example
    exponents = np.exp(random.uniform(-MAX_LOG_EXPONENT, MAX_LOG_EXPONENT, 3))
    exponents[list(axes)] = 1
    stretch = np.exp(random.uniform(-MAX_LOG_STRETCH, MAX_LOG_STRETCH, 3))
    points = _scale_overhang(surface.points, labels, random)
    box = Box.from_points(points)
    points = box.to_fractions(points).clip(0, 1) ** exponents * box.size * stretch
    is_cloud = random.random() < CLOUD_FRACTION or not surface.shape.is_mesh
    context = points[: random.integers(*CLOUD_SIZE_RANGE)] if is_cloud else points

    indices = random.choice(np.flatnonzero(~np.isnan(labels)), row_count)
    if len(part_indices := np.flatnonzero(labels > 0.5)):
        part_row_count = int(PART_ROW_FRACTION * row_count)
        indices[:part_row_count] = random.choice(part_indices, part_row_count)
    normals = normalize_vectors(surface.normals[indices] / stretch) * (not is_cloud)
    targets = np.zeros((row_count, 2), np.float32)
    targets[:, domain] = labels[indices]
    return compute_features(context, points[indices], normals, axes), targets


def _scale_overhang(points: np.ndarray, labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Scale at random how far the part extends beyond the body's box, as that moves the body in the grid."""
    body_points = points[labels < 0.5]
    if not len(body_points) or not (labels > 0.5).any():
        return points
    clamped = points.clip(body_points.min(0), body_points.max(0))
    return clamped + (points - clamped) * np.exp(random.uniform(-MAX_LOG_OVERHANG, MAX_LOG_OVERHANG, 3))


@functools.partial(jax.jit, static_argnames="width")
def _initialize_network(seed: int, features: Array, width: int) -> PyTree:
    return SegmenterNetwork(width).init(jax.random.key(seed), features)


@functools.partial(jax.jit, static_argnames=("step_count", "learning_rate"))
def _train_network(
    variables: PyTree, features: Array, targets: Array, seed: int, step_count: int, learning_rate: float
) -> PyTree:
    """Fit the network to (N, features) `features` and (N, 2) `targets`, by AdamW on cross-entropy."""
    schedule = optax.cosine_onecycle_schedule(max(10, step_count), learning_rate, pct_start=0.1)
    optimizer = optax.adamw(schedule, weight_decay=0.05)

    def step(state: tuple[PyTree, PyTree], key: Array) -> tuple[tuple[PyTree, PyTree], None]:
        variables, optimizer_state = state
        batch = jax.random.randint(key, (BATCH_SIZE,), 0, len(features))

        def compute_loss(variables: PyTree) -> Array:
            logits = _compute_logits(variables, features[batch])
            return optax.sigmoid_binary_cross_entropy(logits, targets[batch]).mean()

        gradients = jax.grad(compute_loss)(variables)
        updates, optimizer_state = optimizer.update(gradients, optimizer_state, variables)
        return (optax.apply_updates(variables, updates), optimizer_state), None

    keys = jax.random.split(jax.random.key(seed + 1), step_count)
    return jax.lax.scan(step, (variables, optimizer.init(variables)), keys)[0][0]
