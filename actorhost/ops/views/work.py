"""What an object is doing now, and what it will wake for."""

from __future__ import annotations

from collections.abc import Sequence

from actorhost.capabilities.tasks.engine.queue import RUN_JOB
from actorhost.capabilities.tasks.tables.runs import SHARED_JOB, Run
from actorhost.core.ids import ObjectId
from actorhost.host.messaging.table import PART as OUTBOX
from actorhost.lifecycle.jobs import Job, JobState, read_jobs
from actorhost.ops.readings import read_each
from actorhost.ops.source import ObjectSource
from actorhost.ops.tables import OpenObject
from actorhost.ops.views.common import View, time_text
from actorhost.ops.views.why import why
from actorhost.storage.metadata import own_wake

SHOWN_WORK = 3
JOBS_READ = 20
"""How many schedules are read, and how many other jobs. More than are shown, since failed and held ones are skipped."""


def add_work(source: ObjectSource, objects: Sequence[View], problems: list[str]) -> None:
    """Give each view of an object its `work`: the first few things that are due, those that are running included."""
    views = {ObjectId(each["namespace"], each["id"], each["name"]): each for each in objects}
    for id, work in read_each(source, views, _read_work, problems).items():
        views[id]["work"] = work or []


def _read_work(opened: OpenObject) -> list[View]:
    lifecycle = opened.tables("lifecycle")
    jobs = [
        job for others in (False, True) for job in read_jobs(lifecycle, "scheduler", others=others, limit=JOBS_READ)
    ]
    due: list[tuple[int, Job | Run | str]] = [
        (job._due, job) for job in jobs if job.state not in (JobState.FAILED, JobState.HELD) and not _is_shared(job)
    ]
    if any(map(_is_shared, jobs)):
        own = {job.id for job in jobs if job.owner == "tasks"}
        due += [(run.created_at, run) for run in opened.runs.running(JOBS_READ) if str(run.number) not in own]
    for wake_source, what in ("alarm", "the alarm"), (OUTBOX, "delivering messages"):
        if (wake := own_wake(opened.metadata, wake_source)) is not None:
            due.append((wake, what))
    return [
        {"due": time_text(time), **_view(work, opened)}
        for time, work in sorted(due, key=lambda each: each[0])[:SHOWN_WORK]
    ]


def _is_shared(job: Job) -> bool:
    return (job.owner, job.name) == ("tasks", SHARED_JOB)


def _view(work: Job | Run | str, opened: OpenObject) -> View:
    if isinstance(work, str):
        return {"what": work}
    if isinstance(work, Run):
        return {"what": why(work, opened), "run_id": work.run_id}
    if work.owner == "scheduler":
        return {"what": f"the schedule {work.name}()"}
    if (work.owner, work.name) == ("tasks", RUN_JOB) and (run := opened.runs.by_number(int(work.id))):
        return _view(run, opened)
    return {"what": f"the job {work.name!r} of {work.owner}"}
