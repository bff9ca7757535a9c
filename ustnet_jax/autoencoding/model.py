"""The public class of a trained auto-encoder, which maps shapes to the template's mesh in their frame."""

import functools
from typing import Any, NamedTuple

import numpy as np

from ustnet_jax.autoencoding.codec import AutoencoderCodec, build_network
from ustnet_jax.autoencoding.config import FORMER_DEFAULTS, autoencoder_config, check_config
from ustnet_jax.autoencoding.registrar_storage import restore_registrar
from ustnet_jax.autoencoding.scores import compute_surface_distance
from ustnet_jax.autoencoding.shapes import get_shapes
from ustnet_jax.data.space import SPACE_SCHEMA
from ustnet_jax.errors import UnsuitableShapeError, UserError, require_one_target, warn_unfamiliar
from ustnet_jax.geometry.connectivity import describe_topology_difference
from ustnet_jax.geometry.frames import PERCENT_OF_DIAGONAL, Frame, build_upright_rotation
from ustnet_jax.geometry.shape import Shape, convert_to_shape
from ustnet_jax.models.autoencoders.pure import PureAutoencoder, build_pure_variables
from ustnet_jax.ops.blas import limit_blas_threads
from ustnet_jax.registration.colors import transfer_colors
from ustnet_jax.registration.registrar import NetworkEstimate, Registrar
from ustnet_jax.registration.result import FitRefusedError, Registration
from ustnet_jax.training import checkpoints
from ustnet_jax.training.run_directory import Run

# One reconstruction error is significantly larger than another if their ratio exceeds this.
SIGNIFICANT_ERROR_RATIO = 1.5
MAX_SHAPES_FOR_DOMAIN_CODE = 32
MAX_INTERPOLATED_VERTICES = 50_000_000

ShapeLike = Any  # A Shape, an (N, 3) array or a trimesh object.


class Encoding(NamedTuple):
    """A shape's code, and how it was obtained."""

    code: np.ndarray  # (latent,)
    frame: Frame  # that normalised the shape for the network
    error: float  # the mean distance from the shape to the decoded mesh, in the `TemplateSpace`


