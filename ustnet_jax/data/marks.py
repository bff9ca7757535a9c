"""Marks: the training meshes whose files name their domain's part, and the faces of that part."""

import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from ustnet_jax.data.meshes import Originals
from ustnet_jax.geometry.shape import Shape


class MarkedMesh(NamedTuple):
    """A normalised training `mesh`, with the (F,) mask `is_part` of its part's faces."""

    name: str
    domain: str
    mesh: Shape
    is_part: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Marks:
    """The marked meshes of a dataset. They refer to none of its rows, so they can be replaced alone.

    The field names are keys of the .npz file. `vertices`, `faces` and `starts` are as in `Originals`.
    """

    part: np.ndarray  # (): the name or glob that selected the faces
    names: np.ndarray  # (meshes,)
    domains: np.ndarray  # (meshes,)
    is_part: np.ndarray  # (faces,)
    vertices: np.ndarray
    faces: np.ndarray
    starts: np.ndarray

    @classmethod
    def from_meshes(cls, part: str, marked_meshes: Sequence[MarkedMesh]) -> Self:
        """Concatenate one or more `marked_meshes`, whose faces the name `part` selected."""
        names, domains, meshes, masks = zip(*marked_meshes, strict=True)
        geometry = vars(Originals.from_meshes(meshes))
        return cls(np.array(part), np.array(names), np.array(domains), np.concatenate(masks), **geometry)

    def __iter__(self) -> Iterator[MarkedMesh]:
        masks = np.split(self.is_part, self.starts[1:-1, 1])
        for index, mask in enumerate(masks):
            mesh = self._geometry.get_mesh(index)
            yield MarkedMesh(str(self.names[index]), str(self.domains[index]), mesh, mask)

    def compute_digest(self) -> str:
        """Return a hash that changes whenever a marked mesh, its domain or its part does."""
        arrays = (self.domains, self.is_part, self.vertices, self.faces)
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()

    @property
    def _geometry(self) -> Originals:
        return Originals(self.vertices, self.faces, self.starts)

    def validate(self) -> None:
        """Raise `ValueError` unless the arrays are consistent."""
        self._geometry.validate(len(self.names))
        has_string_labels = all(labels.dtype.kind == "U" for labels in (self.part, self.names, self.domains))
        if not has_string_labels or self.names.shape != self.domains.shape:
            raise ValueError("the marks do not have one name and one domain per mesh")
        if self.is_part.dtype != bool or self.is_part.shape != self.faces.shape[:1]:
            raise ValueError("the marks are not one boolean per face")
