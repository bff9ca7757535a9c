"""The examples of docs/extending.md, run in an empty directory, and the functional API that they use."""

import json
import re
import runpy
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pytest

import ustnet_jax as ust
from tests.test_stored import STORED
from tests.tiny import TINY, format_flags
from ustnet_jax.config import apply_overrides, read_config_file
from ustnet_jax.data.loading import generate_dataset
from ustnet_jax.geometry.sampling import sample_points
from ustnet_jax.models.registry import ENCODERS, GENERATORS, LOSSES
from ustnet_jax.translation.task import TranslationTask

PAGE = (Path(__file__).parents[1] / "docs/extending.md").read_text(encoding="utf-8")
EXAMPLES = dict(re.findall(r"```python\n# (\w+\.py)\n(.*?)```", PAGE, re.DOTALL))

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("quick_compilation")]


def unregister_extensions():
    for registry in (ENCODERS, GENERATORS, LOSSES):
        for name in [name for name in registry if not registry.is_built_in(name)]:
            del registry[name]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, code in EXAMPLES.items():
        assert code.count("\n") < 40
        Path(name).write_text(code)
    yield
    unregister_extensions()


@pytest.mark.slow
def test_custom_loss_is_logged_and_required_only_to_resume(ustnet):
    command = ("train", "--workdir=run", *format_flags(TINY))
    assert ustnet(*command, "--config=symmetric.py", "--config.loss.asymmetry=4")[0] == 0
    line = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[0])
    weights = json.loads(Path("run/config.json").read_text())["config"]["loss"]
    assert weights["asymmetry"] == 4
    assert line["asymmetry"] > 0
    assert line["loss"] == pytest.approx(sum(weight * line.get(name, 0) for name, weight in weights.items()))

    unregister_extensions()
    assert ustnet("evaluate", "run")[0] == 0
    status, _, messages = ustnet(*command, "--config.steps=8")
    assert status == 1
    assert "loss.asymmetry was 4.0, now None" in messages[-1]


@pytest.mark.slow
def test_custom_generator_trains_resumes_loads_and_evaluates(ustnet):
    command = ("train", "--config=folding.py", *format_flags(TINY | {"model.folding_width": 8}))
    status, output, _ = ustnet(*command)
    assert status == 0
    assert output == "next: ustnet evaluate runs/folding --extension folding.py\n"
    assert "resuming from step 6" in ustnet(*command, "--config.steps=8")[2]

    unregister_extensions()
    status, _, messages = ustnet("evaluate", "runs/folding")
    assert status == 1
    assert "--extension FILE.py" in messages[-1]
    assert ustnet("evaluate", "runs/folding", "--extension", "folding.py")[0] == 0
    model = ust.load("runs/folding")
    assert model.variables["params"]["generator"]["Dense_0"]["kernel"].shape == (2, 8)
    assert len(np.unique(model.decode(np.ones(8), np.ones(4), points=100).vertices, axis=0)) > 90


def test_step_updates_custom_encoder_and_generator_with_custom_loss():
    class Mean(nn.Module):
        features: int

        @nn.compact
        def __call__(self, clouds, train):
            return nn.BatchNorm(not train)(nn.Dense(self.features)(clouds**2).mean(1))

    ust.register_encoder("mean", lambda model, features: Mean(features))
    ust.load_extension("symmetric.py")
    config = apply_overrides(read_config_file(Path("folding.py"), ""), TINY | {"model.encoder": "mean"})
    with config.unlocked():
        config.loss = dict.fromkeys(config.loss, 0.0) | {"asymmetry": 1.0}
    task = TranslationTask(config, generate_dataset("chairs", 2))
    key = jax.random.key(0)
    initial_state = jax.jit(task.init)(key)
    updated_state, terms = jax.jit(
        lambda: task.step(initial_state, task.sample_batch(task.data, key, 0), key)
    )()
    assert terms["loss"] == terms["asymmetry"] > 0
    for part in ("content_encoder", "style_encoder", "generator"):
        old_kernel, new_kernel = (
            state.model["network"]["params"][part]["Dense_0"]["kernel"]
            for state in (initial_state, updated_state)
        )
        assert (old_kernel != new_kernel).any()


def test_style_code_can_be_optimized_by_gradient_descent():
    namespace = runpy.run_path("narrow_arms.py")
    initial_shape = namespace["model"].decode(namespace["content"], namespace["initial_style"][0])
    assert ust.read_shape("narrow.ply").vertices[:, 0].std() < 0.97 * initial_shape.vertices[:, 0].std()


@pytest.mark.parametrize(
    ("option", "message"),
    [("model.generator=atlasnte", "did you mean atlasnet"), ("model.encoder=dgcnn", "unknown encoder dgcnn")],
)
def test_unknown_component_is_rejected_before_any_write(ustnet, option, message):
    status, _, messages = ustnet("train", "--workdir=run", f"--config.{option}")
    assert status == 1
    assert message in messages[-1]
    assert not Path("run").exists()


def test_extension_errors_name_their_cause():
    with pytest.raises(ust.UserError, match="unknown loss mine"):
        ust.train(ust.translation_config(added={"loss.mine": 1.0}), "run")
    with pytest.raises(ust.UserError, match="itself uses the name retention"):
        ust.register_loss("retention", lambda step: 0)
    Path("broken.py").write_text("\n1 / 0")
    with pytest.raises(ust.UserError, match="line 2 with ZeroDivisionError"):
        ust.load_extension("broken.py")


@pytest.mark.parametrize(("name", "file"), [("atlasnet", "chair"), ("spiral", "dog")])
def test_functional_model_reconstructs_in_input_frame_under_jit_vmap_and_grad(name, file):
    model = ust.load(STORED / "runs" / name)
    shape = ust.read_shape(STORED / f"{file}.ply")
    points = np.float32(
        shape.vertices if model.is_registered else sample_points(shape, model.network.generator.points)
    )

    def reconstruct(points):
        clouds, center, scale = model.normalize(points[None])
        return (model.network.apply(model.variables, clouds) * scale + center)[0]

    actual, transformed_output = jax.jit(jax.vmap(reconstruct))(np.stack([points, points * 10 + 3]))
    np.testing.assert_allclose(transformed_output, actual * 10 + 3, atol=2e-3)
    expected = model.reconstruct(
        shape if model.is_registered else points, points=None if model.is_registered else len(points)
    )
    assert ust.chamfer_distance(actual, expected.vertices, squared=False) < 0.01 * np.ptp(points)
    gradient = jax.jit(jax.grad(lambda points: reconstruct(points).var()))(points)
    assert np.isfinite(gradient).all()
    assert gradient.any()
