"""The nodes that a glTF scene shows, and the transforms from their stored vertices to world coordinates."""

import collections
import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ustnet_jax.errors import UserError
from ustnet_jax.formats.gltf import spec
from ustnet_jax.formats.gltf.container import Container
from ustnet_jax.formats.gltf.spec import Json

Columns = Mapping[str, np.ndarray]

MAX_PRIMITIVES = 1_000_000


class GpuInstance(NamedTuple):
    """One row of the `EXT_mesh_gpu_instancing` attributes of a node of the file."""

    node: int
    row: int


class Level(NamedTuple):
    """One lower level of `MSFT_lod`: the nodes that it shows, and those of the scene that it replaces."""

    nodes: list[int]
    replaced_nodes: list[int]


class Scene:
    """The default scene. Node lists are in depth-first order.

    Attributes:
        nodes: The file's nodes, followed by one for each GPU instance, as a child of its instanced node.
        gpu_instances: The source of each of those further nodes.
        parents: The parent of each node of the scene or of a lower level, or None for a root.
        transforms: The world matrix of each of these nodes.
        visible: The nodes whose meshes are shown at the finest level of detail.
        levels: The lower levels of detail.
    """

    def __init__(self, container: Container) -> None:
        gltf = container.json
        self._container = container
        self.nodes: list[Json] = list(gltf.get("nodes", []))
        self.gpu_instances: dict[int, GpuInstance] = {}
        self.parents: dict[int, int | None] = {}
        self.transforms: dict[int, np.ndarray] = {}
        if gltf.get("scenes"):
            roots = gltf["scenes"][gltf.get("scene", 0)].get("nodes", [])
        else:
            children = {child for node in self.nodes for child in node.get("children", ())}
            roots = [index for index in range(len(self.nodes)) if index not in children]
        self._level_roots = {
            root for index in range(len(self.nodes)) for root in self._get_level_roots(index)
        }
        visible_nodes = self._traverse_subtrees(
            [root for root in roots if root not in self._level_roots], None
        )
        self.visible = self._expand_instances(visible_nodes)

        replaced_nodes = collections.defaultdict(list)
        for index in self.visible if self._level_roots else ():
            for ancestor in self.iterate_ancestors(index):
                replaced_nodes[ancestor].append(index)
        self.levels: list[Level] = []
        for index in visible_nodes:
            for root in self._get_level_roots(index):
                if root not in self.transforms:
                    nodes = self._expand_instances(self._traverse_subtrees([root], self.parents[index]))
                    self.levels.append(Level(nodes, replaced_nodes[index]))

    def iterate_ancestors(self, index: int | None) -> Iterator[int]:
        """Yield the node `index`, then its parent, and so on."""
        while index is not None:
            yield index
            index = self.parents[index]

    def _get_level_roots(self, index: int) -> list[int]:
        ids = self.nodes[index].get("extensions", {}).get(spec.LOD, {}).get("ids", ())
        return [root for root in ids if root != index]

    def _traverse_subtrees(self, roots: list[int], root_parent: int | None) -> list[int]:
        """Record the parents and transforms of these subtrees, and return their nodes that are shown."""
        shown_nodes = []
        stack = [(root, root_parent, True) for root in reversed(roots)]
        while stack:
            index, parent, is_shown = stack.pop()
            if index in self.transforms:
                raise UserError(
                    f"node {index} occurs twice in the scene, which must be a tree; export it again"
                )
            node = self.nodes[index]
            matrix = (np.eye(4) if parent is None else self.transforms[parent]) @ _compute_local_transform(
                node
            )
            self.transforms[index] = matrix
            self.parents[index] = parent
            is_shown = is_shown and node.get("extensions", {}).get("KHR_node_visibility", {}).get(
                "visible", True
            )
            # Core glTF hides a node by scaling it to nothing, which does not affect a skinned mesh.
            if is_shown and ("skin" in node or matrix[:3, :3].any()):
                shown_nodes.append(index)
            children = [child for child in node.get("children", []) if child not in self._level_roots]
            stack += [(child, index, is_shown) for child in reversed(children)]
        return shown_nodes

    def _expand_instances(self, indices: list[int]) -> list[int]:
        """Replace each instanced node among `indices` by new nodes for its instances."""
        expanded_indices = []
        for index in indices:
            node = self.nodes[index]
            attributes = node.get("extensions", {}).get(spec.INSTANCING, {}).get("attributes")
            if not attributes or "mesh" not in node:
                expanded_indices.append(index)
                continue
            count = self._container.json["accessors"][next(iter(attributes.values()))]["count"]
            if len(self.gpu_instances) + count > MAX_PRIMITIVES:
                raise UserError(f"the scene has more than the limit of {MAX_PRIMITIVES:,} parts; join them")
            transforms = {
                key: self._container.read_accessor(attributes[key.upper()]).astype(float)
                for key in ("translation", "rotation", "scale")
                if key.upper() in attributes
            }
            if "rotation" in transforms:  # Quantised quaternions are not of unit length, as a node's must be.
                transforms["rotation"] /= np.linalg.norm(transforms["rotation"], axis=1, keepdims=True)
            first = len(self.nodes)
            for row in range(count):
                transform = {key: values[row].tolist() for key, values in transforms.items()}
                self.nodes.append(spec.copy_fields(node, "name", "mesh", "skin", "weights") | transform)
                self.gpu_instances[first + row] = GpuInstance(index, row)
            expanded_indices += self._traverse_subtrees(list(range(first, len(self.nodes))), index)
        return expanded_indices


