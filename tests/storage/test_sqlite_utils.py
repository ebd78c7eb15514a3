import contextlib
import sqlite3

import pytest
import sqlite_utils

from actorhost import ObjectResetError, SqlError, TransactionError
from tests.storage.shell import committed, inside, open_shell

DOGS = [{"id": 1, "name": "Cleo", "breed": "mutt"}, {"id": 2, "name": "Rex", "breed": "pug"}]


def fill(db):
    db["dogs"].insert_all(DOGS, pk="id")
    db["toys"].insert({"id": 1, "dog_id": 1, "maker": 2}, pk="id", foreign_keys=[("dog_id", "dogs")])


def commit_between(db):
    db["dogs"].insert({"id": 3})
    db.commit()
    db.conn.commit()
    db["dogs"].insert({"id": 4})


def blocks(db):
    for number, block in enumerate([lambda: db.conn, db.atomic]):
        with block():
            db["dogs"].insert({"id": 10 + number})
            db["dogs"].insert({"id": 20 + number})
        with contextlib.suppress(KeyError), db.atomic():
            db.execute("DELETE FROM toys")
            raise KeyError


def migrate(db):
    migrations = sqlite_utils.Migrations("pets")
    migrations(name="cats")(lambda db: db["cats"].create({"id": int}))
    migrations.apply(db)
    migrations.apply(db)
    db["_sqlite_migrations"].transform(drop={"applied_at"})


def search(version):
    def use(db):
        dogs = db["dogs"].enable_fts(["name"], fts_version=version, create_triggers=True)
        dogs.insert({"id": 3, "name": "Cleo II"}).optimize().rebuild_fts()
        return [row["id"] for row in dogs.search("cleo")]

    return use


USES = {
    "insert": lambda db: db["dogs"].insert({"name": "Bo", "tags": ["a"]}, alter=True).last_pk,
    "replace": lambda db: db["dogs"].insert({"id": 2}, replace=True).insert({"id": 1}, ignore=True).count,
    "insert_all": lambda db: db["n"].insert_all(({"n": n} for n in range(250)), batch_size=40, analyze=True).count,
    "truncate": lambda db: db["toys"].insert_all([{"id": 5}], truncate=True).count,
    "hash_id": lambda db: db["events"].insert({"a": 1}, hash_id="id", strict=True).last_pk,
    "upsert": lambda db: db["dogs"].upsert({"id": 1, "age": 4}, pk="id", alter=True).get(1),
    "upsert_all": lambda db: db["dogs"].upsert_all([{"id": 2, "name": "R"}, {"id": 3, "name": "B"}], pk="id").count,
    "update": lambda db: db["dogs"].update(1, {"age": 3}, alter=True).get(1),
    "delete": lambda db: db["dogs"].delete(2).count + db["toys"].delete_where("id = ?", [1]).count,
    "transform": lambda db: db["dogs"].transform(rename={"name": "title"}, drop={"breed"}).schema,
    "add_column": lambda db: db["dogs"].add_column("friend", fk="dogs").add_column("age", int).columns_dict,
    "foreign keys": lambda db: db["toys"].add_foreign_key("maker", "dogs", "id") and db.index_foreign_keys(),
    "m2m": lambda db: db["dogs"].update(1).m2m("humans", {"id": 1, "name": "Nat"}, pk="id").count,
    "lookup": lambda db: [db["breeds"].lookup({"name": name}) for name in ("pug", "mutt", "pug")],
    "extract": lambda db: list(db["dogs"].extract("breed").rows),
    "convert": lambda db: list(db["dogs"].convert("name", lambda name: name.upper()).rows),
    "convert to many": lambda db: list(db["dogs"].convert("name", lambda name: {"n": len(name)}, multi=True).rows),
    "create_index": lambda db: db["dogs"].create_index(["name"], unique=True, analyze=True).indexes,
    "views": lambda db: list(db.create_view("v", "SELECT 1").create_view("v", "SELECT 2", replace=True)["v"].rows),
    "tables": lambda db: (db["dogs"].duplicate("copy").count, db.rename_table("copy", "pets"), db["toys"].drop()),
    "executescript": lambda db: db.executescript("CREATE TABLE a (n); INSERT INTO a VALUES (1); -- done") and None,
    "executemany": lambda db: db.conn.executemany("INSERT INTO dogs (id) VALUES (?)", ([n] for n in (7, 8))).rowcount,
    "query": lambda db: next(db.query("UPDATE dogs SET name = :name RETURNING id, id", {"name": "X"})),
    "enable_counts": lambda db: (
        db.enable_counts(),
        db["dogs"].insert({}).count,
        db.reset_counts(),
        db.cached_counts(),
    ),
    "fts4": search("FTS4"),
    "fts5": search("FTS5"),
    "disable_fts": lambda db: db["dogs"].enable_fts(["name"]).disable_fts().delete(2).detect_fts(),
    "commit": commit_between,
    "blocks": blocks,
    "migrations": migrate,
    "introspection": lambda db: (db["dogs"].delete(2).analyze_column("name"), db.table_names(), db.schema, db.triggers),
}


