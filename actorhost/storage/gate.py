"""The output gate: nothing leaves an object before its earlier writes are durable."""

from collections import deque
from collections.abc import Callable
from typing import TypeAlias

Output: TypeAlias = Callable[[Exception | None], object]
"""Called with None to send something, or with the reason why it will never be sent. It raises nothing."""


class Gate:
    """Holds output, in order, behind the open turn and behind the commit that is being synced."""

    __slots__ = ("_behind_sync", "_behind_turn")

    def __init__(self) -> None:
        self._behind_turn: list[Output] | None = None
        self._behind_sync: deque[Output] | None = None

    def hold(self, output: Output) -> None:
        if self._behind_turn is not None:
            self._behind_turn.append(output)
        elif self._behind_sync is not None:
            self._behind_sync.append(output)
        else:
            output(None)

    def turn_began(self) -> None:
        self._behind_turn = []

    def turn_committed(self) -> None:
        self._behind_sync, self._behind_turn = deque(self._behind_turn or ()), None

    def synced(self) -> None:
        # Output that is sent from here queues up behind the rest, so the order is kept.
        while self._behind_sync:
            self._behind_sync.popleft()(None)
        self._behind_sync = None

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
        dropped = [*(self._behind_sync or ()), *(self._behind_turn or ())]
        self._behind_sync = self._behind_turn = None
        for output in dropped:
            output(reason)
