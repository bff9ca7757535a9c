import numpy as np
import pytest

import ustnet_jax as ust
from tests.autoencoding.miniatures import build_grid_mesh
from ustnet_jax.data.dataset import load_dataset
from ustnet_jax.data.generated import REGISTERED
from ustnet_jax.data.loading import generate_dataset, open_dataset


@pytest.fixture
def mesh_directory(tmp_path):
    for index in range(10):
        mesh = build_grid_mesh(6, bump=index / 10)
        path = tmp_path / "hills" / f"{index}.{('obj', 'ply', 'off')[index % 3]}"
        ust.write_shape(path, ust.Shape(mesh.vertices * 50 + index, mesh.faces))
    return tmp_path / "hills"


def test_prepare_stores_vertices_and_invertible_frames(ustnet, mesh_directory, tmp_path):
    options = ("--registered", "--up=z", "--spiral-length=5", "--dilation=2", "--out", tmp_path / "hills.npz")
    assert ustnet("prepare", mesh_directory, *options)[0] == 0
    dataset = load_dataset(tmp_path / "hills.npz")
    assert dataset.meshes.hierarchy[0].spirals.shape == (36, 5)
    assert np.linalg.norm(np.ptp(dataset.meshes.vertices, axis=1), axis=1) == pytest.approx(2)
    restored_vertices = dataset.placement.get_frame(4).denormalize(dataset.meshes.vertices[4])
    np.testing.assert_allclose(
        restored_vertices, ust.read_shape(mesh_directory / "4.ply").vertices, atol=1e-4
    )
    assert open_dataset(mesh_directory, "z", registered=True).list_differences(dataset)


@pytest.mark.parametrize(
    ("name", "shape", "cause"),
    [
        ("0.obj", build_grid_mesh(7), "has 49 vertices, not 36"),
        (
            "0.obj",
            ust.Shape(build_grid_mesh(6).vertices, build_grid_mesh(6).faces[1:]),
            "has 49 faces, not 50",
        ),
        (
            "0.obj",
            ust.Shape(build_grid_mesh(6).vertices, (build_grid_mesh(6).faces + 9) % 36),
            "joins its vertices differently",
        ),
        ("extra.stl", build_grid_mesh(6), "STL has no vertex order"),
        ("extra.npy", build_grid_mesh(6), "is a point cloud"),
    ],
)
def test_unregistered_mesh_is_reported(ustnet, mesh_directory, tmp_path, name, shape, cause):
    ust.write_shape(mesh_directory / name, shape)
    status, _, (line,) = ustnet("prepare", mesh_directory, "--registered", "--out", tmp_path / "hills.npz")
    assert status == 1
    assert f"{mesh_directory / name}: {cause}" in line
    assert not (tmp_path / "hills.npz").exists()


def test_a_stored_index_out_of_range_is_refused(ustnet, mesh_directory, tmp_path):
    ustnet("prepare", mesh_directory, "--registered", "--out", tmp_path / "hills.npz")
    arrays = dict(np.load(tmp_path / "hills.npz"))
    arrays["meshes.level1.corners"][0, 0] = 10**6
    np.savez(tmp_path / "hills.npz", **arrays)
    with pytest.raises(ust.UserError, match="up-sampling corners"):
        load_dataset(tmp_path / "hills.npz")


@pytest.mark.parametrize("name", REGISTERED)
def test_generated_meshes_are_distinct_and_bound_their_points(name):
    dataset = generate_dataset(name, 2, registered=True)
    vertices = dataset.meshes.vertices
    assert len(np.unique(vertices, axis=0)) == len(dataset.points)
    assert (np.abs(dataset.points).max(1) <= np.abs(vertices).max(1) + 1e-6).all()
