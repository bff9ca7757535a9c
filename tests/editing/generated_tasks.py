"""Paired collections that are not furniture, in metres, for tests that the editor serves any category.

A mesh with the part is the mesh of the same seed without it, followed by the part's named faces.
"""

import numpy as np

from ustnet_jax.data.generated import Collection
from ustnet_jax.data.generated.primitives import (
    ROUND,
    add_mirror_image,
    add_named_part,
    build_box,
    build_prism,
    build_superellipse,
    build_tube,
    build_upright_solid,
    choose_option,
    merge_shapes,
    round_polygon,
    translate_shape,
)
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.geometry.sweeps import SQUARE_SECTION, connect_rings, round_corners, triangulate_quads

CIRCLE = build_superellipse(2, sides=12)
FINE_CIRCLE = build_superellipse(2, sides=20)

# The cabin's rear bottom, rear top, front top and front bottom, as fractions of the half length, and then
# the minimum and maximum height of the cabin.
CAR_STYLES = {
    "estate": ((-0.97, -0.85, 0.15, 0.45), (0.45, 0.55)),
    "hatchback": ((-0.95, -0.62, 0.15, 0.52), (0.48, 0.6)),
    "off_road": ((-0.97, -0.93, 0.25, 0.38), (0.58, 0.72)),
    "pickup": ((-0.27, -0.24, 0.28, 0.5), (0.52, 0.65)),
    "saloon": ((-0.7, -0.42, 0.15, 0.46), (0.42, 0.52)),
    "van": ((-0.98, -0.95, 0.52, 0.78), (0.75, 1.0)),
}
# The relative radii of a lamp's foot, and of its shade, from bottom to top.
LAMP_FOOT_PROFILES = (
    (1, 0.95, 0.15, 0.12, 0.12, 0.12),
    (0.6, 0.55, 0.95, 1, 0.5, 0.2),
    (0.7, 0.7, 0.7, 0.7, 0.7, 0.68),
    (1, 0.9, 0.25, 0.5, 0.2, 0.3),
)
SHADE_PROFILES = ((1, 1, 1, 1), (1, 0.85, 0.7, 0.55), (1, 0.7, 0.52, 0.45), (1, 0.94, 0.74, 0.3))
# The (height, radius) of each ring of a hat, in radii of the head.
HAT_PROFILES = {
    "beanie": ((0, 1.0), (0.3, 1.02), (0.7, 0.8), (1.0, 0.35), (1.05, 0.12), (1.2, 0.25), (1.4, 0.12)),
    "bowler": ((0, 1.35), (0.08, 1.35), (0.1, 0.95), (0.6, 0.9), (0.9, 0.65), (1.05, 0.25)),
    "cap": ((0, 0.98), (0.35, 0.95), (0.65, 0.7), (0.8, 0.25)),
    "pointed": ((0, 1.6), (0.07, 1.6), (0.12, 0.95), (1.0, 0.48), (2.2, 0.04)),
    "sun": ((0, 2.0), (0.06, 2.0), (0.2, 0.95), (0.8, 0.82), (0.9, 0.6)),
    "top": ((0, 1.45), (0.09, 1.45), (0.1, 0.92), (1.6, 1.0)),
}


def build_ellipsoid(center, radii):
    """Build an ellipsoid of 168 triangles. `radii` broadcasts to (3,)."""
    angles = np.linspace(-1.3, 1.3, 7)
    sphere = build_upright_solid(CIRCLE, np.sin(angles), np.cos(angles))
    return Shape(sphere.vertices * radii + center, sphere.faces)


def generate_car(seed, domain):
    """Generate the car of `seed`, in the domain "plain" or "rack"."""
    rng = np.random.default_rng(seed)
    cabin_fractions, cabin_height_range = CAR_STYLES[choose_option(rng, list(CAR_STYLES))]
    half_length = rng.uniform(1.75, 2.5)
    half_width = rng.uniform(0.8, 0.98)
    wheel_radius = rng.uniform(0.28, 0.42)
    sill_y = 0.7 * wheel_radius
    belt_y = 2 * wheel_radius + rng.uniform(0.15, 0.3)
    roof_y = belt_y + rng.uniform(*cabin_height_range)
    cabin_z = half_length * np.array(cabin_fractions)

    body_corners = [
        [sill_y, -half_length],
        [belt_y, -half_length],
        [belt_y, cabin_z[3]],
        [belt_y - rng.uniform(0.05, 0.22), half_length],
        [sill_y, half_length],
    ]
    body_outline = round_polygon(body_corners, rng.uniform(0.1, 0.25), points_per_corner=3)
    body = build_prism(body_outline, "x", (-half_width, half_width), bevel=0.05, bevel_segments=2)

    cabin_corners = np.stack([[belt_y - 0.12, roof_y, roof_y, belt_y - 0.12], cabin_z], axis=1)
    cabin = build_prism(round_polygon(cabin_corners, 0.12, 3), "x", (-1, 1), bevel=0.05, bevel_segments=2)
    roof_half_width = half_width * rng.uniform(0.72, 0.9)
    cabin.vertices[:, 0] *= np.interp(
        cabin.vertices[:, 1], [belt_y - 0.12, roof_y], [0.96 * half_width, roof_half_width]
    )

    side_parts = [
        build_prism(
            wheel_radius * (FINE_CIRCLE + np.array([1, 0])) + [0, z],
            "x",
            (half_width - 0.2, half_width + 0.04),
        )
        for z in half_length * rng.uniform(0.55, 0.66, 2) * [1, -1]
    ]
    mirror_z = cabin_z[3] - 0.3
    side_parts.append(
        build_box(
            [0.8 * half_width, belt_y - 0.02, mirror_z], [half_width + 0.15, belt_y + 0.1, mirror_z + 0.07]
        )
    )
    car = merge_shapes(body, cabin, add_mirror_image(*side_parts))
    rack = None
    if domain == "rack":
        rack = build_roof_rack(rng, roof_half_width - 0.12, roof_y, cabin_z[1] + 0.16, cabin_z[2] - 0.16)
    return add_named_part(car, rack, "rack")


