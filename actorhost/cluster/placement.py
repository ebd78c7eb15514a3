"""Which member should own each shard. Every node works this out for itself, from the same view."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable

from actorhost.store.log.database import Member


def eligible(members: Iterable[Member], namespace: str) -> list[int]:
    """Those that have the newest code for a namespace, and are not leaving.

    Code is newer if the first member that has it joined later. So in a rolling deploy an object moves from old code to
    new, and never back.
    """
    offering = sorted(
        (each for each in members if namespace in each.offers and not each.draining), key=lambda m: m.joined
    )
    versions = list(dict.fromkeys(each.offers[namespace] for each in offering))
    return [each.id for each in offering if each.offers[namespace] == versions[-1]]


@functools.lru_cache(maxsize=64)
def placement(members: tuple[int, ...], slots: int) -> list[int]:
    """The member for each slot, by rendezvous hashing: when one comes or goes, only its own share moves."""
    weights = {member: hashlib.shake_128(member.to_bytes(8)).digest(4 * slots) for member in members}
    return [
        max(members, key=lambda member: (weights[member][4 * slot : 4 * slot + 4], member)) for slot in range(slots)
    ]
