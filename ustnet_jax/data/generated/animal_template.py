"""The mesh that all species share: a tube from tail to nose, with legs, ears and horns attached.

The coarse cage has a joint at the centre of every ring. It is posed first, then subdivided.
"""

import dataclasses
import functools

import numpy as np

from ustnet_jax.data.generated.animal_species import SPECIES, TRUNK_SECTIONS, Species
from ustnet_jax.geometry.sweeps import connect_rings, sweep_section, triangulate_quads

RING_SIZE = 12  # counted from the underside towards +x
ROOT_SECTION = TRUNK_SECTIONS.index("belly")


@dataclasses.dataclass(frozen=True)
class AnimalTemplate:
    """One species' rigged cage, and the matrix that subdivides it."""

    cage: np.ndarray  # (C, 3) at rest, with a centred box of diagonal 1
    joint_names: tuple[str, ...]  # from TRUNK_SECTIONS, or such as "left_hind_leg_2"
    joints: np.ndarray  # (J, 3)
    parents: np.ndarray  # (J,) joint indices
    weights: np.ndarray  # (C, J) skinning weights
    subdivision: np.ndarray  # (V, C), from the cage's vertices to the mesh's
    faces: np.ndarray  # (F, 3)


@dataclasses.dataclass
class _CageBuilder:
    """A polygon mesh and its skeleton, under construction. Each vertex belongs to one joint."""

    vertices: list[np.ndarray] = dataclasses.field(default_factory=list)
    vertex_joints: list[str] = dataclasses.field(default_factory=list)
    joints: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    parents: dict[str, str] = dataclasses.field(default_factory=dict)
    polygons: list[list[int]] = dataclasses.field(default_factory=list)

    def add_ring(self, joint: str, parent: str, points: np.ndarray) -> np.ndarray:
        """Add (N, 3) `points`, and `joint` at their centroid. Return their (N,) vertex indices."""
        self.joints[joint] = points.mean(axis=0)
        self.parents[joint] = parent
        self.vertices.extend(points)
        self.vertex_joints += [joint] * len(points)
        return np.arange(len(self.vertices) - len(points), len(self.vertices))

    def add_limb(self, name: str, patch: np.ndarray, path: np.ndarray, radii: np.ndarray) -> None:
        """Replace a square patch of the trunk, given as a grid of vertex indices, by a tube along `path`."""
        patch_vertices = set(patch.flat)
        self.polygons = [polygon for polygon in self.polygons if not patch_vertices.issuperset(polygon)]
        grid = np.moveaxis(np.indices(patch.shape), 0, -1)
        boundary = np.concatenate([np.rot90(grid, quarter_turns)[0, :-1] for quarter_turns in range(4)])
        section = (boundary - boundary.mean(axis=0))[:, ::-1]
        section /= np.linalg.norm(section, axis=1, keepdims=True)
        patch_points = np.take(self.vertices, patch, axis=0)
        rings = [patch[tuple(boundary.T)]]
        parent = self.vertex_joints[patch[-2, 0]]
        side = (patch_points[:, -1] - patch_points[:, 0]).sum(axis=0)
        for ring_index, points in enumerate(sweep_section(path, radii, section, side)):
            rings.append(self.add_ring(f"{name}_{ring_index}", parent, points))
            parent = f"{name}_{ring_index}"
        self.polygons += [*connect_rings(np.array(rings)).reshape(-1, 4).tolist(), rings[-1].tolist()]


@functools.cache
def build_template(species: str) -> AnimalTemplate:
    """Build the rest pose of `species`, a key of `SPECIES`. The result is cached, so do not modify it."""
    cage = _CageBuilder()
    trunk = _add_trunk(cage, SPECIES[species])
    _add_limbs(cage, SPECIES[species], trunk)
    names = tuple(cage.joints)
    parents = np.array([names.index(cage.parents[name]) for name in names])
    vertex_joints = np.array([names.index(name) for name in cage.vertex_joints])
    # A ring is bound equally to its joint and to the parent, so it bisects the bend.
    one_hot = np.eye(len(names))
    weights = (one_hot[vertex_joints] + one_hot[parents[vertex_joints]]) / 2
    box_min = np.min(cage.vertices, axis=0)
    box_max = np.max(cage.vertices, axis=0)
    center = (box_min + box_max) / 2
    diagonal = np.linalg.norm(box_max - box_min)
    vertices = (np.array(cage.vertices) - center) / diagonal
    joints = (np.array(list(cage.joints.values())) - center) / diagonal
    subdivision, faces = _subdivide_cage(cage.polygons, len(vertices))
    return AnimalTemplate(vertices, names, joints, parents, weights, subdivision, faces)


