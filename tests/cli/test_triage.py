"""`translate` on directories: the output paths, and the status of each input."""

import json
from pathlib import Path

import numpy as np
import pytest

import ustnet_jax as ust
from tests.test_report import Page
from ustnet_jax.data.generated import COLLECTIONS
from ustnet_jax.editing.edit import Check
from ustnet_jax.editing.editor import Editor
from ustnet_jax.editing.parts import PartEditor
from ustnet_jax.geometry.sampling import sample_points
from ustnet_jax.geometry.shape import join_shapes

ARMLESS, ARMCHAIR = (COLLECTIONS["chairs"].make(100_000, domain) for domain in ("armless", "armchair"))
COMMAND = ("translate", "demo", "in", "--to", "armchair", "--out", "in/out")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ust.write_shape("in/a/chair.obj", ARMLESS)


def list_outputs():
    return sorted(path.relative_to("in/out").as_posix() for path in Path("in/out").rglob("*.*"))


def test_report_gives_status_of_each_file_in_directory(ustnet):
    ust.write_shape("in/b/chair.obj", ust.Shape(ARMCHAIR.vertices[:, [2, 0, 1]], ARMCHAIR.faces))
    shifted_chair = ust.Shape(ARMLESS.vertices + np.array([2, 0, 0]), ARMLESS.faces)
    ust.write_shape("in/pair.ply", join_shapes([ARMLESS, shifted_chair]))
    for name in ("<b>empty.stl", "README.txt", ".hidden.obj", "oak.png"):
        Path("in", name).touch()
    for report_name in ("report.json", "report.html"):  # The second run must not take the results for inputs.
        status, _, messages = ustnet(*COMMAND, "--report", report_name)
        assert status == 1
        assert messages[-1] == "1 edited, 1 unchanged, 1 refused, 1 unreadable"
    assert list_outputs() == ["a/chair.obj", "b/chair.obj"]
    assert "error: in/pair.ply: the shape holds 2 separate objects" in messages[-2]

    records = json.loads(Path("report.json").read_text())
    assert [
        (record["input"], record["output"], record["status"], bool(record["reason"])) for record in records
    ] == [
        ("in/<b>empty.stl", None, "unreadable", True),
        ("in/a/chair.obj", "in/out/a/chair.obj", "edited", False),
        ("in/b/chair.obj", "in/out/b/chair.obj", "unchanged", True),
        ("in/pair.ply", None, "refused", True),
    ]
    assert records[2]["up"] == "z"
    assert records[2]["front"] == "x"
    page = Page(Path())
    statuses = ["refused", "unreadable", "unchanged", "edited"]
    assert [text for text in page.texts if text in statuses] == statuses
    assert {"in/<b>empty.stl", "in/a/chair.obj", "in/out/a/chair.obj", "in/out/b/chair.obj"} <= set(
        page.texts
    )
    assert len(set(page.decode_images())) >= 6  # The edit's two panels and the refused input, from two sides.
    assert len(page.decode_images()) == 8


def test_refused_edit_is_written_only_with_force(ustnet, monkeypatch):
    edits = Editor.create_edits
    failed_check = Check("joined", False, "the part floats")
    monkeypatch.setattr(
        Editor, "create_edits", lambda *a: [edit.with_checks([failed_check]) for edit in edits(*a)]
    )
    status, _, messages = ustnet(*COMMAND)
    assert status == 1
    assert list_outputs() == []
    assert messages[:1] == ["error: in/a/chair.obj: the part floats; --force writes the best attempt"]
    status, _, messages = ustnet(*COMMAND, "--force")
    assert status == 0
    assert list_outputs() == ["a/chair.obj"]
    assert "1 refused (1 written by force)" in messages[-1]


