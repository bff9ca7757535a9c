"""The selection between the two searches, with CPU functions in place of the GPU and its kernel."""

import json

import jax
import jax.numpy as jnp
import pytest

from tests.training.toy import ToyTask
from ustnet_jax import UserError
from ustnet_jax.ops import gpu_search, neighbors_mosaic
from ustnet_jax.ops.gpu_search import GpuSearch, get_gpu_search, select_gpu_search
from ustnet_jax.ops.pairwise import find_nearest_fused
from ustnet_jax.training import loop, run_search
from ustnet_jax.training.hosts import Hosts


@pytest.fixture
def mock_gpu(monkeypatch):
    def configure_gpu(kernel=find_nearest_fused, kernel_seconds=0.5):
        durations = iter([1.0, kernel_seconds])
        monkeypatch.setattr(gpu_search, "_time_calls", lambda function: next(durations))
        monkeypatch.setattr(neighbors_mosaic, "find_nearest_mosaic", kernel)
        select_gpu_search.cache_clear()

    monkeypatch.setattr(gpu_search, "PROBE_SHAPES", ((2, 20, 3), (2, 10, 3)))
    monkeypatch.setattr(gpu_search, "is_kernel_supported", lambda: True)
    monkeypatch.setattr(run_search, "is_kernel_supported", lambda: True)
    yield configure_gpu
    select_gpu_search.cache_clear()


def return_wrong_indices(queries, targets):
    return jnp.zeros(len(queries), jnp.int32)


def raise_compiler_error(queries, targets):
    raise NotImplementedError("unsupported layout")


def test_cpu_selects_xla_and_stores_nothing(tmp_path):
    assert run_search.select_run_search(Hosts(), tmp_path, is_resumed=False) == GpuSearch.XLA
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("kernel_seconds", "expected"), [(0.5, "mosaic"), (2.0, "xla")])
def test_faster_search_is_selected_and_logged_once(mock_gpu, capsys, kernel_seconds, expected):
    mock_gpu(kernel_seconds=kernel_seconds)
    assert [get_gpu_search(), get_gpu_search()] == [expected, expected]
    assert capsys.readouterr().err.count(f"nearest-neighbour search: {expected} (xla 1000.00 ms") == 1


@pytest.mark.parametrize("kernel", [return_wrong_indices, raise_compiler_error])
@pytest.mark.parametrize("previous", [None, GpuSearch.MOSAIC])
def test_faulty_kernel_is_never_selected(mock_gpu, capsys, kernel, previous):
    mock_gpu(kernel)
    assert select_gpu_search(previous) == GpuSearch.XLA
    assert "failed its check" in capsys.readouterr().err


def test_selection_works_during_tracing(mock_gpu):
    mock_gpu()
    assert jax.jit(lambda: get_gpu_search() == GpuSearch.MOSAIC)()


@pytest.mark.parametrize(
    ("first_seconds", "later_seconds", "expected"), [(0.5, 2.0, "mosaic"), (2.0, 0.5, "xla")]
)
def test_resumed_run_keeps_its_search(mock_gpu, tmp_path, first_seconds, later_seconds, expected):
    traced_searches = set()

    class RecordingTask(ToyTask):
        def step(self, *arguments):
            traced_searches.add(get_gpu_search())
            return super().step(*arguments)

    for step_count, kernel_seconds in ((2, first_seconds), (4, later_seconds)):
        mock_gpu(kernel_seconds=kernel_seconds)
        assert loop.train_task(RecordingTask(step_count), tmp_path, 0, 2, 2, "toy") == 2
    assert traced_searches == {expected}
    assert json.loads((tmp_path / run_search.SEARCH_FILE).read_text()) == {"search": expected}


def test_damaged_search_file_is_named(mock_gpu, tmp_path):
    (tmp_path / run_search.SEARCH_FILE).write_text("{}")
    with pytest.raises(UserError, match=r"gpu_search\.json: is damaged"):
        run_search.select_run_search(Hosts(), tmp_path, is_resumed=True)
