"""Each check of an edit, on a small mesh with that defect and on one without."""

import numpy as np
import pytest

from tests.editing.solids import BACK, LEGS, SEAT, build_solid, build_surface, cut_above, cut_box
from ustnet_jax.editing.attempt import attach_part
from ustnet_jax.editing.checks import check_removal, check_result
from ustnet_jax.editing.part_removal import apply_removal, create_empty_division
from ustnet_jax.editing.settings import Settings
from ustnet_jax.geometry.shape import Shape

CHAIR = build_solid(SEAT, BACK, *LEGS)


def collect_faults(checks):
    return {check.name: np.array(check.locations) for check in checks if not check.passed}


def find_faults(surface, division, part=None):
    result = attach_part(division.body, part) if part else division.body
    return collect_faults(check_result(surface, division, result, True, Settings()))


def remove_faces_uncapped(surface, is_removed):
    is_sample_removed = is_removed[surface.source_indices]
    return apply_removal(surface, is_removed, [], is_sample_removed, is_sample_removed - 0.5, Settings())


def test_stub_is_located_and_flush_cut_passes():
    surface = build_surface(build_solid(SEAT, *LEGS, ([0.3, -0.05, 0.3], [0.36, 0.5, 0.36])))
    faults = find_faults(surface, cut_above(surface, 0.2))
    assert list(faults) == ["stubs"]
    np.testing.assert_allclose(faults["stubs"], [[0.33, 0.2, 0.33]], atol=0.02)
    assert not find_faults(surface, cut_above(surface, 0.0))


def test_trench_is_located():
    surface = build_surface(CHAIR)
    faults = find_faults(surface, cut_box(surface, [-1, -0.06, 0.0], [1, 0.2, 0.1]))
    assert list(faults) == ["gaps"]
    assert np.abs(faults["gaps"][:, 2] - 0.05).max() == pytest.approx(0.05, abs=0.001)


def test_new_hole_in_open_mesh_is_located():
    box = build_solid(([-0.4, -0.4, -0.4], [0.4, 0.0, 0.4]), ([0.0, -0.1, 0.0], [0.3, 0.3, 0.3]))
    sheet = box.keep_faces(np.arange(1))
    surface = build_surface(box, Shape(sheet.vertices * 0.01, sheet.faces))
    is_above = surface.shape.vertices[surface.shape.faces][..., 1].max(1) > 0.1
    faults = find_faults(surface, remove_faces_uncapped(surface, is_above))
    assert not surface.is_closed
    assert list(faults) == ["closed"]
    np.testing.assert_allclose(faults["closed"][:, 1], 0, atol=1e-6)


def test_cut_edge_of_single_sheet_is_no_hole():
    box = build_solid(([-0.4, -0.4, -0.4], [0.4, 0.4, 0.4]))
    tube = box.keep_faces(np.ptp(box.vertices[box.faces][..., 1], axis=1) > 0)
    surface = build_surface(tube)
    is_side = tube.vertices[tube.faces][..., 0].min(1) > 0
    assert not find_faults(surface, remove_faces_uncapped(surface, is_side))


@pytest.mark.parametrize(("top", "expected_names"), [(0.015, ["hidden"]), (-0.02, []), (0.4, [])])
def test_column_fails_only_if_its_end_shows_through_seat(top, expected_names):
    surface = build_surface(CHAIR)
    column = build_solid(([-0.04, -0.75, -0.04], [0.04, top, 0.04]))
    assert list(find_faults(surface, create_empty_division(surface), column)) == expected_names


def test_whole_piece_far_from_part_fails_spared():
    surface = build_surface(CHAIR, build_solid(([-0.4, 0.3, -0.2], [0.4, 0.35, 0.6])))
    is_in_piece = np.arange(len(surface.shape.faces)) >= len(CHAIR.faces)
    division = remove_faces_uncapped(surface, is_in_piece)
    is_corner = division.is_removed & (surface.points[:, 0] > 0.3)
    assert not collect_faults(check_removal(surface, division, division.is_removed * 1.0, Settings()))
    faults = collect_faults(check_removal(surface, division, is_corner * 1.0, Settings()))
    assert list(faults) == ["spared"]
    assert faults["spared"][:, 0].max() < 0.15


@pytest.mark.parametrize(("probability", "expected_names"), [(0.6, []), (1.0, ["removed"])])
def test_remaining_samples_fail_only_if_segmenter_is_confident(probability, expected_names):
    surface = build_surface(CHAIR)
    division = cut_above(surface, 0.5)
    probabilities = np.where(division.is_removed, 1, probability * (surface.points[:, 1] > 0.2))
    assert list(collect_faults(check_removal(surface, division, probabilities, Settings()))) == expected_names
