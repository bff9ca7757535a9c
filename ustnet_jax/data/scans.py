"""Keeping oriented samples of meshes that are not registered, while a dataset is built."""

import dataclasses

import numpy as np

from ustnet_jax.data.dataset import Dataset
from ustnet_jax.data.meshes import Scans
from ustnet_jax.data.prepare import Source
from ustnet_jax.errors import UserError
from ustnet_jax.geometry.frames import Frame
from ustnet_jax.geometry.quadrature import sample_stratified_quadrature
from ustnet_jax.geometry.sampling import compute_face_areas
from ustnet_jax.geometry.shape import Shape

# A mesh's normalised sample points (N, 3), their normals (N, 3), and its area.
OrientedSamples = tuple[np.ndarray, np.ndarray, float]


@dataclasses.dataclass(frozen=True)
class ScanExtension:
    """The `Extension` that adds `Dataset.scans`. `template` must be y up."""

    template: Shape

    def extract_detail(self, source: Source, shape: Shape, frame: Frame, points: int) -> OrientedSamples:
        """Sample `points` points evenly. Raises `UserError` for a point cloud."""
        if not shape.is_mesh:
            raise UserError(f"{source}: is a point cloud; the varifold loss needs meshes, for their normals")
        mesh = Shape(frame.normalize(shape.vertices), shape.faces)
        samples, normals = sample_stratified_quadrature(mesh, points)
        return samples.points.astype(np.float32), normals.astype(np.float32), compute_face_areas(mesh).sum()

    def extend(self, dataset: Dataset, details: list[OrientedSamples]) -> Dataset:
        """Add the samples and the template to `dataset`."""
        points, normals, areas = map(np.stack, zip(*details, strict=True))
        scans = Scans(points, normals, areas, self.template.faces, self.template.vertices)
        return dataclasses.replace(dataset, scans=scans)
