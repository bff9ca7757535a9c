import os
import shutil
import signal
import sys

import pytest
from jaxtyping import install_import_hook

os.environ.setdefault("JAX_PLATFORMS", "cpu")
# Each core has a test worker, so more BLAS threads would only contend.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

# A shell starts background jobs with SIGINT ignored, which the subprocesses of tests would inherit.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

# The array shapes in signatures are checked on every call that a test makes.
if sys.version_info < (3, 15):  # The hook of jaxtyping 0.3.11 breaks on 3.15's importlib.
    install_import_hook(["ustnet_jax.models.layers", "ustnet_jax.translation.losses"], "beartype.beartype")


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(pytestconfig, tmp_path_factory):
    """Shared by the workers, by later runs and by the commands that tests start, but not the user's own."""
    import jax

    from ustnet_jax.compilation_cache import enable_compilation_cache

    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    directory = str(pytestconfig.cache.mkdir("compiled"))
    os.environ["JAX_COMPILATION_CACHE_DIR"] = directory
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    jax.config.update("jax_compilation_cache_dir", directory)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    enable_compilation_cache()


@pytest.fixture(scope="module")
def quick_compilation():
    """For tests of tiny runs, where optimising the programs is most of the cost."""
    import jax

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
        jax.config.update("jax_disable_most_optimizations", True)
        yield
        jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def ustnet(capsys):
    """Return a function that runs a command in this process, and returns (status, stdout, stderr lines)."""
    from ustnet_jax.main import main

    def run(*arguments):
        capsys.readouterr()
        try:
            main([str(argument) for argument in arguments])
            status = 0
        except SystemExit as exit_request:
            status = exit_request.code
        captured_output = capsys.readouterr()
        return status, captured_output.out, captured_output.err.splitlines()

    return run


@pytest.fixture(scope="session")
def chairs(tmp_path_factory):
    """A data directory of generated chairs in mixed formats, as meshes and as clouds of several sizes."""
    from ustnet_jax.data.generated.chairs import generate_chair
    from ustnet_jax.formats import write_shape
    from ustnet_jax.geometry.sampling import sample_points
    from ustnet_jax.geometry.shape import Shape

    directory = tmp_path_factory.mktemp("data") / "chairs"
    for domain, first_seed in (("armchair", 0), ("armless", 100)):
        for seed in range(first_seed, first_seed + 25):
            shape = generate_chair(seed, domain, style="basic", is_fused=False)
            suffix = ("obj", "ply", "off", "npy", "xyz")[seed % 5]
            if suffix in ("npy", "xyz"):
                shape = Shape(sample_points(shape, 700 + 40 * (seed - first_seed)))
            write_shape(directory / domain / f"chair_{seed}.{suffix}", shape)
    return directory


@pytest.fixture(scope="session")
def trained_run(chairs, tmp_path_factory):
    """A small model trained on `chairs`. It is shared, so a test that modifies it must use `run_copy`."""
    import ustnet_jax as ust
    from tests.tiny import LEARNER

    directory = tmp_path_factory.mktemp("runs") / "chairs"
    ust.train(ust.translation_config(changes=LEARNER | {"data": chairs}), directory)
    return directory


@pytest.fixture
def run_copy(trained_run, tmp_path):
    return shutil.copytree(trained_run, tmp_path / "copy")


@pytest.fixture
def random():
    import numpy as np

    return np.random.default_rng(0)
