"""Keeping the vertices of registered meshes while a dataset is built."""

import collections
import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ustnet_jax.data.dataset import Dataset
from ustnet_jax.data.meshes import Meshes
from ustnet_jax.data.prepare import Source
from ustnet_jax.errors import UserError, print_message
from ustnet_jax.geometry.connectivity import describe_topology_difference
from ustnet_jax.geometry.frames import Frame
from ustnet_jax.geometry.hierarchy import SPIRAL_LENGTH, build_hierarchy, check_spiral_size
from ustnet_jax.geometry.shape import Shape

MAX_REPORTED_MESHES = 10


class _Mesh(NamedTuple):
    source: Source
    shape: Shape


class MeshExtension:
    """The `Extension` that adds `Dataset.meshes`. The template has the most common topology."""

    def __init__(self, spiral_length: int = SPIRAL_LENGTH, dilation: int = 1) -> None:
        check_spiral_size(spiral_length, dilation)
        self.spiral_size = spiral_length, dilation
        self.interned_faces: dict[bytes, np.ndarray] = {}

    def extract_detail(self, source: Source, shape: Shape, frame: Frame, points: int) -> _Mesh:
        """Return the normalised mesh. Raises `UserError` for an STL file or a point cloud."""
        if isinstance(source.origin, Path) and source.origin.suffix.lower() == ".stl":
            raise UserError(f"{source}: STL has no vertex order; export registered meshes as PLY, OBJ or OFF")
        if not shape.is_mesh:
            raise UserError(f"{source}: is a point cloud; registered data needs meshes with the same faces")
        faces = self.interned_faces.setdefault(shape.faces.tobytes(), shape.faces)  # Shared between meshes.
        return _Mesh(source, Shape(frame.normalize(shape.vertices).astype(np.float32), faces))

    def extend(self, dataset: Dataset, details: list[_Mesh]) -> Dataset:
        """Add the meshes. Raises `UserError` if their topologies differ, or none is for training."""
        topologies = [(len(mesh.shape.vertices), id(mesh.shape.faces)) for mesh in details]
        most_common_topology, _ = collections.Counter(topologies).most_common(1)[0]
        reference = details[topologies.index(most_common_topology)]
        _require_one_topology(details, reference)
        is_training = dataset.splits == "train"
        if not is_training.any():
            raise UserError("there are no training shapes to make a template from; add some to train/")
        vertices = np.stack([mesh.shape.vertices for mesh in details])
        template = Shape(
            vertices.mean(0, np.float64, where=is_training[:, None, None]), reference.shape.faces
        )
        meshes = Meshes(
            vertices, template.faces, template.vertices, build_hierarchy(template, *self.spiral_size)
        )
        return dataclasses.replace(dataset, meshes=meshes)


def _require_one_topology(meshes: list[_Mesh], reference: _Mesh) -> None:
    differences = ((source, describe_topology_difference(shape, reference.shape)) for source, shape in meshes)
    messages = [f"{source}: {difference}" for source, difference in differences if difference]
    for line in messages[1:MAX_REPORTED_MESHES]:
        print_message(line)
    if messages:
        raise UserError(
            f"{messages[0]}; the topology of {len(messages)} of {len(meshes)} meshes differs from that of "
            f"{reference.source}; register them to it, or take them out"
        )
