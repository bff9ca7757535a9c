"""Tall and short tables (Figure 7).

    ustnet train --config=configs/tables.py [--config.data=tables.npz]

The height changes, and the top and base stay: see docs/results.md.
"""

from ml_collections import ConfigDict

from ustnet_jax import translation_config


def get_config(variants: str = "") -> ConfigDict:
    # No stretching, as proportion is the trait; and legs have too few points to be treated as strays.
    base = {
        "generated": "tables",
        "mirror": "xz",
        "loss.strays": 0.0,
        "loss.fusion_kl": 0.03,
    }
    return translation_config(f"whole_shape,{variants}", base=base)
