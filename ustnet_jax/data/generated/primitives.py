"""Closed, outward-facing solids from which the generated shapes are assembled."""

import dataclasses
from collections.abc import Sequence

import manifold3d
import numpy as np
from numpy.typing import ArrayLike

from ustnet_jax.geometry.directions import normalize_vectors
from ustnet_jax.geometry.shape import Shape, join_shapes
from ustnet_jax.geometry.sweeps import (
    SQUARE_SECTION,
    connect_rings,
    loft_sections,
    round_corners,
    sweep_section,
    triangulate_quads,
)


def choose_option[Option](rng: np.random.Generator, options: Sequence[Option]) -> Option:
    """Choose uniformly from `options`. Repeat an option to make it more likely."""
    return options[int(rng.integers(len(options)))]


def build_superellipse(exponent: float, sides: int = 24) -> np.ndarray:
    """Return a (sides, 2) outline in [-1, 1]: a circle at `exponent` 2, and nearer a square as it grows."""
    angles = np.linspace(0, 2 * np.pi, sides, endpoint=False)
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return circle / np.linalg.norm(circle, ord=exponent, axis=1, keepdims=True)


ROUND = build_superellipse(2, sides=8)
PADDED = build_superellipse(4, sides=16)


def build_tube(path: ArrayLike, radii: ArrayLike, section: np.ndarray = ROUND) -> Shape:
    """Sweep a cross-section along a path.

    Args:
        path: (points, 3) points.
        radii: broadcasts to (points, 2). The first radius is along x, or along y if the path starts along x.
        section: the (sides, 2) outline that the radii scale.
    """
    path = np.asarray(path, float)
    starts_along_x = abs(normalize_vectors(path[1] - path[0])[0]) > 0.9
    return loft_sections(sweep_section(path, radii, section, side=np.eye(3)[int(starts_along_x)]))


def build_upright_solid(outline: np.ndarray, heights: ArrayLike, scales: ArrayLike = 1.0) -> Shape:
    """Extrude an outline along y.

    Args:
        outline: (sides, 2), in x and z.
        heights: (rings,), the y coordinate of each ring.
        scales: broadcasts to (rings,): the outline's scale at each ring.
    """
    heights, scales = np.broadcast_arrays(heights, scales)
    return loft_sections(np.insert(outline * scales[:, None, None], 1, heights[:, None], axis=2))


def build_box(low: ArrayLike, high: ArrayLike, chamfer: float = 0.0) -> Shape:
    """Build a box from the corner `low` to `high`, (3,), of 12 triangles, or of 60 with a `chamfer`."""
    left, bottom, rear = np.asarray(low)
    right, top, front = np.asarray(high)
    outline = np.array([[left, bottom], [right, bottom], [right, top], [left, top]])
    if chamfer:
        outline = round_polygon(outline, chamfer, points_per_corner=2)
    return build_prism(outline, "z", (rear, front), chamfer, bevel_segments=1)


def build_prism(
    outline: ArrayLike, axis: str, extent: tuple[float, float], bevel: float = 0.0, bevel_segments: int = 3
) -> Shape:
    """Extrude a simple polygon, which may be concave, and round the edges of both end faces.

    Args:
        outline: (sides, 2), in the two other axes in alphabetical order.
        axis: "x", "y" or "z", the direction of the extrusion.
        extent: the minimum and maximum coordinate along `axis`.
        bevel: the radius of the rounding. It must be less than that of any convex curve of `outline`.
        bevel_segments: the number of faces across the rounding. 1 gives a chamfer.
    """
    outline = np.asarray(outline, float)
    if np.linalg.det(np.stack([outline, np.roll(outline, -1, axis=0)], axis=1)).sum() < 0:
        outline = outline[::-1]
    edges = normalize_vectors(np.roll(outline, -1, axis=0) - outline)
    normals = edges[:, ::-1] * [-1, 1]
    previous_normals = np.roll(normals, 1, axis=0)
    miters = (normals + previous_normals) / (1 + (normals * previous_normals).sum(axis=1, keepdims=True))

    angles = np.linspace(0, np.pi / 2, bevel_segments + 1 if bevel else 1)
    insets = bevel * (1 - np.sin(angles))
    depths = bevel * (1 - np.cos(angles))
    loops = outline + np.r_[insets, insets[::-1]][:, None, None] * miters
    coordinates = np.r_[extent[0] + depths, extent[1] - depths[::-1]]
    vertices = np.insert(loops, "xyz".index(axis), coordinates[:, None], axis=2).reshape(-1, 3)

    rings = np.arange(len(vertices)).reshape(len(loops), -1)
    cap = manifold3d.triangulate([loops[0]])
    faces = np.concatenate([triangulate_quads(connect_rings(rings)), rings[0][cap[:, ::-1]], rings[-1][cap]])
    is_left_handed = axis == "y"
    return Shape(vertices, faces[:, ::-1] if is_left_handed else faces)


