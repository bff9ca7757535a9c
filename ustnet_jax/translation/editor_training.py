"""Learning a run's editor, storing it, and telling the user what was learned."""

from typing import NamedTuple

import numpy as np

from ustnet_jax.data.dataset import Dataset
from ustnet_jax.editing.domains import Domain, load_domains
from ustnet_jax.editing.label_audit import find_mislabeled_shapes
from ustnet_jax.editing.relations import PartResults, add_deformations, learn_part_editors
from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.storage import EDITOR_FILE, save_relations
from ustnet_jax.editing.summary import describe_relation, draw_parts
from ustnet_jax.errors import print_message
from ustnet_jax.translation.translator import Translator


class LearnedParts(NamedTuple):
    """All that can be learned for an editor without the generator."""

    domains: dict[int, Domain]
    results: PartResults
    warnings: list[str]


def learn_parts(dataset: Dataset, settings: Settings) -> LearnedParts:
    """Learn the part editors of `dataset`, and use them to check its domain labels."""
    domains = dict(enumerate(load_domains(dataset, settings.example_count)))
    results = learn_part_editors(domains, settings)
    warnings = []
    for pair, (editor, _) in results.items():
        if editor is None:
            continue
        names = [dataset.domain_names[index] for index in pair]
        for side, name in enumerate(names):
            if shape_names := find_mislabeled_shapes(editor, dataset, name, side):
                listing = ", ".join(shape_names)
                warnings.append(f"these shapes of {name} look like {names[1 - side]}: {listing}")
        if np.count_nonzero(editor.part_fractions) == 1 and any(editor.stands_on_part):
            unmarked_name = names[np.argmin(editor.part_fractions)]
            warnings.append(
                f"the shapes stand on the part; if {unmarked_name} has one in its place, mark it too"
            )
    return LearnedParts(domains, results, warnings)


def save_editor(
    model: Translator, learned_parts: LearnedParts, marks_digest: str, settings: Settings
) -> None:
    """Add deformations for the pairs of domains without a part, and write the editor and its figure.

    Args:
        model: the trained run.
        learned_parts: the result of `learn_parts`.
        marks_digest: identifies the marks that it was learned from.
        settings: the editor's settings.
    """
    directory = model.run.directory
    relations = add_deformations(
        learned_parts.results, model.decode_in_domains, learned_parts.domains, settings
    )
    drawn_results = {
        pair: result for pair, result in learned_parts.results.items() if result.editor or not relations[pair]
    }
    figure_path = draw_parts(directory, drawn_results, learned_parts.domains, model.domains)
    save_relations(directory / EDITOR_FILE, model.step, relations, marks_digest)
    for pair, relation in relations.items():
        names = [model.domains[index] for index in pair]
        description = describe_relation(relation, names, learned_parts.results[pair].is_unsure)
        print_message(f"{'learned' if relation else 'warning'}: {description}")
    for warning in learned_parts.warnings:
        print_message(f"warning: {warning}")
    if figure_path:
        print_message(f"see the {'parts' if any(relations.values()) else 'candidates'} in {figure_path}")
