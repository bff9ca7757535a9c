"""The parts of registration that need no trained locator."""

import jax
import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation

import ustnet_jax as ust
from tests.autoencoding.miniatures import build_grid_mesh
from tests.test_stored import STORED
from ustnet_jax.autoencoding.alignment import align_dataset
from ustnet_jax.autoencoding.evaluation import build_verdict
from ustnet_jax.autoencoding.shapes import get_points, get_split_rows
from ustnet_jax.data.generated import faces
from ustnet_jax.data.loading import open_dataset
from ustnet_jax.data.space import TemplateSpace
from ustnet_jax.geometry.images import convert_to_png
from ustnet_jax.geometry.normals import orient_faces_outward
from ustnet_jax.geometry.procrustes import SimilarityTransform, align_to_mean
from ustnet_jax.geometry.projection import compute_surface_distances
from ustnet_jax.geometry.sampling import sample_points
from ustnet_jax.geometry.shape import Material
from ustnet_jax.models.locator import Locator, OrientedPoints, compute_descriptors
from ustnet_jax.registration.colors import transfer_colors
from ustnet_jax.registration.registrar import NetworkEstimate, Registrar
from ustnet_jax.registration.samples import ScanSamples
from ustnet_jax.registration.shape_model import ShapeModel

ROTATION = Rotation.from_rotvec([1.0, 2.0, -0.5]).as_matrix()
FACE = faces.generate_face(999, "stranger")  # in metres
RED = [255, 0, 0, 255]
BLUE = [0, 0, 255, 255]


@pytest.fixture(scope="module")
def register():
    """A function that registers a scan of a face, starting from the mean face."""
    face_vertices = np.array([faces.generate_face(seed, f"person {seed}").vertices for seed in range(60)])
    space = TemplateSpace(
        np.zeros(3), np.array(1.0), face_vertices.mean(0), face_vertices.std(0), FACE.faces, np.zeros((3, 4))
    )
    registrar = Registrar(
        space, ShapeModel.from_shapes(align_to_mean(face_vertices, space.mean), FACE.faces), None
    )
    return lambda scan: registrar.register(scan, lambda: NetworkEstimate(space.mean, 1.0, True))


def compute_vertex_distances(shape, expected_shape):
    return np.linalg.norm(shape.vertices - expected_shape.vertices, axis=1)


def test_similarity_transform_is_recovered_and_never_reflects(random):
    points = random.normal(size=(20, 3))
    pose = SimilarityTransform.from_correspondences(points, 3 * points @ ROTATION + 5, scale=None)
    np.testing.assert_allclose(pose.rotation, ROTATION, atol=1e-9)
    np.testing.assert_allclose(pose.apply_inverse(3 * points @ ROTATION + 5), points, atol=1e-9)
    assert np.linalg.det(SimilarityTransform.from_correspondences(points, -points).rotation) == pytest.approx(
        1
    )


def test_inconsistent_winding_is_oriented_outwards(random):
    sphere = trimesh.creation.icosphere(1)
    mixed_faces = np.where(random.random((len(sphere.faces), 1)) < 0.5, sphere.faces, sphere.faces[:, ::-1])
    np.testing.assert_array_equal(
        orient_faces_outward(ust.Shape(sphere.vertices + 7, mixed_faces)), sphere.faces
    )


def test_area_estimate_is_robust_to_uneven_density_and_outliers(random):
    points = sample_points(build_grid_mesh(5, bump=0), 20_000, seed=1)
    points = points[(points[:, 0] > 0) | (random.random(20_000) < 0.2)]
    samples = ScanSamples.from_shape(ust.Shape(np.vstack([points, random.uniform(-1, 1, (100, 3))])))
    assert samples.areas.sum() == pytest.approx(4, rel=0.15)
    assert np.mean(samples.resample_evenly(500).points[:, 0] > 0) == pytest.approx(0.5, abs=0.05)


@pytest.mark.usefixtures("quick_compilation")
def test_locator_is_invariant_to_rigid_motion_but_not_to_reflection(random):
    samples = ScanSamples.from_shape(ust.Shape(FACE.vertices * 5, FACE.faces)).resample_evenly(200)
    network = Locator(landmark_count=8, width=8)

    @jax.jit
    def compute_logits(points, normals):
        descriptors = compute_descriptors(
            OrientedPoints(points[None], normals[None], np.full((1, 200), 1 / 200)),
            points[None, ::20],
            normals[None, ::20],
        )
        return network.init_with_output(jax.random.key(0), descriptors)[0][0]

    points, normals, _ = samples
    randomly_flipped = normals * random.choice([-1, 1], (200, 1))
    np.testing.assert_allclose(
        compute_logits(points @ ROTATION + 1, randomly_flipped @ ROTATION),
        compute_logits(points, normals),
        atol=2e-3,
    )
    assert np.abs(compute_logits(-points, -normals) - compute_logits(points, normals)).max() > 0.05


def test_partial_scan_is_completed_and_its_coverage_is_reported(register, random):
    points = sample_points(FACE, 9000)
    registration = register(ust.Shape(points[points[:, 0] < 0.02] + random.normal(0, 1e-4, 3)))
    assert registration.problem is None
    assert 0.55 < registration.coverage < 0.7
    assert registration.covered[FACE.vertices[:, 0] < 0.015].mean() > 0.98
    assert not registration.covered[FACE.vertices[:, 0] > 0.03].any()
    assert compute_vertex_distances(registration.shape, FACE).mean() < 0.001


