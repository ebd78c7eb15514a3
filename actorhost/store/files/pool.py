"""Keeps the store's connections within the process's limit on descriptors."""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import os
import resource
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import Protocol

import attrs
import trio

from actorhost.core.wakeup import Wakeup
from actorhost.store.files.disk import syncs_at_once

DESCRIPTORS_PER_FILE = 4
"""SQLite has three. The fourth is ours, for syncing the WAL."""
MOST_OPEN_FILES = 12_288
STALL_SECONDS = 0.1


def open_files_allowed() -> int:
    """How many files can be open at once, leaving half of the descriptors to the program."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limit == resource.RLIM_INFINITY:
        return MOST_OPEN_FILES
    return max(4, min((limit // 2 - syncs_at_once() - 8) // DESCRIPTORS_PER_FILE, MOST_OPEN_FILES))


def _grow_descriptor_table(size: int) -> None:
    """Make room for `size` descriptors at once.

    Linux doubles the table as it fills, and once there are threads each doubling stalls the process for some 10 ms.
    """
    with contextlib.suppress(OSError), open(os.devnull, "rb", buffering=0) as any_file:
        os.close(fcntl.fcntl(any_file, fcntl.F_DUPFD_CLOEXEC, size))


class Occupant(Protocol):
    def can_disconnect(self) -> bool:
        """Whether all its turns are durable."""

    def disconnect(self) -> Callable[[], Awaitable[None]] | None:
        """Give up the connection. Gives what is left to do, if closing it has to wait for the disk."""


@attrs.define(eq=False)
class Place:
    """One object's right to a connection."""

    occupant: Occupant | None = None
    held: bool = False
    has_descriptors: bool = False


class Pool:
    """A cache of connections. An object keeps its instance when it loses its connection, so waiting costs nothing here.

    Once three quarters of the places are held, those that were used longest ago are taken back, each as soon as its
    turns are durable. Once all are held, objects that have something to *begin* wait in line, which is the host's
    back-pressure. Code that is already running cannot wait, so it takes a place regardless. If there are no descriptors
    to go with that, its object works on a copy in memory.
    """

    def __init__(self) -> None:
        self._most = open_files_allowed()
        _grow_descriptor_table(self._most * DESCRIPTORS_PER_FILE)
        self.capacity = self._most * 3 // 4
        self._places: OrderedDict[Place, None] = OrderedDict()
        self._line: OrderedDict[Place, Callable[[], None]] = OrderedDict()
        self._unwanted: dict[Place, None] = {}
        self._closing = self._open_files = self._passed = 0
        self._stalls_at = 0.0
        self._wakeup = Wakeup()
        self.mark_used = self._places.move_to_end

    # Places

    def try_take(self, place: Place) -> bool:
        if not self._line and self._has_room():
            self._take(place)
        return place.held

    def take_regardless(self, place: Place) -> None:
        """Take a place now, even if there is no room. For each that passes the line, one in it is let in too."""
        if not place.held:
            self._passed = min(self._passed + 1, len(self._line))
            self._take(place)
        self.mark_used(place)

    def _take(self, place: Place) -> None:
        self._places[place], place.held = None, True
        self.look_again()

    def wait_in_line(self, place: Place, then: Callable[[], None]) -> None:
        if not self._line:
            self._stalls_at = trio.current_time() + STALL_SECONDS
        self._line[place] = then
        self._wakeup.notify()

    def leave(self, place: Place) -> None:
        """Give up a place for good, or the wait for one."""
        self._line.pop(place, None)
        self._places.pop(place, None)
        self._unwanted.pop(place, None)
        place.held, place.occupant = False, None
        self.return_descriptors(place)
        self.look_again()

    def release_soon(self, place: Place) -> None:
        """Take a place back as soon as may be, however much room there is."""
        if place.held:
            self._unwanted[place] = None
            self._wakeup.notify()

    def look_again(self) -> None:
        """An occupant may have become able to disconnect."""
        if self._line or self._unwanted or len(self._places) > self.capacity:
            self._wakeup.notify()

    def _has_room(self) -> bool:
        return len(self._places) + self._closing < self._most

    # Descriptors

    def take_descriptors(self, place: Place, *, regardless: bool = False) -> bool:
        if not place.has_descriptors and (regardless or self._open_files < self._most):
            place.has_descriptors = True
            self._open_files += 1
        return place.has_descriptors

    def return_descriptors(self, place: Place) -> None:
        self._open_files -= place.has_descriptors
        place.has_descriptors = False

    # Taking places back

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            while True:
                unwanted, self._unwanted = self._unwanted, {}
                oldest = itertools.islice(self._places, max(len(self._places) - self.capacity, 0))
                for place in [*unwanted, *oldest]:
                    if place.held and place.occupant is not None and place.occupant.can_disconnect():
                        del self._places[place]
                        place.held = False
                        if (closing := place.occupant.disconnect()) is not None:
                            self._closing += 1
                            nursery.start_soon(self._close, closing)
                if self._serve_line():
                    await trio.lowlevel.checkpoint()
                else:
                    await (self._wakeup.wait_until(self._stalls_at) if self._line else self._wakeup.wait())

    def _serve_line(self) -> bool:
        """Objects that never stop writing never give up their places, so a line that has stalled is let in anyway."""
        served, stalled = False, bool(self._line) and trio.current_time() >= self._stalls_at
        while self._line and (self._has_room() or self._passed or (stalled and not served)):
            place, then = self._line.popitem(last=False)
            self._passed = max(self._passed - 1, 0)
            self._take(place)
            served, self._stalls_at = True, trio.current_time() + STALL_SECONDS
            then()
        return served

    async def _close(self, closing: Callable[[], Awaitable[None]]) -> None:
        await closing()
        self._closing -= 1
        self.look_again()
