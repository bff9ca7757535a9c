"""Training, loading, evaluating and exporting, for both translators and auto-encoders.

Each function imports only what it needs: imports are most of the time that one translation takes.
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ml_collections import ConfigDict

from ustnet_jax.autoencoding.config import KIND as AUTOENCODER
from ustnet_jax.errors import UserError
from ustnet_jax.ops.precision import disable_x64
from ustnet_jax.report import DEFAULT_SHAPES_PER_DOMAIN
from ustnet_jax.training.run_directory import Run, open_run

if TYPE_CHECKING:
    from jax.export import Exported

    from ustnet_jax.autoencoding.model import Autoencoder
    from ustnet_jax.translation.translator import Translator

DEMO = Path(__file__).parent / "demo"
DEMO_BASES = Path(__file__).parent / "demo_bases"


@disable_x64()
def train(config: ConfigDict, workdir: str | os.PathLike[str]) -> None:
    """Train a model, or resume the run in `workdir`. `load(workdir)` returns the model.

    Args:
        config: the result of `translation_config` or `autoencoder_config`.
        workdir: the run directory.

    Raises:
        UserError: if the config or the data is invalid, or `workdir` holds a run with other settings.
    """
    if "kind" in config:
        from ustnet_jax.autoencoding.train import train as train_autoencoder

        train_autoencoder(config, workdir)
    else:
        from ustnet_jax.translation.train import train as train_translator

        train_translator(config, workdir)


def find_run(directory: str | os.PathLike[str]) -> Run:
    """Open a run. `demo` and `demo_bases` mean the built-in models, unless a local run has that name."""
    is_built_in = (
        os.fspath(directory) in (DEMO.name, DEMO_BASES.name) and not Path(directory, "config.json").exists()
    )
    return open_run(DEMO.parent / directory if is_built_in else Path(directory))


def load(directory: str | os.PathLike[str]) -> "Translator | Autoencoder":
    """Restore the newest checkpoint of a run directory, or of the built-in `demo` or `demo_bases`.

    Raises:
        UserError: if `directory` is not a run, or has no readable checkpoint.
    """
    run = find_run(directory)
    if run.kind == AUTOENCODER:
        from ustnet_jax.autoencoding.model import Autoencoder

        return Autoencoder(run)
    from ustnet_jax.translation.translator import Translator

    return Translator(run)


@disable_x64()
def evaluate(
    directory: str | os.PathLike[str],
    paired: bool = False,
    mitsuba: bool = False,
    shapes: int | None = DEFAULT_SHAPES_PER_DOMAIN,
) -> dict[str, Any]:
    """Score a run on its test shapes, and write its `evaluation.json` and `report.html`.

    Args:
        directory: the run directory.
        paired: whether a translator's test shapes of the same name are ground-truth pairs.
        mitsuba: whether to path-trace a translator's figures.
        shapes: the most test shapes per domain that a translator is scored on, or None for all.

    Returns:
        The contents of `evaluation.json`.

    Raises:
        UserError: if the run has no test shapes, or an argument does not apply to its kind of model.
    """
    from ustnet_jax.autoencoding.evaluation import evaluate as evaluate_autoencoder
    from ustnet_jax.report import page
    from ustnet_jax.translation.evaluation import evaluate as evaluate_translator
    from ustnet_jax.translation.translator import Translator

    if shapes is not None and shapes < 1:
        raise UserError(f"cannot score {shapes} shapes a domain; ask for at least 1")
    run = find_run(directory)
    if run.directory.resolve() in (DEMO.resolve(), DEMO_BASES.resolve()):
        raise UserError(
            f"{directory}: the built-in model comes without shapes to score; evaluate a run of `ustnet train`"
        )
    if run.kind != AUTOENCODER:
        translator = Translator(run)
        evaluation, failures = evaluate_translator(translator, paired, mitsuba, shapes)
        page.write_translator_report(translator, evaluation, failures)
        return evaluation
    if paired or mitsuba:
        raise UserError(
            f"{directory}: is an auto-encoder; leave out --paired and --mitsuba, which are for translators"
        )
    evaluation = evaluate_autoencoder(run)
    page.write_autoencoder_report(run, evaluation)
    return evaluation


@disable_x64()
def export(
    directory: str | os.PathLike[str],
    path: str | os.PathLike[str],
    function: str | None = None,
    *,
    overwrite: bool = False,
) -> "Exported":
    """Write one function of the networks, with its weights, for `jax.export.deserialize`.

    Args:
        directory: the run directory.
        path: the output file.
        function: its name. The default is a translator's `translate` and an auto-encoder's `reconstruct`.
        overwrite: whether to replace a file that has different content.

    Returns:
        The exported function.

    Raises:
        UserError: if `function` is unknown, or `path` has different content and `overwrite` is false.
    """
    from ustnet_jax.autoencoding.model import Autoencoder
    from ustnet_jax.exporting.autoencoder import build_autoencoder_functions
    from ustnet_jax.exporting.file import write_function
    from ustnet_jax.exporting.translator import build_translator_functions

    model = load(directory)
    if isinstance(model, Autoencoder):
        return write_function(Path(path), build_autoencoder_functions(model), function, overwrite)
    return write_function(Path(path), build_translator_functions(model), function, overwrite)
