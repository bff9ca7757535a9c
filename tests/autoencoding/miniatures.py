"""Small meshes, and settings small enough for tests."""

import numpy as np

from ustnet_jax.geometry.shape import Shape

TINY_AUTOENCODER = {
    "generated": "ellipses",
    "generated_shapes": 40,
    "scanned_shapes": 1,
    "steps": 4,
    "log_every": 2,
    "batch": 8,
    "latent": 8,
    "spiralnet.widths": (8,),
    "pointnet.tnet_widths": (4,),
    "pointnet.tnet_head": 4,
    "pointnet.widths": (32,),
    "pointnet.head": (16,),
    "pointnet.decoder": 16,
    "surface.anchors": 12,
    "surface.points": 256,
    "surface.hidden": 16,
    "surface.locator_steps": 0,
    "optimizer.learning_rate": 1e-2,
}


def build_grid_mesh(side, bump=0.3):
    """Build an open grid of `side` x `side` vertices, facing +z, with a Gaussian bump of height `bump`."""
    y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j].reshape(2, -1)
    cell_corners = (np.arange(side - 1)[:, None] * side + np.arange(side - 1)).reshape(-1, 1)
    faces = (cell_corners + np.array([0, 1, side + 1, 0, side + 1, side])).reshape(-1, 3)
    return Shape(np.column_stack([x, y, bump * np.exp(-3 * (x**2 + y**2))]), faces)
