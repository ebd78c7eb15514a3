"""Empties a database within a turn, in a time that does not grow with its data.

Dropping a table reads all of its pages. So the turn only disowns them: it rewrites the schema to call every b-tree a
nameless table, with no keys, triggers or modules to get in the way. Those are dropped just before the commit, which
can be in a thread, and so no file is ever left with them.
"""

import sqlite3

from actorhost.storage.options import DEFENSIVE, can_set_options, set_option
from actorhost.storage.space import pragma

_DISOWNED = "'_ah_disowned_' || rootpage"


def disown_tables(connection: sqlite3.Connection, keep: str) -> None:
    """Begin the open transaction again, with all of the schema gone but for the table `keep`."""
    # All its writes are about to be wiped, and only a rollback forgets its violations of deferred foreign keys.
    connection.execute("ROLLBACK")
    # Changing where temporary tables are kept drops them.
    connection.executescript("PRAGMA temp_store=FILE; PRAGMA temp_store=MEMORY; BEGIN IMMEDIATE")
    if can_set_options():
        set_option(connection, DEFENSIVE, False)  # Apple's SQLite has it on, and it forbids what follows.
    connection.execute("PRAGMA writable_schema=ON")
    connection.execute("DELETE FROM sqlite_master WHERE NOT coalesce(rootpage, 0)")
    connection.execute(
        f"UPDATE sqlite_master SET type = 'table', name = {_DISOWNED}, tbl_name = {_DISOWNED}, "
        f"sql = 'CREATE TABLE ' || {_DISOWNED} || ' (x)' WHERE name != ?",
        (keep,),
    )
    connection.execute("PRAGMA writable_schema=OFF")
    # The schema is read again by the first query that finds its version changed.
    connection.execute(f"PRAGMA schema_version={pragma(connection, 'schema_version') + 1}")
    connection.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchall()


def drop_disowned(connection: sqlite3.Connection) -> None:
    for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE name GLOB '_ah_disowned_*'").fetchall():
        connection.execute(f"DROP TABLE {name}")
