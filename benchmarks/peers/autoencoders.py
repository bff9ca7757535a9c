"""The mesh auto-encoders. `make_inputs` maps vertices to a network's inputs, and `forward` maps back."""

import itertools
from typing import Any

import torch
from ml_collections import ConfigDict
from torch import Tensor, nn
from torch.nn.functional import elu, gelu, leaky_relu, normalize, pad

from benchmarks.peers.layers import ConvLayer, Layer, build_layers, max_pool_points

# The non-trainable tensors, under the same keys as in our network.
Constants = dict[str, Any]
# Points (B, N, 3), their area weights (B, N), and their mean squared distances to face corners (B, N).
SurfaceSamples = tuple[Tensor, Tensor, Tensor]

# One uniform number per shape selects a noisy scan, the template's triangulation, or a random triangulation.
SCAN_THRESHOLD = 0.2
REMESHING_THRESHOLD = 0.4
MAX_POSITION_NOISE = 0.004
MAX_WEIGHT_NOISE = 0.4
MOMENT_PRIOR_WEIGHT = 1e-3
MOMENT_FEATURE_NORM = 8


class Autoencoder(nn.Module):
    """The base class. `forward` returns vertices (B, V, 3)."""

    def __init__(self, constants: Constants) -> None:
        super().__init__()
        self.constants = constants

    def make_inputs(self, vertices: Tensor) -> Any:
        """Return the network's inputs for `vertices` (B, V, 3)."""
        return vertices


class SpiralNet(Autoencoder):
    """SpiralNet++. The tuned form convolves only at the vertices that pooling keeps."""

    def __init__(self, config: ConfigDict, constants: Constants, tuned: bool) -> None:
        super().__init__(constants)
        widths = (3, *config.spiralnet.widths)
        self.tuned = tuned
        self.levels = [constants[f"level{depth}"] for depth in range(len(widths) - 1)]
        spiral_length = self.levels[0]["spirals"].shape[1]
        coarse_size = len(self.levels[-1]["kept"]) * widths[-1]
        width_pairs = list(itertools.pairwise(widths))
        self.encoder = nn.ModuleList(
            Layer(spiral_length * fine_width, coarse_width) for fine_width, coarse_width in width_pairs
        )
        self.decoder = nn.ModuleList(
            Layer(spiral_length * coarse_width, fine_width) for fine_width, coarse_width in width_pairs
        )
        self.code = Layer(coarse_size, config.latent)
        self.coarse = Layer(config.latent, coarse_size)

    def forward(self, vertices: Tensor) -> Tensor:
        x = (vertices - self.constants["mean"]) / self.constants["deviation"]
        for layer, level in zip(self.encoder, self.levels, strict=True):
            if self.tuned:
                x = elu(_convolve_spirals(layer, x, level["spirals"][level["kept"]]))
            else:
                x = _gather_vertices(elu(_convolve_spirals(layer, x, level["spirals"])), level["kept"])
        x = self.coarse(self.code(x.flatten(1))).view_as(x)
        for depth, level in reversed(list(enumerate(self.levels))):
            x = (_gather_vertices(x, level["corners"]) * level["weights"][..., None]).sum(2)
            x = _convolve_spirals(self.decoder[depth], x, level["spirals"])
            if depth:
                x = elu(x)
        return self.constants["mean"] + self.constants["deviation"] * x


def _convolve_spirals(layer: nn.Module, x: Tensor, spirals: Tensor) -> Tensor:
    """Apply `layer` to the concatenated features along each spiral. Index V selects zero padding."""
    return layer(_gather_vertices(pad(x, (0, 0, 0, 1)), spirals).flatten(2))


def _gather_vertices(x: Tensor, indices: Tensor) -> Tensor:
    return x.index_select(1, indices.flatten()).unflatten(1, indices.shape)


class PointNetTrunk(nn.Module):
    """Per-point layers, max pooling, and then per-shape layers."""

    def __init__(self, widths: tuple[int, ...], head_widths: tuple[int, ...], tuned: bool) -> None:
        super().__init__()
        *point_layers, self.pooled = build_layers(Layer if tuned else ConvLayer, *widths, normalized=True)
        head_layers = build_layers(Layer, widths[-1], *head_widths, normalized=True)
        self.layers = nn.ModuleList([*point_layers, *head_layers])
        self.pooling_depth = len(point_layers)

    def forward(self, x: Tensor) -> Tensor:
        for depth, layer in enumerate(self.layers):
            if depth == self.pooling_depth:
                x = max_pool_points(self.pooled(x)).relu()
            x = layer(x).relu()
        return x


class PointNet(Autoencoder):
    """PointNet with an input transform, and a dense decoder."""

    def __init__(self, config: ConfigDict, constants: Constants, tuned: bool) -> None:
        super().__init__(constants)
        sizes = config.pointnet
        self.uses_normals = config.network == "pointnet_normals"
        channel_count = 6 if self.uses_normals else 3
        self.tnet = PointNetTrunk((channel_count, *sizes.tnet_widths), (sizes.tnet_head,), tuned)
        self.transform = Layer(sizes.tnet_head, channel_count**2)
        self.trunk = PointNetTrunk((channel_count, *sizes.widths), sizes.head, tuned)
        self.code = Layer(sizes.head[-1], config.latent)
        self.hidden = Layer(config.latent, sizes.decoder)
        self.vertices = Layer(sizes.decoder, constants["mean"].numel())

    def make_inputs(self, vertices: Tensor) -> Tensor:
        """Append area-weighted vertex normals to `vertices` (B, V, 3), if the network uses them."""
        if not self.uses_normals:
            return vertices
        face_normals = _compute_cross_products(_gather_vertices(vertices, self.constants["faces"]))
        vertex_normals = torch.zeros_like(vertices)
        for corner_indices in self.constants["faces"].T:
            vertex_normals.index_add_(1, corner_indices, face_normals)
        return torch.cat([vertices, normalize(vertex_normals, dim=2)], 2)

    def forward(self, x: Tensor) -> Tensor:
        x = x + x @ self.transform(self.tnet(x)).unflatten(1, (x.shape[2], -1))
        offsets = self.vertices(leaky_relu(self.hidden(self.code(self.trunk(x)))))
        return self.constants["mean"] + self.constants["deviation"] * offsets.unflatten(1, (-1, 3))


