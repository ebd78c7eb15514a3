"""A class gains a Lifecycle while some of its objects still have a plain alarm."""

from datetime import timedelta

from tests.lifecycle.rig import Bare, Thing, working


class Before(Bare, namespace="thing"):
    async def alarm(self, info):
        self.env.note("alarm")


class After(Thing, Before, namespace="thing"):
    pass


async def with_an_alarm(sim):
    async with working(sim).open(Before) as rig:
        await rig.do(lambda thing: thing.ctx.storage.set_alarm(timedelta(seconds=60)))
    return rig


async def test_the_alarm_still_fires_once_among_the_jobs(sim):
    rig = await with_an_alarm(sim)
    async with rig.open(After):
        await rig.do(lambda thing: [thing.worker.jobs.push("job", timedelta(seconds=s)) for s in (30, 90)])
        await sim.advance(45)
        assert await rig.do(lambda thing: thing.ctx.storage.get_alarm()) == rig.began + timedelta(seconds=60)
        await sim.settle()
        assert await rig.do(lambda thing: thing.ctx.storage.get_alarm()) is None
    assert rig.log == [(30, "job"), (60, "alarm"), (90, "job")]


async def test_the_alarm_is_held_while_its_handler_is_gone(sim):
    rig = await with_an_alarm(sim)
    async with rig.open(Thing):
        await rig.do(lambda thing: thing.worker.jobs.push("job", timedelta(seconds=90)))
        await sim.advance(100)
    assert len(rig.emitted("alarm:held")) == 1
    async with rig.open(After):
        await sim.settle()
    assert rig.log == [(90, "job"), (100, "alarm")]
