"""The bilinear, AtlasNet and SP-GAN generators. They map codes (B, C) and a prior to (B, points, 3)."""

import functools

import torch
from ml_collections import ConfigDict
from torch import Tensor, nn
from torch.nn.functional import instance_norm, leaky_relu, normalize

from benchmarks.peers.layers import (
    BlockLayer,
    ConvLayer,
    Layer,
    LayerFactory,
    ResidualMLP,
    StackedLayer,
    apply_layers,
    build_layers,
    max_pool_points,
)

NEIGHBOR_COUNT = 10
BILINEAR_BASIS_SIZE = 4
TANGENT_SCALE = 0.4
COEFFICIENT_SCALE = 0.1
TEMPLATE_SCALE = 0.2
LOG_STRETCH_SCALE = 0.03


class Generator(nn.Module):
    """The base class of the generators."""

    oversampling = 1  # Generated points in training, per point that an encoder takes.

    def sample_prior(self, point_count: int, device: torch.device) -> Tensor:
        """Return uniform points in the unit square, (point_count, 2)."""
        return torch.rand(point_count, 2, device=device)


class BilinearPatches(Generator):
    """Bilinear patches, whose coefficients an MLP predicts. Both forms have the same layers."""

    oversampling = 4

    def __init__(self, model: ConfigDict, tuned: bool) -> None:
        super().__init__()
        hidden_width = model.patch_widths[-1]
        self.trunk = ResidualMLP(model.content, model.patch_widths)
        self.template = nn.Parameter(torch.randn(model.patches, BILINEAR_BASIS_SIZE, 3))
        self.offsets = BlockLayer(hidden_width, self.template.numel())
        self.stretch = Layer(hidden_width + model.content, 3)

    def forward(self, codes: Tensor, prior: Tensor) -> Tensor:
        hidden = self.trunk(codes).float()
        with torch.autocast(codes.device.type, enabled=False):
            offsets = self.offsets(hidden).unflatten(1, self.template.shape)
            stretch = (LOG_STRETCH_SCALE * self.stretch(torch.cat([hidden, codes], 1))).exp()
            coefficients = (TEMPLATE_SCALE * self.template + COEFFICIENT_SCALE * offsets) * stretch[
                :, None, None
            ]
            u, v = (2 * prior.view(-1, len(self.template), 2) - 1).unbind(2)
            basis = torch.stack(
                [torch.ones_like(u), TANGENT_SCALE * u, TANGENT_SCALE * v, TANGENT_SCALE * u * v], 2
            )
            return torch.einsum("npk,bpkc->bnpc", basis, coefficients).flatten(1, 2)


class Patch(nn.Module):
    """The MLP of one AtlasNet patch, or of all patches if `make_layer` gives stacked layers."""

    def __init__(self, model: ConfigDict, make_layer: LayerFactory) -> None:
        super().__init__()
        self.lift = make_layer(2, model.content, normalized=True)
        self.hidden = build_layers(make_layer, model.content, *model.patch_widths, normalized=True)
        self.output = make_layer(model.patch_widths[-1], 3)

    def forward(self, square: Tensor, codes: Tensor) -> Tensor:
        return self.output(apply_layers(self.hidden, self.lift(square, codes).relu()).relu())


class AtlasNet(Generator):
    """One MLP per patch. The usual form loops over the patches, and the tuned form batches them."""

    def __init__(self, model: ConfigDict, tuned: bool) -> None:
        super().__init__()
        self.patch_count = model.patches
        if tuned:
            self.patches = Patch(model, functools.partial(StackedLayer, model.patches))
        else:
            self.patches = nn.ModuleList(Patch(model, ConvLayer) for _ in range(model.patches))

    def forward(self, codes: Tensor, prior: Tensor) -> Tensor:
        squares = prior.view(1, -1, self.patch_count, 2).movedim(2, 0)
        if isinstance(self.patches, Patch):
            return self.patches(squares, codes).movedim(0, 2).flatten(1, 2)
        patch_points = [patch(square, codes) for patch, square in zip(self.patches, squares, strict=True)]
        return torch.stack(patch_points, 2).flatten(1, 2)


