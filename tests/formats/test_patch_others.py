"""Patching OBJ, PLY, NPY, XYZ and STL files preserves the data that the edit does not change."""

import dataclasses
import json
import struct
from pathlib import Path

import numpy as np
import pytest

from tests.formats import stools
from tests.formats.stools import (
    count_triangles,
    create_cut_patch,
    create_part_patch,
    create_removal_patch,
    is_closed,
)
from ustnet_jax.formats import WRITE_SUFFIXES, read_shape, write_shape
from ustnet_jax.formats.obj import Obj
from ustnet_jax.formats.ply import Ply
from ustnet_jax.formats.source import Source
from ustnet_jax.geometry.directions import compute_face_normals, normalize_vectors
from ustnet_jax.geometry.patch import Patch, apply_patch, replace_vertices

FILES = Path(__file__).parents[1] / "files"
EXPECTED = json.loads((FILES / "expected.json").read_text(encoding="utf-8"))
SAMPLES = [name for name, entry in EXPECTED.items() if entry["kind"] != "error"]
SAMPLES = [name for name in SAMPLES if Path(name).suffix.lower() in WRITE_SUFFIXES]
ROTATION = np.array([[0.6, 0.8, 0], [-0.8, 0.6, 0], [0, 0, 1]])
MTL = b"newmtl cloth\nKa 1 0 0\nillum 2\n"
MTL += b"newmtl ch\xeane\nmap_Kd -clamp off maps/oak.png\ndisp -mm 0 1 ../high.png\n"


@pytest.mark.parametrize("name", SAMPLES)
def test_every_sample_round_trips_unchanged_and_after_edit(tmp_path, caplog, name):
    shape = read_shape(FILES / name)
    write_shape(tmp_path / name, shape)
    assert (tmp_path / name).read_bytes() == (FILES / name).read_bytes()
    min_corner = shape.vertices.min(axis=0)
    if shape.is_mesh:
        result = apply_patch(shape, create_cut_patch(shape))
        result = apply_patch(result, create_part_patch(result, stools.ROD + min_corner))
    else:
        result = apply_patch(shape, Patch(np.array([1]), stools.ROD + min_corner))
    for shape in (result, replace_vertices(result, (result.vertices - min_corner) * 1.25 + min_corner)):
        caplog.clear()
        write_shape(tmp_path / name, shape)
        assert caplog.text == ""
        actual = read_shape(tmp_path / name)
        expected_points, actual_points = (
            s.vertices[s.faces].mean(axis=1) if s.is_mesh else s.vertices for s in (shape, actual)
        )
        distances = np.linalg.norm(expected_points[:, None] - actual_points, axis=2)
        assert len(expected_points) == len(actual_points)
        assert distances.min(axis=1).max() < 1e-6 * np.ptp(expected_points, axis=0).max()
        assert (actual.colors is None) == (shape.colors is None)
        assert (actual.uvs is None) == (shape.uvs is None)


def write_obj(directory, has_normals=True):
    """Write a stool in Windows-1252, with quads, and with relative indices in its second object."""
    lines = ["# a stool", "mtllib stool.mtl", "vt 0 0", "vt 2 0", "vt 2 2", "vt 0 2"]
    if has_normals:
        lines += [f"vn {x} {y} {z}" for x, y, z in np.eye(3).repeat(2, 0) * ([[-1], [1]] * 3)]
    for name, box, material, first_index in (
        ("cushion", stools.CUSHION, "cloth", 1),
        ("leg", stools.LEG, "chêne", -8),
    ):
        lines += [f"o {name}", *(f"v {x} {y} {z}" for x, y, z in box), "g all", f"usemtl {material}", "s 1"]
        for side, quad in enumerate(stools.QUADS + first_index):
            normal_suffix = f"/{side + 1}" if has_normals else ""
            lines.append("f " + " ".join(f"{vertex}/{i + 1}{normal_suffix}" for i, vertex in enumerate(quad)))
    (directory / "maps").mkdir(parents=True)
    (directory / "maps/oak.png").write_bytes(stools.WOOD)
    (directory / "stool.mtl").write_bytes(MTL)
    (directory / "stool.obj").write_bytes("\r\n".join([*lines, "l 9 10", "lod 3", ""]).encode("cp1252"))
    return directory / "stool.obj"


def write_and_open(path, shape, document_type=Obj):
    write_shape(path, shape)
    return document_type(Source.open(path, looks=True))


