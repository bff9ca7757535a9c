"""One training step of USTNet: sampling a batch, and updating the network and the discriminator."""

from collections.abc import Iterator
from functools import partial

from benchmarks.inputs import make_random_dataset, make_training_clouds
from benchmarks.workload import Implementation, Machine, Workload
from ustnet_jax.translation.config import translation_config

VARIANTS_BY_MODEL = {
    "compact-bilinear": "",
    "compact-atlasnet": "atlasnet",
    "paper-atlasnet": "paper",
    "compact-spgan": "spgan",
    "paper-spgan": "paper,spgan",
}


def list_implementations(machine: Machine) -> Iterator[Implementation]:
    """Yield ours and both peers for each model. Ours and the tuned peer also run in bfloat16."""
    for model, variants in VARIANTS_BY_MODEL.items():
        case = f"step/{model}"
        bfloat16_variants = f"{variants},bfloat16"
        yield Implementation(case, "ours", partial(_build_jax_workload, variants))
        yield Implementation(case, "ours-bfloat16", partial(_build_jax_workload, bfloat16_variants))
        build_torch_workload = partial(_build_torch_workload, machine)
        yield Implementation(case, "usual", partial(build_torch_workload, variants, tuned=False))
        yield Implementation(case, "tuned", partial(build_torch_workload, variants, tuned=True))
        yield Implementation(
            case, "tuned-bfloat16", partial(build_torch_workload, bfloat16_variants, tuned=True)
        )


def _build_jax_workload(variants: str) -> Workload:
    from benchmarks.jax_workloads import make_training_workload
    from ustnet_jax.translation.task import TranslationTask

    return make_training_workload(TranslationTask(translation_config(variants), make_random_dataset()))


def _build_torch_workload(machine: Machine, variants: str, tuned: bool) -> Workload:
    import torch

    from benchmarks.peers.training import Trainer
    from benchmarks.peers.workload import configure_torch, make_torch_workload

    configure_torch(machine.device, tuned)
    clouds = torch.tensor(make_training_clouds(), device=machine.device)
    trainer = Trainer(translation_config(variants), clouds, tuned, machine.peer_search)
    return make_torch_workload(trainer.step, machine.device, use_cuda_graph=tuned)
