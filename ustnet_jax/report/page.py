"""The page that `evaluate` writes."""

from typing import Any

from ustnet_jax.filesystem import open_atomic
from ustnet_jax.report import REPORT_FILENAME, glossary
from ustnet_jax.report.cases import render_failed_cases, render_worst_cases
from ustnet_jax.report.curves import plot_training_curves
from ustnet_jax.report.html import render_page
from ustnet_jax.training.run_directory import Run
from ustnet_jax.translation.evaluation import Failure
from ustnet_jax.translation.translator import Translator

# These are left out, as a report is meant for sharing and they would reveal local paths.
PATH_SETTINGS = ("data", "template")


def write_translator_report(model: Translator, evaluation: dict[str, Any], failures: list[Failure]) -> None:
    """Write `REPORT_FILENAME` in the run directory of `model`.

    Args:
        model: The evaluated translator.
        evaluation: The contents of evaluation.json. The pictures that it lists must exist.
        failures: The translations that the classifier did not assign to their target domain.
    """
    cases = {"worst": render_worst_cases(model), "failures": render_failed_cases(model, failures)}
    _write_page("translator.html", model.run, evaluation, **cases)


def write_autoencoder_report(run: Run, evaluation: dict[str, Any]) -> None:
    """Write `REPORT_FILENAME` in the run directory, from the contents of evaluation.json and its pictures."""
    _write_page("autoencoder.html", run, evaluation)


def _write_page(template: str, run: Run, evaluation: dict[str, Any], **template_values: Any) -> None:
    page = render_page(
        template,
        name=run.directory.resolve().name,
        domains=run.domains,
        settings={name: value for name, value in run.settings.items() if name not in PATH_SETTINGS},
        evaluation=evaluation,
        pictures={name: (run.directory / name).read_bytes() for name in evaluation["pictures"]},
        curves=plot_training_curves(run.directory, evaluation["step"]),
        glossary=glossary,
        **template_values,
    )
    with open_atomic(run.directory / REPORT_FILENAME) as file:
        file.write(page)
