"""What a host takes from outside itself, apart from its store."""

import hashlib
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from random import Random, SystemRandom
from typing import Protocol

import attrs

from actorhost.core.clock import Clock, SystemClock
from actorhost.core.ids import ObjectId


@attrs.frozen
class StepTry:
    """One call of a step's callback."""

    name: str
    kind: str
    fn: Callable[..., object]
    args: Sequence[object]
    at_most_once: bool
    time_out: Callable[[], Awaitable[str | Exception]] | None
    """Waits as if the callback's answer never came, and gives the error. None if it has no timeout."""


class Witness(Protocol):
    """A simulator. It is shown the calls and the steps of objects, and may make a step fail."""

    def call_began(self, id: ObjectId, method: str, args: Sequence[object], kwargs: Mapping[str, object]) -> None: ...

    def call_returned(self, id: ObjectId, method: str, value: object) -> None: ...

    def stop_hook_installed(self, hook: Callable[..., object]) -> None: ...

    def claim_is_durable(self, id: ObjectId, run_id: str, journal: str) -> None:
        """An attempt has begun. `journal` tells its steps from those of any other run, or generation of this one."""

    def step_reached(self, name: str) -> None: ...

    def before_callback(self, id: ObjectId, step: StepTry) -> Exception | None:
        """An error that it gives takes the place of the call."""

    async def after_callback(self, id: ObjectId, step: StepTry, result: str | Exception) -> str | Exception:
        """Gives what is to count as the result."""


@attrs.frozen
class World:
    """The defaults are the real world. The simulator replaces each of them."""

    clock: Clock = attrs.field(factory=SystemClock)
    random: Random = attrs.field(factory=SystemRandom)
    stopwatch: Callable[[], float] = time.perf_counter
    """Measures, in seconds, how long code has kept the event loop."""
    probe: Callable[[str, ObjectId | None], None] | None = None
    """Is told of each kill point: a place at which an object, or with None the host, could die."""
    witness: Witness | None = None
    salt: object = attrs.field(factory=secrets.token_hex)

    def chance(self, whose: str) -> float:
        """A number from 0 to 1, for jitter. Unlike a draw from `random`, it does not depend on who has asked before."""
        digest = hashlib.blake2s(f"{self.salt} {whose} {self.clock.now()}".encode(), digest_size=4).digest()
        return int.from_bytes(digest) / 2**32
