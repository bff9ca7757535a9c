"""Applying a user's marks to a finished `Division`. The surface that no mark selects is left as it is."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ustnet_jax.editing.edit import Corrections, Mark
from ustnet_jax.editing.part_removal import Division, create_empty_division
from ustnet_jax.editing.protrusions import (
    AXIS_DIRECTIONS,
    MAX_CLICK_AREA_FRACTION,
    SPOT_RADIUS,
    Piece,
    Region,
    find_clicked_pieces,
    find_region_pieces,
)
from ustnet_jax.editing.surface import Surface, cluster_points
from ustnet_jax.geometry.clipping import Triangles, cap_holes, find_boundary_edges, subtract_convex_region
from ustnet_jax.geometry.frames import Frame
from ustnet_jax.geometry.projection import project_onto_triangles
from ustnet_jax.geometry.proximity import compute_nearest_distances
from ustnet_jax.geometry.sampling import compute_face_areas, sample_points
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.geometry.welding import compute_edge_keys, find_unique_rows, label_connected_components

CLICK_TOLERANCE = 0.002  # A click this much nearer to the other side of the division changes nothing.
SPLIT_FACE_SAMPLE_COUNT = 20_000
MAX_CACHE_SIZE = 128

# The viewer applies all earlier marks again for each new one, and the search for pieces is most of the cost.
_pieces_cache: dict[tuple, list[Piece]] = {}


class NormalizedMark(NamedTuple):
    """A `Mark` in the normalised frame. The `region` of a click has no radius and no planes."""

    region: Region
    is_kept: bool
    whole_component: bool = False
    priority: int = 0

    @property
    def is_click(self) -> bool:
        return self.region.radius == np.inf and not len(self.region.planes)


def normalize_marks(corrections: Corrections, frame: Frame) -> list[NormalizedMark]:
    """Return the marks of `corrections` in the coordinates of `frame`, in the order in which they apply."""
    marks = [(mark, False) for mark in corrections.remove] + [(mark, True) for mark in corrections.keep]
    marks.sort(key=lambda item: item[0].priority)
    return [
        NormalizedMark(_normalize_region(mark, frame), is_kept, mark.whole_component, mark.priority)
        for mark, is_kept in marks
    ]


def _normalize_region(mark: Mark, frame: Frame) -> Region:
    planes = np.reshape(np.array(mark.planes, float), (-1, 4))
    planes /= np.linalg.norm(planes[:, :3], axis=1, keepdims=True)
    normals = planes[:, :3] @ frame.rotation.T
    offsets = (planes[:, 3] - planes[:, :3] @ frame.center) / frame.scale
    radius = np.inf if mark.radius is None else mark.radius / frame.scale
    return Region(frame.normalize(np.array(mark.point, float)), radius, np.c_[normals, offsets])


def apply_marks(surface: Surface, division: Division, marks: Sequence[NormalizedMark]) -> Division:
    """Move what each mark selects from one side of `division` to the other.

    Args:
        surface: The shape that `division` divides.
        division: The body and the part.
        marks: The marks, in order. Removals of one priority select from the same surface, so that a mark and
            its mirror image can select the same piece. Marks that would leave no body are ignored.

    Returns:
        The corrected division, or `division` itself if no mark changes it.
    """
    original_division = division
    for (_, is_kept), group in itertools.groupby(marks, lambda mark: (mark.priority, mark.is_kept)):
        if not surface.shape.is_mesh:
            corrected_division = functools.reduce(
                functools.partial(_apply_cloud_mark, surface), group, division
            )
        elif is_kept:
            corrected_division = functools.reduce(
                functools.partial(_apply_keep_mark, surface), group, division
            )
        else:
            pieces = [piece for mark in group for piece in _find_marked_pieces(division, mark)]
            corrected_division = _remove_pieces(surface, division, pieces) if pieces else division
        if not corrected_division.kept.is_cap.all():
            division = corrected_division
    if division is original_division:
        return original_division
    return dataclasses.replace(division, is_removed=_find_removed_samples(surface, division))


def remove_faces(surface: Surface, is_face_removed: np.ndarray) -> Division:
    """Remove exactly the faces of an (F,) mask from a mesh, and cap the holes in its closed components."""
    division = create_empty_division(surface)
    if not is_face_removed.any():
        return division
    kept_triangles = division.kept.select_faces(~is_face_removed)
    components = surface.face_components
    is_boundary_vertex = np.zeros(len(division.vertices), bool)
    is_boundary_vertex[find_boundary_edges(surface.shape.faces)[:, :2]] = True
    is_open = np.bincount(components, is_boundary_vertex[surface.shape.faces].any(axis=1)) > 0
    needs_caps = (~is_open & (np.bincount(components, is_face_removed) > 0))[
        components[kept_triangles.parents]
    ]
    if needs_caps.any():
        capped_triangles = cap_holes(
            division.vertices, kept_triangles.select_faces(needs_caps), len(division.vertices)
        )
        kept_triangles = kept_triangles + capped_triangles.select_faces(capped_triangles.is_cap)
    removed_triangles = division.kept.select_faces(is_face_removed)
    return dataclasses.replace(
        division,
        kept=kept_triangles,
        removed=removed_triangles,
        is_removed=is_face_removed[surface.source_indices],
    )


def _apply_cloud_mark(surface: Surface, division: Division, mark: NormalizedMark) -> Division:
    """Move the points in the mark's region, or for a click the nearest cluster unless it is the main one."""
    origin = division.removed if mark.is_kept else division.kept
    points = division.vertices[origin.parents]
    if not len(points):
        return division
    is_selected = mark.region.compute_depths(points) >= 0
    if mark.is_click:
        distances = np.linalg.norm(points - mark.region.center, axis=1)
        if distances.min() > np.linalg.norm(division.vertices - mark.region.center, axis=1).min():
            return division
        clusters = cluster_points(points, surface.contact_distance)
        is_selected = clusters == clusters[distances.argmin()]
        if is_selected.sum() > MAX_CLICK_AREA_FRACTION * len(division.vertices):
            is_selected = distances <= distances.min() + SPOT_RADIUS
    is_removed = np.zeros(len(division.vertices), bool)
    is_removed[division.removed.parents] = True
    is_removed[origin.parents[is_selected]] = not mark.is_kept
    all_triangles = create_empty_division(surface).kept
    return dataclasses.replace(
        division, kept=all_triangles.select_faces(~is_removed), removed=all_triangles.select_faces(is_removed)
    )


