"""No command replaces or deletes a file with different content, unless it is given `--overwrite`."""

import json
import shutil
from pathlib import Path

import pytest

import ustnet_jax as ust
from ustnet_jax.data.generated import COLLECTIONS
from ustnet_jax.report.triage import Outcome, write_report

CONFIGS = Path(__file__).parents[2] / "configs"
CHAIRS = COLLECTIONS["chairs"]
TRANSLATE = ("translate", "demo", "in", "--to", "armchair", "--out", "out")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ust.write_shape("in/chair.obj", CHAIRS.make(100_000, "armless"))


def read_tree(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def test_original_in_the_output_directory_is_kept_and_the_batch_continues(ustnet):
    ust.write_shape("lib/armchair/chair.obj", CHAIRS.make(100_001, "armchair"))
    shutil.copytree("in", "lib/armless")
    shutil.copy("in/chair.obj", "lib/chair.obj")
    expected = Path("lib/armchair/chair.obj").read_bytes()
    status, _, messages = ustnet("translate", "demo", "lib", "--to", "armchair", "--out", "lib/armchair")
    assert status == 1
    assert messages[0].startswith("error: lib/chair.obj: lib/armchair/chair.obj: ")
    assert messages[-1] == "1 edited, 0 unchanged, 1 refused, 0 unreadable"
    assert Path("lib/armchair/chair.obj").read_bytes() == expected


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("translate demo in --to armchair --format gltf --report out/report.html", "chair.gltf"),
        ("translate demo in --to armchair --samples 2 --report out/report.json", "chair_001.obj"),
        ("interpolate demo in/chair.obj --to armchair --frames 2", "chair_001.obj"),
        ("interpolate demo in/chair.obj --to armchair --frames 2 --raw", "chair_style.png"),
        ("reconstruct demo in", "chair.obj"),
    ],
)
def test_rerun_succeeds_until_a_result_is_modified(ustnet, command, output):
    arguments = [*command.split(), "--out", "out"]
    assert ustnet(*arguments)[0] == 0
    first_tree = read_tree("out")
    assert ustnet(*arguments)[0] == 0
    assert read_tree("out") == first_tree

    Path("out", output).write_bytes(b"modified")
    modified_tree = read_tree("out")
    status, _, messages = ustnet(*arguments)
    assert status == 1
    assert f"out/{output}: an earlier file with different content is still there" in messages[0]
    assert read_tree("out").items() >= modified_tree.items()

    assert ustnet(*arguments, "--overwrite")[0] == 0
    assert read_tree("out").items() >= first_tree.items()


def test_interpolate_deletes_no_frames(ustnet):
    ust.write_shape("other/chair.ply", CHAIRS.make(100_001, "armless"))
    options = ("--to", "armchair", "--raw", "--out", "out", "--overwrite")
    ustnet("interpolate", "demo", "other/chair.ply", *options, "--frames", 2)
    ustnet("interpolate", "demo", "in/chair.obj", *options, "--frames", 3)
    expected_paths = read_tree("out").keys()
    status, _, messages = ustnet("interpolate", "demo", "in/chair.obj", *options, "--frames", 2)
    assert status == 0
    assert "out/chair_002.obj and any files numbered after it are not from this run" in messages[0]
    assert Path("out/chair_001.ply") in expected_paths
    assert read_tree("out").keys() == expected_paths


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
def test_failed_rerun_names_the_earlier_result(ustnet, options):
    ustnet(*TRANSLATE)
    expected = read_tree("out")
    Path("in/chair.obj").write_text("")
    status, _, messages = ustnet(*TRANSLATE, "--report", "report.json", *options)
    assert status == 1
    assert messages[0].endswith("; its earlier result out/chair.obj is still there")
    assert "out/chair.obj is still there" in json.loads(Path("report.json").read_text())[0]["reason"]
    assert read_tree("out") == expected


def test_different_report_is_kept_and_the_new_one_is_numbered(ustnet):
    Path("report.json").write_text("notes")
    status, _, messages = ustnet(*TRANSLATE, "--report", "report.json")
    assert status == 1
    assert "this run's report is report-2.json" in messages[0]
    assert Path("report.json").read_text() == "notes"
    assert json.loads(Path("report-2.json").read_text())[0]["status"] == "edited"


@pytest.mark.parametrize("suffix", [".json", ".html"])
@pytest.mark.parametrize(("appended", "expected_stem"), [(b"", "report"), (b"\n", "report-2")])
def test_interrupted_report_is_completed_only_if_unmodified(suffix, appended, expected_stem):
    path = Path(f"report{suffix}")
    outcomes = [Outcome(Path(name), "edited", outputs=[Path("out", name)]) for name in ("a.obj", "b.obj")]
    write_report(path, "title", [Outcome.unprocessed(Path("a.obj")), outcomes[1]], overwrite=False)
    path.write_bytes(path.read_bytes() + appended)
    written_path = write_report(path, "title", outcomes, overwrite=False)
    assert written_path.stem == expected_stem
    assert "not processed" not in written_path.read_text()


def test_robustness_keeps_a_results_file_that_it_did_not_write(ustnet):
    Path("out").mkdir()
    Path("out/results.json").write_text("notes")
    config = (f"--config={CONFIGS}/ellipses.py", "--config.generated_shapes=4")
    status, _, messages = ustnet("robustness", *config, "--workdir", "out")
    assert status == 1
    assert "holds results.json" in messages[-1]
    assert read_tree("out") == {Path("out/results.json"): b"notes"}
