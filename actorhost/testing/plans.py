"""A plan is all that decides one run: a seed, and the faults. Its token is safe to paste into a shell."""

from __future__ import annotations

from urllib.parse import quote, unquote

import attrs

from actorhost.core.errors import InvalidInputError
from actorhost.testing.faults import Strike, check_fault


@attrs.frozen
class Plan:
    seed: int
    strikes: tuple[Strike, ...] = ()

    def then(self, strike: Strike) -> Plan:
        return Plan(self.seed, (*self.strikes, strike))

    @property
    def token(self) -> str:
        parts = (f"{strike.fault}@{quote(strike.point, safe=':')}@{strike.occurrence}" for strike in self.strikes)
        return ",".join([f"seed{self.seed}", *parts])

    @classmethod
    def from_token(cls, token: str) -> Plan:
        try:
            seed, *parts = token.strip().strip("'\"").split(",")
            fields = (part.split("@") for part in parts)
            strikes = tuple(Strike(check_fault(fault), unquote(point), int(nth)) for fault, point, nth in fields)
            return cls(int(seed.removeprefix("seed")), strikes)
        except (ValueError, AttributeError):
            raise InvalidInputError(
                f"{token!r} is not a replay token. One looks like seed0,kill@step:charge:after@1"
            ) from None
