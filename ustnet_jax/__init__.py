"""Shape translation and mesh auto-encoders. Names load on first use, so that `--help` needs no JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ustnet_jax.api import evaluate as evaluate
    from ustnet_jax.api import export as export
    from ustnet_jax.api import load as load
    from ustnet_jax.api import train as train
    from ustnet_jax.autoencoding.config import autoencoder_config as autoencoder_config
    from ustnet_jax.autoencoding.robustness import robustness as robustness
    from ustnet_jax.config import load_extension as load_extension
    from ustnet_jax.editing.attaching import Attacher as Attacher
    from ustnet_jax.editing.attaching import attach as attach
    from ustnet_jax.editing.corrections_file import read_corrections as read_corrections
    from ustnet_jax.editing.edit import Corrections as Corrections
    from ustnet_jax.editing.edit import Edit as Edit
    from ustnet_jax.editing.edit import Mark as Mark
    from ustnet_jax.editing.edit import RefusedEditError as RefusedEditError
    from ustnet_jax.errors import UnfamiliarShapeWarning as UnfamiliarShapeWarning
    from ustnet_jax.errors import UserError as UserError
    from ustnet_jax.formats import read_shape as read_shape
    from ustnet_jax.formats import write_shape as write_shape
    from ustnet_jax.geometry.shape import Shape as Shape
    from ustnet_jax.models.registry import Generator as Generator
    from ustnet_jax.models.registry import register_encoder as register_encoder
    from ustnet_jax.models.registry import register_generator as register_generator
    from ustnet_jax.models.registry import register_loss as register_loss
    from ustnet_jax.ops.chamfer import chamfer_distance as chamfer_distance
    from ustnet_jax.ops.varifold import varifold_distance as varifold_distance
    from ustnet_jax.registration.result import FitRefusedError as FitRefusedError
    from ustnet_jax.translation.config import translation_config as translation_config
    from ustnet_jax.translation.losses import Outputs as Outputs

_MODULE_BY_NAME = {
    "Attacher": "editing.attaching",
    "FitRefusedError": "registration.result",
    "Generator": "models.registry",
    "Outputs": "translation.losses",
    "Corrections": "editing.edit",
    "Edit": "editing.edit",
    "Mark": "editing.edit",
    "RefusedEditError": "editing.edit",
    "Shape": "geometry.shape",
    "UnfamiliarShapeWarning": "errors",
    "UserError": "errors",
    "attach": "editing.attaching",
    "autoencoder_config": "autoencoding.config",
    "chamfer_distance": "ops.chamfer",
    "evaluate": "api",
    "export": "api",
    "load": "api",
    "load_extension": "config",
    "read_corrections": "editing.corrections_file",
    "read_shape": "formats",
    "register_encoder": "models.registry",
    "register_generator": "models.registry",
    "register_loss": "models.registry",
    "robustness": "autoencoding.robustness",
    "train": "api",
    "translation_config": "translation.config",
    "varifold_distance": "ops.varifold",
    "write_shape": "formats",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
