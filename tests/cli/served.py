"""The module that the tests serve."""

import sys

import trio
from starlette.responses import JSONResponse

from actorhost import Agent, Step, task
from actorhost.web import stream_events

sys.modules["actorhost.cli.serve"].GRACE_SECONDS = 0.1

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

    async def on_request(self, request):
        match request.path_params["path"]:
            case "work":
                if self.streams.status("log") is None:
                    self.streams.open("log")
                    self.tasks.run(self.work, None)
                return stream_events(self.streams, "log", request)
            case "fail":
                raise LookupError("a secret")
        return JSONResponse(self.env)
