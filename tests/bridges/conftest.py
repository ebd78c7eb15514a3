import asyncio
import gc
import logging

import pytest
import trio
import uvloop

from actorhost import aio
from tests.bridges.subjects import CLASSES, Env, Subject


@pytest.fixture
def env():
    env = Env()
    yield env
    env.go.set()


@pytest.fixture(params=[asyncio.new_event_loop, uvloop.new_event_loop], ids=["asyncio", "uvloop"])
def run(request, caplog):
    """Like `asyncio.run`, on each kind of loop. Nothing may be left behind, or reach the loop's error handler."""

    def run(main):
        with asyncio.Runner(loop_factory=request.param) as runner:
            result = runner.run(asyncio.wait_for(main, 20))
        gc.collect(1)
        assert not trio.lowlevel.in_trio_run()
        assert not [r.getMessage() for r in caplog.records if r.name == "asyncio" and r.levelno >= logging.ERROR]
        return result

    return run


@pytest.fixture
def opening(tmp_path, env):
    return lambda name="data", **options: aio.open_host(tmp_path / name, CLASSES, env=env, **options)


@pytest.fixture
def hosted(run, opening):
    """Decorates `scenario(host, stub)`, and runs it at once inside a host."""

    def hosted(scenario):
        async def main():
            async with opening() as host:
                await scenario(host, host.get(Subject, "a"))

        run(main())

    return hosted
