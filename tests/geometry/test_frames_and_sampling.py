import numpy as np
import pytest

from ustnet_jax.geometry.distances import compute_one_sided_distances, compute_two_sided_distances
from ustnet_jax.geometry.frames import Frame
from ustnet_jax.geometry.sampling import sample_points
from ustnet_jax.geometry.shape import Shape

# Areas 0.5 at z = 0, and 4.5 at z = 1.
TRIANGLES = Shape(
    np.array([[0.0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [3, 0, 1], [0, 3, 1]]),
    np.array([[0, 1, 2], [3, 4, 5]]),
)


def test_mesh_is_sampled_uniformly_by_area():
    points = sample_points(TRIANGLES, 40_000)
    large_face_points = points[points[:, 2] == 1]
    assert len(large_face_points) / len(points) == pytest.approx(0.9, abs=0.01)
    assert large_face_points.mean(0) == pytest.approx([1, 1, 1], abs=0.02)
    assert (large_face_points[:, :2].sum(1) <= 3).all()


def test_sampling_matches_reference_used_by_stored_datasets(random):
    mesh = Shape(random.normal(size=(30, 3)), random.integers(0, 30, (50, 3)))
    corners = mesh.vertices[mesh.faces]
    generator = np.random.default_rng(0)
    edges = corners[:, 1:] - corners[:, :1]
    areas = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1)
    faces = generator.choice(50, 999, p=areas / areas.sum())
    weights = generator.random((999, 2, 1))
    weights = np.where(weights.sum(1, keepdims=True) > 1, 1 - weights, weights)
    for _ in range(2):
        points = sample_points(mesh, 999)
        np.testing.assert_allclose(points, corners[faces, 0] + (weights * edges[faces]).sum(1), atol=1e-14)
        points += 1  # Mutating a result must not corrupt the cached variates.


def test_sampling_zero_area_mesh_raises_value_error():
    with pytest.raises(ValueError, match="area is 0"):
        sample_points(Shape(np.ones((3, 3)), np.array([[0, 1, 2]])), 5)


def test_small_cloud_is_exhausted_before_points_repeat(random):
    cloud = random.normal(size=(7, 3))
    points = sample_points(Shape(cloud), 20)
    assert points.shape == (20, 3)
    np.testing.assert_array_equal(np.unique(points[:7], axis=0), np.unique(cloud, axis=0))


def test_frame_ignores_unused_vertices_and_degenerate_faces():
    mesh_with_outliers = Shape(
        np.vstack([TRIANGLES.vertices, [[99, 0, 0], [0, -99, 0]]]), np.vstack([TRIANGLES.faces, [0, 0, 6]])
    )
    expected = Frame.from_shape(TRIANGLES)
    actual = Frame.from_shape(mesh_with_outliers)
    assert actual.scale == expected.scale
    np.testing.assert_array_equal(actual.center, expected.center)


@pytest.mark.parametrize("up", "xyz")
def test_frame_maps_up_axis_to_y_and_round_trips_large_coordinates(up, random):
    extent = np.where([axis == up for axis in "xyz"], 10, 1)
    points = random.random((100, 3)) * extent + [500_000, 6_000_000, 300]
    frame = Frame.from_shape(Shape(points), up)
    normalized_points = frame.normalize(points)
    assert np.linalg.det(frame.rotation) == pytest.approx(1)
    assert normalized_points[:, 1].argmax() == points[:, "xyz".index(up)].argmax()
    assert np.linalg.norm(np.ptp(normalized_points, axis=0)) == pytest.approx(2)
    np.testing.assert_allclose(
        frame.denormalize(normalized_points.astype(np.float32)), points, rtol=0, atol=1e-6
    )


def test_reported_distances_are_directed_and_not_squared():
    one_point = np.zeros((1, 1, 3))
    two_points = np.array([[[0.0, 0, 0], [3, 4, 0]]])
    assert compute_one_sided_distances(one_point, two_points) == 0
    assert compute_one_sided_distances(two_points, one_point) == 2.5
    assert compute_two_sided_distances(one_point, two_points) == 1.25
