"""Finding the part from the domain labels alone."""

import itertools

import numpy as np
import pytest

from tests.editing.generated_tasks import TASKS
from ustnet_jax.data.generated import COLLECTIONS
from ustnet_jax.editing.discovery import Verdict, discover_parts
from ustnet_jax.editing.separation import compute_label_margins, extract_bodies, measure_separation
from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.surface import Surface
from ustnet_jax.editing.voxels import GRID_SIZE
from ustnet_jax.formats.names import select_named_faces
from ustnet_jax.geometry.frames import Frame
from ustnet_jax.geometry.shape import Shape


def generate_examples(collection, domain, seeds):
    """Return normalised surfaces, keyed by the seed and the domain that generated them."""
    examples = {}
    for seed in seeds:
        shape = collection.make(seed, domain)
        examples[seed, domain] = Surface(
            Shape(Frame.from_shape(shape).normalize(shape.vertices), shape.faces)
        )
    return examples


def generate_domains(collection, shape_count):
    return [
        generate_examples(collection, domain, range(100 * side, 100 * side + shape_count))
        for side, domain in enumerate(collection.domains[:2])
    ]


def compute_precision_and_recall(collection, discovery, side):
    candidate = discovery.trials[0].hypothesis[side]
    expected_labels = []
    actual_labels = []
    for index, (key, surface) in enumerate(discovery.examples[side].items()):
        is_part = select_named_faces(collection.make(*key), collection.part)
        expected_labels.append(is_part[surface.source_indices])
        actual_labels.append(candidate.label_samples(index, surface) > 0.5)
    expected = np.concatenate(expected_labels)
    actual = np.concatenate(actual_labels)
    return expected[actual].mean(), actual[expected].mean()


def test_separation_is_the_squared_effect_size_of_the_differing_features(random):
    first, second = random.normal(size=(2, 200, 500))
    assert measure_separation([first, second], seed=0) < 0.02
    second[:, :40] += 2
    assert measure_separation([first, second], seed=0) == pytest.approx(4, rel=0.15)


def test_only_a_swapped_label_has_a_negative_margin(random):
    first, second = random.normal(size=(2, 20, 100))
    second[:, :10] += 6
    first[3] = second[0]
    first_margins, second_margins = compute_label_margins([first, second])
    assert np.flatnonzero(first_margins < 0).tolist() == [3]
    assert (second_margins > 0).all()


def test_extracted_body_fills_its_own_box():
    occupancies = np.zeros((1, GRID_SIZE, GRID_SIZE, GRID_SIZE), bool)
    occupancies[0, 2:30, 2:16, 2:30] = True
    part_masks = np.zeros_like(occupancies)
    part_masks[0, 2:30, 16:30, 2:9] = True
    bodies = extract_bodies(occupancies | part_masks, np.ones((1, 3)), part_masks)
    np.testing.assert_allclose(bodies.grids[0, 2:30, 2:30, 2:30], 1, atol=1e-5)
    np.testing.assert_allclose(bodies.sizes[0], [1, 13 / 27, 1])
    assert bodies.removed_fraction == pytest.approx(0.2)


def test_arms_are_found_without_marks():
    discovery = discover_parts(generate_domains(COLLECTIONS["chairs"], 28), Settings())
    assert discovery.verdict == Verdict.CONFIRMED
    assert discovery.trials[0].has_part == (True, False)
    precision, recall = compute_precision_and_recall(COLLECTIONS["chairs"], discovery, 0)
    assert precision > 0.85
    assert recall > 0.4


def test_two_samples_of_one_domain_give_no_guess():
    domains = [
        generate_examples(COLLECTIONS["chairs"], "armless", range(start, start + 16)) for start in (0, 50)
    ]
    assert discover_parts(domains, Settings()).verdict == Verdict.UNSURE


@pytest.mark.slow
def test_both_base_domains_have_a_part():
    discovery = discover_parts(generate_domains(COLLECTIONS["bases"], 40), Settings())
    assert discovery.verdict == Verdict.CONFIRMED
    assert discovery.trials[0].has_part == (True, True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tables", "planes", "animals"])
def test_domains_that_differ_everywhere_have_no_confirmed_part(name):
    assert discover_parts(generate_domains(COLLECTIONS[name], 48), Settings()).verdict != Verdict.CONFIRMED


@pytest.mark.slow
def test_arms_are_found_despite_a_tenth_of_wrong_labels():
    first, second = (list(examples.items()) for examples in generate_domains(COLLECTIONS["chairs"], 50))
    domains = [
        dict(itertools.chain(own_shapes[5:], other_shapes[:5]))
        for own_shapes, other_shapes in ((first, second), (second, first))
    ]
    discovery = discover_parts(domains, Settings())
    assert discovery.verdict == Verdict.CONFIRMED
    assert discovery.trials[0].has_part == (True, False)
    assert compute_precision_and_recall(COLLECTIONS["chairs"], discovery, 0)[0] > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("name", TASKS)
def test_other_kind_of_part_is_found_or_else_no_guess_is_made(name):
    discovery = discover_parts(generate_domains(TASKS[name], 40), Settings())
    if discovery.verdict != Verdict.UNSURE:
        assert discovery.verdict == Verdict.CONFIRMED
        assert discovery.trials[0].has_part == (False, True)
        assert compute_precision_and_recall(TASKS[name], discovery, 1)[0] > 0.75
