"""One activation's dealings with the wake index, on which "no lost wake" rests."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Callable

import attrs

from actorhost.core.errors import ObjectResetError
from actorhost.core.events import Reporter
from actorhost.core.ids import ObjectId
from actorhost.core.times import to_datetime
from actorhost.core.world import World
from actorhost.host.api.ending import Ending
from actorhost.host.wakes import rules
from actorhost.storage.contents import Contents, read_contents
from actorhost.storage.metadata import holds_work, stored_wake
from actorhost.storage.object_file import ObjectFile
from actorhost.store.api import Store
from actorhost.store.entries import WakeEntry


class Checkout:
    """An object's entry in the index, for the length of an activation.

    The index may be early, but never late. So an activation *checks out* the entry before it begins due work, or
    commits a wake that is earlier than the entry's, and waits for that to be durable. From then on a crash has the
    object looked at at once, and the index needs no write however often the wake moves. The entry is *checked in* at
    the end.

    The catalog rests on the same: a turn that changes what that says waits for the entry to be `in_doubt`.
    """

    def __init__(self, id: ObjectId, entry: WakeEntry, store: Store, world: World, reporter: Reporter) -> None:
        self.entry = entry
        self.durable = entry
        """What a host would find after a crash now."""
        self._id = id
        self._index = store.index
        self._catalog = store.catalog
        self._changes_in_doubt = 0
        self._changes: dict[int, Contents] = {}
        """By the turns that are not yet durable."""
        self._world = world
        self._reporter = reporter

    def note_wake(self, wake: int | None) -> None:
        """A new host counts a death against every object that was awake. That is taken back if it had no work due."""
        if self.entry.deaths and (wake is None or wake > self._world.clock.now()):
            self.entry = attrs.evolve(self.entry, deaths=0, resume=0)

    def covers(self, wake: int | None) -> bool:
        """Whether a turn that leaves this wake may commit."""
        return self.durable.covers(wake) and (not self._changes_in_doubt or self.durable.in_doubt)

    def mend_catalog(self, file: ObjectFile) -> None:
        """As the activation begins."""
        if self.entry.in_doubt and file.backing.exists:
            with contextlib.suppress(sqlite3.Error):  # A damaged schema. To fail here would leave the entry due.
                self._catalog.change(self._id, read_contents(file.read, file.metadata))

    def change_catalog(self, file: ObjectFile, contents: Contents) -> None:
        """In the turn whose writes make it true. If that is dropped, it may have been committed all the same."""

        def settled(dropped: Exception | None) -> None:
            del self._changes[turn]
            if dropped is None:
                self._changes_in_doubt -= 1
                self._catalog.change(self._id, contents)

        if (turn := file.turn) in self._changes:
            self._changes[turn].update(contents)
        else:
            self._changes[turn] = contents
            self._changes_in_doubt += 1
            file.gate.hold(settled)

    def check_out(self, when_durable: Callable[[Exception | None], None]) -> None:
        def stored(failure: Exception | None) -> None:
            if failure is None:
                self.durable = self.entry
            when_durable(failure)

        self._put(rules.checked_out(self.entry))
        self._index.when_durable(stored)

    @property
    def in_crash_loop(self) -> bool:
        """Whether the object has died before, without progress since. One death is always counted while it is out."""
        return self.entry.deaths > 1

    def reset_crash_count(self) -> None:
        self._put(attrs.evolve(self.entry, deaths=1, resume=0))

    def check_in(self, file: ObjectFile | None, ending: Ending, *, was_due: bool, incarnation: int) -> None:
        """Leave the entry for the time in which the object sleeps. `file` is closed, or is None if it did not open.

        | The file                      | The entry becomes                                   |
        | ----------------------------- | --------------------------------------------------- |
        | does not exist                | nothing                                             |
        | is sound, and the end clean   | what the file says                                  |
        | is sound, and the end a reset | what the file says, with a backoff if that is due   |
        | failed, with work in question | due at once, or after a backoff                     |
        | failed otherwise              | what it was, which no commit can have made too late |
        """
        before, now = self.entry, self._world.clock.now()
        if file is not None and not file.backing.exists:
            self._index.put(self._id, None)
            return
        if file is not None and file.failure is None:
            wake, held = stored_wake(file.metadata, incarnation), holds_work(file.metadata)
            if ending.clean:
                after = rules.after_clean_end(before, wake, held, now)
            else:
                after = rules.after_death(before, wake, held, now, self._world.chance(self._id.hex))
        elif before.awake or was_due:
            after = rules.after_failed_file(before, now, self._world.chance(self._id.hex))
        else:
            after = self.durable
        if self._changes_in_doubt and not after.in_doubt:
            after = attrs.evolve(after, wake=after.resume)
        # Even if it has not changed, since an index that was rebuilt meanwhile may have missed the last commit.
        self._put(after)
        report_any_backoff(self._reporter, self._id, before, after)

    def _put(self, entry: WakeEntry) -> None:
        self.entry = entry
        self._index.put(self._id, entry)


def report_any_backoff(reporter: Reporter, id: ObjectId, before: WakeEntry, after: WakeEntry) -> None:
    if after.resume > before.resume:
        error = ObjectResetError(f"{id!r} has died {after.deaths} times in a row without progress, and is backed off")
        reporter.report("object:backed_off", id, {"deaths": after.deaths, "until": to_datetime(after.resume)}, error)
