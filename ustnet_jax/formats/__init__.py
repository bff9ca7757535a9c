"""Reading and writing shape files. The suffix selects the format.

A shape that is read stays linked to its file. Writing it in the same format patches that file with the
changes. Writing another format converts the data that both support, and warns about the rest.

To add a format, subclass `Document` and register it in `_READERS`. To write it too, register its module in
`_WRITERS`.
"""

import contextlib
import dataclasses
import os
from pathlib import Path
from types import ModuleType

import numpy as np

from ustnet_jax.errors import UserError
from ustnet_jax.filesystem import FileTransaction, write_files
from ustnet_jax.formats import gltf, npy, obj, off, pcd, ply, point_list, stl
from ustnet_jax.formats.derived_data import describe_outdated_data
from ustnet_jax.formats.destination import Destination
from ustnet_jax.formats.document import Document, PortableShape
from ustnet_jax.formats.notices import report_warning
from ustnet_jax.formats.revision import CannotPatchError, Revision
from ustnet_jax.formats.source import DIRECTORY_ERROR, Source
from ustnet_jax.formats.unsupported import CONVERSION_ADVICE
from ustnet_jax.geometry.copied_looks import revert_part_looks
from ustnet_jax.geometry.missing_depth import find_missing_depth
from ustnet_jax.geometry.origin import Origin
from ustnet_jax.geometry.shape import Shape, convert_to_shape

_READERS: dict[str, type[Document]] = {
    **dict.fromkeys((".glb", ".gltf"), gltf.Gltf),
    ".npy": npy.Npy,
    ".obj": obj.Obj,
    ".off": off.Off,
    ".pcd": pcd.Pcd,
    ".ply": ply.Ply,
    ".stl": stl.Stl,
    **dict.fromkeys((".csv", ".pts", ".txt", ".xyz"), point_list.PointList),
}
# Each module has `encode_shape` for a new file, `patch_document` for an edit of its own format, and
# `SUPPORTED_FEATURES`, the names from `PortableShape.list_features` that it can store.
_WRITERS: dict[str, ModuleType] = {
    ".glb": gltf,
    ".gltf": gltf,
    ".npy": npy,
    ".obj": obj,
    ".off": off,
    ".ply": ply,
    ".stl": stl,
    ".xyz": point_list,
}
_WRITERS_WITH_MATERIALS = (gltf, obj)  # Their patchers can add a copied part's materials to a file.
READ_SUFFIXES = frozenset(_READERS)
WRITE_SUFFIXES = frozenset(_WRITERS)
UNSUPPORTED_SUFFIXES = frozenset(CONVERSION_ADVICE)


def read_shape(path: str | os.PathLike[str], *, looks: bool = True) -> Shape:
    """Read a mesh or a point cloud.

    Args:
        path: A .obj, .off, .ply, .stl, .glb, .gltf, .pcd, .npy, .xyz, .pts, .txt or .csv file.
        looks: False skips colours, UVs, materials and their side files, and leaves `origin` unset.

    Returns:
        A shape with `vertices` (V, 3) float64 in the file's order and `faces` (F, 3) int64, F = 0 for a
        cloud. A cloud's points that are not finite or repeat (0, 0, 0) are dropped, with a logged warning.

    Raises:
        UserError: The file is missing, unsupported, broken, degenerate or over a limit.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    try:
        if suffix not in READ_SUFFIXES:
            generic_advice = (
                f"this type of file cannot be read; convert it to one of {_format_suffixes(READ_SUFFIXES)}"
            )
            raise UserError(
                DIRECTORY_ERROR if path.is_dir() else CONVERSION_ADVICE.get(suffix, generic_advice)
            )
        source = Source.open(path, looks)
        with np.errstate(all="ignore"):  # Coordinates that are not finite get a message of their own.
            document = _READERS[suffix](source)
            shape = document.shape
            if looks:
                shape = dataclasses.replace(shape, origin=document.create_origin())
            return convert_to_shape(shape if shape.is_mesh else _drop_missing_depth(shape, source))
    except OSError as error:
        raise _create_path_error(path, error.strerror or error) from error
    except UserError as error:
        raise _create_path_error(path, error) from None


def _drop_missing_depth(cloud: Shape, source: Source) -> Shape:
    is_missing = find_missing_depth(cloud.vertices)
    if not is_missing.any():
        return cloud
    if is_missing.all():
        raise UserError(f"none of the {len(is_missing):,} points has finite coordinates")
    source.warn(
        f"dropping {is_missing.sum():,} of {len(is_missing):,} points without a depth, "
        "which are not finite or repeat (0, 0, 0)"
    )
    return cloud.keep_vertices(~is_missing)


def can_hold(suffix: str, shape: Shape) -> bool:
    """Return whether the format `suffix` is writable and can store all the geometry of `shape`."""
    return suffix.lower() in WRITE_SUFFIXES - ({".npy", ".xyz"} if shape.is_mesh else {".stl"})


def write_shape(path: str | os.PathLike[str], shape: Shape) -> None:
    """Write a shape and its side files, all or none. It replaces `path`, but never an existing side file.

    In the format that the shape was read from, all that has not changed stays as it was in that file.
    Otherwise one logged warning names what the new file cannot hold.

    Args:
        path: A .obj, .off, .ply, .stl, .glb, .gltf, .npy or .xyz file. Missing directories are created.
        shape: A `Shape`, an (N, 3) array of points, or a trimesh object. A .npy file gets no faces.

    Raises:
        UserError: The shape is not valid, or the format is unknown or cannot hold it, or the change
            would leave data of the source file stale.
        OSError: A file cannot be written. Earlier files are left as they were.
    """
    write_files(lambda transaction: stage_shape(transaction, Path(path), shape), overwrite=True)


def stage_shape(transaction: FileTransaction, path: Path, shape: Shape) -> None:
    """Add the file `path` and its side files to `transaction`. Raises `UserError` as `write_shape` does."""
    transaction.add_output(path, _encode_file(shape, Destination(path, transaction)))


def encode_shape_files(shape: Shape, name: str) -> dict[str, bytes]:
    """Encode a shape in memory, as `write_shape` would write it.

    Args:
        shape: The shape.
        name: The file's name, whose suffix selects the format.

    Returns:
        The bytes of the file and of its side files, by path relative to the file's directory.

    Raises:
        UserError: As for `write_shape`.
    """
    destination = Destination(Path(name))
    data = _encode_file(shape, destination)
    return {**destination.side_files, name: data}


def encode_preview_glb(shape: Shape) -> bytes:
    """Return a self-contained GLB for display, with only the shape's geometry, looks and normals."""
    portable = PortableShape.from_shape(shape)
    with np.errstate(all="ignore"), contextlib.suppress(CannotPatchError):
        if shape.origin:
            portable = Revision(reparse_document(shape.origin), shape, shape.origin).to_portable_shape()
    return gltf.encode_shape(portable, Destination(Path("preview.glb")))


