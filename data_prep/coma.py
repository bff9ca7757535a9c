"""Convert the registered faces of COMA (Ranjan et al., ECCV 2018).

  python data_prep/coma.py COMA_data --out coma.npz

Each person is a domain, so that configs/coma.py can hold them out in turn. The stored test split is one
whole sequence of each person, as neighbouring frames are nearly the same mesh.
"""

import argparse
from collections.abc import Sequence

from ustnet_jax.data.conversion import Converter, parse_positive_integer
from ustnet_jax.data.dataset import Dataset
from ustnet_jax.data.prepare import Source, build_dataset
from ustnet_jax.data.registration import MeshExtension
from ustnet_jax.errors import UserError

LAYOUT = "FaceTalk_<date>_<id>_TA/<expression>/*.ply"


def convert_download(options: argparse.Namespace) -> Dataset:
    """Build the dataset from the parsed `options`. Raises `UserError` if the download is invalid."""
    sources = []
    for person_index, person in enumerate(sorted(options.directory.glob("FaceTalk_*"))):
        frames = sorted(person.glob("*/[!.]*.ply"))
        sequences = sorted({frame.parent for frame in frames})
        for sequence_index, sequence in enumerate(sequences):
            split = (
                "test" if len(sequences) > 1 and sequence_index == person_index % len(sequences) else "train"
            )
            selected_frames = [frame for frame in frames if frame.parent == sequence][:: options.every]
            sources += [
                Source(f"{sequence.name}/{frame.stem}", person.name, split, frame)
                for frame in selected_frames
            ]
    if not sources:
        raise UserError(f"{options.directory}: has no COMA meshes; the known layout is {LAYOUT}")
    return build_dataset(sources, points=options.points, extension=MeshExtension())


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the converter on `arguments`, which default to the command line."""
    converter = Converter(__doc__, f"the directory that holds {LAYOUT}")
    converter.add_argument(
        "--every", type=parse_positive_integer, default=1, metavar="N", help="keep every Nth frame"
    )
    converter.run(convert_download, arguments)


if __name__ == "__main__":
    main()
