"""`run_agent`, on virtual time. The models are pydantic-ai's `FunctionModel`, except where HTTP matters."""

import asyncio
import contextlib
import dataclasses
import datetime
import json
import subprocess
import sys

import pydantic
import pydantic_ai as ai
import pytest
import trio
from openai import AsyncOpenAI, DefaultAsyncHttpxClient
from pydantic_ai.capabilities import ModelFallback
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from actorhost import Agent, NonRetryableError, Retry, StepFailedError, Tasks, aio, current_step, task
from actorhost.pydantic_ai import Approval, MessageStart, decide, pending_approvals, run_agent
from actorhost.testing import chaos
from examples.mock_openai import Answer, serve
from tests.effort import effort


class Desk(Agent):
    async def begin(self):
        self.tasks.run(self.job, run_id="r")

    async def ask(self, method, *args):
        return getattr(self.tasks, method)("r", *args)

    async def finish(self):
        return await self.tasks.wait("r")

    async def pending(self):
        return pending_approvals(self.tasks)

    async def approval_keys(self):
        return [key for key, _ in self.ctx.storage.kv.list(prefix="actorhost:approval:", type=Approval)]

    async def answer(self, id, **decision):
        return decide(self.tasks, id, **decision)

    async def read(self):
        chunks = [each.chunk async for each in self.streams.read("s", type=str | MessageStart)]
        return chunks, self.streams.status("s")

    @task("job")
    async def job(self, input, step):
        return await self.env(step)


@contextlib.asynccontextmanager
async def running(sim, handler):
    async with sim.open_host([Desk], env=handler) as host:
        desk = host.get(Desk, "a")
        await sim.retry(desk.begin)
        yield desk


def output_of(agent, **options):
    async def handler(step):
        return (await run_agent(step, "a", agent, "Hi", **options)).output

    return handler


async def replayed(sim, agent, **options):
    """The agent's result and its steps, once a replay has been seen to give the same."""

    async def handler(step):
        results.append(await run_agent(step, "a", agent, "Hi", **options))
        await step.sleep("rest", "1 day")

    results = []
    async with running(sim, handler) as desk:
        assert (run := await desk.finish()).state == "completed", run
        first, again = results
        assert (first.all_messages(), first.output, first.usage) == (again.all_messages(), again.output, again.usage)
        return again, sorted(each.name for each in await desk.ask("steps") if each.name != "rest")


def scripted(*turns):
    """Each turn is text, or a list of a tool's name and arguments for each call. Call ids repeat from turn to turn."""

    def turn_for(messages):
        return turns[sum(isinstance(each, ai.ModelResponse) for each in messages)]

    async def whole(messages, info):
        if isinstance(turn := turn_for(messages), str):
            return ai.ModelResponse([ai.TextPart(turn)])
        return ai.ModelResponse([ai.ToolCallPart(*call, f"{'x' * 300}{at}") for at, call in enumerate(turn)])

    async def in_pieces(messages, info):
        if isinstance(turn := turn_for(messages), str):
            for letter in turn:
                await asyncio.sleep(1)
                yield letter
        else:
            yield {at: DeltaToolCall(name, json.dumps(args)) for at, (name, args) in enumerate(turn)}

    return FunctionModel(whole, stream_function=in_pieces)


def told(result):
    """What the model was told by the tools."""
    parts = [part for message in result.all_messages() for part in message.parts]
    return [part.content for part in parts if isinstance(part, ai.ToolReturnPart | ai.RetryPromptPart)]


def messages_in(chunks):
    messages = []
    for chunk in chunks:
        if isinstance(chunk, MessageStart):
            messages[chunk.index :] = [""]
        else:
            messages[-1] += chunk
    return messages


# Steps


async def test_each_request_and_call_is_a_step_with_a_name_and_a_key_of_its_own(sim):
    async def slow(seconds: int):
        await asyncio.sleep(seconds)
        calls.append(current_step().idempotency_key)
        return seconds

    def plain():
        calls.append(current_step().idempotency_key)
        return current_step().name

    calls, turn = [], [("slow", {"seconds": 9}), ("slow", {"seconds": 5})]
    model = scripted(turn, [("plain", {})], "done")
    result, steps = await replayed(sim, ai.Agent(model, tools=[plain], toolsets=[ai.FunctionToolset([slow])]))

    assert steps == ["a/model:1", "a/model:2", "a/model:3", "a/tool:1.1:slow", "a/tool:1.2:slow", "a/tool:2.1:plain"]
    assert told(result) == [9, 5, "a/tool:2.1:plain"]
    assert len(calls) == len(set(calls)) == result.usage.tool_calls == 3


