"""Edits by the built-in models, of generated shapes whose true counterparts are known."""

import dataclasses
import io

import numpy as np
import pytest
import trimesh
from matplotlib.colors import to_rgb
from PIL import Image
from scipy.spatial import KDTree

import ustnet_jax as ust
from ustnet_jax.data.generated import COLLECTIONS
from ustnet_jax.data.generated.primitives import add_mirror_image, build_tube, merge_shapes
from ustnet_jax.editing import example_fitting
from ustnet_jax.geometry.clipping import find_boundary_edges
from ustnet_jax.geometry.frames import Frame
from ustnet_jax.geometry.sampling import sample_points
from ustnet_jax.geometry.shape import Material, Shape
from ustnet_jax.geometry.sweeps import SQUARE_SECTION
from ustnet_jax.report.changes import FAULT_COLOR, render_edit_views

UPRIGHT = {"up": "y", "front": "z"}
ARMLESS, ARMCHAIR = (COLLECTIONS["chairs"].make(100_000, domain) for domain in ("armless", "armchair"))
LEGGED, SWIVEL = (COLLECTIONS["bases"].make(100_001, domain) for domain in ("four_legs", "swivel"))


@pytest.fixture(scope="module")
def arms():
    return ust.load("demo")


@pytest.fixture(scope="module")
def bases():
    return ust.load("demo_bases")


def find_distant_points(shape, other, tolerance=0.015):
    """The points of a shape that are not on the other."""
    points = sample_points(shape, 10_000)
    return points[KDTree(sample_points(other, 80_000)).query(points)[0] > tolerance]


def get_corners(shape, rows=slice(None)):
    return {triangle.tobytes() for triangle in shape.vertices[shape.faces[rows]]}


def is_closed(shape):
    return not len(
        find_boundary_edges(np.unique(shape.vertices, axis=0, return_inverse=True)[1].ravel()[shape.faces])
    )


def make_block(low, high):
    return trimesh.creation.box(bounds=[low, high])


def make_solid(*blocks):
    """One manifold, in which no part is a piece of its own."""
    mesh = trimesh.boolean.union([make_block(*ends) for ends in blocks], engine="manifold")
    return Shape(np.array(mesh.vertices), np.array(mesh.faces))


def mirror_block(low, high):
    return [(low, high), ([-high[0], *low[1:]], [-low[0], *high[1:]])]


SEAT = [([-0.25, 0.4, -0.25], [0.25, 0.46, 0.25]), ([-0.25, 0.4, -0.25], [0.25, 0.95, -0.21])]
LEGS = mirror_block([0.2, 0, 0.2], [0.25, 0.42, 0.25]) + mirror_block([0.2, 0, -0.25], [0.25, 0.42, -0.2])
ARMS = mirror_block([0.2, 0.44, 0.2], [0.25, 0.68, 0.25]) + mirror_block(
    [0.2, 0.65, -0.23], [0.25, 0.68, 0.25]
)


def test_addition_keeps_all_faces_and_attaches_mirrored_arms(arms):
    edit = arms.edit(ARMLESS, to="armchair")
    assert edit.status == "edited"
    assert edit.removed is None
    assert all(check.passed for check in edit.checks)
    assert get_corners(ARMLESS) <= get_corners(edit.shape)
    assert is_closed(edit.shape)
    added_vertices = edit.added.vertices
    assert KDTree(added_vertices).query(added_vertices * [-1, 1, 1])[0].max() < 1e-6
    assert np.abs(added_vertices[:, 0]).min() > 0.1
    assert KDTree(sample_points(ARMLESS, 80_000)).query(sample_points(edit.added, 5000))[0].min() < 0.004


def test_arms_of_single_solid_are_cut_flush_and_capped(arms):
    source = make_solid(*SEAT, *LEGS, *ARMS)
    expected_shape = make_solid(*SEAT, *LEGS)
    edit = arms.edit(source, to="armless")
    result = trimesh.Trimesh(edit.shape.vertices, edit.shape.faces, process=False)
    assert edit.status == "edited"
    assert result.is_watertight
    assert result.is_winding_consistent
    assert result.volume == pytest.approx(
        trimesh.Trimesh(expected_shape.vertices, expected_shape.faces).volume, rel=1e-3
    )
    assert get_corners(source, np.delete(np.arange(len(source.faces)), edit.patch.removed)) <= get_corners(
        edit.shape
    )
    assert sample_points(edit.removed, 1000)[:, 1].min() > 0.459


