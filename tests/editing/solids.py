"""Small meshes, in normalised units, for the tests of removal, healing and checks."""

import numpy as np
import trimesh

from ustnet_jax.editing.cut_planning import Cut
from ustnet_jax.editing.part_removal import CutThresholds, Division, apply_removal, remove_part
from ustnet_jax.editing.regions import is_inside
from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.surface import Surface, build_welded_surface
from ustnet_jax.geometry.shape import Shape, join_shapes

SEAT = ([-0.4, -0.1, -0.4], [0.4, 0.0, 0.4])
BACK = ([-0.4, -0.1, -0.4], [0.4, 0.75, -0.32])
LEGS = [([x - 0.04, -0.75, z - 0.04], [x + 0.04, -0.05, z + 0.04]) for x in (-0.3, 0.3) for z in (-0.3, 0.3)]
DEFAULT_THRESHOLDS = CutThresholds(*Settings().cut_thresholds[0])


def build_solid(*boxes) -> Shape:
    """Return the union of boxes, each given by two opposite corners, as one manifold."""
    meshes = [trimesh.creation.box(bounds=np.sort(corners, axis=0)) for corners in boxes]
    mesh = trimesh.boolean.union(meshes, engine="manifold") if len(meshes) > 1 else meshes[0]
    return Shape(np.array(mesh.vertices), np.array(mesh.faces))


def mirror_boxes(*boxes) -> list:
    """Return the boxes and their reflections in x."""
    return [np.multiply(corners, [sign, 1, 1]) for corners in boxes for sign in (1, -1)]


def build_surface(*shapes: Shape, names: tuple[str, ...] = ()) -> Surface:
    """Join and weld the shapes. `names` gives the object name of each."""
    joined_shape = join_shapes(shapes)
    face_counts = [len(shape.faces) for shape in shapes]
    objects = np.array(names, object).repeat(face_counts) if names else None
    return build_welded_surface(Shape(joined_shape.vertices, joined_shape.faces, face_objects=objects))


def remove_samples(surface: Surface, is_part: np.ndarray, thresholds=DEFAULT_THRESHOLDS) -> Division:
    """Run `remove_part` with the evidence of a segmenter that is certain of the mask `is_part`."""
    evidence = is_part - thresholds.threshold
    return remove_part(surface, evidence, surface.find_mirror_axes((0,)), thresholds, Settings())


def build_box_planes(low, high) -> np.ndarray:
    return np.r_[np.c_[np.eye(3), high], np.c_[-np.eye(3), np.negative(low)]]


def cut_box(surface: Surface, low, high) -> Division:
    """Remove the box between two corners from every component."""
    planes = build_box_planes(low, high)
    cut = Cut(planes, np.ones(surface.face_components.max() + 1, bool))
    is_removed = is_inside(planes, surface.points)
    is_face_removed = np.zeros(len(surface.shape.faces), bool)
    return apply_removal(surface, is_face_removed, [cut], is_removed, is_removed - 0.5, Settings())


def cut_above(surface: Surface, height: float) -> Division:
    return cut_box(surface, [-2, height, -2], [2, 2, 2])


def compute_volume(shape: Shape) -> float:
    return trimesh.Trimesh(shape.vertices, shape.faces, process=False).volume
