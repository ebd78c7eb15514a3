"""What a host takes from outside itself. The simulator hands it another of each."""

from collections.abc import Callable
from random import Random, SystemRandom

import attrs

from actorhost.core.clock import Clock, SystemClock
from actorhost.host.ids import ObjectId
from actorhost.storage.disk import Disk


@attrs.frozen
class World:
    clock: Clock = attrs.field(factory=SystemClock)
    random: Random = attrs.field(factory=SystemRandom)
    disk: Disk = attrs.field(factory=Disk)
    probe: Callable[[str, ObjectId | None], None] | None = None
    """Told of each place at which an object, or with None the host, could die."""
