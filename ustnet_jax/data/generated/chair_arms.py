"""Styles of chair arm.

Each builder takes a random generator, the chair's dimensions and the arm's `height` above the seat. It
returns the arm at +x, which starts inside the seat.
"""

import numpy as np

from ustnet_jax.data.generated.chair_bodies import ChairDimensions
from ustnet_jax.data.generated.primitives import (
    PADDED,
    ROUND,
    build_cushion,
    build_prism,
    build_tube,
    choose_option,
    merge_shapes,
    round_polygon,
    sample_bezier_curve,
)
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.geometry.sweeps import SQUARE_SECTION, loft_sections, round_corners

CARVED_SECTION = round_polygon(SQUARE_SECTION, 0.6, points_per_corner=3)


def _locate_above_root(
    dimensions: ChairDimensions, root: np.ndarray, height: float, outset: float
) -> np.ndarray:
    """Return the point at the z of `root`, `height` above the seat and `outset` beyond its side."""
    return np.array([dimensions.half_width + outset, dimensions.seat_height + height, root[2]])


def _build_armrest(rng: np.random.Generator, rear: np.ndarray, front: np.ndarray) -> Shape:
    radii = rng.uniform([0.018, 0.009], [0.038, 0.018])
    return build_tube([rear, front], radii, choose_option(rng, [SQUARE_SECTION, PADDED]))


def _build_armrest_on_posts(
    rng: np.random.Generator, dimensions: ChairDimensions, height: float, post_count: int
) -> Shape:
    rear = dimensions.locate_on_back_edge(height)
    root = dimensions.locate_arm_root(rng.uniform(0.55, 1))
    front = _locate_above_root(dimensions, root, rear[1] - dimensions.seat_height, rng.uniform(-0.01, 0.03))
    parts = [_build_armrest(rng, rear, front + np.array([0, 0, rng.uniform(0.015, 0.05)]))]
    for fraction in np.arange(post_count) / post_count:
        ends = [root + fraction * (dimensions.locate_arm_root(-1) - root), front + fraction * (rear - front)]
        parts.append(
            build_tube(ends, dimensions.post_radius * (0.6 if fraction else 1), dimensions.post_section)
        )
    return merge_shapes(*parts)


def build_rail_arm(rng: np.random.Generator, dimensions: ChairDimensions, height: float) -> Shape:
    """Build an armrest from the back to one post."""
    return _build_armrest_on_posts(rng, dimensions, height, post_count=1)


def build_spindles_arm(rng: np.random.Generator, dimensions: ChairDimensions, height: float) -> Shape:
    """Build an armrest on three to five posts."""
    return _build_armrest_on_posts(rng, dimensions, height, post_count=int(rng.integers(3, 6)))


def build_bow_arm(rng: np.random.Generator, dimensions: ChairDimensions, height: float) -> Shape:
    """Build one bent tube from the seat's front to the back."""
    rear = dimensions.locate_on_back_edge(height)
    root = dimensions.locate_arm_root(rng.uniform(0.6, 1))
    drop = rng.uniform(0, 0.03)
    outset = rng.uniform(0.005, 0.04)
    front_bend = _locate_above_root(dimensions, root, rear[1] - dimensions.seat_height - drop, outset)
    rear_bend = np.array([front_bend[0], rear[1], rear[2] + 0.08])
    radii = [dimensions.post_radius * rng.uniform(1, 1.8), 0.8 * dimensions.post_radius]
    return build_tube(
        round_corners([root, front_bend, rear_bend, rear], rng.uniform(0.05, 0.16)),
        radii,
        dimensions.post_section,
    )


def build_loop_arm(rng: np.random.Generator, dimensions: ChairDimensions, height: float) -> Shape:
    """Build a hoop with both ends attached to the seat."""
    outset = rng.uniform(0.015, 0.05)
    root_offset = rng.uniform(0.15, 0.8)
    front = _locate_above_root(
        dimensions, dimensions.locate_arm_root(rng.uniform(0.65, 0.95)), height, outset
    )
    rear = _locate_above_root(
        dimensions, dimensions.locate_arm_root(-rng.uniform(0.65, 0.95)), height, outset
    )
    roots = [dimensions.locate_arm_root(sign * root_offset) for sign in (1, -1)]
    low_front, low_rear = (
        _locate_above_root(dimensions, root, -dimensions.seat_thickness / 2, outset) for root in roots
    )
    path = round_corners([low_front, front, rear, low_rear], rng.uniform(0.04, 0.1))
    hoop = build_tube(
        path, rng.uniform([0.012, 0.009], [0.028, 0.014]), choose_option(rng, [ROUND, SQUARE_SECTION])
    )
    return merge_shapes(
        hoop, build_tube([roots[0], low_front], 0.012), build_tube([roots[1], low_rear], 0.012)
    )


