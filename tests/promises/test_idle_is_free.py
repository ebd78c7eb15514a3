import gc
import math
import os
import weakref

import trio

from tests.promises.mechanisms import closing, hibernation, rests_on
from tests.promises.probe import Probe, Script


def open_among(paths):
    """Those of `paths` on which this process has a descriptor."""
    held = set()
    for descriptor in map(int, os.listdir("/dev/fd")):
        try:
            held.add(os.fstat(descriptor).st_ino)
        except OSError:
            continue
    return [path for path in paths if path.stat().st_ino in held]


@rests_on(hibernation, closing)
async def test_an_object_whose_work_is_done_holds_nothing_and_writes_nothing(sim):
    instances = weakref.WeakSet()

    async def begin(self):
        instances.add(self)
        self.scheduler.set("1 minute", "callback")
        self.tasks.run("task")

    async def callback(self):
        instances.add(self)

    async def task(self, step):
        instances.add(self)
        await step.sleep("nap", "1 hour")

    def contents():
        return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in sim.directory.rglob("*")}

    async with sim.open_host([Probe], env=Script(call=begin, callback=callback, task=task)) as host:
        stub = host.get(Probe, "a")
        await stub.call()
        await stub.call()  # The first has written a whole file, and has needed no descriptor on it.
        await sim.advance("2 hours")
        assert not open_among(sim.directory.glob("objects/*/*"))
        gc.collect()
        assert not instances
        assert trio.lowlevel.current_statistics().seconds_to_next_deadline == math.inf

        before = contents(), sim.trace, host.stats().commits
        await sim.advance("30 days")
        assert (contents(), sim.trace, host.stats().commits) == before
