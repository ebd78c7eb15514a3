"""Sends one member's groups to the database, one at a time, and so keeps its lease."""

from __future__ import annotations

import math
import sys
import time
from typing import Protocol

import trio

from actorhost.core.errors import ObjectResetError, StorageFaultError
from actorhost.core.events import logger
from actorhost.core.reply import Reply
from actorhost.core.wakeup import Wakeup
from actorhost.storage.gate import Output
from actorhost.store.log.database import Database, DatabaseAwayError, Group, Outcome, Record

EVICTION_SECONDS = 3
"""A member whose signs stand still for this long is evicted."""
LEASE_SECONDS = 2.7
"""Counted from when a group was first sent. It is shorter than `EVICTION_SECONDS`, since clocks' rates differ."""
BEAT_SECONDS = 0.5
LONGEST_BLOCK_SECONDS = 30
"""For how long a node whose event loop is blocked is kept alive."""
OUTAGE_SECONDS = 10
"""For how long callers wait for a database that is away."""
RETRY_SECONDS = 0.1
GROUP_BYTES = 4 << 20
ROUNDS_PER_GROUP = 4

# A Python that was built for an old Linux lacks the name.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", 7) if sys.platform == "linux" else time.CLOCK_MONOTONIC


class Pace(Protocol):
    """The clock of leases and evictions, which has to go on while its machine is suspended."""

    def now(self) -> float: ...

    async def sleep(self, seconds: float) -> None: ...


class RealPace:
    def now(self) -> float:
        return time.clock_gettime(_CLOCK)

    async def sleep(self, seconds: float) -> None:
        await trio.sleep(seconds)


class Writer(Protocol):
    """An open object, as the shipper sees it."""

    def ship(self) -> None:
        """End the open turn, if it may be, and add it to the next group."""

    def fail(self, error: Exception) -> None: ...


class Shipper:
    """Sends what has been added to `group` as soon as the last group has its answer. Each membership has its own.

    A group that has no answer is sent again, unchanged, for as long as it takes, and is applied at most once. After
    each `OUTAGE_SECONDS` of that, all who wait are failed, although what they wrote may yet be stored.
    """

    def __init__(self, database: Database, pace: Pace, node: int) -> None:
        self.node = node
        self.group = Group(node)
        self.ended: Exception | None = None
        """Why nothing more will be sent."""
        self.now = pace.now
        self.leased_until = -math.inf
        """Until then, no other node can have any of this one's shards."""
        self._database = database
        self._pace = pace
        self._beat = self._bytes = 0
        self._sent_at = self._answered_at = pace.now()
        self._writers: dict[Writer, None] = {}
        self._waiting: list[Output] = []
        self._in_flight: list[Output] = []
        self._wanted = True
        self._wakeup = Wakeup()

    def has_lease(self) -> bool:
        return self.now() < self.leased_until

    def ask(self, writer: Writer) -> None:
        """Have a writer's turn shipped soon."""
        self._writers[writer] = None
        self._wakeup.notify()

    def add(self, record: Record) -> None:
        self.group.records.append(record)
        self._bytes += len(record.data)
        self.send_soon()

    def send_soon(self) -> None:
        self._wanted = True
        self._wakeup.notify()

    def when_shipped(self, output: Output) -> None:
        """Call `output` with None once all that has been added so far is durable, and the lease holds."""
        if self.ended is not None:
            output(self.ended)
        else:
            self._waiting.append(output)
            self.send_soon()

    async def shipped(self) -> None:
        """Like `when_shipped`, but wait for it, and raise any failure."""
        self.when_shipped((reply := Reply()).release)
        await reply.wait()

    def end(self, reason: Exception) -> None:
        self.ended, self.leased_until = self.ended or reason, -math.inf
        self._fail_all(reason)
        self._wakeup.notify()

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        """Return once `ended` is set."""
        with self._database.pulsing(self.node, self._needs_pulse):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._keep_beating)
                while self.ended is None:
                    await (trio.lowlevel.checkpoint() if self._wanted or self._writers else self._wakeup.wait())
                    await self._end_turns()
                    if self._wanted and self.ended is None:
                        await self._send_group()
                nursery.cancel_scope.cancel()

    async def _end_turns(self) -> None:
        """A writer that asks again has put its commit off. The group waits, or that would cost a round trip."""
        for rounds_left in reversed(range(ROUNDS_PER_GROUP)):
            for writer in list(self._writers):
                if writer in self._writers and self._bytes < GROUP_BYTES:
                    del self._writers[writer]
                    writer.ship()
            if not (rounds_left and self._writers and self._bytes < GROUP_BYTES):
                return
            await trio.lowlevel.checkpoint()

    async def _keep_beating(self) -> None:
        while True:
            await self._pace.sleep(max(self._sent_at + BEAT_SECONDS - self.now(), BEAT_SECONDS / 4))
            if self.now() >= self._sent_at + BEAT_SECONDS:
                self.send_soon()

    def _needs_pulse(self) -> bool:
        """Whether groups have stopped for long enough that the event loop may be blocked.

        A pulse keeps the others from evicting this node. It extends no lease, so output still waits for a group.
        """
        return 2 * BEAT_SECONDS < self.now() - self._answered_at < LONGEST_BLOCK_SECONDS

    async def _send_group(self) -> None:
        group, self.group, self._bytes, self._wanted = self.group, Group(self.node), 0, False
        self._in_flight, self._waiting = self._waiting, []
        self._beat = group.beat = self._beat + 1
        self._sent_at = sent_at = self.now()
        outcome = await self._commit(group)
        self._answered_at = self.now()
        if outcome is Outcome.APPLIED and self.ended is None:
            self.leased_until = sent_at + LEASE_SECONDS
        elif outcome is Outcome.EVICTED:
            self.end(ObjectResetError("this node has been evicted from its cluster, which took it for dead"))
        elif outcome is Outcome.REWOUND:
            location = self._database.location
            logger.error("%s has lost writes that it had acknowledged, as in a restore or a failover", location)
            self.end(ObjectResetError("the cluster's database has gone back in time, and has lost writes"))
        elif outcome is Outcome.INVALID:
            self.end(ObjectResetError("the cluster's database has refused this node's writes"))
        outputs, self._in_flight = self._in_flight, []
        if outcome is Outcome.APPLIED and self._answered_at < self.leased_until:
            for output in outputs:
                output(None)
        else:
            self._waiting[:0], self._wanted = outputs, True

    async def _commit(self, group: Group) -> Outcome | None:
        away_since = None
        while self.ended is None:
            tried_at = self.now()
            try:
                outcome = await self._database.commit(group)
            except DatabaseAwayError as error:
                if away_since is None:
                    logger.warning("nothing can be stored for now: %s", error)
                    away_since = max(tried_at, self.now() - OUTAGE_SECONDS / 2)  # The loop may have been blocked.
                if self.now() >= away_since + OUTAGE_SECONDS:
                    self._fail_all(StorageFaultError(f"nothing could be stored for {OUTAGE_SECONDS} s: {error}"))
                    away_since = self.now()
                await self._pace.sleep(RETRY_SECONDS)
            else:
                if away_since is not None:
                    logger.warning("%s is back", self._database.location)
                return outcome
        return None

    def _fail_all(self, error: Exception) -> None:
        outputs, writers = [*self._in_flight, *self._waiting], self._writers
        self._in_flight, self._waiting, self._writers = [], [], {}
        for writer in writers:
            writer.fail(error)
        for output in outputs:
            output(error)
