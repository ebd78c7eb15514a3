"""A plan is all that decides one run: a seed, and the faults. Its token is safe to paste into a shell."""

from __future__ import annotations

from urllib.parse import quote, unquote

import attrs

from actorhost.core.checks import check_count
from actorhost.core.errors import InvalidInputError
from actorhost.testing.faults import Strike


@attrs.frozen
class Plan:
    seed: int
    strikes: tuple[Strike, ...] = ()
    limit: int | None = None
    """For a run that did not end: after how many steps of trio's tasks it was given up."""

    def then(self, strike: Strike) -> Plan:
        return Plan(self.seed, (*self.strikes, strike))

    @property
    def token(self) -> str:
        parts = (f"{strike.fault}@{quote(strike.point, safe=':')}@{strike.occurrence}" for strike in self.strikes)
        return ",".join([f"seed{self.seed}", *parts, *([f"limit{self.limit}"] if self.limit else [])])

    @classmethod
    def from_token(cls, token: str) -> Plan:
        try:
            seed, *parts = token.strip().strip("'\"").split(",")
            limit = int(parts.pop().removeprefix("limit")) if parts and parts[-1].startswith("limit") else None
            fields = (part.split("@") for part in parts)
            strikes = tuple(Strike.parse(fault, unquote(point), int(nth)) for fault, point, nth in fields)
            return cls(int(seed.removeprefix("seed")), strikes, None if limit is None else check_count(limit, "limit"))
        except (ValueError, AttributeError):
            raise InvalidInputError(
                f"{token!r} is not a replay token. One looks like seed0,kill@step:charge:after@1"
            ) from None
