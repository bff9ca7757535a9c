"""ELLIPSES, Table 1 of the robustness paper. Results are in docs/robustness.md.

ustnet robustness --config=configs/ellipses.py
"""

from ml_collections import ConfigDict

from ustnet_jax import autoencoder_config

BASE = {
    "generated": "ellipses",
    "generated_shapes": 900,
    "steps": 12000,
    "checkpoint_every": 6000,
    "batch": 16,
    "latent": 64,
    "spiralnet.widths": (16, 32, 32),
    "pointnet.frozen_fraction": 0.5,
    "surface.anchors": 24,
    "surface.points": 512,
    "surface.locator_steps": 0,  # An ellipsoid is too symmetric to be located.
}


def get_config(variants: str = "") -> ConfigDict:
    return autoencoder_config(variants, base=BASE)
