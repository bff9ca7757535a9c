import dataclasses
import errno
import shutil

import numpy as np
import pytest
from scipy.spatial import KDTree

from ustnet_jax.data import dataset as dataset_module
from ustnet_jax.data.dataset import load_dataset, save_dataset
from ustnet_jax.data.directories import find_sources
from ustnet_jax.data.loading import generate_dataset, open_dataset
from ustnet_jax.data.prepare import build_dataset
from ustnet_jax.errors import UserError
from ustnet_jax.geometry.sampling import sample_points


@pytest.fixture
def directory(chairs, tmp_path):
    return shutil.copytree(chairs, tmp_path / "chairs")


def write_clouds(directory, paths):
    for index, path in enumerate(paths):
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        np.save(directory / path, np.random.default_rng(index).normal(size=(20, 3)))


def test_mixed_formats_give_one_normalized_dataset_with_splits(ustnet, chairs, tmp_path):
    status, output, _ = ustnet("prepare", chairs, "--out", tmp_path / "chairs.npz", "--points", 2000)
    dataset = load_dataset(tmp_path / "chairs.npz")
    assert status == 0
    assert "armchair 19/1/5, armless 19/1/5" in output
    assert dataset.points.shape == (50, 2000, 3)
    np.testing.assert_allclose(np.linalg.norm(np.ptp(dataset.points, axis=1), axis=1), 2, atol=0.06)


def test_the_dataset_does_not_depend_on_directory_order(chairs):
    sources = find_sources(chairs)
    dataset, reversed_dataset = build_dataset(sources, points=50), build_dataset(sources[::-1], points=50)
    np.testing.assert_equal(dataclasses.asdict(dataset), dataclasses.asdict(reversed_dataset))


def test_copies_and_counterparts_share_a_split(directory):
    for path in list((directory / "armchair").iterdir()):
        shutil.copy(path, path.with_stem(f"copy of {path.stem}"))
    for index, path in enumerate(sorted((directory / "armless").iterdir())):
        path.rename(path.with_stem(f"chair_{index}"))
    dataset = open_dataset(directory)
    assert all(len(dataset.select_rows("test", domain)) for domain in dataset.domain_names)
    for labels in (dataset.names, dataset.digests):
        assert all(len(set(dataset.splits[labels == label])) == 1 for label in labels)


def test_given_splits_are_kept_and_test_duplicates_are_removed_from_training(tmp_path, capsys):
    write_clouds(tmp_path, ["train/a/1.npy", "train/a/2.npy", "val/a/3.npy", "test/a/4.npy"])
    shutil.copy(tmp_path / "test/a/4.npy", tmp_path / "train/a/leak.npy")
    dataset = open_dataset(tmp_path)
    assert dict(zip(dataset.names, dataset.splits, strict=True)) == {
        "1": "train",
        "2": "train",
        "3": "validation",
        "4": "test",
    }
    assert "a/leak: a copy of test/a/4" in capsys.readouterr().err


def test_files_with_one_stem_are_both_kept(directory):
    shutil.copy(directory / "armless/chair_101.ply", directory / "armchair/chair_0.ply")
    assert {"chair_0.obj", "chair_0.ply"} <= set(open_dataset(directory).names)


def test_unreadable_file_is_reported_and_auxiliary_files_are_ignored(ustnet, directory, tmp_path):
    for name in (
        "empty.obj",
        "._chair_0.obj",
        ".DS_Store",
        "chair_0.mtl",
        "wood.JPG",
        "README.txt",
        "Thumbs.db",
    ):
        (directory / "armchair" / name).touch()
    status, _, messages = ustnet("prepare", directory, "--out", tmp_path / "out.npz")
    assert status == 0
    assert len(messages) == 2
    assert "empty.obj" in messages[0]
    assert "1 of 51" in messages[1]
    assert len(load_dataset(tmp_path / "out.npz").names) == 50


def test_many_broken_files_fail(ustnet, directory, tmp_path):
    for index in range(5):
        (directory / "armchair" / f"empty_{index}.ply").touch()
    status, _, messages = ustnet("prepare", directory, "--out", tmp_path / "out.npz")
    assert status == 1
    assert "5 of 55" in messages[-1]
    assert not (tmp_path / "out.npz").exists()


@pytest.mark.parametrize("paths", [[], ["a/deeper/1.npy"], ["train/a/1.npy", "other/a/2.npy"]])
def test_unknown_layout_error_lists_supported_layouts(tmp_path, paths):
    write_clouds(tmp_path, paths)
    with pytest.raises(UserError, match="<domain>/<files>"):
        find_sources(tmp_path)


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_failed_write_keeps_existing_file(ustnet, chairs, tmp_path, monkeypatch, failure):
    def write_partial_file(file, **arrays):
        file.write(b"half")
        raise failure

    output_path = tmp_path / "chairs.npz"
    output_path.write_bytes(b"earlier")
    monkeypatch.setattr(np, "savez", write_partial_file)
    status, _, messages = ustnet("prepare", chairs, "--out", output_path)
    assert status != 0
    assert len(messages) == 1
    assert list(tmp_path.iterdir()) == [output_path]
    assert output_path.read_bytes() == b"earlier"


