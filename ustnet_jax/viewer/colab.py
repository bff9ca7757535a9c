"""Google Colab's Drive, uploads and downloads, for the notebooks. `google.colab` is imported lazily."""

import io
import tempfile
from pathlib import Path

from ustnet_jax.data.dataset import MAX_BYTES
from ustnet_jax.errors import UserError, print_message
from ustnet_jax.filesystem import open_atomic
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.viewer.transfers import encode_download, extract_archive, read_upload


def prepare_run_directory(name: str, on_drive: bool) -> Path:
    """Return the directory in which to train.

    Args:
        name: The run's name.
        on_drive: Whether to mount and use Drive, which outlives the runtime, instead of the local disk.

    Raises:
        UserError: `name` is not a single path component.
    """
    if not name or Path(name).name != name or name == "..":
        raise UserError(f"{name!r} cannot name a run; give a plain name, without slashes")
    if not on_drive:
        return Path("runs", name)
    from google.colab import drive

    drive.mount(str(Path("drive").absolute()))
    return Path("drive", "MyDrive", "ustnet", name)


def upload_data_directory(run: Path) -> Path:
    """Prompt for a ZIP archive of training shapes, and extract it.

    Args:
        run: The run directory. The archive is saved there, and is reused once training has begun.

    Returns:
        A temporary directory with the archive's contents.

    Raises:
        UserError: The upload is not one valid archive, or `run` was trained on data that was not uploaded.
    """
    archive_path = run / ".shapes.zip"  # Hidden, as training refuses a directory that holds other files.
    if (run / "config.json").exists():
        if not archive_path.exists():
            raise UserError(f"{run}: holds a run on other shapes; give the new one another name")
        print_message(f"using the shapes kept in {run}; for others, give the run another name")
        return _extract_to_temporary_directory(archive_path, str(archive_path))
    name, content = _request_upload("a ZIP archive of your shapes")
    directory = _extract_to_temporary_directory(io.BytesIO(content), name)
    with open_atomic(archive_path) as file:
        file.write(content)
    return directory


def upload_shape() -> Shape:
    """Prompt for a shape file, read it, and print the reader's warnings.

    Raises:
        UserError: The upload is not one readable shape.
    """
    shape, warnings = read_upload(*_request_upload("a shape"))
    for warning in warnings:
        print_message(f"warning: {warning}")
    return shape


def download(shape: Shape, stem: str, suffix: str) -> None:
    """Send `shape` to the browser as `<stem>.<suffix>`, or as a ZIP archive if it needs side files."""
    from google.colab import files

    name, content = encode_download(shape, stem, suffix)
    # The browser fetches it after this returns, so it stays until the runtime ends.
    path = Path(tempfile.mkdtemp(), name)
    path.write_bytes(content)
    files.download(str(path))


def _request_upload(description: str) -> tuple[str, bytes]:
    from google.colab import files

    print_message(f"choose {description}")
    uploads = files.upload()
    if len(uploads) != 1:
        raise UserError(f"{len(uploads)} files were uploaded; run the cell again, and choose {description}")
    return uploads.popitem()


def _extract_to_temporary_directory(file: Path | io.BytesIO, name: str) -> Path:
    directory = Path(tempfile.mkdtemp())
    extract_archive(file, name, directory, MAX_BYTES)
    # An archive may hold the shapes at its top level, or inside a single directory.
    top_level_paths = [path for path in directory.iterdir() if not path.name.startswith((".", "__MACOSX"))]
    return top_level_paths[0] if len(top_level_paths) == 1 and top_level_paths[0].is_dir() else directory
