"""Printing tables of scores and their definitions."""

import textwrap
from collections.abc import Mapping, Sequence

from ustnet_jax.errors import escape_unprintable

LINE_WIDTH = 100


def print_table(lines: Sequence[Sequence[str]], min_name_width: int = 0, min_cell_width: int = 0) -> None:
    """Print `lines` of cells, with the first column left-aligned and the others right-aligned."""
    name_width, *cell_widths = (max(map(len, cells)) for cells in zip(*lines, strict=True))
    name_width = max(name_width, min_name_width)
    cell_widths = [max(width, min_cell_width) for width in cell_widths]
    for name, *cells in lines:
        print(name.ljust(name_width), *map(str.rjust, cells, cell_widths), sep="  ")
    print()


def print_scores(title: str, rows: Sequence[tuple[str, Mapping[str, float | None]]]) -> None:
    """Print an aligned table. Each row is a name and its scores, which have the same keys in every row."""
    columns = list(rows[0][1])
    lines = [[title, *columns]]
    for name, row in rows:
        cells = ["n/a" if row[column] is None else f"{row[column]:#.3g}" for column in columns]
        lines.append([escape_unprintable(f"  {name}"), *cells])
    print_table(lines)


def print_definitions(definitions: Mapping[str, str]) -> None:
    """Print each name beside its text, which is wrapped with a hanging indent."""
    indent = max(map(len, definitions)) + 2
    for name, text in definitions.items():
        print(
            textwrap.fill(text, LINE_WIDTH, initial_indent=name.ljust(indent), subsequent_indent=" " * indent)
        )
    print()
