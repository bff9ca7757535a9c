"""The editor's entry point: it creates checked edits of a user's shape, in that shape's coordinates."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ustnet_jax.editing.attempt import Attempt
from ustnet_jax.editing.checks import build_checks
from ustnet_jax.editing.corrected_edits import build_manual_edit, correct_attempts, remove_named_faces
from ustnet_jax.editing.deformation import Deformation
from ustnet_jax.editing.donor_selection import (
    REFERENCE,
    DonorPart,
    check_donor_names,
    describe_empty_selection,
    list_donor_parts,
    select_donors,
)
from ustnet_jax.editing.donors import Donor
from ustnet_jax.editing.edit import Corrections, Edit, Status
from ustnet_jax.editing.examples import PartExample
from ustnet_jax.editing.inputs import EncodedShape, Target
from ustnet_jax.editing.named_removal import (
    remove_from_deformation,
    report_unmatched_names,
    select_removed_faces,
)
from ustnet_jax.editing.parts import PartEditor
from ustnet_jax.editing.patching import EditContext
from ustnet_jax.editing.reference_part import build_reference_example
from ustnet_jax.editing.relations import Relation, Relations
from ustnet_jax.editing.surface import Surface
from ustnet_jax.errors import UnsuitableShapeError, UserError
from ustnet_jax.geometry.detail_levels import propagate_deformation
from ustnet_jax.geometry.patch import replace_vertices
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.models.ustnet import Codes

MAX_ATTEMPT_COUNT = 16
MAX_CACHE_SIZE = 128
REMOVAL_ONLY_REASON = "these domains cannot be edited, so only the named or marked surface is removed"


@dataclasses.dataclass(frozen=True, eq=False)
class Editor:
    """Edits a shape in the way that was learned for its pair of domains."""

    decode: Callable[[Codes], np.ndarray]  # from a batch of codes to (batch, N, 3) normalised points
    domain_names: Sequence[str]
    relations: Relations
    _cache: dict[tuple, Any] = dataclasses.field(default_factory=dict, init=False)

    def create_edits(
        self, encoded: EncodedShape, target: Target, count: int, corrections: Corrections
    ) -> list[Edit]:
        """Edit a shape by the relation between its domain and the target's.

        Args:
            encoded: the shape.
            target: the target domain, its styles, and any reference shape.
            count: the maximum number of alternatives.
            corrections: the user's constraints on a part edit.

        Returns:
            At least one edit, the best first. One that fails its checks has the status REFUSED.

        Raises:
            UserError: if `corrections` names an unknown donor or cut, or allows no donor.
            UnsuitableShapeError: if `corrections.remove_names` match no face, or the whole object.
        """
        if corrections.donor or corrections.excluded_donors:
            check_donor_names(corrections, [donor.name for donor in self.donor_parts])
        is_face_named = select_removed_faces(encoded.shape, corrections.remove_names)
        if is_face_named.any() and is_face_named[encoded.faces].all():
            names = ", ".join(corrections.remove_names)
            raise UnsuitableShapeError(f"nothing would remain of the object without {names}")
        edits = self._edit_by_relation(encoded, target, count, corrections, is_face_named)
        report_unmatched_names(encoded.shape, corrections.remove_names, edits[0])
        return edits

    @functools.cached_property
    def donor_parts(self) -> list[DonorPart]:
        """The donors of every domain."""
        return list_donor_parts(self.relations, self.domain_names)

    def _edit_by_relation(
        self,
        encoded: EncodedShape,
        target: Target,
        count: int,
        corrections: Corrections,
        is_face_named: np.ndarray,
    ) -> list[Edit]:
        """Dispatch on the domains' relation: a part edit, a deformation, or else the generator's output.

        `is_face_named` is the (F,) mask of the faces to remove by name. See `create_edits` for the rest.
        """
        if target.reference:
            target = target._replace(domain=self._classify_domain(target.reference))
        pair = self._select_pair(encoded.domain, target.domain)
        relation = self.relations.get(pair)
        create_context = functools.partial(_create_context, encoded, is_face_named)
        if isinstance(relation, PartEditor):
            target_side = pair.index(target.domain)
            return self._edit_by_parts(relation, target_side, create_context(), target, count, corrections)
        has_removals = bool(corrections.remove) or is_face_named.any()
        if encoded.domain == target.domain:
            if has_removals:
                return [build_manual_edit(create_context(), corrections)]
            return [self._build_unchanged_edit(encoded.shape, target)]
        if has_removals and not isinstance(relation, Deformation):
            edit = build_manual_edit(create_context(), corrections)
            return [dataclasses.replace(edit, reason=edit.reason or REMOVAL_ONLY_REASON)]
        return [
            remove_from_deformation(self._edit_by_generator(relation, encoded, translation), is_face_named)
            for translation in self._decode_translations(encoded, target, count)
        ]

    def _decode_translations(self, encoded: EncodedShape, target: Target, count: int) -> np.ndarray:
        """Decode the shape's content with up to `count` target styles, as (styles, N, 3) points."""
        styles = target.styles[:count]
        return self.decode(Codes(encoded.codes.content.repeat(len(styles), axis=0), styles))

    def _select_pair(self, source: int, target: int) -> tuple[int, ...]:
        """Return the key in `relations` for two domain indices.

        Equal ones select a part editor of that domain, if any, because a shape can have a domain's style
        and still lack its part.
        """
        part_editor_pairs = [
            pair
            for pair, relation in self.relations.items()
            if target in pair and isinstance(relation, PartEditor)
        ]
        return (
            part_editor_pairs[0]
            if source == target and part_editor_pairs
            else tuple(sorted((source, target)))
        )

    def _classify_domain(self, encoded: EncodedShape) -> int:
        """Return the shape's domain index according to its part editor, or else to its style code."""
        pair = self._select_pair(encoded.domain, encoded.domain)
        if not isinstance(editor := self.relations.get(pair), PartEditor):
            return encoded.domain
        surface = _create_context(encoded).surface
        return pair[editor.has_trait(surface, self._segment_surface(editor, surface), 1)]

    def _segment_surface(self, editor: PartEditor, surface: Surface) -> np.ndarray:
        return self._get_cached((id(editor), surface.digest), lambda: editor.segmenter(surface))

    def _get_cached(self, key: tuple, compute: Callable[[], Any]) -> Any:
        """Memoise `compute()` by `key`. A batch reuses one reference, and the viewer re-edits one shape."""
        if len(self._cache) > MAX_CACHE_SIZE:
            self._cache.clear()
        # The value is wrapped in a list, so that None and arrays can be cached too.
        entry = self._cache.get(key) or self._cache.setdefault(key, [compute()])
        return entry[0]

    def is_reference_redundant(self, source: int, target: int, reference: EncodedShape) -> bool:
        """Whether `reference` is of domain `target` and has no part to copy, so that it adds nothing."""
        pair = self._select_pair(source, target)
        editor = self.relations.get(pair)
        has_no_part = isinstance(editor, PartEditor) and not editor.part_fractions[pair.index(target)]
        return has_no_part and self._classify_domain(reference) == target

    def _build_unchanged_edit(self, shape: Shape, target: Target) -> Edit:
        reason = f"the shape already looks like {self.domain_names[target.domain]}, so it is left as it is"
        return Edit(shape, shape, Status.UNCHANGED, reason)

    def _edit_by_generator(self, relation: Relation, encoded: EncodedShape, translation: np.ndarray) -> Edit:
        """Warp the shape towards the (N, 3) `translation`, or return that cloud if there is no warp."""
        shape = encoded.shape
        frame = encoded.frame
        if not isinstance(relation, Deformation):
            reason = "these domains cannot be edited soundly, so this is the generator's own output"
            return Edit(shape, Shape(frame.denormalize(translation)), Status.GENERATED, reason)
        warp, checks = relation.fit_warp(encoded.reconstruction, translation)
        selection = np.zeros(len(shape.vertices), bool)
        vertices = shape.vertices.copy()
        selection[shape.faces[encoded.faces] if shape.is_mesh else encoded.faces] = True
        vertices[selection] = frame.denormalize(warp(frame.normalize(vertices[selection])))
        vertices = propagate_deformation(shape, encoded.faces, vertices)
        return Edit(shape, replace_vertices(shape, vertices), deformed=True).with_checks(checks)

    def _edit_by_parts(
        self,
        editor: PartEditor,
        target_side: int,
        context: EditContext,
        target: Target,
        count: int,
        corrections: Corrections,
    ) -> list[Edit]:
        """Select the best `count` attempts, apply the user's marks to them, and return them as edits.

        `target_side` is the target's index, 0 or 1, in the pair of domains of `editor`.
        """
        surface = context.surface
        probabilities = self._segment_surface(editor, surface)
        named_division = remove_named_faces(context)
        source_side = 1 - target_side
        if not corrections.insist and editor.has_trait(surface, probabilities, target_side):
            # The shape already has the trait, so its part is replaced only if the user asks for that.
            source_side = target_side
            is_part = probabilities[:, target_side] > 0.5
            is_part_named = named_division and 2 * named_division.is_removed[is_part].sum() > is_part.sum()
            if not (
                editor.part_fractions[target_side]
                and (target.reference or corrections.donor or is_part_named)
            ):
                if corrections.remove or named_division:
                    return [build_manual_edit(context, corrections)]
                return [self._build_unchanged_edit(context.shape, target)]

        direction = (source_side, target_side)
        donors: Sequence[Donor | PartExample] = editor.donors[target_side]
        reference_checks = []
        if target.reference and editor.part_fractions[target_side] and corrections.donor in (None, REFERENCE):
            if part := self._extract_reference_part(editor, target_side, target.reference, target.domain):
                donors = [part]
            else:  # The edit is refused, and its best attempt has a training shape's part.
                reference_checks = build_checks(reference=False)
                corrections = dataclasses.replace(corrections, donor=None)
        donors = _select_allowed_donors(donors, corrections)
        attempts = editor.generate_attempts(
            surface, probabilities, direction, corrections, donors, named_division
        )
        best_attempts = _select_attempts(attempts, count, corrections.max_triangles)
        if not best_attempts and corrections.cut is not None:
            raise UnsuitableShapeError(f"the editor has no cut {corrections.cut} for this shape")
        if not best_attempts:
            return [
                Edit(context.shape, context.shape, Status.REFUSED, "no training shape could lend its part")
            ]
        if corrections.has_marks:
            best_attempts = correct_attempts(
                editor, context, probabilities, direction, best_attempts, corrections, donors
            )
        part_name = self._get_part_name(target.domain)
        return [
            context.build_edit(
                attempt._replace(checks=reference_checks + attempt.checks), part_name, corrections.material
            )
            for attempt in best_attempts
        ]

    def _get_part_name(self, domain: int) -> str:
        return f"{self.domain_names[domain]}_part"

    def _extract_reference_part(
        self, editor: PartEditor, side: int, reference: EncodedShape, domain: int
    ) -> Donor | PartExample | None:
        """Return a mesh's part as it was modelled, a cloud's as boxes, or None if none comes off cleanly."""
        context = _create_context(reference)
        surface = context.surface

        def extract_part() -> Donor | PartExample | None:
            probabilities = self._segment_surface(editor, surface)
            if not reference.shape.is_mesh:
                return editor.extract_donor(REFERENCE, surface, probabilities, side)
            division = editor.find_clean_division(surface, probabilities, side)
            if division is None:
                return None
            part_name = self._get_part_name(domain)
            return build_reference_example(REFERENCE, context, division, part_name, editor.settings)

        # The key has the shape itself, as references with equal geometry may differ in their looks.
        return self._get_cached((id(editor), surface.digest, side, reference.shape), extract_part)


