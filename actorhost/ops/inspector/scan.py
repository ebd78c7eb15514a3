"""Which objects have runs in one of the `STATES`. No index knows, so a thread keeps looking through the objects."""

from __future__ import annotations

import heapq
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator

import attrs

from actorhost.core.errors import ActorHostError
from actorhost.core.ids import ObjectId
from actorhost.ops.source import ObjectSource
from actorhost.ops.views.common import SHOWN_ROWS, View
from actorhost.ops.views.runs import newest_runs, runs_of, tally_runs

STATES = ("failed", "compensating", "waiting")

SHOWN_PROBLEMS = 5
BATCH = 200
FIRST_SHARE = 0.3
LATER_SHARE = 0.05
"""Of one core: until each file has been read once, and from then on."""
STINT_SECONDS = 0.02
"""How much work is done between two rests."""
PAUSE_SECONDS = 1.0
"""Between passes."""


@attrs.frozen
class _Found:
    """Only this is kept of an object's runs, so that memory does not grow with them."""

    count: int
    """It stops at one more than a page shows."""
    newest: str


class RunScan:
    def __init__(self, source: ObjectSource) -> None:
        self._source = source
        self._stamps: dict[ObjectId, int | None] = {}
        self._wanted = threading.Event()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="actorhost-inspector-scan", daemon=True)
        self._lock = threading.Lock()  # Over all that follows.
        self._found: dict[str, dict[ObjectId, _Found]] = {state: {} for state in STATES}
        self._counts: Counter[str] = Counter()
        self._uncounted: Counter[str] = Counter()
        self._problems: dict[ObjectId | None, str] = {}
        self._urgent: set[ObjectId] = set()
        self._looked_at = 0
        self._complete = False

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._wanted.set()
        if self._thread.is_alive():
            self._thread.join()

    def want(self, first: Iterable[ObjectId]) -> None:
        """Ask for another pass. With nobody asking there is none. The objects in `first` do not wait their turn."""
        with self._lock:
            self._urgent.update(first)
        self._wanted.set()

    def progress(self) -> View:
        """A state is `uncounted` if some object has more such runs than were counted."""
        with self._lock:
            return {
                "looked_at": self._looked_at,
                "complete": self._complete,
                "runs": {state: self._counts[state] for state in STATES},
                "uncounted": {state: self._uncounted[state] > 0 for state in STATES},
            }

    def newest(self, state: str) -> View:
        with self._lock:
            found, problems = self._found[state].copy(), self._problems.copy()
            more = self._counts[state] > SHOWN_ROWS
        runs: list[View] = []
        for id, each in heapq.nlargest(SHOWN_ROWS, found.items(), key=lambda item: item[1].newest):
            if len(runs) == SHOWN_ROWS and runs[-1]["created_at"] > each.newest:
                break
            try:
                own = runs_of(self._source, id, state, SHOWN_ROWS)
            except ActorHostError as error:
                if not self._source.was_deleted(id, error):
                    problems[id] = str(error)  # The scan reads no journal, so this may be news.
            else:
                runs = newest_runs([*runs, *own], SHOWN_ROWS)
        return {"runs": runs, "more": more, "problems": [*problems.values()][:SHOWN_PROBLEMS], "unread": len(problems)}

    def _run(self) -> None:
        while not self._stopped.is_set():
            self._wanted.clear()
            try:
                self._pass()
            except (ActorHostError, OSError) as error:
                self._note(None, {}, str(error))
            else:
                self._note(None, {}, None)
            self._stopped.wait(PAUSE_SECONDS)
            if not self._stopped.is_set():
                self._wanted.wait()

    def _pass(self) -> None:
        unseen = set(self._stamps)
        self._looked_at = 0
        began = time.thread_time()
        for batch in self._batches():
            self._look(batch)
            unseen.difference_update(batch)
            self._looked_at += len(batch)
            if time.thread_time() - began > STINT_SECONDS:
                with self._lock:
                    urgent = [self._urgent.pop() for _ in range(min(BATCH, len(self._urgent)))]
                self._look(urgent)
                share = LATER_SHARE if self._complete else FIRST_SHARE
                self._stopped.wait((time.thread_time() - began) * (1 / share - 1))
                began = time.thread_time()
            if self._stopped.is_set():
                return
        for id in unseen:
            del self._stamps[id]
            self._note(id, {}, None)
        self._complete = True

    def _batches(self) -> Iterator[list[ObjectId]]:
        for namespace in self._source.namespaces():
            after = ""
            while listings := self._source.listings(namespace, after, BATCH):
                yield [id for id, _ in listings]
                after = listings[-1][0].hex

    def _look(self, ids: list[ObjectId]) -> None:
        """Read those that have changed."""
        versions = self._source.versions(ids)
        changed = [id for id in ids if id not in versions or self._stamps.get(id) != hash(versions[id])]
        for id in self._source.reading_ahead(changed):
            found, problem, mark = {}, None, None
            try:
                if (version := versions.get(id)) is not None:
                    tallies = tally_runs(self._source, id, STATES, SHOWN_ROWS + 1)
                    found = {state: _Found(*tally) for state, tally in tallies.items()}
                    mark = hash(version) if version.is_settled else None
            except Exception as error:  # One strange object must not end the scan.
                problem = str(error)
            self._stamps[id] = mark
            self._note(id, found, problem)

    def _note(self, id: ObjectId | None, found: dict[str, _Found], problem: str | None) -> None:
        """An `id` of None stands for the source as a whole."""
        with self._lock:
            self._problems.pop(id, None)
            if problem is not None:
                self._problems[id] = problem
            if id is not None:
                for state, objects in self._found.items():
                    for each, sign in ((objects.pop(id, None), -1), (found.get(state), 1)):
                        if each is not None:
                            self._counts[state] += sign * each.count
                            self._uncounted[state] += sign * (each.count > SHOWN_ROWS)
                    if state in found:
                        objects[id] = found[state]
