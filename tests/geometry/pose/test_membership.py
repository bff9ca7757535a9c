"""Shapes of another category are refused, and chairs are not."""

import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import trimesh

import ustnet_jax as ust
from ustnet_jax.data.generated import COLLECTIONS
from ustnet_jax.geometry.pose.category import AXIS_ROTATIONS, DESCRIPTOR_POINT_COUNT, Category
from ustnet_jax.geometry.pose.membership import MIN_DISTANCE_LIMIT, compute_distance_limit, measure_membership
from ustnet_jax.geometry.sampling import sample_points

pytestmark = pytest.mark.filterwarnings("ignore::ustnet_jax.UnfamiliarShapeWarning")

PACKAGE = Path(ust.__file__).parent
Y_AXIS = np.array([0.0, 1.0, 0.0])
CHAIR = COLLECTIONS["chairs"].make(100_000, "armless")
CUBE = ust.Shape(trimesh.creation.box().vertices, trimesh.creation.box().faces)
TORUS = ust.Shape(trimesh.creation.torus(1, 0.3).vertices, trimesh.creation.torus(1, 0.3).faces)
OTHER_SHAPES = {
    "cube": CUBE,
    "torus": TORUS,
    "table": COLLECTIONS["tables"].make(0, "short"),
    "horse": COLLECTIONS["animals"].make(0, "horse"),
    "plane": COLLECTIONS["planes"].make(0, "jet"),
}


@pytest.fixture(scope="module", params=["demo", "demo_bases"])
def category(request):
    return Category.load(PACKAGE / request.param / "orientation.npz")


@pytest.fixture(scope="module")
def model():
    return ust.load("demo")


@pytest.mark.parametrize("name", OTHER_SHAPES)
def test_shape_of_another_category_is_not_a_member(category, name):
    assert not measure_membership(
        category, sample_points(OTHER_SHAPES[name], DESCRIPTOR_POINT_COUNT), Y_AXIS
    ).is_member


@pytest.mark.parametrize(("collection", "domain"), [("chairs", "armchair"), ("bases", "swivel")])
def test_chairs_are_members_in_every_pose(category, collection, domain):
    for seed, rotation in enumerate(AXIS_ROTATIONS[::3]):
        points = sample_points(COLLECTIONS[collection].make(100_000 + seed, domain), DESCRIPTOR_POINT_COUNT)
        assert measure_membership(category, points @ rotation.T, Y_AXIS).is_member


def test_wrong_up_axis_and_wrong_front_are_distinguished(category):
    points = sample_points(CHAIR, DESCRIPTOR_POINT_COUNT)
    upright_membership = measure_membership(category, points, Y_AXIS)
    tilted_membership = measure_membership(category, points[:, [0, 2, 1]] * [1, 1, -1], Y_AXIS)
    reversed_front = measure_membership(category, points * [-1, 1, -1], Y_AXIS)
    assert (upright_membership.is_wrong_up, upright_membership.is_wrong_front) == (False, False)
    assert (tilted_membership.is_wrong_up, tilted_membership.is_wrong_front) == (True, False)
    assert (reversed_front.is_wrong_up, reversed_front.is_wrong_front) == (False, True)


@pytest.mark.parametrize("example_count", [1, 2, 5])
def test_small_varied_category_has_a_higher_limit(example_count):
    shapes = list(OTHER_SHAPES.values())[:example_count]
    category = Category.from_clouds(
        np.stack([sample_points(shape, DESCRIPTOR_POINT_COUNT) for shape in shapes])
    )
    assert compute_distance_limit(category) > MIN_DISTANCE_LIMIT


def test_translate_refuses_another_category_unless_forced(model):
    with pytest.raises(ust.RefusedEditError, match=r"the shape is not of the category.*--force") as refusal:
        model.translate(CUBE, to="armless")
    assert refusal.value.edit.checks[0].name == "category"
    assert model.edit(CUBE, to="armless").status == "refused"
    with pytest.warns(UserWarning, match="not of the category"):
        assert model.translate(CUBE, to="armless", force=True).is_mesh
    assert not model.translate(CUBE, to="armless", raw=True).is_mesh


def test_reference_of_another_category_is_refused(model):
    with pytest.raises(ust.RefusedEditError, match="the reference shape is not of the category"):
        model.translate(CHAIR, like=CUBE)


def test_run_without_grids_or_data_compares_with_its_decoded_shapes(tmp_path):
    directory = shutil.copytree(PACKAGE / "demo", tmp_path / "run")
    (directory / "orientation.npz").unlink()
    model = ust.load(directory)
    assert model.edit(CHAIR, to="armless").status == "unchanged"
    assert "not of the category" in model.edit(OTHER_SHAPES["plane"], to="armless").reason


def test_warning_for_upright_chair_does_not_mention_up_axis(model, monkeypatch):
    monkeypatch.setattr("ustnet_jax.translation.input_checks.UNFAMILIAR_MARGIN", 0)
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        model.reconstruct(CHAIR)
    (warning,) = caught_warnings
    assert warning.category is ust.UnfamiliarShapeWarning
    assert warning.filename == __file__
    assert "up axis" not in str(warning.message)
