import collections
import dataclasses
import math
import pathlib
import tracemalloc
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Any, Final, Literal, Optional, Union
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actorhost import Retry, SerializationError
from actorhost.core.values import Codec, canonical
from tests.core import shapes as s
from tests.storage.shell import inside, open_shell

CODEC = Codec("the value", "the annotation")
HELSINKI = ZoneInfo("Europe/Helsinki")
ORDER = s.Order("o1", 5)
Json = Union[int, str, list["Json"], dict[str, "Json"]]  # noqa: UP007

PLAIN = [
    *(None, True, 0, -1, 2**63, -(10**100), 1.0, -0.0, 1e300, math.nan, math.inf, -math.inf),
    *("", "12", "\N{SUPERSCRIPT TWO}", "\0", "\N{PILE OF POO}", "\ud800", "\\\udfff", "\ude00\ud83d", b"", b"\xff\0"),
    datetime(2030, 1, 2, 3, 4, 5, 6),
    datetime(2030, 1, 1, tzinfo=UTC),
    datetime(2030, 1, 1, tzinfo=timezone(timedelta(hours=-3, seconds=1))),
    datetime(2017, 10, 29, 3, 30, fold=1, tzinfo=HELSINKI),
    *(date.min, time(1, 2, tzinfo=UTC), time(9, tzinfo=HELSINKI), timedelta.min, timedelta(microseconds=-1)),
    *(Decimal("1.10"), Decimal("NaN"), UUID(int=7), (), (1, [2, (3,)]), set(), {1, 2}, frozenset({(1, "a")})),
    {"b": 1, "a": 2},
    {1: "int", "1": "str", None: 0, (1, 2): 0, b"k": 0, 1.5: 0, date.max: 0, frozenset({1}): 0},
    {"$": "tuple", "v": [1]},
    {"$": "instance", "class": "Order", "v": {}},
    ['{"$":"instance",', {"v": {"$": None}}],
]

TYPED = [
    (ORDER, s.Order),
    (s.Deposit(1), s.Deposit),
    *((member, type(member)) for member in (*s.Colour, s.Level.LOW, s.Mode.FAST, s.Access(0), s.Access(3))),
    (s.Point(1), s.Point),
    (s.Chain(s.Chain(None)), s.Chain),
    ({"count": 2, "order": ORDER}, s.Line),
    ({"text": "hi", "at": datetime(2030, 1, 1)}, s.Note),
    ({"text": "hi"}, s.Note),
    ({"body": ORDER}, s.Envelope[s.Order]),
    (s.Pair(ORDER, [ORDER]), s.Pair[s.Order]),
    (s.Span(1, (2,)), s.Span),
    (s.Box(1), s.Box),
    (s.Box(ORDER), s.Box[s.Order]),
    (s.Box([s.Box(s.Colour.RED)]), s.Box[list[s.Box[s.Colour]]]),
    (s.OrderBox(ORDER, "x"), s.OrderBox),
    (s.Page([ORDER]), s.Page[s.Order]),
    (s.Tree([s.Tree([]), s.Tree([s.Tree([])])]), s.Tree),
    (s.Link(s.Fork(s.Link(None))), s.Link),
    (s.Account("pw", user=s.UserId(3), tags=["a"]).visited(), s.Account),
    (s.Priced(3), s.Priced),
    (s.Square(side=3), s.Square),
    (s.Loose({1: (b"x", None)}), s.Loose),
    *((s.Marked(kind, 2, 1), s.Marked) for kind in ("a", 1, s.Colour.RED)),
    (Retry(limit=2, delay="1s"), Retry),
    (s.Customer(fullName="A", since=datetime(2030, 1, 1, tzinfo=UTC), last=ORDER), s.Customer),
    (s.Customer(fullName="A", friends=[s.Customer(fullName="B")]), s.Customer),
    (s.Session().with_token("t"), s.Session),
    (s.Open(extra=(1, 2)), s.Open),
    (s.Reply[s.Deposit](data=s.Deposit(1)), s.Reply[s.Deposit]),
    (s.Deposits([s.Deposit(1)]), s.Deposits),
    ([s.Withdrawal(1), s.Deposit(1)], list[s.Deposit | s.Withdrawal]),
    ([s.Withdrawal(1)], list[s.Deposit] | list[s.Withdrawal]),
    (s.Box(s.Withdrawal(1)), s.Box[s.Deposit] | s.Box[s.Withdrawal]),
    ([ORDER, s.RushOrder("o2", fee=1)], list[s.Order | s.RushOrder]),
    ([1, True, s.Level.LOW, 1.0, "fast", s.Mode.FAST], list[float | int | bool | str | s.Level | s.Mode]),
    ([None, ORDER], list[Optional[s.Order]]),  # noqa: UP045
    ([ORDER, {"id": "o1"}], list[dict[str, Any] | s.Order]),
    ([s.Withdrawal(1)], list[Annotated[s.Deposit, "in"] | Annotated[s.Withdrawal, "out"]]),
    ({ORDER: {s.Colour.PAIR}}, dict[s.Order, set[s.Colour]]),
    ({s.Mode.FAST: (ORDER,)}, Mapping[s.Mode, Sequence[s.Order]]),
    ((ORDER, 1), tuple[s.Order, int]),
    (frozenset({s.Point(1), s.Point(2)}), frozenset[s.Point]),
    ({"a": [1, {"b": ["c"]}]}, Json),
    (3, s.UserId),
    (3, Final[int]),
    ("b", Literal["a", "b"] | None),
    (ORDER, Annotated[s.Order, "note"]),
]


