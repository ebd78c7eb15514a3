"""The backing of an object, which has a connection only while it needs one, and a file only once it has data."""

from __future__ import annotations

import contextlib
import enum
import functools
import os
import sqlite3
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

import attrs
import trio

from actorhost.core.errors import ActorHostError
from actorhost.storage.errors import translating_errors
from actorhost.storage.file import FileOwner
from actorhost.storage.gate import Output
from actorhost.storage.metadata import IDENTITY, Metadata
from actorhost.storage.object_file import ObjectFile
from actorhost.storage.object_format import OBJECT_FORMAT, create_blank
from actorhost.storage.space import BUSY_SHRINKING_BYTES, WORTH_SHRINKING_BYTES, Space, pragma
from actorhost.store.files.copies import COPIED_BYTES, CopyReader
from actorhost.store.files.disk import Disk, load
from actorhost.store.files.identity import Identities, exists, identity
from actorhost.store.files.loan import Loan
from actorhost.store.files.opening import check_size, reopen
from actorhost.store.files.pool import Place, Pool
from actorhost.store.local.backing import DiskBacking
from actorhost.store.local.flush import Closing, Flush, ImageFlush, WalFlush

SMALL_FILE_BYTES = 4 << 20
"""When descriptors have run out, a file of up to this size is worked on in memory."""
TURNS_TO_COPY = 8
"""How often the shared reader may turn to one object's copy, before the object gets a connection of its own."""
WHOLE_COMMITS = 2
"""Making a WAL and folding it in again costs as much as this many commits that write a small file whole."""


class Mode(enum.Enum):
    """What kind of connection an object has."""

    NONE = enum.auto()
    READ_ONLY = enum.auto()
    """It is quick to open and to close, and creates no WAL."""
    FULL = enum.auto()
    MEMORY = enum.auto()
    """To a copy of the file, or to a blank database. A commit writes the whole file, and leads back to `NONE`."""


_READ_ONLY, _FULL = Mode.READ_ONLY, Mode.FULL  # On Python 3.11, looking up a member costs as much as a call.


@attrs.frozen
class Found:
    """What the store found when it opened an object."""

    metadata: Metadata
    identities: Identities = (None, None)
    mode: Mode = Mode.NONE
    connection: sqlite3.Connection | None = None
    copy: bytearray | None = None
    """Of a small file, in place of a connection."""
    values: Mapping[str, str] = {}
    """Some of its keys, so that a call which reads only those need not turn to the copy again."""

    @property
    def exists(self) -> bool:
        return self.identities[0] is not None


