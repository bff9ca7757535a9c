"""Patching a glTF file applies the edit and preserves all other data."""

import dataclasses
import json
import struct

import DracoPy
import meshopt
import numpy as np
import pytest

from tests.formats import stools
from tests.formats.gltf_files import write_and_open
from tests.formats.stools import (
    count_triangles,
    create_cut_patch,
    create_part_patch,
    create_removal_patch,
    is_closed,
    write_gltf,
)
from ustnet_jax.errors import UserError
from ustnet_jax.formats import encode_shape_files, read_shape
from ustnet_jax.geometry.directions import compute_face_normals, normalize_vectors
from ustnet_jax.geometry.patch import apply_patch, replace_vertices

SHEAR = np.array([[1, 0.5, 0], [0, 2, 0.25], [0.5, 0, 1]])
ROD = stools.ROD + np.array([3, 0, 0])


def shear_shape(shape):
    return replace_vertices(shape, shape.vertices @ SHEAR)


def cut_faces(shape, *faces):
    return apply_patch(shape, create_cut_patch(shape, *faces))


EDITS = {
    "add to skinned mesh": lambda shape: apply_patch(shape, create_part_patch(shape, ROD, host=30)),
    "add to mirrored leg": lambda shape: apply_patch(shape, create_part_patch(shape, ROD, host=13)),
    "cut skinned mesh": lambda shape: apply_patch(shape, create_cut_patch(shape, 24, 26)),
    "cut rotated leg": lambda shape: apply_patch(shape, create_cut_patch(shape, 0, 2)),
    "cut mirrored leg": lambda shape: apply_patch(shape, create_cut_patch(shape, 12, 14)),
    "remove a leg": lambda shape: apply_patch(shape, create_removal_patch(range(12))),
    "remove skinned mesh": lambda shape: shape.keep_faces(np.arange(24)),
    "move": shear_shape,
    "cut twice": lambda shape: cut_faces(cut_faces(shape), 34, 38),
    "add and move": lambda shape: shear_shape(apply_patch(shape, create_part_patch(shape, ROD))),
    "cut and move": lambda shape: shear_shape(cut_faces(shape)),
}


@pytest.fixture
def stool(tmp_path):
    return read_shape(write_gltf(tmp_path / "in/stool.gltf"))


def read_node_attributes(document, name):
    (node,) = (node for node in document.json["nodes"] if node["name"] == name)
    return document.container.read_attributes(document.json["meshes"][node["mesh"]]["primitives"][0])


@pytest.mark.parametrize("suffix", [".gltf", ".glb"])
@pytest.mark.parametrize("edit", EDITS)
def test_patch_applies_edit_and_preserves_other_data(stool, tmp_path, caplog, edit, suffix):
    result = EDITS[edit](stool)
    source_json = json.loads((tmp_path / "in/stool.gltf").read_text())
    output_document = write_and_open(tmp_path / f"out/stool{suffix}", result)
    assert count_triangles(output_document.shape) == count_triangles(result)
    assert is_closed(output_document.shape)
    for key in ("asset", "materials", "extensions", "extensionsUsed", "skins", "cameras", "textures"):
        assert output_document.json[key] == source_json[key]
    for old_node, new_node in zip(source_json["nodes"], output_document.json["nodes"], strict=False):
        assert all(new_node[key] == old_node[key] for key in old_node.keys() - {"mesh", "skin", "children"})
    assert output_document.shape.materials[-1 if edit == "remove a leg" else 0] in stool.materials
    (message,) = caplog.messages
    assert "the occlusion map of 'oak' is unchanged" in message
    if "skin" not in edit:  # Its joints shear it, and normals do not follow that in glTF either.
        is_leg = np.char.startswith(output_document.shape.face_objects.astype(str), "leg")
        face_normals = normalize_vectors(
            compute_face_normals(output_document.shape.vertices[output_document.shape.faces])
        )
        cosines = np.einsum("fkc,fc->fk", output_document.read_normals(), face_normals)[is_leg]
        assert np.quantile(cosines, 0.4) > 0.9999
        assert cosines.min() > 0.7
    for instance in output_document.instances:
        table = output_document.container.read_attributes(instance.primitive)
        np.testing.assert_allclose((table["NORMAL"] * table["TANGENT"][:, :3]).sum(axis=1), 0, atol=1e-6)


