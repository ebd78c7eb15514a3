"""Runs a scenario with a fault at each point where one can happen."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from random import Random
from typing import Any, TypedDict, Unpack

import attrs

from actorhost.core.checks import check_count, suggest
from actorhost.core.errors import InvalidInputError
from actorhost.core.events import logger
from actorhost.core.times import Duration, duration_us
from actorhost.testing.errors import SimulationError
from actorhost.testing.failure import ChaosFailure, failure_of, parting, unconfirmed
from actorhost.testing.faults import CLUSTER_FAULTS, DEFAULT_FAULTS, FAULTS, HOST_FAULTS, Fault, check_fault
from actorhost.testing.plans import Plan
from actorhost.testing.progress import progress
from actorhost.testing.trial import (
    Opening,
    Scenario,
    Scouting,
    Trial,
    check_runnable,
    quiet_log,
    retold,
    try_plan,
    with_failed_runs,
)

MAX_RUNS = 10_000
RANDOM_RUNS = 500
SPARE_STEPS = 50_000
"""A run with faults is given up after this many steps of trio's tasks, on top of twenty times those without."""


class Options(TypedDict, total=False):
    kills: int
    faults: Iterable[Fault] | str
    seeds: int
    max_runs: int | None
    random: bool
    downtime: Iterable[Duration] | Duration
    allow_failed: bool


@attrs.frozen
class _Checked:
    kills: int
    scouting: Scouting
    seeds: int
    max_runs: int | None
    random: bool
    allow_failed: bool


def check_options(options: Options) -> _Checked:
    for name in options:
        if name not in Options.__annotations__:
            raise InvalidInputError(f"there is no option {name!r}. {suggest(name, Options.__annotations__)}")
    for name in ("random", "allow_failed"):
        if not isinstance(options.get(name, False), bool):
            raise InvalidInputError(f"{name} must be True or False, not {options.get(name)!r}")
    random, max_runs = options.get("random", False), options.get("max_runs")
    seeds = check_count(options.get("seeds", 1), "seeds")
    if random and seeds > 1:
        raise InvalidInputError("a random search takes new seeds as it goes, so bound it with max_runs, not seeds")
    return _Checked(
        check_count(options.get("kills", 1), "kills", least=0),
        Scouting(_check_faults(options.get("faults", DEFAULT_FAULTS)), _check_downtimes(options.get("downtime", 0))),
        seeds,
        None if max_runs is None else check_count(max_runs, "max_runs"),
        random,
        options.get("allow_failed", False),
    )


def _check_downtimes(given: Any) -> tuple[int, ...]:
    several = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not (downtimes := tuple(dict.fromkeys(duration_us(each, "a downtime") for each in several))):
        raise InvalidInputError('downtime lists how long a crash may last, as in [0, "1 day"]. It cannot be empty.')
    return downtimes


def _check_faults(given: object) -> tuple[Fault, ...]:
    names = given.split(",") if isinstance(given, str) else given
    if not (faults := tuple(map(check_fault, names)) if isinstance(names, Iterable) else ()):
        raise InvalidInputError(f"faults must list some of {', '.join(FAULTS)}, not {given!r}. For none, pass kills=0.")
    return faults


@attrs.frozen
class Report:
    runs: int
    points: list[str]
    """The names of the points at which a fault could strike when there was none before it."""
    complete: bool
    """False if `max_runs` ended the search, as it always does in a random one."""
    unreached: list[str] = attrs.Factory(list)
    """The steps that the handlers name, as in `step.do("refund", ...)`, and that no run came to."""

    def __str__(self) -> str:
        done = f"{self.runs:,} runs over {len(self.points)} kill points"
        done += f"; incomplete: it stopped at max_runs={self.runs}" * (not self.complete)
        return done + f"; no run came to {', '.join(map(repr, self.unreached))}" * bool(self.unreached)


def explore(scenario: Scenario, **options: Unpack[Options]) -> Report:
    """Run `async def scenario(sim)` with no fault, and then with each of `faults` at each point that it reached.

    With `kills=2`, each pair of points follows, and so on; a pair has two faults of one family (kills, crashes and
    power losses, evictions, disk faults, a step's or a cluster's). An action of `sim.at_any_point` counts as a fault,
    and pairs with any, as a `step_outage` does. All that is done for each `sim.choose`, and for each of `seeds` orders
    of scheduling. With `random`, each run instead has its own seed and up to `kills` faults of any kinds.

    The first failure, which has the fewest faults, raises `ChaosFailure`. So does a run of a task that only a fault
    makes fail, unless you pass `allow_failed`. Stopping at a `max_runs` that you have given is no failure.
    """
    __tracebackhide__ = True
    name = getattr(scenario, "__name__", "scenario")
    show = progress(name, lambda line: sys.stderr.isatty() and sys.stderr.write(f"{line}\n"))
    report = search(scenario, check_options(options), show)
    if not report.complete:
        logger.warning("explore(%s): %s", name, report)
    return report


