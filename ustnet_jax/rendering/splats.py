"""A NumPy renderer for point clouds, which draws each point as a small shaded sphere."""

from collections.abc import Callable

import numpy as np
from matplotlib.colors import to_rgb
from scipy.ndimage import gaussian_filter

IMAGE_SIZE = 288
SPLAT_RADIUS = 0.02
VIEW_HALF_WIDTH = 1 + SPLAT_RADIUS  # A normalised shape lies within the unit ball.
CAMERA_DIRECTION = np.array([0.58, 0.4, 0.71])  # From the origin to the camera.
LIGHT_DIRECTION = np.array([-0.35, 0.6, 0.72])  # Towards the light, in camera coordinates.
AMBIENT_INTENSITY = 0.55
DIFFUSE_INTENSITY = 0.55
# Ambient occlusion, in pixels at the default `IMAGE_SIZE`.
OCCLUSION_SIGMA = 7
OCCLUSION_DEPTH_RANGE = (-3, 20)
OCCLUSION_DEPTH_SCALE = 28

# Maps a normalised cloud and a colour to an (IMAGE_SIZE, IMAGE_SIZE, 3) image with values in [0, 1].
Renderer = Callable[[np.ndarray, str], np.ndarray]


def transform_to_camera(camera_direction: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Rotate `points`, (N, 3), so that x is right, y is up, and z is along `camera_direction`, (3,)."""
    right = np.cross([0, 1, 0], camera_direction)
    axes = np.stack([right, np.cross(camera_direction, right), camera_direction])
    return points @ (axes / np.linalg.norm(axes, axis=1, keepdims=True)).T


def render_splats(
    points: np.ndarray,
    color: str | np.ndarray,
    camera_direction: np.ndarray = CAMERA_DIRECTION,
    image_size: int = IMAGE_SIZE,
) -> np.ndarray:
    """Render a cloud with an orthographic camera and a z-buffer, on a white background.

    Args:
        points: (N, 3) normalised positions. Those that are not finite are skipped.
        color: A Matplotlib colour, or (N, 3) RGB from 0 to 1.
        camera_direction: The direction from the origin to the camera, (3,).
        image_size: The image's width and height in pixels.

    Returns:
        (size, size, 3) RGB from 0 to 1.
    """
    is_finite = np.isfinite(points).all(1)
    pixels_per_unit = image_size / (2 * VIEW_HALF_WIDTH)
    # The axes become down, right and towards the camera, to match an image's rows and columns.
    camera_points = transform_to_camera(camera_direction, points[is_finite])[:, [1, 0, 2]] * [-1, 1, 1]
    centers = camera_points[:, :2] * pixels_per_unit + image_size / 2
    center_z = camera_points[:, 2:] * pixels_per_unit

    # Each point has a square of candidate pixels, at which its sphere's unit normal is evaluated.
    radius = SPLAT_RADIUS * pixels_per_unit
    half_width = int(np.ceil(radius))
    stencil = np.mgrid[-half_width : half_width + 1, -half_width : half_width + 1].reshape(2, -1).T
    pixels = centers.round()[:, None] + stencil
    offsets = (pixels - centers[:, None]) / radius
    squared_normal_z = 1 - (offsets**2).sum(2)
    is_covered = (squared_normal_z > 0) & ((pixels >= 0) & (pixels < image_size)).all(2)
    normal_z = np.sqrt(np.maximum(squared_normal_z, 0))
    light_x, light_y, light_z = LIGHT_DIRECTION
    light_cosines = (-offsets[..., 0] * light_y + offsets[..., 1] * light_x + normal_z * light_z)[is_covered]
    pixel_indices = (pixels[is_covered] @ [image_size, 1]).astype(int)
    z = (center_z + radius * normal_z)[is_covered]

    z_buffer = np.full((image_size, image_size), -np.inf)
    np.maximum.at(z_buffer.reshape(-1), pixel_indices, z)
    is_visible = z == z_buffer.flat[pixel_indices]
    visible_pixels = pixel_indices[is_visible]
    intensities = np.zeros((image_size, image_size))
    diffuse_intensities = np.maximum(light_cosines[is_visible], 0)
    intensities.flat[visible_pixels] = AMBIENT_INTENSITY + DIFFUSE_INTENSITY * diffuse_intensities
    intensities *= _compute_ambient_occlusion(z_buffer)

    albedo = np.zeros((image_size * image_size, 3))
    visible_points = np.nonzero(is_covered)[0][is_visible]
    albedo[visible_pixels] = to_rgb(color) if isinstance(color, str) else color[is_finite][visible_points]
    shaded_image = (intensities[..., None] * albedo.reshape(image_size, image_size, 3)).clip(0, 1)
    return np.where(np.isfinite(z_buffer)[..., None], shaded_image, 1)


def _compute_ambient_occlusion(z_buffer: np.ndarray) -> np.ndarray:
    """Return an intensity factor for each pixel, by unsharp masking of the z-buffer.

    A pixel behind its neighbourhood is darkened, which separates an arm from the seat behind it.
    """
    is_foreground = np.isfinite(z_buffer)
    zoom = len(z_buffer) / IMAGE_SIZE
    sigma = OCCLUSION_SIGMA * zoom
    coverage = gaussian_filter(is_foreground.astype(float), sigma)
    blurred_z = gaussian_filter(np.where(is_foreground, z_buffer, 0), sigma) / (coverage + 1e-9)
    depths = np.where(is_foreground, (blurred_z - z_buffer) / zoom, 0)
    return np.exp(-depths.clip(*OCCLUSION_DEPTH_RANGE) / OCCLUSION_DEPTH_SCALE)
