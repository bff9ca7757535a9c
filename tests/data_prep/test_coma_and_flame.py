import pickle

import numpy as np
import pytest
from scipy.sparse import csc_matrix
from scipy.spatial.transform import Rotation

import ustnet_jax as ust
from data_prep import coma, flame
from tests.autoencoding.miniatures import build_grid_mesh
from ustnet_jax.data.dataset import load_dataset

PEOPLE = ("FaceTalk_170725_00137_TA", "FaceTalk_170728_03272_TA")


@pytest.fixture
def download(directory, random):
    """A model whose lower half is a jaw, and COMA's tree filled with turned and noisy poses of it."""
    face = build_grid_mesh(8)
    jaw = (face.vertices[:, 1] < 0) * 1.0
    model = {
        "v_template": face.vertices / 10,
        "shapedirs": random.normal(0, 0.002, (64, 3, 4)),
        "posedirs": random.normal(0, 0.001, (64, 3, 9)),
        "J_regressor": csc_matrix(np.eye(64)[[60, 35]]),
        "weights": np.column_stack([1 - jaw, jaw]),
        "kintree_table": np.array([[2**32 - 1, 0], [0, 1]], np.uint32),
    }
    (directory / "generic_model.pkl").write_bytes(pickle.dumps(model, protocol=2))
    fitter = flame.Fitter(directory / "generic_model.pkl")
    clean_vertices = {}
    for person in PEOPLE:
        for name in (
            f"{kind}/{kind}.{frame:06d}" for kind in ("bareteeth", "mouth_open") for frame in range(4)
        ):
            posed_vertices = fitter.compute_vertices(np.r_[random.normal(size=4), 0, 0, 0, 0.3, 0, 0])
            clean_vertices[person, name] = Rotation.from_rotvec([0.1, 0.5, 0]).apply(posed_vertices) + 0.2
            noisy_vertices = clean_vertices[person, name] + random.normal(0, 3e-4, (64, 3))
            ust.write_shape(directory / person / f"{name}.ply", ust.Shape(noisy_vertices, face.faces))
    return clean_vertices


def test_people_are_domains_and_whole_sequences_are_held_out(convert, download):
    dataset = convert(coma, "--every=2")
    assert dataset.domain_names == list(PEOPLE)
    assert dataset.meshes.vertices.shape == (8, 64, 3)
    assert dataset.names[dataset.select_rows("test", PEOPLE[1])].tolist() == [
        "mouth_open/mouth_open.000000",
        "mouth_open/mouth_open.000002",
    ]


def test_unknown_layout_error_names_expected_layout(convert_expecting_error):
    assert coma.LAYOUT in convert_expecting_error(coma)


def test_fit_recovers_vertices_from_noisy_meshes(convert, download, directory, tmp_path):
    convert(coma)
    flame.main([str(directory), f"--data={tmp_path / 'out.npz'}", f"--out={tmp_path / 'fits.npz'}"])
    dataset = load_dataset(tmp_path / "fits.npz")
    for row, key in enumerate(zip(dataset.domains, dataset.names, strict=True)):
        fit = dataset.placement.get_frame(row).denormalize(dataset.meshes.refitted[row])
        assert np.abs(fit - download[key]).mean() < 1.2e-4


def test_meshes_of_another_topology_are_refused(download, directory, tmp_path, capsys):
    ust.write_shape(tmp_path / "other" / "a.ply", build_grid_mesh(5))
    with pytest.raises(SystemExit):
        flame.main([str(directory), f"--data={tmp_path / 'other'}", f"--out={tmp_path / 'fits.npz'}"])
    assert "25 vertices and the model 64" in capsys.readouterr().err
