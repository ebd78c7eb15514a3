"""Inputs and results keep their types, on the first run and on replay."""

import enum
import functools
from datetime import UTC, datetime
from decimal import Decimal

import attrs
import pytest
import trio

from actorhost import DurableObject, TaskSerializationError, current_object


class Size(enum.Enum):
    SMALL = 1


@attrs.frozen
class Parcel:
    id: str
    size: Size = Size.SMALL


def pack(id: str) -> Parcel:
    return Parcel(id)


async def pack_many(id: str) -> list[Parcel]:
    return [Parcel(id)]


class Depot(DurableObject):
    async def pack(self, id: str) -> Parcel:
        return Parcel(id)


async def first_and_replayed(bench, do):
    async def job(input, step):
        bench.note(await do(step))
        await step.sleep("s", 1)

    async with bench.open(job, classes=[Depot]):
        await bench.start()
        assert (await bench.finish()).state == "completed"
    return bench.log


@pytest.mark.parametrize(
    "value",
    [None, False, -1, 1.0, "7", (1, (2,)), {1: "a"}, {3}, b"\xff", Decimal("1.10"), datetime.max.replace(tzinfo=UTC)],
)
async def test_a_plain_value_comes_back_as_it_went_in(sim, bench, value):
    seen = await first_and_replayed(bench, lambda step: step.do("a", lambda: value))
    assert repr(seen) == repr([value, value])


@pytest.mark.parametrize(
    ("do", "expected"),
    [
        (lambda step: step.do("a", pack, "p"), Parcel("p")),
        (lambda step: step.do("a", Parcel, "p"), Parcel("p")),
        (lambda step: step.do("a", pack_many, "p"), [Parcel("p")]),
        (lambda step: step.do("a", functools.partial(pack_many, id="p")), [Parcel("p")]),
        (lambda step: step.do("a", trio.to_thread.run_sync, pack, "p"), Parcel("p")),
        (lambda step: step.do("a", trio.to_thread.run_sync, functools.partial(pack, "p")), Parcel("p")),
        (lambda step: step.do("a", current_object().ctx.get(Depot, "d").pack, "p"), Parcel("p")),
        (lambda step: step.do("a", lambda: pack_many("p"), returns=list[Parcel]), [Parcel("p")]),
        (lambda step: step.do("a", lambda: None, returns=Parcel | None), None),
    ],
)
async def test_an_instance_is_rebuilt_from_the_type_at_hand(sim, bench, do, expected):
    assert await first_and_replayed(bench, do) == [expected, expected]


async def test_a_steps_result_is_a_copy_even_the_first_time(sim, bench):
    async def do(step):
        result = await step.do("a", lambda: shared)
        shared.append("later")
        return result

    shared = []
    assert await first_and_replayed(bench, do) == [[], []]


@pytest.mark.parametrize(("options", "says"), [({}, "returns="), ({"returns": int}, "int")])
async def test_a_result_that_would_not_come_back_fails_its_step_without_a_retry(sim, bench, options, says):
    def untyped():
        bench.note("a")
        return Parcel("p")

    error = (await bench.outcome(lambda input, step: step.do("a", untyped, **options))).error
    assert (error.name, bench.log) == ("TaskSerializationError", ["a"])
    assert says in error.message


async def relabel(parcel: Parcel, step) -> list[Parcel]:
    await step.sleep("s", 60)
    return [attrs.evolve(parcel, id="new")]


async def test_a_handlers_annotations_type_its_input_and_result(sim, bench):
    assert await bench.result(relabel, Parcel("old")) == [Parcel("new")]


async def test_an_input_of_the_wrong_type_is_refused_at_the_call(sim, bench):
    async with bench.open(relabel):
        with pytest.raises(TaskSerializationError, match="Parcel"):
            await bench.start("a string")


async def test_each_attempt_gets_the_input_as_it_was_given(sim, bench):
    async def job(items, step):
        items.append(step.attempt)
        await step.sleep("s", 1)
        return items

    assert await bench.result(job, [0]) == [0, 2]


@pytest.mark.parametrize("result", [object(), Parcel("p"), "x" * (1 << 20)], ids=["object", "untyped", "too large"])
async def test_a_result_that_cannot_be_stored_fails_the_run(sim, bench, result):
    assert (await bench.outcome(lambda input, step: result)).error.name == "TaskSerializationError"


async def test_any_error_in_storing_a_result_fails_the_run(sim, bench):
    class Lazy(Parcel):
        id = property(lambda self: 1 / 0)

    async with bench.open(lambda input, step: Lazy.__new__(Lazy)):
        await bench.start()
        assert (await bench.get()).state == "failed"


async def test_a_result_stays_readable_when_its_definition_is_gone(sim, bench):
    await bench.result(relabel, Parcel("old"))
    bench.definitions.clear()
    async with bench.open():
        assert (await bench.get()).result == [{"id": "new", "size": 1}]
