"""Those who wait in `tasks.wait`."""

from __future__ import annotations

import attrs
import trio

from actorhost.capabilities.tasks.runs import Run


@attrs.define
class _Ending:
    done: trio.Event = attrs.field(factory=trio.Event)
    last: tuple[Run, str] | None = None


class Waiters:
    """They are handed a run's last row and its metadata, because the run itself may not be retained."""

    def __init__(self) -> None:
        self._endings: dict[str, _Ending] = {}

    async def wait(self, run: Run) -> tuple[Run, str] | None:
        """None if the wait was dismissed."""
        ending = self._endings.setdefault(run.token, _Ending())
        await ending.done.wait()
        return ending.last

    def tell(self, run: Run, metadata: str) -> None:
        if ending := self._endings.pop(run.token, None):
            ending.last = run, metadata
            ending.done.set()

    def dismiss(self) -> None:
        endings, self._endings = self._endings, {}
        for ending in endings.values():
            ending.done.set()
