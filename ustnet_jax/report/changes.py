"""Splitting an edit into kept, moved, removed and added pieces, and rendering them in colour."""

import numpy as np
from matplotlib.colors import to_rgb

from ustnet_jax.editing.edit import Edit, Status
from ustnet_jax.geometry.auxiliary_objects import find_auxiliary_faces
from ustnet_jax.geometry.frames import NORMALIZED_DIAGONAL, Frame
from ustnet_jax.geometry.patch import Role
from ustnet_jax.geometry.proximity import compute_nearest_distances
from ustnet_jax.geometry.sampling import sample_faces
from ustnet_jax.geometry.shape import Shape, join_shapes
from ustnet_jax.rendering.meshes import render_mesh
from ustnet_jax.rendering.splats import (
    CAMERA_DIRECTION,
    IMAGE_SIZE,
    VIEW_HALF_WIDTH,
    render_splats,
    transform_to_camera,
)
from ustnet_jax.report.html import encode_png

# Based on the Okabe-Ito palette, which colour-blind readers can distinguish.
PIECE_COLORS = {
    "kept": "#b9bec6",
    "moved": "#3d8fd9",
    "removed": "#e2571e",
    "added": "#10b088",
    "generated": "#cc79a7",
}
MIN_DISPLACEMENT = 0.01  # of the diagonal
MIN_ADDED_POINT_DISTANCE = 1e-6
MAX_FACES = 300_000  # A larger mesh is rendered as a sample of points.
MAX_POINTS = 8000
VIEW_DIRECTIONS = {"front": CAMERA_DIRECTION, "back": CAMERA_DIRECTION * [-1, 1, -1]}
VIEW_SIZE = 640  # pixels
FAULT_COLOR = "#d4002a"
FAULT_CIRCLE_RADIUS = 14  # pixels
FAULT_LINE_WIDTH = 3  # pixels

# The normalised pieces of a shape, with keys from `PIECE_COLORS`.
Pieces = dict[str, Shape]


def split_by_change(edit: Edit, frame: Frame) -> tuple[Pieces, Pieces]:
    """Split the source and the result of `edit` by kind of change, and normalise them with `frame`.

    Collision meshes and lower levels of detail are left out, as they would hide the object.

    Returns:
        The source's pieces (kept, removed) and the result's (kept, moved, added, generated), if not empty.
    """

    def normalize_geometry(shape: Shape | None) -> Shape:
        if shape is None:
            return Shape(np.empty((0, 3)))
        faces = shape.faces[~find_auxiliary_faces(shape)] if shape.is_mesh else shape.faces
        return Shape(frame.normalize(shape.vertices), faces)

    source = normalize_geometry(edit.source)
    result = normalize_geometry(edit.shape)
    patch = edit.patch
    source_layers = {"kept": source}
    result_layers = {"kept": result}
    if edit.status == Status.GENERATED:
        result_layers = {"generated": result}
    elif edit.deformed:
        displacements = np.linalg.norm(result.vertices - source.vertices, axis=1)
        is_moved = (
            displacements[source.faces].mean(1) if source.is_mesh else displacements
        ) > MIN_DISPLACEMENT * NORMALIZED_DIAGONAL
        result_layers = {
            "kept": _select_elements(result, ~is_moved),
            "moved": _select_elements(result, is_moved),
        }
    elif source.is_mesh and patch:
        vertices = np.vstack([source.vertices, frame.normalize(patch.vertices)])
        is_fragment = patch.roles == Role.FRAGMENT
        hidden_faces = np.r_[patch.removed, np.flatnonzero(find_auxiliary_faces(edit.source))].astype(int)
        kept_faces = np.vstack([np.delete(edit.source.faces, hidden_faces, axis=0), patch.faces[is_fragment]])
        body, added_part = (
            Shape(vertices, faces).keep_faces(slice(None))
            for faces in (kept_faces, patch.faces[~is_fragment])
        )
        source_layers = {"kept": body, "removed": normalize_geometry(edit.removed)}
        result_layers = {"kept": body, "added": added_part}
    elif not source.is_mesh and (edit.added or edit.removed):
        is_added = compute_nearest_distances(source.vertices, result.vertices) > MIN_ADDED_POINT_DISTANCE
        body = _select_elements(result, ~is_added)
        source_layers = {"kept": body, "removed": normalize_geometry(edit.removed)}
        result_layers = {"kept": body, "added": _select_elements(result, is_added)}
    return _drop_empty(source_layers), _drop_empty(result_layers)


