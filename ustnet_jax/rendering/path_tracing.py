"""Path-traced images like the paper's, through the optional Mitsuba."""

import numpy as np
from matplotlib.colors import to_rgb

from ustnet_jax.errors import UserError
from ustnet_jax.rendering.splats import (
    CAMERA_DIRECTION,
    IMAGE_SIZE,
    SPLAT_RADIUS,
    VIEW_HALF_WIDTH,
    Renderer,
    render_splats,
)

CAMERA_DISTANCE = 6.0
GAMMA = 2.2
SAMPLES_PER_PIXEL = 24


def choose_renderer(mitsuba: bool) -> Renderer:
    """Return a point cloud renderer: Mitsuba's path tracer if `mitsuba` is true, and else `render_splats`.

    Raises:
        UserError: Mitsuba is requested but not installed.
    """
    if not mitsuba:
        return render_splats
    try:
        import mitsuba as mi
    except ImportError:
        raise UserError("--mitsuba needs Mitsuba; install it with `pip install mitsuba`") from None
    mi.set_variant("scalar_rgb")

    def render_spheres(points: np.ndarray, color: str) -> np.ndarray:
        transform = mi.ScalarTransform4f
        linear_color = [channel**GAMMA for channel in to_rgb(color)]
        bsdf = mi.load_dict({"type": "diffuse", "reflectance": {"type": "rgb", "value": linear_color}})
        camera = transform().look_at((CAMERA_DISTANCE * CAMERA_DIRECTION).tolist(), [0, 0, 0], [0, 1, 0])
        floor_height = points[:, 1].min() - SPLAT_RADIUS
        floor = transform().translate([0, floor_height, 0]).rotate([1, 0, 0], -90).scale(20)
        scene = {
            "type": "scene",
            "integrator": {"type": "path", "max_depth": 4},
            "sensor": {
                "type": "perspective",
                "fov": float(2 * np.degrees(np.arctan(VIEW_HALF_WIDTH / CAMERA_DISTANCE))),
                "to_world": camera,
                "film": {"type": "hdrfilm", "width": IMAGE_SIZE, "height": IMAGE_SIZE},
            },
            "sky": {"type": "constant", "radiance": 0.75},
            "sun": {"type": "directional", "direction": [0.1, -1, -0.5], "irradiance": 1.2},
            "floor": {
                "type": "rectangle",
                "to_world": floor,
                "bsdf": {"type": "diffuse", "reflectance": 0.95},
            },
        }
        for index, point in enumerate(points.tolist()):
            scene[f"point_{index}"] = {
                "type": "sphere",
                "center": point,
                "radius": SPLAT_RADIUS,
                "bsdf": bsdf,
            }
        return np.array(mi.render(mi.load_dict(scene), spp=SAMPLES_PER_PIXEL)).clip(0, 1) ** (1 / GAMMA)

    return render_spheres
