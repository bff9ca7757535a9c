"""Listing a run's donors, and selecting those that a user's `Corrections` allow."""

from collections.abc import Sequence
from typing import NamedTuple

from ustnet_jax.editing.donors import Donor
from ustnet_jax.editing.edit import Corrections
from ustnet_jax.editing.examples import PartExample
from ustnet_jax.editing.parts import PartEditor
from ustnet_jax.editing.relations import Relations
from ustnet_jax.errors import UserError, format_suggestion
from ustnet_jax.geometry.shape import Shape, join_shapes

REFERENCE = "reference"  # The donor name of the part of the shape `like`.


class DonorPart(NamedTuple):
    """The part that a training shape lends to edits.

    Attributes:
        name: The training shape's name, as in `Edit.donor` and `Corrections.donor`.
        domain: The name of its domain.
        shape: The part as a mesh, with y up and its front towards +z.
    """

    name: str
    domain: str
    shape: Shape

    @property
    def triangle_count(self) -> int:
        return len(self.shape.faces)


def list_donor_parts(relations: Relations, domain_names: Sequence[str]) -> list[DonorPart]:
    """Return the donors of all part editors, each once, ordered by domain and then by name."""
    donors = {
        (domain, donor.name): donor
        for pair, editor in relations.items()
        if isinstance(editor, PartEditor)
        for domain, domain_donors in zip(pair, editor.donors, strict=True)
        for donor in domain_donors
    }
    return [
        DonorPart(name, domain_names[domain], _join_members(donors[domain, name]))
        for domain, name in sorted(donors)
    ]


def _join_members(donor: Donor) -> Shape:
    return join_shapes([Shape(member.vertices, member.faces) for member in donor.members])


def check_donor_names(corrections: Corrections, known_names: Sequence[str]) -> None:
    """Raise `UserError` if the pinned donor or an excluded one is neither known nor `REFERENCE`."""
    for name in (corrections.donor, *corrections.excluded_donors):
        if name is not None and name not in (REFERENCE, *known_names):
            hint = format_suggestion(name, known_names) if known_names else "there are no donors"
            raise UserError(f"unknown donor {name}; {hint}")


def select_donors[Part: Donor | PartExample](donors: Sequence[Part], corrections: Corrections) -> list[Part]:
    """Return the pinned donor, or else all that are not excluded, if their parts are within the budget."""
    budget = corrections.max_triangles
    return [
        donor
        for donor in donors
        if corrections.donor in (None, donor.name)
        and donor.name not in corrections.excluded_donors
        and (budget is None or _count_triangles(donor) <= budget)
    ]


def describe_empty_selection(donors: Sequence[Donor | PartExample], corrections: Corrections) -> str:
    """Return the reason why `select_donors` selects none of `donors`, which must not be empty."""
    names = [donor.name for donor in donors]
    if corrections.donor is not None and corrections.donor not in names:
        return f"unknown donor {corrections.donor}; {format_suggestion(corrections.donor, names)}"
    allowed_donors = select_donors(
        donors, Corrections(donor=corrections.donor, excluded_donors=corrections.excluded_donors)
    )
    if not allowed_donors:
        return f"every donor is excluded; allow one of {', '.join(names)}"
    smallest_donor = min(allowed_donors, key=_count_triangles)
    return (
        f"no allowed donor's part has at most {corrections.max_triangles} triangles; "
        f"the smallest, of {smallest_donor.name}, has {_count_triangles(smallest_donor)}"
    )


def _count_triangles(donor: Donor | PartExample) -> int:
    if isinstance(donor, PartExample):
        return len(donor.copied_part.shape.faces)
    return sum(len(member.faces) for member in donor.members)
