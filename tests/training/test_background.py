import threading
import time

import pytest

from ustnet_jax.training.background import iterate_until_cancelled, run_in_background


def test_function_runs_concurrently_and_returns_its_result():
    release_event = threading.Event()
    with run_in_background(lambda: release_event.wait(60) and "done") as future:
        assert not future.done()
        release_event.set()
        assert future.result() == "done"


def test_keyboard_interrupt_cancels_the_function():
    start_event = threading.Event()
    iterations = iter(range(6000))

    def run_long_loop():
        for _ in iterate_until_cancelled(iterations):
            start_event.set()
            time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt), run_in_background(run_long_loop) as future:
        start_event.wait(60)
        raise KeyboardInterrupt
    assert future.done()
    assert next(iterations, None) is not None
