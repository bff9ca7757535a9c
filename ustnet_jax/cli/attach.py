"""`ustnet attach`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from ustnet_jax.cli.common import AddCommand
from ustnet_jax.cli.inference import (
    AXES,
    add_orientation_options,
    add_output_options,
    add_report_option,
    run_batch,
)
from ustnet_jax.cli.outputs import FileSet

if TYPE_CHECKING:
    from ustnet_jax.cli.job_processor import JobProcessor


def register_commands(add_command: AddCommand) -> None:
    """Add the subcommand, with `run_command` as the handler."""
    parser = add_command(
        "attach",
        "fit one example's part to other shapes, with no training",
        "chairs --example armchair.glb --part Arms --out out",
    )
    parser.set_defaults(run_command=run_command, create_processor=create_processor, stem_suffixes=[""])
    parser.add_argument(
        "shapes", type=Path, metavar="SHAPE", nargs="+", help="a file, or a directory of them"
    )
    parser.add_argument(
        "--example", type=Path, required=True, metavar="FILE", help="a shape that wears the part"
    )
    parser.add_argument(
        "--part",
        required=True,
        metavar="NAME",
        help="the part's object, group, node or material in the example; a glob, in any case",
    )
    parser.add_argument(
        "--replace",
        action="append",
        default=[],
        metavar="NAME",
        help="first remove this from each shape; may be repeated",
    )
    parser.add_argument(
        "--material",
        choices=("part", "host"),
        default="part",
        help="keep the part's own materials and UVs (the default), or take each shape's",
    )
    add_output_options(parser)
    add_report_option(parser)
    add_orientation_options(parser)
    parser.add_argument(
        "--example-up",
        choices=AXES,
        metavar="AXIS",
        help="the example's up axis (default: y for glTF, and otherwise --up or y)",
    )
    parser.add_argument(
        "--example-front",
        choices=AXES,
        metavar="AXIS",
        help="the example's front (default: z, or -y if z is up)",
    )


def run_command(options: argparse.Namespace) -> None:
    """Attach the part to every input. If one gets no output, exit with status 1 after the rest."""
    run_batch(options, [options.example], f"{options.part} of {options.example.name}", prints_counts=True)


def create_processor(options: argparse.Namespace, inputs: FileSet) -> "JobProcessor":
    """Read the example, and return the processor of the batch's jobs."""
    from ustnet_jax.cli.attachment import AttachmentProcessor

    return AttachmentProcessor(options, inputs)
