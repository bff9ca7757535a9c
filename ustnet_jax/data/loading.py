"""The dataset that a config specifies: a directory, an .npz file, or generated shapes."""

import dataclasses
import functools
import itertools
from pathlib import Path

from ustnet_jax.data.dataset import Dataset, load_dataset
from ustnet_jax.data.directories import find_sources
from ustnet_jax.data.generated import COLLECTIONS, REGISTERED
from ustnet_jax.data.prepare import Source, build_dataset
from ustnet_jax.data.registration import MeshExtension
from ustnet_jax.errors import UserError, format_suggestion


def open_dataset(path: Path, up: str = "y", registered: bool = False, part: str = "") -> Dataset:
    """Load a .npz file, or build a dataset from a directory of shapes.

    Args:
        path: The file or directory.
        up: The up axis of a directory's files. It must be "y" for a .npz file.
        registered: Whether to require meshes of one topology, and keep their vertices.
        part: The name that marks a part in training files. With it, a directory needs no domains.

    Raises:
        UserError: `path` is missing or invalid, or does not match `up`, `registered` or `part`.
    """
    if not path.exists():
        raise UserError(f"{path}: no such directory or .npz file")
    if path.is_dir():
        extension = MeshExtension() if registered else None
        sources = find_sources(path, domain_optional=registered or bool(part))
        return build_dataset(sources, up=up, extension=extension, align=not registered, part=part)
    if up != "y":
        raise UserError(f"{path}: a prepared dataset is already y up; give the axis to `ustnet prepare --up`")
    dataset = load_dataset(path)
    if registered and dataset.meshes is None:
        raise UserError(f"{path}: holds points but no meshes; make it with `ustnet prepare --registered`")
    if part and not (dataset.marks and str(dataset.marks.part).casefold() == part.casefold()):
        raise UserError(f"{path}: has no marks of the part {part!r}; make it with `ustnet prepare --part`")
    return dataset


def generate_dataset(name: str, shapes: int, registered: bool = False) -> Dataset:
    """Generate a dataset. Only test shapes share seeds across domains, so training sees no pair.

    Args:
        name: A key of REGISTERED if `registered`, and otherwise of COLLECTIONS.
        shapes: The shape count per domain, not counting the test split.
        registered: Whether to keep the meshes' vertices.

    Raises:
        UserError: `name` is unknown.
    """
    collections = REGISTERED if registered else COLLECTIONS
    kind = "registered meshes" if registered else "shapes"
    if name not in collections:
        raise UserError(
            f"there are no generated {kind} called {name}; {format_suggestion(name, collections)}"
        )
    collection = collections[name]
    test_count = max(2, round(shapes * collection.test_ratio))
    unused_seeds = itertools.count(test_count)
    sources = [
        Source(f"{seed:05d}", domain, split, functools.partial(collection.make, seed, domain))
        for domain in collection.domains
        for split, seeds in (("test", range(test_count)), ("train", itertools.islice(unused_seeds, shapes)))
        for seed in seeds
    ]
    dataset = build_dataset(sources, extension=MeshExtension() if registered else None, part=collection.part)
    return dataclasses.replace(dataset, paired=collection.paired)
