"""`ctx.storage`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Protocol

from actorhost.core.errors import TransactionError
from actorhost.core.times import Instant
from actorhost.storage.kv import KeyValues
from actorhost.storage.object_file import ObjectFile
from actorhost.storage.sql import Sql
from actorhost.storage.transactions import Transactions

if TYPE_CHECKING:
    import sqlite_utils


class AlarmControl(Protocol):
    """The host's side of the alarm."""

    def get(self) -> datetime | None: ...

    def set(self, when: Instant) -> None: ...

    def delete(self) -> None: ...


class Storage:
    """An object's SQLite file.

    All writes between two awaits commit together, and nothing leaves the object until they are on disk.
    """

    def __init__(
        self, file: ObjectFile, transactions: Transactions, alarm: AlarmControl, wipe: Callable[[], None]
    ) -> None:
        self._wipe = wipe
        self._file = file
        self._transactions = transactions
        self._alarm = alarm
        self.kv = KeyValues(file)
        self.sql = Sql(file, transactions)

    @functools.cached_property
    def db(self) -> sqlite_utils.Database:
        """The object's own tables, through sqlite-utils."""
        from actorhost.storage.database import Database  # Slow to import, and many programs never need it.

        return Database(self._file, self._transactions)

    def transaction(self) -> contextlib.AbstractContextManager[None]:
        """A `with` block whose writes are undone if it raises. Blocks nest. An await inside one is an error."""
        return self._transactions.block()

    async def sync(self) -> None:
        """Wait until all writes so far are on disk. Do this before a side effect that is not in a step."""
        await self._file.sync()

    def get_alarm(self) -> datetime | None:
        """When the alarm is due. None if there is none, or if its handler is running."""
        self._file.check()
        return self._alarm.get()

    def set_alarm(self, when: Instant) -> None:
        """Have `alarm()` called at `when`, in place of any earlier setting. A time in the past means now."""
        self._alarm.set(when)

    def delete_alarm(self) -> None:
        self._alarm.delete()

    @property
    def database_size(self) -> int:
        """The bytes in use in the file."""
        return self._file.used_bytes

    def delete_all(self) -> None:
        """Remove every key, table, job and the alarm. The object carries on, empty, and its file shrinks."""
        if self._transactions.active:
            raise TransactionError("delete_all() cannot be called inside `with storage.transaction():`")
        self._wipe()
