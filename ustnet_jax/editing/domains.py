"""The training shapes that an editor learns from, and what they have in common."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ustnet_jax.data.dataset import Dataset, select_evenly_spaced_indices
from ustnet_jax.editing.surface import Surface, build_welded_surface
from ustnet_jax.training.background import iterate_until_cancelled

Examples = Mapping[str, Surface]  # Shapes by name.


class Domain(NamedTuple):
    """The examples of one domain. `marks` has the (F,) mask of the part's faces for those that mark it."""

    examples: Examples
    marks: Mapping[str, np.ndarray]


def load_domains(dataset: Dataset, example_count: int) -> list[Domain]:
    """Return up to `example_count` training shapes per domain: the marked ones, and then evenly spaced ones.

    Clouds are left out if the domain has enough meshes.
    """
    domains = []
    for name in dataset.domain_names:
        marked_meshes = [marked_mesh for marked_mesh in dataset.marks or () if marked_mesh.domain == name][
            :example_count
        ]
        shapes = {marked_mesh.name: marked_mesh.mesh for marked_mesh in marked_meshes}
        rows = dataset.select_rows("train", name)
        mesh_rows = rows[dataset.has_mesh(rows)]
        if 2 * len(mesh_rows) >= min(example_count, len(rows)):
            rows = mesh_rows
        rows = rows[~np.isin(dataset.names[rows], list(shapes))]
        for row in rows[select_evenly_spaced_indices(len(rows), example_count - len(shapes))]:
            shapes[str(dataset.names[row])] = dataset.get_shape(row)
        examples = {
            key: build_welded_surface(shape) for key, shape in iterate_until_cancelled(shapes.items())
        }
        domains.append(
            Domain(examples, {marked_mesh.name: marked_mesh.is_part for marked_mesh in marked_meshes})
        )
    return domains


def select_examples(examples: Examples, max_count: int) -> Examples:
    """Return up to `max_count` evenly spaced `examples`."""
    names = list(examples)
    selected_names = (names[index] for index in select_evenly_spaced_indices(len(names), max_count))
    return {name: examples[name] for name in selected_names}


def find_symmetry_axes(domains: Sequence[Examples]) -> tuple[int, ...]:
    """Return the horizontal axes along which most shapes of every domain are their own mirror images."""
    survey_count = 32
    symmetric_axes = {0, 2}
    for examples in domains:
        surfaces = select_examples(examples, survey_count).values()
        shape_axes = [surface.find_mirror_axes((0, 2)) for surface in iterate_until_cancelled(surfaces)]
        symmetric_axes &= {axis for axis in (0, 2) if np.mean([axis in axes for axes in shape_axes]) > 0.5}
    return tuple(sorted(symmetric_axes))
