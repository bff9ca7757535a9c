"""Choosing an output's format, and recognising the input files among output paths."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from ustnet_jax.errors import UserError

if TYPE_CHECKING:
    from ustnet_jax.geometry.shape import Shape

CLOUD_FORMATS = ("npy", "ply", "obj", "glb", "gltf", "off", "xyz")
MESH_FORMATS = ("ply", "obj", "glb", "gltf", "off", "stl")
FALLBACK_FORMAT = "ply"
SAMPLED_POINTS = 5000


class FileSet:
    """Existing files, compared by identity, so that a link or another spelling of a path matches too."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._identities = {_get_identity(path) for path in paths} - {None}

    def __contains__(self, path: object) -> bool:
        return isinstance(path, Path) and _get_identity(path) in self._identities


def _get_identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def choose_format(
    result: "Shape", source: Path, requested_format: str | None, is_registered: bool
) -> tuple["Shape", str]:
    """Choose `requested_format`; else the format of `source`, if that can hold `result`; else PLY.

    Returns:
        The shape to write and its format. A mesh becomes a cloud if the format holds only points: its
        vertices if it is `is_registered`, as their order implies the faces, and otherwise surface samples.

    Raises:
        UserError: `result` is a cloud, and `requested_format` holds only meshes.
    """
    from ustnet_jax.geometry.sampling import sample_points
    from ustnet_jax.geometry.shape import Shape

    formats = MESH_FORMATS if result.is_mesh else CLOUD_FORMATS
    if requested_format is None:
        source_format = source.suffix[1:].lower()
        return result, source_format if source_format in formats else FALLBACK_FORMAT
    if requested_format in formats:
        return result, requested_format
    if not result.is_mesh:
        raise UserError(f"--format {requested_format} cannot hold a cloud; use {', '.join(formats)}")
    return Shape(
        result.vertices if is_registered else sample_points(result, SAMPLED_POINTS)
    ), requested_format
