"""`storage.db`: sqlite-utils, under the same rules as `storage.sql`."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Generator, Iterable
from types import TracebackType
from typing import Any

import sqlite_utils

from actorhost.core.errors import SqlError
from actorhost.storage.object_file import ObjectFile
from actorhost.storage.object_format import is_reserved
from actorhost.storage.sql import Bindings, Rows, execute
from actorhost.storage.statements import split
from actorhost.storage.transactions import Transactions


class _Connection:
    """As much of a `sqlite3.Connection` as is safe. It is always in a transaction: the turn's."""

    in_transaction = True

    def __init__(self, file: ObjectFile, transactions: Transactions) -> None:
        self._file = file
        self._transactions = transactions
        self._blocks: list[contextlib.AbstractContextManager[None]] = []

    def execute(self, sql: str, parameters: Bindings = ()) -> Rows:
        return execute(self._file, self._transactions, sql, parameters)

    def executemany(self, sql: str, parameters: Iterable[Bindings]) -> Rows:
        # Read first: a generator that used storage would do so in the middle of our statement.
        return execute(self._file, self._transactions, sql, list(parameters), many=True)

    def executescript(self, sql: str) -> Rows:
        return self.execute(sql if split(sql) else "SELECT 1 WHERE 0")

    def create_function(self, name: str, narg: int, func: Callable[..., Any] | None, **options: Any) -> None:
        connection = self._file.connection()
        self._file.buffer_readers()
        function: Any = None if func is None else functools.partial(self._file.authorizer.call_out, func)
        register = operator.methodcaller("create_function", name, narg, function, **options)
        register(connection)
        self._file.session.functions[name.lower(), narg] = register

    def commit(self) -> None:
        """Does nothing: the turn commits at the next await."""

    def rollback(self) -> None:
        self.execute("ROLLBACK")

    def close(self) -> None:
        """Does nothing: the file is closed when the object leaves memory."""

    def __enter__(self) -> _Connection:
        block = self._transactions.block()
        block.__enter__()
        self._blocks.append(block)
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, tb: TracebackType | None) -> None:
        self._blocks.pop().__exit__(kind, error, tb)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"an object's connection has no {name!r}; use storage.db.execute or storage.sql.exec")


class Database(sqlite_utils.Database):
    def __init__(self, file: ObjectFile, transactions: Transactions) -> None:
        connection: Any = _Connection(file, transactions)
        super().__init__(connection, recursive_triggers=False, execute_plugins=False)
        self._transactions = transactions

    @contextlib.contextmanager
    def atomic(self) -> Generator[Database, None, None]:
        with self._transactions.block():
            yield self

    def commit(self) -> None:
        self.conn.commit()

    def query(self, sql: str, params: Any = None) -> Generator[dict[str, Any], None, None]:
        # A statement that turns out to give no rows must leave no trace.
        with self.atomic() if any(statement.writes for statement in split(sql)) else contextlib.nullcontext():
            rows = self.execute(sql, params)
            if rows.description is None:
                raise SqlError("query() is for SQL that returns rows; use execute() for other statements")
        keys = sqlite_utils.utils.dedupe_keys(column[0] for column in rows.description)
        return (dict(zip(keys, row, strict=True)) for row in rows)

    def table_names(self, *args: Any, **options: Any) -> list[str]:
        return [name for name in super().table_names(*args, **options) if not is_reserved(name)]

    @property
    def schema(self) -> str:
        rows = self.execute("SELECT tbl_name, sql FROM sqlite_master WHERE sql IS NOT NULL")
        return "\n".join(f"{sql};" for table, sql in rows if not is_reserved(table))

    def _executescript(self, sql: str) -> Any:
        return self.conn.executescript(sql)
