"""Removing a part from a shape: whole pieces first, then planar cuts, and last what they leave loose."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ustnet_jax.editing.cut_planning import Cut, plan_cuts
from ustnet_jax.editing.pieces import PieceGraph
from ustnet_jax.editing.regions import AXIS_DIRECTIONS
from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.surface import Surface
from ustnet_jax.geometry.clipping import PLANE_TOLERANCE, Triangles, cap_holes, subtract_convex_region
from ustnet_jax.geometry.proximity import compute_nearest_distances
from ustnet_jax.geometry.sampling import compute_face_areas
from ustnet_jax.geometry.shape import Shape

FOOT_EVIDENCE_FACTOR = 4.0  # on the negative evidence of the samples that a shape stands on
MAX_FOOT_EVIDENCE = -1.0  # Only the evidence of a foot is below this.
MIN_LOOSE_EVIDENCE = -0.15  # A detached cluster with a higher mean evidence is removed with the part.
MAX_EXTENDING_FRACTION = 0.9  # With a higher `whole_component_fraction`, a partly positive piece is cut.
MIN_CHIP_CAP_RATIO = 0.22  # of a chip's caps to its other faces, by area
MAX_CHIP_PART_FRACTION = 0.35
MAX_CHIP_COMPONENT_FRACTION = 0.15
CAP_LAYER_COUNT = 3
CAP_LAYER_SPACING = 1.5 * PLANE_TOLERANCE
# A wall is a slab at one end of a shape. These are fractions.
SLAB_EXCLUDED_QUANTILE = 0.2  # of the part's samples, which may lie behind the slab's inner plane
MAX_WALL_THICKNESS = 0.25  # of the shape's extent
MIN_WALL_PART_FRACTION = 0.1  # of the slab's samples
MIN_WALL_FILL = 0.65  # of the slab's bounding rectangle
WALL_GRID_SIZE = 12


@dataclasses.dataclass(frozen=True, eq=False)
class Division:
    """A shape split into a body and a part.

    Attributes:
        vertices: The source surface's vertices followed by the new ones, (V, 3).
        kept: The body's triangles. For a cloud they have no faces, and their `parents` index points.
        removed: The part's triangles, likewise.
        is_removed: A (samples,) mask of the part on the source surface.
        plane_count: The number of cutting planes.
        is_uncut: The samples of `is_removed` that went as whole pieces, or None if that is not recorded.
        repair_zones: The centre and radius, (zones, 4), of each ball in which healing replaced faces.
    """

    vertices: np.ndarray
    kept: Triangles
    removed: Triangles
    is_removed: np.ndarray
    plane_count: int = 0
    is_uncut: np.ndarray | None = None
    repair_zones: np.ndarray = dataclasses.field(default_factory=lambda: np.empty((0, 4)))

    def build_shape(self, triangles: Triangles) -> Shape:
        """Return `triangles`, either `kept` or `removed`, as a mesh or a cloud without unused vertices."""
        if not triangles.faces.size:
            return Shape(self.vertices[triangles.parents])
        return Shape(self.vertices, triangles.faces).keep_faces(slice(None))

    @property
    def is_cut(self) -> np.ndarray:
        """The samples of `is_removed` that did not go as whole pieces, (samples,)."""
        return self.is_removed if self.is_uncut is None else self.is_removed & ~self.is_uncut

    @property
    def cap_fraction(self) -> float:
        """The fraction of the part's area that closes its cuts."""
        if not self.removed.is_cap.any():
            return 0.0
        areas = compute_face_areas(Shape(self.vertices, self.removed.faces))
        return float(np.average(self.removed.is_cap, weights=areas))

    @functools.cached_property
    def body(self) -> Surface:
        """The surface of `kept`, with its faces in the same order."""
        return Surface(self.build_shape(self.kept))


def create_empty_division(surface: Surface) -> Division:
    """Return the division of `surface` that removes nothing, with `surface` as its cached `body`."""
    shape = surface.shape
    element_count = len(shape.faces if shape.is_mesh else shape.vertices)
    kept_triangles = Triangles.from_faces(shape.faces.reshape(element_count, -1))
    removed_triangles = kept_triangles.select_faces(np.arange(0))
    division = Division(
        shape.vertices, kept_triangles, removed_triangles, np.zeros(len(surface.points), bool)
    )
    vars(division)["body"] = surface
    return division


