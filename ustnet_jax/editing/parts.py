"""Part editing: remove the source domain's part, attach the target domain's, and check the result.

Either part may be empty, so adding, removing, replacing and swapping are the same thing.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ustnet_jax.editing.attempt import Attempt, attach_part, match_representation
from ustnet_jax.editing.checks import build_checks, check_removal, check_result, check_structure
from ustnet_jax.editing.classifier import OccupancyClassifier
from ustnet_jax.editing.donors import Donor, build_donor
from ustnet_jax.editing.edit import Check, Corrections
from ustnet_jax.editing.example_fitting import fit_parts
from ustnet_jax.editing.examples import PartExample
from ustnet_jax.editing.fitting import Fit, Host
from ustnet_jax.editing.healing import heal_division
from ustnet_jax.editing.part_removal import (
    FOOT_EVIDENCE_FACTOR,
    CutThresholds,
    Division,
    create_empty_division,
    find_support_samples,
    remove_part,
)
from ustnet_jax.editing.segmenter import Segmenter
from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.slabs import SLAB_PROBABILITY, remove_base, remove_end, remove_walls
from ustnet_jax.editing.struts import build_struts
from ustnet_jax.editing.surface import Surface

MIN_TRAIT_SCORE = 1.1  # for the sum of the segmenter's vote and the classifier's probability, each 0 to 1
MAX_SUPPORT_PROBABILITY = 0.05  # Samples with a lower part probability are certainly of the body.
CLEAN_DIVISION_ATTEMPT_COUNT = 3


class PartEditor(NamedTuple):
    """Edits between two domains, numbered 0 and 1. Each tuple has an entry for each."""

    segmenter: Segmenter
    classifier: OccupancyClassifier
    part_fractions: tuple[float, ...]  # of the surface that the domain's part usually takes; 0 if it has none
    stands_on_part: tuple[bool, ...]
    is_wall_part: tuple[bool, ...]  # whether it is usually the upper half of a wall at one end of the shape
    donors: tuple[tuple[Donor, ...], ...]
    settings: Settings

    def has_trait(self, surface: Surface, probabilities: np.ndarray, domain: int) -> bool:
        """Whether the classifier and the segmenter's (samples, 2) `probabilities` jointly assign `surface` to
        `domain`, which is 0 or 1.
        """
        # A part is fully present once it covers half of its usual fraction of the surface.
        relative_fractions = (probabilities > 0.5).mean(0) / np.maximum(self.part_fractions, 1e-9)
        presence_scores = np.minimum(2 * relative_fractions, 1)
        # The domain's own part votes for it, and the other domain's part against it.
        votes = [
            presence_scores[side] if side == domain else 1 - presence_scores[side]
            for side in range(2)
            if self.part_fractions[side]
        ]
        return bool(np.mean(votes) + self.classifier(surface)[domain] > MIN_TRAIT_SCORE)

    def generate_divisions(
        self,
        surface: Surface,
        part_probabilities_by_domain: np.ndarray,
        domain: int,
        prefers_slab: bool = False,
    ) -> Iterator[tuple[Division, list[Check]]]:
        """Generate the distinct removals of a part, trying each of `settings.cut_thresholds`.

        Args:
            surface: the shape.
            part_probabilities_by_domain: the segmenter's (samples, 2) output.
            domain: whose part to remove, 0 or 1.
            prefers_slab: whether the first division, if it has deep notches, is preceded by one that removes
                the shape's whole base or side walls. That suits the body, but not a donor.

        Returns:
            An iterator of divisions, each with its checks "removed" and "spared".
        """
        mirror_axes = surface.find_mirror_axes(self.segmenter.axes)
        # Where parts replace each other, the segmenter may find one and still mistake it for the other.
        probabilities = part_probabilities_by_domain.sum(1).clip(0, 1) * bool(self.part_fractions[domain])
        if surface.shape.is_mesh:
            is_support = find_support_samples(surface, probabilities < MAX_SUPPORT_PROBABILITY)
            probabilities = np.where(is_support, 0, probabilities)
        else:  # A cloud has no flush cuts, so uncertain points are removed to avoid stubs.
            probabilities = (2 * probabilities).clip(0, 1)
        settings = self.settings

        is_on_floor = surface.box.to_fractions(surface.points)[:, 1] < settings.floor_height_fraction
        previous_masks: list[np.ndarray] = []
        for thresholds in itertools.starmap(CutThresholds, settings.cut_thresholds):
            evidence = probabilities - thresholds.threshold
            if not self.stands_on_part[domain]:
                evidence[is_on_floor & (evidence < 0)] *= FOOT_EVIDENCE_FACTOR
            division = remove_part(surface, evidence, mirror_axes, thresholds, settings)
            if not previous_masks:
                for slab in self._generate_slabs(surface, division, evidence, domain, prefers_slab):
                    slab_probabilities = np.maximum(probabilities, SLAB_PROBABILITY * slab.is_cut)
                    yield slab, check_removal(surface, slab, slab_probabilities, settings)
            if not any(np.array_equal(division.is_removed, mask) for mask in previous_masks):
                previous_masks.append(division.is_removed)
                yield division, check_removal(surface, division, probabilities, settings)

    def _generate_slabs(
        self,
        surface: Surface,
        notched_division: Division,
        evidence: np.ndarray,
        domain: int,
        prefers_slab: bool,
    ) -> Iterator[Division]:
        """Generate the alternatives to `notched_division` that remove a whole end of the shape."""
        mirror_axes = surface.find_mirror_axes(self.segmenter.axes)
        if prefers_slab and surface.shape.is_mesh:
            if (
                notched_division.is_removed.any() and not notched_division.plane_count
            ):  # Whole pieces need no cut.
                return
            if self.stands_on_part[domain]:
                slab = remove_base(surface, notched_division, evidence, self.settings)
            else:
                slab = remove_walls(surface, notched_division, evidence, mirror_axes, self.settings)
            if slab:
                yield slab
        if self.is_wall_part[domain] and (
            slab := remove_end(surface, evidence > 0, mirror_axes, self.settings)
        ):
            yield slab

    def generate_attempts(
        self,
        surface: Surface,
        probabilities: np.ndarray,
        direction: tuple[int, int],
        corrections: Corrections,
        donors: Sequence[Donor | PartExample],
        given_division: Division | None = None,
    ) -> Iterator[Attempt]:
        """Generate checked edits lazily: each division with each fitted donor, and last with struts.

        Args:
            surface: the shape.
            probabilities: the segmenter's (samples, 2) output.
            direction: the source and target domains, each 0 or 1.
            corrections: the user's choice of cut, and constraints on the added part. Marks are not applied.
            donors: the candidates for the added part.
            given_division: the removal to use in place of the editor's own.

        Returns:
            An iterator of attempts, the most promising first, including those that fail.
        """
        source, target = direction
        settings = self.settings
        cuts: Iterable[tuple[int | None, tuple[Division, list[Check]]]]
        if given_division or not self.part_fractions[source]:
            cuts = [(None, (given_division or create_empty_division(surface), []))]
        else:
            prefers_slab = self.stands_on_part[source] or not self.part_fractions[target]
            cuts = enumerate(self.generate_divisions(surface, probabilities, source, prefers_slab))
            if corrections.cut is not None:
                cuts = itertools.islice(cuts, corrections.cut, corrections.cut + 1)
        axes = surface.find_mirror_axes(self.segmenter.axes)
        check_attempt = functools.partial(self.check_attempt, surface, direction)

        disconnected_cuts = []
        for cut, (division, cut_checks) in cuts:
            if cut is not None:
                cut_checks += build_checks(found=division.is_removed.any())
                division = heal_division(surface, division)
            host = Host(division.body, axes, surface.box.low[1])
            if not self.part_fractions[target]:
                yield (removal_only := check_attempt(division, cut_checks, None, cut))
                if removal_only.failed_checks == {"connected"}:
                    disconnected_cuts.append((division, cut_checks, host, cut))
                continue
            for rank, fit in enumerate(
                fit_parts(host, donors, settings.fitted_donor_count, settings, corrections)
            ):
                yield (attempt := check_attempt(division, cut_checks, fit, cut))
                # Another donor cannot fix a failed cut, and seldom fixes a defect of the body.
                if not all(check.passed for check in cut_checks) or (
                    rank > 1 and attempt.failed_checks & {"connected", "closed", "stubs", "gaps"}
                ):
                    break
        for division, cut_checks, host, cut in disconnected_cuts:
            if struts := build_struts(host, settings):
                yield check_attempt(division, cut_checks, struts, cut)

    def check_attempt(
        self,
        surface: Surface,
        direction: tuple[int, int],
        division: Division,
        cut_checks: list[Check],
        fit: Fit | None,
        cut: int | None,
    ) -> Attempt:
        """Join the body of `division` and the part of `fit`, and add that result's checks to `cut_checks`."""
        source, target = direction
        settings = self.settings
        keeps_floor = bool(self.part_fractions[target]) or not self.stands_on_part[source]
        added_part = fit and match_representation(surface, fit.part)
        result = attach_part(division.body, added_part) if added_part else division.body
        checks = cut_checks + check_result(surface, division, result, keeps_floor, settings)
        checks += build_checks(trait=self.classifier(result)[target] >= settings.min_target_probability)
        if fit and fit.copied_part:
            # The user's own part defines the trait and may be open, and any old part is known to be removed.
            waived_names = {"trait", "vacant", "closed"} if division.body.is_closed else {"trait", "vacant"}
            checks = [check for check in (*checks, *fit.checks) if check.name not in waived_names]
        elif fit:
            checks += build_checks(
                joints=fit.gap <= settings.max_joint_gap, fits=fit.error <= settings.max_fit_error
            )
        return Attempt(division, fit, added_part, checks, cut)

    def extract_donor(
        self, name: str, surface: Surface, probabilities: np.ndarray, domain: int
    ) -> Donor | None:
        """Return the shape's part as a donor, or None if `find_clean_division` finds none."""
        division = self.find_clean_division(surface, probabilities, domain)
        axes = surface.find_mirror_axes(self.segmenter.axes)
        if division is None:
            return None
        return build_donor(name, division, axes, surface.box.low[1], self.settings)

    def find_clean_division(
        self, surface: Surface, probabilities: np.ndarray, domain: int
    ) -> Division | None:
        """Return the first division that removes the part of `domain` and leaves a sound body, or None.

        Only CLEAN_DIVISION_ATTEMPT_COUNT divisions are tried. The arguments are as for `generate_divisions`.
        """
        divisions = self.generate_divisions(surface, probabilities, domain)
        for division, checks in itertools.islice(divisions, CLEAN_DIVISION_ATTEMPT_COUNT):
            if not division.is_removed.any() or not all(check.passed for check in checks):
                continue
            connected_check, stands_check, _ = check_structure(surface, division.body, True, self.settings)
            if connected_check.passed and (
                stands_check.passed or self.stands_on_part[domain] or self.is_wall_part[domain]
            ):
                return division
        return None
