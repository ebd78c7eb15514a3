import pytest
import trio

from actorhost import ActorHostError, DurableObject, HostLockedError
from objects.counter import Counter
from tests.promises.mechanisms import directory_lock, fence, file_revocation, rests_on, shared_activation
from tests.promises.probe import Probe, Script


class Counted(DurableObject):
    async def on_start(self):
        self.env.append(self)
        await trio.sleep(1)

    async def ping(self):
        pass


@rests_on(shared_activation)
async def test_simultaneous_first_calls_share_one_instance(sim):
    instances = []
    async with sim.open_host([Counted], env=instances) as host, trio.open_nursery() as nursery:
        for _ in range(10):
            nursery.start_soon(host.get(Counted, "a").ping)
    assert len(instances) == 1


@rests_on(directory_lock, on_postgres=False)
async def test_a_directory_has_one_host(sim):
    async with sim.open_host([Counter]):
        with pytest.raises(HostLockedError):
            async with sim.open_host([Counter]):
                pass


async def try_to_act(self, other, refused):
    """What a zombie might do. Notes each thing that is refused."""

    async def write():
        self.ctx.storage.kv.put("zombie", True)

    async def write_from_thread():
        await trio.to_thread.run_sync(trio.from_thread.run, write)

    for act in (write, write_from_thread, other.add):
        try:
            await act()
        except ActorHostError:
            refused.append(act)
        except Exception:
            pass


@rests_on(fence, file_revocation)
async def test_the_code_of_a_killed_instance_can_neither_write_nor_call(sim):
    refused = []

    async def linger(self):
        other = self.ctx.get(Counter, "other")
        with trio.CancelScope(shield=True):
            await trio.sleep(5)
            await try_to_act(self, other, refused)

    async with sim.open_host([Probe, Counter], env=Script(call=linger)) as host:
        stub = host.get(Probe, "a")
        stub.call().close()
        await sim.advance(1)
        await host.kill(stub)
        assert await stub.get("zombie") is None
        await sim.advance(10)
        assert (len(refused), await stub.get("zombie"), await host.get(Counter, "other").read()) == (3, None, 0)


@rests_on(fence)
async def test_the_code_of_a_parked_attempt_can_neither_write_call_nor_settle(sim):
    refused = []

    async def swallow_the_park(self, step):
        try:
            await step.sleep("nap", "1 hour")
        except BaseException:
            with trio.CancelScope(shield=True):
                await try_to_act(self, self.ctx.get(Counter, "other"), refused)
            return "too early"
        return "rested"

    async with sim.open_host([Probe, Counter], env=Script(task=swallow_the_park)) as host:
        stub = host.get(Probe, "a")
        await stub.start()
        await sim.advance(1)
        assert (await stub.outcome()).state == "waiting"
        await sim.settle()
        assert (await stub.outcome()).result == "rested"
        assert (len(refused), await stub.get("zombie"), await host.get(Counter, "other").read()) == (3, None, 0)
