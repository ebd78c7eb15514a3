"""What a host takes from outside itself. The simulator hands it another of each."""

from collections.abc import Callable
from random import Random, SystemRandom

import attrs

from actorhost.core.clock import Clock, MockedClock, SystemClock, time_is_mocked
from actorhost.host.ids import ObjectId
from actorhost.storage.disk import Disk, InlineDisk


@attrs.frozen
class World:
    clock: Clock = attrs.field(factory=SystemClock)
    random: Random = attrs.field(factory=SystemRandom)
    disk: Disk = attrs.field(factory=Disk)
    probe: Callable[[str, ObjectId | None], None] | None = None
    """Told of each place at which an object, or with None the host, could die."""

    @classmethod
    def around_us(cls) -> "World":
        """The real one, fitted to the clock that trio is running on."""
        return cls(MockedClock(), disk=InlineDisk()) if time_is_mocked() else cls()
