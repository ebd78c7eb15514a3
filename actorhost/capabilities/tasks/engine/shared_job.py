"""One job for all the children that are in their first attempt."""

from __future__ import annotations

from actorhost.capabilities.tasks.tables.runs import SHARED_JOB
from actorhost.core.times import SECOND
from actorhost.lifecycle.capability import Services

LINGER = SECOND


class SharedJob:
    """Most children end in their first attempt, and a job for each would be a third of all that they write.

    This one is never begun. It is stored as running, so it wakes the object after a crash, and tells the next
    activation to look for runs that have no job. While children follow each other closely, it stays between them.
    """

    def __init__(self, services: Services) -> None:
        self._jobs = services.jobs
        self._host = services._host
        self._numbers: set[int] = set()
        """Of the runs that have no other job."""
        self._emptied_at = 0
        self._is_lingering = False

    def take_over(self) -> bool:
        """Remove what an earlier activation has left, and say whether there was any."""
        return self._jobs.cancel(SHARED_JOB)

    def add(self, number: int) -> None:
        """No transaction may be open."""
        if not self._numbers:
            self._jobs._keep_running(SHARED_JOB)
        self._numbers.add(number)

    def discard(self, number: int) -> bool:
        """A run has got a job of its own, or needs none. Say whether it had this one."""
        if number not in self._numbers:
            return False
        if self._host.transactions.active:
            self._host.transactions.unless_undone(lambda: self._leave(number, linger=True))
        else:
            self._leave(number, linger=self._host.now() < self._emptied_at + LINGER)
        return True

    def _leave(self, number: int, *, linger: bool) -> None:
        self._numbers.discard(number)
        if not self._numbers:
            self._emptied_at = self._host.now()
            if not linger:
                self._jobs.cancel(SHARED_JOB)
            elif not self._is_lingering:
                self._is_lingering = True
                self._linger()

    def _linger(self) -> None:
        """The timer is not moved for each child, so it may well find that it has to wait on."""
        if not self._numbers and self._host.now() < (until := self._emptied_at + LINGER):
            self._host.set_timer(self._linger, until)
        else:
            self.stop_lingering()

    def stop_lingering(self) -> None:
        if self._is_lingering and not self._numbers:
            self._jobs.cancel(SHARED_JOB)
        self._is_lingering = False

    def forget(self) -> None:
        """The object has been emptied, or is leaving memory."""
        self._numbers, self._is_lingering = set(), False
        self._host.set_timer(self._linger, None)
