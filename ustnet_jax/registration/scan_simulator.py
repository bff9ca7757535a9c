"""The locator's training data: warped, partial, cluttered and noisy scans, simulated on the device.

They are not rotated, because the locator is invariant to pose. Lengths are in the `ShapeModel`'s units.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ustnet_jax.geometry.connectivity import compute_boundary_mask
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.models.locator import OrientedPoints
from ustnet_jax.ops.normals import compute_area_normals, compute_safe_length
from ustnet_jax.ops.resampling import Triangulations, sample_barycentric_weights
from ustnet_jax.registration.shape_model import ShapeModel

# A scan's points are resampled from a scene, which has the object's points and then each clutter patch's.
SCAN_POINT_COUNT = 768
OBJECT_POINT_COUNT = 1536
PATCH_POINT_COUNT = 512

PARTIAL_PROBABILITY = 0.6
TOUCHING_CLUTTER_PROBABILITY = 0.4
DETACHED_CLUTTER_PROBABILITY = 0.6 * TOUCHING_CLUTTER_PROBABILITY
BOUNDARY_CLUTTER_PROBABILITY = 1.4 * TOUCHING_CLUTTER_PROBABILITY
TWO_SIGMA_SCALE_FACTOR = 1.2
MAX_POSITION_NOISE = 0.005
MAX_NORMAL_NOISE = 0.25
HOLE_COUNT = 4
MAX_HOLE_RADIUS = 0.12

DEPTH_BUFFER_SIZE = 64
PIXEL_SIZE = 0.035
DEPTH_TOLERANCE = 0.08
GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))


class ScanLabels(NamedTuple):
    """The ground truth for each point of a scan. The template's arrays are arbitrary for clutter."""

    template_points: Float[Array, "*batch points 3"]  # the corresponding point of the mean shape
    template_normals: Float[Array, "*batch points 3"]
    outward_normals: Float[Array, "*batch points 3"]  # in the scan, without noise
    is_clutter: Bool[Array, "*batch points"]


class ScanSimulator(NamedTuple):
    """The template's arrays that the simulation needs, as a pytree."""

    mean: Float[Array, "vertices 3"]
    triangulation: Triangulations
    boundary_faces: Int[Array, "edges 3"]  # in spatial order; each one's first edge is a boundary edge

    @classmethod
    def from_model(cls, model: ShapeModel) -> Self:
        """Build the simulator for shapes with the topology of `model`."""
        triangulation = Triangulations.from_template(Shape(model.mean, model.faces), series_count=0)
        faces = np.asarray(triangulation.faces[0])
        face_indices, corner_indices = np.nonzero(compute_boundary_mask(faces))
        boundary_faces = faces[face_indices[:, None], (corner_indices[:, None] + np.arange(3)) % 3]
        return cls(jnp.asarray(model.mean, jnp.float32), triangulation, jnp.asarray(boundary_faces))

    def simulate(self, vertices: Float[Array, "vertices 3"], key: Array) -> tuple[OrientedPoints, ScanLabels]:
        """Return a random scan of `SCAN_POINT_COUNT` points of one shape, and its ground truth."""
        keys = iter(jax.random.split(key, 12))
        vertices = _warp_shape(vertices - vertices.mean(0), next(keys))
        faces, area_fractions = self.triangulation.sample_faces(0, OBJECT_POINT_COUNT, next(keys))
        barycentric = sample_barycentric_weights(next(keys), OBJECT_POINT_COUNT)[..., None]
        object_samples = _interpolate_triangles(vertices[faces], barycentric, area_fractions)
        template_samples = _interpolate_triangles(self.mean[faces], barycentric, area_fractions)

        parts = [
            object_samples,
            _sample_clutter_patch(object_samples, next(keys), is_touching=True),
            _sample_clutter_patch(object_samples, next(keys), is_touching=False),
        ]
        if len(self.boundary_faces):
            parts.append(_sample_boundary_clutter(vertices[self.boundary_faces], next(keys)))
        scene = jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *parts)

        scanned_areas = scene.areas * _sample_scan_density(scene, next(keys)) + 1e-12
        cumulative_areas = scanned_areas.cumsum()
        indices = _resample_systematically(cumulative_areas, SCAN_POINT_COUNT)

        noise = jax.random.normal(next(keys), (2, SCAN_POINT_COUNT, 3)) * jax.random.uniform(next(keys)) ** 2
        normals = _normalize_vectors(scene.normals[indices] + MAX_NORMAL_NOISE * noise[1])
        labels = ScanLabels(
            template_points=template_samples.points[indices],
            template_normals=template_samples.normals[indices],
            outward_normals=scene.normals[indices],
            is_clutter=indices >= OBJECT_POINT_COUNT,
        )
        points = scene.points[indices] + MAX_POSITION_NOISE * noise[0]
        areas = jnp.full(SCAN_POINT_COUNT, cumulative_areas[-1] / SCAN_POINT_COUNT)
        return OrientedPoints(points, normals, areas), labels


