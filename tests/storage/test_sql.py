import re
import sqlite3
from pathlib import Path

import pytest

import actorhost
from actorhost import ObjectResetError, SqlError
from tests.storage.shell import column, committed, connect, inside, open_shell

NUMBERS = """
    CREATE TABLE t (n INTEGER PRIMARY KEY);
    WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < 500) INSERT INTO t SELECT n FROM c
"""
FAMILY = "CREATE TABLE parent (id INTEGER PRIMARY KEY); CREATE TABLE child (id REFERENCES parent {})"


@inside
def test_every_way_of_reading_a_cursor_shares_one_position(storage):
    cursor = storage.sql.exec("SELECT column1 AS n FROM (VALUES (1), (2), (3))")
    assert [next(cursor), next(cursor.raw()), cursor.one(), list(cursor)] == [{"n": 1}, (2,), {"n": 3}, []]
    assert cursor.column_names == ["n"]


@pytest.mark.parametrize(("query", "gave"), [("SELECT 1 WHERE 0", "none"), ("VALUES (1), (2)", "more")])
@inside
def test_one_wants_exactly_one_row(storage, query, gave):
    with pytest.raises(SqlError, match=gave):
        storage.sql.exec(query).one()


@inside
def test_of_columns_that_share_a_name_the_last_wins_except_in_raw_rows(storage):
    query = "SELECT 1 AS a, 2 AS a"
    cursor = storage.sql.exec(query)
    assert (cursor.column_names, list(cursor.raw()), storage.sql.exec(query).one()) == (["a", "a"], [(1, 2)], {"a": 2})


@inside
def test_a_write_happens_though_its_cursor_is_ignored(storage):
    cursor = storage.sql.exec(NUMBERS)
    assert (cursor.column_names, column(storage, "SELECT count(*) FROM t")) == ([], [500])


@pytest.mark.parametrize(
    ("query", "count"),
    [
        ("DELETE FROM t WHERE n <= 3", 3),
        ("DELETE FROM t RETURNING n", 500),
        ("WITH few(n) AS (VALUES (1), (2)) DELETE FROM t WHERE n IN few", 2),
        ("SELECT * FROM t", 0),
        ("CREATE TABLE u (n)", 0),
    ],
)
@inside
def test_a_cursor_counts_the_rows_it_wrote(storage, query, count):
    storage.sql.exec(NUMBERS)
    assert storage.sql.exec(query).rows_written == count


@inside
def test_bindings_keep_their_types(storage):
    values = (None, 2**63 - 1, 1.0, "é\0", b"\0")
    assert repr(next(storage.sql.exec("SELECT ?, ?, ?, ?, ?", *values).raw())) == repr(values)
    assert storage.sql.exec("SELECT :n AS n", {"n": 1}).one() == {"n": 1}
    with pytest.raises(sqlite3.ProgrammingError, match="number of bindings"):
        storage.sql.exec("SELECT ?")


@inside
def test_statements_run_in_order_and_the_last_takes_the_bindings(storage):
    script = """
        CREATE TABLE "a;b" (v); -- not; here
        CREATE TABLE log (v); /* nor; here */ ;;
        CREATE TRIGGER copy AFTER INSERT ON "a;b" BEGIN
            INSERT INTO log VALUES (CASE WHEN 1 THEN new.v END); INSERT INTO log VALUES ('; END;');
        END;
        SELECT 'ignored'; INSERT INTO [a;b] VALUES ('it''s; --');
        SELECT v FROM log WHERE v != ?; -- the end
    """
    assert list(storage.sql.exec(script, "").raw()) == [("it's; --",), ("; END;",)]


@inside
def test_a_failed_statement_leaves_the_earlier_ones_applied(storage):
    with pytest.raises(sqlite3.IntegrityError):
        storage.sql.exec("CREATE TABLE t (n UNIQUE); INSERT INTO t VALUES (1); INSERT INTO t VALUES (2), (1); SELECT 1")
    assert column(storage, "SELECT n FROM t") == [1]


