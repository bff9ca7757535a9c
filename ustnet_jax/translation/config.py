"""The settings of a translation run: the defaults, their variants, and what is allowed."""

from typing import Any

from ml_collections import ConfigDict

from ustnet_jax.config import (
    AUTO,
    build_config,
    check_settings,
    flatten_config,
    get_unset_names,
    require_setting,
    unflatten_config,
)
from ustnet_jax.errors import UserError
from ustnet_jax.geometry.hierarchy import LEVEL_COUNT
from ustnet_jax.models.registry import ENCODERS, GENERATORS
from ustnet_jax.translation import losses

DEFAULTS: dict[str, Any] = {
    "data": "",
    "up": "y",
    "part": "",
    "generated": "chairs",
    "generated_shapes": 500,
    "seed": 0,
    "steps": 3600,
    "epochs": 180,
    "pairs": 16,
    "target_points": 2048,
    "query_points": 256,
    "recipe": AUTO,
    "mirror": AUTO,
    "stretch": 0.0,
    "warp": 0.2,
    "refinement_steps": 24,
    "style_emphasis": 0.09,
    "editor_steps": 1200,
    "log_every": 100,
    "checkpoint_every": 1000,
    "model": {
        "points": 512,
        "encoder": "basis_points",
        "encoder_widths": (256, 256),
        "content": 128,
        "style": 64,
        "discriminator_widths": (64, 32),
        "discriminator_input": "content",
        "generator": "bilinear",
        "patches": 128,
        "patch_widths": (256, 256, 256, 256),
        "spgan_width": 32,
        "precision": "float32",
    },
    "loss": {
        "reconstruction": 5.0,
        "latent_consistency": 0.04,
        "style_consistency": 0.06,
        "confusion": 0.22,
        "fusion_kl": 0.1,
        "content_kl": 0.0,
        "decorrelation": 0.0,
        "style_domain": 0.1,
        "strays": 3.0,
        "retention": 0.5,
        "density": 8.0,
    },
    "optimizer": {
        "name": "muon",
        "learning_rate": 0.015,
        "schedule": "linear",
        "beta1": 0.9,
        "discriminator_speed": 0.35,
        "l2_penalty": 0.0,
        "clip_norm": 0.0,
        "label_smoothing": 0.02,
    },
    "classifier": {"steps": 1500, "points": 512, "widths": (32, 64, 128)},
}

# The defaults of the paper's networks, PointNet and AtlasNet, at a compact size. They also suit any other
# network that runs a layer on each point, so they replace DEFAULTS unless both default networks are in use.
ATLASNET_DEFAULTS: dict[str, Any] = {
    "steps": 1800,
    "pairs": 8,
    "target_points": 1024,
    "query_points": 0,
    "warp": 0.4,
    "refinement_steps": 0,
    "style_emphasis": 0.0,
    "model.encoder": "pointnet",
    "model.encoder_widths": (32, 64, 256),
    "model.generator": "atlasnet",
    "model.patches": 16,
    "model.patch_widths": (64, 64),
    "loss.latent_consistency": 0.15,
    "loss.style_consistency": 0.0,
    "loss.confusion": 0.5,
    "loss.strays": 1.5,
    "loss.density": 0.0,
    "loss.retention": 0.7,
    "optimizer.learning_rate": 0.02,
    "optimizer.discriminator_speed": 1.0,
}
# The variants whose values were selected for ATLASNET_DEFAULTS.
ATLASNET_VARIANTS = {"whole_shape", "adam", "paper"}

ADAM = {
    "optimizer.name": "adam",
    "optimizer.learning_rate": 4e-3,
    "optimizer.schedule": "cosine",
    "steps": 6000,
    "warp": 0.0,
    "loss.latent_consistency": 0.1,
}
# Domains that differ everywhere leak into the content unless the discriminator is quick and strict.
WHOLE_SHAPE = {
    "warp": 0.0,  # Their proportions may be the trait.
    "optimizer.schedule": "cosine",
    "loss.latent_consistency": 0.1,
    "model.discriminator_input": "standardized",
    "optimizer.discriminator_speed": 2.0,
    "optimizer.learning_rate": 0.01,
    "optimizer.beta1": 0.5,
    "loss.retention": 0.0,
    "loss.confusion": 0.3,
    "loss.decorrelation": 0.3,
    "loss.style_domain": 0.3,
}
# A variant that brings its own recipe is not to be given another.
GIVEN = {"recipe": "given"}

