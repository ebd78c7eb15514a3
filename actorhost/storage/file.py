"""An open database whose writes gather in a turn, until its store has made them durable."""

from __future__ import annotations

import copy
import sqlite3
from collections.abc import Callable, Sequence
from threading import get_ident
from typing import Any, NoReturn, Protocol, TypeAlias

import trio

from actorhost.core.errors import ActorHostError, CorruptFileError, UsageError
from actorhost.core.fence import current_fence
from actorhost.core.reply import Reply
from actorhost.storage.backing import Backing
from actorhost.storage.errors import as_file_error, reset_error
from actorhost.storage.gate import Gate, Output

SlowWork: TypeAlias = Callable[[sqlite3.Connection], None]
"""What a turn has left to do just before its COMMIT. It is best done in a thread."""


class FileOwner(Protocol):
    """Whoever has opened a file."""

    def may_commit(self) -> bool:
        """The last chance to write in a turn. After answering False, call `file.ask_for_commit()` when ready."""

    def file_failed(self, error: Exception) -> None:
        """The file can no longer be used, and its open turn is lost."""

    @property
    def busy(self) -> bool:
        """Whether code is running that may use the file at any moment, and would block while a thread has it."""

    def probe(self, point: str) -> None:
        """Mark a kill point for the simulator."""


class TurnWatcher(Protocol):
    """Is told as each turn passes its stages, so that it can time them."""

    def turn_began(self) -> None: ...

    def turn_ended(self) -> None: ...

    def turn_is_durable(self) -> None:
        """This is also called when the gate opens with no turn behind it."""


class File:
    """One open database, with its turn and its output gate.

    The first write of a turn opens a transaction, shuts the gate, and asks the backing for a commit. That comes between
    two steps of trio's tasks, so a turn is never split. The gate opens once the backing says that the turn is durable.

    A file ends by being *revoked*, after which it refuses all use while its last turn is still committed; or by
    *failing*, which also drops that turn.
    """

    fenced = False
    """Whether a write needs the permission of the current fence."""
    _turn_connection: sqlite3.Connection

    def __init__(self, backing: Backing, owner: FileOwner) -> None:
        self.backing = backing
        self.owner = owner
        self.path = backing.path
        self.gate = Gate()
        self.watcher: TurnWatcher | None = None
        self.dirty = False
        """Whether a turn is open."""
        self.turn = 0
        """How many have begun."""
        self.failure: Exception | None = None
        self.usable_by = get_ident()
        """The thread that may use it, or zero once it is revoked. Comparing this spares a call of `check`."""
        self._refusal: Exception | None = None

    # Statements

    def check(self) -> None:
        """Raise unless the caller may use this file."""
        if self._refusal is not None:
            raise copy.copy(self._refusal)
        if get_ident() != self.usable_by:
            raise UsageError(
                "storage belongs to the event loop and cannot be used from a thread. "
                "Return the data to the awaiting code, or go through trio.from_thread.run_sync."
            )

    def connection(self) -> sqlite3.Connection:
        """The connection, for any use until the caller next awaits."""
        self.check()
        return self.backing.connection(full=True)

    @trio.lowlevel.enable_ki_protection
    def begin(self) -> sqlite3.Connection:
        """The connection, inside the turn's transaction."""
        if self.fenced and (fence := current_fence.get()) is not None:
            fence.check()
        if get_ident() != self.usable_by:
            self.check()
        if not self.dirty:
            self._turn_connection = connection = self.backing.connection(full=True)
            try:
                self.backing.check_owned()
                connection.execute("BEGIN IMMEDIATE")
            except ActorHostError as error:
                self.fail(error)
                raise
            except Exception as error:
                self.raise_for(error)
            self.dirty = True
            self.turn += 1
            self.gate.turn_began()
            if self.watcher is not None:
                self.watcher.turn_began()
            self.backing.commit_soon()
        return self._turn_connection

    def read(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        self.check()
        connection = self.backing.connection(full=False)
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
            elif self.dirty and not self._turn_connection.in_transaction:
                self.fail(reset_error(f"a statement rolled back the whole turn: {error}", error))
        self.check()
        raise error

    # Output

    def when_durable(self, output: Output) -> None:
        """Call `output` with None once all writes so far are durable, or with the reason why they never will be."""
        if not self.gate.is_open:
            self.gate.hold(output)
            return
        try:
            self.backing.check_owned()
        except ActorHostError as error:
            self.fail(error)
            output(error)
        else:
            output(None) if self.gate.is_open else self.gate.hold(output)

    async def sync(self) -> None:
        """Wait until all writes so far are durable.

        A side effect may follow, so the database must still be ours when this task gets to run. Other tasks run first,
        and the process may be stopped meanwhile.
        """
        self.check()
        while True:
            durable = Reply()
            self.when_durable(durable.release)
            await durable.wait()
            self.check()
            if not self.backing.lease_has_lapsed():
                return

    async def settled(self) -> None:
        """Wait until all writes so far are durable or lost, if there are any that are neither."""
        if not self.gate.is_open:
            passed = trio.Event()
            self.gate.hold(lambda _: passed.set())
            await passed.wait()

    @property
    def unsettled_connection(self) -> sqlite3.Connection | None:
        """The one that has writes which are not durable yet. A commit may have closed it."""
        return self._turn_connection if self.turn and not self.gate.is_open else None

    def ask_for_commit(self) -> None:
        if self.dirty:
            self.backing.commit_soon()

    # For the backing

    def attach(self, connection: sqlite3.Connection, *, full: bool) -> None:
        """Set up a connection that has just been opened."""

    def detach(self, connection: sqlite3.Connection) -> None:
        """Take from a connection that is about to be closed whatever its successor must have."""

    def end_turn(self) -> SlowWork | None:
        """The open turn is about to be committed. Later writes belong to the next."""
        self.dirty = False
        self.gate.turn_ended()
        if self.watcher is not None:
            self.watcher.turn_ended()
        return None

    def turn_is_durable(self) -> None:
        """Let out all that was waiting for the turn that ended last."""
        try:
            if self.watcher is not None:
                self.watcher.turn_is_durable()
            self.gate.turn_is_durable()
        except Exception as error:
            self.fail_for(error, "its output could not be sent")

    # Ending

    def roll_back(self, reason: Exception) -> None:
        """Drop the open turn, and all output that has not left yet."""
        self.gate.drop_all(reason)
        if self.dirty:
            self.dirty = False
            self.read("ROLLBACK")

    def revoke(self, reason: Exception) -> None:
        """Refuse all further use. The open turn is still committed."""
        self._refusal, self.usable_by = self._refusal or reason, 0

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
