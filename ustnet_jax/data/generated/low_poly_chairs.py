"""The parts of thick, low-polygon game props, in metres. `chair_families` combines them."""

import dataclasses

import numpy as np

from ustnet_jax.data.generated.bases import FLIP_Z
from ustnet_jax.data.generated.chair_bodies import ChairDimensions, recline_back
from ustnet_jax.data.generated.primitives import (
    add_mirror_image,
    build_box,
    build_prism,
    choose_option,
    merge_shapes,
    round_polygon,
)
from ustnet_jax.geometry.shape import Shape

OVERLAP = 0.01  # The depth by which a part penetrates the one that supports it.


def build_box_seat(dimensions: ChairDimensions) -> Shape:
    """Build a box, with a chamfered cushion if `dimensions.cushion_thickness` is positive."""
    half_size = np.array([dimensions.half_width, 0, dimensions.half_depth])
    top = np.array([0, dimensions.seat_height, 0])
    frame = build_box([0, dimensions.seat_bottom, 0] - half_size, top + half_size)
    if not dimensions.cushion_thickness:
        return frame
    half_size -= [dimensions.ledge_width + 0.003, 0, 0.006]
    low = top - half_size - [0, 2 * OVERLAP, 0]
    high = top + half_size + [0, dimensions.cushion_thickness, 0]
    return merge_shapes(frame, build_box(low, high, chamfer=0.3 * dimensions.cushion_thickness))


def build_chamfered_seat(dimensions: ChairDimensions) -> Shape:
    """Build one box with chamfered edges."""
    low = [-dimensions.half_width, dimensions.seat_bottom, -dimensions.half_depth]
    high = [dimensions.half_width, dimensions.seat_height, dimensions.half_depth]
    return build_box(low, high, chamfer=0.15 * dimensions.seat_thickness)


def build_block_legs(rng: np.random.Generator, corner: np.ndarray) -> Shape:
    """Build four very thick legs, which may slant outwards."""
    half_width = rng.uniform(0.04, 0.06)
    splay = choose_option(rng, [0, 0.15])
    leg = build_box([-half_width, 0, -half_width], [half_width, corner[1], half_width])
    offsets = (corner - half_width - rng.uniform(0, 0.03) - splay * leg.vertices[:, [1]]) * [1, 0, 1]
    return add_mirror_image(
        *(Shape(leg.vertices + offsets * reflection, leg.faces) for reflection in (1, FLIP_Z))
    )


def build_box_legs(rng: np.random.Generator, corner: np.ndarray) -> Shape:
    """Build four thick square legs, which may taper, and may have a stretcher at each side."""
    half_width = rng.uniform(0.022, 0.04)
    taper = choose_option(rng, [1, 1, 0.65])
    leg = build_box([-half_width, 0, -half_width], [half_width, corner[1], half_width])
    scales = np.where(leg.vertices[:, [1]] > 0, 1, [taper, 1, taper])
    position = (corner - half_width) * [1, 0, 1]
    parts = [Shape(leg.vertices * scales + position * reflection, leg.faces) for reflection in (1, FLIP_Z)]
    if corner[1] > 0.3 and rng.random() < 0.3:
        x, _, z = position
        parts.append(build_box([x - 0.012, 0.14, -z], [x + 0.012, 0.19, z]))
    return add_mirror_image(*parts)


def build_slab_back(rng: np.random.Generator, dimensions: ChairDimensions) -> Shape:
    """Build one slab, whose top corners may be cut."""
    x = dimensions.half_width + 0.002
    bottom = dimensions.seat_bottom + 0.002
    top = dimensions.seat_height + dimensions.back_height
    cut = choose_option(rng, [0.02, 0.04, 0.1])
    half_outline = np.array([[x, bottom], [x, top - cut], [x - cut, top]])
    outline = np.concatenate([half_outline, half_outline[::-1] * [-1, 1]])
    half_thickness = dimensions.back_thickness / 2
    chamfer = choose_option(rng, [0, min(0.02, 0.4 * half_thickness)])
    slab = build_prism(outline, "z", (-half_thickness, half_thickness), chamfer, bevel_segments=1)
    return recline_back(slab, dimensions)


def build_plank_back(rng: np.random.Generator, dimensions: ChairDimensions) -> Shape:
    """Build two posts and a top rail, above horizontal or vertical planks."""
    x = dimensions.half_width - 0.004
    seat = dimensions.seat_height
    top = seat + dimensions.back_height
    half_thickness = dimensions.back_thickness / 2
    post = build_box(
        [x - min(2 * half_thickness, 0.1), dimensions.seat_bottom + 0.002, -half_thickness],
        [x, top, half_thickness],
    )
    rail_height = rng.uniform(0.08, 0.16)
    rail_top = top + choose_option(rng, [-0.025, 0.015])
    rail_depth = half_thickness * (0.6 if rail_top < top else 1.15)
    rail_x = x - OVERLAP if rail_top < top else x + 0.015
    parts = [
        add_mirror_image(post),
        build_box([-rail_x, rail_top - rail_height, -rail_depth], [rail_x, rail_top, rail_depth]),
    ]
    depth = 0.5 * half_thickness
    if rng.random() < 0.5:
        y = (seat + rail_top - rail_height) / 2
        parts.append(build_box([-x + OVERLAP, y - 0.035, -depth], [x - OVERLAP, y + 0.045, depth]))
    else:
        for center in np.linspace(-x, x, rng.integers(4, 6))[1:-1]:
            parts.append(
                build_box(
                    [center - 0.025, seat - 2 * OVERLAP, -depth], [center + 0.025, rail_top - OVERLAP, depth]
                )
            )
    return recline_back(merge_shapes(*parts), dimensions)


