"""Worker processes for large batches.

`ProcessPoolExecutor` is unsuitable: one killed worker breaks the whole pool, and the pool cannot tell which
job that worker had. Here each worker has its own connection and one job at a time.
"""

import argparse
import collections
import contextlib
import multiprocessing
import multiprocessing.connection
import signal
from collections.abc import Callable

from ustnet_jax.cli.jobs import Job
from ustnet_jax.cli.outputs import FileSet
from ustnet_jax.cli.signals import defer_stop_signals, override_handlers
from ustnet_jax.errors import UserError
from ustnet_jax.report.triage import Outcome

_CONTEXT = multiprocessing.get_context("spawn")  # Forking beside JAX can deadlock.


class _Worker:
    """The supervisor's handle on one process. `job_index` is that of its unanswered job, or None."""

    def __init__(self) -> None:
        self.job_index: int | None = None
        self.connection, child_connection = _CONTEXT.Pipe()
        self.process = _CONTEXT.Process(target=_serve_jobs, args=(child_connection,), daemon=True)
        # The child inherits the disposition, so only the supervisor answers Ctrl-C.
        with child_connection, override_handlers([signal.SIGINT], signal.SIG_IGN):
            self.process.start()

    def send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # `receive` reports a dead worker.
            self.connection.send(message)

    def receive(self) -> Outcome | UserError | OSError | None:
        """Wait for the worker's reply. Return None if the process has died."""
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            return None

    def stop(self) -> None:
        self.process.terminate()
        self.process.join()
        self.connection.close()


class WorkerPool:
    """Converts `jobs` in up to `size` processes, and calls `record` with each job's index and outcome."""

    def __init__(
        self,
        worker_count: int,
        options: argparse.Namespace,
        inputs: FileSet,
        jobs: list[Job],
        record: Callable[[int, Outcome], None],
    ) -> None:
        self._size = worker_count
        self._converter_arguments = (options, inputs)
        self._jobs = jobs
        self._record_outcome = record
        self._pending_indices = collections.deque(range(len(jobs)))
        self._workers: list[_Worker] = []

    def run(self, on_progress: Callable[[], None]) -> None:
        """Convert all jobs. A job whose worker dies is refused, and a new worker takes the next job.

        Args:
            on_progress: Called after outcomes have been recorded.

        Raises:
            UserError, OSError: A worker cannot load the model, or the options are invalid for it.
        """
        try:
            while self._pending_indices or self._workers:
                self._start_workers()
                ready_connections = multiprocessing.connection.wait(
                    [worker.connection for worker in self._workers]
                )
                for worker in [worker for worker in self._workers if worker.connection in ready_connections]:
                    with defer_stop_signals():
                        self._handle_reply(worker)
                on_progress()
        finally:
            with defer_stop_signals():
                self._stop_workers()

    def _start_workers(self) -> None:
        new_workers = []
        while len(self._workers) < self._size and len(new_workers) < len(self._pending_indices):
            new_workers.append(_Worker())
            self._workers.append(new_workers[-1])
        for worker in new_workers:
            worker.send(self._converter_arguments)
            self._assign_next_job(worker)

    def _assign_next_job(self, worker: _Worker) -> None:
        worker.job_index = self._pending_indices.popleft()
        worker.send(self._jobs[worker.job_index])

    def _handle_reply(self, worker: _Worker) -> None:
        index = worker.job_index
        assert index is not None
        worker.job_index = None
        reply = worker.receive()
        if isinstance(reply, Exception):
            raise reply
        if reply is not None and self._pending_indices:
            self._assign_next_job(worker)
        else:
            worker.stop()
            self._workers.remove(worker)
        if reply is None:
            reply = Outcome(self._jobs[index].source, "refused", _describe_exit(worker.process.exitcode))
        self._record_outcome(index, reply)

    def _stop_workers(self) -> None:
        """Terminate all workers. One that is writing finishes that first, and its outcome is recorded."""
        for worker in self._workers:
            worker.process.terminate()
        for worker in self._workers:
            if worker.job_index is not None and isinstance(reply := worker.receive(), Outcome):
                self._record_outcome(worker.job_index, reply)
            worker.stop()


def _describe_exit(exit_code: int | None) -> str:
    if exit_code is not None and exit_code < 0:
        return (
            f"its worker process was killed by signal {-exit_code}, perhaps for lack of memory; "
            "run the command on this file alone"
        )
    return f"its worker process exited with status {exit_code}; run the command on this file alone"


def _serve_jobs(connection: multiprocessing.connection.Connection) -> None:
    """Run jobs in a worker process, until it is terminated or the supervisor has died."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with contextlib.suppress(EOFError, ConnectionError):
        options, inputs = connection.recv()

        try:
            if options.extension:
                from ustnet_jax.config import load_extension

                load_extension(options.extension)
            converter = options.create_processor(options, inputs)
            while True:
                converter.convert(connection.recv(), connection.send)
        except UserError as error:
            connection.send(UserError(str(error)))  # Some subclasses cannot be unpickled.
        except OSError as error:
            connection.send(error)
