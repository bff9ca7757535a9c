"""The user's class for a trained USTNet: it maps shapes to shapes in the same coordinates and units."""

import functools
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PyTree

from ustnet_jax.editing.donor_selection import DonorPart
from ustnet_jax.editing.edit import Check, Corrections, Edit, RefusedEditError, Status
from ustnet_jax.editing.editor import Editor, VertexEditor
from ustnet_jax.editing.inputs import EncodedShape, Target
from ustnet_jax.editing.named_removal import select_removed_faces
from ustnet_jax.editing.patching import interpolate_edit
from ustnet_jax.editing.storage import open_relations
from ustnet_jax.errors import UnsuitableShapeError, UserError, require_one_target, warn_unfamiliar
from ustnet_jax.filesystem import open_output
from ustnet_jax.geometry.frames import Direction, Frame
from ustnet_jax.geometry.pose.category import Category
from ustnet_jax.geometry.pose.locating import LocatedObject
from ustnet_jax.geometry.sampling import sample_points
from ustnet_jax.geometry.shape import Shape, convert_to_shape
from ustnet_jax.models.ustnet import Codes, USTNet
from ustnet_jax.ops.blas import limit_blas_threads
from ustnet_jax.training import checkpoints
from ustnet_jax.training.run_directory import Run
from ustnet_jax.translation.category import load_category
from ustnet_jax.translation.codec import Codec
from ustnet_jax.translation.config import check_model, is_spiral_config, restore_config
from ustnet_jax.translation.input_checks import REFERENCE_LABEL, SOURCE_LABEL, InputChecker
from ustnet_jax.translation.raw_output import check_output_size, generate_shapes, interpolate_styles
from ustnet_jax.translation.refinement import CodeRefiner
from ustnet_jax.translation.spiral.codec import MeshCodec
from ustnet_jax.translation.styles import STYLE_BANK_SCHEMA

NO_EDITOR_REASON = "training has not finished, so this is the generator's raw output"

ShapeLike = Any  # A Shape, an (N, 3) array or a trimesh object.


class TranslationOptions(NamedTuple):
    """The keyword arguments that `translate`, `sample` and `interpolate` share. See `Translator`."""

    up: Direction | None
    front: Direction | None
    raw: bool
    force: bool
    points: int | None
    mesh: bool
    corrections: Corrections | None = None


class NormalizedPoints(NamedTuple):
    """The networks' inputs. `points * scale + centre` restores the original coordinates."""

    points: Float[Array, "*batch points 3"]
    centre: Float[Array, "*batch 1 3"]
    scale: Float[Array, "*batch 1 1"]


