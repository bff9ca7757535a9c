"""`ustnet prepare`."""

import argparse
from pathlib import Path
from typing import Any

from ustnet_jax.cli.common import AddCommand, add_overwrite_option, add_up_option
from ustnet_jax.errors import UserError, escape_unprintable


def register_commands(add_command: AddCommand) -> None:
    """Add the `prepare` subcommand, with `run_command` as the handler."""
    parser = add_command(
        "prepare", "sample a directory of shapes into a dataset", "my_chairs --up z --out chairs.npz"
    )
    parser.add_argument(
        "data_directory", metavar="directory", type=Path, help="<domain>/<files> or <split>/<domain>/<files>"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.npz")
    add_overwrite_option(parser)
    add_up_option(parser)
    parser.add_argument(
        "--part", default="", metavar="NAME", help="the object, group or material that marks a file's part"
    )
    parser.add_argument("--points", type=int, help="points kept of each shape (default: 5000)")
    parser.add_argument(
        "--test-fraction", type=float, help="if there are no split directories (default: 0.2)"
    )
    parser.add_argument(
        "--registered", action="store_true", help="the meshes share one topology: keep it, and its spirals"
    )
    parser.add_argument("--spiral-length", type=int, metavar="N", help="with --registered (default: 9)")
    parser.add_argument(
        "--dilation", type=int, metavar="N", help="spirals take every Nth vertex (default: 1)"
    )
    parser.set_defaults(run_command=run_command)


def run_command(options: argparse.Namespace) -> None:
    """Build the dataset, save it, and print its summary."""
    from ustnet_jax.data.dataset import save_dataset
    from ustnet_jax.data.directories import find_sources
    from ustnet_jax.data.prepare import build_dataset

    if options.out.suffix != ".npz" or options.out.is_dir():
        raise UserError(f"--out {options.out}: must name a file that ends in .npz")

    def get_given_options(*names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := vars(options)[name]) is not None}

    spiral_options = get_given_options("spiral_length", "dilation")
    if spiral_options and not options.registered:
        raise UserError("--spiral-length and --dilation need --registered")
    if options.part and options.registered:
        raise UserError("--part does not apply to --registered meshes, whose topology no edit changes")
    extension = None
    if options.registered:
        from ustnet_jax.data.registration import MeshExtension

        extension = MeshExtension(**spiral_options)
    dataset = build_dataset(
        find_sources(options.data_directory, options.registered or bool(options.part)),
        up=options.up,
        extension=extension,
        align=not options.registered,
        part=options.part,
        **get_given_options("points", "test_fraction"),
    )
    save_dataset(options.out, dataset, overwrite=options.overwrite)
    print(escape_unprintable(f"{options.out}: {dataset.format_shape_counts()}"))
