"""One browser tab: it runs the panels' actions in order, and redraws the result after each.

Viser escapes labels and options, and `messages` escapes all other text.
"""

import functools
import logging
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
import viser

from ustnet_jax.autoencoding.model import Autoencoder
from ustnet_jax.editing.edit import Edit, Status
from ustnet_jax.errors import UserError, escape_unprintable
from ustnet_jax.report.changes import split_by_change
from ustnet_jax.translation.translator import Translator
from ustnet_jax.viewer.correction_panel import CorrectionPanel
from ustnet_jax.viewer.download_panel import DownloadPanel
from ustnet_jax.viewer.events import Action, Control, EventQueue
from ustnet_jax.viewer.layout import render_padded
from ustnet_jax.viewer.mark_tool import DisplayedEdit
from ustnet_jax.viewer.messages import render_error, render_hint, render_result_messages
from ustnet_jax.viewer.results import INTERPOLATION_STEP_COUNT, ResultCache, ResultRequest
from ustnet_jax.viewer.scenes import (
    Scene,
    build_change_scene,
    build_error_scene,
    build_plain_panel,
    build_plain_scene,
)
from ustnet_jax.viewer.selection_panel import SelectionPanel
from ustnet_jax.viewer.state import ViewerState
from ustnet_jax.viewer.viewport import Viewport


class _ViewKey(NamedTuple):
    """Everything that determines the scene. The page redraws only when this changes."""

    request: ResultRequest
    step: int
    is_highlighted: bool


