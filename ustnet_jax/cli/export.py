"""`ustnet export`."""

import argparse
from pathlib import Path

from ustnet_jax.cli.common import AddCommand, add_overwrite_option
from ustnet_jax.errors import escape_unprintable


def register_commands(add_command: AddCommand) -> None:
    """Add the `export` subcommand, with `run_command` as the handler."""
    summary = "write the networks as a file that runs without this package"
    parser = add_command("export", summary, "runs/armchair --out armchair.jax")
    parser.add_argument("run_directory", type=Path, metavar="RUN")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="in the format of jax.export")
    parser.add_argument(
        "--function",
        metavar="NAME",
        help="translate (a translator's default), like, reconstruct (an auto-encoder's), encode or decode",
    )
    add_overwrite_option(parser)
    parser.set_defaults(run_command=run_command)


def run_command(options: argparse.Namespace) -> None:
    """Export the function, and print its signature."""
    import jax

    from ustnet_jax.api import export

    exported_function = export(
        options.run_directory, options.out, options.function, overwrite=options.overwrite
    )
    arguments = ", ".join(argument.str_short() for argument in exported_function.in_avals)
    results = jax.tree.unflatten(
        exported_function.out_tree, [result.str_short() for result in exported_function.out_avals]
    )
    print(escape_unprintable(f"{options.out}: {exported_function.fun_name}({arguments}) -> {results}"))
