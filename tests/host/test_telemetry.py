import logging
import subprocess
import sys
import time
from datetime import timedelta

import pytest
import trio
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from actorhost import Agent, DurableObject, Retry, blocking, connect, open_host, task
from actorhost.core.world import World
from actorhost.host.activation import stalls

STALL = 0.03


def block():
    time.sleep(STALL * 1.2)


async def block_later():
    await trio.lowlevel.checkpoint()
    block()


class Plain(DurableObject):
    async def write(self):
        self.ctx.storage.kv.put("key", 1)

    async def fail(self):
        raise ValueError("no")

    async def relay(self):
        await self.ctx.get(Plain, "far").write()

    async def count(self):
        yield 1
        yield 2

    async def nap(self):
        await trio.sleep(5)

    async def nap_behind(self):
        self.ctx.wait_until(trio.sleep, 5)

    async def ring(self):
        self.ctx.storage.set_alarm(timedelta(0))

    async def alarm(self, info):
        if not info.retry_count:
            raise ValueError("cracked bell")


class Worker(Agent):
    @task("flaky")
    async def flaky(self, failures, step):
        await step.do("try", self._try, failures, retries=Retry(limit=2, delay="1h"))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(step.sleep, "rest", "1 day")
            nursery.start_soon(step.do, "call", self.ctx.get(Plain, "p").write)

    def _try(self, failures):
        self.ctx.storage.kv.put("tries", tries := self.ctx.storage.kv.get("tries", 0) + 1)
        if tries <= failures:
            raise ConnectionError("down")

    async def begin(self, failures):
        self.tasks.run(self.flaky, failures, run_id="r")

    @task("slow")
    async def slow(self, _, step):
        await step.do("block", block)

    async def in_a_step(self):
        await self.tasks.wait(self.tasks.run(self.slow))

    async def with_no_await(self):
        block()

    async def called_by_an_object(self):
        await self.ctx.get(type(self), "hog").with_no_await()

    async def in_a_child(self):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(block_later)

    async def ping(self):
        pass


CLASSES = [Plain, Worker]


async def test_stats_count_what_was_done_and_say_why_each_object_is_awake(sim):
    async with sim.open_host(CLASSES) as host, trio.open_nursery() as nursery:
        assert (host.stats().calls, host.stats().wakes, host.stats().residents) == (0, 0, [])
        await host.get(Plain, "idle").write()
        await host.get(Plain, "behind").nap_behind()
        for _ in range(2):
            nursery.start_soon(host.get(Plain, "called").nap)
        await sim.advance(1)
        stats = host.stats()
        assert (stats.calls, stats.wakes, stats.sockets) == (4, 3, 0)
        assert {each.id.name: (each.calls, each.why) for each in stats.residents} == {
            "idle": ({}, "idle"),
            "behind": ({}, "running background work"),
            "called": ({"nap": 2}, "in nap() x2"),
        }
        await sim.advance(60)
        assert host.stats().residents == []
        assert host.stats().commits > 0


async def test_every_event_is_logged(sim, caplog):
    caplog.set_level(logging.DEBUG, "actorhost")
    events = []
    async with sim.open_host(CLASSES, on_event=events.append) as host:
        await host.get(Worker, "w").begin(1)
        await sim.settle()
    assert {"object:started", "task:completed"} <= {event.type for event in events}
    assert [record.getMessage().split()[0] for record in caplog.records] == [event.type for event in events]


async def test_a_failure_is_logged_by_default_with_its_traceback(sim, caplog):
    async with sim.open_host(CLASSES) as host:
        await host.get(Plain, "bell").ring()
        await sim.settle()
    assert [record.levelname for record in caplog.records] == ["ERROR"]
    assert "Plain('bell')" in caplog.text and 'raise ValueError("cracked bell")' in caplog.text


class Spans:
    def __init__(self):
        self._exporter = InMemorySpanExporter()
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.start = self.provider.get_tracer("test").start_as_current_span

    def named(self, name):
        return [span for span in self._exporter.get_finished_spans() if span.name == name]

    def parents(self, name):
        names = {span.context.span_id: span.name for span in self._exporter.get_finished_spans()}
        return [span.parent and names[span.parent.span_id] for span in self.named(name)]

    def failed(self, name):
        return [not span.status.is_ok for span in self.named(name)]


@pytest.fixture
def spans(monkeypatch):
    spans = Spans()
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: spans.provider)
    return spans


