"""Selecting faces by the name of an object, group, node, mesh or material."""

import json

import numpy as np
import pytest

from ustnet_jax.formats import read_shape, write_shape
from ustnet_jax.formats.names import find_named_faces, select_named_faces
from ustnet_jax.geometry.shape import Shape

VERTEX_LINES = "v 0 0 0\nv 1 0 0\nv 0 1 0\n"
FACE_LINE = "f 1 2 3\n"


def read_obj(directory, *headers):
    """Read an OBJ file with one face after each of `headers`."""
    path = directory / "shape.obj"
    path.write_text(VERTEX_LINES + "".join(f"{header}\n{FACE_LINE}" for header in headers))
    return read_shape(path)


def select_indices(shape, pattern):
    return np.flatnonzero(select_named_faces(shape, pattern)).tolist()


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("CHAIR", [0, 1, 2]),
        ("arms", [1, 2]),
        ("left", [1]),
        ("leather", [2, 3]),
        ("l*t", [1]),
        ("lamp[1]", [3]),
        ("arm", []),
    ],
)
def test_obj_objects_groups_and_materials_are_selected(tmp_path, pattern, expected):
    shape = read_obj(tmp_path, "o Chair\ng Seat", "g Arms Left", "g Arms Right\nusemtl Leather", "o Lamp[1]")
    assert select_indices(shape, pattern) == expected


def test_groups_survive_keep_faces(tmp_path):
    shape = read_obj(tmp_path, "o Chair\ng Seat", "g Arms", "g Back").keep_faces(np.array([2, 1]))
    assert select_indices(shape, "arms") == [1]
    assert "Seat" not in find_named_faces(shape)


def test_gltf_ancestors_and_meshes_are_selected(tmp_path):
    path = tmp_path / "shape.gltf"
    names = np.array(["Body", "Left", "Right"], object)
    write_shape(path, Shape(np.eye(3), np.tile([0, 1, 2], (3, 1)), face_objects=names))
    gltf = json.loads(path.read_text())
    gltf["nodes"].append({"name": "Arms", "children": [1, 2]})
    gltf["scenes"][0]["nodes"] = [0, 3]
    gltf["meshes"][2]["name"] = "Cylinder"
    path.write_text(json.dumps(gltf))
    shape = read_shape(path)
    assert select_indices(shape, "arms") == [1, 2]
    assert select_indices(shape, "cylinder") == [2]


def test_name_selects_blender_duplicates(tmp_path):
    shape = read_obj(tmp_path, "o Body", "o Arm", "o Arm.001")
    assert select_indices(shape, "arm") == [1, 2]
    assert select_indices(shape, "arm.001") == [2]


def test_name_selects_all_levels_of_detail(tmp_path):
    assert select_indices(read_obj(tmp_path, "o Body_LOD0", "o Arm_LOD0", "o Arm_LOD1"), "arm") == [1, 2]


def test_duplicates_are_omitted_if_they_complete_the_mesh(tmp_path):
    assert select_indices(read_obj(tmp_path, "o Cube.001", "o Cube"), "cube") == [1]


def test_cloud_has_no_names():
    assert find_named_faces(Shape(np.eye(3))) == {}
