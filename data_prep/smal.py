"""Sample posed animals from your own copy of the SMAL model (Zuffi et al., CVPR 2017).

  python data_prep/smal.py smal_online_V1.0 --out animals.npz

No two training shapes share a pose. Test shapes of one name do, so they are each other's true counterparts.
"""

import argparse
import dataclasses
import functools
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from ustnet_jax.data.conversion import Converter, parse_positive_integer
from ustnet_jax.data.dataset import Dataset
from ustnet_jax.data.model_pickle import read_model_arrays
from ustnet_jax.data.prepare import Source, build_dataset
from ustnet_jax.errors import UserError
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.geometry.skinning import skin_vertices

KEYS_BY_FILE = {
    "smal_CVPR2017.pkl": [
        "v_template",
        "shapedirs",
        "posedirs",
        "J_regressor",
        "weights",
        "kintree_table",
        "f",
    ],
    "smal_CVPR2017_data.pkl": ["cluster_means"],
}
SPECIES = ("cat", "dog", "horse", "cow", "hippo")  # the rows of cluster_means
POSE_DEVIATION = 0.2
SHAPE_DEVIATION = 0.03
Y_UP_FACING_Z = [1, 2, 0]  # SMAL is z up and faces +x

Model = dict[str, np.ndarray]


def read_model(directory: Path) -> Model:
    """Read SMAL's arrays. Raises `UserError` if a file is missing or the arrays are inconsistent."""
    model: Model = {}
    for name, keys in KEYS_BY_FILE.items():
        if not (directory / name).is_file():
            raise UserError(
                f"{directory}: has no {name}; expected {' and '.join(KEYS_BY_FILE)} in one directory"
            )
        model |= read_model_arrays(directory / name, keys)
    try:
        is_consistent = bool(
            np.isfinite(sample_animal(model, SPECIES[-1], seed=0).vertices[model["f"]]).all()
        )
    except (ValueError, IndexError, TypeError):
        is_consistent = False
    if not is_consistent:
        raise UserError(
            f"{directory}: the model's arrays do not fit together; use both files of one SMAL release"
        )
    return model


def sample_animal(model: Model, species: str, seed: int) -> Shape:
    """Return a y-up mesh of `species` with a random shape and pose, by linear blend skinning."""
    rng = np.random.default_rng(seed)
    parents = model["kintree_table"][0]
    pose = rng.normal(0, POSE_DEVIATION, (len(parents), 3))
    pose[0] = 0  # The root would rotate the whole animal.
    rotations = Rotation.from_rotvec(pose).as_matrix()
    betas = rng.normal(model["cluster_means"][SPECIES.index(species)], SHAPE_DEVIATION)
    rest_vertices = model["v_template"] + model["shapedirs"] @ betas
    corrected_vertices = rest_vertices + model["posedirs"] @ (rotations[1:] - np.eye(3)).ravel()
    posed_vertices = skin_vertices(
        corrected_vertices, model["weights"], model["J_regressor"] @ rest_vertices, parents, rotations
    )
    return Shape(posed_vertices[:, Y_UP_FACING_Z], model["f"].astype(np.int64))


def convert_download(options: argparse.Namespace) -> Dataset:
    """Build the dataset from the parsed `options`. Raises `UserError` if the download is invalid."""
    model = read_model(options.directory)
    training_seeds = itertools.count(options.test)
    sources = []
    for species in sorted(set(options.species)):
        for seed in [*range(options.test), *itertools.islice(training_seeds, options.train)]:
            sample = functools.partial(sample_animal, model, species, seed)
            sources.append(Source(f"{seed:05d}", species, "test" if seed < options.test else "train", sample))
    return dataclasses.replace(build_dataset(sources, points=options.points), paired=True)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the converter on `arguments`, which default to the command line."""
    converter = Converter(__doc__, f"the directory that holds {' and '.join(KEYS_BY_FILE)}")
    converter.add_argument(
        "--species",
        nargs="+",
        choices=SPECIES,
        default=["cow", "dog", "hippo", "horse"],
        help="the domains (default: the paper's four, all but cat)",
    )
    converter.add_argument(
        "--train",
        type=parse_positive_integer,
        default=1000,
        help="training shapes per species (default: 1000)",
    )
    converter.add_argument(
        "--test", type=parse_positive_integer, default=500, help="test shapes per species (default: 500)"
    )
    converter.run(convert_download, arguments)


if __name__ == "__main__":
    main()
