"""Input as cameras, scanners and other operating systems write it, and colours between formats."""

import struct
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from tests.formats import stools
from ustnet_jax.formats import read_shape, write_shape
from ustnet_jax.formats.gltf import Gltf
from ustnet_jax.formats.source import Source
from ustnet_jax.geometry.patch import apply_patch
from ustnet_jax.geometry.pose.objects import find_objects
from ustnet_jax.geometry.shape import Material, Shape

FILES = Path(__file__).parents[1] / "edited_files"
TRIANGLE_OBJ = "v 0 0 0\nv 1 0 0\nv 0 1 0\nvt 0 0\nusemtl wood\nf 1/1 2/1 3/1\n"


@pytest.mark.parametrize("suffix", [".ply", ".xyz", ".npy"])
def test_repeated_origin_is_dropped_from_cloud(tmp_path, caplog, random, suffix):
    points = random.random((50, 3)) + 1
    path = tmp_path / f"depth{suffix}"
    write_shape(path, Shape(np.insert(points, [0, 7, 7, 50], 0, axis=0)))
    cloud = read_shape(path)
    np.testing.assert_array_equal(cloud.vertices, points)
    assert "dropping 4 of 54 points" in caplog.text
    write_shape(tmp_path / f"copy{suffix}", cloud)
    assert (tmp_path / f"copy{suffix}").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("repeat_count", [1, 3])
def test_real_point_at_origin_is_kept(tmp_path, repeat_count):
    write_shape(tmp_path / "a.xyz", Shape(np.repeat(stools.CORNERS, repeat_count, axis=0)))
    assert len(read_shape(tmp_path / "a.xyz").vertices) == 8 * repeat_count


def test_repeated_origin_in_array_is_not_part_of_object(random):
    points = np.r_[random.random((500, 3)) - 0.5, np.zeros((40, 3))]
    (detected_object,) = find_objects(Shape(points), None)
    np.testing.assert_array_equal(detected_object.elements, np.arange(500))


@pytest.mark.parametrize("header", [".obj format, 3 vertices, 1 triangles", "3D chair", "-----", "3 1"])
def test_obj_header_without_comment_sign_is_skipped(tmp_path, header):
    (tmp_path / "a.obj").write_text(f"{header}\n{TRIANGLE_OBJ}")
    assert read_shape(tmp_path / "a.obj").faces.tolist() == [[0, 1, 2]]


def write_textured_obj(directory, reference, image_names):
    (directory / "a.obj").write_text(f"mtllib A.MTL\n{TRIANGLE_OBJ}")
    (directory / "a.mtl").write_text(f"newmtl wood\nmap_Kd {reference}\n", encoding="utf-8")
    for name in image_names:
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_bytes(stools.WOOD)
    return directory / "a.obj"


@pytest.mark.parametrize(
    ("reference", "name"),
    [
        ("Oak.PNG", "oak.png"),
        ("MAPS\\Oak.png", "maps/oak.png"),
        ("C:\\work\\OAK.png", "oak.png"),
        ("chêne.png", unicodedata.normalize("NFD", "Chêne.png")),
    ],
)
def test_side_file_is_found_ignoring_case(tmp_path, caplog, reference, name):
    shape = read_shape(write_textured_obj(tmp_path, reference, [name]))
    assert shape.materials[0].textures == {"color": stools.WOOD}
    write_shape(tmp_path / "out/a.obj", shape)
    assert read_shape(tmp_path / "out/a.obj").materials == shape.materials
    assert caplog.text == ""


def test_side_file_outside_directory_is_not_found_ignoring_case(tmp_path):
    (tmp_path / "in").mkdir()
    shape = read_shape(write_textured_obj(tmp_path / "in", "../Oak.png", ["../oak.png"]))
    assert shape.materials[0].textures == {}


@pytest.mark.parametrize("face_count", [None, 0, 1])
@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian"])
def test_ply_triangle_strips_are_read_and_edited(tmp_path, caplog, encoding, face_count):
    properties = "property list int int vertex_indices\nproperty int region\n"
    header = f"ply\nformat {encoding} 1.0\nelement vertex 8\n"
    header += "property float x\nproperty float y\nproperty float z\n"
    records = [("3f", corner.tolist()) for corner in stools.CORNERS]
    expected = [[0, 1, 2], [2, 1, 3], [4, 6, 5], [5, 6, 7], [0, 4, 1], [2, 3, 6]]
    if face_count is not None:
        header += f"element face {face_count}\n{properties}"
    if face_count:
        records.append(("5i", [3, 1, 5, 7, 9]))
        expected.insert(0, [1, 5, 7])
    header += f"element tristrips 2\n{properties}end_header\n"
    records.append(("12i", [10, 0, 1, 2, 3, -1, 4, 6, 5, 7, -1, 1]))
    records.append(("11i", [9, 0, 4, 1, 1, 1, 2, 2, 3, 6, 2]))
    if encoding == "ascii":
        body = "".join(" ".join(map(str, values)) + "\n" for _, values in records).encode()
    else:
        body = b"".join(struct.pack(f"<{codes}", *values) for codes, values in records)
    (tmp_path / "a.ply").write_bytes(header.encode() + body)

    shape = read_shape(tmp_path / "a.ply")
    assert shape.faces.tolist() == expected
    result = apply_patch(shape, stools.create_cut_patch(shape))
    write_shape(tmp_path / "b.ply", result)
    assert stools.count_triangles(read_shape(tmp_path / "b.ply")) == stools.count_triangles(result)
    assert b"property int region" in (tmp_path / "b.ply").read_bytes()
    assert caplog.text == ""


def test_srgb_vertex_colors_become_linear_in_gltf(tmp_path):
    write_shape(tmp_path / "a.glb", read_shape(FILES / "srgb.ply"))
    document = Gltf(Source.open(tmp_path / "a.glb", looks=True))
    stored_colors = document.container.read_attribute(document.instances[0].primitive, "COLOR_0")
    assert np.unique(np.rint(255 * stored_colors), axis=0).tolist() == [[55, 13, 4, 255]]


def test_every_srgb_byte_round_trips_through_gltf(tmp_path, random):
    colors = np.repeat(np.arange(256, dtype=np.uint8)[:, None], 4, axis=1)
    write_shape(tmp_path / "a.glb", Shape(random.random((256, 3)), colors=colors))
    np.testing.assert_array_equal(read_shape(tmp_path / "a.glb").colors, colors)


def test_linear_material_color_becomes_srgb_face_color_and_back(tmp_path):
    material = Material(color=(0.2159, 0.0513, 0.0144, 1))
    shape = Shape(stools.LEG, stools.TRIANGLES, face_materials=np.zeros(12, int), materials=(material,))
    write_shape(tmp_path / "a.ply", shape)
    converted_shape = read_shape(tmp_path / "a.ply")
    assert converted_shape.face_colors.tolist() == [[128, 64, 32, 255]] * 12
    write_shape(tmp_path / "a.obj", converted_shape)
    assert read_shape(tmp_path / "a.obj").materials[0].color == pytest.approx(material.color, abs=1e-4)
