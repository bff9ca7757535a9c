"""Reading the command line."""

import argparse
import importlib.metadata
from pathlib import Path
from typing import NoReturn

from ustnet_jax.cli import attach, donors, evaluate, export, inference, prepare, robustness, train, view
from ustnet_jax.cli.configs import split_overrides
from ustnet_jax.errors import UserError, require_local_path


class Parser(argparse.ArgumentParser):
    """An argument parser that raises `UserError` instead of printing its usage and exiting."""

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see `{self.prog} --help`")


def parse_arguments(arguments: list[str]) -> argparse.Namespace:
    """Parse a command line, without the program's name. One that starts with an option means `train`.

    Returns:
        The options. `run_command` is the subcommand's handler, which takes them.

    Raises:
        UserError: An argument is unknown, invalid, or a URL.
    """
    parser = Parser(
        prog="ustnet",
        description="Unpaired 3D shape translation, and mesh auto-encoders.",
        epilog="A RUN is a directory from `ustnet train`, or a built-in model: `demo` or `demo_bases`.\n"
        "  ustnet translate demo chair.obj --to armchair --out out",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=importlib.metadata.version("ustnet-jax"))
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)

    def add_command(name: str, summary: str, example: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=f"example:\n  ustnet {name} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    for module in (attach, prepare, train, inference, donors, evaluate, robustness, view, export):
        module.register_commands(add_command)
    for name in commands.choices.keys() - {"attach", "prepare", "robustness"}:
        commands.choices[name].add_argument(
            "--extension",
            type=Path,
            metavar="FILE.py",
            help="run this file of yours first, for a run that uses a generator or an encoder of your own",
        )
    parser.set_defaults(extension=None)

    if arguments and arguments[0].startswith("--") and arguments[0] not in ("--help", "--version"):
        arguments = ["train", *arguments]
    for argument in arguments:
        require_local_path(argument.partition("=")[2] if argument.startswith("--") else argument)
    options, unknown_arguments = parser.parse_known_args(arguments)
    if "overrides" in options:
        options.overrides, unknown_arguments = split_overrides(unknown_arguments)
    if unknown_arguments:
        commands.choices[options.command].error(f"unknown option {unknown_arguments[0]}")
    return options
