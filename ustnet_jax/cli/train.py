"""`ustnet train`."""

import argparse
import shlex
import signal
import sys
from typing import TYPE_CHECKING

from ustnet_jax.cli.common import AddCommand
from ustnet_jax.cli.configs import add_config_options, read_config, split_config_argument
from ustnet_jax.errors import UserError, escape_unprintable, print_message

if TYPE_CHECKING:
    from ml_collections import ConfigDict

VARIANTS_HELP = (
    "paper; for translators long, whole_shape, spgan, spiral, adam, no_fusion_kl, bfloat16; "
    "for auto-encoders spiralnet, pointnet, pointnet_normals, surface, varifold"
)


def register_commands(add_command: AddCommand) -> None:
    """Add the `train` subcommand, with `run_command` as the handler."""
    example = "--config=configs/armchair.py --config.data=my_chairs --config.steps=3000"
    parser = add_command("train", "train a model, or continue an unfinished run", example)
    add_config_options(parser, VARIANTS_HELP)
    parser.usage = f"{parser.usage} [--distributed ...]"
    host_options = parser.add_argument_group(
        "several hosts",
        "Run the same command on each. Every local device is used anyway, and a dataset too large for one\n"
        "streams from the host; USTNET_DATA_ON=host or device overrules that choice.",
    )
    host_options.add_argument(
        "--distributed",
        action="store_true",
        help="train with other hosts; JAX finds those of a TPU pod or Slurm",
    )
    host_options.add_argument("--coordinator", metavar="ADDRESS:PORT", help="elsewhere: where host 0 listens")
    host_options.add_argument("--hosts", type=int, metavar="N", help="with --coordinator: how many there are")
    host_options.add_argument(
        "--host-index", type=int, metavar="I", help="with --coordinator: this one, from 0"
    )
    parser.set_defaults(run_command=run_command)


def run_command(options: argparse.Namespace) -> None:
    """Train, on several hosts if `--distributed` is given, and print the command that evaluates the run."""
    config, workdir = read_config(options)
    cluster = options.coordinator, options.hosts, options.host_index
    if cluster != (None, None, None):
        _check_cluster(options)

    from ustnet_jax.api import train
    from ustnet_jax.compilation_cache import enable_compilation_cache
    from ustnet_jax.training.hosts import Hosts, join

    if options.distributed:
        join(*cluster)
        # Convert SIGTERM to `SystemExit`, so that this process notifies its peers before it exits.
        signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    enable_compilation_cache()
    train(config, workdir)
    if not Hosts.from_cluster().is_leader:
        print_message("finished; host 0 has the run directory")
        return
    next_command = ["ustnet", "evaluate", str(workdir), *_get_extension_arguments(options, config)]
    print(escape_unprintable(f"next: {shlex.join(next_command)}"))


def _get_extension_arguments(options: argparse.Namespace, config: "ConfigDict") -> list[str]:
    """Return the `--extension` arguments for later commands, if the run uses the user's own networks."""
    from ustnet_jax.translation.config import has_custom_networks

    if "kind" in config or not has_custom_networks(config):
        return []
    return ["--extension", str(options.extension or split_config_argument(options)[0])]


def _check_cluster(options: argparse.Namespace) -> None:
    if not options.distributed or None in (options.coordinator, options.hosts, options.host_index):
        raise UserError("--coordinator, --hosts and --host-index need each other, and --distributed")
    address, _, port = options.coordinator.rpartition(":")
    if not (address and port.isdecimal() and 0 < int(port) < 1 << 16):
        raise UserError(f"--coordinator {options.coordinator}: needs host 0's ADDRESS:PORT")
    if not 0 <= options.host_index < options.hosts:
        raise UserError(f"--host-index {options.host_index}: must be from 0 to one less than --hosts")
