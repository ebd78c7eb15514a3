import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

from actorhost import HostClosedError, HostLockedError, InvalidInputError, ObjectResetError, UsageError
from actorhost.blocking import open_host
from tests.bridges.subjects import CLASSES, Sleeper, Subject, block_until


@pytest.fixture
def host(request, tmp_path, env):
    with open_host(tmp_path, CLASSES, env=env, **getattr(request, "param", {})) as host:
        yield host
    block_until(lambda: "actorhost" not in [thread.name for thread in threading.enumerate()])


in_a_hurry = pytest.mark.parametrize("host", [{"drain": 0.01}], ids=["drain"], indirect=True)


@pytest.fixture
def stub(host):
    return host.get(Subject, "a")


@pytest.fixture
def pool():
    with ThreadPoolExecutor(16) as pool:
        yield pool


def test_many_threads_lose_no_update(host, stub, pool):
    assert sorted(pool.map(lambda _: host.call(stub.add, amount=1), range(300))) == list(range(1, 301))


def test_an_exception_arrives_as_itself_with_the_methods_frame(host, stub):
    with pytest.raises(KeyError, match="no such thing") as caught:
        host.call(stub.fail)
    assert traceback.extract_tb(caught.tb)[-1].name == "fail"


def test_objects_can_be_evicted_killed_listed_and_deleted(host, stub):
    for end in (host.evict, host.kill):
        host.call(stub.add)
        assert host.is_resident(stub)
        end(stub)
        assert not host.is_resident(stub)
    assert host.call(stub.add, 0) == 2
    assert list(host.iterate(host.namespace(Subject).list())) == [host.id_of(stub)]
    host.delete(stub)
    assert not host.path(stub).exists()


def test_an_alarm_fires_while_the_script_does_something_else(host, env):
    host.call(host.get(Sleeper, "s").wake_in, 0.01)
    block_until(lambda: env.log == ["alarm"])


def test_iterate_gives_the_items_and_then_the_error(host, stub):
    assert list(host.iterate(stub.count(3))) == [0, 1, 2]
    items = host.iterate(stub.count(1, "fail"))
    assert next(items) == 0
    with pytest.raises(KeyError):
        next(items)


def test_breaking_out_of_iterate_ends_the_generator(host, stub, env):
    stream = stub.count(100)
    for _ in host.iterate(stream):
        break
    block_until(lambda: env.log == ["generator ended"])


def test_an_iterator_that_fails_to_close_is_logged_and_harms_nothing(host, stub, caplog):
    async def badly_behaved():
        try:
            yield 1
        finally:
            raise KeyError("in cleanup")

    for _ in host.iterate(badly_behaved()):
        break
    block_until(lambda: "in cleanup" in caplog.text)
    assert host.call(stub.add) == 1


@pytest.mark.parametrize(
    ("misuse", "error", "advice"),
    [
        (lambda host, stub: stub.add(1), UsageError, r"host\.call\(stub\.method"),
        (lambda host, stub: host.call(1), InvalidInputError, r"host\.call\(stub\.add, 1\)"),
        (lambda host, stub: host.call(stub.count, 1), InvalidInputError, r"host\.iterate"),
        (lambda host, stub: list(host.iterate(stub.count)), InvalidInputError, r"host\.iterate\(stub\.method\(\)\)"),
        (lambda host, stub: trio.run(call_from_trio, host, stub), UsageError, r"trio\.to_thread"),
    ],
)
def test_a_misuse_shows_the_right_spelling(host, stub, misuse, error, advice):
    with pytest.raises(error, match=advice):
        misuse(host, stub)
    assert host.call(stub.add, 0) == 0


async def call_from_trio(host, stub):
    host.call(stub.add)


@pytest.mark.parametrize("use", [lambda host, stub: host.call(stub.add), lambda host, stub: host.close()])
def test_an_object_cannot_block_on_its_own_host(host, stub, env, use):
    async def act(self):
        use(host, stub)

    env.act = act
    with pytest.raises(UsageError, match="Await the stub"):
        host.call(stub.act)
    assert host.call(stub.add) == 1


def test_an_objects_worker_thread_can_call_until_the_object_dies(host, stub, env, pool):
    other = host.get(Subject, "b")

    def work():
        env.log.append(host.call(other.add))
        env.go.wait(10)
        try:
            host.call(other.add)
        except ObjectResetError:
            env.log.append("fenced")

    env.act = lambda self: trio.to_thread.run_sync(work)
    call = pool.submit(host.call, stub.act)
    block_until(lambda: env.log)
    host.kill(stub)
    env.go.set()
    block_until(lambda: env.log == [1, "fenced"])
    assert isinstance(call.exception(), ObjectResetError)
    assert host.call(other.add, 0) == 1


def test_an_error_in_opening_is_raised_as_itself(host, tmp_path):
    with pytest.raises(InvalidInputError, match="not a subclass"):
        open_host(tmp_path / "other", [int])
    with pytest.raises(HostLockedError):
        open_host(tmp_path, CLASSES)


def test_closing_lets_a_call_in_flight_finish(host, stub, env, pool):
    call = pool.submit(host.call, stub.add_when_told)
    block_until(lambda: env.log)
    closing = pool.submit(host.close)
    with pytest.raises(HostClosedError):
        block_until(lambda: host.call(stub.add, 0))
    env.go.set()
    assert (call.result(), closing.result()) == (1, None)


@in_a_hurry
def test_closing_cuts_off_a_call_that_never_ends(host, stub, env, pool):
    call = pool.submit(host.call, stub.add_when_told)
    block_until(lambda: env.log)
    host.close()
    assert isinstance(call.exception(), ObjectResetError)


def test_closing_under_load_keeps_exactly_the_calls_that_were_answered(host, stub, env, pool, tmp_path):
    def add_until_closed():
        with pytest.raises(HostClosedError):
            while True:
                env.log.append(host.call(stub.add))

    adders = [pool.submit(add_until_closed) for _ in range(8)]
    block_until(lambda: len(env.log) > 30)
    for job in [pool.submit(host.close), pool.submit(host.close), *adders]:
        job.result(10)
    with open_host(tmp_path, CLASSES) as again:
        assert again.call(again.get(Subject, "a").add, 0) == len(env.log)


def test_closing_does_not_wait_for_an_objects_thread(host, stub, env, tmp_path, monkeypatch):
    monkeypatch.setattr("actorhost.blocking.LINGER_SECONDS", 0.01)
    host.call(stub.leave_a_thread_running)
    block_until(lambda: env.log)
    host.close()
    open_host(tmp_path, CLASSES).close()
    assert env.log == ["in thread"]
    env.go.set()


@in_a_hurry
def test_a_closed_host_says_so(host, stub):
    read, dropped = host.iterate(stub.count(5)), host.iterate(stub.count(5))
    assert next(read) == next(dropped) == 0
    host.close()
    dropped.close()
    for use in (lambda: host.call(stub.add), stub.add, lambda: host.evict(stub), lambda: next(read)):
        with pytest.raises(HostClosedError):
            use()


def test_a_ctrl_c_as_a_call_is_handed_over_strands_no_later_call(host, stub, pool, monkeypatch):
    def interrupt(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr(trio.lowlevel.TrioToken, "run_sync_soon", interrupt)
    with pytest.raises(KeyboardInterrupt):
        host.call(stub.add, 0)
    assert pool.submit(host.call, stub.add).result(10) == 1
