"""A run's state machine: the decisions, which give verdicts, and the transitions, which give the run's next row."""

from __future__ import annotations

import json
from collections.abc import Collection

import attrs
from msgspec.structs import replace

from actorhost.capabilities.tasks.errors import (
    MissingTaskDefinitionError,
    TaskDeadlineExceededError,
    TaskInterruptionsExhaustedError,
    TaskMemoryLimitSealed,
)
from actorhost.capabilities.tasks.rules.verdicts import Claim, Fail, Outcome, Park
from actorhost.capabilities.tasks.snapshots import WaitReason
from actorhost.capabilities.tasks.tables.runs import Run, RunState, awaited_as
from actorhost.core.errors import contains, is_storage_fault
from actorhost.core.retry import Policy, outage_wait
from actorhost.core.times import SECOND, to_datetime

MEMORY_ERRORS_TO_SEAL = 3
DEFINITION_WAIT = 5 * SECOND
"""How often a run is looked at while it waits for a host that has its definition."""
MEMORY_BACKOFF = 30 * SECOND
SHORTEST_PARK_PER_STEP = SECOND // 200
SHORTEST_PARK_CAP = 10 * SECOND
REPLIES_GATHERED_PER_STEP = SECOND
PAUSED_FROM_STEPS = 50
PAUSED_FROM_ATTEMPT = 5
LONGEST_PAUSE = 300 * SECOND
"""Code that waits for a lock which a paused handler holds keeps the object awake, and may be what the run waits for."""

# Decisions


def overdue(run: Run, now: int) -> Fail | None:
    if run.deadline is None or now < run.deadline:
        return None
    return Fail(TaskDeadlineExceededError(f"run {run.run_id!r} passed its deadline, {to_datetime(run.deadline)}"))


def on_due(run: Run, now: int, *, defined: bool, may_be_defined_elsewhere: bool = False) -> Claim | Park | Fail:
    """What becomes of an unsettled run whose job has come due. One that is still `RUNNING` has been cut off."""
    if late := overdue(run, now):
        return late
    if not defined and may_be_defined_elsewhere:
        why: WaitReason = "interrupted" if was_interrupted(run) else "definition"
        return Park(why, now + DEFINITION_WAIT, interruptions=run.interruptions, memory_errors=run.memory_errors)
    if not defined:
        reason = f"run {run.run_id!r} needs the task {run.definition!r}. Register it, then call tasks.retry()."
        return Fail(MissingTaskDefinitionError(reason))
    if run.state is not RunState.RUNNING or run.interruption_excused or run.interruption_policy is None or run.cause:
        return Claim(run.interruptions)
    policy, count = Policy.from_json(run.interruption_policy), run.interruptions + 1
    if count >= policy.limit:
        return Fail(TaskInterruptionsExhaustedError(f"run {run.run_id!r} was interrupted {count} times in a row"))
    if wait := policy.wait_after(count):
        return Park("interrupted", now + wait, interruptions=count, memory_errors=run.memory_errors)
    return Claim(count)


def on_outcome(run: Run, now: int, outcome: Outcome) -> Outcome:
    """What becomes of a run whose attempt has ended. A storage fault or a `MemoryError` parks it for another try."""
    if late := overdue(run, now):
        return late
    if isinstance(outcome, Fail) and is_storage_fault(outcome.error):
        until = now + outage_wait(now - (run.started_at or now))
        return Park("interrupted", until, interruptions=run.interruptions, memory_errors=run.memory_errors)
    if not (isinstance(outcome, Fail) and contains(outcome.error, MemoryError)):
        return outcome
    count = run.memory_errors + 1
    if count >= MEMORY_ERRORS_TO_SEAL:
        sealed = TaskMemoryLimitSealed(f"run {run.run_id!r} ran out of memory {count} times in a row")
        sealed.__cause__ = outcome.error
        return Fail(sealed)
    return Park("interrupted", now + count * MEMORY_BACKOFF, interruptions=run.interruptions, memory_errors=count)


