"""What becomes of an object's file once its activation has ended, if it is not simply kept."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING

import attrs

from actorhost.core.errors import ActorHostError, ObjectResetError
from actorhost.host.calls import Call

if TYPE_CHECKING:
    from actorhost.host.activation import Activation


@attrs.define
class Disposal:
    deleting: bool = False
    replacement: Path | None = None
    last_call: Call | None = None
    """The call that asked for the deletion, and is answered after it."""
    error: Exception | None = None
    """Why the file could not be removed or replaced."""

    async def remove(self, activation: Activation) -> None:
        if not self.deleting:
            return
        runtime, id = activation.runtime, activation.id
        try:
            await runtime.store.remove(id)
        except ActorHostError as error:
            self.error = error
            runtime.report("object:reset", id, {"reason": f"it could not be deleted: {error}"}, error)
            return
        activation.waker.found_no_file()
        with contextlib.suppress(ActorHostError):  # An entry without a file does no harm.
            await runtime.store.index.sync()
        runtime.report("object:deleted", id)

    async def finish(self, activation: Activation) -> None:
        """This follows the activation's last word to the index, which a replacement's has to outlast."""
        if self.replacement is not None:
            try:
                await activation.runtime.store.adopt(activation.id, self.replacement)
            except ActorHostError as error:
                self.error = error
        if (last := self.last_call) is not None:
            late = f"{activation.id!r} was deleted, and {last.method.name}() then awaited. Destroy it last."
            last.release(self.error or (None if last.returned else ObjectResetError(late)))
