"""Data that is indexed by vertex, or that lies on the surface, is updated by a patch or causes an error."""

import copy

import numpy as np
import pytest

from tests.formats import stools
from tests.formats.gltf_files import GlbFile, read_line_segments, write_and_open
from tests.formats.stools import (
    CORNERS,
    QUADS,
    TRIANGLES,
    count_triangles,
    create_cut_patch,
    create_part_patch,
    create_removal_patch,
)
from ustnet_jax.errors import UserError
from ustnet_jax.formats import read_shape, write_shape
from ustnet_jax.formats.obj import Obj
from ustnet_jax.formats.ply import Ply
from ustnet_jax.formats.source import Source
from ustnet_jax.geometry.clipping import Triangles, subtract_convex_region
from ustnet_jax.geometry.patch import Patch, Role, apply_patch, replace_vertices
from ustnet_jax.geometry.shape import Shape

CUBE = Shape(CORNERS, TRIANGLES)
CUBE_EDGES = np.unique(np.sort(np.dstack([QUADS, np.roll(QUADS, 1, axis=1)]).reshape(-1, 2)), axis=0)
CUT_HEIGHT = 0.3
# The bottom square, and the four vertical edges up to the cut.
REMAINING_EDGE_LENGTHS = [CUT_HEIGHT] * 4 + [1] * 4


def cut_off_top(shape):
    plane = np.array([[0, -1, 0, -CUT_HEIGHT]])
    pieces = np.zeros(len(shape.faces), int)
    vertices, kept_triangles, _ = subtract_convex_region(
        shape.vertices, Triangles.from_faces(shape.faces), plane, pieces
    )
    new_triangles = kept_triangles.select_faces(
        kept_triangles.is_cap | (kept_triangles.faces != shape.faces[kept_triangles.parents]).any(axis=1)
    )
    removed_faces = np.flatnonzero(shape.vertices[shape.faces, 1].max(axis=1) > CUT_HEIGHT)
    roles = np.where(new_triangles.is_cap, Role.CAP, Role.FRAGMENT)
    return apply_patch(
        shape,
        Patch(
            removed_faces, vertices[len(shape.vertices) :], new_triangles.faces, new_triangles.parents, roles
        ),
    )


def compute_lengths(segments):
    return sorted(np.linalg.norm(segments[:, 1] - segments[:, 0], axis=1))


def format_obj(vertices, *statements):
    faces = [f"f {a} {b} {c}" for a, b, c in TRIANGLES + 1]
    return "\n".join([*(f"v {x} {y} {z}" for x, y, z in vertices), *faces, *statements, ""])


@pytest.mark.parametrize("offset", [0, 0.002])
def test_gltf_lines_are_clipped_with_surface(tmp_path, offset):
    file = GlbFile()
    file.add_shape(CUBE)
    file.add_node(file.create_primitive(CORNERS + offset * (2 * CORNERS - 1) * [1, 0, 1], CUBE_EDGES, mode=1))
    document = write_and_open(tmp_path / "b.glb", cut_off_top(read_shape(file.save(tmp_path / "a.glb"))))
    segments = read_line_segments(document)
    assert compute_lengths(segments) == pytest.approx(REMAINING_EDGE_LENGTHS, abs=1e-6 + 2 * offset)


@pytest.mark.parametrize(("mode", "expected"), [(2, [0.3, 0.3, 1]), (3, [0.3, 0.3])])
def test_gltf_line_loops_and_strips_are_clipped(tmp_path, mode, expected):
    file = GlbFile()
    file.add_node(
        file.create_primitive(CORNERS, TRIANGLES), file.create_primitive(CORNERS, [0, 2, 3, 1], mode=mode)
    )
    document = write_and_open(tmp_path / "b.glb", cut_off_top(read_shape(file.save(tmp_path / "a.glb"))))
    assert compute_lengths(read_line_segments(document)) == pytest.approx(expected)


