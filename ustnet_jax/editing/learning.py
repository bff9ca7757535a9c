"""Learning a part editor from a few labelled shapes and many unlabelled ones, by self-training.

The first labels are the user's marks, or the noisy ones of `discovery`. A segmenter that has learned those
labels the other shapes, and learns from them in turn. Parts that are grafted on to the other domain's bodies
add shapes with exact labels.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.spatial import KDTree

from ustnet_jax.editing.classifier import compute_zone, train_classifier
from ustnet_jax.editing.discovery import remove_suspect_examples
from ustnet_jax.editing.domains import Domain, Examples, select_examples
from ustnet_jax.editing.donor_ranking import extract_marked_donors, select_donors
from ustnet_jax.editing.donors import Donor
from ustnet_jax.editing.fitting import Host
from ustnet_jax.editing.part_labels import (
    divide_by_marks,
    mask_boundary_labels,
    predict_labels,
    restrict_to_marked_region,
    synthesize_grafts,
)
from ustnet_jax.editing.part_removal import find_end_slab
from ustnet_jax.editing.parts import PartEditor
from ustnet_jax.editing.segmenter import LabeledSurface, Segmenter, train_segmenter
from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.surface import Surface
from ustnet_jax.training.background import iterate_until_cancelled, map_in_threads

Labels = Mapping[str, np.ndarray]  # By shape name: (samples,) labels of the part, from 0 to 1, or NaN.

MIN_MARKED_COPY_COUNT = 30  # A domain's few marked shapes are repeated, to weigh as much as so many others.
FIRST_ROUND_NEGATIVE_COUNT = 40
FIRST_ROUND_DONOR_COUNT = 8
MAX_SEGMENTED_HOST_COUNT = 10
MIN_RELATIVE_PART_FRACTION = 0.25  # of the median. With less, a shape's part was missed, or it has none.
SURVEYED_SHAPE_COUNT = 30
REGION_EXAMPLE_COUNT = 3  # marked shapes of each domain, which bound where a replaced part can be
MIN_WALL_SPAN = 0.7  # of the width or the depth of the shape


def label_marked_examples(domain: Domain) -> Labels:
    """Return the exact (samples,) labels of the marked examples of `domain`."""
    return {
        name: 1.0 * is_part[domain.examples[name].source_indices] for name, is_part in domain.marks.items()
    }


def learn_part_editor(
    domains: Sequence[Domain], first_labels: Sequence[Labels], axes: tuple[int, ...], settings: Settings
) -> PartEditor:
    """Learn to remove each domain's part, choose donors, and then learn from their grafts too.

    Args:
        domains: both domains.
        first_labels: for each, the labels of some of its examples, or none if it has no part.
        axes: the shapes' mirror axes.
        settings: the editor's settings.
    """
    editor = learn_part_removal(domains, first_labels, axes, settings)
    labels = _extend_labels(editor.segmenter, domains, first_labels, settings)
    training_set = _build_training_set(domains, labels, _select_negatives(domains, labels, settings))
    donors: list[tuple[Donor, ...]] = [(), ()]
    for side in np.flatnonzero(editor.part_fractions).tolist():
        hosts = _build_hosts(editor, domains[1 - side], 1 - side)
        examples_with_part = {name: domains[side].examples[name] for name in labels[side]}
        donors[side] = select_donors(editor, domains[side]._replace(examples=examples_with_part), side, hosts)
        graft_count = _count_grafts(settings) // int(np.count_nonzero(editor.part_fractions))
        training_set += synthesize_grafts(hosts, donors[side], side, graft_count, settings)
    segmenter = train_segmenter(training_set, axes, settings, editor.segmenter)

    # The grafts and the donors' bodies keep the classifier from judging by what tends to come with a part.
    occupancies = _list_occupancies(training_set)
    for side in range(2):
        if not editor.part_fractions[1 - side]:
            occupancies[1 - side] += [donor.body_occupancy for donor in donors[side]]
    classifier = train_classifier(occupancies, editor.classifier.zone, settings.seed)
    return editor._replace(segmenter=segmenter, classifier=classifier, donors=tuple(donors))


def learn_part_removal(
    domains: Sequence[Domain], first_labels: Sequence[Labels], axes: tuple[int, ...], settings: Settings
) -> PartEditor:
    """Return an editor without donors, after two rounds. The arguments are those of `learn_part_editor`."""
    labels = [_drop_missed_parts(domain, first) for domain, first in zip(domains, first_labels, strict=True)]
    negatives = _select_negatives(domains, labels, settings)
    grafts = _graft_marked_parts(domains, negatives, axes, settings)
    few_negatives = [select_examples(examples, FIRST_ROUND_NEGATIVE_COUNT) for examples in negatives]
    segmenter = train_segmenter(_build_training_set(domains, labels, few_negatives) + grafts, axes, settings)

    labels = _extend_labels(segmenter, domains, first_labels, settings)
    training_set = _build_training_set(domains, labels, negatives) + grafts
    segmenter = train_segmenter(training_set, axes, settings, segmenter)

    labeled_surfaces = [
        [(domain.examples[name], label) for name, label in domain_labels.items()]
        for domain, domain_labels in zip(domains, labels, strict=True)
    ]
    part_cells = [
        surface.box.to_cells(surface.points[label > 0.5])
        for pairs in labeled_surfaces
        for surface, label in pairs
    ]
    return PartEditor(
        segmenter,
        train_classifier(_list_occupancies(training_set), compute_zone(part_cells), settings.seed),
        part_fractions=tuple(_measure_part_fraction(domain_labels) for domain_labels in labels),
        stands_on_part=tuple(_is_standing_on_part(pairs) for pairs in labeled_surfaces),
        # A part that is replaced must leave the rest of its wall, for the new one to join.
        is_wall_part=tuple(not all(labels) and _is_wall_part(pairs, axes) for pairs in labeled_surfaces),
        donors=((), ()),
        settings=settings,
    )


def _measure_part_fraction(labels: Labels) -> float:
    """Return the median fraction of a shape's samples that its part has, or 0 without `labels`."""
    return float(np.median([np.nanmean(label) for label in labels.values()])) if labels else 0.0