def _find_marked_pieces(division: Division, mark: NormalizedMark) -> list[Piece]:
    """Return the pieces of `division.body` that a removal mark selects."""
    body = division.body
    center, radius, planes = mark.region
    if not mark.is_click:
        find_pieces = functools.partial(find_region_pieces, body, mark.region)
    elif click := _resolve_click(division.vertices, division.kept, division.removed, center):
        is_cap = division.kept.is_cap
        find_pieces = functools.partial(find_clicked_pieces, body, *click, is_cap, mark.whole_component)
    else:
        return []
    mark_key = (center.tobytes(), radius, planes.tobytes(), mark.whole_component)
    key = (body.digest, division.kept.is_cap.tobytes(), mark_key)
    if (pieces := _pieces_cache.get(key)) is None:
        if len(_pieces_cache) >= MAX_CACHE_SIZE:
            _pieces_cache.clear()
        pieces = _pieces_cache.setdefault(key, find_pieces())
    return pieces


def _remove_pieces(surface: Surface, division: Division, pieces: Sequence[Piece]) -> Division:
    """Remove `pieces`, which index the components of `division.body`."""
    components = division.body.face_components
    is_whole = np.any([piece.whole_components for piece in pieces], axis=0)
    vertices = division.vertices
    kept_triangles = division.kept.select_faces(~is_whole[components])
    removed_triangles = division.removed + division.kept.select_faces(is_whole[components])
    for piece in pieces:
        is_cut = np.isin(kept_triangles.parents, division.kept.parents[piece.cut_components[components]])
        if is_cut.any():
            vertices, outside_triangles, inside_triangles = _split_triangles(
                surface, vertices, kept_triangles.select_faces(is_cut), piece.planes
            )
            kept_triangles = kept_triangles.select_faces(~is_cut) + outside_triangles
            removed_triangles = removed_triangles + inside_triangles
    if surface.is_closed and len(kept_triangles.parents):
        kept_triangles = _drop_fins(
            cap_holes(vertices, kept_triangles, fixed_vertex_count=len(division.vertices))
        )
    return dataclasses.replace(division, vertices=vertices, kept=kept_triangles, removed=removed_triangles)


