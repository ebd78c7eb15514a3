import contextlib
from datetime import timedelta

import pytest

from actorhost import ObjectResetError
from tests.promises.mechanisms import index_first, rests_on, takeover, wake_index, wake_timer
from tests.promises.probe import Plain, Probe, Script

HOUR = timedelta(hours=1)


async def set_alarm(self):
    self.ctx.storage.kv.put("set", True)
    self.ctx.storage.set_alarm(HOUR)


async def set_schedule(self):
    self.ctx.storage.kv.put("set", True)
    self.scheduler.set(HOUR, "callback")


both_kinds = pytest.mark.parametrize(("cls", "set_wake"), [(Plain, set_alarm), (Probe, set_schedule)])


@contextlib.asynccontextmanager
async def expecting_a_wake(sim, cls, set_wake):
    """After the block nobody calls. The wake that it committed must come on time."""
    fired = []

    async def fire(self):
        fired.append(self.ctx.now())

    due = sim.now() + HOUR
    async with sim.open_host([cls], env=Script(call=set_wake, alarm=fire, callback=fire)) as host:
        stub = host.get(cls, "a")
        yield stub
        await sim.advance("1 day")
        assert set(fired) == {due}
        assert await stub.get("set")


@both_kinds
@rests_on(wake_timer)
async def test_a_hibernated_object_is_woken(sim, cls, set_wake):
    async with expecting_a_wake(sim, cls, set_wake) as stub:
        await stub.call()


@both_kinds
@rests_on(wake_index, takeover, wake_timer)
async def test_a_wake_survives_a_power_loss(sim, cls, set_wake):
    async with expecting_a_wake(sim, cls, set_wake) as stub:
        await stub.call()
        sim.power_loss()


@both_kinds
@rests_on(index_first, on_postgres=False)
async def test_a_wake_that_survives_without_being_acknowledged_still_comes(sim, cls, set_wake):
    sim.kill_at("commit:after", fault="torn_power_loss")
    async with expecting_a_wake(sim, cls, set_wake) as stub:
        with pytest.raises(ObjectResetError):
            await stub.call()


@both_kinds
@rests_on(takeover)
async def test_a_wake_comes_again_if_the_host_dies_in_its_handler(sim, cls, set_wake):
    calls = []

    async def crash_once(self):
        calls.append(self.ctx.now())
        if len(calls) == 1:
            sim.power_loss()

    async with sim.open_host([cls], env=Script(call=set_wake, alarm=crash_once, callback=crash_once)) as host:
        await host.get(cls, "a").call()
        due = sim.now() + HOUR
        await sim.advance("1 day")
        takeover_time = timedelta(seconds=0 if host.holds_objects else 5)
    assert [due <= call <= due + takeover_time for call in calls] == [True, True]
