"""The materials, UVs, colours and winding of the faces that a patch adds."""

import dataclasses

import numpy as np
import pytest
import trimesh

from tests.formats import stools
from tests.formats.stools import create_cut_patch, create_part_patch, create_removal_patch, encode_png
from ustnet_jax.errors import UserError
from ustnet_jax.geometry.directions import compute_face_normals, normalize_vectors
from ustnet_jax.geometry.normals import compute_smooth_normals, find_smooth_pairs
from ustnet_jax.geometry.patch import Patch, Role, apply_patch
from ustnet_jax.geometry.shape import Material, Shape
from ustnet_jax.geometry.welding import FaceAdjacency

BOXES = (stools.CUSHION, stools.LEG)
UVS = np.concatenate(
    [columns["TEXCOORD_0"][faces.reshape(-1, 3)] for columns, faces in map(stools.create_flat_box, BOXES)]
)
STOOL = Shape(
    np.concatenate(BOXES),
    np.r_[stools.TRIANGLES, stools.TRIANGLES + 8],
    uvs=UVS,
    face_materials=np.repeat([0, 1], 12),
    materials=(Material("cloth"), Material("oak", textures={"color": stools.WOOD})),
)


def build_textured_stool(pixels, uvs):
    materials = (Material(textures={"color": encode_png(pixels)}),)
    return dataclasses.replace(STOOL, uvs=uvs, face_materials=np.zeros(24, int), materials=materials)


def compute_uv_densities(shape, faces):
    uvs = shape.uvs[faces]
    areas = np.linalg.norm(compute_face_normals(shape.vertices[shape.faces[faces]]), axis=1)
    return np.sqrt(np.abs(np.linalg.det(uvs[:, 1:] - uvs[:, :1])) / areas)


@pytest.mark.parametrize(
    ("part", "options", "material"),
    [
        (stools.ROD, {}, 1),
        (stools.BOLSTER, {}, 0),
        (stools.ROD, {"material": "cloth"}, 0),
        (stools.BOLSTER, {"material": 1}, 1),
    ],
)
def test_part_copies_material_of_most_similar_member(part, options, material):
    result = apply_patch(STOOL, create_part_patch(STOOL, part, **options))
    assert result.face_materials[24:].tolist() == [material] * 12
    assert result.face_objects.tolist() == [""] * 24 + ["arm"] * 12
    np.testing.assert_allclose(compute_uv_densities(result, slice(24, None)), 2)


def test_unknown_material_raises_user_error():
    with pytest.raises(UserError, match="did you mean oak"):
        apply_patch(STOOL, create_part_patch(STOOL, material="oakk"))


@pytest.mark.parametrize("uv_extent", [0, 0.01])
def test_part_uvs_stay_in_donor_palette_swatch(uv_extent):
    palette = np.kron([[[255, 0, 0], [0, 0, 255]]], np.ones((256, 128, 1)))
    centers = np.repeat([[0.25, 0.5], [0.75, 0.5]], 12, axis=0)[:, None]
    stool = build_textured_stool(palette, centers + uv_extent * UVS)
    uvs = apply_patch(stool, create_part_patch(stool)).uvs[24:]
    assert uvs[..., 0].min() > 0.51
    assert uvs[..., 0].max() < 0.99
    assert (np.ptp(uvs, axis=1).min() > 0) == (uv_extent > 0)


def test_swatch_lookup_applies_texture_scale_and_offset():
    palette = np.kron([[[255, 0, 0], [0, 0, 255]]], np.ones((256, 128, 1)))
    in_image = np.repeat([[0.25, 0.5], [0.75, 0.5]], 12, axis=0)[:, None] + 0.01 * UVS
    stool = build_textured_stool(palette, (in_image - 0.4) / 4)
    material = dataclasses.replace(stool.materials[0], uv_scale=(4, 4), uv_offset=(0.4, 0.4))
    stool = dataclasses.replace(stool, materials=(material,))
    image_u = 4 * apply_patch(stool, create_part_patch(stool)).uvs[24:, :, 0] + 0.4
    assert image_u.min() > 0.51
    assert image_u.max() < 0.99


