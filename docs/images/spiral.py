"""The picture in spiral.md. Run it from the checkout, after training `configs/animals.py:spiral`."""

from pathlib import Path

from scipy.spatial.transform import Rotation

import ustnet_jax as ust
from ustnet_jax.data.generated import animals
from ustnet_jax.geometry.frames import Frame
from ustnet_jax.geometry.pictures import render_shape
from ustnet_jax.rendering.figures import build_grid_figure, get_domain_color, save_figure

SIDEWAYS = Rotation.from_euler("y", 1.6).as_matrix()

model = ust.load("runs/animals-spiral")
rows = []
# Seeds below 75 are test poses.
for seed, source in ((0, "dog"), (1, "horse")):
    animal = animals.generate_animal(seed, source)
    box = Frame.from_shape(animal)
    view = Frame(box.center, 1.08 * box.scale, SIDEWAYS)
    shapes = [animal, *(model.translate(animal, to=name) for name in model.domains)]
    colours = [model.domains.index(name) for name in (source, *model.domains)]
    rows.append([render_shape(s, view, get_domain_color(c)) for s, c in zip(shapes, colours, strict=True)])
titles = ["input", *(f"--to {name}" for name in model.domains)]
save_figure(Path(__file__).with_suffix(".png"), build_grid_figure(rows, titles))
