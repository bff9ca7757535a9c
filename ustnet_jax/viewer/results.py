"""Computing the viewer's results with a model of either family, behind LRU caches."""

import dataclasses
import functools
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from ustnet_jax.autoencoding.model import Autoencoder
from ustnet_jax.editing.corrections_file import SavedCorrections, compute_geometry_digest
from ustnet_jax.editing.edit import Corrections, Edit, Status
from ustnet_jax.editing.marked_examples import MarkedPart
from ustnet_jax.errors import UserError
from ustnet_jax.geometry.frames import AXES, Frame, build_upright_rotation
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.inference import InferenceOptions, InferenceResult, find_frame, run_inference
from ustnet_jax.registration.result import Registration
from ustnet_jax.translation.translator import Translator
from ustnet_jax.viewer.catalogue import AUTO_ORIENTATION, CatalogEntry, Orientation
from ustnet_jax.viewer.state import Query, ViewerState

INTERPOLATION_STEP_COUNT = 10
MAX_CANDIDATES = 6


class ResultRequest(NamedTuple):
    """Everything that determines a result, and so its cache key. `raw` asks for the network's own output."""

    query: Query
    orientation: Orientation = AUTO_ORIENTATION
    reference_orientation: Orientation = AUTO_ORIENTATION
    corrections: Corrections = Corrections()
    raw: bool = False


class Result(NamedTuple):
    """The edit to display, with the warnings of the reader and the model."""

    edit: Edit
    warnings: tuple[str, ...]
    registration: Registration | None = None  # of a scan that an auto-encoder registered
    marked_part: MarkedPart | None = None  # of a query that marks a part, which `edit` removes


class ResultCache:
    """Memoises the model's results. Use it from one thread, as Python records warnings globally.

    The getters raise `UserError` if a file is unreadable or the model gives no shape.

    Attributes:
        is_translator: Whether the model is a `Translator`.
        can_register: Whether the model is an auto-encoder that registers scans.
        read_entry: Maps a `CatalogEntry` to its `LoadedShape`.
        get_frame: Maps an entry and an `Orientation` to the `Frame` in which the shape is upright.
        get_result: Maps a `ResultRequest` to its `Result`.
        get_interpolation: Maps a request to `INTERPOLATION_STEP_COUNT + 1` shapes, from source to result.
    """

    def __init__(self, model: Translator | Autoencoder) -> None:
        self.model = model
        self.is_translator = isinstance(model, Translator)
        self.can_register = isinstance(model, Autoencoder) and model.can_register
        self.read_entry = functools.lru_cache(maxsize=4)(lambda entry: entry.read())
        self.get_frame = functools.lru_cache(maxsize=8)(self._find_frame)
        self.get_result = functools.lru_cache(maxsize=8)(self._compute_result)
        self.get_interpolation = functools.lru_cache(maxsize=2)(self._interpolate)
        self._get_cached_candidates = functools.lru_cache(maxsize=2)(self._compute_candidates)

    def _find_frame(self, entry: CatalogEntry, orientation: Orientation) -> Frame:
        return find_frame(self.model, self.read_entry(entry).shape, orientation.up, orientation.front)

    def _compute_result(self, request: ResultRequest) -> Result:
        source = request.query.source
        reference = request.query.like
        shape, warnings = self.read_entry(source)
        if request.query.is_marking:
            marked_part = MarkedPart(shape, self.get_frame(source, request.orientation), request.corrections)
            return Result(marked_part.build_edit(), warnings, marked_part=marked_part)
        options = self._build_options(request)
        # A failed registration is shown with its problem, as a refused edit is.
        options = dataclasses.replace(options, candidate_count=1, force=not options.has_target)
        result = self._run_inference(source, options)
        if reference:
            warnings += self.read_entry(reference).warnings
        edit = result.edit
        if result.registration:  # The page reads the problem from the registration.
            edit = Edit(edit.source, edit.shape, Status.GENERATED)
        return Result(edit, tuple(dict.fromkeys(warnings + result.warnings)), result.registration)

    def _interpolate(self, request: ResultRequest) -> list[Shape]:
        options = dataclasses.replace(
            self._build_options(request), frames=INTERPOLATION_STEP_COUNT + 1, force=True
        )
        return self._run_inference(request.query.source, options).shapes

    def get_candidates(self, request: ResultRequest) -> list[Edit]:
        """Return the uncorrected candidate edits, so that the list is stable while one is corrected."""
        corrections = Corrections(insist=request.corrections.insist)
        return self._get_cached_candidates(request._replace(corrections=corrections, raw=False))

    def list_saved_corrections(self, state: ViewerState) -> list[SavedCorrections]:
        """Return the corrections of `state`, each with the orientation in which the viewer applied it."""
        entries = {}
        for query in state.list_corrected_queries():
            frame = self.get_frame(query.source, state.get_orientation(query.source))
            corrections = dataclasses.replace(
                state.get_corrections(query),
                up=_encode_direction(frame.up),
                front=_encode_direction(frame.front),
            )
            file_name = PurePosixPath(query.source.name).name
            like_name = PurePosixPath(query.like.name).name if query.like else None
            digest = compute_geometry_digest(self.read_entry(query.source).shape)
            # A file that was uploaded twice has one entry, with its later corrections.
            key = (file_name, query.to, like_name, digest)
            entries[key] = SavedCorrections(file_name, corrections, query.to, like_name, digest)
        return list(entries.values())

    def _compute_candidates(self, request: ResultRequest) -> list[Edit]:
        options = dataclasses.replace(self._build_options(request), candidate_count=MAX_CANDIDATES)
        return list(self._run_inference(request.query.source, options).candidates)

    def _build_options(self, request: ResultRequest) -> InferenceOptions:
        source, to, reference, _ = request.query
        frame = self.get_frame(source, request.orientation)
        like = None
        if reference:
            # The model takes one up axis for both shapes, so the reference is rotated to the source's.
            like = self.read_entry(reference).shape
            reference_frame = self.get_frame(reference, request.reference_orientation)
            rotation = reference_frame.rotation.T @ build_upright_rotation(frame.up)
            like = dataclasses.replace(like, vertices=like.vertices @ rotation)
        up = frame.up if self.is_translator else request.orientation.up
        return InferenceOptions(
            to=to, like=like, up=up, front=frame.front, raw=request.raw, corrections=request.corrections
        )

    def _run_inference(self, source: CatalogEntry, options: InferenceOptions) -> InferenceResult:
        """Return a result that has shapes, or raise a `UserError` with the reason for the refusal."""
        result = run_inference(self.model, self.read_entry(source).shape, options)
        if not result.shapes:
            raise UserError(f"{source.name}: {result.edit.reason}")
        return result


def _encode_direction(vector: np.ndarray) -> str | tuple[float, ...]:
    """Return the name of the axis that equals the (3,) `vector` exactly, or else its coordinates."""
    return next((name for name, axis in AXES.items() if np.array_equal(axis, vector)), tuple(vector.tolist()))
