"""What a failure says, and its token."""

import pickle
import shlex

import pytest
import trio

from actorhost import InvalidInputError, NonRetryableError
from actorhost.testing import SimulationError, explore, simulate
from tests.testing.scenarios import Box, failure_of, faults_in, headline, put_once, run_task


def repeats(name):
    async def scenario(sim):
        effects = []

        async def handler(self, step):
            await step.do(name, effects.append, "charge")

        await run_task(sim, handler)
        assert len(effects) == 1, "charged twice"

    return scenario


def test_a_failure_reads_from_the_fault_to_the_command():
    failure = failure_of(repeats("charge"), faults="kill")

    lines = iter(str(failure).splitlines())
    for text in [
        "the scenario fails with 1 fault: kill at step:charge:after",
        "0:00:00  Runner('r')  call begin()",
        "step 'charge' begins: list.append('charge')",
        "+ 0:00:00  Runner('r')  *** KILL at step:charge:after ***",
        "run was cut off, and replays",
        "step 'charge' begins",
        "run completes",
        "In scenario (test_story.py, line",
        'assert len(effects) == 1, "charged twice"',
        "AssertionError: charged twice",
        f'simulate(scenario, replay="{failure.replay}")',
    ]:
        assert any(text in line for line in lines), f"{text!r} is missing, or out of order:\n{failure}"
    assert str(pickle.loads(pickle.dumps(failure))) == str(failure)


@pytest.mark.parametrize("name", ['it\'s $HOME; `a` "b" *', "a,b@c%20:after", "limit5", " zażółć\n\x1b[2J "])
def test_any_step_name_gives_a_token_that_needs_no_quotes_and_a_story_that_is_safe_to_print(name):
    failure = failure_of(repeats(name), faults="kill")
    assert shlex.quote(failure.replay) == failure.replay
    assert all(line.isprintable() for line in str(failure).split("\n"))
    assert headline(failure).endswith(":after")


def test_a_long_story_keeps_what_is_around_the_fault_and_the_end():
    async def scenario(sim):
        async with sim.open_host([Box]) as host:
            for value in range(150):
                await sim.retry(host.get(Box, "b").put, value)
                await sim.advance(1)
        assert not faults_in(sim)

    with pytest.raises(SimulationError) as caught:
        simulate(scenario, replay="seed0,kill@commit:before@75")
    timeline = str(caught.value).split("\n\n")[1].splitlines()

    assert len(timeline) < 100
    gaps = [at for at, line in enumerate(timeline) if line.endswith(" more ...")]
    (fault,) = (at for at, line in enumerate(timeline) if "KILL" in line)
    assert gaps[0] < fault - 10 < fault + 10 < gaps[1] < len(timeline) - 10
    assert "0:02:30" in timeline[-1]


def test_an_error_that_only_a_run_saw_is_in_the_story_on_one_short_line():
    async def handler(self, step):
        raise NonRetryableError("no\nfunds" + "!" * 10_000)

    async def scenario(sim):
        await run_task(sim, handler)
        raise ValueError

    failure = failure_of(scenario)
    assert headline(failure) == "no fault at all"
    assert r"run fails: NonRetryableError: no\nfunds!" in str(failure)
    assert len(str(failure)) < 2_000


@pytest.mark.parametrize(
    "token",
    ["", "kill@idle@1", "seed0,idle", "seed0,flood@idle@1", "seed0,kill@idle@0", "seed0,limit0", "seed0,", 0],
)
def test_what_is_no_token_is_refused(token):
    with pytest.raises(InvalidInputError, match="not a replay token"):
        simulate(put_once, replay=token)


def test_a_token_may_come_with_its_quotes():
    assert "EVICT at idle" in str(simulate(put_once, replay=' "seed0,evict@idle@1"\n').trace)


def test_a_token_that_no_longer_fits_the_code_does_not_pass():
    with pytest.raises(SimulationError, match="'step:gone:after' was never reached"):
        simulate(put_once, replay="seed0,kill@step:gone:after@1")


@pytest.mark.parametrize("options", [{"seed": 1}, {"kill_at": "idle"}])
def test_a_token_stands_alone(options):
    with pytest.raises(InvalidInputError, match="pass it alone"):
        simulate(put_once, replay="seed0", **options)


def test_a_story_has_arguments_results_retries_the_line_and_what_was_lost():
    class Ledger(Box):
        async def book(self, cents, note):
            self.ctx.storage.kv.put("cents", cents)
            self.ctx.storage.sql.exec("CREATE TABLE IF NOT EXISTS notes (note)")
            self.ctx.storage.sql.exec("INSERT INTO notes VALUES (?)", note)
            await trio.sleep(1)  # The bank is slow.
            return cents + len(faults)

    async def scenario(sim):
        faults.clear()
        async with sim.open_host([Ledger]) as host:
            await sim.retry(host.get(Ledger, "l").put)

            async def book():
                faults.extend(faults_in(sim))
                return await host.get(Ledger, "l").book(5, note="tea")

            assert await sim.retry(book) == 5

    faults, line = [], Ledger.book.__code__.co_firstlineno + 4
    with pytest.raises(SimulationError) as caught:
        simulate(scenario, replay=f"seed0,kill@await:book:{line}@1")
    lines = iter(str(caught.value).splitlines())
    for mark, text in [
        (" ", "call book(5, note='tea')"),
        ("+", f"was at test_story.py, line {line}: await trio.sleep(1)  # The bank is slow."),
        ("+", "loses the write of 'cents' = 5; the row ('tea',) of notes"),
        ("+", "book() gets ObjectResetError, and calls again"),
        ("+", "book() returns 6"),
        ("-", "book() returns 5"),
    ]:
        assert any(line.startswith(mark) and text in line for line in lines), f"{text!r} is not in:\n{caught.value}"
    assert "commit" not in caught.value.story


def test_a_run_that_was_stored_and_never_announced_is_in_the_story():
    async def scenario(sim):
        await run_task(sim, lambda self, step: step.do("a", int))
        raise ValueError

    for point, times in [("commit:after", 1), ("commit:before", 0)]:
        with pytest.raises(SimulationError) as caught:
            simulate(scenario, replay=f"seed0,kill@{point}@1")
        assert caught.value.story.count("finds a run of 'work', stored just before the fault") == times


@pytest.mark.parametrize("fault", ["kill", "crash", "power_loss"])
@pytest.mark.parametrize("point", ["commit:before", "commit:after", "commit:synced"])
def test_a_token_runs_tasks_in_the_order_that_the_search_saw(fault, point):
    """Although only a replay looks for what the fault has lost."""

    async def scenario(sim):
        async def note(number):
            order.append(number)

        order = []
        async with sim.open_host([Box]) as host, trio.open_nursery() as nursery:
            for name in "ab":
                nursery.start_soon(sim.retry, host.get(Box, name).put)
        async with trio.open_nursery() as nursery:
            for number in range(10):
                nursery.start_soon(note, number)
        if any(each.endswith(f" at {point}") for each in faults_in(sim)):
            orders.append(order)

    orders = []
    explore(scenario, faults=fault, prune=False)
    searched, orders = orders, []
    for occurrence in range(1, len(searched) + 1):
        simulate(scenario, replay=f"seed0,{fault}@{point}@{occurrence}")
    assert orders == searched != []
