"""Running a batch to its end, or until it is stopped, with one outcome for each input."""

import argparse
import functools
import os
from collections.abc import Callable
from pathlib import Path

from ustnet_jax.cli.jobs import Job
from ustnet_jax.cli.outputs import FALLBACK_FORMAT, FileSet
from ustnet_jax.cli.signals import interrupt_on_stop_signals
from ustnet_jax.cli.workers import WorkerPool
from ustnet_jax.formats import READ_SUFFIXES
from ustnet_jax.report.triage import Outcome

# A process takes about as long to start as this many shapes take to edit, and half a gigabyte.
MIN_JOBS_PER_WORKER = 12
MAX_WORKERS = 8


class BatchRunner:
    """Converts `jobs`, and calls `print_outcome` with each outcome, in the order of the jobs.

    Attributes:
        received_signals: The Ctrl-C and SIGTERM signals that stopped `run`.
    """

    def __init__(
        self,
        options: argparse.Namespace,
        jobs: list[Job],
        inputs: FileSet,
        print_outcome: Callable[[Outcome], None],
    ) -> None:
        self.received_signals: list[int] = []
        self._options = options
        self._jobs = jobs
        self._inputs = inputs
        self._print_outcome = print_outcome
        self._outcomes: dict[int, Outcome] = {}
        self._next_printed_index = 0

    def run(self) -> list[Outcome]:
        """Return an outcome for each job. After a stop signal, the remaining ones are `Outcome.unprocessed`.

        Raises:
            UserError, OSError: The model cannot be loaded, or the options are invalid for it.
        """
        try:
            with interrupt_on_stop_signals() as self.received_signals:
                self._convert_jobs()
        except KeyboardInterrupt:
            if not self.received_signals:
                raise
        for index in sorted(self._outcomes):
            if index >= self._next_printed_index:
                self._print_outcome(self._outcomes[index])
        return [
            self._outcomes.get(index) or Outcome.unprocessed(job.source)
            for index, job in enumerate(self._jobs)
        ]

    def _convert_jobs(self) -> None:
        worker_count = _choose_worker_count(len(self._jobs), uses_jax="run_directory" in self._options)
        if worker_count > 1:
            pool = WorkerPool(worker_count, self._options, self._inputs, self._jobs, self._record_outcome)
            pool.run(self._report_progress)
            return

        converter = self._options.create_processor(self._options, self._inputs)
        for index, job in enumerate(self._jobs):
            converter.convert(job, functools.partial(self._record_outcome, index))
            self._report_progress()

    def _record_outcome(self, index: int, outcome: Outcome) -> None:
        needs_note = not outcome.outputs and not outcome.has_output_conflict
        if needs_note and (earlier_result := self._find_earlier_result(self._jobs[index])):
            outcome.reason += f"; its earlier result {earlier_result} is still there"
        self._outcomes[index] = outcome

    def _find_earlier_result(self, job: Job) -> Path | None:
        source_suffix = job.source.suffix.lower()
        if source_suffix not in READ_SUFFIXES:
            return None
        formats = [self._options.format] if self._options.format else [source_suffix[1:], FALLBACK_FORMAT]
        for output_format in formats:
            path = job.output_directory / f"{job.output_stem}{self._options.stem_suffixes[0]}.{output_format}"
            if os.path.isfile(path) and path not in self._inputs:  # noqa: PTH113 (no error for a long name)
                return path
        return None

    def _report_progress(self) -> None:
        while outcome := self._outcomes.get(self._next_printed_index):
            self._next_printed_index += 1
            self._print_outcome(outcome)
        # Python discards an exception that a signal raises inside a destructor or a collector callback.
        if self.received_signals:
            raise KeyboardInterrupt


def _choose_worker_count(job_count: int, *, uses_jax: bool) -> int:
    worker_count = min(os.cpu_count() or 1, job_count // MIN_JOBS_PER_WORKER, MAX_WORKERS)
    if worker_count <= 1 or not uses_jax:
        return max(worker_count, 1)

    import jax

    return worker_count if jax.default_backend() == "cpu" else 1  # Processes cannot share an accelerator.
