"""Behaviour common to all formats: size limits, and only `UserError` for any invalid input."""

import dataclasses
import io
import struct
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from ustnet_jax.errors import UserError
from ustnet_jax.formats import encode_shape_files, read_shape, source

FILES = Path(__file__).parents[1] / "files"
XYZ = "property float x\nproperty float y\nproperty float z\n"
PLY = "ply\nformat {} 1.0\nelement vertex {}\n" + XYZ + "end_header\n"
PCD = "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nPOINTS {}\nDATA {}\n"


def create_files_with_inflated_count(count):
    npy = io.BytesIO()
    np.lib.format.write_array_header_1_0(npy, {"descr": "<f8", "fortran_order": False, "shape": (count, 3)})
    faces = f"element face {count}\nproperty list uint int vertex_indices\nend_"
    return [
        ("a.npy", npy.getvalue()),
        ("a.off", f"OFF\n{count} 1 0\n0 0 0\n".encode()),
        ("a.pts", f"{count}\n0 0 0\n1 1 1\n".encode()),
        ("a.stl", bytes(80) + struct.pack("<I", count)),
        ("a.ply", PLY.format("ascii", count).encode() + b"0 0 0\n"),
        ("a.ply", PLY.format("binary_little_endian", count).encode() + bytes(12)),
        ("a.ply", PLY.format("binary_big_endian", 1).replace("end_", faces).encode() + b"\xff" * 20),
        ("a.pcd", PCD.format(count, "binary").encode() + bytes(12)),
        (
            "a.pcd",
            PCD.format(count, "binary_compressed").encode() + struct.pack("<3I", 4, 12 * count % 2**32, 0),
        ),
    ]


@pytest.mark.parametrize(
    ("name", "content"), create_files_with_inflated_count(10**9) + create_files_with_inflated_count(4 * 10**7)
)
def test_inflated_count_is_rejected_before_allocation(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match=r"limit|cut short"):
            read_shape(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("size", [1, 34, 80, 83])
def test_stl_with_truncated_header_is_rejected(tmp_path, size):
    (tmp_path / "a.stl").write_bytes((FILES / "stl_binary.stl").read_bytes()[:size])
    with pytest.raises(UserError, match="cut short"):
        read_shape(tmp_path / "a.stl")


def test_file_over_the_size_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(source, "MAX_FILE_BYTES", 100)
    with pytest.raises(UserError, match="limit of 100;"):
        read_shape(FILES / "obj_plain.obj")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("gone.obj", "No such file"),
        ("two\nlines.obj", "No such file"),
        ("a.3ds", "convert it"),
        *((name, "Blender.*glTF") for name in ("a.fbx", "a.usdz", "a.blend")),
        (".", "directory"),
    ],
)
def test_invalid_path_gives_single_line_error(tmp_path, name, cause):
    with pytest.raises(UserError, match=rf"\A.*{cause}.*\Z"):
        read_shape(tmp_path / name)


@pytest.mark.parametrize(
    "name",
    [
        "csv_pandas_index.csv",
        "glb_transform.glb",
        "npy_n6.npy",
        "obj_concave_ngon.obj",
        "obj_shapenet_style.obj",
        "off_coff.off",
        "ply_polygons_ascii.ply",
        "ply_polygons_le.ply",
        "ply_texcoord.ply",
        "pts_leica.pts",
        "stl_ascii.stl",
        "stl_binary.stl",
    ],
)
def test_corrupted_file_gives_valid_shape_or_user_error(tmp_path, name):
    rng = np.random.default_rng(0)
    original = (FILES / name).read_bytes()
    for _ in range(40):
        offset = rng.integers(len(original))
        inserted_bytes = rng.choice([b"", b"\n", b"-", b"9", b" ", rng.bytes(3)])
        (tmp_path / name).write_bytes(
            original[:offset] + inserted_bytes + original[offset + rng.choice([0, 1, 3, 9999]) :]
        )
        try:
            shape = read_shape(tmp_path / name)
            assert np.isfinite(shape.vertices).all()
        except UserError as error:
            assert name in str(error)
            assert len(str(error).splitlines()) == 1
        else:
            for target in {name, "a.glb"} - {"csv_pandas_index.csv", "pts_leica.pts"}:
                assert encode_shape_files(dataclasses.replace(shape, vertices=shape.vertices / 2), target)[
                    target
                ]


def test_reading_imports_no_heavy_library():
    script = (
        "import sys; from ustnet_jax.formats import read_shape; read_shape(sys.argv[1]);"
        "print(*{'jax', 'trimesh', 'scipy', 'PIL'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, FILES / "obj_materials.obj"]
    assert subprocess.check_output(command, text=True).strip() == ""