def build_tee_arm(rng: np.random.Generator, dimensions: ChairDimensions, height: float) -> Shape:
    """Build an office chair's arm: a pad on one post."""
    root = dimensions.locate_arm_root(rng.uniform(-0.3, 0.1))
    outset = rng.uniform(0.02, 0.055)
    top = _locate_above_root(dimensions, root, height, outset)
    path = round_corners([root, np.array([top[0], root[1], root[2]]), top], 0.04)
    post = build_tube(path, [0.011, rng.uniform(0.014, 0.028)], SQUARE_SECTION)
    rear_length, front_length = rng.uniform([0.07, 0.12], [0.13, 0.19])
    return merge_shapes(
        post, _build_armrest(rng, top - [0, 0, rear_length], top + np.array([0, 0, front_length]))
    )


def _build_solid_side(
    dimensions: ChairDimensions,
    height: float,
    front_height_fraction: float,
    half_thickness: float,
    bulge: float,
    section: np.ndarray,
) -> Shape:
    """Build a wall from the back to the seat's front, where `front_height_fraction` of its height remains."""
    fraction = np.linspace(0, 1, 8)[:, None]
    rear = dimensions.locate_on_back_edge(height)
    front = _locate_above_root(
        dimensions,
        dimensions.locate_arm_root(1),
        (rear[1] - dimensions.seat_height) * front_height_fraction,
        half_thickness / 2,
    )
    top = rear + (front - rear) * fraction ** np.array([0.5, 2.5, 1])
    bottom = (
        dimensions.locate_arm_root(-1)
        + (dimensions.locate_arm_root(1) - dimensions.locate_arm_root(-1)) * fraction
        - [0, dimensions.seat_thickness / 2, 0]
    )
    rings = bottom[:, None] + (top - bottom)[:, None] * (section[:, :1] + 1) / 2
    # Thickness grows outwards, which leaves the seat clear.
    rings[..., 0] += (section[:, 1] + 0.5) * half_thickness + bulge * np.sin(np.pi * fraction)
    return loft_sections(rings)


def build_panel_arm(rng: np.random.Generator, dimensions: ChairDimensions, height: float) -> Shape:
    """Build a thin solid side."""
    return _build_solid_side(
        dimensions, height, rng.uniform(0.85, 1), rng.uniform(0.008, 0.018), 0, SQUARE_SECTION
    )


def build_padded_arm(rng: np.random.Generator, dimensions: ChairDimensions, height: float) -> Shape:
    """Build a thick upholstered side."""
    return _build_solid_side(dimensions, height, rng.uniform(0.85, 1), rng.uniform(0.03, 0.06), 0, PADDED)


def build_tub_arm(rng: np.random.Generator, dimensions: ChairDimensions, height: float) -> Shape:
    """Build a continuation of the back that wraps round the seat and falls towards its front."""
    bulge = dimensions.half_width - dimensions.corner[0]
    return _build_solid_side(
        dimensions,
        1.4 * height,
        rng.uniform(0.3, 0.7),
        min(0.03, dimensions.back_thickness / 2),
        bulge,
        PADDED,
    )


def _locate_post_root(dimensions: ChairDimensions, forward: float) -> np.ndarray:
    """Return the point at which a post stands in the seat's side, clear of a loose cushion."""
    root = dimensions.locate_arm_root(forward)
    if dimensions.cushion_thickness:
        root[0] = dimensions.half_width - 0.002
    return root


def build_scroll_arm(rng: np.random.Generator, dimensions: ChairDimensions, height: float) -> Shape:
    """Build a carved arm: a curved armrest with a scroll and an optional pad, on an S-shaped post."""
    rear = dimensions.locate_on_back_edge(height + 0.035)
    root = _locate_post_root(dimensions, rng.uniform(0.55, 0.85))
    x = dimensions.half_width + rng.uniform(0.02, 0.04)
    y = rear[1] - 0.035
    front = np.array([x, y, root[2] + rng.uniform(0.01, 0.04)])
    length = front[2] - rear[2]
    control_points = [
        rear,
        [rear[0], y - 0.02, rear[2] + 0.25 * length],
        [x, y + 0.015, front[2] - 0.3 * length],
        front,
    ]
    path = sample_bezier_curve(control_points, 9)
    half_width = rng.uniform(0.02, 0.026)
    radii = np.linspace([0.013, 0.014], [half_width, 0.014], len(path))
    scroll_radius = rng.uniform(0.02, 0.026)
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    scroll_center = front[1:] + np.array([0.015 - scroll_radius, 0])
    scroll_outline = scroll_center + scroll_radius * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    scroll = build_prism(scroll_outline, "x", (x - half_width - 0.001, x + half_width + 0.001), 0.005, 1)
    post_top = path[-2]
    sweep = rng.uniform(0.02, 0.07)
    post_path = sample_bezier_curve(
        [
            root,
            [x - 0.01, dimensions.seat_height + 0.03, root[2] + 0.02],
            post_top - [0, 0.09, sweep],
            post_top,
        ],
        8,
    )
    post_radii = np.linspace([0.016, 0.023], [0.012, 0.013], len(post_path))
    parts = [
        build_tube(path, radii, CARVED_SECTION),
        scroll,
        build_tube(post_path, post_radii, CARVED_SECTION),
    ]
    if rng.random() < 0.5:
        pad_radii = np.array([0.45, 0.9, 1, 0.9, 0.45])[:, None] * [half_width + 0.005, 0.02]
        pad_path = [
            path[3],
            0.85 * path[3] + 0.15 * path[4],
            path[5],
            0.85 * path[7] + 0.15 * path[6],
            path[7],
        ]
        parts.append(build_tube(np.add(pad_path, [0, 0.012, 0]), pad_radii, CARVED_SECTION))
    return merge_shapes(*parts)