def _select_allowed_donors(
    donors: Sequence[Donor | PartExample], corrections: Corrections
) -> Sequence[Donor | PartExample]:
    """Filter `donors` by the user's choices. Raises `UserError` if that leaves none of them."""
    if not donors:
        return donors
    if allowed_donors := select_donors(donors, corrections):
        return allowed_donors
    raise UserError(describe_empty_selection(list(donors), corrections))


def _create_context(encoded: EncodedShape, is_face_named: np.ndarray | None = None) -> EditContext:
    return EditContext(encoded.shape, encoded.frame, encoded.faces, is_face_named)


def _select_attempts(attempts: Iterator[Attempt], count: int, max_triangles: int | None) -> list[Attempt]:
    """Draw attempts until `count` pass their checks, and return up to `count`, the best first.

    No two of them have the same cut and donor, so those identify a candidate.
    """
    passed_attempts: list[Attempt] = []
    failed_attempts: list[Attempt] = []
    for attempt in itertools.islice(attempts, MAX_ATTEMPT_COUNT + count):
        # Mirroring one member of an asymmetric donor can give more triangles than the donor has.
        if max_triangles and attempt.fit and len(attempt.fit.part.faces) > max_triangles:
            continue
        (failed_attempts if attempt.failed_checks else passed_attempts).append(attempt)
        if len(passed_attempts) == count:
            break
    # An attempt that fails "spared" removes much of the body, and is not worth correcting.
    failed_attempts.sort(key=lambda attempt: ("spared" in attempt.failed_checks, len(attempt.failed_checks)))
    correctable_attempts = [attempt for attempt in failed_attempts if "spared" not in attempt.failed_checks]
    attempts_by_key: dict[tuple[int | None, str], Attempt] = {}
    for attempt in passed_attempts + correctable_attempts:
        attempts_by_key.setdefault((attempt.cut, attempt.fit.donor if attempt.fit else ""), attempt)
    return list(attempts_by_key.values())[:count] or failed_attempts[:1]


class VertexEditor(Editor):
    """For registered meshes, which need no relations: each vertex moves as the generator's does."""

    def create_edits(
        self, encoded: EncodedShape, target: Target, count: int, corrections: Corrections
    ) -> list[Edit]:
        if corrections.remove_names:
            raise UserError("a spiral model keeps its template's faces, so it cannot remove objects by name")
        shape = encoded.shape
        denormalize = encoded.frame.denormalize
        # The errors of the translation and of the reconstruction cancel.
        errors = shape.vertices - denormalize(encoded.reconstruction)
        translations = self._decode_translations(encoded, target, count)
        return [
            Edit(shape, replace_vertices(shape, denormalize(translation) + errors), deformed=True)
            for translation in translations
        ]