class ObjectBacking(DiskBacking[ObjectFile]):
    """Opens a connection of the cheapest `Mode` that will do when its file asks for one, and gives it up to the pool.

    Opening a file costs more than all else in a short activation. So a small one is read from a copy, and if it is
    woken only for due work, its first commits write it whole.

    An object that does not exist works in memory. Its first commit that holds any data waits until the index lists the
    object, and then creates the file with that data in it.
    """

    def __init__(
        self,
        disk: Disk,
        path: Path,
        found: Found,
        owner: FileOwner,
        *,
        pool: Pool,
        reader: CopyReader,
        place: Place,
        ask_for_commit: Callable[[DiskBacking[ObjectFile]], None],
        list_in_index: Callable[[Output], None],
    ) -> None:
        make_file = functools.partial(ObjectFile, owner=owner, metadata=found.metadata)
        super().__init__(disk, path, found.connection, found.identities, make_file, ask_for_commit)
        self.exists = self._listed = found.exists
        self._has_free_pages = found.exists and found.copy is None and found.mode is not Mode.MEMORY
        """Whether it may have enough to be worth shrinking, which a small file cannot."""
        self._mode = found.mode
        self._copy, self._turns_to_copy = found.copy, TURNS_TO_COPY
        self._whole_commits = WHOLE_COMMITS if found.mode is Mode.MEMORY else 0
        self._reader = reader
        self._pool = pool
        self._place = place
        self._list_in_index = list_in_index
        self._free_when_shrunk = 0
        if found.connection is not None:
            self.file.attach(found.connection, full=found.mode is not Mode.READ_ONLY)
        self.file.cached_values.update(found.values)
        place.occupant = self

    # The connection

    def connection(self, *, full: bool) -> sqlite3.Connection:
        if self._loan is not None:
            self._recall_loan(self._loan)
        if self._connection is None or (self._mode is _READ_ONLY and full):
            return self._connect(full)
        self._pool.mark_used(self._place)
        return self._connection

    def is_ready(self) -> bool:
        return self._loan is None and (self._place.held or self._pool.try_take(self._place))

    def when_ready(self, then: Callable[[], None]) -> None:
        self._waiting.append(then)
        if self._loan is None:
            self._pool.wait_in_line(self._place, self._tell_waiting)

    def release_connection(self) -> None:
        self._pool.release_soon(self._place)

    def can_disconnect(self) -> bool:
        return not (self.file.dirty or self.file.revoked) and self.flush is None and self._loan is None

    def disconnect(self) -> Callable[[], Awaitable[None]] | None:
        self._copy = None
        if self._connection is None:
            return None
        mode, connection = self._mode, self._connection
        try:
            self._detach(connection)
        except Exception as error:
            self.file.fail_for(error, "its connection could not be closed")
        if mode is Mode.FULL:
            self._loan = closing = Closing(connection)
            return functools.partial(self._finish_closing, closing)
        connection.close()
        self._pool.return_descriptors(self._place)
        return None

    async def _finish_closing(self, closing: Closing) -> None:
        with contextlib.suppress(OSError):  # The store has been abandoned.
            await self._disk.run(closing.finish_work)
        if self._loan is closing:
            self._end_loan(closing)
        self._tell_waiting()

    def _end_loan(self, loan: Loan) -> None:
        if isinstance(loan, ImageFlush):
            self._identities[0] = loan.identity
        elif isinstance(loan, Closing):
            self._pool.return_descriptors(self._place)
        super()._end_loan(loan)

    def _detach(self, connection: sqlite3.Connection) -> None:
        self._connection, self._mode, self._identities[1] = None, Mode.NONE, None
        self._close_wal()
        self.file.detach(connection)
        self._has_free_pages = pragma(connection, "freelist_count") > 0

    @trio.lowlevel.enable_ki_protection
    def _connect(self, full: bool) -> sqlite3.Connection:
        try:
            with translating_errors(self.path):
                if (copy := self._copy) is not None and not full and self._turns_to_copy:
                    self._turns_to_copy -= copy is not self._reader.shown
                    self._pool.mark_used(self._place)
                    return self._reader.show(copy)
                self._copy = None
                if (read_only := self._connection) is not None:
                    with contextlib.closing(read_only):
                        self._detach(read_only)
                self._pool.take_regardless(self._place)
                self._connection, self._mode = connection, mode = self._open_connection(full)
                self.file.attach(connection, full=mode is not Mode.READ_ONLY)
                return connection
        except ActorHostError as error:
            self.file.fail(error)
            raise

    def _open_connection(self, full: bool) -> tuple[sqlite3.Connection, Mode]:
        disk, path = self._disk, self.path
        if not self.exists:
            identity_only = {key: value for key, value in self.file.metadata.items() if key in IDENTITY}
            return disk.connect_in_memory(path, lambda blank: create_blank(blank, identity_only)), Mode.MEMORY
        self._check_in_place()
        # With a WAL beside it, another process is reading the file, or the file alone is out of date.
        alone = not exists(self._names[1])
        if full and self._whole_commits:
            in_memory_up_to = COPIED_BYTES
        else:
            in_memory_up_to = 0 if self._pool.take_descriptors(self._place) else SMALL_FILE_BYTES
        if alone and in_memory_up_to and os.stat(path).st_size <= in_memory_up_to:
            check_size(path)
            return disk.connect_in_memory(path, functools.partial(load, path)), Mode.MEMORY
        self._pool.take_descriptors(self._place, regardless=True)
        if alone and not full:
            return reopen(disk, path, OBJECT_FORMAT, read_only=True), Mode.READ_ONLY
        connection = reopen(disk, path, OBJECT_FORMAT, read_only=False)
        self._identities[1] = identity(self._names[1])
        return connection, Mode.FULL

    # Commits

    def may_commit(self) -> bool:
        owner_agrees = self.file.owner.may_commit()
        if self.exists or not self.file.dirty:
            return owner_agrees
        assert self._connection is not None
        if self.file.is_blank(self._connection):
            self._commit_nothing(self._connection)
            return False
        if not self._listed:
            self._list_in_index(self._on_listed)
        return owner_agrees and self._listed

    def _on_listed(self, failure: Exception | None) -> None:
        if failure is None:
            self._listed = True
            self.file.ask_for_commit()
        else:
            self.file.fail(failure)

    def _commit_nothing(self, connection: sqlite3.Connection) -> None:
        """The turn's writes have cancelled out, or changed nothing, so there is still no need for a file."""
        if (slow_work := self.file.end_turn()) is not None:
            slow_work(connection)
        connection.execute("COMMIT")
        self.file.turn_is_durable()
        self._pool.look_again()

    def _new_flush(self, connection: sqlite3.Connection, shrink: bool = False) -> Flush:
        if self._mode is _FULL:
            file = self.file
            if file.may_have_freed and not file.owner.busy:
                file.may_have_freed, shrink = False, self._should_shrink(connection)
            return DiskBacking._new_flush(self, connection, shrink)
        size = pragma(connection, "page_count") * self.file.page_size
        self.file.detach(connection)  # While the connection is still ours to roll back, should this raise.
        slow_work = self.file.end_turn()
        self._has_free_pages = slow_work is not None or size > WORTH_SHRINKING_BYTES
        self._connection, self._mode, self.exists = None, Mode.NONE, True
        self._whole_commits = max(self._whole_commits - 1, 0)
        return ImageFlush(self._disk, self.path, connection, slow_work, replaces=self._identities[0], size=size)

    def _should_shrink(self, connection: sqlite3.Connection) -> bool:
        """A file that could not be shrunk is not tried again until twice as much of it is free."""
        if self.file.is_wiping:
            return True
        free = pragma(connection, "freelist_count") * self.file.page_size
        if free <= max(BUSY_SHRINKING_BYTES, 2 * self._free_when_shrunk):
            self._free_when_shrunk *= free > BUSY_SHRINKING_BYTES
            return False
        worth = Space.of(connection).worth_shrinking_while_busy
        self._free_when_shrunk = free if worth else 0
        return worth

    def finish_flush(self, flush: Flush) -> None:
        if flush.large and isinstance(flush, WalFlush) and not flush.checkpoint and flush.error is None:
            self._limit_growth(flush)  # After a checkpoint, `_after_rewrite` does.
        DiskBacking.finish_flush(self, flush)
        self._pool.look_again()

    def _after_rewrite(self, flush: Flush) -> None:
        if isinstance(flush, ImageFlush):
            self._identities[0] = flush.identity
        elif flush.error is None:
            self._limit_growth(flush)
            self.file.may_have_freed = True  # Values that were overwritten add up.
        super()._after_rewrite(flush)

    def _limit_growth(self, flush: Flush) -> None:
        if self._connection is not None and not self.file.revoked:
            try:
                self.file.limit_growth(self._connection)
            except sqlite3.Error as error:
                flush.error = error

    # Closing

    async def close(self, *, compact_up_to: float = 0) -> None:
        await self._wait_for_last_turn()
        self._waiting.clear()
        self._copy = None
        on_disk = self._mode in (Mode.READ_ONLY, Mode.FULL)
        if self._loan is None and not on_disk and not (self.exists and self._has_free_pages):
            self._close_connection()
        else:
            await self._run_last(functools.partial(self._compact_and_close, self._loan, compact_up_to))
        self._pool.leave(self._place)

    def _compact_and_close(self, loan: Loan | None, up_to: float) -> None:
        if loan is not None:
            loan.finish_work()
        # All that the object wrote is durable, and a file that cannot be shrunk is no worse than it was.
        with contextlib.suppress(OSError, sqlite3.Error):
            if self.file.failure is None and up_to:
                self._compact(up_to)
        self._close_connection()

    def _compact(self, up_to: float) -> None:
        connection = self._connection
        if not (self._has_free_pages if connection is None else pragma(connection, "freelist_count")):
            return
        self._check_in_place()
        if connection is None or self._mode is not Mode.FULL:
            if connection is not None and not Space.of(connection).worth_shrinking:
                return
            self._close_connection()
            connection = self._connection = self._disk.connect(self.path)
        if (space := Space.of(connection)).worth_shrinking and space.used < up_to:
            self._disk.shrink(self.path, connection)
