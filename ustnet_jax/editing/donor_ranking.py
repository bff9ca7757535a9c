"""Extracting the parts of a domain's training shapes, and keeping those that suit other shapes best."""

from collections.abc import Sequence

import numpy as np
from scipy.special import logit

from ustnet_jax.data.dataset import select_evenly_spaced_indices
from ustnet_jax.editing.attempt import attach_part, match_representation
from ustnet_jax.editing.domains import Domain, select_examples
from ustnet_jax.editing.donors import Donor, build_donor
from ustnet_jax.editing.edit import Corrections
from ustnet_jax.editing.fitting import Host, fit_donors
from ustnet_jax.editing.part_labels import divide_by_marks
from ustnet_jax.editing.parts import PartEditor
from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.surface import Surface
from ustnet_jax.editing.voxels import align_grids, compute_density
from ustnet_jax.geometry.sampling import compute_face_areas
from ustnet_jax.geometry.shape import Shape, join_shapes
from ustnet_jax.training.background import iterate_until_cancelled, map_in_threads

CANDIDATES_PER_DONOR = 1.1
MIN_KEPT_DONOR_COUNT = 8
KEPT_DONOR_FRACTION = 0.75
TYPICAL_LOGIT_QUANTILE = 0.15
FIT_COST_QUANTILE = 0.25  # A donor need suit only some hosts.
CLASSIFIED_TRIAL_STRIDE = 3
UNLIKE_BODY_COST = 0.7
COMPARED_HOST_COUNT = 12
MEMBER_COUNT_QUANTILE = 0.25
MAD_TO_DEVIATION = 1.4826  # For a normal distribution, from the median absolute deviation.
MIN_BOUND_DEVIATION = 0.07  # as a fraction of the body's box
MAX_BOUND_DEVIATION_COUNT = 3.0


def extract_marked_donors(
    domain: Domain, count: int, axes: tuple[int, ...], settings: Settings
) -> list[Donor]:
    """Return the usable parts of up to `count` marked examples of `domain`, whose mirror axes are `axes`."""
    marked_examples = select_examples({name: domain.examples[name] for name in domain.marks}, count)
    donors = (
        build_donor(
            name,
            divide_by_marks(surface, domain.marks[name]),
            surface.find_mirror_axes(axes),
            surface.box.low[1],
            settings,
        )
        for name, surface in iterate_until_cancelled(marked_examples.items())
    )
    return [donor for donor in donors if donor]


def select_donors(editor: PartEditor, domain: Domain, side: int, hosts: Sequence[Host]) -> tuple[Donor, ...]:
    """Extract the parts of a domain's examples, and keep the best as donors.

    They are ranked by their fit to `hosts`, by how typical their size is, by the classifier's confidence in
    the grafted results, and by how well their own bodies match the hosts.

    Args:
        editor: segments and classifies the shapes.
        domain: the examples.
        side: their domain's index in `editor`, 0 or 1.
        hosts: bodies of the other domain.

    Returns:
        The donors, the best first.
    """
    settings = editor.settings
    donors = _extract_donors(editor, domain, side)
    is_outlier = find_outlying_donors(donors)
    donors = [
        donor
        for donor, is_dropped in zip(donors, is_outlier, strict=True)
        if donor.name in domain.marks or not is_dropped
    ]
    if not donors or not hosts:
        return tuple(donors)

    def compute_logit(surface: Surface) -> float:
        return logit(editor.classifier(surface)[side].clip(1e-6, 1 - 1e-6))

    example_logits = [compute_logit(surface) for surface in domain.examples.values()]
    typical_logit = max(np.quantile(example_logits, TYPICAL_LOGIT_QUANTILE), 1)
    donor_indices = {donor.name: index for index, donor in enumerate(donors)}
    host_indices = select_evenly_spaced_indices(len(hosts), settings.trial_host_count)
    fit_costs = np.full((len(donors), len(host_indices)), np.inf)
    trait_deficits = np.zeros(len(donors))
    for trial, host_index in enumerate(iterate_until_cancelled(host_indices)):
        host = hosts[host_index]
        for fit in fit_donors(host, donors, len(donors), settings, Corrections()):
            fit_costs[donor_indices[fit.donor], trial] = fit.cost
            if trial % CLASSIFIED_TRIAL_STRIDE == 0:
                graft = attach_part(host.body, match_representation(host.body, fit.part))
                trait_deficits[donor_indices[fit.donor]] += max(0, 1 - compute_logit(graft) / typical_logit)

    measures = np.array([_measure_part(donor) for donor in donors])
    atypicalities = np.square(measures - np.median(measures, axis=0)).sum(1)
    penalties = settings.outlier_cost * atypicalities + settings.weak_trait_cost * trait_deficits
    penalties += UNLIKE_BODY_COST * _measure_body_mismatches(donors, hosts, settings)
    order = np.argsort(np.quantile(fit_costs, FIT_COST_QUANTILE, axis=1, method="lower") + penalties)
    kept_count = min(
        settings.max_donor_count, max(MIN_KEPT_DONOR_COUNT, int(KEPT_DONOR_FRACTION * len(order)))
    )
    return tuple(
        donors[index]._replace(base_cost=float(donors[index].base_cost + penalties[index]))
        for index in order[:kept_count]
    )


