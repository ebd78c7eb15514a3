"""The real `open_host` under pytest-trio's own virtual time."""

from datetime import timedelta

import trio

from actorhost import Agent, open_host, task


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
