"""Which parts and sizes, in metres, occur together in the generated chairs."""

import dataclasses
from collections.abc import Callable

import numpy as np

from ustnet_jax.data.generated import bases, chair_arms
from ustnet_jax.data.generated import chair_bodies as bodies
from ustnet_jax.data.generated import low_poly_chairs as low_poly
from ustnet_jax.data.generated import tubular_chairs as tubular
from ustnet_jax.data.generated import upholstered_chairs as upholstered
from ustnet_jax.geometry.shape import Shape

Range = tuple[float, float]

ARMS: dict[str, Callable[[np.random.Generator, bodies.ChairDimensions, float], Shape]] = {
    "arch": low_poly.build_arch_arm,
    "band": chair_arms.build_band_arm,
    "barrel": upholstered.build_barrel_arm,
    "bentwood": tubular.build_bentwood_arm,
    "block": low_poly.build_block_arm,
    "bow": chair_arms.build_bow_arm,
    "bracket": low_poly.build_bracket_arm,
    "cantilever": tubular.build_cantilever_arm,
    "loop": chair_arms.build_loop_arm,
    "office": chair_arms.build_office_arm,
    "padded": chair_arms.build_padded_arm,
    "paddle": chair_arms.build_paddle_arm,
    "panel": chair_arms.build_panel_arm,
    "plank": low_poly.build_plank_arm,
    "rail": chair_arms.build_rail_arm,
    "ring": tubular.build_ring_arm,
    "rolled": upholstered.build_rolled_arm,
    "scroll": chair_arms.build_scroll_arm,
    "sloped": upholstered.build_sloped_arm,
    "spindles": chair_arms.build_spindles_arm,
    "tee": chair_arms.build_tee_arm,
    "track": upholstered.build_track_arm,
    "tub": chair_arms.build_tub_arm,
}

# A chair of the domain "four_legs" has `COMMON_LEGS`, or any of `SPECIAL_LEGS` that its family lists.
COMMON_LEGS = (bases.build_straight_legs, bases.build_straight_legs, bases.build_splayed_legs)
SPECIAL_LEGS = (
    low_poly.build_block_legs,
    low_poly.build_box_legs,
    tubular.build_bentwood_legs,
    tubular.build_stacking_frame,
    upholstered.build_cabriole_legs,
    upholstered.build_tapered_feet,
    upholstered.build_turned_feet,
)


@dataclasses.dataclass(frozen=True)
class ChairFamily:
    """Parts and size ranges that occur together in real chairs. A repeated option is more likely."""

    bases: tuple[bases.BaseBuilder, ...]
    backs: tuple[bodies.BackBuilder, ...]
    arms: tuple[str, ...]
    half_width: Range = (0.2, 0.27)
    seat_height: Range = (0.4, 0.5)
    seat_thickness: Range = (0.025, 0.08)
    back_height: Range = (0.34, 0.62)
    back_thickness: Range = (0.015, 0.03)
    recline: Range = (0.0, 0.25)
    concavity: Range = (0.0, 0.04)
    post_radius: Range = (0.012, 0.022)
    build_seat: Callable[[bodies.ChairDimensions], Shape] = bodies.build_seat
    seat_exponents: tuple[float, ...] = (2.2, 3.5, 5, 8, 12, 20, 30, 40)
    depth_ratio: Range = (0.88, 1.08)  # to the width
    arches: tuple[float, ...] = (0, 0.05, 0.1, 0.22)
    flare: Range = (-0.18, 0.08)
    cushion_thickness: Range | None = None
    ledge_width: Range | None = None
    has_feet: bool = False  # Whether the base starts at the underside of the seat, instead of inside it.


