"""The command line: its output files and its error messages."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ustnet_jax as ust
from tests.test_report import Page
from tests.tiny import TINY, format_flags
from ustnet_jax.api import find_run
from ustnet_jax.cli.parser import parse_arguments
from ustnet_jax.config import read_config_file
from ustnet_jax.data.generated import COLLECTIONS
from ustnet_jax.geometry.sampling import sample_points
from ustnet_jax.translation.config import check_config

pytestmark = pytest.mark.xdist_group("trained")

CONFIGS = Path(__file__).parents[2] / "configs"
CHAIR = COLLECTIONS["chairs"].make(1000, "armless")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ust.write_shape("chair.obj", CHAIR)


def list_filenames(directory):
    return sorted(path.name for path in Path(directory).iterdir())


def test_help_does_not_import_jax():
    program = """
import atexit, sys
from ustnet_jax.main import main
atexit.register(lambda: print("jax" in sys.modules))
main()
"""
    output = subprocess.check_output([sys.executable, "-c", program, "translate", "--help"], text=True)
    assert "example:" in output
    assert output.endswith("False\n")


@pytest.mark.parametrize(
    "command",
    [
        "prepare",
        "train",
        "translate",
        "interpolate",
        "reconstruct",
        "evaluate",
        "robustness",
        "view",
        "export",
    ],
)
def test_each_command_has_valid_example_and_is_documented(ustnet, command):
    status, output, _ = ustnet(command, "--help")
    assert status == 0
    assert parse_arguments(output.partition("example:")[2].split()[1:]).command == command
    assert f"| `ustnet {command} " in (CONFIGS.parent / "docs/commands.md").read_text(encoding="utf-8")


def test_local_run_named_demo_shadows_built_in_model():
    built_in = Path(ust.__file__).parent / "demo"
    Path("demo").mkdir()
    assert find_run("demo").directory == built_in
    with pytest.raises(ust.UserError, match="not a run directory"):
        find_run("./demo")
    shutil.copy(built_in / "config.json", "demo")
    assert find_run("demo").directory == Path("demo")


def test_output_keeps_input_stem_and_compatible_format(ustnet, trained_run):
    ust.write_shape("solid.stl", CHAIR)
    np.save("cloud.npy", sample_points(CHAIR, 3000))
    np.savetxt("list.csv", sample_points(CHAIR, 3000), delimiter=",")
    command = (
        "translate",
        trained_run,
        "chair.obj",
        "solid.stl",
        "cloud.npy",
        "list.csv",
        "--to",
        "armchair",
    )
    assert ustnet(*command, "--out", "edited")[0] == ustnet(*command, "--raw", "--out", "raw")[0] == 0
    assert list_filenames("edited") == ["chair.obj", "cloud.npy", "list.ply", "solid.stl"]
    assert list_filenames("raw") == ["chair.obj", "cloud.npy", "list.ply", "solid.ply"]
    assert ust.read_shape("edited/chair.obj").is_mesh
    assert ust.read_shape("raw/chair.obj").vertices.shape == (2500, 3)


def test_mesh_is_sampled_for_point_format(ustnet, trained_run):
    options = ("--to", "armchair", "--format", "npy", "--out", "out")
    assert ustnet("translate", trained_run, "chair.obj", *options)[0] == 0
    assert np.load("out/chair.npy").shape == (5000, 3)


def test_inputs_with_equal_stems_get_distinct_outputs(ustnet, trained_run):
    sources = ["chair.obj", "other/Chair.ply", "chair-2.obj"]
    for scale, path in enumerate(sources[1:], 2):
        ust.write_shape(path, ust.Shape(CHAIR.vertices * scale, CHAIR.faces))
    assert ustnet("reconstruct", trained_run, *sources, "--format", "npy", "--out", "out")[0] == 0
    sizes = [np.ptp(np.load(f"out/{name}.npy")) for name in ("chair", "Chair-3", "chair-2")]
    assert np.divide(sizes, sizes[0]) == pytest.approx([1, 2, 3], rel=1e-3)


def test_no_output_replaces_an_input(ustnet):
    original_bytes = Path("chair.obj").read_bytes()
    Path("link").symlink_to(".")
    ust.write_shape("other/chair.obj", ust.Shape(2 * CHAIR.vertices, CHAIR.faces))
    for arguments in (("chair.obj", "--to", "armchair"), ("other/chair.obj", "--like", "chair.obj")):
        status, _, messages = ustnet("translate", "demo", *arguments, "--out", "link", "--overwrite")
        assert status == 1
        assert "would replace the input" in messages[-1]
    assert Path("chair.obj").read_bytes() == original_bytes


def test_unreadable_file_sets_exit_status_and_batch_continues(ustnet, trained_run):
    Path("empty.ply").touch()
    status, _, messages = ustnet(
        "translate", trained_run, "empty.ply", "chair.obj", "--to", "armchair", "--out", "out"
    )
    assert status == 1
    assert len(messages) == 2
    assert "empty.ply" in messages[0]
    assert list_filenames("out") == ["chair.obj"]


def test_samples_and_interpolations_are_numbered(ustnet, trained_run):
    common_arguments = (trained_run, "chair.obj", "--to", "armchair", "--format", "ply")
    assert ustnet("translate", *common_arguments, "--samples", 2, "--out", "samples")[0] == 0
    assert list_filenames("samples") == ["chair_000.ply", "chair_001.ply"]
    assert ustnet("interpolate", *common_arguments, "--frames", 3, "--out", "steps")[0] == 0
    assert list_filenames("steps") == [
        *(f"chair_00{i}.ply" for i in range(3)),
        "chair_style.gif",
        "chair_style.png",
    ]
    with Image.open("steps/chair_style.gif") as animation:
        assert animation.n_frames >= 5


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("train --config=missing.py", "missing.py"),
        ("train --config=:papper", "did you mean paper"),
        ("train --config.stepz=3", "did you mean steps"),
        ("train --config.steps=many", "whole number"),
        ("train --config.steps", "needs a value"),
        ("train --config.pairs=0", "--config.pairs"),
        ("train --config.model.points=100", "multiple of"),
        ("train --config.data=missing", "missing: no such"),
        ("train --config.data=empty", "empty: holds no"),
        ("train --config.data=chair.obj", "not a whole dataset"),
        ("train --workdri=run", "--workdri"),
        ("prepare empty --out data.npz", "empty: holds no"),
        ("prepare empty --out chair.obj", ".npz"),
        ("evaluate missing", "no such run"),
        ("evaluate empty", "not a run directory"),
        ("evaluate demo", "without shapes to score"),
        ("export missing --out model.jax", "no such run"),
        ("export RUN --out chair.obj", "--overwrite"),
        ("export RUN --out model.jax --function encdoe", "did you mean encode"),
        ("translate missing chair.obj --to armchair --out out", "no such run"),
        ("translate RUN missing.obj --to armchair --out out", "missing.obj"),
        ("translate RUN chair.obj --to sofa --out out", "armchair, armless"),
        ("translate RUN chair.obj --like missing.obj --out out", "missing.obj"),
        ("translate RUN chair.obj --out out", "--to"),
        ("translate RUN chair.obj --to armchair --out chair.obj", "is a file"),
        ("translate RUN chair.obj --to armchair --points 0 --out out", "points"),
        ("translate RUN chair.obj --to armchair --points 999999999 --out out", "points"),
        ("translate RUN chair.obj --to armchair --raw --format stl --out out", "cannot hold"),
        ("interpolate RUN chair.obj --to armchair --frames 1 --out out", "--frames"),
        ("tranlsate", "invalid choice"),
    ],
)
def test_invalid_command_prints_one_line_and_writes_nothing(ustnet, trained_run, command, expected_message):
    Path("empty").mkdir()
    status, _, messages = ustnet(*(trained_run if word == "RUN" else word for word in command.split()))
    assert status == 1
    assert len(messages) == 1
    assert expected_message in messages[0]
    assert list_filenames(".") == ["chair.obj", "empty"]


@pytest.mark.parametrize("name", ["armchair", "fighter_jet", "chair_table", "tables", "animals"])
@pytest.mark.parametrize("variants", ["", "paper", "paper,spgan,no_fusion_kl"])
def test_every_config_and_variant_is_valid(name, variants):
    config = read_config_file(CONFIGS / f"{name}.py", variants)
    check_config(config)
    assert config.generated in COLLECTIONS
    assert (config.model.content == 1024) == ("paper" in variants)
    assert (config.loss.fusion_kl == 0) == ("no_fusion_kl" in variants)


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compilation")
def test_four_domain_spgan_run_trains_and_evaluates_in_default_directory(ustnet):
    status, _, messages = ustnet(f"--config={CONFIGS}/animals.py:spgan", *format_flags(TINY | {"seed": 3}))
    assert status == 0
    assert "built-in generated animals" in messages[0]
    assert list_filenames("runs") == ["animals-spgan-seed3"]
    status, output, _ = ustnet("evaluate", "runs/animals-spgan-seed3")
    assert status == 0
    assert "mean of the 12 directions" in output
    mean = json.loads(Path("runs/animals-spgan-seed3/evaluation.json").read_text())["mean"]
    assert mean["sampling floor"]["truth"] < mean["do nothing"]["truth"] / 2
    page = Page(Path("runs/animals-spgan-seed3"))
    assert {"Mean of 12 directions", f"{mean['do nothing']['truth']:.2f}"} <= set(page.texts)
    assert len(page.decode_images()) > 20


def test_translate_does_not_import_training_or_plotting_libraries(tmp_path):
    chair = Path(__file__).parents[1] / "stored/chair.ply"
    arguments = ["translate", "demo", str(chair), "--to", "armchair", "--out", str(tmp_path)]
    code = f"import sys; from ustnet_jax.main import main; main({arguments}); print(*sys.modules)"
    module_names = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "flax" in module_names
    assert not {"matplotlib", "tensorboardX", "sklearn", "clu"} & set(module_names)


def test_mitsuba_is_optional(ustnet, trained_run, monkeypatch):
    monkeypatch.setitem(sys.modules, "mitsuba", None)
    status, _, messages = ustnet("evaluate", trained_run, "--mitsuba")
    assert status == 1
    assert "pip install mitsuba" in messages[0]
