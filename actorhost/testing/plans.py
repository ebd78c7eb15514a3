"""A plan is all that decides one run: a seed, the choices and the faults. Its token is safe to paste into a shell."""

from __future__ import annotations

import itertools
from urllib.parse import quote, unquote

import attrs

from actorhost.core.checks import check_count
from actorhost.core.errors import InvalidInputError
from actorhost.testing.faults import Strike


@attrs.frozen
class Plan:
    seed: int
    strikes: tuple[Strike, ...] = ()
    choices: tuple[tuple[str, int], ...] = ()
    """The index of the option that each `sim.choose` gives. Any other gives its first."""
    limit: int | None = None
    """For a run that did not end: after how many steps of trio's tasks it was given up."""
    no_failed_runs: bool = False
    """What is wrong with it is that a run fails which does not without the faults."""

    def then(self, strike: Strike) -> Plan:
        return Plan(self.seed, (*self.strikes, strike), self.choices)

    @property
    def clean(self) -> Plan:
        return Plan(self.seed, (), self.choices)

    @property
    def before_faults(self) -> Plan:
        """With only the actions that come before any fault."""
        return Plan(self.seed, tuple(itertools.takewhile(_is_action, self.strikes)), self.choices)

    @property
    def token(self) -> str:
        choices = (f"choose@{_quote(name)}@{index}" for name, index in self.choices)
        strikes = (f"{_kind(strike)}@{_quote(strike.point)}@{strike.occurrence}" for strike in self.strikes)
        flags = ["nofail"] * self.no_failed_runs + [f"limit{self.limit}"] * bool(self.limit)
        return ",".join([f"seed{self.seed}", *choices, *strikes, *flags])

    @classmethod
    def from_token(cls, token: str) -> Plan:
        try:
            seed, *parts = token.strip().strip("'\"").split(",")
            limit = int(parts.pop().removeprefix("limit")) if parts and parts[-1].startswith("limit") else None
            no_failed_runs = parts[-1:] == ["nofail"] and bool(parts.pop())
            fields = [(kind, unquote(name), int(number)) for kind, name, number in (part.split("@") for part in parts)]
            return cls(
                int(seed.removeprefix("seed")),
                tuple(_strike(*each) for each in fields if each[0] != "choose"),
                tuple((name, check_count(at, "an option", least=0)) for kind, name, at in fields if kind == "choose"),
                None if limit is None else check_count(limit, "limit"),
                no_failed_runs,
            )
        except (ValueError, AttributeError):
            raise InvalidInputError(
                f"{token!r} is not a replay token. One looks like seed0,kill@step:charge:after@1"
            ) from None


def _is_action(strike: Strike) -> bool:
    return isinstance(strike.fault, int)


def _quote(text: str) -> str:
    return quote(text, safe=":")


def _kind(strike: Strike) -> str:
    if _is_action(strike):
        return f"action{strike.fault}"
    return f"{strike.fault}+{strike.downtime}us" if strike.downtime else str(strike.fault)


def _strike(kind: str, point: str, occurrence: int) -> Strike:
    if kind.startswith("action"):
        return Strike(check_count(int(kind.removeprefix("action")), "an action"), point, check_count(occurrence, "it"))
    fault, _, downtime = kind.partition("+")
    return attrs.evolve(Strike.parse(fault, point, occurrence), downtime=abs(int(downtime.removesuffix("us") or 0)))
