"""The controls that send files to the browser: the result, a marked example, and the saved corrections."""

from collections.abc import Callable
from pathlib import PurePosixPath
from typing import NamedTuple

import viser

from ustnet_jax.editing.corrections_file import encode_corrections
from ustnet_jax.editing.marked_examples import MarkedPart
from ustnet_jax.errors import UserError, escape_unprintable
from ustnet_jax.formats.notices import collect_notices
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.viewer.events import Control, EventQueue
from ustnet_jax.viewer.results import ResultCache, ResultRequest
from ustnet_jax.viewer.state import ViewerState
from ustnet_jax.viewer.transfers import encode_download, list_output_formats

CORRECTIONS_FILE_NAME = "corrections.json"
MARKED_FORMATS = ("glb", "obj")  # These hold object names.


class _Download(NamedTuple):
    content: Shape | MarkedPart
    stem: str


class DownloadPanel:
    """The format, the part's name and the download buttons of one tab.

    Args:
        client: The tab's connection.
        state: The browser's state, whose corrections can be saved.
        results: Reads the shapes that they concern.
        events: The tab's queue.
        refresh: Brings the offered result up to date with the controls.
    """

    def __init__(
        self,
        client: viser.ClientHandle,
        state: ViewerState,
        results: ResultCache,
        events: EventQueue,
        refresh: Callable[[], None],
    ) -> None:
        self._client = client
        self._state = state
        self._results = results
        self._events = events
        self._refresh_page = refresh
        self._download: _Download | None = None
        self._selected_format: str | None = None
        gui = client.gui
        self._name_field = gui.add_text("Part name", "", visible=False, hint="For --config.part=NAME")
        self._format_dropdown: Control = gui.add_dropdown("Format", ["ply"])
        self._download_button = gui.add_button("Download", icon=viser.Icon.DOWNLOAD, disabled=True)
        self._save_button = gui.add_button(
            "Save corrections", color="gray", visible=False, hint="For `ustnet translate --corrections`"
        )
        self._format_dropdown.on_update(events.create_value_callback(self.select_format))
        self._download_button.on_click(events.create_value_callback(self._send_download))
        self._save_button.on_click(events.create_value_callback(self._send_corrections))

    def select_format(self, file_format: str | None) -> None:
        """Remember the user's format, or with None return to each result's default."""
        self._selected_format = file_format

    def clear_result(self) -> None:
        """Offer no result, until `offer_result` or `offer_marked_part` is called."""
        self._download = None

    def update_buttons(self) -> None:
        """Enable each button only if it has something to send."""
        self._download_button.disabled = self._download is None
        self._save_button.visible = self._results.is_translator and bool(self._state.list_corrected_queries())

    def offer_result(self, request: ResultRequest, result: Shape, percent: int, is_refused: bool) -> None:
        """Offer `result`, which is `percent` of the way from the input, under a name that describes it."""
        query = request.query
        target_name = f"like_{PurePosixPath(query.like.name).stem}" if query.like else query.to
        stem_parts = [PurePosixPath(query.source.name).stem, target_name or "reconstructed"]
        if request.raw:
            stem_parts.append("raw")
        if percent < 100:
            stem_parts.append(str(percent))
        if is_refused:
            stem_parts.append("refused")
        formats = list_output_formats(result, query.source.name)
        self._offer_download(_Download(result, "_".join(stem_parts)), formats)

    def offer_marked_part(self, request: ResultRequest, marked_part: MarkedPart) -> None:
        """Offer the source with its marked part as a named object, by default in the source's format."""
        path = PurePosixPath(request.query.source.name)
        formats = sorted(MARKED_FORMATS, key=lambda name: f".{name}" != path.suffix.lower())
        self._offer_download(_Download(marked_part, f"{path.stem}_marked"), formats)

    def _offer_download(self, download: _Download, formats: list[str]) -> None:
        if tuple(formats) != self._format_dropdown.options:
            self._format_dropdown.options = tuple(formats)
        file_format = self._selected_format if self._selected_format in formats else formats[0]
        self._events.set_value(self._format_dropdown, file_format)
        self._name_field.visible = isinstance(download.content, MarkedPart)
        self._download = download

    def _send_download(self, _: object) -> None:
        self._refresh_page()
        if self._download is None:
            return
        content, stem = self._download
        shape = (
            content.build_example(self._name_field.value.strip())
            if isinstance(content, MarkedPart)
            else content
        )
        with collect_notices() as warnings:
            name, data = encode_download(shape, stem, self._format_dropdown.value)
        self._client.send_file_download(name, data, save_immediately=True)
        for warning in map(escape_unprintable, warnings):
            self._client.add_notification("Warning", warning, auto_close_seconds=12, color="yellow")

    def _send_corrections(self, _: object) -> None:
        if not (entries := self._results.list_saved_corrections(self._state)):
            raise UserError("there are no corrections to save")
        self._client.send_file_download(
            CORRECTIONS_FILE_NAME, encode_corrections(entries), save_immediately=True
        )
