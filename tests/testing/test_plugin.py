import runpy

import pytest

from actorhost.testing import plugin

pytest_plugins = ["pytester"]

PROJECT = """
import pytest
from actorhost import DurableObject

pytestmark = pytest.mark.trio

class Tally(DurableObject):
    async def add(self):
        self.ctx.storage.kv.put("n", self.ctx.storage.kv.get("n", 0) + 1)
        return self.ctx.storage.kv.get("n")

@pytest.fixture
async def tally(sim):
    async with sim.open_host([Tally]) as host:
        yield host.get(Tally, "a")

@pytest.mark.parametrize("again", [1, 2])
async def test_each_test_has_a_fresh_machine(sim, tally, again):
    await sim.advance("100 days")
    assert await tally.add() == 1

async def test_unreached(sim):
    sim.kill_at("step:nowhere")

async def test_indirect(tally):
    pass
"""


def test_the_sim_fixture_works_in_a_project_with_no_configuration(pytester):
    pytester.makepyfile(PROJECT)
    run = pytester.runpytest_subprocess()
    run.assert_outcomes(passed=3, failed=1, errors=1)
    run.stdout.fnmatch_lines(["*the kill point 'step:nowhere' was never reached*"])
    run.stdout.fnmatch_lines(["*Make `sim` an argument of the test function itself*"])


def test_the_plugin_loads_under_a_pytest_that_lacks_newer_names(monkeypatch):
    monkeypatch.delattr(pytest, "TerminalReporter", raising=False)
    assert "pytest_terminal_summary" in runpy.run_path(plugin.__file__)
