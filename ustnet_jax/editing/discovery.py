"""Finding each domain's part from the domain labels alone, by trying hypotheses.

The content of two domains is what cannot be told apart. So each hypothesis is scored by removing its parts,
and measuring how far apart the remaining bodies still are.
"""

import enum
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ustnet_jax.editing.domains import Examples, select_examples
from ustnet_jax.editing.hypotheses import Candidate, Hypothesis, propose_hypotheses
from ustnet_jax.editing.separation import (
    Bodies,
    compute_aligned_features,
    compute_coarse_features,
    compute_label_margins,
    extract_bodies,
    measure_global_separation,
    measure_proportion_separation,
    measure_separation,
)
from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.surface import Surface
from ustnet_jax.training.background import iterate_until_cancelled

MIN_SHAPE_COUNT = 4  # of each domain
MAX_SHAPE_COUNT = 56
MAX_SUSPECT_FRACTION = 0.15
MIN_PART_PROBABILITY = 0.35
MIN_REMOVED_FRACTION = 0.005
MAX_REMOVED_FRACTION = 0.95  # in the sum over both domains
# Separations are squared effect sizes. Two samples of one domain stay below the first constant plus the
# second times the sampling variance.
MIN_SEPARATION = 0.4
SAMPLING_NOISE_FACTOR = 4.0
# Below both, the domains may differ by a part that is too small for the grids.
MIN_UNALIGNED_SEPARATION = 12.0
MIN_PROPORTION_SEPARATION = 4.0
MAX_GLOBAL_SEPARATION = 16.0  # Above it, shapes differ everywhere.
# A hypothesis is confirmed if it leaves this fraction of the separation, and this distance per part.
MAX_REMAINING_FRACTION = 0.4
MAX_CONFIRMED_DISTANCE = 5.0
MIN_EXPLAINED_SEPARATION = 0.65  # per part, as cutting an end off both domains removes any faint difference
REMOVAL_ERROR_FRACTION = 0.02  # of the separation, which even the right hypothesis leaves
# One that meets only these limits is plausible, so the domains may not be taken to differ everywhere.
MAX_PLAUSIBLE_FRACTION = 0.5
MAX_PLAUSIBLE_DISTANCE = 12.0
STRONG_SEPARATION = 20.0  # A part that explains so much is plausible, even if the bodies differ everywhere.
# The costs by which a simpler hypothesis is preferred, in units of the remaining fraction.
COST_PER_PART = 0.1
COST_PER_REMOVED_FRACTION = 0.1
MIN_COST_MARGIN = 0.04  # by which the best hypothesis must beat one that contradicts it
MIN_AGREEING_OVERLAP = 0.5
MAX_REPLACEMENT_OFFSET = 5.0  # in voxels, between the centres of two parts that replace each other


class Verdict(enum.Enum):
    """The outcome of `discover_parts`."""

    CONFIRMED = enum.auto()  # The first trial is right.
    UNSURE = enum.auto()  # No plausible part is confirmed, or two are, or the domains hardly differ.
    NO_PART = enum.auto()  # The domains differ in some other way.


class Trial(NamedTuple):
    """The score of one hypothesis.

    Attributes:
        hypothesis: the parts that were removed.
        remaining_fraction: the separation of the bodies, over that of the whole shapes.
        distance: the separation of the bodies, plus that of their proportions, less the error of removal.
        removed_fraction: the sum over both domains of the fraction of a shape that was removed.
        global_separation: that of the bodies, by `measure_global_separation`.
        explained_separation: the separation of the whole shapes, less that of the bodies.
        is_one_trait: false for two parts in different regions, of which only the user knows which is meant.
    """

    hypothesis: Hypothesis
    remaining_fraction: float
    distance: float
    removed_fraction: float
    global_separation: float
    explained_separation: float
    is_one_trait: bool

    @property
    def has_part(self) -> tuple[bool, ...]:
        return tuple(candidate is not None for candidate in self.hypothesis)

    @property
    def cost(self) -> float:
        complexity = COST_PER_PART * sum(self.has_part) + COST_PER_REMOVED_FRACTION * self.removed_fraction
        return self.remaining_fraction + complexity

    @property
    def is_confirmed(self) -> bool:
        max_distance = MAX_CONFIRMED_DISTANCE / sum(self.has_part)
        return (
            self.is_one_trait
            and self.explained_separation >= MIN_EXPLAINED_SEPARATION * sum(self.has_part)
            and self.global_separation <= MAX_GLOBAL_SEPARATION
            and self.remaining_fraction <= MAX_REMAINING_FRACTION
            and self.distance <= max_distance
        )

    @property
    def is_plausible(self) -> bool:
        if self.global_separation > MAX_GLOBAL_SEPARATION and self.explained_separation < STRONG_SEPARATION:
            return False
        return self.remaining_fraction <= MAX_PLAUSIBLE_FRACTION and self.distance <= MAX_PLAUSIBLE_DISTANCE


