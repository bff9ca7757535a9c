"""Pictures of the test shapes whose translation failed, and of those reconstructed worst."""

import math
from typing import NamedTuple

import numpy as np

from ustnet_jax.geometry.frames import Frame
from ustnet_jax.geometry.pictures import render_shape
from ustnet_jax.rendering.figures import get_domain_color
from ustnet_jax.translation.evaluation import Failure
from ustnet_jax.translation.translator import Translator

MAX_RANKED_SHAPES = 200
WORST_CASE_COUNT = 4
MAX_FAILED_CASES = 12


class Case(NamedTuple):
    """A card of the report: one test shape, before and after."""

    name: str
    note: str
    pictures: dict[str, np.ndarray]  # by title


class WorstCases(NamedTuple):
    """The worst reconstructions, with the count and the median error of all the shapes that were ranked."""

    ranked_count: int
    median_error: float
    cases: list[Case]


def render_failed_cases(model: Translator, failures: list[Failure]) -> list[Case]:
    """Render up to `MAX_FAILED_CASES` evenly spaced `failures`, so that every direction is represented."""
    stride = max(1, math.ceil(len(failures) / MAX_FAILED_CASES))
    return [
        Case(
            name,
            f"{source} → {target}",
            _render_pair(model, source_points, result_points, source, target, "result"),
        )
        for name, source, target, source_points, result_points in failures[::stride]
    ]


def render_worst_cases(model: Translator) -> WorstCases:
    """Render the test shapes with the largest reconstruction error, which needs no paired data."""
    codec = model.codec
    dataset = codec.prepare_dataset(model.run.load_dataset())
    rows, _ = dataset.select_labeled_rows("test", max(1, MAX_RANKED_SHAPES // len(model.domains)))
    inputs = dataset.points[rows]
    outputs = codec.decode(codec.encode(inputs))
    errors = codec.compute_errors(inputs, outputs)
    cases = []
    for index in np.argsort(-errors, kind="stable")[:WORST_CASE_COUNT]:
        name = dataset.names[rows[index]].item()
        domain = dataset.domains[rows[index]].item()
        images = _render_pair(model, inputs[index], outputs[index], domain, domain, "reconstruction")
        cases.append(Case(name, f"{domain}, error {errors[index]:.2f}", images))
    return WorstCases(len(rows), float(np.median(errors)), cases)


def _render_pair(
    model: Translator,
    source_points: np.ndarray,
    result_points: np.ndarray,
    source: str,
    target: str,
    title: str,
) -> dict[str, np.ndarray]:
    shapes = [model.codec.to_shape(points.astype(float)) for points in (source_points, result_points)]
    frame = Frame.from_shape(shapes[0])
    return {
        heading: render_shape(shape, frame, get_domain_color(model.domains.index(domain)))
        for heading, shape, domain in zip(("input", title), shapes, (source, target), strict=True)
    }
