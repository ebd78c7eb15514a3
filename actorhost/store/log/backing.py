"""The `Backing` of an object in a cluster, which turns each commit into a record for the shipper."""

from __future__ import annotations

import contextlib
import functools
import sqlite3
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from pathlib import Path
from random import Random

import attrs
import trio

from actorhost.core.errors import ActorHostError
from actorhost.core.ids import ObjectId
from actorhost.storage.errors import translating_errors
from actorhost.storage.file import FileOwner, SlowWork
from actorhost.storage.metadata import Metadata
from actorhost.storage.object_file import ObjectFile
from actorhost.store.files.loan import Loan
from actorhost.store.log import records
from actorhost.store.log.database import Record, Stamp, new_number
from actorhost.store.log.images import FileImage, MemoryImage
from actorhost.store.log.shipper import Shipper
from actorhost.store.log.transfer import Backlog, Threads, Transfer

SNAPSHOT_COMMITS = 1000
"""A snapshot is taken after this many commits, or one for each page if that is more; or once they outweigh it."""
SNAPSHOT_BYTES = 256 << 10


@attrs.define
class Resources:
    """What the backings of one store share."""

    transfer: Transfer
    threads: Threads
    random: Random
    nursery: trio.Nursery
    max_files: int
    files: OrderedDict[LogBacking, None] = attrs.field(factory=OrderedDict)
    """Those that have descriptors, with the one that was used longest ago first."""
    commits: int = 0

    def new_number(self) -> int:
        return new_number(self.random)


class _LargeCommit(Loan):
    """Captures a commit that is too large for the event loop. A database that has outgrown memory becomes a file."""

    def __init__(
        self, connection: sqlite3.Connection, image: MemoryImage | FileImage, path: Path, slow_work: SlowWork | None
    ) -> None:
        super().__init__(connection)
        self.image = image
        self.pieces: list[bytes] = []
        self.freezes = False
        """Whether to checkpoint after the commit and then freeze the image, for a snapshot."""
        self._path = path
        self._slow_work = slow_work

    def _work(self, connection: sqlite3.Connection) -> None:
        with contextlib.closing(connection) if isinstance(self.image, MemoryImage) else contextlib.nullcontext():
            if self._slow_work is not None:
                self._slow_work(connection)
                connection.execute("COMMIT")
            self.pieces = self.image.capture(connection)
        if isinstance(self.image, MemoryImage):
            self.image = FileImage.create(self._path, self.image.content)
        elif self.freezes and self.pieces:
            self.image.checkpoint(connection)
            self.image.frozen = True