def _compute_cross_products(triangles: Tensor) -> Tensor:
    """Return the normals of `triangles` (..., 3, 3), with lengths of twice their areas."""
    corner_a, corner_b, corner_c = triangles.unbind(-2)
    return torch.linalg.cross(corner_b - corner_a, corner_c - corner_a)


class Surface(Autoencoder):
    """An MLP on the surface's local moments around fixed anchors, with a linear decoder."""

    def __init__(self, config: ConfigDict, constants: Constants, tuned: bool) -> None:
        super().__init__(constants)
        fine_width = constants["moment_mean"].numel()
        hidden_width = config.surface.hidden
        self.point_count = config.surface.points
        self.first = Layer(fine_width, hidden_width)
        self.second = Layer(hidden_width, hidden_width)
        self.code = Layer(fine_width + hidden_width, config.latent)

    def make_inputs(self, vertices: Tensor) -> SurfaceSamples:
        """Sample a random triangulation of each shape by stratified sampling, and add noise to some."""
        batch_size = len(vertices)
        device = vertices.device
        mode_noise, jitter = torch.rand(2, batch_size, 1, device=device)
        random_indices = torch.randint(len(self.constants["face_cdfs"]), (batch_size, 1), device=device)
        triangulation_indices = random_indices * (mode_noise >= REMESHING_THRESHOLD)
        face_cdfs = self.constants["face_cdfs"][triangulation_indices[:, 0]]
        quantiles = (torch.arange(self.point_count, device=device) + 0.01 + 0.98 * jitter) / self.point_count
        face_indices = torch.searchsorted(face_cdfs, quantiles)
        faces = self.constants["triangulations"][triangulation_indices, face_indices]
        corners = vertices[torch.arange(batch_size, device=device)[:, None, None], faces]

        low, high = torch.rand(2, batch_size, self.point_count, device=device).aminmax(dim=0)
        barycentrics = torch.stack([low, high - low, 1 - high], 2)[..., None]
        points = (barycentrics * corners).sum(2)
        corner_variances = (barycentrics * (corners - points[:, :, None]).square()).sum((2, 3))
        face_probabilities = pad(face_cdfs, (1, 0)).diff().gather(1, face_indices)
        weights = _compute_cross_products(corners).norm(dim=2) / face_probabilities

        is_scan = mode_noise < SCAN_THRESHOLD
        noise_levels = mode_noise / SCAN_THRESHOLD * is_scan
        noise = (2 * torch.rand(batch_size, self.point_count, 4, device=device) - 1) * noise_levels[..., None]
        return (
            points + MAX_POSITION_NOISE * noise[..., :3],
            weights * (1 + MAX_WEIGHT_NOISE * noise[..., 3]),
            corner_variances * ~is_scan,
        )

    def forward(self, inputs: SurfaceSamples) -> Tensor:
        moments = self._compute_moments(*inputs)
        x = ((moments - self.constants["moment_mean"]) * self.constants["moment_gain"]).flatten(1)
        x = x * MOMENT_FEATURE_NORM / x.shape[1] ** 0.5
        hidden = gelu(self.second(gelu(self.first(x), approximate="tanh")), approximate="tanh")
        codes = self.code(torch.cat([x, hidden], 1))
        basis = self.constants["basis"]
        return self.constants["mean"] + torch.tensordot(codes[:, : len(basis)], basis, 1)

    def _compute_moments(self, points: Tensor, weights: Tensor, corner_variances: Tensor) -> Tensor:
        """Return the Gaussian-weighted mass, mean and covariance around each anchor, (B, anchors, 11)."""
        anchors = self.constants["anchors"]
        widths = self.constants["widths"][:, None]
        squared_norms = anchors.square().sum(1)[:, None] + points.square().sum(2)[:, None]
        squared_distances = squared_norms.baddbmm(anchors.expand(len(points), -1, -1), points.mT, alpha=-2)
        terms = torch.cat(
            [pad(points, (1, 0), value=1), _compute_quadratic_terms(points), corner_variances[..., None]], 2
        )
        sums = (squared_distances * (-1 / widths**2)).exp() @ (terms * weights[..., None])
        sums = sums / sums[..., :1].mean(1, keepdim=True)
        prior = MOMENT_PRIOR_WEIGHT * pad(torch.cat([anchors, _compute_quadratic_terms(anchors)], 1), (0, 1))
        means = (sums[..., 1:] + prior) / (sums[..., :1] + MOMENT_PRIOR_WEIGHT)
        covariances = (means[..., 3:] - pad(_compute_quadratic_terms(means[..., :3]), (0, 1))) / widths**2
        return torch.cat([sums[..., :1], (means[..., :3] - anchors) / widths, covariances], 2)


def _compute_quadratic_terms(points: Tensor) -> Tensor:
    x, y, z = points.unbind(-1)
    return torch.stack([x * x, x * y, x * z, y * y, y * z, z * z], -1)


NETWORKS = {"spiralnet": SpiralNet, "pointnet": PointNet, "pointnet_normals": PointNet, "surface": Surface}
