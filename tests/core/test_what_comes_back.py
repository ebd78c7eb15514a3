"""A stored value comes back the same by all that a program can observe, or is refused when it is written."""

import asyncio
import collections
import dataclasses
import enum
import functools
import ipaddress
import json
import re
import threading
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, Optional, TypeVar
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import attrs
import dateutil.parser
import dateutil.tz
import pydantic
import pytest
import pytz
import trio
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import AliasChoices, BaseModel, Field

from actorhost import Agent, SerializationError, aio, task
from actorhost.core.annotations import input_type, result_type
from actorhost.core.values import Codec
from tests.effort import only_if_thorough
from tests.storage.shell import inside

CODEC = Codec("the value", "the annotation")


def observe(value):
    """All that can be seen of a value, found without the codec's help."""
    if isinstance(value, BaseModel):
        public = {name: item for name, item in vars(value).items() if name != "expensive"}
        parts = [public, value.model_extra, value.__pydantic_private__, sorted(value.model_fields_set)]
    elif isinstance(value, datetime):
        in_summer = value.replace(year=2030, month=7, day=1)
        parts = [value.isoformat(), value.fold, value.tzname(), type(value.tzinfo), in_summer.utcoffset()]
    elif isinstance(value, dict):
        parts = list(value.items())
    elif isinstance(value, list | tuple):
        parts = value
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        parts = [vars(value)]
    else:
        return type(value), repr(value), getattr(value, "get_secret_value", tuple)()
    return type(value), [observe(part) for part in parts]


def comes_back(value, hint=None):
    hint = hint or type(value)
    for text in (CODEC.encode(value, hint), CODEC.encode_untyped(value)):
        assert observe(CODEC.decode(text, hint)) == observe(value)


class Colour(enum.Enum):
    RED = "red"


class Address(BaseModel):
    city: str | None = None
    zip: str | None = None


class Patch(BaseModel, extra="allow"):
    name: str | None = None
    address: Address | None = None
    id: UUID = Field(default_factory=uuid4)


ZONES = [
    *(None, UTC, ZoneInfo("Europe/Helsinki"), timezone(timedelta(hours=2)), timezone(timedelta(hours=2), "EET")),
    *(pytz.utc, pytz.timezone("US/Eastern"), pytz.FixedOffset(90)),
    *(dateutil.tz.UTC, dateutil.tz.gettz("Europe/Paris"), dateutil.tz.tzoffset("X", 60), dateutil.tz.tzlocal()),
    pydantic.TypeAdapter(datetime).validate_python("2030-01-01T00:00+05:30").tzinfo,
]
INSTANTS = st.datetimes(datetime(1990, 1, 1), datetime(2035, 1, 1)) | st.just(datetime(2017, 10, 29, 1, 30))
TIMES = st.builds(
    lambda time, zone: time.replace(tzinfo=UTC).astimezone(zone) if zone else time, INSTANTS, st.sampled_from(ZONES)
)
FIELDS = [
    (int, st.integers()),
    (float, st.floats()),
    (Annotated[str, pydantic.AfterValidator(lambda text: text + "!")], st.text(max_size=5)),
    (datetime, TIMES),
    (pydantic.FutureDatetime, st.just("2999-01-01T00:00Z")),
    (pydantic.HttpUrl, st.just("https://example.com/a?b=c")),
    (str | pydantic.AnyUrl, st.sampled_from(["text", pydantic.AnyUrl("ftp://example.com")])),
    (Path, st.sampled_from(["/a/b", "c"])),
    (dict[str, Path], st.just({"a": "b"})),
    (pydantic.SecretStr, st.text(max_size=5)),
    (pydantic.IPvAnyAddress, st.ip_addresses()),
    (ipaddress.IPv4Network, st.just("10.0.0.0/8")),
    (pydantic.ByteSize, st.just("2 KiB")),
    (re.Pattern, st.just("a+")),
    (Colour, st.just("red")),
    (Literal["a", "b"], st.just("a")),
    (tuple[int, ...], st.lists(st.integers(), max_size=2)),
    (list[Address], st.lists(st.sampled_from([{}, {"city": None}, {"zip": "1"}]), max_size=2)),
    (Patch, st.sampled_from([{}, {"address": {"city": "x"}}, {"other": (1, 2)}])),
]


