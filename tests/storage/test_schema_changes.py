"""Migrations as tools write them, and triggers as people do."""

import contextlib
import sqlite3

import pytest

from actorhost import SqlError
from tests.storage.shell import column, committed, inside, open_shell

SCHEMA = """
    CREATE TABLE users (id INTEGER PRIMARY KEY, name, old);
    CREATE TABLE posts (author REFERENCES users ON DELETE CASCADE, editor REFERENCES users ON DELETE SET NULL);
    INSERT INTO users VALUES (1, 'a', 0), (2, 'b', 0); INSERT INTO posts VALUES (1, 2), (2, 1);
"""
REBUILD = """
    CREATE TABLE new_users (id INTEGER PRIMARY KEY, name NOT NULL);
    INSERT INTO new_users SELECT id, name FROM users;
    DROP TABLE users;
    ALTER TABLE new_users RENAME TO users;
"""
OFF, ON = "PRAGMA foreign_keys=OFF;", "PRAGMA foreign_keys=ON;"
SCRIPTS = {
    "plain": OFF + REBUILD + ON,
    "deferred first": f"PRAGMA defer_foreign_keys=ON; {OFF}{REBUILD}{ON} PRAGMA defer_foreign_keys=OFF;",
    "after a write": f"CREATE TABLE tags AS SELECT 1; {OFF}{REBUILD} PRAGMA foreign_key_check;{ON}",
    "twice": (OFF + REBUILD + ON) * 2,
    "then a cascade": f"{OFF}{REBUILD}{ON} DELETE FROM users WHERE id = 2",
    "a delete that must not cascade": f"{OFF} DELETE FROM users; INSERT INTO users VALUES (1, 0, 0), (2, 0, 0); {ON}",
    "other spellings": f"pragma main.\"Foreign_Keys\" = 'no'; {REBUILD} PRAGMA foreign_keys(1)",
    "saved on Windows": "\N{BYTE ORDER MARK}" + f"-- a migration\n{OFF}{REBUILD}{ON}".replace("\n", "\r\n"),
}


def dump(execute):
    tables = execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB '_ah_*' ORDER BY 1")
    return {name: list(execute(f"SELECT * FROM {name}")) for (name,) in list(tables)}


def in_sqlite3(script):
    with contextlib.closing(sqlite3.connect(":memory:")) as plain:
        plain.executescript(ON + SCHEMA + script.lstrip("\N{BYTE ORDER MARK}"))
        return dump(plain.execute)


def check_keys_are_enforced(storage):
    assert column(storage, "PRAGMA foreign_keys") == [1]
    with pytest.raises(sqlite3.IntegrityError):
        storage.sql.exec("INSERT INTO posts VALUES (99, NULL)")


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=list(SCRIPTS))
@pytest.mark.parametrize("place", ["first in its turn", "after a write", "in a transaction", "a statement at a time"])
async def test_a_migration_does_what_it_does_in_sqlite3(sim, script, place):
    def migrate(storage):
        if place != "first in its turn":
            storage.kv.put("version", 2)
        with storage.transaction() if place == "in a transaction" else contextlib.nullcontext():
            for part in script.split(";") if place == "a statement at a time" else [script]:
                storage.db.executescript(part)
        check_keys_are_enforced(storage)

    async with open_shell(sim) as shell:
        await shell(lambda storage: column(storage, SCHEMA))
        await shell.host.evict(shell.stub)
        await shell(migrate)
        await shell(check_keys_are_enforced)
        sim.power_loss()
        assert await shell(lambda storage: dump(storage.db.execute)) == in_sqlite3(script)


@pytest.mark.parametrize(
    ("script", "error"),
    [
        (f"{OFF} BEGIN; {REBUILD} COMMIT; {ON}", SqlError),
        (f"{OFF}{REBUILD} PRAGMA user_version=2; {ON}", SqlError),
        (f"{OFF}{REBUILD}{ON} VACUUM", SqlError),
        (f"PRAGMA foreign_keys=of; {REBUILD}", SqlError),
        (f"{REBUILD} COMMIT", SqlError),
        (f"{OFF} DROP TABLE users; ALTER TABLE mistyped RENAME TO users; {ON}", sqlite3.OperationalError),
    ],
)
async def test_a_migration_that_is_refused_or_fails_changes_nothing(sim, script, error):
    def migrate(storage):
        with pytest.raises(error):
            storage.sql.exec(script)
        check_keys_are_enforced(storage)

    async with open_shell(sim) as shell:
        await shell(lambda storage: column(storage, SCHEMA))
        before = committed(shell.path)
        await shell(migrate)
        assert committed(shell.path) == before


@inside
def test_a_transaction_that_is_undone_switches_foreign_keys_back_on(storage):
    storage.sql.exec(SCHEMA)
    with pytest.raises(KeyError), storage.transaction():
        storage.sql.exec(OFF)
        raise KeyError
    check_keys_are_enforced(storage)


