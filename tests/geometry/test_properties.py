"""Seeded property tests of clipping and patching."""

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from ustnet_jax.geometry.clipping import PLANE_TOLERANCE, Triangles, subtract_convex_region
from ustnet_jax.geometry.directions import normalize_vectors
from ustnet_jax.geometry.patch import Patch, Role, apply_patch
from ustnet_jax.geometry.shape import Material, Shape

PROPERTY_SETTINGS = settings(max_examples=30, derandomize=True, database=None, deadline=None)

CLOSED_MESHES = {
    "box": trimesh.creation.box([1, 1, 1]).subdivide(),
    "sphere": trimesh.creation.icosphere(1, 0.5),
    "torus": trimesh.creation.torus(0.4, 0.15, major_sections=12, minor_sections=6),
}
SEEDS = st.integers(0, 2**32 - 1)


@st.composite
def generate_planes(draw):
    """Draw one to three planes, (P, 4). Small integer normals often hit vertices and faces exactly."""
    normal = st.tuples(*[st.integers(-3, 3)] * 3).filter(any)
    normals = draw(st.lists(normal, min_size=1, max_size=3))
    offsets = [draw(st.integers(-10, 10)) / 20 for _ in normals]
    return np.column_stack([normalize_vectors(np.array(normals, float)), offsets])


def clip_mesh(mesh, planes):
    faces = np.array(mesh.faces)
    component_labels = np.zeros(len(faces), int)
    return subtract_convex_region(
        np.array(mesh.vertices), Triangles.from_faces(faces), planes, component_labels
    )


def compute_signed_volume(vertices, faces):
    return np.linalg.det(vertices[faces]).sum() / 6


def is_closed(faces):
    """Return whether each directed edge occurs as often as its reverse."""
    edges = faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
    return sorted(edges.tolist()) == sorted(edges[:, ::-1].tolist())


@pytest.mark.parametrize("name", CLOSED_MESHES)
@PROPERTY_SETTINGS
@given(planes=generate_planes())
def test_clipping_conserves_volume(name, planes):
    mesh = CLOSED_MESHES[name]
    vertices, outside_triangles, inside_triangles = clip_mesh(mesh, planes)
    outside_volume = compute_signed_volume(vertices, outside_triangles.faces)
    inside_volume = compute_signed_volume(vertices, inside_triangles.faces)
    assert outside_volume + inside_volume == pytest.approx(mesh.volume)
    # A hole below `MIN_HOLE_AREA_FRACTION` is capped over, which moves volume from one part to the other.
    if mesh.is_convex:
        assert min(outside_volume, inside_volume) > -1e-9


@pytest.mark.parametrize("name", CLOSED_MESHES)
@PROPERTY_SETTINGS
@given(planes=generate_planes())
def test_clipping_closed_mesh_gives_closed_parts(name, planes):
    vertices, outside_triangles, inside_triangles = clip_mesh(CLOSED_MESHES[name], planes)
    assert is_closed(outside_triangles.faces)
    assert is_closed(inside_triangles.faces)
    assert (vertices[inside_triangles.faces] @ planes[:, :3].T < planes[:, 3] + PLANE_TOLERANCE).all()


def build_attributed_mesh(rng):
    """Return a sphere with random values in every vertex and face attribute."""
    sphere = CLOSED_MESHES["sphere"]
    face_count = len(sphere.faces)
    return Shape(
        np.array(sphere.vertices),
        np.array(sphere.faces),
        colors=rng.integers(256, size=(len(sphere.vertices), 4), dtype=np.uint8),
        face_colors=rng.integers(256, size=(face_count, 4), dtype=np.uint8),
        uvs=rng.random((face_count, 3, 2)),
        face_materials=rng.integers(2, size=face_count),
        materials=(Material("oak"), Material("steel")),
        face_objects=rng.choice(np.array(["seat", "leg"], object), face_count),
    )


def get_face_data(shape, faces):
    """Return every attribute of some faces, independent of how the vertices are indexed."""
    return {
        "vertices": shape.vertices[shape.faces[faces]],
        "colors": shape.colors[shape.faces[faces]],
        "face_colors": shape.face_colors[faces],
        "uvs": shape.uvs[faces],
        "face_materials": shape.face_materials[faces],
        "face_objects": shape.face_objects[faces],
    }


@PROPERTY_SETTINGS
@given(
    seed=SEEDS,
    removed=st.sets(st.integers(0, len(CLOSED_MESHES["sphere"].faces) - 1), max_size=40),
    roles=st.lists(st.sampled_from([Role.FRAGMENT, Role.CAP, Role.PART]), max_size=8),
)
def test_patch_changes_only_its_own_faces(seed, removed, roles):
    rng = np.random.default_rng(seed)
    mesh = build_attributed_mesh(rng)
    # Each new face has one new vertex, and shares an edge with its host.
    hosts = rng.integers(len(mesh.faces), size=len(roles))
    patch = Patch(
        removed=np.array(sorted(removed), int),
        vertices=rng.normal(size=(len(roles), 3)),
        faces=np.column_stack([mesh.faces[hosts, :2], len(mesh.vertices) + np.arange(len(roles))]),
        hosts=hosts,
        roles=np.array(roles, int),
    )
    input_data = get_face_data(mesh, np.arange(len(mesh.faces)))
    kept_faces = np.setdiff1d(np.arange(len(mesh.faces)), patch.removed)
    expected = get_face_data(mesh, kept_faces)

    result = apply_patch(mesh, patch)

    assert len(result.faces) == len(kept_faces) + len(roles)
    np.testing.assert_equal(get_face_data(result, np.arange(len(kept_faces))), expected)
    np.testing.assert_equal(get_face_data(mesh, np.arange(len(mesh.faces))), input_data)
