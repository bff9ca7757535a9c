"""The README's picture, made by the built-in models from generated chairs that they were not trained on."""

from pathlib import Path

import numpy as np
from matplotlib.colors import to_rgb

import ustnet_jax as ust
from ustnet_jax.data.generated import COLLECTIONS
from ustnet_jax.geometry.frames import Frame
from ustnet_jax.geometry.patch import Role
from ustnet_jax.rendering.figures import build_grid_figure, get_domain_color, save_figure
from ustnet_jax.rendering.meshes import render_mesh

GREY, NEW = to_rgb("#cdcdd2"), to_rgb(get_domain_color(0))
# Seeds below 45 are test chairs.
EDITS = [
    ("demo", "chairs", "armless", "armchair", 1),
    ("demo", "chairs", "armless", "armchair", 4),
    ("demo", "chairs", "armchair", "armless", 2),
    ("demo", "chairs", "armchair", "armless", 5),
    ("demo_bases", "bases", "four_legs", "swivel", 3),
    ("demo_bases", "bases", "swivel", "four_legs", 6),
]

before, after = [], []
for run, collection, source, target, seed in EDITS:
    edit = ust.load(run).edit(COLLECTIONS[collection].make(seed, source), to=target)
    assert edit.patch and edit.status == "edited"
    frame, result = Frame.from_shape(edit.source), edit.shape
    colours = np.tile(GREY, (len(result.vertices), 1))
    colours[result.faces[len(result.faces) - len(edit.patch.faces) :][edit.patch.roles == Role.PART]] = NEW
    before.append(render_mesh(frame.normalize(edit.source.vertices), edit.source.faces, "#cdcdd2"))
    after.append(render_mesh(frame.normalize(result.vertices), result.faces, colours))
titles = [f"--to {target}" for *_, target, _ in EDITS]
save_figure(Path(__file__).with_suffix(".png"), build_grid_figure([before, after], titles))
