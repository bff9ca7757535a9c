import numpy as np
import trimesh

from data_prep import logan


def write_clouds(directory, subdirectories):
    rng = np.random.default_rng(0)
    for subdirectory in subdirectories:
        (directory / subdirectory).mkdir()
        for name in "ab":
            trimesh.PointCloud(rng.random((50, 3)) * [1, 1, 5]).export(
                directory / subdirectory / f"{name}.ply"
            )


def test_directory_names_give_domains_and_splits(convert, directory):
    write_clouds(directory, ["chair_train", "chair_test", "tall_table_train", "tall_table_test"])
    dataset = convert(logan, "--up=z")
    assert dataset.format_shape_counts() == "chair 2/0/2, tall_table 2/0/2 (train/validation/test)"
    assert (np.ptp(dataset.points, axis=1).argmax(axis=1) == 1).all()


def test_missing_subdirectory_is_reported(convert_expecting_error, directory):
    write_clouds(directory, ["chair_train", "chair_test", "table_train"])
    assert "table_test" in convert_expecting_error(logan)
