"""Comparing a peer's losses and gradients with ours, for the same weights and inputs, on the CPU."""

import contextlib
import re
from collections.abc import Generator
from typing import Any
from unittest.mock import patch

import jax
import numpy as np
import torch
from flax.traverse_util import flatten_dict
from jaxtyping import PyTree
from ml_collections import ConfigDict

from benchmarks.inputs import make_random_clouds, make_random_dataset
from benchmarks.jax_workloads import get_autoencoder_arrays
from benchmarks.peers import generators
from benchmarks.peers.autoencoder_training import AutoencoderTrainer
from benchmarks.peers.model import USTNet
from ustnet_jax.autoencoding.task import AutoencoderTask
from ustnet_jax.data.dataset import Dataset
from ustnet_jax.models import spgan
from ustnet_jax.training.task import Task
from ustnet_jax.translation import losses
from ustnet_jax.translation.task import Batch, TranslationTask

# Regular expression substitutions from Flax's parameter names to PyTorch's, applied in order.
# Kernels that map to the same name are concatenated into one matrix.
NameRules = dict[str, str]
TRANSLATOR_NAME_RULES = {
    r"encoder\.pooled": "encoder.point_last",
    r"trunk\.layer_": "trunk.layers_",
    r"\.dense\.kernel": ".linear.blocks",
    r"offsets\.kernel": "offsets.linear.blocks",
    r"patches\.(norm\.\w+)": r"patches.lift.\1",
    r"patches\.lift$": "patches.lift.kernel",
    r"patches\.(kernel|bias)": r"patches.output.\1",
    r"\.weight\.": ".weights_1.",
    r"weight_offset": "weights_0",
    r"weight_norm": "weights_0.norm",
    r"value_(centre|offset)": "values",
    r"value_norm": "values.norm",
    r"style_(sphere|code)": "style_0",
    r"generator\.style\.": "generator.style_1.",
    r"tail_(point|pooled)": "tail_0",
    r"generator\.tail\.": "generator.tail_1.",
    r"generator\.output": "generator.tail_2",
    r"\.dense_": "_",
}
LAYER_NAME_RULES = {
    r"_(\d+)": r".\1",
    r"(?<!norm)\.bias": ".linear.bias",
    r"\.kernel": ".linear.weight",
    r"norm\.scale": "norm.weight",
}
AUTOENCODER_NAME_RULES = {
    r"\.conv_": "_",
    r"^\w+coder\.(code|coarse)": r"\1",
    r"NormalizedDense": "layers",
    r"PooledDense_0": "pooled",
} | LAYER_NAME_RULES
# The kernels that come second in a concatenation.
TRAILING_KERNEL_NAMES = ("style_code", "value_offset", "tail_pooled")


def compute_translator_errors(config: ConfigDict, tuned: bool, search_method: str) -> dict[str, float]:
    """Compare USTNet with its peer on one random batch.

    Args:
        config: A translation config.
        tuned: Whether to use the layers of the peer's tuned form.
        search_method: The peer's nearest-neighbour search.

    Returns:
        The relative error of each loss term, of each "<module> gradient", and of each SP-GAN graph.
    """
    task = TranslationTask(config, make_random_dataset())
    random = np.random.default_rng(0)
    model = _make_random_variables(task, random)
    clouds = make_random_clouds(2 * config.pairs, max(config.model.points, config.target_points))
    clouds *= random.uniform(0.2, 1, (len(clouds), 1, 3))
    batch = Batch(jax.numpy.asarray(clouds), jax.numpy.arange(2).repeat(config.pairs))
    prior = task.network.generator.random_prior(jax.random.key(0))

    peer = USTNet(config, tuned, search_method)
    last_layer_rule = {"point_last": f"point_{len(config.model.encoder_widths) - 1}"}
    name_rules = TRANSLATOR_NAME_RULES | last_layer_rule | LAYER_NAME_RULES
    params = model["network"]["params"] | {"discriminator": model["discriminator"]["params"]}
    _load_parameters(peer, params, name_rules)
    with _share_neighbor_graphs() as graph_errors:
        compute_jax_results = jax.jit(lambda model: _compute_losses_and_gradients(task, model, batch, prior))
        jax_losses, jax_gradients = compute_jax_results(model)
        peer_losses, content = peer(torch.tensor(clouds), torch.tensor(np.asarray(prior)))
    peer_losses["loss"].backward()
    peer.discriminator.zero_grad()
    peer_losses["discriminator"] = peer.compute_discriminator_loss(content)
    peer_losses["discriminator"].backward()

    loss_errors = {name: abs(float(jax_losses[name]) / loss.item() - 1) for name, loss in peer_losses.items()}
    return loss_errors | graph_errors | _compute_gradient_errors(peer, jax_gradients, name_rules)


