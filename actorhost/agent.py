"""`Agent`: an object with every capability installed, and its methods as their registries."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, ClassVar, TypeVar

from actorhost.capabilities.scheduler.schedule import Schedule
from actorhost.capabilities.scheduler.scheduler import Scheduler
from actorhost.capabilities.streams.streams import Streams
from actorhost.capabilities.tasks.options import TaskOptions
from actorhost.capabilities.tasks.snapshots import FailedRun
from actorhost.capabilities.tasks.steps.step import Step
from actorhost.capabilities.tasks.tasks import IS_HANDLER, Tasks
from actorhost.core.checks import check_name
from actorhost.core.errors import InvalidInputError
from actorhost.core.times import Duration
from actorhost.host.api.context import Context
from actorhost.host.api.object import IS_HOOK, DurableObject, EnvT
from actorhost.lifecycle.lifecycle import Lifecycle
from actorhost.lifecycle.registry import check_function
from actorhost.lifecycle.retention import check_retention

TaskMethod = TypeVar("TaskMethod", bound=Callable[[Any, Any, Step], Awaitable[object]])
CallbackMethod = TypeVar("CallbackMethod", bound=Callable[[Any, Any, Schedule], object])

_MARKS = "__actorhost_names__"


def task(name: str) -> Callable[[TaskMethod], TaskMethod]:
    """Mark an Agent's `async def method(self, input, step)` as a task. Runs are stored under `name`."""
    return _marker("task", name)


def callback(name: str) -> Callable[[CallbackMethod], CallbackMethod]:
    """Mark an Agent's `method(self, payload, schedule)` as a callback. Schedules are stored under `name`."""
    return _marker("callback", name)


def _marker(kind: str, name: Any) -> Callable[[Any], Any]:
    if callable(name):
        example = getattr(name, "__name__", "name")
        raise InvalidInputError(f'@{kind} needs the name to store it under: @{kind}("{example}")')
    check_name(name, f"the name of a {kind}")

    def mark(method: Any) -> Any:
        function = _function_of(method)
        if not callable(function) or not isinstance(getattr(function, "__dict__", None), dict):
            raise InvalidInputError(f"@{kind}({name!r}) belongs on a method, not on {method!r}")
        setattr(function, _MARKS, (*_marks(function), (kind, name)))
        return method

    return mark


def _function_of(value: Any) -> Any:
    return value.__func__ if isinstance(value, staticmethod | classmethod) else value


def _marks(value: object) -> tuple[tuple[str, str], ...]:
    return tuple(getattr(_function_of(value), "__dict__", {}).get(_MARKS, ()))


def _check_method(cls: type, attribute: str, *parameters: str) -> None:
    """Refuse as the class is defined what would otherwise fail each of its objects as it wakes."""
    found = inspect.getattr_static(cls, attribute)
    if inspect.isfunction(found):
        check_function(found, f"{cls.__name__}.{attribute}", ("self", *parameters))
    elif not hasattr(found, "__get__") or isinstance(found, staticmethod | classmethod):
        check_function(getattr(cls, attribute), f"{cls.__name__}.{attribute}", parameters)


def _marked(cls: type, kind: str) -> dict[str, str]:
    """From stored names to attributes. An override keeps the name that a base class gave it."""
    found: dict[str, str] = {}
    for base in reversed(cls.__mro__):
        own: dict[str, str] = {}
        for attribute, value in vars(base).items():
            for marked_kind, name in _marks(value):
                if marked_kind == kind and own.setdefault(name, attribute) != attribute:
                    raise InvalidInputError(f"{base.__name__}.{own[name]} and .{attribute} are both @{kind}({name!r})")
        found |= own
    return found


class Agent(DurableObject[EnvT]):
    """A `DurableObject` with `lifecycle`, `tasks`, `scheduler` and `streams`. One that is never used costs no write.

    A method marked `@task` or `@callback` can be passed wherever its name is expected, and then its types are checked.
    """

    task_options: ClassVar[TaskOptions] = TaskOptions()
    retain_streams_for: ClassVar[Duration | None] = None
    """How long a stream that has ended is kept. Otherwise it is kept until it is deleted."""

    __unreachable__: ClassVar[Mapping[str, str]] = {**DurableObject.__unreachable__, "on_error": IS_HOOK}
    __tasks__: ClassVar[Mapping[str, str]] = {}
    __callbacks__: ClassVar[Mapping[str, str]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.__tasks__, cls.__callbacks__ = _marked(cls, "task"), _marked(cls, "callback")
        for attribute in cls.__tasks__.values():
            _check_method(cls, attribute, "input", "step")
        for attribute in cls.__callbacks__.values():
            _check_method(cls, attribute, "payload", "schedule")
        _check_method(cls, "on_error", "error", "source")
        if not isinstance(cls.task_options, TaskOptions) and not hasattr(cls.task_options, "__get__"):
            raise InvalidInputError(f"{cls.__name__}.task_options must be TaskOptions(...), not {cls.task_options!r}")
        if not hasattr(cls.retain_streams_for, "__get__"):
            check_retention(cls.retain_streams_for, f"{cls.__name__}.retain_streams_for")
        cls.__unreachable__ = {
            **Agent.__unreachable__,
            **cls.__unreachable__,
            **dict.fromkeys(cls.__tasks__.values(), IS_HANDLER),
            **dict.fromkeys(cls.__callbacks__.values(), "it is a schedule's callback. Use scheduler.set()."),
        }

    def __init__(self, ctx: Context, env: EnvT) -> None:
        super().__init__(ctx, env)
        on_error = None if type(self).on_error is Agent.on_error else self.on_error
        self.scheduler = Scheduler(_bound(self, self.__callbacks__), on_error=on_error)
        self.tasks = Tasks(_bound(self, self.__tasks__), self.task_options, on_error=on_error)
        self.streams = Streams(retain_for=self.retain_streams_for)
        self.lifecycle = Lifecycle.install(self).use(self.scheduler).use(self.tasks).use(self.streams)

    async def on_error(self, error: Exception, source: FailedRun | Schedule) -> None:
        """Runs once for each run that fails, and each schedule that is out of attempts. Both are logged anyway."""

    async def destroy(self) -> None:
        """Remove this object, with its runs, schedules and streams. See `Context.destroy`."""
        self.ctx.destroy()


def _bound(agent: Agent[Any], methods: Mapping[str, str]) -> dict[str, Any]:
    return {name: getattr(agent, attribute) for name, attribute in methods.items()}
