"""GLB scenes, built here from their JSON."""

import json
import struct

import numpy as np
import pytest
import trimesh

from ustnet_jax.errors import UserError
from ustnet_jax.formats import read_shape

SQUARE = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]], "<f4")
COMPONENT_CODES = {"|u1": 5121, "<i2": 5122, "<u2": 5123, "<f4": 5126}
ACCESSOR_TYPES = {1: "SCALAR", 2: "VEC2", 3: "VEC3", 4: "VEC4", 16: "MAT4"}


@pytest.fixture
def read_glb(tmp_path):
    def read_glb(*arrays, positions=(), view=(), primitive=(), **gltf):
        """A triangle strip on the first array. The keywords add to its accessor, view, primitive and file."""
        binary = b""
        views = []
        accessors = []
        for index, array in enumerate(arrays):
            views.append({"buffer": 0, "byteOffset": len(binary), "byteLength": array.nbytes})
            type_fields = {
                "componentType": COMPONENT_CODES[array.dtype.str],
                "type": ACCESSOR_TYPES[array.shape[1]],
            }
            accessors.append({"bufferView": index, "count": len(array), **type_fields})
            binary += array.tobytes() + bytes(-array.nbytes % 4)
        accessors[0].update(positions)
        views[0].update(view)
        mesh = {"primitives": [{"attributes": {"POSITION": 0}, "mode": 5, **dict(primitive)}]}
        base = {"nodes": [{"mesh": 0}], "meshes": [mesh], "buffers": [{"byteLength": len(binary)}]}
        text = json.dumps({**base, "accessors": accessors, "bufferViews": views, **gltf}).encode()
        body = (
            struct.pack("<I", len(text)) + b"JSON" + text + struct.pack("<I", len(binary)) + b"BIN\0" + binary
        )
        (tmp_path / "a.glb").write_bytes(b"glTF" + struct.pack("<II", 2, 12 + len(body)) + body)
        return read_shape(tmp_path / "a.glb")

    return read_glb


def test_strips_and_fans_are_triangulated(read_glb):
    assert read_glb(SQUARE).faces.tolist() == [[0, 1, 2], [1, 3, 2]]
    assert read_glb(SQUARE, primitive={"mode": 6}).faces.tolist() == [[1, 2, 0], [2, 3, 0]]


def test_quantized_interleaved_positions_are_decoded(read_glb):
    padded_positions = (np.column_stack([SQUARE, np.ones(4)]) * -32767).astype("<i2")
    shape = read_glb(padded_positions, positions={"type": "VEC3", "normalized": True}, view={"byteStride": 8})
    np.testing.assert_array_equal(shape.vertices, -SQUARE)


def test_primitives_that_share_positions_keep_own_colors(read_glb):
    red, blue = (np.float32([color] * 12) for color in ([1, 0, 0], [0, 0, 1]))
    triangles = np.uint8([[[0], [1], [2]], [[4], [5], [6]], [[8], [9], [10]]])
    color_attributes = [{}, {"COLOR_0": 1}, {"COLOR_0": 2}]
    primitives = [
        {"attributes": {"POSITION": 0, **attributes}, "indices": 3 + index}
        for index, attributes in enumerate(color_attributes)
    ]
    shape = read_glb(np.tile(SQUARE, (3, 1)), red, blue, *triangles, meshes=[{"primitives": primitives}])
    assert shape.colors[::4, :3].tolist() == [[255, 255, 255], [255, 0, 0], [0, 0, 255]]


def test_sparse_positions_are_applied(read_glb):
    sparse_accessor = {
        "count": 1,
        "indices": {"bufferView": 1, "componentType": 5121},
        "values": {"bufferView": 2},
    }
    shape = read_glb(SQUARE, np.uint8([[2]]), np.float32([[7, 8, 9]]), positions={"sparse": sparse_accessor})
    assert shape.vertices[1:3].tolist() == [[1, 0, 0], [7, 8, 9]]