def test_refinement_recovers_detail_outside_the_shape_model(register):
    cheek_distances = np.linalg.norm(FACE.vertices[:, :2] - [0.04, -0.03], axis=1)
    displaced_face = ust.Shape(
        FACE.vertices + np.exp(-((cheek_distances / 0.007) ** 2))[:, None] * [0.001, 0, 0.002], FACE.faces
    )
    registration = register(ust.Shape(sample_points(displaced_face, 12_000)))
    peak = displaced_face.vertices[[cheek_distances.argmin()]]
    assert compute_surface_distances(registration.shape, peak) < compute_surface_distances(FACE, peak) / 5
    assert registration.error < 3e-5


def test_shape_of_another_category_fails_the_checks(register):
    box = trimesh.creation.box([0.13, 0.2, 0.14])
    assert register(ust.Shape(box.vertices, box.faces)).problem


def test_stored_run_without_locator_registers_scans():
    model = ust.load(STORED / "runs/surface")
    mesh = ust.read_shape(STORED / "ellipsoid.ply")
    scan = sample_points(mesh, 3000)
    assert compute_vertex_distances(model.reconstruct(scan), mesh).mean() < 0.01
    assert compute_vertex_distances(model.reconstruct(scan, raw=True), mesh).mean() > 0.01
    np.testing.assert_array_equal(model.reconstruct(mesh).vertices, mesh.vertices)
    with pytest.raises(ust.UserError, match="too few points"):
        model.reconstruct(scan[:10])


def test_pure_network_matches_reconstruct_and_is_differentiable():
    model = ust.load(STORED / "runs/pointnet")
    mesh = ust.read_shape(STORED / "ellipsoid.ply")
    apply = jax.jit(lambda points: model.network.apply(model.variables, points[None])[0])
    np.testing.assert_allclose(apply(mesh.vertices), model.reconstruct(mesh).vertices, atol=1e-4)
    assert np.abs(jax.grad(lambda points: apply(points).var())(mesh.vertices)).max() > 0


def build_textured_square(**material):
    square = build_grid_mesh(2, bump=0)
    return ust.Shape(
        square.vertices,
        square.faces,
        materials=(Material(**material),),
        uvs=square.vertices[square.faces, :2] / 2 + 0.5,
        face_materials=np.zeros(2, int),
    )


def test_colors_are_transferred_from_textures_and_from_points():
    red_above_blue = convert_to_png(Image.fromarray(np.uint8([[RED[:3]], [BLUE[:3]]])))
    textured_square = build_textured_square(textures={"color": red_above_blue})
    vertices = np.array([[0, 0.5, 0], [0, -0.5, 0], [0, -3, 0]])
    is_covered = np.array([True, True, False])
    assert transfer_colors(textured_square, vertices, is_covered).tolist() == [RED, BLUE, BLUE]
    cloud = ust.Shape(np.array([[0, -1.0, 0], [0, 1, 0]]), colors=np.uint8([BLUE, RED]))
    assert transfer_colors(cloud, vertices, is_covered).tolist() == [RED, BLUE, BLUE]
    assert transfer_colors(build_grid_mesh(2, bump=0), vertices, is_covered) is None


def test_color_transfer_applies_uv_offset_and_scale():
    image = convert_to_png(Image.fromarray(np.uint8([[RED], [BLUE]])))
    scan = build_textured_square(textures={"color": image}, uv_scale=(1, -1), uv_offset=(0, 1))
    colors = transfer_colors(scan, np.array([[0, 0.5, 0], [0, -0.5, 0]]), np.ones(2, bool))
    assert colors.tolist() == [BLUE, RED]


def test_corrupt_texture_gives_a_warning_and_white_vertices():
    scan = build_textured_square(textures={"color": convert_to_png(Image.new("RGB", (8, 8)))[:45]})
    with pytest.warns(UserWarning, match="not a readable image"):
        assert transfer_colors(scan, np.zeros((1, 3)), np.ones(1, bool)).tolist() == [[255] * 4]


@pytest.mark.parametrize("misalignment", ["none", "poses", "units"])
def test_training_meshes_are_aligned_only_if_misaligned(misalignment, tmp_path, random):
    for index in range(12):
        mesh = build_grid_mesh(6, bump=0.2 + index / 30)
        vertices = mesh.vertices * (1000 if misalignment == "units" and index < 3 else 1)
        if misalignment == "poses":
            rotation = Rotation.from_rotvec(random.normal(size=3)).as_matrix()
            vertices = vertices @ rotation + random.normal(size=3)
        ust.write_shape(tmp_path / f"{index}.ply", ust.Shape(vertices, mesh.faces))
    dataset = open_dataset(tmp_path, registered=True)
    aligned_dataset = align_dataset(dataset)
    assert (aligned_dataset is dataset) == (misalignment == "none")
    space = TemplateSpace.from_dataset(aligned_dataset)
    assert space.scale * np.linalg.norm(space.mean.std(0)) == pytest.approx(1, abs=0.05)
    assert (
        np.abs(
            get_points(aligned_dataset, space, get_split_rows(aligned_dataset, "train")) - space.mean
        ).mean()
        < 0.02
    )


@pytest.mark.parametrize(("network_error", "level"), [(0.98, "poor"), (0.3, "fair"), (0.1, "good")])
def test_verdict_ranks_the_network_against_the_baselines(network_error, level):
    scores = {
        name: {"vertex_l1": error}
        for name, error in (("mean", 1.0), ("pca", 0.2), ("surface", network_error))
    }
    assert build_verdict(scores, "surface", 8)["level"] == level
