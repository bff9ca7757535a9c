"""Comparing a user's shape with a translator's training shapes: its category, pose and reconstruction."""

import functools

import numpy as np

from ustnet_jax.data.dataset import select_evenly_spaced_indices
from ustnet_jax.editing.edit import Check
from ustnet_jax.editing.inputs import EncodedShape
from ustnet_jax.geometry.frames import format_direction
from ustnet_jax.geometry.pose.category import MAX_EXAMPLE_COUNT, Category
from ustnet_jax.geometry.pose.membership import Membership, measure_membership
from ustnet_jax.models.ustnet import Codes
from ustnet_jax.ops.blas import limit_blas_threads
from ustnet_jax.translation.codec import Codec
from ustnet_jax.translation.styles import StyleBank

# A shape is unfamiliar if its reconstruction error exceeds this quantile of the validation errors
# by this factor.
UNFAMILIAR_QUANTILE = 0.95
UNFAMILIAR_MARGIN = 1.5
SOURCE_LABEL = "the shape"
REFERENCE_LABEL = "the reference shape"


class InputChecker:
    """Tests whether encoded shapes are like the training shapes.

    Args:
        codec: The network.
        style_bank: The codes of the training shapes.
        stored_category: Their occupancy grids, or None to compute those from the decoded codes.
        validation_errors: The reconstruction error of each validation shape.
    """

    def __init__(
        self,
        codec: Codec,
        style_bank: StyleBank,
        stored_category: Category | None,
        validation_errors: np.ndarray,
    ) -> None:
        self._codec = codec
        self._style_bank = style_bank
        self._stored_category = stored_category
        self._validation_errors = validation_errors

    def find_unusual_error(self, encoded: EncodedShape) -> tuple[float, float] | None:
        """Return the reconstruction error and the largest usual one, if the first is far above the second."""
        error = self._codec.compute_errors(encoded.cloud[None], encoded.reconstruction[None])[0]
        usual_error = np.quantile(self._validation_errors, UNFAMILIAR_QUANTILE, method="higher")
        return (error, usual_error) if error > UNFAMILIAR_MARGIN * usual_error else None

    def diagnose_pose(self, encoded: EncodedShape) -> str:
        """Return a clause that says what seems wrong with the object's pose, or "" if nothing does."""
        wrong_up = f"its up axis is not {format_direction(encoded.frame.up)} (see --up)"
        if self._codec.is_registered:  # Its pose is not compared with the training shapes'.
            return f"{wrong_up}, or that it faces another way"
        membership = self._measure_membership(encoded)
        if membership.is_wrong_up:
            return wrong_up
        if membership.is_wrong_front:
            return f"its front is not {format_direction(encoded.frame.front)} (see --front)"
        return ""

    @limit_blas_threads()
    def check_category(self, source: EncodedShape, reference: EncodedShape | None) -> list[Check]:
        """Return a failed check if `source`, or else `reference`, is not of the training category."""
        if self._codec.is_registered:  # It accepts only meshes with the faces of its template.
            return []
        for label, encoded in ((SOURCE_LABEL, source), (REFERENCE_LABEL, reference)):
            if encoded and not (membership := self._measure_membership(encoded)).is_member:
                message = (
                    f"{label} is not of the category that the model was trained on "
                    f"(distance {membership.distance:.2f}; the limit is {membership.limit:.2f})"
                )
                return [Check("category", False, message)]
        return []

    @functools.cached_property
    def _category(self) -> Category:
        if self._stored_category:
            return self._stored_category
        indices = select_evenly_spaced_indices(len(self._style_bank.contents), MAX_EXAMPLE_COUNT)
        codes = Codes(self._style_bank.contents[indices], self._style_bank.styles[indices])
        return Category.from_clouds(self._codec.decode(codes))

    def _measure_membership(self, encoded: EncodedShape) -> Membership:
        """Compare the object, in the pose in which it was encoded, with the training shapes."""
        file_y_axis = encoded.frame.rotation[:, 1]
        return measure_membership(self._category, encoded.cloud, file_y_axis)
