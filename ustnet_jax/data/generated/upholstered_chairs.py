"""The parts of club, wing, tub and lounge chairs, in metres. `chair_families` combines them."""

import dataclasses
import itertools

import numpy as np

from ustnet_jax.data.generated.bases import FLIP_Z
from ustnet_jax.data.generated.chair_bodies import ChairDimensions, recline_back
from ustnet_jax.data.generated.primitives import (
    add_mirror_image,
    build_box,
    build_cushion,
    build_prism,
    build_superellipse,
    build_upright_solid,
    choose_option,
    merge_shapes,
    round_polygon,
    sample_bezier_curve,
    translate_shape,
)
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.geometry.sweeps import SQUARE_SECTION, loft_sections

FRAME_BEVEL = 0.014
OVERLAP = 0.012  # The depth by which a part penetrates the one that supports it.
LEG_SECTION = build_superellipse(2, sides=10)
# The (fraction of the height, radius) of each ring of a leg.
BUN_PROFILE = ((0, 0.022), (0.2, 0.036), (0.5, 0.04), (0.75, 0.028), (1, 0.028))
BALUSTER_PROFILE = (
    (0, 0.011),
    (0.1, 0.018),
    (0.18, 0.012),
    (0.55, 0.028),
    (0.68, 0.018),
    (0.78, 0.03),
    (1, 0.03),
)
MAX_BUN_HEIGHT = 0.14
TUB_BACK_ANGLE = np.radians(58)  # From the middle of a tub chair's back to the seam with its arm.


def build_turned_feet(rng: np.random.Generator, corner: np.ndarray) -> Shape:
    """Build four solids of revolution: bun feet or turned legs."""
    height_fractions, radii = np.transpose(BUN_PROFILE if corner[1] < MAX_BUN_HEIGHT else BALUSTER_PROFILE)
    leg = build_upright_solid(LEG_SECTION, height_fractions * corner[1], rng.uniform(0.9, 1.2) * radii)
    position = corner * [1, 0, 1]
    return add_mirror_image(translate_shape(leg, position), translate_shape(leg, position * FLIP_Z))


def build_tapered_feet(rng: np.random.Generator, corner: np.ndarray) -> Shape:
    """Build four round or square legs that narrow towards the floor, and may slant outwards."""
    section = choose_option(rng, [LEG_SECTION, SQUARE_SECTION])
    radius = rng.uniform(0.02, 0.03)
    splay = choose_option(rng, [0, 0, 0.12, 0.25])
    leg = build_upright_solid(section * radius, [0, corner[1]], [rng.uniform(0.5, 0.85), 1])
    offsets = corner * [1, 0, 1] - splay * leg.vertices[:, [1]] * [1, 0, 1]
    return add_mirror_image(
        *(Shape(leg.vertices + offsets * reflection, leg.faces) for reflection in (1, FLIP_Z))
    )


def build_cabriole_legs(rng: np.random.Generator, corner: np.ndarray) -> Shape:
    """Build four S-shaped legs, which bulge outwards at the top and at the foot."""
    bulge = rng.uniform(0.1, 0.16) * min(corner[1], 0.25)
    offsets = np.array([0, 0.7, 0.8, 0.2, -0.2, 0.1, 0.5])[:, None] * [bulge, 0, bulge]
    path = corner * [1, 0, 1] + offsets + np.outer([1, 0.85, 0.7, 0.45, 0.22, 0.08, 0], [0, corner[1], 0])
    radii = np.array([0.026, 0.031, 0.028, 0.018, 0.013, 0.017, 0.021])
    leg = loft_sections(path[:, None] + radii[:, None, None] * np.insert(LEG_SECTION, 1, 0, axis=1))
    return add_mirror_image(leg, Shape(leg.vertices * FLIP_Z, leg.faces[:, ::-1]))


def build_plinth(rng: np.random.Generator, corner: np.ndarray) -> Shape:
    """Build one box down to the floor, which is recessed or nearly flush with the seat."""
    half_size = (corner + choose_option(rng, [0, 0.035])) * [1, 0, 1]
    return build_box(-half_size, half_size + corner * [0, 1, 0])


def build_upholstered_seat(dimensions: ChairDimensions) -> Shape:
    """Build a padded frame, with a loose cushion if `dimensions.cushion_thickness` is positive."""
    top = dimensions.seat_height
    low = [-dimensions.half_width, dimensions.seat_bottom, -dimensions.half_depth]
    high = [dimensions.half_width, top, dimensions.half_depth]
    if not dimensions.cushion_thickness:
        return build_cushion(low, high, radius=0.03, crown=0.018)
    half_width = dimensions.half_width - dimensions.ledge_width - 0.004
    cushion = build_cushion(
        [-half_width, top - OVERLAP, -dimensions.corner[2] + 0.2 * dimensions.back_thickness],
        [half_width, top + dimensions.cushion_thickness, dimensions.half_depth + 0.015],
        radius=0.36 * dimensions.cushion_thickness,
        crown=0.018,
    )
    return merge_shapes(build_cushion(low, high, FRAME_BEVEL, crown=0.002), cushion)


