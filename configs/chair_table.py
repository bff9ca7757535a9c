"""Chairs and tables (Figure 7).

    ustnet train --config=configs/chair_table.py [--config.data=furniture.npz]

The kind of base stays; results are the generator's own: see docs/results.md.
"""

from ml_collections import ConfigDict

from ustnet_jax import translation_config


def get_config(variants: str = "") -> ConfigDict:
    base = {
        "generated": "furniture",
        "mirror": "x",
        "stretch": 0.1,
        "steps": 4000,
        "loss.strays": 0.0,
        "loss.fusion_kl": 0.03,
    }
    return translation_config(f"whole_shape,adam,{variants}", base=base)
