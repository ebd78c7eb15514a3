"""Keeps time for the wake sources of an object that is in memory."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Protocol, TypeVar

import trio

from actorhost.core.clock import Timers
from actorhost.core.errors import UsageError
from actorhost.core.ids import ObjectId
from actorhost.core.times import SECOND
from actorhost.host.api.ending import Ending
from actorhost.host.api.extension import WakeSource
from actorhost.host.wakes.checkout import Checkout
from actorhost.host.wakes.rules import QUICK_DEATH
from actorhost.storage.metadata import HELD, WAKE, stored_wake, wake_of, wake_sources
from actorhost.storage.object_file import ObjectFile

T = TypeVar("T")


class TimerOwner(Protocol):
    id: ObjectId

    def keep_awake(self) -> None: ...

    def let_sleep(self) -> None: ...

    def contained(self, work: Callable[[], T]) -> T | None:
        """Do `work`. If it raises, this object alone fails."""

    def emit(self, type: str, payload: Mapping[str, object], error: BaseException | None = None) -> None: ...


class WakeTimer:
    """Has each source start its due work on time, and sees that the index is never late.

    It has one timer, for the earliest wake of all. No due work starts until the entry is durably checked out, and
    `may_commit` holds back a turn whose wake the index does not cover until then.
    """

    def __init__(
        self,
        file: ObjectFile,
        checkout: Checkout,
        owner: TimerOwner,
        timers: Timers,
        now: Callable[[], int],
        incarnation: int,
    ) -> None:
        self._file = file
        self._checkout = checkout
        self._owner = owner
        self._timers = timers
        self._now = now
        self._incarnation = incarnation
        self._sources: dict[str, WakeSource] = {}
        self._stored = stored_wake(file.metadata, incarnation)
        self._next_wakes: dict[str, int | None] = {}
        """Of the sources that have not changed since they were last asked."""
        self._unsaved: set[str] = set()
        self._running = self._stopped = False
        checkout.note_wake(self._stored)

    def slot(self, name: str) -> Slot:
        return Slot(name, self._file, self._incarnation, self._sources, self)

    # Starting

    def is_due_within(self, seconds: float) -> bool:
        """Going by what was last committed."""
        wake = self._stored
        return wake is not None and max(wake, self._checkout.entry.resume) <= self._now() + seconds * SECOND

    async def prepare(self) -> bool:
        """Say whether any work is due. If so, a death is on record before any of the object's code runs."""
        entry, due = self._checkout.entry, self.is_due_within(0)
        if due or not (entry.covers(self._stored) or entry.resume):
            done = trio.Event()
            self.check_out(done.set)
            await done.wait()
        return due

    async def start_sources(self) -> None:
        for name in sorted(wake_sources(self._file.metadata) - self._sources.keys()):
            self._sources[name] = _AbsentSource(name, self.slot(name), self._owner)
        for source in list(self._sources.values()):  # One may send the object's first message, and so add another.
            await source.start()

    def run(self) -> None:
        """The object has started, so due work may."""
        self._running = True
        self._tick()

    def pause(self) -> None:
        """Start no more due work."""
        self._running = False

    # Timing

    @property
    def may_begin(self) -> bool:
        return self._running and self._checkout.durable.awake and self._checkout.entry.resume <= self._now()

    def changed(self, name: str) -> None:
        self._next_wakes.pop(name, None)
        if self._file.dirty:
            self._unsaved.add(name)
        elif not self._stopped:
            self._timers.set(self._tick_when_ready, 0)

    def wiped(self) -> None:
        for name, source in list(self._sources.items()):
            self.changed(name)
            source.wiped()

    def may_commit(self) -> bool:
        """The index comes first, because a commit can survive a crash even if it was never synced."""
        if self._unsaved and not self._stopped:
            self._tick()
            self._owner.contained(self._save)
        if self._checkout.covers(self._stored):
            return True
        self.check_out()
        return False

    def _save(self) -> None:
        unsaved, self._unsaved = self._unsaved, set()
        for name, source in self._sources.items():
            if name in unsaved:
                source.save()
        self._stored = stored_wake(self._file.metadata, self._incarnation)

    def _tick_when_ready(self) -> None:
        if self._running:
            self._tick() if self._file.backing.is_ready() else self._file.backing.when_ready(self._tick_when_ready)

    @trio.lowlevel.enable_ki_protection
    def _tick(self) -> None:
        if self._running:
            self._owner.contained(self._start_due_work)

    def _start_due_work(self) -> None:
        """Start what is due, and set the timer for the rest."""
        wake, now = self._next_wake(), self._now()
        if wake is not None and wake <= now:
            if not self._checkout.durable.awake:
                self.check_out()
                return
            for name, source in self._sources.items():
                if (own := self._next_wakes.get(name)) is not None and own <= now:
                    del self._next_wakes[name]
                    source.start_due_work()
            wake = self._next_wake()
        self._timers.set(self._tick_when_ready, wake)

    def _next_wake(self) -> int | None:
        for name, source in self._sources.items():
            if name not in self._next_wakes:
                self._next_wakes[name] = source.next_wake()
        wakes = [wake for wake in self._next_wakes.values() if wake is not None]
        return max(min(wakes), self._checkout.entry.resume) if wakes else None

    # The index

    def check_out(self, then: Callable[[], None] = lambda: None) -> None:
        """Check the entry out, unless that has been done, and go on with whatever waits for it."""
        checkout = self._checkout
        if checkout.entry.awake:
            then()
            return

        def checked_out(failure: Exception | None) -> None:
            if failure is None:
                self._file.ask_for_commit()
                self._tick()
            else:
                self._file.fail(failure)
            self._owner.let_sleep()
            then()

        self._owner.keep_awake()
        checkout.check_out(checked_out)
        if checkout.in_crash_loop and not self._stopped:
            self._timers.set(self._reset_crash_count, max(self._now(), checkout.entry.resume) + QUICK_DEATH)

    def progressed(self) -> None:
        if self._checkout.in_crash_loop:
            self._file.gate.hold(lambda dropped: None if dropped else self._reset_crash_count())

    def became_idle(self) -> None:
        if self._checkout.in_crash_loop and (self._stored is None or self._stored > self._now()):
            self.progressed()

    def _reset_crash_count(self) -> None:
        if self._checkout.entry.awake and self._checkout.in_crash_loop and not self._stopped:
            self._checkout.reset_crash_count()
            self._timers.set(self._tick_when_ready, 0)  # The backoff may have been holding a wake back.

    # Stopping

    def stop(self, ending: Ending) -> None:
        self._running, self._stopped = False, True
        self._timers.set(self._tick_when_ready, None)
        self._timers.set(self._reset_crash_count, None)
        for source in reversed(list(self._sources.values())):
            self._owner.contained(functools.partial(source.stop, ending))
        if self._file.dirty:
            self._owner.contained(self._save)
        self._sources.clear()


