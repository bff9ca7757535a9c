"""Build a dataset from the public ModelNet10 download (Wu et al., CVPR 2015).

  python data_prep/modelnet.py ModelNet10 --out chairs.npz
  python data_prep/modelnet.py ModelNet10 --shapes tables --out tables.npz

chairs      armchair and armless, with the model-labelled domains and the split in chair_labels.csv
tables      short and tall, by height over footprint diagonal; those in between are left out
furniture   chair and table: the shapes of both sets above

The other choices are traits, with the model-labelled domains, splits and turns in trait_labels.csv.
"""

import argparse
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from ustnet_jax.data.conversion import Converter, read_columns
from ustnet_jax.data.dataset import SPLITS, Dataset
from ustnet_jax.data.prepare import POINTS, Source, build_dataset
from ustnet_jax.errors import UserError, format_suggestion, print_message
from ustnet_jax.formats import read_shape
from ustnet_jax.geometry.frames import sample_normalized_points
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.progress import show_progress

UP = "z"
TRAITS = (
    "bed_footboard",
    "chair_arms",
    "chair_back",
    "chair_base",
    "sofa_arms",
    "sofa_corner",
    "table_shelf",
)
# A table's height over its footprint's diagonal.
MAX_SHORT_RATIO = 0.36
MIN_TALL_RATIO = 0.46


def find_models(directory: Path, category: str) -> list[Path]:
    """List the OFF files of `category`. Raises `UserError` if there are none."""
    paths = [
        path for split in ("train", "test") for path in directory.glob(f"{category}/{split}/{category}_*.off")
    ]
    if not paths:
        raise UserError(
            f"{directory}: unknown layout; the known one is {category}/{{train,test}}/{category}_*.off"
        )
    return paths


def list_chair_sources(directory: Path, labels: Path) -> Iterator[Source]:
    """Yield the chairs in the CSV file `labels`. Raises `UserError` for a missing file or a bad split."""
    paths = {path.stem: path for path in find_models(directory, "chair")}
    for name, domain, split in read_columns(labels, ["name", "domain", "split"]):
        if split not in SPLITS:
            raise UserError(
                f"{labels}: {name} has the unknown split '{split}'; {format_suggestion(split, SPLITS)}"
            )
        if name not in paths:
            raise UserError(
                f"{directory}: has no {name}.off, which {labels.name} lists; unpack all of ModelNet10"
            )
        yield Source(name, domain, split, paths[name])


def list_trait_sources(directory: Path, labels: Path, trait: str) -> Iterator[Source]:
    """Yield the shapes that `labels` lists for `trait`, y up. Raises `UserError` for a missing file."""
    columns = ["task", "domain", "split", "name", "modelnet_split", "rotation"]
    for task, domain, split, name, modelnet_split, rotations in read_columns(labels, columns):
        if task == trait:
            path = directory / name.rpartition("_")[0] / modelnet_split / f"{name}.off"
            if not path.is_file():
                raise UserError(
                    f"{path}: is missing, though {labels.name} lists it; unpack all of ModelNet10"
                )
            yield Source(name, domain, split, functools.partial(read_rotated_shape, path, rotations))


def read_rotated_shape(path: Path, rotations: str) -> Shape:
    """Read `path` and apply `rotations`: degrees about the fixed axes, in order, such as "x-90 y90"."""
    shape = read_shape(path, looks=False)
    vertices = shape.vertices
    for axis_and_angle in rotations.split():
        rotation = (
            Rotation.from_euler(axis_and_angle[0], float(axis_and_angle[1:]), degrees=True)
            .as_matrix()
            .round(12)
        )
        vertices = vertices @ rotation.T
    return Shape(vertices, shape.faces)


def list_table_sources(directory: Path) -> Iterator[Source]:
    """Yield the tables that are short or tall."""
    paths = find_models(directory, "table")
    with show_progress("measuring", len(paths)) as report_progress:
        for done_count, path in enumerate(paths, 1):
            if domain := classify_table(path):
                yield Source(path.stem, domain, None, path)
            report_progress(done_count, "")


def classify_table(path: Path) -> str | None:
    """Return "short" or "tall", or None if the table is in between or unreadable."""
    try:
        width, height, depth = np.ptp(sample_normalized_points(read_shape(path), POINTS, UP)[0], axis=0)
    except UserError as error:
        print_message(f"skipped {error}")
        return None
    if height <= MAX_SHORT_RATIO * np.hypot(width, depth):
        return "short"
    return "tall" if height >= MIN_TALL_RATIO * np.hypot(width, depth) else None


def convert_download(options: argparse.Namespace) -> Dataset:
    """Build the dataset from the parsed `options`. Raises `UserError` if the download is invalid."""
    default_labels = "trait_labels.csv" if options.shapes in TRAITS else "chair_labels.csv"
    labels = options.labels or Path(__file__).with_name(default_labels)
    if options.shapes in TRAITS:
        return build_dataset(
            list_trait_sources(options.directory, labels, options.shapes), points=options.points
        )
    chairs = list_chair_sources(options.directory, labels)
    tables = list_table_sources(options.directory)
    furniture = (
        dataclasses.replace(source, domain=domain)
        for domain, sources in (("chair", chairs), ("table", tables))
        for source in sources
    )
    selected_sources = {"chairs": chairs, "tables": tables, "furniture": furniture}[options.shapes]
    return build_dataset(selected_sources, points=options.points, up=UP)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the converter on `arguments`, which default to the command line."""
    converter = Converter(__doc__, "the unpacked download, which holds chair/, table/ and so on")
    converter.add_argument(
        "--shapes",
        choices=["chairs", "tables", "furniture", *TRAITS],
        default="chairs",
        help="(default: %(default)s)",
    )
    converter.add_argument(
        "--labels",
        type=Path,
        metavar="FILE.csv",
        help="each shape's domain and split (default: the list beside this script)",
    )
    converter.run(convert_download, arguments)


if __name__ == "__main__":
    main()
