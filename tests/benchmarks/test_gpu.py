"""The stages of `benchmarks.gpu`, run on the CPU."""

import json
import time

import pytest

from benchmarks import gpu
from tests.tiny import TINY, format_flags

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compilation")]
TINY_FLAGS = format_flags(TINY | {"editor_steps": 2, "generated_shapes": 4})


def test_product_stage_writes_outputs_of_both_families(tmp_path, capfd):
    assert gpu.main(["product", f"--out={tmp_path}", "--autoencoder-steps=2", *TINY_FLAGS]) == 0
    for name in ("results/chair.ply", "results/face.ply", "translator.jax", "autoencoder.jax"):
        assert (tmp_path / name).stat().st_size
    reported_models = [line.split(":")[0] for line in capfd.readouterr().out.splitlines()]
    assert sorted(reported_models) == ["autoencoder", "translator"]


def test_quality_stage_prints_scores_for_precision(tmp_path, capfd, monkeypatch):
    monkeypatch.delitem(gpu.VARIANTS_BY_PRECISION, "float32")  # It would repeat the same commands.
    assert gpu.main(["quality", f"--out={tmp_path}", "--seeds=1", *TINY_FLAGS]) == 0
    assert '"bfloat16"' in (tmp_path / "bfloat16-0/config.json").read_text()
    assert capfd.readouterr().out.count("bfloat16-0, to armchair: accuracy") == 1


def test_speed_stage_times_training_and_cases(tmp_path, capfd):
    assert gpu.main(["speed", f"--out={tmp_path}", *TINY_FLAGS, "--only", "distances/10000"]) == 0
    assert len(json.loads((tmp_path / "speed.json").read_text())["results"]) == 2
    training_seconds = json.loads((tmp_path / "training.json").read_text())["seconds"]
    output = capfd.readouterr().out
    assert f"from an empty compilation cache: {training_seconds:.1f} s" in output
    assert "distances/10000" in output


def test_speed_stage_reports_no_time_for_failed_training(tmp_path, capfd):
    runner = gpu.Runner(tmp_path, deadline=time.monotonic() + 120)
    assert not gpu.time_default_training(runner, [f"--config.data={tmp_path / 'missing.npz'}"])
    assert "missing.npz" in (tmp_path / "training.log").read_text()
    assert "training.log: failed" in capfd.readouterr().err
    assert not (tmp_path / "training.json").exists()


def test_timeout_reports_each_unfinished_run(tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(gpu, "STOP_TIMEOUT_SECONDS", 1)
    assert gpu.main(["quality", f"--out={tmp_path}", "--minutes=0.01", "--seeds=2"]) == 1
    assert capfd.readouterr().err.count("ran out of time") == 4
