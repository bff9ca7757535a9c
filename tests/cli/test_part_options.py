"""`ustnet donors`, and the options of `translate` that control the parts."""

import dataclasses
import json

import numpy as np
import pytest
from PIL import Image

import ustnet_jax as ust
from ustnet_jax.data.generated import COLLECTIONS
from ustnet_jax.editing.corrections_file import SavedCorrections, compute_geometry_digest, encode_corrections

ARMLESS = COLLECTIONS["chairs"].make(100_000, "armless")
UPRIGHT = ("--up", "y", "--front", "z")


@pytest.fixture(scope="module")
def model():
    return ust.load("demo")


@pytest.fixture(autouse=True)
def working_directory(model, tmp_path, monkeypatch):
    """Work beside `chair.obj`, with one loaded model for all commands."""
    monkeypatch.setattr("ustnet_jax.cli.conversion.load", lambda _: model)
    monkeypatch.setattr("ustnet_jax.api.load", lambda _: model)
    monkeypatch.chdir(tmp_path)
    ust.write_shape("chair.obj", ARMLESS)


@pytest.fixture
def translate(ustnet, tmp_path):
    """Return a function that runs `translate`, and returns its status, report and error lines."""

    def run_translate(*arguments):
        report_path = tmp_path / "report.json"
        status, _, errors = ustnet("translate", "demo", *arguments, "--out", "out", "--report", report_path)
        return status, json.loads(report_path.read_text()) if report_path.exists() else None, errors

    return run_translate


def test_donors_command_lists_and_draws_every_donor(ustnet, model):
    status, output, _ = ustnet("donors", "demo", "--out", "donors.png")
    expected = [[donor.name, "armchair", str(donor.triangle_count)] for donor in model.list_donors()]
    assert status == 0
    assert len(expected) > 1
    assert [line.split() for line in output.splitlines()[1:]] == expected
    assert np.array(Image.open("donors.png").convert("L")).std() > 10


def test_donors_command_rejects_domain_without_part(ustnet):
    status, _, errors = ustnet("donors", "demo", "--to", "armless")
    assert status == 1
    assert errors == ["error: demo: the domain armless has no part, and so no donors"]


def test_donor_option_applies_to_every_shape(translate, model):
    ust.write_shape("other.obj", COLLECTIONS["chairs"].make(1000, "armless"))
    donor = model.list_donors()[-1].name
    _, report, _ = translate("chair.obj", "other.obj", "--to", "armchair", "--donor", donor, *UPRIGHT)
    assert [record["donor"] for record in report] == [donor, donor]


def test_excluded_donor_and_triangle_budget_restrict_donors(translate, model):
    first, second, *_ = sorted(model.list_donors(), key=lambda donor: donor.triangle_count)
    allowed_names = [
        donor.name
        for donor in model.list_donors()
        if donor.triangle_count <= second.triangle_count and donor.name != first.name
    ]
    options = ("--exclude-donor", first.name, "--max-triangles", second.triangle_count, "--force")
    _, report, _ = translate("chair.obj", "--to", "armchair", *options, *UPRIGHT)
    assert report[0]["donor"] in allowed_names
    assert len(ust.read_shape("out/chair.obj").faces) <= len(ARMLESS.faces) + second.triangle_count


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--to", "armchair", "--donor", "nobody"), "unknown donor nobody"),
        (("--to", "armchair", "--exclude-donor", "nobody"), "unknown donor nobody"),
        (("--to", "armchair", "--donor", "a", "--exclude-donor", "a"), "both selected and excluded"),
        (("--to", "armchair", "--max-triangles", "0"), "must be at least 1"),
        (("--to", "armchair", "--max-triangles", "1"), "has at most 1 triangles; the smallest"),
        (("--to", "armless", "--donor", "a"), "the domain armless has no part to add"),
        (("--to", "armless", "--remove", "arms", "--raw"), "--remove applies to an edit"),
        (("--to", "armless", "--corrections", "missing.json"), "missing.json: No such file"),
    ],
)
def test_invalid_part_option_is_one_error_line(translate, options, message):
    status, _, errors = translate("chair.obj", *options, *UPRIGHT)
    assert status == 1
    assert len(errors) == 1
    assert message in errors[0]


def test_remove_option_deletes_named_object_and_refuses_unknown_name(translate):
    armchair = COLLECTIONS["chairs"].make(100_000, "armchair")
    ust.write_shape("named.glb", armchair)
    ust.write_shape("unnamed.glb", dataclasses.replace(armchair, face_objects=None))
    status, report, _ = translate("named.glb", "unnamed.glb", "--to", "armless", "--remove", "ARM*", *UPRIGHT)
    assert status == 1
    assert [record["status"] for record in report] == ["edited", "refused"]
    assert "no object or material to remove is named ARM*" in report[1]["reason"]
    assert len(ust.read_shape("out/named.glb").faces) == (armchair.object_names != "arms").sum()


def test_saved_corrections_apply_only_to_their_shape_and_match_python(translate, model, tmp_path):
    chair = ust.read_shape("chair.obj")
    ust.write_shape("other/chair.obj", COLLECTIONS["chairs"].make(1000, "armless"))
    corrections = ust.Corrections(donor=model.list_donors()[-1].name, thickness=1.3, up="y", front="z")
    entry = SavedCorrections("chair.obj", corrections, "armchair", digest=compute_geometry_digest(chair))
    (tmp_path / "saved.json").write_bytes(encode_corrections([entry]))

    options = ("--to", "armchair", "--corrections", "saved.json", "--force")
    _, report, _ = translate("chair.obj", "other/chair.obj", *options)
    ust.write_shape("python/chair.obj", model.edit(chair, "armchair", corrections=corrections).shape)
    assert (tmp_path / "out/chair.obj").read_bytes() == (tmp_path / "python/chair.obj").read_bytes()
    assert "made on other geometry" in report[1]["warnings"][0]


def test_saved_corrections_for_another_target_are_an_error(translate, tmp_path):
    entry = SavedCorrections("chair.obj", ust.Corrections(insist=True), "armless")
    (tmp_path / "saved.json").write_bytes(encode_corrections([entry]))
    status, _, errors = translate("chair.obj", "--to", "armchair", "--corrections", "saved.json")
    assert status == 1
    assert errors[0].endswith("its first are for chair.obj, with --to armless")
