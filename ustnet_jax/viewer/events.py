"""Passing the browser's events to the worker thread, in order and with the values that they carried."""

import collections
import functools
import threading
from collections.abc import Callable
from typing import Any

type Action = Callable[[], None]
type Callback = Callable[[Any], Any]  # A coroutine function, which some of viser's annotations omit.
type Control = Any  # One of viser's handles, whose value type checkers take for read-only.


class EventQueue:
    """Queues an action for each event of one tab.

    Viser overwrites a control's value as soon as an event arrives, while the worker may be seconds behind.
    So an action's arguments are read on arrival, and the worker never overwrites a control that has an event
    in the queue.

    Args:
        submit: Runs an action on the worker thread.
    """

    def __init__(self, submit: Callable[[Action], None]) -> None:
        self._submit_action = submit
        self._pending_counts = collections.Counter[int]()
        self._lock = threading.RLock()

    def create_callback(self, create_action: Callable[[Any], Action]) -> Callback:
        """Return a viser callback that calls `create_action(event)` on arrival, and queues its result."""

        # A coroutine runs on viser's own loop, so actions are queued in the order of the events.
        async def handle_event(event: Any) -> None:
            if not event.client:  # The server changed the control, not the user.
                return
            key = id(getattr(event, "target", None))
            with self._lock:
                action = create_action(event)
                self._pending_counts[key] += 1
            self._submit_action(functools.partial(self._run_action, key, action))

        return handle_event

    def create_value_callback(self, action: Callable[[Any], None]) -> Callback:
        """Return a viser callback that queues `action(value)`, with the value of the event's control."""
        return self.create_callback(lambda event: functools.partial(action, event.target.value))

    def set_value(self, control: Control, value: object) -> None:
        """Set the value of `control`, unless the user has changed it and that event is still queued."""
        with self._lock:
            if not self._pending_counts[id(control)]:
                control.value = value

    def _run_action(self, key: int, action: Action) -> None:
        with self._lock:
            self._pending_counts[key] -= 1
        action()
