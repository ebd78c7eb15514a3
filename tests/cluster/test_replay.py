"""Whatever an object does to its database, another node rebuilds the same one from its log."""

import contextlib
import hashlib
import random

import pytest

from actorhost.store.log import backing, images
from tests.host.stage import Actor, Stage


def fill(actor, dice):
    table = f"t{dice.randrange(3)}"
    actor.storage.sql.exec(f"CREATE TABLE IF NOT EXISTS {table} (n INTEGER PRIMARY KEY, data)")
    for _ in range(dice.choice([1, 1, 20])):
        data = dice.randbytes(dice.choice([10, 10, 3000, 90_000]))
        actor.storage.sql.exec(f"INSERT OR REPLACE INTO {table} VALUES (?, ?)", dice.randrange(30), data)


def drop(actor, dice):
    actor.storage.sql.exec(f"DROP TABLE IF EXISTS t{dice.randrange(3)}")


def undo(actor, dice):
    with contextlib.suppress(KeyError), actor.storage.transaction():
        fill(actor, dice)
        raise KeyError


def fill_and_drop(actor, dice):
    fill(actor, dice)
    drop(actor, dice)


def put(actor, dice):
    actor.kv.put(str(dice.randrange(5)), dice.randbytes(dice.choice([1, 5000])))


def wipe(actor, dice):
    actor.storage.delete_all()


def contents(actor):
    sql, digest = actor.storage.sql, hashlib.sha256(repr(list(actor.kv.list())).encode())
    for table in sorted(actor.storage.db.table_names()):
        digest.update(repr((table, list(sql.exec(f"SELECT * FROM {table}")))).encode())
    return digest.hexdigest()


@pytest.mark.parametrize("seed", range(3))
async def test_what_is_rebuilt_is_what_was_written(sim, monkeypatch, seed):
    monkeypatch.setattr(backing, "SNAPSHOT_COMMITS", 7)
    monkeypatch.setattr(images, "WAL_BYTES", 200_000)
    dice, stage = random.Random(seed), Stage()
    async with sim.open_cluster([Actor], nodes=1, env=stage) as host:
        actor = host.get(Actor, "a")
        for _ in range(6):
            for change in dice.choices([fill, drop, undo, fill_and_drop, put, wipe], [8, 3, 2, 2, 6, 1], k=12):
                await stage.run(actor, lambda actor, change=change: change(actor, dice))
                if dice.random() < 0.15:
                    await host.evict(actor)
            written = await stage.run(actor, contents)
            sim.crash()
            assert await stage.run(actor, contents) == written
    assert sim._machine.invariants.violations() == []
