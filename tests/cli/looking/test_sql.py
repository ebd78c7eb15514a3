import pytest

from tests.cli.looking.shop import contents, data, run, text


def test_a_query_gives_columns_and_rows(location):
    query = "SELECT * FROM items LIMIT 1"
    columns = ["name", "size", "unit_price", "note"]
    assert data("sql", location, "Box", "box", query) == {"columns": columns, "rows": [["tea", 5000, 2.5, None]]}
    printed = run("sql", location, "Box", "box", query).stdout
    assert printed == "name  size  unit_price  note\ntea   5000  2.5         NULL\n"


@pytest.mark.parametrize(
    ("query", "printed"),
    [
        ("SELECT 1 AS a, 2 AS a", "a  a\n1  2\n"),
        ("SELECT 'x' AS error, 'y' AS wake_at, NULL AS value", "error  wake_at  value\nx      y        NULL\n"),
        ('SELECT 1 AS "[red]\x1b"', "[red]\\x1b\n1\n"),
        ("SELECT x'00ff' a, -9e999 b, CAST(x'ff' AS TEXT) c", "a        b     c\nx'00ff'  -Inf  \\xff\n"),
        ("SELECT value FROM _ah_kv WHERE key = 'huge'", f'value\n"{"x" * 100_000}"\n'),
        ("SELECT 1 WHERE 0", "No rows.\n"),
        ("", "No rows.\n"),
    ],
    ids=range(7),
)
def test_names_and_values_are_shown_as_they_are(stopped, query, printed):
    assert text("sql", stopped, "Box", "box", query) == printed


@pytest.mark.parametrize("name", ["alice", "dave"], ids=["asleep", "awake"])
def test_a_statement_cannot_write(live, tmp_path, name):
    def stored():
        return {path: content for path, content in contents(live).items() if path.name.endswith(("sqlite", "-wal"))}

    before = stored()
    for query in [
        "DELETE FROM _ah_runs",
        "WITH t AS (SELECT 1) UPDATE _ah_runs SET state = 'x' RETURNING 1",
        "CREATE TABLE t (x)",
        "PRAGMA user_version=7",
        "COMMIT; DROP TABLE _ah_runs",
        f"ATTACH '{tmp_path}/other' AS other",
        f"VACUUM INTO '{tmp_path}/other'",
        "VACUUM",
        "PRAGMA incremental_vacuum",
    ]:
        assert data("sql", live, "Order", name, query, code=1)["error"]
    assert stored() == before
    assert not contents(tmp_path)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELEC 1", "syntax error"),
        ("SELECT * FROM nope", "no such table: nope"),
        ("SELECT 1; SELECT 2", "one statement"),
        ("SELECT ?", "bindings"),
        ("SELECT '\udcff'", "surrogates"),
        ("DELETE FROM items", "only statements that read"),
    ],
    ids=range(6),
)
def test_bad_sql_gets_a_message_that_does_not_blame_the_file(stopped, query, message):
    printed = text("sql", stopped, "Box", "box", query, code=1)
    assert message in printed and ".sqlite" not in printed
