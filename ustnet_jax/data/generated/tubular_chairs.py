"""The parts of chairs of bent steel tube or bent wood, in metres. `chair_families` combines them."""

import numpy as np

from ustnet_jax.data.generated.bases import FLIP_X, FLIP_Z
from ustnet_jax.data.generated.chair_bodies import ChairDimensions, build_back_panel
from ustnet_jax.data.generated.primitives import (
    add_mirror_image,
    build_cushion,
    build_tube,
    choose_option,
    merge_shapes,
    sample_bezier_curve,
)
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.geometry.sweeps import round_corners

TUBE_RADIUS = 0.0125
BEND_POINT_COUNT = 5


def _build_bent_tube(polyline: list[np.ndarray], bend_radius: float, radius: float = TUBE_RADIUS) -> Shape:
    return build_tube(round_corners(polyline, bend_radius, BEND_POINT_COUNT), radius)


def build_sling_seat(dimensions: ChairDimensions) -> Shape:
    """Build a thin pad that spans the two side rails of a tubular frame."""
    x, _, z = dimensions.corner
    return build_cushion(
        [-x + 0.002, dimensions.seat_bottom, -z + 0.005],
        [x - 0.002, dimensions.seat_height, z],
        radius=0.35 * dimensions.seat_thickness,
        crown=0.006,
    )


def build_cantilever_frame(rng: np.random.Generator, corner: np.ndarray) -> Shape:
    """Build one tube that runs forwards along the seat, down to the floor, and round its rear."""
    toe = corner * [1, 0, rng.uniform(1.0, 1.15)] + [0, TUBE_RADIUS, 0]
    heel = toe * [1, 1, -rng.uniform(0.95, 1.2)]
    half_path = [corner * [1, 1, -0.65], corner * [1, 1, 1.08], toe, heel]
    return _build_bent_tube(
        half_path + [point * FLIP_X for point in half_path[::-1]], rng.uniform(0.05, 0.09)
    )


def build_stacking_frame(rng: np.random.Generator, corner: np.ndarray) -> Shape:
    """Build an inverted U at each side, whose ends are the legs."""
    top = corner * [1, 1, 0.9]
    foot = corner * [rng.uniform(1.0, 1.12), 0, rng.uniform(1.0, 1.25)]
    return add_mirror_image(
        _build_bent_tube([foot, top, top * FLIP_Z, foot * FLIP_Z], rng.uniform(0.04, 0.08))
    )


def build_bentwood_legs(rng: np.random.Generator, corner: np.ndarray) -> Shape:
    """Build four legs that curve outwards, braced by a ring."""
    top = corner * [0.9, 1, 0.9]
    foot = top * [1, 0, 1] * rng.uniform(1.2, 1.4)
    path = sample_bezier_curve([top, top * [1, 0.35, 1], foot], 6)
    radii = np.linspace(0.017, 0.011, len(path))[:, None]
    legs = add_mirror_image(build_tube(path, radii), build_tube(path * FLIP_Z, radii))
    angles = np.linspace(0.25, 2.26, 17) * np.pi
    x, y, z = path[2]
    ring_scale = 0.95 * np.sqrt(2)
    ring = np.stack(
        [ring_scale * x * np.cos(angles), np.full(17, y), ring_scale * z * np.sin(angles)], axis=1
    )
    return merge_shapes(legs, build_tube(ring, 0.009))


def build_tube_frame_back(rng: np.random.Generator, dimensions: ChairDimensions) -> Shape:
    """Build a panel between two tubes that rise from the seat's rails, and may join in a hoop."""
    half_path = [dimensions.corner * [1, 1, -0.5], *dimensions.locate_on_back(1, [0, 1])]
    bend_radius = rng.uniform(0.05, 0.1)
    radius = 1.02 * TUBE_RADIUS  # Unlike that of the base, so that no faces of the two coincide.
    bottom = rng.uniform(0.3, 0.62)
    if rng.random() < 0.5:
        posts = add_mirror_image(_build_bent_tube(half_path, bend_radius, radius))
        return merge_shapes(posts, build_back_panel(dimensions, bottom, 0.98))
    hoop = _build_bent_tube(half_path + [point * FLIP_X for point in half_path[::-1]], bend_radius, radius)
    return merge_shapes(hoop, build_back_panel(dimensions, bottom - 0.1, 0.82))


