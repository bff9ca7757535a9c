"""Loading an auto-encoder's dataset, and reading its shapes in the `TemplateSpace`."""

import dataclasses
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from ustnet_jax.autoencoding.alignment import align_dataset
from ustnet_jax.data.dataset import Dataset, select_evenly_spaced_indices
from ustnet_jax.data.directories import find_sources
from ustnet_jax.data.loading import generate_dataset, open_dataset
from ustnet_jax.data.prepare import build_dataset
from ustnet_jax.data.scans import ScanExtension
from ustnet_jax.data.space import TemplateSpace
from ustnet_jax.errors import UserError, print_message
from ustnet_jax.formats import read_shape
from ustnet_jax.geometry.frames import UP_AXIS_ROTATIONS
from ustnet_jax.geometry.shape import Shape


def load_dataset(config: ConfigDict) -> Dataset:
    """Load `config.data`, or generate `config.generated` if that is empty.

    Returns:
        Registered meshes in a common frame, or scans and `config.template` for the varifold loss.

    Raises:
        UserError: if the data or the template cannot be read, or does not suit `config.loss`.
    """
    if not config.data:
        print_message(f"no --config.data was given: using the built-in generated {config.generated}")
        return generate_dataset(config.generated, config.generated_shapes, registered=True)
    path = Path(config.data).expanduser()
    if config.loss != "varifold":
        return align_dataset(open_dataset(path, config.up, registered=True))
    if path.is_file():
        raise UserError(f"{path}: the varifold loss reads a directory of meshes, not a prepared file")
    template = read_shape(Path(config.template).expanduser(), looks=False)
    if not template.is_mesh:
        raise UserError(f"{config.template}: is a point cloud; the template must be a mesh")
    extension = ScanExtension(Shape(template.vertices @ UP_AXIS_ROTATIONS[config.up].T, template.faces))
    return build_dataset(find_sources(path, domain_optional=True), up=config.up, extension=extension)


def get_held_out_identities(config: ConfigDict, dataset: Dataset) -> list[str]:
    """Return the first `config.identities` domains, each of which is the test split of one fold.

    The list is empty if there is only one domain, or if the test split has only unseen domains already.
    """
    train_domains = set(dataset.domains[dataset.splits == "train"])
    test_domains = set(dataset.domains[dataset.splits == "test"])
    if len(dataset.domain_names) < 2 or (test_domains and test_domains.isdisjoint(train_domains)):
        return []
    return dataset.domain_names[: config.identities]


def apply_fold_split(config: ConfigDict, dataset: Dataset) -> Dataset:
    """Make the identity at index `config.fold` the whole test split, if identities are held out.

    Raises:
        UserError: if `config.fold` is out of range, or fewer than 2 training shapes remain.
    """
    if identities := get_held_out_identities(config, dataset):
        if config.fold >= len(identities):
            raise UserError(f"--config.fold={config.fold}: the data has only {len(identities)} identities")
        print_message(f"holding out {identities[config.fold]}")
        other_splits = np.where(dataset.splits == "test", "train", dataset.splits)
        splits = np.where(dataset.domains == identities[config.fold], "test", other_splits)
        dataset = dataclasses.replace(dataset, splits=splits)
    if (dataset.splits == "train").sum() < 2:
        raise UserError(f"{config.data or config.generated}: has fewer than 2 training shapes; add more")
    return dataset


def get_split_rows(dataset: Dataset, split: str, max_count: int | None = None) -> np.ndarray:
    """Return the row indices of `split`, or `max_count` evenly spaced ones if it has more."""
    rows = np.flatnonzero(dataset.splits == split)
    return rows[select_evenly_spaced_indices(len(rows), max_count or len(rows))]


def get_points(dataset: Dataset, space: TemplateSpace, rows: np.ndarray) -> np.ndarray:
    """Return the (rows, N, 3) float32 vertices of registered meshes, or points of scans, in `space`."""
    if dataset.scans:
        return space.transform_rows(dataset, dataset.scans.points, rows)
    assert dataset.meshes is not None
    return space.transform_rows(dataset, dataset.meshes.vertices, rows)


def get_shapes(dataset: Dataset, space: TemplateSpace, rows: np.ndarray) -> list[Shape]:
    """Return `rows` in `space`, as registered meshes or, for scans, as clouds."""
    point_arrays = get_points(dataset, space, rows).astype(np.float64)
    return [Shape(points) if dataset.scans else space.build_mesh(points) for points in point_arrays]


def get_scan_normals(dataset: Dataset, space: TemplateSpace, rows: np.ndarray) -> np.ndarray:
    """Return the scans' (rows, N, 3) normals. Each one's length is its scan's total area in `space`."""
    assert dataset.scans is not None and dataset.placement is not None
    areas = dataset.scans.areas[rows] * (dataset.placement.scales[rows] / space.scale) ** 2
    return dataset.scans.normals[rows] * areas[:, None, None].astype(np.float32)
