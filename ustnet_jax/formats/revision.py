"""The difference between an edited shape and the document that it was read from."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ustnet_jax.errors import UserError
from ustnet_jax.formats.document import Document, Polygons, PortableShape
from ustnet_jax.formats.lines import concatenate_ranges
from ustnet_jax.geometry import normals as geometry
from ustnet_jax.geometry.attachment import RemovedSurface, SegmentPieces, transport_points
from ustnet_jax.geometry.auxiliary_objects import find_collision_faces
from ustnet_jax.geometry.copied_looks import has_part_looks
from ustnet_jax.geometry.detail_levels import has_same_topology, update_hidden_levels
from ustnet_jax.geometry.directions import compute_face_normals, normalize_vectors
from ustnet_jax.geometry.missing_depth import find_missing_depth
from ustnet_jax.geometry.origin import NOT_COPIED, CopiedPart, Origin, Role
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.geometry.welding import FaceAdjacency

_LOOK_FIELDS = ("colors", "face_colors", "uvs", "face_materials")
_FLOAT32_UNIT_ROUNDOFF = 2.0**-24
_MAX_RELATIVE_ROUNDING = 1e-6
_SIMILARITY_TOLERANCE = 1e-6
_RELATIVE_UV_TOLERANCE = 1e-5


class CannotPatchError(Exception):
    """The change cannot be applied to the source file, so a new file is written. The message says why."""


class StaleDataError(UserError):
    """The file holds data, which `description` names, that could no longer match the edited geometry."""

    def __init__(self, description: str) -> None:
        super().__init__(
            f"the edit cannot update {description}; export the input without it, or write another format"
        )


def needs_float64(vertices: np.ndarray) -> bool:
    """Return whether float32 could move one of `vertices`, (V, 3), by over a millionth of their extent."""
    max_rounding_error = np.abs(vertices).max() * _FLOAT32_UNIT_ROUNDOFF
    return bool(max_rounding_error > _MAX_RELATIVE_ROUNDING * np.ptp(vertices, axis=0).max())


class PartCopy(NamedTuple):
    """The copy of `part` in an edited shape: its faces `faces`, (N,), are the part's `source_faces`, (N,)."""

    part: CopiedPart
    faces: np.ndarray
    source_faces: np.ndarray

    @property
    def polygons(self) -> Polygons:
        """Its polygons, by the edited shape's corners. They are triangles if the copy is incomplete."""
        is_complete = np.array_equal(self.source_faces, np.arange(len(self.part.shape.faces)))
        corners, sizes = (is_complete and self.part.polygons) or Polygons.from_triangle_count(len(self.faces))
        return Polygons(3 * self.faces[corners // 3] + corners % 3, sizes)

    def transport_directions(
        self, edited_shape: Shape, directions: np.ndarray, *, is_normal: bool
    ) -> np.ndarray:
        """Transform (N, 3, 3) normals or tangents of `source_faces` to those of `faces` in `edited_shape`."""
        source = self.part.shape
        return geometry.deform_directions(
            source.vertices[source.faces[self.source_faces]],
            edited_shape.vertices[edited_shape.faces[self.faces]],
            directions,
            are_normals=is_normal,
        )


class Revision:
    """The shape `after`, expressed as a change to the document's shape, `before`.

    Everything is computed from the current arrays, so changes that were made in place are written too.

    Attributes:
        vertex_sources: For each vertex of `after`, its vertex in `before`, as in `VERTEX_ORIGIN`.
        is_new_vertex: For each vertex of `after`, whether the edit added it.
        face_origins: The `FACE_ORIGIN` record of each face of `after`.
        hosts, roles, donors: The fields of `face_origins`.
        is_kept_vertex: For each vertex of `before`, whether it is in `after`.
        is_moved_vertex: For each vertex of `before`, whether it is in `after` at another position.
        current_positions: The vertices of `before`, with the moved ones at their positions in `after`.
        is_kept_face: For each face of `before`, whether it is in `after` uncut.
        copies: The parts that were copied from other files.
        is_copied: For each face of `after`, whether it belongs to one of them.
        has_copied_looks: For each face of `after`, whether its looks come from one of them.

    Raises:
        CannotPatchError: The arrays of `after` are inconsistent with `origin`.
    """

    def __init__(self, document: Document, edited_shape: Shape, origin: Origin) -> None:
        self.document = document
        self.before = document.shape
        self.after = edited_shape
        self._vertex_origins = origin.get_vertex_records(len(edited_shape.vertices))
        self.face_origins = origin.get_face_records(len(edited_shape.faces))
        self.vertex_sources = self._vertex_origins["source"]
        self.is_new_vertex = self._vertex_origins["new"]
        self.hosts = self.face_origins["host"]
        self.roles = self.face_origins["role"]
        self.donors = self.face_origins["donor"]
        self.is_copied = self.face_origins["copied_part"] != NOT_COPIED
        self.has_copied_looks = np.zeros(len(self.roles), bool)
        self.copies: list[PartCopy] = []
        for index, part in enumerate(origin.copied_parts):
            if len(faces := np.flatnonzero(self.face_origins["copied_part"] == index)):
                self.copies.append(PartCopy(part, faces, self.face_origins["copied_face"][faces]))
                self.has_copied_looks[faces] = part.keeps_looks
        source_shape = self.before
        is_old_vertex = ~self.is_new_vertex
        has_kept_role = self.roles == Role.KEPT
        if not (
            (
                edited_shape.is_mesh == source_shape.is_mesh or not len(edited_shape.vertices)
            )  # A level of detail may vanish.
            and (self.vertex_sources[is_old_vertex] >= 0).all()
            and ((self.hosts >= 0) & (self.hosts < len(source_shape.faces))).all()
            and np.array_equal(
                self.vertex_sources[edited_shape.faces[has_kept_role]],
                source_shape.faces[self.hosts[has_kept_role]],
            )
            and np.bincount(self.hosts[has_kept_role], minlength=1).max() <= 1
        ):
            raise CannotPatchError("its vertices or faces were rebuilt")
        self.is_kept_face = np.bincount(self.hosts[has_kept_role], minlength=len(source_shape.faces)) > 0
        kept_sources = self.vertex_sources[is_old_vertex]
        self.is_kept_vertex = np.bincount(kept_sources, minlength=len(source_shape.vertices)) > 0
        self.current_positions = source_shape.vertices.copy()
        self.current_positions[kept_sources] = edited_shape.vertices[is_old_vertex]
        self.is_moved_vertex = self.is_kept_vertex & (self.current_positions != source_shape.vertices).any(
            axis=1
        )

    @property
    def is_unchanged(self) -> bool:
        """Whether the geometry is the same, apart from points that reading dropped for having no depth."""
        is_removed = ~self.is_kept_vertex
        if is_removed.any() and not self.before.is_mesh:
            is_removed &= ~find_missing_depth(self.before.vertices)
        has_additions = self.is_new_vertex.any() or (self.roles != Role.KEPT).any()
        return bool(
            self.is_kept_face.all() and not (has_additions or is_removed.any() or self.is_moved_vertex.any())
        )

    @property
    def changes_vertex_list(self) -> bool:
        """Whether any vertex is added or removed."""
        return bool(self.is_new_vertex.any() or not self.is_kept_vertex.all())

    @property
    def changes_surface(self) -> bool:
        """Whether faces are added or removed, or a mesh is deformed other than by a similarity transform."""
        if not self.is_kept_face.all() or (self.roles != Role.KEPT).any():
            return True
        if not (self.is_moved_vertex.any() and self.before.is_mesh):
            return False
        old_points = self.before.vertices[self.is_kept_vertex]
        new_points = self.current_positions[self.is_kept_vertex]
        old_points = old_points - old_points.mean(axis=0)
        new_points = new_points - new_points.mean(axis=0)
        # Procrustes analysis: the nuclear norm equals the product of the norms only for a similarity.
        correlation = np.linalg.norm(old_points.T @ new_points, "nuc")
        threshold = (1 - _SIMILARITY_TOLERANCE) * np.linalg.norm(old_points) * np.linalg.norm(new_points)
        return bool(correlation < threshold)

    @property
    def has_outdated_levels(self) -> bool:
        """Whether the faces were changed without the hidden levels of detail, as `keep_faces` does."""
        levels = self.after.origin.hidden_levels if self.after.origin else ()
        return not all(has_same_topology(level, self.after) for level in levels)

    def compute_new_vertex_indices(self) -> np.ndarray:
        """Return the index in `after` of each vertex of `before`, (V,), or -1 if it is removed."""
        new_indices = np.full(len(self.is_kept_vertex), -1)
        new_indices[self.vertex_sources[~self.is_new_vertex]] = np.flatnonzero(~self.is_new_vertex)
        return new_indices

    def compute_level_revisions(self) -> list["Revision"]:
        """Return the revision of each of the document's `hidden_levels`."""
        return [
            Revision(document, level.shape, level.shape.origin)
            for document, level in zip(
                self.document.hidden_levels, update_hidden_levels(self.after), strict=True
            )
        ]

    @functools.cached_property
    def removed_surface(self) -> RemovedSurface | None:
        """The region of `before` that is removed, or None if every face is kept."""
        if self.is_kept_face.all():
            return None
        corners = self.before.vertices[self.before.faces]
        fragments = self.interpolate_corners(corners, self.roles == Role.FRAGMENT)
        remaining_corners = corners[self.is_kept_face & ~find_collision_faces(self.before)]
        return RemovedSurface(corners[~self.is_kept_face], np.concatenate([remaining_corners, fragments]))

    def clip_segments(self, segments: np.ndarray) -> SegmentPieces:
        """Return what the change leaves of line segments, (S, 2, 3), in the coordinates of `before`."""
        if self.removed_surface is None or not len(segments):
            return SegmentPieces.create_uncut(len(segments))
        return self.removed_surface.clip_segments(segments)

    def clip_edges(self, edges: np.ndarray) -> tuple[SegmentPieces, np.ndarray]:
        """Like `clip_segments`, for segments that share their vertices with the shape.

        Args:
            edges: (S, 2) vertex indices of `before`.

        Returns:
            The pieces, and their ends, (P, 2), as vertex indices of `after`. An end that was cut or removed
            is the closest vertex of `after`, or -1 if none is within the tolerance of the removed surface.
        """
        segments = self.before.vertices[edges]
        pieces = self.clip_segments(segments)
        new_indices = self.compute_new_vertex_indices()
        ends = np.where(pieces.is_cut, -1, new_indices[edges[pieces.segments]])
        if self.removed_surface and (ends < 0).any():
            from scipy.spatial import KDTree

            points = np.dstack([1 - pieces.spans, pieces.spans]) @ segments[pieces.segments]
            rest_vertices = np.where(
                self.is_new_vertex[:, None], self.after.vertices, self.before.vertices[self.vertex_sources]
            )
            distances, closest_indices = KDTree(rest_vertices).query(points[ends < 0])
            ends[ends < 0] = np.where(distances <= self.removed_surface.tolerance, closest_indices, -1)
        return pieces, ends

    def transport_surface_points(self, points: np.ndarray) -> np.ndarray:
        """Return `points`, (N, 3), after those that lie on the surface of `before` have moved with it."""
        if not (self.is_moved_vertex.any() and self.is_kept_face.any()):
            return points
        mesh = Shape(self.before.vertices, self.before.faces[self.is_kept_face])
        return transport_points(mesh, self.current_positions, points, only_on_surface=True)

    def check_looks(self) -> None:
        """Raise `CannotPatchError` if the looks of `after` differ from the file's, which a patch reuses."""
        if not all(self._compare_looks()):
            raise CannotPatchError("its looks were changed")

    def _compare_looks(self) -> Iterator[bool]:
        """Yield, for each kind of look, whether `after` has the values that a patch would write."""
        source_shape = self.before
        edited_shape = self.after
        is_inherited = ~self.has_copied_looks
        donors = self.donors[is_inherited]
        # A copied part may append materials, and bring attributes that the file lacks.
        has_additions = not is_inherited.all()
        yield (
            edited_shape.materials[: len(source_shape.materials) if has_additions else None]
            == source_shape.materials
        )
        for key in _LOOK_FIELDS:
            if getattr(source_shape, key) is not None:
                yield getattr(edited_shape, key) is not None
            elif not has_additions:
                yield getattr(edited_shape, key) is None
        for copy in self.copies:
            if copy.part.keeps_looks:
                yield has_part_looks(edited_shape, copy.faces, copy.part.shape.keep_faces(copy.source_faces))
        yield np.array_equal(edited_shape.material_slots[is_inherited], source_shape.material_slots[donors])
        if source_shape.face_colors is not None and edited_shape.face_colors is not None:
            yield np.array_equal(edited_shape.face_colors[is_inherited], source_shape.face_colors[donors])
        if source_shape.colors is not None and edited_shape.colors is not None:
            colors = np.where(
                self.is_new_vertex[:, None],
                self._vertex_origins["color"],
                source_shape.colors[self.vertex_sources],
            )
            yield np.array_equal(edited_shape.colors, colors)
        if source_shape.uvs is not None and edited_shape.uvs is not None:
            is_original_surface = self.roles <= Role.FRAGMENT
            host_uvs = np.nan_to_num(source_shape.uvs[self.hosts[is_original_surface]])
            tolerance = _RELATIVE_UV_TOLERANCE * np.abs(host_uvs).max(axis=1, keepdims=True)
            expected_uvs = self.interpolate_corners(source_shape.uvs, is_original_surface)
            yield not (np.abs(edited_shape.uvs[is_original_surface] - expected_uvs) > tolerance).any()
        is_not_part = self.roles != Role.PART
        yield np.array_equal(
            edited_shape.object_names[is_not_part], source_shape.object_names[self.hosts[is_not_part]]
        )

    def check_precision(self, dtype: np.dtype) -> None:
        """Raise `CannotPatchError` if coordinates stored as `dtype` would now distort the shape."""
        stored_vertices = self.before.vertices[self.is_kept_vertex]
        was_imprecise = len(stored_vertices) and needs_float64(stored_vertices)
        if dtype.itemsize == 4 and needs_float64(self.after.vertices) and not was_imprecise:
            raise CannotPatchError("it is now too far from the origin for the file's float32")

    def interpolate_corners(self, values: np.ndarray, faces: np.ndarray) -> np.ndarray:
        """Interpolate per-corner values of `before` barycentrically at the corners of faces of `after`.

        Args:
            values: (F, 3, K) values at the corners of `before`.
            faces: A mask or the indices of N faces of `after`.

        Returns:
            (N, 3, K) float64 values.
        """
        origins = self.face_origins[faces]
        result = values[origins["host"]].astype(float)
        is_new_face = origins["role"] != Role.KEPT
        result[is_new_face] = origins["weights"][is_new_face].astype(float) @ result[is_new_face]
        return result

    def transport_directions(
        self, directions: np.ndarray, faces: np.ndarray, *, is_normal: bool
    ) -> np.ndarray:
        """Transform normals or tangents by the deformation of their faces.

        Args:
            directions: (N, 3, 3) vectors at the corners of `faces`, before the deformation.
            faces: A mask or the indices of N faces of `after`.
            is_normal: True for normals, and False for tangents.

        Returns:
            (N, 3, 3) vectors after the deformation.
        """
        if not self.is_moved_vertex.any():
            return directions
        rest_positions = self.interpolate_corners(self.before.vertices[self.before.faces], faces)
        deformed_corners = self.after.vertices[self.after.faces[faces]]
        is_unmoved = ~self.is_moved_vertex[self.before.faces[self.hosts[faces]]].any(axis=1)
        # Rounding in the interpolation would count as a deformation.
        rest_positions[is_unmoved] = deformed_corners[is_unmoved]
        return geometry.deform_directions(rest_positions, deformed_corners, directions, are_normals=is_normal)

    @functools.cached_property
    def generated_surface(self) -> tuple[np.ndarray, FaceAdjacency, np.ndarray]:
        """The face indices of caps and parts, their adjacency, and whether each shared edge is smooth."""
        faces = np.flatnonzero(self.roles > Role.FRAGMENT)
        adjacency = FaceAdjacency(self.after.vertices[self.after.faces[faces]])
        has_same_role = np.equal(*self.roles[faces][adjacency.faces])
        return faces, adjacency, geometry.find_smooth_pairs(adjacency) & has_same_role

    @functools.cached_property
    def _stored_normals(self) -> np.ndarray | None:
        return self.document.read_normals()

    @functools.cached_property
    def normals(self) -> np.ndarray:
        """The normals of `after`, shaped as in `Document.read_normals`. Caps and parts always have them."""
        stored_normals = self._stored_normals
        if not self.after.is_mesh:
            return self._compute_point_normals(
                np.zeros_like(self.current_positions) if stored_normals is None else stored_normals
            )
        normals = np.zeros((len(self.roles), 3, 3))
        if stored_normals is not None:
            is_original_surface = self.roles <= Role.FRAGMENT
            is_fragment = self.roles == Role.FRAGMENT
            normals[is_original_surface] = self.interpolate_corners(stored_normals, is_original_surface)
            is_interpolated = is_fragment[:, None] & (self.face_origins["weights"].max(axis=2) < 1)
            normals[is_interpolated] = normalize_vectors(normals[is_interpolated])
            normals[is_original_surface] = self.transport_directions(
                normals[is_original_surface], is_original_surface, is_normal=True
            )
        if (self.roles > Role.FRAGMENT).any():
            faces, adjacency, is_smooth = self.generated_surface
            normals[faces] = geometry.compute_smooth_normals(adjacency, is_smooth)
        for copy in self.copies:
            face_normals = compute_face_normals(self.after.vertices[self.after.faces[copy.faces]])
            normals[copy.faces] = normalize_vectors(face_normals)[:, None]
            if copy.part.normals is not None:
                source_normals = copy.part.normals[copy.source_faces]
                copied_normals = copy.transport_directions(self.after, source_normals, is_normal=True)
                normals[copy.faces] = np.where(
                    copied_normals.any(axis=2, keepdims=True), copied_normals, normals[copy.faces]
                )
        return normals

    def _compute_point_normals(self, stored_normals: np.ndarray) -> np.ndarray:
        normals = stored_normals[self.vertex_sources].astype(float)
        is_old_vertex = ~self.is_new_vertex
        points = self.after.vertices
        if self.is_moved_vertex.any() and stored_normals.any():
            rest_positions = self.before.vertices[self.vertex_sources[is_old_vertex]]
            normals[is_old_vertex] = geometry.deform_point_normals(
                rest_positions, points[is_old_vertex], np.nan_to_num(normals[is_old_vertex])
            )
        if self.is_new_vertex.any() and stored_normals.any():
            normals[self.is_new_vertex] = geometry.estimate_point_normals(points[self.is_new_vertex])
        return normals

    @functools.cached_property
    def is_intact_polygon(self) -> np.ndarray:
        """For each polygon of the file, whether all its triangles are kept."""
        mesh = self.document.triangulation
        if mesh is None:
            return self.is_kept_face
        return np.bincount(mesh.polygons, ~self.is_kept_face, len(mesh.sizes)) == 0

    @functools.cached_property
    def polygons(self) -> Polygons:
        """The faces of `after` in order, with the triangles of each intact polygon joined again."""
        is_triangle = ~self.is_copied
        groups = [copy.polygons for copy in self.copies]
        triangle_corners = np.arange(3 * len(self.roles)).reshape(-1, 3)
        mesh = self.document.triangulation
        if mesh is not None and (mesh.sizes != 3).any():
            # Map each corner of the file's intact polygons to a triangle corner of `after`.
            is_intact = (self.roles == Role.KEPT) & self.is_intact_polygon[mesh.polygons[self.hosts]]
            corner_map = np.full(len(mesh.indices), -1)
            corner_map[mesh.corners[self.hosts[is_intact]]] = triangle_corners[is_intact]
            is_mapped = corner_map >= 0
            intact_sizes = np.unique(mesh.corner_polygons[is_mapped], return_counts=True)[1]
            groups.append(Polygons(corner_map[is_mapped], intact_sizes))
            is_triangle &= ~is_intact
        if not groups:
            return Polygons.from_triangle_count(len(self.roles))

        # Append the other faces as triangles, and restore the face order.
        groups.append(Polygons(triangle_corners[is_triangle].ravel(), np.full(is_triangle.sum(), 3)))
        corners, sizes = map(np.concatenate, zip(*groups, strict=True))
        order = np.argsort(Polygons(corners, sizes).first_triangles)
        starts = np.cumsum(sizes) - sizes
        return Polygons(corners[concatenate_ranges(starts[order], sizes[order])], sizes[order])

    def to_portable_shape(self) -> PortableShape:
        """Return `after` with the file's polygons, normals and copyright notice, for conversion."""
        has_copied_normals = any(copy.part.normals is not None for copy in self.copies)
        normals = self.normals if self._stored_normals is not None or has_copied_normals else None
        return PortableShape(self.after, self.polygons, normals, self.document.get_copyright())