def compute_autoencoder_errors(config: ConfigDict, dataset: Dataset, tuned: bool) -> dict[str, float]:
    """Compare an auto-encoder with its peer on one batch of the registered `dataset`.

    Returns:
        The relative error of the "loss", and of each "<module> gradient".
    """
    task = AutoencoderTask(config, dataset)
    key = jax.random.key(0)
    model = _make_random_variables(task, np.random.default_rng(0))
    batch = jax.jit(task.sample_batch)(task.data, key, 0)

    def compute_loss(params: PyTree) -> jax.Array:
        variables = model | {"params": params}
        outputs, _ = task.network.apply(variables, batch.inputs, batch.fixed, True, mutable="batch_stats")
        return task.compute_loss(*outputs, batch, key)

    jax_loss, jax_gradients = jax.jit(jax.value_and_grad(compute_loss))(model["params"])

    peer = AutoencoderTrainer(config, get_autoencoder_arrays(task), tuned, "cpu")
    _load_parameters(peer.model, model["params"], AUTOENCODER_NAME_RULES)
    inputs, targets = jax.tree.map(torch.tensor, jax.device_get((batch.inputs, batch.targets)))
    # The surface network's inputs are random, so that peer must use ours.
    if config.network != "surface":
        inputs = peer.model.make_inputs(targets)
    peer_loss = peer.compute_loss(inputs, targets)
    peer_loss.backward()
    errors = _compute_gradient_errors(peer.model, jax_gradients, AUTOENCODER_NAME_RULES)
    return errors | {"loss": abs(float(jax_loss) / peer_loss.item() - 1)}


@contextlib.contextmanager
def _share_neighbor_graphs() -> Generator[dict[str, float]]:
    """Patch the peer's SP-GAN to use our k-nearest-neighbour graphs.

    Rounding orders a few near-ties differently, which alone changes some gradients by 10%.

    Yields:
        A dictionary that receives each graph's relative error in edge lengths against the peer's own.
    """
    build_jax_graph = spgan.build_neighbor_graph
    build_peer_graph = generators.select_nearest_neighbors
    graphs_by_batch_size: dict[int, np.ndarray] = {}  # The first block's batch size is 1.
    errors: dict[str, float] = {}

    def record_graph(features: jax.Array) -> jax.Array:
        graph = build_jax_graph(features)
        jax.debug.callback(lambda graph: graphs_by_batch_size.update({len(graph): np.array(graph)}), graph)
        return graph

    def replay_graph(distances: torch.Tensor) -> torch.Tensor:
        jax.effects_barrier()
        graph = torch.tensor(graphs_by_batch_size[len(distances)]).long()
        jax_lengths = distances.gather(2, graph)
        peer_lengths = distances.gather(2, build_peer_graph(distances))
        errors[f"graph {len(errors)}"] = float((jax_lengths - peer_lengths).abs().max() / peer_lengths.mean())
        return graph

    with (
        patch.object(spgan, "build_neighbor_graph", record_graph),
        patch.object(generators, "select_nearest_neighbors", replay_graph),
    ):
        yield errors


