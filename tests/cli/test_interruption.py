"""A batch under Ctrl-C, SIGTERM and killed workers."""

import json
import multiprocessing
import signal
from pathlib import Path

import pytest

import ustnet_jax as ust
from ustnet_jax.cli import batch, job_processor
from ustnet_jax.data.generated import COLLECTIONS

SHAPE_COUNT = 6
COMMAND = ("translate", "demo", "in", "--to", "armchair", "--out", "out", "--report", "report.json")
STOP_SIGNALS = [(signal.SIGINT, 130), (signal.SIGTERM, 143)]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index in range(SHAPE_COUNT):
        ust.write_shape(f"in/{index}.ply", COLLECTIONS["chairs"].make(100_000, "armless"))


def use_two_workers(monkeypatch):
    monkeypatch.setattr(batch, "MIN_JOBS_PER_WORKER", SHAPE_COUNT // 2)
    monkeypatch.setattr(batch.os, "cpu_count", lambda: 2)


def call_after_first_outcome(monkeypatch, action):
    """Call `action` once, when a worker has replied and both workers have a job."""
    original_report = batch.BatchRunner._report_progress
    actions = [action]

    def report_progress(runner):
        if actions:
            actions.pop()()
        original_report(runner)

    monkeypatch.setattr(batch.BatchRunner, "_report_progress", report_progress)


def read_records():
    return json.loads(Path("report.json").read_text())


def assert_report_matches_disk():
    records = read_records()
    assert len(records) == SHAPE_COUNT
    assert {record["output"] for record in records} - {None} == set(map(str, Path("out").iterdir()))


@pytest.mark.parametrize(("signal_number", "expected_status"), STOP_SIGNALS)
def test_signal_during_a_write_is_reported_and_a_rerun_completes(
    ustnet, monkeypatch, signal_number, expected_status
):
    original_write = job_processor.write_files

    def write_then_signal(*arguments, **keywords):
        original_write(*arguments, **keywords)
        signal.raise_signal(signal_number)

    with monkeypatch.context() as patch:
        patch.setattr(job_processor, "write_files", write_then_signal)
        status, _, messages = ustnet(*COMMAND, "--raw")
    assert status == expected_status
    assert messages[-2].endswith(f"{SHAPE_COUNT - 1} not processed")
    assert_report_matches_disk()

    assert ustnet(*COMMAND, "--raw")[0] == 0
    assert {record["status"] for record in read_records()} == {"generated"}


@pytest.mark.slow
def test_workers_give_the_same_files_as_one_process(ustnet, monkeypatch):
    expected = ustnet(*COMMAND)
    assert expected[0] == 0
    use_two_workers(monkeypatch)
    assert ustnet(*COMMAND) == expected  # Any different byte would be refused.


@pytest.mark.slow
def test_killed_workers_fail_only_their_current_jobs(ustnet, monkeypatch):
    killed_workers = []

    def kill_workers():
        killed_workers.extend(multiprocessing.active_children())
        for worker in killed_workers:
            worker.kill()

    use_two_workers(monkeypatch)
    call_after_first_outcome(monkeypatch, kill_workers)
    assert ustnet(*COMMAND)[0] == 1
    failures = [record for record in read_records() if record["status"] != "edited"]
    assert 1 <= len(failures) <= len(killed_workers)
    assert all("killed by signal 9" in record["reason"] for record in failures)


@pytest.mark.slow
@pytest.mark.parametrize(("signal_number", "expected_status"), STOP_SIGNALS)
def test_signal_stops_the_workers(ustnet, monkeypatch, signal_number, expected_status):
    use_two_workers(monkeypatch)
    call_after_first_outcome(monkeypatch, lambda: signal.raise_signal(signal_number))
    assert ustnet(*COMMAND)[0] == expected_status
    assert not multiprocessing.active_children()
    assert_report_matches_disk()


@pytest.mark.slow
def test_invalid_option_in_worker_prints_single_error_message(ustnet, monkeypatch):
    use_two_workers(monkeypatch)
    status, _, messages = ustnet("translate", "demo", "in", "--to", "sofa", "--out", "out")
    assert status == 1
    assert messages == ["error: unknown domain sofa; this model knows armchair, armless"]
    assert not multiprocessing.active_children()
