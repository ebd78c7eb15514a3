"""What one node counts, and its share of the levels."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Protocol, TypeAlias

from actorhost.core.events import Event
from actorhost.core.ids import ObjectId
from actorhost.host.metrics.instruments import DEFINITION, NAMESPACE, Instruments, Level, Series

Backlog: TypeAlias = Mapping[tuple[Level, str], int]
"""The runs and messages that wait in one object, by their level and the value of its attribute."""

_RUN_STATES = {"task:completed": "completed", "task:failed": "failed", "task:cancelled": "cancelled"}
_MESSAGE_STATES = ("pending", "retrying", "held", "failed")
_RUN_STATE, _EVICTION_REASON = "actorhost.run.state", "actorhost.eviction.reason"


class Resident(Protocol):
    """An activation, as the exporter's thread may look at it."""

    id: ObjectId

    @property
    def ending(self) -> object: ...

    @property
    def calls_waiting(self) -> int: ...


class NodeMeter:
    """Counts a node's events, and remembers each object's backlog, which outlasts the object's stay in memory.

    Only `_read` runs in another thread. It copies what it goes through, and so needs no lock.
    """

    counted = frozenset({*_RUN_STATES, "object:reset", "object:evicted"})
    """The events that it needs, besides all that report a failure."""

    def __init__(
        self, instruments: Instruments, classes: Mapping[str, type], residents: Callable[[], Collection[Resident]]
    ) -> None:
        """`residents` gives a copy."""
        self.instruments = instruments
        self._definitions = {namespace: list(getattr(cls, "__tasks__", ())) for namespace, cls in classes.items()}
        self._residents = residents
        self._backlogs: dict[ObjectId, Backlog] = {}

    def open(self) -> None:
        """Begin to report. Counters start at zero, since a backend sees no increase in the first value of a series."""
        instruments = self.instruments
        instruments.add(self._read)
        instruments.node_evictions.add(0)
        for namespace, definitions in self._definitions.items():
            instruments.resets.add(0, {NAMESPACE: namespace})
            for reason in ("capacity", "requested"):
                self.count_eviction(namespace, reason, 0)
            for definition in definitions:
                for state in _RUN_STATES.values():
                    self._count_run(namespace, definition, state, 0)

    def close(self) -> None:
        self.instruments.remove(self._read)

    # Counters

    def count(self, event: Event) -> None:
        if event.error is not None:
            attributes = {"actorhost.event": event.type, "error.type": type(event.error).__qualname__}
            self.instruments.failures.add(1, attributes | ({NAMESPACE: event.namespace} if event.namespace else {}))
        if event.source == "tasks" and event.type in _RUN_STATES:
            self._count_run(event.namespace, event.payload["definition"], _RUN_STATES[event.type], 1)
        elif event.type == "object:reset":
            self.instruments.resets.add(1, {NAMESPACE: event.namespace})
        elif event.type == "object:evicted":
            self.count_eviction(event.namespace, "requested")

    def _count_run(self, namespace: str, definition: str, state: str, amount: int) -> None:
        self.instruments.runs_settled.add(amount, {NAMESPACE: namespace, DEFINITION: definition, _RUN_STATE: state})

    def count_eviction(self, namespace: str, reason: str, amount: int = 1) -> None:
        self.instruments.evictions.add(amount, {NAMESPACE: namespace, _EVICTION_REASON: reason})

    # Levels

    def set_backlog(self, id: ObjectId, backlog: Backlog) -> None:
        if backlog:
            self._backlogs[id] = backlog
        else:
            self._backlogs.pop(id, None)

    def forget(self, which: Callable[[ObjectId], bool]) -> None:
        """These objects are another node's to count."""
        self._backlogs = {id: backlog for id, backlog in self._backlogs.items() if not which(id)}

    def _read(self, level: Level) -> Iterator[tuple[Series, int]]:
        for namespace, definitions in self._definitions.items():
            labels = {Level.RUNS: definitions, Level.MESSAGES: _MESSAGE_STATES}.get(level, [None])
            yield from (((namespace, label), 0) for label in labels)
        if level is Level.RESIDENTS:
            yield from (((each.id.namespace, None), 1) for each in self._residents() if each.ending is None)
        elif level is Level.CALLS:
            yield from (((each.id.namespace, None), each.calls_waiting) for each in self._residents())
        else:
            for id, backlog in self._backlogs.copy().items():
                yield from (((id.namespace, label), amount) for (of, label), amount in backlog.items() if of is level)