# The value for a stored run whose config.json lacks the setting, where that is not today's default.
# An entry that is not in DEFAULTS is a removed setting, which stored runs may still have.
FORMER_DEFAULTS: dict[str, Any] = {
    "optimizer.name": "adam",
    "warp": 0.0,
    "recipe": "given",
    "query_points": 0,
    "model.encoder": "pointnet",
    "loss.density": 0.0,
    "loss.style_consistency": 0.0,
    "refinement_steps": 0,
    "style_emphasis": 0.0,
    "cutter_steps": 2000,
}

# Each applies when all of its names are asked for, in this order.
VARIANTS: dict[tuple[str, ...], dict[str, Any]] = {
    ("whole_shape",): WHOLE_SHAPE | GIVEN,
    ("adam",): ADAM | GIVEN,
    ("whole_shape", "adam"): {"optimizer.learning_rate": 3e-3},
    (): {},  # An experiment's own `base` comes here.
    # At the full rate, the discriminator's units all die before so long a run is over.
    ("long",): {"steps": 6000, "pairs": 32, "model.content": 192, "optimizer.discriminator_speed": 0.2},
    ("atlasnet",): {"model.generator": "atlasnet"},
    ("atlasnet", "long"): {"steps": 5000, "pairs": 16},
    # Its reconstruction and retention are means over coordinates, and so far smaller than a cloud's.
    ("spiral",): {
        **ADAM,
        **GIVEN,
        "model.generator": "spiral",
        "model.encoder_widths": (12, 16),
        "model.content": 64,
        "model.discriminator_input": "standardized",
        "mirror": "",
        "stretch": 0.0,
        "loss.reconstruction": 300.0,
        "loss.retention": 3000.0,
        "loss.strays": 0.0,
        "loss.latent_consistency": 0.0,
        "loss.confusion": 0.03,
        "loss.fusion_kl": 0.03,
        "loss.decorrelation": 0.3,
        "loss.style_domain": 0.3,
        "optimizer.learning_rate": 5e-3,
        "optimizer.beta1": 0.9,
        "optimizer.discriminator_speed": 2.0,
    },
    ("paper",): {
        **ADAM,
        **GIVEN,
        "model.discriminator_input": "content",
        "loss.confusion": 1.0,
        "loss.decorrelation": 0.0,
        "optimizer.discriminator_speed": 1.0,
        "generated_shapes": 1400,
        "steps": 0,
        "target_points": 2500,
        "stretch": 0.0,
        "model.points": 2500,
        "model.encoder_widths": (64, 128, 1024),
        "model.content": 1024,
        "model.style": 512,
        "model.discriminator_widths": (512, 128),
        "model.patches": 25,
        "model.patch_widths": (512, 512, 512),
        "model.spgan_width": 128,
        "loss.fusion_kl": 0.03,
        "loss.style_domain": 0.0,
        "loss.strays": 0.0,
        "loss.retention": 0.0,
        "optimizer.learning_rate": 1e-3,
        "optimizer.schedule": "paper",
        "optimizer.beta1": 0.5,
        "optimizer.l2_penalty": 1e-4,
        "optimizer.clip_norm": 10.0,
    },
    ("spgan",): {"model.generator": "spgan", "optimizer.learning_rate": 0.01},
    ("adam", "spgan"): {"steps": 4000, "optimizer.learning_rate": 1.5e-3},
    ("paper", "spgan"): {"steps": 0, "optimizer.learning_rate": 1e-4},
    ("paper", "spiral"): {
        "model.encoder_widths": (64, 64, 64, 128),
        "loss.latent_consistency": 0.1,
        "loss.style_domain": 0.3,
        "loss.retention": 3000.0,
    },
    ("no_fusion_kl",): {"loss.fusion_kl": 0.0},
    ("bfloat16",): {"model.precision": "bfloat16"},
}

CHOICES = {
    "up": ("x", "y", "z"),
    "recipe": (AUTO, "given", "whole_shape"),
    "mirror": (AUTO, "", "x", "y", "z", "xy", "xz", "yz", "xyz"),
    "model.discriminator_input": ("standardized", "content"),
    "model.precision": ("float32", "bfloat16"),
    "optimizer.name": ("muon", "adam"),
    "optimizer.schedule": ("linear", "cosine", "paper"),
}


