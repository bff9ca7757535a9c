"""Fighters and airliners. The fuselage runs from its tail at z = 0 to its nose at z = 1."""

import numpy as np
from numpy.typing import ArrayLike

from ustnet_jax.data.generated.primitives import (
    add_mirror_image,
    build_superellipse,
    build_tube,
    choose_option,
    merge_shapes,
)
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.geometry.sweeps import loft_sections

HULL_SECTION = build_superellipse(2, sides=12)
# From the leading edge over the top and back underneath: (fraction of chord, fraction of thickness).
AIRFOIL = np.array([[0, 0], [0.15, 0.45], [0.45, 0.5], [1, 0], [0.45, -0.5], [0.15, -0.45]])
VERTICAL_DIHEDRAL = np.pi / 2
# As fractions of the span.
MISSILE_LAYOUTS: list[list[float]] = [[], [1], [0.55], [0.5, 0.75], [0.55, 1]]


def generate_plane(seed: int, domain: str) -> Shape:
    """Generate the aircraft of `seed`, in the domain "fighter" or "jet" (an airliner)."""
    build_plane = {"fighter": _build_fighter, "jet": _build_airliner}[domain]
    return build_plane(np.random.default_rng(seed))


def _locate_leading_edge(root: ArrayLike, span: ArrayLike, sweep: float, dihedral: float) -> np.ndarray:
    """Return the (..., 3) points of a wing's leading edge at distances `span` from its `root`."""
    return np.add(root, np.asarray(span)[..., None] * [np.cos(dihedral), np.sin(dihedral), -np.tan(sweep)])


def _build_wing(
    root: ArrayLike, span: float, chords: ArrayLike, sweep: float, dihedral: float = 0.0
) -> Shape:
    """Build a wing, tailplane or fin at +x, with `chords` evenly spaced from root to tip.

    The angles `sweep` and `dihedral` are in radians.
    """
    chords = np.asarray(chords)
    edge = _locate_leading_edge(root, np.linspace(0, span, len(chords)), sweep, dihedral)
    section = AIRFOIL @ np.array([[0, 0, -1], [-0.07 * np.sin(dihedral), 0.07 * np.cos(dihedral), 0]])
    return loft_sections(edge[:, None] + chords[:, None, None] * section)


def _build_pod(center: ArrayLike, length: float, radius: float, profile: ArrayLike) -> Shape:
    """Build a solid of revolution along z, with the relative radii `profile` from back to front."""
    radii = radius * np.asarray(profile)[:, None]
    return build_tube(
        np.add(center, np.outer(np.linspace(-0.5, 0.5, len(radii)), [0, 0, length])), radii, HULL_SECTION
    )


def _build_airliner(rng: np.random.Generator) -> Shape:
    radius = rng.uniform(0.038, 0.062)
    stations = [0, 0.12, 0.3, 0.84, 0.92, 0.975, 1]
    rise = radius * np.array([0.6, 0.35, 0, 0, -0.1, -0.28, -0.35])
    radii = radius * np.array([0.15, 0.6, 1, 1, 0.85, 0.48, 0.1])
    fuselage = build_tube(np.stack([0 * rise, rise, stations], axis=1), radii[:, None], HULL_SECTION)

    span, sweep, dihedral = rng.uniform([0.4, 0.35, 0.04], [0.55, 0.65, 0.13])
    root = [0, radius * choose_option(rng, [-0.55, -0.55, -0.55, 0.7]), rng.uniform(0.58, 0.68)]
    chords = rng.uniform(0.18, 0.25) * np.array([1, 0.55, 0.38, 0.2])
    side_parts = [_build_wing(root, span, chords, sweep, dihedral)]
    if rng.random() < 0.4:  # Winglets.
        tip = _locate_leading_edge(root, span, sweep, dihedral)
        side_parts.append(_build_wing(tip, 0.04, [chords[-1], 0.015], sweep=0.7, dihedral=1.2))

    nacelle_profile = [0.55, 0.9, 1, 0.9]
    engine_radius = rng.uniform(0.02, 0.03)
    wing_engine_fractions = choose_option(rng, [[0.33], [0.33], [0.3, 0.58], []])
    for span_fraction in wing_engine_fractions:
        center = _locate_leading_edge(root, span_fraction * span, sweep, dihedral) - [
            0,
            0.85 * engine_radius,
            0,
        ]
        side_parts.append(_build_pod(center, 0.11, engine_radius, nacelle_profile))
    if not wing_engine_fractions:
        side_parts.append(
            _build_pod(
                [0.85 * radius + 0.7 * engine_radius, radius / 2, 0.24], 0.12, engine_radius, nacelle_profile
            )
        )

    fin_root = [0, 0.5 * radius, 0.19]
    fin_height = rng.uniform(0.15, 0.21)
    fin_sweep = rng.uniform(0.6, 0.8)
    fin = _build_wing(fin_root, fin_height, [0.16, 0.07], fin_sweep, VERTICAL_DIHEDRAL)
    # Engines on the tail push the tailplane to the top of the fin.
    tail_root = (
        [0, 0.5 * radius, 0.13]
        if wing_engine_fractions
        else _locate_leading_edge(fin_root, fin_height, fin_sweep, VERTICAL_DIHEDRAL)
    )
    side_parts.append(_build_wing(tail_root, rng.uniform(0.14, 0.2), [0.1, 0.035], sweep + 0.1, dihedral))
    return merge_shapes(fuselage, fin, add_mirror_image(*side_parts))


