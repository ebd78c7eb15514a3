"""Each fault that chaos, or the hunt for it, has turned up in the runtime."""

import itertools
from datetime import timedelta

import pytest
import trio

from actorhost import DurableObject, StorageFaultError
from actorhost.host.wakes.dispatcher import Dispatcher
from objects.counter import Counter
from tests.chaos.programs import check


class Poller(DurableObject):
    async def poll(self, seconds):
        with trio.move_on_after(seconds):
            while True:
                await self.ctx.get(Counter, "polled").read()
                await trio.sleep(0.1)


async def test_a_busy_resident_that_keeps_calling_others_does_not_keep_everyone_else_out(sim):
    async with sim.open_host([Poller, Counter], max_resident=1) as host, trio.open_nursery() as nursery:
        nursery.start_soon(host.get(Poller, "a").poll, 10)
        await sim.advance(1)
        with trio.fail_after(1):
            assert await host.get(Counter, "other").add() == 1


def test_an_index_that_is_lost_while_an_object_has_its_entry_out_does_not_set_the_host_spinning(monkeypatch):
    answers, answered = itertools.count(), Dispatcher.wake_handled

    def answer_a_few_times(self, id):
        assert next(answers) < 100, "one object is woken without end"
        answered(self, id)

    monkeypatch.setattr(Dispatcher, "wake_handled", answer_a_few_times)
    actions = [
        ("call", ("p0", "set_alarm"), {"seconds": 60, "lasts": 0}),
        ("lose_index", (), {}),
        ("call", ("p1", "write"), {}),
    ]
    options = {"seed": 0, "hibernate_after": 10, "max_resident": None, "start_takes": None}
    check({**options, "actions": [(action, (0, 1)) for action in actions]})


async def test_a_file_that_cannot_be_looked_at_is_not_taken_for_a_missing_one(sim):
    async with sim.open_host([Counter]) as host:
        counter = host.get(Counter, "a")
        await counter.add()
        await host.evict(counter)
        path = host.path(counter)
        moved = path.rename(path.with_suffix(".moved"))
        path.symlink_to(path)
        with pytest.raises(StorageFaultError):
            await counter.add()
        moved.replace(path)
        assert await sim.retry(counter.add) == 2


class Sleeper(DurableObject):
    async def set_alarm(self, seconds):
        self.ctx.storage.set_alarm(timedelta(seconds=seconds))

    async def alarm(self, info):
        await trio.sleep(0.2)
        self.env.append("rang")


@pytest.mark.parametrize("fault", ["crash", "kill"])
async def test_deaths_in_which_due_work_had_no_part_do_not_put_it_off_further(sim, fault):
    rung = []
    async with sim.open_host([Sleeper], env=rung) as host:
        sleeper = host.get(Sleeper, "a")

        async def die_after(seconds):
            await sim.advance(seconds)
            sim.crash() if fault == "crash" else await host.kill(sleeper)

        await sleeper.set_alarm(0)
        for _ in range(3):
            await die_after(0.1)
        for _ in range(5):
            await sleeper.set_alarm(0)
            await die_after(0.9)
        assert rung