def _drop_missed_parts(domain: Domain, labels: Labels) -> Labels:
    """Leave out the unmarked shapes whose labels have hardly any part."""
    min_fraction = MIN_RELATIVE_PART_FRACTION * _measure_part_fraction(labels)
    return {
        name: label
        for name, label in labels.items()
        if name in domain.marks or np.nanmean(label) > min_fraction
    }


def _extend_labels(
    segmenter: Segmenter, domains: Sequence[Domain], first_labels: Sequence[Labels], settings: Settings
) -> list[Labels]:
    """Add pseudo-labels for the other examples of each domain that has a part."""
    marked_examples = [
        LabeledSurface(domain.examples[name], first_labels[side][name], side)
        for side, domain in enumerate(domains)
        for name in list(domain.marks)[:REGION_EXAMPLE_COUNT]
    ]

    def label_surface(surface: Surface) -> np.ndarray:
        labels = predict_labels(segmenter, surface)
        # If both domains have a part, no shape without one corrects the segmenter's false positives.
        if marked_examples and all(first_labels):
            return restrict_to_marked_region(surface, labels, marked_examples, settings.alignment_stiffness)
        return labels

    extended_labels = []
    for domain, labels in zip(domains, first_labels, strict=True):
        labels = dict(_drop_missed_parts(domain, labels))
        if labels:
            unlabeled_surfaces = {
                name: surface for name, surface in domain.examples.items() if name not in labels
            }
            predictions = map_in_threads(label_surface, unlabeled_surfaces.values())
            labels |= {
                name: label
                for name, label in zip(unlabeled_surfaces, predictions, strict=True)
                if np.nanmax(label) > 0
            }
        extended_labels.append(_drop_missed_parts(domain, labels))
    return extended_labels


def _select_negatives(
    domains: Sequence[Domain], labels: Sequence[Labels], settings: Settings
) -> list[Examples]:
    """Return, for each domain, the examples that are trusted to have no part: none if the domain has one."""
    if all(labels):
        return [{}, {}]
    trusted_examples = remove_suspect_examples([domain.examples for domain in domains], settings)
    return [{} if has_part else examples for has_part, examples in zip(labels, trusted_examples, strict=True)]


