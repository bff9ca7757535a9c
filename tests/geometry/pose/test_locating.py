import dataclasses

import numpy as np
import pytest
import trimesh

from ustnet_jax.data.generated import COLLECTIONS
from ustnet_jax.errors import UserError
from ustnet_jax.geometry.frames import Frame, sample_normalized_points
from ustnet_jax.geometry.pose.category import AXIS_ROTATIONS, Category
from ustnet_jax.geometry.pose.heading import build_heading_rotation
from ustnet_jax.geometry.pose.locating import locate_objects
from ustnet_jax.geometry.pose.objects import _split_scene
from ustnet_jax.geometry.pose.selection import Selection
from ustnet_jax.geometry.sampling import sample_points
from ustnet_jax.geometry.shape import Shape, convert_to_shape, join_shapes


def generate_shape(name, seed):
    collection = COLLECTIONS[name]
    return collection.make(seed, collection.domains[seed % len(collection.domains)])


def build_category(name):
    return Category.from_clouds(
        [sample_normalized_points(generate_shape(name, seed), 3000)[0] for seed in range(40)]
    )


def rotate_shape(shape, rotation):
    return Shape(shape.vertices @ rotation, shape.faces)


def build_box(low, high):
    return convert_to_shape(trimesh.creation.box(bounds=[low, high]))


CHAIR = generate_shape("chairs", 1000)
LOW = CHAIR.vertices.min(0)
HIGH = CHAIR.vertices.max(0)
FLOOR = build_box([-3, LOW[1] - 0.02, -3], [3, LOW[1], 3])


@pytest.fixture(scope="module")
def category():
    return build_category("chairs")


def test_axis_rotations_and_headings_are_recovered_exactly(category):
    for rotation in [
        *AXIS_ROTATIONS,
        build_heading_rotation(0.1),
        build_heading_rotation(2.2) @ AXIS_ROTATIONS[9],
    ]:
        (located_object,) = locate_objects(rotate_shape(CHAIR, rotation), category)
        np.testing.assert_allclose(located_object.frame.rotation, rotation, atol=1e-6)
        assert located_object.frame.scale == pytest.approx(Frame.from_shape(CHAIR).scale)


@pytest.mark.parametrize("name", ["animals", "planes"])
def test_cloud_orientation_is_recovered_for_other_categories(name):
    category = build_category(name)
    cloud = Shape(sample_points(generate_shape(name, 1000), 3000))
    assert np.array_equal(locate_objects(cloud, category)[0].frame.rotation, np.eye(3))
    rotation = build_heading_rotation(2.0) @ AXIS_ROTATIONS[14]
    np.testing.assert_allclose(
        locate_objects(rotate_shape(cloud, rotation), category)[0].frame.rotation, rotation, atol=0.05
    )


def test_explicit_direction_is_used_and_missing_one_is_estimated(category):
    assert locate_objects(CHAIR, category, up="-x")[0].frame.up.tolist() == [-1, 0, 0]
    assert locate_objects(CHAIR, category, front="x")[0].frame.front.tolist() == [1, 0, 0]
    rotated_chair = rotate_shape(CHAIR, build_heading_rotation(np.pi / 2))
    np.testing.assert_allclose(
        locate_objects(rotated_chair, category, up="y")[0].frame.front, [-1, 0, 0], atol=1e-9
    )
    assert np.array_equal(locate_objects(rotated_chair, None)[0].frame.rotation, np.eye(3))
    with pytest.raises(UserError, match="along the up axis"):
        locate_objects(CHAIR, category, up="z", front="-z")


@pytest.mark.parametrize("background", [FLOOR, build_box(LOW, HIGH), build_box([9e5] * 3, [9e5 + 0.01] * 3)])
def test_floor_enclosing_box_and_outlier_are_excluded(category, background):
    (located_object,) = locate_objects(
        rotate_shape(join_shapes([CHAIR, background]), AXIS_ROTATIONS[9]), category
    )
    assert located_object.faces.tolist() == list(range(len(CHAIR.faces)))
    np.testing.assert_allclose(located_object.frame.rotation, AXIS_ROTATIONS[9], atol=1e-9)


def test_named_collision_mesh_is_excluded_without_category():
    combined_shape = join_shapes([CHAIR, build_box(LOW, (LOW + HIGH) / 2)])
    names = np.array(["seat"] * len(CHAIR.faces) + ["UCX_seat_01"] * 12, object)
    assert len(locate_objects(dataclasses.replace(combined_shape, face_objects=names), None)[0].faces) == len(
        CHAIR.faces
    )


def test_floor_and_outliers_are_excluded_from_cloud(category, random):
    floor = random.uniform(-1, 1, (6000, 3)) * [1, 0.002, 1] + [0, LOW[1], 0]
    points = np.vstack([sample_points(CHAIR, 4000), floor, random.uniform(2, 4, (5, 3))])
    (located_object,) = locate_objects(Shape(points), category)
    assert located_object.faces.max() < 4000
    assert len(located_object.faces) > 3800


def test_table_top_is_not_classified_as_floor():
    category = build_category("tables")
    table = generate_shape("tables", 1000)
    for rotation in AXIS_ROTATIONS[::5]:
        assert len(locate_objects(rotate_shape(table, rotation), category)[0].faces) == len(table.faces)


def test_two_chairs_are_located_separately(category):
    second_chair = rotate_shape(generate_shape("chairs", 1001), build_heading_rotation(0.5))
    objects = locate_objects(
        join_shapes([CHAIR, Shape(second_chair.vertices + np.array([1.5, 0, 0]), second_chair.faces)]),
        category,
    )
    assert sorted(len(located_object.faces) for located_object in objects) == sorted(
        [len(CHAIR.faces), len(second_chair.faces)]
    )


def test_category_file_round_trips_and_truncation_is_detected(category, tmp_path):
    category.save(path := tmp_path / "orientation.npz")
    assert np.array_equal(Category.load(path).examples, category.examples)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(UserError, match="damaged"):
        Category.load(path)


@pytest.mark.parametrize("count", [2, 5, 40])
def test_sparse_planar_and_collinear_clouds_get_valid_frames(category, count, random):
    for extent in ([1, 1, 1], [1, 0, 1], [0, 1, 0]):
        for _ in range(4):
            frame = locate_objects(Shape(random.normal(size=(count, 3)) * extent), category)[0].frame
            assert frame.scale > 0
            assert np.linalg.det(frame.rotation) == pytest.approx(1)


def test_sparsely_connected_clusters_form_one_object():
    seat = sample_points(CHAIR, 4000)
    wire_offsets = np.arange(1, 9)[:, None] * [0, -0.04 * np.linalg.norm(HIGH - LOW), 0]
    wire = seat[seat[:, 1].argmin()] + wire_offsets
    base = sample_points(build_box(wire[-1] - [0.2, 0.02, 0.2], wire[-1] + [0.2, 0, 0.2]), 1000)
    cloud = Shape(np.vstack([seat, wire, base]))
    (located_object,) = _split_scene(
        Selection(cloud), lambda points: float(np.ptp(points[:, 1]) + (len(points) < 2000))
    )
    assert len(located_object.elements) == len(cloud.vertices)