async def test_a_call_is_a_span_under_its_callers(sim, spans):
    async with sim.open_host(CLASSES) as host:
        near = host.get(Plain, "near")
        with spans.start("request"):
            await near.relay()
            assert [item async for item in near.count()] == [1, 2]
        await near.write()
        with pytest.raises(ValueError):
            await near.fail()
    assert spans.parents("Plain.relay") == spans.parents("Plain.count") == ["request"]
    assert spans.parents("Plain.write") == ["Plain.relay", None]
    assert spans.failed("Plain.relay") + spans.failed("Plain.count") + spans.failed("Plain.fail") == [0, 0, 1]
    assert spans.named("Plain.relay")[0].attributes == {
        "actorhost.namespace": "Plain",
        "actorhost.name": "near",
        "actorhost.id": host.id_of(near).hex,
    }


async def test_a_method_has_its_callers_baggage_and_passes_it_on(tmp_path, autojump_clock, spans):
    class Porter(DurableObject):
        async def read(self):
            return dict(baggage.get_all())

        async def relay(self):
            yield await self.ctx.get(Porter, "far").read()

    async with open_host(tmp_path, [Porter]) as host, connect(tmp_path) as client:
        for porter in (host.get(Porter, "near"), client.get(Porter, "near")):
            token = context.attach(baggage.set_baggage("tenant", "a"))
            assert [await porter.read()] == [each async for each in porter.relay()] == [{"tenant": "a"}]
            context.detach(token)
            assert await porter.read() == {}


def test_a_blocking_call_is_a_span_under_its_threads(tmp_path, spans):
    with blocking.open_host(tmp_path, CLASSES) as host, spans.start("request"):
        host.call(host.get(Plain, "p").write)
    assert spans.parents("Plain.write") == ["request"]


async def test_attempts_and_steps_are_spans_and_a_park_is_no_error(sim, spans):
    with spans.start("startup"):
        async with sim.open_host(CLASSES) as host:
            await host.get(Worker, "w").begin(1)
            await sim.settle()
    assert spans.parents("task flaky") == [None] * 3
    assert spans.failed("task flaky") == [False] * 3
    assert spans.parents("step try") + spans.parents("step call") == ["task flaky"] * 3
    assert spans.parents("Plain.write") == ["step call"]
    assert spans.failed("step try") == [True, False]
    assert spans.named("step try")[0].events[0].attributes["exception.message"] == "down"
    assert [span.attributes["actorhost.attempt"] for span in spans.named("step try")] == [1, 2]
    assert spans.named("task flaky")[0].attributes["actorhost.run_id"] == "r"


async def test_the_attempt_that_fails_a_run_is_an_error(sim, spans):
    async with sim.open_host(CLASSES) as host:
        await host.get(Worker, "w").begin(2)
        await sim.settle()
    assert spans.failed("task flaky") == [False, True]


@pytest.mark.slow
def test_without_a_provider_opentelemetry_is_not_imported(tmp_path):
    program = """if True:
        import sys
        from actorhost import Agent, blocking, task
        class A(Agent):
            @task("t")
            async def t(self, _, step):
                await step.do("s", int)
            async def go(self):
                return (await self.tasks.wait(self.tasks.run(self.t))).state
        with blocking.open_host(sys.argv[1], [A]) as host:
            print(host.call(host.get(A, "a").go), "opentelemetry" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], timeout=30) == b"completed False\n"


@pytest.mark.parametrize("method", ["with_no_await", "in_a_step", "in_a_child", "called_by_an_object"])
async def test_an_object_that_blocks_the_loop_is_named(tmp_path, monkeypatch, caplog, method):
    events = []
    async with open_host(tmp_path, CLASSES, on_event=events.append) as host:
        await host.get(Worker, "hog").ping()
        for _ in range(2 * stalls.LINGER_STEPS):  # The watch is taken off meanwhile.
            await trio.lowlevel.checkpoint()
        monkeypatch.setattr(stalls, "BLOCKED_SECONDS", STALL)
        await getattr(host.get(Worker, "hog"), method)()
    assert "Worker('hog') blocked the event loop" in caplog.text
    assert {event.name for event in events if event.type == "object:blocked"} == {"hog"}


async def test_no_object_is_blamed_for_its_callers_blocking(tmp_path, monkeypatch, caplog):
    clock = [0.0]
    monkeypatch.setattr("actorhost.opening.World", lambda: World(stopwatch=lambda: clock[0]))
    async with open_host(tmp_path, CLASSES) as host:
        await host.get(Worker, "w").ping()
        clock[0] += 2
        await host.get(Worker, "w").ping()
    assert "blocked" not in caplog.text
