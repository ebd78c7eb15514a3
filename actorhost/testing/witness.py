"""Sees the calls and the steps of a simulation: it tells them in the story, and makes steps fail."""

from __future__ import annotations

import functools
import inspect
import reprlib
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from types import CodeType

from actorhost.capabilities.tasks.errors import NonRetryableError, SimulatedStepError
from actorhost.core.bridge.crossing import run_in_asyncio
from actorhost.core.ids import ObjectId
from actorhost.core.world import StepTry
from actorhost.testing.faults import Fault, is_users
from actorhost.testing.timeline import Timeline

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 60


def call_text(name: str, args: Sequence[object], kwargs: Mapping[str, object] = {}) -> str:
    return f"{name}({', '.join([*map(_show, args), *(f'{key}={_show(value)}' for key, value in kwargs.items())])})"


def name_of(fn: object) -> str:
    fn = inspect.unwrap(fn.func if isinstance(fn, functools.partial) else fn)  # type: ignore[arg-type]
    return str(getattr(fn, "__qualname__", type(fn).__qualname__)).rpartition("<locals>.")[2]


def _show(value: object) -> str:
    if callable(value) and hasattr(value, "__qualname__"):
        return name_of(value)
    if isinstance(value, list | tuple) and value and all(isinstance(each, type) for each in value):
        return f"[{', '.join(map(name_of, value))}]"
    return f"<{type(value).__name__}>" if type(value).__repr__ is object.__repr__ else _brief.repr(value)


class StepWitness:
    def __init__(self, timeline: Timeline) -> None:
        self.on_opening: Callable[[str, Sequence[Fault]], None] = lambda point, faults: None
        """Is told which faults could strike a step at the point that it has just reached."""
        self.reached: set[str] = set()
        self.handlers: set[CodeType] | None = None
        """If this is a set, the user's functions that reach a step are added to it."""
        self.has_failed_a_step_for_good = False
        """Whether it was told to, or has struck one that is never tried again."""
        self.has_stop_hooks = False
        """Whether a capability of the user's hears when its object is killed."""
        self.journals: dict[tuple[str, str], str] = {}
        """That of each run's latest attempt, by its object's digits and its id."""
        self._timeline = timeline
        self._due: list[tuple[Fault, ObjectId | None]] = []

    def strike(self, fault: Fault, id: ObjectId | None) -> None:
        """It strikes the callback that is about to begin or has just ended, or else the next."""
        self._due.append((fault, id))

    @property
    def has_missed(self) -> bool:
        return bool(self._due)

    def call_began(self, id: ObjectId, method: str, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        self._timeline.retell(f"call:{method}", lambda: f"call {call_text(method, args, kwargs)}")

    def call_returned(self, id: ObjectId, method: str, value: object) -> None:
        self._timeline.tell(id, lambda: f"{method}() returns {_show(value)}")

    def stop_hook_installed(self, hook: Callable[..., object]) -> None:
        self.has_stop_hooks |= not hook.__module__.startswith("actorhost.")

    def claim_is_durable(self, id: ObjectId, run_id: str, journal: str) -> None:
        self.journals[id.hex, run_id] = journal

    def step_reached(self, name: str) -> None:
        self.reached.add(name)
        if self.handlers is not None:
            self.handlers.update(frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()) if is_users(frame))

    def before_callback(self, id: ObjectId, step: StepTry) -> Exception | None:
        fn, *args = step.args if _is_bridge(step.fn) and step.args else (step.fn, *step.args)
        point = f"step:{step.name}:before"
        self._timeline.retell(point, lambda: f"step {step.name!r} begins: {call_text(name_of(fn), args)}")
        if step.kind == "transaction":
            return None
        self.on_opening(point, ["step_error", "step_outage"] if step.kind == "do" else ["step_error"])
        return self._error_for(self._take(id, step, ("step_error", "step_outage")))

    async def after_callback(self, id: ObjectId, step: StepTry, result: str | Exception) -> str | Exception:
        point = f"step:{step.name}:after"
        self._timeline.retell(point, lambda: _ending(step.name, result))
        if step.kind == "transaction" or isinstance(result, Exception):
            return result
        self.on_opening(point, ["step_error_after", "step_timeout"] if step.time_out else ["step_error_after"])
        fault = self._take(id, step, ("step_error", "step_error_after", "step_outage", "step_timeout"))
        if fault == "step_timeout" and step.time_out is not None:
            return await step.time_out()
        return self._error_for(fault) or result

    def _take(self, id: ObjectId, step: StepTry, wanted: Sequence[Fault]) -> Fault | None:
        for fault, target in self._due:
            if fault in wanted and target in (None, id):
                self._due.remove((fault, target))
                self.has_failed_a_step_for_good |= step.at_most_once or fault == "step_outage"
                return fault
        return None

    def _error_for(self, fault: Fault | None) -> Exception | None:
        if fault == "step_outage":
            return NonRetryableError("the simulator has made this step fail for good")
        return None if fault is None else SimulatedStepError("the simulator has made this try fail")


def _is_bridge(fn: object) -> bool:
    return getattr(fn, "__name__", None) == run_in_asyncio.__name__


def _ending(name: str, result: str | Exception) -> str:
    if isinstance(result, Exception):
        return f"step {name!r} raises {_show(result)}"
    return f"step {name!r} ends" + ("" if result == "null" else f", giving {result[:60]}{'...' * (len(result) > 60)}")
