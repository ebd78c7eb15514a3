"""A run's calls and children, as messages in its object's outbox.

A step's request is *open* for as long as a message has the step's tag. In the turn that closes it, the step takes its
reply, or that is stored as an event. So an unfinished step that has neither has yet to be sent.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from actorhost.capabilities.tasks.tables.runs import Run
from actorhost.core.times import DAY

if TYPE_CHECKING:
    from actorhost.host.messaging.outbox import Outbox

START, WATCH, REPORT = "tasks:start", "tasks:watch", "tasks:report"
"""The commands by which a parent starts a child, asks after it or cancels it, and is told how it has ended."""
REPORT_TAG = "report/"
"""With a child's id after it, the tag of that child's report."""

WATCH_INTERVAL = 7 * DAY
"""A child reports by itself, even if it is deleted. Asking only finds one that a restore or a damaged file has lost."""


class Tag(NamedTuple):
    token: str
    number: int
    generation: int
    step: str

    @classmethod
    def parse(cls, text: str) -> Tag:
        token, number, generation, step = text.split("/", 3)
        return cls(token, int(number), int(generation), step)


def tag_of(run: Run, step: str) -> str:
    return f"{run.token}/{run.number}/{run.generation}/{step}"


def reply_type(step: str) -> bytes:
    return step.encode()


def has_open_requests(outbox: Outbox, run: Run) -> bool:
    return outbox.table.has_any_under(f"{run.token}/")


def withdraw_request(outbox: Outbox, run: Run, step: str) -> None:
    """A call that has not begun never will, and a child is cancelled. The request stays open until it has ended."""
    outbox.withdraw(outbox.table.with_tag(tag_of(run, step)))


def withdraw_requests(outbox: Outbox, run: Run) -> None:
    outbox.withdraw(outbox.table.under_tag(f"{run.token}/"))
