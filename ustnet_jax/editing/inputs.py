"""What the editor is given: an encoded shape, and the target of its translation."""

from typing import NamedTuple, Self

import numpy as np

from ustnet_jax.geometry.frames import Frame
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.models.ustnet import Codes


class EncodedShape(NamedTuple):
    """A shape, the object that was located in it, and the network's outputs for that object.

    Attributes:
        shape: the whole source, in its file's coordinates.
        frame: maps the object to the normalised frame.
        cloud: the encoders' (N, 3) normalised input. For a spiral model, it is the mesh's vertices.
        codes: the object's codes, as a batch of one.
        reconstruction: the (M, 3) normalised output for `codes`.
        domain: the index of the domain that the style code is nearest to.
        faces: the indices of the object's faces in `shape`, or of its points if `shape` is a cloud.
    """

    shape: Shape
    frame: Frame
    cloud: np.ndarray
    codes: Codes
    reconstruction: np.ndarray
    domain: int
    faces: np.ndarray


class Target(NamedTuple):
    """The target of a translation.

    Attributes:
        domain: the index of the target domain.
        styles: (results, style) codes, one for each result.
        reference: the shape whose trait is copied, if the user gave one.
        seed: seeds the choice among alternative edits.
    """

    domain: int
    styles: np.ndarray
    reference: EncodedShape | None = None
    seed: int = 0

    @classmethod
    def from_reference(cls, reference: EncodedShape) -> Self:
        """Return the target with the domain and the style of `reference`."""
        return cls(reference.domain, np.asarray(reference.codes.style), reference)
