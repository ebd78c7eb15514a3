"""Makes the turns of one SQLite file durable, by syncing its WAL."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable
from pathlib import Path
from time import monotonic
from typing import Generic, TypeVar

import trio

from actorhost.core.errors import StorageFaultError
from actorhost.storage.backing import Backing
from actorhost.storage.file import File
from actorhost.store.files.disk import Disk
from actorhost.store.files.identity import Identities, identity
from actorhost.store.files.loan import Loan
from actorhost.store.local.flush import Closing, Flush, OpenWal, WalFlush, moved_error

F = TypeVar("F", bound=File)

# How long something that was found in its place is taken to stay there. Each commit looks for its own WAL regardless.
DIRECTORY_TRUSTED_SECONDS = 0.001
MAIN_FILE_TRUSTED_SECONDS = 0.01


class DiskBacking(Generic[F]):
    """The `Backing` of a database on the disk. The `Committer` drives it, with one `Flush` at a time.

    Most commits only reach the page cache, so they run on the event loop and just their sync goes to a thread. The
    others *lend* the connection to the thread, and the file is not ready until it is back.
    """

    def __init__(
        self,
        disk: Disk,
        path: Path,
        connection: sqlite3.Connection | None,
        identities: Identities,
        make_file: Callable[[Backing], F],
        ask_for_commit: Callable[[DiskBacking[F]], None],
    ) -> None:
        self.path = path
        self.exists = True
        self.flush: Flush | None = None
        """The commit that is not yet durable, if there is one."""
        self._disk = disk
        self._connection = connection
        self._ask_for_commit = ask_for_commit
        self._loan: Loan | None = None
        self._last_flush: Flush | None = None
        self._main_file_trusted_until = 0.0
        self._waiting: list[Callable[[], None]] = []
        self._wal: OpenWal | None = None
        self._names = str(path), f"{path}-wal"
        self._identities = list(identities)
        self.file = make_file(self)

    # For the file

    def connection(self, *, full: bool) -> sqlite3.Connection:
        if self._loan is not None:
            self._recall_loan(self._loan)
        assert self._connection is not None
        return self._connection

    def is_ready(self) -> bool:
        return self._loan is None

    def when_ready(self, then: Callable[[], None]) -> None:
        self._waiting.append(then)

    def commit_soon(self) -> None:
        self._ask_for_commit(self)

    def lease_has_lapsed(self) -> bool:
        return False

    def check_owned(self) -> None:
        """Every commit checks for itself. A read takes less time than a check, so reads share one a millisecond."""
        if monotonic() >= self._disk.lock_trusted_until:
            try:
                self._disk.check_lock()
            except OSError as error:
                raise StorageFaultError(f"storage failed for {self.path}: {error}") from error
            self._disk.lock_trusted_until = monotonic() + DIRECTORY_TRUSTED_SECONDS

    def release_connection(self) -> None:
        pass

    def _recall_loan(self, loan: Loan) -> None:
        loan.finish_work()
        self._end_loan(loan)
        self.file.check()

    def _end_loan(self, loan: Loan) -> None:
        self._loan = None
        if loan.error is not None:
            self.file.fail_for(loan.error, "its turn could not be committed")

    def _tell_waiting(self) -> None:
        waiting, self._waiting = self._waiting, []
        for then in waiting:
            then()

    # For the committer

    def may_commit(self) -> bool:
        return self.file.owner.may_commit()

    def start_flush(self) -> Flush:
        """End the turn. The flush is to be run, in any thread, and then finished."""
        assert self._connection is not None
        self.flush = self._last_flush = flush = self._new_flush(self._connection)
        if not (flush.commit_syncs and self._disk.threaded):
            flush.finish_work()
            if flush.error is not None:
                self._end_loan(flush)
        # While a large commit is synced, more could gather for the next than one commit may hold.
        if flush.commit_syncs or flush.large:
            self._loan = flush
        return flush

    def finish_flush(self, flush: Flush) -> None:
        if self.file.failure is None:
            try:
                self._after_sync(flush)
            except (OSError, sqlite3.Error) as error:
                flush.error = flush.error or error
        if self._loan is not None or flush.error is not None:
            self._end_loan(flush)
        if self.file.failure is None:
            self.file.owner.probe("commit:synced")
            self.file.turn_is_durable()
        self.flush = None
        if self.file.dirty:
            self.commit_soon()
        if self._waiting:
            self._tell_waiting()

    def commit_without_sync(self) -> None:
        """For the simulator, which is about to crash the host: commit the open turn, and let nothing out."""
        flush = self._new_flush(self.connection(full=True))
        flush.finish_work()

    def _new_flush(self, connection: sqlite3.Connection, shrink: bool = False) -> Flush:
        if self._wal is None:
            self._wal = OpenWal(self._disk.open_wal(self.path), self._names[1])
        return WalFlush(self._disk, connection, self.file.end_turn(), self._wal, shrink)

    def _after_sync(self, flush: Flush) -> None:
        if not isinstance(flush, WalFlush) or flush.found is None:
            self._after_rewrite(flush)
            return
        if flush.found != self._identities[1]:
            self._check_in_place()
        # The commit is in the WAL, and the flush has just found that in its place, and so the folders above it too.
        self._disk.check_links()
        if (now := monotonic()) >= self._main_file_trusted_until:
            if identity(self._names[0]) != self._identities[0]:
                raise moved_error(self.path)
            self._main_file_trusted_until = now + MAIN_FILE_TRUSTED_SECONDS
        self._disk.lock_trusted_until = now + DIRECTORY_TRUSTED_SECONDS

    def _after_rewrite(self, flush: Flush) -> None:
        """The main file has been written, by a checkpoint or whole."""
        self._check_in_place()

    def _close_wal(self) -> None:
        wal, self._wal = self._wal, None
        if wal is not None:
            wal.file.close()

    def _check_in_place(self) -> None:
        """Raise `OSError` unless the files that are open are the ones that the next host would find."""
        self._disk.check_lock()
        for name, opened in zip(self._names, self._identities, strict=True):
            if opened is not None and identity(name) != opened:
                raise moved_error(name)

    # For the store

    @property
    def was_replaced(self) -> bool:
        return identity(self.path) != self._identities[0]

    async def close(self) -> None:
        """Wait for the last turn of a file that has been revoked, and close the connection."""
        await self._wait_for_last_turn()
        await self._run_last(self._close_connection)

    async def _wait_for_last_turn(self) -> None:
        while self.file.dirty or self.flush is not None:
            moved = trio.Event()
            if self.flush is None:
                self.file.gate.hold(lambda _, moved=moved: moved.set())  # type: ignore[misc]
            else:
                self._waiting.append(moved.set)
            await moved.wait()

    async def _run_last(self, work: Callable[[], None]) -> None:
        try:
            await self._disk.run(work)
        except OSError as error:  # The store has been abandoned.
            self.file.fail_for(error, "it could not be closed")

    def _close_connection(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            if self._last_flush is not None:
                self._last_flush.finish_work()  # If the store was abandoned, a thread may still have the connection.
            self._close_wal()
            if self.file.failure is None:
                Closing(connection).finish_work()
            else:
                connection.close()
