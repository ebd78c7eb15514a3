import functools

import pytest
import trio

from actorhost import (
    Agent,
    FailedRun,
    InvalidInputError,
    ObjectResetError,
    Retry,
    Schedule,
    StorageFaultError,
    TaskOptions,
    TransactionError,
    UnknownMethodError,
    UsageError,
    callback,
    current_object,
    task,
)
from actorhost.testing.disk import SimulatedDisk
from tests.host.stage import Stage, outcome, query

ONCE = Retry(limit=1)
FAULTS = ["kill", "crash", "power_loss", "torn_power_loss"]


class Player(Agent):
    """Runs a test's script in whichever kind of handler the test names."""

    async def on_start(self):
        await self._play("on_start")

    async def on_error(self, error, source):
        self.env.errors.append((error, source))
        await self._play("on_error")

    @task("job")
    async def job(self, place, step):
        return await (step.do("play", self._play, place, retries=ONCE) if place == "step" else self._play(place))

    @callback("ring")
    async def ring(self, place, schedule):
        await self._play(place)

    async def generate(self):
        yield "first"
        await self._play("generator")

    async def perform(self, number):
        result = self.env.scripts[number](self)
        return await result if hasattr(result, "__await__") else result

    async def _play(self, place):
        if place == "fail":
            raise KeyError("planned")
        if script := self.env.at.pop(place, None):
            await script(self)

    async def reach(self, place):
        match place:
            case "task" | "step":
                self.tasks.run(self.job, place)
            case "callback":
                self.scheduler.set(0, self.ring, place)
            case "on_error":
                self.tasks.run(self.job, "fail")
            case "wait_until":
                self.ctx.wait_until(self._play, place)
            case "method":
                await self._play(place)

    async def fill(self):
        self.ctx.storage.kv.put("key", 1)
        self.streams.open("s").append(1)
        self.scheduler.every("1 day", self.ring, "daily")
        await self.tasks.wait(self.tasks.run(self.job))

    async def contents(self):
        return [*self.ctx.storage.kv.list(), *self.streams.list(), *self.scheduler.list(), *self.tasks.list()]

    async def leave_at_once(self):
        self.ctx.destroy()
        return "bye"


@pytest.fixture
def stage(sim):
    stage = Stage(sim)
    stage.at, stage.errors = {}, []
    return stage


@pytest.fixture
async def host(stage):
    async with stage.open([Player]) as opened:
        yield opened


@pytest.fixture
def player(host):
    return host.get(Player, "p")


async def play(sim, stage, host, player, place, script):
    stage.at[place] = script
    if place == "on_start":
        await host.evict(player)
    if place == "generator":
        assert [item async for item in player.generate()] == ["first"]
    else:
        await sim.retry(player.reach, place)
    await sim.advance(1)


async def results(stage, cls, *names):
    """What each of a class's tasks gives."""
    async with stage.open([cls]) as host:
        agent = host.get(cls, "a")
        return [(await stage.run(agent, lambda it, n=name: it.tasks.wait(it.tasks.run(n)))).result for name in names]


def returning(value):
    async def handler(self, input, step):
        return value

    return handler


def shouting(method):
    @functools.wraps(method)
    async def wrapper(*args):
        return (await method(*args)).upper()

    return wrapper


# Marking methods


async def test_tasks_are_inherited_and_the_nearest_method_or_name_wins(sim, stage):
    class Mixin:
        mixed = task("mixed")(returning("mixin"))

    class Base(Player):
        kept = task("kept")(returning("base"))
        overridden = task("overridden")(returning("base"))
        replaced = task("replaced")(returning("base"))

    class Child(Base, Mixin):
        overridden = returning("child")
        successor = task("replaced")(returning("child"))

        async def only_here(self):
            pass

    assert await results(stage, Child, "kept", "overridden", "replaced", "mixed") == ["base", "child", "child", "mixin"]
    assert await results(stage, Base, "overridden", "replaced") == ["base", "base"]
    with pytest.raises(InvalidInputError, match="'mixed' is not a registered task"):
        await results(stage, Base, "mixed")


