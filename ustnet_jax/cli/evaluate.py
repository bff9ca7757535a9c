"""`ustnet evaluate`."""

import argparse
from pathlib import Path
from typing import Any

from ustnet_jax.cli.common import AddCommand, add_mitsuba_option
from ustnet_jax.cli.tables import print_definitions, print_scores, print_table
from ustnet_jax.errors import escape_unprintable
from ustnet_jax.report import DEFAULT_SHAPES_PER_DOMAIN, REPORT_FILENAME
from ustnet_jax.report.glossary import COLUMNS, describe_sample, list_scored_columns

MAX_NAMED_FAILURES = 8


def register_commands(add_command: AddCommand) -> None:
    """Add the `evaluate` subcommand, with `run_command` as the handler."""
    parser = add_command("evaluate", "score a run on its test shapes, and write a report", "runs/armchair")
    parser.add_argument("run_directory", type=Path, metavar="RUN")
    parser.add_argument("--paired", action="store_true", help="test shapes of one name are true counterparts")
    sample_options = parser.add_mutually_exclusive_group()
    sample_options.add_argument(
        "--shapes",
        type=int,
        metavar="N",
        default=DEFAULT_SHAPES_PER_DOMAIN,
        help=f"a translator's test shapes to score in each domain (default: {DEFAULT_SHAPES_PER_DOMAIN})",
    )
    sample_options.add_argument("--all", action="store_true", help="score all of a translator's test shapes")
    add_mitsuba_option(parser)
    parser.set_defaults(run_command=run_command)


def run_command(options: argparse.Namespace) -> None:
    """Evaluate the run, and print its verdict, its scores and the paths of the written files."""
    from ustnet_jax.api import evaluate
    from ustnet_jax.compilation_cache import enable_compilation_cache

    enable_compilation_cache()
    evaluation = evaluate(
        options.run_directory, options.paired, options.mitsuba, None if options.all else options.shapes
    )
    if verdict := evaluation.get("verdict"):
        print_definitions(
            {verdict["level"]: escape_unprintable(verdict["headline"]), "next": verdict["advice"]}
        )
    if "directions" in evaluation:
        _print_translation_scores(evaluation)
    else:
        print_scores(f"{evaluation['shapes']} test shapes", list(evaluation["scores"].items()))
        print_definitions(evaluation["definitions"])
    for name in ("evaluation.json", *evaluation["pictures"], REPORT_FILENAME):
        print(escape_unprintable(str(options.run_directory / name)))


def _print_translation_scores(evaluation: dict[str, Any]) -> None:
    directions = evaluation["directions"]
    columns = list_scored_columns(evaluation)
    for direction in directions:
        # With many domains, the baselines are printed once, as means; evaluation.json has them all.
        rows = direction["rows"] if len(directions) <= 2 else dict(list(direction["rows"].items())[:1])
        _print_direction_scores(
            f"{direction['source']} -> {direction['target']} ({describe_sample(direction)})", rows, columns
        )
        if failed_names := direction["failed"]:
            overflow_note = (
                f" and {len(failed_names) - MAX_NAMED_FAILURES} more"
                if len(failed_names) > MAX_NAMED_FAILURES
                else ""
            )
            print_definitions(
                {"  failed": escape_unprintable(", ".join(failed_names[:MAX_NAMED_FAILURES])) + overflow_note}
            )
        if refused_names := direction["refused"]:
            print_definitions(
                {"  refused": _describe_refusals(len(refused_names), direction["check_failures"])}
            )
    if len(directions) > 2:
        _print_direction_scores(f"mean of the {len(directions)} directions", evaluation["mean"], columns)
    probes = ", ".join(f"{code} {value:.0f}%" for code, value in evaluation["linear_probe_accuracy"].items())
    notes = {
        "distances": f"{evaluation['distances']}.",
        "probes": f"A linear probe reads the domain from: {probes}.",
    }
    print_definitions(dict(COLUMNS[column] for column in columns) | notes)


def _describe_refusals(refused_count: int, check_failures: dict[str, int]) -> str:
    """Return a line such as `3 (failed checks: stubs 2, closed 1)`."""
    counts = ", ".join(f"{name} {count}" for name, count in check_failures.items())
    return f"{refused_count} (failed checks: {counts})" if counts else str(refused_count)


def _print_direction_scores(title: str, rows: dict[str, dict[str, float | None]], columns: list[str]) -> None:
    def format_cell(column: str, value: float | None) -> str:
        return "-" if value is None else f"{value:.{1 if column == 'accuracy' else 2}f}"

    lines = [["", *(COLUMNS[column].heading for column in columns)]]
    for name, row in rows.items():
        lines.append([f"  {name}", *(format_cell(column, row[column]) for column in columns)])
    print(escape_unprintable(title))
    print_table(lines, min_name_width=20, min_cell_width=7)  # So that consecutive tables are aligned.
