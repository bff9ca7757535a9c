import numpy as np
import pytest

from ustnet_jax.models.spgan import NEIGHBOR_COUNT, build_neighbor_graph


@pytest.mark.parametrize("points", [NEIGHBOR_COUNT + 1, 41, 512])
def test_neighbor_graph_is_exact_with_ties_and_duplicate_points(points, random):
    clouds = random.integers(0, 6, (2, points, 3)).astype(np.float32)
    distances = np.linalg.norm(clouds[:, :, None] - clouds[:, None], axis=3) + np.diag([np.inf] * points)
    graph = np.asarray(build_neighbor_graph(clouds))
    np.testing.assert_array_equal(
        np.take_along_axis(distances, graph, 2), np.sort(distances)[..., :NEIGHBOR_COUNT]
    )
    assert np.diff(np.sort(graph)).all()