async def test_a_mark_works_above_and_below_other_decorators(sim, stage):
    class Decorated(Player):
        above = task("above")(shouting(returning("a")))
        below = shouting(task("below")(returning("b")))
        static = staticmethod(task("static")(lambda input, step: "s"))
        of_class = task("class")(classmethod(returning("c")))

    assert await results(stage, Decorated, "above", "below", "static", "class") == ["A", "B", "s", "c"]


async def test_a_method_with_several_names_runs_under_each_and_cannot_stand_for_one(sim, stage):
    class Renamed(Player):
        both = task("new")(task("old")(returning(1)))

    assert await results(stage, Renamed, "old", "new") == [1, 1]
    async with stage.open([Renamed]) as host:
        with pytest.raises(InvalidInputError, match="Pass the name that you mean"):
            await stage.run(host.get(Renamed, "a"), lambda it: it.tasks.run(it.both))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda: {"a": task("x")(returning(1)), "b": task("x")(returning(2))}, r"Bad.a and .b are both @task\('x'\)"),
        (lambda: {"a": task(returning(1))}, r'needs the name to store it under: @task\("handler"\)'),
        (lambda: {"a": callback("")}, "1 to 256 characters"),
        (lambda: {"a": task("x")(property(returning(1)))}, "belongs on a method"),
        (lambda: {"a": task("x")(lambda self, step: 0)}, r"Bad.a must take the arguments \(self, input, step\)"),
        (lambda: {"a": callback("x")(lambda self: 0)}, r"\(self, payload, schedule\)"),
        (lambda: {"a": task("x")(lambda self, input, step: (yield))}, "has a `yield`"),
        (lambda: {"job": None}, "Bad.job must be a function"),
        (lambda: {"on_error": lambda self, error: 0}, r"\(self, error, source\)"),
        (lambda: {"task_options": {"max_concurrent": 1}}, "must be TaskOptions"),
    ],
)
def test_a_mistake_is_refused_as_the_class_is_defined(body, message):
    with pytest.raises(InvalidInputError, match=message):
        type("Bad", (Player,), body())


async def test_a_method_stands_for_its_name(sim, stage, player):
    def script(it):
        run, schedule = it.tasks.run(it.job), it.scheduler.cron("@daily", it.ring)
        return (
            run.definition,
            it.tasks.handle(it.job).definition,
            len(it.tasks.list(definition=it.job)),
            schedule.callback,
        )

    assert await stage.run(player, script) == ("job", "job", 1, "ring")
    with pytest.raises(InvalidInputError, match="'ring' is not a registered task"):
        await stage.run(player, lambda it: it.tasks.run(it.ring))
    with pytest.raises(InvalidInputError, match="'fill' is not a registered callback"):
        await stage.run(player, lambda it: it.scheduler.set(1, it.fill))


class Heir(Player):
    job = returning(1)


@pytest.mark.parametrize(
    ("cls", "name", "reason"),
    [
        (Player, "job", r"tasks.run\(\)"),
        (Heir, "job", r"tasks.run\(\)"),
        (Player, "ring", r"scheduler.set\(\)"),
        (Player, "on_error", "hook"),
        (Agent, "on_error", "hook"),
        (Player, "on_start", "hook"),
        (Player, "tasks", "no attribute"),
    ],
)
async def test_a_stub_refuses_what_is_not_a_method_for_callers(sim, stage, cls, name, reason):
    async with stage.open([cls]) as host:
        with pytest.raises(UnknownMethodError, match=reason):
            getattr(host.get(cls, "a"), name)


# Running


async def test_task_options_apply_to_the_runs(sim, stage):
    class Strict(Player):
        task_options = TaskOptions(retries=Retry(limit=2, delay=1), step_timeout=3)

        @task("slow")
        async def slow(self, _, step):
            await step.do("nap", trio.sleep, 4)

    async with stage.open([Strict]) as host:
        run = await stage.run(host.get(Strict, "a"), lambda it: it.tasks.wait(it.tasks.run(it.slow)))
    assert (run.error.name, (run.settled_at - run.created_at).total_seconds()) == ("StepTimeoutError", 7)


