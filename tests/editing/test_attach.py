"""`attach`, in Python and on the command line, with shapes made of boxes."""

import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import ustnet_jax as ust
from ustnet_jax.data.generated.primitives import (
    add_mirror_image,
    add_named_part,
    build_box,
    build_superellipse,
    build_upright_solid,
    merge_shapes,
)
from ustnet_jax.formats.names import select_named_faces
from ustnet_jax.geometry.sampling import sample_points
from ustnet_jax.geometry.shape import Material, Shape

RED = Material("pad", (0.8, 0.0, 0.0, 1.0))
ARM = merge_shapes(
    build_box([0.19, 0.43, 0.17], [0.23, 0.66, 0.21]), build_box([0.19, 0.66, -0.22], [0.23, 0.7, 0.22])
)


def build_chair(half_width=0.25, seat_height=0.45, front=0.25, height=1.0):
    """A chair with a seat that is 0.05 thick, and a back from z = -0.25 to -0.2."""
    legs = [
        build_box([half_width - 0.04, 0, z], [half_width, seat_height - 0.05, z + 0.04])
        for z in (-0.25, front - 0.04)
    ]
    return merge_shapes(
        build_box([-half_width, seat_height - 0.05, -0.25], [half_width, seat_height, front]),
        build_box([-half_width, seat_height, -0.25], [half_width, height, -0.2]),
        add_mirror_image(*legs),
    )


def add_red_part(body, part, name):
    shape = add_named_part(body, part, name)
    return dataclasses.replace(
        shape, face_materials=np.where(shape.face_objects == name, 0, -1), materials=(RED,)
    )


EXAMPLE = add_red_part(build_chair(), add_mirror_image(ARM), "Arms")
WIDE_CHAIR = build_chair(half_width=0.4, seat_height=0.36, front=0.33, height=0.9)


@pytest.fixture(scope="module")
def attacher():
    return ust.Attacher(EXAMPLE, "arms")


@pytest.fixture(scope="module")
def wide_edit(attacher):
    return attacher.edit(WIDE_CHAIR)


def test_joints_end_inside_a_host_of_other_proportions(wide_edit):
    assert wide_edit.status == "edited"
    low = wide_edit.added.vertices.min(axis=0)
    high = wide_edit.added.vertices.max(axis=0)
    assert 0.31 < low[1] < 0.36
    assert -0.25 < low[2] < -0.2
    assert 0.33 < high[0] <= 0.405
    assert low[0] == pytest.approx(-high[0])
    assert high[2] > 0.25


def test_part_keeps_faces_name_material_and_cross_section(wide_edit):
    part = wide_edit.shape.keep_faces(select_named_faces(wide_edit.shape, "Arms"))
    np.testing.assert_array_equal(part.faces, add_mirror_image(ARM).faces)
    assert {part.materials[slot].name for slot in part.face_materials} == {"pad"}
    post_size = np.ptp(part.vertices[:8], axis=0)
    assert post_size[0] == pytest.approx(post_size[2], rel=0.15)
    np.testing.assert_array_equal(wide_edit.shape.vertices[: len(WIDE_CHAIR.vertices)], WIDE_CHAIR.vertices)


def test_part_is_undeformed_on_congruent_host(attacher):
    chair = build_chair()
    edit = attacher.edit(Shape(chair.vertices * 100 + 7, chair.faces))
    np.testing.assert_allclose(edit.added.vertices, add_mirror_image(ARM).vertices * 100 + 7, atol=1e-6)


def test_fit_follows_orientation_and_units(attacher, wide_edit):
    matrix = 1000 * Rotation.from_euler("yx", [130, 90], degrees=True).as_matrix()
    edit = attacher.edit(Shape(WIDE_CHAIR.vertices @ matrix.T + 5e4, WIDE_CHAIR.faces))
    restored_vertices = (edit.added.vertices - 5e4) @ np.linalg.inv(matrix).T
    np.testing.assert_allclose(restored_vertices, wide_edit.added.vertices, atol=0.01)


@pytest.mark.slow
def test_asymmetric_members_are_not_replaced_by_mirror_images():
    other_arm = merge_shapes(ARM, build_box([0.19, 0.7, 0], [0.23, 0.71, 0.1]))
    arms = merge_shapes(ARM, Shape(other_arm.vertices * [-1, 1, 1], other_arm.faces[:, ::-1]))
    added_part = ust.Attacher(add_red_part(build_chair(), arms, "Arms"), "Arms").edit(WIDE_CHAIR).added
    sides = np.sign(added_part.vertices[added_part.faces[:, 0], 0])
    assert sides.tolist() == [1] * 24 + [-1] * 36


def test_cloud_gets_points_of_the_part(attacher, wide_edit):
    cloud = sample_points(WIDE_CHAIR, 8000)
    edit = attacher.edit(cloud)
    assert edit.status == "edited"
    assert not edit.shape.is_mesh
    np.testing.assert_allclose(
        edit.added.vertices.max(axis=0), wide_edit.added.vertices.max(axis=0), atol=0.08
    )


def test_host_with_the_named_part_is_unchanged(attacher, wide_edit):
    edit = attacher.edit(wide_edit.shape)
    assert edit.status == "unchanged"
    assert edit.shape is wide_edit.shape


