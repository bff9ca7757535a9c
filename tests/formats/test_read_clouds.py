"""Reading PCD and .npy point clouds."""

import struct

import lzf
import numpy as np
import pytest

from ustnet_jax.errors import UserError
from ustnet_jax.formats import read_shape

RECORD = np.dtype([("normal", "<f4", 3), ("x", "<f4"), ("z", "<f8"), ("y", "<i2"), ("rgb", "<u4")])


def encode_pcd(records, encoding):
    header = (
        "# .PCD v0.7 - Point Cloud Data file format\nVERSION 0.7\nFIELDS normal x z y rgb\nSIZE 4 4 8 2 4\n"
        f"TYPE F F F I F\nCOUNT 3 1 1 1 1\nWIDTH {len(records)}\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\n"
        f"POINTS {len(records)}\nDATA {encoding}\n"
    ).encode()
    if encoding == "ascii":
        return header + "".join("0 0 1 {1} {2} {3} {4}\n".format(*row) for row in records.tolist()).encode()
    if encoding == "binary":
        return header + records.tobytes()
    raw_bytes = b"".join(records[name].tobytes() for name in RECORD.names)
    compressed_bytes = lzf.compress(raw_bytes, 2 * len(raw_bytes))
    return header + struct.pack("<II", len(compressed_bytes), len(raw_bytes)) + compressed_bytes


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_pcd_is_read_completely_or_rejected(tmp_path, encoding, seed):
    rng = np.random.default_rng(seed)
    path = tmp_path / "a.pcd"
    records = np.zeros(rng.integers(2, 200), RECORD)
    for axis in "xyz":
        records[axis] = rng.normal(size=len(records)) * 100
    records["rgb"] = 0x102030
    path.write_bytes(encode_pcd(records, encoding) + bytes(seed))
    shape = read_shape(path)
    np.testing.assert_array_equal(shape.vertices.T, [records[axis] for axis in "xyz"])
    assert shape.colors.tolist() == [[0x10, 0x20, 0x30, 255]] * len(records)
    path.write_bytes(encode_pcd(records, encoding)[:-9])
    with pytest.raises(UserError, match=r"cut short|does not have"):
        read_shape(path)


def test_pcd_drops_nan_points_and_reads_float_packed_colors(tmp_path):
    color = struct.unpack("<f", bytes([3, 2, 1, 0]))[0]
    header = "FIELDS x y z rgb\r\nSIZE 4 4 4 4\r\nTYPE F F F F\r\nWIDTH 3\r\nDATA ascii\r\n"
    (tmp_path / "a.pcd").write_text(f"{header}1 2 3 {color}\nnan nan nan 0\n4 5 6 0\n", newline="")
    shape = read_shape(tmp_path / "a.pcd")
    assert shape.vertices.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert shape.colors.tolist() == [[1, 2, 3, 255], [0, 0, 0, 255]]


POINTS = np.arange(60.0).reshape(20, 3)


@pytest.mark.parametrize(
    ("array", "count"),
    [
        (np.asfortranarray(POINTS, np.int16), 20),
        (np.hstack([POINTS, POINTS]).T[None], 20),
        (np.hstack([POINTS, POINTS])[:4], 4),
        (POINTS[:3], 3),
        (np.rec.fromarrays(POINTS.T[::-1], names="z,y,x"), 20),
    ],
)
def test_npy_layout_gives_expected_points(tmp_path, array, count):
    np.save(tmp_path / "a.npy", array)
    np.testing.assert_array_equal(read_shape(tmp_path / "a.npy").vertices, POINTS[:count])


@pytest.mark.parametrize("array", [np.ones((48, 64)), np.ones((9, 2)), POINTS > 9, POINTS * 1j, np.ones(0)])
def test_npy_without_point_layout_is_rejected(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(UserError, match=r"\(N, 3\)"):
        read_shape(tmp_path / "a.npy")


def test_npy_is_never_unpickled(tmp_path):
    class CreatesDirectoryWhenUnpickled:
        def __reduce__(self):
            return (tmp_path / "unpickled").mkdir, ()

    np.save(tmp_path / "a.npy", np.array([CreatesDirectoryWhenUnpickled()]))
    with pytest.raises(UserError, match="pickled"):
        read_shape(tmp_path / "a.npy")
    assert not (tmp_path / "unpickled").exists()
