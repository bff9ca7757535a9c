"""What is marked as kept, moved, removed and added, and the error map."""

import numpy as np
import pytest

from tests.autoencoding.miniatures import build_grid_mesh
from ustnet_jax.editing.edit import Edit, Status
from ustnet_jax.geometry.frames import Frame
from ustnet_jax.geometry.patch import Patch, Role, apply_patch
from ustnet_jax.geometry.sampling import compute_face_areas
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.report.changes import PIECE_COLORS, split_by_change
from ustnet_jax.viewer import scenes
from ustnet_jax.viewer.picking import cast_ray, find_points_in_box
from ustnet_jax.viewer.scenes import build_change_scene, build_error_scene, compute_point_colors

IDENTITY_FRAME = Frame(np.zeros(3), 1.0, np.eye(3))
SQUARE = build_grid_mesh(5, bump=0)  # Its area is 4.


def measure_pieces(pieces):
    """The area of each piece of a mesh, or the number of points."""
    return {
        name: compute_face_areas(piece).sum() if piece.is_mesh else len(piece.vertices)
        for name, piece in pieces.items()
        if len(piece.vertices)
    }


def test_patch_splits_into_removed_and_added_pieces():
    a, b, c = SQUARE.faces[0]
    midpoint, apex = len(SQUARE.vertices) + np.arange(2)
    new_vertices = np.array([SQUARE.vertices[[b, c]].mean(0), SQUARE.vertices[a] + [0, 0, 4]])
    roles = np.array([Role.FRAGMENT, Role.PART])
    patch = Patch(
        np.array([0]), new_vertices, np.array([[a, b, midpoint], [a, b, apex]]), np.zeros(2, int), roles
    )
    removed_part = Shape(np.vstack([SQUARE.vertices[[a, c]], new_vertices[0]]), np.array([[0, 1, 2]]))
    source_layers, result_layers = split_by_change(
        Edit(SQUARE, apply_patch(SQUARE, patch), removed=removed_part, patch=patch), IDENTITY_FRAME
    )
    assert measure_pieces(source_layers) == pytest.approx({"kept": 4 - 1 / 16, "removed": 1 / 16})
    assert measure_pieces(result_layers)["kept"] == measure_pieces(source_layers)["kept"]
    assert result_layers["added"].vertices[:, 2].max() == 4


def test_sole_mesh_with_collision_name_is_kept():
    shape = Shape(SQUARE.vertices, SQUARE.faces, face_objects=np.full(32, "collision_chair", object))
    source_layers, result_layers = split_by_change(Edit(shape, shape), IDENTITY_FRAME)
    assert measure_pieces(source_layers) == measure_pieces(result_layers) == pytest.approx({"kept": 4})


def test_cloud_splits_into_kept_removed_and_added_points(random):
    points = random.uniform(-1, 1, (100, 3))
    edit = Edit(Shape(points[:70]), Shape(points[20:]), removed=Shape(points[:20]), added=Shape(points[70:]))
    source_layers, result_layers = split_by_change(edit, IDENTITY_FRAME)
    assert measure_pieces(source_layers) == {"kept": 50, "removed": 20}
    assert measure_pieces(result_layers) == {"kept": 50, "added": 30}


@pytest.mark.parametrize(("scale", "offset"), [(1e-3, 0), (1e3, 5e6)])
def test_moved_faces_are_invariant_to_scale_and_translation(scale, offset):
    displaced_vertices = SQUARE.vertices + np.outer(SQUARE.vertices[:, 0] > 0.9, [0, 0, 0.5])
    source, result = (
        Shape(points * scale + offset, SQUARE.faces) for points in (SQUARE.vertices, displaced_vertices)
    )
    result_layers = split_by_change(Edit(source, result, deformed=True), Frame.from_shape(source, "z"))[1]
    assert {name: len(piece.faces) for name, piece in result_layers.items()} == {"kept": 24, "moved": 8}


def test_generated_output_has_distinct_color(random):
    edit = Edit(SQUARE, Shape(random.normal(size=(50, 3))), Status.GENERATED)
    panels, legend = build_change_scene({"result": split_by_change(edit, IDENTITY_FRAME)[1]})
    assert [layer.color for layer in panels[0].layers] == [PIECE_COLORS["generated"]]
    assert "generated" in legend
    assert "removed" not in legend


@pytest.mark.parametrize("faces", [SQUARE.faces, SQUARE.faces[:0]])
def test_ray_hits_nearest_piece_in_front_of_origin(faces):
    pieces = {
        name: Shape(SQUARE.vertices + np.array([0, 0, z]), faces)
        for name, z in (("a", 0), ("b", 1), ("c", 9))
    }
    for x, expected in ((0.51, (pytest.approx(4), "b")), (1.01, (pytest.approx(4), "b")), (1.2, None)):
        actual = cast_ray(pieces, np.array([x, 0.01, 5]), np.array([0, 0, -1]))
        assert (actual and actual[:2]) == expected


def test_box_selects_points_inside_all_its_planes():
    points = np.array([[0.0, 0, 0], [0.6, 0, 0], [0.6, 2, 0]])
    planes = np.array([[-1.0, 0, 0, -0.5], [0, 1, 0, 1]])
    assert find_points_in_box(points, planes).tolist() == [[0.6, 0, 0]]


@pytest.mark.parametrize(
    ("source", "measure"),
    [
        (SQUARE, "same vertex"),
        (build_grid_mesh(3, bump=0), "surface"),
        (Shape(SQUARE.vertices), "nearest point"),
    ],
)
def test_the_error_map_is_in_the_inputs_units(source, measure):
    displaced_vertices = SQUARE.vertices * 100
    displaced_vertices[7, 2] = 5
    source = Shape(source.vertices * 100, source.faces)
    panels, legend = build_error_scene(
        source, Shape(displaced_vertices, SQUARE.faces), Frame.from_shape(source)
    )
    assert measure in legend
    assert "Mean 0.2 (0.07% of the diagonal), greatest 5<" in legend
    red, _, blue, _ = panels[1].layers[0].shape.colors.T
    assert np.flatnonzero(red > blue).tolist() == [7]


def test_large_shapes_are_drawn_as_a_sample(monkeypatch):
    monkeypatch.setattr(scenes, "MAX_FACES", 10)
    monkeypatch.setattr(scenes, "MAX_POINTS", 7)
    for panel in scenes.build_plain_scene(SQUARE, Shape(SQUARE.vertices), IDENTITY_FRAME).panels:
        assert not panel.layers[0].shape.is_mesh
        assert compute_point_colors(panel.layers[0]).shape == (7, 4)
