"""The layers of the usual and the tuned form. All take and return features on the last axis."""

import itertools
import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

BATCH_NORM_MOMENTUM = 0.1
BATCH_NORM_EPSILON = 1e-5
BLOCK_SIZE = 64


class Layer(nn.Module):
    """A linear map, then batch normalisation if `normalized`. Subclasses override the two builders."""

    def __init__(self, input_width: int, output_width: int, normalized: bool = False) -> None:
        super().__init__()
        self.linear = self._build_linear(input_width, output_width, bias=not normalized)
        self.norm = self._build_norm(output_width) if normalized else nn.Identity()

    def _build_linear(self, input_width: int, output_width: int, bias: bool) -> nn.Module:
        return nn.Linear(input_width, output_width, bias)

    def _build_norm(self, width: int) -> nn.Module:
        return nn.BatchNorm1d(width)

    def forward(self, x: Tensor, codes: Tensor | None = None) -> Tensor:
        """Map x (B, ..., input_width). `codes` (B, output_width) is added to each point before the norm."""
        x = self.linear(x) if codes is None else self.linear(x) + codes[:, None]
        return self.norm(x.flatten(0, -2)).view_as(x)


LayerFactory = Callable[..., Layer]


class ConvLayer(Layer):
    """A 1x1 convolution. The transposes are views, so the memory layout stays channels-first."""

    def _build_linear(self, input_width: int, output_width: int, bias: bool) -> nn.Module:
        return nn.Conv1d(input_width, output_width, 1, bias=bias)

    def forward(self, x: Tensor, codes: Tensor | None = None) -> Tensor:
        features = self.linear(x.flatten(1, -2).mT)
        if codes is not None:
            features = features + codes[..., None]
        return self.norm(features).mT.unflatten(1, x.shape[1:-1])


class StackedLayer(Layer):
    """One layer per patch, as a batched matrix product on (patches, batch, points, features)."""

    def __init__(
        self, patch_count: int, input_width: int, output_width: int, normalized: bool = False
    ) -> None:
        self.patch_count = patch_count
        super().__init__(input_width, output_width, normalized)

    def _build_linear(self, input_width: int, output_width: int, bias: bool) -> nn.Module:
        return _StackedLinear(self.patch_count, input_width, output_width, bias)

    def _build_norm(self, width: int) -> nn.Module:
        return _StackedBatchNorm(self.patch_count, width)

    def forward(self, x: Tensor, codes: Tensor | None = None) -> Tensor:
        return self.norm(self.linear(x) if codes is None else self.linear(x) + codes[:, None])


class _StackedLinear(nn.Module):
    def __init__(self, patch_count: int, input_width: int, output_width: int, bias: bool) -> None:
        super().__init__()
        weight = torch.empty(patch_count, output_width, input_width).uniform_(-1, 1) / input_width**0.5
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.zeros(patch_count, 1, 1, output_width)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        x = torch.bmm(x.flatten(1, 2), self.weight.mT).unflatten(1, x.shape[1:3])
        return x if self.bias is None else x + self.bias


class _StackedBatchNorm(nn.Module):
    """Batch normalisation per patch. `BatchNorm1d` would need two transposes of the patch axis."""

    def __init__(self, patch_count: int, width: int) -> None:
        super().__init__()
        shape = (patch_count, 1, 1, width)
        self.weight = nn.Parameter(torch.ones(shape))
        self.bias = nn.Parameter(torch.zeros(shape))
        self.running_mean = nn.Buffer(torch.zeros(shape))
        self.running_variance = nn.Buffer(torch.ones(shape))

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            variance, mean = torch.var_mean(x.float(), (1, 2), correction=0, keepdim=True)
            self.running_mean.lerp_(mean.detach(), BATCH_NORM_MOMENTUM)
            self.running_variance.lerp_(variance.detach(), BATCH_NORM_MOMENTUM)
        else:
            variance = self.running_variance
            mean = self.running_mean
        gain = self.weight * torch.rsqrt(variance + BATCH_NORM_EPSILON)
        return ((x - mean) * gain + self.bias).to(x.dtype)


class BlockLayer(Layer):
    """A layer without a bias. As in ours, its weight is stored in blocks, which Muon orthogonalises alone."""

    def _build_linear(self, input_width: int, output_width: int, bias: bool) -> nn.Module:
        return _BlockLinear(input_width, output_width)


class _BlockLinear(nn.Module):
    def __init__(self, input_width: int, output_width: int) -> None:
        super().__init__()
        short_side, self.long_side = sorted((input_width, output_width))
        self.is_expanding = input_width < output_width
        block_size = min(BLOCK_SIZE, self.long_side)
        shape = (math.ceil(self.long_side / block_size), block_size, short_side)
        self.blocks = nn.Parameter(torch.empty(shape).uniform_(-1, 1) / input_width**0.5)

    def forward(self, x: Tensor) -> Tensor:
        matrix = self.blocks.flatten(0, 1)[: self.long_side]
        return linear(x, matrix if self.is_expanding else matrix.T)


class ResidualMLP(nn.Module):
    """Normalised block layers with ReLUs. A layer that keeps the width has a skip connection."""

    def __init__(self, input_width: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.layers = build_layers(BlockLayer, input_width, *widths, normalized=True)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            update = layer(x).relu()
            x = x + update if update.shape == x.shape else update
        return x


def build_layers(make_layer: LayerFactory, *widths: int, normalized: bool = False) -> nn.ModuleList:
    """Return one layer for each consecutive pair of `widths`."""
    return nn.ModuleList(make_layer(*pair, normalized) for pair in itertools.pairwise(widths))


def apply_layers(
    layers: nn.ModuleList, x: Tensor, activation: Callable[[Tensor], Tensor] = torch.relu
) -> Tensor:
    """Apply `layers` in order, with `activation` between them but not after the last."""
    for depth, layer in enumerate(layers):
        x = layer(activation(x) if depth else x)
    return x


def max_pool_points(x: Tensor) -> Tensor:
    """Reduce (B, points, features) to (B, features), along the memory layout that `x` has.

    A gradient in the other layout makes the preceding layer three times slower.
    """
    return x.mT.max(2).values if x.stride(1) == 1 else x.max(1).values
