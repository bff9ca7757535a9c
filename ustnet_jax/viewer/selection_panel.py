"""The controls that select a shape, its target and its orientation, which together make a request."""

import contextlib
import functools
from collections.abc import Callable

import viser

from ustnet_jax.editing.edit import Status
from ustnet_jax.errors import UserError, escape_unprintable
from ustnet_jax.geometry.frames import UP_AXIS_ROTATIONS, Frame, format_direction
from ustnet_jax.viewer.catalogue import CatalogEntry, Orientation, add_entry, has_dataset
from ustnet_jax.viewer.events import Control, EventQueue
from ustnet_jax.viewer.results import ResultCache, ResultRequest
from ustnet_jax.viewer.state import Query, ViewerState
from ustnet_jax.viewer.transfers import UPLOAD_SUFFIXES, find_shape_name, read_upload

NO_SHAPE_LABEL = "none yet"
RECONSTRUCT_LABEL = "reconstruct"
REFERENCE_LABEL = "like a reference"
MARK_LABEL = "mark a part"
# Quarter turns. Each maps a frame's side, up and front vectors to the new up and front.
QUARTER_TURNS = {
    "Spin": lambda side, up, front: (up, -side),
    "Tip": lambda side, up, front: (-front, up),
    "Roll": lambda side, up, front: (side, front),
}


class ShapeSelector:
    """The controls that select a shape from the catalogue, set its up axis, or upload a new one."""

    def __init__(
        self, gui: viser.GuiApi, role: str, up_label: str, labels: list[str], show_up_axis: bool
    ) -> None:
        self.dropdown: Control = gui.add_dropdown(role.capitalize(), labels or [NO_SHAPE_LABEL])
        self.up_dropdown: Control = gui.add_dropdown(
            up_label, list(UP_AXIS_ROTATIONS), initial_value="y", visible=show_up_axis
        )
        self.upload_button = gui.add_upload_button(
            f"Upload a {role}", icon=viser.Icon.UPLOAD, mime_type=",".join(UPLOAD_SUFFIXES), color="gray"
        )


