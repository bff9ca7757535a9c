"""The manual's examples run, and its links resolve."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import ustnet_jax as ust
from tests.test_stored import STORED
from ustnet_jax.api import DEMO
from ustnet_jax.data.generated import COLLECTIONS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
DEMO_COMMAND = re.compile(r"\S*ustnet (?!view)\w+ demo ")


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def find_demo_commands(page):
    lines = "".join(find_code_blocks(page, "sh")).splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if DEMO_COMMAND.match(line)]


@pytest.mark.parametrize(
    "page",
    [
        page
        for page in PAGES
        if (find_code_blocks(page, "python") or find_demo_commands(page)) and page.stem != "extending"
    ],
    ids=lambda page: page.name,
)
@pytest.mark.usefixtures("quick_compilation")
def test_documented_examples_run(page, ustnet, tmp_path, monkeypatch):
    """A page's commands on the demo model, and then its Python as one program."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(DEMO, "runs/armchair")
    shutil.copytree(STORED / "runs/surface", "runs/faces")
    shutil.copy(STORED / "ellipsoid.ply", "scan.ply")
    ust.write_shape("chair.obj", COLLECTIONS["chairs"].make(1000, "armless"))
    for command in find_demo_commands(page):
        assert ustnet(*command)[0] == 0, command
    exec("\n".join(find_code_blocks(page, "python")), {})


def test_orbax_restores_weights_without_this_package(tmp_path):
    shutil.copytree(STORED / "runs/atlasnet", tmp_path / "runs/armchair")
    program = [
        "import sys; sys.modules['ustnet_jax'] = sys.modules['flax'] = None",
        *(example for example in find_code_blocks(ROOT / "docs/runs.md", "python") if "orbax" in example),
        "import jax, numpy; numpy.savez('weights.npz', *jax.tree.leaves(model['network']))",
    ]
    subprocess.run([sys.executable, "-c", "\n".join(program)], cwd=tmp_path, check=True)
    weights = jax.tree.leaves(ust.load(STORED / "runs/atlasnet").codec.variables)
    for actual, expected in zip(np.load(tmp_path / "weights.npz").values(), weights, strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_to_files_and_headings(page):
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]