def test_report_gives_actual_status_of_samples(ustnet):
    ust.write_shape("in/b/chair.obj", ARMCHAIR)
    for options, statuses in (([], ["edited", "unchanged"]), (["--raw", "--overwrite"], ["generated"] * 2)):
        assert ustnet(*COMMAND, "--samples", 2, "--report", "report.json", *options)[0] == 0
        assert [record["status"] for record in json.loads(Path("report.json").read_text())] == statuses


def test_reference_part_is_extracted_once_per_batch(ustnet, monkeypatch):
    ust.write_shape("in/b/chair.obj", COLLECTIONS["chairs"].make(100_001, "armless"))
    ust.write_shape("reference.obj", ARMCHAIR)
    find_division = PartEditor.find_clean_division
    calls = []
    monkeypatch.setattr(PartEditor, "find_clean_division", lambda *a: calls.append(a) or find_division(*a))
    ustnet("translate", "demo", "in", "--like", "reference.obj", "--out", "out", "--report", "report.json")
    records = json.loads(Path("report.json").read_text())
    assert [record["status"] for record in records] == ["edited"] * 2
    assert records[0]["donor"] == "reference"
    assert len(calls) == 1


def test_incompatible_format_is_reported_and_batch_continues(ustnet):
    np.save("in/a/a cloud.npy", sample_points(ARMLESS, 3000))
    status, _, messages = ustnet(*COMMAND, "--format", "stl")
    assert status == 1
    assert list_outputs() == ["a/chair.stl"]
    assert messages[0].startswith("error: in/a/a cloud.npy: --format stl cannot hold a cloud")


def test_unsupported_formats_are_unreadable_and_documents_are_skipped(ustnet):
    for name in ("chair.blend", "chair.FBX", "chair.step", "chair.zip", "oak.exr"):
        Path("in/a", name).write_bytes(b"data")
    for name in ("BLENDSWAP_LICENSE.txt", "chair.txt", "parts.csv"):
        Path("in/a", name).write_text("Creative Commons Attribution 4.0, chair 45 x 50 x 90 cm\n")
    Path("in/a/damaged.txt").write_text("0.1 0.2 0.3\n0.4 0.5 0.6\n0.7 0.")
    _, _, messages = ustnet(*COMMAND, "--report", "report.json")
    assert messages[0] == "skipped in/a/chair.txt, in/a/chair.zip, in/a/parts.csv: not a shape file"
    assert messages[-1] == "1 edited, 0 unchanged, 0 refused, 4 unreadable"
    assert list_outputs() == ["a/chair.obj"]
    reasons = {record["input"]: record["reason"] for record in json.loads(Path("report.json").read_text())}
    assert "Blender" in reasons["in/a/chair.FBX"]
    assert "convert it" in reasons["in/a/chair.step"]


def test_license_file_does_not_fail_batch(ustnet):
    Path("in/a/87504 - License.txt").write_text("Version 2, June 1991\n")
    status, _, messages = ustnet(*COMMAND)
    assert status == 0
    assert messages == ["1 edited, 0 unchanged, 0 refused, 0 unreadable"]


def test_unwritable_output_does_not_stop_the_batch(ustnet):
    ust.write_shape("in/b/chair.obj", ARMLESS)
    Path("in/out/a/chair.obj").mkdir(parents=True)
    status, _, messages = ustnet(*COMMAND)
    assert status == 1
    assert messages[0] == "error: in/a/chair.obj: in/out/a/chair.obj: Is a directory"
    assert Path("in/out/b/chair.obj").is_file()


def test_unexpected_error_refuses_only_its_shape(ustnet, monkeypatch):
    ust.write_shape("in/b/chair.obj", ARMLESS)
    original_edits = Editor.create_edits
    errors = [MemoryError()]

    def fail_once(*arguments):
        if errors:
            raise errors.pop()
        return original_edits(*arguments)

    monkeypatch.setattr(Editor, "create_edits", fail_once)
    status, _, messages = ustnet(*COMMAND)
    assert status == 1
    assert "error: in/a/chair.obj: failed with MemoryError()" in messages
    assert list_outputs() == ["b/chair.obj"]
