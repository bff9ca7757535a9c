"""A part that is copied from one file into another keeps its topology, names, materials, UVs and normals."""

import dataclasses

import numpy as np
import pytest

from tests.formats.gltf_files import open_gltf
from tests.formats.stools import CORNERS, QUADS, TRIANGLES, WOOD, write_gltf
from ustnet_jax.formats import read_shape, reparse_document, write_shape
from ustnet_jax.formats.copying import extract_part
from ustnet_jax.formats.gltf.copied_materials import inline_material
from ustnet_jax.formats.names import select_named_faces
from ustnet_jax.formats.notices import collect_notices
from ustnet_jax.geometry.directions import compute_face_normals, normalize_vectors
from ustnet_jax.geometry.patch import Patch, Role, apply_patch
from ustnet_jax.geometry.shape import Shape

# A rotation and a stretch, under which normals do not transform as positions do.
LINEAR_MAP = np.array([[0.6, 0.8, 0], [-0.8, 0.6, 0], [0, 0, 1]]) @ np.diag([1, 3, 0.5])
CUSHION_FACE = 24 + 6
MIRRORED_LEG_FACE = 12


@pytest.fixture
def stool(tmp_path):
    return read_shape(write_gltf(tmp_path / "stool" / "stool.gltf"))


@pytest.fixture
def quad_box(tmp_path):
    """An OBJ box of textured quads, called "Knob", whose material has a statement that glTF lacks."""
    (tmp_path / "brass.png").write_bytes(WOOD)
    (tmp_path / "knob.mtl").write_text("newmtl brass\nKd 1 1 1\nKs 0.9 0.7 0.2\nmap_Kd -clamp on brass.png\n")
    lines = ["mtllib knob.mtl", "o Knob", *(f"v {x} {y} {z}" for x, y, z in CORNERS)]
    lines += ["vt 0 0", "vt 1 0", "vt 1 1", "vt 0 1", "usemtl brass"]
    lines += ["f " + " ".join(f"{index + 1}/{uv + 1}" for uv, index in enumerate(quad)) for quad in QUADS]
    (tmp_path / "knob.obj").write_text("\n".join([*lines, ""]))
    return read_shape(tmp_path / "knob.obj")


def write_plain_box(path):
    write_shape(path, Shape(CORNERS, TRIANGLES))
    return read_shape(path)


def copy_part(example, pattern, host, host_face=0, removed=(), **options):
    """Return `host` with the example's part, transformed by `LINEAR_MAP`."""
    copied_part = extract_part(
        example, example.keep_faces(select_named_faces(example, pattern)), pattern, **options
    )
    part = copied_part.shape
    patch = Patch(
        np.array(removed, int),
        part.vertices @ LINEAR_MAP,
        part.faces + len(host.vertices),
        hosts=np.full(len(part.faces), host_face),
        roles=np.full(len(part.faces), Role.PART),
        copied_part=copied_part,
    )
    return apply_patch(host, patch)


def write_and_read(path, shape):
    write_shape(path, shape)
    return read_shape(path)


@pytest.mark.parametrize("host_suffix", [".glb", ".gltf", ".obj"])
@pytest.mark.parametrize("output_suffix", [".glb", ".obj"])
def test_part_keeps_geometry_and_looks_across_formats(tmp_path, stool, host_suffix, output_suffix):
    host = write_plain_box(tmp_path / f"box{host_suffix}")
    result = write_and_read(tmp_path / "out" / f"box{output_suffix}", copy_part(stool, "leg", host))
    original = stool.keep_faces(select_named_faces(stool, "leg"))
    is_part = select_named_faces(result, "leg")
    part = result.keep_faces(is_part)
    corners = part.vertices[part.faces]
    np.testing.assert_allclose(corners, original.vertices[original.faces] @ LINEAR_MAP, atol=1e-5)
    np.testing.assert_allclose(part.uvs, original.uvs, atol=1e-5)
    assert len(part.vertices) == len(original.vertices)
    assert set(part.object_names) == {"leg", "leg.001"}
    (material,) = (part.materials[slot] for slot in np.unique(part.face_materials))
    assert material.name == "oak"
    assert material.textures["color"] == WOOD
    normals = reparse_document(result.origin).read_normals()[is_part]
    expected_normals = normalize_vectors(compute_face_normals(corners))[:, None].repeat(3, axis=1)
    np.testing.assert_allclose(normals, expected_normals, atol=1e-4)


