"""Wakes sleeping objects when the index says so, a bounded number at a time."""

from __future__ import annotations

import heapq
import math
from typing import TYPE_CHECKING

import attrs
import trio

from actorhost.core.errors import ActorHostError, CorruptFileError, UsageError
from actorhost.host.entry import after_death
from actorhost.host.ids import ObjectId

if TYPE_CHECKING:
    from actorhost.host.runtime import Runtime

WAKING_AT_ONCE = 64
RETRY_SECONDS = 1


class Wakes:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._index = runtime.store.index
        self._index.on_wake = self._look_by
        self._summoned: set[ObjectId] = set()
        self._due = trio.Event()
        self._next_look = math.inf
        self._scope = trio.CancelScope()

    def _recover(self) -> None:
        """Take over from the last host: look at once at whatever it left awake or held."""
        runtime = self._runtime
        for id, entry in self._index.unfinished():
            if entry.awake:
                resume = entry.resume
                entry = after_death(entry, 0, entry.held, runtime.world.clock.now(), runtime.world.random.random())
                if entry.resume > resume:
                    runtime.report_backoff(id, entry)
            self._index.put(id, attrs.evolve(entry, wake=entry.resume))
        for namespace in self._index.namespaces_with_wakes():
            if namespace not in runtime.classes and namespace not in runtime.retired:
                id, _ = next(self._index.soonest(namespace, 1))
                reason = (
                    f"objects of {namespace!r} have alarms or jobs, and no such class is registered. They are kept."
                )
                runtime.report("namespace:held", id, {}, UsageError(reason))

    def answered(self, id: ObjectId) -> None:
        """A summoned object has started, or has failed to."""
        self._summoned.discard(id)
        self._due.set()

    def stop(self) -> None:
        self._scope.cancel()

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        runtime, recovered, rebuilding = self._runtime, False, False
        with self._scope:
            while True:
                self._due = trio.Event()
                try:
                    await self._index.ready()
                    await trio.lowlevel.checkpoint_if_cancelled()
                    if not recovered:
                        self._recover()
                        recovered = True
                        runtime.started.release(None)
                        runtime.take_calls()
                    self._summon()
                    rebuilding = False
                    await self._due.wait()
                    # Opening it again at once would spin for as long as the disk fails.
                    self._index.check()
                except Exception as raised:
                    error = raised if isinstance(raised, ActorHostError) else self._index.damaged(raised)
                    if isinstance(error, CorruptFileError) and not rebuilding:
                        rebuilding = True  # The damage has been reported, and `ready` repairs it.
                        continue
                    if runtime.started.done:
                        runtime.report("index:failed", None, {}, error)
                    runtime.started.release(error)
                    await trio.sleep(RETRY_SECONDS)

    def _summon(self) -> None:
        runtime, now = self._runtime, self._runtime.world.clock.now()
        self._next_look = math.inf
        runtime.timers.set(self._look, None)
        queues = [self._index.soonest(namespace, WAKING_AT_ONCE + 1) for namespace in runtime.classes]
        for id, entry in heapq.merge(*queues, key=lambda listing: listing[1].wake or 0):
            if len(self._summoned) >= WAKING_AT_ONCE:
                return
            if entry.wake is not None and entry.wake > now:
                self._look_by(entry.wake)
                return
            if id not in self._summoned:
                self._summoned.add(id)
                runtime.activation(id).waker.summon()

    def _look_by(self, when: int) -> None:
        if when < self._next_look:
            self._next_look = when
            self._runtime.timers.set(self._look, when)

    def _look(self) -> None:
        self._due.set()
