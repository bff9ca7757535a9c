"""The notebooks run from top to bottom at a tiny size, with a fake Colab and no network."""

import importlib.metadata
import importlib.util
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

import nbclient
import nbformat
import pytest

import ustnet_jax as ust
from tests.autoencoding.miniatures import TINY_AUTOENCODER
from tests.tiny import TINY
from tests.viewer.runtime import make_fake_colab
from ustnet_jax.data.generated import REGISTERED
from ustnet_jax.training.checkpoints import list_saved_steps
from ustnet_jax.viewer import colab

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests/stored"


def read_code_cells(name, /, **form):
    """Return the notebook's code by cell id, with the values of `form` substituted in its form fields."""
    notebook = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)
    cells = {cell.id: cell.source for cell in notebook.cells if cell.cell_type == "code"}
    for field, value in form.items():
        pattern = re.compile(rf"^{field} = .*# @param.*$", re.MULTILINE)
        (cell_id,) = [key for key, code in cells.items() if pattern.search(code)]
        cells[cell_id] = pattern.sub(f"{field} = {value!r}", cells[cell_id])
    return cells


@pytest.fixture
def execute_notebook(tmp_path, monkeypatch):
    """Return a function that runs cells in a new kernel, and returns their text and their 3D trace types."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    for name in ("IPYTHONDIR", "TMPDIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("PLOTLY_RENDERER", "plotly_mimetype")
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # At this size, compiling is the whole cost.

    def run(cells, uploads):
        paths = str(tmp_path / "cloud"), [str(file) for file in uploads], str(tmp_path)
        start = f"from tests.viewer.runtime import install_fake_colab\ninstall_fake_colab(*{paths!r})"
        notebook = nbformat.v4.new_notebook(
            cells=[nbformat.v4.new_code_cell(code) for code in (start, *cells)]
        )
        nbclient.execute(notebook, cwd=tmp_path)
        outputs = [output for cell in notebook.cells for output in cell.outputs]
        figures = [output.get("data", {}).get("application/vnd.plotly.v1+json") for output in outputs]
        traces = [{trace["type"] for trace in figure["data"]} for figure in figures if figure]
        return "".join(output.get("text", "") for output in outputs), traces

    return run


@pytest.mark.slow
def test_translation_notebook_runs(execute_notebook, tmp_path):
    cells = read_code_cells("translation", changes=TINY, try_mine=True, raw=True)
    output_text, traces = execute_notebook(cells.values(), [STORED / "chair.ply"])
    assert " on cpu" in output_text
    assert "armchair -> armless" in output_text
    # A model this small may find no sound edit, and then shows the generator's cloud beside the mesh.
    assert ["mesh3d" in trace_types for trace_types in traces] == [True] * 3
    assert traces[2] == {"mesh3d", "scatter3d"}
    assert ust.load(tmp_path / "cloud/MyDrive/ustnet/armchair").domains == ["armchair", "armless"]
    assert len(ust.read_shape(tmp_path / "armchair.glb").vertices) == 2500


@pytest.mark.slow
def test_autoencoder_notebook_resumes_on_uploaded_meshes_after_disconnect(execute_notebook, tmp_path):
    for seed in range(14):
        ust.write_shape(tmp_path / f"zipped/mine/{seed}.ply", REGISTERED["ellipses"].make(seed, "ellipsoid"))
    archive = shutil.make_archive(tmp_path / "mine", "zip", tmp_path / "zipped")
    form = {"name": "mine", "shapes": "upload", "network": "spiralnet"}
    initial_cells = read_code_cells("autoencoders", **form, changes=TINY_AUTOENCODER)
    resumed_cells = read_code_cells(
        "autoencoders", **form, changes=TINY_AUTOENCODER | {"steps": 6}, try_mine=True
    )
    disconnect = "import os, shutil\nshutil.rmtree(config.data)\nos.remove('drive')\n%reset -f"
    cells = [
        initial_cells["imports"],
        initial_cells["settings"],
        initial_cells["train"],
        disconnect,
        *resumed_cells.values(),
    ]
    output_text, traces = execute_notebook(cells, [archive, tmp_path / "zipped/mine/0.ply"])
    assert "resuming from step 4" in output_text
    assert traces[0] == traces[-1] == {"mesh3d"}
    assert list_saved_steps(tmp_path / "cloud/MyDrive/ustnet/mine/checkpoints") == [4, 6]
    assert ust.read_shape(tmp_path / "reconstructed.ply").is_mesh


@pytest.fixture
def uploads(tmp_path, monkeypatch):
    """The files that the user will choose, in this process."""
    monkeypatch.setitem(sys.modules, "google.colab", make_fake_colab(tmp_path, files := [], tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return files


def build_wheel(directory, name, version, requires=""):
    path = directory / f"{name}-{version}-py3-none-any.whl"
    metadata_directory = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(
            f"{metadata_directory}/METADATA",
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}",
        )
        archive.writestr(
            f"{metadata_directory}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr(f"{metadata_directory}/RECORD", "")
    return path


def test_install_cell_pins_jax_and_rejects_bare_package_name(uploads, tmp_path, monkeypatch, capsys):
    assert read_code_cells("translation")["install"] == read_code_cells("autoencoders")["install"]
    monkeypatch.setattr(ust, "load", mock.Mock())
    for name, value in {"DRY_RUN": 1, "NO_INDEX": 1, "FIND_LINKS": tmp_path}.items():
        monkeypatch.setenv(f"PIP_{name}", str(value))
    for source in ("ustnet-jax", "absent.whl", "--index-url=x"):
        with pytest.raises(ValueError, match="neither a git URL"):
            exec(read_code_cells("translation", source=source)["install"], {})

    build_wheel(tmp_path, "jax", "99")
    incompatible_wheel = build_wheel(tmp_path, "project", "1", "Requires-Dist: jax>=99\n")
    with pytest.raises(RuntimeError, match=f"constraint.*jax=={importlib.metadata.version('jax')}"):
        exec(read_code_cells("translation", source=str(incompatible_wheel))["install"], {})

    content = build_wheel(tmp_path, "project", "2", "Requires-Dist: jax\n")
    uploads.append(content.rename(content.with_stem(f"{content.stem} (1)")))
    with monkeypatch.context() as fresh_runtime:
        fresh_runtime.setattr(importlib.util, "find_spec", lambda name: None)
        exec(read_code_cells("translation")["install"], {})
    assert capsys.readouterr().out.startswith("Would install project-2\nThe runtime works")


def test_first_cell_explains_broken_runtime(monkeypatch):
    assert next(iter(read_code_cells("translation"))) == "install"
    monkeypatch.setattr(ust, "load", mock.Mock(side_effect=AttributeError("get_opaque_trace_state")))
    with pytest.raises(RuntimeError, match=r"(?s)Flax \d.*get_opaque_trace_state.*Restart session"):
        exec(read_code_cells("translation")["install"], {})


@pytest.mark.parametrize("is_imported", [False, True])
def test_first_cell_requires_restart_only_if_upgraded_package_was_imported(
    tmp_path, monkeypatch, is_imported
):
    module_path = tmp_path / "preloaded.py"
    module_path.touch()
    metadata_directory = tmp_path / "preloaded.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "RECORD").write_text("preloaded.py,,\n")
    (metadata_directory / "METADATA").write_text("Name: preloaded\nVersion: 1\n")

    def run_fake_pip(command, **options):
        (metadata_directory / "METADATA").write_text("Name: preloaded\nVersion: 2\n")
        return subprocess.CompletedProcess(command, 0, "Successfully installed preloaded-2")

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(ust, "load", load_model := mock.Mock())
    monkeypatch.setattr(subprocess, "run", run_fake_pip)
    cell = read_code_cells("translation", source=str(build_wheel(tmp_path, "project", "1")))["install"]
    namespace = {}
    if is_imported:
        module = importlib.util.module_from_spec(importlib.util.find_spec("preloaded"))
        monkeypatch.setitem(sys.modules, "preloaded", module)
        for _ in range(2):  # Running the cell again does not reload the module.
            with pytest.raises(RuntimeError, match=r"upgraded preloaded.*Restart session"):
                exec(cell, namespace)
    else:
        exec(cell, namespace)
        load_model.assert_called_once_with("demo")


def test_archive_upload_is_requested_until_training_starts(uploads, tmp_path):
    run = tmp_path / "run"
    archive = tmp_path / "shapes.zip"
    uploads += [STORED / "chair.ply", archive, archive]
    with pytest.raises(ust.UserError, match=r"chair\.ply: is not a whole ZIP"):
        colab.upload_data_directory(run)
    for name in ("wrong.obj", "../right.obj"):
        with zipfile.ZipFile(archive, "w") as file:
            file.writestr(name, "")
        assert [path.name for path in colab.upload_data_directory(run).iterdir()] == [Path(name).name]
    (run / "config.json").touch()
    assert [path.name for path in colab.upload_data_directory(run).iterdir()] == ["right.obj"]
    with pytest.raises(ust.UserError, match="plain name"):
        colab.prepare_run_directory("../other", on_drive=True)
