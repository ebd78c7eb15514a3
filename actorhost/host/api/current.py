"""Which object's code is running."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

from actorhost.core.errors import UsageError
from actorhost.host.api.extension import ObjectHost
from actorhost.host.calling.caller import current_caller


def current_host() -> ObjectHost | None:
    """The host's side of the instance whose code is running. Every `Caller` is one."""
    return cast("ObjectHost | None", current_caller.get())


def watching() -> AbstractContextManager[None]:
    """Marks a block that only waits for other work of the host's, such as a run.

    A shutdown that has finished all other work does not wait for a call that is in one, since nothing more can come.
    """
    host = current_host()
    return nullcontext() if host is None else host.watching()


def current_object() -> Any:
    """The object whose code is running."""
    host = current_host()
    if host is None:
        raise UsageError("current_object() was called outside any object's code")
    if host.object is None:
        host.file.check()
        raise UsageError("current_object() was called before the object's __init__ had returned")
    return host.object
