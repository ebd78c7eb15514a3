"""Runs a scenario with a fault at each point where one can happen."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from random import Random
from typing import TypedDict, Unpack

import attrs

from actorhost.core.checks import check_count, suggest
from actorhost.core.errors import InvalidInputError
from actorhost.core.events import logger
from actorhost.testing.failure import ChaosFailure, failure_of, parting, unconfirmed
from actorhost.testing.faults import CLUSTER_FAULTS, FAULTS, HOST_FAULTS, Fault, check_fault
from actorhost.testing.plans import Plan
from actorhost.testing.trial import Opening, Scenario, Trial, check_runnable, muted_log, try_plan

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


def check_options(options: Options) -> Options:
    """All the options, checked and spelled one way."""
    for name in options:
        if name not in Options.__annotations__:
            raise InvalidInputError(f"there is no option {name!r}. {suggest(name, Options.__annotations__)}")
    random, max_runs = options.get("random", False), options.get("max_runs")
    if not isinstance(random, bool):
        raise InvalidInputError(f"random must be True or False, not {random!r}")
    seeds = check_count(options.get("seeds", 1), "seeds")
    if random and seeds > 1:
        raise InvalidInputError("a random search takes new seeds as it goes, so bound it with max_runs, not seeds")
    return Options(
        kills=check_count(options.get("kills", 1), "kills", least=0),
        faults=_check_faults(options.get("faults", FAULTS)),
        seeds=seeds,
        max_runs=(RANDOM_RUNS if random else MAX_RUNS) if max_runs is None else check_count(max_runs, "max_runs"),
        random=random,
    )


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

    def __str__(self) -> str:
        done = f"{self.runs:,} runs over {len(self.points)} kill points"
        return done if self.complete else f"{done}; incomplete: it stopped at max_runs={self.runs}"


def explore(scenario: Scenario, **options: Unpack[Options]) -> Report:
    """Run `async def scenario(sim)` with no fault, and then with each of `faults` at each point that it reached.

    With `kills=2`, each pair of points follows, and so on; a pair has two faults of one family (kills, crashes and
    power losses, evictions, disk faults, or a cluster's). All that is done for each of `seeds` orders of scheduling.
    With `random`, each run instead has its own seed and up to `kills` faults of any kinds, at random points.

    The first failure, which has the fewest faults, raises `ChaosFailure`. Stopping at `max_runs` is no failure: it is
    in the report, and is logged.
    """
    __tracebackhide__ = True
    check_runnable(scenario)
    with muted_log():
        report = _Search(scenario, check_options(options)).run()
    if not report.complete:
        logger.warning("explore(%s): %s", getattr(scenario, "__name__", "scenario"), report)
    return report


class _OutOfRuns(Exception):
    pass


class _Search:
    def __init__(self, scenario: Scenario, options: Options) -> None:
        self._scenario = scenario
        self._kills = options["kills"]
        self._faults = _check_faults(options["faults"])
        self._seeds = options["seeds"]
        self._max_runs = options["max_runs"] or MAX_RUNS
        self._random = options["random"]
        self._runs = 0
        self._points: dict[str, None] = {}
        self._limit: int | None = None

    def run(self) -> Report:
        __tracebackhide__ = True
        try:
            self._wander() if self._random else self._enumerate()
        except _OutOfRuns:
            return Report(self._runs, list(self._points), complete=False)
        return Report(self._runs, list(self._points), complete=True)

    def _try(self, plan: Plan, *, scouting: bool) -> Trial:
        if self._runs >= self._max_runs:
            raise _OutOfRuns
        self._runs += 1
        return try_plan(self._scenario, plan, self._faults if scouting else (), self._limit if plan.strikes else None)

    def _baseline(self, seed: int, *, twice: bool) -> Trial:
        __tracebackhide__ = True
        trial = self._try(Plan(seed), scouting=True)
        if trial.error is not None:
            raise failure_of(trial)
        if self._kills and not trial.openings and CLUSTER_FAULTS.issuperset(self._faults):
            raise InvalidInputError(f"{', '.join(self._faults)} can only strike a scenario that uses sim.open_cluster")
        self._limit = max(self._limit or 0, 20 * trial.steps + SPARE_STEPS)
        self._points.update((opening.strike.point, None) for opening in trial.openings)
        if twice and (difference := parting(trial, self._try(trial.plan, scouting=False))):
            raise difference
        return trial

    def _extend(self, parent: Trial, opening: Opening, *, scouting: bool) -> Trial:
        """Run as `parent` did up to an opening, and strike there."""
        __tracebackhide__ = True
        trial = self._try(parent.plan.then(opening.strike), scouting=scouting)
        if difference := parting(parent, trial, opening.position):
            raise difference
        return trial

    def _blame(self, failed: Trial) -> ChaosFailure:
        """What earlier runs have left behind can fail a run too, and then its token would not replay."""
        if try_plan(self._scenario, Plan(failed.plan.seed), limit=self._limit).error is not None:
            return unconfirmed(failed, "it passed with no fault, and now fails with none")
        if try_plan(self._scenario, failed.plan, limit=self._limit).error is None:
            return unconfirmed(failed, "a run that failed passed when it was repeated")
        return failure_of(failed)

    # Every point

    def _enumerate(self) -> None:
        __tracebackhide__ = True
        baselines = [self._baseline(seed, twice=not seed) for seed in range(self._seeds)]
        level = [(trial, opening) for trial in baselines for opening in trial.openings]
        for kills in range(1, self._kills + 1):
            last = kills == self._kills
            if len(level) > self._max_runs - self._runs:
                Random(0).shuffle(level)  # What there is time for is spread over the whole scenario.
                last = True
            following = []
            effects = set()
            for parent, opening in level:
                scouting = not last and (parent.plan, opening.effect) not in effects
                trial = self._extend(parent, opening, scouting=scouting)
                if trial.error is not None:
                    raise self._blame(trial)
                if scouting:
                    effects.add((parent.plan, opening.effect))
                    following += [(trial, later) for later in _sequels(trial)]
            level = following

    # Random points

    def _wander(self) -> None:
        __tracebackhide__ = True
        for seed in itertools.count():
            dice = Random(f"faults {seed}")
            baseline = self._baseline(seed, twice=not seed)
            for _ in range(10):
                trial = baseline
                for left in range(self._kills, 0, -1):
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
            trial = try_plan(self._scenario, plan, limit=self._limit)
            if trial.error is not None and trial.missed is None:
                return self._shrink(trial, baseline)
        return failed


def _sequels(trial: Trial) -> Iterator[Opening]:
    """Where the next fault of the same family could strike, less the places that differ in nothing."""
    family = _family(trial.plan.strikes[-1].fault)
    effects = set()
    for opening in trial.openings:
        if _family(opening.strike.fault) == family and opening.effect not in effects:
            effects.add(opening.effect)
            yield opening


def _family(fault: Fault) -> str:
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
        yield Plan(plan.seed, (*strikes[:dropped], *later))
