"""The one call that a front end makes for each input, whichever family the model is of."""

import dataclasses
import warnings
from typing import TYPE_CHECKING, cast

from ustnet_jax.compilation_cache import handle_cache_warning
from ustnet_jax.editing.edit import Corrections, Edit, RefusedEditError, Status
from ustnet_jax.errors import UnsuitableShapeError
from ustnet_jax.geometry.frames import Direction, Frame
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.registration.result import FitRefusedError, Registration
from ustnet_jax.translation.translator import TranslationOptions, Translator

if TYPE_CHECKING:
    from ustnet_jax.autoencoding.model import Autoencoder


@dataclasses.dataclass(frozen=True)
class InferenceOptions:
    """What to compute for a shape. With neither `to` nor `like`, that is its reconstruction.

    Attributes:
        to, like, up, front, raw, force, points, mesh, corrections: As for the methods of `Translator`.
        samples, seed: The number of alternative translations, and the seed that selects them.
        frames: The number of interpolation steps.
        candidate_count: The maximum number of different edits to return. If it is given, a refused edit is
            returned as with `force`.
    """

    to: str | None = None
    like: Shape | None = None
    up: Direction | None = None
    front: Direction | None = None
    raw: bool = False
    force: bool = False
    points: int | None = None
    mesh: bool = False
    samples: int | None = None
    seed: int = 0
    frames: int | None = None
    corrections: Corrections | None = None
    candidate_count: int | None = None

    @property
    def has_target(self) -> bool:
        return self.to is not None or self.like is not None


@dataclasses.dataclass(frozen=True)
class InferenceResult:
    """The model's result for one shape.

    Attributes:
        edit: The status and its reason, with the source and the result or the best attempt.
        shapes: The result, the samples or the frames. It is empty for a refusal that was not forced.
        can_force: Whether `force` would have given shapes.
        registration: The fit, if an auto-encoder registered the shape.
        candidates: With `candidate_count`, the alternative edits. The first is `edit`.
        warnings: The model's warnings, each once.
    """

    edit: Edit
    shapes: list[Shape]
    can_force: bool = False
    registration: Registration | None = None
    candidates: tuple[Edit, ...] = ()
    warnings: tuple[str, ...] = ()


def run_inference(
    model: "Translator | Autoencoder", shape: Shape, options: InferenceOptions
) -> InferenceResult:
    """Apply `model` to `shape`. Call it from one thread at a time, as Python records warnings globally.

    Returns:
        The result. A shape that the model cannot take, or whose result fails its checks, is a refusal.

    Raises:
        UserError: `options` are invalid for this model.
    """
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught_warnings:
        try:
            if isinstance(model, Translator):
                result = _run_translator(model, shape, options)
            else:
                result = _run_autoencoder(model, shape, options)
        except RefusedEditError as error:
            result = InferenceResult(error.edit, [], can_force=bool(error.edit.checks))
        except UnsuitableShapeError as error:
            refusal = Edit(shape, shape, Status.REFUSED, str(error))
            result = InferenceResult(refusal, [], can_force=isinstance(error, FitRefusedError))
    messages = [
        str(warning.message) for warning in caught_warnings if not handle_cache_warning(warning.message)
    ]
    return dataclasses.replace(result, warnings=tuple(dict.fromkeys(messages)))


def find_frame(
    model: "Translator | Autoencoder", shape: Shape, up: Direction | None, front: Direction | None
) -> Frame:
    """Return the frame in which `shape` is upright. A translator finds `up` and `front` if they are None."""
    if isinstance(model, Translator):
        return model.locate(shape, up=up, front=front)[0].frame
    return Frame.from_shape(shape, _get_up_axis(up))


def _run_translator(model: Translator, shape: Shape, options: InferenceOptions) -> InferenceResult:
    up = options.up
    front = options.front
    if not options.has_target:
        result = model.reconstruct(shape, up=up, front=front, points=options.points, mesh=options.mesh)
        return InferenceResult(Edit(shape, result, Status.GENERATED), [result])
    if options.candidate_count is not None and not options.raw:
        edits = model.candidates(
            shape,
            options.to,
            options.like,
            count=options.candidate_count,
            up=up,
            front=front,
            corrections=options.corrections,
        )
        return InferenceResult(edits[0], [edits[0].shape], candidates=tuple(edits))
    shared_options = TranslationOptions(
        up, front, options.raw, options.force, options.points, options.mesh, options.corrections
    )
    edit, shapes = model.compute_translations(
        shape, options.to, options.like, shared_options, options.samples, options.seed, options.frames
    )
    return InferenceResult(edit, shapes)


def _run_autoencoder(model: "Autoencoder", shape: Shape, options: InferenceOptions) -> InferenceResult:
    up = _get_up_axis(options.up)
    if options.has_target:
        frame_count = options.frames or 2
        frames = model.interpolate(
            shape, options.to, options.like, frames=frame_count, up=up, raw=options.raw, force=options.force
        )
        return InferenceResult(
            Edit(shape, frames[-1], Status.GENERATED), frames if options.frames else frames[-1:]
        )
    if options.raw or not model.can_register:
        result = model.reconstruct(shape, up=up, raw=True)
        return InferenceResult(Edit(shape, result, Status.GENERATED), [result])
    registration = model.register(shape, up=up, force=options.force)
    if registration.problem:
        edit = Edit(shape, registration.shape, Status.REFUSED, str(FitRefusedError(registration)))
    else:
        edit = Edit(shape, registration.shape, Status.GENERATED)
    return InferenceResult(edit, [registration.shape], registration=registration)


def _get_up_axis(up: Direction | None) -> str:
    """An auto-encoder assumes y. Its methods are annotated with axis names, but also take a vector."""
    return "y" if up is None else cast("str", up)