def test_part_uvs_match_donor_atlas_region_and_density():
    atlas = np.kron([[[200, 0, 0], [0, 0, 200]]], np.ones((256, 128, 1)))
    atlas += np.random.default_rng(0).integers(40, size=atlas.shape)
    stool = build_textured_stool(atlas, UVS / 5 + np.repeat([[0.02, 0.1], [0.55, 0.1]], 12, axis=0)[:, None])
    bar = trimesh.creation.box([0.1, 3, 0.1]).subdivide_to_size(0.1)
    face_count = len(bar.faces)
    result = apply_patch(
        stool,
        Patch(
            np.empty(0, int),
            bar.vertices,
            bar.faces + 16,
            np.zeros(face_count, int),
            np.full(face_count, Role.PART),
        ),
    )
    assert result.uvs[24:, :, 0].min() > 0.55
    assert result.uvs[24:, :, 0].max() < 0.95
    assert np.median(compute_uv_densities(result, slice(24, None))) == pytest.approx(0.4, rel=0.2)


def test_fragments_interpolate_and_caps_are_unwrapped():
    colors = np.c_[STOOL.vertices[:, 2:] * [200, 0, 0], np.full(16, 255)].astype(np.uint8)
    result = apply_patch(dataclasses.replace(STOOL, colors=colors), create_cut_patch(STOOL))
    np.testing.assert_allclose(result.uvs[22, 2], [0.25, 0.25, 0.5] @ UVS[0])
    assert result.colors[16].tolist() == [150, 0, 0, 255]
    np.testing.assert_allclose(compute_uv_densities(result, slice(22, None)), 2, rtol=0.1)


def test_triangle_soup_part_is_wound_outward():
    patch = create_part_patch(STOOL)
    is_flipped = np.random.default_rng(0).random(12) < 0.7
    soup = stools.ROD[np.where(is_flipped[:, None], stools.TRIANGLES[:, ::-1], stools.TRIANGLES)].reshape(
        -1, 3
    )
    result = apply_patch(
        STOOL, dataclasses.replace(patch, vertices=soup, faces=16 + np.arange(36).reshape(-1, 3))
    )
    assert stools.count_triangles(result) == stools.count_triangles(apply_patch(STOOL, patch))
    assert stools.count_triangles(result.keep_faces(slice(24, None))) == stools.count_triangles(
        Shape(stools.ROD, stools.TRIANGLES)
    )


def test_double_sided_cylinder_has_smooth_side_and_flat_cap_normals():
    rod = trimesh.creation.cylinder(1, 5, sections=8).triangles
    adjacency = FaceAdjacency(np.r_[rod, rod[:, ::-1]])
    normals = compute_smooth_normals(adjacency, find_smooth_pairs(adjacency))[: len(rod)]
    is_end_cap = np.ptp(rod[..., 2], axis=1) == 0
    np.testing.assert_allclose(
        normals[~is_end_cap], normalize_vectors(rod[~is_end_cap] * [1, 1, 0]), atol=1e-9
    )
    np.testing.assert_allclose(normals[is_end_cap], normalize_vectors(rod[is_end_cap] * [0, 0, 1]), atol=1e-9)


def test_loose_vertices_are_kept_and_orphaned_vertices_removed():
    with_loose_vertex = dataclasses.replace(STOOL, vertices=np.r_[STOOL.vertices, [[9, 9, 9]]])
    np.testing.assert_array_equal(
        apply_patch(with_loose_vertex, create_removal_patch(range(12))).vertices,
        np.r_[stools.LEG, [[9, 9, 9]]],
    )


def test_donor_selection_is_robust_to_surface_noise():
    cushion = trimesh.Trimesh(stools.CUSHION, stools.TRIANGLES).subdivide(iterations=4)
    noisy_vertices = cushion.vertices + np.random.default_rng(0).normal(0, 0.005, cushion.vertices.shape)
    faces = np.r_[stools.TRIANGLES, cushion.faces + 8]
    slots = np.repeat([1, 0], [12, len(cushion.faces)])
    stool = Shape(np.r_[stools.LEG, noisy_vertices], faces, face_materials=slots, materials=STOOL.materials)
    assert apply_patch(stool, create_part_patch(stool, host=12)).face_materials[-1] == 1


def test_fragment_uses_host_vertices_at_seam():
    duplicated_leg = Shape(np.r_[stools.LEG, stools.LEG], np.r_[stools.TRIANGLES, stools.TRIANGLES + 8])
    patch = create_cut_patch(duplicated_leg, 12, 14)
    welded_patch = dataclasses.replace(patch, faces=np.where(patch.faces < 16, patch.faces % 8, patch.faces))
    np.testing.assert_array_equal(apply_patch(duplicated_leg, welded_patch).faces[22:25], patch.faces[:3])
