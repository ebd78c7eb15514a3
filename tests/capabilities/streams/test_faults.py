import contextlib

import pytest
import trio

from actorhost import Agent, FencedError, ObjectResetError, Retry, StorageFaultError, task
from tests.capabilities.streams.rig import values
from tests.host.stage import outcome

ROWS = 6


class Export(Agent):
    @task("export")
    async def export(self, _, step):
        await step.do("rows", self._write_rows)

    async def _write_rows(self):
        writer = self.streams.open("s")
        for row in range(writer.cursor, ROWS):
            writer.append((row, self.env.random.random()))  # A row that is written again differs from the first.
            await trio.sleep(row % 2)
        writer.close()

    @task("deaf")
    async def deaf(self, _, step):
        await step.do("write", self._write_late, timeout=5, retries=Retry(limit=1))

    async def _write_late(self):
        writer = self.streams.open("s")
        writer.append("in time")
        with trio.CancelScope(shield=True):
            await trio.sleep(10)
        for write in (lambda: writer.append("late"), writer.close, writer.error, lambda: self.streams.open("new")):
            try:
                write()
            except Exception as error:
                self.env.append(type(error))

    async def begin(self, definition):
        if self.streams.status("s") is None:
            self.streams.open("s")
            self.tasks.run(definition, run_id="r")

    async def cancel(self):
        self.tasks.cancel("r")

    async def statuses(self):
        return [(status.state, status.cursor) for status in self.streams.list()]

    async def follow(self, start=0):
        async for chunk in self.streams.read("s", start):
            yield chunk


@pytest.mark.parametrize("fault", ["kill", "crash", "power_loss", "torn_power_loss"])
@pytest.mark.parametrize("point", ["commit:before", "commit:after", "commit:synced"])
@pytest.mark.parametrize("occurrence", [3, 4, 5])
async def test_a_reader_that_resumes_after_its_last_seq_gets_each_chunk_once(sim, fault, point, occurrence):
    sim.kill_at(point, occurrence=occurrence, fault=fault)
    async with sim.open_host([Export], env=sim) as host:
        export, seen = host.get(Export, "e"), []

        async def read_on():
            async for chunk in export.follow(seen[-1].seq + 1 if seen else 0):
                seen.append(chunk)

        await sim.retry(export.begin, "export")
        await sim.retry(read_on)
        await sim.settle()
        assert [(chunk.seq, chunk.chunk[0]) for chunk in seen] == [(row, row) for row in range(ROWS)]
        assert seen == [chunk async for chunk in export.follow()]


async def test_a_chunk_that_cannot_be_synced_never_reaches_a_reader(sim, stage, feed, nursery):
    async def listen():
        stage.log.append(await outcome(anext(chunks)))

    await feed.write("a")
    chunks = feed.follow()
    await anext(chunks)
    nursery.start_soon(listen)
    await sim.advance(1)
    with sim.failing_disk(), contextlib.suppress(StorageFaultError):
        await feed.write("b")
    await sim.advance(1)
    assert [type(error) for error in stage.log] == [StorageFaultError]


@pytest.mark.parametrize(
    ("how", "error"), [("timeout", FencedError), ("cancel", FencedError), ("kill", ObjectResetError)]
)
async def test_the_writer_of_a_dead_attempt_can_neither_append_nor_end_the_stream(sim, how, error):
    async with sim.open_host([Export], env=(errors := [])) as host:
        export = host.get(Export, "e")
        await export.begin("deaf")
        await sim.advance(1)
        if how == "kill":
            await host.kill(export)
        if how != "timeout":
            await export.cancel()
        await sim.advance(20)
        [(state, cursor)] = await export.statuses()
        assert (errors[:4], state) == ([error] * 4, "streaming")
        assert [chunk.chunk for chunk in await first(export.follow(), cursor)] == ["in time"] * cursor


async def first(chunks, count):
    return [await anext(chunks) for _ in range(count)]


async def test_a_stream_outlives_its_host(sim, stage):
    async with sim.open_host([Export], env=sim) as host:
        await host.get(Export, "e").begin("export")
        await sim.advance(1.5)
    async with sim.open_host([Export], env=sim) as host:
        assert [row for row, _ in await values(host.get(Export, "e").follow())] == [*range(ROWS)]
