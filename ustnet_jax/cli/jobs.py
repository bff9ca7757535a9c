"""Listing the inputs of a batch, and assigning each an output name."""

import collections
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ustnet_jax.errors import UserError, print_message
from ustnet_jax.filesystem import fold_filename
from ustnet_jax.formats import READ_SUFFIXES, UNSUPPORTED_SUFFIXES, read_shape

# These hold point lists, but also licences, notes and tables.
_GENERAL_TEXT_SUFFIXES = (".txt", ".csv")
_TEXT_SAMPLE_BYTES = 1 << 16
# Materials, buffers, textures, documents and metadata, which are skipped without a message.
_COMPANION_SUFFIXES = (
    *(".mtl", ".bin"),
    *(".png", ".jpg", ".jpeg", ".gif", ".bmp", ".tga", ".tif", ".tiff", ".webp", ".avif"),
    *(".exr", ".hdr", ".dds", ".ktx", ".ktx2", ".psd"),
    *(".md", ".rst", ".pdf", ".html", ".json", ".meta", ".db", ".ini", ".url"),
)
_COMPANION_STEM = re.compile(r"licen[cs]e|read[-_ ]?me|copying|copyright|credits|attribution", re.IGNORECASE)
_MAX_NAMED_FILES = 3


class Job(NamedTuple):
    """One input. Its outputs are `output_directory/<output_stem><stem_suffix>.<format>`."""

    source: Path
    output_directory: Path
    output_stem: str


def list_jobs(paths: list[Path], output_root: Path, stem_suffixes: list[str]) -> list[Job]:
    """List a job for each file of `paths`, and for each shape file under its directories.

    Args:
        paths: Files and directories. A directory's layout is repeated under `output_root`.
        output_root: The directory of `--out`. It is not searched for inputs.
        stem_suffixes: What follows the stem in each output name of one input, such as `_000`.

    Raises:
        UserError: A directory holds no shape file.
    """
    output_directories: dict[Path, Path] = {}
    for path in paths:
        if not path.is_dir():
            output_directories.setdefault(path, output_root)
            continue
        for source in _find_shape_files(path, output_root):
            output_directories.setdefault(source, output_root / source.parent.relative_to(path))

    # A file that cannot be read has no output, so `chair.blend` must not take the stem of `chair.obj`.
    sources_by_directory = collections.defaultdict(list)
    for source, directory in output_directories.items():
        if source.suffix.lower() in READ_SUFFIXES:
            sources_by_directory[fold_filename(str(directory))].append(source)
    stems: dict[Path, str] = {}
    for sources in sources_by_directory.values():
        stems |= _assign_output_stems(sources, stem_suffixes)
    return [
        Job(source, directory, stems.get(source, source.stem))
        for source, directory in output_directories.items()
    ]


def _find_shape_files(directory: Path, output_root: Path) -> list[Path]:
    """Return the 3D files, supported or not, and name any other file that is not a known companion."""
    shape_files = []
    skipped_files = []
    for path in _walk_files(directory, output_root):
        if _is_shape_file(path):
            shape_files.append(path)
        elif path.suffix.lower() not in _COMPANION_SUFFIXES and not _COMPANION_STEM.search(path.stem):
            skipped_files.append(path)
    if not shape_files:
        raise UserError(f"{directory}: holds no shape files ({' '.join(sorted(READ_SUFFIXES))})")
    if skipped_files:
        names = ", ".join(map(str, skipped_files[:_MAX_NAMED_FILES]))
        if len(skipped_files) > _MAX_NAMED_FILES:
            names += f" and {len(skipped_files) - _MAX_NAMED_FILES} more"
        print_message(f"skipped {names}: not a shape file")
    return shape_files


def _walk_files(directory: Path, output_root: Path) -> Iterator[Path]:
    """Yield files in sorted order, except hidden ones and those under `output_root` or a directory link."""
    for path in sorted(directory.iterdir()):
        if path.name.startswith("."):
            continue
        if not path.is_dir():
            yield path
        elif not path.is_symlink() and path.resolve() != output_root.resolve():
            yield from _walk_files(path, output_root)


def _is_shape_file(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in _GENERAL_TEXT_SUFFIXES and path.is_file():
        return not _COMPANION_STEM.fullmatch(path.stem) and _is_point_list(path)
    return suffix in READ_SUFFIXES or suffix in UNSUPPORTED_SUFFIXES


def _is_point_list(path: Path) -> bool:
    """Return whether the text is mostly numbers, as a damaged point list is, or parses as points."""
    try:
        with path.open("rb") as file:
            sample = file.read(_TEXT_SAMPLE_BYTES).decode("latin-1")
    except OSError:
        return True  # The job reports the error.
    sample = sample.lower().replace("nan", "0")
    if sum(map(str.isdecimal, sample)) > sum(map(str.isalpha, sample)):
        return True
    try:
        read_shape(path, looks=False)
    except UserError:
        return False
    return True


def _assign_output_stems(sources: list[Path], stem_suffixes: list[str]) -> dict[Path, str]:
    """Use each input's stem, numbered from -2 if an earlier input has taken one of its output names."""

    def list_output_names(stem: str) -> set[str]:
        return {fold_filename(stem + stem_suffix) for stem_suffix in stem_suffixes}

    default_names = set().union(*(list_output_names(source.stem) for source in sources))
    used_names: set[str] = set()
    stems = {}
    for source in sources:
        stem = source.stem
        numbers = itertools.count(2)
        while list_output_names(stem) & used_names or (
            stem != source.stem and list_output_names(stem) & default_names
        ):
            stem = f"{source.stem}-{next(numbers)}"
        used_names |= list_output_names(stem)
        stems[source] = stem
    return stems
