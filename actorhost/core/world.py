"""What a host takes from outside itself, apart from its store."""

import time
from collections.abc import Callable
from random import Random, SystemRandom

import attrs

from actorhost.core.clock import Clock, SystemClock
from actorhost.core.ids import ObjectId


@attrs.frozen
class World:
    """The defaults are the real world. The simulator replaces each of them."""

    clock: Clock = attrs.field(factory=SystemClock)
    random: Random = attrs.field(factory=SystemRandom)
    stopwatch: Callable[[], float] = time.perf_counter
    """Measures, in seconds, how long code has kept the event loop."""
    probe: Callable[[str, ObjectId | None], None] | None = None
    """Is told of each kill point: a place at which an object, or with None the host, could die."""
