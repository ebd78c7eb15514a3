from datetime import timedelta

import pytest

from actorhost import DurableObject, TransactionError
from tests.storage.shell import column, committed, inside, open_shell

ACTIONS = ["NO ACTION", "RESTRICT", "CASCADE", "SET NULL", "SET DEFAULT", "NO ACTION DEFERRABLE INITIALLY DEFERRED"]
KEYS = {
    "child first": """
        CREATE TABLE child (a NOT NULL REFERENCES a ON DELETE {0}, b NOT NULL REFERENCES b ON DELETE {0});
        CREATE TABLE a (id INTEGER PRIMARY KEY); CREATE TABLE b (id TEXT PRIMARY KEY) WITHOUT ROWID;
        INSERT INTO a VALUES (1); INSERT INTO b VALUES ('x'); INSERT INTO child VALUES (1, 'x')
    """,
    "cycle": """
        CREATE TABLE a (id INTEGER PRIMARY KEY, b NOT NULL REFERENCES b ON DELETE {0}, c REFERENCES c ON DELETE {0});
        CREATE TABLE b (id INTEGER PRIMARY KEY, a NOT NULL REFERENCES a ON DELETE {0}, c REFERENCES c ON DELETE {0});
        CREATE TABLE c (id INTEGER PRIMARY KEY);
        PRAGMA defer_foreign_keys=ON;
        INSERT INTO a VALUES (1, 1, 1); INSERT INTO b VALUES (1, 1, 1); INSERT INTO c VALUES (1)
    """,
    "ring": """
        CREATE TABLE a (id INTEGER PRIMARY KEY, b NOT NULL REFERENCES B ON DELETE {0});
        CREATE TABLE b (id INTEGER PRIMARY KEY, c NOT NULL REFERENCES C ON DELETE {0});
        CREATE TABLE c (id INTEGER PRIMARY KEY, a NOT NULL REFERENCES A ON DELETE {0});
        PRAGMA defer_foreign_keys=ON;
        INSERT INTO a VALUES (1, 1); INSERT INTO b VALUES (1, 1); INSERT INTO c VALUES (1, 1)
    """,
    "long chain": """
        CREATE TABLE post (id INTEGER PRIMARY KEY, answers REFERENCES post ON DELETE {0});
        WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < 1100)
        INSERT INTO post SELECT n, nullif(n - 1, 0) FROM c
    """,
}
SCHEMAS = {
    **{f"{name}, {action}": script.format(action) for name, script in KEYS.items() for action in ACTIONS},
    "views": 'CREATE TABLE "a""b" (n); CREATE VIEW v AS SELECT * FROM "a""b"; CREATE VIEW broken AS SELECT * FROM gone',
    "triggers": """
        CREATE TABLE a (id INTEGER PRIMARY KEY); CREATE TABLE b (a REFERENCES a ON DELETE CASCADE);
        INSERT INTO a VALUES (1); INSERT INTO b VALUES (1);
        CREATE TRIGGER keep BEFORE DELETE ON b BEGIN SELECT RAISE(ROLLBACK, 'no'); END
    """,
    "virtual": """
        CREATE VIRTUAL TABLE five USING fts5(body); CREATE VIRTUAL TABLE words USING fts5vocab(five, row);
        CREATE VIRTUAL TABLE four USING fts4(body); CREATE VIRTUAL TABLE boxes USING rtree(id, a, b);
        INSERT INTO five VALUES ('hello'); INSERT INTO four VALUES ('hello')
    """,
    "counters": "CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT); INSERT INTO t VALUES (9); ANALYZE t",
    "temporary": "CREATE TABLE t (n); CREATE TEMP TABLE t (n); CREATE TEMP VIEW v AS SELECT 1",
}


def names(storage):
    both = "SELECT name FROM sqlite_master UNION SELECT name FROM sqlite_temp_master"
    return [name for name in column(storage, both) if not name.startswith(("_ah_", "sqlite_"))]


@pytest.mark.parametrize("script", SCHEMAS.values(), ids=list(SCHEMAS))
async def test_any_schema_is_removed(sim, script):
    def fill(storage):
        storage.kv.put("k", 1)
        storage.sql.exec(script)

    def wipe(storage):
        storage.delete_all()
        return names(storage), storage.kv.get("k")

    async with open_shell(sim) as shell:
        assert await shell(lambda storage: fill(storage) or wipe(storage)) == ([], None)
        await shell(fill)
        await shell.host.evict(shell.stub)
        assert await shell(wipe) == ([], None)
        assert [name for name, (_, rows) in committed(shell.path).items() if rows] == ["_ah_facts"]


@inside
async def test_a_deferred_violation_goes_with_its_table(storage):
    storage.sql.exec(KEYS["child first"].format(ACTIONS[-1]) + "; INSERT INTO child VALUES (7, 7)")
    storage.delete_all()
    await storage.sync()
    assert names(storage) == []


@inside
def test_the_object_carries_on_with_its_foreign_keys_in_force(storage):
    script = KEYS["child first"].format("CASCADE")
    storage.sql.exec(script)
    storage.delete_all()
    storage.sql.exec(script)
    assert column(storage, "SELECT a FROM child") == [1]
    assert column(storage, "DELETE FROM a; SELECT a FROM child") == []


@inside
def test_a_half_read_query_does_not_stand_in_the_way(storage):
    storage.sql.exec(KEYS["long chain"].format("CASCADE"))
    cursor = storage.sql.exec("SELECT id FROM post")
    storage.delete_all()
    assert (names(storage), len(list(cursor))) == ([], 1100)


@inside
def test_it_is_refused_inside_a_transaction(storage):
    storage.kv.put("k", 1)
    with pytest.raises(TransactionError, match="delete_all"), storage.transaction():
        storage.delete_all()
    assert storage.kv.get("k") == 1


async def test_it_is_undone_with_its_turn(sim):
    async with open_shell(sim) as shell:
        await shell(lambda storage: storage.kv.put("k", storage.sql.exec(SCHEMAS["virtual"]).rows_written))
        before = committed(shell.path)
        await shell.then_abort(lambda storage: storage.delete_all())
        assert committed(shell.path) == before


class Sleeper(DurableObject):
    async def arm(self):
        self.ctx.storage.set_alarm(timedelta(hours=1))

    async def wipe(self):
        self.ctx.storage.delete_all()

    async def describe(self):
        return self.ctx.id.name, self.ctx.storage.get_alarm()

    async def alarm(self, info):
        self.env.append(info)


async def test_the_alarm_goes_and_the_name_stays(sim):
    rung = []
    async with sim.open_host([Sleeper], env=rung) as host:
        sleeper = host.get(Sleeper, "rip")
        await sleeper.arm()
        await sleeper.wipe()
        sim.power_loss()
        await sim.advance("2h")
        by_id = host.namespace(Sleeper).id_from_string(host.id_of(sleeper).hex)
        assert (await host.get(Sleeper, by_id).describe(), rung) == (("rip", None), [])
