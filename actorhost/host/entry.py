"""What the wake index says of an object, and the rules by which that changes."""

import attrs

from actorhost.core.times import SECOND

FREE_DEATHS = 2
FIRST_BACKOFF = 2 * SECOND
LONGEST_BACKOFF = 300 * SECOND
JITTER = 0.25
QUICK_DEATH = 30 * SECOND
"""An activation that lasts longer than this has made progress, whatever it did."""


@attrs.frozen
class Entry:
    wake: int | None = None
    """When to look at the object. Apart from a backoff, never later than its file says."""
    awake: bool = False
    """An activation has taken over the timing. If the host dies, the next one looks at the object at once."""
    held: bool = False
    """Some work has lost its code, so each host looks at the object as it starts."""
    deaths: int = 0
    """Quick deaths in a row with work due. While the object is awake, its next one is counted already."""
    resume: int = 0
    """No due work begins before this."""

    def covers(self, wake: int | None) -> bool:
        """Whether a host that found this entry would be in time for `wake`."""
        return wake is None or self.awake or (self.wake is not None and self.wake <= wake)


def checked_out(entry: Entry) -> Entry:
    return attrs.evolve(entry, wake=None, awake=True, deaths=entry.deaths + 1)


def after_clean_end(entry: Entry, wake: int | None, held: bool, now: int) -> Entry:
    if wake is None or now >= entry.resume:
        return Entry(wake, held=held)
    return Entry(max(wake, entry.resume), held=held, deaths=entry.deaths - entry.awake, resume=entry.resume)


def after_death(entry: Entry, wake: int | None, held: bool, now: int, chance: float) -> Entry:
    if wake is None or wake > now:
        return Entry(wake, held=held)
    if now < entry.resume:
        # No due work had begun, so none is to blame. A longer backoff after each such death might never end.
        return after_clean_end(entry, wake, held, now)
    if entry.deaths <= FREE_DEATHS:
        return Entry(wake, held=held, deaths=entry.deaths)
    backoff = min(FIRST_BACKOFF << min(entry.deaths - FREE_DEATHS - 1, 16), LONGEST_BACKOFF)
    # The jitter parts an object from the one that keeps taking the process down beside it.
    resume = now + int(backoff * (1 + JITTER * chance))
    return Entry(resume, held=held, deaths=entry.deaths, resume=resume)
