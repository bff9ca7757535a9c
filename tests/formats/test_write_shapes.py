"""Written files read back unchanged, both with `read_shape` and with trimesh."""

import dataclasses
import os

import numpy as np
import pytest
import trimesh
from PIL import Image

from ustnet_jax.errors import UserError
from ustnet_jax.formats import WRITE_SUFFIXES, can_hold, read_shape, write_shape
from ustnet_jax.geometry.images import convert_to_png
from ustnet_jax.geometry.shape import NO_MATERIAL, Material, Shape

RNG = np.random.default_rng(0)
CLOUD = Shape(RNG.normal(size=(12, 3)))
MESH = Shape(CLOUD.vertices, np.array([RNG.permutation(11)[:3] for _ in range(9)]))
COLORS = np.column_stack([RNG.integers(256, size=(12, 3)), np.full(12, 255)]).astype(np.uint8)
OAK = convert_to_png(Image.new("RGB", (2, 2), "brown"))
TEXTURED = dataclasses.replace(
    MESH,
    uvs=RNG.uniform(size=(9, 3, 2)),
    face_materials=np.repeat([NO_MATERIAL, 0, 1], 3),
    materials=(Material("old oak", textures={"color": OAK}), Material("old oak", (1, 0, 0, 0.2), metallic=1)),
)
CASES = [(s, shape) for s in sorted(WRITE_SUFFIXES) for shape in (CLOUD, MESH) if can_hold(s, shape)]


def write_and_read(path, shape):
    write_shape(path, shape)
    return read_shape(path)


@pytest.mark.parametrize("offset", [0, [512_345.678, 5_412_345.678, 310]])
@pytest.mark.parametrize(("suffix", "shape"), CASES)
def test_geometry_round_trips(tmp_path, suffix, shape, offset):
    shape = Shape(shape.vertices + offset, shape.faces)
    path = tmp_path / f"a{suffix.upper()}"
    actual = write_and_read(path, shape)
    tolerance = {"rtol": 0, "atol": 1e-6 if suffix in (".glb", ".gltf", ".stl") else 0}
    np.testing.assert_allclose(actual.vertices[actual.faces], shape.vertices[shape.faces], **tolerance)
    if suffix != ".stl":
        np.testing.assert_allclose(actual.vertices, shape.vertices, **tolerance)
    if shape.is_mesh:
        trimesh_mesh = trimesh.load_scene(path, process=False).to_geometry()
        np.testing.assert_allclose(trimesh_mesh.triangles, shape.vertices[shape.faces], **tolerance)
    assert [file for file in tmp_path.iterdir() if file.suffix != ".bin"] == [path]


@pytest.mark.parametrize(("suffix", "shape"), [case for case in CASES if case[0] not in (".npy", ".stl")])
def test_vertex_colors_round_trip(tmp_path, suffix, shape):
    actual = write_and_read(tmp_path / f"a{suffix}", dataclasses.replace(shape, colors=COLORS))
    np.testing.assert_array_equal(actual.colors, COLORS)


@pytest.mark.parametrize("suffix", [".ply", ".off", ".glb"])
def test_face_colors_round_trip(tmp_path, suffix):
    actual = write_and_read(tmp_path / f"a{suffix}", dataclasses.replace(MESH, face_colors=COLORS[:9]))
    actual_colors = actual.colors[actual.faces[:, 1]] if suffix == ".glb" else actual.face_colors
    np.testing.assert_array_equal(actual_colors, COLORS[:9])


@pytest.mark.parametrize("suffix", [".obj", ".glb", ".ply"])
def test_kept_faces_keep_their_uvs_and_materials(tmp_path, suffix):
    shape = TEXTURED.keep_faces(np.arange(9) % 3 > 0)
    actual = write_and_read(tmp_path / f"my chair{suffix}", shape)
    np.testing.assert_allclose(actual.vertices[actual.faces], shape.vertices[shape.faces], atol=1e-6)
    np.testing.assert_allclose(actual.uvs, shape.uvs, atol=1e-6)
    default_material, oak_material = (
        [*actual.materials, Material()][slot] for slot in actual.face_materials[[1, 2]]
    )
    assert default_material.textures == {}
    assert default_material.metallic == 0
    assert oak_material.textures == {"color": OAK}
    if suffix == ".ply":
        assert actual.face_colors[-1].tolist() == [255, 0, 0, 51]
    else:
        red = actual.materials[actual.face_materials[-1]]
        assert red.color == (1, 0, 0, 0.2)
        assert red.metallic == 1


@pytest.mark.parametrize("suffix", [".obj", ".glb"])
def test_trimesh_finds_the_texture_at_the_same_uvs(tmp_path, suffix):
    shape = TEXTURED.keep_faces(TEXTURED.face_materials == 0)
    write_shape(tmp_path / f"a{suffix}", shape)
    (mesh,) = trimesh.load_scene(tmp_path / f"a{suffix}").geometry.values()
    np.testing.assert_allclose(mesh.visual.uv[mesh.faces], shape.uvs, atol=1e-6)
    assert mesh.visual.to_color().vertex_colors[0].tolist() == [165, 42, 42, 255]


def test_obj_keeps_the_order_of_faces_whose_materials_alternate(tmp_path):
    shape = dataclasses.replace(TEXTURED, face_materials=np.tile([0, NO_MATERIAL, 1], 3))
    actual = write_and_read(tmp_path / "a.obj", shape)
    np.testing.assert_array_equal(actual.faces, shape.faces)
    np.testing.assert_array_equal(actual.face_materials, shape.face_materials)


def test_glb_materials_share_the_vertices(tmp_path):
    actual = write_and_read(tmp_path / "a.glb", dataclasses.replace(TEXTURED, uvs=None))
    np.testing.assert_array_equal(actual.faces, MESH.faces)
    assert len(actual.vertices) == len(MESH.vertices)


def test_npy_stores_mesh_vertices(tmp_path):
    write_shape(tmp_path / "a.npy", MESH)
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), MESH.vertices)


@pytest.mark.parametrize(
    ("name", "shape", "cause"),
    [
        ("a.stl", CLOUD, "cannot hold a point cloud"),
        ("a.xyz", MESH, "cannot hold a mesh"),
        ("a.fbx", MESH, "cannot be written"),
        ("a.ply", Shape(CLOUD.vertices * np.nan), "finite"),
    ],
)
def test_rejected_write_keeps_existing_file(tmp_path, name, shape, cause):
    (tmp_path / name).write_text("earlier")
    with pytest.raises(UserError, match=f"{name}: .*{cause}"):
        write_shape(tmp_path / name, shape)
    assert (tmp_path / name).read_text() == "earlier"


def test_full_disk_keeps_existing_file(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    write_shape(tmp_path / "a.ply", CLOUD)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        write_shape(tmp_path / "a.ply", MESH)
    assert not read_shape(tmp_path / "a.ply").is_mesh
