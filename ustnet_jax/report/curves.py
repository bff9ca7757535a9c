"""A chart of each metric in a run's `metrics.jsonl`."""

import json
from pathlib import Path
from typing import NamedTuple

from ustnet_jax.rendering.figures import build_curve_figure, encode_figure, get_domain_color


class Curve(NamedTuple):
    """The chart of one metric."""

    name: str
    last_value: float
    png: bytes
    is_primary: bool  # The total loss and the validation errors, and not the terms behind them.


def plot_training_curves(directory: Path, last_step: int) -> list[Curve]:
    """Plot each metric of the run in `directory` up to `last_step`. A run may have logged more."""
    path = directory / "metrics.jsonl"
    complete_lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    series: dict[str, dict[int, float]] = {}
    for metrics in map(json.loads, complete_lines):
        if (step := metrics.pop("step")) <= last_step:
            for name, value in metrics.items():
                series.setdefault(name, {})[step] = value
    return [_plot_curve(name, list(points), list(points.values())) for name, points in series.items()]


def _plot_curve(name: str, steps: list[int], values: list[float]) -> Curve:
    is_validation = name.startswith("validation")
    figure = build_curve_figure(steps, values, get_domain_color(0 if is_validation else 1))
    return Curve(name, values[-1], encode_figure(figure), is_validation or name == "loss")
