"""One input of `attach`."""

import argparse

from ustnet_jax.cli.job_processor import Computation, JobProcessor
from ustnet_jax.cli.jobs import Job
from ustnet_jax.cli.outputs import FileSet
from ustnet_jax.editing.attaching import Attacher
from ustnet_jax.editing.edit import Status
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.report.triage import Outcome


class AttachmentProcessor(JobProcessor):
    """Fits the example's part to inputs. An invalid example raises `UserError`."""

    def __init__(self, options: argparse.Namespace, inputs: FileSet) -> None:
        super().__init__(options, inputs)
        self._attacher = Attacher(
            options.example,
            options.part,
            replace=options.replace,
            material=options.material,
            up=options.up,
            front=options.front,
            example_up=options.example_up,
            example_front=options.example_front,
        )

    def _compute_results(self, job: Job, shape: Shape) -> Computation:
        edit, frame, warnings = self._attacher.create_attachment(shape)
        is_withheld = edit.status == Status.REFUSED and not self._options.force
        outcome = Outcome(
            job.source, edit.status, edit.reason, can_force=is_withheld, warnings=list(warnings)
        )
        if self._options.report:
            self._add_report_details(edit, frame, outcome)
        return Computation(outcome, [] if is_withheld else [edit.shape])
