"""The benchmark runner, its timer and its report."""

import json
import os
import time
from functools import partial

import pytest

from benchmarks import run
from benchmarks.report import format_table, mark_output_mismatch
from benchmarks.timing import time_implementations
from benchmarks.workload import Implementation, Workload


def test_selected_case_is_timed_printed_and_saved(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    output_path = tmp_path / "results.json"
    assert run.main(["--device=cpu", "--only", "distances/10000", "--seconds=0", f"--out={output_path}"]) == 0
    package_result, peer_result = json.loads(output_path.read_text())["results"]
    assert package_result["contender"] == "ours"
    assert peer_result["contender"] == "kdtree"
    assert package_result["figure"] == pytest.approx(peer_result["figure"])
    assert "distances/10000" in capsys.readouterr().out


def test_failed_implementations_do_not_stop_later_ones():
    builders = {
        "raises": partial(int, "x"),
        "dies": partial(os._exit, 3),
        "absent": partial(exec, "raise ModuleNotFoundError(name='torch')"),
        "works": partial(Workload, float),
    }
    results = list(time_implementations([Implementation("case", *item) for item in builders.items()], 0, 120))
    assert [result.get("error") for result in results] == [
        "ValueError: invalid literal for int() with base 10: 'x'",
        "exited with status 3",
        "torch is not installed",
        None,
    ]
    assert "torch is not installed" in format_table(results)


def test_hanging_implementation_times_out():
    (result,) = time_implementations([Implementation("case", "hangs", partial(time.sleep, 600))], 0, 0.1)
    assert result["error"] == "timed out"


def test_output_mismatch_is_marked_as_error():
    result = {"case": "case", "figure": 1.1}
    mark_output_mismatch(result, [{"case": "other", "figure": 1.1}, {"case": "case", "figure": 1.0}])
    assert result["error"] == "gives 1.1, not 1"


def test_unmatched_pattern_is_usage_error(capsys):
    with pytest.raises(SystemExit):
        run.main(["--only", "chamfr"])
    assert "nothing matches chamfr" in capsys.readouterr().err
