"""A file that is being read, and the side files that it refers to."""

import dataclasses
import itertools
import math
import re
import stat
import unicodedata
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from ustnet_jax.errors import UserError
from ustnet_jax.formats.notices import report_warning

MAX_FILE_BYTES = 2**30
TRUNCATION_HINT = "it may be cut short, so copy or export it again"
DIRECTORY_ERROR = "this is a directory; name a shape file in it"

_MAX_EXCERPT_LENGTH = 60
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
_NON_SHAPE_SIGNATURES = {
    rb"version https://git-lfs": "this is a Git LFS pointer, not the shape; run `git lfs pull`",
    rb"\x00\x05\x16\x07": "this is macOS metadata (AppleDouble); use the file without `._` in its name",
    rb"(?:\xef\xbb\xbf)?\s*<(?i:!doctype html|html)": "this is a web page; download the raw file",
    rb"PK\x03\x04|\x1f\x8b\x08": "this is an archive or a workbook; unpack it or export the shape",
}
_NON_SHAPE_PATTERN = re.compile(b"|".join(b"(%s)" % signature for signature in _NON_SHAPE_SIGNATURES))


class SideFile(NamedTuple):
    """A file that a model refers to, such as a texture."""

    name: str  # The path relative to the model's directory, with forward slashes.
    data: bytes


@dataclasses.dataclass(frozen=True)
class Source:
    """The bytes of a file, and of the side files that were read for it.

    A shape keeps its `Source`, and writing parses it again. The output therefore depends neither on the disk,
    where the files may have changed, nor on arrays that the user may have modified in place.

    Attributes:
        path: The file's path as the caller gave it.
        working_directory: The directory that a relative `path` is resolved against.
        data: The file's bytes.
        looks: Whether to read colours, UVs and materials.
        side_files: The side files, keyed by reference and by the reference's base directory.
        is_cached: Whether to use only `side_files`, not the disk, and to suppress repeated warnings.
    """

    path: Path
    working_directory: str
    data: bytes
    looks: bool
    side_files: dict[tuple[str, str], SideFile] = dataclasses.field(default_factory=dict)
    is_cached: bool = False
    _contents: dict[str, bytes] = dataclasses.field(default_factory=dict)

    @classmethod
    def open(cls, path: Path, looks: bool) -> "Source":
        """Read the file at `path`.

        Args:
            path: The shape file.
            looks: Whether to read colours, UVs and materials.

        Raises:
            UserError: The file is empty, too large, not a regular file, or has a known non-shape signature.
            OSError: The file cannot be read.
        """
        data = _read_bytes(path)
        if not data or data.isspace():
            raise UserError("the file is empty; copy or export it again")
        if match := _NON_SHAPE_PATTERN.match(data):
            raise UserError(list(_NON_SHAPE_SIGNATURES.values())[(match.lastindex or 1) - 1])
        return cls(path, "" if path.is_absolute() else str(Path.cwd()), data, looks)

    @property
    def directory(self) -> Path:
        """The directory that contains the file."""
        return Path(self.working_directory, self.path).parent

    def read_side_file(self, reference: str, base_directory: str = ".") -> SideFile:
        """Read a side file and record it in `side_files`.

        Args:
            reference: The path as the model writes it.
            base_directory: The directory that `reference` is relative to, itself relative to `directory`.

        Returns:
            The side file.

        Raises:
            UserError: It is not inside `directory`, cannot be read, or exceeds the total size limit.
        """
        if (reference, base_directory) not in self.side_files:
            name = None if self.is_cached else self._find_side_file(reference, base_directory)
            if name is None:
                raise UserError(f"{quote_excerpt(reference)} is not in the model's directory")
            if name not in self._contents:
                try:
                    data = _read_bytes(self.directory / name, sum(map(len, self._contents.values())))
                except OSError as error:
                    raise UserError(f"{name}: {error.strerror}") from error
                self._contents[name] = data
            self.side_files[reference, base_directory] = SideFile(name, self._contents[name])
        return self.side_files[reference, base_directory]

    def _find_side_file(self, reference: str, base_directory: str) -> str | None:
        """Return the side file's path relative to `directory`, or None if it is missing or outside it."""
        directory = self.directory.resolve()
        relative_path = parse_reference(reference)
        # Exporters often leave a path on the author's machine, while the file travels with the model.
        candidates = (directory / base_directory / relative_path, directory / relative_path.name)
        for ignore_case, candidate in itertools.product((False, True), candidates):
            try:
                # The first test keeps Windows from opening a network share in order to resolve it.
                if candidate.is_relative_to(directory):
                    path = _match_case(directory, candidate) if ignore_case else candidate
                    resolved_path = path.resolve(strict=True)
                    if resolved_path.is_relative_to(directory) and resolved_path.is_file():
                        return resolved_path.relative_to(directory).as_posix()
            except (OSError, ValueError, RuntimeError):
                continue
        return None

    def warn(self, message: str) -> None:
        """Report a warning about this file, unless it was reported when the file was first read."""
        if not self.is_cached:
            report_warning(self.path, message)

    def warn_skipped(self, description: str, cause: object) -> None:
        """Warn that the looks in `description` are skipped because of `cause`. The geometry is still read."""
        self.warn(f"leaving out {description}: {cause}")

    def warn_skipped_side_file(self, description: str, cause: object) -> None:
        """Warn that a side file cannot be read, although a patch of the file still refers to it."""
        self.warn_skipped(description, f"{cause} (a result in {self.path.suffix} keeps the reference)")