def test_line_off_surface_is_unchanged(tmp_path):
    leaders = np.array([[1, 1, 1], [1.5, 1.5, 1], [2, 0, 0], [2, 1, 0]])
    file = GlbFile()
    file.add_node(file.create_primitive(CORNERS, TRIANGLES), file.create_primitive(leaders, range(4), mode=1))
    document = write_and_open(tmp_path / "b.glb", cut_off_top(read_shape(file.save(tmp_path / "a.glb"))))
    np.testing.assert_array_equal(read_line_segments(document).reshape(-1, 3), leaders)


def test_lines_of_removed_component_are_deleted(tmp_path):
    block = CORNERS * 0.25 + [0.1, 1, 0.5]
    file = GlbFile()
    for box in (CORNERS, block):
        file.add_node(file.create_primitive(box, TRIANGLES), file.create_primitive(box, CUBE_EDGES, mode=1))
    shape = read_shape(file.save(tmp_path / "a.glb"))
    document = write_and_open(tmp_path / "b.glb", apply_patch(shape, create_removal_patch(range(12, 24))))
    assert compute_lengths(read_line_segments(document)) == [1] * 12


def test_gltf_lines_move_with_surface(tmp_path):
    file = GlbFile()
    file.add_shape(CUBE)
    file.add_node(file.create_primitive(CORNERS, CUBE_EDGES, mode=1))
    shape = read_shape(file.save(tmp_path / "a.glb"))
    document = write_and_open(tmp_path / "b.glb", replace_vertices(shape, shape.vertices * [1, 2, 1]))
    np.testing.assert_allclose(read_line_segments(document), CORNERS[CUBE_EDGES] * [1, 2, 1], atol=1e-6)


@pytest.mark.parametrize("shares_positions", [False, True])
def test_gltf_points_on_removed_surface_are_deleted(tmp_path, shares_positions):
    file = GlbFile()
    points = (
        file.create_primitive(CORNERS, [0, 2]) if shares_positions else file.create_primitive(CORNERS[[0, 2]])
    )
    file.add_node(file.create_primitive(CORNERS, TRIANGLES), points | {"mode": 0})
    document = write_and_open(tmp_path / "b.glb", cut_off_top(read_shape(file.save(tmp_path / "a.glb"))))
    assert document.container.read_attribute(document.instances[1].primitive, "POSITION").tolist() == [
        [0, 0, 0]
    ]


@pytest.mark.parametrize("first_index", [1, 9])
@pytest.mark.parametrize("keyword", ["l", "f"])
def test_obj_lines_and_points_are_clipped(tmp_path, keyword, first_index):
    vertices = CORNERS if first_index == 1 else np.r_[CORNERS, CORNERS]
    lines = [f"{keyword} {a} {b}" for a, b in CUBE_EDGES + first_index]
    (tmp_path / "a.obj").write_text(format_obj(vertices, *lines, f"p {first_index} {first_index + 2}"))
    write_shape(tmp_path / "b.obj", cut_off_top(read_shape(tmp_path / "a.obj")))
    vertices = read_shape(tmp_path / "b.obj").vertices
    statements = [line.split() for line in (tmp_path / "b.obj").read_text().splitlines()]
    edges = np.array([words[1:] for words in statements if words[0] == keyword and len(words) == 3], int)
    assert compute_lengths(vertices[edges - 1]) == pytest.approx(REMAINING_EDGE_LENGTHS)
    assert vertices[:, 1].max() == pytest.approx(CUT_HEIGHT)
    assert vertices[np.array(statements[-1][1:], int) - 1].tolist() == [[0, 0, 0]]


def test_obj_polyline_is_split_at_removed_surface(tmp_path):
    (tmp_path / "a.obj").write_text(format_obj(CORNERS, "l 5 1 3 4 2 6"))
    write_shape(tmp_path / "b.obj", cut_off_top(read_shape(tmp_path / "a.obj")))
    document = Obj(Source.open(tmp_path / "b.obj", looks=True))
    indices = (
        document.lines.select_by_keyword("l").parse_numbers(expects_integers=True).values.reshape(2, 3) - 1
    )
    np.testing.assert_allclose(document.shape.vertices[indices, 1], [[0, 0, CUT_HEIGHT], [CUT_HEIGHT, 0, 0]])