def _compute_local_transform(node: Json) -> np.ndarray:
    """Return the node's (4, 4) matrix relative to its parent, from "matrix" or from its TRS fields."""
    if "matrix" in node:
        return np.array(node["matrix"], float).reshape(4, 4).T
    matrix = np.eye(4)
    if "rotation" in node:
        x, y, z, w = np.array(node["rotation"], float) / np.linalg.norm(node["rotation"])
        cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
        matrix[:3, :3] += 2 * w * cross + 2 * cross @ cross
    matrix[:3, :3] *= node.get("scale", 1)
    matrix[:3, 3] = node.get("translation", 0)
    return matrix


def is_rigging_column(column: str) -> bool:
    """Return whether the column affects vertex positions: positions, morph offsets, joints or weights."""
    return column.endswith("POSITION") or column.startswith(("JOINTS_", "WEIGHTS_"))


class Pose:
    """The map from a node's stored vertices to the world: its morph weights, then its skin or its transform.

    The `columns` argument of each method holds the (V, width) columns for which `is_rigging_column` is true.

    Attributes:
        is_mirrored: Whether the node's transform has a negative determinant, which reverses the winding.
    """

    def __init__(self, container: Container, scene: Scene, node: int) -> None:
        self._container = container
        self._scene = scene
        self._node = scene.nodes[node]
        self._matrix = scene.transforms[node]
        self.is_mirrored = bool(np.linalg.det(self._matrix[:3, :3]) < 0)
        weights = self._node.get("weights", container.json["meshes"][self._node["mesh"]].get("weights", ()))
        self._morph_weights = {
            spec.format_target_column(target_index, "POSITION"): float(weight)
            for target_index, weight in enumerate(weights)
            if weight
        }

    def depends_on(self, column: str) -> bool:
        """Return whether `column` affects the vertex positions in this pose."""
        is_skin_column = "skin" in self._node and column.startswith(("JOINTS_", "WEIGHTS_"))
        return column == "POSITION" or column in self._morph_weights or is_skin_column

    @functools.cached_property
    def _joint_matrices(self) -> np.ndarray:
        """The skinning matrix of each joint, (J, 4, 4)."""
        skin = self._container.json["skins"][self._node["skin"]]
        matrices = np.array([self._scene.transforms[joint] for joint in skin["joints"]])
        if "inverseBindMatrices" not in skin:
            return matrices
        inverse_binds = self._container.read_accessor(skin["inverseBindMatrices"]).reshape(-1, 4, 4)
        return matrices @ inverse_binds[: len(matrices)].transpose(0, 2, 1)

    def compute_matrices(self, columns: Columns) -> np.ndarray:
        """Return the world matrices: (V, 4, 4) by linear blend skinning, or the node's own as (1, 4, 4).

        A skin ignores the transform of its own node.
        """
        if "skin" not in self._node or "JOINTS_0" not in columns:
            return self._matrix[None]
        skin_matrices = np.zeros((len(columns["JOINTS_0"]), 4, 4))
        for name in (name for name in columns if name.startswith("JOINTS_")):
            weights = columns[name.replace("JOINTS", "WEIGHTS")]
            for joint, weight in zip(columns[name].T.astype(np.int64), weights.T, strict=True):
                if weight.any():
                    skin_matrices += weight[:, None, None] * self._joint_matrices[joint]
        return skin_matrices / skin_matrices[:, 3:, 3:]

    def _compute_morph_offsets(self, columns: Columns) -> list[np.ndarray]:
        return [
            weight * columns[name].astype(float)
            for name, weight in self._morph_weights.items()
            if name in columns
        ]

    def to_world(self, columns: Columns) -> np.ndarray:
        """Return the (V, 3) world positions of the vertices."""
        points = sum(self._compute_morph_offsets(columns), columns["POSITION"].astype(float).reshape(-1, 3))
        matrices = self.compute_matrices(columns)
        if len(matrices) == 1 and (matrices[0] == np.eye(4)).all():
            return points
        return transform_vectors(matrices[:, :3, :3], points) + matrices[:, :3, 3]

    def to_stored(self, points: np.ndarray, columns: Columns) -> np.ndarray:
        """Invert `to_world` for `points`, (V, 3). Raises `LinAlgError` if the transform is singular."""
        matrices = self.compute_matrices(columns)
        morphed_points = transform_vectors(np.linalg.inv(matrices[:, :3, :3]), points - matrices[:, :3, 3])
        return morphed_points - sum(self._compute_morph_offsets(columns))

    def normals_to_world(self, normals: np.ndarray, columns: Columns) -> np.ndarray:
        """Transform stored (V, 3) normals to the world by the inverse transpose, without normalising them."""
        return transform_vectors(
            np.linalg.pinv(self.compute_matrices(columns)[:, :3, :3]).swapaxes(1, 2), normals
        )

    def normals_to_stored(self, normals: np.ndarray, columns: Columns) -> np.ndarray:
        """Invert `normals_to_world`."""
        return transform_vectors(self.compute_matrices(columns)[:, :3, :3].swapaxes(1, 2), normals)


def transform_vectors(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Multiply `vectors`, (V, 3), by one matrix, (1, 3, 3), or by one each, (V, 3, 3)."""
    return vectors @ matrices[0].T if len(matrices) == 1 else np.einsum("vij,vj->vi", matrices, vectors)