def test_gltf_material_and_attributes_are_copied_verbatim(tmp_path, stool):
    write_shape(tmp_path / "out.glb", copy_part(stool, "leg", write_plain_box(tmp_path / "box.glb")))
    source = reparse_document(stool.origin)
    result = open_gltf(tmp_path / "out.glb")
    source_primitive = source.instances[0].primitive
    primitive = result.instances[1].primitive
    assert inline_material(result.container, primitive["material"]) == inline_material(source.container, 1)
    assert result.json["extensionsUsed"] == ["KHR_texture_transform"]
    assert len(result.json["images"]) == 1
    for name in ("TEXCOORD_0", "TEXCOORD_1", "_HEAT"):
        expected = source.container.read_attribute(source_primitive, name)
        np.testing.assert_array_equal(result.container.read_attribute(primitive, name), expected)


@pytest.mark.parametrize("host_face", [0, MIRRORED_LEG_FACE, CUSHION_FACE])
def test_tangent_frames_follow_the_uvs(tmp_path, stool, host_face):
    write_shape(tmp_path / "out.glb", copy_part(stool, "leg", stool, host_face))
    result = open_gltf(tmp_path / "out.glb")
    instances = [
        candidate for candidate in result.instances if result.scene.nodes[candidate.node]["name"].count(".")
    ]
    assert len(instances) == 2
    for instance in instances:
        table = result.container.read_attributes(instance.primitive)
        triangles = result.container.read_indices(instance.primitive).reshape(-1, 3)
        edges = table["POSITION"][triangles[:, 1:]] - table["POSITION"][triangles[:, :1]]
        uv_edges = table["TEXCOORD_0"][triangles[:, 1:]] - table["TEXCOORD_0"][triangles[:, :1]]
        u_directions, v_directions = np.linalg.solve(uv_edges, edges).swapaxes(0, 1)
        tangents = table["TANGENT"][triangles[:, 0]]
        bitangents = np.cross(table["NORMAL"][triangles[:, 0]], tangents[:, :3]) * tangents[:, 3:]
        if host_face != CUSHION_FACE:  # Its morph target shears the stored positions.
            np.testing.assert_allclose(tangents[:, :3], normalize_vectors(u_directions), atol=1e-4)
        assert (np.vecdot(bitangents, v_directions) < 0).all()


def test_part_follows_skin_and_morph_targets_and_reuses_materials(tmp_path, stool):
    edited_shape = copy_part(stool, "leg", stool, CUSHION_FACE)
    result = write_and_read(tmp_path / "out.glb", edited_shape)
    document = open_gltf(tmp_path / "out.glb")
    primitive = document.instances[-1].primitive
    assert "JOINTS_0" in primitive["attributes"]
    assert len(primitive["targets"]) == 1
    assert len(document.json["materials"]) == 2
    assert len(document.json["images"]) == 1
    np.testing.assert_allclose(
        result.vertices[result.faces], edited_shape.vertices[edited_shape.faces], atol=1e-5
    )


def test_replaced_nodes_are_deleted_and_references_renumbered(tmp_path):
    def remove_variants(gltf):
        gltf["extensionsUsed"].remove("KHR_materials_variants")
        del gltf["extensions"], gltf["meshes"][1]["primitives"][0]["extensions"]

    stool = read_shape(write_gltf(tmp_path / "stool.gltf", remove_variants))
    write_shape(tmp_path / "out.glb", copy_part(stool, "leg", stool, CUSHION_FACE, removed=range(24)))
    gltf = open_gltf(tmp_path / "out.glb").json
    names = [node["name"] for node in gltf["nodes"]]
    assert names == ["stool", "cushion", "bone", "tip", "leg", "leg.001"]
    assert [names[joint] for joint in gltf["skins"][0]["joints"]] == ["bone", "tip"]