def build_roof_rack(rng, x, roof_y, rear_z, front_z):
    """Build two rails at `x` and `-x` from `rear_z` to `front_z`, with crossbars and maybe a basket."""
    radius = rng.uniform(0.022, 0.035)
    section = choose_option(rng, [ROUND, SQUARE_SECTION])
    y = roof_y + rng.uniform(0.12, 0.2)
    rail_path = [[x, roof_y - 0.03, rear_z], [x, y, rear_z], [x, y, front_z], [x, roof_y - 0.03, front_z]]
    side_parts = [build_tube(round_corners(rail_path, 0.06, 3), radius, section)]
    crossbar_z = np.linspace(rear_z + 0.1, front_z - 0.1, rng.integers(2, 7))
    crossbar_x = x + choose_option(rng, [0, 0.1])
    parts = [build_tube([[-crossbar_x, y, z], [crossbar_x, y, z]], 0.9 * radius, section) for z in crossbar_z]
    if rng.random() < 0.5:
        top_y = y + rng.uniform(0.12, 0.2)
        first_z, last_z = crossbar_z[[0, -1]]
        side_parts.append(build_tube([[x, top_y, first_z], [x, top_y, last_z]], 0.8 * radius, section))
        side_parts += [build_tube([[x, y, z], [x, top_y, z]], 0.7 * radius, section) for z in crossbar_z]
        parts += [
            build_tube([[-x, top_y, z], [x, top_y, z]], 0.75 * radius, section) for z in (first_z, last_z)
        ]
    return merge_shapes(add_mirror_image(*side_parts), *parts)


def generate_lamp(seed, domain):
    """Generate the lamp of `seed`, in the domain "bare" or "shaded"."""
    rng = np.random.default_rng(seed)
    foot_height = rng.uniform(0.18, 0.36)
    foot_radius = rng.uniform(0.07, 0.13)
    socket_y = foot_height + choose_option(rng, [0.05, 0.08, 0.15, 0.4])
    if rng.random() < 0.2:
        angles = np.radians([0, 120, 240])
        ends = 1.3 * foot_radius * np.stack([np.sin(angles), np.zeros(3), np.cos(angles)], axis=1)
        foot = merge_shapes(*(build_tube([end, [0, foot_height, 0]], 0.01) for end in ends))
    else:
        foot = build_upright_solid(
            foot_radius * choose_option(rng, [FINE_CIRCLE, FINE_CIRCLE, 0.8 * SQUARE_SECTION]),
            foot_height * np.array([0, 0.08, 0.25, 0.5, 0.8, 1]),
            choose_option(rng, LAMP_FOOT_PROFILES),
        )
    stem_heights = [foot_height - 0.02, socket_y - 0.005, socket_y, socket_y + 0.05]
    stem = build_upright_solid(CIRCLE, stem_heights, [0.008, 0.008, 0.018, 0.018])
    bulb_radius = rng.uniform(0.026, 0.036)
    bulb = build_ellipsoid([0, socket_y + 0.04 + bulb_radius, 0], bulb_radius * np.array([1, 1.25, 1]))
    shade = build_shade(rng, socket_y + 0.015) if domain == "shaded" else None
    return add_named_part(merge_shapes(foot, stem, bulb), shade, "shade")


