"""A candidate edit in the normalised frame, and joining a fitted part to a body."""

from typing import NamedTuple

from ustnet_jax.editing.edit import Check
from ustnet_jax.editing.fitting import Fit
from ustnet_jax.editing.part_removal import Division
from ustnet_jax.editing.surface import Surface
from ustnet_jax.geometry.sampling import compute_face_areas, sample_points
from ustnet_jax.geometry.shape import Shape, join_shapes


class Attempt(NamedTuple):
    """A candidate edit: the removal, the fitted part if any, and the checks of their result."""

    division: Division
    fit: Fit | None
    added: Shape | None  # The fitted part, as a mesh or as points.
    checks: list[Check]
    cut: int | None = None  # The index of `division` among those of `generate_divisions`.

    @property
    def failed_checks(self) -> set[str]:
        return {check.name for check in self.checks if not check.passed}


def match_representation(surface: Surface, part: Shape) -> Shape:
    """Return `part` as a mesh, or for a cloud `surface`, as samples of the same density."""
    if surface.shape.is_mesh:
        return part
    count = compute_face_areas(part).sum() * len(surface.shape.vertices) / surface.area
    return Shape(sample_points(part, max(1, round(count))))


def attach_part(body: Surface, part: Shape) -> Surface:
    """Return the surface of `body` and `part` together. The part's faces or points come last."""
    return Surface(join_shapes([Shape(body.shape.vertices, body.shape.faces), part]))
