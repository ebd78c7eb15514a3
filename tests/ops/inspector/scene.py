"""Objects to look at, and an inspector on them."""

import contextlib
import http.client
import threading
from urllib.parse import urlsplit

import trio

from actorhost import Agent, NonRetryableError, Retry, Step, current_step, task
from actorhost.ops.inspector import Inspector
from actorhost.ops.opening import open_site

MARKUP = "<img src=x onerror=alert(1)> &amp; </td><b>bold</b> #?&="


class Shop(Agent):
    async def put(self, key, value):
        self.ctx.storage.kv.put(key, value)

    async def begin(self, definition, run_id, input=None):
        self.tasks.run(definition, input, run_id=run_id)

    async def finish(self, definition, run_id, input=None):
        await self.tasks.wait(self.tasks.run(definition, input, run_id=run_id))

    async def linger(self):
        self.ctx.wait_until(trio.sleep_forever)

    @task("doomed")
    async def _doomed(self, text: str, step: Step) -> None:
        def charge() -> None:
            if current_step().attempt < 3:
                raise ConnectionError("no answer")

        def ship() -> None:
            raise NonRetryableError(text)

        await step.do("charge", charge, retries=Retry(limit=3, delay="1ms"))
        await step.do(f"ship {text}", ship)

    @task("patient")
    async def _patient(self, _: None, step: Step) -> None:
        await step.do("quick", trio.sleep, 0.005)
        await step.sleep("cooling-off", "14 days")

    @task("long")
    async def _long(self, count: int, step: Step) -> None:
        for number in range(count):
            await step.transaction(f"row:{number}", int)


@contextlib.contextmanager
def inspecting(location):
    with open_site(str(location)) as site, Inspector(site) as inspector:
        thread = threading.Thread(target=inspector.serve_forever, args=[0.01])
        thread.start()
        try:
            yield inspector
        finally:
            inspector.shutdown()
            thread.join()


def request(url, path, method="GET", headers=None):
    """Asks the inspector at `url`, with the token that is in that."""
    address = urlsplit(url)
    path += ("&" if "?" in path else "?") + address.query
    with contextlib.closing(http.client.HTTPConnection(address.netloc, timeout=20)) as connection:
        connection.request(method, path, headers=headers or {})
        response = connection.getresponse()
        return response.status, response.headers, response.read().decode()
