"""Builds a report in steps: research it, wait for the editors, publish it."""

from typing import Protocol

import attrs

from actorhost import Context, DurableObject, Lifecycle, Retry, RunSnapshot, SettledRun, Step, Tasks


@attrs.frozen
class ReportRequest:
    report_id: str
    topic: str


@attrs.frozen
class Report:
    report_id: str
    location: str


class Newsroom(Protocol):
    async def research(self, topic: str) -> list[str]: ...

    async def publish(self, location: str, findings: list[str], idempotency_key: str) -> None: ...


class ReportBuilder(DurableObject[Newsroom]):
    def __init__(self, ctx: Context, env: Newsroom) -> None:
        super().__init__(ctx, env)
        self.tasks = Tasks({"build-report@v1": self._build})
        self.lifecycle = Lifecycle.install(self).use(self.tasks)

    async def request(self, request: ReportRequest) -> str:
        """Start a report, or join the one that has this id. Gives the id of its run."""
        return self.tasks.run(self._build, request, idempotency_key=f"report:{request.report_id}").run_id

    async def progress(self, run_id: str) -> RunSnapshot[Report] | None:
        return self.tasks.get(run_id)

    async def finished(self, run_id: str) -> SettledRun[Report]:
        return await self.tasks.wait(run_id)

    async def withdraw(self, run_id: str) -> bool:
        return self.tasks.cancel(run_id, "withdrawn")

    async def _build(self, request: ReportRequest, step: Step) -> Report:
        step.status("Researching")
        findings = await step.do(
            "research", self.env.research, request.topic, retries=Retry(limit=4, delay="2 seconds")
        )
        step.status("With the editors")
        await step.sleep("editorial-delay", "30 seconds")
        step.status("Publishing")
        location = f"reports/{request.report_id}.json"
        await step.do("publish", self.env.publish, location, findings, step.idempotency_key("publish"))
        return Report(request.report_id, location)