@st.composite
def models(draw):
    declared, given = {}, {}
    for number, (hint, values) in enumerate(draw(st.lists(st.sampled_from(FIELDS), min_size=1, max_size=4))):
        name, alias = f"field{number}", draw(st.sampled_from([None, f"alias{number}"]))
        declared[name] = (hint | None, Field(None, alias=alias, exclude=draw(st.booleans())))
        if draw(st.integers(0, 3)):
            given[alias or name] = draw(values)
    config = {"frozen": draw(st.booleans()), "use_enum_values": draw(st.booleans())}
    return pydantic.create_model("Generated", __config__=config, **declared)(**given)


QUICK = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))


@QUICK
@given(TIMES)
def test_a_time_keeps_its_kind_of_zone(value):
    comes_back(value)


@only_if_thorough
@settings(QUICK, max_examples=200)
@given(models())
def test_a_generated_model_comes_back(model):
    comes_back(model)


class Report(BaseModel):
    rows: list[int]
    _seen: int = 0

    @functools.cached_property
    def expensive(self):
        return object()


def used(report):
    report._seen = int(bool(report.expensive))
    return report


@dataclasses.dataclass
class Node:
    children: list["Node"]
    parent: Optional["Node"] = None
    unknown: "OnlyForTypeCheckers" = None  # noqa: F821


@attrs.define
class Branch:
    children: dict[str, "Branch"]


class Chain(NamedTuple):
    rest: tuple["Chain", ...]


@pydantic.dataclasses.dataclass
class Link:
    url: pydantic.HttpUrl


class Registry(BaseModel, extra="allow"):
    __pydantic_extra__: dict[str, Address] = Field(init=False)
    _colour: Colour = Colour.RED


@pydantic.dataclasses.dataclass
class Aliased:
    full_name: str = Field(alias="fullName")


def local_tree():
    @dataclasses.dataclass
    class Local:
        children: list["Local"]

    return Local([Local([])])


@pytest.mark.parametrize(
    "value",
    [
        used(Report(rows=[1])),
        Address.model_construct(city=5),
        pydantic.RootModel[list[Address]]([{"zip": "1"}]),
        dateutil.parser.parse("2030-01-01T00:00:00Z"),
        time(9, tzinfo=timezone(timedelta(hours=1), "CET")),
        Node([Node([])], Node([])),
        Branch({"a": Branch({})}),
        Chain((Chain(()),)),
        Link("https://example.com"),
        local_tree(),
        Registry(home={"zip": "1"}),
        Aliased(fullName="A"),
        pytz.timezone("US/Eastern").localize(datetime(2030, 1, 1)) + timedelta(days=180),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_ordinary_value_comes_back(value):
    comes_back(value)


class Summer(tzinfo):
    def utcoffset(self, when):
        return timedelta(hours=when.month > 3)

    def tzname(self, when):
        return "mine"


@dataclasses.dataclass
class Job:
    name: str

    def __post_init__(self):
        self.lock, self.done, self.queue = threading.Lock(), [], collections.deque()


@dataclasses.dataclass
class Tagged(list):
    tag: str


def changed(value, change):
    change(value)
    return value


class Twin:
    Address = pydantic.create_model("Address", city=(str | None, None), zip=(str | None, None))


class Pattern(BaseModel):
    pattern: re.Pattern


@pytest.mark.parametrize(
    ("value", "hint", "cause"),
    [
        (datetime(2030, 1, 1, tzinfo=Summer()), datetime, "astimezone"),
        (changed(Job("a"), lambda job: job.done.append(1)), Job, r"Job\.done is not stored"),
        (changed(Job("a"), lambda job: setattr(job, "note", 1)), Job, r"Job\.note is not stored"),
        (changed(Tagged("a"), lambda tagged: tagged.append(1)), Tagged, "plain list"),
        (Twin.Address(), Address, "exact class"),
        (Patch(address=type("Sub", (Address,), {})()), Patch, "exact class"),
        (Pattern(pattern=re.compile("a", re.IGNORECASE)), Pattern, "not the same"),
        (changed(Job("a"), lambda job: job.queue.append(1)), Job, r"Job\.queue is not stored"),
        ([Node([])], list["Node"], "in quotes"),
    ],
)
def test_a_value_that_would_change_is_refused(value, hint, cause):
    with pytest.raises(SerializationError, match=cause):
        CODEC.encode(value, hint)


@inside
def test_attributes_that_a_class_makes_again_are_no_obstacle(storage):
    storage.kv.put("k", Job("a"))
    assert storage.kv.get("k", type=Job).done == []


class Old(BaseModel):
    plan: str
    seats: str = "5"


class ByAlias(BaseModel):
    plan_id: str = Field(validation_alias=AliasChoices("plan_id", "plan"))
    seats: str = "5"
    added: list[int] = []


class ByValidator(BaseModel):
    plan_id: str
    seats: int = 5

    @pydantic.model_validator(mode="before")
    @classmethod
    def upgrade(cls, data):
        return {"plan_id": data["plan"], "seats": data["seats"]} if "plan" in data else data


@pytest.mark.parametrize("new", [ByAlias, ByValidator])
def test_a_models_field_can_be_renamed_in_pydantics_ways(new):
    model = CODEC.decode(CODEC.encode_untyped(Old(plan="pro")), new)
    assert model.model_dump(exclude_unset=True) == {"plan_id": "pro"}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"seats": (str, "")}, "no field 'plan'"),
        ({"plan": (str, ...), "seats": (int, 0)}, "'seats': expected int, got '5'"),
        ({"plan": (str, ...), "seats": (str, ""), "new": (int, ...)}, "'new' is missing"),
    ],
)
def test_a_model_that_has_changed_neither_drops_nor_coerces(fields, cause):
    with pytest.raises(SerializationError, match=cause):
        CODEC.decode(CODEC.encode_untyped(Old(plan="pro")), pydantic.create_model("New", **fields))


