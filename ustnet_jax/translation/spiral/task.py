"""USTNet's training step on registered meshes."""

import jax.numpy as jnp
from jaxtyping import Array, PyTree
from ml_collections import ConfigDict

from ustnet_jax.config import require_setting
from ustnet_jax.data.dataset import Dataset
from ustnet_jax.models.spiral_ustnet import build_spiral_network
from ustnet_jax.training.batches import TrainingShapes
from ustnet_jax.translation import losses
from ustnet_jax.translation.spiral.codec import MeshCodec, align_dataset
from ustnet_jax.translation.spiral.retention import PoseRetention
from ustnet_jax.translation.spiral.template import Template
from ustnet_jax.translation.task import TranslationTask


class SpiralTask(TranslationTask):
    """A `TranslationTask` with spiral networks, a per-vertex L1 reconstruction loss and `PoseRetention`."""

    def __init__(self, config: ConfigDict, dataset: Dataset) -> None:
        domain_count = len(dataset.domain_names)
        require_setting(
            config,
            "model.style",
            config.model.style >= domain_count,
            f"at least {domain_count}, one for each domain",
        )
        self.template = Template.from_dataset(dataset)
        dataset = align_dataset(dataset, self.template)
        super().__init__(
            config,
            dataset,
            build_spiral_network(config.model, self.template.hierarchy, self.template.alignment.means),
        )
        self.target_point_count = self.point_count
        retention = PoseRetention(self.template)
        self.loss_functions["reconstruction"] = lambda outputs: jnp.abs(
            outputs.reconstructions - outputs.inputs
        ).mean()
        self.loss_functions["retention"] = lambda outputs: retention(
            outputs.translations, outputs.inputs, outputs.domains, losses.swap_pairs(outputs.domains)
        )
        # Sampling starts at a random point index, so each mesh is stored as one point of 3V coordinates.
        self.data = self.data._replace(points=self.data.points.reshape(len(self.data.points), 1, -1))

    def sample_clouds(self, data: TrainingShapes, key: Array, domains: Array) -> Array:
        """Return the (batch, V, 3) vertices of a training mesh of each domain, without augmentation."""
        return data.sample_clouds(key, domains, 1).reshape(len(domains), -1, 3)

    def build_codec(self, variables: PyTree) -> MeshCodec:
        return MeshCodec(self.network, variables, self.template)
