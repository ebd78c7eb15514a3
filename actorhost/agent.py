"""`Agent`: an object with every capability installed, and its methods as their registries."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, ClassVar, TypeVar

from actorhost.capabilities.scheduler.schedule import Schedule
from actorhost.capabilities.scheduler.scheduler import Scheduler
from actorhost.capabilities.streams.streams import Streams
from actorhost.capabilities.tasks.options import TaskOptions
from actorhost.capabilities.tasks.snapshots import FailedRun
from actorhost.capabilities.tasks.step import Step
from actorhost.capabilities.tasks.tasks import IS_HANDLER, Tasks
from actorhost.core.checks import check_name
from actorhost.core.errors import InvalidInputError
from actorhost.host.context import Context
from actorhost.host.object import IS_HOOK, DurableObject, EnvT
from actorhost.lifecycle.lifecycle import Lifecycle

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
        raise InvalidInputError(f'@{kind} needs the name to store it under: @{kind}("{name.__name__}")')
    check_name(name, f"the name of a {kind}")

    def mark(method: Any) -> Any:
        setattr(method, _MARKS, (*getattr(method, _MARKS, ()), (kind, name)))
        return method

    return mark


def _marked(cls: type, kind: str) -> dict[str, str]:
    """From stored names to attributes. An override keeps the name that a base class gave it."""
    found: dict[str, str] = {}
    for base in reversed(cls.__mro__):
        own: dict[str, str] = {}
        for attribute, value in vars(base).items():
            for marked_kind, name in getattr(value, "__dict__", {}).get(_MARKS, ()):
                if marked_kind == kind and own.setdefault(name, attribute) != attribute:
                    raise InvalidInputError(f"{base.__name__}.{own[name]} and .{attribute} are both @{kind}({name!r})")
        found |= own
    return found


class Agent(DurableObject[EnvT]):
    """A `DurableObject` with `lifecycle`, `tasks`, `scheduler` and `streams`. One that is never used costs no write.

    A method marked `@task` or `@callback` can be passed wherever its name is expected, and then its types are checked.
    """

    task_options: ClassVar[TaskOptions] = TaskOptions()

    __tasks__: ClassVar[Mapping[str, str]] = {}
    __callbacks__: ClassVar[Mapping[str, str]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.__tasks__, cls.__callbacks__ = _marked(cls, "task"), _marked(cls, "callback")
        cls.__unreachable__ = {
            **cls.__unreachable__,
            "on_error": IS_HOOK,
            **dict.fromkeys(cls.__tasks__.values(), IS_HANDLER),
            **dict.fromkeys(cls.__callbacks__.values(), "it is a schedule's callback. Use scheduler.set()."),
        }

    def __init__(self, ctx: Context, env: EnvT) -> None:
        super().__init__(ctx, env)
        on_error = None if type(self).on_error is Agent.on_error else self.on_error
        self.scheduler = Scheduler(_bound(self, self.__callbacks__), on_error=on_error)
        self.tasks = Tasks(_bound(self, self.__tasks__), self.task_options, on_error=on_error)
        self.streams = Streams()
        self.lifecycle = Lifecycle.install(self).use(self.scheduler).use(self.tasks).use(self.streams)

    async def on_error(self, error: Exception, source: FailedRun | Schedule) -> None:
        """Runs once for each run that fails, and each schedule that is out of attempts. Both are logged anyway."""

    async def destroy(self) -> None:
        """Remove this object, with its runs, schedules and streams. See `Context.destroy`."""
        self.ctx.destroy()


def _bound(agent: Agent[Any], methods: Mapping[str, str]) -> dict[str, Any]:
    return {name: getattr(agent, attribute) for name, attribute in methods.items()}
