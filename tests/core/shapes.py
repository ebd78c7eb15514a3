"""Classes of every kind that can be stored."""

from __future__ import annotations

import collections
import dataclasses
import enum
from datetime import datetime
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, NotRequired, TypedDict, TypeVar

import attrs
import pydantic

T = TypeVar("T")
UserId = NewType("UserId", int)


class Colour(enum.Enum):
    RED = "red"
    PAIR = (1, 2)


class Level(enum.IntEnum):
    LOW = 1


class Mode(enum.StrEnum):
    FAST = "fast"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


@attrs.frozen
class Order:
    id: str
    cents: int = 0


@attrs.frozen
class RushOrder(Order):
    fee: int = 0


@dataclasses.dataclass(frozen=True)
class Deposit:
    cents: int


@dataclasses.dataclass(frozen=True)
class Withdrawal:
    cents: int


class Point(NamedTuple):
    x: int
    colour: Colour = Colour.RED


class Chain(NamedTuple):
    rest: Chain | None


class Pair(NamedTuple, Generic[T]):
    first: T
    rest: list[T]


class Envelope(TypedDict, Generic[T]):
    body: T


Span = collections.namedtuple("Span", "start end")


class Line(TypedDict):
    order: Order
    count: int


class Note(TypedDict):
    text: str
    at: NotRequired[datetime]


@attrs.frozen
class Box(Generic[T]):
    item: T


@attrs.frozen
class OrderBox(Box[Order]):
    label: str


@dataclasses.dataclass
class Page(Generic[T]):
    items: list[T]

    def __post_init__(self):
        self.ids = [getattr(item, "id", None) for item in self.items]


@attrs.define
class Tree:
    children: list[Tree]


@dataclasses.dataclass
class Link:
    next: Link | Fork | None
    weight: int = 0


@dataclasses.dataclass
class Fork:
    next: Link | Fork | None
    weight: int = 0


@attrs.define
class Account:
    _secret: str
    owner: UserId = attrs.field(kw_only=True, alias="user")
    tags: tuple[str, ...] = attrs.field(default=(), converter=tuple)
    visits: int = attrs.field(init=False, default=0)

    def visited(self):
        self.visits += 1
        return self


@attrs.frozen
class Priced:
    cents: int
    order: Order = attrs.field(init=False)

    @order.default
    def _order(self):
        return Order("derived", self.cents)


@dataclasses.dataclass(frozen=True, kw_only=True, slots=True)
class Square:
    side: int
    area: int = dataclasses.field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "area", self.side**2)


@attrs.frozen
class Loose:
    anything: Any


@attrs.frozen
class Marked:
    kind: Literal["a", 1, Colour.RED]
    size: Annotated[int, "cm"]
    ratio: float


class Customer(pydantic.BaseModel, arbitrary_types_allowed=True):
    name: str = pydantic.Field(alias="fullName")
    since: pydantic.AwareDatetime | None = None
    age: pydantic.PositiveInt = 1
    last: Order | None = None
    friends: list[Customer] = []
    mode: Mode = Mode.FAST


class Open(pydantic.BaseModel, extra="allow"):
    pass


class Session(pydantic.BaseModel):
    _token: str = ""

    def with_token(self, token):
        self._token = token
        return self


class Reply(pydantic.BaseModel, Generic[T]):
    data: T


class Deposits(pydantic.RootModel[list[Deposit]]):
    pass
