import pytest

import ustnet_jax as ust
from tests.autoencoding.miniatures import TINY_AUTOENCODER


@pytest.fixture(scope="session")
def benchmark_settings():
    return TINY_AUTOENCODER | {"steps": 500, "log_every": 100}


@pytest.fixture(scope="session")
def benchmark_directory(benchmark_settings, tmp_path_factory):
    """The four networks, which are trained to convergence on ellipsoids. Tests must not modify them."""
    directory = tmp_path_factory.mktemp("benchmark")
    ust.robustness(ust.autoencoder_config(changes=benchmark_settings), directory)
    return directory
