from datetime import UTC, datetime
from decimal import Decimal

import attrs
import trio

from actorhost import NonRetryableError, StepFailedError
from tests.promises.mechanisms import journal_replay, replay_order, rests_on, typed_results
from tests.promises.probe import Probe, Script


@attrs.frozen
class Quote:
    price: Decimal
    by_quantity: dict[int, tuple[str, datetime]]


async def both_passes(sim, first_part):
    """What `first_part` gives when it first runs, and when it is replayed."""
    seen = []

    async def task(self, step):
        seen.append(await first_part(step))
        await step.sleep("nap", "1 hour")

    async with sim.open_host([Probe], env=Script(task=task)) as host:
        await host.get(Probe, "a").start()
        await sim.advance("90 minutes")
    return seen


@rests_on(journal_replay, typed_results)
async def test_a_result_replays_with_its_value_and_its_type(sim):
    quotes = []

    def quote() -> Quote:
        quotes.append(Quote(Decimal(len(quotes)), {10: ("bulk", datetime(2031, 1, 1, tzinfo=UTC))}))
        return quotes[-1]

    assert await both_passes(sim, lambda step: step.do("quote", quote)) == [quotes[0], quotes[0]]


@rests_on(journal_replay)
async def test_an_error_replays_as_the_same_error(sim):
    def decline():
        raise NonRetryableError(f"declined at {sim.now():%H:%M}")

    async def charge(step):
        try:
            await step.do("charge", decline)
        except StepFailedError as error:
            return error.step, error.error.name, error.error.message

    assert await both_passes(sim, charge) == [("charge", "NonRetryableError", "declined at 00:00")] * 2


@rests_on(replay_order, seeds=5)
async def test_parallel_steps_replay_in_the_order_in_which_they_ended(sim):
    async def fan_out(step):
        order = []

        async def branch(seconds):
            await step.do(f"after {seconds}", trio.sleep, seconds)
            order.append(seconds)

        async with trio.open_nursery() as nursery:
            for seconds in (3, 1, 4, 2):
                nursery.start_soon(branch, seconds)
        return order

    assert await both_passes(sim, fan_out) == [[1, 2, 3, 4]] * 2
