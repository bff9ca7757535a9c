"""Errors and times of registering simulated scans of a run's test shapes, compared with two baselines.

python -m benchmarks.registration runs/faces
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import ustnet_jax as ust
from benchmarks.peers.registration import BaselineRegistrar
from ustnet_jax.autoencoding.model import Autoencoder
from ustnet_jax.autoencoding.shapes import get_points, get_split_rows
from ustnet_jax.autoencoding.simulation import CONDITIONS, simulate_scan
from ustnet_jax.geometry.shape import Shape


def compare_methods(model: Autoencoder, shape_count: int) -> None:
    """Print a Markdown table of the mean distance from a vertex to its ground truth, in the data's units."""
    dataset = model.run.load_dataset()
    space = model.space
    training_vertices = space.frame.denormalize(
        get_points(dataset, space, np.flatnonzero(dataset.splits != "test"))
    )
    test_vertices = space.frame.denormalize(
        get_points(dataset, space, get_split_rows(dataset, "test", shape_count))
    )
    baseline = BaselineRegistrar(training_vertices, space.faces)
    methods: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "ours": lambda points: model.reconstruct(points, force=True).vertices,
        "PCA and ICP": baseline.register_with_pca,
        "trimesh's non-rigid ICP": baseline.register_with_nonrigid_icp,
    }
    scans_by_condition = [
        [
            simulate_scan(Shape(vertices, space.faces), condition, seed)
            for seed, vertices in enumerate(test_vertices)
        ]
        for condition in CONDITIONS.values()
    ]
    model.register(scans_by_condition[0][0][0], force=True)  # Loads and compiles.
    print("| Method", *CONDITIONS, "CPU seconds a scan |", sep=" | ")
    print("| --- " * (len(CONDITIONS) + 2) + "|")
    for name, method in methods.items():
        start_time = time.process_time()
        errors = [
            np.mean(
                [
                    np.linalg.norm(method(scan.vertices) - ground_truth.vertices, axis=1)
                    for scan, ground_truth in pairs
                ]
            )
            for pairs in scans_by_condition
        ]
        seconds = (time.process_time() - start_time) / len(test_vertices) / len(scans_by_condition)
        print(f"| {name}", *(f"{error:#.2g}" for error in errors), f"{seconds:.2f} |", sep=" | ", flush=True)


def main() -> None:
    """Parse the command line, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path, help="a `surface` auto-encoder of registered meshes")
    parser.add_argument("--shapes", type=int, default=5, help="test shapes in each condition (default: 5)")
    options = parser.parse_args()
    model = ust.load(options.run)
    if not isinstance(model, Autoencoder) or not model.can_register:
        parser.error(f"{options.run} is not a `surface` auto-encoder")
    compare_methods(model, options.shapes)


if __name__ == "__main__":
    main()