async def test_a_tools_name_can_be_longer_than_a_steps(sim):
    async def tool():
        return 1

    name = "t" * 300
    result, _ = await replayed(sim, ai.Agent(scripted([(name, {})], "done"), tools=[ai.Tool(tool, name=name)]))
    assert told(result) == [1]


async def test_two_agents_run_side_by_side_from_asyncio_and_one_goes_on_from_a_history(sim):
    async def both(step):
        first, _ = await asyncio.gather(*(run_agent(step, name, agent, "Hi") for name in "ab"))
        later = await run_agent(step, "c", agent, "And?", message_history=first.all_messages())
        return later.output, len(later.all_messages()), later.conversation_id == first.conversation_id

    agent = ai.Agent(scripted("one", "two"))
    async with running(sim, lambda step: aio.run_in_asyncio(both, step)) as desk:
        assert (await desk.finish()).result == ("two", 4, True)


class City(pydantic.BaseModel):
    name: str = pydantic.Field(serialization_alias="Name")
    founded: datetime.date


@dataclasses.dataclass
class Point:
    x: float


PICTURE = ai.BinaryImage(b"\x89PNG\xff", media_type="image/png")
RESULTS = [
    City(name="Oslo", founded=datetime.date(1040, 1, 1)),
    [Point(1.5)],
    None,
    b"\xff\x00",
    {"kind": "tool-return", "data": b"\xff\x00"},
    PICTURE,
    ai.ToolReturn("seen", content=["Look:", PICTURE], metadata={"cost": 1}),
    ai.ModelRetry("again"),
    ai.ToolFailed("no such city"),
]


async def test_the_model_is_told_the_same_as_without_steps(sim):
    async def give(at: int):
        if isinstance(RESULTS[at], Exception):
            raise RESULTS[at]
        return RESULTS[at]

    def as_sent(result):
        return [
            (part.model_response_str(), part.files, part.metadata, part.outcome)
            if isinstance(part, ai.ToolReturnPart)
            else part.content
            for part in result.all_messages()[2].parts
        ]

    agent = ai.Agent(scripted([("give", {"at": at}) for at in range(len(RESULTS))], "done"), tools=[give])
    result, _ = await replayed(sim, agent)
    plain = await aio.run_in_asyncio(agent.run, "Hi")
    assert as_sent(result) == as_sent(plain)
    assert (result.usage.requests, result.usage.tool_calls) == (plain.usage.requests, plain.usage.tool_calls)


async def test_a_validation_error_in_a_tool_goes_to_the_model(sim):
    async def invalid():
        return City(name="Oslo")

    result, _ = await replayed(sim, ai.Agent(scripted([("invalid", {})], "done"), tools=[invalid]))
    assert "founded" in told(result)[0]


async def test_structured_output_is_validated_and_retried(sim):
    model = scripted([("final_result", {"x": "far"})], [("final_result", {"x": 2})])
    result, steps = await replayed(sim, ai.Agent(model, output_type=Point))
    assert (result.output, steps) == (Point(2), ["a/model:1", "a/model:2"])


async def test_a_deferred_call_is_still_the_agents_output(sim):
    async def later():
        raise ai.CallDeferred({"job": 7})

    agent = ai.Agent(scripted([("later", {})]), tools=[later], output_type=[str, ai.DeferredToolRequests])
    result, _ = await replayed(sim, agent)
    assert list(result.output.metadata.values()) == [{"job": 7}]


async def test_what_delegates_use_is_counted_once_and_on_a_replay_too(sim):
    async def delegate(ctx: ai.RunContext):
        return (await ai.Agent(scripted("some words")).run("Help", usage=ctx.usage)).output

    agent = ai.Agent(scripted([("delegate", {})] * 2, "done"), tools=[delegate])
    result, steps = await replayed(sim, agent)
    assert (result.usage.requests, len(steps)) == (4, 4)
    assert result.usage == (await aio.run_in_asyncio(agent.run, "Hi")).usage