def test_obj_part_keeps_quads_and_material_statements(tmp_path, quad_box, stool):
    host = write_and_read(tmp_path / "host" / "stool.obj", stool)
    result = write_and_read(tmp_path / "out" / "stool.obj", copy_part(quad_box, "Knob", host))
    assert reparse_document(result.origin).triangulation.sizes[-6:].tolist() == [4] * 6
    (library,) = (tmp_path / "out").glob("*.mtl")
    assert "newmtl brass\nKd 1 1 1\nKs 0.9 0.7 0.2\nmap_Kd -clamp on " in library.read_text()
    assert len(list((tmp_path / "out").glob("*.png"))) == 1  # Both files have the same image.
    np.testing.assert_array_equal(result.uvs[-12:], quad_box.uvs)


def test_different_obj_material_of_the_same_name_is_renamed(tmp_path, quad_box):
    (tmp_path / "knob.mtl").write_text("newmtl brass\nKd 0 1 0\n")
    host = read_shape(tmp_path / "knob.obj")
    result = write_and_read(tmp_path / "out" / "knob.obj", copy_part(quad_box, "Knob", host))
    assert [material.name for material in result.materials] == ["brass", "brass.001"]
    assert result.materials[0].color == (0, 1, 0, 1)
    assert result.materials[1].textures == {"color": WOOD}


def test_obj_host_with_smoothing_groups_gets_no_normals(tmp_path, quad_box, stool):
    path = tmp_path / "knob.obj"
    path.write_text(path.read_text().replace("usemtl brass", "usemtl brass\ns 1"))
    write_shape(tmp_path / "out.obj", copy_part(stool, "leg", read_shape(path)))
    text = (tmp_path / "out.obj").read_text()
    assert "\nvn " not in text
    assert "\ns off\n" in text.partition("o leg")[2]


@pytest.mark.parametrize("suffix", [".glb", ".obj"])
def test_group_name_is_written(tmp_path, stool, suffix):
    edited_shape = copy_part(stool, "stool", write_plain_box(tmp_path / f"box{suffix}"), is_group=True)
    result = write_and_read(tmp_path / f"out{suffix}", edited_shape)
    assert set(result.object_names[select_named_faces(result, "stool")]) == {"leg", "leg.001"}


def test_part_can_take_the_material_of_its_host(tmp_path, stool, quad_box):
    result = write_and_read(
        tmp_path / "out" / "knob.obj", copy_part(stool, "leg", quad_box, keeps_looks=False)
    )
    assert [material.name for material in result.materials] == ["brass"]
    assert (result.face_materials == 0).all()
    assert select_named_faces(result, "leg").sum() == 24


def test_format_without_materials_warns(tmp_path, stool):
    edited_shape = copy_part(stool, "leg", write_plain_box(tmp_path / "box.ply"))
    with collect_notices() as notices:
        result = write_and_read(tmp_path / "out.ply", edited_shape)
    assert len(result.faces) == 36
    assert result.uvs is None
    assert notices == [
        ".ply is written without the part's own materials and UVs; use .glb or .obj to keep them"
    ]


def test_later_change_of_the_parts_uvs_is_written(tmp_path, stool):
    edited_shape = copy_part(stool, "leg", write_plain_box(tmp_path / "box.glb"))
    uvs = edited_shape.uvs.copy()
    uvs[12:] += 0.25
    result = write_and_read(tmp_path / "out.glb", dataclasses.replace(edited_shape, uvs=uvs))
    np.testing.assert_allclose(result.uvs[12:], uvs[12:], atol=1e-5)
