"""The callers of `tasks.wait`."""

from __future__ import annotations

import attrs
import trio

from actorhost.capabilities.tasks.tables.runs import Run
from actorhost.core.bridge.crossing import run_in_trio
from actorhost.host.api.current import watching


@attrs.define
class _Ending:
    done: trio.Event = attrs.field(factory=trio.Event)
    last: tuple[Run, str] | None = None


class Waiters:
    """Hands each caller the last row and the metadata of its run, since a run that is not retained is gone by then."""

    def __init__(self) -> None:
        self._endings: dict[str, _Ending] = {}

    def __contains__(self, run: Run) -> bool:
        return run.token in self._endings

    async def wait(self, run: Run) -> tuple[Run, str] | None:
        """Wait until the run settles. Give None if `dismiss` is called first."""
        ending = self._endings.setdefault(run.token, _Ending())
        await run_in_trio(_watch, ending.done)
        return ending.last

    def notify(self, run: Run, metadata: str) -> None:
        if ending := self._endings.pop(run.token, None):
            ending.last = run, metadata
            ending.done.set()

    def dismiss(self) -> None:
        endings, self._endings = self._endings, {}
        for ending in endings.values():
            ending.done.set()


async def _watch(event: trio.Event) -> None:
    with watching():
        await event.wait()
