"""Files as real programs write them, against the answers in tests/files/expected.json."""

import json
from pathlib import Path

import numpy as np
import pytest

from ustnet_jax.errors import UserError
from ustnet_jax.formats import read_shape

FILES = Path(__file__).parents[1] / "files"
EXPECTED = json.loads((FILES / "expected.json").read_text(encoding="utf-8"))
INVALID_SAMPLES = [name for name, entry in EXPECTED.items() if entry["kind"] == "error"]
CAUSES = {
    "bad_empty": "empty",
    "bad_lfs_pointer": "git lfs pull",
    "._tower": "macOS",
    "bad_truncated.xyz": "line 48",
    "bad_truncated": "cut short",
    "bad_nan": "finite",
    "bad_bracketed": "minus sign",
    "bad_all_equal": "no extent",
    "bad_zero_area": "zero area",
    "bad_index.obj": "index outside",
    "bad_index": "not among",
    "bad_zero_based": "counts from 1",
    "bad_two_columns": "x, y and z",
    "bad_header_only": "x, y and z",
    "bad_html": "web page",
    "bad_batch": "(2, 48, 3)",
    "bad_voxels": "(N, 3)",
}


def compute_bounds(points):
    return [points.min(axis=0), points.max(axis=0)]


@pytest.mark.parametrize("looks", [True, False])
@pytest.mark.parametrize("name", [name for name in EXPECTED if name not in INVALID_SAMPLES])
def test_sample_is_read_as_expected(name, looks):
    expected = EXPECTED[name]
    shape = read_shape(FILES / name, looks=looks)
    assert shape.vertices.dtype == np.float64
    assert shape.faces.dtype == np.int64
    assert shape.vertices.shape == (expected["vertices"], 3)
    assert shape.faces.shape == (expected["triangles"] or 0, 3)
    assert shape.is_mesh == (expected["kind"] == "mesh")
    actual = {
        "bounds": compute_bounds(shape.vertices),
        "unique_vertices": len(np.unique(shape.vertices, axis=0)),
    }
    if expected["order_sensitive"]:
        actual |= {"first3": shape.vertices[:3], "last": shape.vertices[-1]}
    if shape.is_mesh:
        triangles = shape.vertices[shape.faces]
        a, b, c = (triangles - triangles[0, 0]).transpose(1, 0, 2)
        actual["area"] = np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2
        actual["volume"] = (a * np.cross(b, c)).sum() / 6
        actual["surface_bounds"] = compute_bounds(triangles.reshape(-1, 3))
    for key in actual.keys() & expected.keys():
        if expected[key] is not None:
            np.testing.assert_allclose(actual[key], expected[key], rtol=1e-12, atol=1e-9, err_msg=key)


@pytest.mark.parametrize("name", INVALID_SAMPLES)
def test_invalid_sample_error_names_file_and_cause(name):
    with pytest.raises(UserError) as error_info:
        read_shape(FILES / name)
    path, cause = str(error_info.value).split(": ", 1)
    assert path == str(FILES / name)
    assert next(expected_text for prefix, expected_text in CAUSES.items() if name.startswith(prefix)) in cause
    assert "\n" not in cause
