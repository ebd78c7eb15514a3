"""What can be decided about a run. The rules and the attempts give verdicts, and the engine carries them out."""

from typing import TypeAlias

import attrs

from actorhost.capabilities.tasks.snapshots import WaitReason


@attrs.frozen
class Claim:
    """Begin an attempt."""

    interruptions: int
    """The run's count from here on."""


@attrs.frozen
class Park:
    """End the attempt, and replay the run later."""

    reason: WaitReason
    until: int | None
    events: frozenset[str] = frozenset()
    """The types of event that end it early."""
    only_events: bool = False
    """Every branch waits for an event, so `until` is only a timeout."""
    interruptions: int = 0
    memory_errors: int = 0
    """The run's counts from here on. A park that the handler asked for resets both."""


@attrs.frozen
class Complete:
    result: object


@attrs.frozen
class Fail:
    error: Exception


@attrs.frozen
class Cancel:
    reason: str | None


Outcome: TypeAlias = Complete | Fail | Park
"""How an attempt can end by itself."""
Settlement: TypeAlias = Complete | Fail | Cancel
"""How a run can end."""
