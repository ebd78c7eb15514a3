"""Drops any schema within a turn, where foreign keys cannot be switched off."""

import sqlite3
from collections import defaultdict

from actorhost.storage.object_file import ObjectFile


def drop_everything(file: ObjectFile) -> None:
    """Drop all but the two tables that every object has."""
    for schema in ("temp", "main"):
        # A virtual table takes its own tables with it.
        for kind, name in _entries(file, schema, "type IN ('view', 'trigger') OR sql GLOB 'CREATE VIRTUAL*'"):
            file.write(_drop(kind, schema, name))
        tables = _children_first(file, schema)
        # Dropping a parent deletes its rows first, which must set off no action in a child that is still there.
        with file.authorizer.blind():
            for name in tables:
                try:
                    file.write(_drop("table", schema, name))
                except sqlite3.IntegrityError:
                    # A cycle. Deferring from the start would keep violations that are pending from being cleared.
                    file.write("PRAGMA defer_foreign_keys=ON")
                    file.write(_drop("table", schema, name))
    file.write("PRAGMA defer_foreign_keys=OFF")


def _entries(file: ObjectFile, schema: str, condition: str) -> list[tuple[str, str]]:
    return file.read(
        f"SELECT type, name FROM {schema}.sqlite_master WHERE ({condition}) "
        "AND name NOT IN ('_ah_facts', '_ah_kv') AND name NOT GLOB 'sqlite_*' ORDER BY rowid DESC"
    )


def _drop(kind: str, schema: str, name: str) -> str:
    quoted = name.replace('"', '""')
    return f'DROP {kind} IF EXISTS {schema}."{quoted}"'


def _children_first(file: ObjectFile, schema: str) -> list[str]:
    """SQLite will not drop a parent whose child has lost another parent."""
    tables = [name for _, name in _entries(file, schema, "type = 'table'")]
    children: defaultdict[str, list[str]] = defaultdict(list)
    for name in tables:
        for (parent,) in file.read('SELECT "table" FROM pragma_foreign_key_list(?, ?)', (name, schema)):
            children[parent.lower()].append(name)

    order: list[str] = []
    seen: set[str] = set()
    stack = [(name, False) for name in tables]
    while stack:
        name, children_are_done = stack.pop()
        if children_are_done:
            order.append(name)
        elif name not in seen:
            seen.add(name)
            stack += [(name, True), *((child, False) for child in children[name.lower()])]
    return order
