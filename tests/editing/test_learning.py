"""What is found from two sets of shapes."""

import numpy as np
import pytest

import ustnet_jax as ust
from ustnet_jax.api import DEMO
from ustnet_jax.data.generated import COLLECTIONS
from ustnet_jax.data.generated.primitives import build_tube, merge_shapes
from ustnet_jax.editing.box_fitting import fit_boxes
from ustnet_jax.editing.deformation import find_deformation
from ustnet_jax.editing.domains import find_symmetry_axes
from ustnet_jax.editing.donor_ranking import find_outlying_donors
from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.storage import EDITOR_FILE, read_relations, save_relations
from ustnet_jax.editing.surface import Surface
from ustnet_jax.editing.voxels import GRID_SIZE, align_grids, compute_density
from ustnet_jax.geometry.frames import Frame
from ustnet_jax.geometry.sampling import compute_face_areas, sample_points
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.geometry.sweeps import SQUARE_SECTION

SETTINGS = Settings(example_count=24)


def build_surface(shape):
    return Surface(Shape(Frame.from_shape(shape).normalize(shape.vertices), shape.faces), 12_000)


def generate_examples(collection, count=16):
    generate_shape = COLLECTIONS[collection].make
    domains = COLLECTIONS[collection].domains[:2]
    return [
        [build_surface(generate_shape(100 * side + seed, name)) for seed in range(count)]
        for side, name in enumerate(domains)
    ]


def test_alignment_recovers_translated_slab():
    grids = np.zeros((2, GRID_SIZE, GRID_SIZE, GRID_SIZE), bool)
    grids[:, 2:30, 2:30, 2:4] = grids[0, 2:30, 10:12, 2:30] = grids[1, 2:30, 16:18, 2:30] = True
    warps, costs = align_grids(compute_density(grids[0]), compute_density(grids[1:]), stiffness=0.1)
    assert warps[0, 1, 10] == pytest.approx(16, abs=0.5)
    np.testing.assert_array_equal(warps[0, 0], np.arange(GRID_SIZE))
    assert costs[0] < 0.02


def test_symmetry_axes_are_detected():
    axes_by_collection = {
        name: find_symmetry_axes([dict(enumerate(surfaces)) for surfaces in generate_examples(name, 5)])
        for name in ("chairs", "tables")
    }
    assert axes_by_collection == {"chairs": (0,), "tables": (0, 2)}


def test_stretch_needs_no_bends_and_unrelated_shapes_have_no_deformation():
    chairs, planes = (
        np.array([surface.points[:1600] for surface in generate_examples(name, 2)[0]])
        for name in ("chairs", "planes")
    )
    assert find_deformation(chairs, chairs * [1, 0.6, 1], SETTINGS).has_bends is False
    assert find_deformation(chairs, planes, SETTINGS) is None


def test_fitted_boxes_match_size_of_two_bars():
    bars = merge_shapes(
        *(
            build_tube([[0.4, 0.3, 0.3], end], 0.025, SQUARE_SECTION)
            for end in ([0.4, 0.3, -0.3], [0.4, 0, 0.3])
        )
    )
    boxes, _ = fit_boxes(sample_points(bars, 500), axes=(), spacing=0.025)
    assert compute_face_areas(boxes).sum() == pytest.approx(compute_face_areas(bars).sum(), rel=0.2)
    np.testing.assert_allclose(np.ptp(boxes.vertices, axis=0), np.ptp(bars.vertices, axis=0), atol=0.03)


def test_relations_round_trip_and_truncated_file_is_detected(tmp_path):
    editor = read_relations(DEMO / EDITOR_FILE)[1][0, 1]
    save_relations(
        path := tmp_path / "editor",
        7,
        {(0, 1): editor._replace(settings=Settings(max_joint_gap=9.0)), (0, 2): None},
    )
    step, relations = read_relations(path)
    assert step == 7
    assert relations[0, 2] is None
    assert relations[0, 1].settings == Settings(max_joint_gap=9.0)
    np.testing.assert_array_equal(
        relations[0, 1].donors[0][3].members[0].faces, editor.donors[0][3].members[0].faces
    )
    path.write_bytes(path.read_bytes()[:-100])
    assert read_relations(path) is None


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compilation")
def test_train_infers_recipe_and_reports_uneditable_domains(ustnet, tmp_path):
    from tests.tiny import TINY, format_flags

    settings = {name: value for name, value in TINY.items() if name not in ("mirror", "recipe")}
    options = format_flags(settings | {"generated": "planes", "generated_shapes": 16})
    default_rate = ust.translation_config().optimizer.learning_rate
    options.append(f"--config.optimizer.learning_rate={default_rate}")
    status, _, messages = ustnet("train", "--workdir", tmp_path, *options)
    assert status == 0
    assert {"the shapes are symmetric in x", "the domains differ everywhere"} <= set(messages)
    model = ust.load(tmp_path)
    assert model.run.settings["mirror"] == "x"
    assert model.run.settings["loss.decorrelation"] == 0.3
    assert model.run.settings["optimizer.learning_rate"] == default_rate
    status, _, messages = ustnet("train", "--workdir", tmp_path, *options, "--config.steps=8")
    assert status == 0
    assert "resuming from step 6" in messages

    save_relations(tmp_path / EDITOR_FILE, 8, {(0, 1): None})
    model = ust.load(tmp_path)
    encoded_shape = model.encode_shape(COLLECTIONS["planes"].make(0, "jet"))
    (edit,) = model.editor.create_edits(
        encoded_shape,
        model.build_domain_target(encoded_shape, 1 - encoded_shape.domain),
        1,
        ust.Corrections(),
    )
    assert edit.status == "generated"
    assert not (edit.shape.is_mesh)
    assert "generator's own output" in edit.reason


def test_donor_with_joined_members_or_a_distant_bound_is_an_outlier():
    donor = next(
        donor for donor in read_relations(DEMO / EDITOR_FILE)[1][0, 1].donors[0] if len(donor.members) == 2
    )
    first, second = donor.members
    joined_donor = donor._replace(members=(first._replace(vertices=np.r_[first.vertices, second.vertices]),))
    raised_member = first._replace(vertices=first.vertices + [0, 0.4, 0] * donor.body_box.size)
    raised_donor = donor._replace(members=(raised_member, second))
    is_outlier = find_outlying_donors([joined_donor, raised_donor, *[donor] * 8])
    assert np.flatnonzero(is_outlier).tolist() == [0, 1]