def _build_back_slab(rng: np.random.Generator, dimensions: ChairDimensions) -> Shape:
    """Build an upright slab around z = 0, with a straight, arched or camel top."""
    half_width = dimensions.half_width + 0.002
    top = dimensions.seat_height + dimensions.back_height
    bottom = dimensions.seat_bottom + 0.003
    bevel = rng.uniform(0.2, 0.32) * dimensions.back_thickness
    shoulder = top - dimensions.arch * dimensions.back_height
    corners = [[half_width, bottom], [half_width, shoulder]]
    radii = [1.6 * bevel, max(1.6 * bevel, rng.uniform(0.04, 0.13))]
    if dimensions.arch:
        corners.append([rng.uniform(0.25, 0.5) * half_width, top])
        radii.append(0.15)
    outline = round_polygon([*corners, *np.multiply(corners[::-1], [-1, 1])], radii + radii[::-1])
    half_thickness = dimensions.back_thickness / 2
    return build_prism(outline, "z", (-half_thickness, half_thickness), bevel)


def build_tight_back(rng: np.random.Generator, dimensions: ChairDimensions) -> Shape:
    """Build one padded slab."""
    return recline_back(_build_back_slab(rng, dimensions), dimensions)


def build_cushioned_back(rng: np.random.Generator, dimensions: ChairDimensions) -> Shape:
    """Build a slab behind a loose cushion, or behind two if the seat is wide."""
    slab = _build_back_slab(rng, dimensions)
    half_width = dimensions.half_width - dimensions.ledge_width - 0.008
    thickness = rng.uniform(0.09, 0.15)
    rear = dimensions.back_thickness / 2 - OVERLAP
    bottom = dimensions.seat_height + dimensions.cushion_thickness - OVERLAP
    top = dimensions.seat_height + dimensions.back_height + rng.uniform(-0.05, 0.08)
    borders = np.linspace(-half_width, half_width, 3 if half_width > 0.36 else 2)
    cushions = [
        build_cushion(
            [left, bottom, rear], [right - 0.002, top, rear + thickness], 0.42 * thickness, 0.025, "z"
        )
        for left, right in itertools.pairwise(borders)
    ]
    return recline_back(merge_shapes(slab, *cushions), dimensions)


def build_wing_back(rng: np.random.Generator, dimensions: ChairDimensions) -> Shape:
    """Build a slab with a wing at each side of the head. The wings belong to the back, not to the arms."""
    slab = _build_back_slab(rng, dimensions)
    top = dimensions.seat_height + dimensions.back_height * (1 - dimensions.arch) - 0.015
    bottom = dimensions.seat_height + dimensions.cushion_thickness + 0.1
    depth = dimensions.back_thickness / 2 + rng.uniform(0.13, 0.2)
    corners = [
        [bottom, -0.02],
        [top, -0.02],
        [top, 1.1 * depth],
        [bottom + 0.5 * (top - bottom), 0.9 * depth],
        [bottom, dimensions.back_thickness / 2 + 0.02],
    ]
    outline = round_polygon(corners, [0.04, 0.05, 0.13, 0.1, 0.04])
    wing = build_prism(outline, "x", (-0.06, 0.012), bevel=0.022, bevel_segments=2)
    vertices = wing.vertices.copy()
    vertices[:, 0] += dimensions.half_width + rng.uniform(0.05, 0.3) * vertices[:, 2]
    return recline_back(merge_shapes(slab, add_mirror_image(Shape(vertices, wing.faces))), dimensions)


@dataclasses.dataclass(frozen=True)
class _ArmBounds:
    """The box of a solid arm at +x. Its `rear` is that at the height of the seat's middle."""

    inner: float
    outer: float
    bottom: float
    top: float
    rear: float
    front: float

    @property
    def thickness(self) -> float:
        return self.outer - self.inner


