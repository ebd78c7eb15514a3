"""One `AsyncOpenAI`, made in the lifespan, and used by a route and by steps. Its server is this app."""

import contextlib
import os

import openai
from fastapi import FastAPI

from actorhost import Agent, Step, aio, task


async def first_model(client: openai.AsyncOpenAI) -> str:
    return (await client.models.list()).data[0].id


class Asker(Agent):
    async def ask(self, how: str):
        run = await self.tasks.wait(self.tasks.run(self.job, how))
        return run.result if run.state == "completed" else run.error.name, self.tasks.steps(run.run_id)[0].attempts

    @task("job")
    async def job(self, how: str, step: Step) -> str:
        if how == "from-trio":
            return await step.do("ask", aio.run_in_asyncio, first_model, self.env)
        if how == "from-asyncio":
            return await aio.run_in_asyncio(step.do, "ask", first_model, self.env)
        return await step.do("ask", first_model, self.env)


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI):
    url, http = os.environ["OWN_URL"], openai.DefaultAsyncHttpxClient(trust_env=False)
    async with (
        openai.AsyncOpenAI(api_key="none", base_url=f"{url}/v1", http_client=http) as app.state.client,
        aio.open_host(os.environ["DATA"], [Asker], env=app.state.client) as app.state.host,
    ):
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/v1/models")
async def models():
    return {"object": "list", "data": [{"id": "small", "object": "model", "created": 0, "owned_by": "us"}]}


@app.get("/route")
async def route():
    return await first_model(app.state.client)


@app.get("/step/{how}")
async def in_a_step(how: str):
    return await app.state.host.get(Asker, "a").ask(how)
