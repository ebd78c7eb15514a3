"""The rules by which an object's entry in the wake index changes. They are pure, so that each can be checked alone."""

import attrs

from actorhost.core.retry import with_jitter
from actorhost.core.times import SECOND
from actorhost.store.entries import WakeEntry

FREE_DEATHS = 2
FIRST_BACKOFF = 2 * SECOND
LONGEST_BACKOFF = 300 * SECOND
QUICK_DEATH = 30 * SECOND
"""An activation that lasts longer than this has made progress, whatever it did."""


def checked_out(entry: WakeEntry) -> WakeEntry:
    """An activation takes over the timing. Its death is counted beforehand, since nobody may be there to count it."""
    return attrs.evolve(entry, wake=None, awake=True, deaths=entry.deaths + 1)


def after_clean_end(entry: WakeEntry, wake: int | None, held: bool, now: int) -> WakeEntry:
    """The activation has left memory, and its file says `wake` and `held`. Only a backoff that is not over is kept."""
    if wake is None or now >= entry.resume:
        return WakeEntry(wake, held=held)
    return WakeEntry(max(wake, entry.resume), held=held, deaths=entry.deaths - entry.awake, resume=entry.resume)


def after_death(entry: WakeEntry, wake: int | None, held: bool, now: int, chance: float) -> WakeEntry:
    """The activation was reset, and its file says `wake` and `held`. Repeated deaths with work due earn a backoff."""
    if wake is None or wake > now:
        return WakeEntry(wake, held=held)
    if now < entry.resume:
        # No due work had begun, so none is to blame. A longer backoff after each such death might never end.
        return after_clean_end(entry, wake, held, now)
    if entry.deaths <= FREE_DEATHS:
        return WakeEntry(wake, held=held, deaths=entry.deaths)
    backoff = min(FIRST_BACKOFF << min(entry.deaths - FREE_DEATHS - 1, 16), LONGEST_BACKOFF)
    # The jitter parts an object from the one that keeps taking the process down beside it.
    resume = now + with_jitter(backoff, chance)
    return WakeEntry(resume, held=held, deaths=entry.deaths, resume=resume)


def after_failed_file(entry: WakeEntry, now: int, chance: float) -> WakeEntry:
    """The file failed while it might have had work due. What it holds is unknown, so it has to be looked at again."""
    return after_death(entry if entry.awake else checked_out(entry), 0, entry.held, now, chance)


def after_takeover(entry: WakeEntry, now: int, chance: float) -> WakeEntry:
    """The last host left the entry checked out or held. The object is looked at as soon as any backoff allows."""
    if entry.awake:
        entry = after_death(entry, 0, entry.held, now, chance)
    return attrs.evolve(entry, wake=entry.resume)
