"""Errors and warnings about the user's input, and how a command prints them."""

import contextlib
import difflib
import os
import re
import sys
import warnings
from collections.abc import Generator, Iterable


class UserError(ValueError):
    """Invalid input. Its message is one line that names the file or option, the cause and the remedy."""


class UnsuitableShapeError(UserError):
    """A valid shape that this model cannot take. Its message does not name the file."""


class UnfamiliarShapeWarning(UserWarning):
    """The model reconstructs a shape much worse than it did any in validation."""


def warn_unfamiliar(role: str, error: float, typical_error: float, cause: str) -> None:
    """Issue an `UnfamiliarShapeWarning` from a private method of a model.

    Args:
        role: the shape's name in the message, such as "the reference shape".
        error: its reconstruction error, in hundredths of its diagonal.
        typical_error: the largest usual error in validation, in the same unit.
        cause: a clause that gives the likely cause, or "" if none is known.
    """
    message = (
        f"{role} is unlike the training data (reconstruction error {error:.2g}% of its diagonal; "
        f"up to {typical_error:.2g}% is usual), so the result may be poor"
    )
    if cause:
        message += f"; a likely cause is that {cause}"
    warnings.warn(message, UnfamiliarShapeWarning, stacklevel=4)


def require_one_target(to: object, like: object) -> None:
    """Raise `UserError` unless exactly one of `to` and `like` is given."""
    if (to is None) == (like is None):
        raise UserError("give either `to`, a domain, or `like`, a shape")


def require_local_path(path: str | os.PathLike[str]) -> None:
    """Raise `UserError` for a URL such as gs://bucket/run, which `Path` would read as a directory `gs:`."""
    if url := re.match(r"([A-Za-z][A-Za-z0-9+.-]+):[/\\]", os.fspath(path)):
        raise UserError(
            f"{url[1]}:// paths are not supported; give a local path, or mount the storage at one"
        )


def escape_unprintable(text: str) -> str:
    """Escape control characters, so that a file name cannot break a line or control the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def print_message(message: str) -> None:
    """Print `message` as one escaped line on standard error. Standard output is reserved for results."""
    print(escape_unprintable(message), file=sys.stderr, flush=True)


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return `did you mean X?` if one of `choices` is close to the unknown `word`, or else list them all."""
    choices = list(choices)
    matches = difflib.get_close_matches(word, choices, n=1, cutoff=0.75)
    return f"did you mean {matches[0]}?" if matches else f"choose from {', '.join(choices)}"


@contextlib.contextmanager
def handle_cli_errors() -> Generator[None]:
    """Convert `UserError`, `OSError` and Ctrl-C to a one-line message and a non-zero `SystemExit`."""
    try:
        yield
    except UserError as error:
        print_message(f"error: {error}")
        sys.exit(1)
    except OSError as error:
        print_message(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
        sys.exit(1)
    except KeyboardInterrupt:
        print_message("interrupted")
        sys.exit(130)
