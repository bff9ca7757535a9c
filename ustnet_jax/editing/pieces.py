"""Selecting the objects, materials, components and pieces of a mesh that can be removed without a cut.

A *piece* is a connected component, or a region of one that only a short seam joins to the rest. A *seam* is a
border between objects or materials, or a non-manifold edge.
"""

import functools

import numpy as np

from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.surface import Surface, cluster_points, list_reflections
from ustnet_jax.geometry.proximity import compute_nearest_distances
from ustnet_jax.geometry.sampling import compute_face_areas
from ustnet_jax.geometry.welding import label_connected_components

# Of a piece's seam length to the square root of its area. It is about 1 for a handle, and 3.5 for a disc.
MAX_SEAM_RATIO = 2.5
CONTACT_RADIUS = 1.5  # in units of `Surface.contact_distance`
MIN_PART_FRACTION = 0.1  # A group with fewer positive samples belongs to the body.
MIN_FOOT_GROUP_FRACTION = 0.05  # of the part's samples, that a group on the floor must have
MAX_EXTENSION_DISTANCE = 0.5  # of any sample of a partly positive group from the part
# A group that rises above the part stands on it, as a post does on a leg, unless much of it is positive.
MAX_RISE = 0.12
PART_TOP_QUANTILE = 0.99
MIN_RISING_PART_FRACTION = 0.4
REMOTE_DISTANCE = 0.2
MAX_REMOTE_FRACTION = 0.03  # of all samples, that a group may have beyond `REMOTE_DISTANCE` from the part
DISTANCE_WEIGHTS = np.array([1, 0.3, 1])  # What supports a part lies below it, so height counts less.
PROBE_COUNT = 300
CENTER_HALF_WIDTH = 0.1  # of the slab around a mirror plane
MIN_CENTRAL_PART_FRACTION = 0.05  # of the part's samples, in that slab
MAX_CENTER_FRACTION = 0.004  # of all samples, that a group may have in that slab
MAX_HOOP_CENTER_FRACTION = 0.015
MAX_CANDIDATE_COUNT = 40  # Of each kind of group. It bounds the time for a mesh with many components.
MIN_FOOTPRINT_FRACTION = 0.65  # of a low layer's extent, that a removal must leave in every direction
LEG_LAYER_TOPS = (0.15, 0.27)  # of the layers above the feet, as fractions of the height
MIN_FREE_END_DISTANCE = 0.05  # from the end of a dangling piece to the rest of the body
MAX_DANGLING_AREA_FRACTION = 0.5  # of the removed area
DANGLING_ROUND_COUNT = 3
MAX_FASTENER_SIZE = 0.12  # the diagonal of its bounding box
HEADINGS = np.array([[np.cos(angle), 0, np.sin(angle)] for angle in np.arange(8) * np.pi / 4]).T


def label_objects(surface: Surface) -> np.ndarray:
    """Return an integer label, (F,), for the object name of each face of a mesh."""
    names = surface.shape.face_objects
    if names is None:
        return np.zeros(len(surface.shape.faces), int)
    # Sorting strings is slow, so only the first name of each run of equal names is sorted.
    is_run_start = np.r_[True, names[1:] != names[:-1]]
    run_labels = np.unique(names[is_run_start], return_inverse=True)[1]
    return run_labels[np.cumsum(is_run_start) - 1]


def label_pieces(surface: Surface) -> np.ndarray:
    """Return the piece of each face of a mesh, (F,), numbered from 0."""
    edges = surface.edges
    is_seam = edges.degrees > 2
    is_seam |= edges.find_label_borders(label_objects(surface))
    is_seam |= edges.find_label_borders(surface.shape.material_slots)
    is_face_seam = is_seam[edges.face_edges]
    if not is_seam.any():
        return surface.face_components
    sheets = edges.label_regions(~is_face_seam)

    # A sheet with a long seam is one side of a solid, so it is merged with the others that it adjoins.
    edge_lengths = edges.compute_lengths(surface.shape.vertices)
    face_seam_lengths = (edge_lengths[edges.face_edges] * is_face_seam).sum(1)
    seam_lengths = np.bincount(sheets, face_seam_lengths * edges.is_distinct)
    areas = np.bincount(sheets, compute_face_areas(surface.shape) * edges.is_distinct)
    is_side = seam_lengths >= MAX_SEAM_RATIO * np.sqrt(areas)
    return edges.label_regions(~is_face_seam | is_side[sheets, None])


