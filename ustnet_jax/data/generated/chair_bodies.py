"""The seat and the back of a chair, in metres."""

import dataclasses
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from ustnet_jax.data.generated.primitives import (
    PADDED,
    add_mirror_image,
    build_cushion,
    build_superellipse,
    build_tube,
    build_upright_solid,
    merge_shapes,
)
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.geometry.sweeps import SQUARE_SECTION, loft_sections


@dataclasses.dataclass(frozen=True)
class ChairDimensions:
    """The measurements that the parts of a chair share."""

    half_width: float
    half_depth: float
    seat_height: float
    seat_thickness: float
    seat_exponent: float  # of its superellipse: 2 is round
    back_height: float  # above the seat
    back_thickness: float
    recline: float  # metres backwards per metre of height
    concavity: float  # how far the back's middle lies behind its edges
    arch: float  # the fraction of its height that the back loses at its edges
    flare: float  # the fraction of its width that the back gains at its top
    post_radius: float
    post_section: np.ndarray
    cushion_thickness: float  # of a loose cushion above `seat_height`, or 0
    ledge_width: float  # of the seat beside that cushion, on which a solid arm stands, or 0

    @property
    def corner(self) -> np.ndarray:
        """The seat's front corner at +x, just inside it."""
        fraction = 0.97 * 2 ** (-1 / self.seat_exponent)
        return np.array(
            [
                fraction * self.half_width,
                self.seat_height - self.seat_thickness / 2,
                fraction * self.half_depth,
            ]
        )

    @property
    def seat_bottom(self) -> float:
        """The y coordinate of the seat's underside."""
        return self.seat_height - self.seat_thickness

    def locate_arm_root(self, forward: float) -> np.ndarray:
        """Return a (3,) point inside the seat's +x side. `forward` is 1 at its front and -1 at its rear."""
        return self.corner * [0.97, 1, 0.97 * forward]

    def locate_on_back(self, x_fractions: ArrayLike, up: ArrayLike) -> np.ndarray:
        """Return (..., 3) points of the back. `x_fractions` is from -1 to 1, and `up` from 0 (seat) to 1."""
        x_fractions, up = np.broadcast_arrays(x_fractions, up)
        x, y, z = self.corner
        rise = up * (self.seat_height - y + self.back_height * (1 - self.arch * x_fractions**2))
        setback = z + self.concavity * (1 - x_fractions**2) * (0.5 + 0.5 * up) + self.recline * rise
        return np.stack([x_fractions * x * (1 + self.flare * up), y + rise, -setback], axis=-1)

    def locate_on_back_edge(self, height: float) -> np.ndarray:
        """Return the (3,) point of the back's +x edge at `height` above the seat, or near its top if less."""
        bottom, top = self.locate_on_back(1, [0, 1])[:, 1]
        return self.locate_on_back(1, min(0.9, (self.seat_height + height - bottom) / (top - bottom)))


BackBuilder = Callable[[np.random.Generator, ChairDimensions], Shape]


def build_seat(dimensions: ChairDimensions) -> Shape:
    """Build a slab with a superelliptical outline and bevelled edges."""
    outline = build_superellipse(dimensions.seat_exponent) * [dimensions.half_width, dimensions.half_depth]
    heights = dimensions.seat_height - dimensions.seat_thickness * np.array([1, 0.8, 0.25, 0])
    return build_upright_solid(outline, heights, [0.97, 1, 1, 1 - 0.6 * dimensions.seat_thickness])


def recline_back(back: Shape, dimensions: ChairDimensions) -> Shape:
    """Move a flat, upright `back` from around z = 0 to the rear of the seat, and recline it by a shear."""
    _, corner_y, corner_z = dimensions.corner
    vertices = back.vertices.copy()
    vertices[:, 2] -= corner_z + dimensions.recline * (vertices[:, 1] - corner_y)
    return Shape(vertices, back.faces)


def build_back_panel(dimensions: ChairDimensions, bottom: float, top: float, half_span: float = 1.0) -> Shape:
    """Build the part of the back from `bottom` to `top`, in the coordinates of `locate_on_back`."""
    section = PADDED if dimensions.back_thickness > 0.04 else SQUARE_SECTION
    up = bottom + (top - bottom) * (section[:, 0] + 1) / 2
    rings = dimensions.locate_on_back(np.linspace(-half_span, half_span, 9)[:, None], up)
    rings[..., 2] += section[:, 1] * dimensions.back_thickness / 2
    return loft_sections(rings)