def search(scenario: Scenario, options: _Checked, show: Callable[[int, int], None]) -> Report:
    """`show` is told how many runs are done, and how many are known of."""
    __tracebackhide__ = True
    check_runnable(scenario)
    with quiet_log():
        report = _Search(scenario, options, show).run()
    if not (report.complete or options.random or options.max_runs):
        raise SimulationError(
            f"the search is not done after {report.runs:,} runs, so it has not shown that the scenario holds. "
            "Make that smaller, name fewer `faults`, or say how many runs will do with `max_runs`."
        )
    return report


class _OutOfRuns(Exception):
    pass


class _Search:
    def __init__(self, scenario: Scenario, options: _Checked, show: Callable[[int, int], None]) -> None:
        self._scenario = scenario
        self._options = options
        self._show = show
        self._max_runs = options.max_runs or (RANDOM_RUNS if options.random else MAX_RUNS)
        self._runs = self._planned = 0
        self._points: dict[str, None] = {}
        self._named: set[str] = set()
        self._reached: set[str] = set()
        self._without_faults: dict[Plan, Trial] = {}
        self._limit: int | None = None

    def run(self) -> Report:
        __tracebackhide__ = True
        complete = False
        with contextlib.suppress(_OutOfRuns):
            self._wander() if self._options.random else self._enumerate()
            complete = True
        return Report(self._runs, list(self._points), complete, sorted(self._named - self._reached))

    def _try(self, plan: Plan, *, scouting: bool) -> Trial:
        if self._runs >= self._max_runs:
            raise _OutOfRuns
        self._show(self._runs, min(max(self._planned, self._runs + 1), self._max_runs))
        self._runs += 1
        limit = self._limit if plan.strikes else None
        trial = try_plan(self._scenario, plan, self._options.scouting if scouting else None, limit)
        self._named.update(trial.steps_named)
        self._reached.update(trial.steps_reached)
        if plan == plan.before_faults:
            self._without_faults[plan] = trial
        return self._judged(trial)

    def _judged(self, trial: Trial) -> Trial:
        if self._options.allow_failed or not trial.must_not_fail_runs:
            return trial
        plan = trial.plan.before_faults
        plan = plan.clean if plan.strikes == trial.plan.strikes else plan
        if plan not in self._without_faults:
            self._without_faults[plan] = try_plan(self._scenario, plan, limit=self._limit)
        return with_failed_runs(trial, self._without_faults[plan])

    def _baselines(self, plan: Plan) -> Iterator[Trial]:
        """The run with no fault, for each way of choosing."""
        __tracebackhide__ = True
        trial = self._try(plan, scouting=True)
        if trial.error is not None:
            again, _ = retold(self._scenario, trial.plan)
            raise failure_of(trial if again.error is None else again)
        self._check_can_strike(trial)
        self._limit = max(self._limit or 0, 20 * trial.steps + SPARE_STEPS)
        self._points.update((opening.strike.point, None) for opening in trial.openings)
        if plan == Plan(0) and (difference := parting(trial, self._try(plan, scouting=False))):
            raise difference
        yield trial
        for other in _other_choices(trial):
            yield from self._baselines(other)

    def _check_can_strike(self, trial: Trial) -> None:
        faults, downtimes = self._options.scouting.faults, self._options.scouting.downtimes
        if self._options.kills and not trial.openings and CLUSTER_FAULTS.issuperset(faults):
            raise InvalidInputError(f"{', '.join(faults)} can only strike a scenario that uses sim.open_cluster")
        if any(downtimes) and any(point.startswith("group:") for point in trial.timeline.points):
            raise InvalidInputError("downtime is for sim.open_host. A cluster's faults take their own time.")

    def _extend(self, parent: Trial, opening: Opening, *, scouting: bool) -> Trial:
        """Run as `parent` did up to an opening, and strike there."""
        __tracebackhide__ = True
        trial = self._try(parent.plan.then(opening.strike), scouting=scouting)
        if difference := parting(parent, trial, opening.position):
            raise difference
        return trial

    def _with_late_choices(self, trial: Trial, known: Collection[str], *, scouting: bool) -> Iterator[Trial]:
        """It, and the same for the other options of any choice that only its faults have led to."""
        yield trial
        for other in _other_choices(trial, known):
            yield from self._with_late_choices(self._try(other, scouting=scouting), known, scouting=scouting)

    def _blame(self, failed: Trial) -> ChaosFailure:
        """What earlier runs have left behind can fail a run too, and then its token would not replay."""
        again, clean = retold(self._scenario, failed.plan, self._limit)
        if clean is not None and clean.error is not None:
            return unconfirmed(failed, "it passed with no fault, and now fails with none")
        if again.error is None:
            return unconfirmed(failed, "a run that failed passed when it was repeated")
        return failure_of(again, clean)

    # Every point

    def _enumerate(self) -> None:
        __tracebackhide__ = True
        baselines = [trial for seed in range(self._options.seeds) for trial in self._baselines(Plan(seed))]
        level = [(trial, opening) for trial in baselines for opening in trial.openings]
        for kills in range(1, self._options.kills + 1):
            last, self._planned = kills == self._options.kills, self._runs + len(level)
            if self._planned > self._max_runs:
                Random(0).shuffle(level)  # What there is time for is spread over the whole scenario.
                last = True
            following = []
            effects = set()
            for parent, opening in level:
                scouting = not last and (parent.plan, opening.effect) not in effects
                effects.add((parent.plan, opening.effect))
                first = self._extend(parent, opening, scouting=scouting)
                for trial in self._with_late_choices(first, parent.options, scouting=scouting):
                    if trial.error is not None:
                        raise self._blame(trial)
                    following += [(trial, later) for later in _sequels(trial)]
            level = following

    # Random points

    def _wander(self) -> None:
        __tracebackhide__ = True
        self._planned = self._max_runs
        for seed in itertools.count():
            dice = Random(f"faults {seed}")
            for baseline in self._baselines(Plan(seed)):
                for _ in range(10):
                    self._strike_at_random(baseline, dice)

    def _strike_at_random(self, baseline: Trial, dice: Random) -> None:
        __tracebackhide__ = True
        trial = baseline
        for left in range(self._options.kills, 0, -1):
            if not trial.openings:
                break
            # The earliest of as many draws as there are faults to place leaves room for the others.
            opening = trial.openings[min(dice.choices(range(len(trial.openings)), k=left))]
            trial = self._extend(trial, opening, scouting=left > 1)
            if trial.error is not None:
                raise self._blame(self._shrink(trial, baseline))

    def _shrink(self, failed: Trial, baseline: Trial) -> Trial:
        """The same failure with as few of its faults as will do."""
        for plan in _smaller(failed.plan, baseline):
            trial = self._judged(try_plan(self._scenario, plan, limit=self._limit))
            if trial.error is not None and trial.missed is None:
                return self._shrink(trial, baseline)
        return failed