def find_remote_samples(surface: Surface, is_selected: np.ndarray, is_part: np.ndarray) -> np.ndarray:
    """Mask the selected samples that are far from the part. All three are (samples,) masks."""
    is_remote = is_selected & ~is_part
    distances = _measure_part_distances(surface.points[is_part], surface.points[is_remote])
    is_remote[is_remote] = distances > REMOTE_DISTANCE
    return is_remote


def _measure_part_distances(part_points: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the distances, (N,), of (N, 3) `points` from the part, with heights scaled down."""
    return compute_nearest_distances(
        part_points[: 3 * PROBE_COUNT] * DISTANCE_WEIGHTS, points * DISTANCE_WEIGHTS
    )


class PieceGraph:
    """The pieces of a mesh, and the contacts between them.

    Attributes:
        face_pieces: The piece of each face, (F,).
        sample_pieces: The piece of each sample, (samples,).
        piece_count: The number of pieces.
    """

    def __init__(self, surface: Surface, axes: tuple[int, ...], settings: Settings) -> None:
        self._surface = surface
        self._axes = axes
        self._settings = settings
        self.face_pieces = label_pieces(surface)
        self.sample_pieces = self.face_pieces[surface.source_indices]
        self.piece_count = int(self.face_pieces.max()) + 1
        self._height_fractions = surface.box.to_fractions(surface.points)[:, 1]

    @functools.cached_property
    def _contacts(self) -> np.ndarray:
        """The pairs of nearby samples of different pieces, (2, C), with each pair in both orders."""
        if self.piece_count == 1:
            return np.empty((2, 0), int)
        radius = CONTACT_RADIUS * self._surface.contact_distance
        pairs = self._surface.tree.query_pairs(radius, output_type="ndarray").T
        pairs = pairs[:, np.not_equal(*self.sample_pieces[pairs])]
        return np.hstack([pairs, pairs[::-1]])

    def select_part_pieces(self, evidence: np.ndarray, min_fraction: float) -> np.ndarray:
        """Mask the pieces that have more than `min_fraction` of their samples on the part.

        A piece that extends far beyond the part, as a leg may into a back, is left out.

        Args:
            evidence: (samples,) weights, positive on the part and negative on the body.
            min_fraction: From 0 to 1.

        Returns:
            A (pieces,) mask.
        """
        points = self._surface.points
        is_part = evidence > 0
        is_selected = self._sum_by_piece(is_part) > min_fraction * self._sum_by_piece(np.ones(len(points)))
        overrun = np.flatnonzero(is_selected[self.sample_pieces] & ~is_part)
        distances = compute_nearest_distances(points[is_part], points[overrun])
        is_selected[self.sample_pieces[overrun[distances > self._settings.max_overrun_distance]]] = False
        return is_selected

    def extend_to_groups(self, is_selected: np.ndarray, evidence: np.ndarray) -> np.ndarray:
        """Also select each object, material, component and piece that is partly positive and not needed.

        A segmenter finds the typical region of a part, and often misses its brackets and its lower half.

        Args:
            is_selected: A (pieces,) mask of the pieces that are removed already.
            evidence: (samples,) weights, positive on the part and negative on the body.

        Returns:
            The extended (pieces,) mask.
        """
        surface = self._surface
        is_part = evidence > 0
        is_foot = self._height_fractions < self._settings.floor_height_fraction
        groupings = (
            label_objects(surface),
            surface.shape.material_slots,
            surface.face_components,
            self.face_pieces,
        )
        for face_groups in groupings:
            piece_groups = self._group_touching_pieces(face_groups)
            sample_groups = piece_groups[self.sample_pieces]
            part_counts = np.bincount(sample_groups, is_part)
            is_candidate = part_counts > MIN_PART_FRACTION * np.bincount(sample_groups)
            is_candidate &= np.bincount(sample_groups, ~is_selected[self.sample_pieces]) > 0
            has_foot = np.bincount(sample_groups, is_foot) > 0
            is_candidate &= ~has_foot | (part_counts > MIN_FOOT_GROUP_FRACTION * is_part.sum())
            candidates = np.flatnonzero(is_candidate)
            for group in candidates[np.argsort(-part_counts[candidates])][:MAX_CANDIDATE_COUNT].tolist():
                is_in_group = sample_groups == group
                if not self._is_near(is_in_group, is_part) or self._is_central(is_in_group, is_part):
                    continue
                is_piece_in_group = np.isin(piece_groups, self._list_mirror_groups(sample_groups, group))
                is_removed = is_selected[self.sample_pieces]
                is_lost = self._find_lost_samples(is_piece_in_group[self.sample_pieces], is_removed | is_part)
                if is_lost is not None:
                    is_selected = is_selected | is_piece_in_group | (self._sum_by_piece(is_lost) > 0)
        return is_selected

    def find_dangling_pieces(self, is_removed: np.ndarray) -> np.ndarray:
        """Mask the small pieces that led from one joint on the body to the part, and now end in mid-air.

        Args:
            is_removed: A (samples,) mask of the part.

        Returns:
            A (pieces,) mask.
        """
        is_dangling = np.zeros(self.piece_count, bool)
        max_sample_count = MAX_DANGLING_AREA_FRACTION * is_removed.sum()
        source_samples, neighbor_samples = self._contacts
        for _ in range(DANGLING_ROUND_COUNT):
            is_end = np.zeros_like(is_removed)
            is_end[source_samples[is_removed[neighbor_samples] & ~is_removed[source_samples]]] = True
            sample_counts = self._sum_by_piece(~is_removed)
            candidates = np.flatnonzero((self._sum_by_piece(is_end) > 0) & (sample_counts < max_sample_count))
            previous_count = is_dangling.sum()
            for piece in candidates[np.argsort(-sample_counts[candidates])][:MAX_CANDIDATE_COUNT]:
                is_in_piece = (self.sample_pieces == piece) & ~is_removed
                if (
                    self._has_free_end(is_in_piece, is_end, is_removed)
                    and self._is_near(is_in_piece, is_removed)
                    and self._find_lost_samples(is_in_piece, is_removed) is not None
                ):
                    is_dangling[piece] = True
                    is_removed = is_removed | is_in_piece
            if is_dangling.sum() == previous_count:
                break
        return is_dangling

    def find_fasteners(self, is_removed: np.ndarray) -> np.ndarray:
        """Mask the tiny pieces, such as screws, that are closer to the part than to the body.

        Args:
            is_removed: A (samples,) mask of the part.

        Returns:
            A (pieces,) mask.
        """
        surface = self._surface
        order = np.argsort(self.face_pieces, kind="stable")
        corners = surface.shape.vertices[surface.shape.faces[order].ravel()]
        starts = 3 * np.searchsorted(self.face_pieces[order], np.arange(self.piece_count))
        lows = np.minimum.reduceat(corners, starts)
        highs = np.maximum.reduceat(corners, starts)
        is_fastener = np.linalg.norm(highs - lows, axis=1) < MAX_FASTENER_SIZE
        if is_fastener.any():
            centers = (lows + highs)[is_fastener] / 2
            is_body = ~is_removed & ~is_fastener[self.sample_pieces]
            part_distances = compute_nearest_distances(surface.points[is_removed], centers)
            body_distances = compute_nearest_distances(surface.points[is_body], centers)
            is_fastener[is_fastener] = part_distances < np.minimum(body_distances, MAX_FASTENER_SIZE / 4)
        return is_fastener

    def _sum_by_piece(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.sample_pieces, values, self.piece_count)

    def _group_touching_pieces(self, face_labels: np.ndarray) -> np.ndarray:
        """Return a (pieces,) group for the pieces that have equal (F,) `face_labels` and touch each other.

        So castors do not go with the arms whose material they share.
        """
        labels = np.zeros(self.piece_count, int)
        labels[self.face_pieces] = face_labels
        components = np.zeros(self.piece_count, int)
        components[self.face_pieces] = self._surface.face_components
        order = np.lexsort([labels, components])
        welded_pairs = np.c_[order[:-1], order[1:]][np.diff(components[order]) == 0]
        pairs = np.r_[welded_pairs, self.sample_pieces[self._contacts].T]
        return label_connected_components(pairs[np.equal(*labels[pairs.T])], self.piece_count)

    def _list_mirror_groups(self, sample_groups: np.ndarray, group: int) -> list[int]:
        """Return `group` and the groups that are its mirror images, given the group of each sample."""
        sample_counts = np.bincount(sample_groups)
        points = self._surface.points[sample_groups == group][:PROBE_COUNT]
        groups = [group]
        for signs in list_reflections(self._axes)[1:]:
            votes = np.bincount(sample_groups[self._surface.tree.query(points * signs)[1]])
            image = int(votes.argmax())
            if votes[image] > len(points) / 2 and sample_counts[image] < 1.5 * sample_counts[group]:
                groups.append(image)
        return groups

    def _is_near(self, is_in_group: np.ndarray, is_part: np.ndarray) -> bool:
        """Whether a group stays close to the part. Both arguments are (samples,) masks."""
        points = self._surface.points
        rise = points[is_in_group, 1].max() - np.quantile(points[is_part, 1], PART_TOP_QUANTILE)
        if rise > MAX_RISE and is_part[is_in_group].mean() < MIN_RISING_PART_FRACTION:
            return False
        # The samples are in random order, so the first ones are an unbiased subset.
        distances = _measure_part_distances(points[is_part], points[is_in_group][:PROBE_COUNT])
        remote_fraction = np.mean(distances > REMOTE_DISTANCE) * is_in_group.mean()
        return distances.max() < MAX_EXTENSION_DISTANCE and remote_fraction < MAX_REMOTE_FRACTION

    def _is_central(self, is_in_group: np.ndarray, is_part: np.ndarray) -> bool:
        """Whether a group spans a mirror plane that the part does not, as a seat does between two arms.

        A thin and mostly positive one, such as a hoop that forms both arms, does not count.
        """
        is_mostly_part = is_part[is_in_group].mean() > 0.5
        max_fraction = MAX_HOOP_CENTER_FRACTION if is_mostly_part else MAX_CENTER_FRACTION
        for axis in self._axes:
            is_central = np.abs(self._surface.points[:, axis]) < CENTER_HALF_WIDTH
            is_part_central = is_central[is_part].mean() > MIN_CENTRAL_PART_FRACTION
            if not is_part_central and np.mean(is_central & is_in_group) > max_fraction:
                return True
        return False

    def _has_free_end(self, is_in_piece: np.ndarray, is_end: np.ndarray, is_removed: np.ndarray) -> bool:
        """Whether a piece has a single joint with the body, and touched the part away from that joint."""
        points = self._surface.points
        source_samples, neighbor_samples = self._contacts
        joints = points[
            np.unique(source_samples[is_in_piece[source_samples] & ~is_removed[neighbor_samples]])
        ]
        if (
            not len(joints)
            or self._height_fractions[is_in_piece].min() < self._settings.floor_height_fraction
        ):
            return False
        has_one_joint = cluster_points(joints, 2 * self._surface.contact_distance).max() == 0
        end_distances = compute_nearest_distances(joints, points[is_in_piece & is_end])
        return has_one_joint and np.median(end_distances) > MIN_FREE_END_DISTANCE

    def _find_lost_samples(self, is_in_group: np.ndarray, is_removed: np.ndarray) -> np.ndarray | None:
        """Mask a group's samples and those that only it holds, or return None if the body needs the group.

        The body needs a group that holds much of it, or that is one of its legs or feet.
        """
        is_supported_before = self._find_supported_samples(is_removed)
        is_supported_after = self._find_supported_samples(is_removed | is_in_group)
        is_lost = is_in_group | (is_supported_before & ~is_supported_after)
        if np.mean(is_lost & ~is_in_group) > self._settings.min_component_fraction:
            return None

        layer_tops = [self._settings.floor_height_fraction, *LEG_LAYER_TOPS]
        layers = np.searchsorted(layer_tops, self._height_fractions)
        for layer in range(len(layer_tops)):
            is_in_layer = (layers == layer) & ~is_removed
            if is_lost[is_in_layer].any():
                points = self._surface.points[is_in_layer]
                extents = (points - points.mean(0)) @ HEADINGS
                remaining_extents = extents[~is_lost[is_in_layer]].max(0, initial=-np.inf)
                if (remaining_extents < MIN_FOOTPRINT_FRACTION * extents.max(0)).any():
                    return None
        return is_lost

    def _find_supported_samples(self, is_removed: np.ndarray) -> np.ndarray:
        """Mask the samples of the largest cluster of touching pieces that `is_removed` leaves."""
        contacts = self._contacts[:, ~is_removed[self._contacts].any(0)]
        clusters = label_connected_components(self.sample_pieces[contacts].T, self.piece_count)
        sample_clusters = clusters[self.sample_pieces]
        return (sample_clusters == np.bincount(sample_clusters, ~is_removed).argmax()) & ~is_removed