@pytest.mark.parametrize("normals", [True, False])
def test_added_part_only_appends_to_obj(tmp_path, normals):
    stool = read_shape(source := write_obj(tmp_path / "in", normals))
    output_document = write_and_open(tmp_path / "out/stool.obj", apply_patch(stool, create_part_patch(stool)))
    assert output_document.source.data.startswith(source.read_bytes())
    appended_bytes = output_document.source.data[len(source.read_bytes()) :]
    assert appended_bytes.startswith(b"o arm\r\ng arm\r\n")
    assert b"usemtl ch\xeane\r\n" in appended_bytes
    assert (b"\nvn " in appended_bytes) == normals
    assert (b"\ns off" in appended_bytes) == (not normals)
    assert (tmp_path / "out/stool.mtl").read_bytes() == MTL
    assert (tmp_path / "out/maps/oak.png").read_bytes() == stools.WOOD


@pytest.mark.parametrize("normals", [True, False])
def test_cut_obj_keeps_other_quads_groups_and_lines(tmp_path, normals):
    stool = read_shape(write_obj(tmp_path, normals))
    result = apply_patch(stool, create_cut_patch(stool))
    output_document = write_and_open(tmp_path / "out.obj", result)
    assert count_triangles(output_document.shape) == count_triangles(result)
    assert is_closed(output_document.shape)
    assert np.bincount(output_document.triangulation.sizes).tolist() == [0, 0, 0, 8, 10]
    assert (output_document.shape.face_objects == "cushion").sum() == 16
    assert set(output_document.smoothing_groups[-20:]) == {"1"}
    assert "\nl 11 12\nlod 3\n" in output_document.text
    assert sorted(output_document.shape.uvs.round(5).ravel()) == sorted(result.uvs.round(5).ravel())


def test_removing_obj_object_deletes_its_vertices(tmp_path):
    stool = read_shape(write_obj(tmp_path))
    output_document = write_and_open(
        tmp_path / "out.obj", apply_patch(stool, create_removal_patch(range(12)))
    )
    np.testing.assert_array_equal(output_document.shape.vertices, stools.LEG)
    assert "\nl 1 2\n" in output_document.text


def test_obj_normals_are_transformed_with_vertices(tmp_path):
    stool = read_shape(write_obj(tmp_path))
    output_document = write_and_open(
        tmp_path / "out.obj", dataclasses.replace(stool, vertices=stool.vertices * [1, 3, 1] @ ROTATION)
    )
    face_normals = normalize_vectors(
        compute_face_normals(output_document.shape.vertices[output_document.shape.faces])
    )
    np.testing.assert_allclose(
        output_document.read_normals(), face_normals[:, None].repeat(3, axis=1), atol=1e-6
    )


@pytest.mark.parametrize("converted", [False, True])
def test_existing_side_files_are_not_overwritten(tmp_path, converted):
    stool = read_shape(write_obj(tmp_path / "in"))
    (tmp_path / "out/deep/maps").mkdir(parents=True)
    existing_paths = [tmp_path / "out/deep" / name for name in ("stool.mtl", "maps/oak.png")]
    for existing_path in existing_paths:
        existing_path.write_bytes(b"mine")
    write_shape(
        tmp_path / "out/deep/stool.obj", dataclasses.replace(stool, origin=None) if converted else stool
    )
    assert [existing_path.read_bytes() for existing_path in existing_paths] == [b"mine"] * 2
    assert read_shape(tmp_path / "out/deep/stool.obj").materials == stool.materials
    assert converted or b"disp -mm 0 1 ../../high.png" in (tmp_path / "out/deep/stool-2.mtl").read_bytes()


def test_only_images_and_libraries_are_copied(tmp_path):
    source = write_obj(tmp_path / "in")
    source.write_bytes(source.read_bytes() + b"mtllib diary.txt\n")
    (tmp_path / "in/diary.txt").write_text("dear diary")
    (tmp_path / "in/stool.mtl").write_bytes(MTL + b"map_Ks diary.txt\n")
    write_shape(tmp_path / "out/stool.obj", read_shape(source))
    assert list((tmp_path / "out").rglob("*.txt")) == []


def write_ply(path, encoding, has_faces=True):
    header = (
        f"ply\nformat {encoding} 1.0\ncomment scanned\nelement vertex 8\n"
        + "".join(f"property float {name}\n" for name in ("x", "y", "z", "nx", "ny", "nz", "Heat"))
        + "property uchar label\n"
        + (
            "element face 6\nproperty list uchar int vertex_indices\nproperty short region\n"
            if has_faces
            else ""
        )
        + "element edge 2\nproperty int vertex1\nproperty int vertex2\nend_header\n"
    )
    normals = normalize_vectors(stools.CORNERS - 0.5)
    records = [
        ("7fB", [*p, *n, p[0] + p[1] + 0.5, 10 * i])
        for i, (p, n) in enumerate(zip(stools.CORNERS, normals, strict=True))
    ]
    if has_faces:
        records += [("B4ih", [4, *quad, 100 + i]) for i, quad in enumerate(stools.QUADS)]
    records += [("2i", [0, 1]), ("2i", [6, 7])]
    text = "".join(" ".join(map(str, values)) + "\n" for _, values in records).encode()
    packed_records = b"".join(struct.pack(">" + codes, *values) for codes, values in records)
    path.write_bytes(header.encode() + (text if encoding == "ascii" else packed_records))
    return path


