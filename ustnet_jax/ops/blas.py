"""A limit on the BLAS thread pool, for code whose matrix products are small."""

import contextlib
import threading
from collections.abc import Generator

from threadpoolctl import threadpool_limits

_lock = threading.Lock()
_active_limit = contextlib.ExitStack()
_block_count = 0


@contextlib.contextmanager
def limit_blas_threads() -> Generator[None]:
    """Use one BLAS thread in the block. On small products, further threads only busy-wait.

    The limit is process-wide, so the blocks are reference-counted: the last one to end restores the previous
    thread count, also when blocks overlap in several threads.
    """
    global _block_count
    with _lock:
        if _block_count == 0:
            _active_limit.enter_context(threadpool_limits(1, "blas"))
        _block_count += 1
    try:
        yield
    finally:
        with _lock:
            _block_count -= 1
            if _block_count == 0:
                _active_limit.close()
