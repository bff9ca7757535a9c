"""The page that `evaluate` writes."""

import base64
import dataclasses
import io
import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

import ustnet_jax as ust
from tests.test_stored import STORED
from ustnet_jax.data.dataset import load_dataset, save_dataset
from ustnet_jax.report.cases import render_worst_cases
from ustnet_jax.report.curves import plot_training_curves
from ustnet_jax.report.glossary import COLUMNS, TRANSLATION_BASELINES, TRANSLATIONS
from ustnet_jax.report.page import write_translator_report
from ustnet_jax.translation.evaluation import Failure
from ustnet_jax.translation.verdict import build_verdict

MARKUP = "<img src=x onerror=\"a('&')\">{{ 7 * 7 }}"


class Page(HTMLParser):
    def __init__(self, directory):
        super().__init__()
        self.urls = []
        self.texts = []
        self.feed((directory / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        assert tag not in ("script", "link")
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text.strip())

    def decode_images(self):
        """Return the embedded PNG files, asserting that every URL is a fragment or a valid data URI."""
        data_uris = [url for url in self.urls if not url.startswith("#")]
        files = [base64.b64decode(a.removeprefix("data:image/png;base64,"), validate=True) for a in data_uris]
        for file in files:
            Image.open(io.BytesIO(file)).verify()
        return files


def make_fake_evaluation(run, domains, random):
    """Scoring is slow, and the tests of the commands read the page of a real evaluation."""

    def make_rows():
        methods = TRANSLATIONS | TRANSLATION_BASELINES
        return {method: dict(zip(COLUMNS, random.random(len(COLUMNS)), strict=True)) for method in methods}

    image_paths = [f"pictures/{name}.png" for name in ("comparison", "matrix", "latents")]
    (run / "pictures").mkdir()
    for name in image_paths:
        Image.fromarray(random.integers(256, size=(4, 4), dtype=np.uint8)).save(run / name)
    directions = [
        {"source": a, "target": b, "shapes": 2, "test_shapes": 9, "rows": make_rows(), "failed": [a + "!"]}
        for a, b in (domains, domains[::-1])
    ]
    scores = {"directions": directions, "mean": make_rows(), "linear_probe_accuracy": {"chance": 50}}
    return scores | {
        "verdict": build_verdict(directions),
        "step": 500,
        "distances": "made up",
        "pictures": image_paths,
    }


def test_translator_report_is_self_contained_and_escapes_names(tmp_path, random):
    run = shutil.copytree(STORED / "runs/atlasnet", tmp_path / MARKUP)
    dataset = load_dataset(run / "data.npz")
    stored_config = json.loads((run / "config.json").read_text())
    domains = np.where(dataset.domains == "armchair", MARKUP, dataset.domains)
    names = np.char.add(f"{MARKUP} number ", np.arange(len(domains)).astype(str))
    save_dataset(run / "data.npz", dataclasses.replace(dataset, domains=domains, names=names), overwrite=True)
    stored_config["domains"][0] = MARKUP
    stored_config["config"]["data"] = "private/chairs"
    (run / "config.json").write_text(json.dumps(stored_config))
    evaluation = make_fake_evaluation(run, stored_config["domains"], random)
    failure = Failure(f"{MARKUP}!", *stored_config["domains"], *dataset.points[:2])
    write_translator_report(ust.load(run), evaluation, [failure])
    page = Page(run)

    assert {(run / name).read_bytes() for name in evaluation["pictures"]} < set(page.decode_images())
    assert {MARKUP, f"{MARKUP}, armless", "validation error"} <= set(page.texts)
    assert set(names) & set(page.texts)
    assert {"failed", failure.name, "a sample of 2 of 9 test shapes"} <= set(page.texts)
    assert evaluation["verdict"]["headline"] in page.texts
    cells = " ".join(filter(None, page.texts))
    for direction in evaluation["directions"]:
        for row in direction["rows"].values():
            assert f"{row['input_to_output']:.2f} {row['output_to_input']:.2f}" in cells
    assert "private" not in cells


def test_autoencoder_report_lists_baselines_and_worst_shapes(ustnet, tmp_path):
    run = shutil.copytree(STORED / "runs/spiralnet", tmp_path / "run")
    status, output, _ = ustnet("evaluate", run)
    assert status == 0
    assert output.splitlines()[-1] == str(run / "report.html")
    evaluation = json.loads((run / "evaluation.json").read_text())
    page = Page(run)

    assert {(run / name).read_bytes() for name in evaluation["pictures"]} < set(page.decode_images())
    assert {f"{row['vertex_l1']:#.3g}" for row in evaluation["scores"].values()} <= set(page.texts)
    model = ust.load(run)
    dataset = model.run.load_dataset()
    errors = {}
    for row in np.flatnonzero(dataset.splits == "test"):
        vertices = dataset.placement.get_frame(row).denormalize(dataset.meshes.vertices[row])
        output = model.reconstruct(ust.Shape(vertices, dataset.meshes.faces))
        errors[dataset.names[row]] = np.linalg.norm(output.vertices - vertices, axis=1).mean()
    worst_case = evaluation["worst"][0]
    assert worst_case["name"] == max(errors, key=errors.get)
    assert worst_case["error"] == pytest.approx(max(errors.values()), rel=1e-3)
    assert worst_case["name"] in page.texts


@pytest.mark.xdist_group("trained")
def test_rotated_shape_has_largest_reconstruction_error(trained_run, monkeypatch):
    model = ust.load(trained_run)
    dataset = model.run.load_dataset()
    row = dataset.select_rows("test", "armless")[1]
    dataset.points[row] = dataset.points[row][:, [1, 2, 0]]
    monkeypatch.setattr(type(model.run), "load_dataset", lambda _: dataset)
    worst_cases = render_worst_cases(model)
    assert worst_cases.cases[0].name == dataset.names[row]


@pytest.mark.parametrize(
    ("edited", "raw", "real", "moved", "level", "expected_text"),
    [
        (97, 99, 98, 1.2, "good", "keep the rest"),
        (70, 99, 98, 1.2, "fair", "the edits miss it"),
        (20, 20, 98, 1.2, "poor", "more steps"),
        (97, 99, 98, 4.5, "fair", "keep little"),
        (60, 60, 55, 1.2, "poor", "hardly be told apart"),
    ],
)
def test_verdict_compares_scores_with_baselines(edited, raw, real, moved, level, expected_text):
    scores = {"edit --to": (edited, moved), "raw --to": (raw, 2), "do nothing": (2, 1)}
    scores |= {"copy the reference": (100, 5), "sampling floor": (real, 1)}
    rows = {
        method: {"accuracy": accuracy, "input_to_output": distance, "output_to_input": 9, "truth": None}
        for method, (accuracy, distance) in scores.items()
    }
    actual = build_verdict([{"source": "a", "target": "b", "shapes": 50, "rows": rows}])
    assert actual["level"] == level
    assert expected_text in actual["headline"] + actual["advice"]


def test_curves_end_at_the_evaluated_step_of_a_killed_run(tmp_path):
    assert plot_training_curves(tmp_path, 2) == []
    lines = [json.dumps({"step": step, "loss": 1 / step}) for step in (1, 2, 3)]
    (tmp_path / "metrics.jsonl").write_text("\n".join([*lines, '{"step": 4, "lo']))
    assert [(curve.name, curve.last_value) for curve in plot_training_curves(tmp_path, 2)] == [("loss", 0.5)]