def must_queue(run: Run, first_queued: Run | None, *, slot_free: bool) -> bool:
    """Whether a run that could be claimed has to wait for a slot. One that was cut off goes ahead of the queue."""
    behind = first_queued is not None and first_queued.number < run.number
    return not slot_free or (behind and run.state is not RunState.RUNNING)


def was_interrupted(run: Run) -> bool:
    """Whether the last attempt of a run that is about to be claimed was cut off."""
    return run.state is RunState.RUNNING or run.wait_reason == "interrupted"


def is_backing_off(run: Run, now: int) -> bool:
    return run.state is RunState.WAITING and run.wake_at is not None and run.wake_at > now


def next_wake(run: Run, now: int) -> int | None:
    """When an unsettled run's job is due. It has none while only an event, a slot or its queue can move it."""
    own = run.wake_at if run.state is RunState.WAITING else now
    if run.behind or (run.queued and not is_backing_off(run, now)):
        own = None
    return min((when for when in (own, run.deadline) if when is not None), default=None)


def is_worth_pausing(run: Run, verdict: Park, steps: int) -> bool:
    """Whether a run that parks keeps its handler, until `LONGEST_PAUSE` has passed or its object leaves memory.

    Otherwise a run that parks n times would replay n² steps. A few replays, or those of a short journal, cost little.
    They free what the handler holds, and show at once a handler that cannot be replayed.
    """
    return run.attempt >= PAUSED_FROM_ATTEMPT and steps >= PAUSED_FROM_STEPS and verdict.reason != "interrupted"


def shortest_park(steps: int) -> int:
    """The shortest wait for which a run with branches parks. It spends a shorter one in memory.

    Every park looks at all the branches, and may cost a replay, so a fan-out whose branches wake one after another
    would take quadratic time. This is about a hundred times as long as that replay.
    """
    return min(steps * SHORTEST_PARK_PER_STEP, SHORTEST_PARK_CAP)