@pytest.mark.parametrize("use", USES.values(), ids=list(USES))
async def test_the_table_api_works_as_usual_but_inside_the_turn(sim, tmp_path, use):
    with sqlite_utils.Database(tmp_path / "plain.db", execute_plugins=False) as plain:
        plain.executescript("PRAGMA synchronous=OFF; PRAGMA foreign_keys=ON")
        fill(plain)
        expected = use(plain)
        plain.commit()

    async with open_shell(sim) as shell:
        await shell(lambda storage: fill(storage.db))
        before = committed(shell.path)

        await shell.then_abort(lambda storage: use(storage.db))
        assert committed(shell.path) == before

        await shell(lambda storage: None)
        with sim.failing_disk(full=True), pytest.raises(ObjectResetError):
            await shell(lambda storage: use(storage.db))
        assert committed(shell.path) == before

        assert await shell(lambda storage: use(storage.db)) == expected
        sim.power_loss()
        assert users_part(shell.path) == users_part(tmp_path / "plain.db")


def users_part(path):
    return {name: table for name, table in committed(path).items() if not name.startswith(("_ah_", "sqlite_"))}


@pytest.mark.parametrize(
    "use",
    [
        lambda db: db.begin(),
        lambda db: db.rollback(),
        lambda db: db.conn.rollback(),
        lambda db: db.executescript("SELECT 1; COMMIT; DELETE FROM toys"),
        lambda db: db.vacuum(),
        lambda db: db.query("DELETE FROM toys"),
        lambda db: db["_ah_kv"].insert({"key": "k", "value": "1"}),
        lambda db: db.rename_table("toys", "_ah_toys"),
    ],
)
@inside
async def test_what_would_end_the_turn_or_touch_our_tables_is_refused(storage, use):
    fill(storage.db)
    with pytest.raises(SqlError):
        use(storage.db)
    await storage.sync()
    assert storage.db["toys"].count == 1


@inside
def test_a_table_that_others_cascade_from_is_transformed_with_foreign_keys_off(storage):
    db = storage.db
    db.executescript("""
        CREATE TABLE parent (id INTEGER PRIMARY KEY, old); INSERT INTO parent VALUES (1, 0);
        CREATE TABLE child (id REFERENCES parent ON DELETE CASCADE); INSERT INTO child VALUES (1)
    """)
    db.execute("PRAGMA foreign_keys=OFF")
    db["parent"].transform(drop={"old"})
    db.execute("PRAGMA foreign_keys=ON")
    assert db["child"].count == 1
    db["parent"].delete(1)
    assert db["child"].count == 0


@inside
def test_closing_the_database_leaves_the_object_usable(storage):
    with storage.db as db:
        fill(db)
    assert list(storage.db["dogs"].rows) == DOGS


@inside
def test_an_error_inside_the_connections_block_undoes_only_that(storage):
    fill(storage.db)
    with pytest.raises(KeyError), storage.db.conn:
        storage.db.execute("DELETE FROM toys")
        raise KeyError
    assert storage.db["toys"].count == 1


@inside
async def test_an_await_inside_the_connections_block_undoes_it(storage):
    with pytest.raises(TransactionError), storage.db.conn:
        fill(storage.db)
        await storage.sync()
    assert storage.db.table_names() == []


@inside
def test_sqlites_own_errors_come_through_for_callers_to_catch(storage):
    fill(storage.db)
    with pytest.raises(sqlite3.IntegrityError):
        storage.db["dogs"].insert(DOGS[0])
    with pytest.raises(sqlite_utils.db.NotFoundError):
        storage.db["dogs"].get(9)


async def test_a_conversion_may_read_the_objects_keys(sim):
    def convert(storage):
        dogs = storage.db["dogs"].convert("name", lambda name: storage.kv.get(name, name))
        return [dog["name"] for dog in dogs.rows]

    async with open_shell(sim) as shell:
        await shell(lambda storage: fill(storage.db) or storage.kv.put("Rex", "King"))
        await shell.host.evict(shell.stub)
        assert await shell(convert) == ["Cleo", "King"]
