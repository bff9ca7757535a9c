"""Build a dataset from one pair of domains in LOGAN's data (Yin et al., ACM TOG 2019), with its split.

python data_prep/logan.py data/chair-table --out furniture.npz
"""

import argparse
from collections.abc import Sequence

from ustnet_jax.data.conversion import Converter
from ustnet_jax.data.dataset import Dataset
from ustnet_jax.data.prepare import Source, build_dataset
from ustnet_jax.errors import UserError
from ustnet_jax.geometry.frames import UP_AXIS_ROTATIONS

LAYOUT = "<A>-<B>/{<A>,<B>}_{train,test}/*.ply"


def convert_download(options: argparse.Namespace) -> Dataset:
    """Build the dataset from the parsed `options`. Raises `UserError` if the download is invalid."""
    sources = [
        Source(path.stem, path.parent.name.removesuffix(f"_{split}"), split, path)
        for split in ("train", "test")
        for path in options.directory.glob(f"*_{split}/[!.]*.ply")
    ]
    domains = {source.domain for source in sources}
    if len(domains) < 2:
        raise UserError(
            f"{options.directory}: unknown layout; give the <A>-<B> directory of the known one, {LAYOUT}"
        )
    for split in ("train", "test"):
        if missing_domains := domains - {source.domain for source in sources if source.split == split}:
            raise UserError(
                f"{options.directory}: no shapes in {min(missing_domains)}_{split}; the layout is {LAYOUT}"
            )
    return build_dataset(sources, points=options.points, up=options.up)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the converter on `arguments`, which default to the command line."""
    converter = Converter(__doc__, f"the <A>-<B> directory of {LAYOUT}")
    converter.add_argument(
        "--up", choices=UP_AXIS_ROTATIONS, default="y", help="the files' up axis (default: y)"
    )
    converter.run(convert_download, arguments)


if __name__ == "__main__":
    main()
