"""The benchmark suites. Each lists implementations by case, ours first, and imports JAX or PyTorch lazily."""

from benchmarks.suites import (
    agreement,
    autoencoders,
    chamfer,
    distances,
    inference,
    prepare,
    startup,
    step,
    varifold,
)

SUITES = (
    chamfer.list_implementations,
    chamfer.list_kernel_implementations,
    agreement.list_implementations,
    step.list_implementations,
    autoencoders.list_implementations,
    varifold.list_implementations,
    inference.list_implementations,
    prepare.list_implementations,
    distances.list_implementations,
    startup.list_implementations,
)
