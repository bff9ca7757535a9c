import pickle

import numpy as np
import pytest
from scipy.sparse import csc_matrix
from scipy.spatial.transform import Rotation

from data_prep import smal


@pytest.fixture
def model(directory):
    """A tetrahedron with two joints: vertex 0 is the root's, and the rest turn about vertex 1."""
    rng = np.random.default_rng(0)
    arrays = {
        "v_template": np.eye(4, 3),
        "shapedirs": rng.normal(size=(4, 3, 2)),
        "posedirs": rng.normal(size=(4, 3, 9)),
        "J_regressor": csc_matrix(np.eye(2, 4)),
        "weights": np.eye(2)[[0, 1, 1, 1]],
        "kintree_table": np.array([[2**32 - 1, 0], [0, 1]], np.uint32),
        "f": np.array([[0, 1, 2], [0, 3, 1], [1, 3, 2], [0, 2, 3]], np.uint32),
        "cluster_means": rng.normal(size=(5, 2)),
    }
    for name, keys in smal.KEYS_BY_FILE.items():
        (directory / name).write_bytes(pickle.dumps({key: arrays[key] for key in keys}, protocol=2))
    return arrays


def test_only_test_shapes_share_their_poses(convert, model):
    dataset = convert(smal, "--train=3", "--test=2")
    assert dataset.paired
    assert dataset.domain_names == ["cow", "dog", "hippo", "horse"]
    assert dataset.names[dataset.splits == "test"].tolist() == ["00000", "00001"] * 4
    assert len(set(dataset.names)) == 2 + 4 * 3


def test_animal_matches_linear_blend_skinning(directory, model):
    rng = np.random.default_rng(7)
    rotation = Rotation.from_rotvec(rng.normal(0, 0.2, (2, 3))[1])
    rest_vertices = model["v_template"] + model["shapedirs"] @ rng.normal(model["cluster_means"][2], 0.03)
    expected = rest_vertices + model["posedirs"] @ (rotation.as_matrix() - np.eye(3)).ravel()
    expected[1:] = rotation.apply(expected[1:] - rest_vertices[1]) + rest_vertices[1]
    horse = smal.sample_animal(smal.read_model(directory), "horse", seed=7)
    np.testing.assert_allclose(horse.vertices[:, [2, 0, 1]], expected, atol=1e-12)


def test_files_of_different_releases_are_refused(convert_expecting_error, directory, model):
    (directory / "smal_CVPR2017_data.pkl").write_bytes(pickle.dumps({"cluster_means": np.zeros((5, 3))}))
    assert "do not fit together" in convert_expecting_error(smal)
