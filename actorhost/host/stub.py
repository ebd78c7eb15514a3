"""Stubs and namespaces: how objects are addressed."""

from __future__ import annotations

import functools
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import TYPE_CHECKING, Any, Generic, cast

import attrs

from actorhost.core.errors import InvalidInputError
from actorhost.host.calls import make_call, open_stream
from actorhost.host.copying import pickle_by_reference
from actorhost.host.ids import ObjectId
from actorhost.host.methods import Method, find_method, refuse
from actorhost.host.object import O

if TYPE_CHECKING:
    from actorhost.host.activation import Activation
    from actorhost.host.host import Host


@attrs.define
class _Holder:
    """The instance that a namespace's stubs belong to, if any, and the methods that all its stubs share."""

    owner: Activation | None
    methods: dict[str, Method]


class Namespace(Generic[O]):
    """The objects of one class. One that an instance got from its `ctx` gives stubs that belong to that instance."""

    def __init__(self, host: Host, cls: type[O], holder: _Holder | None = None) -> None:
        self.name = cls.__namespace__
        self._host = host
        self._class = cls
        self._holder = holder or _Holder(None, {})

    def _for(self, owner: Activation | None) -> Namespace[O]:
        return Namespace(self._host, self._class, _Holder(owner, self._holder.methods))

    def id_from_name(self, name: str) -> ObjectId:
        """The id for a name, which is the same on every host."""
        return ObjectId.from_name(self.name, name)

    def new_unique_id(self) -> ObjectId:
        return ObjectId.unique(self.name, self._host.runtime.world.random)

    def id_from_string(self, text: str) -> ObjectId:
        """The inverse of `str(id)`. An id of another namespace is refused."""
        return ObjectId.from_string(self.name, text)

    def get(self, name_or_id: str | ObjectId) -> O:
        """A stub. Nothing wakes until it is called."""
        if not isinstance(name_or_id, ObjectId):
            name_or_id = self.id_from_name(name_or_id)
        elif name_or_id.namespace != self.name:
            raise InvalidInputError(f"{name_or_id!r} is not an id of the namespace {self.name!r}")
        return cast(O, Stub(self, name_or_id))

    def list(self) -> AsyncIterator[ObjectId]:
        """The ids of the objects that have a file, in the order of their digits. Nothing is woken."""
        return _Ids(self._host, self.name)

    def _bind(self, id: ObjectId, name: str) -> Callable[..., object]:
        owner, methods = self._holder.owner, self._holder.methods
        if name == "fetch":
            from actorhost.host.fetch import fetch

            return functools.partial(fetch, self._host, id, owner=owner)
        method = methods.get(name) or methods.setdefault(name, find_method(self._class, name))
        host, start = self._host, open_stream if method.streams else make_call

        def call(*args: object, **kwargs: object) -> object:
            return start(host, id, method, args, kwargs, owner)

        call.__wrapped__ = method.function  # type: ignore[attr-defined]
        return call


class _Ids:
    """A listing. Any thread may ask for one, but it is read on its host's."""

    def __init__(self, host: Host, namespace: str) -> None:
        self._runtime = host.runtime
        self._ids = cast("AsyncGenerator[ObjectId, None]", host.runtime.store.ids(namespace))
        self.aclose = self._ids.aclose

    def __aiter__(self) -> _Ids:
        return self

    async def __anext__(self) -> ObjectId:
        self._runtime.check_caller()
        return await anext(self._ids)


class Stub:
    """Stands for an object, through any number of its activations.

    A stub that an instance made or received belongs to it: wherever the stub is used, its calls wait for that
    instance's writes, and are refused once that instance is dead.
    """

    # These names are mangled, so that every ordinary name is left to the object.
    def __init__(self, namespace: Namespace[Any], id: ObjectId) -> None:
        self.__dict__.update(_Stub__namespace=namespace, _Stub__id=id)

    __namespace: Namespace[Any]
    __id: ObjectId

    def __getattr__(self, name: str) -> Callable[..., object]:
        call = self.__dict__[name] = self.__namespace._bind(self.__id, name)
        return call

    def __setattr__(self, name: str, value: object) -> None:
        raise refuse(self.__namespace._class, name, "it is an attribute. Set it in an `async def` method.")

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
        namespace = self.__namespace._for(None)
        return pickle_by_reference(Stub(namespace, self.__id), namespace._holder)


def id_of(target: object) -> ObjectId:
    if isinstance(target, ObjectId):
        return target
    if not isinstance(target, Stub):
        raise InvalidInputError(f"expected a stub or an id, as from host.get(cls, name), not {target!r}")
    id: ObjectId = target.__dict__["_Stub__id"]
    return id
