"""Edits by the built-in model of files whose other data, or whose levels of detail, must follow."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
import trimesh

import ustnet_jax as ust
from tests.formats.gltf_files import GlbFile, open_gltf, read_line_segments, write_and_open
from ustnet_jax.geometry.auxiliary_objects import parse_level_number
from ustnet_jax.geometry.detail_levels import propagate_deformation
from ustnet_jax.geometry.projection import compute_surface_distances
from ustnet_jax.geometry.sampling import compute_face_areas, sample_points
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.geometry.welding import compute_edge_keys

FILES = Path(__file__).parents[1] / "edited_files"
UPRIGHT = {"up": "y", "front": "z"}


@pytest.fixture(scope="module")
def model():
    return ust.load("demo")


@pytest.fixture
def translate_file(model, tmp_path):
    def translate(path, domain):
        output_path = tmp_path / f"result{path.suffix}"
        ust.write_shape(output_path, model.translate(ust.read_shape(path), to=domain, **UPRIGHT))
        return output_path

    return translate


@pytest.fixture(scope="module")
def chairs(model):
    """A coarse box chair in each domain."""
    armchair = ust.read_shape(FILES / "outline.glb", looks=False)
    armless = model.translate(armchair, to="armless", **UPRIGHT)
    return {
        "armchair": Shape(armchair.vertices, armchair.faces),
        "armless": Shape(armless.vertices, armless.faces),
    }


def subdivide_mesh(shape):
    return Shape(*trimesh.remesh.subdivide(shape.vertices, shape.faces))


def measure_deviation(first, second):
    """The two-sided Hausdorff distance."""
    return max(
        compute_surface_distances(a, sample_points(b, 2000)).max()
        for a, b in ((first, second), (second, first))
    )


def test_polypaint_follows_vertices(translate_file):
    result = ust.read_shape(translate_file(FILES / "zbrush.obj", "armless"))
    expected = np.where(result.vertices[:, 1:2] > 0.5, [255, 0, 0, 255], [0, 0, 255, 255])
    np.testing.assert_array_equal(result.colors, expected)


def test_no_line_remains_on_removed_arms(translate_file):
    document = open_gltf(translate_file(FILES / "lines.glb", "armless"))
    segments = read_line_segments(document)
    points = np.concatenate([segments[:, 0], segments.mean(axis=1), segments[:, 1]])
    assert compute_surface_distances(document.shape, points).max() < 1e-5
    assert len(segments) > 150


def test_outline_indices_are_triangle_edges(translate_file):
    document = open_gltf(translate_file(FILES / "outline.glb", "armless"))
    outline = document.instances[0].primitive["extensions"]["CESIUM_primitive_outline"]
    edges = document.container.read_accessor(outline["indices"]).reshape(-1, 2).astype(int)
    faces = document.shape.faces
    assert np.isin(compute_edge_keys(*edges.T), compute_edge_keys(faces, np.roll(faces, 1, axis=1))).all()
    assert len(edges) > 150


def test_feature_ids_are_not_interpolated(translate_file):
    document = open_gltf(translate_file(FILES / "features.glb", "armless"))
    assert set(document.container.read_attribute(document.instances[0].primitive, "_FEATURE_ID_0").flat) <= {
        0,
        1,
        4,
        5,
    }


def test_part_gets_animation_pointer_channel(translate_file):
    (animation,) = open_gltf(translate_file(FILES / "pointer.glb", "armchair")).json["animations"]
    extensions = [
        channel["target"]["extensions"]["KHR_animation_pointer"] for channel in animation["channels"]
    ]
    assert extensions == [{"pointer": "/nodes/0/weights"}, {"pointer": "/nodes/1/weights"}]


def test_part_gets_second_uv_set_at_body_texel_density(translate_file):
    document = open_gltf(translate_file(FILES / "variants.glb", "armchair"))
    densities = []
    for instance in document.instances:
        faces = document.container.read_indices(instance.primitive).reshape(-1, 3)
        uvs = np.pad(document.container.read_attribute(instance.primitive, "TEXCOORD_1"), ((0, 0), (0, 1)))
        positions = document.container.read_attribute(instance.primitive, "POSITION")
        densities.append(
            compute_face_areas(Shape(uvs, faces)).sum() / compute_face_areas(Shape(positions, faces)).sum()
        )
    body_density, part_density = densities
    assert 0.3 < part_density / body_density < 3


def test_adding_arms_preserves_instanced_castors(translate_file):
    document = open_gltf(translate_file(FILES / "five_castors_optimized.glb", "armchair"))
    assert len(document.scene.gpu_instances) == 5
    assert "armchair_part" in document.shape.face_objects


def test_cloud_edit_ignores_repeated_origin(model, chairs):
    points = sample_points(chairs["armless"], 4000)
    expected = model.translate(points, to="armchair").vertices
    result = model.translate(np.r_[np.zeros((200, 3)), points], to="armchair").vertices
    np.testing.assert_array_equal(result[200:], expected)


def test_each_named_level_gets_own_part(translate_file):
    nodes = open_gltf(translate_file(FILES / "named_lod.glb", "armchair")).json["nodes"]
    children = {node["name"]: [nodes[child]["name"] for child in node["children"]] for node in nodes[:2]}
    assert children == {"Chair_LOD0": ["armchair_part_LOD0"], "Chair_LOD1": ["armchair_part_LOD1"]}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Chair_LOD1", 1),
        ("chair.lod_2.001", 2),
        ("ChairLOD0", 0),
        ("lod3", 3),
        ("Clod1", None),
        ("Lodge", None),
    ],
)
def test_level_number_is_parsed_from_name(name, expected):
    assert parse_level_number(name) == expected


def write_levels(path, coarse, layout):
    file = GlbFile()
    fine_level = subdivide_mesh(coarse)
    if layout == "MSFT_lod":
        lower_node = file.add_shape(coarse, is_root=False)
        file.add_shape(fine_level, extensions={"MSFT_lod": {"ids": [lower_node]}})
    elif layout == "groups":
        for number, shape in enumerate((fine_level, coarse)):
            file.add_node(name=f"LOD{number}", children=[file.add_shape(shape, name="frame", is_root=False)])
    else:
        file.add_shape(fine_level, name="Chair")
        file.add_shape(coarse, name="Chair_LOD1", translation=[2 * (layout == "side by side"), 0, 0])
    return file.save(path)


def read_levels(path):
    """The two levels, each centred on x = 0."""
    document = open_gltf(path)
    if document.hidden_levels:
        return document.shape, document.hidden_levels[0].shape
    is_lower = np.array([parse_level_number(name) == 1 for name in document.shape.face_objects])
    levels = [document.shape.keep_faces(mask) for mask in (~is_lower, is_lower)]
    return [
        Shape(level.vertices - [round(level.vertices[:, 0].mean()), 0, 0], level.faces) for level in levels
    ]


@pytest.mark.parametrize("layout", ["MSFT_lod", "groups", "untagged finest", "side by side"])
@pytest.mark.parametrize(("source", "target"), [("armchair", "armless"), ("armless", "armchair")])
def test_every_level_is_edited_alike(translate_file, chairs, tmp_path, caplog, layout, source, target):
    fine_level, coarse_level = read_levels(
        translate_file(write_levels(tmp_path / "a.glb", chairs[source], layout), target)
    )
    assert measure_deviation(fine_level, chairs[source]) > 0.1
    assert measure_deviation(fine_level, coarse_level) < 0.02
    assert caplog.text == ""


@pytest.mark.parametrize("layout", ["MSFT_lod", "groups"])
def test_every_level_is_interpolated_alike(model, chairs, tmp_path, layout):
    shape = ust.read_shape(write_levels(tmp_path / "a.glb", chairs["armless"], layout))
    ust.write_shape(tmp_path / "b.glb", model.interpolate(shape, to="armchair", frames=3, **UPRIGHT)[1])
    fine_level, coarse_level = read_levels(tmp_path / "b.glb")
    assert measure_deviation(fine_level, chairs["armless"]) > 0.05
    assert measure_deviation(fine_level, coarse_level) < 0.02


def test_hidden_level_follows_motion_before_and_after_edit(model, chairs, tmp_path):
    shape = ust.read_shape(write_levels(tmp_path / "a.glb", chairs["armchair"], "MSFT_lod"))
    edited_shape = model.translate(
        dataclasses.replace(shape, vertices=shape.vertices * 3 + 5), "armless", **UPRIGHT
    )
    ust.write_shape(
        tmp_path / "b.glb", dataclasses.replace(edited_shape, vertices=(edited_shape.vertices - 5) / 3)
    )
    assert measure_deviation(read_levels(tmp_path / "b.glb")[1], chairs["armless"]) < 0.02


def test_hidden_level_of_removed_object_is_removed(model, chairs, tmp_path):
    armless = ust.read_shape(write_levels(tmp_path / "a.glb", chairs["armless"], "MSFT_lod"))
    arms = model.edit(armless, to="armchair", **UPRIGHT).added
    file = GlbFile()
    for shape in (chairs["armless"], arms):
        file.add_shape(shape, extensions={"MSFT_lod": {"ids": [file.add_shape(shape, is_root=False)]}})
    result = model.translate(ust.read_shape(file.save(tmp_path / "b.glb")), to="armless", **UPRIGHT)
    nodes = write_and_open(tmp_path / "c.glb", result).json["nodes"]
    assert ["mesh" in node for node in nodes] == [True, True, False, False]


def test_hidden_level_that_is_not_edited_is_reported(chairs, tmp_path, caplog):
    shape = ust.read_shape(write_levels(tmp_path / "a.glb", chairs["armchair"], "MSFT_lod"))
    ust.write_shape(tmp_path / "b.glb", shape.keep_faces(np.arange(100)))
    assert "finest level of detail only" in caplog.text


def test_deformation_extends_to_named_level(chairs, tmp_path):
    shape = ust.read_shape(write_levels(tmp_path / "a.glb", chairs["armless"], "side by side"))
    faces = np.flatnonzero(shape.face_objects == "Chair")
    vertices = shape.vertices.copy()
    vertices[np.unique(shape.faces[faces]), 1] *= 2
    np.testing.assert_allclose(
        propagate_deformation(shape, faces, vertices), shape.vertices * [1, 2, 1], atol=1e-6
    )