def _other_choices(trial: Trial, known: Collection[str] = ()) -> Iterator[Plan]:
    """The plans that differ from a trial's first in one of the choices that it has left open."""
    made = dict(trial.plan.choices)
    for name, count in trial.options.items():
        if name not in made and name not in known:
            for index in range(1, count):
                yield Plan(trial.plan.seed, trial.plan.strikes, (*made.items(), (name, index)))
            made[name] = 0


def _sequels(trial: Trial) -> Iterator[Opening]:
    """Where the next fault of the same family could strike, less the places that differ in nothing."""
    families = {_family(strike.fault) for strike in trial.plan.strikes} - {None}
    effects = set()
    for opening in trial.openings:
        if len((families | {_family(opening.strike.fault)}) - {None}) < 2 and opening.effect not in effects:
            effects.add(opening.effect)
            yield opening


def _family(fault: Fault | int) -> str | None:
    """None for what goes with any."""
    if isinstance(fault, int) or fault == "step_outage":
        return None
    return "host" if fault in HOST_FAULTS else "cluster" if fault in CLUSTER_FAULTS else fault.partition("_")[0]


def _smaller(plan: Plan, baseline: Trial) -> Iterator[Plan]:
    strikes = plan.strikes
    if len(strikes) < 2:
        return
    kinds = {(strike.fault, strike.point) for strike in strikes}
    alone = (opening.strike for opening in baseline.openings)
    yield from (baseline.plan.then(strike) for strike in alone if (strike.fault, strike.point) in kinds)
    # Without a fault, the points after it come round less often, or more.
    for dropped, shift in itertools.product(range(len(strikes)), (0, -1, 1, -2, -3)):
        later = (
            attrs.evolve(strike, occurrence=max(1, strike.occurrence + shift)) for strike in strikes[dropped + 1 :]
        )
        yield Plan(plan.seed, (*strikes[:dropped], *later), plan.choices)