def reparse_document(origin: Origin) -> Document:
    """Parse the bytes that `origin` holds again, without accessing the disk."""
    source = dataclasses.replace(origin.document, is_cached=True)
    document = _READERS[source.path.suffix.lower()](source)
    document.shape = dataclasses.replace(document.shape, vertices=document.shape.vertices.astype(float))
    return document


def _encode_file(shape: Shape, destination: Destination) -> bytes:
    suffix = destination.path.suffix.lower()
    try:
        if suffix not in WRITE_SUFFIXES:
            raise UserError(
                f"this type of file cannot be written; use one of {_format_suffixes(WRITE_SUFFIXES)}"
            )
        shape = convert_to_shape(shape)
        if suffix != ".npy" and not can_hold(suffix, shape):
            shape_kind = "mesh" if shape.is_mesh else "point cloud"
            raise UserError(f"{suffix} cannot hold a {shape_kind}; use .ply, .obj or .glb")
        with np.errstate(all="ignore"):
            return _patch_or_convert(shape, suffix, destination)
    except UserError as error:
        raise _create_path_error(destination.path, error) from None


def _patch_or_convert(shape: Shape, suffix: str, destination: Destination) -> bytes:
    """Patch the shape's source file if possible. Otherwise encode a new file, and warn about lost data."""
    writer = _WRITERS[suffix]
    portable = PortableShape.from_shape(shape)
    warning_prefix = f"{suffix} is written"
    unconvertible_data = []
    if shape.origin:
        document = reparse_document(shape.origin)
        revision = None
        source_suffix = document.source.path.suffix.lower()
        try:
            revision = Revision(document, shape, shape.origin)
            if _WRITERS.get(source_suffix) is writer:
                revision.check_looks()
                if revision.has_copied_looks.any() and writer not in _WRITERS_WITH_MATERIALS:
                    revision = _inherit_host_looks(revision, shape.origin, destination)
                if revision.is_unchanged and source_suffix == suffix:
                    return document.encode_unchanged(destination)
                messages = describe_outdated_data(revision, is_patch=True)
                data = writer.patch_document(document, revision, destination)
                for message in messages:
                    report_warning(destination.path, message)
                return data
        except CannotPatchError as reason:
            warning_prefix = f"as {reason}, the shape is written anew,"
            document = reparse_document(shape.origin)  # The failed patch may have modified it.
        unconvertible_data = document.list_unconvertible_data()
        if revision:
            portable = revision.to_portable_shape()
            for message in describe_outdated_data(revision, is_patch=False):
                report_warning(destination.path, message)
        else:
            # Without a revision, the file's normals and polygons cannot be mapped to the shape.
            mesh = document.triangulation
            if document.read_normals() is not None:
                unconvertible_data.append("normals")
            if mesh and (mesh.sizes > 3).any():
                unconvertible_data.append("quads and polygons")
            portable = dataclasses.replace(portable, copyright=document.get_copyright())
    data = writer.encode_shape(portable, destination)
    unsupported_features = [
        name for name in portable.list_features() if name not in writer.SUPPORTED_FEATURES
    ]
    lost_features = [*unsupported_features, *destination.lost_features, *unconvertible_data]
    if lost_features:
        report_warning(
            destination.path, f"{warning_prefix} without: {', '.join(dict.fromkeys(lost_features))}"
        )
    return data


def _inherit_host_looks(revision: Revision, origin: Origin, destination: Destination) -> Revision:
    """Restrict the looks of copied parts to the attributes that the host's file has, with a warning."""
    report_warning(
        destination.path,
        f"{destination.path.suffix.lower()} is written without the part's own materials and UVs; "
        "use .glb or .obj to keep them",
    )
    shape = revert_part_looks(revision.after, revision.has_copied_looks, revision.before, revision.donors)
    return Revision(revision.document, shape, origin)


def _format_suffixes(suffixes: frozenset[str]) -> str:
    return ", ".join(sorted(suffixes))


def _create_path_error(path: Path, cause: object) -> UserError:
    return UserError(" ".join(f"{path}: {cause}".splitlines()))
