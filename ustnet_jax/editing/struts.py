"""Plain struts for a piece that hung from the removed part."""

import numpy as np
from scipy.spatial import KDTree

from ustnet_jax.editing.fitting import Fit, Host
from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.surface import Surface, list_reflections
from ustnet_jax.geometry.shape import join_shapes
from ustnet_jax.geometry.sweeps import SQUARE_SECTION, loft_sections, sweep_section

# Fractions of the loose piece's half-width. There, a pair of struts is both steady and clear of the edge.
STRUT_OFFSET = 0.6
STRUT_OFFSET_TOLERANCE = 0.15


def build_struts(host: Host, settings: Settings) -> Fit | None:
    """Join the host's two largest clusters where they are nearest, with a strut on each mirrored side.

    Args:
        host: The body and its mirror axes.
        settings: The struts' radius and maximum length.

    Returns:
        The struts as a fit without a donor; or None if the body has one cluster, or the gap is too long.
    """
    body = host.body
    clusters_by_size = np.argsort(-np.bincount(body.clusters))
    if len(clusters_by_size) < 2:
        return None
    main_samples = np.flatnonzero(body.clusters == clusters_by_size[0])
    loose_samples = np.flatnonzero(body.clusters == clusters_by_size[1])
    for axis in host.axes:
        offsets = np.abs(body.points[loose_samples, axis])
        deviations = np.abs(offsets - STRUT_OFFSET * offsets.max())
        loose_samples = loose_samples[deviations <= deviations.min() + STRUT_OFFSET_TOLERANCE * offsets.max()]

    gaps, nearest_indices = KDTree(body.points[main_samples]).query(body.points[loose_samples])
    if gaps.min() > settings.max_strut_length:
        return None
    main_sample = main_samples[nearest_indices[gaps.argmin()]]
    loose_sample = loose_samples[gaps.argmin()]
    path = np.array([_find_anchor(body, sample, settings) for sample in (main_sample, loose_sample)])

    side_direction = np.eye(3)[np.abs(path[1] - path[0]).argmin()]
    struts = [
        loft_sections(sweep_section(path * signs, settings.strut_radius, SQUARE_SECTION, side_direction))
        for signs in list_reflections(host.axes)
    ]
    part = join_shapes(struts)
    return Fit("", part, host_samples=np.full(len(part.faces), main_sample), gap=0, error=0, cost=0)


def _find_anchor(body: Surface, sample: int, settings: Settings) -> np.ndarray:
    """Return the centroid, (3,), of the surface near a sample. It is inside a thin solid, off its edge."""
    is_near = np.linalg.norm(body.points - body.points[sample], axis=1) < 1.5 * settings.max_clearance
    return body.points[is_near & (body.clusters == body.clusters[sample])].mean(0)
