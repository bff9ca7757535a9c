import numpy as np
import pytest
import trimesh
from PIL import Image

from ustnet_jax.errors import UserError
from ustnet_jax.geometry.shape import NO_MATERIAL, Material, Shape, convert_to_shape, join_shapes

SQUARE = np.array([[0.0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]])
FACES = np.array([[0, 1, 2], [0, 2, 3]])


@pytest.mark.parametrize("value", [SQUARE.tolist(), SQUARE.astype(">f2"), trimesh.PointCloud(SQUARE)])
def test_points_convert_to_float64_cloud(value):
    shape = convert_to_shape(value)
    np.testing.assert_array_equal(shape.vertices, SQUARE, strict=True)
    assert shape.faces.shape == (0, 3)
    assert not shape.is_mesh


def test_trimesh_conversion_keeps_colors_uvs_and_texture():
    colored_shape = convert_to_shape(trimesh.Trimesh(SQUARE, FACES, vertex_colors=[1, 2, 3, 4]))
    assert colored_shape.colors.tolist() == [[1, 2, 3, 4]] * 4
    visual = trimesh.visual.TextureVisuals(uv=SQUARE[:, :2], image=Image.new("RGB", (2, 2)))
    textured_shape = convert_to_shape(trimesh.Trimesh(SQUARE, FACES, visual=visual))
    np.testing.assert_array_equal(textured_shape.uvs, SQUARE[FACES, :2])
    assert textured_shape.materials[0].textures["color"].startswith(b"\x89PNG")


def test_scene_is_joined_in_world_coordinates():
    scene = trimesh.Scene()
    for height in (1, 2):
        transform = trimesh.transformations.translation_matrix([0, 0, height])
        scene.add_geometry(trimesh.Trimesh(SQUARE, FACES), transform=transform)
    shape = convert_to_shape(scene)
    assert sorted(shape.vertices[shape.faces, 2].tolist()) == [[1] * 3] * 2 + [[2] * 3] * 2


@pytest.mark.parametrize(
    ("value", "expected_message"),
    [
        ("chair.obj", "this str is not"),
        (None, "array of numbers"),
        ([[1, 2, 3], [1, 2]], "array of numbers"),
        (SQUARE[None], r"\(1, 4, 3\)"),
        (trimesh.Scene(), "no vertices"),
        (np.where(SQUARE, np.inf, 0), "vertex 2 of 4"),
        (np.ones((5, 3)), "no extent"),
        (Shape(SQUARE, FACES + 1), "not among the 4"),
        (Shape(SQUARE, FACES / 2), "whole numbers"),
        (Shape(np.outer([0.1, 0.7, 1.3, 2], [1, 3, 7]), FACES), "zero area"),
        (Shape(SQUARE, FACES, uvs=np.zeros((4, 2))), "`uvs` must have shape"),
        (Shape(SQUARE, colors=np.ones((4, 4))), "uint8"),
        (Shape(SQUARE, FACES, face_materials=np.array([0, 0])), "must index"),
    ],
)
def test_invalid_value_raises_user_error(value, expected_message):
    with pytest.raises(UserError, match=expected_message):
        convert_to_shape(value)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_one_nondegenerate_face_is_valid_at_any_scale(scale):
    assert convert_to_shape(Shape(SQUARE * scale, np.array([[0, 0, 1]] * 50 + [[0, 1, 2]]))).is_mesh


def test_join_shapes_inverts_keep_faces_and_fills_missing_attributes():
    materials = (Material("oak"), Material("steel"))
    original = Shape(
        SQUARE, FACES, uvs=SQUARE[FACES, :2], face_materials=np.array([1, 0]), materials=materials
    )
    joined_shape = join_shapes([original.keep_faces([0]), original.keep_faces([1]), Shape(SQUARE, FACES[:1])])
    assert len(joined_shape.vertices) == 3 + 3 + 4
    np.testing.assert_array_equal(joined_shape.vertices[joined_shape.faces], SQUARE[FACES[[0, 1, 0]]])
    np.testing.assert_array_equal(joined_shape.uvs, [*original.uvs, np.zeros((3, 2))])
    assert joined_shape.face_materials.tolist() == [1, 0, NO_MATERIAL]
    assert joined_shape.materials == materials
