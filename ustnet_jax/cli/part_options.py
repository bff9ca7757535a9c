"""The options that control which parts `translate` and `interpolate` add and remove."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ustnet_jax.errors import UserError

if TYPE_CHECKING:
    from ustnet_jax.editing.corrections_file import SavedCorrections
    from ustnet_jax.editing.edit import Corrections
    from ustnet_jax.geometry.shape import Shape
    from ustnet_jax.translation.translator import Translator

OPTION_NAMES = ("donor", "exclude_donor", "max_triangles", "remove", "corrections")


def add_part_options(parser: argparse.ArgumentParser) -> None:
    """Add the options of `OPTION_NAMES`, whose defaults are None."""
    group = parser.add_argument_group("parts")
    group.add_argument("--donor", metavar="NAME", help="add this donor's part; `ustnet donors` lists them")
    group.add_argument(
        "--exclude-donor", action="append", metavar="NAME", help="never use this donor; may be repeated"
    )
    group.add_argument(
        "--max-triangles", type=int, metavar="N", help="use only parts with at most this many triangles"
    )
    group.add_argument(
        "--remove",
        action="append",
        metavar="NAME",
        help="remove exactly the objects or materials with this name or glob; may be repeated",
    )
    group.add_argument(
        "--corrections", type=Path, metavar="FILE.json", help="replay corrections that the viewer saved"
    )


def list_given_part_options(options: argparse.Namespace) -> list[str]:
    """Return the flags, such as `--donor`, of the part options that the command line has."""
    return [f"--{name.replace('_', '-')}" for name in OPTION_NAMES if vars(options).get(name) is not None]


class BatchCorrections:
    """The `Corrections` of each input: its saved ones if it has any, and otherwise those of the options.

    Attributes:
        default: The corrections of an input that has no saved ones, or None without part options.

    Raises:
        UserError: The options conflict, or the file of `--corrections` is invalid.
    """

    def __init__(self, options: argparse.Namespace) -> None:
        self.default: Corrections | None = None
        self._to: str | None = options.to
        self._path: Path | None = options.corrections
        self._all_entries: list[SavedCorrections] = []
        self._saved: list[SavedCorrections] = []  # The entries that have the command's target.
        if not (flags := list_given_part_options(options)):
            return
        if options.raw or options.mesh:
            raise UserError(f"{flags[0]} applies to an edit, so leave out --raw and --mesh")

        from ustnet_jax.editing import corrections_file, edit

        self.default = edit.Corrections(
            donor=options.donor,
            excluded_donors=options.exclude_donor or (),
            max_triangles=options.max_triangles,
            remove_names=options.remove or (),
        )
        if self._path:
            self._all_entries = corrections_file.read_corrections(self._path)
            target = (options.to, options.like.name if options.like else None)
            self._saved = [entry for entry in self._all_entries if (entry.to, entry.like) == target]

    def check_sources(self, sources: Sequence[Path]) -> None:
        """Raise `UserError` if the file of `--corrections` has no entry for the target and `sources`."""
        names = {source.name for source in sources}
        if self._path is None or any(entry.file in names for entry in self._saved):
            return
        message = f"{self._path}: has no corrections for these shapes and this target"
        if self._all_entries:
            first = self._all_entries[0]
            target = f"--to {first.to}" if first.like is None else f"--like {first.like}"
            message += f"; its first are for {first.file}, with {target}"
        raise UserError(message)

    def check_donors(self, model: "Translator") -> None:
        """Raise `UserError` if a donor is unknown, or if the target has no part for the options to choose."""
        from ustnet_jax.editing.donor_selection import check_donor_names

        if (default := self.default) is None:
            return
        names = [donor.name for donor in model.list_donors(self._to)]
        if not names and (default.donor or default.excluded_donors or default.max_triangles):
            owner = f"the domain {self._to}" if self._to else "this run"
            raise UserError(
                f"{owner} has no part to add, so leave out --donor, --exclude-donor and --max-triangles"
            )
        check_donor_names(default, names)
        for entry in self._saved:
            try:
                check_donor_names(entry.corrections, names)
            except UserError as error:
                raise UserError(f"the corrections of {entry.file} are for another run: {error}") from None

    def find_saved(self, source: Path, shape: "Shape") -> tuple["Corrections | None", list[str]]:
        """Return the saved corrections of an input or None, and a warning if only its file name matches."""
        entries = [entry for entry in self._saved if entry.file == source.name]
        for entry in entries:
            if entry.matches_geometry(shape):
                return entry.corrections, []
        warning = f"the corrections of {source.name} were made on other geometry, so they are not applied"
        return None, [warning] if entries else []
