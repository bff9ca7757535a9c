"""Chairs on four legs and on swivel bases: a part that is replaced by another.

    ustnet train --config=configs/bases.py [--config.data=chair_base.npz]

See docs/results.md.
"""

from ml_collections import ConfigDict

from ustnet_jax import translation_config


def get_config(variants: str = "") -> ConfigDict:
    return translation_config(variants, base={"generated": "bases", "stretch": 0.2})
