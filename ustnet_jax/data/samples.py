"""A shape's source, and the points that were sampled from it."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np

from ustnet_jax.formats import read_shape
from ustnet_jax.geometry.frames import Frame
from ustnet_jax.geometry.shape import Shape


@dataclasses.dataclass(frozen=True)
class Source:
    """Where one shape comes from. A split of None leaves the choice to `build_dataset`."""

    name: str
    domain: str
    split: str | None
    origin: Path | Callable[[], Shape]

    def __str__(self) -> str:
        return str(self.origin) if isinstance(self.origin, Path) else f"{self.domain}/{self.name}"

    def load_shape(self, with_names: bool = False) -> Shape:
        """Read or generate the shape's geometry, and with `with_names` all the names of its faces.

        Raises:
            UserError: Its file is unreadable.
        """
        return read_shape(self.origin, looks=with_names) if isinstance(self.origin, Path) else self.origin()


@dataclasses.dataclass(frozen=True, eq=False)
class Sample:
    """One row of a dataset.

    Attributes:
        source: Where the shape comes from.
        points: The normalised points, (points, 3) float32.
        digest: A hash of the geometry as it was read.
        frame: The transform between the file's coordinates and `points`.
        detail: What the dataset's `Extension` keeps of the shape.
        mesh: The normalised mesh, if it is kept.
        is_part: The (F,) mask of the part in `mesh`, if the file marks one.
    """

    source: Source
    points: np.ndarray
    digest: str
    frame: Frame
    detail: Any
    mesh: Shape | None
    is_part: np.ndarray | None = None

    def rotate_axes(self, rotation: np.ndarray) -> Self:
        """Apply an axis-aligned rotation, (3, 3), which keeps the box centred and its diagonal unchanged."""
        matrix = rotation.T.astype(np.float32)
        return dataclasses.replace(
            self,
            points=self.points @ matrix,
            frame=dataclasses.replace(self.frame, rotation=rotation @ self.frame.rotation),
            mesh=self.mesh and Shape(self.mesh.vertices @ matrix, self.mesh.faces),
        )
