"""What is to become of an object once its file is closed, if it is not simply kept."""

from __future__ import annotations

import contextlib

import attrs

from actorhost.core.errors import ActorHostError, ObjectResetError
from actorhost.core.events import Reporter
from actorhost.core.ids import ObjectId
from actorhost.host.activation.instance import Instance
from actorhost.host.activation.invocation import Invocation
from actorhost.host.messaging import deletion
from actorhost.host.messaging.receipts import Receipts
from actorhost.host.messaging.table import Row
from actorhost.host.messaging.tombstone import is_deleted
from actorhost.store.api import Snapshot, Store


@attrs.define
class Disposal:
    deleting: bool = False
    replacement: Snapshot | None = None
    last_call: Invocation | None = None
    """The call that asked for the deletion, and is answered after it."""
    error: Exception | None = None
    _messages: list[Row] | None = None
    _receipts: Receipts = attrs.Factory(Receipts)
    _is_spent_tombstone: bool = False

    @property
    def has_changed_object(self) -> bool:
        """After `carry_out`: whether the object was deleted or replaced."""
        return (self.deleting or self.replacement is not None) and self.error is None

    def delete(self, instance: Instance | None) -> None:
        """The open turn is about to be dropped, but what it has sent is still to be delivered."""
        self.deleting = True
        if instance is not None:
            with contextlib.suppress(ActorHostError):  # The file is read again once it is closed.
                self._messages = instance.outbox.table.all()
                self._receipts = deletion.receipts_to_keep(instance.file, instance.inbox)

    def note_clean_end(self, instance: Instance) -> None:
        if is_deleted(instance.file.metadata):
            with contextlib.suppress(ActorHostError):
                self._is_spent_tombstone = deletion.is_spent(instance.file)

    async def carry_out(self, id: ObjectId, store: Store, reporter: Reporter, now: int) -> None:
        if self.deleting:
            try:
                await deletion.delete(id, self._messages, self._receipts, store, reporter, now)
                reporter.report("object:deleted", id)
            except ActorHostError as error:
                self.error = error
                reporter.report("object:reset", id, {"reason": f"it could not be deleted: {error}"}, error)
        elif self._is_spent_tombstone:
            with contextlib.suppress(ActorHostError):  # It stays due.
                await store.remove(id)
        if self.replacement is not None:
            try:
                await store.replace(id, self.replacement)
            except ActorHostError as error:
                self.error = error
        if (last := self.last_call) is not None:
            late = f"{id!r} was deleted, and {last.method.name}() then awaited. Destroy it last."
            last.release(self.error or (None if last.returned else ObjectResetError(late)))
