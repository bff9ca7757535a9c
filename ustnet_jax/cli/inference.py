"""`ustnet translate`, `interpolate` and `reconstruct`."""

import argparse
import atexit
import gc
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from ustnet_jax.cli.common import AddCommand, add_mitsuba_option, add_overwrite_option
from ustnet_jax.cli.outputs import CLOUD_FORMATS, MESH_FORMATS, FileSet
from ustnet_jax.cli.part_options import BatchCorrections, add_part_options
from ustnet_jax.cli.signals import defer_stop_signals
from ustnet_jax.errors import UserError, escape_unprintable, print_message

if TYPE_CHECKING:
    from ustnet_jax.cli.job_processor import JobProcessor
    from ustnet_jax.report.triage import Outcome

MAX_OUTPUTS_PER_INPUT = 1000
MAX_POINTS = 10_000_000
SIGNAL_STATUS_OFFSET = 128  # A shell reports the end by signal N as this plus N.
AXES = ("x", "y", "z", "-x", "-y", "-z")


def register_commands(add_command: AddCommand) -> None:
    """Add the three subcommands, with `run_command` as the handler."""
    example = "runs/armchair chair.obj {}--out out"
    translate = add_command(
        "translate", "give shapes another domain's trait", example.format("--to armchair ")
    )
    interpolate = add_command(
        "interpolate", "change a shape's style or code step by step", example.format("--to armchair ")
    )
    reconstruct = add_command(
        "reconstruct", "register scans, or encode and decode shapes", example.format("")
    )
    for parser in (translate, interpolate, reconstruct):
        parser.add_argument("run_directory", type=Path, metavar="RUN")
        parser.set_defaults(
            run_command=run_command,
            create_processor=create_processor,
            to=None,
            like=None,
            mitsuba=False,
            samples=None,
            seed=0,
            frames=None,
            report=None,
            corrections=None,
        )
        parser.add_argument(
            "shapes",
            type=Path,
            metavar="SHAPE",
            nargs=1 if parser is interpolate else "+",
            help="a file, or a directory of them",
        )
        if parser is not reconstruct:
            target = parser.add_mutually_exclusive_group(required=True)
            target.add_argument("--to", metavar="DOMAIN", help="take the style of this domain")
            target.add_argument("--like", type=Path, metavar="SHAPE", help="take the style of this shape")
            add_part_options(parser)
        parser.add_argument(
            "--raw", action="store_true", help="the network's own output: no edit, and no fit"
        )
        add_output_options(parser)
        add_orientation_options(parser)
        parser.add_argument("--points", type=int, metavar="N", help="give a cloud of this many points")
        parser.add_argument(
            "--mesh", action="store_true", help="the generator's own surface: AtlasNet's patches"
        )
    translate.add_argument(
        "--samples", type=int, metavar="N", help="with --to: N results in different styles"
    )
    translate.add_argument("--seed", type=int, default=0, help="chooses the styles of --samples")
    add_report_option(translate)
    interpolate.add_argument("--frames", type=int, default=8, metavar="N", help="default: 8")
    add_mitsuba_option(interpolate)


def add_output_options(parser: argparse.ArgumentParser) -> None:
    """Add `--force`, `--out`, `--overwrite` and `--format`, which `run_batch` reads."""
    parser.add_argument("--force", action="store_true", help="write a result that fails its checks")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    add_overwrite_option(parser)
    formats = sorted({*CLOUD_FORMATS, *MESH_FORMATS})
    parser.add_argument("--format", choices=formats, help="default: the input's if it can, else ply")


def add_report_option(parser: argparse.ArgumentParser) -> None:
    """Add `--report`, which `run_batch` reads."""
    parser.add_argument(
        "--report",
        type=Path,
        metavar="FILE",
        help="what became of each shape: FILE.json, or FILE.html with pictures",
    )


def add_orientation_options(parser: argparse.ArgumentParser) -> None:
    """Add `--up` and `--front`. If they are omitted, they are estimated."""
    for option, description in (("--up", "up axis"), ("--front", "front")):
        parser.add_argument(
            option,
            choices=AXES,
            metavar="AXIS",
            help=f"the files' {description}, as in {option} z or {option}=-y (default: found from the shape)",
        )


def run_command(options: argparse.Namespace) -> None:
    """Convert every input. If one gets no output, exit with status 1 after converting the rest."""
    _validate_options(options)
    title = f"like {options.like.name}" if options.like else f"to {options.to}"
    options.batch_corrections = BatchCorrections(options)
    run_batch(
        options,
        [*filter(None, [options.like, options.corrections])],
        title,
        prints_counts=options.command == "translate",
        check_sources=options.batch_corrections.check_sources,
    )


