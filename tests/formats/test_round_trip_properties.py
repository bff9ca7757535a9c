"""Seeded property tests: reading a file and writing it again changes nothing."""

import dataclasses
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.formats import stools
from ustnet_jax.formats import WRITE_SUFFIXES, can_hold, read_shape, write_shape
from ustnet_jax.geometry.shape import Material, Shape

SETTINGS = settings(derandomize=True, database=None, deadline=None, max_examples=15)
# These vertices start every shape, so that it has an extent and its first face has an area.
FIRST_TRIANGLE = np.eye(3)
MESH_SUFFIXES = sorted(
    suffix for suffix in WRITE_SUFFIXES if can_hold(suffix, Shape(FIRST_TRIANGLE, np.array([[0, 1, 2]])))
)
CLOUD_SUFFIXES = sorted(suffix for suffix in WRITE_SUFFIXES if can_hold(suffix, Shape(FIRST_TRIANGLE)))
CASES = [(suffix, True) for suffix in MESH_SUFFIXES] + [(suffix, False) for suffix in CLOUD_SUFFIXES]
MATERIALS = (Material("oak", textures={"color": stools.WOOD}), Material("paint", color=(1, 0, 0, 1)))
# Every format stores float32 exactly. Reading drops a cloud's repeated (0, 0, 0), so 0 is excluded.
COORDINATES = st.floats(-8, 8, width=32).filter(lambda value: value != 0)


@st.composite
def draw_shape(draw, is_mesh):
    """Draw a point cloud or a triangle soup, which may have duplicate and degenerate elements."""
    extra_vertices = draw(
        arrays(float, (draw(st.integers(1, 12)), 3), elements=COORDINATES, fill=st.nothing())
    )
    vertices = np.r_[FIRST_TRIANGLE, extra_vertices]
    shape = Shape(vertices, colors=draw(st.none() | arrays(np.uint8, (len(vertices), 4))))
    if not is_mesh:
        return shape
    vertex_indices = st.integers(0, len(vertices) - 1)
    extra_faces = draw(
        arrays(np.int64, (draw(st.integers(1, 12)), 3), elements=vertex_indices, fill=st.nothing())
    )
    shape = dataclasses.replace(shape, faces=np.r_[[[0, 1, 2]], extra_faces])
    if not draw(st.booleans()):
        return shape
    face_count = len(shape.faces)
    return dataclasses.replace(
        shape,
        uvs=draw(arrays(float, (face_count, 3, 2), elements=st.floats(0, 1, width=16))),
        face_materials=draw(arrays(np.int64, face_count, elements=st.integers(0, len(MATERIALS) - 1))),
        materials=MATERIALS,
    )


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def sort_triangles(shape):
    """Return the exact corner positions of the faces, in an order that is independent of the file's."""
    return sorted(shape.vertices[shape.faces].tolist())


@pytest.mark.parametrize(("suffix", "is_mesh"), CASES)
@SETTINGS
@given(data=st.data())
def test_reading_then_writing_reproduces_every_byte(suffix, is_mesh, data):
    with tempfile.TemporaryDirectory() as root:
        source = Path(root, "source", f"a{suffix}")
        copy = Path(root, "copy", f"a{suffix}")
        write_shape(source, data.draw(draw_shape(is_mesh)))
        write_shape(copy, read_shape(source))
        assert read_files(copy.parent) == read_files(source.parent)


@pytest.mark.parametrize(("suffix", "is_mesh"), CASES)
@SETTINGS
@given(data=st.data())
def test_conversion_preserves_geometry_exactly(suffix, is_mesh, data):
    expected = data.draw(draw_shape(is_mesh))
    target_suffix = data.draw(st.sampled_from(MESH_SUFFIXES if is_mesh else CLOUD_SUFFIXES))
    with tempfile.TemporaryDirectory() as root:
        write_shape(Path(root, f"a{suffix}"), expected)
        write_shape(Path(root, f"b{target_suffix}"), read_shape(Path(root, f"a{suffix}")))
        actual = read_shape(Path(root, f"b{target_suffix}"))
    if is_mesh:
        assert sort_triangles(actual) == sort_triangles(expected)
    else:
        np.testing.assert_array_equal(actual.vertices, expected.vertices)


@pytest.mark.parametrize("suffix", MESH_SUFFIXES)
@SETTINGS
@given(data=st.data())
def test_patch_that_removes_faces_preserves_other_faces(suffix, data):
    with tempfile.TemporaryDirectory() as root:
        path = Path(root, f"a{suffix}")
        write_shape(path, data.draw(draw_shape(is_mesh=True)))
        source = read_shape(path)
        is_kept = data.draw(arrays(bool, len(source.faces)))
        is_kept |= (source.vertices[source.faces] == FIRST_TRIANGLE).all(axis=(1, 2))
        expected = source.keep_faces(is_kept)
        write_shape(path, expected)
        actual = read_shape(path)
    assert sort_triangles(actual) == sort_triangles(expected)