WOODEN = ChairFamily(
    bases=(bases.build_straight_legs,) * 6
    + (bases.build_splayed_legs, bases.build_splayed_legs, bases.build_crossed_legs),
    backs=(
        bodies.build_solid_back,
        bodies.build_open_back,
        bodies.build_ladder_back,
        bodies.build_spindle_back,
        bodies.build_splat_back,
        bodies.build_cross_back,
    ),
    arms=("rail", "rail", "rail", "bow", "bow", "spindles", "panel"),
)
STOOL = dataclasses.replace(
    WOODEN,
    bases=(bases.build_straight_legs, bases.build_splayed_legs, bases.build_pedestal_base),
    seat_height=(0.58, 0.76),
    back_height=(0.28, 0.42),
)
TUBULAR = ChairFamily(
    bases=(
        bases.build_sled_base,
        bases.build_cantilever_base,
        bases.build_cantilever_base,
        bases.build_splayed_legs,
        bases.build_crossed_legs,
    ),
    backs=(bodies.build_open_back, bodies.build_open_back, bodies.build_solid_back),
    arms=("bow", "bow", "loop", "rail"),
    seat_thickness=(0.02, 0.06),
    back_height=(0.33, 0.52),
    back_thickness=(0.015, 0.05),
    recline=(0.1, 0.3),
    concavity=(0.01, 0.06),
    post_radius=(0.01, 0.015),
)
SHELL = ChairFamily(
    bases=(
        bases.build_splayed_legs,
        bases.build_splayed_legs,
        bases.build_sled_base,
        bases.build_pedestal_base,
        bases.build_swivel_base,
    ),
    backs=(bodies.build_solid_back,),
    arms=("tub", "tub", "tub", "bow"),
    half_width=(0.22, 0.29),
    seat_thickness=(0.02, 0.06),
    back_height=(0.3, 0.48),
    recline=(0.12, 0.35),
    concavity=(0.04, 0.1),
)
OFFICE = ChairFamily(
    bases=(bases.build_swivel_base,),
    backs=(bodies.build_stalk_back, bodies.build_solid_back),
    arms=("tee", "tee", "loop", "loop", "bow"),
    half_width=(0.22, 0.28),
    seat_thickness=(0.05, 0.11),
    back_height=(0.42, 0.75),
    back_thickness=(0.03, 0.09),
    recline=(0.05, 0.28),
    concavity=(0.01, 0.06),
)
UPHOLSTERED = ChairFamily(
    bases=(bases.build_straight_legs,) * 3
    + (bases.build_block_base, bases.build_block_base, bases.build_side_panels, bases.build_pedestal_base),
    backs=(bodies.build_solid_back,),
    arms=("padded", "padded", "panel", "tub", "rail"),
    half_width=(0.22, 0.31),
    seat_height=(0.38, 0.48),
    seat_thickness=(0.08, 0.17),
    back_thickness=(0.05, 0.12),
    post_radius=(0.018, 0.026),
)
LOUNGE = dataclasses.replace(
    WOODEN,
    bases=(
        bases.build_straight_legs,
        bases.build_splayed_legs,
        bases.build_sled_base,
        bases.build_cantilever_base,
    ),
    backs=(
        bodies.build_solid_back,
        bodies.build_solid_back,
        bodies.build_spindle_back,
        bodies.build_ladder_back,
    ),
    arms=("rail", "bow", "loop"),
    half_width=(0.25, 0.31),
    seat_height=(0.28, 0.38),
    back_height=(0.45, 0.68),
    recline=(0.3, 0.55),
)
BASIC_FAMILIES = (WOODEN,) * 6 + (TUBULAR, OFFICE, UPHOLSTERED) * 3 + (SHELL, SHELL, LOUNGE, STOOL)

CARVED = dataclasses.replace(WOODEN, arms=("scroll", "scroll", "paddle"), seat_exponents=(5, 8, 12, 30))
ROCKING = dataclasses.replace(
    CARVED,
    bases=(bases.build_rocking_base,),
    arms=("scroll", "paddle", "spindles"),
    back_height=(0.5, 0.72),
    recline=(0.15, 0.3),
)
TASK = dataclasses.replace(
    OFFICE,
    backs=(*OFFICE.backs, bodies.build_headrest_back),
    arms=("office", "office", "ring"),
    seat_exponents=(4, 5, 8),
)
DINING = dataclasses.replace(
    UPHOLSTERED,
    bases=(bases.build_straight_legs, upholstered.build_cabriole_legs),
    arms=("scroll", "paddle", "band"),
    seat_exponents=(8, 12, 20),
)