class Discovery(NamedTuple):
    """The result of `discover_parts`."""

    verdict: Verdict
    trials: list[Trial]  # The best comes first.
    examples: list[Examples]  # of each domain, in the order of the hypotheses' arrays


def discover_parts(domains: Sequence[Examples], settings: Settings) -> Discovery:
    """Decide whether two domains differ by a part, and by which.

    Args:
        domains: the example shapes of both domains. A few may be in the wrong one.
        settings: the seed and the settings of the alignment.

    Returns:
        The verdict, and the hypotheses that were tried.
    """
    examples = [select_examples(domain, MAX_SHAPE_COUNT) for domain in domains]
    if min(map(len, examples)) < MIN_SHAPE_COUNT:
        return Discovery(Verdict.NO_PART, [], examples)
    features = _compute_whole_features(examples, settings)
    sampling_variance = sum(1 / len(domain) for domain in examples)
    if (
        measure_separation(features, settings.seed)
        < MIN_SEPARATION + SAMPLING_NOISE_FACTOR * sampling_variance
    ):
        return Discovery(_decide_without_part(examples, features), [], examples)

    examples = _remove_suspects(examples, features)
    surfaces = [list(domain.values()) for domain in examples]
    whole_separation = measure_separation(_compute_whole_features(examples, settings), settings.seed)
    trials = [
        trial
        for hypothesis in iterate_until_cancelled(propose_hypotheses(surfaces, settings))
        if (trial := _try_hypothesis(hypothesis, surfaces, max(whole_separation, MIN_SEPARATION), settings))
    ]
    trials.sort(key=_get_rank)
    if not any(trial.is_plausible for trial in trials):
        return Discovery(_decide_without_part(examples, features), trials, examples)
    return Discovery(_decide_between_trials(trials, surfaces), trials, examples)


def remove_suspect_examples(domains: Sequence[Examples], settings: Settings) -> list[Examples]:
    """Return both `domains` without the shapes that a cross-validated classifier puts in the other one."""
    if min(map(len, domains)) < MIN_SHAPE_COUNT:
        return list(domains)
    return _remove_suspects(domains, _compute_whole_features(domains, settings))


def _remove_suspects(domains: Sequence[Examples], features: list[np.ndarray]) -> list[Examples]:
    trusted_domains: list[Examples] = []
    for examples, margins in zip(domains, compute_label_margins(features), strict=True):
        min_margin = min(0.0, np.quantile(margins, MAX_SUSPECT_FRACTION, method="lower"))
        trusted_domains.append(dict(itertools.compress(examples.items(), margins >= min_margin)))
    return trusted_domains


def _extract_domain_bodies(surfaces: Sequence[Surface], probabilities: np.ndarray | None) -> Bodies:
    occupancies = np.array([surface.occupancy for surface in surfaces])
    sizes = np.array([surface.box.size for surface in surfaces])
    part_masks = np.zeros_like(occupancies) if probabilities is None else probabilities > MIN_PART_PROBABILITY
    return extract_bodies(occupancies, sizes, part_masks)


def _compute_whole_features(domains: Sequence[Examples], settings: Settings) -> list[np.ndarray]:
    shapes = [_extract_domain_bodies(list(examples.values()), None) for examples in domains]
    return compute_aligned_features(shapes, settings.alignment_stiffness)


