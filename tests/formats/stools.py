"""Shared test data: a stool with a cushion and a leg, patches for any mesh, and a feature-rich glTF file."""

import json
from collections import Counter

import numpy as np
from PIL import Image

from ustnet_jax.geometry.images import convert_to_png
from ustnet_jax.geometry.patch import Patch, Role
from ustnet_jax.geometry.shape import Shape

CORNERS = np.array([[x, y, z] for x in (0, 1) for y in (0, 1) for z in (0, 1)], float)
QUADS = np.array([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]])
TRIANGLES = QUADS[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
CUSHION = CORNERS * [1, 0.25, 1] + [0, 1, 0]
LEG = CORNERS * [0.125, 1, 0.125]
ROD = CORNERS * [0.1, 0.7, 0.1] + [0, 1.25, 0]
BOLSTER = CORNERS * [0.4, 0.6, 1] + [0, 1.25, 0]
COMPONENT_CODES = {"|u1": 5121, "<u2": 5123, "<f4": 5126}
ACCESSOR_TYPES = {1: "SCALAR", 2: "VEC2", 3: "VEC3", 4: "VEC4", 16: "MAT4"}


def encode_png(pixels):
    return convert_to_png(Image.fromarray(np.asarray(pixels, np.uint8)))


WOOD = encode_png(np.random.default_rng(0).integers(100, 140, (256, 256, 3)))


def create_part_patch(shape, part=ROD, host=0, **options):
    """Return a patch that adds the box with the corners `part` to the face `host`, as the object "arm"."""
    faces = TRIANGLES + len(shape.vertices)
    return Patch(np.empty(0, int), part, faces, np.full(12, host), np.full(12, Role.PART), "arm", **options)


def create_cut_patch(shape, cut_face=0, capped_face=2):
    """Return a patch that splits one face into three fragments, and replaces another by a pyramid of caps.

    A closed mesh stays closed.
    """
    a, b, c = shape.vertices[shape.faces[capped_face]]
    points = [
        [0.25, 0.25, 0.5] @ shape.vertices[shape.faces[cut_face]],
        (a + b + c) / 3 + np.cross(b - a, c - a) / 4,
    ]
    faces = [
        [face[i], face[i - 2], len(shape.vertices) + apex]
        for apex, face in enumerate(shape.faces[[cut_face, capped_face]])
        for i in range(3)
    ]
    roles = np.repeat([Role.FRAGMENT, Role.CAP], 3)
    return Patch(
        np.array([cut_face, capped_face]),
        np.array(points),
        np.array(faces),
        np.repeat([cut_face, capped_face], 3),
        roles,
    )


def create_removal_patch(faces):
    return Patch(np.array(faces), np.empty((0, 3)))


def count_triangles(shape: Shape, digits=4):
    """Return the multiset of faces by corner positions, which keeps their winding but ignores their order."""
    corners = (shape.vertices[shape.faces] + np.pi).round(digits).tolist()
    return Counter(min(tuple(map(tuple, face[i:] + face[:i])) for i in range(3)) for face in corners)


def is_closed(shape):
    """Return whether every directed edge has its reverse, at exactly the same positions."""
    corners = shape.vertices[shape.faces].tolist()
    edges = Counter((*face[i - 1], *face[i]) for face in corners for i in range(3))
    return all(edges[edge[3:] + edge[:3]] == count for edge, count in edges.items())


def create_flat_box(box):
    """Return a flat-shaded box as glTF stores it: the attributes of 24 vertices, and the indices."""
    corners = box[QUADS]
    sides = corners[:, [1, 3]] - corners[:, :1]
    lengths = np.linalg.norm(sides, axis=2, keepdims=True)
    u_axis, v_axis = (sides / lengths).swapaxes(0, 1)
    uvs = 2 * np.array([[0, 1], [1, 1], [1, 0], [0, 0]]) * lengths.swapaxes(1, 2)
    columns = {
        "POSITION": corners.reshape(-1, 3),
        "NORMAL": np.cross(u_axis, v_axis).repeat(4, axis=0),
        "TANGENT": np.c_[u_axis, np.ones(6)].repeat(4, axis=0),
        "TEXCOORD_0": uvs.reshape(-1, 2),
    }
    return columns, (4 * np.arange(6)[:, None] + [0, 1, 2, 0, 2, 3]).reshape(-1, 1).astype("<u2")


def write_gltf(path, modify_json=lambda gltf: None):
    """Write a skinned and morphed cushion, and a leg that is instanced twice, once mirrored."""
    binary = bytearray()
    views = []
    accessors = []

    def add_accessor(values, **fields):
        values = np.asarray(values)
        values = values.astype("<f4") if values.dtype.kind == "f" else values
        views.append({"buffer": 0, "byteOffset": len(binary), "byteLength": values.nbytes})
        binary.extend(values.tobytes() + bytes(-values.nbytes % 4))
        if not fields:
            fields = {"min": values.min(axis=0).tolist(), "max": values.max(axis=0).tolist()}
        type_fields = {
            "componentType": COMPONENT_CODES[values.dtype.str],
            "type": ACCESSOR_TYPES[values.shape[1]],
        }
        accessors.append({"bufferView": len(views) - 1, "count": len(values), **type_fields, **fields})
        return len(accessors) - 1

    def create_primitive(box, material):
        columns, indices = create_flat_box(box)
        columns |= {"TEXCOORD_1": columns["TEXCOORD_0"] / 4, "_HEAT": columns["POSITION"][:, :1] * 10 + 0.5}
        attributes = {name: add_accessor(values) for name, values in columns.items()}
        return {"attributes": attributes, "indices": add_accessor(indices), "material": material}

    cushion = create_primitive(CUSHION, 0)
    leg = create_primitive(LEG, 1)
    positions = create_flat_box(CUSHION)[0]["POSITION"]
    cushion["attributes"]["JOINTS_0"] = add_accessor((positions[:, :1] * [1, 0, 0, 0]).astype("u1"))
    cushion["attributes"]["WEIGHTS_0"] = add_accessor(np.uint8([[255, 0, 0, 0]] * 24), normalized=True)
    cushion["targets"] = [{"POSITION": add_accessor(positions * [0, 0, 0.5])}]
    leg["extensions"] = {"KHR_materials_variants": {"mappings": [{"material": 0, "variants": [0]}]}}
    transformed_texture = {
        "index": 0,
        "extensions": {"KHR_texture_transform": {"scale": [3, 3], "rotation": 0.5}},
    }
    channel = {"sampler": 0, "target": {"node": 1, "path": "weights"}}
    gltf = {
        "asset": {"version": "2.0", "copyright": "CC0, a test"},
        "extensionsUsed": ["KHR_materials_sheen", "KHR_materials_variants", "KHR_texture_transform"],
        "extensions": {"KHR_materials_variants": {"variants": [{"name": "soft"}]}},
        "scenes": [{"nodes": [0, 1]}],
        "nodes": [
            {"name": "stool", "children": [2, 3, 4], "translation": [3, 0, 0], "extras": {"sku": 7}},
            {"name": "cushion", "mesh": 0, "skin": 0},
            {"name": "leg", "mesh": 1, "rotation": [0, 0.6, 0, 0.8]},
            {"name": "leg", "mesh": 1, "scale": [-1, 1, 2], "translation": [1, 0, 0]},
            {"name": "bone", "children": [5]},
            {"name": "tip", "translation": [0, 0.125, 0], "camera": 0},
        ],
        "meshes": [{"primitives": [cushion], "weights": [0.5]}, {"primitives": [leg]}],
        "skins": [{"joints": [4, 5]}],
        "cameras": [{"type": "perspective", "perspective": {"yfov": 1, "znear": 0.1}}],
        "animations": [
            {
                "channels": [channel],
                "samplers": [{"input": add_accessor([[0.0], [1]]), "output": add_accessor([[0.0], [1]])}],
            }
        ],
        "materials": [
            {"name": "velvet", "extensions": {"KHR_materials_sheen": {"sheenColorFactor": [1, 0.5, 0]}}},
            {
                "name": "oak",
                "pbrMetallicRoughness": {"baseColorTexture": transformed_texture, "metallicFactor": 0},
                "occlusionTexture": {"index": 0, "texCoord": 1},
            },
        ],
        "textures": [{"source": 0}],
        "images": [{"uri": "maps/old%20oak.png"}],
        "buffers": [{"uri": "stool.bin", "byteLength": len(binary)}],
        "bufferViews": views,
        "accessors": accessors,
    }
    modify_json(gltf)
    (path.parent / "maps").mkdir(parents=True, exist_ok=True)
    (path.parent / "maps/old oak.png").write_bytes(WOOD)
    (path.parent / "stool.bin").write_bytes(binary)
    path.write_text(json.dumps(gltf))
    return path
