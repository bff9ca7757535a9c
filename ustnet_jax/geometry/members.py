"""A mesh's members, such as a leg or a cushion, and the material and UVs that new faces take from them."""

import functools

import numpy as np
from scipy.spatial import KDTree

from ustnet_jax.geometry.normals import find_inward_faces
from ustnet_jax.geometry.shape import Material, Shape
from ustnet_jax.geometry.texels import Texture, find_median_row
from ustnet_jax.geometry.unwrapping import unwrap_triangles
from ustnet_jax.geometry.welding import FaceAdjacency, find_unique_rows, sum_by_label

_MAX_COLOR_DIFFERENCE = 0.2  # Between adjacent faces of one member, in any channel from 0 to 1.
_MIN_DONOR_AREA_FRACTION = 0.05  # Of the part's area.
# The costs of a donor member, in the unit of a thickness mismatch, which is the logarithm of a ratio.
_DETACHED_COST = 0.35
_COST_PER_DIAGONAL = 1.5
_UNSUITABLE_COST = 3.0
# In an ambiguous case the frame is the better donor, so the mismatch of a thinner member counts less.
_THINNER_MEMBER_WEIGHT = 0.6


class Members:
    """The connected components of a mesh that have one object, one material and one flat colour."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._adjacency = FaceAdjacency(shape.vertices[shape.faces])
        self._slots = shape.material_slots
        self._materials = (*shape.materials, Material())  # NO_MATERIAL, -1, indexes the default.
        uvs = np.zeros((len(shape.faces), 3, 2)) if shape.uvs is None else shape.uvs
        self._uvs = np.nan_to_num(uvs, posinf=0, neginf=0)
        self._get_texture = functools.cache(self._build_texture)
        self._colors = self._compute_flat_colors()
        pairs = self._adjacency.faces
        is_same_member = np.equal(*self._slots[pairs])
        is_same_member &= np.abs(np.subtract(*self._colors[pairs])).max(axis=1) < _MAX_COLOR_DIFFERENCE
        if shape.face_objects is not None:
            is_same_member &= np.equal(*shape.face_objects[pairs])
        self._labels = self._adjacency.label_components(is_same_member)

    def _build_texture(self, slot: int) -> Texture:
        has_material = self._slots == slot
        return Texture(self._materials[slot], self._adjacency.corners[has_material], self._uvs[has_material])

    def _compute_flat_colors(self) -> np.ndarray:
        """Return each face's RGB, (F, 3): the product of its vertex, face and palette colours."""
        shape = self._shape
        colors = np.ones((len(self._slots), 3))
        if shape.colors is not None:
            colors *= shape.colors[shape.faces, :3].mean(axis=1) / 255
        if shape.face_colors is not None:
            colors *= shape.face_colors[:, :3] / 255
        if shape.uvs is not None:
            for slot in np.unique(self._slots):
                texture = self._get_texture(slot)
                if texture.is_palette:
                    has_material = self._slots == slot
                    colors[has_material] *= texture.sample_colors(self._uvs[has_material].mean(axis=1))
        return colors

    def select_donor_face(self, part: FaceAdjacency, hosts: np.ndarray, is_eligible: np.ndarray) -> int:
        """Select the face whose appearance a new part copies.

        The donor member is the one closest to the part in thickness, with a preference for those that the
        part joins. So a rod copies the frame and a bolster the cushion, whichever it is attached to.

        Args:
            part: The part's triangles.
            hosts: The indices of the mesh's faces that the part joins.
            is_eligible: A mask, (F,). The donor member must have at least one of these faces.

        Returns:
            The index of a face that has the donor member's median colour.
        """
        labels = self._labels
        is_joined = np.isin(np.arange(labels.max() + 1), labels[hosts])
        costs = self._compute_donor_costs(part, is_joined)
        member = np.argmin(np.where(np.bincount(labels, is_eligible) > 0, costs, np.inf))
        candidates = np.unique(hosts) if is_joined[member] else np.arange(len(labels))
        faces = candidates[labels[candidates] == member]
        return int(faces[find_median_row(self._colors[faces], self._adjacency.areas[faces])])

    def _compute_donor_costs(self, part: FaceAdjacency, is_joined: np.ndarray) -> np.ndarray:
        """Return each member's cost as the donor for `part`. `is_joined` masks the members that it joins."""
        labels = self._labels
        corners = self._adjacency.corners
        vertex_distances = KDTree(part.corners.reshape(-1, 3)).query(self._shape.vertices)[0]
        distances = np.full(len(is_joined), np.inf)
        np.minimum.at(distances, labels, vertex_distances[self._shape.faces].min(axis=1))
        distances /= np.linalg.norm(np.ptp(corners, axis=(0, 1)))

        # Exclude glass and cane (not opaque), collision boxes (no material), and buttons and screws (small).
        member_slots = self._slots[np.unique(labels, return_index=True)[1]]
        is_transparent = [material.alpha_mode != "OPAQUE" for material in self._shape.materials]
        is_unsuitable = np.array([*is_transparent, True])[member_slots] & ~is_joined
        member_areas = np.bincount(labels, self._adjacency.areas)
        is_unsuitable |= member_areas < _MIN_DONOR_AREA_FRACTION * part.areas.sum()

        part_log_thickness = _compute_log_thickness(part.corners, np.zeros(len(part.areas), int))
        log_ratios = _compute_log_thickness(corners, labels) - part_log_thickness
        thickness_costs = np.maximum(log_ratios, -_THINNER_MEMBER_WEIGHT * log_ratios)
        distance_costs = np.where(is_joined, 0, _DETACHED_COST + _COST_PER_DIAGONAL * distances)
        return thickness_costs + (distance_costs + np.where(is_unsuitable, _UNSUITABLE_COST, 0))

    def generate_uvs(self, corners: np.ndarray, donors: np.ndarray) -> np.ndarray:
        """Unwrap new triangles into the texture region of their donor's member, at its texel density.

        Args:
            corners: The new triangles, (N, 3, 3).
            donors: The index of each one's donor face, (N,).

        Returns:
            (N, 3, 2) UVs.
        """
        uvs = np.empty((len(corners), 3, 2))
        for member in np.unique(self._labels[donors]):
            is_in_member = self._labels == member
            is_recipient = self._labels[donors] == member
            texture = self._get_texture(self._slots[is_in_member][0])
            window = texture.find_window(self._adjacency.corners[is_in_member], self._uvs[is_in_member])
            uvs[is_recipient] = unwrap_triangles(corners[is_recipient], window)
        return uvs