@pytest.mark.parametrize(
    ("source", "truth", "to"), [(LEGGED, SWIVEL, "swivel"), (SWIVEL, LEGGED, "four_legs")]
)
def test_replacement_removes_source_base_and_adds_target_base(bases, source, truth, to):
    edit = bases.edit(source, to=to)
    assert edit.status == "edited"
    assert is_closed(edit.shape)
    assert edit.added.vertices[:, 1].min() == pytest.approx(source.vertices[:, 1].min(), abs=0.005)
    assert len(find_distant_points(edit.removed, source)) == 0
    assert len(find_distant_points(edit.removed, truth)) > 5000
    points = sample_points(edit.shape, 20_000)
    radii = np.linalg.norm(points[(points[:, 1] > 0.2) & (points[:, 1] < 0.25)][:, [0, 2]], axis=1)
    assert radii.max() < 0.08 if to == "swivel" else radii.min() > 0.12


def test_reference_of_same_domain_replaces_part(arms):
    reference = make_solid(*SEAT, *LEGS, *ARMS)
    edit = arms.edit(ARMCHAIR, like=reference)
    assert edit.status == "edited"
    assert edit.donor == "reference"
    assert len(find_distant_points(edit.removed, ARMLESS)) > 5000
    assert len(edit.added.faces) < 100


def test_edit_is_equivariant_to_position_and_units(arms):
    offset_chair = Shape(ARMLESS.vertices * 1000 + [5e5, 100, 5.4e6], ARMLESS.faces)
    origin_vertices, offset_vertices = (
        arms.edit(shape, to="armchair", **UPRIGHT).added.vertices for shape in (ARMLESS, offset_chair)
    )
    np.testing.assert_allclose((offset_vertices - [5e5, 100, 5.4e6]) / 1000, origin_vertices, atol=2e-3)


def test_shape_with_target_trait_is_unchanged(arms):
    assert arms.edit(ARMCHAIR, to="armchair").status == "unchanged"
    with pytest.warns(UserWarning, match="already looks like armless"):
        np.testing.assert_array_equal(arms.translate(ARMLESS, to="armless").vertices, ARMLESS.vertices)


def make_chair_with_detached_back(bottom):
    path = [[0.24, 0.42, 0.22], [0.24, 0.69, 0.22], [0.24, 0.7, 0.2], [0.24, 0.7, -0.22]]
    back = make_solid(([-0.25, bottom, -0.25], [0.25, 0.95, -0.21]))
    return merge_shapes(
        make_solid(SEAT[0], *LEGS), back, add_mirror_image(build_tube(path, 0.015, SQUARE_SECTION))
    )


def test_disconnected_back_gets_strut_on_each_side(arms):
    edit = arms.edit(make_chair_with_detached_back(0.56), to="armless", **UPRIGHT)
    x, y, z = edit.added.vertices.T
    assert edit.status == "edited"
    assert edit.donor is None
    assert len(edit.added.faces) == 32
    assert x.min() == pytest.approx(-x.max())
    assert y.min() < 0.46
    assert y.max() > 0.56
    assert z.max() < -0.15


def test_floating_back_is_refused_unless_forced(arms):
    detached_chair = make_chair_with_detached_back(0.68)
    with pytest.raises(ust.RefusedEditError, match="would float") as refusal:
        arms.translate(detached_chair, to="armless", **UPRIGHT)
    assert [check.name for check in refusal.value.edit.checks if not check.passed] == ["connected"]
    forced_result = arms.translate(detached_chair, to="armless", force=True, **UPRIGHT)
    np.testing.assert_array_equal(forced_result.vertices, refusal.value.edit.shape.vertices)


def test_cloud_addition_keeps_points_and_matches_density(arms):
    cloud = Shape(sample_points(ARMLESS, 6000))
    edit = arms.edit(cloud, to="armchair")
    np.testing.assert_array_equal(edit.shape.vertices[:6000], cloud.vertices)
    spacings = KDTree(edit.shape.vertices).query(edit.shape.vertices, [6])[0]
    assert 0.7 < np.median(spacings[6000:]) / np.median(spacings[:6000]) < 1.4


def test_cloud_removal_deletes_arms_and_keeps_body(arms):
    result = arms.translate(Shape(sample_points(ARMCHAIR, 6000)), to="armless")
    distances = KDTree(sample_points(ARMLESS, 80_000)).query(result.vertices)[0]
    assert np.mean(distances > 0.03) < 0.002
    assert len(find_distant_points(ARMLESS, Shape(result.vertices), tolerance=0.04)) < 50


def test_candidates_differ_and_are_reproducible_by_donor(arms):
    first, second, _ = arms.candidates(ARMLESS, to="armchair", count=3)
    repeated_edit = arms.edit(ARMLESS, to="armchair", corrections=ust.Corrections(donor=second.donor))
    assert first.donor != second.donor
    np.testing.assert_allclose(repeated_edit.added.vertices, second.added.vertices, atol=1e-5)
    with pytest.raises(ust.UserError, match="unknown donor"):
        arms.edit(ARMLESS, to="armchair", corrections=ust.Corrections(donor="nobody"))


