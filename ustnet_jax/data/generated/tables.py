"""Tables, in metres. A short and a tall table of one seed differ only in the height of their base."""

import numpy as np

from ustnet_jax.data.generated import bases
from ustnet_jax.data.generated.primitives import (
    build_superellipse,
    build_upright_solid,
    choose_option,
    merge_shapes,
)
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.geometry.sweeps import SQUARE_SECTION

HEIGHT_PER_DIAGONAL = {"short": (0.2, 0.33), "tall": (0.55, 0.8)}
BASES = (bases.build_straight_legs,) * 5 + (
    bases.build_splayed_legs,
    bases.build_crossed_legs,
    bases.build_pedestal_base,
    bases.build_pedestal_base,
    bases.build_side_panels,
    bases.build_sled_base,
)


def generate_table(seed: int, domain: str) -> Shape:
    """Generate the table of `seed`, in the domain "short" or "tall"."""
    rng = np.random.default_rng(seed)
    half_size = rng.uniform(0.28, 0.36) * np.array([choose_option(rng, [1, rng.uniform(1.2, 2)]), 1])
    height = rng.uniform(*HEIGHT_PER_DIAGONAL[domain]) * 2 * np.linalg.norm(half_size)
    outline, frame_fraction = choose_option(
        rng,
        [
            (SQUARE_SECTION, 1),
            (SQUARE_SECTION, 1),
            (build_superellipse(8), 0.9),
            (build_superellipse(2), 0.7),
        ],
    )
    thickness = rng.uniform(0.025, 0.055)
    frame_half_size = half_size * frame_fraction * rng.uniform(0.82, 0.98)
    corner = np.array([frame_half_size[0], height - thickness / 2, frame_half_size[1]])
    build_base = choose_option(rng, BASES)
    parts = [build_upright_solid(outline * half_size, [height - thickness, height]), build_base(rng, corner)]
    if build_base is bases.build_straight_legs and rng.random() < 0.5:
        apron_height = rng.uniform(0.04, 0.08)
        parts.append(
            build_upright_solid(
                SQUARE_SECTION * frame_half_size * 0.98, [corner[1] - apron_height, corner[1]]
            )
        )
    if build_base in (bases.build_straight_legs, bases.build_side_panels) and rng.random() < 0.25:
        shelf_height = height * rng.uniform(0.2, 0.45)
        parts.append(
            build_upright_solid(SQUARE_SECTION * frame_half_size * 0.97, [shelf_height, shelf_height + 0.02])
        )
    return merge_shapes(*parts)
