"""Carries out what the rules decide: it claims, parks and continues runs, and has them settled."""

from __future__ import annotations

import functools

from actorhost.capabilities.tasks.attempt.attempt import Attempt, Handler
from actorhost.capabilities.tasks.attempt.journal import Journal
from actorhost.capabilities.tasks.attempt.requests import Tag, has_open_requests, reply_type, withdraw_requests
from actorhost.capabilities.tasks.engine.collector import Collector
from actorhost.capabilities.tasks.engine.failures import OnError
from actorhost.capabilities.tasks.engine.live import LiveAttempts
from actorhost.capabilities.tasks.engine.queue import RunQueue
from actorhost.capabilities.tasks.engine.reports import Reports
from actorhost.capabilities.tasks.engine.settler import Settler
from actorhost.capabilities.tasks.engine.views import emit_run
from actorhost.capabilities.tasks.errors import RunNotRetryableError
from actorhost.capabilities.tasks.options import TaskOptions
from actorhost.capabilities.tasks.rules import runs as rules
from actorhost.capabilities.tasks.rules.retry import (
    Resumption,
    reopen_step,
)
from actorhost.capabilities.tasks.rules.steps import interrupted_step
from actorhost.capabilities.tasks.rules.verdicts import Claim, Continue, Fail, Outcome, Park
from actorhost.capabilities.tasks.snapshots import InterruptedStep
from actorhost.capabilities.tasks.steps.step import Step
from actorhost.capabilities.tasks.tables.events import Events, EventType
from actorhost.capabilities.tasks.tables.runs import INPUT, Run, Runs, RunState
from actorhost.capabilities.tasks.tables.steps import Steps
from actorhost.core.annotations import input_type
from actorhost.core.calling import call
from actorhost.core.errors import FencedError
from actorhost.core.ids import attributes_of
from actorhost.core.times import to_datetime
from actorhost.core.tracing import span
from actorhost.host.messaging.protocol import Outcome as Reply
from actorhost.lifecycle.capability import Services
from actorhost.lifecycle.jobs import EndJob
from actorhost.lifecycle.registry import Registry

_ANY_REPLY = reply_type("")
_FIRST_CLAIM = Claim(0)


