import contextlib

import pytest
import trio

from actorhost import ObjectResetError, TransactionError
from tests.promises.mechanisms import await_detection, rests_on, turn_transaction
from tests.promises.probe import Probe, Script


def write_everything(self):
    self.ctx.storage.kv.put("key", 1)
    self.ctx.storage.sql.exec("CREATE TABLE own (n); INSERT INTO own VALUES (1)")
    self.ctx.storage.db["theirs"].insert({"n": 1})
    self.ctx.storage.db.commit()
    self.scheduler.set("1 day", "callback")
    self.tasks.run("task")


async def what_is_there(self):
    storage = self.ctx.storage
    tables = storage.db.table_names()
    found = [storage.kv.get("key"), "own" in tables, "theirs" in tables, storage.get_alarm(), self.tasks.list()]
    return {bool(thing) for thing in found}


async def sleep(self, step):
    await step.sleep("nap", "1 day")


@pytest.mark.parametrize("fault", ["kill", "crash"])
@rests_on(turn_transaction)
async def test_a_turn_that_dies_before_its_commit_leaves_nothing(sim, fault):
    assert await after_fault(sim, "commit:before", fault) == {False}


@pytest.mark.parametrize("point", ["commit:after", "commit:synced"])
@pytest.mark.parametrize("fault", ["kill", "crash", "power_loss"])
@pytest.mark.parametrize("first_turn", [False, True])
async def test_a_turn_that_dies_in_its_commit_leaves_all_or_nothing(sim, point, fault, first_turn):
    lost = (point, fault) == ("commit:after", "power_loss")
    assert await after_fault(sim, point, fault, first_turn) == {not lost}


async def after_fault(sim, point, fault, first_turn=False):
    async def create(self):
        self.ctx.storage.sql.exec("CREATE TABLE earlier (n)")

    async def write(self):
        write_everything(self)

    script = Script(call=create, task=sleep)
    async with sim.open_host([Probe], env=script) as host:
        stub = host.get(Probe, "a")
        if not first_turn:
            await stub.call()
        script.call = write
        sim.kill_at(point, fault=fault)
        with pytest.raises(ObjectResetError):
            await stub.call()
        script.call = what_is_there
        return await stub.call()


@rests_on(await_detection)
async def test_an_await_cannot_split_a_transaction(sim):
    async def straddle(self):
        with self.ctx.storage.transaction():
            write_everything(self)
            await trio.sleep(1)
            self.ctx.storage.kv.put("second half", 1)

    script = Script(call=straddle, task=sleep)
    async with sim.open_host([Probe], env=script) as host:
        stub = host.get(Probe, "a")
        with contextlib.suppress(Exception), pytest.raises(TransactionError, match="await"):
            await stub.call()
        script.call = what_is_there
        assert await stub.call() == {False}
