"""`ustnet robustness`."""

import argparse

from ustnet_jax.cli.common import AddCommand
from ustnet_jax.cli.configs import add_config_options, read_config
from ustnet_jax.cli.tables import print_definitions, print_scores
from ustnet_jax.errors import escape_unprintable


def register_commands(add_command: AddCommand) -> None:
    """Add the `robustness` subcommand, with `run_command` as the handler."""
    summary = "train the auto-encoders, and test them on remeshed shapes"
    parser = add_command("robustness", summary, "--config=configs/ellipses.py")
    add_config_options(parser, "paper", required=True)
    parser.set_defaults(run_command=run_command)


def run_command(options: argparse.Namespace) -> None:
    """Run the benchmark, and print a table for each metric and the paths of the written files."""
    config, workdir = read_config(options, "robustness")

    from ustnet_jax.autoencoding.robustness import DETAILS_FILENAME, RESULTS_FILENAME, robustness
    from ustnet_jax.compilation_cache import enable_compilation_cache

    enable_compilation_cache()
    details = robustness(config, workdir)
    identities = details["identities"]
    for metric in details["definitions"]:
        rows = []
        for model, cells in details["scores"].items():
            identity_rows = {
                f"  {name}": table[model] for name, table in identities.items() if len(identities) > 1
            }
            for name, row in ({model: cells} | identity_rows).items():
                rows.append((name, {column: cell and cell[metric] for column, cell in row.items()}))
        print_scores(metric, rows)
    print_definitions(details["definitions"] | {"n/a": "the model cannot take this input"})
    for name in (RESULTS_FILENAME, DETAILS_FILENAME, *details["pictures"]):
        print(escape_unprintable(str(workdir / name)))