def _build_fighter(rng: np.random.Generator) -> Shape:
    radius = rng.uniform(0.036, 0.05)
    is_twin_engined = rng.random() < 0.5
    heights = radius * np.array([0.65, 0.95, 1, 1, 0.85, 0.5, 0.04])
    widths = heights * (1 + (0.9 if is_twin_engined else 0.2) * np.array([1, 1, 1, 0.3, 0, 0, 0]))
    axis = np.outer([0, 0.12, 0.45, 0.66, 0.8, 0.91, 1], [0, 0, 1])
    fuselage = build_tube(axis, np.stack([widths, heights], axis=1), HULL_SECTION)
    canopy = _build_pod([0, 0.75 * radius, rng.uniform(0.7, 0.77)], 0.22, 0.028, [0.2, 0.75, 1, 0.85, 0.15])
    side_parts = [
        _build_pod(
            [1.1 * radius, -0.3 * radius, 0.42], rng.uniform(0.3, 0.45), 0.6 * radius, [0.7, 1, 1, 0.9]
        )
    ]

    span = rng.uniform(0.27, 0.4)
    front = rng.uniform(0.56, 0.68)
    is_delta = rng.random() < 0.4
    if is_delta:
        rear = 0.08
        tip_chord = 0.025
    else:
        rear = rng.uniform(0.22, 0.28)
        tip_chord = rng.uniform(0.06, 0.1)
    sweep = np.arctan((front - rear - tip_chord + rng.uniform(-0.02, 0.07)) / span)
    root = [0, 0, front]
    side_parts.append(_build_wing(root, span, [front - rear, tip_chord], sweep))
    if not is_delta:
        side_parts.append(_build_wing([0, 0, 0.22], rng.uniform(0.17, 0.24), [0.19, 0.05], sweep=0.75))
    elif rng.random() < 0.6:  # Canards.
        side_parts.append(_build_wing([0, 0.3 * radius, front + 0.12], 0.14, [0.13, 0.025], sweep=0.8))
    for span_fraction in choose_option(rng, MISSILE_LAYOUTS):
        drop = 0.012 if span_fraction < 1 else 0.0  # A missile at the tip is level with the wing.
        center = _locate_leading_edge(root, span_fraction * span, sweep, 0) - [0, drop, 0.04]
        side_parts.append(_build_pod(center, 0.2, 0.009, [0.8, 1, 1, 1, 1, 0.1]))

    fin_height = rng.uniform(0.15, 0.21)
    if is_twin_engined:
        side_parts.append(
            _build_wing([radius, 0, 0.26], fin_height, [0.2, 0.06], 0.7, rng.uniform(1.1, VERTICAL_DIHEDRAL))
        )
        return merge_shapes(fuselage, canopy, add_mirror_image(*side_parts))
    fin = _build_wing([0, 0, 0.31], fin_height + 0.03, [0.27, 0.06], 0.85, VERTICAL_DIHEDRAL)
    return merge_shapes(fuselage, canopy, fin, add_mirror_image(*side_parts))
