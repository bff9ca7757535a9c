"""What `test_sharding.py` runs on four CPU devices. It prints its results as JSON."""

import functools
import json
import sys
from pathlib import Path

import jax
import numpy as np
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

from tests.ops.interpreter import find_nearest_interpreted
from tests.training.toy import ToyTask
from ustnet_jax.ops.chamfer import chamfer_distance
from ustnet_jax.ops.neighbors import find_nearest_fused
from ustnet_jax.ops.splitting import BATCH_AXIS, shard_map_batch
from ustnet_jax.training import loop
from ustnet_jax.training.hosts import Hosts
from ustnet_jax.training.sharding import build_batch_mesh, describe_devices

jax.config.update("jax_cpu_enable_async_dispatch", False)  # For the interpreter.
directory = Path(sys.argv[1])
results = {}

for batch_size in (4, 6, 7):
    task = ToyTask(5, batch_size)
    (directory / str(batch_size)).mkdir()
    loop.train_task(task, directory / str(batch_size), 0, 5, 5, "toy")
    results[f"devices for {batch_size}"] = describe_devices(Hosts(), build_batch_mesh(Hosts(), task))

clouds = np.random.default_rng(0).normal(size=(2, 8, 6, 3)).astype(np.float32)
functions = {
    "chamfer": (jax.vmap(jax.grad(chamfer_distance)), None),
    "loop": (
        lambda x, y: shard_map_batch(functools.partial(lax.map, lambda xy: xy[0] @ xy[1].T), (x, y)),
        None,
    ),
    "kernel": (jax.vmap(find_nearest_interpreted), jax.vmap(find_nearest_fused)),
}
mesh = build_batch_mesh(Hosts(), ToyTask(1, 8))
for name, (function, reference) in functions.items():
    expected = jax.jit(reference or function)(*clouds)
    with jax.set_mesh(mesh):
        sharded_clouds = jax.device_put(tuple(clouds), NamedSharding(mesh, PartitionSpec(BATCH_AXIS)))
        compiled = jax.jit(function).lower(*sharded_clouds).compile()
        result = compiled(*sharded_clouds)
    results[name] = {
        "is_correct": np.allclose(result, expected, atol=1e-6),
        "local_row_count": len(result.addressable_data(0)),
        "has_all_gather": "all-gather" in compiled.as_text(),
    }
print(json.dumps(results))
