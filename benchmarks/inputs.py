"""Deterministic inputs, which are identical in every implementation's process."""

import functools
from pathlib import Path

import numpy as np

from ustnet_jax.data.dataset import Dataset
from ustnet_jax.data.prepare import POINTS, Source, build_dataset
from ustnet_jax.geometry.shape import Shape

SHAPES_PER_DOMAIN = 64
GOLDEN_ANGLE = np.pi * (3 - 5**0.5)


def make_random_clouds(cloud_count: int, point_count: int, seed: int = 0) -> np.ndarray:
    """Return (cloud_count, point_count, 3) points on the surface of a unit cube.

    Real shapes are surfaces too, and a k-d tree's speed depends on the intrinsic dimension.
    """
    clouds = np.random.default_rng(seed).standard_normal((cloud_count, point_count, 3), np.float32)
    return clouds / np.abs(clouds).max(2, keepdims=True) / 2


def make_training_clouds() -> np.ndarray:
    """Return boxes of random proportions, (2 domains, shapes, points, 3)."""
    sides = np.random.default_rng(0).uniform(0.5, 1.5, (2, SHAPES_PER_DOMAIN, 1, 3)).astype(np.float32)
    return make_random_clouds(2 * SHAPES_PER_DOMAIN, POINTS).reshape(2, -1, POINTS, 3) * sides


def make_random_dataset() -> Dataset:
    """Return `make_training_clouds` as the training split of a dataset."""
    points = np.concatenate(list(make_training_clouds()))
    names = np.arange(len(points)).astype(str)
    domains = np.repeat(["a", "b"], SHAPES_PER_DOMAIN)
    return Dataset(points, names, domains, splits=np.full(len(points), "train"), digests=names)


def make_deformed_sphere(vertex_count: int, seed: int) -> Shape:
    """Return a sphere with random sinusoidal radii. Its faces depend only on `vertex_count`."""
    sphere = _make_fibonacci_sphere(vertex_count)
    wave_vectors, phases = np.split(np.random.default_rng(seed).normal(0, 2, (4, 8)), [3])
    radii = 1 + np.sin(sphere.vertices @ wave_vectors + phases).mean(1, keepdims=True) / 3
    return Shape(sphere.vertices * radii, sphere.faces)


@functools.cache
def _make_fibonacci_sphere(vertex_count: int) -> Shape:
    from scipy.spatial import ConvexHull

    heights = np.linspace(-1, 1, vertex_count + 2)[1:-1]
    angles = GOLDEN_ANGLE * np.arange(vertex_count)
    radii = np.sqrt(1 - heights**2)
    points = np.column_stack([radii * np.cos(angles), heights, radii * np.sin(angles)])
    faces = ConvexHull(points).simplices.astype(np.int64)
    is_outward = np.linalg.det(points[faces]) > 0
    return Shape(points, np.where(is_outward[:, None], faces, faces[:, ::-1]))


def make_registered_dataset(vertex_count: int, shape_count: int = 160) -> Dataset:
    """Return a registered dataset of deformed spheres, in one domain."""
    from ustnet_jax.data.registration import MeshExtension

    sources = [
        Source(str(seed), "blobs", "train", functools.partial(make_deformed_sphere, vertex_count, seed))
        for seed in range(shape_count)
    ]
    return build_dataset(sources, points=1, extension=MeshExtension())


def write_chairs(directory: Path, shapes_per_domain: int, min_face_count: int = 0) -> None:
    """Write generated chairs as `directory/<domain>/<seed>.obj`, subdivided to `min_face_count` faces."""
    import trimesh

    from ustnet_jax.data.generated import COLLECTIONS

    chairs = COLLECTIONS["chairs"]
    for domain in chairs.domains:
        (directory / domain).mkdir(parents=True)
        for seed in range(shapes_per_domain):
            shape = chairs.make(seed, domain)
            mesh = trimesh.Trimesh(shape.vertices, shape.faces, process=False)
            while len(mesh.faces) < min_face_count:
                mesh = mesh.subdivide()
            mesh.export(directory / domain / f"{seed}.obj")