def _build_rod(
    dimensions: ChairDimensions, x_fractions: ArrayLike, up: ArrayLike, radius_scale: float = 1.0
) -> Shape:
    return build_tube(
        dimensions.locate_on_back(x_fractions, up),
        radius_scale * dimensions.post_radius,
        dimensions.post_section,
    )


def _build_posts(dimensions: ChairDimensions) -> Shape:
    return add_mirror_image(_build_rod(dimensions, 1, [0, 1]))


def _build_framed_back(
    rng: np.random.Generator, dimensions: ChairDimensions, build_filling: Callable[[float], list[Shape]]
) -> Shape:
    """Build two posts and two rails, around the parts that `build_filling` makes from a starting height."""
    bottom = rng.uniform(0.15, 0.3)
    if rng.random() >= 0.6:
        bottom = 0.0
    rails = [
        build_back_panel(dimensions, rng.uniform(0.76, 0.9), 1),
        build_back_panel(dimensions, bottom, bottom + 0.07),
    ]
    return merge_shapes(_build_posts(dimensions), *rails, *build_filling(bottom + 0.03))


def build_solid_back(rng: np.random.Generator, dimensions: ChairDimensions) -> Shape:
    """Build one panel from the seat to the top."""
    return build_back_panel(dimensions, rng.uniform(-0.04, 0), 1, half_span=1.03)


def build_open_back(rng: np.random.Generator, dimensions: ChairDimensions) -> Shape:
    """Build a panel on two posts, with a gap above the seat."""
    return merge_shapes(_build_posts(dimensions), build_back_panel(dimensions, rng.uniform(0.25, 0.7), 1))


def build_ladder_back(rng: np.random.Generator, dimensions: ChairDimensions) -> Shape:
    """Build two to four horizontal slats between two posts."""
    tops = np.linspace(1, rng.uniform(0.35, 0.55), rng.integers(2, 5))
    slat_height = rng.uniform(0.35, 0.65) * min(0.35, tops[0] - tops[1])
    return merge_shapes(
        _build_posts(dimensions), *(build_back_panel(dimensions, top - slat_height, top) for top in tops)
    )


def build_spindle_back(rng: np.random.Generator, dimensions: ChairDimensions) -> Shape:
    """Build a frame around vertical rods."""
    positions = np.linspace(-1, 1, rng.integers(5, 10))[1:-1]
    return _build_framed_back(
        rng,
        dimensions,
        lambda bottom: [_build_rod(dimensions, position, [bottom, 0.95], 0.55) for position in positions],
    )


def build_splat_back(rng: np.random.Generator, dimensions: ChairDimensions) -> Shape:
    """Build a frame around one central vertical panel."""
    return _build_framed_back(
        rng, dimensions, lambda bottom: [build_back_panel(dimensions, bottom, 0.95, rng.uniform(0.2, 0.5))]
    )


def build_cross_back(rng: np.random.Generator, dimensions: ChairDimensions) -> Shape:
    """Build a frame around two diagonal rods."""
    x_fractions = np.linspace(-1, 1, 5)
    return _build_framed_back(
        rng,
        dimensions,
        lambda bottom: [
            add_mirror_image(_build_rod(dimensions, x_fractions, np.linspace(bottom, 0.9, 5), 0.6))
        ],
    )


def build_stalk_back(rng: np.random.Generator, dimensions: ChairDimensions) -> Shape:
    """Build an office chair's back: a pad on one central post."""
    start = dimensions.corner * [0, 1, -0.7]
    stalk = build_tube(
        [start, dimensions.locate_on_back(0, 0.02), dimensions.locate_on_back(0, 0.5)],
        [0.035, 0.012],
        SQUARE_SECTION,
    )
    return merge_shapes(stalk, build_back_panel(dimensions, rng.uniform(0.15, 0.28), 1))


def build_headrest_back(rng: np.random.Generator, dimensions: ChairDimensions) -> Shape:
    """Build a solid back, with a headrest on a post above it."""
    center = dimensions.locate_on_back(0, 1) + np.array([0, rng.uniform(0.09, 0.13), 0.01])
    half_size = np.array([rng.uniform(0.11, 0.16), rng.uniform(0.05, 0.07), 0.028])
    headrest = build_cushion(center - half_size, center + half_size, radius=0.025, crown=0.005, axis="z")
    post = build_tube([dimensions.locate_on_back(0, 0.9), center], [0.025, 0.008], SQUARE_SECTION)
    return merge_shapes(build_solid_back(rng, dimensions), post, headrest)
