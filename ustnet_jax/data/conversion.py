"""What the converters of public datasets share: their command line, and reading a table of labels."""

import argparse
import contextlib
import csv
import gzip
import zlib
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import NoReturn

from ustnet_jax.data.dataset import Dataset, save_dataset
from ustnet_jax.data.prepare import POINTS
from ustnet_jax.errors import UserError, handle_cli_errors


class Converter(argparse.ArgumentParser):
    """A parser for `DIR --out FILE.npz [--points N]`, to which a converter adds its own options."""

    def __init__(self, description: str | None, directory_help: str, has_points_option: bool = True) -> None:
        super().__init__(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
        self.add_argument("directory", metavar="DIR", type=Path, help=directory_help)
        self.add_argument("--out", type=Path, required=True, metavar="FILE.npz", help="the dataset to write")
        self.add_argument("--overwrite", action="store_true", help="replace a file with different content")
        if has_points_option:
            self.add_argument(
                "--points",
                type=parse_positive_integer,
                default=POINTS,
                help=f"points per shape (default: {POINTS})",
            )

    def error(self, message: str) -> NoReturn:
        """Raise a usage error as `UserError`, so that it is printed as one line."""
        raise UserError(f"{message}; see --help")

    def run(self, convert: Callable[[argparse.Namespace], Dataset], arguments: Sequence[str] | None) -> None:
        """Parse `arguments`, and save the result of `convert(options)`. A user error exits with 1."""
        with handle_cli_errors():
            options = self.parse_intermixed_args(arguments)
            if not options.directory.is_dir():
                raise UserError(f"{options.directory}: no such directory; give the unpacked download")
            if options.out.suffix != ".npz":
                raise UserError(f"--out is {options.out}; give a file name that ends in .npz")
            dataset = convert(options)
            save_dataset(options.out, dataset, overwrite=options.overwrite)
            print(f"wrote {options.out}: {dataset.format_shape_counts()}")


def parse_positive_integer(text: str) -> int:
    """Parse an option's value. Raises `ArgumentTypeError` unless it is an integer of at least 1."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a positive integer")
    return int(text)


def read_header(path: Path) -> list[str]:
    """Return the column names of a CSV file, which may be gzipped. Raises `UserError` if it is not CSV."""
    with _open_csv(path) as reader:
        return list(reader.fieldnames or ())


def read_columns(path: Path, columns: Sequence[str]) -> list[list[str]]:
    """Read the named columns of a CSV file, row by row. Raises `UserError` if one is missing."""
    with _open_csv(path) as reader:
        if not set(columns) <= set(reader.fieldnames or ()):
            raise UserError(f"{path}: not a CSV file with the columns {', '.join(columns)}")
        return [[row[column].strip() for column in columns] for row in reader]


@contextlib.contextmanager
def _open_csv(path: Path) -> Generator[csv.DictReader[str]]:
    open_file = gzip.open if path.suffix == ".gz" else open
    try:
        with open_file(path, "rt", newline="", encoding="utf-8-sig") as file:
            yield csv.DictReader(file, restval="")
    except (UnicodeError, csv.Error, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path}: not a readable CSV file ({error})") from error
