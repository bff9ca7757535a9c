"""A model that cannot edit never replaces a mesh with a point cloud, unless that is asked for."""

import shutil
from pathlib import Path

import pytest

import ustnet_jax as ust
from ustnet_jax.data.generated import COLLECTIONS
from ustnet_jax.editing.storage import EDITOR_FILE, save_relations
from ustnet_jax.geometry.sampling import sample_points

CHAIR = COLLECTIONS["chairs"].make(100_000, "armless")


@pytest.fixture(params=["unrelated domains", "unfinished training"])
def run_directory(request, tmp_path):
    directory = shutil.copytree(Path(ust.__file__).parent / "demo", tmp_path / "run")
    (directory / EDITOR_FILE).unlink()
    if request.param == "unrelated domains":
        save_relations(directory / EDITOR_FILE, 1, {(0, 1): None})
    return directory


def test_mesh_is_refused_even_with_force(run_directory, ustnet, tmp_path):
    ust.write_shape(tmp_path / "chair.obj", CHAIR)
    command = ("translate", run_directory, tmp_path / "chair.obj", "--to=armchair", "--out", tmp_path / "out")
    for options in ([], ["--force"]):
        status, _, messages = ustnet(*command, *options)
        assert status == 1
        assert any("--raw" in message for message in messages)
        assert not any("--force" in message for message in messages)
        assert not list(tmp_path.glob("out/chair*"))
    assert ustnet(*command, "--raw")[0] == 0


def test_edit_reports_the_refusal_and_a_cloud_gets_the_generator_output(run_directory):
    model = ust.load(run_directory)
    edit = model.edit(CHAIR, to="armchair")
    assert edit.status == "refused"
    assert edit.shape.is_mesh
    cloud = sample_points(CHAIR, 3000)
    assert model.edit(cloud, to="armchair").status == "generated"
    with pytest.warns(UserWarning, match="generator's"):
        assert len(model.translate(cloud, to="armchair", points=100).vertices) == 100
