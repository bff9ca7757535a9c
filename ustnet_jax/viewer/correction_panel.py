"""The controls that select a candidate and correct an edit. They change the `ViewerState`."""

import functools
from typing import Any

import viser

from ustnet_jax.editing.edit import Corrections, Edit, Status
from ustnet_jax.errors import escape_unprintable
from ustnet_jax.geometry.frames import Frame
from ustnet_jax.report.changes import render_pieces, split_by_change
from ustnet_jax.report.html import encode_data_uri
from ustnet_jax.viewer import layout
from ustnet_jax.viewer.events import Action, Control, EventQueue
from ustnet_jax.viewer.mark_tool import DisplayedEdit, MarkTool
from ustnet_jax.viewer.results import MAX_CANDIDATES
from ustnet_jax.viewer.state import ViewerState
from ustnet_jax.viewer.viewport import Viewport

SHIFT_LABELS = ("Sideways", "Upwards", "Forwards")
AUTO_MATERIAL_LABEL = "as what it joins"
HELP_HTML = (
    "<b>Click</b> grey to remove it, or orange to keep it.<br>"
    "<b>Shift</b>-drag a box to remove what is in it, and <b>Ctrl</b>-drag to keep it."
)
MARKING_HELP_HTML = (
    "<b>Click</b> grey to mark it, or orange to unmark it.<br>"
    "<b>Shift</b>-drag a box to mark what is in it, and <b>Ctrl</b>-drag to unmark it."
)


