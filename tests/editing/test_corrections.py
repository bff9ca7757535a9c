"""Marks and names change only what they select."""

import dataclasses

import numpy as np
import pytest
import trimesh

import ustnet_jax as ust
from tests.editing.test_edits import ARMS, LEGS, SEAT, UPRIGHT, get_corners, make_solid
from ustnet_jax.data.generated import COLLECTIONS
from ustnet_jax.editing.editor import Editor
from ustnet_jax.editing.marked_examples import MarkedPart
from ustnet_jax.editing.named_removal import remove_from_deformation
from ustnet_jax.formats.names import select_named_faces
from ustnet_jax.geometry.frames import Frame
from ustnet_jax.geometry.sampling import compute_face_areas, sample_points
from ustnet_jax.geometry.shape import Shape, join_shapes

STUB = ([0.1, 0.44, 0.1], [0.14, 0.5, 0.14])
STUB_TOP = (0.12, 0.5, 0.12)
STUB_VOLUME = 0.04**3
STUB_AREA = 5 * 0.04**2
CHAIR = make_solid(*SEAT, *LEGS)
CHAIR_WITH_STUB = make_solid(*SEAT, *LEGS, STUB)
ARMCHAIR_WITH_STUB = make_solid(*SEAT, *LEGS, *ARMS, STUB)
# A box that is open along z, and so also contains a strip of the seat and of the back.
BOX_AROUND_STUB = ((-1, 0, 0, -0.07), (1, 0, 0, 0.17), (0, -1, 0, -0.38), (0, 1, 0, 0.54))


@pytest.fixture(scope="module")
def model():
    return ust.load("demo")


def measure_volume(shape):
    mesh = trimesh.Trimesh(shape.vertices, shape.faces)
    assert mesh.is_watertight
    return mesh.volume


def mark_part(shape, **marks):
    return MarkedPart(shape, Frame.from_shape(shape), ust.Corrections(**marks))


def join_objects(**meshes):
    names = np.repeat(list(meshes), [len(mesh.faces) for mesh in meshes.values()]).astype(object)
    return dataclasses.replace(join_shapes(list(meshes.values())), face_objects=names)


@pytest.mark.parametrize(
    "mark",
    [ust.Mark(STUB_TOP), ust.Mark(STUB_TOP, radius=0.09), ust.Mark(STUB_TOP, planes=BOX_AROUND_STUB)],
    ids=["click", "ball", "box"],
)
def test_mark_on_fused_stub_cuts_it_flush_and_spares_body(mark):
    edit = mark_part(CHAIR_WITH_STUB, remove=(mark, mark)).build_edit()
    assert measure_volume(edit.shape) == pytest.approx(measure_volume(CHAIR), abs=0.02 * STUB_VOLUME)


def test_click_on_stub_of_separate_leg_takes_whole_leg_only_on_request():
    leg = make_solid(([0.19, 0, 0.19], [0.23, 0.52, 0.23]))
    chair = join_shapes([make_solid(*SEAT, *LEGS[1:]), leg])
    stub, component = (
        mark_part(chair, remove=(ust.Mark((0.21, 0.52, 0.21), whole_component=is_whole),)).build_edit()
        for is_whole in (False, True)
    )
    assert stub.removed.vertices[:, 1].min() == pytest.approx(0.46, abs=0.002)
    assert measure_volume(component.removed) == pytest.approx(measure_volume(leg))


@pytest.mark.parametrize("keep", [ust.Mark(STUB_TOP), ust.Mark(STUB_TOP, radius=0.1)], ids=["click", "ball"])
def test_keep_mark_restores_source_faces_exactly(keep):
    edit = mark_part(CHAIR_WITH_STUB, remove=(ust.Mark(STUB_TOP, radius=0.03),), keep=(keep,)).build_edit()
    assert len(edit.shape.faces) == len(CHAIR_WITH_STUB.faces)
    assert get_corners(edit.shape) == get_corners(CHAIR_WITH_STUB)


def test_later_mark_overrides_earlier_one():
    remove = (ust.Mark(STUB_TOP), ust.Mark(STUB_TOP, priority=1))
    edit = mark_part(CHAIR_WITH_STUB, remove=remove, keep=(ust.Mark(STUB_TOP),)).build_edit()
    assert measure_volume(edit.shape) == pytest.approx(measure_volume(CHAIR), abs=0.02 * STUB_VOLUME)


@pytest.mark.parametrize("suffix", ["obj", "glb"])
def test_marked_example_names_part_and_keeps_surface(suffix, tmp_path):
    mark = ust.Mark(STUB_TOP, planes=((0, -1, 0, -0.48), (0, 0, -1, 0)))  # It splits the stub's sides.
    ust.write_shape(
        tmp_path / f"marked.{suffix}", mark_part(CHAIR_WITH_STUB, remove=(mark,)).build_example("Knob")
    )
    example = ust.read_shape(tmp_path / f"marked.{suffix}")
    areas = compute_face_areas(example)
    assert areas[select_named_faces(example, "Knob")].sum() == pytest.approx(0.6 * STUB_AREA, rel=0.02)
    assert areas.sum() == pytest.approx(compute_face_areas(CHAIR_WITH_STUB).sum())
    assert measure_volume(example) == pytest.approx(measure_volume(CHAIR_WITH_STUB))


@pytest.mark.parametrize(
    ("name", "message"), [("", "must be 1 to 60"), ("arm*", "must be 1 to 60"), ("FRAME", "use another name")]
)
def test_marked_example_rejects_name_that_would_not_select_part(name, message):
    chair = join_objects(frame=CHAIR, knob=make_solid(STUB))
    with pytest.raises(ust.UserError, match=message):
        mark_part(chair, remove=(ust.Mark(STUB_TOP, whole_component=True),)).build_example(name)