def _sample_arm_bounds(rng: np.random.Generator, dimensions: ChairDimensions, height: float) -> _ArmBounds:
    """Position an arm on the seat's ledge if it has one, and otherwise against the seat's side."""
    top = dimensions.seat_height + min(0.9 * height + 0.02, 0.97 * dimensions.back_height)
    if dimensions.ledge_width:
        return _ArmBounds(
            inner=dimensions.half_width - dimensions.ledge_width,
            outer=dimensions.half_width - 0.001,
            bottom=dimensions.seat_height - 0.055,
            top=top,
            rear=-dimensions.corner[2] - 0.2 * dimensions.back_thickness,
            front=dimensions.half_depth - 0.001,
        )
    return _ArmBounds(
        inner=dimensions.half_width - OVERLAP,
        outer=dimensions.half_width + rng.uniform(0.06, 0.17),
        bottom=dimensions.seat_bottom + 0.001,
        top=top,
        rear=-dimensions.corner[2] - 0.45 * dimensions.back_thickness,
        front=dimensions.half_depth + rng.uniform(-0.01, 0.015),
    )


def _lean_arm(arm: Shape, bounds: _ArmBounds, dimensions: ChairDimensions, flare: float) -> Shape:
    """Make the rear of `arm` follow the back, and curve its top outwards by `flare` metres."""
    x, y, z = arm.vertices.T
    rear_weights = (bounds.front - z) / (bounds.front - bounds.rear)
    height_fractions = (y - bounds.bottom) / (bounds.top - bounds.bottom)
    setbacks = rear_weights * dimensions.recline * (y - dimensions.corner[1])
    return Shape(np.column_stack([x + flare * height_fractions, y, z - setbacks]), arm.faces)


def build_rolled_arm(rng: np.random.Generator, dimensions: ChairDimensions, height: float) -> Shape:
    """Build a side whose top is a cylinder that overhangs outwards."""
    bounds = _sample_arm_bounds(rng, dimensions, height)
    radius = 0.5 * bounds.thickness + rng.uniform(0.015, 0.028)
    center = np.array([bounds.inner + radius, bounds.top - radius])
    neck_angle = -np.arccos((bounds.outer + 0.004 - center[0]) / radius)
    angles = np.linspace(neck_angle, np.pi, 13)
    roll = center + radius * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    neck = [bounds.outer, max(roll[0, 1] - 0.012, bounds.bottom + 0.03)]
    outline = [[bounds.inner, bounds.bottom], [bounds.outer, bounds.bottom], neck, *roll]
    arm = build_prism(outline, "z", (bounds.rear, bounds.front), bevel=rng.uniform(0.012, 0.022))
    return _lean_arm(arm, bounds, dimensions, flare=0)


def build_track_arm(rng: np.random.Generator, dimensions: ChairDimensions, height: float) -> Shape:
    """Build a rectangular side, with edges from crisp to fully rounded."""
    bounds = _sample_arm_bounds(rng, dimensions, height)
    arm = build_cushion(
        [bounds.inner, bounds.bottom, bounds.rear],
        [bounds.outer, bounds.top, bounds.front],
        radius=rng.uniform(0.15, 0.45) * bounds.thickness,
        crown=0.004,
        axis="x",
    )
    return _lean_arm(arm, bounds, dimensions, flare=choose_option(rng, [0, 0, 0.04]))


def build_sloped_arm(rng: np.random.Generator, dimensions: ChairDimensions, height: float) -> Shape:
    """Build a side whose top descends from the back to the front, in a convex or a concave curve."""
    bounds = _sample_arm_bounds(rng, dimensions, height)
    rear_top = min(
        bounds.top + rng.uniform(0.02, 0.14), dimensions.seat_height + 0.8 * dimensions.back_height
    )
    front_top = bounds.top - rng.uniform(0.03, 0.07)
    middle_top = choose_option(rng, [rear_top, front_top + 0.005])
    bevel = min(0.028, 0.35 * bounds.thickness)
    length = bounds.front - bounds.rear
    corners = [
        [bounds.bottom, bounds.rear],
        [rear_top, bounds.rear],
        [middle_top, bounds.rear + 0.5 * length],
        [front_top, bounds.front],
        [bounds.bottom, bounds.front],
    ]
    outline = round_polygon(corners, [1.6 * bevel, 2.2 * bevel, 0.2, rng.uniform(0.05, 0.11), 1.6 * bevel], 5)
    arm = build_prism(outline, "x", (bounds.inner, bounds.outer), bevel)
    return _lean_arm(arm, bounds, dimensions, flare=choose_option(rng, [0, 0.03]))


