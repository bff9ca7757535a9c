"""One input of `translate`, `interpolate` or `reconstruct`."""

import argparse
import dataclasses
from pathlib import Path

from ustnet_jax.api import load
from ustnet_jax.cli.job_processor import Computation, JobProcessor
from ustnet_jax.cli.jobs import Job
from ustnet_jax.cli.outputs import FileSet
from ustnet_jax.cli.part_options import list_given_part_options
from ustnet_jax.compilation_cache import enable_compilation_cache
from ustnet_jax.errors import UserError
from ustnet_jax.formats import read_shape
from ustnet_jax.geometry.frames import Frame, build_upright_rotation
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.inference import InferenceOptions, find_frame, run_inference
from ustnet_jax.report.triage import Outcome
from ustnet_jax.translation.translator import Translator


class Converter(JobProcessor):
    """Applies the model to inputs. Invalid options raise `UserError`; an input's fault is in its outcome."""

    def __init__(self, options: argparse.Namespace, inputs: FileSet) -> None:
        super().__init__(options, inputs)
        enable_compilation_cache()
        self._model = load(options.run_directory)
        self._check_options()
        self._inference_options = InferenceOptions(
            to=options.to,
            like=read_shape(options.like) if options.like else None,
            up=options.up,
            front=options.front,
            raw=options.raw,
            force=options.force,
            points=options.points,
            mesh=options.mesh,
            samples=options.samples,
            seed=options.seed,
            frames=options.frames,
            corrections=options.batch_corrections.default,
        )

    def _check_options(self) -> None:
        options = self._options
        if not isinstance(self._model, Translator):
            prefix = f"{options.run_directory}: is an auto-encoder"
            if options.command == "translate":
                raise UserError(f"{prefix}, which does not translate; use `ustnet reconstruct`")
            if options.points is not None or options.mitsuba or options.front:
                raise UserError(f"{prefix}; leave out --points, --front and --mitsuba")
            if flags := list_given_part_options(options):
                raise UserError(f"{prefix}, which has no parts; leave out {flags[0]}")
        else:
            options.batch_corrections.check_donors(self._model)
        if options.to is not None:
            self._model.run.get_domain_index(options.to)
        if options.up:
            build_upright_rotation(options.up, options.front)

    def _compute_results(self, job: Job, shape: Shape) -> Computation:
        options = self._inference_options
        saved_corrections, saved_warnings = self._options.batch_corrections.find_saved(job.source, shape)
        if saved_corrections:
            options = dataclasses.replace(options, corrections=saved_corrections)
            if saved_corrections.up is not None:  # The saved orientation takes the place of --up and --front.
                options = dataclasses.replace(options, up=None, front=None)
        result = run_inference(self._model, shape, options)
        outcome = Outcome(job.source, result.edit.status, result.edit.reason, result.can_force)
        outcome.warnings += [*saved_warnings, *result.warnings]
        if saved_corrections:
            outcome.note = "with its saved corrections"
        if result.registration:
            outcome.note = result.registration.format_summary()
        if self._options.report:
            if saved_corrections and saved_corrections.up is not None:
                frame = find_frame(self._model, shape, saved_corrections.up, saved_corrections.front)
            else:
                frame = self._find_frame(shape)
            self._add_report_details(result.edit, frame, outcome)
        is_registered = not isinstance(self._model, Translator) or self._model.is_registered
        computation = Computation(outcome, result.shapes, is_registered=is_registered)
        if result.shapes and self._options.command == "interpolate":
            computation.pictures = self._render_frames(job, shape, result.shapes)
        return computation

    def _write(self, job: Job, computation: Computation) -> None:
        super()._write(job, computation)
        options = self._options
        outcome = computation.outcome
        if options.samples or options.frames:
            next_path = outcome.outputs[-1].with_stem(f"{job.output_stem}_{len(outcome.outputs):03d}")
            if next_path.exists():
                outcome.warnings.append(f"{next_path} and any files numbered after it are not from this run")

    def _find_frame(self, shape: Shape) -> Frame:
        return find_frame(self._model, shape, self._options.up, self._options.front)

    def _render_frames(self, job: Job, shape: Shape, frames: list[Shape]) -> dict[Path, bytes]:
        from ustnet_jax.geometry.pictures import render_interpolation
        from ustnet_jax.rendering.path_tracing import choose_renderer

        renderer = choose_renderer(self._options.mitsuba)
        images = render_interpolation(shape, frames, self._find_frame(shape), renderer)
        return {
            job.output_directory / f"{job.output_stem}_style.{suffix}": data
            for suffix, data in images.items()
        }
