"""Encoding and decoding shapes with untrained weights, from host memory to host memory."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks.inputs import make_random_clouds
from benchmarks.suites.step import VARIANTS_BY_MODEL
from benchmarks.workload import Implementation, Machine, Workload, make_run_function
from ustnet_jax.translation.config import translation_config

MODELS = ("compact-bilinear", "compact-atlasnet", "paper-atlasnet")
SHAPE_COUNTS = (1, 32, 1000)
POINT_COUNT = 2500
PEER_BATCH_SIZE = {"cpu": 8, "cuda": 100}


def list_implementations(machine: Machine) -> Iterator[Implementation]:
    """Yield ours and the eager peer for each model and shape count."""
    for model, shape_count in itertools.product(MODELS, SHAPE_COUNTS):
        case = f"inference/{model}-{shape_count}"
        variants = VARIANTS_BY_MODEL[model]
        yield Implementation(case, "ours", partial(_build_jax_workload, variants, shape_count))
        yield Implementation(case, "usual", partial(_build_torch_workload, variants, shape_count, machine))


def _build_jax_workload(variants: str, shape_count: int) -> Workload:
    import jax

    from benchmarks.jax_workloads import make_jax_workload
    from ustnet_jax.models.ustnet import build_network
    from ustnet_jax.translation.codec import Codec

    network = build_network(translation_config(variants).model)
    key = jax.random.key(0)
    clouds = make_random_clouds(shape_count, POINT_COUNT)
    codec = Codec(network, jax.jit(network.init)(key, clouds[:1], network.generator.random_prior(key)))
    return make_jax_workload(make_run_function(lambda: codec.decode(codec.encode(clouds), POINT_COUNT)))


def _build_torch_workload(variants: str, shape_count: int, machine: Machine) -> Workload:
    import torch

    from benchmarks.peers.model import USTNet, fuse_codes
    from benchmarks.peers.workload import make_torch_workload

    config = translation_config(variants)
    device = torch.device(machine.device)
    model = USTNet(config, tuned=False, search_method=machine.peer_search).to(device).eval()
    view_size = config.model.points
    clouds = torch.from_numpy(make_random_clouds(shape_count, POINT_COUNT))
    prior = model.generator.sample_prior(POINT_COUNT + -POINT_COUNT % config.model.patches, device)

    def reconstruct_batch(batch: Any) -> Any:
        # As ours does, average the codes of several subsets of the training size.
        views = batch.to(device)[:, : POINT_COUNT // view_size * view_size].reshape(-1, view_size, 3)
        content, style = (codes.unflatten(0, (len(batch), -1)).mean(1) for codes in model.encode(views))
        return model.generator(fuse_codes(content, *model.fusion(style)), prior).cpu()

    @torch.inference_mode()
    def reconstruct_all() -> Any:
        batches = clouds.split(PEER_BATCH_SIZE[machine.device])
        return torch.cat([reconstruct_batch(batch) for batch in batches])[0, 0, 0]

    return make_torch_workload(reconstruct_all, machine.device, use_cuda_graph=False)