def write_ply(path, vertices, declaration, records):
    header = f"ply\nformat ascii 1.0\nelement vertex {len(vertices)}\n"
    header += "property float x\nproperty float y\nproperty float z\n"
    header += f"element face 12\nproperty list uchar int vertex_indices\n{declaration}end_header\n"
    rows = [*vertices, *np.c_[np.full(12, 3), TRIANGLES], *records]
    path.write_text(header + "".join(" ".join(map(str, row)) + "\n" for row in rows))
    return path


@pytest.mark.parametrize("first_index", [0, 8])
def test_ply_edges_are_clipped(tmp_path, first_index):
    declaration = "element edge 12\nproperty int vertex1\nproperty int vertex2\nproperty int length\n"
    vertices = np.r_[CORNERS, CORNERS[:first_index]]
    path = write_ply(tmp_path / "a.ply", vertices, declaration, np.c_[CUBE_EDGES + first_index, range(12)])
    write_shape(tmp_path / "b.ply", cut_off_top(read_shape(path)))
    document = Ply(Source.open(tmp_path / "b.ply", looks=True))
    edges = document.elements["edge"].read_scalars(["vertex1", "vertex2"]).astype(int)
    assert compute_lengths(document.shape.vertices[edges]) == pytest.approx(REMAINING_EDGE_LENGTHS)
    assert document.shape.vertices[:, 1].max() == pytest.approx(CUT_HEIGHT)


@pytest.mark.parametrize(
    ("declaration", "count"),
    [("element seam 2\nproperty int face\n", 2), ("element heat 8\nproperty int t\n", 8)],
)
def test_unknown_ply_element_that_may_index_mesh_is_rejected(tmp_path, declaration, count):
    shape = read_shape(write_ply(tmp_path / "a.ply", CORNERS, declaration, np.ones((count, 1), int)))
    with pytest.raises(UserError, match="cannot update the PLY element"):
        write_shape(tmp_path / "b.ply", cut_off_top(shape))


@pytest.mark.parametrize(
    ("statement", "cause"), [("vw 2 0 1.0", "`vw`"), ("#MRGB ff000000", "#MRGB"), ("curv 0 1 3 4", "curve")]
)
def test_obj_statement_that_cannot_be_updated_is_rejected(tmp_path, statement, cause):
    (tmp_path / "a.obj").write_text(format_obj(CORNERS, statement))
    with pytest.raises(UserError, match=f"cannot update the .*{cause}"):
        write_shape(tmp_path / "b.obj", cut_off_top(read_shape(tmp_path / "a.obj")))


def test_obj_per_vertex_statements_are_updated_by_cut(tmp_path):
    polypaint = "#MRGB " + "".join(f"7f{int(200 * y):02x}0000" for y in CORNERS[:, 1])
    tables = [f"{keyword} {x} {y} {z}" for keyword in ("vc", "vt") for x, y, z in CORNERS]
    (tmp_path / "a.obj").write_text(format_obj(CORNERS, polypaint, *tables))
    write_shape(tmp_path / "b.obj", cut_off_top(read_shape(tmp_path / "a.obj")))
    document = Obj(Source.open(tmp_path / "b.obj", looks=True))
    vertices = document.shape.vertices
    assert document.shape.colors.tolist() == [[0, 0, 0, 255]] * len(vertices)
    assert "#MRGB 7f0000007f" in document.text
    assert not document.has_inline_colors
    for keyword in ("vc", "vt"):
        np.testing.assert_allclose(
            document.lines.select_by_keyword(keyword).parse_numbers().get_columns(0, 3), vertices, atol=1e-6
        )


def test_outline_covers_only_remaining_outlined_edges(tmp_path):
    file = GlbFile()
    outline = {"CESIUM_primitive_outline": {"indices": file.builder.add_indices(CUBE_EDGES)}}
    file.add_node(file.create_primitive(CORNERS, TRIANGLES, extensions=outline), scale=[-1, 1, 1])
    shape = read_shape(file.save(tmp_path / "a.glb"))
    document = write_and_open(tmp_path / "b.glb", cut_off_top(shape))
    outline = document.instances[0].primitive["extensions"]["CESIUM_primitive_outline"]
    edges = document.container.read_accessor(outline["indices"]).reshape(-1, 2)
    assert compute_lengths(document.shape.vertices[edges]) == pytest.approx(REMAINING_EDGE_LENGTHS)


