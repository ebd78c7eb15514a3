"""An operator's own SQL, which may only read."""

from __future__ import annotations

import math
import sqlite3

from actorhost.core.errors import SqlError
from actorhost.core.ids import ObjectId
from actorhost.ops.source import ObjectSource, place_of
from actorhost.ops.views.common import View
from actorhost.storage.errors import as_file_error
from actorhost.storage.metadata import Metadata


def _sql_value(cell: object) -> object:
    """What JSON cannot hold is written as SQLite writes it."""
    if isinstance(cell, bytes):
        return f"x'{cell.hex()}'"
    return {math.inf: "Inf", -math.inf: "-Inf"}.get(cell, cell) if isinstance(cell, float) else cell


def run_query(source: ObjectSource, id: ObjectId, sql: str) -> View:
    """The `columns` and `rows` of a statement that only reads."""

    def read(connection: sqlite3.Connection, _: Metadata) -> View:
        # The connection cannot write to its own file. This keeps it from making others.
        connection.set_authorizer(lambda action, *_: sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_ATTACH else 0)
        connection.text_factory = lambda text: text.decode(errors="backslashreplace")
        try:
            cursor = connection.execute(sql.lstrip("\N{BYTE ORDER MARK}"))
            rows = [[_sql_value(cell) for cell in row] for row in cursor]
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_AUTH):
                raise SqlError("only statements that read the object's own file can be run here") from None
            raise as_file_error(error, place_of(source, id)) or SqlError(str(error)) from None
        return {"columns": [column[0] for column in cursor.description or ()], "rows": rows}

    return source.read(id, read)
