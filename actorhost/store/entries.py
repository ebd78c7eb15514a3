"""What the wake index holds."""

from __future__ import annotations

from typing import TypeAlias

import attrs

from actorhost.core.ids import ObjectId


@attrs.frozen
class WakeEntry:
    """What the wake index says of one object. `host.wakes.rules` has the rules by which it changes."""

    wake: int | None = None
    """When to look at the object. Apart from a backoff, never later than its file says."""
    awake: bool = False
    """It is checked out: an activation keeps the time. If the host dies, the next one looks at the object at once."""
    held: bool = False
    """Some stored work has no handler in the running code, so each host looks at the object as it starts."""
    deaths: int = 0
    """Quick deaths in a row with work due. While the entry is checked out, the next one is counted already."""
    resume: int = 0
    """The end of a backoff. No due work begins before this."""

    @property
    def in_doubt(self) -> bool:
        """Whether the catalog may be behind the file. Then the object is checked out, or is to be looked at at once."""
        return self.awake or self.wake == self.resume

    def covers(self, wake: int | None) -> bool:
        """Whether a host that found this entry would be in time for `wake`."""
        return wake is None or self.awake or (self.wake is not None and self.wake <= wake)


Listing: TypeAlias = tuple[ObjectId, WakeEntry]
