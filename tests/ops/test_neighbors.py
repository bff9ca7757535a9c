import subprocess
import sys

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tests.ops.interpreter import make_clouds
from ustnet_jax.ops.block_search import MAX_BLOCK_SIZE
from ustnet_jax.ops.gpu_search import GpuSearch, pin_gpu_search
from ustnet_jax.ops.neighbors import (
    MIN_KERNEL_POINT_COUNT,
    find_nearest,
    find_nearest_fused,
    find_nearest_tiled,
)


def lower_search(platform, point_count):
    device = jax.sharding.AbstractDevice(
        "NVIDIA H100 80GB HBM3" if platform == "cuda" else "TPU v4", 1, platform
    )
    mesh = jax.sharding.AbstractMesh((), (), abstract_device=device)
    with jax.sharding.use_abstract_mesh(mesh):
        traced_search = jax.jit(jax.vmap(find_nearest)).trace(*make_clouds((2, 300), (2, point_count)))
        return traced_search.lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.parametrize("search", [find_nearest_tiled, find_nearest_fused])
def test_batched_search_returns_first_of_tied_targets_across_blocks(search):
    queries, targets = make_clouds((2, 33), (2, MAX_BLOCK_SIZE + 1))
    queries[:, 0] = targets[:, -1]
    expected = [cdist(*pair).argmin(1) for pair in zip(queries, targets, strict=True)]
    actual = jax.jit(jax.vmap(search))(queries, np.concatenate([targets, targets[:, :40]], axis=1))
    np.testing.assert_array_equal(actual, expected)


def test_fused_search_distinguishes_targets_one_rounding_step_apart():
    targets = np.zeros((7, 3), np.float32)
    targets[:, 0] = 1 + np.finfo(np.float32).eps * np.array([6, 5, 4, 3, 2, 0, 1])
    assert jax.jit(find_nearest_fused)(np.zeros((1, 3), np.float32), targets) == 5


@pytest.mark.parametrize(
    ("search", "platform", "point_count", "expected"),
    [
        (GpuSearch.XLA, "cuda", MIN_KERNEL_POINT_COUNT, False),
        (GpuSearch.MOSAIC, "cuda", MIN_KERNEL_POINT_COUNT, True),
        (GpuSearch.MOSAIC, "cuda", MIN_KERNEL_POINT_COUNT - 1, False),
        (GpuSearch.MOSAIC, "tpu", MIN_KERNEL_POINT_COUNT, False),
    ],
)
def test_kernel_is_used_only_when_selected_on_a_gpu(search, platform, point_count, expected):
    with pin_gpu_search(search):
        program = lower_search(platform, point_count)
    assert ("mosaic_gpu" in program) == expected
    assert "stablehlo.while" not in program


def test_pallas_is_not_imported_for_other_devices():
    program = (
        "import sys, numpy, ustnet_jax; ustnet_jax.chamfer_distance(*numpy.ones((2, 300, 3)));"
        "print('jax.experimental.pallas' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
