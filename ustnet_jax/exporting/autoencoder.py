"""An auto-encoder's exportable functions, in the training data's position and units."""

import functools
from typing import Any

from jaxtyping import Array

from ustnet_jax.autoencoding.model import Autoencoder
from ustnet_jax.exporting.file import ExportableFunction
from ustnet_jax.models.autoencoders.surface import INFERENCE_POINT_COUNT


def build_autoencoder_functions(model: Autoencoder) -> dict[str, ExportableFunction]:
    """Return "reconstruct", which is the default, "encode" and "decode"."""

    def apply_unbatched(method: str, *arrays: Array) -> Any:
        return model.network.apply(model.variables, *(array[None] for array in arrays), method=method)[0]

    input_shapes: list[tuple[int, ...]] = [model.space.mean.shape]
    if model.config.network == "surface":  # It takes a `Quadrature`'s points, weights and slack.
        input_shapes = [(INFERENCE_POINT_COUNT, 3), (INFERENCE_POINT_COUNT,), (INFERENCE_POINT_COUNT,)]
    return {
        "reconstruct": ExportableFunction(functools.partial(apply_unbatched, "__call__"), input_shapes),
        "encode": ExportableFunction(functools.partial(apply_unbatched, "encode"), input_shapes),
        "decode": ExportableFunction(functools.partial(apply_unbatched, "decode"), [(model.config.latent,)]),
    }