async def test_a_usage_limit_holds_across_attempts(sim):
    async def again():
        return "more"

    agent = ai.Agent(scripted(*[[("again", {})]] * 9), tools=[again])
    sim.kill_at("step:a/tool:2.1:again:before")
    async with running(sim, output_of(agent, usage_limits=ai.UsageLimits(request_limit=3))) as desk:
        assert (await sim.retry(desk.finish)).error.name == "UsageLimitExceeded"
        assert sum("model" in each.name for each in await desk.ask("steps")) == 3


async def test_an_event_handler_of_the_users_gets_each_response(sim):
    async def listen(ctx, events):
        heard.extend([event.part.content async for event in events if isinstance(event, ai.PartEndEvent)])

    heard = []
    result, steps = await replayed(sim, ai.Agent(scripted("hello")), event_stream_handler=listen)
    assert (result.output, steps, heard) == ("hello", ["a/model:1"], ["hello", "hello"])


# Failures


@pytest.mark.parametrize(("options", "state"), [({}, "failed"), ({"retries": Retry(limit=2)}, "completed")])
async def test_a_tool_that_raises_is_tried_again_only_if_it_says_so_or_the_run_is_retried(sim, options, state):
    async def flaky():
        return 1 / (current_step().attempt - 1)

    agent = ai.Agent(scripted([("flaky", {})], "done"), tools=[ai.Tool(flaky, metadata={"actorhost": options})])
    async with running(sim, output_of(agent)) as desk:
        assert (run := await desk.finish()).state == state
        if state == "failed":
            assert run.error.name == "ZeroDivisionError"
            await desk.ask("retry")
        assert (await desk.finish()).result == "done"


@pytest.mark.parametrize(
    ("first", "seconds"),
    [
        (Answer("slow down", status=429, headers={"Retry-After": "120"}), 120),
        (Answer("broken", status=503), 7),
        (Answer("bad request", status=400), None),
    ],
)
async def test_a_request_is_retried_only_if_that_could_help(sim, first, seconds):
    answers, began = [first, Answer("done")], sim.now()
    with serve(lambda _: answers.pop(0)) as url:
        http = DefaultAsyncHttpxClient(trust_env=False, verify=False)
        client = AsyncOpenAI(base_url=url, api_key="unused", max_retries=0, http_client=http)
        agent = ai.Agent(OpenAIChatModel("mock", provider=OpenAIProvider(openai_client=client)))
        async with running(sim, output_of(agent, request_retries=Retry(delay=7))) as desk:
            run = await desk.finish()
            if seconds is None:
                assert (run.error.name, len(answers)) == ("ModelAPIError", 1)
                assert "bad request" in run.error.message
                await desk.ask("retry")
            assert (await desk.finish()).result == "done"
    assert (sim.now() - began).total_seconds() == (seconds or 0)


@pytest.mark.parametrize("reply", ["half \ud83d", [("odd", {})]], ids=["response", "tool"])
async def test_what_has_finished_does_not_run_again_because_it_cannot_be_stored(sim, reply):
    async def odd():
        return object()

    agent = ai.Agent(scripted(reply), tools=[ai.Tool(odd, metadata={"actorhost": {"retries": Retry(limit=3)}})])
    async with running(sim, output_of(agent)) as desk:
        run = await desk.finish()
        assert {each.attempts for each in await desk.ask("steps")} == {1}
        assert "cannot be stored" in run.error.message


@pytest.mark.parametrize(("status", "attempts"), [(400, 1), (503, 5)])
async def test_the_error_of_a_fallback_model_says_what_each_provider_said(sim, status, attempts):
    def refusing(words):
        async def refuse(messages, info):
            raise ai.ModelHTTPError(status, "model", words)

        return FunctionModel(refuse)

    async with running(sim, output_of(ai.Agent(FallbackModel(refusing("no key"), refusing("no room"))))) as desk:
        message = (await desk.finish()).error.message
        assert "no key" in message and "no room" in message
        assert [each.attempts for each in await desk.ask("steps")] == [attempts]