def test_feature_ids_by_vertex_index_become_attribute(tmp_path):
    file = GlbFile()
    features = {"EXT_mesh_features": {"featureIds": [{"featureCount": 8}]}}
    file.add_node(file.create_primitive(CORNERS, TRIANGLES, extensions=features))
    document = write_and_open(tmp_path / "b.glb", cut_off_top(read_shape(file.save(tmp_path / "a.glb"))))
    primitive = document.instances[0].primitive
    ids = document.container.read_attribute(primitive, "_FEATURE_ID_0")[:, 0]
    assert ids[:4].tolist() == [0, 1, 4, 5]
    expected = {"featureCount": len(set(ids)), "attribute": 0}
    assert primitive["extensions"]["EXT_mesh_features"]["featureIds"] == [expected]


@pytest.mark.parametrize(
    ("holder", "content", "is_refused"),
    [
        ("primitive", {}, True),
        ("accessor", {}, True),
        ("mesh", {"faces": [3, 4]}, True),
        ("node", {"radius": 1.5}, True),
        ("root", {"targets": [{"mesh": 0}]}, True),
        ("root", {"weightAccessor": 0}, True),
        ("node", {"label": "oak", "static": True}, False),
        ("root", {"version": 0}, False),
    ],
)
def test_unknown_extension_that_could_become_stale_is_rejected(tmp_path, holder, content, is_refused):
    file = GlbFile()
    file.add_shape(CUBE)
    extension_owners = {"root": file.json, "node": file.json["nodes"][0], "mesh": file.json["meshes"][0]}
    extension_owners |= {
        "primitive": file.json["meshes"][0]["primitives"][0],
        "accessor": file.json["accessors"][0],
    }
    extension_owners[holder]["extensions"] = {"ACME_data": content}
    shape = read_shape(file.save(tmp_path / "a.glb"))
    if is_refused:
        with pytest.raises(UserError, match="cannot update the glTF extension 'ACME_data'"):
            write_shape(tmp_path / "b.glb", cut_off_top(shape))
        assert not (tmp_path / "b.glb").exists()
    else:
        assert write_and_open(tmp_path / "b.glb", cut_off_top(shape)).json["extensionsUsed"] == ["ACME_data"]
    assert write_and_open(tmp_path / "c.glb", apply_patch(shape, create_part_patch(shape))).json[
        "extensionsUsed"
    ] == ["ACME_data"]


def get_pointers(document):
    channels = [
        channel for animation in document.json.get("animations", ()) for channel in animation["channels"]
    ]
    return [channel["target"]["extensions"]["KHR_animation_pointer"]["pointer"] for channel in channels]


def test_animation_pointers_are_updated_for_added_copied_and_removed_meshes(tmp_path):
    pointers = ["/nodes/1/weights/0", "/meshes/0/weights", "/nodes/1/scale", "/nodes/10/weights"]

    def use_pointers(gltf):
        targets = [
            {"path": "pointer", "extensions": {"KHR_animation_pointer": {"pointer": p}}} for p in pointers
        ]
        gltf["animations"][0]["channels"] = [{"sampler": 0, "target": target} for target in targets]
        gltf["extensionsUsed"].append("KHR_animation_pointer")
        gltf["nodes"].append(copy.deepcopy(gltf["nodes"][1]))

    stool = read_shape(stools.write_gltf(tmp_path / "a.gltf", use_pointers))
    file_with_part = write_and_open(tmp_path / "b.glb", apply_patch(stool, create_part_patch(stool, host=30)))
    assert get_pointers(file_with_part) == [*pointers, "/nodes/7/weights/0", "/meshes/2/weights"]
    cut_file = write_and_open(tmp_path / "c.glb", apply_patch(stool, create_cut_patch(stool, 24, 26)))
    assert get_pointers(cut_file) == [*pointers, "/meshes/2/weights"]
    file_without_mesh = write_and_open(
        tmp_path / "d.glb", apply_patch(stool, create_removal_patch(range(24, 36)))
    )
    assert get_pointers(file_without_mesh) == pointers[1:]