def test_only_the_default_scene_is_read_depth_first(read_glb):
    nodes = [{"mesh": 0, "translation": [0, 0, z]} for z in (1, 10, 100, 1000)]
    nodes[0]["children"] = [2]
    shape = read_glb(SQUARE, nodes=nodes, scene=1, scenes=[{"nodes": [3]}, {"nodes": [0, 1]}])
    assert shape.vertices[::4, 2].tolist() == [1, 101, 10]


def test_skinned_mesh_uses_joint_transforms_and_ignores_node_transform(read_glb):
    inverse_binds = np.float32([np.eye(4), np.eye(4)])
    inverse_binds[1, 3, 2] = -2  # Stored by columns.
    shape = read_glb(
        SQUARE,
        np.uint8([[0, 1, 0, 0]] * 4),
        np.float32([[0.5, 0.5, 0, 0]] * 4),
        inverse_binds.reshape(2, 16),
        primitive={"attributes": {"POSITION": 0, "JOINTS_0": 1, "WEIGHTS_0": 2}},
        nodes=[{"mesh": 0, "skin": 0, "scale": [100] * 3}, {}, {"translation": [0, 0, 8]}],
        skins=[{"joints": [1, 2], "inverseBindMatrices": 3}],
    )
    np.testing.assert_allclose(shape.vertices, np.add(SQUARE, [0, 0, 3]))


def test_texture_transform_is_applied_and_outside_image_is_skipped(read_glb, caplog):
    placement = {"KHR_texture_transform": {"scale": [2, 1], "offset": [0, 0.25], "texCoord": 1}}
    shape = read_glb(
        SQUARE,
        SQUARE[:, :2],
        primitive={"attributes": {"POSITION": 0, "TEXCOORD_1": 1}, "material": 0},
        materials=[{"pbrMetallicRoughness": {"baseColorTexture": {"index": 0, "extensions": placement}}}],
        textures=[{"source": 0}],
        images=[{"uri": "..%2Foak.png"}],
    )
    assert shape.uvs[0].tolist() == [[0, 0.75], [2, 0.75], [0, -0.25]]
    assert shape.materials[0].textures == {}
    assert "not in the model's directory" in caplog.text


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"extensionsRequired": ["ACME_squeeze"]}, "may change its geometry"),
        ({"extensionsRequired": ["ACME_x"], "view": {"extensions": {"ACME_x": {}}}}, "may change"),
        ({"positions": {"count": 10**9}}, "limit"),
        ({"positions": {"count": 5}}, "buffer does not hold"),
        ({"positions": {"count": 10**6}, "nodes": [{"mesh": 0}] * 100}, "limit"),
        ({"nodes": [{"mesh": 0, "children": [0]}], "scenes": [{"nodes": [0]}]}, "must be a tree"),
        ({"nodes": [{"mesh": 3}]}, "damaged"),
        ({"buffers": [{"uri": "../a.bin"}]}, "not in the model's directory"),
        ({"primitive": {"mode": 1}}, "no vertices"),
    ],
)
def test_invalid_gltf_is_rejected(read_glb, changes, cause):
    with pytest.raises(UserError, match=cause):
        read_glb(SQUARE, **changes)


@pytest.mark.parametrize("seed", range(8))
def test_random_transforms_agree_with_trimesh(read_glb, tmp_path, seed):
    rng = np.random.default_rng(seed)
    nodes = []
    for index, rotation in enumerate(rng.normal(size=(3, 4))):
        transform = {"rotation": rotation / np.linalg.norm(rotation), "scale": rng.normal(size=3)}
        nodes.append({"children": [index + 1], "translation": rng.normal(size=3).tolist()})
        nodes[-1] |= {key: value.tolist() for key, value in transform.items()}
    shape = read_glb(SQUARE[:3], primitive={"mode": 4}, nodes=[*nodes, {"mesh": 0}], scenes=[{"nodes": [0]}])
    reference = trimesh.load_scene(tmp_path / "a.glb").to_geometry()
    np.testing.assert_allclose(shape.vertices, reference.vertices, atol=1e-9)
    np.testing.assert_array_equal(shape.faces, reference.faces)