def _make_random_variables(task: Task, random: np.random.Generator) -> PyTree:
    """Randomise every variable, because initial scales of one and biases of zero would mask errors."""

    def sample_leaf(leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        fan_in = leaf.shape[-2] if leaf.ndim > 1 else 1
        return (random.normal(size=leaf.shape) / (2 * fan_in**0.5)).astype(np.float32)

    return jax.tree.map(sample_leaf, jax.eval_shape(task.init, jax.random.key(0)).model)


def _load_parameters(peer: torch.nn.Module, params: PyTree, name_rules: NameRules) -> None:
    weights = _convert_parameters(params, peer, name_rules)
    for name, parameter in peer.named_parameters():
        parameter.data.copy_(weights[name])


def _compute_gradient_errors(
    peer: torch.nn.Module, jax_gradients: PyTree, name_rules: NameRules
) -> dict[str, float]:
    """Return the relative L2 error of the gradient of each of the peer's direct submodules."""
    gradients = _convert_parameters(jax_gradients, peer, name_rules)
    errors = {}
    for module_name, module in peer.named_children():
        parameters = dict(module.named_parameters(module_name))
        jax_gradient = torch.cat([gradients[name].flatten() for name in parameters])
        peer_gradient = torch.cat([parameter.grad.flatten() for parameter in parameters.values()])
        errors[f"{module_name} gradient"] = float(
            (jax_gradient - peer_gradient).norm() / peer_gradient.norm()
        )
    return errors


def _compute_losses_and_gradients(
    task: TranslationTask, model: PyTree, batch: Batch, prior: jax.Array
) -> tuple[dict[str, jax.Array], PyTree]:
    """Return our loss terms and gradients, each with an entry for the discriminator."""
    gradients, (terms, content, _) = jax.grad(task.compute_loss, has_aux=True)(
        model["network"]["params"], model, batch, prior
    )

    def compute_discriminator_loss(params: PyTree) -> jax.Array:
        logits: Any = task.discriminator.apply({"params": params}, content)
        return losses.compute_discriminator_loss(logits, batch.domains, task.label_smoothing)

    terms["discriminator"], gradients["discriminator"] = jax.value_and_grad(compute_discriminator_loss)(
        model["discriminator"]["params"]
    )
    return terms, gradients


def _convert_parameters(
    params: PyTree, peer: torch.nn.Module, name_rules: NameRules
) -> dict[str, torch.Tensor]:
    """Convert our parameters, or their gradients, to the peer's names and shapes.

    Raises:
        ValueError: Only one of the two models has some parameter.
    """
    shapes = {name: parameter.shape for name, parameter in peer.named_parameters()}
    arrays: dict[str, np.ndarray] = {}
    flat_params = flatten_dict(params, sep=".")
    for flax_name in sorted(
        flat_params, key=lambda name: any(part in name for part in TRAILING_KERNEL_NAMES)
    ):
        array = np.asarray(flat_params[flax_name])
        name = flax_name
        for pattern, replacement in name_rules.items():
            name = re.sub(pattern, replacement, name)
        if name in shapes and len(shapes[name]) == 2:
            array = array.reshape(-1, array.shape[-1])  # Merges a spiral kernel's sequence axis.
        if name.endswith("linear.weight"):
            array = array.mT
        if "patches" in name and name not in shapes:  # The usual AtlasNet has a module per patch.
            for patch_index, patch_array in enumerate(array):
                arrays[name.replace("patches", f"patches.{patch_index}")] = patch_array
        elif name in arrays:
            arrays[name] = np.concatenate([arrays[name], array], axis=1)
        else:
            arrays[name] = array
    if unmatched_names := arrays.keys() ^ shapes.keys():
        raise ValueError(f"only one of the two models has {', '.join(sorted(unmatched_names))}")
    return {name: torch.tensor(array).reshape(shapes[name]) for name, array in arrays.items()}
