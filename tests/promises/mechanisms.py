"""Ways to break the runtime. A promise's test must fail under those that it rests on.

Each is a subclass that gets one method of an interface wrong, and is put in the place of the real class. One that no
longer fits its base, or that is never called, fails the test instead of passing for a mechanism that was missed.
"""

import atexit
import contextlib
import functools
import inspect
import sys

import pytest
import trio

from actorhost.capabilities.tasks.attempt.branches import Branches
from actorhost.capabilities.tasks.steps.callback import Callback
from actorhost.capabilities.tasks.tables.steps import RESULT, Steps
from actorhost.core.failures import as_object_error
from actorhost.core.fence import Fence
from actorhost.host.activation.tasks import TaskGroup
from actorhost.host.node import Node
from actorhost.host.residency import Residency
from actorhost.storage.gate import Gate
from actorhost.storage.object_file import ObjectFile
from actorhost.storage.transactions import Transactions
from actorhost.store.local.index import LocalIndex
from actorhost.store.local.store import LocalStore
from actorhost.testing import simulate
from actorhost.testing.disk import SimulatedDisk
from tests.cluster.simulated import open_clusters_for_hosts

BROKEN_PROMISE = (AssertionError, pytest.fail.Exception)


def rests_on(*mechanisms, seeds=1, on_postgres=True):
    """Make a test of a scenario: it passes as things are, and its assertions fail with any of `mechanisms` removed.

    It passes on a cluster too, unless it is about one machine's files.
    """

    def decorate(scenario):
        def test(removed, monkeypatch, request, **parameters):
            def run():
                for seed in range(1 if removed == "on_postgres" else seeds):
                    simulate(functools.partial(scenario, **parameters), seed=seed)

            if removed == "on_postgres":
                open_clusters_for_hosts(request, monkeypatch, "postgres")
            if isinstance(removed, str):
                return run()
            calls = removed(monkeypatch)
            # Only without containment is the end of the whole program the promise's own failure.
            with pytest.raises((*BROKEN_PROMISE, *[trio.TrioInternalError] * (removed is containment))):
                run()
            assert calls, "the broken code never ran"
            return None

        own = list(inspect.signature(test).parameters.values())[:3]
        test.__signature__ = inspect.Signature(own + list(inspect.signature(scenario).parameters.values())[1:])
        intact = ["intact", *["on_postgres"] * on_postgres]
        names = [*intact, *(f"without_{mechanism.__name__}" for mechanism in mechanisms)]
        return pytest.mark.parametrize("removed", [*intact, *mechanisms], ids=names)(test)

    return decorate


def put_in_place_of(real, broken, patch):
    for name, module in list(sys.modules.items()):
        if name.startswith("actorhost.") and vars(module).get(real.__name__) is real:
            patch.setattr(module, real.__name__, broken)


def variant(cls):
    """Turn a broken subclass into a function that installs it, and that gives the list of the calls to it."""
    (real,) = cls.__bases__
    calls = []

    def noting(method):
        @functools.wraps(method)
        def noted(*args, **kwargs):
            calls.append(method.__name__)
            return method(*args, **kwargs)

        return noted

    for name, method in [(name, each) for name, each in vars(cls).items() if inspect.isfunction(each)]:
        assert list(inspect.signature(method).parameters) == list(inspect.signature(getattr(real, name)).parameters)
        setattr(cls, name, noting(method))

    def install(patch):
        calls.clear()
        put_in_place_of(real, cls, patch)
        return calls

    install.__name__ = "".join(f"_{c.lower()}" if c.isupper() else c for c in cls.__name__).removeprefix("_no_")
    return install


class NoOutputGate(Gate):
    def hold(self, output):
        output(None)


class NoSync(SimulatedDisk):
    def sync_wal(self, wal):
        pass

    def sync_directory(self, path):
        if path.parent.name != "objects":
            super().sync_directory(path)


class NoRecoverySync(SimulatedDisk):
    def recover(self, path, connection, *, after_failed_sync):
        pass

    def recover_folder(self, path):
        pass


class NoDirectoryLock(SimulatedDisk):
    def locking(self, directory):
        return contextlib.nullcontext()


class NoTurnTransaction(ObjectFile):
    def write(self, sql, parameters=()):
        cursor = super().write(sql, parameters)
        if sql.startswith("INSERT INTO _ah_kv"):
            self.read("COMMIT")
            self.read("BEGIN")
        return cursor


class NoRevocation(ObjectFile):
    def check(self):
        pass


class NoAwaitDetection(Transactions):
    def before_task_step(self, task):
        pass

    def after_task_step(self, task):
        pass


class NoFence(Fence):
    def revoke(self, refusal):
        pass


class NoSharedActivation(Node):
    def activation(self, id):
        self.activations[id.hex] = self._new_activation(id, self.activations.get(id.hex), self)
        return self.activations[id.hex]


class NoTakeover(Node):
    def acquired(self, unfinished, waking):
        super().acquired([], waking)


class NoWakeIndex(LocalIndex):
    def put(self, id, entry):
        pass


class NoIndexFirst(LocalIndex):
    def when_durable(self, output):
        output(None)


class NoWakeTimer(LocalIndex):
    async def soonest(self, namespaces, limit):
        return []


class NoHibernation(Residency):
    def became_idle(self, resident):
        pass


class NoClosing(LocalStore):
    async def close(self, opened, *, compact_up_to):
        atexit.register(self._open[opened.id]._close_connection)  # Python 3.13 warns of one that is only dropped.


class NoGuard(TaskGroup):
    async def guard(self, fn, args):
        try:
            await fn(*args)
        finally:
            self.let_sleep()


class NoJournalReplay(Steps):
    def read(self, run, *, results=True):
        return []


class NoTypedResults(Callback):
    def decode(self, text):
        return RESULT.decode(text)


class NoReplayOrder(Branches):
    async def wait_in_order(self, key):
        pass


output_gate = variant(NoOutputGate)
sync = variant(NoSync)
recovery_sync = variant(NoRecoverySync)
directory_lock = variant(NoDirectoryLock)
turn_transaction = variant(NoTurnTransaction)
await_detection = variant(NoAwaitDetection)
fence = variant(NoFence)
shared_activation = variant(NoSharedActivation)
takeover = variant(NoTakeover)
wake_index = variant(NoWakeIndex)
index_first = variant(NoIndexFirst)
wake_timer = variant(NoWakeTimer)
hibernation = variant(NoHibernation)
closing = variant(NoClosing)
journal_replay = variant(NoJournalReplay)
typed_results = variant(NoTypedResults)
replay_order = variant(NoReplayOrder)
_revocation, _guard = variant(NoRevocation), variant(NoGuard)


def file_revocation(patch):
    """The fence would refuse the same writes."""
    fence(patch)
    return _revocation(patch)


def containment(patch):
    def let_through(error):
        raise error

    put_in_place_of(as_object_error, let_through, patch)
    return _guard(patch)