def test_unchanged_shape_encodes_identically_after_source_is_deleted(stool, tmp_path):
    directory = tmp_path / "in"
    files = {path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*.*")}
    for name in files:
        (directory / name).unlink()
    assert encode_shape_files(stool, "stool.gltf") == files


def test_part_inherits_host_rigging_and_donor_material(stool, tmp_path):
    far_face = np.flatnonzero((stool.vertices[stool.faces, 0] == 4).all(axis=1) & (np.arange(36) >= 24))[0]
    output_document = write_and_open(
        tmp_path / "out.glb",
        apply_patch(stool, create_part_patch(stool, ROD + np.array([1, 0, 0]), host=far_face)),
    )
    node = output_document.json["nodes"][-1]
    table = read_node_attributes(output_document, "arm")
    assert node["skin"] == 0
    assert output_document.json["scenes"][0]["nodes"] == [0, 1, 6]
    assert [channel["target"]["node"] for channel in output_document.json["animations"][0]["channels"]] == [
        1,
        6,
    ]
    assert (table["JOINTS_0"] == [1, 0, 0, 0]).all()
    assert (table["WEIGHTS_0"] == [1, 0, 0, 0]).all()
    assert table["0/POSITION"][:, 2].max() > 0
    (primitive,) = output_document.json["meshes"][node["mesh"]]["primitives"]
    assert primitive["material"] == 1
    assert "KHR_materials_variants" in primitive["extensions"]
    assert {"TEXCOORD_1", "_HEAT"} < table.keys()


def test_part_tangents_match_uvs_under_mirrored_parent(stool, tmp_path):
    result = apply_patch(stool, create_part_patch(stool, ROD, host=13))
    output_document = write_and_open(tmp_path / "out.glb", result)
    assert output_document.json["nodes"][3]["children"] == [6]
    np.testing.assert_allclose(
        output_document.shape.uvs[output_document.shape.face_objects == "arm"], result.uvs[-12:], atol=1e-5
    )
    table = read_node_attributes(output_document, "arm")
    faces = output_document.container.read_indices(output_document.instances[2].primitive).reshape(-1, 3)
    edges, steps = (
        table[name][faces[:, 1:]] - table[name][faces[:, :1]] for name in ("POSITION", "TEXCOORD_0")
    )
    along_u, along_v = np.linalg.solve(steps, edges).swapaxes(0, 1)
    normals = table["NORMAL"][faces[:, 0]]
    tangents = table["TANGENT"][faces[:, 0]]
    np.testing.assert_allclose(tangents[:, :3], normalize_vectors(along_u), atol=1e-4)
    assert ((np.cross(normals, tangents[:, :3]) * tangents[:, 3:] * along_v).sum(axis=1) < 0).all()


def test_cut_interpolates_every_attribute(stool, tmp_path):
    table = read_node_attributes(
        write_and_open(tmp_path / "out.glb", apply_patch(stool, create_cut_patch(stool, 28, 24))), "cushion"
    )
    interior_rows = np.flatnonzero((table["WEIGHTS_0"] > 0).sum(axis=1) == 2)
    assert len(interior_rows) == 1
    np.testing.assert_allclose(table["_HEAT"][interior_rows], 8.0)
    assert table["JOINTS_0"][interior_rows].tolist() == [[1, 0, 0, 0]]
    assert (table["WEIGHTS_0"][interior_rows] * 255).round().tolist() == [[191, 64, 0, 0]]


def test_only_edited_instance_changes_and_unused_data_is_deleted(stool, tmp_path):
    cut_file = write_and_open(tmp_path / "cut.glb", apply_patch(stool, create_cut_patch(stool)))
    assert [len(instance.faces) for instance in cut_file.instances] == [16, 12, 12]
    without_cushion = write_and_open(tmp_path / "bare.glb", stool.keep_faces(np.arange(24))).json
    assert len(without_cushion["meshes"]) == 1
    assert len(without_cushion["accessors"]) == 7
    assert "animations" not in without_cushion


def test_unknown_extension_prevents_accessor_reindexing(tmp_path):
    def add_unknown_extension(gltf):
        gltf["extensionsUsed"].append("ACME_notes")
        gltf["extensionsRequired"] = ["ACME_notes"]
        gltf["extensions"]["ACME_notes"] = {"accessor": 18}

    stool = read_shape(write_gltf(tmp_path / "stool.gltf", add_unknown_extension))
    source_document = write_and_open(tmp_path / "a.glb", stool)
    output_document = write_and_open(tmp_path / "b.glb", EDITS["move"](stool))
    np.testing.assert_array_equal(
        output_document.container.read_accessor(18), source_document.container.read_accessor(18)
    )


@pytest.mark.parametrize(
    "change", [{"scale": [0, 0, 0]}, {"extensions": {"KHR_node_visibility": {"visible": False}}}]
)
def test_hidden_nodes_are_skipped_but_preserved(tmp_path, change):
    stool = read_shape(write_gltf(tmp_path / "stool.gltf", lambda gltf: gltf["nodes"][2].update(change)))
    assert list(dict.fromkeys(stool.face_objects)) == ["leg", "cushion"]
    assert len(stool.faces) == 24
    assert (
        "mesh"
        in write_and_open(tmp_path / "out.glb", apply_patch(stool, create_cut_patch(stool))).json["nodes"][2]
    )


def test_image_outside_directory_is_relinked_but_not_read(tmp_path):
    (tmp_path / "oak.png").write_bytes(stools.WOOD)
    stool = read_shape(
        write_gltf(tmp_path / "in/a.gltf", lambda gltf: gltf["images"][0].update(uri="../oak.png"))
    )
    assert stool.materials[0].textures == {}
    for shape in (stool, apply_patch(stool, create_cut_patch(stool))):
        assert write_and_open(tmp_path / "out/deep/a.gltf", shape).json["images"] == [
            {"uri": "../../oak.png"}
        ]
    assert list((tmp_path / "out").rglob("*.png")) == []


def test_side_files_in_input_directory_are_reused_or_renamed(stool, tmp_path):
    source_bytes = (tmp_path / "in/stool.bin").read_bytes()
    output_document = write_and_open(
        tmp_path / "in/stool.gltf", apply_patch(stool, create_cut_patch(stool))
    ).json
    assert output_document["buffers"][0]["uri"] == "stool-2.bin"
    assert output_document["images"][0]["uri"] == "maps/old%20oak.png"
    assert (tmp_path / "in/stool.bin").read_bytes() == source_bytes


@pytest.mark.parametrize(
    "change",
    [
        lambda shape: {"faces": shape.faces[:, ::-1]},
        lambda shape: {"vertices": shape.vertices + 1e7},
        lambda shape: {"face_materials": 1 - shape.face_materials},
        lambda shape: {"uvs": shape.uvs / 2},
        lambda shape: {"colors": np.full((len(shape.vertices), 4), 9, np.uint8)},
    ],
)
def test_unpatchable_change_is_encoded_as_new_file(stool, tmp_path, caplog, change):
    result = dataclasses.replace(stool, **change(stool))
    actual = write_and_open(tmp_path / "out.glb", result).shape
    assert count_triangles(actual, 3) == count_triangles(result, 3)
    assert [actual.materials[i].name for i in actual.face_materials] == [
        result.materials[i].name for i in result.face_materials
    ]
    np.testing.assert_allclose(actual.uvs, result.uvs, atol=1e-5)
    assert (actual.colors is None) == (result.colors is None)
    assert "written anew, without: " in caplog.text
    assert "skins" in caplog.text


def test_in_place_modification_is_written(stool, tmp_path):
    stool.vertices[:] *= 2
    assert count_triangles(write_and_open(tmp_path / "out.glb", stool).shape) == count_triangles(stool)


def write_compressed_glb(path, extension_name, declared_count=8):
    """Two boxes, each with a mesh of its own."""
    gltf = {"asset": {"version": "2.0"}, "nodes": [{"mesh": 0}, {"mesh": 1}], "meshes": []}
    gltf |= {
        "extensionsUsed": [extension_name],
        "extensionsRequired": [extension_name],
        "accessors": [],
        "bufferViews": [],
    }
    binary = b""
    for box in (stools.CUSHION.astype("<f4"), stools.LEG.astype("<f4")):
        first_accessor = len(gltf["accessors"])
        view = len(gltf["bufferViews"])
        accessors = [{"componentType": 5126, "type": "VEC3", "count": declared_count}]
        accessors.append({"componentType": 5123, "type": "SCALAR", "count": 36 * declared_count // 8})
        primitive = {"attributes": {"POSITION": first_accessor}, "indices": first_accessor + 1}
        if "draco" in extension_name:
            data = DracoPy.encode(box, stools.TRIANGLES, quantization_bits=20, create_metadata=view == 0)
            primitive["extensions"] = {extension_name: {"bufferView": view, "attributes": {"POSITION": 0}}}
            gltf["bufferViews"].append({"buffer": 0, "byteOffset": len(binary), "byteLength": len(data)})
            binary += data + bytes(-len(data) % 4)
        else:
            streams = ((box, "ATTRIBUTES", 12), (stools.TRIANGLES.astype("<u2").ravel(), "TRIANGLES", 2))
            for accessor, (values, mode, stride) in zip(accessors, streams, strict=True):
                data = meshopt.encode_gltf_buffer(values, mode)
                accessor["bufferView"] = len(gltf["bufferViews"])
                span = {"buffer": 0, "byteOffset": len(binary), "byteLength": len(data), "byteStride": stride}
                extension = {extension_name: span | {"count": accessor["count"], "mode": mode}}
                gltf["bufferViews"].append(
                    {"buffer": 1, "byteLength": values.nbytes, "extensions": extension}
                )
                binary += data + bytes(-len(data) % 4)
        gltf["accessors"] += accessors
        gltf["meshes"].append({"primitives": [primitive]})
    text = json.dumps(gltf | {"buffers": [{"byteLength": len(binary)}, {"byteLength": 96}]}).encode()
    body = struct.pack("<I", len(text)) + b"JSON" + text + struct.pack("<I", len(binary)) + b"BIN\0" + binary
    path.write_bytes(b"glTF" + struct.pack("<II", 2, 12 + len(body)) + body)
    return path


@pytest.mark.parametrize("extension_name", ["KHR_draco_mesh_compression", "EXT_meshopt_compression"])
def test_unedited_meshes_stay_compressed(tmp_path, extension_name):
    shape = read_shape(write_compressed_glb(tmp_path / "a.glb", extension_name))
    boxes = stools.Shape(np.r_[stools.CUSHION, stools.LEG], np.r_[stools.TRIANGLES, stools.TRIANGLES + 8])
    assert count_triangles(shape) == count_triangles(boxes)
    for result, expected_extensions in (
        (apply_patch(shape, create_cut_patch(shape)), [extension_name]),
        (replace_vertices(shape, shape.vertices + 1), None),
    ):
        output_document = write_and_open(tmp_path / "b.glb", result)
        assert count_triangles(output_document.shape, 3) == count_triangles(result, 3)
        assert output_document.json.get("extensionsRequired") == expected_extensions


@pytest.mark.parametrize(
    ("extension_name", "declared_count", "cause"),
    [
        ("KHR_draco_mesh_compression", 2, "more than its accessors declare"),
        ("KHR_draco_mesh_compression", 10**9, "limit"),
        ("EXT_meshopt_compression", 10**9, "limit"),
        ("EXT_meshopt_compression", 800, "damaged"),
    ],
)
def test_compressed_counts_are_checked(tmp_path, extension_name, declared_count, cause):
    with pytest.raises(UserError, match=cause):
        read_shape(write_compressed_glb(tmp_path / "a.glb", extension_name, declared_count))
