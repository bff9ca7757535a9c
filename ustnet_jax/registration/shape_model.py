"""A statistical shape model (PCA) of the training shapes, with landmarks and distance constraints."""

from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree

from ustnet_jax.data.dataset import select_evenly_spaced_indices
from ustnet_jax.data.pca import MIN_RELATIVE_EIGENVALUE, compute_principal_components
from ustnet_jax.geometry.connectivity import remove_redundant_faces
from ustnet_jax.geometry.directions import compute_face_normals, normalize_vectors
from ustnet_jax.geometry.normals import orient_faces_outward
from ustnet_jax.geometry.proximity import sample_farthest_points
from ustnet_jax.geometry.quadrature import sample_stratified_barycentric
from ustnet_jax.geometry.sampling import compute_face_areas
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.schema import RecordSchema

MAX_SHAPES_FOR_AREA = 16

MAX_MODES = 256
MIN_RELATIVE_MODE_NORM = 1e-4  # relative to the first mode's
MAX_SCALAR_FIELDS = 96
MAX_SHAPES_FOR_FIELDS = 200
FIELD_GAIN = 7.0
FOLD_COUNT = 4
MAX_SHAPES_FOR_CROSS_VALIDATION = 1024

LANDMARK_COUNT = 256
CANDIDATES_PER_LANDMARK = 16
LANDMARK_NORMAL_WEIGHT = 0.02

MAX_RIGID_PAIRS = 2000
MAX_SHAPES_FOR_PAIRS = 256
MAX_PAIR_VERTICES = 1200
PAIR_NEIGHBOR_COUNT = 120
MAX_STRAIN = 0.02  # the standard deviation of a rigid pair's distance, over its mean


