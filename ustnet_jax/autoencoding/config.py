"""The settings of an auto-encoder run: the defaults, their variants, and validation."""

from typing import Any

from ml_collections import ConfigDict

from ustnet_jax.config import build_config, check_settings, require_setting
from ustnet_jax.geometry.hierarchy import LEVEL_COUNT

KIND = "autoencoder"
NETWORKS = ("spiralnet", "pointnet", "pointnet_normals", "surface")

DEFAULTS: dict[str, Any] = {
    "kind": KIND,
    "network": "surface",
    "data": "",
    "up": "y",
    "generated": "faces",
    "generated_shapes": 60,
    "template": "",
    "identities": 0,
    "fold": 0,
    "scanned_shapes": 5,
    "seed": 0,
    "steps": 6000,
    "epochs": 250,
    "batch": 8,
    "blend": 0.8,
    "loss": "l1",
    "log_every": 100,
    "checkpoint_every": 2000,
    "latent": 128,
    "spiralnet": {"widths": (16, 32, 32, 64)},
    "pointnet": {
        "tnet_widths": (16, 32),
        "tnet_head": 32,
        "widths": (16, 32, 128),
        "head": (128,),
        "decoder": 128,
        "frozen_fraction": 0.2,
    },
    "surface": {
        "anchors": 384,
        "points": 2048,
        "hidden": 128,
        "varifold_width": 0.1,
        "components": 128,
        "locator_steps": 2000,
    },
    "optimizer": {"learning_rate": 2e-3, "schedule": "cosine", "l2_penalty": 0.0},
}

# A run that does not store `surface.components` has a linear decoder.
FORMER_DEFAULTS: dict[str, Any] = {"surface.components": 0}

VARIANTS: dict[tuple[str, ...], dict[str, Any]] = {
    ("paper",): {
        "steps": 0,
        "batch": 16,
        "blend": 0.0,
        "loss": "standardized",
        "spiralnet.widths": (64, 64, 64, 128),
        "pointnet.tnet_widths": (64, 128, 512),
        "pointnet.tnet_head": 256,
        "pointnet.widths": (64, 128, 64),
        "pointnet.head": (128, 64, 64),
        "pointnet.decoder": 256,
        "pointnet.frozen_fraction": 0.0,
        "optimizer.learning_rate": 1e-3,
        "optimizer.schedule": "paper",
        "optimizer.l2_penalty": 5e-5,
    },
    **{(name,): {"network": name} for name in NETWORKS},
    ("varifold",): {"loss": "varifold"},
}

KEYS_ALLOWING_ZERO = ("seed", "steps", "identities", "fold", "surface.components", "surface.locator_steps")
CHOICES = {
    "kind": (KIND,),
    "network": NETWORKS,
    "up": ("x", "y", "z"),
    "loss": ("l1", "standardized", "varifold"),
    "optimizer.schedule": ("cosine", "paper"),
}


def autoencoder_config(
    variants: str = "", changes: dict[str, Any] | None = None, *, base: dict[str, Any] | None = None
) -> ConfigDict:
    """Build an auto-encoder's config from the defaults, then `base`, then `variants`, then `changes`.

    Args:
        variants: comma-separated names from `VARIANTS`.
        changes: values by dotted key, such as `{"surface.anchors": 128}`.
        base: values by dotted key, which the variants override.

    Raises:
        UserError: if a variant or a key is unknown.
    """
    return build_config(DEFAULTS, changes or {}, VARIANTS, variants, base)


def check_config(config: ConfigDict) -> None:
    """Raise a `UserError` that names the first invalid setting, if there is one."""
    check_settings(config, DEFAULTS, "autoencoder_config", CHOICES, KEYS_ALLOWING_ZERO)
    require_setting(
        config,
        "spiralnet.widths",
        len(config.spiralnet.widths) <= LEVEL_COUNT,
        f"at most {LEVEL_COUNT} widths",
    )
    require_setting(config, "batch", config.batch > 1, "at least 2, for batch normalisation")
    require_setting(config, "blend", config.blend <= 1, "at most 1")
    require_setting(config, "fold", config.fold < max(config.identities, 1), "less than --config.identities")
    require_setting(config, "pointnet.frozen_fraction", config.pointnet.frozen_fraction < 1, "less than 1")
    require_setting(config, "surface.varifold_width", config.surface.varifold_width > 0, "more than 0")
    if config.loss == "varifold":
        require_setting(config, "network", config.network == "surface", "surface, for the varifold loss")
        require_setting(config, "data", bool(config.data), "a directory of meshes, for the varifold loss")
        require_setting(config, "template", bool(config.template), "a mesh file, for the varifold loss")
    else:
        require_setting(
            config, "template", not config.template, "left out, or go with --config.loss=varifold"
        )
