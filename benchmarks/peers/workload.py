"""Wrapping PyTorch computations as workloads for the timer."""

import functools
from collections.abc import Callable

import torch

from benchmarks.workload import Workload

WARM_UP_CALL_COUNT = 3


def configure_torch(device: str, tuned: bool) -> None:
    """Seed PyTorch. For the tuned form on a GPU, also enable TF32, which is JAX's default."""
    torch.manual_seed(0)
    if tuned and device == "cuda":
        torch.set_float32_matmul_precision("high")


def make_torch_workload(
    function: Callable[[], torch.Tensor], device: str, use_cuda_graph: bool, operation_count: int = 1
) -> Workload:
    """Return a workload that calls `function`.

    Args:
        function: Returns a scalar tensor, which is read to synchronise with the device.
        device: "cpu" or "cuda".
        use_cuda_graph: On a GPU, replay the call as one CUDA graph, which excludes Python's overhead.
        operation_count: The operations in one call.
    """
    is_gpu = device == "cuda"

    @functools.cache
    def get_function() -> Callable[[], torch.Tensor]:
        return _capture_cuda_graph(function) if use_cuda_graph and is_gpu else function

    def run_repeats(repeat_count: int) -> float:
        for _ in range(repeat_count):
            result = get_function()()
        return result.item()

    return Workload(run_repeats, operation_count, torch.cuda.max_memory_allocated if is_gpu else None)


def _capture_cuda_graph(function: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
    # Compilation, autotuning and the optimiser's first allocations must finish before the capture.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(WARM_UP_CALL_COUNT):
            function()
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        result = function()

    def replay_graph() -> torch.Tensor:
        graph.replay()
        return result

    return replay_graph