class Slot:
    """The `WakeSlot` of one source, which is two rows of the file's metadata."""

    def __init__(
        self,
        name: str,
        file: ObjectFile,
        incarnation: int,
        sources: dict[str, WakeSource],
        timer: WakeTimer,
    ) -> None:
        self._name = name
        self._file = file
        self._incarnation = incarnation
        self._sources = sources
        self._timer = timer

    def attach(self, source: WakeSource) -> None:
        self._sources[self._name] = source

    @property
    def stored(self) -> int | None:
        return wake_of(self._file.metadata, self._name, self._incarnation)

    @property
    def held_by_earlier_host(self) -> bool:
        return bool(self._file.metadata.get(HELD + self._name, self._incarnation) != self._incarnation)

    def store(self, when: int | None, *, held: bool = False) -> None:
        self._file.set_metadata(WAKE + self._name, when)
        self._file.set_metadata(HELD + self._name, self._incarnation if held else None)

    def changed(self) -> None:
        self._timer.changed(self._name)

    @property
    def may_begin(self) -> bool:
        return self._timer.may_begin


class _AbsentSource:
    """Stands in for a source that stored a wake and that the object's class no longer has. It holds the work."""

    def __init__(self, name: str, slot: Slot, owner: TimerOwner) -> None:
        self._name = name
        self._slot = slot
        self._owner = owner

    async def start(self) -> None:
        pass

    def next_wake(self) -> int | None:
        return self._slot.stored

    def start_due_work(self) -> None:
        self._slot.store(None, held=True)
        self._slot.changed()
        reason = f"{self._owner.id!r} has jobs that are due, and its class installs no {self._name}. They are kept."
        self._owner.emit("job:held", {}, UsageError(reason))

    def save(self) -> None:
        pass

    def wiped(self) -> None:
        pass

    def stop(self, ending: Ending) -> None:
        pass
