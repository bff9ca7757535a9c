"""Turning clicks and boxes in the scene into the marks of a `Corrections`."""

import functools
from typing import NamedTuple

import numpy as np
import viser

from ustnet_jax.editing.edit import Edit, Mark
from ustnet_jax.geometry.frames import Frame
from ustnet_jax.geometry.projection import compute_surface_distances
from ustnet_jax.geometry.proximity import compute_nearest_distances, estimate_point_spacing
from ustnet_jax.geometry.sampling import sample_points
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.report.changes import Pieces
from ustnet_jax.viewer.events import Control, EventQueue
from ustnet_jax.viewer.picking import SURFACE_SAMPLE_COUNT, cast_ray, find_points_in_box
from ustnet_jax.viewer.state import Query, ViewerState
from ustnet_jax.viewer.viewport import Viewport

PROTRUSION_LABEL = "a protrusion"
COMPONENT_LABEL = "a whole piece"
# Lengths are in normalised units, in which a shape's diagonal is 2.
BRUSH_RADII = {PROTRUSION_LABEL: None, COMPONENT_LABEL: None, "a small spot": 0.06, "a large spot": 0.15}
MIRROR_TOLERANCE = 0.01
MIN_MIRRORED_FRACTION = 0.95  # of a box's samples, whose mirror images must lie on the surface
MIRROR_TEST_COUNT = 300
MIRROR_SIGNS = np.array([-1.0, 1.0, 1.0])
ON_PART_TOLERANCE = 1e-6
MARKABLE_PIECES = ("kept", "removed", "added")


class DisplayedEdit(NamedTuple):
    """The edit on screen, with its normalising frame and the pieces of each panel, by title."""

    query: Query
    edit: Edit
    frame: Frame
    panels: dict[str, Pieces]


class _Selection(NamedTuple):
    """A click or a box in normalised coordinates: (N, 3) points that it selects, and (P, 4) half-spaces."""

    points: np.ndarray
    planes: np.ndarray = np.empty((0, 4))


