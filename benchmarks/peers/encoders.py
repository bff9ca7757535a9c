"""The PointNet and basis point encoders."""

import torch
from torch import Tensor, nn

from benchmarks.peers.chamfer import compute_nearest_distances
from benchmarks.peers.layers import (
    BlockLayer,
    ConvLayer,
    Layer,
    ResidualMLP,
    apply_layers,
    build_layers,
    max_pool_points,
)

GRID_RESOLUTION = 10
BOX_MARGIN = 0.04
DISTANCE_SCALE = 0.15
BOX_FEATURE_GAIN = 4.0
BASIS_FEATURE_COUNT = GRID_RESOLUTION**3 + 6


class PointNetEncoder(nn.Module):
    """Maps clouds (B, points, 3) to codes (B, code_width)."""

    def __init__(self, widths: tuple[int, ...], code_width: int, tuned: bool) -> None:
        super().__init__()
        self.point = build_layers(Layer if tuned else ConvLayer, 3, *widths, normalized=True)
        self.head = build_layers(Layer, widths[-1], widths[-1], code_width, normalized=True)

    def forward(self, clouds: Tensor) -> Tensor:
        return apply_layers(self.head, max_pool_points(apply_layers(self.point, clouds))).float()


class BasisPointEncoder(nn.Module):
    """Maps the output of `compute_basis_features` to codes (B, code_width)."""

    def __init__(self, widths: tuple[int, ...], code_width: int) -> None:
        super().__init__()
        self.trunk = ResidualMLP(BASIS_FEATURE_COUNT, widths)
        self.head = BlockLayer(widths[-1], code_width, normalized=True)

    def forward(self, features: Tensor) -> Tensor:
        return self.head(self.trunk(features)).float()


def compute_basis_features(clouds: Tensor, search_method: str) -> Tensor:
    """Describe clouds (B, points, 3) by their boxes and their distances from a grid in each box.

    Returns:
        The features, (B, BASIS_FEATURE_COUNT).
    """
    low = clouds.amin(1)
    high = clouds.amax(1)
    centers = (low + high) / 2
    half_sizes = (high - low) / 2 + BOX_MARGIN
    coordinates = (2 * torch.arange(GRID_RESOLUTION, device=clouds.device) + 1) / GRID_RESOLUTION - 1
    unit_grid = torch.stack(torch.meshgrid(coordinates, coordinates, coordinates, indexing="ij"), 3).view(
        -1, 3
    )
    grids = centers[:, None] + half_sizes[:, None] * unit_grid
    with torch.autocast(clouds.device.type, enabled=False):
        distances = compute_nearest_distances(grids, clouds, search_method)
    boxes = torch.cat([half_sizes, centers], 1)
    return torch.cat([(-distances / DISTANCE_SCALE).exp(), BOX_FEATURE_GAIN * boxes], 1)
