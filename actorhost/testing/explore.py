"""Runs a scenario with a fault at each point where one can happen."""

from __future__ import annotations

import contextlib
import gc
import itertools
import sys
from collections.abc import Callable, Collection, Iterator
from random import Random
from typing import Unpack

import attrs

from actorhost.core.errors import InvalidInputError
from actorhost.core.events import logger
from actorhost.testing.errors import SimulationError
from actorhost.testing.failure import ChaosFailure, failure_of, parting, unconfirmed
from actorhost.testing.faults import CLUSTER_FAULTS, DISK_FAULTS, HOST_FAULTS, Fault
from actorhost.testing.likeness import UNNOTICED
from actorhost.testing.options import Checked, Options, check_options
from actorhost.testing.plans import Plan
from actorhost.testing.progress import progress
from actorhost.testing.scout import Opening
from actorhost.testing.trial import (
    Prepared,
    Scenario,
    Trial,
    check_runnable,
    quiet_log,
    retold,
    try_plan,
    with_failed_runs,
)
from actorhost.testing.workers import shared_out, spare_cores

MAX_RUNS = 20_000
RANDOM_RUNS = 500
"""Also how many runs look for a failure in a search that is known not to fit in `MAX_RUNS`."""
STEPS_WORTH_WORKERS = 10_000
"""Of trio's tasks, in all of the runs that could be shared out."""
YOUNG_OBJECTS = 10_000
"""Between collections. Python's 700 would have each run's objects looked at many times before it ends."""
SPARE_STEPS = 50_000
"""A run with faults is given up after this many steps of trio's tasks, on top of twenty times those without."""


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
    Runs that would repeat another are skipped, unless you pass `prune=False`.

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


def search(scenario: Scenario, options: Checked, show: Callable[[int, int], None]) -> Report:
    """`show` is told how many runs are done, and how many are known of."""
    __tracebackhide__ = True
    check_runnable(scenario)
    with quiet_log(), _collecting_seldom():
        report = _Search(scenario, options, show).run()
    if not (report.complete or options.random or options.max_runs):
        raise SimulationError(
            f"the search needs over {MAX_RUNS:,} runs, so it has not shown that the scenario holds. "
            "Make that smaller, name fewer `faults`, or say how many runs will do with `max_runs`."
        )
    return report


@contextlib.contextmanager
def _collecting_seldom() -> Iterator[None]:
    before = gc.get_threshold()
    if 0 < before[0] < YOUNG_OBJECTS:  # Zero turns the collector off.
        gc.set_threshold(YOUNG_OBJECTS)
    try:
        yield
    finally:
        gc.set_threshold(*before)


class _OutOfRuns(Exception):
    pass


@attrs.frozen
class _Job:
    """To run as `parent` did, and then strike at any one of some openings that are alike."""

    parent: Trial
    openings: list[Opening]
    families: Collection[str | None]
    """Those of the faults that `parent` has had, or stands for."""


class _Search:
    def __init__(self, scenario: Scenario, options: Checked, show: Callable[[int, int], None]) -> None:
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
        self._show_progress()
        self._runs += 1
        limit = self._limit if plan.strikes else None
        trial = try_plan(self._scenario, plan, self._options.scouting if scouting else None, limit)
        self._named.update(trial.steps_named)
        self._reached.update(trial.steps_reached)
        if plan == plan.before_faults:
            self._without_faults[plan] = trial
        return self._judged(trial)

    def _show_progress(self) -> None:
        self._show(self._runs, min(max(self._planned, self._runs + 1), self._max_runs))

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
        jobs = [job for trial in baselines for job in self._jobs(trial, ())]
        for kills in range(1, self._options.kills + 1):
            self._planned = self._runs + len(jobs)
            if self._planned > self._max_runs:
                Random(0).shuffle(jobs)  # What there is time for is spread over the whole scenario.
                if self._options.max_runs is None:
                    self._max_runs = min(self._max_runs, self._runs + RANDOM_RUNS)
            elif kills < self._options.kills:
                jobs = self._do_all(jobs, with_sequels=True)
                continue
            self._do_all(jobs, with_sequels=False)
            break

    def _do_all(self, jobs: list[_Job], *, with_sequels: bool) -> list[_Job]:
        shared = self._share_out(jobs[: self._max_runs - self._runs], with_sequels=with_sequels)
        rest = (self._do(job, with_sequels=with_sequels) for job in jobs[len(shared) :])
        return list(itertools.chain(*shared, *rest))

    def _jobs(self, trial: Trial, families: Collection[str | None]) -> list[_Job]:
        """Where a fault could strike next. After others, it is of one of their `families`."""
        alike: dict[object, list[Opening]] = {}
        for opening in trial.openings:
            if not families or _family(opening.strike.fault) in (None, *families):
                alike.setdefault(opening.situation if self._options.prune else opening.strike, []).append(opening)
        if not trial.knows_its_strike:
            alike.pop(UNNOTICED, None)
        # A worker has to pickle it, and what a scenario has returned or raised can be anything.
        parent = attrs.evolve(trial, openings=[], result=None, failed_runs=trial.failed_runs.without_errors())
        return [_Job(parent, sorted(each, key=_is_of_the_disk), families) for each in alike.values()]

    def _do(self, job: _Job, *, with_sequels: bool) -> list[_Job]:
        """The first opening stands for the others, unless its run shows that theirs could differ.

        That is also so if a run fails or is parked in it: a kill counts as an interruption, and a full disk does not.
        Only then do the others have sequels of their own.
        """
        __tracebackhide__ = True
        families = {_family(opening.strike.fault) for opening in job.openings} - {None} or job.families
        sequels, may_differ, is_set_back = [], False, False
        for opening in job.openings:
            scouting = with_sequels and (is_set_back or opening is job.openings[0])
            first = self._extend(job.parent, opening, scouting=scouting)
            for trial in self._with_late_choices(first, job.parent.options, scouting=scouting):
                if trial.error is not None:
                    raise self._blame(trial)
                sequels += self._jobs(trial, families)
                is_set_back |= trial.failed_runs.setbacks > job.parent.failed_runs.setbacks
                may_differ |= is_set_back or trial.knows_its_strike
            if not may_differ:
                break
        return sequels

    def _share_out(self, jobs: list[_Job], *, with_sequels: bool) -> list[list[_Job]]:
        """Have workers do the first jobs, and give the sequels of each. One that fails there is left undone."""
        prepared = self._scenario if isinstance(self._scenario, Prepared) else None
        workers = self._options.workers or (spare_cores() if prepared and prepared.is_self_contained else 1)
        runs_for_each = 1 + len(jobs) // 2 * with_sequels  # A fault's sequels are about those that come after it.
        if workers < 2 or runs_for_each * sum(job.parent.steps for job in jobs) < STEPS_WORTH_WORKERS:
            return []

        def do(job: _Job) -> tuple[int, set[str], list[_Job]]:
            self._runs, self._reached, self._show = 0, set(), lambda *_: None
            sequels = self._do(job, with_sequels=with_sequels)
            return self._runs, self._reached, sequels

        done: list[list[_Job]] = []
        tear_down = prepared.tear_down if prepared else lambda: None
        with contextlib.closing(shared_out(jobs, do, workers, tear_down)) as results:
            for runs, reached, sequels in results:
                if self._runs + runs > self._max_runs:
                    break
                done.append(sequels)
                self._runs += runs
                self._reached |= reached
                self._show_progress()
        return done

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


def _is_of_the_disk(opening: Opening) -> bool:
    return opening.strike.fault in DISK_FAULTS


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