CLUB = ChairFamily(
    build_seat=upholstered.build_upholstered_seat,
    bases=(upholstered.build_turned_feet, upholstered.build_tapered_feet, upholstered.build_tapered_feet),
    backs=(upholstered.build_tight_back, upholstered.build_cushioned_back),
    arms=("rolled", "rolled", "track", "track", "sloped"),
    half_width=(0.26, 0.34),
    depth_ratio=(1.0, 1.25),
    seat_height=(0.3, 0.35),
    seat_thickness=(0.14, 0.26),
    seat_exponents=(40,),
    back_height=(0.42, 0.62),
    back_thickness=(0.11, 0.2),
    recline=(0.05, 0.25),
    concavity=(0, 0),
    arches=(0, 0, 0.12),
    flare=(0, 0),
    cushion_thickness=(0.09, 0.15),
    has_feet=True,
)
LEDGED_CLUB = dataclasses.replace(
    CLUB, half_width=(0.35, 0.45), depth_ratio=(0.82, 1.0), ledge_width=(0.08, 0.15)
)
SLIPPER = dataclasses.replace(
    CLUB,
    backs=(upholstered.build_tight_back,),
    seat_height=(0.39, 0.45),
    seat_thickness=(0.14, 0.33),
    back_height=(0.34, 0.55),
    cushion_thickness=None,
)
LEDGED_SLIPPER = dataclasses.replace(
    SLIPPER, half_width=(0.32, 0.42), depth_ratio=(0.85, 1.0), ledge_width=(0.07, 0.13)
)
LOW_CLUB = dataclasses.replace(
    CLUB,
    bases=(upholstered.build_plinth, upholstered.build_turned_feet),
    arms=("rolled", "track"),
    half_width=(0.27, 0.36),
    seat_height=(0.27, 0.31),
    seat_thickness=(0.21, 0.26),
    back_height=(0.34, 0.44),
    arches=(0,),
)
WIDE = dataclasses.replace(LEDGED_CLUB, half_width=(0.5, 0.68), depth_ratio=(0.55, 0.7))
WING = dataclasses.replace(
    CLUB,
    bases=(*CLUB.bases, upholstered.build_cabriole_legs),
    backs=(upholstered.build_wing_back,),
    arms=("rolled", "rolled", "sloped"),
    half_width=(0.31, 0.37),
    depth_ratio=(0.92, 1.05),
    seat_height=(0.34, 0.38),
    seat_thickness=(0.11, 0.2),
    back_height=(0.66, 0.82),
    back_thickness=(0.09, 0.13),
    arches=(0, 0.1),
    cushion_thickness=(0.08, 0.11),
    ledge_width=(0.06, 0.085),
)
EASY = dataclasses.replace(
    CLUB,
    arms=("scroll", "paddle", "band"),
    half_width=(0.26, 0.32),
    depth_ratio=(1.0, 1.15),
    seat_height=(0.31, 0.37),
    seat_thickness=(0.06, 0.11),
    back_height=(0.5, 0.68),
    back_thickness=(0.05, 0.09),
    recline=(0.12, 0.35),
    cushion_thickness=(0.07, 0.12),
)
TUB = dataclasses.replace(
    CLUB,
    build_seat=upholstered.build_tub_seat,
    backs=(upholstered.build_tub_back,),
    arms=("barrel",),
    half_width=(0.24, 0.3),
    depth_ratio=(1.0, 1.1),
    seat_height=(0.33, 0.38),
    seat_thickness=(0.08, 0.28),
    seat_exponents=(3,),
    back_height=(0.38, 0.5),
    back_thickness=(0.06, 0.13),
    recline=(0.03, 0.16),
    arches=(0, 0.05, 0.12),
    cushion_thickness=(0.08, 0.11),
)

