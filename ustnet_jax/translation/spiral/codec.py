"""The spiral networks in evaluation mode."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree
from ml_collections import ConfigDict

from ustnet_jax.data.dataset import Dataset
from ustnet_jax.errors import UnsuitableShapeError
from ustnet_jax.geometry.connectivity import describe_topology_difference
from ustnet_jax.geometry.frames import PERCENT_OF_DIAGONAL, Direction, Frame
from ustnet_jax.geometry.pose.category import Category
from ustnet_jax.geometry.pose.locating import LocatedObject, orient_object
from ustnet_jax.geometry.pose.selection import Selection
from ustnet_jax.geometry.sampling import sample_points
from ustnet_jax.geometry.shape import MAX_VERTICES, Shape
from ustnet_jax.models.spiral_ustnet import build_spiral_network
from ustnet_jax.models.ustnet import Codes, USTNet
from ustnet_jax.translation.codec import Codec
from ustnet_jax.translation.spiral.alignment import Alignment
from ustnet_jax.translation.spiral.template import Template


class MeshCodec(Codec):
    """A `Codec` whose inputs and outputs are the (V, 3) vertices of aligned, registered meshes."""

    is_registered = True
    distance_description = "mean Euclidean between corresponding vertices"

    def __init__(self, network: USTNet, variables: PyTree, template: Template) -> None:
        super().__init__(network, variables)
        self.template = template
        self.default_point_count = self.training_point_count
        self.max_result_count = max(2, MAX_VERTICES // self.training_point_count)

    @classmethod
    def from_checkpoint(cls, model_config: ConfigDict, variables: PyTree, summary: PyTree) -> Self:
        template = Template.from_arrays(summary["template"])
        network = build_spiral_network(model_config, template.hierarchy, template.alignment.means)
        return cls(network, variables, template)

    def serialize_constants(self) -> dict[str, Any]:
        return {"template": self.template.to_arrays()}

    @staticmethod
    def locate_objects(
        shape: Shape, category: Category | None, up: Direction | None = None, front: Direction | None = None
    ) -> list[LocatedObject]:
        """Return the whole mesh as the only object."""
        return [orient_object(Selection(shape), category, up, front)]

    def compute_center_and_scale(self, points: Array) -> tuple[Array, Array]:
        alignment = Alignment(*map(jnp.asarray, self.template.alignment))  # ty: ignore[invalid-argument-type]
        return alignment.compute_center_and_scale(points)

    def prepare_input(self, shape: Shape, frame: Frame, label: str) -> tuple[np.ndarray, Frame]:
        """Align the mesh's vertices. Raise `UnsuitableShapeError` if it lacks the template's topology."""
        if difference := describe_topology_difference(shape, self.to_shape(self.template.alignment.means[0])):
            raise UnsuitableShapeError(
                f"{label} {difference}; a spiral model takes only meshes that are registered to its "
                "training shapes"
            )
        frame = self.template.alignment.compute_frame(shape.vertices, frame.rotation)
        return frame.normalize(shape.vertices).astype(np.float32), frame

    def prepare_dataset(self, dataset: Dataset) -> Dataset:
        return align_dataset(dataset, self.template)

    def split_inputs(self, clouds: Any) -> Any:
        """Return each whole mesh as its only subset."""
        return clouds[:, None]

    def split_prior(self, prior: np.ndarray) -> np.ndarray:
        return prior[None]

    def decode(self, codes: Codes, point_count: int | None = None) -> np.ndarray:
        """Return (batch, V, 3) vertices. `point_count` is ignored."""
        return self._decode_chunk(codes, np.zeros(0, np.float32))

    def decode_shapes(
        self, codes: Codes, frame: Frame, source: Shape | None, point_count: int | None, as_mesh: bool
    ) -> list[Shape]:
        """Return copies of `source` with decoded vertices, or `point_count` surface samples of each."""
        source = source or Shape(self.template.alignment.means[0], self.template.faces.copy())
        meshes = [
            dataclasses.replace(source, vertices=frame.denormalize(vertices))
            for vertices in self.decode(codes)
        ]
        return [Shape(sample_points(mesh, point_count)) for mesh in meshes] if point_count else meshes

    def compute_errors(self, inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return the mean distances between corresponding vertices, in percent of the input's diagonal."""
        scales = np.array([Frame.from_shape(self.to_shape(vertices)).scale for vertices in inputs])
        return PERCENT_OF_DIAGONAL * np.linalg.norm(outputs - inputs, axis=2).mean(1) / scales

    def to_shape(self, points: np.ndarray) -> Shape:
        """Return the mesh with these (V, 3) vertices and the template's faces."""
        return Shape(points.astype(np.float64), self.template.faces)


def align_dataset(dataset: Dataset, template: Template) -> Dataset:
    """Return a dataset of registered meshes with their aligned (shapes, V, 3) vertices as its `points`."""
    assert dataset.meshes is not None
    return dataclasses.replace(dataset, points=template.alignment.align_meshes(dataset.meshes.vertices))