def build_cushion(low: ArrayLike, high: ArrayLike, radius: float, crown: float, axis: str = "y") -> Shape:
    """Build a box with rounded edges, whose two faces perpendicular to `axis` are convex.

    Args:
        low: the minimum corner, (3,).
        high: the maximum corner, (3,).
        radius: of the edges. It must be less than half of every side.
        crown: how far the middle of each convex face extends beyond the box.
        axis: "x", "y" or "z".
    """
    axis_index = "xyz".index(axis)
    half_size = (np.asarray(high, float) - np.asarray(low, float)) / 2
    corner_radius = 1.3 * radius
    corner_centers = SQUARE_SECTION.repeat(4, axis=0) * (np.delete(half_size, axis_index) - corner_radius)
    angles = (np.arange(4)[:, None] + np.linspace(0, 1, 4)).ravel() * np.pi / 2
    normals = np.stack([np.cos(angles), np.sin(angles)], axis=1)

    edge_angles = np.radians([0, 35, 70])
    loops = corner_centers + (corner_radius - radius * (1 - np.cos(edge_angles)))[:, None, None] * normals
    heights = half_size[axis_index] - radius * (1 - np.sin(edge_angles))
    loops = np.concatenate([loops, loops[-1] * np.array([0.75, 0.35])[:, None, None]])
    heights = np.r_[heights, half_size[axis_index] + crown * np.array([0.55, 1])]
    all_loops = np.concatenate([loops[::-1], loops])
    sections = np.insert(all_loops, axis_index, np.r_[-heights[::-1], heights][:, None], axis=2)
    return loft_sections(sections + np.add(low, high) / 2)


def round_polygon(polygon: ArrayLike, radii: ArrayLike, points_per_corner: int = 4) -> np.ndarray:
    """Apply `round_corners` to every corner of a closed polygon, (N, 2). `radii` broadcasts to (N,)."""
    polygon = np.asarray(polygon, float)
    return round_corners([polygon[-1], *polygon, polygon[0]], radii, points_per_corner)[1:-1]


def sample_bezier_curve(control_points: Sequence[ArrayLike], point_count: int) -> np.ndarray:
    """Return (point_count, D) points of the Bezier curve of `control_points`, (N, D), by De Casteljau."""
    parameters = np.linspace(0, 1, point_count)[:, None]
    points = np.asarray(control_points, float)[:, None]
    while len(points) > 1:
        points = (1 - parameters) * points[:-1] + parameters * points[1:]
    return points[0]


def translate_shape(shape: Shape, offset: ArrayLike) -> Shape:
    """Return `shape` moved by a (3,) `offset`."""
    return Shape(shape.vertices + offset, shape.faces)


def merge_shapes(*parts: Shape) -> Shape:
    """Concatenate the meshes in order, without welding them."""
    return join_shapes(parts)


def add_mirror_image(*parts: Shape) -> Shape:
    """Return one mesh of `parts`, followed by their reflections in the plane x = 0."""
    half = merge_shapes(*parts)
    return merge_shapes(half, Shape(half.vertices * [-1, 1, 1], half.faces[:, ::-1]))


def add_named_part(body: Shape, part: Shape | None, name: str) -> Shape:
    """Append `part`, if any, to `body` without welding. Only its faces have the object name `name`."""
    shape = body if part is None else merge_shapes(body, part)
    return name_part_faces(shape, np.arange(len(shape.faces)) >= len(body.faces), name)


def name_part_faces(shape: Shape, is_part: np.ndarray, name: str) -> Shape:
    """Set `face_objects` to `name` where the mask `is_part`, (F,), is true, and to "" elsewhere."""
    face_objects = np.array(["", name], object)[is_part.astype(int)]
    return dataclasses.replace(shape, face_objects=face_objects)