def _normalize_vectors(vectors: Array) -> Array:
    return vectors / compute_safe_length(vectors)


def _resample_systematically(cumulative_weights: Array, sample_count: int) -> Int[Array, " count"]:
    """Return the indices at `sample_count` equal steps of the total weight."""
    return jnp.searchsorted(
        cumulative_weights, (jnp.arange(sample_count) + 0.5) / sample_count * cumulative_weights[-1]
    )


def _interpolate_triangles(corners: Array, barycentric: Array, area_fractions: Array) -> OrientedPoints:
    """Take one point in each (3, 3) triangle, which was sampled with probability `area_fractions`."""
    normals = compute_area_normals(corners)
    areas = jnp.linalg.norm(normals, axis=1) / (area_fractions * len(area_fractions))
    return OrientedPoints((barycentric * corners).sum(1), _normalize_vectors(normals), areas)


def _warp_shape(vertices: Array, key: Array) -> Array:
    """Add three low-frequency sine waves and rescale, so that the locator generalises to unseen shapes."""
    frequencies, directions, (phases, (amplitude, log_scale, _), _) = jax.random.normal(key, (3, 3, 3))
    waves = jnp.sin(vertices @ (4 * frequencies) + 9 * phases)
    warped_vertices = vertices + waves @ (0.012 * amplitude * directions)
    return warped_vertices * TWO_SIGMA_SCALE_FACTOR ** (log_scale / 2)


def _trace_arcs(
    starts: Array, tangents: Array, normals: Array, lengths: Array, curvatures: Array
) -> tuple[Array, Array]:
    """Return the end points and end normals of circular arcs, which curve away from `normals`."""
    angles = (lengths * curvatures)[:, None]
    chords = lengths[:, None] * jnp.sinc(angles / (2 * jnp.pi))
    ends = starts + chords * (jnp.cos(angles / 2) * tangents - jnp.sin(angles / 2) * normals)
    return ends, jnp.cos(angles) * normals + jnp.sin(angles) * tangents


def _sample_clutter_patch(shape: OrientedPoints, key: Array, is_touching: bool) -> OrientedPoints:
    """Sample a disc or a spherical cap that touches `shape`, like a floor, or lies near it.

    The arrays have a fixed size, so a patch that is absent from this scan has areas of zero.
    """
    vector_key, scalar_key = jax.random.split(key)
    normal, random_direction, offset = jax.random.normal(vector_key, (3, 3))
    presence_draw, radius_draw, curvature_draw = jax.random.uniform(scalar_key, (3,))
    normal = _normalize_vectors(normal)
    tangent = _normalize_vectors(jnp.cross(normal, random_direction))
    center = offset * (0.15 if is_touching else 0.4)
    if is_touching:
        center += normal * ((shape.points @ normal).min() - center @ normal)
    radius = 0.2 + 0.5 * radius_draw

    # The points lie on Vogel's spiral, which covers a disc evenly.
    indices = jnp.arange(PATCH_POINT_COUNT)
    angles = GOLDEN_ANGLE * indices[:, None]
    directions = jnp.cos(angles) * tangent + jnp.sin(angles) * jnp.cross(normal, tangent)
    lengths = radius * jnp.sqrt(indices / PATCH_POINT_COUNT)
    curvature = jnp.maximum(5 * curvature_draw - 2, 0) / radius
    areas = jnp.pi * radius**2 / PATCH_POINT_COUNT * jnp.sinc(lengths * curvature / jnp.pi)
    is_present = presence_draw < (
        TOUCHING_CLUTTER_PROBABILITY if is_touching else DETACHED_CLUTTER_PROBABILITY
    )
    points, normals = _trace_arcs(center, directions, normal, lengths, curvature)
    return OrientedPoints(points, normals, areas * is_present)


