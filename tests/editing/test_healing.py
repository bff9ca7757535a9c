"""Healing of cuts on small meshes whose shape without the part is known."""

import numpy as np
import pytest
import trimesh

from tests.editing.solids import (
    BACK,
    LEGS,
    SEAT,
    build_box_planes,
    build_solid,
    build_surface,
    compute_volume,
    cut_above,
    mirror_boxes,
    remove_samples,
)
from ustnet_jax.editing.healing import heal_division
from ustnet_jax.editing.part_removal import Division, create_empty_division
from ustnet_jax.editing.regions import is_inside
from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.slabs import remove_base, remove_walls
from ustnet_jax.geometry.clipping import subtract_convex_region
from ustnet_jax.geometry.shape import Shape

BLOCK = ([-0.5, -0.5, -0.5], [0.5, 0.0, 0.5])


def assert_closed_with_volume(shape, expected_shape):
    mesh = trimesh.Trimesh(shape.vertices, shape.faces, process=False)
    assert mesh.is_watertight
    assert mesh.is_winding_consistent
    assert mesh.volume == pytest.approx(compute_volume(expected_shape), rel=1e-4)


@pytest.mark.parametrize("x", [0.0, 0.4], ids=["on a face", "on an edge"])
def test_stub_is_removed_down_to_its_crease(x):
    surface = build_surface(build_solid(BLOCK, ([x, -0.1, 0.0], [x + 0.1, 0.6, 0.1])))
    healed_division = heal_division(surface, cut_above(surface, 0.06))
    assert_closed_with_volume(healed_division.body.shape, build_solid(BLOCK))
    assert len(healed_division.repair_zones) == 1


def test_flush_cut_is_unchanged():
    surface = build_surface(build_solid(BLOCK, ([0.0, -0.1, 0.0], [0.1, 0.6, 0.1])))
    division = cut_above(surface, 0.0)
    assert heal_division(surface, division) is division


def test_fillet_on_sphere_is_replaced_only_within_repair_zone():
    sphere = trimesh.creation.icosphere(4, 0.5)
    angles = np.arccos(sphere.vertices[:, 1] / 0.5)
    heights = 0.4 * np.exp(-((angles / 0.13) ** 2))
    surface = build_surface(Shape(sphere.vertices * (1 + heights[:, None] / 0.5), np.array(sphere.faces)))

    healed_division = heal_division(surface, cut_above(surface, 0.58))

    assert np.abs(np.linalg.norm(healed_division.body.points, axis=1) - 0.5).max() < 0.0125
    assert healed_division.body.is_closed
    ((*center, radius),) = healed_division.repair_zones
    new_points = healed_division.vertices[healed_division.kept.faces[healed_division.kept.is_cap]]
    assert np.linalg.norm(new_points - center, axis=2).max() <= radius < 0.25
    kept_triangles = healed_division.kept.select_faces(~healed_division.kept.is_cap)
    np.testing.assert_array_equal(
        healed_division.vertices[kept_triangles.faces],
        surface.shape.vertices[surface.shape.faces[kept_triangles.parents]],
    )


def test_open_mesh_gets_cap_where_part_was_and_keeps_its_other_boundary():
    solid = build_solid(BLOCK, ([0.0, -0.1, 0.0], [0.1, 0.6, 0.1]))
    heights = solid.vertices[solid.faces][..., 1].max(1)
    body = solid.keep_faces((heights > -0.4) & (heights < 0.1))
    surface = build_surface(body, solid.keep_faces(heights > 0.1), names=("body", "post"))
    division = remove_samples(surface, surface.points[:, 1] > 0.1)

    healed_body = heal_division(surface, division).body

    open_edges = healed_body.edges.ends[healed_body.edges.degrees == 1]
    assert len(open_edges) == 4
    assert healed_body.shape.vertices[open_edges][..., 1].max() == -0.5
    assert healed_body.area == pytest.approx(3.0)


def test_free_end_of_long_component_is_trimmed_to_its_junction():
    post = build_solid(([0.39, -0.75, 0.2], [0.45, 0.5, 0.26]))
    surface = build_surface(build_solid(SEAT, BACK, *LEGS[:3]), post)
    division = remove_samples(surface, (surface.points[:, 1] > 0.25) & (surface.points[:, 2] > 0))

    x, y, z = heal_division(surface, division).body.points.T

    assert y[z > 0].max() == pytest.approx(0, abs=0.015)
    assert y[x > 0.41].min() < -0.7


@pytest.mark.parametrize("has_feet", [False, True])
def test_side_walls_leave_no_ledge_beside_back(has_feet):
    feet = mirror_boxes(([0.45, -0.5, 0.2], [0.55, -0.3, 0.3]), ([0.45, -0.5, -0.3], [0.55, -0.3, -0.2]))
    body = [([-0.4, -0.35, -0.35], [0.4, -0.1, 0.35]), ([-0.4, -0.35, -0.35], [0.4, 0.4, -0.2])]
    walls = mirror_boxes(([0.399, -0.35, -0.35], [0.6, 0.2, 0.35]))
    surface = build_surface(build_solid(*body, *walls, *(feet if has_feet else [])))
    x, y, z = surface.points.T
    is_part = (np.abs(x) > 0.398) & (y > -0.099) & (z > -0.199) & (y < 0.21)

    division = remove_walls(surface, remove_samples(surface, is_part), is_part - 0.35, (0,), Settings())

    assert division is not None
    x, y, z = division.body.points.T
    assert np.abs(x[y > -0.09]).max() < 0.4
    assert np.abs(x).max() == pytest.approx(0.6 if has_feet else 0.4, abs=0.005)
    assert division.body.is_closed


def test_base_is_cut_below_apron_that_evidence_includes():
    surface = build_surface(build_solid(([-0.4, -0.25, -0.4], [0.4, 0.0, 0.4]), BACK, *LEGS))
    x, y, z = surface.points.T
    is_part = (y < -0.251) | ((y < -0.05) & (np.abs(x) > 0.2) & (z > 0.1))

    division = remove_base(surface, remove_samples(surface, is_part), is_part - 0.35, Settings())

    assert division is not None
    assert_closed_with_volume(division.body.shape, build_solid(([-0.4, -0.25, -0.4], [0.4, 0.0, 0.4]), BACK))


@pytest.mark.parametrize("low", [0.2, 0.3], ids=["gap", "notch"])
def test_leg_is_continued_where_part_crossed_it(low):
    chair = build_solid(SEAT, *LEGS)
    surface = build_surface(chair)
    planes = build_box_planes([low, -0.5, low], [0.5, -0.4, 0.5])
    is_removed = is_inside(planes, surface.points)
    division = create_empty_division(surface)
    vertices, kept_triangles, removed_triangles = subtract_convex_region(
        division.vertices, division.kept, planes, surface.face_components
    )
    healed_division = heal_division(
        surface, Division(vertices, kept_triangles, removed_triangles, is_removed)
    )
    assert_closed_with_volume(healed_division.body.shape, chair)