def _try_hypothesis(
    hypothesis: Hypothesis, domains: Sequence[Sequence[Surface]], whole_separation: float, settings: Settings
) -> Trial | None:
    """Remove the parts and compare the bodies. Return None if a part is too small or too large."""
    bodies = []
    for surfaces, candidate in zip(domains, hypothesis, strict=True):
        bodies.append(_extract_domain_bodies(surfaces, candidate.probabilities if candidate else None))
        if candidate and bodies[-1].removed_fraction < MIN_REMOVED_FRACTION:
            return None
    removed_fraction = sum(domain.removed_fraction for domain in bodies)
    if removed_fraction > MAX_REMOVED_FRACTION:
        return None
    features = compute_aligned_features(bodies, settings.alignment_stiffness)
    separation = measure_separation(features, settings.seed)
    return Trial(
        hypothesis,
        remaining_fraction=separation / whole_separation,
        distance=separation
        + measure_proportion_separation(bodies)
        - REMOVAL_ERROR_FRACTION * whole_separation,
        removed_fraction=removed_fraction,
        global_separation=measure_global_separation(features),
        explained_separation=whole_separation - separation,
        is_one_trait=_measure_part_offset(hypothesis, domains) <= MAX_REPLACEMENT_OFFSET,
    )


def _mask_part_voxels(candidate: Candidate, surfaces: Sequence[Surface]) -> np.ndarray:
    occupancies = np.array([surface.occupancy for surface in surfaces])
    return occupancies & (candidate.probabilities > MIN_PART_PROBABILITY)


def _measure_part_offset(hypothesis: Hypothesis, domains: Sequence[Sequence[Surface]]) -> float:
    """Return the distance in voxels between the centres of the two domains' parts, or 0 for one part."""
    centers = [
        np.argwhere(_mask_part_voxels(candidate, surfaces))[:, 1:].mean(0)
        for candidate, surfaces in zip(hypothesis, domains, strict=True)
        if candidate
    ]
    return float(np.linalg.norm(centers[0] - centers[-1]))


def _get_rank(trial: Trial) -> tuple[bool, bool, float]:
    """Return the sort key of `trial`. Of two with nearly the same cost, a confirmed one comes first."""
    return not trial.is_plausible, not trial.is_one_trait, trial.cost - MIN_COST_MARGIN * trial.is_confirmed


def _decide_without_part(domains: Sequence[Examples], aligned_features: list[np.ndarray]) -> Verdict:
    """Return NO_PART if the shapes or their proportions clearly differ, and otherwise UNSURE."""
    shapes = [_extract_domain_bodies(list(examples.values()), None) for examples in domains]
    features = [compute_coarse_features(domain.grids) for domain in shapes]
    if (
        measure_separation(features, seed=0) >= MIN_UNALIGNED_SEPARATION
        or measure_proportion_separation(shapes) >= MIN_PROPORTION_SEPARATION
        or measure_global_separation(aligned_features) > MAX_GLOBAL_SEPARATION
    ):
        return Verdict.NO_PART
    return Verdict.UNSURE


def _decide_between_trials(trials: list[Trial], domains: Sequence[Sequence[Surface]]) -> Verdict:
    best_trial, *other_trials = trials
    competing_trials = [
        trial
        for trial in other_trials
        if trial.is_confirmed and trial.cost < best_trial.cost + MIN_COST_MARGIN
    ]
    if best_trial.is_confirmed and all(
        _is_same_part(best_trial, competing_trial, domains) for competing_trial in competing_trials
    ):
        return Verdict.CONFIRMED
    return Verdict.UNSURE


def _is_same_part(first: Trial, second: Trial, domains: Sequence[Sequence[Surface]]) -> bool:
    """Whether the trials have parts in the same domains, and most of the smaller lies in the larger."""
    if first.has_part != second.has_part:
        return False
    for surfaces, *candidates in zip(domains, first.hypothesis, second.hypothesis, strict=True):
        masks = [_mask_part_voxels(candidate, surfaces) for candidate in candidates if candidate]
        if masks and (masks[0] & masks[1]).sum() < MIN_AGREEING_OVERLAP * min(mask.sum() for mask in masks):
            return False
    return True