async def test_a_fallback_takes_over_from_a_request_that_has_failed_for_good(sim):
    async def refuse(messages, info):
        raise ai.ModelHTTPError(503, "first")

    agent = ai.Agent(FunctionModel(refuse), capabilities=[ModelFallback(scripted("second"))])
    async with running(sim, output_of(agent)) as desk:
        assert (await desk.finish()).result == "second"
        assert [each.attempts for each in await desk.ask("steps")] == [5, 1]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda step, agent: run_agent(step, agent, "Hi"), "a step, a name and a pydantic-ai agent"),
        (lambda step, agent: run_agent(step, "a", agent, "Hi", stream=True), "the id of a stream"),
        (lambda step, agent: run_agent(step, "a", agent, "Hi", approval_timeout="soon"), "approval_timeout cannot be"),
        (lambda step, agent: run_agent(step, "a", agent, "Hi", on_approval="ada"), "on_approval takes a function"),
    ],
)
async def test_bad_input_says_what_is_wanted(sim, call, words):
    async with running(sim, lambda step: call(step, ai.Agent(scripted("hi")))) as desk:
        assert words in (await desk.finish()).error.message


def test_only_its_own_module_needs_the_extra(pytestconfig):
    code = "import sys; sys.modules['pydantic_ai'] = None; import actorhost; print('ok'); import actorhost.pydantic_ai"
    done = subprocess.run([sys.executable, "-c", code], cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.stdout == "ok\n"
    assert "needs the extra `pydantic-ai`" in done.stderr


# Approval


def paying(paid, *amounts):
    async def pay(ctx: ai.RunContext, cents: int):
        if cents > 100 and not ctx.tool_call_approved:
            raise ai.ApprovalRequired({"why": "large"})
        paid.append(cents)
        return "paid"

    return ai.Agent(scripted([("pay", {"cents": cents}) for cents in amounts], "done"), tools=[pay])


async def test_calls_wait_for_days_out_of_memory_and_are_approved_denied_or_time_out(sim):
    async def handler(step):
        agent = paying(paid, 1, 200, 300, 400)
        return told(await run_agent(step, "a", agent, "Hi", on_approval=notified.append, approval_timeout="7 days"))

    paid, notified = [], []
    async with sim.open_host([Desk], env=handler) as host:
        await (desk := host.get(Desk, "a")).begin()
        await sim.advance("1 hour")
        assert host.stats().residents == []
        await sim.advance("5 days")
        assert (await desk.ask("get")).reason == "event"
        first, second, third = pending = await desk.pending()
        assert [(each.tool, each.args, each.metadata) for each in pending] == [
            ("pay", {"cents": cents}, {"why": "large"}) for cents in (200, 300, 400)
        ]
        assert await desk.answer(second.id, approved=False, reason="too much")
        assert not await desk.answer(second.id, approved=True)
        assert await desk.answer(first.id, approved=True)
        await sim.advance("1 day")
        assert (host.stats().residents, await desk.pending()) == ([], [third])
        assert (await desk.finish()).result == ["paid", "paid", "too much", "Nobody approved the tool call in time."]
        assert not await desk.answer(third.id, approved=True)
    assert (paid, sorted(notified, key=pending.index)) == ([1, 200], pending)


async def test_a_decision_is_refused_after_the_timeout_although_the_run_has_yet_to_wake(sim):
    handler = output_of(paying([], 200), approval_timeout="1 day")
    async with running(sim, handler) as desk:
        await sim.advance("1 hour")
        [approval] = await desk.pending()
    await sim.advance("2 days")
    async with sim.open_host([Desk], env=handler) as host:
        assert not await host.get(Desk, "a").answer(approval.id, approved=True)


def failing_for(cents):
    """An `on_approval` that fails once."""

    async def notify(approval):
        if approval.args["cents"] == cents and not failed:
            failed.append(approval)
            await asyncio.sleep(1)
            raise NonRetryableError("no mail")

    failed = []
    return notify


async def test_a_call_is_not_pending_once_its_agent_has_failed(sim):
    async def handler(step):
        with contextlib.suppress(StepFailedError):
            await run_agent(step, "a", paying([], 200, 300), "Hi", on_approval=failing_for(300))
        await step.sleep("rest", "1 day")

    async with running(sim, handler) as desk:
        await sim.advance("1 hour")
        assert await desk.pending() == []


async def test_listing_approvals_while_a_run_fails_loses_none_for_its_retry(sim):
    async def handler(step):
        try:
            await run_agent(step, "a", paying(paid, 200, 300), "Hi", on_approval=notify)
        except StepFailedError:
            await trio.sleep(10)
            raise

    paid, notify = [], failing_for(300)
    async with running(sim, handler) as desk:
        await sim.advance(5)
        await desk.pending()
        assert (await desk.finish()).state == "failed"
        await desk.ask("retry")
        await desk.pending()
        await sim.advance("1 hour")
        assert [await desk.answer(each.id, approved=True) for each in await desk.pending()] == [True, True]
        assert ((await desk.finish()).state, sorted(paid)) == ("completed", [200, 300])


async def test_a_call_that_times_out_leaves_no_key(sim):
    async with running(sim, output_of(paying([], 200), approval_timeout="1 day")) as desk:
        assert (await desk.finish()).result == "done"
        assert await desk.approval_keys() == []


async def test_a_runs_journal_is_read_once_however_many_of_its_calls_wait(sim, monkeypatch):
    reads, steps = [], Tasks.steps
    monkeypatch.setattr(Tasks, "steps", lambda tasks, run_id: reads.append(run_id) or steps(tasks, run_id))
    async with running(sim, output_of(paying([], 200, 300, 400))) as desk:
        await sim.advance("1 hour")
        assert (len(await desk.pending()), reads) == (3, ["r"])


async def test_a_cancelled_runs_call_can_no_longer_be_approved(sim):
    async with running(sim, output_of(paying([], 200))) as desk:
        await sim.advance("1 day")
        [approval] = await desk.pending()
        with pytest.raises(ValueError, match="True or False"):
            await desk.answer(approval.id, approved="no")
        await desk.ask("cancel")
        assert (await desk.answer(approval.id, approved=True), await desk.pending()) == (False, [])


# Streams


@chaos(max_runs=effort(12, thorough=None))
async def test_a_reader_ends_with_the_reply_although_the_model_answers_differently_after_a_fault(sim):
    async def speak(messages, info):
        for word in next(wordings):
            await asyncio.sleep(1)
            yield word

    wordings = iter([["It ", "is ", "late."], ["Late, ", "alas."]])
    async with running(sim, output_of(ai.Agent(FunctionModel(stream_function=speak)), stream="s")) as desk:
        run = await sim.retry(desk.finish)
        chunks, status = await sim.retry(desk.read)
    assert (messages_in(chunks), status.state) == ([run.result], "completed")


async def test_a_kill_in_mid_answer_starts_the_message_again_and_a_replay_adds_nothing(sim):
    async def handler(step):
        await run_agent(step, "a", ai.Agent(scripted("abc")), "Hi", stream="s")
        await step.sleep("rest", "1 day")

    async with running(sim, handler) as desk:
        await sim.advance(2.5)
        sim.crash()
        assert (await desk.finish()).state == "completed"
        assert (await desk.read())[0] == [MessageStart(0), *"ab", MessageStart(0), *"abc"]


async def test_an_answer_that_a_validator_rejects_is_replaced(sim):
    agent = ai.Agent(scripted("bad", "good"))

    @agent.output_validator
    async def check(text):
        if text == "bad":
            raise ai.ModelRetry("no")
        return text

    async with running(sim, output_of(agent, stream="s")) as desk:
        await desk.finish()
        assert messages_in((await desk.read())[0]) == ["good"]


async def test_the_stream_of_an_agent_that_fails_ends_although_the_handler_goes_on(sim):
    async def broken():
        raise OSError("no disk")

    async def handler(step):
        with contextlib.suppress(Exception):
            await run_agent(step, "a", ai.Agent(scripted([("broken", {})]), tools=[broken]), "Hi", stream="s")
        await step.sleep("rest", "1 day")

    async with running(sim, handler) as desk:
        await sim.advance(1)
        _, status = await desk.read()
        assert (status.state, "no disk" in status.error, (await desk.ask("get")).state) == ("errored", True, "waiting")
        assert (await desk.finish()).state == "completed"


@pytest.mark.parametrize("agent", [ai.Agent(scripted("x" * 100)), paying([], 200)], ids=["speaking", "waiting"])
async def test_a_cancelled_runs_stream_ends(sim, agent):
    async with running(sim, output_of(agent, stream="s")) as desk:
        await sim.advance(2.5)
        await desk.ask("cancel")
        assert (await desk.finish()).state == "cancelled"
        chunks, status = await desk.read()
    assert (status.state, status.error) == ("errored", "the run was stopped")
    assert len(chunks) <= 3