class LogBacking:
    """Commits one open object's turns, one at a time, and takes its snapshots.

    Output waits until the turn's group is durable. It also waits for a group whenever the lease has lapsed.
    """

    def __init__(
        self,
        id: ObjectId,
        path: Path,
        image: MemoryImage | FileImage,
        metadata: Metadata,
        owner: FileOwner,
        *,
        key: int | None,
        stamp: Stamp | None,
        backlog: Backlog,
        shipper: Shipper,
        resources: Resources,
    ) -> None:
        self.id = id
        self.path = path
        self.image = image
        self.key = key
        self.stamp = stamp
        self.backlog = backlog
        self._shipper = shipper
        self._resources = resources
        self._connection: sqlite3.Connection | None = None
        self._loan: _LargeCommit | None = None
        self._shipping = False
        """Whether the gate is waiting for the shipper."""
        self._has_snapshot = False
        self._waiting: list[Callable[[], None]] = []
        self._uploads: dict[trio.CancelScope, trio.Event] = {}
        self.file = ObjectFile(self, owner, metadata)

    # For the file

    @property
    def exists(self) -> bool:
        return self.stamp is not None

    def connection(self, *, full: bool) -> sqlite3.Connection:
        if self._loan is not None:
            self._loan.finish_work()
            self._end_loan(self._loan)
            self.file.check()
        if self._connection is None:
            return self._connect()
        if self in self._resources.files:
            self._resources.files.move_to_end(self)
        return self._connection

    def is_ready(self) -> bool:
        return self._loan is None

    def when_ready(self, then: Callable[[], None]) -> None:
        self._waiting.append(then)

    def commit_soon(self) -> None:
        self._shipper.ask(self)

    def check_owned(self) -> None:
        shipper = self._shipper
        if not (shipper.has_lease() or self._shipping):
            if shipper.ended is not None:
                raise shipper.ended
            self.file.gate.shut()
            self._wait_for_group()

    def lease_has_lapsed(self) -> bool:
        return not self._shipper.has_lease()

    def release_connection(self) -> None:
        if self._connection is not None and self._is_at_rest():
            self._disconnect()

    @trio.lowlevel.enable_ki_protection
    def _connect(self) -> sqlite3.Connection:
        files = self._resources.files
        try:
            with translating_errors(self.path):
                if isinstance(self.image, FileImage):
                    while len(files) >= self._resources.max_files:
                        if (oldest := next((each for each in files if each._is_at_rest()), None)) is None:
                            break
                        oldest._disconnect()
                    files[self] = None
                self._connection = connection = self.image.connect()
                self.file.attach(connection, full=True)
                return connection
        except ActorHostError as error:
            self.file.fail(error)
            raise

    def _is_at_rest(self) -> bool:
        return not (self.file.dirty or self.file.revoked or self._uploads or self._is_frozen())

    def _is_frozen(self) -> bool:
        return isinstance(self.image, FileImage) and self.image.frozen

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        self._resources.files.pop(self, None)
        try:
            if connection is not None:
                try:
                    self.file.detach(connection)
                finally:
                    self.image.close(connection)
        except Exception as error:
            self.file.fail_for(error, "its connection could not be closed")

    # Commits

    def fail(self, error: Exception) -> None:
        self.file.fail(error)
        self._tell_waiting()

    def ship(self) -> None:
        file = self.file
        try:
            # One that has a commit on its way asks again when that is durable.
            if file.dirty and not self._shipping and file.owner.may_commit():
                file.owner.probe("commit:before")
                if file.dirty:
                    self._commit()
                    file.owner.probe("commit:after")
        except Exception as error:
            file.fail_for(error, "its turn could not be committed")

    def _commit(self) -> None:
        file, image, connection = self.file, self.image, self._connection
        assert connection is not None
        is_blank = not self.exists and file.is_blank(connection)
        if (slow_work := file.end_turn()) is None:
            connection.execute("COMMIT")
        if slow_work is None and (is_blank or image.is_quick(connection)):
            size, pieces = image.size, [] if is_blank else image.capture(connection)
            if image.size >> 20 != size >> 20:
                file.limit_growth(connection)
            if pieces:
                self._add(self._next_record(pieces[0]), len(pieces[0]))
            elif self._shipper.has_lease():
                file.turn_is_durable()
            else:
                self._wait_for_group()
            return
        if isinstance(image, MemoryImage):
            file.detach(connection)
            self._connection = None
        self._loan = loan = _LargeCommit(connection, image, self.path, slow_work)
        # By the time that it has been uploaded, the next turn may be open, and no checkpoint possible.
        loan.freezes = isinstance(image, FileImage) and not image.frozen and self._snapshot_is_due()
        self._shipping = True
        self._in_background(functools.partial(self._ship_large, loan))

    async def _ship_large(self, loan: _LargeCommit) -> None:
        with trio.CancelScope(shield=True):
            await self._resources.threads.run(loan.finish_work)
        if self._loan is loan:
            self._end_loan(loan)
        self._tell_waiting()
        if self.file.failure is None and not loan.pieces:
            self._wait_for_group()
        elif self.file.failure is None:
            record = self._next_record(loan.pieces[0])
            if len(loan.pieces) > 1:
                await self._resources.transfer.upload(
                    self._shipper.node, self._resources.new_number(), record, iter(loan.pieces)
                )
            if self.file.failure is None:
                self._add(record, sum(map(len, loan.pieces)))
                if loan.freezes and isinstance(loan.image, FileImage):
                    self._begin_snapshot(loan.image, record)

    def _end_loan(self, loan: _LargeCommit) -> None:
        self._loan, self.image = None, loan.image
        if loan.error is not None:
            self.file.fail_for(loan.error, "its turn could not be committed")
        elif self._connection is not None and not self.file.revoked:
            self.file.limit_growth(self._connection)

    def _next_record(self, data: bytes) -> Record:
        self.key = self.key or self._resources.new_number()
        return Record(self.key, 1 if self.stamp is None else self.stamp[0] + 1, data)

    def _add(self, record: Record, size: int) -> None:
        shipper, backlog = self._shipper, self.backlog
        if not self.exists:
            shipper.group.created.append((self.id, record.key))
        self.stamp = record.seq, shipper.node
        self._resources.commits += 1
        shipper.add(record)
        backlog.count += 1
        backlog.bytes += size
        if self._snapshot_is_due():
            self._try_snapshot(record)
        self._wait_for_group()

    def _wait_for_group(self) -> None:
        self._shipping = True
        self._shipper.when_shipped(self._shipped)

    def _shipped(self, failure: Exception | None) -> None:
        file = self.file
        if failure is not None:
            file.fail(failure)
        elif file.failure is None:
            file.owner.probe("commit:synced")
            file.turn_is_durable()
        self._shipping = False
        if file.dirty:
            self.commit_soon()
        if self._waiting:
            self._tell_waiting()

    def _tell_waiting(self) -> None:
        waiting, self._waiting = self._waiting, []
        for then in waiting:
            then()

    # Snapshots

    def _snapshot_is_due(self) -> bool:
        size, backlog = self.image.size, self.backlog
        many = backlog.count >= SNAPSHOT_COMMITS and backlog.count >= size >> 12
        return many or (backlog.bytes >= SNAPSHOT_BYTES and backlog.bytes >= size)

    def _try_snapshot(self, last: Record) -> None:
        """Take a snapshot as of the commit `last`, unless the file is busy.

        It goes in the same group as that commit or a later one, so it is never stored without it.
        """
        if isinstance(image := self.image, MemoryImage):
            self.snapshot_from_memory(image)
        elif not (image.frozen or self.file.dirty or self._loan):
            if self._connection is not None:
                image.checkpoint(self._connection)
            self._begin_snapshot(image, last)

    def _begin_snapshot(self, image: FileImage, last: Record) -> None:
        image.frozen, self.backlog, self._has_snapshot = True, Backlog(), True
        self._in_background(functools.partial(self._snapshot_file, image, Record(last.key, last.seq, is_snapshot=True)))

    def snapshot_from_memory(self, image: MemoryImage) -> None:
        assert self.key is not None and self.stamp is not None
        self._shipper.add(Record(self.key, self.stamp[0], image.snapshot(), is_snapshot=True))
        self.backlog, self._has_snapshot = Backlog(), True

    async def _snapshot_file(self, image: FileImage, record: Record) -> None:
        try:
            with contextlib.suppress(ActorHostError), open(image.path, "rb") as file:  # The next one may succeed.
                await self._resources.transfer.upload(
                    self._shipper.node, self._resources.new_number(), record, records.snapshot(file)
                )
                self._shipper.add(record)
        finally:
            image.frozen = False

    def _in_background(self, work: Callable[[], Awaitable[None]]) -> None:
        async def run() -> None:
            try:
                with scope:
                    await work()
            except Exception as error:
                self.file.fail_for(error, "it could not be sent to the database")
            finally:
                self._uploads.pop(scope).set()
                self._tell_waiting()

        self._uploads[scope := trio.CancelScope()] = trio.Event()
        self._resources.nursery.start_soon(run)

    # Closing

    @property
    def may_have_unshipped(self) -> bool:
        """Whether records may be on their way that `finish` has not waited for: a snapshot, or a failed commit."""
        return self._shipping or self._has_snapshot

    async def finish(self, *, with_snapshot: bool) -> sqlite3.Connection | None:
        """Wait for the last turn of a file that has been revoked, and give up its connection.

        A snapshot that is on its way is waited for too, if it is wanted and all is well.
        """
        file = self.file
        while file.failure is None and (file.dirty or self._shipping or (with_snapshot and self._uploads)):
            moved = trio.Event()
            self._waiting.append(moved.set)
            if file.dirty:
                file.gate.hold(lambda _, moved=moved: moved.set())  # type: ignore[misc]
            await moved.wait()
        self._waiting.clear()
        for scope, ended in list(self._uploads.items()):
            scope.cancel()
            await ended.wait()
        self._resources.files.pop(self, None)
        connection, self._connection = self._connection, None
        return connection
