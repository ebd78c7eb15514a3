import sys
from datetime import timedelta

import pytest
import trio

from objects.counter import Counter
from tests.promises.mechanisms import containment, rests_on
from tests.promises.probe import Plain, Probe, Script


async def raise_group(*_):
    async def fail():
        raise ValueError

    async with trio.open_nursery() as nursery:
        nursery.start_soon(fail)


async def run_too_slowly(*_):
    with trio.fail_after(1):
        await trio.sleep(2)


async def exit_the_process(*_):
    await trio.sleep(0)
    sys.exit(1)


@pytest.mark.parametrize("fault", [raise_group, run_too_slowly, exit_the_process])
@pytest.mark.parametrize("where", ["call", "background", "alarm", "callback", "task"])
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@rests_on(containment)
async def test_what_an_object_raises_fails_only_that_call_or_job(sim, fault, where):
    async def begin(self):
        match where:
            case "call":
                await fault()
            case "background":
                self.ctx.wait_until(fault)
            case "alarm":
                self.ctx.storage.set_alarm(timedelta())
            case "callback":
                self.scheduler.set(0, "callback")
            case "task":
                self.tasks.run("task")

    events = []
    script = Script(call=begin, alarm=fault, callback=fault, task=fault)
    async with sim.open_host([Plain, Probe, Counter], env=script, on_event=events.append) as host:
        stub = host.get(Plain if where == "alarm" else Probe, "a")
        try:
            with trio.move_on_after(60):
                await stub.call()
        except Exception as error:
            failures = [error]
        else:
            await sim.advance(1.5)
            failures = [event.error for event in events if event.error]
        assert len(failures) == 1
        assert await stub.get("anything") is None
        assert await host.get(Counter, "bystander").add() == 1
        assert "object:reset" not in [event.type for event in events]
