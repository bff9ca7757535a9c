"""The output side of a write: its path, its side files, and the features that its format cannot store."""

import os
import posixpath
import re
from pathlib import Path

from ustnet_jax.filesystem import FileTransaction, generate_numbered_paths
from ustnet_jax.formats.source import Source, parse_reference

_ABSOLUTE = re.compile(r"/|[A-Za-z][-+.\w]*:")  # A root, a drive or a URL's scheme.
_MAX_STEM_LENGTH = 40


class Destination:
    """The file that is being written.

    Attributes:
        path: The file's path.
        side_files: The side files by relative path. They are collected here only if there is no
            transaction. A transaction writes them beside `path`.
        lost_features: The names of the features that the writer could not store.
        preferred_image_names: The relative path for a texture with given bytes, if it has a name already.
    """

    def __init__(self, path: Path, transaction: FileTransaction | None = None) -> None:
        self.path = path
        self._transaction = transaction
        self.side_files: dict[str, bytes] = {}
        self.lost_features: list[str] = []
        self.preferred_image_names: dict[bytes, str] = {}

    @property
    def stem(self) -> str:
        """The stem for side files' names, without whitespace, at which many readers end a name."""
        return "_".join(self.path.stem.split())[:_MAX_STEM_LENGTH]

    def add_side_file(self, name: str, data: bytes) -> str:
        """Add a side file, and return its relative path, which is a numbered variant if `name` is taken."""
        directory = self.path.parent
        if self._transaction:
            return self._transaction.add_side_file(directory / name, data).relative_to(directory).as_posix()
        names = (candidate.as_posix() for candidate in generate_numbered_paths(Path(name)))
        return next(name for name in names if self.side_files.setdefault(name, data) == data)

    def relink_reference(
        self, source: Source, reference: str, base_directory: str = ".", data: bytes | None = None
    ) -> str:
        """Update a side-file reference of `source` for the new file.

        A side file that was read is copied. Any other is not, and a relative path to it is redirected.

        Args:
            source: The file that holds the reference.
            reference: The path as `source` writes it.
            base_directory: The directory that `reference` is relative to, itself relative to the model's.
            data: The content of the copy, by default that of the side file.

        Returns:
            The reference to write.
        """
        reference_path = parse_reference(reference).as_posix()
        target = posixpath.normpath(posixpath.join(base_directory, reference_path))
        side_file = source.side_files.get((reference, base_directory))
        if self._transaction and not _ABSOLUTE.match(reference_path):
            target_path = source.directory.resolve() / target
            is_outside = target.startswith("../")
            exists = os.path.lexists(target_path)
            # If the path leads outside, `side_file` is only a file with the same name beside the model.
            if (is_outside and exists) if side_file else (is_outside or exists):
                try:
                    path = os.path.relpath(target_path, self.path.parent.resolve() / base_directory)
                except ValueError:  # Windows has no path from one drive to another.
                    path = str(target_path)
                return reference if Path(path) == Path(reference_path) else Path(path).as_posix()
        if side_file is None:
            return reference
        name = self.add_side_file(side_file.name, side_file.data if data is None else data)
        return reference if name == target else posixpath.relpath(f"/{name}", f"/{base_directory}")
