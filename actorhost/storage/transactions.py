"""`storage.transaction()`: a savepoint within the turn."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

import attrs
import trio

from actorhost.core.errors import ActorHostError, TransactionError
from actorhost.core.fence import Fence, current_fence
from actorhost.storage.object_file import ObjectFile


def _awaited() -> TransactionError:
    return TransactionError(
        "there is an await inside `with storage.transaction():`, so the block was rolled back. "
        "Await before the block or after it."
    )


@attrs.define(eq=False)
class _Block:
    fence: Fence
    output_mark: int
    effects_mark: int
    foreign_keys: bool


class Transactions(trio.abc.Instrument):
    """The blocks that are open on one file. While there are any, it watches for their task to be suspended."""

    def __init__(self, file: ObjectFile) -> None:
        self._file = file
        self._open: list[_Block] = []
        self._effects: list[Callable[[], object]] = []

    @property
    def active(self) -> bool:
        return bool(self._open)

    def unless_undone(self, effect: Callable[[], object]) -> None:
        """Change something in memory to match a write: now, or when no open block can take the write back."""
        if self._open:
            self._effects.append(effect)
        else:
            effect()

    @contextlib.contextmanager
    @trio.lowlevel.enable_ki_protection
    def block(self) -> Iterator[None]:
        self._file.write("SAVEPOINT _ah_block")
        block = _Block(Fence(current_fence.get()), self._file.gate.mark(), len(self._effects), self._file.foreign_keys)
        if not self._open:
            trio.lowlevel.add_instrument(self)
        self._open.append(block)
        token = current_fence.set(block.fence)
        try:
            yield
        except BaseException:
            if block in self._open:
                self._undo(TransactionError("the transaction in which this was sent has been rolled back"))
            raise
        finally:
            current_fence.reset(token)
        if block not in self._open:
            raise _awaited()
        self._pop()
        self._file.read("RELEASE _ah_block")
        while self._effects and not self._open:
            effects, self._effects = self._effects, []
            for effect in effects:
                effect()

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        while self._open:
            self._open[-1].fence.revoke(_awaited)
            with contextlib.suppress(ActorHostError):  # The file has failed, and its owner knows.
                self._undo(_awaited())

    # An asyncio task that awaits in a block is no task of trio's. It is caught before the committer can run.
    before_task_step = after_task_step

    def _pop(self) -> _Block:
        block = self._open.pop()
        if not self._open:
            trio.lowlevel.remove_instrument(self)
        return block

    def _undo(self, reason: Exception) -> None:
        block = self._pop()
        del self._effects[block.effects_mark :]
        if not self._file.revoked:
            self._file.buffer_readers()
            self._file.read("ROLLBACK TO _ah_block")
            self._file.read("RELEASE _ah_block")
            self._file.forget_cached()
            self._file.set_foreign_keys(block.foreign_keys)
            self._file.gate.drop_since(block.output_mark, reason)
