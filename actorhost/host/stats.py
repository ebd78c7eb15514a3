"""`host.stats()`."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

import attrs

from actorhost.host.ids import ObjectId

if TYPE_CHECKING:
    from actorhost.host.activation import Activation
    from actorhost.host.runtime import Runtime


@attrs.frozen
class Resident:
    id: ObjectId
    calls: dict[str, int]
    """How many of each method are waiting or running."""
    why: str
    """What keeps it in memory, in words."""


@attrs.frozen(kw_only=True)
class HostStats:
    calls: int
    commits: int
    wakes: int
    """Like `calls` and `commits`, a total since the host opened."""
    sockets: int
    residents: list[Resident]


def statistics(runtime: Runtime) -> HostStats:
    return HostStats(
        calls=runtime.calls_made,
        commits=runtime.store.committer.commits,
        wakes=runtime.activations_begun,
        sockets=sum(len(room.sockets(None)) for room in runtime.rooms.values()),
        residents=[_resident(activation) for activation in runtime.activations.values() if not activation.ended],
    )


def _resident(activation: Activation) -> Resident:
    calls = dict(Counter(call.method.name for call in activation.calls))
    if not activation.started:
        why = "starting"
    elif calls:
        why = "in " + ", ".join(f"{name}()" + f" x{count}" * (count > 1) for name, count in calls.items())
    else:
        why = "running an alarm, a job or background work" if activation.busy else "idle"
    return Resident(activation.id, calls, why)
