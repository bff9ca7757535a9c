"""The baseline for `ustnet prepare`: `python -m benchmarks.trimesh_loop DIRECTORY OUT.npz POINTS`."""

import sys
from pathlib import Path

import numpy as np
import trimesh


def sample_meshes(directory: Path, output_path: Path, point_count: int) -> None:
    """Save `point_count` normalised surface samples of every OBJ file under `directory`."""
    meshes = map(trimesh.load_mesh, sorted(directory.rglob("*.obj")))
    clouds = [(mesh.sample(point_count) - mesh.bounds.mean(0)) / mesh.scale for mesh in meshes]
    np.savez(output_path, points=np.array(clouds, np.float32))


if __name__ == "__main__":
    sample_meshes(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