def _compute_log_thickness(corners: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the logarithm of each label's area over its total mean curvature.

    That ratio is a rod's radius, or a sixth of a slab's width. Unlike a volume, it needs no closed surface.
    The curvature is signed, so wrinkles and tufts cancel.

    Args:
        corners: Triangles, (F, 3, 3).
        labels: Each triangle's member, (F,).
    """
    # Some files have each face twice.
    welded_faces = find_unique_rows(corners.reshape(-1, 3))[1].reshape(-1, 3)
    unique_faces = find_unique_rows(np.c_[np.sort(welded_faces, axis=1), labels])[0]
    adjacency = FaceAdjacency(corners[unique_faces])
    labels = labels[unique_faces]

    # The dihedral angle of each pair of faces, positive where the edge is convex.
    outward_normals = adjacency.normals * np.where(find_inward_faces(adjacency), -1, 1)[:, None]
    center_differences = np.subtract(*adjacency.corners.mean(axis=1)[adjacency.faces])
    normal_differences = np.subtract(*outward_normals[adjacency.faces])
    signs = np.sign(np.einsum("hc,hc->h", center_differences, normal_differences))
    dihedral_angles = signs * np.arccos(adjacency.cosines.clip(-1, 1))

    # The angle at each half-edge. One on a member's boundary counts as a right angle, like an edge of a box.
    is_interior = np.equal(*labels[adjacency.faces])
    interior_angles = np.zeros(3 * len(labels))
    interior_angles[adjacency.edges[:, is_interior]] = dihedral_angles[is_interior]
    boundary_angles = np.full(3 * len(labels), np.pi / 2)
    boundary_angles[adjacency.edges[:, is_interior]] = 0

    half_lengths = np.linalg.norm(np.roll(adjacency.corners, -1, axis=1) - adjacency.corners, axis=2) / 2
    face_curvatures = np.column_stack(
        [(half_lengths * angles.reshape(-1, 3)).sum(axis=1) for angles in (interior_angles, boundary_angles)]
    )
    curvatures = np.abs(sum_by_label(labels, face_curvatures)).sum(axis=1)
    tiny = np.finfo(float).tiny
    return np.log(np.bincount(labels, adjacency.areas) + tiny) - np.log(curvatures + tiny)
