"""Undoes a run. Only the names of its compensations are stored, so its handler is replayed to get the functions."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable

from actorhost.capabilities.tasks.attempt.attempt import Attempt
from actorhost.capabilities.tasks.attempt.journal import Journal, Undo
from actorhost.capabilities.tasks.attempt.requests import reply_type
from actorhost.capabilities.tasks.attempt.search import Search, SearchJournal, is_due
from actorhost.capabilities.tasks.errors import TaskReplayDivergedError
from actorhost.capabilities.tasks.steps.request import outcome_in
from actorhost.capabilities.tasks.tables.events import Events
from actorhost.capabilities.tasks.tables.runs import Run
from actorhost.capabilities.tasks.tables.steps import StepRecord, Steps, StepState
from actorhost.core.errors import is_storage_fault
from actorhost.host.messaging.protocol import Status
from actorhost.lifecycle.capability import Services


class Collector:
    def __init__(
        self,
        services: Services,
        run: Run,
        steps: Steps,
        events: Events,
        call_handler: Callable[[Attempt, Journal, None], Awaitable[object]],
    ) -> None:
        self._services = services
        self._run = run
        self._steps = steps
        self._events = events
        self._call_handler = call_handler
        self._found: dict[str, Undo] = {}

    async def undo(self, attempt: Attempt) -> None:
        """The handler of a run that has a cause. If a compensation is missing, none is run, since order matters."""
        records = self._steps.read(self._run.number)
        self._take_late_results(Journal(attempt, self._steps, self._events, records), records)
        for strict in (False, True):
            error = await self._search(records, strict)
            records = self._steps.read(self._run.number)
            due = [record.name for record in records if is_due(record)]
            if not (missing := [name for name in due if name not in self._found]):
                break
        else:
            if error is not None and is_storage_fault(error):
                raise error
            instead = "" if error is None else f" It raised {error!r}."
            raise TaskReplayDivergedError(
                f"the handler no longer registers the compensation {missing[0]!r}.{instead} "
                "Put it back, and call tasks.retry()."
            ) from error
        journal = Journal(attempt, self._steps, self._events, records)
        for name in reversed(due):
            await self._found[name](attempt, journal)

    def _take_late_results(self, journal: Journal, records: list[StepRecord]) -> None:
        """A call or a child that has succeeded since the run was cancelled may have a compensation that follows it."""
        for record in records:
            if record.kind in ("call", "run") and record.state is StepState.WAITING:
                reply = journal.event_for(record, reply_type(record.name))
                if reply is not None and (outcome := outcome_in(reply)).status is Status.RETURNED:
                    journal.consume(reply)
                    journal.complete(record, outcome.text)

    async def _search(self, records: list[StepRecord], strict: bool) -> Exception | None:
        """Gives what the handler has raised, if anything."""
        search = Search(self._services, self._run)
        journal = SearchJournal(search, self._steps, self._events, records, self._found, strict=strict)
        await search.replay(functools.partial(self._call_handler, search, journal, None), journal)
        return search.error
