"""Keeps forked children from holding what has to end with this process, such as a lock or a listening socket."""

import contextlib
import os
from collections.abc import Iterator

_descriptors: dict[int, os.stat_result] = {}


@contextlib.contextmanager
def closed_in_children(descriptor: int) -> Iterator[None]:
    """Within the block, a forked child does not inherit `descriptor`.

    A process pool's workers outlive a host that is killed, and would otherwise keep the next host from starting.
    """
    _descriptors[descriptor] = os.fstat(descriptor)
    try:
        yield
    finally:
        _descriptors.pop(descriptor, None)


def _close_in_child() -> None:
    if _descriptors:
        # Their numbers stay taken, since Python objects in the child still own them.
        null = os.open(os.devnull, os.O_RDWR)
        while _descriptors:
            descriptor, file = _descriptors.popitem()
            with contextlib.suppress(OSError):  # Its owner may have closed it, and the number may be another's now.
                if os.path.samestat(file, os.fstat(descriptor)):
                    os.dup2(null, descriptor, inheritable=False)
        os.close(null)


os.register_at_fork(after_in_child=_close_in_child)
