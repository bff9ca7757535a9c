"""One browser's uploads, rotations, corrections and undo history. They outlive a connection."""

import dataclasses
from typing import Any, NamedTuple

from ustnet_jax.editing.edit import Corrections
from ustnet_jax.viewer.catalogue import CatalogEntry, Orientation, add_entry


class Query(NamedTuple):
    """A shape and its target: the domain `to`, or the reference `like`.

    With neither, it asks for the shape's reconstruction, or if `is_marking` for the part that the user marks.
    """

    source: CatalogEntry
    to: str | None = None
    like: CatalogEntry | None = None
    is_marking: bool = False

    @property
    def has_target(self) -> bool:
        return self.to is not None or self.like is not None


class _Snapshot(NamedTuple):
    """An undo entry: the state before a change, and the label of the control that made the change."""

    orientation: Orientation
    corrections: Corrections
    control_label: str | None


class ViewerState:
    """One browser's state. Each query has its own corrections and undo history.

    Attributes:
        catalog: The selectable shapes, by dropdown label.
        upload_orientation: The initial orientation of the next uploaded shape.
        selection: The labels of the displayed shape, target and reference, to restore after a reload.
    """

    def __init__(self, entries: list[CatalogEntry], upload_orientation: Orientation) -> None:
        self.catalog: dict[str, CatalogEntry] = {}
        for entry in entries:
            add_entry(self.catalog, entry)
        self.upload_orientation = upload_orientation
        self.selection: tuple[str, str, str] | None = None
        self._orientations: dict[CatalogEntry, Orientation] = {}
        self._corrections: dict[Query, Corrections] = {}
        self._history: dict[Query, list[_Snapshot]] = {}

    def get_orientation(self, entry: CatalogEntry) -> Orientation:
        """Return the orientation that the user has set, or else the entry's own."""
        return self._orientations.get(entry, entry.orientation)

    def get_corrections(self, query: Query) -> Corrections:
        """Return the corrections that the user has set, or else the defaults."""
        return self._corrections.get(query, Corrections())

    def set_orientation(self, query: Query, entry: CatalogEntry, orientation: Orientation) -> None:
        """Set the orientation of `entry`, as a step in the history of `query`."""
        self._push_snapshot(query)
        self._orientations[entry] = orientation
        for other_key, corrections in self._corrections.items():
            if other_key.source is entry:  # The cuts of the turned shape are other ones.
                self._corrections[other_key] = dataclasses.replace(corrections, cut=None)

    def set_corrections(
        self, query: Query, corrections: Corrections, control_label: str | None = None
    ) -> None:
        """Set the corrections. Consecutive changes with one `control_label` are a single undo step."""
        if corrections != self.get_corrections(query):
            self._push_snapshot(query, control_label)
            self._corrections[query] = corrections

    def update_corrections(self, query: Query, control_label: str | None = None, **changes: Any) -> None:
        """Replace the fields of `Corrections` that `changes` names."""
        self.set_corrections(
            query, dataclasses.replace(self.get_corrections(query), **changes), control_label
        )

    def list_corrected_queries(self) -> list[Query]:
        """Return the queries with a target for which the user has made a correction or turned the shape."""
        return [
            query
            for query in self._history
            if query.has_target
            and (
                self.get_corrections(query) != Corrections()
                or self.get_orientation(query.source) != query.source.orientation
            )
        ]

    def reset(self, query: Query) -> None:
        """Restore the default corrections and the source's own orientation, as one undo step."""
        self._push_snapshot(query)
        self._orientations.pop(query.source, None)
        self._corrections.pop(query, None)

    def undo(self, query: Query) -> None:
        """Revert the last change to `query`, if there is one."""
        if self._history.get(query):
            snapshot = self._history[query].pop()
            self._orientations[query.source] = snapshot.orientation
            self._corrections[query] = snapshot.corrections

    def _push_snapshot(self, query: Query, control_label: str | None = None) -> None:
        history = self._history.setdefault(query, [])
        if control_label and history and history[-1].control_label == control_label:
            return
        history.append(
            _Snapshot(self.get_orientation(query.source), self.get_corrections(query), control_label)
        )