def _extract_donors(editor: PartEditor, domain: Domain, side: int) -> list[Donor]:
    """Take the marked parts, and then segment as many other examples as are needed, symmetric ones if any."""
    axes = editor.segmenter.axes
    part_count = np.count_nonzero(editor.part_fractions)
    candidate_count = round(CANDIDATES_PER_DONOR * editor.settings.max_donor_count / np.sqrt(part_count))
    donors = extract_marked_donors(domain, candidate_count, axes, editor.settings)
    unmarked_surfaces = {
        name: surface for name, surface in domain.examples.items() if name not in domain.marks
    }
    symmetric_surfaces = {
        name: surface for name, surface in unmarked_surfaces.items() if surface.find_mirror_axes(axes) == axes
    }
    candidates = select_examples(symmetric_surfaces or unmarked_surfaces, candidate_count - len(donors))

    def extract_donor(name: str) -> Donor | None:
        return editor.extract_donor(name, candidates[name], editor.segmenter(candidates[name]), side)

    return donors + [donor for donor in map_in_threads(extract_donor, candidates) if donor]


def find_outlying_donors(donors: Sequence[Donor]) -> np.ndarray:
    """Mask the `donors` whose part was probably cut wrongly, as its structure or its outline is unusual.

    That is a part with fewer members than nearly all others, so that something joins them, or one whose
    box ends far from the median in robust standard deviations.
    """
    if len(donors) < MIN_KEPT_DONOR_COUNT:
        return np.zeros(len(donors), bool)
    member_counts = np.array([len(donor.members) for donor in donors])
    has_few_members = member_counts < np.quantile(member_counts, MEMBER_COUNT_QUANTILE, method="lower")
    bounds = []
    for donor in donors:
        fractions = donor.body_box.to_fractions(np.concatenate([member.vertices for member in donor.members]))
        bounds.append(np.r_[fractions.min(0), fractions.max(0)])
    differences = np.abs(bounds - np.median(bounds, axis=0))
    deviations = np.maximum(MAD_TO_DEVIATION * np.median(differences, axis=0), MIN_BOUND_DEVIATION)
    return has_few_members | (differences > MAX_BOUND_DEVIATION_COUNT * deviations).any(1)


def _measure_body_mismatches(
    donors: Sequence[Donor], hosts: Sequence[Host], settings: Settings
) -> np.ndarray:
    """Return, for each donor, how far its body's distance from the nearest host exceeds the median's.

    A body that is unlike every host has lost more than its part, or less.
    """
    bodies = compute_density(np.array([donor.body_occupancy for donor in donors]))
    host_distances = [
        align_grids(compute_density(hosts[index].body.occupancy), bodies, settings.alignment_stiffness)[1]
        for index in select_evenly_spaced_indices(len(hosts), COMPARED_HOST_COUNT)
    ]
    distances = np.min(host_distances, axis=0)
    return (distances / max(np.median(distances), 1e-3) - 1).clip(0)


def _measure_part(donor: Donor) -> np.ndarray:
    """Return the logarithms of a part's extents, of its number of joints and of its area."""
    part = join_shapes([Shape(member.vertices, member.faces) for member in donor.members])
    joint_count = sum(member.joint_labels.max() + 1 for member in donor.members)
    extents = np.ptp(part.vertices, axis=0) + 0.1
    return np.log([*extents, joint_count ** (2 / 3), compute_face_areas(part).sum() ** 0.5])
