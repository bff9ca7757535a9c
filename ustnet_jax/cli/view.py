"""`ustnet view`."""

import argparse
import importlib.util
import time
from pathlib import Path

from ustnet_jax.cli.common import AddCommand
from ustnet_jax.cli.inference import add_orientation_options
from ustnet_jax.errors import UserError, print_message

MAX_PORT = 65535


def register_commands(add_command: AddCommand) -> None:
    """Add the `view` subcommand, with `run_command` as the handler."""
    parser = add_command("view", "try a model on shapes in the browser", "runs/armchair chair.obj")
    parser.add_argument("run_directory", type=Path, metavar="RUN")
    parser.add_argument(
        "shapes", type=Path, metavar="SHAPE", nargs="*", help="files to offer beside the run's test shapes"
    )
    add_orientation_options(parser)
    parser.add_argument(
        "--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1, this machine only)"
    )
    parser.add_argument("--port", type=int, metavar="N", help="default: the first free one from 8080")
    parser.set_defaults(run_command=run_command)


def run_command(options: argparse.Namespace) -> None:
    """Print the viewer's URL, and serve until the process is interrupted."""
    if not importlib.util.find_spec("viser"):
        raise UserError("the viewer needs viser; install it with `pip install viser~=1.1.1`")
    if not 0 <= (options.port or 0) <= MAX_PORT:
        raise UserError(f"--port {options.port}: must be from 0 to {MAX_PORT}")

    from ustnet_jax.api import load
    from ustnet_jax.compilation_cache import enable_compilation_cache
    from ustnet_jax.viewer import catalogue
    from ustnet_jax.viewer.server import run_server

    orientation = catalogue.Orientation(options.up, options.front)
    file_entries = catalogue.list_file_entries(options.shapes, orientation)
    enable_compilation_cache()
    model = load(options.run_directory)
    with run_server(
        model,
        file_entries + catalogue.list_example_entries(model.run),
        orientation,
        options.host,
        options.port,
    ) as address:
        print(address, flush=True)
        print_message("open that address in a browser; Ctrl-C stops the viewer")
        while True:
            time.sleep(3600)
