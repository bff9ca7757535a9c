"""Removal by the structure of a file, where the evidence covers only some of the part."""

import numpy as np
import pytest

from tests.editing.solids import (
    BACK,
    LEGS,
    SEAT,
    build_solid,
    build_surface,
    compute_volume,
    mirror_boxes,
    remove_samples,
)
from ustnet_jax.editing.pieces import label_pieces
from ustnet_jax.editing.surface import build_welded_surface
from ustnet_jax.geometry.shape import Shape

BODY = build_solid(SEAT, BACK, *LEGS)
ARMREST = ([0.39, 0.35, -0.2], [0.5, 0.4, 0.3])
POST = ([0.39, -0.08, 0.0], [0.45, 0.36, 0.06])


def build_mirrored_solids(*boxes):
    mirrored_boxes = mirror_boxes(*boxes)
    return [build_solid(*mirrored_boxes[0::2]), build_solid(*mirrored_boxes[1::2])]


def find_armrest_samples(surface):
    x, y, z = surface.points.T
    return (np.abs(x) > 0.385) & (y > 0.349) & (z > -0.25)


def assert_only_body_remains(division):
    assert division.plane_count == 0
    assert compute_volume(division.body.shape) == pytest.approx(compute_volume(BODY))


def test_partly_positive_side_panels_are_removed_whole():
    surface = build_surface(BODY, *build_mirrored_solids(([0.401, -0.1, -0.3], [0.5, 0.45, 0.4])))
    assert_only_body_remains(remove_samples(surface, find_armrest_samples(surface)))


def test_components_without_evidence_are_removed_with_their_object():
    rail = ([0.39, -0.09, -0.3], [0.43, -0.02, 0.3])
    arms = [*build_mirrored_solids(ARMREST, POST), *build_mirrored_solids(rail)]
    surface = build_surface(BODY, *arms, names=("body", *["arms"] * 4))
    assert_only_body_remains(remove_samples(surface, find_armrest_samples(surface)))


def test_dangling_posts_and_screws_are_removed():
    screw = ([0.44, 0.39, 0.2], [0.46, 0.41, 0.22])
    solid_meshes = [solid for box in (ARMREST, POST, screw) for solid in build_mirrored_solids(box)]
    surface = build_surface(BODY, *solid_meshes)
    is_part = find_armrest_samples(surface) & (surface.points[:, 1] < 0.4001)
    assert_only_body_remains(remove_samples(surface, is_part))


def test_component_that_includes_a_leg_is_cut():
    front_leg = ([0.39, -0.75, 0.24], [0.45, 0.36, 0.3])
    rear_legs = [leg for leg in LEGS if leg[0][2] < 0]
    surface = build_surface(build_solid(SEAT, BACK, *rear_legs), *build_mirrored_solids(ARMREST, front_leg))
    division = remove_samples(surface, find_armrest_samples(surface))
    assert division.plane_count > 0
    assert not division.is_removed[surface.points[:, 1] < -0.1].any()


def test_material_border_separates_piece_only_if_it_is_short():
    solid = build_solid(SEAT, ([0.0, -0.05, 0.0], [0.05, 0.5, 0.05]))
    heights = solid.vertices[solid.faces][..., 1]
    is_post = heights.max(1) > 0.1
    is_underside = heights.max(1) < -0.09
    materials = is_post + 2 * is_underside
    pieces = label_pieces(build_welded_surface(Shape(solid.vertices, solid.faces, face_materials=materials)))
    np.testing.assert_array_equal(pieces == pieces[is_post][0], is_post)
    assert pieces.max() == 1


def test_seat_with_positive_edges_is_neither_removed_nor_chipped():
    cushion = build_solid(([-0.3, -0.01, -0.3], [0.3, 0.1, 0.39]))
    surface = build_surface(BODY, cushion, *build_mirrored_solids(ARMREST, POST))
    x, y, z = surface.points.T
    is_on_cushion = (
        surface.face_components[surface.source_indices] == surface.face_components[len(BODY.faces)]
    )
    is_part = ((np.abs(x) > 0.385) & (y > 0.001) & (z > -0.25)) | (
        is_on_cushion & (np.abs(x) > 0.27) & (z > 0.1)
    )
    division = remove_samples(surface, is_part)
    assert compute_volume(division.body.shape) == pytest.approx(
        compute_volume(BODY) + compute_volume(cushion)
    )


def test_distant_component_of_same_object_is_kept():
    knob = build_solid(([0.39, -0.09, -0.3], [0.45, -0.03, -0.24]))
    arms = [*build_mirrored_solids(ARMREST, POST), knob]
    surface = build_surface(BODY, *arms, names=("body", *["plastic"] * 3))
    division = remove_samples(surface, find_armrest_samples(surface))
    assert compute_volume(division.body.shape) == pytest.approx(compute_volume(BODY) + compute_volume(knob))