def translation_config(
    variants: str = "",
    changes: dict[str, Any] | None = None,
    *,
    base: dict[str, Any] | None = None,
    added: dict[str, Any] | None = None,
) -> ConfigDict:
    """The settings of a translation run. Each dictionary is keyed by dotted name, such as "model.style".

    Args:
        variants: names joined by commas, such as "paper,spgan".
        changes: settings that hold whatever the variants say.
        base: an experiment's own defaults, which variants such as `paper` may replace.
        added: settings that the package does not have, such as the weight of a loss of your own.

    Raises:
        UserError: for an unknown variant or setting, or a value of the wrong type.
    """
    builtin_defaults = flatten_config(DEFAULTS)
    if conflicting_keys := builtin_defaults.keys() & (added or {}).keys():
        raise UserError(
            f"the package has the setting {min(conflicting_keys)} already; give it in `base` or `changes`"
        )
    config = build_config(
        unflatten_config(builtin_defaults | (added or {})), changes or {}, VARIANTS, variants, base
    )
    if ATLASNET_VARIANTS.intersection(variants.split(",")) or not has_default_networks(config):
        apply_atlasnet_defaults(config)
    return config


def has_default_networks(config: ConfigDict) -> bool:
    """Whether both the encoder and the generator are those of DEFAULTS."""
    return all(config.model[name] == DEFAULTS["model"][name] for name in ("encoder", "generator"))


def apply_atlasnet_defaults(config: ConfigDict) -> None:
    """Give the unset settings of `config` the values of ATLASNET_DEFAULTS, in place. They remain unset."""
    for name in get_unset_names(config) & ATLASNET_DEFAULTS.keys():
        config.set_default(name, ATLASNET_DEFAULTS[name])


def restore_config(settings: dict[str, Any]) -> ConfigDict:
    """Return the config of a run's stored `settings`, with FORMER_DEFAULTS for those that it lacks."""
    settings = FORMER_DEFAULTS | settings
    return translation_config(
        changes=settings,
        added={name: settings[name] for name in settings.keys() - flatten_config(DEFAULTS).keys()},
    )


def is_spiral_config(config: ConfigDict) -> bool:
    """Whether this is the spiral variant, whose networks are made for the training meshes' topology."""
    return config.model.generator == "spiral"


def has_custom_networks(config: ConfigDict) -> bool:
    """Whether a generator or an encoder is the user's, whose code inference then needs."""
    generator_built_in = is_spiral_config(config) or GENERATORS.is_built_in(config.model.generator)
    return not (generator_built_in and ENCODERS.is_built_in(config.model.encoder))


def check_config(config: ConfigDict) -> None:
    """Raise `UserError` for the first setting that is invalid for training."""
    check_model(config)
    for name in config.loss:
        losses.LOSSES.require(name)


def check_model(config: ConfigDict) -> None:
    """Raise `UserError` for the first setting that is invalid for inference, which needs no losses."""
    check_settings(
        config,
        DEFAULTS,
        "translation_config",
        CHOICES,
        may_be_zero=("seed", "steps", "query_points", "refinement_steps"),
    )
    model = config.model
    require_setting(config, "optimizer.beta1", config.optimizer.beta1 < 1, "less than 1")
    require_setting(config, "warp", config.warp < 1, "less than 1")
    require_setting(config, "model.style", model.style % 2 == 0, "even, as the fusion network halves it")
    ENCODERS.require(model.encoder)
    if not is_spiral_config(config):
        GENERATORS.require(model.generator)
    if model.generator in ("bilinear", "atlasnet"):
        is_divisible = model.points % model.patches == 0
        require_setting(config, "model.points", is_divisible, f"a multiple of the {model.patches} patches")
    elif is_spiral_config(config):
        require_setting(
            config, "model.encoder", model.encoder == "pointnet", "left out, as spiral has its own"
        )
        require_setting(
            config,
            "model.encoder_widths",
            len(model.encoder_widths) <= LEVEL_COUNT,
            f"at most {LEVEL_COUNT} widths",
        )
        require_setting(config, "refinement_steps", not config.refinement_steps, "0 for the spiral generator")
        require_setting(
            config, "model.precision", model.precision == "float32", "float32 for the spiral generator"
        )
        require_setting(
            config,
            "mirror",
            not config.mirror,
            "empty for the spiral generator; the variant :spiral sets that",
        )
        require_setting(
            config, "loss.style_domain", config.loss.style_domain > 0, "above 0 for the spiral generator"
        )
        require_setting(
            config, "warp", config.warp in (0, ATLASNET_DEFAULTS["warp"]), "left out, as spiral warps no mesh"
        )
        for name, value in (("stretch", config.stretch), ("loss.strays", config.loss.strays)):
            require_setting(
                config, name, not value, "0 for the spiral generator; the variant :spiral sets that"
            )
    elif model.generator == "spgan":
        require_setting(
            config, "model.points", model.points >= 16, "at least 16, to give each point its neighbours"
        )
        require_setting(config, "model.spgan_width", model.spgan_width >= 4, "at least 4")
