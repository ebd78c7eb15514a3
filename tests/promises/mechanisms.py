"""Ways to break the runtime, each removing one mechanism. A promise's test must fail under those that it rests on."""

import contextlib
import fcntl
import functools
import inspect

import pytest
import trio

from actorhost.capabilities.tasks.attempt import branches
from actorhost.capabilities.tasks.steps import callback
from actorhost.capabilities.tasks.tables import steps
from actorhost.core.fence import Fence
from actorhost.host import activation, entry, index, waker, wakes
from actorhost.storage import file, flush, gate, transactions
from actorhost.storage import format as file_format
from actorhost.testing import simulate


def rests_on(*mechanisms, seeds=1):
    """Make a test of a scenario: it passes as things are, and fails with any one of `mechanisms` removed."""

    def decorate(scenario):
        def test(removed, monkeypatch, **parameters):
            def run():
                for seed in range(seeds):
                    simulate(functools.partial(scenario, **parameters), seed=seed)

            if removed is None:
                return run()
            removed(monkeypatch)
            with pytest.raises((AssertionError, pytest.fail.Exception, trio.TrioInternalError)):
                return run()

        own = list(inspect.signature(test).parameters.values())[:2]
        test.__signature__ = inspect.Signature(own + list(inspect.signature(scenario).parameters.values())[1:])
        names = ["intact", *(f"without_{mechanism.__name__}" for mechanism in mechanisms)]
        return pytest.mark.parametrize("removed", [None, *mechanisms], ids=names)(test)

    return decorate


def nothing(*args, **kwargs):
    pass


async def no_wait(*args, **kwargs):
    pass


def output_gate(patch):
    hold = gate.Gate.hold

    def let_through(self, output):
        # An activation also uses the gate to learn when it has its connection back, which is no output.
        return hold(self, output) if getattr(output, "__name__", "") == "lift_hold" else output(None)

    patch.setattr(gate.Gate, "hold", let_through)


def sync(patch):
    patch.setattr(flush.Flush, "run", flush.Flush.commit)


def recovery_sync(patch):
    patch.setattr(file_format, "_recover", nothing)


def turn_transaction(patch):
    write = file.File.write

    def write_and_commit(self, sql, parameters=()):
        cursor = write(self, sql, parameters)
        if sql.startswith("INSERT INTO _ah_kv"):
            self.read("COMMIT")
            self.read("BEGIN")
        return cursor

    patch.setattr(file.File, "write", write_and_commit)


def await_detection(patch):
    for hook in ("before_task_step", "after_task_step"):
        patch.setattr(transactions.Transactions, hook, nothing)


def fence(patch):
    patch.setattr(Fence, "revoke", nothing)


def file_revocation(patch):
    fence(patch)
    patch.setattr(file.File, "revoke", nothing)


def shared_activation(patch):
    def begin_another(self, id):
        self.activations[id.hex] = activation.Activation(self, id, self.activations.get(id.hex))
        return self.activations[id.hex]

    patch.setattr("actorhost.host.runtime.Runtime.activation", begin_another)


def directory_lock(patch):
    patch.setattr(fcntl, "flock", nothing)


def wake_index(patch):
    patch.setattr(entry.Entry, "covers", lambda self, wake: True)


def index_first(patch):
    may_commit = waker.Waker.may_commit
    patch.setattr(waker.Waker, "may_commit", lambda self: may_commit(self) or True)


def takeover(patch):
    patch.setattr(index.WakeIndex, "unfinished", lambda self: [])


def wake_timer(patch):
    patch.setattr(wakes.Wakes, "_summon", nothing)


def hibernation(patch):
    patch.setattr("actorhost.host.residency.Residency.became_idle", nothing)


def closing(patch):
    async def close_when_trio_ends(connection):
        with contextlib.closing(connection):
            await trio.sleep_forever()

    async def leave_open(self):
        trio.lowlevel.spawn_system_task(close_when_trio_ends, self._connection)

    patch.setattr(file.File, "close", leave_open)


def containment(patch):
    async def unguarded(self, fn, args):
        try:
            await fn(*args)
        finally:
            self.let_sleep()

    def let_through(error):
        raise error

    patch.setattr(activation.Activation, "_guard", unguarded)
    for module in ("host.calls", "host.alarm", "lifecycle.lifecycle", "capabilities.tasks.attempt.attempt"):
        patch.setattr(f"actorhost.{module}.contain", let_through)


def journal_replay(patch):
    patch.setattr(steps.Steps, "read", lambda self, run, results=True: [])


def typed_results(patch):
    patch.setattr(callback.Callback, "decode", lambda self, text: steps.RESULT.decode(text))


def replay_order(patch):
    patch.setattr(branches.Branches, "wait_in_order", no_wait)