def assert_same(back, value):
    """A repr shows what `==` hides: the type of each part, the order of keys, a time zone, NaN."""
    assert type(back) is type(value)
    assert back == value if isinstance(value, set | frozenset) else repr(back) == repr(value)


async def test_every_kind_of_value_comes_back_from_the_disk_as_it_went_in(sim):
    cases = [*((value, Any) for value in PLAIN), *TYPED]

    def check(storage):
        for key, (value, hint) in enumerate(cases):
            assert_same(storage.kv.get(str(key), type=hint), value)

    async with open_shell(sim) as shell:
        await shell(lambda storage: [storage.kv.put(str(key), value) for key, (value, _) in enumerate(cases)])
        sim.power_loss()
        await shell(check)


@pytest.mark.parametrize(("value", "hint"), TYPED, ids=[str(hint)[:40] for _, hint in TYPED])
def test_a_value_is_rebuilt_as_its_declared_type(value, hint):
    back = CODEC.decode(CODEC.encode(value, hint), hint)
    assert_same(back, value)
    assert back == value
    assert CODEC.encode_untyped(value) == CODEC.encode(value, hint)


_keys = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(st.characters(exclude_categories=())).filter(lambda text: not any("\udc00" <= c <= "\udfff" for c in text)),
    st.sampled_from(["$", "v", "instance", "dict"]),
    st.binary(),
    st.datetimes(timezones=st.sampled_from([None, UTC, HELSINKI])),
    st.dates(),
    st.timedeltas(),
    st.decimals(allow_nan=False),
    st.uuids(),
)
_values = st.recursive(
    _keys | st.sets(_keys, max_size=1),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(_keys | st.tuples(_keys), inner),
    max_leaves=12,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(_values)
def test_any_plain_value_comes_back_alone_or_in_a_field(value):
    assert_same(CODEC.decode(CODEC.encode(value)), value)
    assert_same(CODEC.decode(CODEC.encode(s.Loose(value), s.Loose), s.Loose).anything, value)


@inside
def test_with_no_type_an_instance_is_read_as_its_fields(storage):
    storage.kv.put("k", [ORDER, s.Colour.RED, {ORDER: 1}])
    order, colour, keyed = storage.kv.get("k")
    assert (order, colour, list(keyed)) == ({"id": "o1", "cents": 5}, "red", [order])


def test_plain_json_is_stored_as_plain_json():
    assert CODEC.encode({"a": [1, 2.5, None, "é"]}) == '{"a":[1,2.5,null,"é"]}'


@pytest.mark.parametrize("keys", ["ab", (1, 2), ("$", "v")])
def test_the_canonical_text_ignores_only_the_order_of_keys(keys):
    first, second = keys
    texts = [
        canonical(CODEC.encode([d])) for d in ({first: 1, second: 2}, {second: 2, first: 1}, {first: 2, second: 1})
    ]
    assert texts[0] == texts[1] != texts[2]


@dataclasses.dataclass
class Growing:
    count: int

    def __post_init__(self):
        self.count += 1


@pytest.mark.parametrize(
    ("value", "fix"),
    [
        (object(), "attrs class or a dataclass"),
        ([len], "attrs class or a dataclass"),
        (s.Order, "attrs class or a dataclass"),
        (pathlib.PurePosixPath("x"), "plain str"),
        (collections.defaultdict(int), "plain dict"),
        (collections.Counter("a"), "plain dict"),
        (collections.deque(), "plain list"),
        ({}.keys(), "plain list"),
        (bytearray(b"x"), "plain bytes"),
        ("\ud83d\ude00", "surrogate"),
        (10**5000, "cannot be stored"),
        (s.Order(None), r"expected str, got None.*\bid\b"),
        (s.Loose(ORDER), "each field's annotation"),
        (s.Box(s.Loose(ORDER)), "each field's annotation"),
        (s.OrderBox(s.RushOrder("o"), "x"), "fee"),
        (Growing(1), "would not come back"),
    ],
    ids=lambda part: type(part).__name__,
)
@inside
def test_a_value_that_would_not_come_back_is_refused_with_the_fix(storage, value, fix):
    storage.kv.put("k", "before")
    with pytest.raises(SerializationError, match=fix):
        storage.kv.put("k", value)
    assert storage.kv.get("k") == "before"


@pytest.mark.parametrize(
    ("value", "hint"),
    [
        *((None, str), (1, str), (1.9, int), ("1", int), (True, int), (True, float), ("false", bool), (0, bool)),
        *(("ab", list[str]), ([1], tuple[int, ...]), ((1, 2), tuple[int]), ("x", bytes), ("2030-01-01", date)),
        *((True, Literal[1]), ("c", Literal["a"]), ("3", s.UserId), (None, Annotated[str, ""]), ("blue", s.Colour)),
        *(({"1": 1}, dict[int, int]), ({"count": 1}, s.Line), ([], s.Line), (s.Deposit(1), s.Order), (1, s.Order)),
        *((s.RushOrder("o"), s.Order), (1.5, int | None), ([1, 2], s.Point), (1, complex)),
    ],
)
def test_nothing_is_coerced_to_fit_a_type(value, hint):
    with pytest.raises(SerializationError, match="does not fit"):
        CODEC.encode(value, hint)
    with pytest.raises(SerializationError, match="does not fit"):
        CODEC.decode(CODEC.encode_untyped(value), hint)


@pytest.mark.parametrize(
    ("value", "hint"),
    [(ORDER, Any), ([s.Level.LOW], list), (s.Deposit(1), s.Withdrawal), ({"id": "o"}, s.Order), (s.Box(ORDER), s.Box)],
)
def test_a_value_that_would_come_back_as_another_class_is_refused(value, hint):
    with pytest.raises(SerializationError, match="Declare the exact class of every instance in it, in the annotation"):
        CODEC.encode(value, hint)


def later(name, **fields):
    """A class as a later version of the program might have it."""
    return attrs.make_class(name, {key: attrs.field(**options) for key, options in fields.items()})


def test_a_class_may_be_renamed_and_gain_a_field_with_a_default():
    renamed = later("Payment", cents={"type": int}, note={"type": str, "default": ""})
    assert CODEC.decode(CODEC.encode_untyped(s.Deposit(1)), renamed | None) == renamed(1, "")


def test_a_member_of_a_union_that_no_longer_fits_is_not_read_as_another():
    changed = later("Withdrawal", cents={"type": int}, fee={"type": int})
    with pytest.raises(SerializationError, match="'fee' is missing"):
        CODEC.decode(CODEC.encode_untyped(s.Withdrawal(1)), s.Deposit | changed)


def test_a_renamed_member_of_a_union_is_not_guessed_among_classes_of_the_same_shape():
    with pytest.raises(SerializationError, match="Withdrawal"):
        CODEC.decode(CODEC.encode_untyped(s.Withdrawal(1)), s.Deposit | later("Payout", cents={"type": int}))


def nest(wrap, depth, value=None):
    for _ in range(depth):
        value = wrap(value)
    return value


@pytest.mark.parametrize(("wrap", "hint"), [(lambda v: [v], Any), (lambda v: {1: v}, dict), (s.Link, s.Link)])
def test_a_value_may_be_nested_a_hundred_deep_and_no_more(wrap, hint):
    assert CODEC.decode(CODEC.encode(nest(wrap, 100), hint), hint) == nest(wrap, 100)
    with pytest.raises(SerializationError, match="nested more than 100 deep"):
        CODEC.encode(nest(wrap, 101), hint)


def test_a_value_that_contains_itself_is_refused():
    tree = s.Tree([])
    tree.children.append(tree)
    with pytest.raises(SerializationError, match="contains itself"):
        CODEC.encode(tree, s.Tree)


def test_a_misfit_deep_in_unions_is_found_without_trying_every_combination():
    with pytest.raises(SerializationError, match="expected int, got 'heavy'"):
        CODEC.encode(nest(s.Link, 60, s.Link(None, "heavy")), s.Link)


@pytest.mark.parametrize("part", ["x" * 4000, b"x" * 4000, {"k" * 4000: 1}, 10**4000, Decimal(10**4000), ()], ids=type)
def test_a_huge_value_is_refused_before_it_is_written_out(part):
    tracemalloc.start()
    try:
        with pytest.raises(SerializationError, match=r"limit is 10,000 bytes.*store a reference"):
            attrs.evolve(CODEC, max_bytes=10_000).encode(nest(lambda v: [v, v], 11, part))
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


def test_the_size_limit_counts_bytes_and_is_exact():
    codec = attrs.evolve(CODEC, max_bytes=10)
    assert codec.decode(codec.encode("éééé")) == "éééé"
    with pytest.raises(SerializationError, match="too large"):
        codec.encode("ééééx")
