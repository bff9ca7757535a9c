import dataclasses

import numpy as np
import pytest
import trimesh

from ustnet_jax.data import alignment
from ustnet_jax.data.generated import COLLECTIONS
from ustnet_jax.data.prepare import Source, build_dataset
from ustnet_jax.geometry.frames import Frame, build_upright_rotation, sample_normalized_points
from ustnet_jax.geometry.pose.category import AXIS_ROTATIONS
from ustnet_jax.geometry.pose.heading import build_heading_rotation
from ustnet_jax.geometry.shape import Shape, convert_to_shape, join_shapes

Z_UP = build_upright_rotation("z")


@pytest.fixture(scope="module")
def meshes():
    collection = COLLECTIONS["chairs"]
    return [collection.make(seed, collection.domains[seed % 2]) for seed in range(60)]


@pytest.fixture(scope="module")
def normalized_clouds(meshes):
    return [Shape(sample_normalized_points(mesh, 3000)[0].astype(float)) for mesh in meshes]


def rotate_shape(shape, rotation):
    return Shape(shape.vertices @ rotation, shape.faces)


def rotate_first_shapes(shapes, count, rotation=Z_UP):
    return [rotate_shape(shape, rotation) for shape in shapes[:count]] + shapes[count:]


def add_floor(shape):
    height = shape.vertices[:, 1].min()
    return join_shapes(
        [shape, convert_to_shape(trimesh.creation.box(bounds=[[-3, height - 0.01, -3], [3, height, 3]]))]
    )


def normalize_mesh(mesh):
    return Shape(Frame.from_shape(mesh).normalize(mesh.vertices), mesh.faces)


def make_sources(shapes, domain="chairs", test_count=0):
    splits = ["train"] * (len(shapes) - test_count) + ["test"] * test_count
    return [
        Source(f"{index:02}", domain, split, lambda shape=shape: shape)
        for index, (shape, split) in enumerate(zip(shapes, splits, strict=True))
    ]


def assert_same_geometry(actual, expected):
    np.testing.assert_allclose(actual.points, expected.points, atol=1e-5)
    np.testing.assert_allclose(actual.originals.vertices, expected.originals.vertices, atol=1e-5)


def read_realigned_names(capsys):
    lines = capsys.readouterr().err.splitlines()
    return [line.split()[1].removesuffix(":") for line in lines if line.startswith("realigned")]


def test_consistent_shapes_are_unchanged_without_messages(meshes, capsys):
    sources = make_sources(meshes)
    assert_same_geometry(build_dataset(sources, align=True), build_dataset(sources))
    assert capsys.readouterr().err == ""


def test_rotated_and_cluttered_shapes_are_corrected_and_reported(meshes, capsys):
    shapes = meshes[:30]
    shapes[2] = rotate_shape(shapes[2], AXIS_ROTATIONS[9])
    shapes[4] = rotate_shape(shapes[4], build_heading_rotation(2.5))
    shapes[7] = add_floor(shapes[7])
    dataset = build_dataset(make_sources(shapes), align=True)
    np.testing.assert_allclose(dataset.points, build_dataset(make_sources(meshes[:30])).points, atol=1e-5)
    assert read_realigned_names(capsys) == ["chairs/02", "chairs/04", "chairs/07"]


@pytest.mark.parametrize("count", [18, 27])
def test_large_z_up_minority_is_rotated_and_reported(meshes, capsys, count):
    dataset = build_dataset(make_sources(rotate_first_shapes(meshes, count)), align=True)
    assert_same_geometry(dataset, build_dataset(make_sources(meshes)))
    assert read_realigned_names(capsys) == [f"chairs/{index:02}" for index in range(count)]


def test_mixed_domain_follows_consistent_domain_even_against_its_majority(meshes):
    consistent_sources = make_sources(meshes[:30], "consistent")
    mixed_sources = make_sources(rotate_first_shapes(meshes[30:], 18), "mixed")
    expected = build_dataset(consistent_sources + make_sources(meshes[30:], "mixed"))
    assert_same_geometry(build_dataset(consistent_sources + mixed_sources, align=True), expected)


def test_wholly_rotated_domain_is_unchanged_with_warning(meshes, capsys):
    sources = make_sources(meshes[:15]) + make_sources(rotate_first_shapes(meshes[15:30], 15), "lying")
    assert_same_geometry(build_dataset(sources, align=True), build_dataset(sources))
    assert "lying seem to have z up and to face -y" in capsys.readouterr().err


def test_ambiguous_up_axis_is_reported(meshes, capsys):
    sphere = convert_to_shape(trimesh.creation.icosphere())
    build_dataset(make_sources([*rotate_first_shapes(meshes[:20], 8), sphere]), align=True)
    assert "the up axis of chairs/20 is ambiguous" in capsys.readouterr().err


def test_benchmark_is_never_cropped_or_rotated(meshes, capsys):
    shapes = list(meshes)
    shapes[2] = rotate_shape(shapes[2], Z_UP)
    shapes[4] = rotate_shape(shapes[4], build_heading_rotation(0.4))
    shapes[59] = add_floor(shapes[59])
    sources = make_sources([normalize_mesh(shape) for shape in shapes], test_count=10)
    assert_same_geometry(build_dataset(sources, align=True), build_dataset(sources))
    assert "benchmark shape chairs/02 is unchanged" in capsys.readouterr().err


@pytest.mark.parametrize(
    "measure_size", [lambda p: np.ptp(p, axis=0).max(), lambda p: np.hypot.reduce(p, 1).max()]
)
def test_unit_cube_and_unit_sphere_normalizations_prevent_cropping(meshes, measure_size):
    shapes = [add_floor(meshes[0]), *meshes[1:20]]
    clouds = [sample_normalized_points(shape, 3000)[0].astype(float) for shape in shapes]
    sources = make_sources([Shape(cloud / measure_size(cloud)) for cloud in clouds])
    np.testing.assert_array_equal(build_dataset(sources, align=True).points, build_dataset(sources).points)


def test_floor_added_to_normalized_shape_is_removed(meshes, capsys):
    shapes = [normalize_mesh(mesh) for mesh in meshes[:20]]
    shapes[3] = add_floor(shapes[3])
    build_dataset(make_sources(shapes, test_count=4), align=True)
    assert read_realigned_names(capsys) == ["chairs/03"]


def test_benchmark_mixed_with_z_up_files_is_rotated(normalized_clouds, monkeypatch):
    monkeypatch.setattr(alignment, "BENCHMARK_SUBSET_SIZE", 20)
    dataset = build_dataset(
        make_sources(rotate_first_shapes(normalized_clouds, 18), test_count=10), align=True
    )
    expected = build_dataset(make_sources(normalized_clouds, test_count=10))
    np.testing.assert_allclose(dataset.points, expected.points, atol=1e-5)


def test_consistent_benchmark_is_only_checked_on_subset(normalized_clouds, monkeypatch):
    described_clouds = []
    compute_descriptor = alignment.compute_descriptor
    monkeypatch.setattr(alignment, "BENCHMARK_SUBSET_SIZE", 20)
    monkeypatch.setattr(
        alignment,
        "compute_descriptor",
        lambda cloud: described_clouds.append(cloud) or compute_descriptor(cloud),
    )
    build_dataset(make_sources(normalized_clouds, test_count=10), align=True)
    assert len(described_clouds) == 20


def test_identical_shapes_are_unchanged(meshes):
    sources = [dataclasses.replace(source, split=None) for source in make_sources([meshes[0]] * 10)]
    assert_same_geometry(build_dataset(sources, align=True), build_dataset(sources))