def test_generated_training_shapes_have_no_counterpart_in_the_dataset():
    dataset = generate_dataset("chairs", 20)
    names, counts = np.unique(dataset.names, return_counts=True)
    assert set(names[counts == 2]) == set(dataset.names[dataset.splits == "test"])
    assert dataset.paired


class TestStoredDatasets:
    @pytest.fixture
    def dataset(self):
        return generate_dataset("chairs", 2)

    def test_a_newer_format_is_refused(self, dataset, tmp_path):
        np.savez(tmp_path / "new.npz", format_version=99, **vars(dataset))
        with pytest.raises(UserError, match=r"format 99 is newer.*upgrade"):
            load_dataset(tmp_path / "new.npz")

    def test_embedded_pickle_is_not_executed(self, dataset, tmp_path):
        class Marker:
            def __reduce__(self):
                return (tmp_path / "ran").touch, ()

        np.savez(tmp_path / "bad.npz", format_version=1, **vars(dataset) | {"names": np.array([Marker()])})
        with pytest.raises(UserError, match=r"bad\.npz"):
            load_dataset(tmp_path / "bad.npz")
        assert not (tmp_path / "ran").exists()

    def test_corrupt_file_is_reported(self, dataset, tmp_path):
        save_dataset(tmp_path / "nan.npz", dataclasses.replace(dataset, points=dataset.points * np.nan))
        with pytest.raises(UserError, match="not finite"):
            load_dataset(tmp_path / "nan.npz")
        (tmp_path / "cut.npz").write_bytes((tmp_path / "nan.npz").read_bytes()[:5000])
        with pytest.raises(UserError, match=r"cut\.npz: not a whole dataset"):
            load_dataset(tmp_path / "cut.npz")

    def test_the_unpacked_size_is_limited(self, dataset, tmp_path, monkeypatch):
        save_dataset(tmp_path / "large.npz", dataset)
        monkeypatch.setattr(dataset_module, "MAX_BYTES", 1000)
        with pytest.raises(UserError, match="limit"):
            load_dataset(tmp_path / "large.npz")


def test_shape_directory_with_auxiliary_name_is_a_domain(tmp_path):
    write_clouds(tmp_path, ["license/a.npy", "v1.png/a.npy", "README/a.npy"])
    for auxiliary_name in ("licence/readme.txt", "__MACOSX/license/._a.npy", "license/wood.png"):
        (tmp_path / auxiliary_name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / auxiliary_name).touch()
    assert sorted(source.domain for source in find_sources(tmp_path)) == ["README", "license", "v1.png"]


def test_held_out_domain_names_are_matched_to_training_names(tmp_path):
    write_clouds(
        tmp_path,
        ["train/armchair/a.npy", "train/caf\xe9/a.npy", "test/Armchair/b.npy", "val/cafe\u0301 /b.npy"],
    )
    assert sorted(source.domain for source in find_sources(tmp_path)) == ["armchair"] * 2 + ["caf\xe9"] * 2


def test_prepare_replaces_a_different_file_only_with_overwrite(ustnet, tmp_path):
    write_clouds(tmp_path / "shapes", ["a/1.npy", "b/1.npy"])
    command = ("prepare", tmp_path / "shapes", "--out", tmp_path / "mine.npz")
    assert ustnet(*command)[0] == 0
    expected = (tmp_path / "mine.npz").read_bytes()
    assert ustnet(*command)[0] == 0
    status, _, messages = ustnet(*command, "--points", 7)
    assert status == 1
    assert "--overwrite" in messages[-1]
    assert (tmp_path / "mine.npz").read_bytes() == expected
    assert ustnet(*command, "--points", 7, "--overwrite")[0] == 0
    assert load_dataset(tmp_path / "mine.npz").points.shape == (2, 7, 3)


def test_stored_meshes_match_sampled_points(chairs, tmp_path):
    save_dataset(tmp_path / "chairs.npz", open_dataset(chairs))
    dataset = load_dataset(tmp_path / "chairs.npz")
    rows = np.flatnonzero(dataset.has_mesh(np.arange(len(dataset.names))))
    assert len(rows) == 30  # Of the 50 files, 20 are clouds.
    for row in rows[::10]:
        distances = KDTree(sample_points(dataset.get_shape(row), 100_000)).query(dataset.points[row])[0]
        assert distances.max() < 0.02
