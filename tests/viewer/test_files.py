"""The viewer's catalogue, uploads, downloads and undo history."""

import dataclasses
import io
import json
import struct
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ustnet_jax as ust
from tests.autoencoding.miniatures import build_grid_mesh
from ustnet_jax.formats import source
from ustnet_jax.geometry.shape import Material, Shape
from ustnet_jax.training.run_directory import open_run
from ustnet_jax.viewer.catalogue import CatalogEntry, Orientation, add_entry, list_example_entries
from ustnet_jax.viewer.results import INTERPOLATION_STEP_COUNT, ResultCache, ResultRequest
from ustnet_jax.viewer.state import Query, ViewerState
from ustnet_jax.viewer.transfers import (
    LoadedShape,
    encode_download,
    find_shape_name,
    list_output_formats,
    read_upload,
)

STORED = Path(__file__).parents[1] / "stored"
TRIANGLE = b"v 0 0 0\nv 1 0 0\nv 0 1 0\nusemtl paint\nf 1 2 3\n"


@pytest.fixture(autouse=True)
def temporary_directory(tmp_path, monkeypatch):
    directory = tmp_path / "temporary"
    directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    return directory


def test_upload_and_download_names_are_not_used_as_paths(tmp_path):
    for name in (
        "../kept.obj",
        "../../kept.obj",
        str(tmp_path / "kept.obj"),
        "..\\a\0.OBJ",
        "椅" * 300 + ".obj",
    ):
        shape = read_upload(name, TRIANGLE).shape
        file_name, content = encode_download(shape, name, "off")
        assert Path(file_name).name == file_name
        assert content.startswith(b"OFF")
    assert [path.name for path in tmp_path.rglob("*")] == ["temporary"]


def test_upload_cannot_reference_files_outside_its_directory(temporary_directory):
    (temporary_directory / "private.mtl").write_text("newmtl paint\nKd 1 0 0\n")
    Image.new("RGB", (2, 2)).save(temporary_directory / "private.png")
    for directory in ("", "../", f"{temporary_directory}/"):
        shape, warnings = read_upload("mine.obj", f"mtllib {directory}private.mtl\n".encode() + TRIANGLE)
        assert shape.materials[0].color == (0.8, 0.8, 0.8, 1)
        assert len(warnings) == 1
        assert warnings[0].startswith("mine.obj: leaving out a material library")

        ply = (
            f"ply\nformat ascii 1.0\ncomment TextureFile {directory}private.png\nelement vertex 3\n"
            + "".join(f"property float {name}\n" for name in "xyzst")
            + "element face 1\nproperty list uchar int vertex_indices\nend_header\n"
            + "0 0 0 0 0\n1 0 0 1 0\n0 1 0 0 1\n3 0 1 2\n"
        )
        shape, warnings = read_upload("mine.ply", ply.encode())
        assert not any(material.textures for material in shape.materials)
        assert "a texture" in warnings[0]


def test_uploaded_glb_cannot_reference_external_buffer(temporary_directory):
    glb = encode_download(build_grid_mesh(2), "sheet", "glb")[1]
    (length,) = struct.unpack_from("<I", glb, 12)
    (temporary_directory / "private.bin").write_bytes(glb[28 + length :])
    document = json.loads(glb[20 : 20 + length])
    document["buffers"][0]["uri"] = "../private.bin"
    text = json.dumps(document).encode().ljust(2000)
    with pytest.raises(ust.UserError, match=r"^mine\.glb: .*private\.bin"):
        read_upload("mine.glb", struct.pack("<4sIII4s", b"glTF", 2, 2020, 2000, b"JSON") + text)


def test_invalid_upload_error_uses_upload_name(monkeypatch):
    for name, content, cause in (("a.blend", b"x", "cannot be read"), ("b.ply", b"", "empty")):
        with pytest.raises(ust.UserError, match=f"^{name}: .*{cause}"):
            read_upload(name, content)
    monkeypatch.setattr(source, "MAX_FILE_BYTES", 10)
    with pytest.raises(ust.UserError, match="more than the limit"):
        read_upload("c.obj", TRIANGLE)


def test_download_archive_includes_materials(tmp_path):
    red = dataclasses.replace(
        build_grid_mesh(2), face_materials=np.zeros(2, int), materials=(Material("", (1, 0, 0, 1)),)
    )
    name, content = encode_download(red, "red", "obj")
    zipfile.ZipFile(io.BytesIO(content)).extractall(tmp_path)
    assert name == "red.zip"
    assert ust.read_shape(tmp_path / "red.obj").materials[0].color == (1, 0, 0, 1)


