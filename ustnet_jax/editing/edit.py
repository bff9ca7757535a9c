"""An edit as data, and what a user can say to correct one."""

import dataclasses
import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ustnet_jax.errors import UnsuitableShapeError, UserError
from ustnet_jax.geometry.detail_levels import DetailLevel
from ustnet_jax.geometry.patch import Patch
from ustnet_jax.geometry.shape import Shape


class Status(enum.StrEnum):
    EDITED = "edited"
    UNCHANGED = "unchanged"  # The shape has the trait already.
    GENERATED = "generated"  # The generator's output, for a cloud whose domains cannot be edited.
    REFUSED = "refused"  # No attempt passed its checks, or none was possible.


class Check(NamedTuple):
    """The result of one named test of an edit."""

    name: str
    passed: bool
    fault: str  # What is wrong with a result that fails it.
    locations: tuple[
        tuple[float, ...], ...
    ] = ()  # Points at the fault. An `Edit` has them in file coordinates.


class Mark(NamedTuple):
    """A click, a ball or a box on a shape, in the file's coordinates.

    Attributes:
        point: A position on the surface. Without `radius` and `planes`, it selects the smallest
            protrusion or connected component that is there.
        radius: The radius of a ball around `point`.
        planes: The half-spaces of a box. Each (a, b, c, d) contains the points with a x + b y + c z < d.
        priority: Marks apply in ascending order of this. Among equals, those of `remove` apply together,
            and then those of `keep`.
        whole_component: Whether `point` selects its connected component even if it lies on a protrusion of
            that. A component with over half of the surface is never selected.
    """

    point: Sequence[float]
    radius: float | None = None
    planes: Sequence[Sequence[float]] = ()
    priority: int = 0
    whole_component: bool = False


@dataclasses.dataclass(frozen=True)
class Corrections:
    """A user's choices for an edit.

    The editor first selects a candidate without regard to the marks, which then change only what they select.

    Attributes:
        keep: Marks on removed surface to restore.
        remove: Marks on kept surface to remove.
        donor: The training shape whose part to add, as `Edit.donor` names it.
        height: A factor on the added part's height above or below its joints.
        thickness: A factor on the thickness of its members.
        shift: How far its joints slide on the shape, in fractions of its width, height and depth.
        material: Its material, as an index into the source's `materials`.
        insist: Whether to add or remove the part although the shape seems to have the trait already.
        cut: The way to remove the part, as `Edit.cut` numbers it.
        excluded_donors: The names of donors not to use.
        max_triangles: The most triangles that the added part may have.
        remove_names: Names or globs of objects and materials, which are removed in place of the editor's cut.
        up, front: The shape's directions, for a call that does not give its own.

    Raises:
        UserError: `max_triangles` is not positive, `cut` is negative, or `donor` is among `excluded_donors`.
    """

    keep: tuple[Mark, ...] = ()
    remove: tuple[Mark, ...] = ()
    donor: str | None = None
    height: float = 1.0
    thickness: float = 1.0
    shift: tuple[float, float, float] = (0.0, 0.0, 0.0)
    material: int | None = None
    insist: bool = False
    cut: int | None = None
    excluded_donors: tuple[str, ...] = ()
    max_triangles: int | None = None
    remove_names: tuple[str, ...] = ()
    up: str | tuple[float, ...] | None = None
    front: str | tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        for field in ("excluded_donors", "remove_names"):
            names = getattr(self, field)
            object.__setattr__(self, field, (names,) if isinstance(names, str) else tuple(names))
        if self.max_triangles is not None and self.max_triangles < 1:
            raise UserError(f"the triangle budget is {self.max_triangles}; it must be at least 1")
        if self.cut is not None and self.cut < 0:
            raise UserError(f"the cut is {self.cut}; cuts are numbered from 0")
        if self.donor in self.excluded_donors:
            raise UserError(f"the donor {self.donor} is both selected and excluded")

    @property
    def has_marks(self) -> bool:
        return bool(self.keep or self.remove)


class LevelEdit(NamedTuple):
    """The change to one level of detail. `patch` indexes `level.shape`; the rest is as in `Edit`."""

    level: DetailLevel
    patch: Patch
    removed: Shape | None
    added: Shape | None


@dataclasses.dataclass(frozen=True, eq=False)
class Edit:
    """What became of one shape. All geometry is in the source's coordinates.

    Attributes:
        source: The shape as it was given.
        shape: The result. For a refusal it is the best attempt.
        reason: Why the status is not `edited`.
        removed: The surface that went, as a mesh or as points.
        added: The part that came.
        donor: The training shape that lent the part, or "reference".
        patch: The change to a mesh, face by face. A cloud or a deformation has none.
        deformed: Whether `shape` is `source` with its vertices moved.
        checks: Every check of the result.
        level_edits: The changes to the lower levels of detail, which `shape` includes.
        repair_zones: The balls in which faces of the body were replaced to heal a cut.
        cut: The number of the editor's way to remove the part. With `donor`, it identifies a candidate.
    """

    source: Shape
    shape: Shape
    status: Status = Status.EDITED
    reason: str = ""
    removed: Shape | None = None
    added: Shape | None = None
    donor: str | None = None
    patch: Patch | None = None
    deformed: bool = False
    checks: tuple[Check, ...] = ()
    level_edits: tuple[LevelEdit, ...] = ()
    repair_zones: tuple[Mark, ...] = ()
    cut: int | None = None

    def with_checks(self, checks: Sequence[Check]) -> "Edit":
        """Return a copy with these `checks`. If any fails, it is REFUSED, with the faults as its reason."""
        faults = "; ".join(check.fault for check in checks if not check.passed)
        status = Status.REFUSED if faults else self.status
        return dataclasses.replace(self, checks=tuple(checks), status=status, reason=faults or self.reason)

    @property
    def displacements(self) -> np.ndarray | None:
        """How far each vertex of a deformed shape has moved, (V, 3)."""
        return self.shape.vertices - self.source.vertices if self.deformed else None


class RefusedEditError(UnsuitableShapeError):
    """No attempt passed its checks. `edit` holds the best one."""

    def __init__(self, edit: Edit) -> None:
        force_hint = "; --force gives the best attempt" if edit.checks else ""
        super().__init__(f"refused, as {edit.reason}{force_hint}")
        self.edit = edit
