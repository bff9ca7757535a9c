"""Handling Ctrl-C and SIGTERM during a batch. Python allows this only in the main thread."""

import contextlib
import signal
from collections.abc import Callable, Generator, Iterable
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

Handler = Callable[[int, FrameType | None], object] | signal.Handlers


@contextlib.contextmanager
def override_handlers(signal_numbers: Iterable[int], handler: Handler) -> Generator[None]:
    """Use `handler` for these signals during the block. A signal that is ignored stays ignored."""
    with contextlib.ExitStack() as restore:
        for signal_number in signal_numbers:
            previous_handler = signal.getsignal(signal_number)
            if previous_handler != signal.SIG_IGN:
                restore.callback(signal.signal, signal_number, previous_handler)
                signal.signal(signal_number, handler)
        yield


@contextlib.contextmanager
def interrupt_on_stop_signals() -> Generator[list[int]]:
    """Raise `KeyboardInterrupt` for SIGTERM as well as for Ctrl-C. Yields the list of received signals."""
    received_signals: list[int] = []

    def raise_interrupt(signal_number: int, _: FrameType | None) -> None:
        received_signals.append(signal_number)
        raise KeyboardInterrupt

    with override_handlers(STOP_SIGNALS, raise_interrupt):
        yield received_signals


@contextlib.contextmanager
def defer_stop_signals() -> Generator[None]:
    """Deliver Ctrl-C and SIGTERM only after the block, so that it runs to its end."""
    deferred_signals: list[int] = []
    try:
        with override_handlers(STOP_SIGNALS, lambda signal_number, _: deferred_signals.append(signal_number)):
            yield
    finally:
        if deferred_signals:
            signal.raise_signal(deferred_signals[0])
