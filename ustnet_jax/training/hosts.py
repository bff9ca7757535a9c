"""Collective operations among the processes that train one model.

Host 0 is the leader: it alone reads and writes the run directory.
"""

import contextlib
import dataclasses
import json
from collections.abc import Generator, Sequence
from typing import Any, Self

import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import PyTree

from ustnet_jax.errors import UserError

MAX_GATHERED_VALUE_COUNT = 2


class PeerHostError(UserError):
    """Another host has failed. Every remaining host raises this at the same collective operation."""


def join(coordinator: str | None = None, count: int | None = None, index: int | None = None) -> None:
    """Connect this process to the other hosts. Call this before JAX computes anything.

    With no arguments, JAX detects the cluster from the environment.

    Args:
        coordinator: the ADDRESS:PORT of host 0.
        count: the number of hosts.
        index: this host's index, from 0.

    Raises:
        UserError: if the arguments are incomplete and no cluster is detected.
    """
    # JAX's preemption service would intercept SIGTERM, and training would continue.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            coordinator,
            count,
            index,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator,
        )
    except ValueError as error:
        raise UserError(
            f"--distributed: no cluster was found ({error}); give --coordinator, --hosts and --host-index"
        ) from error


@dataclasses.dataclass(frozen=True)
class Hosts:
    """A group of processes. `Hosts()` is this process alone, even if it belongs to a cluster.

    Every host of the group must make the same sequence of gathers and broadcasts.

    Attributes:
        count: the number of processes.
        is_leader: whether this process is host 0.
    """

    count: int = 1
    is_leader: bool = True

    @classmethod
    def from_cluster(cls) -> Self:
        """Return the group of all processes that JAX is connected to."""
        return cls(jax.process_count(), jax.process_index() == 0)

    def list_devices_by_host(self) -> list[list[jax.Device]]:
        """Return each host's local devices, in the order of the host indices."""
        if self.count == 1:
            return [jax.local_devices()]
        return [jax.local_devices(index) for index in range(self.count)]

    @contextlib.contextmanager
    def propagate_failures(self) -> Generator[None]:
        """Report an exception in the block to the other hosts, which would otherwise wait for this one.

        Raises:
            PeerHostError: at the next `all_gather`, or at the end of the block, if another host has failed.
        """
        try:
            yield
        except (PeerHostError, jax.errors.JaxRuntimeError):  # The other hosts would not join a gather.
            raise
        except BaseException:
            self._exchange_messages([], has_failed=True)
            raise
        self.all_gather()

    def all_gather(self, *values: int) -> np.ndarray:
        """Wait for every host, and exchange integers. Without arguments, this is a barrier.

        Call this before any other collective operation, as only this one detects a failed host.

        Args:
            values: at most MAX_GATHERED_VALUE_COUNT values in the range of uint32.

        Returns:
            The values of all hosts, (hosts, len(values)).

        Raises:
            PeerHostError: if another host has failed inside `propagate_failures`.
        """
        messages = self._exchange_messages(values, has_failed=False)
        if failed_hosts := np.flatnonzero(messages[:, 0]).tolist():
            raise PeerHostError(f"host {failed_hosts[0]} has stopped; its own messages say why")
        return messages[:, 1 : 1 + len(values)]

    def broadcast_arrays(self, arrays: PyTree) -> PyTree:
        """Return the leader's `arrays` on every host. All must pass the same structure, shapes and dtypes."""
        self.all_gather()
        return arrays if self.count == 1 else multihost_utils.broadcast_one_to_all(arrays)

    def broadcast_json(self, value: Any) -> Any:
        """Return the leader's JSON-serialisable `value` on every host. Tuples become lists."""
        encoded_bytes = np.frombuffer(json.dumps(value).encode(), np.uint8).astype(np.int32)
        byte_count = self.all_gather(len(encoded_bytes))[0, 0]
        received_bytes = self.broadcast_arrays(
            encoded_bytes if self.is_leader else np.zeros(byte_count, np.int32)
        )
        return json.loads(received_bytes.astype(np.uint8).tobytes())

    def _exchange_messages(self, values: Sequence[int], has_failed: bool) -> np.ndarray:
        """Gather a row from each host: its failure flag, and then its `values` padded with zeros.

        The row length is fixed, so that a failure message matches whichever gather the others wait in.
        """
        padding = [0] * (MAX_GATHERED_VALUE_COUNT - len(values))
        message = np.array([has_failed, *values, *padding], np.uint32)
        return message[None] if self.count == 1 else multihost_utils.process_allgather(message)