@pytest.fixture
def instanced_cubes(tmp_path):
    file = GlbFile()
    attributes = {
        "TRANSLATION": file.add_accessor([[0, 0, 0], [3, 0, 0], [6, 0, 0]]),
        "ROTATION": file.add_accessor([[0, 0, 0, 1], [0, 1, 0, 0], [0, 0, 0, 1]]),
        "SCALE": file.add_accessor([[1, 1, 1], [1, 1, 1], [-1, 2, 1]]),
        "_ID": file.add_accessor([[7], [8], [9]]),
    }
    extensions = {"EXT_mesh_gpu_instancing": {"attributes": attributes}}
    file.add_shape(CUBE, name="cube", translation=[0, 10, 0], extensions=extensions)
    return read_shape(file.save(tmp_path / "a.glb"))


def test_gpu_instances_are_read_as_objects(instanced_cubes):
    expected = np.r_[CORNERS, CORNERS * [-1, 1, -1] + [3, 0, 0], CORNERS * [-1, 2, 1] + [6, 0, 0]]
    np.testing.assert_allclose(instanced_cubes.vertices, expected + np.array([0, 10, 0]))
    assert list(dict.fromkeys(instanced_cubes.face_objects)) == ["cube", "cube.001", "cube.002"]


@pytest.mark.parametrize(
    ("edit", "expected_ids"),
    [
        (lambda shape: apply_patch(shape, create_removal_patch(range(12, 24))), [[7, 9]]),
        (lambda shape: apply_patch(shape, create_cut_patch(shape, 24, 26)), [[7, 8], [9]]),
        (lambda shape: apply_patch(shape, create_part_patch(shape, host=12)), [[7, 9], [8]]),
        (lambda shape: replace_vertices(shape, shape.vertices * [1, 2, 1]), [[7], [8], [9]]),
    ],
)
def test_only_edited_gpu_instances_become_nodes(instanced_cubes, tmp_path, caplog, edit, expected_ids):
    result = edit(instanced_cubes)
    document = write_and_open(tmp_path / "b.glb", result)
    assert count_triangles(document.shape) == count_triangles(result)
    extensions = [node["extensions"] for node in document.json["nodes"] if "extensions" in node]
    accessors = [extension["EXT_mesh_gpu_instancing"]["attributes"]["_ID"] for extension in extensions]
    assert [document.container.read_accessor(index)[:, 0].tolist() for index in accessors] == expected_ids
    assert caplog.text == ""


@pytest.mark.parametrize("suffix", [".glb", ".obj"])
@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (
            lambda shape: apply_patch(shape, create_part_patch(shape)),
            ["the result extends beyond the collision mesh 'UCX_a'"],
        ),
        (
            lambda shape: apply_patch(shape, create_removal_patch(range(2, 12))),
            ["'UCX_a' is unchanged, and is now larger"],
        ),
        (lambda shape: apply_patch(shape, create_part_patch(shape, CORNERS / 2)), []),
    ],
)
def test_outdated_collision_mesh_is_reported(tmp_path, caplog, edit, expected, suffix):
    file = GlbFile()
    file.add_shape(CUBE, name="a")
    file.add_shape(CUBE, name="UCX_a")
    write_shape(tmp_path / f"b{suffix}", edit(read_shape(file.save(tmp_path / "a.glb"))))
    assert all(text in message for text, message in zip(expected, caplog.messages, strict=True))


def test_similarity_transform_does_not_outdate_occlusion_map(tmp_path, caplog):
    stool = read_shape(stools.write_gltf(tmp_path / "a.gltf"))
    write_shape(tmp_path / "b.glb", replace_vertices(stool, stool.vertices[:, [1, 2, 0]] * 3 + 1))
    assert caplog.text == ""