def _sample_boundary_clutter(triangles: Float[Array, "edges 3 3"], key: Array) -> OrientedPoints:
    """Extend the surface beyond each triangle's first edge, as the rest of a head extends a face.

    If the extension is absent from this scan, its areas are zero.
    """
    vector_key, scalar_key = jax.random.split(key)
    presence_draw, width_draw, curvature_draw = jax.random.uniform(scalar_key, (3,))
    edges = triangles[:, 1] - triangles[:, 0]
    cumulative_lengths = jnp.linalg.norm(edges, axis=1).cumsum()
    edge_indices = _resample_systematically(cumulative_lengths, PATCH_POINT_COUNT)
    starts = triangles[edge_indices, 0]
    start_normals = _normalize_vectors(compute_area_normals(triangles[edge_indices]))
    width = 0.1 + 0.5 * width_draw
    curvatures = 4 * curvature_draw - 1 + starts @ (5 * jax.random.normal(vector_key, (3,)))
    # The golden-ratio sequence spreads the points evenly across the width.
    lengths = width * (jnp.arange(PATCH_POINT_COUNT) * GOLDEN_ANGLE / (2 * jnp.pi) % 1)
    directions = _normalize_vectors(jnp.cross(edges[edge_indices], start_normals))
    points, normals = _trace_arcs(starts, directions, start_normals, lengths, curvatures)
    area = jnp.minimum(cumulative_lengths[-1], 3) * width * (presence_draw < BOUNDARY_CLUTTER_PROBABILITY)
    return OrientedPoints(points, normals, jnp.full(PATCH_POINT_COUNT, area / PATCH_POINT_COUNT))


def _sample_scan_density(scene: OrientedPoints, key: Array) -> Float[Array, " points"]:
    """Return each point's relative sampling density, which has a random gradient.

    A partial scan has a density of zero in its holes, and where one camera's depth buffer occludes a point.
    """
    vector_key, scalar_key, index_key = jax.random.split(key, 3)
    view_jitter, random_direction, log_density_gradient = jax.random.normal(vector_key, (3, 3))
    partial_draw, *hole_radius_draws = jax.random.uniform(scalar_key, (1 + HOLE_COUNT,))
    target_index, *hole_indices = jax.random.randint(index_key, (1 + HOLE_COUNT,), 0, OBJECT_POINT_COUNT)

    mean_normal = scene.normals[:OBJECT_POINT_COUNT].mean(0)
    view_direction = _normalize_vectors(mean_normal + 0.5 * scene.normals[target_index] + 0.15 * view_jitter)
    image_x = _normalize_vectors(jnp.cross(view_direction, random_direction))
    image_axes = jnp.stack([image_x, jnp.cross(view_direction, image_x)], axis=1)
    pixel_coordinates = jnp.floor(scene.points @ image_axes / PIXEL_SIZE).astype(int) % DEPTH_BUFFER_SIZE
    pixels = pixel_coordinates @ jnp.array([1, DEPTH_BUFFER_SIZE])
    depths = scene.points @ view_direction  # Larger is nearer to the camera.
    is_object = jnp.arange(len(pixels)) < OBJECT_POINT_COUNT

    # Only the object occludes, because a real scan is not taken from behind the clutter.
    depth_buffer = jnp.full(DEPTH_BUFFER_SIZE**2, -jnp.inf)
    depth_buffer = depth_buffer.at[pixels[:OBJECT_POINT_COUNT]].max(depths[:OBJECT_POINT_COUNT])
    is_visible = depths > depth_buffer[pixels] - DEPTH_TOLERANCE
    is_visible &= (scene.normals @ view_direction > 0) | ~is_object
    for hole_index, radius_draw in zip(hole_indices, hole_radius_draws, strict=True):
        squared_distances = ((scene.points - scene.points[hole_index]) ** 2).sum(1)
        is_visible &= squared_distances > (MAX_HOLE_RADIUS * radius_draw) ** 2
    is_scanned = is_visible | (partial_draw > PARTIAL_PROBABILITY)
    return is_scanned * jnp.exp(0.15 * scene.points @ log_density_gradient)