PLACES = ["method", "generator", "on_start", "callback", "task", "step", "on_error", "wait_until"]


@pytest.mark.parametrize("place", PLACES)
async def test_current_object_is_the_agent_in_every_handler_and_its_threads(sim, stage, host, player, place):
    async def script(it):
        await host.get(Player, "other").contents()
        stage.log += [current_object() is it, await trio.to_thread.run_sync(current_object) is it]

    await play(sim, stage, host, player, place, script)
    assert stage.log == [True, True]
    with pytest.raises(UsageError, match="outside any object"):
        current_object()


async def test_on_error_hears_once_of_each_run_and_schedule_that_fails_for_good(sim, stage, player):
    async def fail_too(it):
        raise ValueError

    stage.at["on_error"] = fail_too
    await stage.run(player, lambda it: it.tasks.run(it.job, "fail", run_id="r"))
    await stage.run(player, lambda it: it.scheduler.set(1, it.ring, "fail", id="s", retry=Retry(limit=3)))
    await sim.advance("1 day")
    [(first, run), (second, schedule)] = stage.errors
    assert (type(first), type(run), run.run_id) == (KeyError, FailedRun, "r")
    assert (type(second), type(schedule), schedule.id, schedule.attempt) == (KeyError, Schedule, "s", 3)
    assert [type(event.error) for event in stage.events_of("on_error:failed")] == [ValueError]


async def test_a_capability_that_is_only_read_costs_no_table_and_no_write(sim, stage, host, player):
    def tables():
        return {name for (name,) in query(host.path(player), "SELECT tbl_name FROM sqlite_master")}

    for _ in range(2):
        assert await player.contents() == []
        await stage.run(player, lambda it: (it.tasks.delete(), it.scheduler.cancel("x"), it.streams.delete("x")))
        await sim.advance("1 day")
    assert not host.path(player).exists()
    assert not [line for line in sim.trace if "commit" in line]
    await stage.run(player, lambda it: it.streams.open("s").close())
    assert tables() == {"_ah_facts", "_ah_kv", "_ah_streams", "_ah_chunks"}


# Destroying


async def assert_gone(sim, stage, host, player):
    def starts():
        return len(stage.events_of("object:started"))

    assert list(host.path(player).parent.iterdir()) == []
    assert query(sim.directory / "index.sqlite", "SELECT * FROM objects") == []
    before = starts()
    await sim.advance("30 days")
    assert (starts(), host.path(player).exists()) == (before, False)
    assert await player.contents() == []


async def leave(it):
    await it.destroy()
    return "bye"


@pytest.mark.parametrize("how", ["stub", "method", "method with no await"])
async def test_the_caller_of_destroy_is_answered_once_the_object_is_gone_for_good(sim, stage, host, player, how):
    await player.fill()
    call = {"stub": player.destroy, "method": lambda: stage.run(player, leave)}.get(how, player.leave_at_once)
    assert await call() == (None if how == "stub" else "bye")
    sim.power_loss()
    await assert_gone(sim, stage, host, player)


@pytest.mark.parametrize("place", PLACES)
async def test_any_handler_can_destroy_its_object(sim, stage, host, player, place):
    await player.fill()
    if place == "on_start":  # Woken by its schedule, since a caller would try again and so make a new one.
        stage.at[place] = leave
        await sim.advance("25 hours")
    else:
        await play(sim, stage, host, player, place, leave)
    await assert_gone(sim, stage, host, player)
    assert len(stage.events_of("object:deleted")) == 1
    assert [event.type for event in stage.events if event.error] == ["task:failed"] * (place == "on_error")


@pytest.mark.parametrize("fault", [None, *FAULTS])
@pytest.mark.parametrize("point", ["commit:before", "commit:after", "commit:synced", "index:commit"])
async def test_a_callback_destroys_its_object_while_a_second_job_is_due(sim, stage, host, player, point, fault):
    async def first(it):
        stage.at["first"] = first
        await it.destroy()

    async def second(it):
        stage.log.append("second")

    stage.at |= {"first": first, "second": second}
    await stage.run(player, lambda it: [it.scheduler.set(60, it.ring, place) for place in ("first", "second")])
    await sim.advance(59)
    if fault:
        sim.kill_at(point, fault=fault)
    await sim.advance(60)
    await assert_gone(sim, stage, host, player)
    assert (stage.log, stage.errors) == ([], [])


