from pathlib import Path

import numpy as np
import pytest
import trimesh

from data_prep import modelnet
from ustnet_jax.data.conversion import read_columns
from ustnet_jax.data.generated import chairs

LABELS = "name,domain,split\nchair_0001,armchair,test\nchair_0002,armless,train\n"


def write_z_up(path, shape):
    path.parent.mkdir(parents=True, exist_ok=True)
    trimesh.Trimesh(shape.vertices[:, [0, 2, 1]] * [40, -40, 40], shape.faces).export(path)


@pytest.fixture
def labels(directory):
    for seed, split in enumerate(["train", "test", "train"], 1):
        write_z_up(directory / f"chair/{split}/chair_{seed:04d}.off", chairs.generate_chair(seed, "armless"))
    for index, ratio in enumerate([0.35, 0.37, 0.45, 0.47], 1):
        write_z_up(directory / f"table/train/table_{index:04d}.off", trimesh.creation.box([3, 5 * ratio, 4]))
    (directory / "labels.csv").write_text(LABELS)
    return directory / "labels.csv"


def test_chairs_are_labeled_and_oriented_y_up_facing_z(convert, labels):
    dataset = convert(modelnet, "--labels", labels)
    assert dataset.names.tolist() == ["chair_0001", "chair_0002"]
    assert dataset.domains.tolist() == ["armchair", "armless"]
    assert dataset.splits.tolist() == ["test", "train"]
    for points in dataset.points:
        assert np.ptp(points, axis=0).argmax() == 1
        assert points[points[:, 1] > 0.4, 2].max() < 0


def test_tables_are_classified_by_height_and_unreadable_one_is_skipped(convert, labels, directory, capsys):
    (directory / "table/train/table_0005.off").write_text("OFF\n")
    dataset = convert(modelnet, "--shapes=tables")
    assert dataset.names.tolist() == ["table_0001", "table_0004"]
    assert dataset.domains.tolist() == ["short", "tall"]
    assert "table_0005.off" in capsys.readouterr().err


def test_furniture_dataset_contains_chairs_and_tables(convert, labels):
    dataset = convert(modelnet, "--shapes=furniture", "--labels", labels)
    assert dataset.domains.tolist() == ["chair", "chair", "table", "table"]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (LABELS + "chair_0009,armless,train", "has no chair_0009.off"),
        (LABELS + "chair_0003,armless,trian", "did you mean train?"),
        ("name,kind\nchair_0001,armless", "columns name, domain, split"),
    ],
)
def test_invalid_labels_are_rejected(convert_expecting_error, labels, text, expected_message):
    labels.write_text(text)
    assert expected_message in convert_expecting_error(modelnet, "--labels", labels)


def test_bundled_labels_list_each_chair_once():
    rows = read_columns(Path(modelnet.__file__).with_name("chair_labels.csv"), ["name", "domain"])
    assert len(dict(rows)) == len(rows) == 734
    assert set(dict(rows).values()) == {"armchair", "armless"}


def test_trait_meshes_are_stored_with_labeled_rotation(convert, directory):
    box = trimesh.creation.box([1, 2, 4])
    for name in ("night_stand/train/night_stand_0001", "table/test/table_0002"):
        (directory / name).parent.mkdir(parents=True)
        box.export(directory / f"{name}.off")
    (directory / "traits.csv").write_text(
        "task,domain,split,name,modelnet_split,rotation\n"
        "table_shelf,no_shelf,train,night_stand_0001,train,x-90\n"
        "table_shelf,shelf,train,table_0002,test,x-90 y90\n"
        "sofa_arms,arms,train,sofa_0001,train,x-90\n"
    )
    dataset = convert(modelnet, "--shapes", "table_shelf", "--labels", directory / "traits.csv")
    assert dataset.domains.tolist() == ["no_shelf", "shelf"]
    sizes = [np.ptp(dataset.get_shape(row).vertices, axis=0) * np.sqrt(21) / 2 for row in range(2)]
    np.testing.assert_allclose(sizes, [[1, 4, 2], [2, 4, 1]], rtol=1e-5)
    assert len(dataset.get_shape(0).faces) == 12
