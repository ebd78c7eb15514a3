"""What differs between the versions of Python and SQLite that we allow. `.ci/matrix` runs these on each."""

import asyncio
import sqlite3
import sys

import anyio
import pytest

from actorhost import DurableObject, UsageError, aio, open_host


async def test_an_sqlite_that_is_too_old_is_refused_before_anything_is_made(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 35, 5))
    with pytest.raises(UsageError, match=r"SQLite 3\.36 or later, and this Python has 3\.35\.5"):
        async with open_host(tmp_path / "data", []):
            pass
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks are new in Python 3.12")
def test_asyncio_code_is_not_taken_for_trios_under_an_eager_task_factory(tmp_path):
    class Sleeper(DurableObject):
        async def nap(self):
            await aio.run_in_asyncio(anyio.sleep, 0.001)
            return "rested"

    async def main():
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        async with aio.open_host(tmp_path, [Sleeper]) as host:
            return await asyncio.wait_for(host.get(Sleeper, "a").nap(), 30)

    assert asyncio.run(main()) == "rested"


LAZY = """
import dataclasses
from actorhost import Agent, task

@dataclasses.dataclass
class Node:
    children: list[Node]
    context: OnlyForTypeCheckers = None

class Lazy(Agent):
    async def alarm(self, info: OnlyForTypeCheckers): ...

    async def go(self):
        return (await self.tasks.wait(self.tasks.run(self.grow, Node([])))).result == Node([Node([])])

    @task("grow")
    async def grow(self, node: Node, step: OnlyForTypeCheckers) -> Node:
        return Node([node])
"""
ALIASES = """
import dataclasses
from actorhost import DurableObject

@dataclasses.dataclass
class Leaf[T]:
    item: T

type Tree = Leaf[int] | list[Tree]

class Lazy(DurableObject):
    async def go(self):
        self.ctx.storage.kv.put("k", tree := [Leaf(1), [Leaf(2)]])
        return self.ctx.storage.kv.get("k", type=Tree) == tree
"""


@pytest.mark.parametrize(("source", "since"), [(LAZY, (3, 14)), (ALIASES, (3, 12))], ids=["lazy", "type statement"])
async def test_the_newer_ways_to_annotate_work(sim, source, since):
    if sys.version_info < since:
        pytest.skip("this Python is too old for them")
    exec(source, module := {"__name__": __name__})
    async with sim.open_host([module["Lazy"]]) as host:
        assert await host.get(module["Lazy"], "a").go()
