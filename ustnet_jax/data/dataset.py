"""A dataset and its .npz file."""

import dataclasses
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from ustnet_jax.data.marks import Marks
from ustnet_jax.data.meshes import Meshes, Originals, Placement, Scans, deserialize_part, serialize_part
from ustnet_jax.errors import UserError
from ustnet_jax.filesystem import open_output
from ustnet_jax.formats import READ_SUFFIXES
from ustnet_jax.geometry.shape import Shape

FORMAT_VERSION = 2
SPLITS = ("train", "validation", "test")
MAX_BYTES = 32 << 30
MAX_LISTED_DOMAINS = 8
OPTIONAL_PART_TYPES = {
    "placement": Placement,
    "meshes": Meshes,
    "scans": Scans,
    "originals": Originals,
    "marks": Marks,
}


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Normalised clouds, each with its points in random order. Every array has one row per shape.

    Except for the optional parts, the field names are the keys of the .npz file.
    """

    points: np.ndarray  # (shapes, points, 3) float32
    names: np.ndarray
    domains: np.ndarray
    splits: np.ndarray
    digests: np.ndarray  # of the geometry as it was read, to detect a changed file
    paired: bool = False  # whether test shapes of one name are true counterparts
    placement: Placement | None = None  # present if `meshes` or `scans` is
    meshes: Meshes | None = None  # of a registered dataset
    scans: Scans | None = None  # of meshes that are to be fitted with a template
    originals: Originals | None = None  # of some of the shapes, for the editor
    marks: Marks | None = None  # of the training files that name their part

    @property
    def domain_names(self) -> list[str]:
        """The sorted names of the domains. A domain's index refers to this list."""
        return sorted(set(self.domains.tolist()))

    def select_rows(self, split: str, domain: str, max_count: int | None = None) -> np.ndarray:
        """Return the row indices of one domain in one split.

        With `max_count`, the indices are evenly spaced, because adjacent shapes are often similar.
        """
        rows = np.flatnonzero((self.splits == split) & (self.domains == domain))
        return rows[select_evenly_spaced_indices(len(rows), max_count or len(rows))]

    def has_mesh(self, rows: np.ndarray) -> np.ndarray:
        """Return a boolean for each index in `rows`: whether that shape's original mesh is stored."""
        if self.originals is None:
            return np.zeros(len(rows), bool)
        face_counts = np.diff(self.originals.starts[:, 1])
        return face_counts[rows] > 0

    def get_shape(self, row: int) -> Shape:
        """Return the normalised mesh of `row` if it is stored, and otherwise its point cloud."""
        if self.originals and (mesh := self.originals.get_mesh(row)).is_mesh:
            return mesh
        return Shape(self.points[row].astype(float))

    def select_labeled_rows(self, split: str, max_count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Select up to `max_count` shapes per domain from `split`.

        Returns:
            The row indices (N,), grouped by domain, and the index of each one's domain (N,).
        """
        rows = [self.select_rows(split, domain, max_count) for domain in self.domain_names]
        return np.concatenate(rows), np.repeat(np.arange(len(rows)), [len(part) for part in rows])

    def select_example_clouds(self, split: str, max_count: int) -> dict[str, np.ndarray]:
        """Return up to `max_count` clouds per domain from `split`, or from training if it has none."""
        splits = {
            name: split if len(self.select_rows(split, name)) else "train" for name in self.domain_names
        }
        return {name: self.points[self.select_rows(splits[name], name, max_count)] for name in splits}

    def format_shape_counts(self) -> str:
        """Return one line with the shape count of each split, per domain unless there are many."""
        if len(names := self.domain_names) > MAX_LISTED_DOMAINS:
            counts = {f"{len(names)} domains,": "/".join(str((self.splits == s).sum()) for s in SPLITS)}
        else:
            counts = {name: "/".join(str(len(self.select_rows(s, name))) for s in SPLITS) for name in names}
        return ", ".join(f"{name} {count}" for name, count in counts.items()) + f" ({'/'.join(SPLITS)})"

    def list_differences(self, old_dataset: "Dataset") -> list[str]:
        """Describe the shapes that were added, removed or changed since `old_dataset`, if any.

        Marking a shape changes its file and can change the splits. So if either dataset has marks, the marked
        shapes and the splits are not compared, nor is a domain that `old_dataset` derived from this one's.
        """
        marked_stems = {
            _get_stem(name) for marks in (self.marks, old_dataset.marks) if marks for name in marks.names
        }
        has_domains = len(self.domain_names) > 1
        digests, earlier_digests = (
            dataset._get_unmarked_digests(marked_stems, has_domains)
            if marked_stems
            else dataset._get_digests_by_path()
            for dataset in (self, old_dataset)
        )
        paths_by_change = {
            "new": digests.keys() - earlier_digests.keys(),
            "gone": earlier_digests.keys() - digests.keys(),
            "changed": {
                path
                for path in digests.keys() & earlier_digests.keys()
                if digests[path] != earlier_digests[path]
            },
        }
        differences = [
            f"{len(paths)} {kind}, such as {min(paths)}" for kind, paths in paths_by_change.items() if paths
        ]
        if self.points.shape[1] != old_dataset.points.shape[1]:
            differences.append(f"{self.points.shape[1]} points a shape, not {old_dataset.points.shape[1]}")
        for name in ("meshes", "scans"):
            arrays, earlier_arrays = (
                serialize_part(name, getattr(dataset, name)) for dataset in (self, old_dataset)
            )
            is_same = arrays.keys() == earlier_arrays.keys() and all(
                map(_is_close, arrays.values(), earlier_arrays.values())
            )
            if not (differences or is_same):
                differences.append("another template, spirals or refitting")
        return differences

    def _get_unmarked_digests(self, marked_stems: set[str], has_domains: bool) -> dict[str, str]:
        return {
            f"{domain}/{name}" if has_domains else name: digest
            for domain, name, digest in zip(self.domains, self.names, self.digests, strict=True)
            if _get_stem(name) not in marked_stems
        }

    def _get_digests_by_path(self) -> dict[str, str]:
        paths = map("/".join, zip(self.splits, self.domains, self.names, strict=True))
        return dict(zip(paths, self.digests, strict=True))


def _get_stem(name: str) -> str:
    """Return a shape's name without the file suffix that it has if two files share a stem."""
    path = Path(name)
    return path.stem if path.suffix.lower() in READ_SUFFIXES else name


def select_evenly_spaced_indices(count: int, max_count: int) -> np.ndarray:
    """Return `min(count, max_count)` evenly spaced indices below `count`."""
    selected_count = min(count, max_count)
    return np.arange(selected_count) * count // max(selected_count, 1)


def _is_close(first: np.ndarray, second: np.ndarray) -> bool:
    return first.shape == second.shape and np.allclose(first, second, atol=1e-5)


def save_dataset(path: str | os.PathLike[str], dataset: Dataset, *, overwrite: bool = False) -> None:
    """Write `dataset` as a .npz file. An identical file is left as it is.

    Raises:
        OverwriteError: `path` has different content, and `overwrite` is false.
    """
    arrays = {name: value for name, value in vars(dataset).items() if name not in OPTIONAL_PART_TYPES}
    for name in OPTIONAL_PART_TYPES:
        arrays |= serialize_part(name, getattr(dataset, name))
    with open_output(Path(path), overwrite) as file:
        np.savez(file, format_version=FORMAT_VERSION, **arrays)


def load_dataset(path: str | os.PathLike[str]) -> Dataset:
    """Read and validate a .npz file that `save_dataset` wrote.

    Raises:
        UserError: The file is corrupt, exceeds MAX_BYTES when decompressed, or has a newer format.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise UserError(f"{path}: unpacks to more than the limit of {MAX_BYTES >> 30} GiB")
        with np.load(path, allow_pickle=False) as arrays:
            if (version := int(arrays["format_version"])) > FORMAT_VERSION:
                raise UserError(
                    f"{path}: dataset format {version} is newer than this release reads "
                    f"({FORMAT_VERSION}); upgrade ustnet-jax"
                )
            fields: dict[str, Any] = {
                name: deserialize_part(name, OPTIONAL_PART_TYPES[name], arrays)
                if name in OPTIONAL_PART_TYPES
                else arrays[name]
                for name in (field.name for field in dataclasses.fields(Dataset))
            }
        fields["paired"] = bool(fields["paired"])
        return _validate_dataset(Dataset(**fields))
    except UserError:
        raise
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, TypeError, EOFError, MemoryError) as error:
        raise UserError(f"{path}: not a whole dataset ({error}); make one with `ustnet prepare`") from error


def _validate_dataset(dataset: Dataset) -> Dataset:
    """Return `dataset`. Raises `ValueError` if an array has an invalid shape, type or value."""
    points = dataset.points
    if points.ndim != 3 or points.shape[2] != 3 or points.dtype != np.float32 or not points.size:
        raise ValueError(f"points are {points.dtype} {points.shape}, not float32 (shapes, points, 3)")
    if not np.isfinite(points).all():
        raise ValueError("some points are not finite")
    for labels in (dataset.names, dataset.domains, dataset.splits, dataset.digests):
        if labels.shape != points.shape[:1] or labels.dtype.kind != "U":
            raise ValueError("the labels are not one string per shape")
    if unknown_splits := set(dataset.splits.tolist()) - set(SPLITS):
        raise ValueError(f"unknown split {min(unknown_splits)}")
    if dataset.originals:
        dataset.originals.validate(len(points))
    if dataset.marks:
        dataset.marks.validate()
    if part := dataset.meshes or dataset.scans:
        if dataset.placement is None:
            raise ValueError("the placement arrays are missing")
        dataset.placement.validate(len(points))
        part.validate(points)
    return dataset
