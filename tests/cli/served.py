"""The module that the tests serve."""

import trio
from starlette.responses import JSONResponse, StreamingResponse

from actorhost import Agent, Step, task
from actorhost.web import stream_events

env = {"greeting": "hello"}


def authorize(connection, id):
    return id.name != "private"


class Worker(Agent):
    @task("work")
    async def work(self, input: None, step: Step) -> None:
        await step.do("wait", self._wait, step.interrupted is not None)
        self.streams.open("log").close()

    async def _wait(self, resumed: bool) -> None:
        self.streams.open("log").append("resumed" if resumed else "began")
        if not resumed:
            await trio.sleep_forever()

    async def _charge(self, request):
        yield "began"
        await request.body()
        for number in range(20):  # Each needs a new file.
            await self.ctx.get(Worker, f"ledger {number}").record()
        yield "charged"

    async def _flood(self):
        while True:
            yield "x" * 2**20

    async def record(self) -> None:
        self.ctx.storage.kv.put("charged", True)

    async def on_request(self, request):
        match request.path_params["path"]:
            case "work":
                if self.streams.status("log") is None:
                    self.streams.open("log")
                    self.tasks.run(self.work, None)
                return stream_events(self.streams, "log", request)
            case "quiet":  # No step is running, which a shutdown would wait for.
                self.streams.open("log")
                return stream_events(self.streams, "log", request)
            case "charge":
                return StreamingResponse(self._charge(request))
            case "flood":
                return StreamingResponse(self._flood(), media_type="text/event-stream")
            case "fail":
                raise LookupError("a secret")
        return JSONResponse(self.env)