class Page:
    """The controller of one tab. Each event queues a handler, which updates the state, and then a refresh.

    Args:
        client: The tab's connection.
        model: The model to apply.
        state: The browser's state, which a reload keeps.
        executor: Runs all handlers and model calls. It must have exactly one thread.
    """

    def __init__(
        self,
        client: viser.ClientHandle,
        model: Translator | Autoencoder,
        state: ViewerState,
        executor: Executor,
    ) -> None:
        self.client = client
        self.executor = executor
        self.results = ResultCache(model)
        self.viewport = Viewport(client)
        self.view_key: _ViewKey | None = None
        self.events = EventQueue(self._submit_user_action)

        gui = client.gui
        self.busy_indicator: Control = gui.add_progress_bar(0)
        self.action_error = gui.add_html("")  # Shown until the next action.
        self.messages = gui.add_html("")  # Shown as long as the result that they describe.
        self.selection_panel = SelectionPanel(
            gui, state, self.results, self.events, self._handle_new_source, self._handle_history_change
        )
        self.download_panel = DownloadPanel(client, state, self.results, self.events, self._refresh_page)
        self.correction_panel = CorrectionPanel(client, state, self.viewport, self.events)
        self._add_display_controls(gui)
        self._submit_action(self.selection_panel.initialize_selection)

    def _add_display_controls(self, gui: viser.GuiApi) -> None:
        is_translator = self.results.is_translator
        with gui.add_folder("Show"):
            self.amount_slider: Control = gui.add_slider(
                "Amount, %", min=0, max=100, step=_convert_to_percent(1), initial_value=100
            )
            self.raw_checkbox = gui.add_checkbox(
                "Raw output",
                False,
                visible=is_translator or self.results.can_register,
                hint="The network's own output: no edit, and no fit",
            )
            self.highlight_checkbox = gui.add_checkbox(
                "Mark changes" if is_translator else "Error map",
                True,
                hint="Turn off to see the shapes' own colours",
            )
            self.legend = gui.add_html("")
        for control in (self.amount_slider, self.raw_checkbox, self.highlight_checkbox):
            control.on_update(self.events.create_value_callback(lambda _: None))  # The refresh reads them.

    def _handle_new_source(self) -> None:
        self.view_key = None
        self.download_panel.select_format(None)
        self.events.set_value(self.amount_slider, 100)

    def _handle_history_change(self) -> None:
        self.correction_panel.sync_controls()

    def _submit_user_action(self, action: Action) -> None:
        def clear_error_and_run() -> None:
            self.action_error.content = ""
            action()

        self._submit_action(clear_error_and_run)

    def _submit_action(self, action: Action) -> None:
        """Queue `action` on the executor, followed by a refresh of the page."""

        def run_and_refresh() -> None:
            self.busy_indicator.value = 100
            self.busy_indicator.animated = True
            self._run_reporting_errors(action, self.action_error)
            self._run_reporting_errors(self._refresh_page, self.messages)
            self.busy_indicator.value = 0
            self.download_panel.update_buttons()

        self.executor.submit(run_and_refresh)

    def _run_reporting_errors(self, action: Action, output: viser.GuiHtmlHandle) -> None:
        """Show an error in `output`, and over the scene too, as the panel may be scrolled or collapsed."""
        try:
            action()
            return
        except (UserError, OSError) as error:
            text = str(error)
        except Exception as error:
            logging.getLogger(__name__).exception("the viewer failed")
            text = f"{error!r}; the terminal has the details"
        output.content = render_error(text)
        self.client.add_notification("Error", escape_unprintable(text), auto_close_seconds=8, color="red")

    def _build_request(self) -> ResultRequest | None:
        return self.selection_panel.build_request(self.raw_checkbox.value)

    def _refresh_page(self) -> None:
        """Redraw for the controls' current values, so that a drag's intermediate events are skipped."""
        request = self._build_request()
        self.selection_panel.sync_controls(request)
        if request is None:
            self.messages.content = render_hint("Upload a shape to begin.")
            return
        view_key = _ViewKey(request, self._update_amount_slider(request), self.highlight_checkbox.value)
        if view_key == self.view_key:
            return
        is_new_query = self.view_key is None or self.view_key.request.query != request.query
        self.view_key = view_key
        self.download_panel.clear_result()
        self._draw_result(*view_key)
        if is_new_query:
            self.correction_panel.sync_controls()

    def _update_amount_slider(self, request: ResultRequest) -> int:
        """Show or hide the slider, snap it to an interpolation step, and return that step's index."""
        self.amount_slider.visible = request.query.has_target
        percent = self.amount_slider.value if self.amount_slider.visible else 100
        step = round(percent * INTERPOLATION_STEP_COUNT / 100)
        step = int(min(max(step, 0), INTERPOLATION_STEP_COUNT))
        self.events.set_value(self.amount_slider, _convert_to_percent(step))
        return step

    def _draw_result(self, request: ResultRequest, step: int, is_highlighted: bool) -> None:
        entry = request.query.source
        reference = request.query.like
        is_partial = step < INTERPOLATION_STEP_COUNT
        scene = Scene([])
        displayed_edit = None
        fault_points = np.empty((0, 3))
        try:
            source = self.results.read_entry(entry).shape
            frame = self.results.get_frame(entry, request.orientation)
            scene = Scene([build_plain_panel("input", source, frame)])
            result = self.results.get_result(request)
            edit = result.edit
            registration = result.registration
            if is_partial:
                partial_shape = self.results.get_interpolation(request)[step]
                edit = Edit(source, partial_shape, edit.status, edit.reason, deformed=edit.deformed)
            source_pieces, result_pieces = split_by_change(edit, frame)
            pieces = {"input": source_pieces, "result": result_pieces}
            if not is_highlighted:
                scene = build_plain_scene(source, edit.shape, frame)
            elif self.results.is_translator:
                scene = build_change_scene(pieces)
            else:
                scene = build_error_scene(
                    source, edit.shape, frame, registration.covered if registration else None
                )
            if reference:
                reference_frame = self.results.get_frame(reference, request.reference_orientation)
                reference_shape = self.results.read_entry(reference).shape
                scene.panels.append(build_plain_panel("reference", reference_shape, reference_frame))
            locations = [point for check in edit.checks if not check.passed for point in check.locations]
            fault_points = frame.normalize(np.reshape(locations, (-1, 3)))
            is_correctable = edit.status != Status.GENERATED and not edit.deformed
            if is_correctable and not is_partial:
                displayed_edit = DisplayedEdit(request.query, edit, frame, pieces)
        finally:  # Also after an error, so that a stale result does not stay on screen.
            self.viewport.show_panels(scene.panels, fault_points)
            self.legend.content = render_padded(scene.legend)
            self.correction_panel.show_controls(displayed_edit)

        self.selection_panel.show_orientation(frame)
        self.messages.content = render_result_messages(result, is_correctable and is_partial)
        if result.marked_part:
            self.download_panel.offer_marked_part(request, result.marked_part)
            return
        is_refused = edit.status == Status.REFUSED or bool(registration and registration.problem)
        self.download_panel.offer_result(request, edit.shape, _convert_to_percent(step), is_refused)
        if displayed_edit and edit.status != Status.UNCHANGED:
            self._submit_action(functools.partial(self._show_candidates, request))

    def _show_candidates(self, request: ResultRequest) -> None:
        """Show the candidates if `request` is still current. It is queued so as not to delay the result."""
        if self._build_request() == request and self.correction_panel.displayed:
            self.correction_panel.show_candidates(self.results.get_candidates(request))


def _convert_to_percent(step: int) -> int:
    return step * 100 // INTERPOLATION_STEP_COUNT
