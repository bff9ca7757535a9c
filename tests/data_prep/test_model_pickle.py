import pickle

import numpy as np
import pytest
from scipy.sparse import csc_matrix, csr_matrix

from ustnet_jax.data.model_pickle import read_model_arrays
from ustnet_jax.errors import UserError

MATRIX = np.array([[0, 1.5, 0], [0, 0, 0], [2, 3, 0], [0, -4, 0]])
# What Python 2 writes for {"entry": chumpy.Ch(np.array([200, 7], np.uint8))}, less the memo.
PYTHON_2_CHUMPY = (
    b"(dS'entry'\nccopy_reg\n_reconstructor\n(cchumpy.ch\nCh\nc__builtin__\nobject\nNtR"
    b"(dS'_dirty_vars'\nc__builtin__\nset\n((lS'x'\natRs"
    b"S'x'\ncnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\ntR"
    b"(I1\n(I2\ntcnumpy\ndtype\n(S'u1'\nI0\nI1\ntR(I3\nS'|'\nNNNI-1\nI-1\nI0\ntbI00\nS'\\xc8\\x07'\ntbsbs."
)


@pytest.fixture
def read_entry(tmp_path):
    def read_pickled_entry(data):
        (tmp_path / "model.pkl").write_bytes(data)
        return read_model_arrays(tmp_path / "model.pkl", ["entry"])["entry"]

    return read_pickled_entry


@pytest.mark.parametrize("protocol", [0, 2, 4, 5])
@pytest.mark.parametrize(
    "entry",
    [
        MATRIX,
        np.asfortranarray(MATRIX),
        MATRIX.astype(">f4"),
        list(MATRIX),
        csc_matrix(MATRIX),
        csr_matrix(MATRIX),
    ],
)
def test_arrays_and_sparse_matrices_load(read_entry, entry, protocol):
    data = pickle.dumps({"entry": entry, "bs_style": "lbs", "scale": np.float64(2)}, protocol)
    np.testing.assert_array_equal(read_entry(data), MATRIX)


def test_a_python_2_chumpy_array_loads(read_entry):
    np.testing.assert_array_equal(read_entry(PYTHON_2_CHUMPY), [200, 7])


@pytest.mark.parametrize(("module", "name"), [("os", "mkdir"), ("numpy", "load"), ("tripwire", "dtype")])
def test_disallowed_global_is_rejected_without_execution(read_entry, tmp_path, monkeypatch, module, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "tripwire.py").write_text("import os; os.mkdir('ran')")
    with pytest.raises(UserError, match=f"it names {module}.{name}"):
        read_entry(f"c{module}\n{name}\n(Vran\ntR.".encode())
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (pickle.dumps({"entry": np.array([None])}), "not of numbers"),
        (pickle.dumps({"entry": "text"}), "where an array belongs"),
        (pickle.dumps({"other": MATRIX}), "it has no entry"),
        (PYTHON_2_CHUMPY[:100], "not a model file"),
        (b"<html>Please log in</html>", "not a model file"),
    ],
    ids=["objects", "text", "missing", "truncated", "web page"],
)
def test_invalid_content_raises_user_error(read_entry, data, expected_message):
    with pytest.raises(UserError, match=expected_message):
        read_entry(data)
