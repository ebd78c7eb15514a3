"""One activation's wakes: it times its clients, and keeps the index from ever being late."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import attrs
import trio

from actorhost.core.errors import UsageError
from actorhost.core.times import SECOND
from actorhost.host.ending import Ending
from actorhost.host.entry import QUICK_DEATH, Entry, after_clean_end, after_death, checked_out
from actorhost.host.port import Client, Port
from actorhost.host.stored_wakes import client_names, holds_work, stored_wake
from actorhost.storage.object_file import ObjectFile

if TYPE_CHECKING:
    from actorhost.host.activation import Activation


class _AbsentClient:
    """Stands in for a client that stored a wake and that the object's class no longer has."""

    def __init__(self, port: Port, name: str) -> None:
        self._port = port
        self._name = name

    async def start(self) -> None:
        pass

    def next_wake(self) -> int | None:
        return self._port.wake

    def wake(self) -> None:
        self._port.store_wake(None, held=True)
        self._port.changed()
        reason = f"{self._port.id!r} has jobs that are due, and its class installs no {self._name}. They are kept."
        self._port.emit("job:held", {}, UsageError(reason))

    def save(self) -> None:
        pass

    def wiped(self) -> None:
        pass

    def stop(self, ending: Ending) -> None:
        pass


class Waker:
    """An activation *checks out* its index entry before it begins due work or commits an earlier wake.

    From then on the index needs no write, however often the wake moves, until the entry is checked in at the end.
    """

    def __init__(self, activation: Activation) -> None:
        self._activation = activation
        self._runtime = activation.runtime
        self._index = activation.runtime.store.index
        self._now = activation.runtime.world.clock.now
        self._clients: dict[str, Client] = {}
        self._entry = Entry()
        self._durable_entry = Entry()
        self._stored: int | None = None
        self._changed = False
        self._summoned = False
        self._no_file = False

    def attach(self, name: str, client: Client) -> None:
        self._clients[name] = client

    # Beginning

    def summon(self) -> None:
        """The index says that it is time to look at this object."""
        self._summoned = True
        if self._activation.started:
            self._answer_summons()

    def found_no_file(self) -> None:
        self._no_file = True

    async def begin(self, entry: Entry) -> bool:
        """Say whether any work is due. If so, a death is on record before any of the object's code runs."""
        self._entry = self._durable_entry = entry
        self._stored = wake = stored_wake(self._activation.file.facts, self._runtime.epoch)
        if self._entry.deaths and (wake is None or wake > self._now()):
            # A new host counts a death against every object that was awake. This one had no work due.
            self._entry = attrs.evolve(self._entry, deaths=0, resume=0)
        due = wake is not None and max(wake, self._entry.resume) <= self._now()
        if not self._activation.ended and (due or not (self._entry.covers(wake) or self._entry.resume)):
            self._check_out()
            await self._index.sync()
        return due

    async def start_clients(self) -> None:
        for name in sorted(client_names(self._activation.file.facts) - self._clients.keys()):
            self.attach(name, _AbsentClient(Port(self._activation, name), name))
        for client in self._clients.values():
            await client.start()

    def started(self) -> None:
        self._answer_summons()
        self._tend()

    def _answer_summons(self) -> None:
        if self._summoned:
            self._summoned = False
            self._check_out()
            self._runtime.wakes.answered(self._activation.id)

    # Timing

    def changed(self) -> None:
        """A client's wake may have moved."""
        if self._activation.file.dirty:
            self._changed = True
        elif not self._activation.ended:
            self._runtime.timers.set(self._tend, 0)

    def wiped(self) -> None:
        for client in self._clients.values():
            client.wiped()

    def may_commit(self) -> bool:
        """The index comes first: a commit can survive a crash even if it was never synced."""
        if self._changed and not self._activation.ended:
            self._tend()
            self._activation.contained(self._save)
        if self._durable_entry.covers(self._stored):
            return True
        self._check_out()
        return False

    def _save(self) -> None:
        if self._changed:
            self._changed = False
            for client in self._clients.values():
                client.save()
        self._stored = stored_wake(self._activation.file.facts, self._runtime.epoch)

    def wakes_within(self, seconds: float) -> bool:
        wake = self._activation.contained(self._next_wake)
        return wake is not None and wake <= self._now() + seconds * SECOND

    def _next_wake(self) -> int | None:
        wakes = [wake for client in self._clients.values() if (wake := client.next_wake()) is not None]
        return max(min(wakes), self._entry.resume) if wakes else None

    @trio.lowlevel.enable_ki_protection
    def _tend(self) -> None:
        """Begin what is due, and set the timer for the rest."""
        if self._activation.started and not self._activation.ended:
            self._activation.contained(self._begin_due_work)

    def _begin_due_work(self) -> None:
        wake, now = self._next_wake(), self._now()
        if wake is not None and wake <= now:
            if not self._durable_entry.awake:
                self._check_out()
                return
            for client in self._clients.values():
                if (own := client.next_wake()) is not None and own <= now:
                    client.wake()
            wake = self._next_wake()
        self._runtime.timers.set(self._tend, wake)

    # The index

    def _check_out(self) -> None:
        if self._entry.awake:
            return
        self._put(checked_out(self._entry))
        self._activation.keep_awake()
        self._index.when_durable(self._checked_out)
        if self._entry.deaths > 1 and not self._activation.ended:
            self._runtime.timers.set(self._forgive, max(self._now(), self._entry.resume) + QUICK_DEATH)

    def _checked_out(self, failure: Exception | None) -> None:
        if failure is None:
            self._durable_entry = self._entry
            self._activation.file.ask_for_commit()
            self._tend()
        else:
            self._activation.file.fail(failure)
        self._activation.let_sleep()

    def progressed(self) -> None:
        """Some due work has been done, so the deaths before it were no loop."""
        if self._entry.deaths > 1:
            self._activation.file.gate.hold(lambda dropped: None if dropped else self._forgive())

    def became_idle(self) -> None:
        if self._entry.deaths > 1 and (self._stored is None or self._stored > self._now()):
            self.progressed()

    def _forgive(self) -> None:
        if self._entry.awake and self._entry.deaths > 1 and not self._activation.ended:
            self._put(attrs.evolve(self._entry, deaths=1, resume=0))
            self.changed()  # The backoff may have been holding a wake back.

    def _put(self, entry: Entry) -> None:
        self._entry = entry
        self._index.put(self._activation.id, entry)

    # Ending

    def stop(self, ending: Ending) -> None:
        self._runtime.timers.set(self._tend, None)
        self._runtime.timers.set(self._forgive, None)
        for client in reversed(self._clients.values()):
            self._activation.contained(functools.partial(client.stop, ending))
        if self._activation.file.dirty:
            self._activation.contained(self._save)
        self._clients = {}

    def closed(self, file: ObjectFile | None) -> None:
        """Check the entry in, now that whatever the file says is durable."""
        id, ending, now = self._activation.id, self._activation.ended, self._now()
        # An activation that ended before `begin` has not read its entry.
        entry = self._entry if self._entry.awake else self._index.peek(id)
        if entry is None:
            if file is not None:
                # The index is down. If it is being rebuilt, it may have read the file before the last commit.
                self._index.put(id, None if self._no_file else Entry(wake=0))
        elif self._no_file:
            self._index.put(id, None)
        elif file is not None and file.failure is None:
            wake, held = stored_wake(file.facts, self._runtime.epoch), holds_work(file.facts)
            if ending is not None and ending.clean:
                self._check_in(entry, after_clean_end(entry, wake, held, now))
            else:
                self._check_in(entry, after_death(entry, wake, held, now, self._runtime.world.random.random()))
        elif entry.awake or (self._summoned and ending is Ending.FILE_FAILED):
            # What the file holds is unknown, so it has to be looked at again.
            counted = entry if entry.awake else checked_out(entry)
            self._check_in(entry, after_death(counted, 0, entry.held, now, self._runtime.world.random.random()))
        if self._summoned:
            self._runtime.wakes.answered(id)

    def _check_in(self, before: Entry, after: Entry) -> None:
        if after != before:
            self._put(after)
            if after.resume > before.resume:
                self._runtime.report_backoff(self._activation.id, after)