class ShapeModel(NamedTuple):
    """A Gaussian model of the rigidly aligned shapes, in units that give their surface an area of about 1.

    A *rigid pair* is two vertices whose distance hardly varies in training, as within a limb. Constraining
    those distances lets a linear model bend a joint beyond the training range without stretching the limb.

    Attributes:
        scale: (), the model's unit of length, in the `TemplateSpace`.
        mean: (V, 3), the mean shape.
        modes: (3 V, modes) orthogonal directions, each with a norm of one standard deviation.
        faces: (F, 3), wound outwards.
        landmark_corners: (LANDMARK_COUNT, 3), the vertex indices of the face that each landmark lies on.
        landmark_weights: (LANDMARK_COUNT, 3) barycentric coordinates.
        rigid_pairs: (pairs, 2) vertex indices.
        rigid_pair_distances: (pairs, 2), the mean and the standard deviation of each pair's distance.
    """

    scale: np.ndarray
    mean: np.ndarray
    modes: np.ndarray
    faces: np.ndarray
    landmark_corners: np.ndarray
    landmark_weights: np.ndarray
    rigid_pairs: np.ndarray
    rigid_pair_distances: np.ndarray

    @classmethod
    def from_shapes(cls, shapes: np.ndarray, faces: np.ndarray) -> Self:
        """Build the model.

        Args:
            shapes: (shapes, V, 3) from `align_to_mean`, in the `TemplateSpace` and in their files' order.
            faces: (F, 3), the template's faces.
        """
        area_shapes = shapes[select_evenly_spaced_indices(len(shapes), MAX_SHAPES_FOR_AREA)]
        scale = np.sqrt(
            np.mean([compute_face_areas(Shape(vertices, faces)).sum() for vertices in area_shapes])
        )
        shapes = (shapes / scale).astype(np.float32)
        mean = shapes.mean(0, np.float64)
        faces = orient_faces_outward(Shape(mean, remove_redundant_faces(faces)))
        modes = _compute_modes(shapes - mean.astype(np.float32))
        landmark_corners, landmark_weights = _sample_landmarks(Shape(mean, faces))
        pairs, pair_distances = _find_rigid_pairs(
            shapes[select_evenly_spaced_indices(len(shapes), MAX_SHAPES_FOR_PAIRS)], mean
        )
        return cls(
            scale=np.array(scale),
            mean=mean,
            modes=np.ascontiguousarray(modes.reshape(len(modes), -1).T),
            faces=faces,
            landmark_corners=landmark_corners,
            landmark_weights=landmark_weights,
            rigid_pairs=pairs,
            rigid_pair_distances=pair_distances,
        )

    def decode(self, code: np.ndarray) -> np.ndarray:
        """Return the (V, 3) vertices at `code` standard deviations along the leading modes."""
        return self.mean + (self.modes[:, : len(code)] @ code.astype(np.float32)).reshape(-1, 3)

    def compute_landmarks(self, vertices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (landmarks, 3) positions and unit normals on the shape with these (V, 3) vertices."""
        corners = vertices[self.landmark_corners]
        return np.einsum("pk,pkc->pc", self.landmark_weights, corners), normalize_vectors(
            compute_face_normals(corners)
        )


SHAPE_MODEL_SCHEMA = RecordSchema(
    ShapeModel,
    {
        "size": "scale",
        "mean": "mean",
        "modes": "modes",
        "faces": "faces",
        "landmarks": "landmark_corners",
        "landmark_weights": "landmark_weights",
        "struts": "rigid_pairs",
        "strut_lengths": "rigid_pair_distances",
    },
)


def _compute_modes(offsets: np.ndarray) -> np.ndarray:
    """Return (modes, V, 3) principal components, augmented in proportion to PCA's error on held-out shapes.

    A part that moves in one direction in the training set may also move in any other. So each coordinate of
    the (shapes, V, 3) `offsets` is taken as a scalar field on the vertices, and the fields' principal
    components are added along each axis. They span every pose of a skinned mesh whose joints all moved.
    """
    modes = compute_principal_components(offsets, MAX_MODES)
    coordinate_fields = offsets[select_evenly_spaced_indices(len(offsets), MAX_SHAPES_FOR_FIELDS)].swapaxes(
        1, 2
    )
    fields = compute_principal_components(coordinate_fields.reshape(-1, offsets.shape[1]), MAX_SCALAR_FIELDS)
    field_norms = np.linalg.norm(fields, axis=1, keepdims=True)
    gain = min(FIELD_GAIN * np.sqrt(_estimate_unexplained_variance(offsets)), 1)
    # The weak fields separate limbs that nearly always move together, so they are amplified.
    fields *= gain * np.sqrt(field_norms[0] / (field_norms + 1e-30))
    field_modes = np.einsum("fv,ab->favb", fields, np.eye(3, dtype=np.float32))

    # A second PCA makes the union orthogonal.
    all_modes = np.concatenate([modes, field_modes.reshape(-1, *offsets.shape[1:])])
    modes = compute_principal_components(all_modes, MAX_MODES) * np.float32(np.sqrt(len(all_modes)))
    mode_norms = np.linalg.norm(modes, axis=(1, 2))
    return modes[mode_norms >= MIN_RELATIVE_MODE_NORM * mode_norms[0]]


def _estimate_unexplained_variance(offsets: np.ndarray) -> float:
    """Return the fraction of the variance that PCA misses in k-fold cross-validation.

    The folds are contiguous, because consecutive shapes are often nearly the same.
    """
    samples = offsets[select_evenly_spaced_indices(len(offsets), MAX_SHAPES_FOR_CROSS_VALIDATION)]
    samples = samples.reshape(len(samples), -1).astype(np.float64)
    gram = samples @ samples.T
    unexplained_variance = 0.0
    for test_indices in np.array_split(np.arange(len(samples)), min(FOLD_COUNT, len(samples))):
        train_indices = np.delete(np.arange(len(samples)), test_indices)
        eigenvalues, eigenvectors = np.linalg.eigh(gram[np.ix_(train_indices, train_indices)])
        leading_indices = np.flatnonzero(eigenvalues > MIN_RELATIVE_EIGENVALUE * eigenvalues[-1])[-MAX_MODES:]
        projections = gram[np.ix_(test_indices, train_indices)] @ eigenvectors[:, leading_indices]
        explained_variances = projections**2 / eigenvalues[leading_indices]
        unexplained_variance += gram[test_indices, test_indices].sum() - explained_variances.sum()
    return max(float(unexplained_variance / (gram.trace() + 1e-30)), 0.0)


def _sample_landmarks(mesh: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Farthest-point sampling by position and normal, so that a thin part has landmarks on each side."""
    candidates = sample_stratified_barycentric(mesh, CANDIDATES_PER_LANDMARK * LANDMARK_COUNT)
    normals = normalize_vectors(compute_face_normals(mesh.vertices[candidates.corners]))
    features = np.hstack([candidates.interpolate(mesh.vertices), LANDMARK_NORMAL_WEIGHT * normals])
    indices, _ = sample_farthest_points(features, LANDMARK_COUNT)
    return candidates.corners[indices], candidates.weights[indices]


def _find_rigid_pairs(shapes: np.ndarray, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Test random pairs of nearby vertices, and return the `rigid_pairs` and `rigid_pair_distances`."""
    rng = np.random.default_rng(0)
    vertex_indices = rng.permutation(len(mean))[:MAX_PAIR_VERTICES]
    neighbor_ranks = range(2, min(PAIR_NEIGHBOR_COUNT, len(vertex_indices)) + 1)  # Rank 1 is the vertex.
    _, neighbors = KDTree(mean[vertex_indices]).query(mean[vertex_indices], neighbor_ranks)
    pairs = np.column_stack([vertex_indices.repeat(neighbors.shape[1]), vertex_indices[neighbors].ravel()])
    pairs = rng.permutation(np.unique(np.sort(pairs), axis=0))[: 4 * MAX_RIGID_PAIRS]

    distances = np.linalg.norm(shapes[:, pairs[:, 0]] - shapes[:, pairs[:, 1]], axis=2)
    statistics = np.column_stack([distances.mean(0), distances.std(0)])
    strains = statistics[:, 1] / (statistics[:, 0] + 1e-30)
    # At least one pair is kept, because a checkpoint cannot hold an empty array.
    kept_indices = np.flatnonzero(strains <= max(MAX_STRAIN, strains.min()))[:MAX_RIGID_PAIRS]
    return pairs[kept_indices], statistics[kept_indices]
