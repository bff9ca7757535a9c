"""The arrays that the spiral networks derive from the training meshes, which a checkpoint stores."""

import dataclasses
from typing import Any, Self

import numpy as np

from ustnet_jax.data.dataset import Dataset
from ustnet_jax.geometry.hierarchy import LEVEL_COUNT, LEVEL_SCHEMA, Hierarchy
from ustnet_jax.translation.spiral.alignment import ALIGNMENT_SCHEMA, Alignment


@dataclasses.dataclass(frozen=True, eq=False)
class Template:
    """The registered meshes' (F, 3) faces, their pooling hierarchy and their alignment."""

    faces: np.ndarray
    hierarchy: Hierarchy
    alignment: Alignment

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        """Build the template of a dataset of registered meshes."""
        assert dataset.meshes is not None
        return cls(dataset.meshes.faces, dataset.meshes.hierarchy, Alignment.from_dataset(dataset))

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any]) -> Self:
        """Restore the result of `to_arrays`."""
        hierarchy = tuple(LEVEL_SCHEMA.deserialize(arrays[f"level{depth}"]) for depth in range(LEVEL_COUNT))
        return cls(arrays["faces"], hierarchy, ALIGNMENT_SCHEMA.deserialize(arrays["alignment"]))

    def to_arrays(self) -> dict[str, Any]:
        """Return a tree of arrays for a checkpoint's summary."""
        levels = {
            f"level{depth}": LEVEL_SCHEMA.serialize(level) for depth, level in enumerate(self.hierarchy)
        }
        return {"faces": self.faces, "alignment": ALIGNMENT_SCHEMA.serialize(self.alignment), **levels}
