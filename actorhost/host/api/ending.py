"""The ways in which an activation ends."""

import enum


class Ending(enum.Enum):
    HIBERNATED = "hibernated"
    EVICTED = "evicted"
    """By `host.evict`, or by the host's shutdown."""
    ABORTED = "aborted"
    """By its own fault: `abort`, a time limit, or a start that failed."""
    ABORTED_FOR_GOOD = "aborted for good"
    KILLED = "killed"
    CRASHED = "crashed"
    """With its process, in the simulator."""
    FILE_FAILED = "file failed"

    @property
    def clean(self) -> bool:
        """Whether the open turn is kept."""
        return self in (Ending.HIBERNATED, Ending.EVICTED)