def make_zip(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def test_uploaded_archive_is_read_with_materials(tmp_path, monkeypatch):
    files = {"a/red.obj": b"mtllib red.mtl\n" + TRIANGLE, "a/red.mtl": "newmtl paint\nKd 1 0 0\n"}
    files |= {"__MACOSX/a/._red.obj": "", "licence.txt": "", "../../outside": "0" * 100_000}
    assert find_shape_name("red.ZIP", make_zip(files)) == "a/red.obj"
    assert read_upload("red.zip", make_zip(files)).shape.materials[0].color == (1, 0, 0, 1)
    assert [path.name for path in tmp_path.rglob("*")] == ["temporary"]
    monkeypatch.setattr(source, "MAX_FILE_BYTES", 50_000)
    for content, cause in (
        (make_zip(files | {"b.stl": ""}), "holds 2 shape files"),
        (make_zip({}), "holds 0 shape files"),
        (make_zip(files)[:-30], "is not a whole ZIP"),
        (make_zip(files), "unpacks to more"),
    ):
        with pytest.raises(ust.UserError, match=f"^red.zip: {cause}"):
            read_upload("red.zip", content)


def test_only_compatible_output_formats_are_listed():
    assert list_output_formats(build_grid_mesh(2), "a.STL") == ["stl", "ply", "glb", "gltf", "obj", "off"]
    assert list_output_formats(Shape(np.eye(3)), "a.stl") == [
        "ply",
        "glb",
        "gltf",
        "npy",
        "obj",
        "off",
        "xyz",
    ]


def test_duplicate_names_get_unique_labels():
    catalog = {}
    labels = [add_entry(catalog, CatalogEntry(name, None)) for name in ("a\n", "a\n", "a\\n")]
    assert labels == ["a\\n", "a\\n (2)", "a\\n (3)"]


@pytest.mark.parametrize(
    ("name", "expected_is_mesh"), [("atlasnet", False), ("spiralnet", True), ("varifold", False)]
)
def test_examples_are_the_test_split(name, expected_is_mesh):
    run = open_run(STORED / "runs" / name)
    dataset = run.load_dataset()
    entries = list_example_entries(run)
    is_test = dataset.splits == "test"
    assert entries
    assert [entry.name for entry in entries] == [
        f"{domain} {name}"
        for domain, name in zip(dataset.domains[is_test], dataset.names[is_test], strict=True)
    ]
    assert all(entry.read().shape.is_mesh == expected_is_mesh for entry in entries)


def test_run_without_dataset_has_examples_only_for_generated_data(tmp_path):
    run = dataclasses.replace(open_run(STORED / "runs/atlasnet"), directory=tmp_path)
    assert list_example_entries(run) == []
    entries = list_example_entries(
        dataclasses.replace(run, settings=run.settings | {"data": "", "generated": "chairs"})
    )
    assert {entry.domain for entry in entries} == {"armchair", "armless"}
    assert entries[0].read().shape.is_mesh


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_reference_may_have_different_up_axis():
    model = ust.load(STORED / "runs/pointnet")
    shape = ust.read_shape(STORED / "ellipsoid.ply")
    reference = Shape(shape.vertices * [1, 1.1, 0.9], shape.faces)
    z_up_reference = Shape(reference.vertices[:, [0, 2, 1]] * [1, -1, 1], shape.faces)
    first, second = (
        CatalogEntry("", lambda shape=shape: LoadedShape(shape)) for shape in (shape, z_up_reference)
    )
    request = ResultRequest(Query(first, like=second), reference_orientation=Orientation("z"))
    results = ResultCache(model)
    expected = model.interpolate(shape, like=reference, frames=INTERPOLATION_STEP_COUNT + 1)
    np.testing.assert_allclose(
        results.get_interpolation(request)[3].vertices, expected[3].vertices, atol=1e-6
    )
    np.testing.assert_allclose(
        results.get_result(request).edit.shape.vertices, expected[-1].vertices, atol=1e-6
    )


def test_slider_drag_and_reset_are_single_undo_steps():
    entry = CatalogEntry("", lambda: LoadedShape(build_grid_mesh(2)), Orientation())
    state = ViewerState([entry], Orientation())
    query = Query(entry, "armchair")
    state.set_orientation(query, entry, Orientation("z", "x"))
    for height in (1.1, 1.2, 1.3):
        state.update_corrections(query, "Height", height=height)
    state.reset(query)
    history = []
    for _ in range(5):
        history.append((state.get_orientation(entry).up, state.get_corrections(query).height))
        state.undo(query)
    assert history == [(None, 1), ("z", 1.3), ("z", 1), (None, 1), (None, 1)]
