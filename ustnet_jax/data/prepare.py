"""Turning shapes into a dataset: read, normalise, sample and split."""

import contextlib
import dataclasses
import difflib
import hashlib
import itertools
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ustnet_jax.data.alignment import align_samples
from ustnet_jax.data.dataset import MAX_BYTES, Dataset, select_evenly_spaced_indices
from ustnet_jax.data.marks import MarkedMesh, Marks
from ustnet_jax.data.meshes import Originals, Placement
from ustnet_jax.data.samples import Sample, Source
from ustnet_jax.data.splits import select_held_out
from ustnet_jax.errors import UserError, format_suggestion, print_message
from ustnet_jax.formats.names import find_named_faces, select_named_faces
from ustnet_jax.geometry.frames import Direction, Frame, sample_normalized_points
from ustnet_jax.geometry.pose.category import Category
from ustnet_jax.geometry.pose.outliers import realign_shape
from ustnet_jax.geometry.pose.surroundings import remove_auxiliary_faces
from ustnet_jax.geometry.sampling import compute_face_areas
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.progress import show_progress

POINTS = 5000
TEST_FRACTION = 0.2
VALIDATION_FRACTION = 0.05
BYTES_PER_POINT = 12
# Preparation fails if the unreadable files exceed both limits.
MAX_BROKEN_COUNT = 3
MAX_BROKEN_FRACTION = 0.02
# The editor learns from about a hundred meshes per domain, so a large dataset need not keep all of them.
MAX_MESHES_PER_GROUP = 400
MAX_STORED_FACE_COUNT = 100_000
MAX_MARKED_MESHES_PER_DOMAIN = 120
PROTECTED_MARKED_MESH_COUNT = 3  # of each domain, which no automatic split holds out
NAME_SURVEY_SOURCE_COUNT = 200  # whose names an error message suggests
MAX_SUGGESTED_NAME_COUNT = 10
# Below both, threads lose more by contending for the interpreter lock than they gain.
SMALL_FILE_BYTES = 100_000
SMALL_POINT_COUNT = 15_000


class Extension(Protocol):
    """Adds an optional part to a dataset, such as the vertices of registered meshes."""

    def extract_detail(self, source: Source, shape: Shape, frame: Frame, points: int) -> Any:
        """Extract the data to keep of one shape. A `UserError` aborts the whole preparation."""

    def extend(self, dataset: Dataset, details: list[Any]) -> Dataset:
        """Return `dataset` with a part that is built from `details`, one per row."""


def build_dataset(
    sources: Iterable[Source],
    *,
    points: int = POINTS,
    up: str = "y",
    test_fraction: float = TEST_FRACTION,
    extension: Extension | None = None,
    align: bool = False,
    part: str = "",
) -> Dataset:
    """Read, normalise and sample every source, and assign the missing splits.

    Unreadable files are reported and skipped. The result does not depend on the order of `sources`.

    Args:
        sources: The shapes.
        points: The point count per shape.
        up: The up axis of the sources.
        test_fraction: The fraction of the sources without a split that go to the test split.
        extension: Adds a part to the dataset. Without one, some of the original meshes are kept.
        align: Whether to drop collision meshes, and to correct and report shapes that are rotated
            against the rest of their domain or that stand on a floor.
        part: The name or glob of an object, group, node or material that marks a training file's part.

    Raises:
        UserError: An argument is out of range, too many files are unreadable, a domain is empty, or
            no training file has a part with the name `part`.
    """
    sorted_sources = sorted(sources, key=lambda source: (source.domain, source.name, source.split or ""))
    if not sorted_sources:
        raise UserError("there are no shapes to prepare")
    if not 0 <= test_fraction < 1:
        raise UserError(f"the test fraction is {test_fraction}; give one from 0 up to, but not including, 1")
    if not 0 < len(sorted_sources) * points * BYTES_PER_POINT <= MAX_BYTES:
        raise UserError(f"{len(sorted_sources)} shapes of {points} points do not fit 1 to {MAX_BYTES} bytes")
    meshes_to_keep = frozenset() if extension else _select_meshes_to_keep(sorted_sources)
    sampler = _Sampler(points, up, extension, align, meshes_to_keep, part)
    samples = _remove_leaked_samples(_sample_sources(sorted_sources, sampler))
    if align:
        samples = align_samples(samples, up, sampler.resample)
    if empty_domains := {source.domain for source in sorted_sources} - {
        sample.source.domain for sample in samples
    }:
        raise UserError(
            f"domain {min(empty_domains)} has no usable shape; repair its files or remove its directory"
        )

    names = np.array([sample.source.name for sample in samples])
    domains = np.array([sample.source.domain for sample in samples])
    digests = np.array([sample.digest for sample in samples])
    splits = np.array([sample.source.split or "" for sample in samples], "U10")
    is_protected = _select_protected_samples(samples)

    def move_to_split(origin: str, destination: str, fraction: float) -> None:
        if len(rows := np.flatnonzero((splits == origin) & ~is_protected)):
            is_held_out = select_held_out(
                names[rows].tolist(), digests[rows].tolist(), domains[rows].tolist(), fraction
            )
            splits[rows[is_held_out]] = destination

    move_to_split("", "test", test_fraction)
    splits[splits == ""] = "train"
    if "validation" not in splits:
        move_to_split("train", "validation", VALIDATION_FRACTION)
    dataset = Dataset(np.stack([sample.points for sample in samples]), names, domains, splits, digests)
    if part:
        training_samples = list(itertools.compress(samples, splits == "train"))
        dataset = dataclasses.replace(dataset, marks=_collect_marks(training_samples, part))
    if extension is None:
        return dataclasses.replace(
            dataset, originals=Originals.from_meshes([sample.mesh for sample in samples])
        )
    dataset = dataclasses.replace(
        dataset, placement=Placement.from_frames([sample.frame for sample in samples])
    )
    return extension.extend(dataset, [sample.detail for sample in samples])


