"""Stored records keep their keys, whatever their classes and fields are called."""

import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from flax import serialization

import ustnet_jax as ust
from ustnet_jax.editing.schema import SCHEMAS, deserialize_value, serialize_value
from ustnet_jax.editing.storage import EDITOR_FILE, read_relations, save_relations
from ustnet_jax.schema import RecordSchema

STORED_RUN = Path(__file__).parent / "stored/runs/parts"


class RenamedBox(NamedTuple):
    minimum: np.ndarray
    extent: np.ndarray


def read_stored_tree(path):
    return serialization.msgpack_restore(gzip.decompress(path.read_bytes()))


def read_current_settings():
    """Return the stored editor's settings, without the thresholds that discovery no longer has."""
    settings = read_stored_tree(STORED_RUN / EDITOR_FILE)["relations"][0][1]["settings"]
    removed_keys = {"separation", "zone", "least_effect", "unlike_bodies", "unlike_proportions"}
    return {key: value for key, value in settings.items() if key not in removed_keys}


def test_rewritten_editor_has_the_stored_keys_and_values(tmp_path):
    save_relations(tmp_path / EDITOR_FILE, *read_relations(STORED_RUN / EDITOR_FILE))
    expected = read_stored_tree(STORED_RUN / EDITOR_FILE) | {"schema_version": 1, "marks": ""}
    expected["relations"][0][1]["settings"] = read_current_settings() | {"seed": 0}
    np.testing.assert_equal(read_stored_tree(tmp_path / EDITOR_FILE), expected)


def test_deformation_keeps_its_stored_keys():
    settings = read_current_settings() | {"seed": 3}
    stored_record = {"record": "Deformation", "bends": True, "settings": settings}
    assert serialize_value(deserialize_value(stored_record)) == stored_record


def test_stored_editor_opens_after_a_class_and_its_fields_are_renamed(monkeypatch):
    expected = read_stored_tree(STORED_RUN / EDITOR_FILE)["relations"][0][1]["donors"][0][0]["box"]
    monkeypatch.setitem(SCHEMAS, "Box", RecordSchema(RenamedBox, {"low": "minimum", "size": "extent"}))
    box = read_relations(STORED_RUN / EDITOR_FILE)[1][0, 1].donors[0][0].body_box
    np.testing.assert_array_equal(box.minimum, expected["low"])
    np.testing.assert_array_equal(box.extent, expected["size"])


def test_field_or_class_without_a_stored_key_is_an_error():
    with pytest.raises(TypeError, match="the schema of RenamedBox"):
        RecordSchema(RenamedBox, {"low": "minimum", "size": "size"})
    with pytest.raises(TypeError, match="RenamedBox has no entry"):
        serialize_value(RenamedBox(np.zeros(3), np.ones(3)))


def test_newer_editor_schema_is_reported_as_unsupported(tmp_path):
    path = tmp_path / EDITOR_FILE
    path.write_bytes(gzip.compress(serialization.msgpack_serialize({"schema_version": 99})))
    with pytest.raises(ust.UserError, match="schema 99 is newer"):
        read_relations(path)
