"""The catalogue: the shapes that the viewer's dropdowns list."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ustnet_jax.data.dataset import Dataset
from ustnet_jax.data.generated import COLLECTIONS, REGISTERED
from ustnet_jax.errors import UserError, escape_unprintable
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.training.run_directory import Run
from ustnet_jax.viewer.transfers import LoadedShape, read_file

EXAMPLES_PER_DOMAIN = 12


class Orientation(NamedTuple):
    """The up and front directions, each an axis name or a vector, or None for the model to estimate."""

    up: str | tuple[float, ...] | None = None
    front: str | tuple[float, ...] | None = None


AUTO_ORIENTATION = Orientation()
CANONICAL_ORIENTATION = Orientation("y", "z")


@dataclasses.dataclass(frozen=True, eq=False)
class CatalogEntry:
    """A lazily loaded shape. Entries are hashed by identity, so they can be cache keys.

    Attributes:
        name: The file name, or the domain and the name in the dataset.
        read: Loads the shape.
        orientation: The orientation before any rotation by the user.
        domain: The domain of a test shape, or None for a user's file.
    """

    name: str
    read: Callable[[], LoadedShape]
    orientation: Orientation = CANONICAL_ORIENTATION
    domain: str | None = None


def list_file_entries(paths: Iterable[Path], orientation: Orientation) -> list[CatalogEntry]:
    """Return an entry for each distinct path, without reading the files.

    Raises:
        UserError: A path is not an existing file.
    """
    paths = list(dict.fromkeys(paths))
    for path in paths:
        if not path.is_file():
            cause = "is not a file" if path.exists() else "no such file"
            raise UserError(f"{path}: {cause}; name a shape file")
    return [CatalogEntry(path.name, functools.partial(read_file, path), orientation) for path in paths]


def has_dataset(run: Run) -> bool:
    """Whether the run directory holds its dataset, which the built-in models omit."""
    return (run.directory / "data.npz").exists()


def list_example_entries(run: Run) -> list[CatalogEntry]:
    """Return up to `EXAMPLES_PER_DOMAIN` test shapes of each domain of `run`.

    Generated shapes are regenerated from their seeds, as the dataset may hold only their points, or be
    absent. A run on the user's data has no examples without its dataset.
    """
    collection = None if run.settings["data"] else (COLLECTIONS | REGISTERED).get(run.settings["generated"])

    def create_generated_entry(seed: int, domain: str) -> CatalogEntry:
        assert collection is not None
        return CatalogEntry(
            f"{domain} {seed}", lambda: LoadedShape(collection.make(seed, domain)), domain=domain
        )

    if not has_dataset(run):
        domains = collection.domains if collection else ()
        return [
            create_generated_entry(seed, domain) for domain in domains for seed in range(EXAMPLES_PER_DOMAIN)
        ]
    dataset = run.load_dataset()
    rows = dataset.select_labeled_rows("test", EXAMPLES_PER_DOMAIN)[0]
    if collection:
        return [create_generated_entry(int(dataset.names[row]), str(dataset.domains[row])) for row in rows]
    return [_create_dataset_entry(dataset, row) for row in rows]


def _create_dataset_entry(dataset: Dataset, row: int) -> CatalogEntry:
    points = (dataset.meshes.vertices if dataset.meshes else dataset.points)[[row]].astype(np.float64)
    if dataset.placement:
        points = dataset.placement.restore_upright(points, np.array([row]))
    shape = Shape(points[0], dataset.meshes.faces) if dataset.meshes else Shape(points[0])
    domain = str(dataset.domains[row])
    return CatalogEntry(f"{domain} {dataset.names[row]}", lambda: LoadedShape(shape), domain=domain)


def add_entry(catalog: dict[str, CatalogEntry], entry: CatalogEntry) -> str:
    """Add `entry` to `catalog` under a unique label, such as `chair.obj (2)`, and return that label."""
    name = escape_unprintable(entry.name)
    labels = itertools.chain([name], (f"{name} ({count})" for count in itertools.count(2)))
    label = next(label for label in labels if label not in catalog)
    catalog[label] = entry
    return label
