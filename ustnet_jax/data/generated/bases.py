"""The bases of chairs and tables, in metres.

Each builder takes a random generator and `corner`, the (3,) front corner at +x of the rectangle that the base
supports, and returns a mesh that stands on y = 0. Its sequence of random draws does not depend on `corner`,
so one seed gives the same design at every height.
"""

from collections.abc import Callable

import numpy as np

from ustnet_jax.data.generated.primitives import (
    PADDED,
    ROUND,
    add_mirror_image,
    build_superellipse,
    build_tube,
    build_upright_solid,
    choose_option,
    merge_shapes,
    translate_shape,
)
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.geometry.sweeps import SQUARE_SECTION, round_corners

BaseBuilder = Callable[[np.random.Generator, np.ndarray], Shape]
# Factors that reflect a point at the front and at +x.
FLIP_Z = np.array([1, 1, -1])
FLIP_X = np.array([-1, 1, 1])


def _build_four_legs(
    rng: np.random.Generator, top: np.ndarray, splay: np.ndarray, radius: float, section: np.ndarray
) -> Shape:
    """Build four legs and random stretchers. `splay` is a foot's offset from `top` per metre of height."""
    foot = top * [1, 0, 1] + splay * top[1]
    radii = [[radius], [radius * choose_option(rng, [1, 1, 0.75, 0.55])]]
    parts = [build_tube([top * reflection, foot * reflection], radii, section) for reflection in (1, FLIP_Z)]
    joint = foot + (top - foot) * rng.uniform(0.25, 0.55)
    side = [joint, joint * FLIP_Z]
    front = [joint, joint * FLIP_X]
    rear_joints = [joint * FLIP_Z, joint * FLIP_Z * FLIP_X]
    middle_joints = [joint * [1, 1, 0], joint * [-1, 1, 0]]
    stretcher_layouts = [([], [])] * 4 + [
        ([side], []),
        ([side], [middle_joints]),
        ([side], [front, rear_joints]),
    ]
    side_stretchers, cross_stretchers = choose_option(rng, stretcher_layouts)
    parts += [build_tube(ends, 0.55 * radius, section) for ends in side_stretchers]
    return merge_shapes(
        add_mirror_image(*parts), *(build_tube(ends, 0.55 * radius, section) for ends in cross_stretchers)
    )


def build_straight_legs(rng: np.random.Generator, corner: np.ndarray) -> Shape:
    """Build four vertical or nearly vertical legs at the corners."""
    radius = rng.uniform(0.013, 0.028)
    splay = np.array([0, 0, choose_option(rng, [0, 0, 0.08])])
    return _build_four_legs(
        rng,
        corner - [radius, 0, radius],
        splay,
        radius,
        choose_option(rng, [SQUARE_SECTION, SQUARE_SECTION, ROUND]),
    )


def build_splayed_legs(rng: np.random.Generator, corner: np.ndarray) -> Shape:
    """Build four round legs that slant outwards."""
    inset = rng.uniform(0.55, 0.92)
    splay = rng.uniform([0.03, 0, 0.08], [0.12, 0, 0.2]) + np.array([1, 0, 1]) * 0.4 * (0.92 - inset)
    return _build_four_legs(rng, corner * [inset, 1, inset], splay, rng.uniform(0.009, 0.02), ROUND)


def build_crossed_legs(rng: np.random.Generator, corner: np.ndarray) -> Shape:
    """Build an X frame at each side, with two braces between them."""
    top = corner * [0.92, 1, 0.85]
    foot = top * [1, 0, -rng.uniform(1.0, 1.4)]
    radius = rng.uniform(0.01, 0.02)
    section = choose_option(rng, [SQUARE_SECTION, ROUND])
    brace_end = foot + 0.15 * (top - foot)
    legs = add_mirror_image(
        *(build_tube([top * reflection, foot * reflection], radius, section) for reflection in (1, FLIP_Z))
    )
    return merge_shapes(
        legs,
        *(
            build_tube([brace_end * reflection, brace_end * reflection * FLIP_X], 0.7 * radius, section)
            for reflection in (1, FLIP_Z)
        ),
    )


def build_sled_base(rng: np.random.Generator, corner: np.ndarray) -> Shape:
    """Build a U-shaped runner at each side."""
    top = corner * [0.92, 1, 0.85]
    radius = rng.uniform(0.008, 0.016)
    foot = top * rng.uniform([1, 0, 1], [1.15, 0, 1.35]) + [0, radius, 0]
    runner = round_corners([top, foot, foot * FLIP_Z, top * FLIP_Z], rng.uniform(0.02, 0.06))
    return add_mirror_image(build_tube(runner, radius, choose_option(rng, [ROUND, SQUARE_SECTION])))