def create_processor(options: argparse.Namespace, inputs: FileSet) -> "JobProcessor":
    """Load the model, and return the processor of the batch's jobs."""
    from ustnet_jax.cli.conversion import Converter

    return Converter(options, inputs)


def run_batch(
    options: argparse.Namespace,
    other_inputs: list[Path],
    title: str,
    *,
    prints_counts: bool,
    check_sources: Callable[[list[Path]], None] | None = None,
) -> None:
    """Process `options.shapes` with `options.create_processor`, report the outcomes, and exit on a failure.

    Args:
        options: The command's options.
        other_inputs: Further files that no output may replace.
        title: The heading of an HTML report.
        prints_counts: Whether to print how many inputs have each status.
        check_sources: Validates the paths of all inputs, before any is processed.
    """
    if options.out.exists() and not options.out.is_dir():
        raise UserError(f"--out {options.out}: is a file; give a directory")
    if options.report and (
        options.report.suffix.lower() not in (".json", ".html") or options.report.is_dir()
    ):
        raise UserError(f"--report {options.report}: must name a file that ends in .json or .html")
    # The imports make many objects and no garbage, so collecting only slows the start and the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)

    from ustnet_jax.cli.batch import BatchRunner
    from ustnet_jax.cli.jobs import list_jobs
    from ustnet_jax.report.triage import format_counts

    jobs = list_jobs(options.shapes, options.out, options.stem_suffixes)
    sources = [job.source for job in jobs]
    if check_sources:
        check_sources(sources)
    inputs = FileSet([*sources, *other_inputs])
    if options.report in inputs:
        raise UserError(f"--report {options.report}: would replace an input; choose another name")
    runner = BatchRunner(options, jobs, inputs, _print_outcome)
    outcomes = runner.run()
    has_all_outputs = all(outcome.outputs for outcome in outcomes)
    if options.report and not _write_report(options, title, outcomes):
        has_all_outputs = False
    if prints_counts and (len(jobs) > 1 or options.shapes[0].is_dir()):
        print_message(format_counts(outcomes))
    if runner.received_signals:
        print_message("interrupted")
        sys.exit(SIGNAL_STATUS_OFFSET + runner.received_signals[0])
    if not has_all_outputs:
        sys.exit(1)


def _write_report(options: argparse.Namespace, title: str, outcomes: list["Outcome"]) -> bool:
    """Write the report, and return whether it has the path of `--report`."""
    from ustnet_jax.report.triage import write_report

    with defer_stop_signals():
        path = write_report(options.report, title, outcomes, overwrite=options.overwrite)
    print(escape_unprintable(str(path)))
    if path != options.report:
        print_message(
            f"error: {options.report}: an earlier file with different content is still there, "
            f"so this run's report is {path}; give --overwrite to replace it"
        )
    return path == options.report


def _validate_options(options: argparse.Namespace) -> None:
    """Make the checks that need no model, and set `options.stem_suffixes`, with one item for each output."""
    if options.samples is not None and options.like:
        raise UserError("--samples draws styles from a domain, so it needs --to and not --like")
    if options.points is not None and not 0 < options.points <= MAX_POINTS:
        raise UserError(f"--points {options.points}: must be from 1 to {MAX_POINTS}")
    options.stem_suffixes = [""]
    for name, minimum in (("samples", 1), ("frames", 2)):
        if (count := vars(options).get(name)) is not None:
            if not minimum <= count <= MAX_OUTPUTS_PER_INPUT:
                raise UserError(f"--{name} {count}: must be from {minimum} to {MAX_OUTPUTS_PER_INPUT}")
            options.stem_suffixes = [f"_{index:03d}" for index in range(count)]


def _print_outcome(outcome: "Outcome") -> None:
    source = outcome.input
    for warning in outcome.warnings:
        print_message(f"warning: {source}: {warning}")
    if not outcome.outputs:
        force_hint = "; --force writes the best attempt" if outcome.can_force else ""
        print_message(f"error: {source}: {outcome.reason}{force_hint}")
    elif outcome.reason:
        print_message(f"warning: {source}: {outcome.reason}")
    for path in outcome.picture_outputs:
        print(escape_unprintable(str(path)))
    note = f" ({outcome.note})" if outcome.note else ""
    for path in outcome.outputs:
        print(escape_unprintable(f"{source} -> {path}{note}"), flush=True)