class CorrectionPanel:
    """The candidate thumbnails, the adjustment sliders, and marking by click or box, for one tab."""

    def __init__(
        self, client: viser.ClientHandle, state: ViewerState, viewport: Viewport, events: EventQueue
    ) -> None:
        self.state = state
        self.events = events
        self.candidates: list[Edit] = []
        self.thumbnail_uris: list[str] = []
        self._add_controls(client, viewport)
        self._connect_callbacks()

    @property
    def displayed(self) -> DisplayedEdit | None:
        """The edit on screen, or None if the scene cannot be corrected."""
        return self.mark_tool.displayed

    def _add_controls(self, client: viser.ClientHandle, viewport: Viewport) -> None:
        gui = client.gui
        with gui.add_folder(None, visible=False) as self.help_group:
            self.insist_button = gui.add_button("Edit it anyway")
            self.help_text = gui.add_html("")
        with gui.add_folder("Choose", visible=False) as self.candidate_group:
            self.thumbnail_grid = gui.add_html("")
            self.candidate_buttons = [
                gui.add_button(f"Candidate {index + 1}") for index in range(MAX_CANDIDATES)
            ]
            self.button_ids = [button._impl.uuid for button in self.candidate_buttons]
            gui.add_html(layout.render_hiding_style(self.button_ids))
        with gui.add_folder("Correct", visible=False) as self.correction_group:
            self.mark_tool = MarkTool(client, self.state, viewport, self.events)
            with gui.add_folder(None) as self.adjustment_group:
                self.scale_sliders: dict[str, Control] = {
                    name: gui.add_slider(name.capitalize(), min=0.5, max=2.0, step=0.05, initial_value=1.0)
                    for name in ("height", "thickness")
                }
                self.shift_sliders: list[Control] = [
                    gui.add_slider(label, min=-0.25, max=0.25, step=0.01, initial_value=0.0)
                    for label in SHIFT_LABELS
                ]
                self.material_dropdown: Control = gui.add_dropdown("Material", [AUTO_MATERIAL_LABEL])

    def _connect_callbacks(self) -> None:
        events = self.events
        for index, button in enumerate(self.candidate_buttons):
            button.on_click(events.create_callback(functools.partial(self._create_selection, index)))
        for control in (*self.scale_sliders.values(), *self.shift_sliders, self.material_dropdown):
            control.on_update(events.create_callback(self._create_adjustment))
        self.insist_button.on_click(events.create_value_callback(self._handle_insist))

    def _create_selection(self, index: int, _: viser.GuiEvent) -> Action:
        return functools.partial(self._select_candidate, self.displayed, self.candidates, index)

    def _create_adjustment(self, event: viser.GuiEvent) -> Action:
        return functools.partial(self._apply_adjustment, self.displayed, event.target, event.target.value)

    def show_controls(self, displayed_edit: DisplayedEdit | None) -> None:
        """Show the controls that apply to `displayed_edit`, or hide them all if it is None."""
        if not displayed_edit or not self.displayed or displayed_edit.query != self.displayed.query:
            self.candidate_group.visible = False
        self.mark_tool.set_displayed(displayed_edit)
        self.help_group.visible = displayed_edit is not None
        self.correction_group.visible = displayed_edit is not None
        if displayed_edit is None:
            return
        self.help_text.content = layout.render_padded(
            MARKING_HELP_HTML if displayed_edit.query.is_marking else HELP_HTML
        )
        edit = displayed_edit.edit
        material_labels = [
            f"{index + 1}: {escape_unprintable(material.name)}"
            for index, material in enumerate(edit.source.materials)
        ]
        options = (AUTO_MATERIAL_LABEL, *material_labels)
        if options != self.material_dropdown.options:
            self.material_dropdown.options = options
        self.adjustment_group.visible = edit.added is not None
        self.material_dropdown.visible = len(material_labels) > 1
        self.insist_button.visible = edit.status == Status.UNCHANGED

    def sync_controls(self) -> None:
        """Set the sliders and the material from the state, except those with a queued event."""
        if self.displayed is None:
            return
        corrections = self.state.get_corrections(self.displayed.query)
        for name, slider in self.scale_sliders.items():
            self.events.set_value(slider, getattr(corrections, name))
        for slider, shift in zip(self.shift_sliders, corrections.shift, strict=True):
            self.events.set_value(slider, shift)
        option_index = 0 if corrections.material is None else corrections.material + 1
        self.events.set_value(self.material_dropdown, self.material_dropdown.options[option_index])

    def show_candidates(self, candidates: list[Edit]) -> None:
        """Show a thumbnail of each candidate for the displayed edit, and highlight the selected one."""
        assert self.displayed is not None
        if candidates is not self.candidates:
            self.candidates = candidates
            self.thumbnail_uris = [_render_thumbnail(edit, self.displayed.frame) for edit in candidates]
        selected_edit = self.displayed.edit
        tiles = []
        for index, candidate in enumerate(candidates):
            caption = str(index + 1)
            if candidate.status == Status.REFUSED:
                caption += ", refused"
            is_selected = (candidate.cut, candidate.donor) == (selected_edit.cut, selected_edit.donor)
            tiles.append(
                layout.render_tile(self.button_ids[index], self.thumbnail_uris[index], caption, is_selected)
            )
        self.thumbnail_grid.content = layout.render_grid(tiles)
        self.candidate_group.visible = len(candidates) > 1

    def _select_candidate(
        self, displayed_edit: DisplayedEdit | None, candidates: list[Edit], index: int
    ) -> None:
        if displayed_edit is None or index >= len(candidates):
            return
        defaults = Corrections()
        self.state.update_corrections(
            displayed_edit.query,
            cut=candidates[index].cut,
            donor=candidates[index].donor,
            height=defaults.height,
            thickness=defaults.thickness,
            shift=defaults.shift,
        )
        self.sync_controls()

    def _handle_insist(self, _: object) -> None:
        if self.displayed:
            self.state.update_corrections(self.displayed.query, insist=True)

    def _apply_adjustment(self, displayed_edit: DisplayedEdit | None, control: Control, value: Any) -> None:
        """Apply one control's `value` to the displayed edit, and pin that candidate."""
        if displayed_edit is None:
            return
        corrections = self.state.get_corrections(displayed_edit.query)
        changes: dict[str, Any] = {}
        if corrections.donor is None:
            changes = {"donor": displayed_edit.edit.donor, "cut": displayed_edit.edit.cut}
        if control is self.material_dropdown:
            changes["material"] = None if value == AUTO_MATERIAL_LABEL else int(value.partition(":")[0]) - 1
        elif control.label in SHIFT_LABELS:
            shift = list(corrections.shift)
            shift[SHIFT_LABELS.index(control.label)] = value
            changes["shift"] = tuple(shift)
        else:
            changes[control.label.lower()] = value
        self.state.update_corrections(displayed_edit.query, control.label, **changes)
        self.sync_controls()


def _render_thumbnail(edit: Edit, frame: Frame) -> str:
    _, result_pieces = split_by_change(edit, frame)
    return encode_data_uri(render_pieces(result_pieces))