def test_marked_example_needs_a_mark():
    with pytest.raises(ust.UserError, match="nothing is marked"):
        mark_part(CHAIR).build_example("knob")


def test_mark_leaves_donor_and_its_placement_unchanged(model):
    selected_edit = model.candidates(CHAIR_WITH_STUB, "armchair", count=2, **UPRIGHT)[1]
    corrections = ust.Corrections(
        remove=(ust.Mark(STUB_TOP),), donor=selected_edit.donor, cut=selected_edit.cut
    )
    edit = model.edit(CHAIR_WITH_STUB, "armchair", corrections=corrections, **UPRIGHT)
    np.testing.assert_allclose(edit.added.vertices, selected_edit.added.vertices, atol=1e-6)
    assert measure_volume(edit.removed) == pytest.approx(STUB_VOLUME, rel=0.02)


def test_keep_mark_restores_one_fused_arm_and_leaves_other_cut(model):
    armchair = make_solid(*SEAT, *LEGS, *ARMS)
    corrections = ust.Corrections(keep=(ust.Mark((0.22, 0.68, 0)),))
    edit = model.edit(armchair, "armless", corrections=corrections, **UPRIGHT)
    expected = make_solid(*SEAT, *LEGS, ARMS[0], ARMS[2])
    assert measure_volume(edit.shape) == pytest.approx(measure_volume(expected), rel=2e-3)


def test_unknown_cut_is_an_error(model):
    with pytest.raises(ust.UserError, match="no cut 99"):
        model.edit(ARMCHAIR_WITH_STUB, "armless", corrections=ust.Corrections(cut=99), **UPRIGHT)


def test_click_on_cloud_removes_only_nearby_points(model):
    cloud = Shape(sample_points(CHAIR_WITH_STUB, 6000))
    edit = model.edit(cloud, "armless", corrections=ust.Corrections(remove=(ust.Mark(STUB_TOP),)), **UPRIGHT)
    assert np.linalg.norm(edit.removed.vertices - STUB_TOP, axis=1).max() < 0.07


@pytest.mark.parametrize(("to", "adds_part"), [("armless", False), ("armchair", True)])
def test_named_part_is_removed_exactly_and_replaced_if_target_has_part(model, to, adds_part):
    armchair = COLLECTIONS["chairs"].make(100_000, "armchair")
    edit = model.edit(armchair, to, corrections=ust.Corrections(remove_names="arms"), **UPRIGHT)
    assert edit.status == "edited"
    assert edit.patch.removed.tolist() == np.flatnonzero(armchair.object_names == "arms").tolist()
    assert (edit.added is not None) == adds_part


def test_named_second_object_is_removed_from_scene(model):
    scene = join_objects(chair=CHAIR, other=Shape(CHAIR.vertices + np.array([2, 0, 0]), CHAIR.faces))
    result = model.translate(scene, "armless", corrections=ust.Corrections(remove_names="other"), **UPRIGHT)
    assert get_corners(result) == get_corners(CHAIR)


def test_named_region_of_closed_mesh_is_capped(model):
    is_stub = CHAIR_WITH_STUB.vertices[CHAIR_WITH_STUB.faces].mean(axis=1)[:, 1] > 0.461
    is_stub &= CHAIR_WITH_STUB.vertices[CHAIR_WITH_STUB.faces].mean(axis=1)[:, 2] > 0
    chair = dataclasses.replace(
        CHAIR_WITH_STUB, face_objects=np.where(is_stub, "stub", "chair").astype(object)
    )
    result = model.translate(chair, "armless", corrections=ust.Corrections(remove_names="stub"), **UPRIGHT)
    assert measure_volume(result) == pytest.approx(measure_volume(CHAIR))


def test_named_object_is_removed_without_part_editor(model):
    chair = join_objects(frame=CHAIR, knob=make_solid(STUB))
    encoded = model.encode_shape(chair, **UPRIGHT)
    editor = Editor(model.codec.decode, model.domains, {(0, 1): None})
    target = model.build_domain_target(encoded, 1 - encoded.domain)
    (edit,) = editor.create_edits(encoded, target, 1, ust.Corrections(remove_names="knob"))
    assert edit.status == "edited"
    assert get_corners(edit.shape) == get_corners(CHAIR)


def test_removing_every_face_by_name_is_an_error(model):
    with pytest.raises(ust.UserError, match="nothing would remain"):
        model.edit(
            join_objects(chair=CHAIR), "armless", corrections=ust.Corrections(remove_names="*"), **UPRIGHT
        )


def test_named_faces_are_removed_from_each_level_of_detail(model):
    knob = make_solid(STUB)
    chair = join_objects(Chair_LOD0=CHAIR, Knob_LOD0=knob, Chair_LOD1=CHAIR, Knob_LOD1=knob)
    result = model.translate(chair, "armless", corrections=ust.Corrections(remove_names="knob*"), **UPRIGHT)
    assert result.object_names.tolist() == [name for name in chair.object_names if name.startswith("Chair")]


def test_named_faces_are_removed_from_both_ends_of_deformation():
    chair = join_objects(frame=CHAIR, knob=make_solid(STUB))
    stretched_edit = ust.Edit(
        chair, dataclasses.replace(chair, vertices=chair.vertices * [1, 2, 1]), deformed=True
    )
    edit = remove_from_deformation(stretched_edit, select_named_faces(chair, "knob"))
    assert set(edit.shape.object_names) == {"frame"}
    np.testing.assert_allclose(edit.displacements, CHAIR.vertices * [0, 1, 0])