def parse_reference(reference: str) -> Path:
    """Convert a side-file reference, which may be quoted or use backslashes, to a path."""
    return Path(reference.strip('"').replace("\\", "/"))


def _match_case(directory: Path, path: Path) -> Path:
    """Respell `path` below `directory` as it is on disk, ignoring case and Unicode normalisation.

    Windows and macOS ignore these, so a file that is authored there may refer to `oak.png` as `Oak.PNG`.
    A component that matches several entries is left as it is.
    """

    def fold_name(name: str) -> str:
        return unicodedata.normalize("NFD", name).casefold()

    result = directory
    for name in path.relative_to(directory).parts:
        matches = []
        if result.resolve().is_relative_to(directory):
            matches = [entry for entry in result.iterdir() if fold_name(entry.name) == fold_name(name)]
        result = matches[0] if len(matches) == 1 else result / name
    return result


def _read_bytes(path: Path, bytes_already_read: int = 0) -> bytes:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise UserError(DIRECTORY_ERROR if stat.S_ISDIR(status.st_mode) else "this is not a regular file")
    check_size(status.st_size + bytes_already_read)
    return path.read_bytes()


def check_size(size: int) -> None:
    """Raise `UserError` if `size` exceeds `MAX_FILE_BYTES`."""
    if size > MAX_FILE_BYTES:
        raise UserError(f"{size:,} bytes are more than the limit of {MAX_FILE_BYTES:,}; simplify the shape")


def _detect_encoding(data: bytes) -> charset_normalizer.CharsetMatch | None:
    # The detector scores columns of digits as noise, and then misreads valid UTF-8. With a one-byte sample
    # it uses the byte-order mark, or else the first encoding that decodes the file.
    return charset_normalizer.from_bytes(
        data, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()


def encode_text_like(text: str, original: bytes) -> bytes:
    """Encode `text` with the encoding and line endings of the file `original`, or else as UTF-8."""
    match = _detect_encoding(original)
    text = text.replace("\n", "\r\n") if "\r\n" in str(match) else text
    try:
        return text.encode(match.encoding if match else "utf-8")
    except UnicodeEncodeError:
        return text.encode(errors="replace")


def decode_text(data: bytes) -> str:
    """Decode a file's bytes and normalise its line endings to LF. Raises `UserError` for BOM-less UTF-16."""
    text = str(_detect_encoding(data) or "")
    if re.match("\0?([^\0]\0){3}", text):
        raise UserError("this is UTF-16 without a byte-order mark; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def quote_excerpt(text: str) -> str:
    """Return `text` truncated and quoted, for use in a one-line message."""
    text = text.strip()
    return repr(text if len(text) <= _MAX_EXCERPT_LENGTH else f"{text[:_MAX_EXCERPT_LENGTH]}...")
