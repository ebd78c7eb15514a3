"""An open database whose writes gather in a turn, until the host commits and syncs it."""

from __future__ import annotations

import copy
import sqlite3
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn, Protocol

import trio

from actorhost.core.errors import ObjectResetError, UsageError
from actorhost.core.fence import current_fence
from actorhost.core.reply import Reply
from actorhost.storage.disk import Disk
from actorhost.storage.flush import Flush
from actorhost.storage.format import as_file_error
from actorhost.storage.gate import Gate


class Owner(Protocol):
    def may_commit(self) -> bool:
        """The last chance to write in a turn. After answering False, call `file.ask_for_commit()` when ready."""

    def file_failed(self, error: Exception) -> None:
        """The file can no longer be used, and its open turn is lost."""

    def probe(self, point: str) -> None:
        """Mark a place at which the simulator may strike."""


class File:
    """The first write opens a transaction and asks for a commit, which comes between two steps of trio's tasks."""

    fenced = False
    """Whether a write needs the permission of the current fence."""

    def __init__(
        self, disk: Disk, path: Path, connection: sqlite3.Connection, owner: Owner, on_dirty: Callable[[File], None]
    ) -> None:
        self.path = path
        self.owner = owner
        self.gate = Gate()
        self.dirty = False
        self.failure: Exception | None = None
        self.flush: Flush | None = None
        self.lent = False
        """Whether the connection is with a thread. Using it then blocks the event loop, so events are best held."""
        self._disk = disk
        self._connection = connection
        self._on_dirty = on_dirty
        self._thread = threading.get_ident()
        self._refusal: Exception | None = None
        self._commits_in_wal = 0
        self._wal_bytes = 0
        self._progress: trio.Event | None = None

    # Use

    def check(self) -> None:
        """Raise unless the caller may use this file."""
        if self._refusal is not None:
            raise copy.copy(self._refusal)
        if threading.get_ident() != self._thread:
            raise UsageError(
                "storage belongs to the event loop and cannot be used from a thread. "
                "Return the data to the awaiting code, or go through trio.from_thread.run_sync."
            )

    def connection(self) -> sqlite3.Connection:
        """The connection, for any use."""
        return self._reclaimed()

    def _reclaimed(self) -> sqlite3.Connection:
        self.check()
        if self.lent and self.flush is not None:
            self.flush.commit()
            self.lent = False
            if self.flush.error is not None:
                self._fail_commit(self.flush.error)
                self.check()
        return self._connection

    def begin(self) -> sqlite3.Connection:
        """The connection, inside the turn's transaction."""
        if self.fenced and (fence := current_fence.get()) is not None:
            fence.check()
        if self.dirty and not self.lent:
            self.check()
            return self._connection
        connection = self.connection()
        if not self.dirty:
            self.read("BEGIN IMMEDIATE")
            self.dirty = True
            self.gate.turn_began()
            self._on_dirty(self)
        return connection

    def read(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        connection = self._reclaimed()
        try:
            return connection.execute(sql, parameters).fetchall()
        except Exception as error:
            self.raise_for(error)

    def write(self, sql: str, parameters: Sequence[object] = ()) -> sqlite3.Cursor:
        connection = self.begin()
        try:
            return connection.execute(sql, parameters)
        except Exception as error:
            self.raise_for(error)

    def raise_for(self, error: Exception) -> NoReturn:
        """Raise what a statement's error means. One that cost us the file or the turn fails the file."""
        if self._refusal is None:
            if isinstance(error, sqlite3.Error) and (failure := as_file_error(error, self.path)):
                self.fail(failure)
            elif self.dirty and not self._connection.in_transaction:
                self.fail(_reset(f"a statement rolled back the whole turn: {error}", error))
        self.check()
        raise error

    async def sync(self) -> None:
        """Wait until all writes so far are durable."""
        self.check()
        durable = Reply()
        self.gate.hold(durable.release)
        await durable.wait()
        self.check()

    # Commit

    def ask_for_commit(self) -> None:
        if self.dirty:
            self._on_dirty(self)

    def start_flush(self) -> Flush:
        """End the turn. The flush is to be run, in any thread, and then finished."""
        self.flush = Flush(self._disk, self.path, self._connection, self._commits_in_wal, self._wal_bytes)
        self.dirty = False
        self.gate.turn_committed()
        self.lent = self.flush.commit_syncs
        if not (self.lent and self._disk.threaded):
            self.flush.commit()
            if self.flush.error is not None:
                self._fail_commit(self.flush.error)
        return self.flush

    def finish_flush(self, flush: Flush) -> None:
        self.lent = False
        flush.close()
        self._commits_in_wal, self._wal_bytes = (
            (0, 0) if flush.checkpoint else (self._commits_in_wal + 1, flush.wal_bytes)
        )
        if flush.error is not None:
            self._fail_commit(flush.error)
        else:
            self.owner.probe("commit:synced")
            self.gate.synced()
        self.flush = None
        self.ask_for_commit()
        self._note_progress()

    def _fail_commit(self, error: Exception) -> None:
        self.fail(as_file_error(error, self.path) or _reset(f"its turn could not be committed: {error}", error))

    # End

    def roll_back(self, reason: Exception) -> None:
        """Drop the open turn, and all output that has not left yet."""
        self.gate.drop_all(reason)
        if self.dirty:
            self.dirty = False
            self.read("ROLLBACK")

    def revoke(self, reason: Exception) -> None:
        """Refuse all further use. The open turn is still committed."""
        self._refusal = self._refusal or reason

    @property
    def revoked(self) -> bool:
        return self._refusal is not None

    def fail(self, error: Exception) -> None:
        if self.failure is None:
            self.failure = error
            self.dirty = False
            self.revoke(error)
            self.owner.file_failed(error)
            self.gate.drop_all(error)
            self._note_progress()

    async def close(self) -> None:
        """Wait for what is being committed, and close. The file must have been revoked."""
        while self.dirty or self.flush is not None:
            self._progress = trio.Event()
            await self._progress.wait()
        await self._disk.run(self._connection.close)

    def _note_progress(self) -> None:
        if self._progress is not None:
            self._progress.set()


def _reset(reason: str, cause: Exception) -> ObjectResetError:
    error = ObjectResetError(f"the object was reset because {reason}")
    error.__cause__ = cause
    return error
