"""The `Task` that trains the locator on simulated scans."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, PyTree

from ustnet_jax.models.locator import Descriptors, Locator, OrientedPoints, compute_descriptors
from ustnet_jax.registration.scan_simulator import SCAN_POINT_COUNT, ScanLabels, ScanSimulator
from ustnet_jax.registration.shape_model import SHAPE_MODEL_SCHEMA, ShapeModel
from ustnet_jax.training.optimizers import apply_gradients, build_muon, build_schedule
from ustnet_jax.training.streaming import transfer_data
from ustnet_jax.training.task import Losses, State, ValidationResult

BATCH_SIZE = 4
QUERY_COUNT = 128
QUERY_SLICE = slice(None, None, SCAN_POINT_COUNT // QUERY_COUNT)
PEAK_LEARNING_RATE = 0.012
# A point's label is a softmax over the landmarks, by their distance and the similarity of their normals.
LABEL_WIDTH = 0.03
LABEL_NORMAL_WEIGHT = 2.0
CORRECT_LANDMARK_RADIUS = 0.1


class LocatorData(NamedTuple):
    """The arrays from which batches are sampled, in the shape model's units."""

    shapes: Float[Array, "shapes vertices 3"]
    simulator: ScanSimulator
    landmarks: tuple[Array, Array]  # their (landmarks, 3) positions and normals on the mean shape


class LocatorBatch(NamedTuple):
    """Simulated scans, and the targets for their query points. The last class is clutter."""

    surfaces: OrientedPoints
    labels: Float[Array, "batch queries classes"]
    is_correct_class: Bool[Array, "batch queries classes"]  # for the accuracy metric
    outward_normals: Float[Array, "batch queries 3"]


class LocatorTask:
    """Trains `network` for `steps` steps on scans of `shapes`, from which `model` was built."""

    def __init__(self, network: Locator, model: ShapeModel, shapes: np.ndarray, steps: int) -> None:
        self.network = network
        self.model = model
        self.steps = steps
        self.optimizer = build_muon(build_schedule("cosine", PEAK_LEARNING_RATE, steps))
        scaled_shapes = (shapes / model.scale).astype(np.float32)
        landmarks = tuple(np.array(model.compute_landmarks(model.mean), np.float32))
        self.data = transfer_data(LocatorData(scaled_shapes, ScanSimulator.from_model(model), landmarks))  # ty: ignore[invalid-argument-type]

    def init(self, key: Array) -> State:
        """Initialise the network's variables and the optimiser's state."""
        descriptor_shapes = jax.eval_shape(
            lambda data: _compute_query_descriptors(self.sample_batch(data, key, key).surfaces), self.data
        )
        variables = self.network.init(key, Descriptors(*map(jnp.zeros_like, descriptor_shapes)))
        return State(variables, self.optimizer.init(variables["params"]))

    def sample_batch(self, data: LocatorData, key: Array, step: Array) -> LocatorBatch:
        """Simulate scans of shapes that interpolate or extrapolate random pairs of training shapes."""
        row_key, blend_key, scan_key = jax.random.split(key, 3)
        first_shapes, second_shapes = data.shapes[
            jax.random.randint(row_key, (2, BATCH_SIZE), 0, len(data.shapes))
        ]
        blend_weights = jax.random.uniform(blend_key, (BATCH_SIZE, 1, 1), minval=-0.3, maxval=0.5)
        shapes = first_shapes + blend_weights * (second_shapes - first_shapes)
        surfaces, true_labels = jax.vmap(data.simulator.simulate)(
            shapes, jax.random.split(scan_key, BATCH_SIZE)
        )
        true_labels = ScanLabels(*(array[:, QUERY_SLICE] for array in true_labels))

        landmark_points, landmark_normals = data.landmarks
        squared_distances = ((true_labels.template_points[:, :, None] - landmark_points) ** 2).sum(-1)
        normal_similarities = LABEL_NORMAL_WEIGHT * true_labels.template_normals @ landmark_normals.T
        label_logits = normal_similarities - squared_distances / (2 * LABEL_WIDTH**2)
        is_clutter = true_labels.is_clutter[..., None]
        labels = jnp.concatenate([jax.nn.softmax(label_logits) * ~is_clutter, is_clutter], axis=-1)
        is_near = squared_distances < CORRECT_LANDMARK_RADIUS**2
        is_correct_class = jnp.concatenate([is_near & ~is_clutter, is_clutter], axis=-1)
        return LocatorBatch(surfaces, labels, is_correct_class, true_labels.outward_normals)

    def step(self, state: State, batch: LocatorBatch, key: Array) -> tuple[State, Losses]:
        """Take one optimiser step. The metric "located" is the accuracy on points that are not clutter."""
        descriptors = _compute_query_descriptors(batch.surfaces)
        object_mask = 1 - batch.labels[..., -1]

        def compute_loss(params: PyTree) -> tuple[Array, Array]:
            logits, outward_logits = self.network.apply({"params": params}, descriptors)
            is_outward = (descriptors.normals * batch.outward_normals).sum(-1) > 0
            orientation_losses = optax.sigmoid_binary_cross_entropy(outward_logits, is_outward) * object_mask  # ty: ignore[invalid-argument-type]
            return (optax.softmax_cross_entropy(logits, batch.labels) + orientation_losses).mean(), logits

        params = state.model["params"]
        (loss, logits), gradients = jax.value_and_grad(compute_loss, has_aux=True)(params)
        params, optimizer_state = apply_gradients(self.optimizer, gradients, state.optimizer, params)
        predictions = logits.argmax(-1, keepdims=True)
        is_correct = jnp.take_along_axis(batch.is_correct_class, predictions, axis=-1)[..., 0]
        accuracy = (is_correct * object_mask).sum() / (object_mask.sum() + 1e-9)
        return State({"params": params}, optimizer_state), {"loss": loss, "located": accuracy}

    def validate(self, model: PyTree) -> ValidationResult:
        """Return no scores, and the shape model as the summary to store beside the weights."""
        return ValidationResult({}, SHAPE_MODEL_SCHEMA.serialize(self.model))


def _compute_query_descriptors(surfaces: OrientedPoints) -> Descriptors:
    return compute_descriptors(surfaces, surfaces.points[:, QUERY_SLICE], surfaces.normals[:, QUERY_SLICE])
