"""The 3D view of one browser tab."""

from collections.abc import Sequence

import numpy as np
import viser
import viser.transforms
from matplotlib.colors import to_rgb

from ustnet_jax.formats import encode_preview_glb
from ustnet_jax.geometry.directions import normalize_vectors
from ustnet_jax.geometry.proximity import estimate_point_spacing
from ustnet_jax.report.changes import FAULT_COLOR
from ustnet_jax.viewer.scenes import Layer, Panel, compute_point_colors

CAMERA_DIRECTION = np.array([0.5, 0.36, 0.79])
CAMERA_RIGHT = np.array([0.845, 0, -0.535])
CAMERA_DISTANCE = 7.0
CAMERA_TARGET = np.array([0, 0.65, 0])
PANEL_WIDTH = 1.8
PANEL_HEIGHT = 2.6
ROW_MARGIN = 0.3  # In panel widths.
MIN_POINT_SIZE = 0.004
MAX_POINT_SIZE = 0.022
FAULT_RADIUS = 0.09
RING_SEGMENT_COUNT = 24


class Viewport:
    """Draws panels in one client's scene, and keeps them inside its field of view."""

    def __init__(self, client: viser.ClientHandle) -> None:
        self.client = client
        self.nodes: dict[str, viser.SceneNodeHandle] = {}
        self.panel_origins: dict[str, np.ndarray] = {}  # of each panel's origin, by title
        self.panel_count = 2
        self.view_height = 0.0  # In scene units, at the camera's target.
        client.camera.position = CAMERA_TARGET + CAMERA_DISTANCE * CAMERA_DIRECTION
        client.camera.look_at = CAMERA_TARGET
        client.camera.on_update(self._update_field_of_view)
        client.scene.add_grid(
            "/floor", 30, 30, plane="xz", cell_size=0.25, fade_distance=6, fade_from="origin",
            cell_color=(228, 228, 228), section_color=(210, 210, 210), position=(0, -0.002, 0),
        )  # fmt: skip

    def show_panels(self, panels: list[Panel], fault_points: np.ndarray) -> None:
        """Replace the scene's contents with `panels`, in a row on the floor.

        Each of the (N, 3) normalised `fault_points` is circled on the panel "result".
        """
        nodes: dict[str, viser.SceneNodeHandle] = {}
        with self.client.atomic():
            for index, (title, layers) in enumerate(panels):
                heights = np.concatenate([layer.shape.vertices[:, 1] for layer in layers])
                floor_position = CAMERA_RIGHT * PANEL_WIDTH * (index - (len(panels) - 1) / 2)
                self.panel_origins[title] = floor_position - [0, max(heights.min(), -1), 0]
                for layer in layers:
                    name = f"/{title} {layer.color}"
                    nodes[name] = self._add_layer(name, layer, self.panel_origins[title])
                nodes[f"/{title}"] = self.client.scene.add_label(
                    f"/{title}",
                    title,
                    position=floor_position + CAMERA_DIRECTION * [1, 0, 1],
                    anchor="top-center",
                )
            if len(fault_points):
                nodes["/faults"] = self.client.scene.add_line_segments(
                    "/faults",
                    _build_ring_segments(fault_points),
                    _convert_to_bytes(FAULT_COLOR),
                    position=self.panel_origins["result"],
                )
            for name in self.nodes.keys() - nodes.keys():
                self.nodes[name].remove()
        self.nodes = nodes
        self.panel_count = max(len(panels), 2)
        self._update_field_of_view()

    def compute_box_planes(
        self, title: str, screen_min: Sequence[float], screen_max: Sequence[float]
    ) -> np.ndarray:
        """Return the frustum of a screen box, for the current camera.

        Args:
            title: The panel in whose coordinates to express it.
            screen_min, screen_max: The box's (x, y) corners. The screen runs from (0, 0) to (1, 1).

        Returns:
            (4, 4) half-spaces with unit normals, `point @ plane[:3] < plane[3]`.
        """
        camera = self.client.camera
        camera_axes = viser.transforms.SO3(camera.wxyz).as_matrix()
        camera_position = camera.position - self.panel_origins[title]
        # The x/z and y/z slopes of the planes through the camera and the box's sides.
        corners = 2 * np.array([screen_min, screen_max]) - 1
        min_slopes, max_slopes = corners * np.tan(camera.fov / 2) * [camera.aspect, 1]
        camera_normals = np.r_[np.c_[-np.eye(2), min_slopes], np.c_[np.eye(2), -max_slopes]]
        normals = normalize_vectors(camera_normals @ camera_axes.T)
        return np.c_[normals, normals @ camera_position]

    def _update_field_of_view(self, _: object = None) -> None:
        """Fit the row by changing the field of view, which leaves the camera where the user has put it."""
        row_width = (self.panel_count + ROW_MARGIN) * PANEL_WIDTH
        view_height = max(PANEL_HEIGHT, row_width / self.client.camera.aspect)
        if view_height != self.view_height:
            self.view_height = view_height
            self.client.camera.fov = 2 * np.arctan(view_height / 2 / CAMERA_DISTANCE)

    def _add_layer(self, name: str, layer: Layer, position: np.ndarray) -> viser.SceneNodeHandle:
        scene = self.client.scene
        shape = layer.shape
        color = _convert_to_bytes(layer.color)
        if not shape.is_mesh:
            size = float(np.clip(estimate_point_spacing(shape.vertices), MIN_POINT_SIZE, MAX_POINT_SIZE))
            colors = compute_point_colors(layer)[:, :3]
            return scene.add_point_cloud(
                name, shape.vertices, colors, point_size=size, point_shape="circle", position=position
            )
        if shape.materials or shape.colors is not None or shape.face_colors is not None:
            return scene.add_glb(name, encode_preview_glb(shape), position=position)
        return scene.add_mesh_simple(
            name,
            shape.vertices,
            shape.faces,
            color=color,
            flat_shading=True,
            side="double",
            position=position,
        )


def _convert_to_bytes(color: str) -> np.ndarray:
    """Convert a Matplotlib colour to (3,) uint8 RGB."""
    return np.rint(255 * np.array(to_rgb(color))).astype(np.uint8)


def _build_ring_segments(centers: np.ndarray) -> np.ndarray:
    """Return the (segments, 2, 3) ends of three orthogonal circles around each of the (N, 3) `centers`."""
    angles = np.linspace(0, 2 * np.pi, RING_SEGMENT_COUNT + 1)
    ring = FAULT_RADIUS * np.c_[np.cos(angles), np.sin(angles), np.zeros_like(angles)]
    ring_segments = np.stack([ring[:-1], ring[1:]], axis=1)
    segments = np.concatenate([np.roll(ring_segments, shift, axis=2) for shift in range(3)])
    return (centers[:, None, None] + segments).reshape(-1, 2, 3)