def _apply_keep_mark(surface: Surface, division: Division, mark: NormalizedMark) -> Division:
    """Restore the clicked component of the removed part, or all of that part inside the mark's region."""
    vertices = division.vertices
    removed_triangles = division.removed
    if not len(removed_triangles.parents):
        return division
    if mark.is_click:
        click = _resolve_click(vertices, removed_triangles, division.kept, mark.region.center)
        if click is None:
            return division
        components = _label_face_groups(removed_triangles.faces, np.ones(len(vertices), bool))
        restored_triangles = removed_triangles.select_faces(components == components[click[1]])
        removed_triangles = removed_triangles.select_faces(components != components[click[1]])
    else:
        planes = mark.region.planes
        if np.isfinite(mark.region.radius):  # A ball is cut as the cube around it, so that the cuts are flat.
            offsets = AXIS_DIRECTIONS @ mark.region.center + mark.region.radius
            planes = np.r_[planes, np.c_[AXIS_DIRECTIONS, offsets]]
        vertices, removed_triangles, restored_triangles = _split_triangles(
            surface, vertices, removed_triangles, planes
        )
        is_floating = _find_floating_offcuts(division, vertices, restored_triangles)
        removed_triangles = removed_triangles + restored_triangles.select_faces(is_floating)
        restored_triangles = restored_triangles.select_faces(~is_floating)
    if restored_triangles.is_cap.all():
        return division
    kept_triangles = _merge_fragments(
        surface,
        len(vertices),
        division.kept + restored_triangles,
        removed_triangles,
        restored_triangles.parents,
    )
    kept_triangles = _drop_interior_caps(kept_triangles, len(vertices))
    if surface.is_closed:
        kept_triangles = _drop_fins(
            cap_holes(vertices, kept_triangles, fixed_vertex_count=len(division.vertices))
        )
    return dataclasses.replace(division, vertices=vertices, kept=kept_triangles, removed=removed_triangles)


def _find_floating_offcuts(
    division: Division, vertices: np.ndarray, restored_triangles: Triangles
) -> np.ndarray:
    """Mask each cluster of `restored_triangles` that a box has only grazed, and that would float."""
    mesh = Shape(vertices, restored_triangles.faces)
    if not compute_face_areas(mesh).any():
        return np.zeros(len(mesh.faces), bool)
    body = division.body
    pieces = Surface(mesh)
    is_touching = body.tree.query(pieces.points, distance_upper_bound=body.contact_distance)[0] < np.inf
    is_cut = (restored_triangles.faces >= len(division.vertices)).any(axis=1)[pieces.source_indices]
    is_offcut = (np.bincount(pieces.clusters, is_cut) > 0) & (np.bincount(pieces.clusters, is_touching) == 0)
    return pieces.average_by_component(is_offcut[pieces.clusters])[pieces.face_components] > 0.5


def _split_triangles(
    surface: Surface, vertices: np.ndarray, triangles: Triangles, planes: np.ndarray
) -> tuple[np.ndarray, Triangles, Triangles]:
    """Return the extended `vertices`, and the capped parts of `triangles` outside and inside `planes`."""
    is_solid = surface.contains if len(find_boundary_edges(triangles.faces)) else None
    vertices, outside_triangles, inside_triangles = subtract_convex_region(
        vertices, triangles, planes, surface.face_components, is_solid
    )
    return vertices, _drop_fins(outside_triangles), _drop_fins(inside_triangles)


def _drop_fins(triangles: Triangles) -> Triangles:
    """Drop each cap that duplicates another face and has an open edge, together with its duplicates.

    Such a fin of no thickness arises where a plane grazes a face.
    """
    while triangles.is_cap.any():
        groups = find_unique_rows(np.sort(triangles.faces, axis=1))[1]
        is_duplicated_cap = ((np.bincount(groups) > 1) & (np.bincount(groups, triangles.is_cap) > 0))[groups]
        is_fin = is_duplicated_cap & _has_edge_among(triangles.faces, find_boundary_edges(triangles.faces))
        if not is_fin.any():
            break
        triangles = triangles.select_faces(~is_fin)
    return triangles