def build_bentwood_back(rng: np.random.Generator, dimensions: ChairDimensions) -> Shape:
    """Build a hoop around a second hoop or a fan of rods."""

    def build_hoop(half_span: float, top: float, radius: float) -> Shape:
        angles = np.linspace(0, np.pi, 11)
        shoulder = 0.66 * top
        x_coordinates = half_span * np.r_[1, 1, np.cos(angles), -1, -1]
        up = np.r_[0, shoulder / 2, shoulder + (top - shoulder) * np.sin(angles), shoulder / 2, 0]
        return build_tube(dimensions.locate_on_back(x_coordinates, up), radius)

    outer_hoop = build_hoop(1, 1, dimensions.post_radius)
    if rng.random() < 0.6:
        inner_hoop = build_hoop(rng.uniform(0.4, 0.6), choose_option(rng, [0.75, 0.96]), 0.009)
        return merge_shapes(outer_hoop, inner_hoop)
    rods = [
        build_tube(
            dimensions.locate_on_back(
                [0.7 * x_coordinates, x_coordinates], [0, 0.66 + 0.34 * np.sqrt(1 - x_coordinates**2)]
            ),
            0.007,
        )
        for x_coordinates in np.linspace(-0.65, 0.65, rng.integers(4, 7))
    ]
    return merge_shapes(outer_hoop, *rods)


def _build_arm_pad(rng: np.random.Generator, rear: np.ndarray, front: np.ndarray) -> Shape:
    """Build a pad that encloses the top of a horizontal tube from `rear` to `front`."""
    half_width = rng.uniform(0.02, 0.03)
    low = rear + np.array([-half_width, -0.004, 0])
    high = front + np.array([half_width, 0.024, 0])
    return build_cushion(low, high, radius=0.011, crown=0.002)


def build_cantilever_arm(rng: np.random.Generator, dimensions: ChairDimensions, height: float) -> Shape:
    """Build a tube that leaves the seat's side, rises at its front, and runs back to the back, with a pad."""
    rear = dimensions.locate_on_back_edge(height)
    root = dimensions.locate_arm_root(rng.uniform(-0.3, 0.3))
    x = dimensions.corner[0] + 2.2 * TUBE_RADIUS
    front_z = dimensions.corner[2] * rng.uniform(0.75, 0.95)
    low_front = np.array([x, root[1], front_z + 0.02])
    high_front = np.array([x, rear[1], front_z])
    high_rear = np.array([x, rear[1], rear[2] + 0.05])
    low_rear = np.array([x, root[1], root[2]])
    bend_radius = rng.uniform(0.05, 0.08)
    polyline = [root * [0.9, 1, 1], low_rear, low_front, high_front, high_rear, rear]
    parts = [_build_bent_tube(polyline, bend_radius)]
    if rng.random() < 0.7:
        parts.append(
            _build_arm_pad(rng, high_rear + np.array([0, 0, 0.06]), high_front - [0, 0, bend_radius])
        )
    return merge_shapes(*parts)


def build_ring_arm(rng: np.random.Generator, dimensions: ChairDimensions, height: float) -> Shape:
    """Build a closed loop of tube or of flat band, which two spacers hold beside the seat."""
    half_width = choose_option(rng, [TUBE_RADIUS, 0.024])
    x = dimensions.half_width + half_width + 0.004
    bottom = dimensions.corner[1]
    top = dimensions.seat_height + height
    depth = dimensions.corner[2]
    slant = rng.uniform(0, 0.35)
    corners = [
        [x, bottom, 0],
        [x, bottom, (0.9 - slant) * depth],
        [x, top, 0.9 * depth],
        [x, top, -0.85 * depth],
        [x, bottom, -0.7 * depth],
        [x, bottom, 0.004],
    ]
    path = round_corners(corners, rng.uniform(0.06, 0.1), BEND_POINT_COUNT)
    parts = [build_tube(path, [half_width, 0.011])]
    for forward in (0.25, -0.35):
        root = dimensions.locate_arm_root(forward)
        parts.append(build_tube([root, [x, bottom, root[2]]], 0.008))
    if half_width == TUBE_RADIUS:
        parts.append(_build_arm_pad(rng, np.array([x, top, -0.45 * depth]), np.array([x, top, 0.5 * depth])))
    return merge_shapes(*parts)


def build_bentwood_arm(rng: np.random.Generator, dimensions: ChairDimensions, height: float) -> Shape:
    """Build one smooth curve that leaves the back, bows outwards and forwards, and returns to the seat."""
    rear = dimensions.locate_on_back_edge(height + 0.03)
    root = dimensions.locate_arm_root(rng.uniform(0.3, 0.8))
    x = dimensions.half_width + rng.uniform(0.04, 0.07)
    front_z = dimensions.half_depth * rng.uniform(0.9, 1.25)
    control_points = [
        rear,
        [x, rear[1] - 0.05, rear[2] + 0.12],
        [x, rear[1], front_z],
        [x, rear[1] + 0.02, front_z],
        [x, root[1] + 0.03, root[2] + 0.05],
        [x - 0.01, root[1], root[2]],
        root,
    ]
    return build_tube(sample_bezier_curve(control_points, 18), 0.9 * dimensions.post_radius)