def build_cantilever_base(rng: np.random.Generator, corner: np.ndarray) -> Shape:
    """Build one bent tube that supports only the front."""
    top = corner * [0.95, 1, 0.92]
    radius = rng.uniform(0.01, 0.016)
    toe = top * [1, 0, rng.uniform(1.0, 1.2)] + [0, radius, 0]
    half_path = np.array([top, toe, toe * [1, 1, -rng.uniform(1.0, 1.25)]])
    return build_tube(round_corners([*half_path, *half_path[::-1] * FLIP_X], rng.uniform(0.04, 0.09)), radius)


def build_swivel_base(rng: np.random.Generator, corner: np.ndarray) -> Shape:
    """Build a column on four or five spokes, with or without wheels."""
    spoke_count = choose_option(rng, [4, 5, 5, 5])
    spoke_length = rng.uniform(1.1, 1.45) * min(corner[0], corner[2])
    wheel_height = choose_option(rng, [0.0, 0.05, 0.06])
    radius = rng.uniform(0.018, 0.03)
    hub_height = wheel_height + rng.uniform(0.03, 0.08)
    heights = [
        hub_height - 0.02,
        *(hub_height + (corner[1] - hub_height) * np.array([0.5, 0.52, 0.8, 0.82, 1])),
    ]
    parts = [build_upright_solid(ROUND * radius, heights, [1.2, 1.2, 0.8, 0.8, 2.5, 3.5])]
    for angle in (np.arange(spoke_count) + choose_option(rng, [0, 0.5])) * 2 * np.pi / spoke_count:
        end = spoke_length * np.array([np.sin(angle), 0, np.cos(angle)])
        parts.append(
            build_tube([[0, hub_height, 0], end + np.array([0, wheel_height + 0.012, 0])], [[0.02], [0.013]])
        )
        if wheel_height:
            parts.append(
                translate_shape(
                    build_upright_solid(
                        ROUND * 0.027, [0, wheel_height / 2, wheel_height + 0.012], [0.6, 1, 0.5]
                    ),
                    end,
                )
            )
    return merge_shapes(*parts)


def build_pedestal_base(rng: np.random.Generator, corner: np.ndarray) -> Shape:
    """Build one column on a round or square foot."""
    foot_radius = rng.uniform(0.85, 1.1) * min(corner[0], corner[2])
    stem_radius = rng.uniform(0.02, 0.045)
    heights = corner[1] * np.array([0, 0.03, rng.uniform(0.05, 0.15), 0.3, 0.85, 1])
    return build_upright_solid(
        build_superellipse(choose_option(rng, [2, 2, 12])),
        heights,
        [foot_radius, foot_radius, 1.6 * stem_radius, stem_radius, stem_radius, 3 * stem_radius],
    )


def build_side_panels(rng: np.random.Generator, corner: np.ndarray) -> Shape:
    """Build a solid panel at each side."""
    half_thickness = rng.uniform(0.01, 0.025)
    panel = build_upright_solid(
        SQUARE_SECTION * [half_thickness, corner[2]], [0, corner[1]], [choose_option(rng, [1, 1, 0.8]), 1]
    )
    return add_mirror_image(translate_shape(panel, [corner[0] * rng.uniform(0.85, 1) - half_thickness, 0, 0]))


def build_block_base(rng: np.random.Generator, corner: np.ndarray) -> Shape:
    """Build an upholstered block on short feet."""
    clearance = corner[1] * rng.uniform(0.08, 0.4)
    foot = build_upright_solid(SQUARE_SECTION * 0.025, [0, clearance + 0.01], [0.7, 1])
    feet = add_mirror_image(
        *(translate_shape(foot, corner * [0.8, 0, 0.8] * reflection) for reflection in (1, FLIP_Z))
    )
    return merge_shapes(feet, build_upright_solid(PADDED * corner[[0, 2]] * 1.08, [clearance, corner[1]]))


def build_rocking_base(rng: np.random.Generator, corner: np.ndarray) -> Shape:
    """Build four legs on two curved runners."""
    top = corner * [0.9, 1, 0.85]
    runner_x = top[0] * rng.uniform(1, 1.12)
    curvature = rng.uniform(0.35, 0.6)
    half_height = 0.016

    def locate_on_runner(z: np.ndarray) -> np.ndarray:
        return np.stack([np.full_like(z, runner_x), half_height + curvature * z**2, z], axis=-1)

    runner_path = locate_on_runner(corner[2] * np.linspace(-rng.uniform(1.8, 2.3), 1.5, 10))
    runner = build_tube(runner_path, [0.014, half_height], SQUARE_SECTION)
    front_foot, rear_foot = locate_on_runner(corner[2] * np.array([0.95, -0.95]))
    radii = [[rng.uniform(0.015, 0.022)], [0.012]]
    return add_mirror_image(
        runner, build_tube([top, front_foot], radii), build_tube([top * FLIP_Z, rear_foot], radii)
    )
