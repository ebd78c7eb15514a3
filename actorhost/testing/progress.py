"""Shows how far a long search has got."""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic

EVERY_SECONDS = 5


def progress(name: str, write: Callable[[str], object]) -> Callable[[int, int], None]:
    """Gives a function to call with how many runs are done, and how many are known of. A quick search is silent."""
    began = last = monotonic()

    def show(done: int, known: int) -> None:
        nonlocal last
        if monotonic() - last > EVERY_SECONDS:
            last = monotonic()
            write(f"{name}: {done:,} of {known:,} runs, after {last - began:.0f} s")

    return show
