import itertools

import pytest

from actorhost import InvalidInputError, SerializationError
from tests.core.shapes import Order
from tests.storage.shell import inside, open_shell


def keys(storage, **options):
    return [key for key, _ in storage.kv.list(**options)]


@inside
def test_a_missing_key_differs_from_a_stored_none(storage):
    storage.kv.put("none", None)
    assert [storage.kv.get("none", 7), storage.kv.get("missing", 7), storage.kv.get("missing")] == [None, 7, None]
    assert storage.kv.get("missing", 7, type=Order) == 7


@inside
def test_values_are_copied_in_and_out(storage):
    value = [1]
    storage.kv.put("k", value)
    value.append(2)
    storage.kv.get("k").append(3)
    assert storage.kv.get("k") == [1]


@inside
def test_delete_says_whether_the_key_existed(storage):
    storage.kv.put("k", None)
    assert [storage.kv.delete("k"), storage.kv.delete("k"), storage.kv.get("k", "gone")] == [True, False, "gone"]


@inside
def test_a_read_gives_the_last_write_whatever_the_sizes(storage):
    for value in ("small", "x" * 2_000_000, "small again"):
        storage.kv.put("k", value)
        assert storage.kv.get("k") == value
    with pytest.raises(SerializationError, match="too large"):
        storage.kv.put("k", "x" * 2**21)
    assert storage.kv.get("k") == "small again"


async def test_any_text_is_a_key_and_keys_are_listed_by_their_utf8_bytes(sim):
    ordered = ["", "\0", "1", "1.0", "10", "A", "a", "a\0", "a\0b", "a" * 5000, "é", "\uffff", "\U0010ffff"]
    async with open_shell(sim) as shell:
        await shell(lambda storage: [storage.kv.put(key, key) for key in reversed(ordered)])
        sim.power_loss()
        assert await shell(lambda storage: list(storage.kv.list())) == [(key, key) for key in ordered]
        assert await shell(lambda storage: [storage.kv.get(key) for key in ordered]) == ordered


@inside
def test_bounds_prefix_direction_and_limit_combine(storage):
    stored = ["", "a", "a\0", "a%", "ab", "a\U0010ffff", "b", "ba"]
    for key in stored:
        storage.kv.put(key, 0)
    bounds = [None, "", "a", "ab", "b", "z"]
    for prefix, low, end, exclusive, reverse, limit in itertools.product(
        [None, "", "a", "a%"], bounds, bounds, [False, True], [False, True], [None, 2]
    ):
        expected = [
            key
            for key in (stored[::-1] if reverse else stored)
            if key.startswith(prefix or "")
            and (low is None or key > low or (key == low and not exclusive))
            and (end is None or key < end)
        ]
        start = {"start_after" if exclusive else "start": low}
        assert keys(storage, prefix=prefix, end=end, reverse=reverse, limit=limit, **start) == expected[:limit]


@inside
def test_a_long_list_skips_and_repeats_nothing(storage):
    stored = [f"{number:03}" for number in range(384)]
    for key in stored:
        storage.kv.put(key, 0)
    for limit in (None, 127, 128, 129, 256, 1000):
        assert keys(storage, limit=limit) == stored[:limit]
        assert keys(storage, limit=limit, reverse=True) == stored[::-1][:limit]


@inside
async def test_a_list_goes_on_through_deletes_commits_and_other_lists(storage):
    for number in range(200):
        storage.kv.put(f"{number:03}", Order("o", number))
    seen = []
    for key, order in storage.kv.list(type=Order):
        assert keys(storage, limit=1) == [key]
        seen.append(order.cents)
        storage.kv.delete(key)
        if order.cents % 50 == 0:
            await storage.sync()
    assert seen == list(range(200))


@pytest.mark.parametrize(
    "options", [{"start": "a", "start_after": "a"}, {"limit": 0}, {"limit": -1}, {"prefix": 1}, {"start": 0}]
)
@inside
def test_bad_list_options_are_refused_at_the_call(storage, options):
    with pytest.raises(InvalidInputError):
        storage.kv.list(**options)


@pytest.mark.parametrize("key", [1, None, b"k", ["k"], "\ud800", "k" * 40_000], ids=type)
@inside
def test_a_bad_key_is_refused(storage, key):
    for use in (storage.kv.get, storage.kv.delete, lambda key: storage.kv.put(key, 1)):
        with pytest.raises(InvalidInputError, match="a key"):
            use(key)


@inside
def test_a_value_that_does_not_fit_its_type_is_reported_with_its_key(storage):
    storage.kv.put("order:7", {"id": 7})
    for read in (lambda: storage.kv.get("order:7", type=Order), lambda: list(storage.kv.list(type=Order))):
        with pytest.raises(SerializationError, match=r"'order:7'.*does not fit Order"):
            read()