@pytest.mark.parametrize("encoding", ["ascii", "binary_big_endian"])
def test_cut_updates_custom_ply_properties(tmp_path, encoding):
    box = read_shape(write_ply(tmp_path / "a.ply", encoding))
    output_document = write_and_open(tmp_path / "b.ply", apply_patch(box, create_cut_patch(box)), Ply)
    assert f"format {encoding} 1.0\ncomment scanned\n" in output_document.header
    assert "float Heat" in output_document.header
    assert is_closed(output_document.shape)
    vertices = output_document.elements["vertex"]
    faces = output_document.elements["face"]
    heat, x, y = vertices.read_scalars(["heat", "x", "y"])[:9].T
    np.testing.assert_allclose(heat, x + y + 0.5)
    assert set(vertices.read_scalars(["label"]).ravel()) <= set(range(0, 80, 10))
    assert np.bincount(faces.read_scalars(["region"]).ravel().astype(int))[100:].tolist() == [
        4,
        4,
        1,
        1,
        1,
        1,
    ]
    assert output_document.elements["edge"].read_scalars(["vertex1", "vertex2"]).tolist() == [[0, 1], [6, 7]]


def test_cloud_edit_updates_ply_properties_and_edges(tmp_path):
    cloud = read_shape(write_ply(tmp_path / "a.ply", "binary_big_endian", has_faces=False))
    output_document = write_and_open(
        tmp_path / "b.ply", apply_patch(cloud, Patch(np.array([0]), np.array([[1, 1, 1.25]]))), Ply
    )
    assert output_document.elements["vertex"].read_scalars(["label"]).ravel().tolist() == [
        *range(10, 80, 10),
        70,
    ]
    assert output_document.elements["edge"].read_scalars(["vertex1", "vertex2"]).tolist() == [[5, 6]]
    rotated_file = write_and_open(tmp_path / "b.ply", replace_vertices(cloud, cloud.vertices @ ROTATION), Ply)
    np.testing.assert_allclose(
        rotated_file.read_normals(), normalize_vectors(stools.CORNERS - 0.5) @ ROTATION, atol=1e-6
    )


def test_replaced_vertex_array_drops_custom_properties(tmp_path, caplog):
    cloud = read_shape(write_ply(tmp_path / "a.ply", "ascii", has_faces=False))
    output_document = write_and_open(
        tmp_path / "b.ply", dataclasses.replace(cloud, vertices=cloud.vertices[3:]), Ply
    )
    assert list(output_document.elements["vertex"].properties) == ["x", "y", "z"]
    assert "'label'" in caplog.text


def test_npy_and_xyz_keep_extra_columns(tmp_path):
    table = np.c_[stools.CORNERS, np.arange(8) + 300].astype(np.float32)
    np.save(tmp_path / "a.npy", table)
    np.savetxt(tmp_path / "a.xyz", table, "%.2f", ";", header="x;y;z;class", comments="")
    for name in ("a.npy", "a.xyz"):
        cloud = read_shape(tmp_path / name)
        write_shape(tmp_path / name, apply_patch(cloud, Patch(np.arange(6), np.array([[1, 1, 1.5]]))))
    np.testing.assert_array_equal(
        np.load(tmp_path / "a.npy"), np.r_[table[6:], np.float32([[1, 1, 1.5, 307]])], strict=True
    )
    assert (tmp_path / "a.xyz").read_text().split()[::3] == ["x;y;z;class", "1.0;1.0;1.5;307.00"]


def test_binary_stl_keeps_header_and_facet_colors(tmp_path):
    facets = (
        bytes(12) + t.astype("<f4").tobytes() + bytes([i, 0])
        for i, t in enumerate(stools.LEG[stools.TRIANGLES])
    )
    (tmp_path / "a.stl").write_bytes(b"COLOR=".ljust(80) + struct.pack("<I", 12) + b"".join(facets))
    write_shape(tmp_path / "b.stl", read_shape(tmp_path / "a.stl").keep_faces([3, 7]))
    data = (tmp_path / "b.stl").read_bytes()
    assert data[:6] == b"COLOR="
    assert list(data[84 + 48 :: 50]) == [3, 7]