def _select_elements(shape: Shape, mask: np.ndarray) -> Shape:
    """Return the faces of a mesh, or the points of a cloud, where `mask` is true."""
    return shape.keep_faces(mask) if shape.is_mesh else Shape(shape.vertices[mask])


def _drop_empty(pieces: Pieces) -> Pieces:
    return {name: piece for name, piece in pieces.items() if len(piece.vertices)}


def render_pieces(
    pieces: Pieces, towards_camera: np.ndarray = CAMERA_DIRECTION, size: int = IMAGE_SIZE
) -> np.ndarray:
    """Render the pieces in their `PIECE_COLORS`, as a (size, size, 3) image with values from 0 to 1."""
    joined_shape = join_shapes(list(pieces.values()))
    vertex_counts = [len(piece.vertices) for piece in pieces.values()]
    colors = np.repeat([to_rgb(PIECE_COLORS[name]) for name in pieces], vertex_counts, axis=0)
    if joined_shape.is_mesh and len(joined_shape.faces) <= MAX_FACES:
        return render_mesh(
            joined_shape.vertices, joined_shape.faces, colors, camera_direction=towards_camera, size=size
        )
    if joined_shape.is_mesh:
        points, faces = sample_faces(joined_shape, MAX_POINTS)
        return render_splats(points, colors[joined_shape.faces[faces, 0]], towards_camera, size)
    indices = np.random.default_rng(0).permutation(len(colors))[:MAX_POINTS]
    return render_splats(joined_shape.vertices[indices], colors[indices], towards_camera, size)


def render_edit_views(edit: Edit, frame: Frame) -> dict[str, dict[str, bytes]]:
    """Render the source and the result of `edit`, upright in `frame`, from opposite sides.

    Returns:
        PNG data by side, and then by caption. The result is left out if it is the source itself.
    """
    source_layers, result_layers = split_by_change(edit, frame)
    fault_points = [location for check in edit.checks if not check.passed for location in check.locations]
    result_caption = "best attempt" if edit.status == Status.REFUSED else "result"
    if fault_points:
        result_caption += " with its faults circled"
    views = {}
    for side, towards_camera in VIEW_DIRECTIONS.items():
        views[side] = {"input": encode_png(render_pieces(source_layers, towards_camera, VIEW_SIZE))}
        if edit.shape is not edit.source:
            image = render_pieces(result_layers, towards_camera, VIEW_SIZE)
            image = draw_circles(image, frame.normalize(np.reshape(fault_points, (-1, 3))), towards_camera)
            views[side][result_caption] = encode_png(image)
    return views


def draw_circles(image: np.ndarray, points: np.ndarray, towards_camera: np.ndarray) -> np.ndarray:
    """Return a square RGB `image` with a circle around each of (N, 3) normalised `points`, even if hidden."""
    size = len(image)
    centers = size * (
        0.5 + transform_to_camera(towards_camera, points)[:, :2] * [1, -1] / (2 * VIEW_HALF_WIDTH)
    )
    rows, columns = np.ogrid[:size, :size]
    image = image.copy()
    for x, y in centers:
        is_on_circle = np.abs(np.hypot(columns - x, rows - y) - FAULT_CIRCLE_RADIUS) < FAULT_LINE_WIDTH / 2
        image[is_on_circle] = to_rgb(FAULT_COLOR)
    return image