def _build_training_set(
    domains: Sequence[Domain], labels: Sequence[Labels], negatives: Sequence[Examples]
) -> list[LabeledSurface]:
    training_set = []
    for side, domain in enumerate(domains):
        for name, label in iterate_until_cancelled(labels[side].items()):
            surface = domain.examples[name]
            if name in domain.marks:
                copy_count = max(1, MIN_MARKED_COPY_COUNT // len(domain.marks))
                training_set += [LabeledSurface(surface, label, side)] * copy_count
            else:
                training_set.append(LabeledSurface(surface, mask_boundary_labels(surface, label), side))
        for surface in negatives[side].values():
            training_set.append(LabeledSurface(surface, np.zeros(len(surface.points)), side))
    return training_set


def _list_occupancies(training_set: Sequence[LabeledSurface]) -> list[list[np.ndarray]]:
    """Return, for each domain, the occupancy grids of its distinct shapes in `training_set`."""
    surfaces = [
        dict.fromkeys(example.surface for example in training_set if example.domain == side)
        for side in range(2)
    ]
    return [[surface.occupancy for surface in domain_surfaces] for domain_surfaces in surfaces]


def _count_grafts(settings: Settings) -> int:
    return 2 + settings.segmenter_steps // settings.steps_per_graft


def _create_host(body: Surface, source: Surface, axes: tuple[int, ...]) -> Host:
    """Return the host for `body`, which is `source` without its part."""
    return Host(body, source.find_mirror_axes(axes), source.box.low[1])


def _graft_marked_parts(
    domains: Sequence[Domain], negatives: Sequence[Examples], axes: tuple[int, ...], settings: Settings
) -> list[LabeledSurface]:
    """Put each domain's marked parts on the other domain's bodies, as far as those are known yet."""
    grafts = []
    graft_count = _count_grafts(settings) // 2
    for side, domain in enumerate(domains):
        if not 0 < len(domain.marks) < MIN_MARKED_COPY_COUNT:
            continue
        other_domain = domains[1 - side]
        bare_surfaces = select_examples(negatives[1 - side], graft_count).values()
        hosts = [_create_host(surface, surface, axes) for surface in bare_surfaces]
        for name, is_part in list(other_domain.marks.items())[:FIRST_ROUND_DONOR_COUNT]:
            surface = other_domain.examples[name]
            hosts.append(_create_host(divide_by_marks(surface, is_part).body, surface, axes))
        donors = extract_marked_donors(domain, FIRST_ROUND_DONOR_COUNT, axes, settings)
        grafts += synthesize_grafts(hosts, donors, side, min(graft_count, 2 * len(hosts)), settings)
    return grafts


def _build_hosts(editor: PartEditor, domain: Domain, side: int) -> list[Host]:
    """Make hosts of evenly spaced examples of `domain`, whose index is `side`, without their own part."""
    has_part = editor.part_fractions[side] > 0
    host_count = _count_grafts(editor.settings)
    if has_part:
        host_count = min(host_count, MAX_SEGMENTED_HOST_COUNT)

    def build_host(name: str) -> Host:
        surface = domain.examples[name]
        body = surface
        if name in domain.marks:
            body = divide_by_marks(surface, domain.marks[name]).body
        elif has_part:
            body = next(editor.generate_divisions(surface, editor.segmenter(surface), side))[0].body
        return _create_host(body, surface, editor.segmenter.axes)

    return map_in_threads(build_host, select_examples(domain.examples, host_count))


def _is_standing_on_part(labeled_surfaces: Sequence[tuple[Surface, np.ndarray]]) -> bool:
    """Whether most of the samples on the floor belong to the part, in most of the shapes."""
    floor_fractions = []
    for surface, label in labeled_surfaces:
        is_on_floor = surface.points[:, 1] < surface.box.low[1] + surface.contact_distance
        if len(known_labels := label[is_on_floor & ~np.isnan(label)]):
            floor_fractions.append(known_labels.mean())
    return bool(floor_fractions and np.median(floor_fractions) > 0.5)


def _is_wall_part(labeled_surfaces: Sequence[tuple[Surface, np.ndarray]], axes: tuple[int, ...]) -> bool:
    """Whether the part belongs to a wall at one end of the shape, in most of the shapes."""
    votes = []
    for surface, label in iterate_until_cancelled(labeled_surfaces[:SURVEYED_SHAPE_COUNT]):
        known_indices = np.flatnonzero(~np.isnan(label))
        nearest_indices = KDTree(surface.points[known_indices]).query(surface.points, eps=1)[1]
        is_part = label[known_indices][nearest_indices] > 0.5
        if not is_part.any():
            continue
        is_in_slab, is_wall = find_end_slab(surface, is_part, axes)
        slab_points = np.where(np.isin(range(3), axes), np.abs(surface.points), surface.points)
        horizontal_spans = (np.ptp(slab_points[is_in_slab], axis=0) / np.ptp(slab_points, axis=0))[::2]
        votes.append(is_wall and horizontal_spans.max() > MIN_WALL_SPAN)
    return bool(sum(votes) > len(votes) / 2)
