import numpy as np
import pytest
import trimesh

from ustnet_jax.geometry.clipping import Triangles, cap_holes, find_boundary_edges, subtract_convex_region

CORNER_PLANES = np.array([[-1, 0, 0, -0.2], [0, -1, 0, -0.1], [0, 0, -1, 0.3]])  # x > 0.2, y > 0.1, z > -0.3
TOP_PLANE = np.array([[0, -1, 0, -0.1]])


def clip_mesh(mesh, planes, faces=None, is_solid=None):
    faces = mesh.faces if faces is None else faces
    return subtract_convex_region(
        np.array(mesh.vertices),
        Triangles.from_faces(np.array(faces)),
        planes,
        np.zeros(len(faces), int),
        is_solid,
    )


def build_trimesh(vertices, part):
    return trimesh.Trimesh(vertices, part.faces, process=False)


@pytest.mark.parametrize("subdivisions", [0, 2])
def test_clipping_box_corner_gives_two_manifolds_with_expected_volumes(subdivisions):
    box = trimesh.creation.box([1, 1, 1])
    for _ in range(subdivisions):
        box = box.subdivide()
    vertices, outside_triangles, inside_triangles = clip_mesh(box, CORNER_PLANES)
    for part, volume in ((outside_triangles, 1 - 0.3 * 0.4 * 0.8), (inside_triangles, 0.3 * 0.4 * 0.8)):
        assert build_trimesh(vertices, part).is_watertight
        assert build_trimesh(vertices, part).is_winding_consistent
        assert build_trimesh(vertices, part).volume == pytest.approx(volume)


def test_faces_outside_region_are_unchanged_even_if_planes_cross_them():
    sphere = trimesh.creation.icosphere(3, 0.5)
    _, outside_triangles, inside_triangles = clip_mesh(sphere, CORNER_PLANES)
    uncut_faces = np.setdiff1d(
        np.arange(len(sphere.faces)), inside_triangles.parents[~inside_triangles.is_cap]
    )
    is_uncut = np.isin(outside_triangles.parents, uncut_faces) & ~outside_triangles.is_cap
    assert 0 < len(uncut_faces) < len(sphere.faces)
    np.testing.assert_array_equal(outside_triangles.faces[is_uncut], sphere.faces[uncut_faces])


def test_plane_along_existing_edges_adds_no_vertices():
    box = trimesh.creation.box([1, 1, 1]).subdivide()
    vertices, outside_triangles, _ = clip_mesh(box, np.array([[0, -1, 0, 0.0]]))
    assert len(vertices) == len(box.vertices)
    assert build_trimesh(vertices, outside_triangles).volume == pytest.approx(0.5)


@pytest.mark.parametrize("inner_radius", [0.1, 0.4])
def test_hollow_cylinder_gets_annular_cap(inner_radius):
    pipe = trimesh.creation.annulus(
        inner_radius, 0.5, 1, transform=trimesh.geometry.align_vectors([0, 0, 1], [0, 1, 0])
    )
    vertices, outside_triangles, _ = clip_mesh(pipe, TOP_PLANE)
    assert build_trimesh(vertices, outside_triangles).is_watertight
    assert build_trimesh(vertices, outside_triangles).volume == pytest.approx(0.6 * pipe.volume)


def test_section_outside_solid_material_is_not_capped():
    sphere = trimesh.creation.icosphere(2, 0.5)
    bowl = sphere.faces[sphere.triangles_center[:, 1] < 0.3]
    _, outside_triangles, _ = clip_mesh(
        sphere, TOP_PLANE, bowl, is_solid=lambda points: np.linalg.norm(points, axis=1) > 0.45
    )
    assert not outside_triangles.is_cap.any()


def test_double_sided_mesh_with_different_diagonals_gets_one_cap():
    box = trimesh.creation.box([1, 1, 1])
    quads = np.array([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]])
    faces = quads[:, [0, 1, 2, 0, 2, 3, 3, 2, 1, 3, 1, 0]].reshape(-1, 3)
    vertices, outside_triangles, _ = clip_mesh(box, CORNER_PLANES, faces)
    assert not len(find_boundary_edges(outside_triangles.faces))
    assert build_trimesh(
        vertices, outside_triangles.select_faces(outside_triangles.is_cap)
    ).area == pytest.approx(0.3 * 0.4 + 0.3 * 0.8 + 0.4 * 0.8)


def test_cap_holes_closes_mesh_with_consistent_winding():
    sphere = trimesh.creation.icosphere(2, 0.5)
    open_faces = sphere.faces[np.abs(sphere.triangles_center[:, 1]) < 0.4]
    capped_mesh = build_trimesh(
        sphere.vertices, cap_holes(np.array(sphere.vertices), Triangles.from_faces(np.array(open_faces)))
    )
    assert len(find_boundary_edges(open_faces)) > 0
    assert capped_mesh.is_watertight
    assert capped_mesh.is_winding_consistent
