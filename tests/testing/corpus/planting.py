"""What the files in `bugs/` share: a way to list a case, and a fake of the outside world."""

import functools
from collections.abc import Callable

import attrs
import trio

from actorhost.testing import explore
from tests.effort import effort

FEW_FAULTS = effort({"faults": ["evict"]}, thorough={})
"""For a case that its action finds, which the usual search then tries with hardly any fault beside it."""


@attrs.frozen
class Case:
    name: str
    buggy: Callable
    twin: Callable
    options: dict = attrs.Factory(dict)
    cause: type[Exception] = AssertionError
    """What the bug shows as."""
    slow: bool = False
    """Whether it is left to `THOROUGH=1`, for the number of runs that come before its bug."""

    def explore(self, scenario, **more):
        """Every search of the corpus is made here."""
        return explore(scenario, **self.options, **more)


CASES: list[Case] = []


def planted(name, buggy, twin, *, cause=AssertionError, slow=False, **options):
    """List `async def scenario(sim, cls)` as a case: it has a bug with the class `buggy`, and none with `twin`."""

    def decorate(scenario):
        both = (functools.partial(scenario, cls=cls) for cls in (buggy, twin))
        CASES.append(Case(name, *both, options, cause, slow))
        return scenario

    return decorate


class World:
    """Services that are a second away, and that do a thing once for each key."""

    def __init__(self):
        self.done = []
        self._keys = set()

    async def do(self, what, key=None):
        if key is None or key not in self._keys:
            self._keys.add(key)
            self.done.append(what)
        await trio.sleep(1)

    async def undo(self, what):
        if what in self.done:
            self.done.remove(what)
        await trio.sleep(1)
