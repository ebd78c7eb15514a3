"""An object's code cannot tell when its connection is exchanged: at its first commit, or to spare descriptors."""

import sqlite3

import pytest

from tests.storage.shell import column, open_shell


@pytest.fixture(params=["first commit", "descriptors"])
async def across(request, sim, monkeypatch):
    """Runs one function, has the connection exchanged, and gives what another function then does."""
    monkeypatch.setattr("actorhost.store.files.pool.open_files_allowed", lambda: 4)

    async def across(before, after):
        if request.param == "descriptors":
            await shell(lambda storage: storage.kv.put("exists", 1))
        await shell(lambda storage: (before(storage), storage.kv.put("key", 1))[1])
        for number in range(8 * (request.param == "descriptors")):
            await shell.other(str(number))(lambda storage: storage.kv.put("key", 1))
        assert not shell.path.with_name(f"{shell.path.name}-wal").exists()
        return await shell(after)

    async with open_shell(sim) as shell:
        yield across


def run(script):
    return lambda storage: storage.sql.exec(script)


def read(query):
    return lambda storage: list(storage.sql.exec(query).raw())


@pytest.mark.parametrize(
    ("script", "query", "rows"),
    [
        ("PRAGMA case_sensitive_like=ON", "SELECT 'a' LIKE 'A'", [(0,)]),
        ("PRAGMA Recursive_Triggers = true", "PRAGMA recursive_triggers", [(1,)]),
        ("PRAGMA cache_size=-500", "PRAGMA cache_size", [(-500,)]),
        ("PRAGMA max_page_count=50", "PRAGMA max_page_count", [(50,)]),
        ("PRAGMA foreign_keys=OFF", "PRAGMA foreign_keys", [(0,)]),
        ("SELECT 1", "PRAGMA foreign_keys", [(1,)]),
        (
            'CREATE TEMP TABLE "a ""t" (x, y AS (x * 2)); INSERT INTO "a ""t" (rowid, x) VALUES (9, 4)',
            'SELECT rowid, * FROM "a ""t"',
            [(9, 4, 8)],
        ),
        (
            "CREATE TABLE temp.t (x PRIMARY KEY) WITHOUT ROWID; INSERT INTO t VALUES (x'00');"
            "CREATE TEMP VIEW v AS SELECT * FROM t; CREATE UNIQUE INDEX i ON t (x)",
            "SELECT x, (SELECT count(*) FROM sqlite_temp_master WHERE name IN ('i', 'v')) FROM v",
            [(b"\0", 2)],
        ),
        (
            "CREATE TEMP TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT); INSERT INTO t VALUES (1), (5);"
            "DELETE FROM t WHERE id = 5",
            "INSERT INTO t VALUES (NULL); SELECT * FROM t",
            [(1,), (6,)],
        ),
        (
            "CREATE TABLE own (n); CREATE TEMP TABLE log (n);"
            "CREATE TEMP TRIGGER noted AFTER INSERT ON own BEGIN INSERT INTO log VALUES (new.n); END;"
            "INSERT INTO own VALUES (1)",
            "INSERT INTO own VALUES (2); SELECT * FROM log",
            [(1,), (2,)],
        ),
        (
            "CREATE VIRTUAL TABLE temp.words USING fts5(body); INSERT INTO words VALUES ('red fish'), ('blue fish')",
            "SELECT body FROM words('blue')",
            [("blue fish",)],
        ),
    ],
)
async def test_settings_and_temporary_tables_last(sim, across, script, query, rows):
    assert await across(run(script), read(query)) == rows


async def test_a_registered_function_lasts(sim, across):
    def register(storage):
        storage.db.register_function(lambda n: n * 2, name="twice", deterministic=True)
        storage.sql.exec("CREATE TABLE t (n); CREATE INDEX i ON t (twice(n))")

    assert await across(register, read("INSERT INTO t VALUES (4); SELECT twice(n) FROM t")) == [(8,)]


async def test_a_full_text_table_that_is_written_outside_a_script_keeps_its_terms(sim, across):
    def fill(storage):
        storage.sql.exec("CREATE VIRTUAL TABLE temp.words USING fts5(body)")
        storage.sql.exec("INSERT INTO words VALUES ('blue fish')")

    assert await across(fill, read("SELECT body FROM words('blue')")) == [("blue fish",)]


async def test_the_last_rowid_lasts(sim):
    async def insert_and_wait(storage):
        storage.sql.exec("CREATE TABLE t (n); INSERT INTO t (rowid) VALUES (41)")
        await storage.sync()
        return column(storage, "SELECT last_insert_rowid()")

    async with open_shell(sim) as shell:
        assert await shell(insert_and_wait) == [41]


async def test_a_half_read_query_goes_on(sim, across):
    cursors = []

    def begin(storage):
        storage.sql.exec(
            "CREATE TABLE t AS WITH n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n LIMIT 200) SELECT i FROM n"
        )
        cursors.append(storage.sql.exec("SELECT i FROM t"))
        next(cursors[0])

    assert await across(begin, lambda storage: [row["i"] for row in cursors[0]]) == list(range(2, 201))


async def test_the_rules_for_sql_last(sim, across):
    tables = "CREATE TABLE p (id PRIMARY KEY); CREATE TABLE c (p REFERENCES p)"
    with pytest.raises(sqlite3.IntegrityError):
        await across(run(tables), read("INSERT INTO c VALUES (1)"))
