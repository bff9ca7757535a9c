"""Built-in shapes, so that every experiment runs without a download."""

import dataclasses
from collections.abc import Callable

from ustnet_jax.data.generated import animals, chairs, ellipses, faces, furniture, planes, tables
from ustnet_jax.geometry.shape import Shape


@dataclasses.dataclass(frozen=True)
class Collection:
    """A procedural family of shapes.

    Attributes:
        domains: the domains' names, in alphabetical order.
        make: a deterministic function from a seed and a domain to a triangle mesh, y up and facing +z.
        paired: whether the same seed in another domain gives the ground-truth translation, in the same
            coordinates.
        test_ratio: the number of test shapes per training shape.
        part: the name, in each mesh's `face_objects`, of the part by which the domains differ. It is empty if
            they do not differ by a part. A mesh that lacks the part has no face of that name.
    """

    domains: tuple[str, ...]
    make: Callable[[int, str], Shape]
    paired: bool
    test_ratio: float = 0.15
    part: str = ""


COLLECTIONS: dict[str, Collection] = {
    "animals": Collection(("cow", "dog", "hippo", "horse"), animals.generate_animal, paired=True),
    "bases": Collection(
        ("four_legs", "swivel"), chairs.generate_chair_on_base, paired=True, part=chairs.BASE_NAME
    ),
    "chairs": Collection(("armchair", "armless"), chairs.generate_chair, paired=True, part=chairs.ARMS_NAME),
    "furniture": Collection(("chair", "table"), furniture.generate_furniture, paired=False),
    "planes": Collection(("fighter", "jet"), planes.generate_plane, paired=False),
    "tables": Collection(("short", "tall"), tables.generate_table, paired=True),
}

# Collections whose meshes all have the same faces.
REGISTERED: dict[str, Collection] = {
    "ellipses": Collection(("ellipsoid",), ellipses.generate_ellipsoid, paired=False, test_ratio=1 / 9),
    "faces": Collection(faces.IDENTITIES, faces.generate_face, paired=False),
    "animals": COLLECTIONS["animals"],
}
