"""A cancellable background thread, for work that runs while the main thread waits for training steps."""

import contextlib
import contextvars
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor

from ustnet_jax.ops.precision import disable_x64

MAX_THREAD_COUNT = 3  # More would mostly wait for the interpreter lock.

_cancel_event: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar(
    "cancel_event", default=None
)


@contextlib.contextmanager
def run_in_background[Result](function: Callable[[], Result]) -> Generator[Future[Result]]:
    """Call `function` in another thread, with JAX's 64-bit mode off, while the block runs.

    Leaving the block, as on Ctrl-C, cancels the call at its next `iterate_until_cancelled` item and joins
    the thread.

    Args:
        function: the work. Its long loops should use `iterate_until_cancelled`.

    Yields:
        The future of its result.
    """
    event = threading.Event()
    with ThreadPoolExecutor(1, initializer=_cancel_event.set, initargs=(event,)) as pool:
        try:
            yield pool.submit(disable_x64()(function))
        finally:
            event.set()


def iterate_until_cancelled[Item](items: Iterable[Item]) -> Iterator[Item]:
    """Yield the `items`, with a cancellation point before each.

    Raises:
        CancelledError: in the thread of `run_in_background`, once its block has ended.
    """
    event = _cancel_event.get()
    for item in items:
        if event and event.is_set():
            raise CancelledError
        yield item


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Apply `function`, which should spend its time in NumPy, to `items` in parallel, keeping their order.

    Raises:
        CancelledError: as `iterate_until_cancelled` does.
    """
    with ThreadPoolExecutor(min(MAX_THREAD_COUNT, os.cpu_count() or 1)) as pool:
        try:
            return list(iterate_until_cancelled(pool.map(disable_x64()(function), items)))
        finally:
            pool.shutdown(cancel_futures=True)
