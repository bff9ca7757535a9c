"""Chairs, in metres. An armchair is the armless chair of the same seed with arms added."""

import dataclasses

import numpy as np

from ustnet_jax.data.generated import bases
from ustnet_jax.data.generated.chair_bodies import ChairDimensions
from ustnet_jax.data.generated.chair_families import ARMS, COMMON_LEGS, SPECIAL_LEGS, STYLES, ChairFamily
from ustnet_jax.data.generated.fusion import fuse_named_part
from ustnet_jax.data.generated.primitives import (
    ROUND,
    add_mirror_image,
    add_named_part,
    choose_option,
    merge_shapes,
)
from ustnet_jax.errors import UserError, format_suggestion
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.geometry.sweeps import SQUARE_SECTION

ARMS_NAME = "arms"
BASE_NAME = "base"
ARM_HEIGHT_RANGE = (0.17, 0.26)  # above the seat and its cushion
ARM_PROBABILITY = 0.4  # in `generate_chair_on_base`
STYLE_PROBABILITIES = {"basic": 0.3, "detailed": 0.14, "low_poly": 0.14, "tubular": 0.14, "upholstered": 0.28}
FUSION_PROBABILITY = 0.2
# Identifies the random stream that chooses the style. Changing it changes the chair of almost every seed.
STYLE_STREAM = 423
FOOT_INSET = 0.03  # from the corner of the seat
FOOT_OVERLAP = 0.02  # with the seat
MIN_BASE_HEIGHT = 0.25  # in `generate_chair_on_base`, where a swivel base must fit below the seat


@dataclasses.dataclass(frozen=True)
class ChairDesign:
    """The choices that all the domains share for one seed.

    Attributes:
        style: a key of `STYLES`.
        family: one of that style's families.
        arm_kind: a key of `ARMS`.
        is_fused: whether the mesh is one watertight surface, instead of overlapping solids.
    """

    style: str
    family: ChairFamily
    arm_kind: str
    is_fused: bool


def choose_design(
    seed: int, style: str | None = None, is_fused: bool | None = None
) -> tuple[ChairDesign, np.random.Generator]:
    """Choose the design of `seed`.

    Args:
        seed: a non-negative integer.
        style: a key of `STYLES`, or None to choose one from `seed`.
        is_fused: whether to unite the solids, or None to choose from `seed`.

    Returns:
        The design, and the random generator from which to sample its dimensions and parts.

    Raises:
        UserError: `style` is unknown.
    """
    style_rng = np.random.default_rng([seed, STYLE_STREAM])
    random_style = str(style_rng.choice(list(STYLE_PROBABILITIES), p=list(STYLE_PROBABILITIES.values())))
    if style is None:
        style = random_style
    if style not in STYLES:
        raise UserError(f"unknown chair style {style!r}; {format_suggestion(style, STYLES)}")
    if is_fused is None:
        is_fused = style_rng.random() < FUSION_PROBABILITY
    rng = np.random.default_rng(seed)
    family = choose_option(rng, STYLES[style])
    return ChairDesign(style, family, choose_option(rng, family.arms), is_fused), rng


def get_arm_kind(seed: int) -> str:
    """Return the key in `ARMS` of the arms that the armchair of `seed` has."""
    design, _ = choose_design(seed)
    return design.arm_kind


arm_kind = get_arm_kind  # The name in the public interface.


def generate_chair(seed: int, domain: str, style: str | None = None, is_fused: bool | None = None) -> Shape:
    """Generate the chair of `seed`, in the domain "armchair" or "armless".

    The arms' faces come last. `style` and `is_fused` are as in `choose_design`.
    """
    design, rng = choose_design(seed, style, is_fused)
    dimensions = _sample_dimensions(rng, design.family)
    build_base = choose_option(rng, design.family.bases)
    build_back = choose_option(rng, design.family.backs)
    body = merge_shapes(
        design.family.build_seat(dimensions),
        build_base(rng, _locate_base_corner(design.family, dimensions)),
        build_back(rng, dimensions),
    )
    arms = None if domain == "armless" else _build_arms(rng, design, dimensions)
    add_part = fuse_named_part if design.is_fused else add_named_part
    return add_part(body, arms, ARMS_NAME)


def generate_chair_on_base(
    seed: int, domain: str, style: str | None = None, is_fused: bool | None = None
) -> Shape:
    """Generate the chair of `seed`, in the domain "four_legs" or "swivel".

    The base's faces come last. `style` and `is_fused` are as in `choose_design`.
    """
    design, rng = choose_design(seed, style, is_fused)
    dimensions = _sample_dimensions(rng, design.family)
    if design.family.has_feet and dimensions.seat_bottom < MIN_BASE_HEIGHT:
        dimensions = dataclasses.replace(dimensions, seat_height=MIN_BASE_HEIGHT + dimensions.seat_thickness)
    parts = [design.family.build_seat(dimensions), choose_option(rng, design.family.backs)(rng, dimensions)]
    if rng.random() < ARM_PROBABILITY:
        parts.append(_build_arms(rng, design, dimensions))
    special_legs = [builder for builder in design.family.bases if builder in SPECIAL_LEGS]
    build_base = choose_option(rng, [*COMMON_LEGS, *special_legs * 3])
    if domain == "swivel":  # The legs are chosen either way, so both domains make the same draws.
        build_base = bases.build_swivel_base
    base = build_base(rng, _locate_base_corner(design.family, dimensions))
    add_part = fuse_named_part if design.is_fused else add_named_part
    return add_part(merge_shapes(*parts), base, BASE_NAME)


def _build_arms(rng: np.random.Generator, design: ChairDesign, dimensions: ChairDimensions) -> Shape:
    height = rng.uniform(*ARM_HEIGHT_RANGE) + dimensions.cushion_thickness
    return add_mirror_image(ARMS[design.arm_kind](rng, dimensions, height))


def _locate_base_corner(family: ChairFamily, dimensions: ChairDimensions) -> np.ndarray:
    """Return the (3,) front corner at +x of the rectangle that the base supports."""
    if not family.has_feet:
        return dimensions.corner
    x, _, z = dimensions.corner
    return np.array([x - FOOT_INSET, dimensions.seat_bottom + FOOT_OVERLAP, z - FOOT_INSET])


def _sample_dimensions(rng: np.random.Generator, family: ChairFamily) -> ChairDimensions:
    half_width = rng.uniform(*family.half_width)
    exponent = choose_option(rng, family.seat_exponents)
    return ChairDimensions(
        half_width=half_width,
        half_depth=half_width * rng.uniform(*family.depth_ratio),
        seat_height=rng.uniform(*family.seat_height),
        seat_thickness=rng.uniform(*family.seat_thickness),
        seat_exponent=exponent,
        back_height=rng.uniform(*family.back_height),
        back_thickness=rng.uniform(*family.back_thickness),
        recline=rng.uniform(*family.recline),
        concavity=rng.uniform(*family.concavity) + 0.1 / exponent,
        arch=choose_option(rng, family.arches),
        flare=rng.uniform(*family.flare) + 0.5 / exponent,
        post_radius=rng.uniform(*family.post_radius),
        post_section=choose_option(rng, [ROUND, SQUARE_SECTION]),
        cushion_thickness=rng.uniform(*family.cushion_thickness) if family.cushion_thickness else 0.0,
        ledge_width=rng.uniform(*family.ledge_width) if family.ledge_width else 0.0,
    )
