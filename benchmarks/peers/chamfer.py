"""The Chamfer distance: a nearest-neighbour search without gradients, then a differentiable gather.

`search_method` is "kdtree", "cdist", "broadcast" or "triton".
"""

import numpy as np
import torch
from torch import Tensor

from benchmarks.kd_tree import find_nearest_pooled

MAX_MATRIX_ENTRIES = 1 << 28


def compute_chamfer_distance(x: Tensor, y: Tensor, search_method: str, squared: bool) -> Tensor:
    """Return the sum of the two mean distances between x (B, N, 3) and y (B, M, 3), as (B,)."""
    x_to_y, y_to_x = compute_two_way_distances(x, y, search_method, squared)
    return x_to_y.mean(1) + y_to_x.mean(1)


def compute_two_way_distances(
    x: Tensor, y: Tensor, search_method: str, squared: bool = False, query_count: int | None = None
) -> tuple[Tensor, Tensor]:
    """Return the distances from x (B, N, 3) to y (B, M, 3), and from y to x.

    Only the first `query_count` points of each cloud are queries, or all of them if it is None.
    """
    fits_memory = len(x) * x.shape[1] * y.shape[1] <= MAX_MATRIX_ENTRIES
    if search_method == "cdist" and query_count is None and fits_memory:
        x_indices, y_indices = _search_shared_matrix(x.detach(), y.detach())
        return _gather_distances(x, y, x_indices, squared), _gather_distances(y, x, y_indices, squared)
    return (
        compute_nearest_distances(x[:, :query_count], y, search_method, squared),
        compute_nearest_distances(y[:, :query_count], x, search_method, squared),
    )


def compute_nearest_distances(
    queries: Tensor, targets: Tensor, search_method: str, squared: bool = False
) -> Tensor:
    """Return the distances (B, N) from `queries` (B, N, 3) to the nearest of `targets` (B, M, 3)."""
    if search_method == "broadcast":
        indices = _search_by_broadcasting(queries.detach(), targets.detach())
    else:
        indices = _search_as_custom_op(queries.detach(), targets.detach(), search_method)
    return _gather_distances(queries, targets, indices, squared)


def compute_squared_distances(x: Tensor, y: Tensor) -> Tensor:
    """Return (B, N, M) for x (B, N, 3) and y (B, M, 3), in a form that `torch.compile` can fuse."""
    dx, dy, dz = (x[:, :, None, axis] - y[:, None, :, axis] for axis in range(3))
    return dx * dx + dy * dy + dz * dz


def _gather_distances(queries: Tensor, targets: Tensor, indices: Tensor, squared: bool) -> Tensor:
    offsets = queries - targets.gather(1, indices[..., None].expand(-1, -1, 3))
    return offsets.square().sum(2) if squared else offsets.norm(dim=2)


def _search_by_broadcasting(queries: Tensor, targets: Tensor) -> Tensor:
    return compute_squared_distances(queries, targets).argmin(2)


# The other searches are custom operators, so that they cause no graph break in `torch.compile`.
@torch.library.custom_op("benchmarks::search", mutates_args=())
def _search_as_custom_op(queries: Tensor, targets: Tensor, search_method: str) -> Tensor:
    if search_method == "triton":
        from benchmarks.peers.triton_search import find_nearest

        return find_nearest(queries, targets)
    if search_method == "kdtree":
        results = find_nearest_pooled(queries.numpy(force=True), targets.numpy(force=True))
        return torch.from_numpy(np.stack([indices for _, indices in results])).to(queries.device)
    chunks = queries.split(MAX_MATRIX_ENTRIES // (len(targets) * targets.shape[1]), 1)
    return torch.cat([torch.cdist(chunk, targets).min(2).indices for chunk in chunks], 1)


@torch.library.custom_op("benchmarks::search_shared_matrix", mutates_args=())
def _search_shared_matrix(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Search in both directions with one distance matrix."""
    distances = torch.cdist(x, y)
    return distances.min(2).indices, distances.min(1).indices


def _allocate_indices(queries: Tensor) -> Tensor:
    return queries.new_empty(queries.shape[:2], dtype=torch.int64)


_search_as_custom_op.register_fake(lambda queries, targets, search_method: _allocate_indices(queries))
_search_shared_matrix.register_fake(lambda x, y: (_allocate_indices(x), _allocate_indices(y)))