def build_shade(rng, spoke_y):
    """Build a thin wall that is open at both ends, on four spokes that meet the socket at `spoke_y`."""
    outline = choose_option(rng, [FINE_CIRCLE, FINE_CIRCLE, build_superellipse(8, sides=16)])
    radii = rng.uniform(0.12, 0.21) * np.array(choose_option(rng, SHADE_PROFILES))
    heights = spoke_y - 0.01 + np.linspace(0, rng.uniform(0.15, 0.25), len(radii))
    loops = outline * np.r_[radii, radii[::-1] - 0.005][:, None, None]
    vertices = np.insert(loops, 1, np.r_[heights, heights[::-1]][:, None], axis=2).reshape(-1, 3)
    rings = np.arange(len(vertices)).reshape(len(loops), -1)
    faces = triangulate_quads(connect_rings(np.concatenate([rings, rings[:1]])))
    spoke_length = np.interp(spoke_y, heights, radii) - 0.003
    spoke_ends = spoke_length * np.array([[1, 0, 0], [0, 0, 1]])
    spokes = [
        translate_shape(build_tube([-end, end], 0.003, SQUARE_SECTION), [0, spoke_y, 0]) for end in spoke_ends
    ]
    return merge_shapes(Shape(vertices, faces[:, ::-1]), *spokes)


def generate_figure(seed, domain):
    """Generate the standing toy figure of `seed`, in the domain "bareheaded" or "hatted"."""
    rng = np.random.default_rng(seed)
    hip_y = rng.uniform(0.25, 0.6)
    shoulder_y = hip_y + rng.uniform(0.3, 0.5)
    half_width = rng.uniform(0.13, 0.22)
    limb_radius = rng.uniform(0.04, 0.065)
    section = choose_option(rng, [CIRCLE, build_superellipse(5, sides=16)])
    torso_heights = hip_y + (shoulder_y - hip_y) * np.array([-0.2, 0.35, 0.9, 1.05])
    torso_scales = [choose_option(rng, [0.9, 1, 1.45]), rng.uniform(0.85, 1.15), 1, 0.6]
    torso = build_upright_solid(
        section * [half_width, half_width * rng.uniform(0.6, 0.85)], torso_heights, torso_scales
    )

    leg_x = 0.5 * half_width
    foot_x = leg_x + rng.uniform(0, 0.06)
    leg = build_tube([[leg_x, hip_y, 0], [foot_x, 0.03, 0]], [[limb_radius], [0.8 * limb_radius]])
    foot = build_box([foot_x - limb_radius, 0, -limb_radius], [foot_x + limb_radius, 0.06, 2.4 * limb_radius])
    shoulder = np.array([0.8 * half_width, shoulder_y - 0.07, 0])
    arm_angle = rng.uniform(0.35, 1.4)
    arm_length = rng.uniform(0.16, 0.24)
    elbow = shoulder + arm_length * np.array([np.sin(arm_angle), -np.cos(arm_angle), 0])
    bend_angle = rng.uniform(0, 1.1)
    hand = elbow + np.cos(bend_angle) * (elbow - shoulder) + [0, 0, arm_length * np.sin(bend_angle)]
    arm = build_tube([shoulder, elbow, hand], 0.8 * limb_radius)

    head_radii = rng.uniform(0.13, 0.22) * rng.uniform(0.92, 1.08, 3)
    head_center = np.array([0, shoulder_y + 0.85 * head_radii[1], 0])
    nose_path = head_center + head_radii * [[0, -0.05, 0.8], [0, -0.15, rng.uniform(1.15, 1.4)]]
    nose = build_tube(nose_path, head_radii[0] * np.array([[0.2], [0.08]]))
    side_parts = [leg, foot, arm, build_ellipsoid(hand, limb_radius)]
    figure = merge_shapes(
        torso, build_ellipsoid(head_center, head_radii), nose, add_mirror_image(*side_parts)
    )
    hat = None
    if domain == "hatted":
        unit_hat = build_hat(rng)
        hat = Shape(head_center + head_radii * unit_hat.vertices, unit_hat.faces)
    return add_named_part(figure, hat, "hat")


def build_hat(rng):
    """Build a hat for a head that is the unit sphere."""
    style = choose_option(rng, list(HAT_PROFILES))
    heights, radii = np.transpose(HAT_PROFILES[style])
    brim_y = rng.uniform(0.42, 0.55)
    hat = build_upright_solid(FINE_CIRCLE, brim_y + heights * rng.uniform(0.9, 1.2), radii)
    if style != "cap":
        return hat
    visor_outline = CIRCLE * [0.75, rng.uniform(0.8, 1.0)] + [0, 0.85]
    return merge_shapes(hat, build_upright_solid(visor_outline, [brim_y + 0.01, brim_y + 0.09]))


# In each collection, the first domain lacks the part and the second has it.
TASKS = {
    "cars": Collection(("plain", "rack"), generate_car, paired=True, part="rack"),
    "figures": Collection(("bareheaded", "hatted"), generate_figure, paired=True, part="hat"),
    "lamps": Collection(("bare", "shaded"), generate_lamp, paired=True, part="shade"),
}
