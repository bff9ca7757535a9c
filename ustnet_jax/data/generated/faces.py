"""Face masks with an identity and an expression, in metres: a small stand-in for COMA."""

import functools

import numpy as np

from ustnet_jax.geometry.shape import Shape

IDENTITIES = tuple(f"person_{index:02d}" for index in range(1, 13))
COLUMN_COUNT = 41
ROW_COUNT = 53
HALF_SIZE = np.array([0.075, 0.11, 0.085])
MOUTH_Y = -0.47
EYE_Y = 0.24

# Each is a Gaussian bump, mirrored in x: its x, y, width and height in grid coordinates, and its depth.
FEATURES = {
    "bridge": (0.0, 0.08, 0.09, 0.22, 0.011),
    "nose": (0.0, -0.13, 0.11, 0.11, 0.018),
    "nostrils": (0.14, -0.19, 0.07, 0.06, 0.007),
    "sockets": (0.33, EYE_Y, 0.2, 0.12, -0.011),
    "eyes": (0.33, EYE_Y - 0.01, 0.12, 0.055, 0.007),
    "brows": (0.33, 0.42, 0.26, 0.07, 0.004),
    "cheeks": (0.46, -0.1, 0.22, 0.2, 0.006),
    "upper_lip": (0.0, MOUTH_Y + 0.06, 0.24, 0.06, 0.008),
    "parting": (0.0, MOUTH_Y, 0.28, 0.03, -0.005),
    "lower_lip": (0.0, MOUTH_Y - 0.07, 0.2, 0.055, 0.008),
    "chin": (0.0, -0.82, 0.24, 0.14, 0.011),
}
# The same, with a displacement (outwards, up, forwards) instead of the depth.
EXPRESSIONS = {
    "smile": (0.28, MOUTH_Y, 0.22, 0.2, (0.008, 0.013, -0.004)),
    "frown": (0.28, MOUTH_Y, 0.18, 0.16, (0.0, -0.009, 0.0)),
    "pout": (0.0, MOUTH_Y, 0.3, 0.16, (-0.004, 0.0, 0.012)),
    "puff": (0.5, -0.35, 0.25, 0.25, (0.009, 0.0, 0.007)),
    "surprise": (0.3, 0.45, 0.3, 0.16, (0.0, 0.011, 0.001)),
    "sneer": (0.12, -0.25, 0.18, 0.16, (0.001, 0.007, 0.001)),
}


def generate_face(seed: int, domain: str) -> Shape:
    """Generate a face, whose features depend on the name `domain` and whose expression depends on `seed`."""
    grid_x, grid_y, faces = _build_grid()
    identity_rng = np.random.default_rng(list(domain.encode()))
    expression_rng = np.random.default_rng(seed)

    def evaluate_bump(x: float, y: float, width: float, height: float) -> np.ndarray:
        return np.exp(-(((np.abs(grid_x) - x) / width) ** 2) - ((grid_y - y) / height) ** 2)

    azimuth = 1.3 * grid_x
    elevation = 1.1 * grid_y
    vertices = np.column_stack(
        [
            np.sin(azimuth) * np.cos(elevation) ** 0.5,
            np.sin(elevation),
            np.cos(azimuth) * np.cos(elevation) ** 0.5,
        ]
    )
    vertices *= HALF_SIZE * identity_rng.uniform(0.9, 1.1, 3)
    vertices[:, 0] *= 1 + identity_rng.uniform(0, 0.2) * grid_y
    for x, y, width, height, depth in FEATURES.values():
        width_scale, height_scale, depth_scale = np.exp(identity_rng.normal(0, [0.12, 0.12, 0.25]))
        bump = evaluate_bump(x, y, width * width_scale, height * height_scale)
        vertices[:, 2] += depth * depth_scale * bump

    mirror_factors = np.column_stack([np.tanh(6 * grid_x), np.ones((len(grid_y), 2))])
    for x, y, width, height, displacement in EXPRESSIONS.values():
        strength = max(0, expression_rng.uniform(-1, 1))
        vertices += strength * evaluate_bump(x, y, width, height)[:, None] * mirror_factors * displacement
    # The jaw's weight changes sharply at the lips, and gradually on the cheeks.
    jaw_weights = (1 + np.tanh((MOUTH_Y - grid_y) / (0.04 + 0.6 * grid_x**2))) / 2
    vertices += max(0, expression_rng.uniform(-0.7, 1)) * jaw_weights[:, None] * [0, -0.016, -0.006]
    return Shape(vertices, faces.copy())


@functools.cache
def _build_grid() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (V,) x and y and the (F, 3) faces of an oval grid in [-1, 1], which is finer near x = 0."""
    y, x = np.mgrid[-1 : 1 : ROW_COUNT * 1j, -1 : 1 : COLUMN_COUNT * 1j].reshape(2, -1)
    x = 0.7 * x + 0.3 * x**3
    cell_corners = np.arange(ROW_COUNT - 1)[:, None] * COLUMN_COUNT + np.arange(COLUMN_COUNT - 1)
    triangle_offsets = np.array([0, 1, COLUMN_COUNT + 1, 0, COLUMN_COUNT + 1, COLUMN_COUNT])
    faces = (cell_corners.reshape(-1, 1) + triangle_offsets).reshape(-1, 3)
    return x * np.sqrt(1 - 0.3 * y**2), y * np.sqrt(1 - 0.3 * x**2), faces
