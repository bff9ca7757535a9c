"""Fighters and airliners (Figure 7).

    ustnet train --config=configs/fighter_jet.py [--config.data=planes.npz]

The wings and tail change; results are the generator's own: see docs/results.md.
"""

from ml_collections import ConfigDict

from ustnet_jax import translation_config


def get_config(variants: str = "") -> ConfigDict:
    return translation_config(f"adam,{variants}", base={"generated": "planes", "mirror": "x", "steps": 2500})