def build_narrow_back(rng: np.random.Generator, dimensions: ChairDimensions) -> Shape:
    """Build a slab or a plank back that is narrower than the seat, and stands inside its rear edge."""
    narrow_dimensions = dataclasses.replace(
        dimensions,
        half_width=dimensions.half_width * rng.uniform(0.68, 0.9),
        half_depth=dimensions.half_depth - 0.5 * dimensions.back_thickness,
    )
    return choose_option(rng, [build_slab_back, build_plank_back, build_plank_back])(rng, narrow_dimensions)


def build_arch_arm(rng: np.random.Generator, dimensions: ChairDimensions, height: float) -> Shape:
    """Build an inverted U with cut corners, which stands on the seat and does not need the back."""
    thickness = rng.uniform(0.05, 0.07)
    top = dimensions.seat_height + height
    bottom = dimensions.seat_height - 3 * OVERLAP
    half_length = dimensions.half_depth * rng.uniform(0.62, 0.72)
    cut = rng.uniform(0.025, 0.05)
    front_half = np.array(
        [
            [top, half_length - cut],
            [top - cut, half_length],
            [bottom, half_length],
            [bottom, half_length - thickness],
            [top - thickness, half_length - thickness],
        ]
    )
    outline = np.concatenate([front_half, front_half[::-1] * [1, -1]])
    outline[:, 1] += dimensions.half_depth - half_length - 0.035
    outer_x = dimensions.half_width - 0.012
    return build_prism(outline, "x", (outer_x - thickness, outer_x))


def build_bracket_arm(rng: np.random.Generator, dimensions: ChairDimensions, height: float) -> Shape:
    """Build one L-shaped bar with a cut corner, from the back to the seat's front."""
    _, top, rear = dimensions.locate_on_back_edge(height)
    thickness = rng.uniform(0.035, 0.055)
    front = dimensions.half_depth - rng.uniform(0.01, 0.07)
    bottom = dimensions.seat_height - 2 * OVERLAP
    cut = rng.uniform(0.02, 0.06)
    outline = [
        [top, rear],
        [top, front - cut],
        [top - cut, front],
        [bottom, front],
        [bottom, front - thickness],
        [top - thickness - cut / 2, front - thickness],
        [top - thickness, front - thickness - cut / 2],
        [top - thickness, rear],
    ]
    outer_x = dimensions.half_width - 0.006
    return build_prism(outline, "x", (outer_x - thickness, outer_x))


def build_plank_arm(rng: np.random.Generator, dimensions: ChairDimensions, height: float) -> Shape:
    """Build a wide plank on one or two square posts."""
    _, top, rear = dimensions.locate_on_back_edge(height)
    post_width = rng.uniform(0.035, 0.055)
    outer_x = dimensions.half_width - 0.006
    inner_x = outer_x - post_width
    front = dimensions.half_depth - rng.uniform(0.01, 0.04)
    overhang = rng.uniform(0.008, 0.02)
    thickness = rng.uniform(0.028, 0.045)
    parts = [
        build_box([inner_x - overhang, top - thickness, rear], [outer_x + overhang, top, front + overhang])
    ]
    for z in choose_option(rng, [[front], [front], [front, post_width / 2]]):
        low = [inner_x, dimensions.seat_height - 2 * OVERLAP, z - post_width]
        parts.append(build_box(low, [outer_x, top - OVERLAP, z]))
    return merge_shapes(*parts)


def build_block_arm(rng: np.random.Generator, dimensions: ChairDimensions, height: float) -> Shape:
    """Build a thick chamfered block, on the seat's ledge if it has one, and otherwise against its side."""
    top = dimensions.seat_height + min(0.9 * height, 0.8 * dimensions.back_height)
    inner_x = dimensions.half_width - OVERLAP
    outer_x = inner_x + rng.uniform(0.1, 0.2)
    bottom = dimensions.seat_bottom + 0.001
    rear = -dimensions.corner[2] - 0.4 * dimensions.back_thickness
    front = dimensions.half_depth + 0.01
    if dimensions.ledge_width:
        outer_x = dimensions.half_width - 0.001
        inner_x = outer_x - dimensions.ledge_width
        bottom = dimensions.seat_height - 0.04
        front = dimensions.half_depth - 0.001
    chamfer = rng.uniform(0.15, 0.3) * (outer_x - inner_x)
    corners = [[inner_x, bottom], [outer_x, bottom], [outer_x, top], [inner_x, top]]
    outline = [*corners[:2], *round_polygon(corners, chamfer, points_per_corner=2)[4:]]
    return build_prism(outline, "z", (rear, front), choose_option(rng, [0, 0.6 * chamfer]), bevel_segments=1)
