"""Unusual but valid data trains, and invalid data is rejected with the reason."""

import json

import numpy as np
import pytest

from tests.tiny import TINY, format_flags

pytestmark = pytest.mark.usefixtures("quick_compilation")


def write_domain(directory, shapes, points=200, extent=(1, 1, 1)):
    directory.mkdir(parents=True)
    for index in range(shapes):
        random = np.random.default_rng([index, *directory.name.encode()])
        np.save(directory / f"{index}.npy", random.normal(size=(points, 3)) * extent)


@pytest.mark.slow
def test_small_sparse_and_flat_domains_with_special_characters_train_and_evaluate(ustnet, tmp_path):
    names = ["$\\frac{$", "x [b]", "<b>椅子"]
    write_domain(tmp_path / "data" / names[0], 1)
    write_domain(tmp_path / "data" / names[1], 60, points=5)
    write_domain(tmp_path / "data" / names[2], 3, extent=(1, 0, 1))
    assert (
        ustnet("train", "--workdir", tmp_path / "run", *format_flags(TINY | {"data": tmp_path / "data"}))[0]
        == 0
    )
    status, output, _ = ustnet("evaluate", tmp_path / "run")
    assert status == 0
    assert "x [b] -> <b>椅子" in output
    mean = json.loads((tmp_path / "run/evaluation.json").read_text())["mean"]
    assert np.isfinite(mean["raw --to"]["input_to_output"])


@pytest.mark.slow
def test_domain_name_is_not_interpreted_as_a_path_or_escape_sequence(ustnet, tmp_path):
    for name in "ab":
        write_domain(tmp_path / "data" / name, 5)
    ustnet("prepare", tmp_path / "data", "--out", tmp_path / "data.npz")
    arrays = dict(np.load(tmp_path / "data.npz"))
    np.savez(
        tmp_path / "data.npz",
        **arrays | {"domains": np.where(arrays["domains"] == "a", "../../x", "\x1b[2Jb")},
    )
    nested_directory = tmp_path / "deep/down"
    commands = [
        (
            "train",
            "--workdir",
            nested_directory / "run",
            *format_flags(TINY | {"data": tmp_path / "data.npz"}),
        ),
        ("evaluate", nested_directory / "run"),
        (
            "translate",
            nested_directory / "run",
            tmp_path / "data/a/0.npy",
            "--to",
            "../../x",
            "--out",
            nested_directory / "out",
        ),
    ]
    for command in commands:
        status, output, messages = ustnet(*command)
        assert status == 0
        assert "\x1b" not in output + "".join(messages)
    assert not [path for path in tmp_path.rglob("*") if path.stem == "x"]
    assert (nested_directory / "out/0.npy").exists()


@pytest.mark.parametrize(
    ("directories", "reason"),
    [(["a"], "only the domain a"), (["train/a", "test/a", "test/b"], "domain b has no training shapes")],
)
def test_data_without_two_training_domains_is_rejected(ustnet, tmp_path, directories, reason):
    for index, directory in enumerate(directories):
        write_domain(tmp_path / "data" / directory, 2, points=20 + index)
    status, _, messages = ustnet("train", "--workdir", tmp_path / "run", f"--config.data={tmp_path / 'data'}")
    assert status == 1
    assert len(messages) == 1
    assert reason in messages[0]
    assert not (tmp_path / "run").exists()
