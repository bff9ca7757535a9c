"""One input of a batch: read it, compute its results, and write them."""

import abc
import argparse
import dataclasses
import logging
from collections.abc import Callable
from pathlib import Path

from threadpoolctl import threadpool_limits

from ustnet_jax.cli.jobs import Job
from ustnet_jax.cli.outputs import FileSet, choose_format
from ustnet_jax.cli.signals import defer_stop_signals
from ustnet_jax.editing.edit import Edit, Status
from ustnet_jax.errors import UnsuitableShapeError, UserError
from ustnet_jax.filesystem import FileTransaction, OverwriteError, write_files
from ustnet_jax.formats import read_shape, stage_shape
from ustnet_jax.formats.notices import collect_notices
from ustnet_jax.geometry.frames import Frame, format_direction
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.report.triage import Outcome

logger = logging.getLogger(__name__)


@dataclasses.dataclass
class Computation:
    """An input's outcome so far, and the files that remain to be written."""

    outcome: Outcome
    shapes: list[Shape] = dataclasses.field(default_factory=list)
    pictures: dict[Path, bytes] = dataclasses.field(default_factory=dict)
    is_registered: bool = False  # Whether the order of a result's vertices implies its faces.


class JobProcessor(abc.ABC):
    """Processes a command's inputs. An input's fault is in its outcome, and raises no error."""

    def __init__(self, options: argparse.Namespace, inputs: FileSet) -> None:
        self._options = options
        self._inputs = inputs

    def convert(self, job: Job, record: Callable[[Outcome], None]) -> None:
        """Convert one input, and pass its outcome to `record`.

        A stop signal cannot separate writing from recording, so the outcomes match the files on disk.
        """
        # With one BLAS thread, the output bytes do not depend on whether a worker computed them.
        with collect_notices() as notices, threadpool_limits(1, "blas"):
            try:
                computation = self._compute_job(job)
            except Exception as error:
                if isinstance(error, UserError) and not isinstance(error, UnsuitableShapeError):
                    raise
                computation = Computation(Outcome(job.source, Status.REFUSED, _describe_failure(error)))
            with defer_stop_signals():
                if computation.shapes:
                    self._write_or_refuse(job, computation)
                computation.outcome.warnings += notices
                record(computation.outcome)

    def _compute_job(self, job: Job) -> Computation:
        try:
            shape = read_shape(job.source)
        except UserError as error:
            return Computation(Outcome(job.source, "unreadable", str(error).removeprefix(f"{job.source}: ")))
        return self._compute_results(job, shape)

    @abc.abstractmethod
    def _compute_results(self, job: Job, shape: Shape) -> Computation:
        """Return the outcome and the results for `shape`, which was read from `job.source`."""

    def _write_or_refuse(self, job: Job, computation: Computation) -> None:
        outcome = computation.outcome
        try:
            self._write(job, computation)
        except Exception as error:
            outcome.status = Status.REFUSED
            outcome.reason = _describe_failure(error)
            outcome.has_output_conflict = isinstance(error, OverwriteError)

    def _write(self, job: Job, computation: Computation) -> None:
        options = self._options
        shapes = {}
        for stem_suffix, result in zip(options.stem_suffixes, computation.shapes, strict=True):
            shape, output_format = choose_format(
                result, job.source, options.format, computation.is_registered
            )
            shapes[job.output_directory / f"{job.output_stem}{stem_suffix}.{output_format}"] = shape

        def stage(transaction: FileTransaction) -> None:
            for path, shape in shapes.items():
                stage_shape(transaction, path, shape)
            for path, data in computation.pictures.items():
                transaction.add_output(path, data)

        write_files(stage, overwrite=options.overwrite, inputs=self._inputs)
        outcome = computation.outcome
        outcome.outputs = list(shapes)
        outcome.picture_outputs = list(computation.pictures)

    def _add_report_details(self, edit: Edit, frame: Frame, outcome: Outcome) -> None:
        outcome.details = {
            "up": format_direction(frame.up),
            "front": format_direction(frame.front),
            "donor": edit.donor,
            "checks": {check.name: bool(check.passed) for check in edit.checks},
            "faults": [
                {"check": check.name, "fault": check.fault, "locations": check.locations}
                for check in edit.checks
                if not check.passed
            ],
        }
        if self._options.report.suffix.lower() == ".html":
            from ustnet_jax.report.changes import render_edit_views

            outcome.views = render_edit_views(edit, frame)


def _describe_failure(error: Exception) -> str:
    """Return a one-line reason, and log the traceback of an unexpected error."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    logger.error("Unexpected error; the batch continues.", exc_info=error)
    return f"failed with {error!r}"
