"""A long search shares its runs among processes."""

import os
import threading
import time

import pytest

from actorhost.testing import ChaosFailure, explore
from actorhost.testing.workers import shared_out
from tests.testing.scenarios import Runner

pytest_plugins = ["pytester"]
# These ask for workers although xdist has a thread, in which case the kit would choose none.
pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")

PROJECT = """
import os, pathlib, pytest
from actorhost.testing import chaos
from tests.testing.test_workers import many_steps

def note(what):
    with open("log", "a") as log:
        print(what, os.getpid(), file=log)

@pytest.fixture(scope={scope!r})
def fake():
    note("up")
    yield
    note("down")

@chaos(faults=["step_error"])
async def test_it(sim, fake):
    note("run")
    await many_steps(sim)
"""

STRICT_PROJECT = """
import pytest
from actorhost.testing import chaos
from tests.testing.test_workers import many_steps

@pytest.fixture
def bank():
    yield (done := [])
    assert done.count("1") == 1

@chaos(faults=["step_error_after"], workers=2)
async def test_it(sim, bank):
    bank += await many_steps(sim, 4)
"""


@pytest.fixture(autouse=True)
def any_search_is_long(monkeypatch):
    monkeypatch.setitem(explore.__globals__, "STEPS_WORTH_WORKERS", 0)


async def many_steps(sim, count=6):
    async def handler(self, step):
        for name in map(str, range(count)):
            await step.do(name, done.append, name)

    done = []
    async with sim.open_host([Runner], env=handler) as host:
        await sim.retry(host.get(Runner, "r").begin)
        await sim.settle()
    return done


@pytest.mark.parametrize(("kills", "steps"), [(1, 6), (2, 3)])
def test_workers_make_the_same_runs(tmp_path, kills, steps):
    async def scenario(sim):
        with (tmp_path / "log").open("a") as log:
            print(os.getpid(), *await many_steps(sim, steps), file=log)
        return log  # It cannot be pickled.

    def search(workers):
        (tmp_path / "log").unlink(missing_ok=True)
        report = explore(scenario, faults=["step_error_after"], kills=kills, workers=workers)
        pids, runs = zip(*(line.split(" ", 1) for line in (tmp_path / "log").read_text().splitlines()), strict=True)
        return len(set(pids)), report, sorted(runs)

    alone, shared = search(1), search(3)
    assert (alone[0], shared[0]) == (1, 1 + 3 * kills)
    assert alone[1:] == shared[1:]


def test_they_report_the_first_failure():
    async def scenario(sim):
        done = await many_steps(sim)
        assert done.count("3") == done.count("4") == 1

    with pytest.raises(ChaosFailure) as failure:
        explore(scenario, faults=["step_error_after"], workers=2)
    assert failure.value.replay == "seed0,step_error_after@step:3:after@1"


@pytest.mark.slow
@pytest.mark.parametrize("mishap", [lambda: os._exit(1), lambda: 1 / 0])
def test_what_goes_wrong_only_in_a_worker_is_done_without_them(mishap):
    async def scenario(sim):
        if (await many_steps(sim)).count("2") > 1 and os.getpid() != parent:
            mishap()

    parent = os.getpid()
    assert explore(scenario, faults=["step_error_after"], workers=2).runs == 2 + 6


def test_what_a_fixture_asserts_as_it_ends_is_about_its_own_run(pytester):
    pytester.makepyfile(STRICT_PROJECT)
    run = pytester.runpytest_inprocess()
    run.assert_outcomes(failed=1)
    run.stdout.fnmatch_lines(["*1 fault: step error after at step:1:after", "*In bank (*", "*--chaos-replay*"])


@pytest.mark.slow
@pytest.mark.parametrize(("scope", "processes"), [("function", 3), ("module", 1)])
def test_chaos_uses_them_unless_a_fixture_is_shared(pytester, monkeypatch, scope, processes):
    monkeypatch.setitem(explore.__globals__, "spare_cores", lambda: 2)
    pytester.makepyfile(PROJECT.format(scope=scope))
    pytester.runpytest_inprocess().assert_outcomes(passed=1)
    log = [tuple(line.split()) for line in (pytester.path / "log").read_text().splitlines()]
    pids = {pid for what, pid in log if what == "run"}
    assert len(pids) == processes
    assert all(log.count(("up", pid)) == log.count(("down", pid)) > 0 for pid in pids)


@pytest.mark.slow
def test_a_worker_that_dies_while_it_sends_only_ends_the_sharing():
    def do(job):
        if job == "slow":
            return time.sleep(0.5)
        threading.Timer(0.1, os._exit, [1]).start()
        return bytes(1 << 20)  # Like a job's sequels, it is more than a pipe holds.

    assert list(shared_out(["slow", "large"], do, 2, lambda: None)) == [None]
