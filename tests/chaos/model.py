"""What the world outside has seen of the objects, and what it may therefore expect of them.

An operation is acknowledged, and must be there in the end; or was deleted, and must not; or is uncertain. Of those that
are there, the model works out what had to follow.
"""

import contextlib
import itertools
import math
from collections import Counter, defaultdict

import attrs

from actorhost import ActorHostError
from tests.chaos.subjects import TICKS, class_of

LATENESS = 2
"""In seconds. With no fault, only a wait for room in memory makes a wake late."""
WAKES = {"set_alarm": 1, "schedule": 1, "recur": TICKS}
"""How often each fires."""


@attrs.define
class Operation:
    method: str
    arguments: dict
    name: str | None = None
    """Of the object that has executed it, if one has."""
    time: float = math.inf
    moment: float = math.inf
    firings: list = attrs.field(factory=list)

    @property
    def slot(self):
        """Of the operations with one slot, each replaces the one before."""
        return "alarm" if self.method.endswith("_alarm") else self.arguments.get("slot")


class Model:
    def __init__(self, sim, start_takes):
        self.host = None
        self.start_takes = start_takes
        self.problems = []
        self.calm_until = math.inf
        self._now = sim.current_time
        self._moments = itertools.count()
        self._operations = {}
        self._acknowledged, self._doomed, self._deleted = set(), set(), set()
        self._beginnings = defaultdict(Counter)
        self._furthest = {}
        self._instances = {}
        self._sleeps = {}

    def stub(self, name):
        return self.host.get(class_of(name), name)

    def _expect(self, condition, problem):
        if not condition:
            self.problems.append(problem)

    # What happens

    def number(self, method, **arguments):
        self._operations[number := len(self._operations) + 1] = Operation(method, arguments)
        return number

    def started(self, instance):
        before, self._instances[instance.ctx.id] = self._instances.get(instance.ctx.id), instance
        if before is not None:
            with contextlib.suppress(ActorHostError):
                before.ctx.storage.kv.get("anything")
                self.problems.append(f"{instance.ctx.id!r} has two instances")

    def executed(self, name, number):
        operation = self._operations[number]
        self._expect(operation.name is None, f"call {number} was delivered twice")
        operation.name, operation.time, operation.moment = name, self._now(), next(self._moments)

    def acknowledged(self, numbers):
        self._acknowledged.update(numbers)

    def disturbed(self):
        self.calm_until = min(self.calm_until, self._now())

    def deleting(self, name):
        doomed = {number for number, operation in self._operations.items() if operation.name == name}
        self._doomed |= doomed
        return doomed

    def deleted(self, numbers):
        self._deleted |= numbers

    def fired(self, number, tick=1):
        if number is None:
            return self.problems.append("a wake fired that had been deleted or rolled back")
        operation = self._operations[number]
        operation.firings.append((self._now(), next(self._moments)))
        self._expect(number not in self._deleted, f"wake {number} of a deleted object fired")
        self._expect(tick <= WAKES[operation.method], f"wake {number} fired again after it was done")
        self._expect_past(operation.time + tick * operation.arguments["seconds"], f"wake {number} fired")
        if operation.method != "set_alarm":  # An alarm that was due may find that it has just been set anew.
            self.acknowledged([number])
        return None

    def step_began(self, run, place, *, durably=True):
        """Gives how often it has, which is to be the step's result."""
        self._expect(place >= self._furthest.get(run, 0), f"step {place} of run {run} had completed, and ran again")
        if durably:
            self._furthest[run] = place
            self.acknowledged([run])
        self._beginnings[run][place] += 1
        return self._beginnings[run][place]

    def sleep_reached(self, run, place):
        self._sleeps.setdefault((run, place), self._now())

    def sleep_ended(self, run, place, seconds):
        self._expect_past(self._sleeps[run, place] + seconds, f"sleep {place} of run {run} ended")

    def _expect_past(self, time, what):
        self._expect(self._now() >= time - 1e-5, f"{what} early")

    # What must hold in the end

    def check(self, name, rows, keys, runs, quiet_until):
        """Judge what an object holds. For a long time before `quiet_until` nobody called it."""
        committed = [number for number, kind in rows if kind == "op"]
        own = {number for number, operation in self._operations.items() if operation.name == name}
        lost = (own & self._acknowledged) - self._doomed - set(committed)
        self._expect(not lost, f"{name} lost the acknowledged writes {lost}")
        self._expect(self._deleted.isdisjoint(committed), f"{name} came back after it was deleted")
        self._expect(sorted(committed) == keys, f"{name} holds half a turn")
        self._expect(all(kind != "forbidden" for _, kind in rows), f"{name} holds a dead or undone write")
        started = {number for number in committed if self._operations[number].method == "run"}
        self._expect(started == set(runs), f"{name} has the runs {set(runs)}, and accepted {started}")
        for place, number in enumerate(committed):
            notes = [kind for noted, kind in rows if noted == number]
            if self._operations[number].method in WAKES:
                self._check_wake(number, committed[place + 1 :], notes.count("fired"), quiet_until)
            elif number in runs:
                self._check_run(number, runs[number], notes, quiet_until)

    def _check_wake(self, number, later, completions, quiet_until):
        wake = self._operations[number]
        times = [time for time, _ in wake.firings]
        rivals = [rival for rival in map(self._operations.get, later) if rival.slot == wake.slot]
        if rivals:
            late = [moment for _, moment in wake.firings if moment > rivals[0].moment]
            self._expect(not late, f"wake {number} fired after it was replaced")
        else:
            self._expect(completions == WAKES[wake.method], f"wake {number} was lost: {completions} completions")
            self._expect(all(time < quiet_until for time in times), f"wake {number} was lost until a call came")
        # A wake also waits for the handler of the one that it replaced.
        handlers = max(each.arguments.get("lasts", 0) for each in self._operations.values())
        limit = wake.time + wake.arguments["seconds"] + handlers + LATENESS
        if limit < min(self.calm_until, rivals[0].time if rivals else math.inf):
            self._expect(times and times[0] <= limit, f"wake {number} was late")

    def _check_run(self, number, run, notes, quiet_until):
        kinds = [kind for kind, _ in self._operations[number].arguments["steps"]]
        events = [int(note.split()[1]) for note in notes if note.startswith("event ")]
        state = (
            "cancelled" if "cancelled" in notes else "waiting" if len(events) < kinds.count("event") else "completed"
        )
        self._expect(run.state == state, f"run {number} should be {state}, and is {run}")
        for place in (place for place, kind in enumerate(kinds) if kind == "transaction"):
            count = notes.count(f"transaction{place}")
            self._expect((state == "completed") <= count <= 1, f"transaction {place} of {number} ran {count} times")
        if run.state == state == "completed":
            begun = self._beginnings[number]
            results = [events.pop(0) if kind == "event" else begun.get(place) for place, kind in enumerate(kinds)]
            self._expect(run.result == results, f"run {number} gave {run.result}, not {results}")
            took = (run.settled_at - run.created_at).total_seconds()
            self._expect(self._operations[number].time + took < quiet_until - 1, f"run {number} waited for a call")