STEEL = ChairFamily(
    build_seat=tubular.build_sling_seat,
    bases=(tubular.build_cantilever_frame, tubular.build_stacking_frame),
    backs=(tubular.build_tube_frame_back,),
    arms=("cantilever", "cantilever", "ring"),
    half_width=(0.22, 0.29),
    seat_thickness=(0.03, 0.07),
    seat_exponents=(40,),
    back_height=(0.34, 0.52),
    back_thickness=(0.018, 0.06),
    recline=(0.1, 0.3),
    concavity=(0.01, 0.05),
    arches=(0,),
    flare=(-0.02, 0),
)
BENTWOOD = ChairFamily(
    bases=(tubular.build_bentwood_legs,),
    backs=(tubular.build_bentwood_back,),
    arms=("bentwood",),
    half_width=(0.2, 0.24),
    seat_height=(0.44, 0.48),
    seat_thickness=(0.03, 0.05),
    seat_exponents=(2.2, 2.6, 3.5),
    back_height=(0.4, 0.52),
    recline=(0.1, 0.22),
    concavity=(0.0, 0.02),
    arches=(0,),
    flare=(0, 0.15),
    post_radius=(0.012, 0.016),
)

LOW_POLY = ChairFamily(
    build_seat=low_poly.build_box_seat,
    bases=(low_poly.build_box_legs,),
    backs=(low_poly.build_plank_back, low_poly.build_plank_back, low_poly.build_slab_back),
    arms=("bracket", "plank"),
    half_width=(0.22, 0.3),
    seat_height=(0.34, 0.47),
    seat_thickness=(0.045, 0.11),
    seat_exponents=(40,),
    back_height=(0.38, 0.62),
    back_thickness=(0.045, 0.08),
    recline=(0, 0.14),
    concavity=(0, 0),
    arches=(0,),
    flare=(-0.08, -0.08),
)
LOW_POLY_CUSHIONED = dataclasses.replace(LOW_POLY, seat_height=(0.32, 0.42), cushion_thickness=(0.04, 0.07))
LOW_POLY_CHAMFERED = dataclasses.replace(
    LOW_POLY,
    build_seat=low_poly.build_chamfered_seat,
    bases=(low_poly.build_block_legs,),
    seat_height=(0.28, 0.4),
    seat_thickness=(0.09, 0.14),
    back_thickness=(0.08, 0.13),
    back_height=(0.42, 0.62),
    half_width=(0.25, 0.31),
)
LOW_POLY_NARROW = dataclasses.replace(LOW_POLY_CHAMFERED, backs=(low_poly.build_narrow_back,), arms=("arch",))
LOW_POLY_CLUB = dataclasses.replace(
    LOW_POLY,
    bases=(low_poly.build_box_legs, upholstered.build_plinth),
    backs=(low_poly.build_slab_back,),
    arms=("block",),
    half_width=(0.26, 0.34),
    depth_ratio=(1.0, 1.25),
    seat_height=(0.24, 0.3),
    seat_thickness=(0.16, 0.23),
    back_thickness=(0.13, 0.22),
    cushion_thickness=(0.08, 0.14),
    has_feet=True,
)
LOW_POLY_LEDGED_CLUB = dataclasses.replace(
    LOW_POLY_CLUB, half_width=(0.36, 0.5), depth_ratio=(0.75, 0.95), ledge_width=(0.1, 0.16)
)

# The families of each style. A repeated family is more likely.
STYLES = {
    "basic": BASIC_FAMILIES,
    "detailed": (CARVED, CARVED, ROCKING, TASK, TASK, DINING, DINING),
    "low_poly": (
        LOW_POLY,
        LOW_POLY_CUSHIONED,
        LOW_POLY_CHAMFERED,
        LOW_POLY_NARROW,
        LOW_POLY_CLUB,
        LOW_POLY_LEDGED_CLUB,
    ),
    "tubular": (STEEL, STEEL, BENTWOOD),
    "upholstered": (TUB, *(CLUB, LEDGED_CLUB, LOW_CLUB, WING, EASY) * 2, SLIPPER, LEDGED_SLIPPER, WIDE),
}
