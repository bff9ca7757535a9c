"""The outcomes of a batch: as counts, as JSON and as a page of pictures."""

import collections
import dataclasses
import json
import re
from pathlib import Path
from typing import Any, Self

from ustnet_jax.filesystem import OverwriteError, generate_numbered_paths, open_output

# In the page's order. The first two are failures.
STATUSES = ("refused", "unreadable", "unchanged", "generated", "edited")
FAILED_STATUSES = STATUSES[:2]
UNPROCESSED_REASON = "not processed, as the command was interrupted"
_UNPROCESSED_CARD = re.compile(rb'<article class="case" data-unprocessed="([0-9]+)"')


@dataclasses.dataclass
class Outcome:
    """What happened to one input.

    Attributes:
        status: One of `STATUSES`.
        reason: Why the status is not `edited`.
        can_force: Whether `--force` would have written a result.
        has_output_conflict: Whether the result was refused because a different file has its path.
        note: Text to print beside the outputs.
        outputs: The shape files. A refused shape has some only if they were forced.
        picture_outputs: The PNG and GIF files of an interpolation.
        details: Further keys of the JSON record.
        views: PNG data for the page, by side and then by caption.
    """

    input: Path
    status: str
    reason: str = ""
    can_force: bool = False
    has_output_conflict: bool = False
    note: str = ""
    outputs: list[Path] = dataclasses.field(default_factory=list)
    picture_outputs: list[Path] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)
    details: dict[str, Any] = dataclasses.field(default_factory=dict)
    views: dict[str, dict[str, bytes]] = dataclasses.field(default_factory=dict)

    @classmethod
    def unprocessed(cls, source: Path) -> Self:
        """The outcome of an input that an interrupted command did not reach."""
        return cls(source, "refused", UNPROCESSED_REASON)

    @property
    def is_unprocessed(self) -> bool:
        return self.reason == UNPROCESSED_REASON


def format_counts(outcomes: list[Outcome]) -> str:
    """Return a line such as `1 edited, 1 unchanged, 0 refused, 1 unreadable`."""
    processed_outcomes = [outcome for outcome in outcomes if not outcome.is_unprocessed]
    counts = collections.Counter(outcome.status for outcome in processed_outcomes)
    forced_count = sum(
        outcome.status == "refused" and bool(outcome.outputs) for outcome in processed_outcomes
    )
    parts = [f"{counts['edited']} edited"]
    if counts["generated"]:
        parts.append(f"{counts['generated']} generated")
    parts.append(f"{counts['unchanged']} unchanged")
    parts.append(f"{counts['refused']} refused")
    if forced_count:
        parts[-1] += f" ({forced_count} written by force)"
    parts.append(f"{counts['unreadable']} unreadable")
    if len(processed_outcomes) < len(outcomes):
        parts.append(f"{len(outcomes) - len(processed_outcomes)} not processed")
    return ", ".join(parts)


def write_report(path: Path, title: str, outcomes: list[Outcome], *, overwrite: bool) -> Path:
    """Write the report. Equal outcomes give equal bytes, so a rerun leaves the file as it is.

    Args:
        path: A .json file, in the order of the inputs, or a .html file, with failures and warnings first.
        title: The page's heading.
        outcomes: One for each input.
        overwrite: Whether to replace a file with different content. The unmodified report of an
            interrupted run is completed even without it, as none of its information is lost.

    Returns:
        `path`; or, if that may not be replaced, the numbered path such as `report-2.json` that was used.
    """
    data = _encode_report(path, title, outcomes)
    overwrite = overwrite or _is_partial_report(path, title, outcomes)
    candidates = generate_numbered_paths(path)
    while True:
        candidate = next(candidates)
        try:
            with open_output(candidate, overwrite) as file:
                file.write(data)
        except OverwriteError:
            continue
        return candidate


def _is_partial_report(path: Path, title: str, outcomes: list[Outcome]) -> bool:
    """Whether `path` is, byte for byte, the report of `outcomes` with some of them not yet processed."""
    if not path.is_file():
        return False
    existing_bytes = path.read_bytes()
    unprocessed_indices = _find_unprocessed_indices(path, existing_bytes)
    partial_outcomes = [
        Outcome.unprocessed(outcome.input) if index in unprocessed_indices else outcome
        for index, outcome in enumerate(outcomes)
    ]
    return bool(unprocessed_indices) and existing_bytes == _encode_report(path, title, partial_outcomes)


def _find_unprocessed_indices(path: Path, report: bytes) -> set[int]:
    if not _is_json(path):
        return set(map(int, _UNPROCESSED_CARD.findall(report)))
    try:
        records = json.loads(report)
        return {index for index, record in enumerate(records) if record["reason"] == UNPROCESSED_REASON}
    except (ValueError, TypeError, KeyError):  # The file is not a report.
        return set()


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def _encode_report(path: Path, title: str, outcomes: list[Outcome]) -> bytes:
    if _is_json(path):
        return json.dumps([_make_record(outcome) for outcome in outcomes], indent=2).encode() + b"\n"

    from ustnet_jax.report.changes import PIECE_COLORS
    from ustnet_jax.report.html import render_page

    cards = sorted(enumerate(outcomes), key=lambda card: _get_sort_key(card[1]))
    return render_page(
        "triage.html", title=title, counts=format_counts(outcomes), cards=cards, colors=PIECE_COLORS
    )


def _get_sort_key(outcome: Outcome) -> tuple[bool, bool, int]:
    needs_review = outcome.status in FAILED_STATUSES or bool(outcome.warnings)
    return outcome.is_unprocessed, not needs_review, STATUSES.index(outcome.status)


def _make_record(outcome: Outcome) -> dict[str, Any]:
    outputs = list(map(str, outcome.outputs))
    record: dict[str, Any] = {
        "input": str(outcome.input),
        "output": outputs[0] if outputs else None,
        "status": outcome.status,
        "reason": outcome.reason,
        "warnings": outcome.warnings,
    }
    if len(outputs) > 1:
        record["outputs"] = outputs
    return record | outcome.details
