"""What `test_sharding.py` runs in each of two processes. It prints the outcome of each scenario, as JSON."""

import contextlib
import functools
import json
import re
import signal
import sys
from pathlib import Path
from unittest import mock

from jax._src.lib import _jax

from tests.tiny import TINY, format_flags
from tests.training.toy import ToyTask
from ustnet_jax import translation_config
from ustnet_jax.data.loading import generate_dataset
from ustnet_jax.errors import UserError
from ustnet_jax.main import main
from ustnet_jax.training import checkpoints, loop
from ustnet_jax.training.workdir import train_in_workdir

# JAX has no setting for this, and Gloo would listen at the machine's own name.
_jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")

directory = Path(sys.argv[1])
port = sys.argv[2]
host_index = int(sys.argv[3])
outcomes = {}
datasets = [generate_dataset("chairs", count) for count in (2, 3)]


@contextlib.contextmanager
def record_outcome(name):
    try:
        yield
        outcomes[name] = 0
    except SystemExit as stop:
        outcomes[name] = stop.code
    except (UserError, KeyboardInterrupt) as error:
        outcomes[name] = repr(error)
    outcomes[f"steps after {name}"] = checkpoints.list_saved_steps(directory / "toy/checkpoints")


def train_toy(name, batch_size=4, dataset=datasets[0], **changes):
    config = translation_config(changes={"steps": 40, "log_every": 2} | changes)
    with (
        record_outcome(name),
        train_in_workdir(
            directory / "toy",
            "translation",
            config,
            {},
            lambda _: dataset,
            lambda *_: ToyTask(40, batch_size),
        ),
    ):
        pass


def build_signaling_progress_bar(signal_number):
    """A progress bar that sends this process a signal after its first steps."""
    return lambda *_: contextlib.nullcontext(lambda *_: signal.raise_signal(signal_number))


def compile_and_measure(task, mesh, state, data, key, compile_steps=loop.compile_steps):
    compiled, empty_averages = compile_steps(task, mesh, state, data, key)
    product_shapes = re.findall(r"\[([\d,]+)\]\S* dot\(", compiled.as_text())
    max_dimension = max(
        int(dimension) for dimensions in product_shapes for dimension in dimensions.split(",")
    )
    outcomes.setdefault("max product dimension", max_dimension)
    return compiled, empty_averages


with record_outcome("translator"), mock.patch.object(loop, "compile_steps", compile_and_measure):
    cluster = ["--distributed", f"--coordinator=127.0.0.1:{port}", "--hosts=2", f"--host-index={host_index}"]
    main(["train", f"--workdir={directory / 'run'}", *format_flags(TINY | json.loads(sys.argv[4])), *cluster])

train_toy("odd batch", batch_size=3)
train_toy("other settings", seed=host_index)
train_toy("other shapes", dataset=datasets[host_index])
for name, signal_number, host in (("SIGTERM", signal.SIGTERM, 1), ("SIGINT", signal.SIGINT, 0)):
    with mock.patch.object(
        loop,
        "show_progress",
        build_signaling_progress_bar(signal_number) if host_index == host else loop.show_progress,
    ):
        train_toy(name)
train_toy("conflicting seed", seed=1)
with mock.patch.object(checkpoints, "save_checkpoint", side_effect=UserError("the disk is full")):
    train_toy("full disk")
with mock.patch.dict("os.environ", {"USTNET_DATA_ON": ("device", "host")[host_index]}):
    train_toy("resumed")
print(json.dumps(outcomes))
