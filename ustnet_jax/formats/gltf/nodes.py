"""Changes to a glTF file's node tree, and to the animation channels that target its nodes and meshes."""

import collections
import copy
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ustnet_jax.formats.gltf import spec
from ustnet_jax.formats.gltf.builder import Builder
from ustnet_jax.formats.gltf.container import Container
from ustnet_jax.formats.gltf.scene import Scene
from ustnet_jax.formats.gltf.spec import Json, copy_fields

_TRANSFORM_KEYS = ("matrix", "translation", "rotation", "scale")
_TRANSFORM_ATTRIBUTES = ("TRANSLATION", "ROTATION", "SCALE")
_POINTER = "KHR_animation_pointer"
_VISIBILITY = "KHR_node_visibility"
# Any other extension may hold node indices.
_EXTENSION_WITHOUT_NODE_INDICES = re.compile(
    r"\w+?_(materials|texture|lights|node)_\w+|KHR_xmp\w*|\w+_compression|KHR_mesh_quantization"
)


class PartObject(NamedTuple):
    """One object of an added part: its name, its mesh's primitives, and further fields of its node."""

    name: str
    primitives: list[Json]
    node_fields: Json | None = None


class NodeEditor:
    """Edits the nodes of `builder.gltf`. Node indices are those of `scene`, which include GPU instances."""

    def __init__(self, container: Container, scene: Scene, builder: Builder) -> None:
        self._container = container
        self._scene = scene
        self._builder = builder
        self._gltf = builder.gltf
        self._mesh_user_counts = collections.Counter(node.get("mesh") for node in self._gltf["nodes"])
        self._emptied_nodes: set[int] = set()
        self._instance_nodes: dict[int, int] = {}
        self._detached_rows: dict[int, set[int]] = collections.defaultdict(set)

    def replace_primitives(self, scene_index: int, primitives: dict[int, Json | None]) -> None:
        """Replace a node's primitives by slot, or delete those given as None. Other users keep the mesh."""
        mesh_index = self._scene.nodes[scene_index]["mesh"]
        mesh = self._gltf["meshes"][mesh_index]
        remaining_primitives = [
            new_primitive
            for primitive_index, old_primitive in enumerate(mesh["primitives"])
            if (new_primitive := primitives.get(primitive_index, old_primitive))
        ]
        gpu_instance = self._scene.gpu_instances.get(scene_index)
        if gpu_instance and not remaining_primitives and scene_index not in self._instance_nodes:
            self._detached_rows[gpu_instance.node].add(gpu_instance.row)
            return
        index = self._get_file_index(scene_index)
        self._mesh_user_counts[mesh_index] -= 1
        if not remaining_primitives:
            self._remove_mesh(index)
        elif self._mesh_user_counts[mesh_index]:
            copy_index = self._builder.add_entry(
                "meshes", copy.deepcopy(mesh | {"primitives": remaining_primitives})
            )
            self._gltf["nodes"][index]["mesh"] = copy_index
            self._copy_channels("meshes", mesh_index, copy_index, "weights")
        else:
            mesh["primitives"] = remaining_primitives

    def add_part(
        self, scene_index: int, objects: Sequence[PartObject], group_name: str | None = None
    ) -> None:
        """Add a node for each of `objects`, which moves and morphs with the node `scene_index`.

        The nodes get a common parent called `group_name`, unless all their own names start with that.
        """
        host_index = self._get_file_index(scene_index)
        indices = [self._add_mesh_node(host_index, part_object) for part_object in objects]
        if group_name and not all(part_object.name.startswith(group_name) for part_object in objects):
            indices = [self._builder.add_entry("nodes", {"name": group_name, "children": indices})]
        for index in indices:
            self._link_node(host_index, index)

    def _add_mesh_node(self, host_index: int, part_object: PartObject) -> int:
        host = self._gltf["nodes"][host_index]
        mesh = {"name": part_object.name, "primitives": part_object.primitives}
        node: Json = {"name": part_object.name, "mesh": self._builder.add_entry("meshes", mesh)}
        node |= copy_fields(host, "skin") | (part_object.node_fields or {})
        index = self._builder.add_entry("nodes", node)
        if "targets" in part_object.primitives[0]:
            # Exporters keep the targets' names in `extras`.
            mesh |= copy_fields(self._gltf["meshes"][host["mesh"]], "weights", "extras")
            node |= copy_fields(host, "weights")
            self._copy_channels("nodes", host_index, index, "weights")
            self._copy_channels("meshes", host["mesh"], node["mesh"], "weights")
        return index

    def _link_node(self, host_index: int, index: int) -> None:
        """Insert the node `index` into the tree, where it has the transform of the node `host_index`."""
        host = self._gltf["nodes"][host_index]
        node = self._gltf["nodes"][index]
        sibling_lists = [entry.get("children", []) for entry in self._gltf["nodes"]]
        sibling_lists += [scene.get("nodes", []) for scene in self._gltf.get("scenes", ())]
        sibling_lists = [siblings for siblings in sibling_lists if host_index in siblings]
        # A skinned mesh ignores its parent's transform, so it is a sibling, unless its host has levels.
        if "skin" not in host or not sibling_lists or spec.LOD in host.get("extensions", ()):
            host.setdefault("children", []).append(index)
            return
        node |= copy_fields(host, *_TRANSFORM_KEYS)
        if visibility := copy_fields(host.get("extensions", {}), _VISIBILITY):
            node["extensions"] = visibility
            self._copy_channels("nodes", host_index, index, f"extensions/{_VISIBILITY}")
        for siblings in sibling_lists:
            siblings.append(index)

    def remove_detached_instances(self) -> None:
        """Delete the edited GPU instances from their nodes' attributes. Call it after all other changes."""
        for index, rows in self._detached_rows.items():
            node = self._gltf["nodes"][index]
            attributes = node["extensions"][spec.INSTANCING]["attributes"]
            count = self._gltf["accessors"][next(iter(attributes.values()))]["count"]
            remaining_rows = np.setdiff1d(np.arange(count), list(rows))
            if len(remaining_rows):
                attributes |= self._select_instance_rows(attributes, remaining_rows)
            else:
                self._remove_mesh(index)

    def delete_emptied_nodes(self) -> None:
        """Delete the unused nodes that the edit has left without content, so that their names are free.

        This renumbers the nodes, so call it last.
        """
        gltf = self._gltf
        if not all(map(_EXTENSION_WITHOUT_NODE_INDICES.fullmatch, gltf.get("extensionsUsed", ()))):
            return
        skins = gltf.get("skins", ())
        targets = [channel["target"] for entry in gltf.get("animations", ()) for channel in entry["channels"]]
        references: list[tuple[Any, str | int]] = [(target, "node") for target in targets if "node" in target]
        references += [(skin, "skeleton") for skin in skins if "skeleton" in skin]
        references += [(skin["joints"], row) for skin in skins for row in range(len(skin["joints"]))]
        used_indices = {container[key] for container, key in references}

        deleted_indices: set[int] = set()
        for emptied_node in self._emptied_nodes:
            for index in self._scene.iterate_ancestors(emptied_node):
                node = gltf["nodes"][index]
                has_content = node.keys() & {"mesh", "camera", "extensions"}
                if (
                    has_content
                    or index in used_indices
                    or not deleted_indices.issuperset(node.get("children", ()))
                ):
                    break
                deleted_indices.add(index)

        kept_indices = [index for index in range(len(gltf["nodes"])) if index not in deleted_indices]
        new_indices = {index: new_index for new_index, index in enumerate(kept_indices)}
        gltf["nodes"] = [gltf["nodes"][index] for index in kept_indices]
        for container, key in references:
            container[key] = new_indices[container[key]]
        for containers, key in ((gltf["nodes"], "children"), (gltf.get("scenes", ()), "nodes")):
            for container in containers:
                if indices := [
                    new_indices[index] for index in container.pop(key, ()) if index in new_indices
                ]:
                    container[key] = indices

    def _get_file_index(self, scene_index: int) -> int:
        """Return the node's index in the file. A GPU instance first becomes a child node of its own."""
        if scene_index not in self._scene.gpu_instances:
            return scene_index
        if scene_index not in self._instance_nodes:
            parent_index, row = self._scene.gpu_instances[scene_index]
            parent = self._gltf["nodes"][parent_index]
            node = copy.deepcopy(self._scene.nodes[scene_index])
            attributes = parent["extensions"][spec.INSTANCING]["attributes"]
            custom_attributes = {
                name: index for name, index in attributes.items() if name not in _TRANSFORM_ATTRIBUTES
            }
            if custom_attributes:
                selected_attributes = self._select_instance_rows(custom_attributes, np.array([row]))
                node["extensions"] = {spec.INSTANCING: {"attributes": selected_attributes}}
            index = self._builder.add_entry("nodes", node)
            parent.setdefault("children", []).append(index)
            self._copy_channels("nodes", parent_index, index, "weights")
            self._mesh_user_counts[node["mesh"]] += 1
            self._detached_rows[parent_index].add(row)
            self._instance_nodes[scene_index] = index
        return self._instance_nodes[scene_index]

    def _select_instance_rows(self, attributes: dict[str, int], rows: np.ndarray) -> dict[str, int]:
        return {
            name: self._builder.add_column(
                name, self._container.read_accessor(index)[rows], self._gltf["accessors"][index]
            )
            for name, index in attributes.items()
        }

    def _remove_mesh(self, index: int) -> None:
        self._emptied_nodes.add(index)
        node = self._gltf["nodes"][index]
        for key in ("mesh", "skin", "weights"):
            node.pop(key, None)
        spec.remove_extension(node, spec.INSTANCING)
        for animation, channel in self._find_channels("nodes", index, "weights"):
            animation["channels"].remove(channel)
        if animations := [
            animation for animation in self._gltf.pop("animations", ()) if animation["channels"]
        ]:
            self._gltf["animations"] = animations

    def _copy_channels(self, collection: str, source: int, target: int, path: str) -> None:
        """Let the channels that animate `path` of a node or a mesh, `source`, animate `target` as well."""
        for animation, channel in self._find_channels(collection, source, path):
            duplicate = copy.deepcopy(channel)
            if extension := duplicate["target"].get("extensions", {}).get(_POINTER):
                extension["pointer"] = re.sub(r"\d+", str(target), extension["pointer"], count=1)
            else:
                duplicate["target"]["node"] = target
            animation["channels"].append(duplicate)

    def _find_channels(self, collection: str, index: int, path: str) -> list[tuple[Json, Json]]:
        """Return each animation and channel that targets `/collection/index/path`, or an element of it."""
        matches = []
        for animation in self._gltf.get("animations", ()):
            for channel in animation["channels"]:
                target = channel["target"]
                core_pointer = f"/nodes/{target.get('node')}/{target['path']}"
                pointer = target.get("extensions", {}).get(_POINTER, {}).get("pointer", core_pointer)
                if f"{pointer}/".startswith(f"/{collection}/{index}/{path}/"):
                    matches.append((animation, channel))
        return matches
