"""What users' SQL may not do: only that which would break one of our promises."""

import sqlite3
from collections.abc import Callable

import trio

from actorhost.storage.object_format import is_reserved, reserved_refusal
from actorhost.storage.session import PRAGMAS

_RUNTIME_PRAGMAS = frozenset(
    {
        "application_id",
        "auto_vacuum",
        "busy_timeout",
        "cache_spill",
        "checkpoint_fullfsync",
        "count_changes",
        "fullfsync",
        "hard_heap_limit",
        "journal_mode",
        "journal_size_limit",
        "locking_mode",
        "query_only",
        "schema_version",
        "synchronous",
        "temp_store_directory",
        "wal_autocheckpoint",
        "writable_schema",
    }
)


class Authorizer:
    """SQLite's authorizer callback. It stays installed, because installing one empties the statement cache.

    sqlite3 swallows whatever a callback raises, and fails the statement instead. A Ctrl-C must not become that.
    """

    __slots__ = ("_pragmas", "_swallowed", "refusal", "trusting")

    def __init__(self, pragmas: dict[str, str]) -> None:
        """The settings that users' SQL changes are noted in `pragmas`."""
        self._pragmas = pragmas
        self.trusting = True
        self.refusal: str | None = None
        self._swallowed: BaseException | None = None

    @trio.lowlevel.enable_ki_protection
    def __call__(self, action: int, first: str | None, second: str | None, database: str | None, _: str | None) -> int:
        try:
            if self.trusting:
                return sqlite3.SQLITE_OK
            if (refusal := _refusal(action, first, second)) is None:
                if action == sqlite3.SQLITE_PRAGMA and first and second is not None and first.lower() in PRAGMAS:
                    self._pragmas[first.lower()] = second
                return sqlite3.SQLITE_OK
            self.refusal = refusal
        except BaseException as error:
            self._swallowed = error
        return sqlite3.SQLITE_DENY

    @trio.lowlevel.enable_ki_protection
    def call_out(self, function: Callable[..., object], *args: object) -> object:
        """Call a Python function from within a user's statement. The storage calls that it makes are not that SQL."""
        trusting, self.trusting = self.trusting, True
        try:
            return function(*args)
        except KeyboardInterrupt as error:
            self._swallowed = error
            raise
        finally:
            self.trusting, self.refusal = trusting, None

    def raise_swallowed(self, error: Exception) -> None:
        """If a statement failed with `error` because a callback was interrupted, raise what interrupted it."""
        swallowed, self._swallowed = self._swallowed, None
        if swallowed is not None:
            raise swallowed from None
        if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_AUTH and self.refusal is None:
            # It was stopped before its first line: by a handler of SIGINT that is not trio's, or by a full stack,
            # which stops this deeper call too.
            self(sqlite3.SQLITE_SELECT, None, None, None, None)
            raise KeyboardInterrupt from None


def _refusal(action: int, first: str | None, second: str | None) -> str | None:
    match action:
        case sqlite3.SQLITE_TRANSACTION | sqlite3.SQLITE_SAVEPOINT:
            return (
                "BEGIN, COMMIT, ROLLBACK, SAVEPOINT and RELEASE are not allowed: all writes between two awaits already "
                "commit together. To undo some of them on an error, use `with storage.transaction():`."
            )
        case sqlite3.SQLITE_ATTACH | sqlite3.SQLITE_DETACH:
            return "ATTACH and DETACH are not allowed: an object's writes are atomic and durable in its own file only"
        case sqlite3.SQLITE_PRAGMA:
            name = (first or "").lower()
            if name == "user_version" and second is not None:
                return "PRAGMA user_version belongs to actorhost. Keep the version of your own tables in storage.kv."
            if name == "wal_checkpoint" or (name in _RUNTIME_PRAGMAS and second is not None):
                return f"PRAGMA {name} is not allowed: actorhost relies on it to keep the object's data safe"
            return None
        case sqlite3.SQLITE_FUNCTION:
            return (
                "optimize() writes from inside a SELECT; INSERT the command instead" if second == "optimize" else None
            )
        case sqlite3.SQLITE_READ | sqlite3.SQLITE_UPDATE:
            second = None  # A column, which may have any name.
        case sqlite3.SQLITE_ANALYZE | sqlite3.SQLITE_REINDEX:
            return None
    return next((reserved_refusal(name) for name in (first, second) if is_reserved(name)), None)