class Engine:
    """Moves the runs of one object from state to state. It is the `RunOwner` of their attempts.

    Every change has the same shape: read the run's row, get its next row from `rules`, save that, and reschedule
    the run's job. All of it happens in one turn, so a row and its job commit together and no crash can strand a run.
    When the job comes due, the run is claimed, and the job lasts as long as the attempt. A job that finds its run
    still `RUNNING` therefore knows that the last attempt was cut off.

    The rows are the truth. Only the live attempts and the callers of `wait` are kept in memory.
    """

    def __init__(
        self, services: Services, definitions: Registry, options: TaskOptions, on_error: OnError | None
    ) -> None:
        self.runs = Runs(services.tables, services._host)
        self.steps = Steps(services.tables)
        self.events = Events(services.tables)
        self._services = services
        self._definitions = definitions
        self._handlers = definitions.functions
        self._options = options
        self._attempts = LiveAttempts()
        self._accepting_turn = 0
        """The latest turn to have accepted a run."""
        self._accepted: dict[str, str] = {}
        """The inputs of that turn's runs, by their tokens, until it is durable."""
        self._queue = RunQueue(services, self.runs)
        self.reports = Reports(services)
        self.settler = Settler(
            services, self._handlers, self._attempts, self._queue, self.reports, options.retain_for, on_error
        )
        services._host.when_draining(self._park_waiting_attempts)

    # The object's lifecycle

    def start(self) -> None:
        if self._services._host.follows_storage_fault:
            self.runs.excuse_running()
        if self._options.max_concurrent != 1:
            self._queue.dequeue_backing_off()
        self._queue.restore()
        self.settler.start()

    def _park_waiting_attempts(self) -> None:
        for attempt in self._attempts.values():
            attempt.branches.reconsider_park()

    def give_up(self, number: int, error: Exception) -> None:
        """Fail a run that could not be begun, parked or settled, so that its waiters and the queue go on."""
        self._queue.shared_job.discard(number)  # The job that has failed is stored.
        if (run := self.runs.by_number(number)) is not None:
            self.settler.settle(run, Fail(error), resumable=False)

    def prepare_clean_stop(self) -> None:
        """Store that it is to spend none of a live run's `interruptions`, and leave no wake that is not needed."""
        self._queue.shared_job.stop_lingering()
        for attempt in self._attempts.values():
            if attempt.run.interruption_policy is not None:
                self.runs.save(rules.excuse_interruption(self.runs.reread(attempt.run)))

    def stop(self, reason: Exception) -> None:
        """End every attempt and every wait, without writing anything."""
        self._attempts.stop_all(reason)
        self._queue.shared_job.forget()
        self.settler.dismiss_waiters()

    # What users ask for

    def new_token(self) -> str:
        return self._services.random.randbytes(12).hex()

    def accept(self, run: Run, metadata: str, input: str) -> Run:
        run.behind = self._queue.is_taken(run.queue)
        run = self.runs.add(run, metadata, input)
        self._services._host.transactions.unless_undone(lambda: self._note_accepted(run, input))
        self._queue.begin(run)
        self.emit("task:accepted", run)
        return run

    def accept_child(self, run: Run, input: str) -> Run:
        """Nobody has seen it yet, so one that can begin at once is stored as claimed, and needs no job of its own."""
        now, jobs = run.created_at, self._services.jobs
        has_slot = self._has_slots() and self.runs.first_queued() is None
        if not (has_slot and run.definition in self._handlers and jobs._would_be_next(now)):
            return self.accept(run, "null", input)
        claimed = self.runs.add(rules.claim(run, _FIRST_CLAIM, now), "null", input)
        self.emit("task:accepted", claimed)
        self._attempt(run, claimed, input, self._queue.begin_sharing(claimed))
        return claimed

    def _note_accepted(self, run: Run, input: str) -> None:
        file = self._services._host.file
        if self._accepting_turn != file.turn:
            self._accepting_turn, self._accepted = file.turn, {}
            accepted = self._accepted
            file.gate.hold(lambda _: accepted.clear())
        self._accepted[run.token] = input

    def deliver(self, run: Run, type: str, id: str | None, payload: str) -> None:
        """Store an event, and resume the run or the branches that wait for its type."""
        self.events.add(run.number, type, id, self._services._host.now(), payload)
        self.emit("task:event", run, event_type=type, id=id)
        self._tell_handler(run, type)
        self._unpark_for(run, type)

    def hand_over_reply(self, tag: Tag, reply: Reply) -> bool:
        """Give a reply straight to its step, if that is all that a handler waits for. It then need not be stored."""
        host, attempt = self._services._host, self._attempts.get(tag.token)
        if attempt is None or attempt.frozen or attempt.run.generation != tag.generation or host.transactions.active:
            return False
        if taken := attempt.branches.hand_over(reply_type(tag.step), reply):
            host.expect_more_writes()
        return taken

    def deliver_reply(self, run: Run, step: str | None, payload: str, *, is_error: bool) -> None:
        """Like `deliver`, for a request that has closed. It has no `step` if the run has continued as new since."""
        host, type = self._services._host, reply_type(step or "")
        if step is not None:
            self.events.add(run.number, type, None, host.now(), payload)
        self._tell_handler(run, type)
        gathers = run.is_compensating or (run.replay_after > host.now() and not is_error)
        if not (gathers and run.awaits(type) and has_open_requests(host.outbox, run)):
            self._unpark_for(run, type)
            host.expect_more_writes()
        elif not run.is_compensating and (later := rules.wake_for_replies(run)) != run:
            self._queue.schedule(self.runs.save(later))

    def _unpark_for(self, run: Run, type: EventType) -> None:
        if run.awaits(type):
            self._queue.schedule(self.runs.save(rules.unpark(run, self._services._host.now())))
            if run.queued:
                self._queue.offer_slot()

    def _tell_handler(self, run: Run, type: EventType) -> None:
        if attempt := self._attempts.running_or_paused(run):
            self._services._host.transactions.unless_undone(lambda: attempt.branches.notify_event(type))

    def retry(self, run: Run, deadline: int | None) -> Run:
        if run.state is not RunState.FAILED or run.resumption is None:
            raise RunNotRetryableError(f"run {run.run_id!r} is {run.shown_state}, and only a failed run can be retried")
        plan = Resumption.from_json(run.resumption)
        if plan.refusal is not None:
            raise RunNotRetryableError(f"run {run.run_id!r} cannot be retried: {plan.refusal}. Start a new run.")
        return self.reopen(run, plan, deadline)

    def reopen(self, run: Run, plan: Resumption, deadline: int | None) -> Run:
        names, behind = set(plan.steps), self._queue.is_taken(run.queue)
        for record in self.steps.read(run.number, results=False):
            if record.name in names:
                self.steps.save(run.number, reopen_step(record))
        run = self.runs.save(rules.reopen(run, deadline, self._services._host.now(), behind=behind))
        self._queue.schedule(run)
        self.emit("task:retried", run)
        return run

    # Beginning attempts

    def advance(self, number: int, end: EndJob) -> None:
        """A run's job has come due: attempt the run, queue it, park it or fail it."""
        run, now = self.runs.by_number(number), self._services._host.now()
        if run is None or run.settled_at is not None or (verdict := self._claim_or_put_off(run, now)) is None:
            end(None)
        else:
            self._attempt(run, self.runs.save(rules.claim(run, verdict, now)), None, end)

    def _claim_or_put_off(self, run: Run, now: int) -> Claim | None:
        defined = run.definition in self._handlers
        elsewhere = not defined and self._services._host.other_code_is_running()
        verdict = rules.on_due(run, now, defined=defined, may_be_defined_elsewhere=elsewhere)
        if run.state is RunState.RUNNING:
            lost = interrupted_step(self.steps.read(run.number, results=False))
            self.emit("task:attempt:interrupted", run, attempt=run.attempt, step=lost.name if lost else None)
        if not isinstance(verdict, Claim):
            self._carry_out(run, verdict)
        elif run.behind:  # Its deadline was due, and the clock has been set back.
            self._queue.schedule(run)
        elif run.cause is not None and has_open_requests(self._services._host.outbox, run):
            self._park(run, Park("call", None, frozenset({_ANY_REPLY})))
        elif rules.must_queue(run, self.runs.first_queued(), slot_free=self._has_slots()):
            self._queue.schedule(self.runs.save(rules.queue(run, verdict, now)))
            if not run.queued:
                self._park_waiting_attempts()
        else:
            return verdict
        return None

    def _has_slots(self, count: int = 1) -> bool:
        return self._options.max_concurrent is None or len(self._attempts) + count <= self._options.max_concurrent

    def _attempt(self, due: Run, run: Run, input: str | None, end: EndJob) -> None:
        """Begin the attempt of a run that has been claimed. `due` is its row before that."""
        host = self._services._host
        if (witness := host.witness) is not None:
            claim = host.id, run.run_id, f"{run.token}/{run.generation}"
            host.file.gate.hold(lambda dropped: None if dropped else witness.claim_is_durable(*claim))
        self.emit("task:attempt:started", run, attempt=run.attempt)
        if due.queued and self._has_slots(2):
            self._queue.offer_slot()
        if (attempt := self._attempts.unpause(run)) is not None:
            attempt.resume(end)
        else:
            self._start_afresh(due, run, input, end)

    def _start_afresh(self, due: Run, run: Run, input: str | None, end: EndJob) -> None:
        host = self._services._host
        attempt = self._attempts[run.token] = Attempt(self._services, self, run)
        is_new = self._accepting_turn == host.file.turn and run.token in self._accepted
        handler = self._replay(attempt, due, self._accepted.pop(run.token, input))
        # Its start is durable in its parent's outbox, or nobody has heard of it. So its first step can join in.
        if joins := not due.attempt and (due.parent is not None or is_new):
            host.join_turn()
        attempt.start(handler, functools.partial(self._shortest_park, attempt), end, sync_first=not joins)

    def _replay(self, attempt: Attempt, due: Run, input: str | None) -> Handler:
        """What takes a run from its first line. Its input is read if it is not given."""
        call_handler = functools.partial(self._call_handler, input)
        if due.cause is not None:
            collector = Collector(self._services, attempt.run, self.steps, self.events, call_handler)
            return functools.partial(collector.undo, attempt)
        records = self.steps.read(due.number) if due.attempt else []
        interrupted = interrupted_step(records) if rules.was_interrupted(due) else None
        journal = Journal(attempt, self.steps, self.events, records)
        return functools.partial(call_handler, attempt, journal, interrupted)

    async def _call_handler(
        self, text: str | None, attempt: Attempt, journal: Journal, interrupted: InterruptedStep | None
    ) -> object:
        run, handler, tracer = attempt.run, self._handlers[attempt.run.definition], self._services._host.tracer
        step: Step = Step(attempt, journal, self._definitions, self._options, interrupted)
        attributes = tracer and {**attributes_of(self._services.id), "run_id": run.run_id, "attempt": run.attempt}
        with span(tracer, f"task {run.definition}", attributes or {}):
            input = INPUT.decode(text or self.runs.input(run), input_type(handler))
            return await call(handler, input, step)

    def _shortest_park(self, attempt: Attempt) -> int:
        """Zero in a shutdown; and while another run needs the slot, which a series of waits in memory could starve."""
        hurry = self._services._host.draining or (not self._has_slots() and self.runs.first_queued())
        return 0 if hurry else rules.shortest_park(attempt.steps)

    # As a RunOwner

    def conclude(self, run: Run, outcome: Outcome) -> None:
        try:
            now, current = self._services._host.now(), self.runs.reread(run)
            halted = current.cause != run.cause
            self._carry_out(current, Park("interrupted", now) if halted else rules.on_outcome(current, now, outcome))
        except Exception:
            self._attempts.stop(run, FencedError(f"run {run.run_id!r} could not be recorded"))
            raise

    def step_finished(self, run: Run) -> None:
        self._services._host.progressed()
        if run.memory_errors and (run := self.runs.reread(run)).memory_errors:
            self.runs.save(rules.reset_memory_errors(run))

    def note_compensation(self, run: Run) -> None:
        if not (run := self.runs.reread(run)).compensates:
            self.runs.save(rules.note_compensation(run))

    def set_status(self, run: Run, message: str) -> None:
        self.runs.save(rules.set_status(self.runs.reread(run), message))

    def emit(self, type: str, run: Run, exception: Exception | None = None, **fields: object) -> None:
        emit_run(self._services, type, run, exception, **fields)

    # Ending attempts

    def _carry_out(self, run: Run, verdict: Outcome) -> None:
        if isinstance(verdict, Park):
            self._park(run, verdict)
        elif isinstance(verdict, Continue):
            self._continue(run, verdict)
        else:
            self.settler.settle(run, verdict)

    def _park(self, run: Run, park: Park) -> None:
        steps = attempt.steps if (attempt := self._attempts.get(run.token)) else 0
        run = self.runs.save(rules.park(run, park, self._options.max_concurrent, steps, self._services._host.now()))
        self._queue.schedule(run, standing=park.only_events)
        self._queue.offer_slot()
        self.reports.stop_holding(run)
        wake_at = None if park.until is None else to_datetime(park.until)
        self.emit("task:waiting", run, reason=park.reason, wake_at=wake_at)
        self._attempts.park(run, may_pause=rules.is_worth_pausing(run, park, steps))

    def _continue(self, run: Run, verdict: Continue) -> None:
        withdraw_requests(self._services._host.outbox, run)
        self.steps.remove_all(run.number)
        self.events.trim(run.number)
        self.runs.set_input(run, verdict.input)
        run = self.runs.save(rules.continue_as_new(run))
        self._queue.schedule(run)
        self._queue.offer_slot()
        self.emit("task:continued", run, generation=run.generation)
        self._services._host.progressed()
        self._attempts.stop(run, FencedError(f"run {run.run_id!r} has continued as new"))
