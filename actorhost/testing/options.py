"""The options of a search."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypedDict

import attrs

from actorhost.core.checks import check_count, suggest
from actorhost.core.errors import InvalidInputError
from actorhost.core.times import Duration, duration_us
from actorhost.testing.faults import DEFAULT_FAULTS, FAULTS, Fault, check_fault
from actorhost.testing.scout import Scouting


class Options(TypedDict, total=False):
    kills: int
    faults: Iterable[Fault] | str
    seeds: int
    max_runs: int | None
    random: bool
    downtime: Iterable[Duration] | Duration
    allow_failed: bool
    prune: bool
    workers: int


@attrs.frozen
class Checked:
    kills: int
    scouting: Scouting
    seeds: int
    max_runs: int | None
    random: bool
    allow_failed: bool
    prune: bool
    workers: int | None


def check_options(options: Options) -> Checked:
    for name in options:
        if name not in Options.__annotations__:
            raise InvalidInputError(f"there is no option {name!r}. {suggest(name, Options.__annotations__)}")
    for name in ("random", "allow_failed", "prune"):
        if not isinstance(options.get(name, False), bool):
            raise InvalidInputError(f"{name} must be True or False, not {options.get(name)!r}")
    random, max_runs = options.get("random", False), options.get("max_runs")
    seeds = check_count(options.get("seeds", 1), "seeds")
    if random and seeds > 1:
        raise InvalidInputError("a random search takes new seeds as it goes, so bound it with max_runs, not seeds")
    return Checked(
        check_count(options.get("kills", 1), "kills", least=0),
        Scouting(_check_faults(options.get("faults", DEFAULT_FAULTS)), _check_downtimes(options.get("downtime", 0))),
        seeds,
        None if max_runs is None else check_count(max_runs, "max_runs"),
        random,
        options.get("allow_failed", False),
        options.get("prune", True),
        check_count(options["workers"], "workers") if "workers" in options else None,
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