@pytest.mark.parametrize("fault", ["crash", "power_loss"])
@pytest.mark.parametrize("ticks", range(10))
async def test_a_crash_during_destroy_leaves_all_of_the_object_or_none(sim, stage, player, nursery, fault, ticks):
    async def crash_soon():
        for _ in range(ticks):
            await trio.lowlevel.checkpoint()
        getattr(sim, fault)()

    await player.fill()
    nursery.start_soon(crash_soon)
    answer = await outcome(player.destroy())
    await sim.advance(1)
    assert answer is None or answer.retryable
    assert len(await player.contents()) in ((0,) if answer is None else (0, 4))


async def test_other_calls_fail_as_retryable_and_later_ones_find_an_empty_object(sim, stage, player):
    await player.fill()
    calls = [stage.run(player, lambda it: trio.sleep(60)), stage.run(player, leave), player.fill()]
    running, answer, queued = [await outcome(call) for call in calls]
    assert (type(running), answer, type(queued)) == (ObjectResetError, "bye", ObjectResetError)
    assert await player.contents() == []


async def write(it):
    it.ctx.storage.kv.put("key", 2)


@pytest.mark.parametrize(
    ("then", "error", "message"),
    [
        (write, ObjectResetError, "was deleted"),
        (lambda it: trio.sleep(0), ObjectResetError, "then awaited"),
        (lambda it: it._play("fail"), KeyError, "planned"),
    ],
)
async def test_what_a_method_does_after_destroy_brings_nothing_back(sim, stage, host, player, then, error, message):
    async def script(it):
        await it.destroy()
        await then(it)

    await player.fill()
    with pytest.raises(error, match=message):
        await stage.run(player, script)
    await assert_gone(sim, stage, host, player)


async def test_a_call_that_wakes_an_object_which_destroys_itself_is_told_to_retry(sim, stage, host, player):
    await player.fill()
    await host.evict(player)
    stage.at["on_start"] = leave
    with pytest.raises(ObjectResetError, match="was deleted"):
        await player.contents()
    assert await player.contents() == []


async def test_destroy_is_refused_inside_a_transaction(sim, stage, player):
    async def script(it):
        with it.ctx.storage.transaction():
            await it.destroy()

    await player.fill()
    with pytest.raises(TransactionError, match="cannot be undone"):
        await stage.run(player, script)
    assert len(await player.contents()) == 4


@pytest.mark.parametrize("place", ["method", "callback"])
async def test_a_file_that_cannot_be_removed_is_reported_and_stays_whole(sim, stage, host, player, monkeypatch, place):
    def refuse(disk, path):
        raise PermissionError(13, "Permission denied")

    await player.fill()
    monkeypatch.setattr(SimulatedDisk, "remove", refuse)
    stage.at[place] = leave
    answer = await outcome(player.reach(place))
    await sim.advance(60)
    assert isinstance(answer, StorageFaultError) == (place == "method")
    assert [type(event.error) for event in stage.events_of("object:reset")] == [StorageFaultError]
    assert (stage.events_of("object:deleted"), len(await player.contents())) == ([], 4)


async def test_a_crowd_of_calls_that_each_block_the_rest_costs_a_few_tasks_each(sim, stage, player):
    class Spawns(trio.abc.Instrument):
        def task_spawned(self, task):
            stage.log.append(task.name)

    async def script(it, number):
        async with it.ctx.block_concurrency():
            await trio.sleep(0.01)
        return number

    trio.lowlevel.add_instrument(Spawns())
    calls = [stage.run(player, functools.partial(script, number=number)) for number in range(100)]
    assert [await call for call in calls] == [*range(100)]
    assert len(stage.log) < 1000