def replay_after(run: Run, verdict: Park, steps: int, now: int) -> int:
    """Until when a run that parks only gathers its replies, unless one is an error or is the last.

    A fan-out whose children end one by one would be replayed for each, which takes quadratic time. So a replay is put
    off in proportion to what it costs, but for no more than a tenth of the time that the run has waited anyway.
    """
    if verdict.asked_at is None or (replies := verdict.replies) < 2:
        return 0
    pause = min(min(steps, 10 * replies) * REPLIES_GATHERED_PER_STEP, (now - verdict.asked_at) // 10)
    return now + (pause if run.deadline is None else min(pause, (run.deadline - now) // 2))


def must_compensate(run: Run, state: RunState, reason: Exception) -> bool:
    """Whether a run is undone before it settles in `state`. One whose handler is gone cannot be, and can be retried."""
    undone = state is not RunState.COMPLETED and not isinstance(reason, MissingTaskDefinitionError)
    return undone and bool(run.compensates) and run.cause is None


def joint_park(parks: Collection[Park]) -> Park:
    """The park of a run whose branches are in these waits: the earliest, ended early by any of their events."""
    earliest = min(parks, key=lambda park: (park.until is None, park.until or 0))
    events = frozenset().union(*(park.events for park in parks))
    asked_at = min((park.asked_at for park in parks if park.asked_at is not None), default=None)
    return attrs.evolve(earliest, events=events, only_events=all(park.only_events for park in parks), asked_at=asked_at)


# Transitions


def claim(run: Run, verdict: Claim, now: int) -> Run:
    """Any unsettled state to `RUNNING`: an attempt begins."""
    return replace(
        run,
        state=RunState.RUNNING,
        attempt=run.attempt + 1,
        started_at=run.started_at or now,
        interruptions=verdict.interruptions,
        interruption_excused=False,
        wait_reason=None,
        wake_at=None,
        awaited=None,
        queued=False,
    )


def park(run: Run, verdict: Park, max_concurrent: int | None, steps: int, now: int) -> Run:
    """`RUNNING` to `WAITING`.

    A cap of one promises order, which a failure must not change. So under it a run that backs off stays in the queue.
    """
    return replace(
        run,
        state=RunState.WAITING,
        wait_reason=verdict.reason,
        wake_at=verdict.until,
        awaited=json.dumps(sorted(set(map(awaited_as, verdict.events)))) if verdict.events else None,
        replay_after=replay_after(run, verdict, steps, now),
        queued=max_concurrent == 1 and verdict.reason in ("retry", "interrupted"),
        interruptions=verdict.interruptions,
        memory_errors=verdict.memory_errors,
    )


def unpark(run: Run, now: int) -> Run:
    """An event that a `WAITING` run awaits has come, so it is due now."""
    return replace(run, wake_at=now, awaited=None)


def wake_for_replies(run: Run) -> Run:
    """A reply has come while they are being gathered. It goes on awaiting the others, which may make it due sooner."""
    return replace(run, wake_at=min(run.replay_after, run.wake_at or run.replay_after))


def continue_as_new(run: Run) -> Run:
    """`RUNNING` to `PENDING`."""
    return replace(
        run, state=RunState.PENDING, generation=run.generation + 1, compensates=False, interruptions=0, memory_errors=0
    )


def note_compensation(run: Run) -> Run:
    return replace(run, compensates=True)


def begin_compensating(run: Run, state: RunState, outcome: str, now: int) -> Run:
    """A run is to settle in `state` once it has been undone. It is due now, and no deadline bounds that."""
    run = unpark(run, now) if run.state is RunState.WAITING else run
    return replace(run, cause=json.dumps([state, outcome]), deadline=None, memory_errors=0)


def cause_of(run: Run) -> tuple[RunState, str]:
    state, outcome = json.loads(run.cause or "")
    return RunState(state), outcome


def reach_front(run: Run) -> Run:
    """The runs ahead of it in its named queue have settled."""
    return replace(run, behind=False)


def queue(run: Run, verdict: Claim, now: int) -> Run:
    """A run that is due waits for a slot. One that was cut off goes from `RUNNING` to `WAITING`.

    It stops awaiting events, because an event reschedules the run's job, and that would cancel the job that
    offers it a free slot.
    """
    if run.state is RunState.RUNNING:
        run = replace(
            run, state=RunState.WAITING, wait_reason="interrupted", wake_at=now, interruptions=verdict.interruptions
        )
    return replace(run, queued=True, awaited=None)


def dequeue(run: Run) -> Run:
    return replace(run, queued=False)


def settle(run: Run, state: RunState, outcome: str, resumption: str | None, now: int) -> Run:
    """Any unsettled state to `COMPLETED`, `FAILED` or `CANCELLED`."""
    return replace(
        run,
        state=state,
        outcome=outcome,
        resumption=resumption,
        settled_at=now,
        wait_reason=None,
        wake_at=None,
        awaited=None,
        queued=False,
        behind=False,
    )


def reopen(run: Run, deadline: int | None, now: int, *, behind: bool) -> Run:
    """`FAILED` or `CANCELLED` to `PENDING`. Without a new deadline it keeps the old one, unless that has passed."""
    deadline = None if run.cause else deadline
    return replace(
        run,
        state=RunState.PENDING,
        wait_reason="interrupted",  # So that `step.interrupted` shows a step that was running when the run failed.
        deadline=run.deadline if deadline is None and not overdue(run, now) else deadline,
        interruptions=0,
        memory_errors=0,
        behind=behind,
        settled_at=None,
        outcome=None,
        resumption=None,
    )


def set_status(run: Run, message: str) -> Run:
    return replace(run, status=message)


def excuse_interruption(run: Run) -> Run:
    return replace(run, interruption_excused=True)


def reset_memory_errors(run: Run) -> Run:
    return replace(run, memory_errors=0)
