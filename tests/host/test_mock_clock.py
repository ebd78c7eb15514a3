"""The real `open_host` under pytest-trio's own virtual time."""

import time
from datetime import timedelta

import pytest
import trio
import trio.testing

from actorhost import Agent, open_host, task
from tests.host.stage import Actor, Stage


class Sleeper(Agent):
    async def on_start(self):
        self.ctx.storage.kv.put("started", True)
        await self.ctx.storage.sync()

    async def begin(self):
        self.tasks.run("nap")

    @task("nap")
    async def nap(self, _, step):
        await step.sleep("nap", timedelta(days=14))
        self.env.append(trio.current_time())


async def test_no_timeout_fires_during_disk_work_and_sleeps_follow_the_clock(tmp_path, autojump_clock):
    woken = []
    async with open_host(tmp_path, [Sleeper], env=woken) as host:
        with trio.fail_after(1):
            async with trio.open_nursery() as nursery:
                for name in "abc":
                    nursery.start_soon(host.get(Sleeper, name).begin)
        await trio.sleep(15 * 86_400)
    assert [round(seconds / 3_600) for seconds in woken] == [14 * 24] * 3


class Monotonic(trio.abc.Clock):
    def start_clock(self):
        pass

    def current_time(self):
        return time.monotonic() + 1000

    def deadline_to_sleep_time(self, deadline):
        return deadline - self.current_time()


@pytest.mark.parametrize("make_clock", [Monotonic, lambda: trio.testing.MockClock(rate=1)])
def test_a_clock_that_skips_no_time_leaves_the_date_alone(tmp_path, monkeypatch, make_clock):
    async def main():
        async with open_host(tmp_path, [Actor], env=(stage := Stage())) as host:
            for name in ("time", "monotonic", "perf_counter"):  # An hour goes by.
                monkeypatch.setattr(time, name, lambda real=getattr(time, name): real() + 3600)  # noqa: B008
            clock._real_clock = time.perf_counter
            return await stage.run(host.get(Actor, "a"), lambda actor: actor.ctx.now().timestamp() - time.time())

    clock = make_clock()
    assert abs(trio.run(main, clock=clock)) < 60