def select_nearest_neighbors(distances: Tensor) -> Tensor:
    """Return the indices (B, N, NEIGHBOR_COUNT) of the smallest `distances` (B, N, N), nearest first."""
    return distances.topk(NEIGHBOR_COUNT, largest=False).indices


class GraphAttention(nn.Module):
    """SP-GAN's attention over each point's nearest neighbours in feature space."""

    def __init__(self, input_width: int, output_width: int, make_layer: LayerFactory) -> None:
        super().__init__()
        self.weights = build_layers(make_layer, input_width, output_width // 2, output_width, normalized=True)
        self.values = make_layer(2 * input_width, output_width, normalized=True)
        self.merge = make_layer(NEIGHBOR_COUNT * output_width, output_width)

    def forward(self, x: Tensor) -> Tensor:
        with torch.no_grad(), torch.autocast(x.device.type, enabled=False):
            distances = torch.cdist(x.float(), x.float())
            distances.diagonal(dim1=1, dim2=2).fill_(torch.inf)
            graph = select_nearest_neighbors(distances)
        neighbors = x.gather(1, graph.flatten(1)[..., None].expand(-1, -1, x.shape[2]))
        offsets = neighbors.unflatten(1, (-1, NEIGHBOR_COUNT)) - x[:, :, None]
        weights = leaky_relu(apply_layers(self.weights, offsets, leaky_relu)).softmax(2)
        values = leaky_relu(self.values(torch.cat([x[:, :, None].expand_as(offsets), offsets], 3)))
        return self.merge((weights * values).flatten(2))


class SPGAN(Generator):
    """SP-GAN: two blocks of graph attention and adaptive instance normalisation, on a sphere."""

    def __init__(self, model: ConfigDict, tuned: bool) -> None:
        super().__init__()
        width = model.spgan_width
        make_layer = Layer if tuned else ConvLayer
        self.style = build_layers(make_layer, 3 + model.content, width, width)
        self.attention = nn.ModuleList(
            [GraphAttention(3, width // 2, make_layer), GraphAttention(width // 2, width, make_layer)]
        )
        self.scale = nn.ModuleList([make_layer(width, width // 2), make_layer(width, width)])
        self.shift = nn.ModuleList([make_layer(width, width // 2), make_layer(width, width)])
        self.pooled = build_layers(Layer, width, width, 4 * width, normalized=True)
        self.tail = build_layers(make_layer, 5 * width, 2 * width, width // 2, 3)

    def forward(self, codes: Tensor, prior: Tensor) -> Tensor:
        def concatenate_features(per_point: Tensor, per_shape: Tensor) -> Tensor:
            return torch.cat(
                [per_point.expand(len(codes), -1, -1), per_shape[:, None].expand(-1, len(prior), -1)], 2
            )

        x = prior[None]  # The batch shares the sphere, so the first block runs once.
        style = leaky_relu(apply_layers(self.style, concatenate_features(x, codes), leaky_relu))
        for attention, scale, shift in zip(self.attention, self.scale, self.shift, strict=True):
            x = instance_norm(leaky_relu(attention(x), 0.2).mT).mT
            x = x * (1 + scale(style)) + shift(style)
        pooled_features = leaky_relu(apply_layers(self.pooled, max_pool_points(x), leaky_relu))
        return apply_layers(self.tail, concatenate_features(x, pooled_features), leaky_relu).tanh()

    def sample_prior(self, point_count: int, device: torch.device) -> Tensor:
        """Return uniform points on the unit sphere, (point_count, 3)."""
        return normalize(torch.randn(point_count, 3, device=device))


GENERATORS = {"bilinear": BilinearPatches, "atlasnet": AtlasNet, "spgan": SPGAN}
