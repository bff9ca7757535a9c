"""A plain Triton nearest-neighbour kernel: tiles of distances, a running minimum, one last reduction."""

import torch
import triton
import triton.language as tl


@triton.autotune(
    [
        triton.Config({"rows": rows, "columns": columns}, num_warps=4)
        for rows, columns in ((32, 32), (64, 32), (32, 128), (128, 16))
    ],
    key=["query_count", "target_count"],
)
@triton.jit
def _search_kernel(  # noqa: ANN202
    queries,  # noqa: ANN001
    targets,  # noqa: ANN001
    output,  # noqa: ANN001
    query_count,  # noqa: ANN001
    target_count: tl.constexpr,
    rows: tl.constexpr,
    columns: tl.constexpr,
):
    cloud_index = tl.program_id(1)
    row = tl.program_id(0) * rows + tl.arange(0, rows)
    query_pointer = queries + (cloud_index * query_count + tl.minimum(row, query_count - 1)) * 3
    x = tl.load(query_pointer)[:, None]
    y = tl.load(query_pointer + 1)[:, None]
    z = tl.load(query_pointer + 2)[:, None]
    min_distance = tl.full((rows, columns), float("inf"), tl.float32)
    index = tl.zeros((rows, columns), tl.int32)
    for start in range(0, target_count, columns):
        column = tl.minimum(start + tl.arange(0, columns), target_count - 1)[None, :]
        target_pointer = targets + (cloud_index * target_count + column) * 3
        dx = x - tl.load(target_pointer)
        dy = y - tl.load(target_pointer + 1)
        dz = z - tl.load(target_pointer + 2)
        distance = dx * dx + dy * dy + dz * dz
        index = tl.where(distance < min_distance, column, index)
        min_distance = tl.minimum(distance, min_distance)
    nearest_index = tl.min(
        tl.where(min_distance == tl.min(min_distance, 1)[:, None], index, target_count - 1), 1
    )
    tl.store(output + cloud_index * query_count + row, nearest_index.to(tl.int64), mask=row < query_count)


def find_nearest(queries: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Return the index in `targets` (B, M, 3) of the point nearest to each of `queries` (B, N, 3)."""
    batch_size, query_count, _ = queries.shape
    output = queries.new_empty((batch_size, query_count), dtype=torch.int64)
    launch = _search_kernel[lambda sizes: (triton.cdiv(query_count, sizes["rows"]), batch_size)]
    launch(queries.contiguous(), targets.contiguous(), output, query_count, targets.shape[1])
    return output
