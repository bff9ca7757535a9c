import numpy as np
from scipy.spatial.transform import Rotation

from ustnet_jax.geometry.skinning import skin_vertices


def test_skinning_composes_parent_rotations_and_blends_by_weight():
    joints = np.array([[0.0, 0, 0], [1, 0, 0]])
    rotations = Rotation.from_rotvec(np.array([[0, 0, np.pi / 2], [0, np.pi / 2, 0]])).as_matrix()
    weights = np.array([[1, 0], [0, 1], [0.5, 0.5]])
    posed_vertices = skin_vertices(
        np.tile([2.0, 0, 0], (3, 1)), weights, joints, np.array([-1, 0]), rotations
    )
    np.testing.assert_allclose(posed_vertices, [[0, 2, 0], [0, 1, -1], [0, 1.5, -0.5]], atol=1e-12)
