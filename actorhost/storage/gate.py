"""The output gate: nothing leaves an object before its earlier writes are durable."""

from collections import deque
from collections.abc import Callable
from typing import TypeAlias

Output: TypeAlias = Callable[[Exception | None], object]
"""Called with None to send something, or with the reason why it will never be sent. It raises nothing."""


class Gate:
    """Holds output, in order, behind the open turn and behind the commit that is not yet durable."""

    __slots__ = ("_behind_commit", "_behind_turn", "is_open")

    def __init__(self) -> None:
        self.is_open = True
        self._behind_turn: list[Output] | None = None
        self._behind_commit: deque[Output] | None = None

    def hold(self, output: Output) -> None:
        if self._behind_turn is not None:
            self._behind_turn.append(output)
        elif self._behind_commit is not None:
            self._behind_commit.append(output)
        else:
            output(None)

    def turn_began(self) -> None:
        self._behind_turn, self.is_open = [], False

    def turn_ended(self) -> None:
        if self._behind_commit is None:
            self._behind_commit = deque()
        self._behind_commit += self._behind_turn or ()
        self._behind_turn = None

    def shut(self) -> None:
        """Hold output until the next `turn_is_durable`, although there is no turn for it to wait for."""
        self._behind_commit, self.is_open = self._behind_commit or deque(), False

    def turn_is_durable(self) -> None:
        # Output that is sent from here queues up behind the rest, so the order is kept.
        while self._behind_commit:
            self._behind_commit.popleft()(None)
        self._behind_commit, self.is_open = None, self._behind_turn is None

    def mark(self) -> int:
        """A place in the open turn, for `drop_since`."""
        return len(self._behind_turn or ())

    def drop_since(self, mark: int, reason: Exception) -> None:
        """Drop the output that followed from writes that have been undone."""
        if self._behind_turn is not None:
            dropped, self._behind_turn[mark:] = self._behind_turn[mark:], []
            for output in dropped:
                output(reason)

    def drop_all(self, reason: Exception) -> None:
        dropped = [*(self._behind_commit or ()), *(self._behind_turn or ())]
        self._behind_commit, self._behind_turn, self.is_open = None, None, True
        for output in dropped:
            output(reason)
