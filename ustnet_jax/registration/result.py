"""A registered scan, and the error for a fit that failed."""

from typing import NamedTuple

import numpy as np

from ustnet_jax.errors import UnsuitableShapeError
from ustnet_jax.geometry.shape import Shape


class Registration(NamedTuple):
    """The template, fitted to a scan.

    Attributes:
        shape: The template's mesh in the scan's position and units, with the scan's colours if it has any.
        error: The mean distance to the mesh from the scan's points that are near it, in the scan's units.
        coverage: The fraction of the template's area that the scan covers. The model fills in the rest.
        covered: (V,), whether the scan covers each vertex.
        problem: Why the fit failed, or None.
    """

    shape: Shape
    error: float
    coverage: float
    covered: np.ndarray
    problem: str | None = None

    def format_summary(self) -> str:
        """Return the error and the coverage as one line of text."""
        return f"fit error {self.error:.2g} in the scan's units, {self.coverage:.0%} of the template covered"


class FitRefusedError(UnsuitableShapeError):
    """The template could not be fitted to the scan. `attempt` is the best fit that was found."""

    def __init__(self, attempt: Registration, description: str = "the shape") -> None:
        super().__init__(
            f"{description} could not be registered: {attempt.problem}; "
            "check that it is of the training shapes' kind, and crop away what is not"
        )
        self.attempt = attempt
