"""Notes the runs that fail, since one that only a fault makes fail is a bug whatever the scenario asserts."""

from __future__ import annotations

from actorhost.core.errors import ErrorInfo
from actorhost.core.events import Event
from actorhost.core.ids import ObjectId

_AS_TOLD = ("StepInterruptedError", "TaskDeadlineExceededError", "TaskInterruptionsExhaustedError")
"""The errors that a run has asked for, with `at_most_once`, `deadline` and `interruptions`."""
_ENDS_AND_RETRY = ("task:completed", "task:failed", "task:retried")


class FailedRuns:
    def __init__(self) -> None:
        self._errors: dict[tuple[ObjectId, str, str], BaseException] = {}
        self._completed: set[tuple[ObjectId, str]] = set()
        self.setbacks = 0
        """How often a run has failed, if only as it asked to, or has been parked for an interruption."""

    def notice_event(self, event: Event) -> None:
        self.setbacks += event.type == "task:waiting" and event.payload.get("reason") == "interrupted"
        if event.source != "tasks" or event.id is None or event.type not in _ENDS_AND_RETRY:
            return
        run = ObjectId(event.namespace, event.id, event.name), event.payload["definition"], event.payload["run_id"]
        self._errors.pop(run, None)
        if event.type == "task:completed":
            self._completed.add(run[:2])
        self.setbacks += event.error is not None
        if event.error is not None and not _was_asked_for(event.error):
            self._errors[run] = event.error

    def without_errors(self) -> FailedRuns:
        """One that has only its `setbacks`."""
        bare = FailedRuns()
        bare.setbacks = self.setbacks
        return bare

    def beyond(self, others: FailedRuns) -> tuple[str, BaseException] | None:
        """One, with its error, whose task never fails among the `others`, or only completes on its named object.

        Ids vary from run to run, so the runs themselves cannot be matched.
        """
        known = {(id.namespace, definition) for id, definition, _ in others._errors}
        sound = others._completed - {run[:2] for run in others._errors}
        for (id, definition, _), error in self._errors.items():
            if (id.namespace, definition) not in known or (id.name is not None and (id, definition) in sound):
                return f"the run of {definition!r} on {id!r}", error
        return None


def _was_asked_for(error: BaseException | None) -> bool:
    """A handler may have wrapped it, and a parent has only its child's record of it."""
    for _ in range(20):
        if error is None:
            break
        if ErrorInfo._of(error).name in _AS_TOLD:
            return True
        error = error.__cause__ or error.__context__
    return False
