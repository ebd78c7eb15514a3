"""What the network cannot do, and what it is told."""

import subprocess
import sys

import pytest
import trio
from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse

from actorhost import Agent, DurableObject, InvalidInputError
from actorhost.host.activation import activation
from actorhost.web import App
from tests.web.http.site import Site, client_of, simulated, wakes, where

pytestmark = pytest.mark.usefixtures("either_process")


async def size(site, request):
    return Response(str(len(await request.body())))


async def pieces(*sizes):
    for count in sizes:
        yield b"x" * count


async def test_only_fetch_is_reachable(sim):
    async with simulated(sim, where) as (host, client):
        assert (await client.post("/Site/a/put?key=k&value=v", json=["k", "v"])).json() == ["a", "put"]
        assert await host.get(Site, "a").get("k") is None
    assert list(sim.directory.glob("objects/*/*")) == []


@pytest.mark.parametrize("base", [DurableObject, Agent])
async def test_a_class_with_neither_hook_is_a_404_that_creates_no_file(sim, base):
    class Private(base):
        async def secret(self):
            return "secret"

        async def web_socket_message(self, ws, message):
            pass

    async with simulated(sim, None, [Private]) as (_, client):
        assert (await client.get("/Private/a/secret")).status_code == 404
    assert wakes(sim) == []


@pytest.mark.parametrize("awaited", [False, True])
@pytest.mark.parametrize(
    ("verdict", "status"),
    [
        (True, 200),
        (False, 403),
        (None, 403),
        (1, 403),
        ("denied", 403),
        (Response(status_code=401), 401),
        (HTTPException(429), 429),
        (KeyError("secret"), 500),
    ],
)
async def test_authorize_decides_before_any_object_wakes(sim, awaited, verdict, status):
    seen = []

    def decide(connection, id):
        seen.append((connection.headers["x-token"], id.namespace, id.name, host.is_resident(id), wakes(sim)))
        if isinstance(verdict, Exception):
            raise verdict
        return verdict

    async def decide_later(connection, id):
        await trio.sleep(1)
        return decide(connection, id)

    async with simulated(sim, where, authorize=decide_later if awaited else decide) as (host, client):
        response = await client.get("/site/a%2Fb", headers={"x-token": "t"})
        woke = host.is_resident(host.get(Site, "a/b"))
    assert seen == [("t", "Site", "a/b", False, [])]
    assert (response.status_code, woke) == (status, status == 200)
    assert "secret" not in response.text


async def test_a_body_declared_too_large_is_a_413_that_wakes_nothing(sim):
    async with simulated(sim, size, max_body_bytes=10) as (_, client):
        assert (await client.post("/Site/a", content=b"x" * 11)).status_code == 413
        assert (await client.post("/Site/a", headers={"content-length": "9" * 5000})).status_code == 413
        assert wakes(sim) == []
        assert (await client.post("/Site/a", content=b"x" * 10)).text == "10"


async def test_a_chunked_body_is_a_413_once_it_passes_the_limit(sim):
    async with simulated(sim, size, max_body_bytes=10) as (_, client):
        assert (await client.post("/Site/a", content=pieces(5, 5))).text == "10"
        assert (await client.post("/Site/a", content=pieces(5, 5, 1))).status_code == 413


@pytest.mark.parametrize("bound", ["app", "object"])
async def test_overload_is_a_503_that_passes(sim, monkeypatch, bound):
    class Slow(Site):
        async def on_start(self):
            await trio.sleep(1)

    async def get():
        response = await client.get("/Slow/a")
        answers.append((response.status_code, response.headers.get("retry-after")))

    answers = []
    if bound == "object":
        monkeypatch.setattr(activation, "MAX_WAITING_CALLS", 2)
    async with simulated(sim, where, [Slow], max_requests=2 if bound == "app" else 100) as (_, client):
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(get)
        await get()
    assert answers == [(503, "1"), *[(200, None)] * 3]


async def test_a_reset_and_a_closed_host_are_503s(sim):
    async def abort(site, request):
        site.ctx.abort("secret")

    async with sim.open_host([Site], env=abort) as host, client_of(App(host)) as client:
        response = await client.get("/Site/a")
        assert (response.status_code, response.text) == (503, "Service Unavailable")
    async with client_of(App(host)) as client:
        assert (await client.get("/Site/a")).status_code == 503


@pytest.mark.parametrize("error", [KeyError("secret"), SystemExit("secret"), ExceptionGroup("secret", [OSError()])])
async def test_a_500_shows_nothing_but_is_logged(sim, caplog, error):
    async def fail(site, request):
        raise error

    async with simulated(sim, fail) as (_, client):
        response = await client.get("/Site/a")
    assert (response.status_code, response.text) == (500, "Internal Server Error")
    assert all(part in caplog.text for part in ("/Site/a", "secret", "in fail"))


async def test_an_object_may_raise_an_http_exception(sim):
    async def refuse(site, request):
        raise HTTPException(409, "taken", {"x-by": "bob"})

    async with simulated(sim, refuse) as (_, client):
        response = await client.get("/Site/a")
    assert (response.status_code, response.text, response.headers["x-by"]) == (409, "taken", "bob")


async def test_a_head_request_does_not_follow_an_endless_stream(sim):
    async def endless(site, request):
        async def chunks():
            yield b"first"
            await trio.sleep_forever()

        return StreamingResponse(chunks(), headers={"x-kind": "endless"})

    async with simulated(sim, endless) as (host, client):
        with trio.fail_after(60):
            assert (await client.head("/Site/a")).headers["x-kind"] == "endless"
        await sim.advance(60)
        assert not host.is_resident(host.get(Site, "a"))


@pytest.mark.parametrize(
    "options", [{"host": "data"}, {"authorize": True}, {"max_body_bytes": -1}, {"max_requests": 0}]
)
def test_a_bad_option_is_refused_at_once(options):
    with pytest.raises(InvalidInputError, match=next(iter(options))):
        App(**{"host": lambda: None, **options})


def test_the_library_works_without_the_web_extra(tmp_path):
    program = """
import sys
sys.modules.update(dict.fromkeys(["starlette", "anyio", "uvicorn", "uvloop", "websockets"]))
import actorhost, actorhost.aio, actorhost.blocking, actorhost.cli

class Greeter(actorhost.Agent):
    async def greet(self):
        return "hello"

with actorhost.blocking.open_host("data", [Greeter]) as host:
    print(host.call(host.get(Greeter, "a").greet))
actorhost.cli.main(["serve", "objects", "--data", "data"])
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, timeout=30)
    assert done.stdout == "hello\n"
    assert done.stderr.startswith("Error: serving needs actorhost's extra `web`")
