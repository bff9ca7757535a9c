"""Faces, with three identities held out in turn: Table 2 of the robustness paper.

ustnet robustness --config=configs/coma.py --config.data=coma.npz
ustnet train --config=configs/coma.py --config.data=my_faces

Without data it uses generated masks. Results are in docs/robustness.md.
"""

from ml_collections import ConfigDict

from ustnet_jax import autoencoder_config


def get_config(variants: str = "") -> ConfigDict:
    return autoencoder_config(variants, base={"generated": "faces", "identities": 3})
