"""The power fails at the very moment that something leaves the object. What it wrote before must be there."""

import contextlib
import os
import sqlite3
from datetime import timedelta

import pytest
import trio

from actorhost import DurableObject, ObjectResetError, open_host
from actorhost.store.files.disk import Disk
from objects.counter import Counter
from tests.promises.mechanisms import output_gate, recovery_sync, rests_on, sync
from tests.promises.probe import Plain, Probe, Script


class Witness(DurableObject):
    async def wake(self):
        pass

    async def hear(self):
        await self.env.callback(self)


async def by_reply(stub):
    await stub.call()


async def by_stream(stub):
    await anext(stub.stream())


@pytest.mark.parametrize("receive", [by_reply, by_stream])
@pytest.mark.parametrize("raises", [False, True])
@rests_on(output_gate, sync, seeds=3)
async def test_a_reply_or_an_exception_follows_the_writes_before_it(sim, receive, raises):
    async def write(self):
        self.ctx.storage.kv.put("paid", True)
        if raises:
            raise KeyError

    async with sim.open_host([Plain], env=Script(call=write)) as host:
        stub = host.get(Plain, "a")
        with pytest.raises(KeyError) if raises else contextlib.nullcontext():
            await receive(stub)
        sim.power_loss()
        assert await stub.get("paid") is True


@rests_on(output_gate, sync, seeds=3)
async def test_a_reply_that_only_reads_waits_for_what_it_saw(sim):
    async def write_and_linger(self):
        self.ctx.storage.kv.put("paid", True)
        await trio.sleep(1)

    async with sim.open_host([Plain], env=Script(call=write_and_linger)) as host:
        stub = host.get(Plain, "a")
        await stub.get("paid")
        stub.call().close()
        while not await stub.get("paid"):
            pass
        sim.power_loss()
        assert await stub.get("paid") is True


@pytest.mark.parametrize("earlier", [0, 1], ids=["a new file", "a WAL"])
@rests_on(recovery_sync, on_postgres=False)
async def test_what_is_read_after_a_crash_survives_a_later_power_loss(sim, earlier):
    async with sim.open_host([Counter]) as host:
        counter = host.get(Counter, "a")
        for _ in range(earlier):
            await counter.add()
        sim.kill_at("commit:after", fault="crash")
        with pytest.raises(ObjectResetError):
            await counter.add()
        assert await counter.read() == earlier + 1
        sim.power_loss()
        assert await counter.read() == earlier + 1


async def call_another(self):
    self.ctx.storage.kv.put("paid", True)
    await self.ctx.get(Witness, "w").hear()


async def schedule(self):
    self.ctx.storage.kv.put("paid", True)
    self.scheduler.set(0, "callback")


async def set_alarm(self):
    self.ctx.storage.kv.put("paid", True)
    self.ctx.storage.set_alarm(timedelta())


async def start_run(self):
    self.tasks.run("task")


async def write_then_step(self, step):
    if step.attempt == 1:
        self.ctx.storage.kv.put("paid", True)
    await step.do("effect", self.env.callback, self)


@pytest.mark.parametrize(
    ("cls", "cause"), [(Plain, call_another), (Plain, set_alarm), (Probe, schedule), (Probe, start_run)]
)
@rests_on(output_gate, sync, seeds=20)
async def test_a_call_a_job_or_a_step_follows_the_writes_before_it(sim, cls, cause):
    effects = []

    async def effect(self):
        effects.append(self)
        if len(effects) == 1:
            sim.power_loss()

    script = Script(call=cause, callback=effect, alarm=effect, task=write_then_step)
    async with sim.open_host([cls, Witness], env=script) as host:
        stub = host.get(cls, "a")
        await host.get(Witness, "w").wake()
        with contextlib.suppress(ObjectResetError):
            await stub.call()
        await sim.settle()
        assert effects
        assert await stub.get("paid") is True


@rests_on(output_gate, sync)
async def test_nothing_is_acknowledged_while_the_disk_fails(sim):
    async with sim.open_host([Counter]) as host:
        counter = host.get(Counter, "a")
        await counter.add()
        await sim.advance(1)
        with sim.failing_disk(), pytest.raises(ObjectResetError):
            await counter.add()


@pytest.mark.parametrize("flushes", [True, False])
@pytest.mark.skipif(not hasattr(os, "fdatasync"), reason="this system syncs through fcntl")
async def test_a_real_host_syncs_the_wal_after_each_commit_and_before_its_reply(tmp_path, monkeypatch, flushes):
    synced = []
    fdatasync = os.fdatasync

    def watch(descriptor):
        fdatasync(descriptor)
        if os.path.samestat(os.fstat(descriptor), os.stat(f"{path}-wal")):
            with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as reader:
                synced.append(int(reader.execute("SELECT value FROM _ah_kv").fetchone()[0]))

    async with open_host(tmp_path, [Counter]) as host:
        counter = host.get(Counter, "a")
        path = host.path(counter)
        await counter.add()
        monkeypatch.setattr(os, "fdatasync", watch)
        if not flushes:
            monkeypatch.setattr(Disk, "flush", lambda self, descriptor: None)
        was_synced = [await counter.add() in synced for _ in range(150)]
        monkeypatch.undo()
    assert was_synced == [flushes] * 150
