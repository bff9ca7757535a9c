import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import ustnet_jax as ust
from tests.autoencoding.miniatures import build_grid_mesh
from ustnet_jax.geometry.remeshing import subdivide_half
from ustnet_jax.ops.normals import compute_vertex_normals
from ustnet_jax.ops.varifold import BLOCK_SIZE

CURVED_SHEET = build_grid_mesh(10)
FLAT_SHEET = build_grid_mesh(7, bump=0)


def compute_brute_force(first, second, width):
    def compute_product(*meshes):
        a, b = (mesh.vertices[mesh.faces] for mesh in meshes)
        n, m = (np.cross(t[:, 1] - t[:, 0], t[:, 2] - t[:, 0]) / 2 for t in (a, b))
        areas = np.outer(np.linalg.norm(n, axis=1), np.linalg.norm(m, axis=1))
        return (np.exp(-cdist(a.mean(1), b.mean(1), "sqeuclidean") / width**2) * (n @ m.T) ** 2 / areas).sum()

    return (
        compute_product(first, first) + compute_product(second, second) - 2 * compute_product(first, second)
    )


def compute_distance(first, second, width=0.4):
    return float(ust.varifold_distance(first.vertices, first.faces, second.vertices, second.faces, width))


compute_gradient = jax.jit(jax.grad(ust.varifold_distance))


def test_value_and_gradient_match_brute_force(random):
    assert compute_distance(CURVED_SHEET, FLAT_SHEET) == pytest.approx(
        compute_brute_force(CURVED_SHEET, FLAT_SHEET, 0.4), rel=1e-4
    )
    step = 1e-6 * random.normal(size=CURVED_SHEET.vertices.shape)
    forward, backward = (
        compute_brute_force(ust.Shape(CURVED_SHEET.vertices + s, CURVED_SHEET.faces), FLAT_SHEET, 0.4)
        for s in (step, -step)
    )
    gradient = compute_gradient(
        CURVED_SHEET.vertices, CURVED_SHEET.faces, FLAT_SHEET.vertices, FLAT_SHEET.faces, 0.4
    )
    assert float((gradient * step).sum()) == pytest.approx((forward - backward) / 2, rel=1e-3)


def test_jvp_of_both_meshes_and_width_matches_finite_differences(random):
    large_mesh = build_grid_mesh(14)
    assert len(large_mesh.faces) > BLOCK_SIZE
    start = large_mesh.vertices, FLAT_SHEET.vertices, np.float64(0.4)
    steps = tuple(1e-6 * random.normal(size=part.shape) for part in start)

    def evaluate_perturbed(sign):
        vertices, other_vertices, width = (
            part + sign * step for part, step in zip(start, steps, strict=True)
        )
        return compute_brute_force(
            ust.Shape(vertices, large_mesh.faces), ust.Shape(other_vertices, FLAT_SHEET.faces), width
        )

    def evaluate_actual(vertices, other_vertices, width):
        return ust.varifold_distance(vertices, large_mesh.faces, other_vertices, FLAT_SHEET.faces, width)

    _, derivative = jax.jit(lambda: jax.jvp(evaluate_actual, start, steps))()
    assert float(derivative) == pytest.approx((evaluate_perturbed(1) - evaluate_perturbed(-1)) / 2, rel=1e-3)


def test_mesh_can_be_a_constant_under_jit():
    large_mesh = build_grid_mesh(14)
    compute_distance_to_flat = jax.jit(
        lambda vertices: ust.varifold_distance(
            vertices, large_mesh.faces, FLAT_SHEET.vertices, FLAT_SHEET.faces, 0.4
        )
    )
    assert compute_distance_to_flat(large_mesh.vertices) == pytest.approx(
        compute_brute_force(large_mesh, FLAT_SHEET, 0.4), rel=1e-4
    )


def test_gradient_is_translation_invariant():
    # On a grid that float32 holds exactly there, so only the sums can differ.
    curved_vertices, flat_vertices = (
        np.round(mesh.vertices * 64) / 64 * 3 for mesh in (CURVED_SHEET, FLAT_SHEET)
    )
    origin_gradient, offset_gradient = (
        compute_gradient(
            curved_vertices + shift, CURVED_SHEET.faces, flat_vertices + shift, FLAT_SHEET.faces, 1.0
        )
        for shift in (0, 3072)
    )
    np.testing.assert_allclose(offset_gradient, origin_gradient, atol=2e-4 * np.abs(origin_gradient).max())


@pytest.mark.parametrize("unit", [1e-5, 1e3])
def test_distance_scales_with_fourth_power_of_unit(unit):
    curved_mesh, flat_mesh = (
        ust.Shape(mesh.vertices * unit, mesh.faces) for mesh in (CURVED_SHEET, FLAT_SHEET)
    )
    assert compute_distance(curved_mesh, flat_mesh, 0.4 * unit) / unit**4 == pytest.approx(
        compute_distance(CURVED_SHEET, FLAT_SHEET), rel=1e-3
    )


def test_distance_is_invariant_to_remeshing_and_winding():
    offset_mesh = ust.Shape(CURVED_SHEET.vertices + 1000, CURVED_SHEET.faces)
    assert compute_distance(CURVED_SHEET, CURVED_SHEET) == 0
    assert compute_distance(offset_mesh, offset_mesh) == 0
    remeshed_sheet = subdivide_half(CURVED_SHEET)(CURVED_SHEET.vertices)
    assert compute_distance(
        CURVED_SHEET, ust.Shape(remeshed_sheet.vertices, remeshed_sheet.faces[:, ::-1])
    ) < 0.01 * compute_distance(CURVED_SHEET, FLAT_SHEET)


def test_sliver_gradients_are_finite_and_nan_propagates():
    vertices = CURVED_SHEET.vertices.copy()
    vertices[:30] = vertices[0] + 1e-12 * vertices[:30]
    assert np.isfinite(
        compute_gradient(vertices, CURVED_SHEET.faces, FLAT_SHEET.vertices, FLAT_SHEET.faces, 0.4)
    ).all()
    assert np.isfinite(
        jax.jit(jax.grad(lambda v: compute_vertex_normals(v, CURVED_SHEET.faces).sum()))(vertices[None])
    ).all()
    vertices[50] = np.nan
    assert np.isnan(compute_distance(ust.Shape(vertices, CURVED_SHEET.faces), FLAT_SHEET))


def test_gradient_memory_is_linear_in_face_count():
    def measure_memory(faces):
        mesh = jax.ShapeDtypeStruct((faces // 2, 3), "float32"), jax.ShapeDtypeStruct((faces, 3), "int32")
        return compute_gradient.lower(*mesh, *mesh, 0.1).compile().memory_analysis().temp_size_in_bytes

    assert measure_memory(80_000) < 11 * measure_memory(8_000)


def test_invalid_arguments_are_reported():
    with pytest.raises(ust.UserError, match="needs a mesh"):
        compute_distance(CURVED_SHEET, ust.Shape(FLAT_SHEET.vertices))
    with pytest.raises(ust.UserError, match="not among the 49"):
        compute_distance(CURVED_SHEET, ust.Shape(FLAT_SHEET.vertices, CURVED_SHEET.faces))
    with pytest.raises(ust.UserError, match="positive length"):
        compute_distance(CURVED_SHEET, FLAT_SHEET, 0)