def test_a_new_field_gets_its_validated_default_and_no_stored_field_is_validated_again():
    class New(BaseModel):
        plan: Annotated[str, pydantic.BeforeValidator(lambda plan: f"{plan}!")]
        seats: Annotated[int, pydantic.BeforeValidator(int)]
        colour: Colour = Field("red", validate_default=True)

    model = CODEC.decode(CODEC.encode_untyped(Old(plan="pro")), New)
    assert (vars(model), model.model_fields_set) == ({"plan": "pro", "seats": 5, "colour": Colour.RED}, {"plan"})


T = TypeVar("T")


class Reply(BaseModel, Generic[T]):
    parsed: T


def test_a_generic_model_that_was_built_bare_needs_its_argument_and_comes_back_bare():
    comes_back(reply := Reply(parsed=Address()), Reply[Address])
    with pytest.raises(SerializationError, match="type argument is missing"):
        CODEC.decode(CODEC.encode_untyped(reply), Reply)


def test_json_from_outside_is_validated():
    assert CODEC.decode('{"plan":"pro"}', ByAlias) == ByAlias(plan="pro")
    with pytest.raises(SerializationError, match="plan"):
        CODEC.decode("{}", Old)


def test_a_model_that_the_first_release_stored_reads_as_it_did():
    text = '{"$":"instance","class":"Patch","v":{"name":"Bo","address":{"$":"instance","class":"Address",'
    text += '"v":{"city":null,"zip":"1"}},"id":{"$":"UUID","v":"00000000-0000-0000-0000-000000000007"},"more":1}}'
    expected = Patch(name="Bo", address=Address(city=None, zip="1"), id=UUID(int=7), more=1)
    assert observe(CODEC.decode(text, Patch)) == observe(expected)


def test_a_pydantic_that_is_too_old_is_named(monkeypatch):
    monkeypatch.setattr(pydantic, "VERSION", "2.9.2")
    with pytest.raises(SerializationError, match=r"pydantic 2\.10 or later, and this is 2\.9\.2"):
        CODEC.encode_untyped(Address())