class SelectionPanel:
    """The shape, target, reference, turn and undo controls of one tab.

    Args:
        gui: The tab's panel.
        state: The browser's state.
        results: The model and its results.
        events: The tab's queue.
        on_new_source: Called when the user selects or uploads a shape.
        on_history_change: Called after Undo and Start over.
    """

    def __init__(
        self,
        gui: viser.GuiApi,
        state: ViewerState,
        results: ResultCache,
        events: EventQueue,
        on_new_source: Callable[[], None],
        on_history_change: Callable[[], None],
    ) -> None:
        self.state = state
        self.results = results
        self.events = events
        self._on_new_source = on_new_source
        self._on_history_change = on_history_change
        self._add_controls(gui)
        self._connect_callbacks()

    def _add_controls(self, gui: viser.GuiApi) -> None:
        model = self.results.model
        is_translator = self.results.is_translator
        shape_labels = list(self.state.catalog)
        domains = model.domains
        # An auto-encoder computes a domain's code from the dataset.
        if not is_translator and (len(domains) < 2 or not has_dataset(model.run)):
            domains = []
        self.domains_by_label = {f"to {escape_unprintable(name)}": name for name in domains}
        target_labels = [*self.domains_by_label, REFERENCE_LABEL]
        if is_translator:
            target_labels.append(MARK_LABEL)
        else:
            target_labels.insert(0, RECONSTRUCT_LABEL)
        self.source = ShapeSelector(gui, "shape", "Up axis", shape_labels, show_up_axis=not is_translator)
        self.target_dropdown: Control = gui.add_dropdown("Target", target_labels)
        self.reference = ShapeSelector(
            gui, "reference", "Its up axis", shape_labels, show_up_axis=not is_translator
        )
        self.rotation_buttons = gui.add_button_group(
            "Turn", list(QUARTER_TURNS), visible=is_translator, hint="If the shape does not stand upright"
        )
        self.history_buttons = gui.add_button_group("Changes", ["Undo", "Start over"], visible=is_translator)

    def _connect_callbacks(self) -> None:
        create_callback = self.events.create_value_callback
        for selector in (self.source, self.reference):
            selector.dropdown.on_update(create_callback(functools.partial(self._handle_selection, selector)))
            selector.up_dropdown.on_update(create_callback(functools.partial(self._set_up_axis, selector)))
            selector.upload_button.on_upload(
                create_callback(functools.partial(self._handle_upload, selector))
            )
        self.target_dropdown.on_update(create_callback(lambda _: None))  # The refresh reads it.
        self.rotation_buttons.on_click(create_callback(self._rotate_source))
        self.history_buttons.on_click(create_callback(self._handle_history_button))

    def sync_controls(self, request: ResultRequest | None) -> None:
        """Show the controls that apply to `request`, and remember the selection for a reload."""
        is_translator = self.results.is_translator
        uses_reference = self.target_dropdown.value == REFERENCE_LABEL
        self.reference.dropdown.visible = uses_reference
        self.reference.up_dropdown.visible = uses_reference and not is_translator
        if request is None:
            return
        self.state.selection = (
            self.source.dropdown.value,
            self.target_dropdown.value,
            self.reference.dropdown.value,
        )
        if not is_translator:
            self.events.set_value(self.source.up_dropdown, request.orientation.up or "y")
            self.events.set_value(self.reference.up_dropdown, request.reference_orientation.up or "y")

    def show_orientation(self, frame: Frame) -> None:
        """Name the up and front directions of `frame` in the hint of the Turn buttons."""
        self.rotation_buttons.hint = (
            f"Up is {format_direction(frame.up)}, and the front {format_direction(frame.front)}"
        )

    def initialize_selection(self) -> None:
        """Restore this browser's selection, or else select the first shape outside the target domain."""
        if self.state.selection:
            source_label, target_label, reference_label = self.state.selection
            self.source.dropdown.value = source_label
            self.target_dropdown.value = target_label
            self.reference.dropdown.value = reference_label
            return
        target = self.domains_by_label.get(self.target_dropdown.value)
        catalog = self.state.catalog
        reference_labels = [
            label for label, entry in catalog.items() if target is not None and entry.domain == target
        ]
        source_labels = [label for label in catalog if label not in reference_labels]
        if source_labels:
            self.source.dropdown.value = source_labels[0]
        if reference_labels:
            self.reference.dropdown.value = reference_labels[0]
        self._handle_selection(self.source)

    def _handle_selection(self, selector: ShapeSelector, _: object = None) -> None:
        """Report a new source, and switch the target if the source is in that domain already."""
        request = self.build_request()
        if selector is not self.source or request is None:
            return
        self._on_new_source()
        entry = request.query.source
        to = request.query.to
        if to is None or len(self.domains_by_label) < 2:
            return
        with contextlib.suppress(UserError):  # The refresh reports it.
            is_in_target = entry.domain == to
            if entry.domain is None:
                edit = self.results.get_result(request).edit
                is_in_target = edit.status == Status.UNCHANGED
            if is_in_target:
                other_target = next(label for label, name in self.domains_by_label.items() if name != to)
                self.events.set_value(self.target_dropdown, other_target)

    def _set_up_axis(self, selector: ShapeSelector, up: str) -> None:
        entry = self.state.catalog.get(selector.dropdown.value)
        orientation = Orientation(up)
        if entry and (request := self.build_request()):
            self.state.set_orientation(request.query, entry, orientation)
        if not entry or entry.domain is None:  # The user's files are likely to share their axis.
            self.state.upload_orientation = orientation

    def _rotate_source(self, button_label: str) -> None:
        if request := self.build_request():
            source = request.query.source
            rotation = self.results.get_frame(source, request.orientation).rotation
            # Adding 0.0 turns -0.0 into 0.0.
            up, front = (tuple((axis + 0.0).tolist()) for axis in QUARTER_TURNS[button_label](*rotation))
            self.state.set_orientation(request.query, source, Orientation(up, front))

    def _handle_history_button(self, button_label: str) -> None:
        if request := self.build_request():
            if button_label == "Undo":
                self.state.undo(request.query)
            else:
                self.state.reset(request.query)
            self._on_history_change()

    def _handle_upload(self, selector: ShapeSelector, upload: viser.UploadedFile) -> None:
        read = functools.partial(read_upload, upload.name, upload.content)
        entry = CatalogEntry(
            find_shape_name(upload.name, upload.content), read, self.state.upload_orientation
        )
        self.results.read_entry(entry)  # An unreadable file raises here, before the state changes.
        label = add_entry(self.state.catalog, entry)
        self.source.dropdown.options = tuple(self.state.catalog)
        self.reference.dropdown.options = tuple(self.state.catalog)
        self.events.set_value(selector.dropdown, label)
        if selector is self.reference:
            self.events.set_value(self.target_dropdown, REFERENCE_LABEL)
        self._handle_selection(selector)

    def build_request(self, raw: bool = False) -> ResultRequest | None:
        """Return the request that the controls now describe, or None if the catalogue is empty."""
        state = self.state
        source = state.catalog.get(self.source.dropdown.value)
        reference = state.catalog.get(self.reference.dropdown.value)
        if source is None or reference is None:
            return None
        target_label = self.target_dropdown.value
        query = Query(
            source,
            to=self.domains_by_label.get(target_label),
            like=reference if target_label == REFERENCE_LABEL else None,
            is_marking=target_label == MARK_LABEL,
        )
        return ResultRequest(
            query,
            orientation=state.get_orientation(source),
            reference_orientation=state.get_orientation(query.like) if query.like else Orientation(),
            corrections=state.get_corrections(query),
            raw=raw and not query.is_marking,
        )
