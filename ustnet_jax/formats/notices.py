"""Warnings about data that reading skips or writing loses. They are logged unless a caller collects them."""

import contextlib
import contextvars
import logging
from collections.abc import Generator
from pathlib import Path

from ustnet_jax.errors import escape_unprintable

_active_notices: contextvars.ContextVar[list[str] | None] = contextvars.ContextVar("notices", default=None)


def report_warning(path: Path, message: str) -> None:
    """Log a warning about the file `path`, or append `message` to the active collection."""
    if (notices := _active_notices.get()) is None:
        logging.getLogger(__package__).warning("%s", escape_unprintable(f"{path}: {message}"))
    elif message not in notices:
        notices.append(message)


@contextlib.contextmanager
def collect_notices() -> Generator[list[str]]:
    """Yield a list that collects this thread's warnings instead of logging them.

    Each message is stored once, without the file's path.
    """
    notices: list[str] = []
    token = _active_notices.set(notices)
    try:
        yield notices
    finally:
        _active_notices.reset(token)
