"""Training USTNet and its editor into a run directory."""

import contextlib
import copy
import dataclasses
import functools
import gc
import os
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from ustnet_jax.config import AUTO, apply_overrides, flatten_config, get_unset_names
from ustnet_jax.data.dataset import Dataset, save_dataset
from ustnet_jax.data.marks import Marks
from ustnet_jax.editing.domains import find_symmetry_axes, load_domains
from ustnet_jax.editing.relations import has_part_differences
from ustnet_jax.editing.settings import build_editor_settings
from ustnet_jax.editing.storage import EDITOR_FILE, is_editor_current
from ustnet_jax.errors import UserError, print_message
from ustnet_jax.ops.blas import limit_blas_threads
from ustnet_jax.training.background import run_in_background
from ustnet_jax.training.checkpoints import list_saved_steps
from ustnet_jax.training.run_directory import Run, save_run_config
from ustnet_jax.training.workdir import train_in_workdir
from ustnet_jax.translation.category import CATEGORY_FILE, build_category
from ustnet_jax.translation.config import (
    DEFAULTS,
    FORMER_DEFAULTS,
    WHOLE_SHAPE,
    apply_atlasnet_defaults,
    check_config,
    has_default_networks,
    is_spiral_config,
)
from ustnet_jax.translation.editor_training import LearnedParts, learn_parts, save_editor
from ustnet_jax.translation.spiral.task import SpiralTask
from ustnet_jax.translation.task import TranslationTask
from ustnet_jax.translation.training_data import load_training_data
from ustnet_jax.translation.translator import Translator

SURVEY_SHAPE_COUNT = 56  # shapes of each domain from which `mirror` and `recipe` are inferred


def train(config: ConfigDict, workdir: str | os.PathLike[str]) -> None:
    """Train the networks and then the editor, or resume the run in `workdir`.

    If the run is finished and its marks have changed, only the editor is learned again.

    Args:
        config: the result of `translation_config`.
        workdir: the run directory, which `ustnet_jax.load` opens.

    Raises:
        UserError: if the config or the data is invalid, or `workdir` holds a run with other settings.
    """
    config = copy.deepcopy(config)
    if not has_default_networks(config):  # A flag or an assignment can have replaced one.
        apply_atlasnet_defaults(config)
    check_config(config)
    directory = Path(workdir)
    with contextlib.ExitStack() as stack:
        stack.enter_context(limit_blas_threads())
        parts_futures: list[Future[LearnedParts]] = []
        given_marks: list[Marks | None] = []  # A resumed run trains on its stored shapes, but takes these.

        def load_data(config: ConfigDict) -> Dataset:
            is_new_run = not list_saved_steps(directory / "checkpoints")
            dataset = load_training_data(config, is_new_run)
            given_marks.append(dataset.marks)
            return dataset

        def build_task(config: ConfigDict, dataset: Dataset) -> TranslationTask:
            check_config(config)  # It now includes stored or inferred settings.
            if is_spiral_config(config):
                return SpiralTask(config, dataset)
            task = TranslationTask(config, dataset)
            last_saved_step = max(list_saved_steps(directory / "checkpoints"), default=0)
            # A step uses little more than one core, so the editor's parts are learned concurrently.
            # With several devices, that would delay their collectives.
            if jax.device_count() == 1 and task.steps > last_saved_step:
                settings = build_editor_settings(config)
                learn = functools.partial(learn_parts, _replace_marks(dataset, given_marks), settings)
                parts_futures.append(stack.enter_context(run_in_background(learn)))
            return task

        run = stack.enter_context(
            train_in_workdir(
                directory,
                "translation",
                config,
                DEFAULTS,
                load_data,
                build_task,
                FORMER_DEFAULTS,
                _infer_settings,
            )
        )
        if run is None:
            return
        gc.collect()  # The finished task is in reference cycles, with its data and its compiled step.
        stored_dataset = run.load_dataset()
        dataset = _replace_marks(stored_dataset, given_marks)
        marks_digest = _get_marks_digest(dataset)
        if marks_digest != _get_marks_digest(stored_dataset):
            _store_marks(run, dataset)
        model = Translator(run)
        build_category(dataset).save(directory / CATEGORY_FILE)
        if is_spiral_config(model.config) or is_editor_current(
            directory / EDITOR_FILE, model.step, marks_digest
        ):
            return
        print_message("learning to edit")
        settings = build_editor_settings(model.config)
        learned_parts = parts_futures[0].result() if parts_futures else learn_parts(dataset, settings)
        save_editor(model, learned_parts, marks_digest, settings)


def _infer_settings(config: ConfigDict, dataset: Dataset) -> ConfigDict:
    """Return a copy of `config` with an `AUTO` `mirror` or `recipe` inferred, and the recipe applied."""
    config = copy.deepcopy(config)
    domains = load_domains(dataset, SURVEY_SHAPE_COUNT) if AUTO in (config.mirror, config.recipe) else []
    if config.mirror == AUTO:
        config.mirror = "".join(
            "xyz"[axis] for axis in find_symmetry_axes([domain.examples for domain in domains])
        )
        planes = " and ".join(config.mirror)
        print_message(f"the shapes are symmetric in {planes}" if planes else "the shapes are not symmetric")
    if config.recipe == AUTO:
        config.recipe = (
            "given" if has_part_differences(domains, build_editor_settings(config)) else "whole_shape"
        )
        print_message(f"the domains differ {'by a part' if config.recipe == 'given' else 'everywhere'}")
    if config.recipe == "whole_shape":
        apply_atlasnet_defaults(config)
        _apply_recipe(config, WHOLE_SHAPE | {"loss.strays": 0.0})
    return config


def _apply_recipe(config: ConfigDict, recipe: dict[str, Any]) -> None:
    """Assign the recipe's values to the unset settings of `config`, and report the settings that are kept."""
    unset_names = get_unset_names(config)
    apply_overrides(config, {name: value for name, value in recipe.items() if name in unset_names})
    settings = flatten_config(config)
    kept_settings = [f"{name}={settings[name]}" for name, value in recipe.items() if settings[name] != value]
    if kept_settings:
        print_message(f"the recipe {config.recipe} keeps the given {', '.join(kept_settings)}")


def _replace_marks(dataset: Dataset, given_marks: list[Marks | None]) -> Dataset:
    """Return a run's `dataset` with the last of `given_marks`, which is empty if no data was given.

    Raises:
        UserError: if a marked shape is in a domain that the run lacks.
    """
    if not given_marks:
        return dataset
    marks = given_marks[-1]
    if marks and (unknown_domains := set(marks.domains) - set(dataset.domain_names)):
        raise UserError(
            f"the marks are of the domain {min(unknown_domains)}, but the run has "
            f"{' and '.join(dataset.domain_names)}; choose another --workdir"
        )
    return dataclasses.replace(dataset, marks=marks)


def _get_marks_digest(dataset: Dataset) -> str:
    return dataset.marks.compute_digest() if dataset.marks else ""


def _store_marks(run: Run, dataset: Dataset) -> None:
    """Write `dataset`, whose marks have changed, and their part's name into the directory of `run`."""
    save_dataset(run.directory / "data.npz", dataset, overwrite=True)
    part = str(dataset.marks.part) if dataset.marks else ""
    save_run_config(run.directory, run.kind, run.settings | {"part": part}, run.domains)