def build_tub_seat(dimensions: ChairDimensions) -> Shape:
    """Build a seat with a semicircular rear, with a loose cushion if `cushion_thickness` is positive."""
    radius = dimensions.half_width
    angles = np.linspace(-np.pi / 2, np.pi / 2, 13)
    rear = _locate_tub_plan(dimensions, angles, radius)
    front_corners = round_polygon(
        [rear[-1], [radius, dimensions.half_depth], [-radius, dimensions.half_depth], rear[0]], 0.07
    )
    outline = np.concatenate([rear, front_corners[4:12]])
    top = dimensions.seat_height
    frame = build_prism(outline, "y", (dimensions.seat_bottom, top), bevel=0.025, bevel_segments=2)
    if not dimensions.cushion_thickness:
        return frame
    extent = (top - OVERLAP, top + dimensions.cushion_thickness)
    return merge_shapes(frame, build_prism(0.985 * outline, "y", extent, bevel=0.03))


def _locate_tub_plan(dimensions: ChairDimensions, angles: np.ndarray, radius: float) -> np.ndarray:
    """Return the (N, 2) x and z of a circle concentric with the seat's rear, where `angles` is 0."""
    center_z = dimensions.half_width - dimensions.half_depth
    return np.stack([radius * np.sin(angles), center_z - radius * np.cos(angles)], axis=1)


def _build_tub_wall(
    dimensions: ChairDimensions, angles: np.ndarray, tops: np.ndarray, plan: np.ndarray
) -> Shape:
    """Loft a wall with rounded edges and ends.

    Args:
        dimensions: those of the chair.
        angles: (N,), the direction of the wall's outward normal, from -z towards +x.
        tops: (N,), the y coordinate of its top.
        plan: (N, 2), the x and z of its middle.
    """
    half_thickness = dimensions.back_thickness / 2
    normals = np.stack([np.sin(angles), -np.cos(angles)], axis=1)
    tangents = normals[:, ::-1] * [-1, 1]
    # Two more sections at each end, which advance along the tangent and shrink, round the ends.
    indices = np.r_[0, 0, np.arange(len(angles)), -1, -1]
    advances = np.r_[-0.8, -0.55, np.zeros(len(angles)), 0.55, 0.8] * half_thickness
    insets = np.r_[0.65, 0.22, np.zeros(len(angles)), 0.22, 0.65][:, None] * half_thickness
    profile_angles = np.r_[np.radians([-90, -45, 0]), np.linspace(0, np.pi, 7), np.radians([180, 225, 270])]
    profile_angles[[0, -1]] += np.radians([15, -15])
    is_top = np.repeat([False, True, False], [3, 7, 3])
    bottom = dimensions.seat_bottom + 0.002
    center_heights = np.where(is_top, tops[indices, None] - half_thickness, bottom + half_thickness)
    y = center_heights + (half_thickness - insets) * np.sin(profile_angles)
    lean = dimensions.recline * (y - dimensions.seat_height)
    offsets = (half_thickness - insets) * np.cos(profile_angles) + lean
    centers = plan[indices] + advances[:, None] * tangents[indices]
    sections = centers[:, None] + offsets[..., None] * normals[indices, None]
    return loft_sections(np.insert(sections, 1, y, axis=2))


def _get_tub_wall_radius(dimensions: ChairDimensions) -> float:
    return dimensions.half_width + 0.25 * dimensions.back_thickness


def build_tub_back(rng: np.random.Generator, dimensions: ChairDimensions) -> Shape:
    """Build a curved wall around the rear of `build_tub_seat`."""
    fractions = np.linspace(-1, 1, 11)
    angles = TUB_BACK_ANGLE * fractions
    tops = dimensions.seat_height + dimensions.back_height * (1 - dimensions.arch * fractions**2)
    plan = _locate_tub_plan(dimensions, angles, _get_tub_wall_radius(dimensions))
    return _build_tub_wall(dimensions, angles, tops, plan)


def build_barrel_arm(rng: np.random.Generator, dimensions: ChairDimensions, height: float) -> Shape:
    """Build the continuation of `build_tub_back` along the seat's side, which descends to `height`."""
    curve_angles = np.linspace(TUB_BACK_ANGLE + 0.02, np.pi / 2, 4)
    curve = _locate_tub_plan(dimensions, curve_angles, _get_tub_wall_radius(dimensions))
    front = [curve[-1, 0], dimensions.half_depth - dimensions.back_thickness * rng.uniform(0.5, 0.9)]
    plan = np.concatenate([curve, np.linspace(curve[-1], front, 5)[1:]])
    rear_height = dimensions.back_height * (1 - dimensions.arch) - 0.003
    front_height = min(rear_height, 0.9 * height)
    middle_height = rng.uniform(front_height, rear_height)
    heights = sample_bezier_curve([[rear_height], [middle_height], [front_height]], len(plan))[:, 0]
    angles = np.r_[curve_angles, np.full(4, np.pi / 2)]
    return _build_tub_wall(dimensions, angles, dimensions.seat_height + heights, plan)