class CutThresholds(NamedTuple):
    """One way to turn the segmenter's probabilities into cuts."""

    threshold: float
    whole_component_fraction: float  # Remove a whole piece with more of it above `threshold`.
    max_stub_length: float  # How far a plane may move to become flush with the body.


def find_end_slab(surface: Surface, part: np.ndarray, axes: tuple[int, ...]) -> tuple[np.ndarray, bool]:
    """Find the vertical slab, at one end of the x or z axis, that best matches a part.

    Args:
        surface: The shape.
        part: A (samples,) mask of the part.
        axes: The mirror axes, along which both ends count as one.

    Returns:
        The slab's (samples,) mask, and whether it is a wall: thin, and mostly filled when seen face on.
    """
    points = np.where(np.isin(range(3), axes), np.abs(surface.points), surface.points)
    directions = AXIS_DIRECTIONS[AXIS_DIRECTIONS[:, 1] == 0]
    heights = points @ directions.T
    inner_heights = np.quantile(heights[part], SLAB_EXCLUDED_QUANTILE, axis=0)
    is_in_slab = heights > inner_heights - surface.contact_distance / 2
    is_thin = heights.max(0) - inner_heights < MAX_WALL_THICKNESS * (np.abs(directions) @ surface.box.size)
    part_fractions = is_thin * is_in_slab[part].sum(0) / is_in_slab.sum(0)

    best_index = part_fractions.argmax()
    outline = surface.points[is_in_slab[:, best_index]][:, directions[best_index] == 0]
    fill = np.mean(np.histogramdd(outline, bins=WALL_GRID_SIZE)[0] > 0)
    return is_in_slab[:, best_index], bool(
        fill > MIN_WALL_FILL and part_fractions[best_index] > MIN_WALL_PART_FRACTION
    )


