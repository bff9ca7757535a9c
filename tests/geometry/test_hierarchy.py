import math

import numpy as np
import pytest
import trimesh

from tests.autoencoding.miniatures import build_grid_mesh
from ustnet_jax.data.generated import ellipses
from ustnet_jax.geometry import decimation
from ustnet_jax.geometry.connectivity import build_adjacency, describe_topology_difference
from ustnet_jax.geometry.decimation import decimate_mesh
from ustnet_jax.geometry.hierarchy import build_hierarchy
from ustnet_jax.geometry.projection import BarycentricPoints, compute_surface_distances, project_onto_mesh
from ustnet_jax.geometry.quadrature import build_quadrature
from ustnet_jax.geometry.remeshing import REMESHINGS
from ustnet_jax.geometry.sampling import compute_face_areas
from ustnet_jax.geometry.shape import Shape, join_shapes
from ustnet_jax.geometry.spirals import compute_spirals

SHEET = build_grid_mesh(17)
ELLIPSOID = ellipses.generate_ellipsoid(0, "ellipsoid")
IS_FLIPPED = np.random.default_rng(0).random((len(ELLIPSOID.faces), 1)) < 0.5
TEMPLATES = {
    "closed": ELLIPSOID,
    "open": SHEET,
    "flat": build_grid_mesh(9, bump=0),
    "several components": join_shapes(
        [SHEET, Shape(ELLIPSOID.vertices / 20, ELLIPSOID.faces), build_grid_mesh(2)]
    ),
    "non-manifold": Shape(
        SHEET.vertices, np.vstack([SHEET.faces, [[20, 21, 150], [20, 21, 200], [0, 90, 288]]])
    ),
    "inconsistent winding": Shape(
        ELLIPSOID.vertices, np.where(IS_FLIPPED, ELLIPSOID.faces, ELLIPSOID.faces[:, ::-1])
    ),
    "unused vertices": Shape(np.vstack([ELLIPSOID.vertices, np.ones((900, 3))]), ELLIPSOID.faces),
    "degenerate faces": Shape(
        SHEET.vertices, np.vstack([SHEET.faces, SHEET.faces[:9], [[3, 3, 4], [0, 0, 0]]])
    ),
    "coincident vertices": Shape((SHEET.vertices * 3).round(), SHEET.faces),
    "soup": Shape(
        ELLIPSOID.vertices[ELLIPSOID.faces].reshape(-1, 3), np.arange(ELLIPSOID.faces.size).reshape(-1, 3)
    ),
    "one triangle": Shape(np.eye(3), np.array([[0, 1, 2]])),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", TEMPLATES)
def test_hierarchy_is_valid_and_deterministic(name):
    vertex_count = len(TEMPLATES[name].vertices)
    for level, rebuilt_level in zip(*(build_hierarchy(TEMPLATES[name]) for _ in range(2)), strict=True):
        assert all(map(np.array_equal, level, rebuilt_level))
        assert level.spirals.shape == (vertex_count, 9)
        assert level.spirals[:, 0].tolist() == list(range(vertex_count))
        assert all(len(set(row) - {vertex_count}) == (row < vertex_count).sum() for row in level.spirals)
        assert len(set(level.kept)) == min(vertex_count, max(4, math.ceil(vertex_count / 4)))
        assert level.corners.max() < len(level.kept)
        assert level.weights.min() >= 0
        np.testing.assert_allclose(level.weights.sum(1), 1, atol=1e-6)
        vertex_count = len(level.kept)


def test_upsampling_inverts_downsampling():
    level = build_hierarchy(SHEET)[0]
    restored_vertices = BarycentricPoints(level.corners, level.weights).interpolate(
        SHEET.vertices[level.kept]
    )
    np.testing.assert_array_equal(restored_vertices[level.kept], SHEET.vertices[level.kept])
    assert np.abs(restored_vertices - SHEET.vertices).max() < 0.02


def test_decimation_preserves_closedness_and_boundary():
    kept_indices, faces = decimate_mesh(ELLIPSOID, 64)
    assert set(build_adjacency(faces, 64).data) == {2}
    assert np.linalg.det(ELLIPSOID.vertices[kept_indices][faces]).min() > 0
    flat_mesh = build_grid_mesh(17, bump=0)
    kept_indices, faces = decimate_mesh(flat_mesh, 30)
    assert compute_face_areas(Shape(flat_mesh.vertices[kept_indices], faces)).sum() == pytest.approx(4)


def test_decimating_fine_mesh_takes_few_rounds(monkeypatch):
    rounds = []
    select_collapses = decimation._select_collapses
    monkeypatch.setattr(
        decimation, "_select_collapses", lambda *arrays: rounds.append(1) or select_collapses(*arrays)
    )
    fine_mesh = build_grid_mesh(130)
    kept_indices, faces = decimate_mesh(fine_mesh, 9000)
    assert len(rounds) < 15
    assert compute_face_areas(Shape(fine_mesh.vertices[kept_indices], faces)).sum() == pytest.approx(
        compute_face_areas(fine_mesh).sum(), rel=1e-3
    )


def test_spiral_lists_rings_in_winding_order_from_top():
    flat_mesh = build_grid_mesh(9, bump=0)
    center = 40
    spiral = compute_spirals(flat_mesh, 19)[center]
    assert spiral[:7].tolist() == [40, 49, 39, 30, 31, 41, 50]
    x, y = (flat_mesh.vertices[spiral[7:]] - flat_mesh.vertices[center]).T[:2] * 4
    assert np.abs([x, y, x - y]).max(0).tolist() == [2] * 12
    assert (np.diff(np.unwrap(np.arctan2(y, x))) > 0).all()
    assert compute_spirals(flat_mesh, 10, dilation=2)[center].tolist() == spiral[::2].tolist()


def test_projection_matches_brute_force_for_mixed_triangle_sizes(random):
    mesh = join_shapes([ELLIPSOID, Shape(build_grid_mesh(2).vertices * 5, build_grid_mesh(2).faces)])
    points = random.normal(size=(60, 3)) * np.geomspace(0.3, 30, 60)[:, None]
    expected = trimesh.proximity.closest_point_naive(trimesh.Trimesh(mesh.vertices, mesh.faces), points)[0]
    np.testing.assert_allclose(
        project_onto_mesh(mesh, points).interpolate(mesh.vertices), expected, atol=1e-9
    )


@pytest.mark.parametrize("name", REMESHINGS)
def test_remeshing_preserves_surface(name):
    remeshed_sheet = REMESHINGS[name](SHEET)(SHEET.vertices)
    assert compute_surface_distances(SHEET, remeshed_sheet.vertices).max() < 1e-12
    assert compute_face_areas(remeshed_sheet).sum() == pytest.approx(
        compute_face_areas(SHEET).sum(), rel=0.01
    )
    if name == "shifted":
        assert np.median(np.linalg.norm(remeshed_sheet.vertices - SHEET.vertices, axis=1)) > 0.04
    elif name == "unbalanced":
        assert (remeshed_sheet.vertices[:, 0] > 0).sum() / (
            remeshed_sheet.vertices[:, 0] < 0
        ).sum() == pytest.approx(5, abs=0.3)
    elif name == "shuffled":
        assert describe_topology_difference(remeshed_sheet, SHEET)
    else:
        assert len(remeshed_sheet.vertices) == 73


def test_quadrature_weights_by_area_not_vertex_density():
    fine_mesh = build_grid_mesh(41)
    unbalanced_mesh = REMESHINGS["unbalanced"](fine_mesh)(fine_mesh.vertices)
    assert unbalanced_mesh.vertices[:, 0].mean() > 0.3
    for shape, tolerance in ((unbalanced_mesh, 0.003), (Shape(unbalanced_mesh.vertices), 0.08)):
        points, weights, _ = build_quadrature(shape, 8192)
        assert abs(np.average(points[:, 0], weights=weights)) < tolerance


def test_topology_ignores_the_order_of_faces_and_the_diagonals_of_quads():
    faces = SHEET.faces.copy()
    faces[:2] = [[0, 1, 17], [1, 18, 17]]
    assert describe_topology_difference(Shape(SHEET.vertices, faces[::-1, ::-1]), SHEET) is None
    permutation = np.arange(len(SHEET.vertices))
    permutation[[40, 41]] = 41, 40
    assert "joins its vertices differently" in describe_topology_difference(
        Shape(SHEET.vertices, permutation[faces]), SHEET
    )
