"""Finding out how each pair of a run's domains can be edited: by a part, by a deformation, or not at all."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ustnet_jax.editing.deformation import Deformation, find_deformation
from ustnet_jax.editing.discovery import Discovery, Verdict, discover_parts
from ustnet_jax.editing.domains import Domain, find_symmetry_axes, select_examples
from ustnet_jax.editing.edit import Corrections
from ustnet_jax.editing.learning import Labels, label_marked_examples, learn_part_editor
from ustnet_jax.editing.parts import PartEditor
from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.surface import Surface
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.training.background import iterate_until_cancelled

# None stands for domains that cannot be edited soundly.
Relation = PartEditor | Deformation | None
Relations = dict[tuple[int, ...], Relation]  # by the indices of two domains, the lower first
# Maps upright shapes and domain indices to the generator's (shapes, N, 3) normalised outputs for each domain.
BatchTranslator = Callable[[Sequence[Shape], Sequence[int]], list[np.ndarray]]
TRIAL_SHAPE_COUNT = 6
TRIAL_ATTEMPT_COUNT = 6
SURVEYED_PAIR_COUNT = 3


class PartResult(NamedTuple):
    """What was learned about the parts of one pair of domains."""

    editor: PartEditor | None
    discovery: Discovery | None  # None if the parts are marked.

    @property
    def is_unsure(self) -> bool:
        """Whether a part is plausible but unconfirmed, so that no edit at all may be made."""
        return self.discovery is not None and self.discovery.verdict == Verdict.UNSURE


PartResults = dict[tuple[int, ...], PartResult]  # with the keys of `Relations`


def has_part_differences(domains: Sequence[Domain], settings: Settings) -> bool:
    """Whether each of the first few consecutive pairs of `domains` has a marked or a confirmed part."""
    return all(
        first.marks
        or second.marks
        or discover_parts([first.examples, second.examples], settings).verdict == Verdict.CONFIRMED
        for first, second in itertools.islice(itertools.pairwise(domains), SURVEYED_PAIR_COUNT)
    )


def find_relations(
    translate: BatchTranslator, domains: Mapping[int, Domain], settings: Settings
) -> Relations:
    """Learn the relation of each pair of `domains`, which are keyed by their indices."""
    return add_deformations(learn_part_editors(domains, settings), translate, domains, settings)


def learn_part_editors(domains: Mapping[int, Domain], settings: Settings) -> PartResults:
    """Learn an editor for each pair of `domains` that differ by a part. This needs no generator."""
    axes = find_symmetry_axes([domain.examples for domain in domains.values()])
    return {
        pair: _learn_pair([domains[index] for index in pair], axes, settings)
        for pair in itertools.combinations(sorted(domains), 2)
    }


def _learn_pair(domains: Sequence[Domain], axes: tuple[int, ...], settings: Settings) -> PartResult:
    if any(domain.marks for domain in domains):
        labels = [label_marked_examples(domain) for domain in domains]
        return PartResult(learn_part_editor(domains, labels, axes, settings), None)
    discovery = discover_parts([domain.examples for domain in domains], settings)
    if discovery.verdict != Verdict.CONFIRMED:
        return PartResult(None, discovery)
    editor = learn_part_editor(domains, _label_discovered_parts(discovery), axes, settings)
    if not _passes_trial_edits(editor, domains):
        return PartResult(None, discovery._replace(verdict=Verdict.UNSURE))
    return PartResult(editor, discovery)


def _label_discovered_parts(discovery: Discovery) -> list[Labels]:
    return [
        {
            name: candidate.label_samples(index, surface)
            for index, (name, surface) in enumerate(examples.items())
            if candidate
        }
        for examples, candidate in zip(discovery.examples, discovery.trials[0].hypothesis, strict=True)
    ]


def add_deformations(
    results: PartResults, translate: BatchTranslator, domains: Mapping[int, Domain], settings: Settings
) -> Relations:
    """Give each pair that has no plausible part a deformation, if the generator's change is one."""
    relations: Relations = {}
    for pair, result in results.items():
        if result.editor or result.is_unsure:
            relations[pair] = result.editor
            continue
        shapes = [surface.shape for index in pair for surface in select_trial_surfaces(domains[index])]
        first_style_clouds, second_style_clouds = translate(shapes, pair)
        relations[pair] = find_deformation(first_style_clouds, second_style_clouds, settings)
    return relations


def _passes_trial_edits(editor: PartEditor, domains: Sequence[Domain]) -> bool:
    """Whether enough edits of a few shapes pass their checks, in either direction."""

    def has_passing_attempt(surface: Surface, source: int) -> bool:
        target = 1 - source
        attempts = editor.generate_attempts(
            surface, editor.segmenter(surface), (source, target), Corrections(), editor.donors[target]
        )
        return any(not attempt.failed_checks for attempt in itertools.islice(attempts, TRIAL_ATTEMPT_COUNT))

    for source, domain in enumerate(domains):
        surfaces = iterate_until_cancelled(select_trial_surfaces(domain))
        success_fraction = np.mean([has_passing_attempt(surface, source) for surface in surfaces])
        if success_fraction >= editor.settings.min_success_fraction:
            return True
    return False


def select_trial_surfaces(domain: Domain) -> list[Surface]:
    """Return up to TRIAL_SHAPE_COUNT evenly spaced examples of `domain`."""
    return list(select_examples(domain.examples, TRIAL_SHAPE_COUNT).values())