def find_support_samples(surface: Surface, body: np.ndarray) -> np.ndarray:
    """Mask the samples that have vertical faces of the body both above and below them.

    Such are the samples of a leg where it passes through a shelf. `body` and the result are (samples,) masks.
    """
    heights = surface.points[:, 1]
    is_upright = body & (np.abs(surface.normals[:, 1]) < 0.5)
    cell_keys = (surface.points[:, ::2] // surface.contact_distance) @ [1, 1 << 12]
    columns = np.unique(cell_keys, return_inverse=True)[1]
    min_heights = np.full(columns.max() + 1, np.inf)
    max_heights = np.full(columns.max() + 1, -np.inf)
    np.minimum.at(min_heights, columns[is_upright], heights[is_upright])
    np.maximum.at(max_heights, columns[is_upright], heights[is_upright])
    return (min_heights[columns] < heights) & (heights < max_heights[columns])


def remove_part(
    surface: Surface,
    evidence: np.ndarray,
    axes: tuple[int, ...],
    thresholds: CutThresholds,
    settings: Settings,
) -> Division:
    """Remove a part: whole pieces first, then planar cuts, and last the clusters left unattached.

    The cuts are capped but not healed, which `heal_division` does.

    Args:
        surface: The shape.
        evidence: (samples,) weights, positive on the part and negative on the body.
        axes: The mirror axes along which cuts are reflected.
        thresholds: How the evidence becomes cuts.
        settings: The costs and limits of the cuts.

    Returns:
        The division. It removes nothing if no part is found, or if no body would remain.
    """
    if not surface.shape.is_mesh:
        is_point_removed = evidence[surface.tree.query(surface.shape.vertices)[1]] > 0
        return apply_removal(surface, is_point_removed, [], evidence > 0, evidence, settings)

    graph = PieceGraph(surface, axes, settings)
    extends_part = thresholds.whole_component_fraction <= MAX_EXTENDING_FRACTION
    is_piece_removed = graph.select_part_pieces(evidence, thresholds.whole_component_fraction)
    if extends_part:
        is_piece_removed = graph.extend_to_groups(is_piece_removed, evidence)
    cuts, is_removed = plan_cuts(
        surface, evidence, is_piece_removed[graph.sample_pieces], axes, thresholds.max_stub_length, settings
    )
    if extends_part:
        is_piece_removed |= graph.find_dangling_pieces(is_removed)
        is_piece_removed |= graph.find_fasteners(is_removed | is_piece_removed[graph.sample_pieces])
        is_removed |= is_piece_removed[graph.sample_pieces]
    return apply_removal(surface, is_piece_removed[graph.face_pieces], cuts, is_removed, evidence, settings)


def apply_removal(
    surface: Surface,
    is_element_removed: np.ndarray,
    cuts: Sequence[Cut],
    is_sample_removed: np.ndarray,
    evidence: np.ndarray,
    settings: Settings,
) -> Division:
    """Carry out a planned removal, and also remove the clusters that it leaves unattached.

    Args:
        surface: The shape.
        is_element_removed: A mask of the faces to remove whole, or of a cloud's points.
        cuts: The regions to cut out of a mesh.
        is_sample_removed: A (samples,) mask of all that these remove.
        evidence: (samples,) weights, positive on the part and negative on the body.
        settings: The limits of the removal.

    Returns:
        The division. It removes nothing if the plan does not, or if no body would remain.
    """
    division = _move_to_part(create_empty_division(surface), is_element_removed, is_sample_removed)
    if surface.shape.is_mesh:
        division = dataclasses.replace(division, is_uncut=is_element_removed[surface.source_indices])
        division = _restore_chipped_components(surface, _apply_cuts(surface, division, cuts))
    if not (is_sample_removed.any() and len(division.kept.parents) and len(division.removed.parents)):
        return create_empty_division(surface)
    if surface.is_closed:
        kept_triangles = cap_holes(
            division.vertices, division.kept, fixed_vertex_count=len(surface.shape.vertices)
        )
        division = dataclasses.replace(division, kept=kept_triangles)
    return _remove_loose_clusters(division, surface, evidence, settings)


def _move_to_part(division: Division, is_moved: np.ndarray, is_sample_removed: np.ndarray) -> Division:
    """Move the elements of `division.kept` that `is_moved` masks to `removed`, and set `is_removed`."""
    return dataclasses.replace(
        division,
        kept=division.kept.select_faces(~is_moved),
        removed=division.removed + division.kept.select_faces(is_moved),
        is_removed=is_sample_removed,
    )


def _apply_cuts(surface: Surface, division: Division, cuts: Sequence[Cut]) -> Division:
    """Subtract each of `cuts` from the body of `division`, and cap both sides."""
    components = surface.face_components
    is_solid = None if surface.is_closed else surface.contains
    # Coplanar caps of overlapping components would z-fight, so smaller components are cut slightly short.
    sample_counts = np.bincount(components[surface.source_indices], minlength=components.max() + 1)
    size_ranks = np.argsort(np.argsort(-sample_counts))
    layers = size_ranks % CAP_LAYER_COUNT

    vertices = division.vertices
    kept_triangles = division.kept
    removed_triangles = division.removed
    for cut in cuts:
        for layer in range(CAP_LAYER_COUNT):
            is_cut = (cut.components & (layers == layer))[components[kept_triangles.parents]]
            if not is_cut.any():
                continue
            planes = cut.planes - [0, 0, 0, layer * CAP_LAYER_SPACING]
            vertices, outside_triangles, inside_triangles = subtract_convex_region(
                vertices, kept_triangles.select_faces(is_cut), planes, components, is_solid
            )
            kept_triangles = kept_triangles.select_faces(~is_cut) + outside_triangles
            removed_triangles = removed_triangles + inside_triangles
    plane_count = sum(len(cut.planes) for cut in cuts)
    return dataclasses.replace(
        division, vertices=vertices, kept=kept_triangles, removed=removed_triangles, plane_count=plane_count
    )


def _restore_chipped_components(surface: Surface, division: Division) -> Division:
    """Undo the cuts of each component that only loses a chip, such as a seat whose edge looks like an arm.

    A chip is a small fraction of both its component and the part, and has a large cap for its size.
    """
    components = surface.face_components
    removed_triangles = division.removed
    areas = compute_face_areas(Shape(division.vertices, removed_triangles.faces))
    cap_areas = np.bincount(
        components[removed_triangles.parents], areas * removed_triangles.is_cap, components.max() + 1
    )
    lost_areas = np.bincount(
        components[removed_triangles.parents], areas * ~removed_triangles.is_cap, components.max() + 1
    )
    is_chipped = cap_areas > MIN_CHIP_CAP_RATIO * lost_areas
    is_chipped &= lost_areas < MAX_CHIP_PART_FRACTION * lost_areas.sum()
    is_chipped &= surface.average_by_component(division.is_removed) < MAX_CHIP_COMPONENT_FRACTION
    if not is_chipped.any():
        return division
    is_restored = is_chipped[components]
    restored_triangles = Triangles.from_faces(surface.shape.faces).select_faces(is_restored)
    return dataclasses.replace(
        division,
        kept=division.kept.select_faces(~is_restored[division.kept.parents]) + restored_triangles,
        removed=removed_triangles.select_faces(~is_restored[removed_triangles.parents]),
        is_removed=division.is_removed & ~is_restored[surface.source_indices],
    )


def _remove_loose_clusters(
    division: Division, source: Surface, evidence: np.ndarray, settings: Settings
) -> Division:
    """Also remove the clusters that only the part held. `source` is the surface before `division`."""
    body = division.body
    part_points = source.points[division.is_removed]
    is_loose = _find_loose_samples(body, part_points, source, evidence, settings)
    if body.shape.is_mesh:
        is_moved = _find_loose_faces(body, is_loose, part_points)
    else:
        is_moved = is_loose[body.tree.query(body.shape.vertices)[1]]
    if not is_moved.any():
        return division
    loose_distances = compute_nearest_distances(body.points[is_loose], source.points)
    is_sample_loose = ~division.is_removed & (loose_distances < body.contact_distance / 2)
    division = dataclasses.replace(
        division, is_uncut=(division.is_removed & ~division.is_cut) | is_sample_loose
    )
    return _move_to_part(division, is_moved, division.is_removed | is_sample_loose)


def _find_loose_samples(
    body: Surface, part_points: np.ndarray, source: Surface, evidence: np.ndarray, settings: Settings
) -> np.ndarray:
    """Mask the samples of the detached clusters of `body` that adjoin the part and are small or uncertain."""
    sample_counts = np.bincount(body.clusters)
    cluster_count = len(sample_counts)
    detached_samples = np.flatnonzero(body.clusters != sample_counts.argmax())
    clusters = body.clusters[detached_samples]
    part_distances = compute_nearest_distances(part_points, body.points[detached_samples])
    detached_evidence = evidence[source.tree.query(body.points[detached_samples])[1]]

    is_adjacent = np.bincount(clusters, part_distances < 3 * body.contact_distance, cluster_count) > 0
    is_small = sample_counts < settings.min_component_fraction * len(body.points)
    is_uncertain = (
        np.bincount(clusters, detached_evidence, cluster_count) > MIN_LOOSE_EVIDENCE * sample_counts
    )
    has_foot = np.bincount(clusters, detached_evidence < MAX_FOOT_EVIDENCE, cluster_count) > 0
    return (is_adjacent & (is_small | is_uncertain) & ~has_foot)[body.clusters]


def _find_loose_faces(body: Surface, is_loose: np.ndarray, part_points: np.ndarray) -> np.ndarray:
    """Mask the faces of the components of `body` whose samples are mostly in the mask `is_loose`."""
    loose_fractions = body.average_by_component(is_loose)
    # A component too small to have a sample goes with the part or the body, whichever is nearer.
    is_unsampled = np.isnan(loose_fractions)
    if is_unsampled.any():
        first_faces = np.unique(body.face_components, return_index=True)[1][is_unsampled]
        corners = body.shape.vertices[body.shape.faces[first_faces, 0]]
        part_distances = compute_nearest_distances(np.r_[part_points, body.points[is_loose]], corners)
        body_distances = compute_nearest_distances(body.points[~is_loose], corners)
        loose_fractions[is_unsampled] = part_distances < body_distances
    return loose_fractions[body.face_components] > 0.5
