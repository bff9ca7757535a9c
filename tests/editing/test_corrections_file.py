"""The JSON file of corrections."""

import json
import re

import pytest

import ustnet_jax as ust
from ustnet_jax.editing.corrections_file import SavedCorrections, encode_corrections


def test_every_field_survives_round_trip(tmp_path):
    corrections = ust.Corrections(
        keep=(ust.Mark((0.1, 0.2, 1 / 3), radius=0.5, priority=2),),
        remove=(ust.Mark((0, 0, 0), planes=((1, 0, 0, 0.25),)), ust.Mark((1, 2, 3), whole_component=True)),
        donor="chair_1",
        height=1.5,
        thickness=0.75,
        shift=(0.0, 0.1, -0.1),
        material=0,
        insist=True,
        cut=0,
        excluded_donors=("chair_2",),
        max_triangles=500,
        remove_names=("arm*",),
        up="z",
        front=(0.6, 0.8, 0.0),
    )
    entries = [
        SavedCorrections("chair.obj", corrections, to="armchair", digest="0123"),
        SavedCorrections("chair.obj", ust.Corrections(), like="other.glb"),
    ]
    (tmp_path / "saved.json").write_bytes(encode_corrections(entries))
    assert ust.read_corrections(tmp_path / "saved.json") == entries


def build_document(corrections, entry_count=1, **fields):
    entry = {"file": "chair.obj", "to": "armless", "corrections": corrections} | fields
    return json.dumps({"version": 1, "shapes": [entry] * entry_count})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "is not valid JSON"),
        ("[" * 100_000, "is not valid JSON"),
        ("[]", "is not a corrections file"),
        ('{"version": 2}', "has version 2"),
        ('{"version": 1}', 'lacks the key "shapes"'),
        (build_document({}, entry_count=2), "shapes[1] repeats the shape chair.obj"),
        (build_document({}, like="other.obj"), 'shapes[0] must have either "to" or "like"'),
        (build_document({"thicknes": 1}), "did you mean thickness?"),
        (build_document({"height": 0}), "shapes[0].corrections.height must be from 0.01 to 100, not 0"),
        (build_document({"cut": True}), "cut must be an integer, not true"),
        (build_document({"cut": -1}), "cuts are numbered from 0"),
        (build_document({"up": "y", "front": "y"}), "lies along the up axis"),
        (build_document({"keep": [{"point": [0, 0]}]}), "keep[0].point must be a list of 3 numbers"),
        (build_document({"keep": [{"point": [0, 0, float("nan")]}]}), "point[2] must be a finite number"),
        (build_document({"remove": [{"point": [0, 0, 0], "radius": -1}]}), "radius must be positive"),
        (build_document({"remove": [{"point": [0, 0, 0], "planes": [[0, 0, 0, 1]]}]}), "normal is not zero"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_file_is_rejected_with_path_of_value(tmp_path, content, message):
    (tmp_path / "saved.json").write_text(content)
    with pytest.raises(ust.UserError, match=f"saved.json: .*{re.escape(message)}"):
        ust.read_corrections(tmp_path / "saved.json")
