"""`ustnet donors`."""

import argparse
from pathlib import Path

from ustnet_jax.cli.common import AddCommand, add_overwrite_option
from ustnet_jax.errors import UserError, escape_unprintable, print_message


def register_commands(add_command: AddCommand) -> None:
    """Add the `donors` subcommand, with `run_command` as the handler."""
    parser = add_command("donors", "list and draw the parts that edits add", "runs/armchair --out donors.png")
    parser.add_argument("run_directory", type=Path, metavar="RUN")
    parser.add_argument("--to", metavar="DOMAIN", help="only the donors of this domain")
    parser.add_argument("--out", type=Path, metavar="FILE.png", help="also write a picture of each part")
    add_overwrite_option(parser)
    parser.set_defaults(run_command=run_command)


def run_command(options: argparse.Namespace) -> None:
    """Print a row for each donor, and write their picture if `--out` is given."""
    from ustnet_jax.api import load
    from ustnet_jax.translation.translator import Translator

    model = load(options.run_directory)
    if not isinstance(model, Translator):
        raise UserError(f"{options.run_directory}: is an auto-encoder, which has no donors")
    donors = model.list_donors(options.to)
    if not donors:
        owner = f"the domain {options.to}" if options.to else "this run"
        raise UserError(f"{options.run_directory}: {owner} has no part, and so no donors")
    if options.out:
        model.draw_donors(options.out, options.to, overwrite=options.overwrite)

    rows = [("donor", "domain", "triangles")]
    for donor in donors:
        rows.append(
            (escape_unprintable(donor.name), escape_unprintable(donor.domain), str(donor.triangle_count))
        )
    name_width, domain_width, count_width = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, domain, count in rows:
        print(name.ljust(name_width), domain.ljust(domain_width), count.rjust(count_width), sep="  ")
    if options.out:
        print_message(f"the picture is {options.out}")
