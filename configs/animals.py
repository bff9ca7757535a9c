"""Four species in one model: USTNet-M (Figure 8).

    ustnet train --config=configs/animals.py [--config.data=animals.npz]
    ustnet train --config=configs/animals.py:spiral

The species changes, and the pose stays: see docs/results.md. With `spiral` it
takes registered meshes and gives meshes: see docs/spiral.md.
"""

from ml_collections import ConfigDict

from ustnet_jax import translation_config


def get_config(variants: str = "") -> ConfigDict:
    # A weaker fusion KL lets the pose leak into the style.
    base = {
        "generated": "animals",
        "mirror": "x",
        "steps": 10_000,
        "loss.strays": 0.0,
        "loss.fusion_kl": 0.3,
    }
    # Muon is quicker, but its edits of unseen poses are worse.
    config = translation_config(f"whole_shape,adam,{variants}", base=base)
    if "paper" in variants.split(","):
        # What the authors' code changes for more than two domains.
        config.optimizer.update(label_smoothing=0.0, clip_norm=0.0)
        config.loss.content_kl = 1.0
        if config.loss.fusion_kl:
            config.loss.fusion_kl = 0.02
    return config
