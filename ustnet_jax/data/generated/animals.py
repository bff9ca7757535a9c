"""Posed quadrupeds. All have the same faces, and one seed bends the joints of every species alike."""

import numpy as np
from scipy.spatial.transform import Rotation

from ustnet_jax.data.generated.animal_template import build_template
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.geometry.skinning import skin_vertices

# The minimum and maximum rotation of each joint about x, y and z, in radians.
# A positive rotation about x swings a leg backwards, lowers the head and lifts the tail.
SPINE = ((-0.05, -0.1, -0.03), (0.05, 0.1, 0.03))
NECK = ((-0.12, -0.25, -0.05), (0.25, 0.25, 0.05))
TAIL = ((-0.1, -0.3, -0.3), (0.45, 0.3, 0.3))
UPPER_LEG = ((-0.6, -0.1, -0.1), (0.45, 0.1, 0.1))
JOINT_RANGES = {
    "flank": SPINE,
    "girth": SPINE,
    "neck_base": NECK,
    "neck": NECK,
    "nape": ((-0.25, -0.2, -0.2), (0.15, 0.2, 0.2)),
    "dock": TAIL,
    "tail": TAIL,
    "front_leg_0": UPPER_LEG,
    "front_leg_2": ((0, 0, 0), (0.9, 0, 0)),
    "front_leg_4": ((-0.1, 0, 0), (0.3, 0, 0)),
    "hind_leg_0": UPPER_LEG,
    "hind_leg_2": ((-0.55, 0, 0), (0.2, 0, 0)),
    "hind_leg_4": ((-0.1, 0, 0), (0.3, 0, 0)),
}
RIGID = ((0, 0, 0), (0, 0, 0))


def generate_animal(seed: int, domain: str) -> Shape:
    """Generate the species `domain`, with the pose and proportions of `seed`, by linear blend skinning."""
    rng = np.random.default_rng(seed)
    template = build_template(domain)
    names = [name.removeprefix("left_").removeprefix("right_") for name in template.joint_names]
    ranges = np.array([JOINT_RANGES.get(name, RIGID) for name in names])
    rotations = Rotation.from_rotvec(rng.uniform(ranges[:, 0], ranges[:, 1])).as_matrix()
    axis_scales = rng.uniform([0.92, 0.96, 0.96], [1.08, 1.04, 1.04])
    cage = skin_vertices(
        template.cage * axis_scales,
        template.weights,
        template.joints * axis_scales,
        template.parents,
        rotations,
    )
    return Shape(template.subdivision @ cage, template.faces.copy())