def build_paddle_arm(rng: np.random.Generator, dimensions: ChairDimensions, height: float) -> Shape:
    """Build a flat armrest that widens to a round tip, on one or two tapered posts that slant."""
    rear = dimensions.locate_on_back_edge(height)
    root = _locate_post_root(dimensions, rng.uniform(0.55, 0.85))
    x = max(dimensions.half_width, rear[0]) + 0.012
    front_z = root[2] + rng.uniform(0.07, 0.1)
    half_width = rng.uniform(0.028, 0.042)
    corners = [
        [rear[0] - 0.012, rear[2] - 0.012],
        [rear[0] + 0.028, rear[2] - 0.012],
        [x + half_width, front_z],
        [x - half_width, front_z],
    ]
    outline = round_polygon(corners, [0.014, 0.014, 0.04, 0.04])
    parts = [build_prism(outline, "y", (rear[1] - 0.011, rear[1] + 0.011), bevel=0.006, bevel_segments=2)]
    post_radii = [[0.018], [0.012]]
    parts.append(build_tube([root, [x, rear[1] - 0.002, front_z - 0.055]], post_radii, CARVED_SECTION))
    if rng.random() < 0.5:
        rear_top = [0.8 * (rear[0] + 0.008) + 0.2 * x, rear[1] - 0.002, 0.8 * rear[2] + 0.2 * front_z]
        parts.append(build_tube([_locate_post_root(dimensions, -0.45), rear_top], post_radii, CARVED_SECTION))
    return merge_shapes(*parts)


def build_band_arm(rng: np.random.Generator, dimensions: ChairDimensions, height: float) -> Shape:
    """Build a wide strip of bent plywood, which arches from the seat's front to its rear."""
    half_width = rng.uniform(0.022, 0.034)
    x = dimensions.half_width + half_width - 0.018
    bottom = dimensions.corner[1] - 0.25 * dimensions.seat_thickness
    top = dimensions.seat_height + height
    depth = dimensions.corner[2]
    corners = [
        [x, bottom, 0.7 * depth],
        [x, top, rng.uniform(0.8, 1.05) * depth],
        [x, top - rng.uniform(0, 0.04), -rng.uniform(0.7, 1) * depth],
        [x, bottom, -0.7 * depth],
    ]
    path = round_corners(corners, rng.uniform(0.07, 0.15, 2), points_per_corner=7)
    return build_tube(path, [half_width, 0.01], CARVED_SECTION)


def build_office_arm(rng: np.random.Generator, dimensions: ChairDimensions, height: float) -> Shape:
    """Build an adjustable arm: a bracket from below the seat, a sleeve around it, and a rounded pad."""
    root = dimensions.locate_arm_root(rng.uniform(-0.25, 0))
    x = dimensions.half_width + rng.uniform(0.03, 0.05)
    top = np.array([x, dimensions.seat_height + height - 0.012, root[2] + rng.uniform(0, 0.04)])
    bend = np.array([x, root[1] - 0.2 * dimensions.seat_thickness, root[2]])
    half_depth = rng.uniform(0.018, 0.028)
    bracket_path = round_corners([[0.85 * root[0], *bend[1:]], bend, top], 0.045, points_per_corner=5)
    bracket = build_tube(bracket_path, [0.008, half_depth], CARVED_SECTION)
    sleeve_bottom = top + rng.uniform(0.45, 0.6) * (bend - top)
    sleeve = build_tube([sleeve_bottom, top], [0.016, half_depth + 0.007], CARVED_SECTION)
    half_width = rng.uniform(0.032, 0.048)
    rear_length, front_length = rng.uniform([0.08, 0.13], [0.12, 0.18])
    pad = build_cushion(
        top - [half_width, 0.008, rear_length],
        top + np.array([half_width, 0.022, front_length]),
        0.013,
        0.003,
    )
    return merge_shapes(bracket, sleeve, pad)