CALL = {"id": "c", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
COMPLETION = {
    "id": "a",
    "object": "chat.completion",
    "created": 1,
    "model": "m",
    "usage": {"total_tokens": 2},
    "choices": [{"index": 0, "finish_reason": "new reason", "message": {"role": "assistant", "tool_calls": [CALL]}}],
    "from_the_future": {"a": [1]},
}
RESPONSE = {
    "id": "r",
    "object": "response",
    "created_at": 1,
    "model": "m",
    "tools": [],
    "tool_choice": "auto",
    "output": [
        {"type": "message", "id": "m", "role": "assistant", "content": [{"type": "output_text", "text": "hi"}]},
        {"type": "function_call", "call_id": "c", "name": "refund", "arguments": "{}"},
    ],
}
MESSAGE = {
    "id": "m",
    "type": "message",
    "role": "assistant",
    "model": "m",
    "stop_reason": "tool_use",
    "usage": {"input_tokens": 1, "output_tokens": 2},
    "content": [
        {"type": "text", "text": "hi"},
        {"type": "tool_use", "id": "t", "name": "refund", "input": {"cents": [5]}},
        {"type": "from_the_future", "data": 1},
    ],
}


@only_if_thorough
@pytest.mark.parametrize(
    ("package", "body", "ask"),
    [
        ("openai", COMPLETION, lambda client: client.chat.completions.create(model="m", messages=[])),
        ("openai", RESPONSE, lambda client: client.responses.create(model="m", input="hi")),
        ("anthropic", MESSAGE, lambda client: client.messages.create(model="m", messages=[], max_tokens=1)),
    ],
    ids=["completion", "response", "message"],
)
def test_what_a_language_models_client_gives_comes_back(package, body, ask):
    library = __import__(package)
    http = __import__(library.DefaultHttpxClient.__mro__[1].__module__.partition(".")[0])
    headers = {"content-type": "application/json", "x-request-id": "req_1", "request-id": "req_1"}
    mock = http.MockTransport(lambda request: http.Response(200, headers=headers, content=json.dumps(body)))
    with http.Client(transport=mock) as transport:
        answer = ask(library.Client(api_key="none", base_url="http://localhost", http_client=transport))
    comes_back(answer)
    back = CODEC.decode(CODEC.encode_untyped(answer), type(answer))
    assert (back.to_dict(warnings=False), back._request_id) == (answer.to_dict(warnings=False), "req_1")


class Reminder(BaseModel):
    patch: Patch

    @pydantic.model_validator(mode="after")
    def check(self):
        assert not expired
        return self


expired = []


class Users(Agent):
    async def update(self):
        self.tasks.run(self.apply, Reminder(patch=Patch(name="Bo")), run_id="r")
        expired.append(True)
        return await self.tasks.wait("r")

    @task("apply")
    async def apply(self, reminder: Reminder, step):
        await step.sleep("wait", "1 day")
        return reminder.patch.model_dump(exclude_unset=True)


async def test_a_parked_run_gets_its_input_as_it_was_given(sim):
    expired.clear()
    async with sim.open_host([Users]) as host:
        assert (await host.get(Users, "a").update()).result == {"name": "Bo"}


async def charge(bank: str, address: Address) -> Node: ...


def decorated(function):
    return functools.wraps(function)(lambda *args: function(*args))


@pytest.mark.parametrize("runner", [aio.run_in_asyncio, asyncio.to_thread, trio.to_thread.run_sync])
def test_a_bridge_gives_the_type_of_its_function(runner):
    assert result_type(runner, (charge, "bank")) is Node
    assert result_type(aio.run_in_asyncio, (runner, functools.partial(charge, "bank"))) is Node


def test_a_decorator_over_a_partial_keeps_its_annotations():
    function = decorated(functools.partial(charge, "bank"))
    assert (input_type(function), result_type(function), input_type(decorated(len))) == (Address, Node, Any)


class ZoneName(str):
    """As pydantic-extra-types' `TimeZoneName` and numpy's `str_` are."""


@pytest.mark.parametrize(
    "zone", [ZoneInfo.no_cache(ZoneName("Asia/Tokyo")), timezone(timedelta(hours=9), ZoneName("JST"))], ids=str
)
def test_a_zone_may_be_named_by_a_subclass_of_str(zone):
    value = datetime(2030, 1, 1, tzinfo=zone)
    back = CODEC.decode(CODEC.encode(value))
    assert (back.isoformat(), back.tzname()) == (value.isoformat(), "JST")
