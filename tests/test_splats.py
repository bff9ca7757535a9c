import numpy as np

from ustnet_jax.geometry.directions import normalize_vectors
from ustnet_jax.rendering.splats import render_splats


def test_unit_sphere_fits_inside_image(random):
    is_drawn = (render_splats(normalize_vectors(random.normal(size=(20_000, 3))), "red") < 1).any(2)
    is_in_disc = np.hypot(*(np.indices(is_drawn.shape) - len(is_drawn) / 2)) <= len(is_drawn) / 2 + 0.5
    assert not is_drawn[~is_in_disc].any()
    assert is_drawn[is_in_disc].mean() > 0.98
