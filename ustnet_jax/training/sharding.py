"""Data parallelism: each device holds the whole model, and an equal number of each batch's rows."""

from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from ustnet_jax.errors import UserError
from ustnet_jax.ops.splitting import BATCH_AXIS, get_batch_device_count
from ustnet_jax.training.hosts import Hosts
from ustnet_jax.training.task import Task


def build_batch_mesh(hosts: Hosts, task: Task) -> Mesh:
    """Select as many devices as divide the batch size, which is never adjusted to the hardware.

    Args:
        hosts: the processes. Each contributes the same number of devices.
        task: gives the batch size, as the length of the first array of its batch.

    Returns:
        A device mesh with the one axis BATCH_AXIS.

    Raises:
        UserError: if the number of hosts does not divide the batch size.
    """
    abstract_batch = jax.eval_shape(task.sample_batch, task.data, jax.random.key(0), 0)
    batch_size = jax.tree.leaves(abstract_batch)[0].shape[0]
    if batch_size % hosts.count:
        raise UserError(
            f"{hosts.count} hosts cannot share a batch of {batch_size} shapes equally; "
            "use a number of hosts that divides it, or another batch"
        )
    devices_by_host = hosts.list_devices_by_host()
    available_count = min(map(len, devices_by_host))
    devices_per_host = max(
        device_count
        for device_count in range(1, available_count + 1)
        if batch_size % (device_count * hosts.count) == 0
    )
    devices = [device for host_devices in devices_by_host for device in host_devices[:devices_per_host]]
    return Mesh(np.array(devices), (BATCH_AXIS,), axis_types=(AxisType.Auto,))


def describe_devices(hosts: Hosts, mesh: Mesh) -> str:
    """Describe the devices of `mesh` for the log, as in "4 x cpu on 2 hosts"."""
    device_kind = jax.local_devices()[0].device_kind
    available_count = sum(map(len, hosts.list_devices_by_host()))
    if available_count == 1:
        return device_kind
    description = f"{mesh.size} x {device_kind}"
    if hosts.count > 1:
        description += f" on {hosts.count} hosts"
    if mesh.size < available_count:
        description += f" (of {available_count}: more would not divide the batch)"
    return description


def shard_batch(batch: PyTree, data: Any) -> PyTree:
    """Constrain a traced batch to be sharded along its first axis, over the active device mesh.

    Args:
        batch: the result of `Task.sample_batch`. Its first leaf has a row for each shape.
        data: the task's data.

    Returns:
        The batch. A leaf stays replicated if it has another length, or is itself a leaf of `data`.
    """
    if get_batch_device_count() == 1:
        return batch
    batch_shape = jax.tree.leaves(batch)[0].shape[:1]

    def shard_leaf(leaf: Any) -> Any:
        if np.shape(leaf)[:1] == batch_shape and find_leaf_index(data, leaf) is None:
            return jax.lax.with_sharding_constraint(leaf, PartitionSpec(BATCH_AXIS))
        return leaf

    return jax.tree.map(shard_leaf, batch)


def find_leaf_index(tree: PyTree, leaf: Any) -> int | None:
    """Return the index of `leaf` among the leaves of `tree`, compared by identity, or None."""
    return next((index for index, other_leaf in enumerate(jax.tree.leaves(tree)) if other_leaf is leaf), None)


def replicate_arrays(mesh: Mesh, arrays: PyTree) -> PyTree:
    """Copy `arrays`, which must be equal on all hosts, to every device of `mesh`.

    Unlike `jax.device_put`, this does not verify that equality over the network.
    """
    replicated_sharding = NamedSharding(mesh, PartitionSpec())
    return jax.tree.map(
        lambda leaf: jax.make_array_from_process_local_data(replicated_sharding, leaf, leaf.shape), arrays
    )


def get_local_replica(arrays: PyTree) -> PyTree:
    """Return the copies of replicated `arrays` that are on this host's first device."""
    return jax.tree.map(lambda leaf: leaf.addressable_data(0), arrays)
