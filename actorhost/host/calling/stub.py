"""Stubs and namespaces: how objects are addressed."""

from __future__ import annotations

import functools
import types
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, Generic, TypeVar, cast

from actorhost.core.checks import suggest
from actorhost.core.errors import InvalidInputError, UnknownMethodError
from actorhost.core.ids import ObjectId, named_id, parse_id, unique_id
from actorhost.host.calling.caller import Caller
from actorhost.host.calling.calls import make_call
from actorhost.host.calling.client import Client
from actorhost.host.calling.encoding import encode_arguments, reduce_stub
from actorhost.host.calling.finding import list_ids
from actorhost.host.calling.message import Kind, Message
from actorhost.host.calling.methods import Addressable, Method, refuse
from actorhost.host.calling.streams import Stream

O = TypeVar("O", bound=Addressable)  # noqa: E741


class Namespace(Generic[O]):
    """The objects of one class. One that an instance got from its `ctx` gives stubs that belong to that instance."""

    def __init__(self, client: Client, cls: type[O], owner: Caller | None) -> None:
        self.name = client.namespace_of(cls)
        self._client = client
        self._owner = owner

    def id_from_name(self, name: str) -> ObjectId:
        """The id for a name, which is the same on every host."""
        return named_id(self.name, name)

    def new_unique_id(self) -> ObjectId:
        return unique_id(self.name, self._client.random)

    def id_from_string(self, text: str) -> ObjectId:
        """The inverse of `str(id)`. An id of another namespace is refused."""
        return parse_id(self.name, text)

    def get(self, name_or_id: str | ObjectId) -> O:
        """A stub. Nothing wakes until it is called."""
        return cast(O, Stub(self._client, self._id(name_or_id), self._owner))

    async def exists(self, name_or_id: str | ObjectId) -> bool:
        """Whether the object has stored anything. One that has only been read has not. Nothing is woken."""
        message = Message(self._id(name_or_id), Kind.EXISTS, "exists", ())
        return cast(bool, await make_call(self._client, message, self._owner))

    def list(self, labels: Mapping[str, str] | None = None) -> AsyncIterator[ObjectId]:
        """The ids of the objects that exist and have all of `labels`, in the order of their digits. None is woken."""
        return list_ids(self._client, self._owner, self.name, labels)

    def _id(self, name_or_id: str | ObjectId) -> ObjectId:
        if not isinstance(name_or_id, ObjectId):
            return named_id(self.name, name_or_id)
        if name_or_id.namespace != self.name:
            raise InvalidInputError(f"{name_or_id!r} is not an id of the namespace {self.name!r}")
        return name_or_id


class Stub:
    """Stands for an object, through any number of its activations.

    A stub that an instance made or received belongs to it: wherever the stub is used, its calls wait for that
    instance's writes, and are refused once that instance is dead.
    """

    # These names are mangled, so that every ordinary name is left to the object.
    def __init__(self, client: Client, id: ObjectId, owner: Caller | None) -> None:
        self.__dict__.update(_Stub__client=client, _Stub__id=id, _Stub__owner=owner)

    __client: Client
    __id: ObjectId
    __owner: Caller | None

    def __getattr__(self, name: str) -> Callable[..., object]:
        call = self.__dict__[name] = _bind(self.__client, self.__id, self.__owner, name)
        return call

    def __setattr__(self, name: str, value: object) -> None:
        methods = self.__client.methods.get(self.__id.namespace)
        raise refuse(
            Stub if methods is None else methods.cls, name, "it is an attribute. Set it in an `async def` method."
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stub) and other.__id == self.__id

    def __hash__(self) -> int:
        return hash(self.__id)

    def __repr__(self) -> str:
        return f"<stub of {self.__id!r}>"

    def __copy__(self) -> Stub:
        return self

    def __deepcopy__(self, memo: object) -> Stub:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_stub(self.__id, self.__client)


def _bind(client: Client, id: ObjectId, owner: Caller | None, name: str) -> Callable[..., object]:
    """What a stub gives for one of its object's methods."""
    if name == "fetch":
        from actorhost.host.calling.fetch import fetch

        return functools.partial(fetch, client, id, owner=owner)
    method = client.methods[id.namespace][name] if id.namespace in client.methods else None
    streams = _streams_by_outline(client, id, name) if method is None else method.streams
    start, kind = (Stream, Kind.STREAM) if streams else (make_call, Kind.CALL)
    bare = Message(id, kind, name, ())

    def call(*args: object, **kwargs: object) -> object:
        message = Message(id, kind, name, encode_arguments(args, kwargs, client, name)) if args or kwargs else bare
        return start(client, message, owner)

    if method is not None:
        call.__dict__.update(__wrapped__=method.function, __addressee__=(call.__code__, client, id, method))
    return call


def addressee(fn: object) -> tuple[Client, ObjectId, Method] | None:
    """What `fn` calls, if it is a stub's method. A decorator's wrapper has its attributes too, and is not."""
    if isinstance(fn, types.FunctionType) and (found := fn.__dict__.get("__addressee__")) and found[0] is fn.__code__:
        return found[1], found[2], found[3]
    return None


def _streams_by_outline(client: Client, id: ObjectId, name: str) -> bool:
    """For a stub that has come from another process, of a class that this one has never been shown."""
    methods = client.outlines[id.namespace]["methods"] if id.namespace in client.outlines else {}
    if name not in methods:
        raise UnknownMethodError(f"{id!r} has no method {name!r} that a stub can call. {suggest(name, methods)}")
    return methods[name]


def id_of(target: object) -> ObjectId:
    if isinstance(target, ObjectId):
        return target
    if not isinstance(target, Stub):
        raise InvalidInputError(f"expected a stub or an id, as from host.get(cls, name), not {target!r}")
    id: ObjectId = target.__dict__["_Stub__id"]
    return id


def class_of(stub: object) -> type[Addressable] | None:
    """None if this process has not been shown it."""
    methods = stub.__dict__["_Stub__client"].methods.get(id_of(stub).namespace) if isinstance(stub, Stub) else None
    return None if methods is None else methods.cls
