"""The library leaves the settings of the process that imports it as they were."""

import contextlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import ustnet_jax as ust
from ustnet_jax.editing.editor import Editor
from ustnet_jax.ops.blas import limit_blas_threads
from ustnet_jax.ops.precision import disable_x64
from ustnet_jax.training.background import run_in_background

ROOT = Path(__file__).parents[1]
HOST_PROGRAM = """
import asyncio, logging, signal, sys
import ustnet_jax as ust
from tests.tiny import TINY

def get_state():
    return (
        list(logging.root.handlers),
        logging.root.level,
        sys.unraisablehook,
        signal.getsignal(signal.SIGINT),
        signal.getsignal(signal.SIGTERM),
        asyncio.get_event_loop(),
    )

asyncio.set_event_loop(asyncio.new_event_loop())
expected = get_state()
{statement}
assert get_state() == expected, get_state()
"""


def get_blas_thread_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.mark.parametrize(
    "statement",
    [
        "ust.load('demo')",
        pytest.param(
            "ust.train(ust.translation_config(changes=TINY), 'run'); ust.export('run', 'model.jax')",
            marks=pytest.mark.slow,
        ),
    ],
    ids=["load", "train"],
)
def test_logging_hooks_signals_and_event_loop_are_unchanged(statement, tmp_path, quick_compilation):
    command = [sys.executable, "-c", HOST_PROGRAM.format(statement=statement)]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)


def test_x64_is_disabled_only_in_the_threads_of_the_library():
    def get_float_size():
        return jax.numpy.zeros(()).itemsize

    jax.config.update("jax_enable_x64", True)
    try:
        with disable_x64(), ThreadPoolExecutor(1) as host_thread, run_in_background(get_float_size) as work:
            assert get_float_size() == 4
            assert work.result() == 4
            assert host_thread.submit(get_float_size).result() == 8
    finally:
        jax.config.update("jax_enable_x64", False)


def test_overlapping_blas_limits_restore_the_thread_count():
    with threadpool_limits(2, "blas"), contextlib.ExitStack() as first, contextlib.ExitStack() as second:
        first.enter_context(limit_blas_threads())
        second.enter_context(limit_blas_threads())
        first.close()
        assert get_blas_thread_counts() == {1}
        second.close()
        assert get_blas_thread_counts() == {2}


def test_edit_uses_one_blas_thread_and_restores_the_count(monkeypatch):
    counts_during_edit = set()
    make_edits = Editor.create_edits

    def record_counts(*arguments):
        counts_during_edit.update(get_blas_thread_counts())
        return make_edits(*arguments)

    monkeypatch.setattr(Editor, "create_edits", record_counts)
    model = ust.load("demo")
    chair = ust.read_shape(ROOT / "tests/stored/wooden_armless.ply")
    with threadpool_limits(2, "blas"):
        model.edit(chair, to="armless")
        assert get_blas_thread_counts() == {2}
    assert counts_during_edit == {1}
