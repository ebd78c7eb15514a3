"""An open database whose writes gather in a turn, until the host commits and syncs it."""

from __future__ import annotations

import contextlib
import copy
import errno
import sqlite3
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn, Protocol

import trio

from actorhost.core.errors import CorruptFileError, ObjectResetError, UsageError
from actorhost.core.fence import current_fence
from actorhost.core.reply import Reply
from actorhost.storage.disk import Disk
from actorhost.storage.flush import Flush, Upkeep
from actorhost.storage.format import as_file_error
from actorhost.storage.gate import Gate
from actorhost.storage.lock import identity


class Owner(Protocol):
    def may_commit(self) -> bool:
        """The last chance to write in a turn. After answering False, call `file.ask_for_commit()` when ready."""

    def file_failed(self, error: Exception) -> None:
        """The file can no longer be used, and its open turn is lost."""

    @property
    def busy(self) -> bool:
        """Whether code is running that may use the file at any moment, and would block while a thread has it."""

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
        self._identities = {name: identity(name) for name in (str(path), f"{path}-wal")}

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

    def check_in_place(self) -> None:
        """Raise `OSError` unless the files that are open are the ones that the next host would find."""
        self._disk.check_lock()
        for name, opened in self._identities.items():
            if opened is not None and identity(name) != opened:
                raise OSError(errno.ESTALE, f"{name} has been moved, removed or replaced while it was open")

    @property
    def was_replaced(self) -> bool:
        return identity(self.path) != self._identities[str(self.path)]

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

    @trio.lowlevel.enable_ki_protection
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
                self.fail(reset_error(f"a statement rolled back the whole turn: {error}", error))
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

    def start_flush(self, upkeep: Upkeep = Upkeep.NONE) -> Flush:
        """End the turn. The flush is to be run, in any thread, and then finished."""
        self.flush = Flush(self._disk, self.path, self._connection, self._commits_in_wal, self._wal_bytes, upkeep)
        self.dirty = False
        self.gate.turn_committed()
        self.lent = self.flush.commit_syncs
        if not (self.lent and self._disk.threaded):
            self.flush.commit()
            if self.flush.error is not None:
                self._fail_commit(self.flush.error)
            # While a large commit is synced, more could gather for the next than one commit may hold.
            self.lent |= self.flush.large
        return self.flush

    def finish_flush(self, flush: Flush) -> None:
        self.lent = False
        flush.close()
        self._commits_in_wal, self._wal_bytes = (
            (0, 0) if flush.checkpoint else (self._commits_in_wal + 1, flush.wal_bytes)
        )
        try:
            self.check_in_place()
        except OSError as error:
            flush.error = error
        if flush.error is not None:
            self._fail_commit(flush.error)
        else:
            self.owner.probe("commit:synced")
            try:
                self.gate.synced()
            except Exception as error:
                self.fail_for(error, "its output could not be sent")
        self.flush = None
        self.ask_for_commit()
        self._note_progress()

    def _fail_commit(self, error: Exception) -> None:
        self.fail_for(error, "its turn could not be committed")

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

    def fail_for(self, error: Exception, what: str) -> None:
        """Fail because of any exception that has no caller to go to. `what` says what could not be done."""
        if isinstance(error, CorruptFileError):
            self.fail(error)
        else:
            self.fail(as_file_error(error, self.path) or reset_error(f"{what}: {error!r}", error))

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
        await self._disk.run(self._close)

    def _close(self) -> None:
        # Closing would checkpoint too, but then removes the WAL by name. Had the directory been swapped for a copy
        # meanwhile, that would be the copy's WAL, with commits that only our own file has been given.
        with contextlib.closing(self._connection), contextlib.suppress(sqlite3.Error):
            if self.failure is None:
                self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def _note_progress(self) -> None:
        if self._progress is not None:
            self._progress.set()


def reset_error(reason: str, cause: Exception) -> ObjectResetError:
    error = ObjectResetError(f"the object was reset because {reason}")
    error.__cause__ = cause
    return error