class MarkTool:
    """The brush controls and the scene's mouse events, for one tab.

    Attributes:
        displayed: The edit that a click or a box corrects, or None if the scene cannot be marked.
    """

    def __init__(
        self, client: viser.ClientHandle, state: ViewerState, viewport: Viewport, events: EventQueue
    ) -> None:
        self.displayed: DisplayedEdit | None = None
        self._state = state
        self._viewport = viewport
        self._events = events
        self._brush_dropdown: Control = client.gui.add_dropdown("A click takes", list(BRUSH_RADII))
        self._mirror_checkbox = client.gui.add_checkbox("Both sides", True)
        self._is_marking_part = False
        client.scene.on_click()(
            events.create_callback(lambda event: functools.partial(self._handle_click, event))
        )
        for modifier in ("shift", "cmd/ctrl"):
            callback = events.create_callback(lambda event: functools.partial(self._handle_box, event))
            client.scene.on_rect_select(modifier=modifier)(callback)

    def set_displayed(self, displayed_edit: DisplayedEdit | None) -> None:
        """Set the edit to mark. Marking a part starts with whole pieces, and correcting with protrusions."""
        self.displayed = displayed_edit
        if displayed_edit and displayed_edit.query.is_marking != self._is_marking_part:
            self._is_marking_part = displayed_edit.query.is_marking
            brush_label = COMPONENT_LABEL if self._is_marking_part else PROTRUSION_LABEL
            self._events.set_value(self._brush_dropdown, brush_label)

    def _handle_click(self, event: viser.SceneClickEvent) -> None:
        """Mark the clicked point: to be kept if the edit removed it, and otherwise to be removed."""
        if (displayed_edit := self.displayed) is None:
            return
        origin = np.array(event.ray_origin)
        direction = np.array(event.ray_direction)
        hits = [
            cast_ray(
                {name: pieces[name] for name in MARKABLE_PIECES if name in pieces},
                origin - self._viewport.panel_origins[title],
                direction,
            )
            for title, pieces in displayed_edit.panels.items()
        ]
        hit = min(filter(None, hits), key=lambda hit: hit.distance, default=None)
        if hit is None:
            return
        # The piece "added" also has the caps of cuts, which can be marked. The added part cannot.
        if hit.piece == "added" and (part := displayed_edit.edit.added):
            part = Shape(displayed_edit.frame.normalize(part.vertices), part.faces)
            if not part.is_mesh or compute_surface_distances(part, hit.point[None])[0] < ON_PART_TOLERANCE:
                return
        surface = displayed_edit.panels["result" if hit.piece == "added" else "input"][hit.piece]
        self._add_marks([_Selection(hit.point[None])], surface, is_kept=hit.piece == "removed")

    def _handle_box(self, event: viser.SceneRectSelectEvent) -> None:
        """Mark what the box contains: to be removed with Shift, and to be kept with Ctrl."""
        if (displayed_edit := self.displayed) is None:
            return
        is_kept = event.modifier != "shift"
        surface = displayed_edit.panels["input"].get("removed" if is_kept else "kept")
        if surface is None:
            return
        samples = sample_points(surface, SURFACE_SAMPLE_COUNT)
        selections = []
        for title in displayed_edit.panels:
            planes = self._viewport.compute_box_planes(title, event.screen_min, event.screen_max)
            if len(points := find_points_in_box(samples, planes)):
                selections.append(_Selection(points[:MIRROR_TEST_COUNT], planes))
        self._add_marks(selections, surface, is_kept)

    def _add_marks(self, selections: list[_Selection], surface: Shape, is_kept: bool) -> None:
        """Add marks that apply after all earlier ones, and pin the displayed candidate.

        With "Both sides", a selection is mirrored if its mirror image lies on the normalised `surface`.
        """
        assert self.displayed is not None
        query, edit, frame, _ = self.displayed
        if self._mirror_checkbox.value:
            mirrored_selections = [
                _Selection(points * MIRROR_SIGNS, planes * [*MIRROR_SIGNS, 1])
                for points, planes in selections
            ]
            selections = selections + [
                mirrored_selection
                for mirrored_selection in mirrored_selections
                if _lies_on_surface(mirrored_selection.points, surface)
            ]
        if not selections:
            return
        previous_corrections = self._state.get_corrections(query)
        priority = 1 + max(
            (mark.priority for mark in previous_corrections.keep + previous_corrections.remove), default=0
        )
        marks = tuple(self._build_mark(selection, frame, priority) for selection in selections)
        changes = (
            {"keep": previous_corrections.keep + marks}
            if is_kept
            else {"remove": previous_corrections.remove + marks}
        )
        self._state.update_corrections(query, None, cut=edit.cut, donor=edit.donor, **changes)

    def _build_mark(self, selection: _Selection, frame: Frame, priority: int) -> Mark:
        """Convert a selection to the file's coordinates, with the current brush if it is a click."""
        point = tuple(frame.denormalize(selection.points[0]).tolist())
        if len(selection.planes):
            normals = selection.planes[:, :3] @ frame.rotation
            offsets = selection.planes[:, 3] * frame.scale + normals @ frame.center
            return Mark(point, planes=tuple(map(tuple, np.c_[normals, offsets].tolist())), priority=priority)
        brush_label = self._brush_dropdown.value
        radius = BRUSH_RADII[brush_label]
        return Mark(
            point,
            radius and radius * frame.scale,
            priority=priority,
            whole_component=brush_label == COMPONENT_LABEL,
        )


def _lies_on_surface(points: np.ndarray, surface: Shape) -> bool:
    """Whether nearly all (N, 3) `points` lie on a mesh, or among the points of a cloud."""
    if surface.is_mesh:
        is_near = compute_surface_distances(surface, points) < MIRROR_TOLERANCE
    else:
        tolerance = MIRROR_TOLERANCE + 2 * estimate_point_spacing(surface.vertices)
        is_near = compute_nearest_distances(surface.vertices, points) < tolerance
    return bool(is_near.mean() >= MIN_MIRRORED_FRACTION)
