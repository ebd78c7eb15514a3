import contextlib

import pytest
import trio

from actorhost import ObjectResetError, TransactionError, UsageError, current_object
from actorhost.testing import simulate
from tests.storage.shell import column, inside, open_shell


def write(storage, value):
    storage.kv.put("k", value)
    storage.sql.exec("CREATE TABLE IF NOT EXISTS t (v); DELETE FROM t; INSERT INTO t VALUES (?)", value)


def read(storage):
    value = storage.kv.get("k")
    assert column(storage, "SELECT v FROM t") == [value]
    return value


async def test_an_exception_rolls_nothing_back(sim):
    def fail(storage):
        write(storage, "kept")
        raise KeyError

    async with open_shell(sim) as shell:
        with pytest.raises(KeyError):
            await shell(fail)
        sim.power_loss()
        assert await shell(read) == "kept"


@pytest.mark.parametrize(
    ("point", "left"), [("commit:before", "old"), ("commit:after", "old"), ("commit:synced", "new")]
)
async def test_the_writes_of_a_turn_survive_a_power_loss_together_or_not_at_all(sim, point, left):
    async with open_shell(sim) as shell:
        await shell(lambda storage: write(storage, "old"))
        sim.kill_at(point, target=shell.stub, fault="power_loss")
        with pytest.raises(ObjectResetError):
            await shell(lambda storage: write(storage, "new"))
        assert await shell(read) == left


@inside
def test_a_block_that_raises_undoes_only_its_own_writes(storage):
    write(storage, "before")
    with pytest.raises(KeyError), storage.transaction():
        write(storage, "outer")
        with pytest.raises(OSError), storage.transaction():
            write(storage, "inner")
            storage.kv.delete("k")
            raise OSError
        assert read(storage) == "outer"
        with storage.transaction():
            write(storage, "finished")
        assert read(storage) == "finished"
        raise KeyError
    assert read(storage) == "before"


async def test_a_finished_block_is_still_part_of_its_turn(sim):
    def finish(storage):
        with storage.transaction():
            write(storage, "new")

    async with open_shell(sim) as shell:
        await shell(lambda storage: write(storage, "old"))
        await shell.then_abort(finish)
        assert await shell(read) == "old"


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("goes_on_writing", [False, True])
@pytest.mark.parametrize("wait", [lambda storage: trio.lowlevel.checkpoint(), lambda storage: storage.sync()])
def test_an_await_inside_a_block_is_an_error_that_undoes_it(seed, goes_on_writing, wait):
    async def misuse(storage):
        write(storage, "before")
        with pytest.raises(TransactionError, match="Await before the block or after it"), storage.transaction():
            write(storage, "outer")
            with contextlib.suppress(TransactionError), storage.transaction():
                write(storage, "inner")
                await wait(storage)
            if goes_on_writing:
                write(storage, "late")
        with storage.transaction():
            storage.kv.put("after", read(storage))

    async def scenario(sim):
        async with open_shell(sim) as shell:
            await shell(misuse)
            sim.power_loss()
            assert await shell(lambda storage: (read(storage), storage.kv.get("after"))) == ("before", "before")

    simulate(scenario, seed=seed)


async def test_a_block_that_awaits_neither_shows_its_writes_to_another_call_nor_undoes_its(sim):
    entered, written = trio.Event(), trio.Event()

    async def misuse(storage):
        with pytest.raises(TransactionError), storage.transaction():
            storage.kv.put("dirty", True)
            entered.set()
            await written.wait()

    async with open_shell(sim) as shell:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(shell, misuse)
            await entered.wait()
            await shell(lambda storage: write(storage, storage.kv.get("dirty", "clean")))
            written.set()
        assert await shell(read) == "clean"


@inside
async def test_a_thread_is_refused_and_told_the_way_back(storage):
    write(storage, "before")
    db = storage.db
    for use in (
        lambda: storage.kv.get("k"),
        lambda: storage.kv.put("k", 1),
        lambda: storage.kv.delete("k"),
        lambda: storage.kv.list(),
        lambda: storage.sql.exec("SELECT 1"),
        lambda: storage.sql.exec("DELETE FROM t"),
        lambda: db["t"].insert({"v": 1}),
        lambda: storage.transaction().__enter__(),
        lambda: storage.database_size,
        storage.get_alarm,
        storage.delete_all,
    ):
        with pytest.raises(UsageError, match=r"trio\.from_thread\.run_sync"):
            await trio.to_thread.run_sync(use)
    assert read(storage) == "before"
    await trio.to_thread.run_sync(trio.from_thread.run_sync, write, storage, "by the loop")
    assert read(storage) == "by the loop"


async def test_the_storage_of_a_dead_instance_refuses_everything(sim):
    kept = []
    async with open_shell(sim) as shell:
        await shell(lambda storage: kept.extend([write(storage, "old"), storage, storage.db["t"]]))
        await shell.host.kill(shell.stub)
        _, storage, table = kept
        for use in (lambda: storage.kv.get("k"), lambda: write(storage, "new"), table.drop, storage.delete_all):
            with pytest.raises(ObjectResetError):
                use()
        assert await shell(read) == "old"


async def test_an_abort_inside_a_block_resets_the_object(sim):
    def abort(storage):
        with storage.transaction():
            write(storage, "new")
            current_object().ctx.abort()

    async with open_shell(sim) as shell:
        await shell(lambda storage: write(storage, "old"))
        with pytest.raises(ObjectResetError):
            await shell(abort)
        assert await shell(read) == "old"
