"""Options that several commands share."""

import argparse
from collections.abc import Callable

# Adds a subcommand, given its name, summary and example arguments, and returns its parser.
AddCommand = Callable[[str, str, str], argparse.ArgumentParser]


def add_up_option(parser: argparse.ArgumentParser) -> None:
    """Add `--up`, the up axis of the training files."""
    parser.add_argument("--up", choices=tuple("xyz"), default="y", help="the files' up axis (default: y)")


def add_overwrite_option(parser: argparse.ArgumentParser) -> None:
    """Add `--overwrite`."""
    parser.add_argument(
        "--overwrite", action="store_true", help="replace outputs that have different content"
    )


def add_mitsuba_option(parser: argparse.ArgumentParser) -> None:
    """Add `--mitsuba`, which selects the path tracer."""
    parser.add_argument("--mitsuba", action="store_true", help="path-trace the pictures; needs Mitsuba")