class Translator:
    """A trained USTNet and its editor. `ust.load` gives one.

    A translation is an edit of the shape itself, or with `raw` the generator's own output. Results lie in the
    input's position, orientation and units. The methods share these arguments:

    Args:
        shape: a `Shape`, an (N, 3) array or a trimesh object.
        to: the name of the target domain, from `domains`.
        like: a shape whose trait to copy, in place of `to`.
        up, front: the shape's directions, as an axis such as "-y" or as a vector. They are found from the
            shape unless given. `up` holds for `like` too.
        raw: give the generator's cloud, and no edit.
        force: give the best attempt where every edit fails its checks, or the shape is of another category.
        points: give a cloud of this size. The generator's own has 2,500 points.
        mesh: give the generator's own surface, which is AtlasNet's patches. It implies `raw`.
        corrections: the user's choice of donor, of objects to remove, and marks. `raw` ignores them.

    Raises:
        UserError: for an unknown domain, for both or neither of `to` and `like`, or for a count out of range.
        UnsuitableShapeError: if the shape holds several objects; or if the model is a spiral model and the
            shape does not have its template's faces.
        RefusedEditError: from `translate`, `sample` and `interpolate` without `raw`: if no edit passes its
            checks, if the shape is not of the model's category, or if it is a mesh that cannot be edited.
    """

    def __init__(self, run: Run) -> None:
        """Restore the newest checkpoint of `run`."""
        self.run = run
        self.domains = run.domains
        self.config = restore_config(run.settings)
        check_model(self.config)
        self.step, items = checkpoints.restore_checkpoint(
            run.directory / "checkpoints", {"model": None, "summary": None}
        )
        summary = items["summary"]
        codec_class = MeshCodec if is_spiral_config(self.config) else Codec
        self.codec = codec_class.from_checkpoint(self.config.model, items["model"]["network"], summary)
        self.is_registered = self.codec.is_registered
        self.style_bank = STYLE_BANK_SCHEMA.deserialize(summary)
        self.refiner = CodeRefiner(
            self.codec, self.style_bank, self.config.refinement_steps, self.config.style_emphasis
        )
        self.validation_errors = summary["validation_errors"]

    @functools.cached_property
    def editor(self) -> Editor | None:
        """The editor, or None if the run's training has not finished."""
        if self.is_registered:
            return VertexEditor(self.codec.decode, self.domains, {})
        relations = open_relations(
            self.run, self.config, self.step, self.style_bank.contents, self.decode_in_domains
        )
        return None if relations is None else Editor(self.codec.decode, self.domains, relations)

    @functools.cached_property
    def category(self) -> Category | None:
        """The training shapes' occupancy grids, or None if the run has neither them nor its dataset."""
        return load_category(self.run)

    @functools.cached_property
    def _input_checker(self) -> InputChecker:
        return InputChecker(self.codec, self.style_bank, self.category, self.validation_errors)

    # The pure interface, which works under the caller's `jit`, `vmap` and `grad`.

    @property
    def network(self) -> USTNet:
        """The Flax module. Call it as `network.apply(variables, clouds, method="encode")`."""
        return self.codec.network

    @property
    def variables(self) -> PyTree:
        """The trained `params` and `batch_stats`."""
        return self.codec.variables

    def normalize(self, points: ArrayLike) -> NormalizedPoints:
        """Centre and scale (..., N, 3) shapes as in training, without rotating them."""
        points = jnp.asarray(points)
        center, scale = jnp.vectorize(self.codec.compute_center_and_scale, signature="(n,3)->(3),()")(points)
        center = center[..., None, :]
        scale = scale[..., None, None]
        return NormalizedPoints((points - center) / scale, center, scale)

    def style_for(self, content: Float[ArrayLike, "batch content"], to: str) -> Float[Array, "batch style"]:
        """Return the styles that `translate(to=...)` uses for shapes with these content codes.

        Raises:
            UserError: if the model has no domain named `to`.
        """
        return self.refiner.predict_styles(jnp.asarray(content), self.run.get_domain_index(to))

    # The interface on shapes.

    @limit_blas_threads()
    def locate(
        self, shape: ShapeLike, *, up: Direction | None = None, front: Direction | None = None
    ) -> list[LocatedObject]:
        """Return each object in the shape: its `faces`, and its `frame`, which has its `up` and `front`."""
        return self.codec.locate_objects(convert_to_shape(shape), self.category, up, front)

    def encode(
        self, shape: ShapeLike, *, up: Direction | None = None, front: Direction | None = None
    ) -> Codes:
        """Return the shape's codes, of shapes (model.content,) and (model.style,)."""
        codes = self._refine_codes(self._encode_and_warn(shape, up, front)).codes
        return Codes(codes.content[0], codes.style[0])

    def decode(self, content: Any, style: Any, *, points: int | None = None, mesh: bool = False) -> Shape:
        """Return the shape for two of `encode`'s codes: y up, centred, with a diagonal of about 2."""
        content = np.asarray(content, np.float32)
        style = np.asarray(style, np.float32)
        actual_shapes = (content.shape, style.shape)
        expected_shapes = ((self.config.model.content,), (self.config.model.style,))
        if actual_shapes != expected_shapes:
            raise UserError(f"the codes have shapes {actual_shapes}, not {expected_shapes}")
        return generate_shapes(self.codec, Codes(content[None], style[None]), None, points, mesh)[0]

    def reconstruct(
        self,
        shape: ShapeLike,
        *,
        up: Direction | None = None,
        front: Direction | None = None,
        points: int | None = None,
        mesh: bool = False,
    ) -> Shape:
        """Return the generator's output for the shape's own codes."""
        source = self._refine_codes(self._encode_and_warn(shape, up, front))
        return generate_shapes(self.codec, source.codes, source, points, mesh)[0]

    def translate(
        self,
        shape: ShapeLike,
        to: str | None = None,
        like: ShapeLike | None = None,
        *,
        up: Direction | None = None,
        front: Direction | None = None,
        raw: bool = False,
        force: bool = False,
        points: int | None = None,
        mesh: bool = False,
        corrections: Corrections | None = None,
    ) -> Shape:
        """Give the shape the trait of the domain `to`, or that of the shape `like`."""
        options = TranslationOptions(up, front, raw, force, points, mesh, corrections)
        edit, shapes = self.compute_translations(shape, to, like, options)
        _warn_about_status(edit)
        return shapes[0]

    def edit(
        self,
        shape: ShapeLike,
        to: str | None = None,
        like: ShapeLike | None = None,
        *,
        up: Direction | None = None,
        front: Direction | None = None,
        corrections: Corrections | None = None,
    ) -> Edit:
        """Return the translation with its changed parts and its checks. A refusal does not raise."""
        return self.candidates(shape, to, like, count=1, up=up, front=front, corrections=corrections)[0]

    def candidates(
        self,
        shape: ShapeLike,
        to: str | None = None,
        like: ShapeLike | None = None,
        *,
        count: int = 4,
        up: Direction | None = None,
        front: Direction | None = None,
        corrections: Corrections | None = None,
    ) -> list[Edit]:
        """Return one to `count` different edits, the best first and refused ones last."""
        if count < 1:
            raise UserError(f"cannot give {count} candidates; ask for at least 1")
        source = self._encode_and_warn(shape, up, front, corrections=corrections)
        target = self._resolve_target(source, to, like, up)
        edits = self._compute_edits(source, target, count, corrections or Corrections())
        if refusal := self._refuse_uneditable_mesh(edits[0]):
            return [refusal]
        category_checks = self._input_checker.check_category(source, target.reference)
        return [_add_failed_checks(edit, category_checks) for edit in edits]

    def sample(
        self,
        shape: ShapeLike,
        to: str,
        count: int,
        *,
        seed: int = 0,
        up: Direction | None = None,
        front: Direction | None = None,
        raw: bool = False,
        force: bool = False,
        points: int | None = None,
        mesh: bool = False,
        corrections: Corrections | None = None,
    ) -> list[Shape]:
        """Return `count` translations, each modelled on a training shape of `to` that `seed` chooses."""
        options = TranslationOptions(up, front, raw, force, points, mesh, corrections)
        edit, shapes = self.compute_translations(shape, to, None, options, sample_count=count, seed=seed)
        _warn_about_status(edit)
        return shapes

    def interpolate(
        self,
        shape: ShapeLike,
        to: str | None = None,
        like: ShapeLike | None = None,
        *,
        frames: int = 8,
        up: Direction | None = None,
        front: Direction | None = None,
        raw: bool = False,
        force: bool = False,
        points: int | None = None,
        mesh: bool = False,
        corrections: Corrections | None = None,
    ) -> list[Shape]:
        """Return `frames` even steps to the translation. `raw` interpolates the style code (Figure 1)."""
        options = TranslationOptions(up, front, raw, force, points, mesh, corrections)
        edit, shapes = self.compute_translations(shape, to, like, options, frame_count=frames)
        _warn_about_status(edit)
        return shapes

    def list_donors(self, domain: str | None = None) -> list[DonorPart]:
        """Return the parts that edits can add: those of the domain with this name, or else of all domains.

        Raises:
            UserError: if the model has no such domain.
        """
        if domain is not None:
            self.run.get_domain_index(domain)
        donors = self.editor.donor_parts if self.editor else []
        return [donor for donor in donors if domain in (None, donor.domain)]

    def draw_donors(
        self, path: str | os.PathLike[str], domain: str | None = None, *, overwrite: bool = False
    ) -> None:
        """Write a PNG file that shows each part of `list_donors(domain)`, with its name and triangle count.

        Raises:
            UserError: if `path` does not end in .png, or has different content and `overwrite` is false; or
                if there are no donors.
        """
        from ustnet_jax.editing.donor_figure import render_donors  # Matplotlib is slow to import.

        if Path(path).suffix.lower() != ".png":
            raise UserError(f"{path}: the picture's name must end in .png")
        if not (donors := self.list_donors(domain)):
            raise UserError("there are no donors to draw")
        with open_output(Path(path), overwrite) as file:
            file.write(render_donors(donors, self.domains))

    # The stages of a translation, which the front ends, training and evaluation also call.

    def compute_translations(
        self,
        shape: ShapeLike,
        to: str | None,
        like: ShapeLike | None,
        options: TranslationOptions,
        sample_count: int | None = None,
        seed: int = 0,
        frame_count: int | None = None,
    ) -> tuple[Edit, list[Shape]]:
        """Compute the shapes of `translate`, `sample` or `interpolate`.

        Args:
            shape, to, like, options: as described for the class, which also lists the errors.
            sample_count: the number of random styles of the target domain, or None for its best style.
            seed: seeds the choice of those styles.
            frame_count: the number of interpolation steps to each translation, or None for only the last.

        Returns:
            An edit that holds the status and the checks, and the shapes, ordered by style and then by frame.
        """
        if sample_count is not None and (sample_count < 1 or seed < 0):
            raise UserError(f"cannot draw {sample_count} samples with seed {seed}; give at least 1 and 0")
        if frame_count is not None and frame_count < 2:
            raise UserError(f"cannot interpolate in {frame_count} frames; ask for at least 2")
        check_output_size(self.codec, options.points, (sample_count or 1) * (frame_count or 1))
        source = self._encode_and_warn(shape, options.up, options.front, corrections=options.corrections)
        target = self._resolve_target(source, to, like, options.up)
        if sample_count:
            styles = self.style_bank.sample_styles(target.domain, sample_count, seed)
            target = target._replace(styles=styles, seed=seed)
        fractions = np.linspace(0, 1, frame_count).tolist() if frame_count else [1.0]

        def generate_raw_shapes() -> list[Shape]:
            styles = self.refiner.emphasize_styles(target.styles)
            codes = interpolate_styles(self._refine_codes(source), styles, fractions)
            return generate_shapes(self.codec, codes, source, options.points, options.mesh)

        if options.raw or options.mesh:
            shapes = generate_raw_shapes()
            return Edit(source.shape, shapes[-1], Status.GENERATED), shapes

        edits = self._sample_edits(source, target, options.corrections or Corrections())
        if refusal := self._refuse_uneditable_mesh(edits[0]):
            raise RefusedEditError(refusal)
        first = _add_failed_checks(edits[0], self._input_checker.check_category(source, target.reference))
        if first.status == Status.REFUSED and not options.force:
            raise RefusedEditError(first)
        if edits[0].status == Status.GENERATED:
            shapes = generate_raw_shapes()
            return Edit(source.shape, shapes[-1], first.status, first.reason, checks=first.checks), shapes
        shapes = [interpolate_edit(edit, fraction) for edit in edits for fraction in fractions]
        if options.points:
            shapes = [Shape(sample_points(result, options.points)) for result in shapes]
        return first, shapes

    def encode_shape(
        self,
        shape: Shape,
        up: Direction | None = None,
        front: Direction | None = None,
        label: str = SOURCE_LABEL,
        remove_names: Sequence[str] = (),
    ) -> EncodedShape:
        """Locate the object in a shape, and encode and reconstruct it.

        Args:
            shape: a mesh or a cloud, in any pose.
            up, front: the object's directions, or None to estimate them.
            label: the name of the shape in error messages.
            remove_names: as in `Corrections`. Of several objects, those that they name entirely are ignored.

        Raises:
            UnsuitableShapeError: if the shape holds several objects, or lacks a spiral model's topology.
        """
        objects = self.codec.locate_objects(shape, self.category, up, front)
        if len(objects) > 1 and shape.is_mesh:
            is_face_named = select_removed_faces(shape, remove_names)
            objects = [
                located_object for located_object in objects if not is_face_named[located_object.faces].all()
            ] or objects
        if len(objects) > 1:
            raise UnsuitableShapeError(
                f"{label} holds {len(objects)} separate objects; save each in a file of its own"
            )
        return self._encode_object(shape, objects[0], label)

    def encode_upright_shape(self, shape: Shape) -> EncodedShape:
        """Encode a shape that is known to be one object in the training pose, as a dataset's shapes are."""
        indices = np.arange(len(shape.faces if shape.is_mesh else shape.vertices))
        return self._encode_object(
            shape, LocatedObject(indices, shape, Frame.from_shape(shape)), SOURCE_LABEL
        )

    def build_domain_target(self, source: EncodedShape, domain: int) -> Target:
        """Return the target with the style of the domain of index `domain` that best suits `source`."""
        return Target(domain, self.style_bank.predict_styles(source.codes.content, domain))

    def decode_in_domains(self, shapes: Sequence[Shape], domains: Sequence[int]) -> list[np.ndarray]:
        """Return, for each domain index, the (shapes, N, 3) normalised translations of upright `shapes`."""
        contents = np.concatenate([self.encode_upright_shape(shape).codes.content for shape in shapes])
        return [
            self.codec.decode(Codes(contents, self.style_bank.predict_styles(contents, domain)))
            for domain in domains
        ]

    def _encode_object(self, shape: Shape, located_object: LocatedObject, label: str) -> EncodedShape:
        cloud, frame = self.codec.prepare_input(located_object.shape, located_object.frame, label)
        codes = self.codec.encode(cloud[None])
        domain = self.style_bank.classify_style(codes.style[0])
        reconstruction = self.codec.decode(codes)[0]
        return EncodedShape(shape, frame, cloud, codes, reconstruction, domain, located_object.faces)

    def _refine_codes(self, encoded: EncodedShape) -> EncodedShape:
        """Prepare `encoded` for the generator's own output. An edit does not need this slower step."""
        return encoded._replace(codes=self.refiner.refine_codes(encoded.codes, encoded.cloud[None]))

    def _encode_and_warn(
        self,
        shape: ShapeLike,
        up: Direction | None,
        front: Direction | None,
        label: str = SOURCE_LABEL,
        corrections: Corrections | None = None,
    ) -> EncodedShape:
        """Encode a user's shape, and warn if its reconstruction error is unusually large."""
        corrections = corrections or Corrections()
        if up is None and front is None:
            up = corrections.up
            front = corrections.front
        with limit_blas_threads():
            encoded = self.encode_shape(convert_to_shape(shape), up, front, label, corrections.remove_names)
        if errors := self._input_checker.find_unusual_error(encoded):
            warn_unfamiliar(label, *errors, self._input_checker.diagnose_pose(encoded))
        return encoded

    @limit_blas_threads()
    def _compute_edits(
        self, source: EncodedShape, target: Target, count: int, corrections: Corrections
    ) -> list[Edit]:
        """Return up to `count` edits, or the generator's output if the run has no editor yet."""
        if self.editor:
            return self.editor.create_edits(source, target, count, corrections)
        codes = Codes(source.codes.content, target.styles[:1])
        result = generate_shapes(self.codec, codes, source, None, False)[0]
        return [Edit(source.shape, result, Status.GENERATED, NO_EDITOR_REASON)]

    def _refuse_uneditable_mesh(self, edit: Edit) -> Edit | None:
        """Return a refusal if `edit` would replace a mesh with the generator's cloud, and otherwise None."""
        if edit.status != Status.GENERATED or not edit.source.is_mesh:
            return None
        cause = "these domains cannot be edited" if self.editor else "training has not finished"
        reason = f"{cause}, so the mesh would be lost; --raw gives the generator's point cloud"
        return Edit(edit.source, edit.source, Status.REFUSED, reason)

    def _resolve_target(
        self, source: EncodedShape, to: str | None, like: ShapeLike | None, up: Direction | None
    ) -> Target:
        require_one_target(to, like)
        if to is None:
            return Target.from_reference(self._encode_and_warn(like, up, None, REFERENCE_LABEL))
        return self.build_domain_target(source, self.run.get_domain_index(to))

    def _sample_edits(self, source: EncodedShape, target: Target, corrections: Corrections) -> list[Edit]:
        """Draw an edit per target style from the best that pass their checks, with repeats if too few do."""
        count = len(target.styles)
        candidates = self._compute_edits(source, target, 2 * count - 1, corrections)
        edits = [edit for edit in candidates if edit.status != Status.REFUSED] or candidates[:1]
        indices = np.resize(np.random.default_rng(target.seed).permutation(len(edits)), count)
        return [edits[index] for index in indices]


def _add_failed_checks(edit: Edit, checks: list[Check]) -> Edit:
    return edit.with_checks([*checks, *edit.checks]) if checks else edit


def _warn_about_status(edit: Edit) -> None:
    """Issue the reason for the edit's status, if any, as a warning at the user's call."""
    if edit.reason:
        warnings.warn(edit.reason, stacklevel=3)
