"""Reading uploads and packing downloads. An upload's name is never used as a path."""

import contextlib
import io
import re
import tempfile
import zipfile
import zlib
from collections.abc import Generator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ustnet_jax import formats
from ustnet_jax.errors import UserError
from ustnet_jax.formats import source
from ustnet_jax.formats.notices import collect_notices
from ustnet_jax.geometry.shape import Shape

UPLOAD_SUFFIXES = (*sorted(formats.READ_SUFFIXES), ".zip")
DISK_BYTES_PER_MEMBER = 4096  # The file system's overhead.
MAX_STEM_LENGTH = 50  # In UTF-8 that stays under a file system's 255 bytes, with a suffix.


class LoadedShape(NamedTuple):
    """A shape, and the warnings from reading it."""

    shape: Shape
    warnings: tuple[str, ...] = ()


def read_file(path: Path, name: str | None = None) -> LoadedShape:
    """Read a shape, and prefix its warnings with `name`, or by default with the file name."""
    with collect_notices() as notices:
        shape = formats.read_shape(path)
    return LoadedShape(shape, tuple(f"{name or path.name}: {notice}" for notice in notices))


def find_shape_name(name: str, content: bytes) -> str:
    """Return `name`, or for a ZIP archive the path of the shape file in `content`.

    Raises:
        UserError: The archive is corrupt, or does not hold exactly one shape file.
    """
    if PurePosixPath(name).suffix.lower() != ".zip":
        return name
    with _open_archive(io.BytesIO(content), name) as archive:
        members = [PurePosixPath(member) for member in archive.namelist()]
    shape_names = [
        str(member)
        for member in members
        if member.suffix.lower() in formats.READ_SUFFIXES - {".txt"} and not member.name.startswith(".")
    ]
    if len(shape_names) != 1:
        examples = f" ({', '.join(shape_names[:3])})" if shape_names else ""
        raise UserError(
            f"{name}: holds {len(shape_names)} shape files{examples}; pack one, with its materials"
        )
    return shape_names[0]


def read_upload(name: str, content: bytes) -> LoadedShape:
    """Read an upload in its own temporary directory, outside which the readers follow no reference.

    Args:
        name: The file name that the browser sent. It selects the format and appears in messages.
        content: A shape file, or a ZIP archive of one with its materials.

    Raises:
        UserError: The upload is too large or unreadable.
    """
    source.check_size(len(content))
    shape_name = find_shape_name(name, content)
    with tempfile.TemporaryDirectory() as directory:
        if shape_name == name:
            suffix = PurePosixPath(name).suffix.lower()
            path = Path(directory, "upload" + (suffix if suffix in UPLOAD_SUFFIXES else ""))
            path.write_bytes(content)
        else:
            paths = extract_archive(io.BytesIO(content), name, Path(directory), source.MAX_FILE_BYTES)
            path = paths[shape_name]
        try:
            return read_file(path, shape_name)
        except UserError as error:
            raise UserError(str(error).replace(str(path), shape_name)) from None


def extract_archive(file: Path | io.BytesIO, name: str, directory: Path, max_bytes: int) -> dict[str, Path]:
    """Extract a ZIP archive. `ZipFile.extract` keeps every member inside `directory`, and creates no links.

    Args:
        file: The archive.
        name: The archive's name in error messages.
        directory: The destination.
        max_bytes: The limit on the total extracted size.

    Returns:
        The extracted path of each member, by its name in the archive.

    Raises:
        UserError: The archive is corrupt or encrypted, or exceeds `max_bytes`.
    """
    with _open_archive(file, name) as archive:
        members = archive.infolist()
        if sum(member.file_size + DISK_BYTES_PER_MEMBER for member in members) > max_bytes:
            raise UserError(f"{name}: unpacks to more than the limit of {max_bytes >> 30} GiB")
        return {
            str(PurePosixPath(member.filename)): Path(archive.extract(member, directory))
            for member in members
        }


@contextlib.contextmanager
def _open_archive(file: Path | io.BytesIO, name: str) -> Generator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:  # RuntimeError: it is encrypted.
        raise UserError(f"{name}: is not a whole ZIP archive ({error}); make it again") from None


def list_output_formats(result: Shape, source_name: str) -> list[str]:
    """List the formats that can hold `result`: that of `source_name`, then PLY, then the rest by name."""
    source_suffix = PurePosixPath(source_name).suffix.lower()
    suffixes = [suffix for suffix in formats.WRITE_SUFFIXES if formats.can_hold(suffix, result)]
    suffixes.sort(key=lambda suffix: (suffix != source_suffix, suffix != ".ply", suffix))
    return [suffix[1:] for suffix in suffixes]


def encode_download(shape: Shape, stem: str, suffix: str) -> tuple[str, bytes]:
    """Encode `shape` in the format `suffix`, which has no dot.

    Returns:
        A file name, made from the sanitised `stem`, and the content. A shape that needs side files, such as
        materials, is returned as a ZIP archive.
    """
    stem = re.sub(r"[^\w-]+", "_", stem)[-MAX_STEM_LENGTH:]
    files = formats.encode_shape_files(shape, f"{stem}.{suffix}")
    if len(files) == 1:
        return files.popitem()
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return f"{stem}.zip", content.getvalue()