@inside
async def test_a_python_that_cannot_switch_foreign_keys_in_a_turn_refuses_first(storage, monkeypatch):
    monkeypatch.setattr("actorhost.storage.sql.can_set_options", lambda: False)
    storage.sql.exec(SCHEMA)
    await storage.sync()
    with pytest.raises(SqlError, match=r"Python 3\.12"):
        storage.sql.exec(SCRIPTS["plain"])
    assert dump(storage.db.execute) == in_sqlite3("")
    for part in (OFF, REBUILD, ON):
        storage.sql.exec(part)
        await storage.sync()
    assert dump(storage.db.execute) == in_sqlite3(SCRIPTS["plain"])
    check_keys_are_enforced(storage)


TOUCH = """
    CREATE TABLE notes (id INTEGER PRIMARY KEY, body, edits DEFAULT 0); INSERT INTO notes (id, body) VALUES (1, 'old');
    CREATE TRIGGER touch AFTER UPDATE ON notes BEGIN UPDATE notes SET edits = edits + 1 WHERE id = NEW.id; END;
"""


@inside
def test_a_trigger_may_update_its_own_row(storage):
    storage.sql.exec(TOUCH + "UPDATE notes SET body = 'new'")
    storage.db["notes"].update(1, {"body": "newer"})
    assert column(storage, "SELECT edits FROM notes") == [2]


@pytest.mark.parametrize(
    "replace",
    [
        lambda storage: storage.db["notes"].insert({"id": 1, "body": "new"}, replace=True),
        lambda storage: storage.sql.exec("REPLACE INTO notes (id, body) VALUES (1, 'new')"),
    ],
)
@inside
def test_a_replaced_row_leaves_its_full_text_index(storage, replace):
    storage.sql.exec(TOUCH)
    storage.db["notes"].enable_fts(["body"], create_triggers=True)
    replace(storage)
    assert [len(list(storage.db["notes"].search(word))) for word in ("old", "new")] == [0, 1]
    assert column(storage, "PRAGMA recursive_triggers") == [0]


@inside
async def test_a_stale_full_text_index_fails_its_query_and_nothing_else(storage):
    notes = storage.db["notes"].insert({"id": 1, "body": "hello"}, pk="id").enable_fts(["body"])
    notes.delete(1)
    storage.kv.put("searches", 1)
    with pytest.raises(sqlite3.DatabaseError):
        column(storage, "SELECT * FROM notes_fts WHERE notes_fts MATCH 'hello'")
    await storage.sync()
    notes.rebuild_fts()
    assert (storage.kv.get("searches"), list(notes.search("hello"))) == (1, [])


@inside
async def test_an_index_on_a_function_that_has_changed_is_mended_by_reindex(storage):
    storage.db.register_function(lambda text: text, name="fold", deterministic=True)
    storage.sql.exec("CREATE TABLE t (name); CREATE INDEX folded ON t (fold(name)); INSERT INTO t VALUES ('A'), ('B')")
    storage.db.register_function(lambda text: text.lower(), name="fold", deterministic=True, replace=True)
    with contextlib.suppress(sqlite3.DatabaseError):  # Some versions of SQLite notice, and some do not.
        storage.sql.exec("DELETE FROM t WHERE name = 'A'")
    await storage.sync()
    assert column(storage, "REINDEX; SELECT name FROM t WHERE fold(name) = 'b'") == ["B"]


@inside
def test_a_table_that_replaces_on_conflict_keeps_its_full_text_index_right(storage):
    storage.sql.exec("CREATE TABLE Notes (name UNIQUE ON CONFLICT REPLACE, body)")
    storage.db["Notes"].enable_fts(["body"], create_triggers=True)
    for body in ("old", "new"):
        storage.sql.exec('INSERT INTO main."notes" VALUES (1, ?)', body)
    assert column(storage, "SELECT count(*) FROM Notes_fts WHERE Notes_fts MATCH 'old'") == [0]


@inside
def test_a_replace_disturbs_neither_an_open_cursor_nor_another_tables_triggers(storage):
    storage.sql.exec(f"""{TOUCH}
        CREATE TRIGGER made AFTER INSERT ON notes BEGIN UPDATE notes SET body = 'made' WHERE id = NEW.id; END;
        CREATE TABLE t (n UNIQUE); CREATE TRIGGER gone AFTER DELETE ON t BEGIN SELECT 1; END;
        CREATE TABLE source AS
            WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < 99) SELECT * FROM c
    """)
    for row in storage.sql.exec("SELECT n FROM source UNION ALL SELECT -n FROM source"):
        storage.sql.exec("REPLACE INTO t VALUES (?)", row["n"])
    assert column(storage, "REPLACE INTO notes (id) VALUES (1); SELECT count(*) FROM t") == [198]
