"""Armchairs and armless chairs (Figure 5, Tables 1 to 3).

    ustnet train --config=configs/armchair.py [--config.data=chairs.npz]

The arms come and go: see docs/results.md.
"""

from ml_collections import ConfigDict

from ustnet_jax import translation_config


def get_config(variants: str = "") -> ConfigDict:
    return translation_config(variants, base={"generated": "chairs", "mirror": "x", "stretch": 0.2})
