"""Baselines for scan registration: a PCA model fitted by ICP, and trimesh's non-rigid ICP."""

from typing import NamedTuple

import numpy as np
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

COMPONENT_COUNT = 128
RIGID_POINT_COUNT = 800
DEFORMABLE_POINT_COUNT = 3000
POSE_DAMPING = 1e-2
# These lengths are fractions of the mean shape's box diagonal.
RIGID_ROBUST_SCALES = np.geomspace(0.05, 0.01, 10)
DEFORMABLE_ROBUST_SCALES = np.geomspace(0.03, 0.001, 25)
START_OFFSET = 0.12
INLIER_DISTANCE = 0.02
SEARCH_MARGIN = 0.03
# Each row is the weights of smoothness, landmarks and normals, and the maximum iteration count.
AMBERG_STEPS = [[0.1, 0, 0, 3], [0.03, 0, 0, 3], [0.01, 0, 0, 3]]


class _Fit(NamedTuple):
    vertices: np.ndarray  # (V, 3), posed as `unposed @ rotation + translation`
    rotation: np.ndarray
    translation: np.ndarray


class BaselineRegistrar:
    """Registers scans to training `vertices` (shapes, V, 3) that share `faces` (F, 3).

    Both methods start from the best of several rigid fits of the mean shape, which all begin upright.
    """

    def __init__(self, vertices: np.ndarray, faces: np.ndarray) -> None:
        self.mean = vertices.mean(0, np.float64)
        self.faces = faces
        self.diagonal = np.linalg.norm(np.ptp(self.mean, axis=0))
        offsets = np.float32(vertices - self.mean).reshape(len(vertices), -1)
        gram_eigenvectors = np.linalg.eigh(offsets @ offsets.T)[1][:, -COMPONENT_COUNT:]
        self.components = (offsets.T @ gram_eigenvectors / len(vertices) ** 0.5).reshape(
            len(self.mean), 3, -1
        )
        self.face_components = self.components[faces].mean(1)

    def register_with_pca(self, points: np.ndarray) -> np.ndarray:
        """Fit the pose and the PCA coefficients to `points` (N, 3), and return the vertices (V, 3)."""
        start = self._find_rigid_start(points)
        return self._run_icp(points, start.rotation, start.translation, is_deformable=True).vertices

    def register_with_nonrigid_icp(self, points: np.ndarray) -> np.ndarray:
        """Deform the mean shape to `points` (N, 3) by Amberg et al. (2007), and return (V, 3)."""
        start = self._find_rigid_start(points)
        template = trimesh.Trimesh(self.mean @ start.rotation + start.translation, self.faces, process=False)
        return trimesh.registration.nricp_amberg(
            template, trimesh.PointCloud(points), steps=AMBERG_STEPS, distance_threshold=0.05, use_faces=False
        )

    def _find_rigid_start(self, points: np.ndarray) -> _Fit:
        """Run rigid ICP from eight translations, and return the fit with the most inliers."""
        offsets = START_OFFSET * self.diagonal * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
        translations = [np.zeros(3), *(points.mean(0) - self.mean.mean(0) + offsets)]
        fits = [
            self._run_icp(points, np.eye(3), translation, is_deformable=False) for translation in translations
        ]
        tree = KDTree(points)

        def count_inliers(fit: _Fit) -> int:
            distances, _ = tree.query(fit.vertices[::10])
            return int(np.sum(distances < INLIER_DISTANCE * self.diagonal))

        return max(fits, key=count_inliers)

    def _run_icp(
        self, points: np.ndarray, rotation: np.ndarray, translation: np.ndarray, is_deformable: bool
    ) -> _Fit:
        """Run robust point-to-plane ICP by Gauss-Newton, with a Gaussian prior on the PCA coefficients."""
        random = np.random.default_rng(0)
        vertices = self.mean
        tree = None
        coefficients = np.zeros(self.components.shape[2] if is_deformable else 0)
        sample_count = DEFORMABLE_POINT_COUNT if is_deformable else RIGID_POINT_COUNT
        robust_scales = DEFORMABLE_ROBUST_SCALES if is_deformable else RIGID_ROBUST_SCALES
        for scale in robust_scales * self.diagonal:
            if is_deformable or tree is None:
                centers = vertices[self.faces].mean(1)
                tree = KDTree(centers)
                face_normals = trimesh.Trimesh(vertices, self.faces, process=False).face_normals

            samples = (random.choice(points, sample_count) - translation) @ rotation.T
            max_distance = 4 * scale + SEARCH_MARGIN * self.diagonal
            distances, face_indices = tree.query(samples, distance_upper_bound=max_distance)
            samples = samples[distances < np.inf]
            face_indices = face_indices[distances < np.inf]
            normals = face_normals[face_indices]

            residuals = ((samples - centers[face_indices]) * normals).sum(1)
            weights = 1 / (1 + (residuals / scale) ** 2) / scale
            components = self.face_components[face_indices, :, : len(coefficients)]
            shape_jacobian = np.einsum("pc,pcm->pm", normals, components)
            rotation_jacobian = np.cross(centers[face_indices], normals)
            jacobian = np.hstack([rotation_jacobian, normals, shape_jacobian]) * weights[:, None]
            prior_precision = np.diag(np.r_[np.full(6, POSE_DAMPING), np.ones(len(coefficients))])
            step = np.linalg.solve(
                jacobian.T @ jacobian + prior_precision,
                jacobian.T @ (residuals * weights) - np.r_[np.zeros(6), coefficients],
            )

            translation = translation + step[3:6] @ rotation
            coefficients = coefficients + step[6:]
            rotation = Rotation.from_rotvec(step[:3]).as_matrix().T @ rotation
            vertices = self.mean + self.components[..., : len(coefficients)] @ np.float32(coefficients)
        return _Fit(vertices @ rotation + translation, rotation, translation)
