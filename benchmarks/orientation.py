"""The accuracy of pose estimation on rotated and cluttered shapes: `python -m benchmarks.orientation DIR`.

DIR has `train` and `test` subdirectories of upright meshes. With `--run`, that run's category is used.
"""

import argparse
import collections
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ustnet_jax.data.directories import find_sources
from ustnet_jax.data.prepare import build_dataset
from ustnet_jax.formats import read_shape
from ustnet_jax.geometry.pose.category import AXIS_ROTATIONS, Category
from ustnet_jax.geometry.pose.heading import build_heading_rotation
from ustnet_jax.geometry.pose.locating import locate_objects
from ustnet_jax.geometry.shape import Shape, join_shapes
from ustnet_jax.translation.category import CATEGORY_FILE, build_category

AXIS_ROTATIONS_PER_SHAPE = 3
HEADINGS_PER_SHAPE = 2
TOLERANCE_DEGREES = 1.0


def generate_trials(shape: Shape, shape_index: int) -> Iterator[tuple[str, Shape, np.ndarray]]:
    """Yield perturbed copies of `shape`, each as (kind, scene, the applied rotation (3, 3)).

    `shape_index` seeds the headings, and cycles through the 23 axis-aligned rotations.
    """
    offsets = AXIS_ROTATIONS_PER_SHAPE * shape_index + np.arange(AXIS_ROTATIONS_PER_SHAPE)
    for rotation in AXIS_ROTATIONS[1 + offsets % (len(AXIS_ROTATIONS) - 1)]:
        yield "axis-aligned turn", Shape(shape.vertices @ rotation, shape.faces), rotation
    angles = np.random.default_rng(shape_index).uniform(0, 2 * np.pi, HEADINGS_PER_SHAPE)
    for rotation in map(build_heading_rotation, angles):
        yield "any heading", Shape(shape.vertices @ rotation, shape.faces), rotation
    longest_side = np.ptp(shape.vertices, axis=0).max()
    corners = shape.vertices.min(0) + longest_side * np.array(
        [[-1, 0, -1], [2, 0, -1], [2, 0, 2], [-1, 0, 2]]
    )
    floor = Shape(corners, np.array([[0, 1, 2], [0, 2, 3]]))
    yield "on a floor", join_shapes([shape, floor]), np.eye(3)


def compute_angle_degrees(rotation: np.ndarray) -> float:
    """Return the angle of a (3, 3) rotation matrix."""
    return float(np.degrees(np.arccos(np.clip((np.trace(rotation) - 1) / 2, -1, 1))))


def main() -> None:
    """Print the success rate of each kind of trial, and the CPU time per shape."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, metavar="DIR")
    parser.add_argument("--run", type=Path)
    options = parser.parse_args()
    sources = find_sources(options.directory)
    if options.run:
        category = Category.load(options.run / CATEGORY_FILE)
    else:
        category = build_category(build_dataset(source for source in sources if source.split == "train"))
    successes_by_kind = collections.defaultdict(list)
    durations = []
    for index, source in enumerate(source for source in sources if source.split == "test"):
        shape = read_shape(str(source), looks=False)
        start_time = time.process_time()
        expected = locate_objects(shape, category)[0]
        durations.append(time.process_time() - start_time)
        angle = compute_angle_degrees(expected.frame.rotation)
        has_all_faces = len(expected.faces) == len(shape.faces)
        is_unchanged = angle < TOLERANCE_DEGREES and has_all_faces
        successes_by_kind["upright, left as it is"].append(is_unchanged)
        if not is_unchanged:
            suffix = "" if has_all_faces else ", and cropped"
            print(f"{source}: rotated by {angle:.1f} degrees{suffix}")
        for kind, scene, rotation in generate_trials(shape, index):
            actual = locate_objects(scene, category)[0]
            error = compute_angle_degrees(actual.frame.rotation @ rotation.T @ expected.frame.rotation.T)
            has_same_faces = np.array_equal(actual.faces, expected.faces)
            successes_by_kind[kind].append(error < TOLERANCE_DEGREES and has_same_faces)
    for kind, successes in successes_by_kind.items():
        print(f"{kind}: {np.mean(successes):.1%} of {len(successes)}")
    print(f"CPU seconds per shape: median {np.median(durations):.3f}, maximum {max(durations):.3f}")


if __name__ == "__main__":
    main()