class Autoencoder:
    """A trained auto-encoder, as returned by `ust.load`.

    A `surface` model registers scans in any pose and units. The paper's networks take aligned shapes.
    `network` and `variables` are the network as a pure Flax module. The methods share these arguments:

    Args:
        shape, scan, like: a `Shape`, an (N, 3) array or a trimesh object.
        up: the shapes' up axis.
        raw: return the network's single pass, with no fitting.
        force: accept a fit that fails its checks.

    Raises:
        FitRefusedError: if a fit fails its checks.
        UnsuitableShapeError: if SpiralNet is given other faces than its template's, or a network that needs
            normals is given a cloud.
    """

    def __init__(self, run: Run) -> None:
        self.run = run
        self.domains = run.domains
        self.config = autoencoder_config(changes=FORMER_DEFAULTS | run.settings)
        check_config(self.config)
        self.step, items = checkpoints.restore_checkpoint(
            run.directory / "checkpoints", {"model": None, "summary": None}
        )
        summary = items["summary"]
        self.space = SPACE_SCHEMA.deserialize(summary["space"])
        self.codec = AutoencoderCodec(build_network(self.config), items["model"], summary["fixed"])
        self.in_distribution_error = float(summary["familiar_distance"])
        self.network = PureAutoencoder(self.codec.network)
        self.variables = build_pure_variables(self.codec.variables, self.codec.fixed, self.space.frame)

    @property
    def can_register(self) -> bool:
        """Whether `reconstruct`, `encode` and `interpolate` fit the template to their shapes."""
        return self.config.network == "surface"

    @functools.cached_property
    def registrar(self) -> Registrar:
        """The registration pipeline, which is restored on first use."""
        return restore_registrar(self.run, self.space, self.codec)

    def register(self, scan: ShapeLike, *, up: str = "y", force: bool = False) -> Registration:
        """Fit the template to a mesh or a cloud. A scan that is registered already keeps its vertices.

        Returns:
            The fitted mesh, with the scan's colours, and the fit's error and coverage.
        """
        scan = convert_to_shape(scan)
        build_upright_rotation(up)  # Validates `up`, which the locator does not use.
        if self._has_template_topology(scan) and self.registrar.is_registered(scan.vertices):
            registration = Registration(
                shape=self.space.build_mesh(scan.vertices.copy()),
                error=0.0,
                coverage=1.0,
                covered=np.ones(len(scan.vertices), bool),
            )
        else:
            registration = self.fit_template(scan, up)
        vertices = registration.shape.vertices
        colors = transfer_colors(scan, vertices, registration.covered)
        registration = registration._replace(shape=Shape(vertices, self.space.faces.copy(), colors=colors))
        if registration.problem and not force:
            raise FitRefusedError(registration)
        return registration

    def fit_template(self, scan: Shape, up: str = "y") -> Registration:
        """Return the best fit, even if it fails its checks. The scan's topology is ignored."""

        def estimate_with_network() -> NetworkEstimate:
            code, frame, error = self._encode_in_frame(scan, self.space.estimate_frame_from_box(scan, up))
            vertices = self._decode_in_frame(code, frame).vertices
            return NetworkEstimate(vertices, frame.scale, self._is_in_distribution(error))

        with limit_blas_threads():
            return self.registrar.register(scan, estimate_with_network)

    def encode(
        self, shape: ShapeLike, *, up: str = "y", raw: bool = False, force: bool = False
    ) -> np.ndarray:
        """Return the (latent,) code of the fitted shape."""
        return self._encode(shape, up, raw, force).code

    def decode(self, code: Any) -> Shape:
        """Return the mesh for a (latent,) code, in the training data's position and units, with y up.

        Raises:
            UserError: if `code` has another shape.
        """
        code = np.asarray(code, np.float32)
        if code.shape != (self.config.latent,):
            raise UserError(f"the code has shape {code.shape}, not {(self.config.latent,)}")
        return self._decode_in_frame(code, self.space.frame)

    def reconstruct(
        self, shape: ShapeLike, *, up: str = "y", raw: bool = False, force: bool = False
    ) -> Shape:
        """Return the shape with the template's topology, in its own position and units."""
        if self.can_register and not raw:
            return self.register(shape, up=up, force=force).shape
        encoding = self._encode(shape, up, raw, force)
        return self._decode_in_frame(encoding.code, encoding.frame)

    def interpolate(
        self,
        shape: ShapeLike,
        to: str | None = None,
        like: ShapeLike | None = None,
        *,
        frames: int = 8,
        up: str = "y",
        raw: bool = False,
        force: bool = False,
    ) -> list[Shape]:
        """Interpolate linearly from the code of `shape` to another code.

        Args:
            to: the domain whose mean code is the end point.
            like: the shape whose code is the end point.
            frames: the number of meshes, including both ends.

        Returns:
            The decoded meshes, in the position and units of `shape`.

        Raises:
            UserError: unless exactly one of `to` and `like` is given, or if `frames` is out of range.
        """
        require_one_target(to, like)
        max_frames = max(2, MAX_INTERPOLATED_VERTICES // len(self.space.mean))
        if not 2 <= frames <= max_frames:
            raise UserError(f"cannot interpolate in {frames} frames; ask for 2 to {max_frames}")
        start = self._encode(shape, up, raw, force)
        if to is None:
            end_code = self._encode(like, up, raw, force, "the reference shape").code
        else:
            end_code = self._compute_domain_code(to)
        codes = np.linspace(start.code, end_code, frames, dtype=np.float32)
        return [self._decode_in_frame(code, start.frame) for code in codes]

    def _compute_domain_code(self, domain: str) -> np.ndarray:
        """Return the mean code of a domain's training shapes, or of its test shapes if it is held out."""
        self.run.get_domain_index(domain)  # Raises for an unknown domain.
        dataset = self.run.load_dataset()
        split = "train" if len(dataset.select_rows("train", domain)) else "test"
        rows = dataset.select_rows(split, domain, MAX_SHAPES_FOR_DOMAIN_CODE)
        if not len(rows):
            raise UserError(f"domain {domain} has only validation shapes; give one of its shapes as `like`")
        codes = [np.asarray(self.codec.encode(shape)) for shape in get_shapes(dataset, self.space, rows)]
        return np.mean(codes, axis=0)

    def _encode(
        self, shape: ShapeLike, up: str, raw: bool, force: bool, description: str = "the shape"
    ) -> Encoding:
        """Register `shape` if the model can, and encode it. `description` names it in messages."""
        shape = convert_to_shape(shape)
        should_register = self.can_register and not raw
        if should_register:
            registration = self.register(Shape(shape.vertices, shape.faces), up=up, force=True)
            if registration.problem and not force:
                raise FitRefusedError(registration, description)
            shape = registration.shape

        encoding = self._encode_in_frame(shape, self.space.estimate_frame_from_box(shape, up), description)
        # The code represents poses within the training data's range. A larger rotation or offset is removed.
        if should_register or not self._is_in_distribution(encoding.error):
            aligned_frame = self._estimate_aligned_frame(shape)
            if aligned_frame is not None:
                aligned_encoding = self._encode_in_frame(shape, aligned_frame, description)
                if SIGNIFICANT_ERROR_RATIO * aligned_encoding.error < encoding.error:
                    encoding = aligned_encoding

        if not should_register and not self._is_in_distribution(encoding.error):
            error_percent = encoding.error * PERCENT_OF_DIAGONAL
            expected_percent = self.in_distribution_error * PERCENT_OF_DIAGONAL
            cause = (
                f"its up axis is not {up} (see --up), "
                "or that it is not aligned, cropped or meshed as they were"
            )
            warn_unfamiliar(description, error_percent, expected_percent, cause)
        return encoding

    def _estimate_aligned_frame(self, shape: Shape) -> Frame | None:
        """Return the frame that aligns `shape` with the mean shape, by its vertices or by the locator."""
        if self._has_template_topology(shape):
            return self.space.estimate_frame_from_vertices(shape.vertices)
        if self.can_register and (detection := self.registrar.detect_template(shape)):
            posed_mean = detection.estimate.pose.apply(self.registrar.model.mean)
            return self.space.estimate_frame_from_vertices(posed_mean)
        return None

    def _encode_in_frame(self, shape: Shape, frame: Frame, description: str = "the shape") -> Encoding:
        if self.config.network == "spiralnet":
            difference = describe_topology_difference(shape, self.space.template)
            if difference:
                raise UnsuitableShapeError(
                    f"{description} {difference}; "
                    "SpiralNet takes only the template's topology, so train the `surface` network"
                )
        normalized_shape = Shape(frame.normalize(shape.vertices), shape.faces)
        code = self.codec.encode(normalized_shape)
        if code is None:
            raise UnsuitableShapeError(
                f"{description} is a point cloud, and this network needs a mesh for its normals"
            )
        reconstruction = self.space.build_mesh(self.codec.decode(code))
        return Encoding(code, frame, compute_surface_distance(normalized_shape, reconstruction))

    def _decode_in_frame(self, code: np.ndarray, frame: Frame) -> Shape:
        return Shape(frame.denormalize(self.codec.decode(code)), self.space.faces.copy())

    def _is_in_distribution(self, error: float) -> bool:
        return error <= SIGNIFICANT_ERROR_RATIO * self.in_distribution_error

    def _has_template_topology(self, shape: Shape) -> bool:
        return describe_topology_difference(shape, self.space.template) is None
