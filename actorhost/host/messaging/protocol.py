"""What an outbox and an inbox tell each other.

A message takes effect once, and leaves nothing behind, in three moves:

1. The sender stores it, and delivers it again and again until it has an answer.
2. The receiver runs it, and stores a *receipt* with its outcome in the same turn. A repeat only gets that outcome.
3. Once the sender has stored the outcome, it delivers an *acknowledgement*, and the receiver removes the receipt.

A copy of the message may still be on its way after that, from a host that was paused or cut off. So every message has a
*stamp*, and a receiver keeps one number: the highest stamp that has been acknowledged to it. A message that has no
receipt and no higher stamp is refused as stale. A sender that is alive then stores a higher stamp, and tries again. The
stamps are times only so that this is rare: nothing rests on any clock being right.

A command may only begin something. Its receipt then says `PENDING`, and a repeat is given to the command again, which
can answer with the end of it, or learn that it has been withdrawn since.
"""

from __future__ import annotations

import enum
from typing import NamedTuple

from actorhost.core import json_text
from actorhost.core.errors import ErrorInfo
from actorhost.core.retry import Policy, is_never_retried, wait_asked_for


class Purpose(enum.StrEnum):
    SEND = "send"
    """Run a method for `ctx.send`. If it raises, it gets no receipt, and so can be run again."""
    CALL = "call"
    """Run a method, and give its result or its error."""
    EFFECT = "effect"
    """Like a call, but its result is not wanted, and so need not be a stored value."""
    COMMAND = "command"
    """Run a function that one of the receiver's extensions has registered. It gives an `Outcome`."""
    NOTICE = "notice"
    """A command that concerns only an object that exists, and so never brings one into being."""
    ACKNOWLEDGEMENT = "acknowledgement"
    """Its arguments are the ids of messages, with spaces between them."""


class Request(NamedTuple):
    """One message, as it is delivered."""

    id: str
    stamp: int
    purpose: Purpose
    method: str
    arguments: str
    withdrawn: bool
    """Its sender no longer wants it. A method that has not begun never will, and a command decides for itself."""
    may_wait: bool = False
    """Its answer may be held back, since no other message waits for it."""


def pack_arguments(texts: list[str], named: dict[str, str]) -> str:
    """The `arguments` of a method, each of which is a stored value."""
    return json_text.dumps([texts, named])


def unpack_arguments(arguments: str) -> tuple[list[str], dict[str, str]]:
    texts, named = json_text.loads(arguments)
    return texts, named


class Status(enum.StrEnum):
    RETURNED = "returned"
    """The text is a stored value."""
    RAISED = "raised"
    """The text is an `ErrorInfo`."""
    WITHDRAWN = "withdrawn"
    """It has had no effect, or has been stopped, at its sender's wish."""
    ABSENT = "absent"
    """What it is about does not exist."""
    PENDING = "pending"
    """A command has begun something whose outcome will follow."""
    # The outbox deals with these two itself.
    STALE = "stale"
    """It has not been run. The text is the stamp that it has to exceed."""
    INTERRUPTED = "interrupted"
    """It was cut off, and is to be delivered again. The text is an `ErrorInfo`."""


class Outcome(NamedTuple):
    status: Status
    text: str = "null"
    wait: int | None = None
    """What a `RetryAfterError` has asked for."""

    @classmethod
    def of_error(cls, error: BaseException, status: Status = Status.RAISED) -> Outcome:
        return cls(status, ErrorInfo._of(error)._to_json(), wait_asked_for(error))

    def retry_wait(self, failures: int, policy: Policy) -> int | None:
        """How long after its nth failure a method that has raised this runs again; None if it does not."""
        if failures >= policy.limit or is_never_retried(ErrorInfo._from_json(self.text).name):
            return None
        return policy.wait_after(failures) if self.wait is None else self.wait


DONE, PENDING, ABSENT = Outcome(Status.RETURNED), Outcome(Status.PENDING), Outcome(Status.ABSENT)


def holds_up_the_rest(purpose: Purpose, outcome: Outcome) -> bool:
    """Whether a message is to be delivered again. It then has no receipt, and ends its batch."""
    return outcome.status in (Status.STALE, Status.INTERRUPTED) or (
        outcome.status is Status.RAISED and purpose is Purpose.SEND
    )
