"""Refit your own copy of the FLAME model (Li et al., SIGGRAPH Asia 2017) to COMA's faces.

  python data_prep/flame.py FLAME2020 --data coma.npz --out coma_flame.npz

The result is the same dataset with each fit beside its mesh. `ustnet robustness` scores the fits in a
column named flame.
"""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from ustnet_jax.data.conversion import Converter
from ustnet_jax.data.dataset import Dataset
from ustnet_jax.data.loading import open_dataset
from ustnet_jax.data.model_pickle import read_model_arrays
from ustnet_jax.errors import UserError, print_message
from ustnet_jax.geometry.skinning import skin_vertices
from ustnet_jax.progress import show_progress

MODEL_KEYS = ("v_template", "shapedirs", "posedirs", "J_regressor", "weights", "kintree_table")
ITERATION_COUNT = 8
NOISE_DEVIATION = 1e-3  # metres; it weighs the mesh against the model's prior
DIFFERENCE_STEP = 1e-5
MAX_MEAN_ERROR = 5e-3


class Fitter:
    """Least squares on the vertices, by Gauss-Newton steps that all use the Jacobian of the rest pose."""

    def __init__(self, path: Path) -> None:
        self.model = read_model_arrays(path, MODEL_KEYS)
        try:
            self.rest_vertices = self.model["v_template"]
            self.beta_count = self.model["shapedirs"].shape[2]
            steps = DIFFERENCE_STEP * np.eye(self.beta_count + 3 * len(self.model["J_regressor"]))
            columns = [
                (self.compute_vertices(step) - self.compute_vertices(0 * step)).ravel() / DIFFERENCE_STEP
                for step in steps
            ]
            # The last three columns translate, which the shape would otherwise absorb.
            jacobian = np.column_stack([*columns, np.tile(np.eye(3), (len(self.rest_vertices), 1))])
            self.pseudoinverse = np.linalg.pinv(
                np.vstack([jacobian, NOISE_DEVIATION * np.eye(jacobian.shape[1])])
            )[:-3]
        except (ValueError, IndexError, TypeError) as error:
            raise UserError(f"{path}: its arrays do not fit together; download FLAME again") from error

    def compute_vertices(self, parameters: np.ndarray) -> np.ndarray:
        """Return the vertices (V, 3) for shape and expression coefficients, then joint rotation vectors."""
        model = self.model
        rotations = Rotation.from_rotvec(parameters[self.beta_count :].reshape(-1, 3)).as_matrix()
        unposed_vertices = self.rest_vertices + np.tensordot(
            model["shapedirs"], parameters[: self.beta_count], 1
        )
        corrected_vertices = unposed_vertices + np.tensordot(
            model["posedirs"], (rotations[1:] - np.eye(3)).ravel(), 1
        )
        joints = model["J_regressor"] @ unposed_vertices
        return skin_vertices(
            corrected_vertices, model["weights"], joints, model["kintree_table"][0], rotations
        )

    def fit(self, target: np.ndarray) -> np.ndarray:
        """Return the model's vertices (V, 3) that best fit the registered vertices `target` (V, 3)."""
        parameters = np.zeros(len(self.pseudoinverse))
        center = target.mean(0)
        for _ in range(ITERATION_COUNT):
            vertices = self.compute_vertices(parameters)
            vertices -= vertices.mean(0)
            rotation = Rotation.align_vectors(target - center, vertices)[0].as_matrix()
            residuals = (target - center) @ rotation - vertices
            parameters += self.pseudoinverse @ np.concatenate(
                [residuals.ravel(), -NOISE_DEVIATION * parameters, np.zeros(3)]
            )
            parameters[self.beta_count : self.beta_count + 3] = 0  # The rigid alignment rotates the root.
        return vertices @ rotation.T + center


def convert_download(options: argparse.Namespace) -> Dataset:
    """Build the dataset from the parsed `options`. Raises `UserError` if the download is invalid."""
    path = options.directory / options.model
    if not path.is_file():
        raise UserError(f"{options.directory}: has no {options.model}; name FLAME's .pkl file with --model")
    fitter = Fitter(path)
    dataset = open_dataset(options.data, registered=True)
    meshes = dataset.meshes
    placement = dataset.placement
    assert meshes is not None and placement is not None
    if (vertex_count := len(meshes.template_vertices)) != len(fitter.rest_vertices):
        raise UserError(
            f"{options.data}: its meshes have {vertex_count:,} vertices and "
            f"the model {len(fitter.rest_vertices):,}; "
            "give meshes in FLAME's topology, as data_prep/coma.py makes"
        )
    refitted_vertices = np.empty_like(meshes.vertices)
    distances = []
    with show_progress("fitting", len(refitted_vertices)) as report_progress:
        for row, vertices in enumerate(meshes.vertices):
            frame = placement.get_frame(row)
            refitted_vertices[row] = frame.normalize(fitter.fit(frame.denormalize(vertices)))
            distances.append(frame.scale * np.linalg.norm(refitted_vertices[row] - vertices, axis=1).mean())
            report_progress(row + 1, "")
    summary = f"a fitted vertex lies {1000 * np.mean(distances):.2f} mm from the mesh's on average"
    if not np.mean(distances) < MAX_MEAN_ERROR:
        raise UserError(f"{options.data}: {summary}; give meshes in metres and in FLAME's vertex order")
    print_message(summary)
    return dataclasses.replace(dataset, meshes=dataclasses.replace(meshes, refitted=refitted_vertices))


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the converter on `arguments`, which default to the command line."""
    converter = Converter(__doc__, "the directory that holds the model file", has_points_option=False)
    converter.add_argument(
        "--data", type=Path, required=True, metavar="FILE.npz", help="from data_prep/coma.py"
    )
    converter.add_argument("--model", default="generic_model.pkl", help="its name (default: %(default)s)")
    converter.run(convert_download, arguments)


if __name__ == "__main__":
    main()