REFUSED = {
    "no statement": ["", " ; ", "-- nothing"],
    "NUL": ["SELECT 1\0; SELECT 2"],
    r"storage\.transaction": [
        *("BEGIN", "BEGIN IMMEDIATE", "COMMIT", "end", "/* c */ COMMIT;", "SELECT 1; COMMIT", "ROLLBACK"),
        *("SAVEPOINT _ah_block", "RELEASE _ah_block", "ROLLBACK TO _ah_block"),
    ],
    "own file": ["ATTACH ':memory:' AS other"],
    "VACUUM is not allowed": ["VACUUM"],
    "relies on it": ["PRAGMA journal_mode=DELETE", "PRAGMA main.Synchronous(0)", "PRAGMA wal_checkpoint"],
    r"storage\.kv": ["PRAGMA user_version=3"],
    "reserved": [
        *("SELECT * FROM _ah_kv", "SELECT count(*) FROM _AH_KV", "DELETE FROM _ah_kv", "DROP TABLE _ah_facts"),
        *("UPDATE _ah_kv SET value = 1", "INSERT OR REPLACE INTO _ah_kv VALUES ('k', '2')"),
        *("CREATE TABLE _Ah_mine (n)", "CREATE TEMP TABLE _ah_kv (n)", "CREATE VIEW _ah_view AS SELECT 1"),
        *("CREATE INDEX _ah_index ON t (n)", "CREATE INDEX mine ON _ah_kv (value)", "ALTER TABLE _ah_kv ADD n"),
        *("ALTER TABLE t RENAME TO _ah_t", 'ALTER TABLE t RENAME TO "_AH_""t"', "ALTER TABLE _ah_kv RENAME TO kv"),
        "CREATE VIRTUAL TABLE _ah_text USING fts5(body)",
        "CREATE TRIGGER mine AFTER INSERT ON _ah_kv BEGIN SELECT 1; END",
        "CREATE TEMP VIEW peek AS SELECT * FROM _ah_kv; SELECT * FROM peek",
    ],
}


@pytest.mark.parametrize(("message", "queries"), REFUSED.items(), ids=list(REFUSED))
async def test_sql_that_would_break_a_promise_is_refused_and_harms_nothing(sim, message, queries):
    def prepare(storage):
        # The runtime's own statements are now in sqlite3's cache, where the authorizer is not asked.
        with storage.transaction():
            storage.sql.exec("CREATE TABLE t (n)")
            storage.kv.put("k", 1)

    async with open_shell(sim) as shell:
        await shell(prepare)
        before = committed(shell.path)
        for query in queries:
            with pytest.raises(SqlError, match=message):
                await shell(lambda storage, query=query: storage.sql.exec(query).column_names)
        assert committed(shell.path) == before


@pytest.mark.parametrize(
    "query",
    [
        "CREATE TABLE t (_ah_column); INSERT INTO t VALUES (0); UPDATE t SET _ah_column = 1; SELECT _ah_column FROM t",
        "CREATE TEMP TABLE t AS SELECT 1; SELECT * FROM t",
        "CREATE VIRTUAL TABLE t USING rtree(id, a, b); INSERT INTO t VALUES (1, 0, 0); SELECT id FROM t",
        "ANALYZE; REINDEX; PRAGMA optimize; PRAGMA foreign_keys",
        "SELECT count(*) FROM sqlite_master WHERE name = '_ah_kv'",
        "SELECT integrity_check = 'ok' FROM pragma_integrity_check",
    ],
)
@inside
def test_harmless_sql_is_allowed(storage, query):
    assert column(storage, query) == [1]


@pytest.mark.parametrize("query", ["SELECT 1", "WITH c(s) AS (SELECT replace('a', 'a', 'b')) SELECT s FROM c"])
async def test_a_read_needs_no_commit(sim, query):
    async with open_shell(sim) as shell:
        await shell(lambda storage: None)
        with sim.failing_disk():
            assert len(await shell(lambda storage: column(storage, query))) == 1


