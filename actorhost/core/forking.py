"""Keeps forked children from holding what has to end with this process, such as a lock or a listening socket."""

import contextlib
import os
from collections.abc import Iterator

_descriptors: set[int] = set()


@contextlib.contextmanager
def closed_in_children(descriptor: int) -> Iterator[None]:
    """Within the block, a forked child does not inherit `descriptor`. Leave the block before closing it.

    A process pool's workers outlive a host that is killed, and would otherwise keep the next host from starting.
    """
    _descriptors.add(descriptor)
    try:
        yield
    finally:
        _descriptors.discard(descriptor)


def _close_in_child() -> None:
    if _descriptors:
        # Their numbers stay taken, since Python objects in the child still own them.
        null = os.open(os.devnull, os.O_RDWR)
        while _descriptors:
            os.dup2(null, _descriptors.pop(), inheritable=False)
        os.close(null)


os.register_at_fork(after_in_child=_close_in_child)