def _add_trunk(cage: _CageBuilder, species: Species) -> np.ndarray:
    """Add the tube from tail to nose, and return its (sections, RING_SIZE) vertex indices."""
    angles = np.linspace(0, 2 * np.pi, RING_SIZE, endpoint=False)[:, None]
    trunk = np.empty((len(TRUNK_SECTIONS), RING_SIZE), int)
    # Rings are added outwards from the root, so that each joint follows its parent.
    for section in sorted(range(len(TRUNK_SECTIONS)), key=lambda section: abs(section - ROOT_SECTION)):
        upper_z, upper_y, lower_z, lower_y, half_width = species.profile[section]
        upper_point, lower_point = np.array([[0, upper_y, upper_z], [0, lower_y, lower_z]])
        points = (
            lower_point
            + (upper_point - lower_point) * (1 - np.cos(angles)) / 2
            + np.sin(angles) * [half_width, 0, 0]
        )
        parent = TRUNK_SECTIONS[section + np.sign(ROOT_SECTION - section)]
        trunk[section] = cage.add_ring(TRUNK_SECTIONS[section], parent, points)
    cage.polygons += [
        *connect_rings(trunk).reshape(-1, 4).tolist(),
        trunk[0, ::-1].tolist(),
        trunk[-1].tolist(),
    ]
    return trunk


def _add_limbs(cage: _CageBuilder, species: Species, trunk: np.ndarray) -> None:
    for side, sign in (("left", 1), ("right", -1)):
        for limb, first_section, side_indices in (
            ("hind_leg", "haunch", [1, 2, 3]),
            ("front_leg", "girth", [1, 2, 3]),
            ("ear", "nape", [4, 5]),
            ("horn", "poll", [4, 5]),
        ):
            measurements = np.array(getattr(species, limb), float)
            patch = trunk[TRUNK_SECTIONS.index(first_section) :][
                : len(side_indices), sign * np.array(side_indices[::sign])
            ]
            if limb.endswith("leg"):
                path = np.insert(measurements[:, [1, 0]], 0, sign * species.stance, axis=1)
            else:
                path = np.take(cage.vertices, patch.ravel(), axis=0).mean(axis=0) + measurements[:, :3] * [
                    sign,
                    1,
                    1,
                ]
            cage.add_limb(f"{side}_{limb}", patch, path, measurements[:, -2:])


def _subdivide_cage(polygons: list[list[int]], cage_vertex_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Split each polygon into quadrilaterals about its centre and smooth them, much as Catmull-Clark does.

    Returns the matrix that takes the cage's vertices to the new ones, and the new triangles.
    """
    vertex_indices: dict[frozenset[int], int] = {}  # a new vertex starts as the mean of these cage vertices
    quads = []
    for polygon in polygons:
        for previous_corner, corner, next_corner in zip(
            np.roll(polygon, 1), polygon, np.roll(polygon, -1), strict=True
        ):
            groups = [corner], [corner, next_corner], polygon, [previous_corner, corner]
            quads.append(
                [vertex_indices.setdefault(frozenset(group), len(vertex_indices)) for group in groups]
            )
    split_matrix = np.zeros((len(vertex_indices), cage_vertex_count))
    for group, vertex in vertex_indices.items():
        split_matrix[vertex, list(group)] = 1 / len(group)
    smoothed_matrix = np.zeros_like(split_matrix)
    for quad in quads:
        smoothed_matrix[quad] += split_matrix[quad].sum(axis=0)
    return smoothed_matrix / smoothed_matrix.sum(axis=1, keepdims=True), triangulate_quads(np.array(quads))