@inside
async def test_a_half_read_returning_clause_does_not_stop_the_commit(storage):
    cursor = storage.sql.exec(f"{NUMBERS} RETURNING n")
    next(cursor)
    await storage.sync()
    assert len(list(cursor)) == 499


@inside
async def test_half_read_queries_outlast_writes_commits_and_a_dropped_table(storage):
    storage.sql.exec(NUMBERS)
    first = storage.sql.exec("SELECT n FROM t")
    await storage.sync()
    second = storage.sql.exec("SELECT n FROM t")
    for row in storage.sql.exec("SELECT n FROM t"):
        storage.sql.exec("INSERT INTO t VALUES (?)", row["n"] + 500)
    assert column(storage, "SELECT count(*) FROM t") == [1000]
    storage.sql.exec("DROP TABLE t")
    assert list(first) == list(second) == [{"n": n} for n in range(1, 501)]


async def test_a_half_read_query_holds_no_lock_once_its_object_has_left(sim):
    kept = []
    async with open_shell(sim) as shell:
        await shell(lambda storage: storage.sql.exec(NUMBERS).rows_written)
        await shell(lambda storage: kept.append(storage.sql.exec("SELECT n FROM t")))
        await shell.host.evict(shell.stub)
        with connect(shell.path) as outsider:
            assert outsider.execute("PRAGMA journal_mode=DELETE").fetchall() == [("delete",)]
        with pytest.raises(ObjectResetError):
            list(kept[0])


@inside
async def test_an_error_in_a_late_row_goes_to_its_reader_and_not_to_the_commit(storage):
    storage.sql.exec(NUMBERS)
    cursor = storage.sql.exec("SELECT json(iif(n < 400, n, '{')) FROM t")
    await storage.sync()
    with pytest.raises(sqlite3.OperationalError, match="malformed JSON"):
        list(cursor)


@inside
async def test_a_foreign_key_violation_fails_its_statement_only(storage):
    storage.sql.exec(FAMILY.format(""))
    with pytest.raises(sqlite3.IntegrityError):
        storage.sql.exec("INSERT INTO child VALUES (1)")
    await storage.sync()
    assert column(storage, "SELECT count(*) FROM child") == [0]


@pytest.mark.parametrize(
    "script",
    [
        FAMILY.format("DEFERRABLE INITIALLY DEFERRED") + "; INSERT INTO child VALUES (1)",
        "CREATE TABLE t (n UNIQUE); INSERT OR ROLLBACK INTO t VALUES (1), (1)",
        "CREATE TABLE t (n); CREATE TRIGGER no BEFORE INSERT ON t BEGIN SELECT RAISE(ROLLBACK, 'no'); END;"
        "INSERT INTO t VALUES (1)",
        "CREATE TABLE t (n); PRAGMA max_page_count=10; INSERT INTO t VALUES (zeroblob(1000000))",
    ],
    ids=["deferred key", "or rollback", "trigger", "full"],
)
async def test_an_error_that_costs_the_turn_resets_the_object_even_if_caught(sim, script):
    def write(storage):
        storage.kv.put("k", "lost")
        try:
            with storage.transaction():
                storage.sql.exec(script)
        except Exception:
            return "caught"

    async with open_shell(sim) as shell:
        await shell(lambda storage: storage.kv.put("k", "kept"))
        with pytest.raises(ObjectResetError):
            await shell(write)
        assert await shell(lambda storage: (storage.kv.get("k"), storage.db.table_names())) == ("kept", [])


@inside
def test_the_size_grows_with_data_and_shrinks_after_a_drop(storage):
    empty = storage.database_size
    storage.sql.exec("CREATE TABLE t AS SELECT zeroblob(100000)")
    assert storage.database_size >= empty + 100_000
    storage.sql.exec("DROP TABLE t")
    assert storage.database_size == empty


def test_our_own_sql_has_no_numbered_placeholder_which_python_3_12_3_warns_of():
    sources = Path(actorhost.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if re.search(r"[ (]\?\d", path.read_text())] == []
