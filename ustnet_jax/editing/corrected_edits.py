"""Checked edits from a user's marks and names: corrected attempts, and removals that need no part editor."""

from collections.abc import Sequence

import numpy as np

from ustnet_jax.editing.attempt import Attempt
from ustnet_jax.editing.checks import build_checks, check_removal, check_structure
from ustnet_jax.editing.corrections import apply_marks, normalize_marks, remove_faces
from ustnet_jax.editing.donors import Donor
from ustnet_jax.editing.edit import Check, Corrections, Edit
from ustnet_jax.editing.example_fitting import fit_parts
from ustnet_jax.editing.examples import PartExample
from ustnet_jax.editing.fitting import Fit, Host
from ustnet_jax.editing.part_removal import Division, create_empty_division
from ustnet_jax.editing.parts import PartEditor
from ustnet_jax.editing.patching import EditContext
from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.surface import Surface

FIT_CHECK_NAMES = frozenset({"joints", "fits"})


def remove_named_faces(context: EditContext) -> Division | None:
    """Return the division that removes the object's named faces, or None if the shape has no named face."""
    if not context.is_face_named.any():
        return None
    return remove_faces(context.surface, context.is_face_named[context.object_indices])


def build_manual_edit(context: EditContext, corrections: Corrections) -> Edit:
    """Remove the named faces and what the marks select, and check only the structure of the result."""
    surface = context.surface
    division = remove_named_faces(context) or create_empty_division(surface)
    division = apply_marks(surface, division, normalize_marks(corrections, context.frame))
    checks = check_structure(surface, division.body, True, Settings())
    return context.build_edit(Attempt(division, None, None, checks), "", None)


def correct_attempts(
    editor: PartEditor,
    context: EditContext,
    probabilities: np.ndarray,
    direction: tuple[int, int],
    attempts: Sequence[Attempt],
    corrections: Corrections,
    allowed_donors: Sequence[Donor | PartExample],
) -> list[Attempt]:
    """Apply the marks of `corrections` to each attempt's division, and check the results again.

    An added part stays where it is, unless it failed its own checks. The same donor is then fitted again.

    Args:
        editor: The editor that made the attempts.
        context: The shape.
        probabilities: The segmenter's (samples, 2) output.
        direction: The source and target domains, each 0 or 1.
        attempts: The attempts to correct.
        corrections: The marks, and the adjustments of the added part.
        allowed_donors: The donors that the attempts were made from.

    Returns:
        The corrected attempts, in the same order.
    """
    surface = context.surface
    settings = editor.settings
    marks = normalize_marks(corrections, context.frame)
    divisions = {
        original_division: apply_marks(surface, original_division, marks)
        for original_division in {uncorrected_attempt.division for uncorrected_attempt in attempts}
    }
    donors = {donor.name: donor for donor in allowed_donors}

    def correct_attempt(attempt: Attempt) -> Attempt:
        division = divisions[attempt.division]
        if division is attempt.division:
            return attempt
        cut_checks = _recheck_cut(surface, attempt, division, probabilities[:, direction[0]], settings)
        fit = attempt.fit and _move_fit(attempt.fit, attempt.division, division)
        if fit and not fit.donor:  # Struts are dropped if the marks have reconnected the body.
            without_struts = editor.check_attempt(surface, direction, division, cut_checks, None, attempt.cut)
            if "connected" not in without_struts.failed_checks:
                return without_struts
        elif fit and attempt.failed_checks & FIT_CHECK_NAMES:
            host = Host(division.body, surface.find_mirror_axes(editor.segmenter.axes), surface.box.low[1])
            fit = next(iter(fit_parts(host, [donors[fit.donor]], 1, settings, corrections)), fit)
        return editor.check_attempt(surface, direction, division, cut_checks, fit, attempt.cut)

    return [correct_attempt(attempt) for attempt in attempts]


def _recheck_cut(
    surface: Surface, attempt: Attempt, division: Division, part_probabilities: np.ndarray, settings: Settings
) -> list[Check]:
    """Repeat the failed checks of the attempt's cut, with the marks in place of the segmenter's output."""
    is_changed = division.is_removed != attempt.division.is_removed
    part_probabilities = np.where(is_changed, division.is_removed, part_probabilities)
    new_checks = check_removal(surface, division, part_probabilities, settings)
    new_checks += build_checks(found=division.is_removed.any())
    checks_by_name = {check.name: check for check in new_checks}
    return [
        check if check.passed else checks_by_name[check.name]
        for check in attempt.checks
        if check.name in checks_by_name
    ]


def _move_fit(fit: Fit, original_division: Division, corrected_division: Division) -> Fit:
    """Return `fit` with its `host_samples` indexing the body of `corrected_division`."""
    return fit._replace(
        host_samples=corrected_division.body.tree.query(original_division.body.points[fit.host_samples])[1]
    )