def test_other_part_is_refused_unless_it_is_replaced(attacher, wide_edit):
    panels = add_mirror_image(build_box([0.36, 0.36, -0.2], [0.4, 0.65, 0.33]))
    host = add_named_part(WIDE_CHAIR, panels, "Panels")
    assert "something where the part belongs" in attacher.edit(host).reason
    result = ust.attach(host, EXAMPLE, "arms", replace="panel*")
    assert set(result.face_objects) == {"", "Arms"}
    np.testing.assert_allclose(result.vertices, wide_edit.shape.vertices, atol=0.01)


@pytest.mark.slow
def test_roof_rack_stands_on_a_higher_roof():
    def build_car(roof_height, cabin_front):
        body = build_box([-0.9, 0, -2], [0.9, 0.8, 2])
        return merge_shapes(body, build_box([-0.8, 0.8, -1.6], [0.8, roof_height, cabin_front]))

    feet = [build_box([0.6, 1.38, z], [0.68, 1.6, z + 0.08]) for z in (-1.3, 0.1)]
    rack = merge_shapes(add_mirror_image(*feet), build_box([-0.7, 1.6, -1.4], [0.7, 1.65, 0.3]))
    edit = ust.Attacher(add_red_part(build_car(1.4, 0.6), rack, "Rack"), "rack").edit(build_car(1.7, 1.0))
    assert edit.status == "edited"
    assert 1.65 < edit.added.vertices[:, 1].min() < 1.7
    assert -1.6 < edit.added.vertices[:, 2].min() < -1


@pytest.mark.slow
def test_hat_follows_the_width_of_a_head():
    outline = build_superellipse(2)

    def build_bust(radius):
        head = build_upright_solid(outline, [0.5, 0.6, 1.4, 1.5], radius * np.array([0.6, 1, 1, 0.9]))
        return merge_shapes(head, build_box([-0.8, 0, -0.4], [0.8, 0.55, 0.4]))

    hat = build_upright_solid(outline, [1.35, 1.4, 1.4, 1.9], [0.5, 0.5, 0.31, 0.31])
    edit = ust.Attacher(add_red_part(build_bust(0.3), hat, "Hat"), "hat").edit(build_bust(0.38))
    crown = edit.added.vertices[edit.added.vertices[:, 1] > 1.6]
    assert edit.status == "edited"
    assert crown[:, 0].max() == pytest.approx(0.39, abs=0.04)
    assert 1.25 < edit.added.vertices[:, 1].min() < 1.45


@pytest.mark.parametrize(
    ("example", "part", "message"),
    [
        (EXAMPLE, "legs", "no object, group or material is named legs; choose from Arms, pad"),
        (WIDE_CHAIR, "arms", "the file has no names"),
        (EXAMPLE.keep_faces(EXAMPLE.face_objects == "Arms"), "arms", "is the whole file"),
        (WIDE_CHAIR.vertices, "arms", "is a point cloud"),
        (add_named_part(WIDE_CHAIR, build_box([0, 2, 0], [1, 3, 1]), "Hat"), "hat", "does not touch"),
    ],
)
def test_invalid_example_raises_user_error(example, part, message):
    with pytest.raises(ust.UserError, match=message):
        ust.Attacher(example, part)


def test_misfit_raises_unless_forced():
    slab = build_box([-1, 0, -1], [1, 0.05, 1])
    with pytest.raises(ust.RefusedEditError):
        ust.attach(slab, EXAMPLE, "arms", up="y", front="z")
    with pytest.warns(UserWarning, match="the part"):
        result = ust.attach(slab, EXAMPLE, "arms", up="y", front="z", force=True)
    assert len(result.faces) == 12 + 48


def test_command_reports_each_input_and_protects_outputs(ustnet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ust.write_shape("example.glb", EXAMPLE)
    ust.write_shape("in/chair.obj", WIDE_CHAIR)
    ust.write_shape("in/slab.glb", build_box([-1, 0, -1], [1, 0.05, 1]))
    (tmp_path / "in/broken.obj").write_text("text")
    options = ("--example", "example.glb", "--part", "ARMS", "--out", "out")
    status, _, messages = ustnet("attach", "in", *options, "--report", "report.json")
    records = json.loads((tmp_path / "report.json").read_text())
    assert status == 1
    assert messages[-1] == "1 edited, 0 unchanged, 1 refused, 1 unreadable"
    assert [record["status"] for record in records] == ["unreadable", "edited", "refused"]
    assert (records[1]["output"], records[1]["up"], records[1]["front"]) == ("out/chair.obj", "y", "z")
    assert not (tmp_path / "out/slab.glb").exists()
    assert select_named_faces(ust.read_shape("out/chair.obj"), "pad").sum() == 48

    (tmp_path / "out/chair.obj").write_text("edited by hand")
    assert ustnet("attach", "in/chair.obj", *options)[0] == 1
    assert (tmp_path / "out/chair.obj").read_text() == "edited by hand"
    assert ustnet("attach", "in/chair.obj", *options, "--overwrite")[0] == 0


@pytest.mark.slow
def test_command_imports_no_jax_in_any_process(tmp_path):
    ust.write_shape(tmp_path / "example.glb", EXAMPLE)
    for index in range(24):  # Enough for two workers.
        ust.write_shape(tmp_path / f"in/chair_{index}.glb", build_chair())
    (tmp_path / "jax.py").write_text("raise RuntimeError('attach imported JAX')")  # It shadows the package.
    command = "-m ustnet_jax.main attach in --example example.glb --part arms --out out --report report.html"
    subprocess.run([sys.executable, *command.split()], cwd=tmp_path, check=True)
    assert len(list((tmp_path / "out").iterdir())) == 24