def test_height_and_thickness_corrections_keep_joints_closed(arms):
    host = make_solid(*SEAT, *LEGS)
    default_edit = arms.edit(host, to="armchair")
    donor_corrections = ust.Corrections(donor=default_edit.donor)
    taller_edit, thicker_edit = (
        arms.edit(host, to="armchair", corrections=dataclasses.replace(donor_corrections, **change))
        for change in ({"height": 1.3}, {"thickness": 1.4})
    )
    volumes = [
        abs(trimesh.Trimesh(e.added.vertices, e.added.faces).volume) for e in (default_edit, thicker_edit)
    ]
    assert taller_edit.added.vertices[:, 1].max() > default_edit.added.vertices[:, 1].max() + 0.03
    assert volumes[1] > 1.3 * volumes[0]
    assert all(
        check.passed
        for edit in (taller_edit, thicker_edit)
        for check in edit.checks
        if check.name == "joints"
    )


def test_marks_override_segmentation(arms):
    knob = make_solid(([-0.03, 0.94, -0.25], [0.03, 1.0, -0.21]))
    chair = merge_shapes(
        make_solid(*SEAT, *LEGS), make_solid(ARMS[0], ARMS[2]), make_solid(ARMS[1], ARMS[3]), knob
    )
    marks = ust.Corrections(keep=(ust.Mark([0.22, 0.68, 0]),), remove=(ust.Mark([0, 1.0, -0.23]),))
    x, y, z = sample_points(arms.edit(chair, to="armless", corrections=marks).shape, 20_000).T
    over_seat = (y > 0.5) & (z > -0.15)
    assert over_seat.any()
    assert x[over_seat].min() > 0
    assert y.max() < 0.951


def test_interpolation_grows_part_from_source_to_edit(arms):
    steps = arms.interpolate(ARMLESS, to="armchair", frames=4)
    new_point_counts = [len(find_distant_points(step, ARMLESS)) for step in steps]
    assert new_point_counts[0] == 0 < new_point_counts[1] < new_point_counts[3]
    np.testing.assert_array_equal(steps[-1].vertices, arms.translate(ARMLESS, to="armchair").vertices)


def test_fault_is_located_in_file_coordinates_and_circled_in_report(arms):
    chair = make_chair_with_detached_back(0.68)
    moved_chair = Shape(chair.vertices * 10 + [100, 0, 0], chair.faces)
    edit = arms.edit(moved_chair, to="armless", **UPRIGHT)
    (check,) = (check for check in edit.checks if not check.passed)
    x, y, _ = np.transpose(check.locations)
    assert np.abs(x - 100).max() < 2.6
    assert y.min() > 6.7

    images = render_edit_views(edit, Frame.from_shape(moved_chair))["front"]
    image = np.array(Image.open(io.BytesIO(images["best attempt with its faults circled"])).convert("RGB"))
    circle_rows = np.nonzero(np.abs(image / 255 - to_rgb(FAULT_COLOR)).max(2) < 0.05)[0]
    assert 0 < circle_rows.max() < len(image) / 2


def test_reference_part_keeps_its_name_and_material(arms):
    is_arm = np.arange(len(ARMCHAIR.faces)) >= len(ARMLESS.faces)
    reference = dataclasses.replace(
        ARMCHAIR,
        face_objects=np.where(is_arm, "MyArms", "Chair").astype(object),
        face_materials=is_arm.astype(int),
        materials=(Material("wood"), Material("pad", (1, 0, 0, 1))),
    )
    result = arms.translate(ARMLESS, like=reference)
    part = result.keep_faces(result.face_objects == "MyArms")
    assert len(part.faces) == is_arm.sum()
    assert {result.materials[slot].name for slot in part.face_materials} == {"pad"}


def test_reference_part_that_does_not_fit_is_refused(arms, monkeypatch):
    monkeypatch.setattr(example_fitting, "MAX_COLLIDING_FRACTION", -1.0)
    edit = arms.edit(ARMLESS, like=make_solid(*SEAT, *LEGS, *ARMS))
    assert edit.status == "refused"
    assert edit.donor == "reference"


def test_reference_without_a_separable_part_is_a_refusal_that_can_be_forced(arms, monkeypatch):
    monkeypatch.setattr("ustnet_jax.editing.parts.PartEditor.find_clean_division", lambda *_: None)
    chair = COLLECTIONS["chairs"].make(100_000, "armless")
    reference = COLLECTIONS["chairs"].make(100_001, "armchair")
    edit = arms.edit(chair, like=reference, **UPRIGHT)
    assert edit.status == "refused"
    assert [check.name for check in edit.checks if not check.passed] == ["reference"]
    with pytest.warns(UserWarning, match="no part comes off the reference"):
        forced_result = arms.translate(chair, like=reference, force=True, **UPRIGHT)
    assert len(forced_result.faces) > len(chair.faces)
