"""Posing vertices with a skeleton, by linear blend skinning."""

import numpy as np


def skin_vertices(
    vertices: np.ndarray, weights: np.ndarray, joints: np.ndarray, parents: np.ndarray, rotations: np.ndarray
) -> np.ndarray:
    """Pose vertices by linear blend skinning.

    Args:
        vertices: Rest positions, (V, 3).
        weights: Skinning weights, (V, J). Each row sums to 1.
        joints: The joints' rest positions, (J, 3).
        parents: Each joint's parent, (J,), which must precede it. Joint 0 is the root; its entry is ignored.
        rotations: (J, 3, 3). Each rotates a joint and its descendants about that joint.

    Returns:
        (V, 3) posed positions.
    """
    transforms = np.tile(np.eye(4), (len(joints), 1, 1))
    transforms[:, :3, :3] = rotations
    transforms[:, :3, 3] = joints - np.einsum("jab,jb->ja", rotations, joints)
    for joint in range(1, len(joints)):
        transforms[joint] = transforms[parents[joint]] @ transforms[joint]
    blended_transforms = np.tensordot(weights, transforms[:, :3], axes=1)
    return np.einsum("vab,vb->va", blended_transforms[..., :3], vertices) + blended_transforms[..., 3]