def _has_edge_among(faces: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Mask the (F, 3) `faces` that have one of `edges`, whose first two columns are vertex indices."""
    face_edge_keys = compute_edge_keys(faces, np.roll(faces, -1, axis=1))
    return np.isin(face_edge_keys, compute_edge_keys(edges[:, 0], edges[:, 1])).any(axis=1)


def _resolve_click(
    vertices: np.ndarray, triangles: Triangles, other_triangles: Triangles, point: np.ndarray
) -> tuple[np.ndarray, int] | None:
    """Return the point of `triangles` closest to `point` and its face, or None if the others are closer."""
    corners = vertices[np.r_[triangles.faces, other_triangles.faces]]
    weights, distances = project_onto_triangles(corners, np.broadcast_to(point, (len(corners), 3)))
    face_index = int(distances[: len(triangles.faces)].argmin())
    if distances[face_index] > distances.min() + CLICK_TOLERANCE:
        return None
    return weights[face_index] @ corners[face_index], face_index


def _label_face_groups(faces: np.ndarray, is_link: np.ndarray) -> np.ndarray:
    """Label the (F, 3) `faces` that are connected through the vertices of the (V,) mask `is_link`."""
    face_indices, corner_indices = np.nonzero(is_link[faces])
    links = np.c_[face_indices, len(faces) + faces[face_indices, corner_indices]]
    return label_connected_components(links, len(faces) + len(is_link))[: len(faces)]


def _merge_fragments(
    surface: Surface,
    vertex_count: int,
    kept_triangles: Triangles,
    removed_triangles: Triangles,
    restored_parents: np.ndarray,
) -> Triangles:
    """Replace fragments by their source faces next to `restored_parents`, where nothing is removed any more.

    Faces whose fragments share a new vertex are replaced together or not at all, so that no crack opens.
    """
    source_faces = surface.shape.faces
    fragments = kept_triangles + removed_triangles
    fragments = fragments.select_faces(~fragments.is_cap)
    face_indices, corner_indices = np.nonzero(fragments.faces >= len(surface.shape.vertices))
    new_vertices = fragments.faces[face_indices, corner_indices]
    links = np.c_[fragments.parents[face_indices], len(source_faces) + new_vertices]
    groups = label_connected_components(links, len(source_faces) + vertex_count)[: len(source_faces)]
    is_adjacent = np.isin(source_faces, source_faces[restored_parents]).any(axis=1)
    is_still_cut = np.isin(groups, groups[removed_triangles.parents[~removed_triangles.is_cap]])
    is_merged = np.isin(groups, groups[is_adjacent]) & ~is_still_cut
    unmerged_triangles = kept_triangles.select_faces(
        kept_triangles.is_cap | ~is_merged[kept_triangles.parents]
    )
    return unmerged_triangles + Triangles.from_faces(source_faces).select_faces(is_merged)


def _drop_interior_caps(triangles: Triangles, vertex_count: int) -> Triangles:
    """Drop each connected set of caps that no longer adjoins an open edge of the other faces."""
    caps = triangles.select_faces(triangles.is_cap)
    surface_triangles = triangles.select_faces(~triangles.is_cap)
    closes_hole = _has_edge_among(caps.faces, find_boundary_edges(surface_triangles.faces))
    groups = _label_face_groups(caps.faces, np.ones(vertex_count, bool))
    return surface_triangles + caps.select_faces(np.isin(groups, groups[closes_hole]))


def _find_removed_samples(surface: Surface, division: Division) -> np.ndarray:
    """Mask the samples of `surface` that lie on `division.removed`."""
    kept_triangles = division.kept.select_faces(~division.kept.is_cap)
    removed_triangles = division.removed.select_faces(~division.removed.is_cap)
    is_removed = np.isin(surface.source_indices, removed_triangles.parents)
    split_parents = np.intersect1d(kept_triangles.parents, removed_triangles.parents)
    is_on_split_face = np.isin(surface.source_indices, split_parents)
    if is_on_split_face.any():
        distances = []
        for side in (removed_triangles, kept_triangles):
            fragments = Shape(division.vertices, side.faces[np.isin(side.parents, split_parents)])
            has_area = compute_face_areas(fragments).any()
            points = sample_points(fragments, SPLIT_FACE_SAMPLE_COUNT) if has_area else np.empty((0, 3))
            distances.append(compute_nearest_distances(points, surface.points[is_on_split_face]))
        is_removed[is_on_split_face] = distances[0] < distances[1]
    return is_removed