def _group_marked_indices(samples: list[Sample]) -> list[list[int]]:
    """Return the indices of the marked samples that may be trained on, for each domain that has any."""
    groups: dict[str, list[int]] = {}
    for index, sample in enumerate(samples):
        if sample.is_part is not None and sample.source.split in (None, "train"):
            groups.setdefault(sample.source.domain, []).append(index)
    return list(groups.values())


def _select_protected_samples(samples: list[Sample]) -> np.ndarray:
    """Mask the first marked samples of each domain, as a user may have marked no others."""
    is_protected = np.zeros(len(samples), bool)
    for indices in _group_marked_indices(samples):
        is_protected[indices[:PROTECTED_MARKED_MESH_COUNT]] = True
    return is_protected


def _collect_marks(training_samples: list[Sample], part: str) -> Marks:
    """Gather the meshes that the name `part` marks. Raises `UserError` if there are none."""
    marked_samples = [
        training_samples[indices[position]]
        for indices in _group_marked_indices(training_samples)
        for position in select_evenly_spaced_indices(len(indices), MAX_MARKED_MESHES_PER_DOMAIN)
    ]
    marked_meshes = [
        MarkedMesh(sample.source.name, sample.source.domain, sample.mesh, sample.is_part)
        for sample in marked_samples
        if sample.mesh and sample.is_part is not None
    ]
    if marked_meshes:
        return Marks.from_meshes(part, marked_meshes)
    names: set[str] = set()
    for index in select_evenly_spaced_indices(len(training_samples), NAME_SURVEY_SOURCE_COUNT):
        names |= find_named_faces(training_samples[index].source.load_shape(with_names=True)).keys()
    similar_names = difflib.get_close_matches(part, names, MAX_SUGGESTED_NAME_COUNT, cutoff=0)
    hint = (
        format_suggestion(part, similar_names)
        if names
        else "save a marked shape as OBJ or glTF, which keep names"
    )
    raise UserError(
        f"no training file has an object, group or material {part!r} that is only a part of it; {hint}"
    )


def _select_meshes_to_keep(sources: list[Source]) -> frozenset[Source]:
    """Select evenly spaced sources from each domain and given split."""
    groups: dict[tuple[str, str | None], list[Source]] = {}
    for source in sources:
        groups.setdefault((source.domain, source.split), []).append(source)
    return frozenset(
        group[row]
        for group in groups.values()
        for row in select_evenly_spaced_indices(len(group), MAX_MESHES_PER_GROUP)
    )


