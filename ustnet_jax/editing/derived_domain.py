"""Making the second domain of a dataset that has only one, by removing the marked part from its shapes."""

import dataclasses
import itertools

import numpy as np

from ustnet_jax.data.dataset import SPLITS, Dataset
from ustnet_jax.data.meshes import Originals
from ustnet_jax.editing.domains import Domain, find_symmetry_axes, load_domains
from ustnet_jax.editing.learning import MIN_RELATIVE_PART_FRACTION, label_marked_examples, learn_part_removal
from ustnet_jax.editing.part_labels import divide_by_marks
from ustnet_jax.editing.parts import PartEditor
from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.surface import Surface, build_welded_surface
from ustnet_jax.geometry.frames import Frame, sample_normalized_points
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.progress import show_progress

MAX_SHAPES_PER_SPLIT = 200
MAX_DIVISION_COUNT = 3


def add_derived_domain(dataset: Dataset, name: str, settings: Settings) -> Dataset:
    """Add a domain of shapes from which the marked part has been removed.

    A shape in which no part is found moves to the new domain as it is. A new shape has the name, the split
    and the digest of its source.

    Args:
        dataset: has one domain, and marks.
        name: the name of the new domain.
        settings: the editor's settings.
    """
    (domain,) = load_domains(dataset, settings.example_count)
    marked_bodies = {
        shape_name: divide_by_marks(domain.examples[shape_name], is_part).body
        for shape_name, is_part in domain.marks.items()
    }
    normalized_bodies = {key: Surface(_normalize_shape(body.shape)) for key, body in marked_bodies.items()}
    domains = [domain, Domain(normalized_bodies, {})]
    axes = find_symmetry_axes([domain.examples])
    editor = learn_part_removal(domains, [label_marked_examples(domain), {}], axes, settings)

    rows = [
        row
        for split in SPLITS
        for row in dataset.select_rows(split, dataset.domains[0], MAX_SHAPES_PER_SPLIT)
    ]
    domain_names = dataset.domains.tolist()
    bodies: dict[int, Shape] = {}
    with show_progress("removing the part", len(rows)) as report_progress:
        for done_count, row in enumerate(rows):
            report_progress(done_count, "")
            if marked_body := marked_bodies.get(dataset.names[row]):
                bodies[row] = marked_body.shape
                continue
            surface = build_welded_surface(dataset.get_shape(row))
            probabilities = editor.segmenter(surface)
            if np.mean(probabilities[:, 0] > 0.5) < MIN_RELATIVE_PART_FRACTION * editor.part_fractions[0]:
                domain_names[row] = name
            elif body := _remove_part(editor, surface, probabilities):
                bodies[row] = body
    return _append_shapes(dataclasses.replace(dataset, domains=np.array(domain_names)), bodies, name)


def _normalize_shape(shape: Shape) -> Shape:
    return Shape(Frame.from_shape(shape).normalize(shape.vertices), shape.faces)


def _remove_part(editor: PartEditor, surface: Surface, probabilities: np.ndarray) -> Shape | None:
    """Return the body of the first division of `surface` that passes its checks, if any does."""
    divisions = editor.generate_divisions(surface, probabilities, 0)
    for division, checks in itertools.islice(divisions, MAX_DIVISION_COUNT):
        if division.is_removed.any() and all(check.passed for check in checks):
            return division.body.shape
    return None


def _append_shapes(dataset: Dataset, shapes: dict[int, Shape], domain: str) -> Dataset:
    """Add `shapes`, which are keyed by the row of their source, to `dataset` as the new `domain`."""
    source_rows = [*range(len(dataset.names)), *shapes]
    clouds = [sample_normalized_points(shape, dataset.points.shape[1], "y")[0] for shape in shapes.values()]
    all_shapes = [*map(dataset.get_shape, range(len(dataset.names))), *map(_normalize_shape, shapes.values())]
    return dataclasses.replace(
        dataset,
        points=np.concatenate([dataset.points, clouds], dtype=np.float32),
        names=dataset.names[source_rows],
        domains=np.array([*dataset.domains, *[domain] * len(shapes)]),
        splits=dataset.splits[source_rows],
        digests=dataset.digests[source_rows],
        originals=Originals.from_meshes([shape if shape.is_mesh else None for shape in all_shapes]),
    )
