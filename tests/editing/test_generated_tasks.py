"""The collections of `generated_tasks` are valid ground truth."""

import numpy as np
import pytest
import trimesh

from tests.editing.generated_tasks import TASKS
from ustnet_jax.data.generated.fusion import fuse_named_part
from ustnet_jax.formats.names import select_named_faces


@pytest.mark.parametrize("name", sorted(TASKS))
def test_second_domain_is_the_first_plus_an_attached_named_part(name):
    collection = TASKS[name]
    for seed in range(8):
        body, whole_shape = (collection.make(seed, domain) for domain in collection.domains)
        is_part = select_named_faces(whole_shape, collection.part)
        assert is_part.any()
        assert not select_named_faces(body, collection.part).any()
        np.testing.assert_array_equal(
            whole_shape.vertices[whole_shape.faces[~is_part]], body.vertices[body.faces]
        )
        part = whole_shape.keep_faces(is_part)
        assert trimesh.Trimesh(part.vertices, part.faces, process=False).is_volume, seed
        union = fuse_named_part(body, part, collection.part)
        assert trimesh.Trimesh(union.vertices, union.faces, process=False).body_count == 1, seed