@dataclasses.dataclass(frozen=True)
class _Sampler:
    """Converts sources to samples. The fields are the arguments of `build_dataset`."""

    points: int
    up: str
    extension: Extension | None
    align: bool
    meshes_to_keep: frozenset[Source]
    part: str

    def __call__(self, source: Source) -> Sample | UserError:
        """Read and sample one source, or return the error that reading it raised."""
        try:
            shape = source.load_shape(with_names=bool(self.part))
        except UserError as error:
            return error
        digest = hashlib.sha256(shape.vertices.tobytes() + shape.faces.tobytes() + self.up.encode())
        shape = remove_auxiliary_faces(shape) if self.align else shape
        return self._sample_shape(source, shape, digest.hexdigest()[:32], self.up)

    def resample(self, sample: Sample, category: Category) -> tuple[Sample, str] | None:
        """Sample only the category's object in the file, and describe the correction, if there is one."""
        shape = remove_auxiliary_faces(sample.source.load_shape(with_names=bool(self.part)))
        correction = realign_shape(shape, category, sample.frame.rotation, self.up)
        if correction is None:
            return None
        located_object, description = correction
        shape = shape.keep_faces(located_object.faces) if shape.is_mesh else located_object.shape
        frame = located_object.frame
        return self._sample_shape(sample.source, shape, sample.digest, frame.up, frame.front), description

    def _sample_shape(
        self, source: Source, shape: Shape, digest: str, up: Direction, front: Direction | None = None
    ) -> Sample:
        cloud, frame = sample_normalized_points(shape, self.points, up, front)
        detail = self.extension.extract_detail(source, shape, frame, self.points) if self.extension else None
        is_part = self._find_part(shape)
        is_kept = source in self.meshes_to_keep and 0 < len(shape.faces) <= MAX_STORED_FACE_COUNT
        mesh = None
        if is_kept or is_part is not None:
            mesh = Shape(frame.normalize(shape.vertices).astype(np.float32), shape.faces)
        return Sample(source, cloud, digest, frame, detail, mesh, is_part)

    def _find_part(self, shape: Shape) -> np.ndarray | None:
        """Mask the faces that `part` names. Return None unless both they and the rest have an area."""
        if not self.part or not (is_part := select_named_faces(shape, self.part)).any():
            return None
        areas = compute_face_areas(shape)
        return is_part if areas[is_part].any() and areas[~is_part].any() else None


def _sample_sources(sources: list[Source], sampler: _Sampler) -> list[Sample]:
    """Sample `sources` in order, and skip unreadable ones. Raises `UserError` if there are too many."""
    is_single_threaded = (
        sampler.extension is None
        and sampler.points <= SMALL_POINT_COUNT
        and all(map(_is_small_file, sources))
    )
    samples = []
    # Threads, as NumPy works outside the interpreter lock, and forking beside JAX can deadlock.
    with (
        ThreadPoolExecutor(os.cpu_count()) as pool,
        show_progress("sampling", len(sources)) as report_progress,
    ):
        try:
            results = map(sampler, sources) if is_single_threaded else pool.map(sampler, sources)
            for count, result in enumerate(results, 1):
                if isinstance(result, UserError):
                    print_message(f"skipped {result}")
                else:
                    samples.append(result)
                report_progress(count, "")
        finally:
            pool.shutdown(cancel_futures=True)

    broken_count = len(sources) - len(samples)
    if broken_count > max(MAX_BROKEN_COUNT, MAX_BROKEN_FRACTION * len(sources)):
        raise UserError(
            f"{broken_count} of {len(sources)} shapes are broken; repair or remove those named above"
        )
    if broken_count:
        print_message(f"skipped {broken_count} of {len(sources)} shapes")
    return samples


def _is_small_file(source: Source) -> bool:
    with contextlib.suppress(OSError):  # Reading the file will report the error.
        return isinstance(source.origin, Path) and source.origin.stat().st_size < SMALL_FILE_BYTES
    return True


def _remove_leaked_samples(samples: list[Sample]) -> list[Sample]:
    """Remove the training samples whose geometry is also in a held-out split."""
    held_out_by_digest = {s.digest: s.source for s in samples if s.source.split in ("validation", "test")}
    remaining_samples = []
    for sample in samples:
        source = sample.source
        duplicate = held_out_by_digest.get(sample.digest)
        if duplicate and source.split in ("train", None):
            print_message(
                f"left out {source.domain}/{source.name}: "
                f"a copy of {duplicate.split}/{duplicate.domain}/{duplicate.name}"
            )
        else:
            remaining_samples.append(sample)
    return remaining_samples
