"""Who may open a socket, and how an object takes or refuses one."""

import pytest
import trio
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse

from actorhost import DurableObject, InvalidInputError, UsageError
from tests.web.sockets.fakes import serving

pytestmark = pytest.mark.usefixtures("either_process")


class OnlyHttp(DurableObject):
    async def fetch(self, request):
        return PlainTextResponse("hello")


class OnlyMessages(DurableObject):
    async def web_socket_message(self, ws, message):
        ws.send(message.upper())


class OnlyOpen(DurableObject):
    async def web_socket_open(self, ws):
        self.ctx.accept_web_socket(ws)
        ws.send("welcome")


async def test_a_class_with_only_a_message_hook_accepts_everyone(sim):
    async with serving(sim, OnlyMessages) as site:
        ann = await site.connect("/OnlyMessages/a")
        await ann.say("hi")
        assert ann.received == ["HI"]


async def test_an_event_without_a_hook_wakes_nothing_and_is_no_error(sim, caplog):
    async with serving(sim, OnlyOpen) as site:
        ann = await site.connect("/OnlyOpen/a")
        await site.hibernate()
        await ann.say("unheard")
        assert (ann.is_open, ann.received) == (True, ["welcome"])
        await ann.leave(code=1000)
        assert not site.host.is_resident(site.host.get(OnlyOpen, "a"))
    assert not caplog.records


@pytest.mark.parametrize("url", ["/OnlyHttp/a", "/Unknown/a", "/Room", "/Room/"])
async def test_what_has_no_socket_hooks_is_a_404_that_creates_no_file(sim, url):
    async with serving(sim, OnlyHttp) as site:
        before = set(sim.directory.rglob("*"))
        assert (await site.connect(url)).status == 404
        assert set(sim.directory.rglob("*")) == before


@pytest.mark.parametrize(
    ("accepts", "error", "status", "body"),
    [
        (False, None, 403, b"Forbidden"),
        (False, HTTPException(401, "Sign in"), 401, b"Sign in"),
        (True, HTTPException(409, "Full"), 409, b"Full"),
        (True, ValueError("secret"), 500, b"Internal Server Error"),
    ],
)
async def test_an_object_refuses_by_not_accepting_or_by_raising(sim, caplog, accepts, error, status, body):
    async def on_open(ctx, ws):
        if accepts:
            ctx.accept_web_socket(ws)
            ws.send("too soon")
        if error:
            raise error

    async with serving(sim, on_open=on_open) as site:
        ann = await site.connect()
        assert (ann.status, ann.body, ann.received) == (status, body, [])
        assert await site.listed() == site.script.closes == []
    assert ("secret" in caplog.text) == (status == 500)


async def test_a_server_that_cannot_send_a_response_refuses_by_closing(sim):
    async with serving(sim) as site:
        ann = await site.connect("/Unknown/a", extensions={})
        assert (ann.status, ann.ended) == (403, True)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"tags": [str(number) for number in range(11)]}, "at most 10 tags"),
        ({"tags": ["x" * 257]}, "1 to 256 characters"),
        ({"tags": [1]}, "must be a str"),
        ({"tags": 1}, "must be a str"),
        ({"subprotocol": "v3"}, "did not offer"),
    ],
)
async def test_a_bad_accept_raises_and_can_be_put_right(sim, options, problem):
    async def on_open(ctx, ws):
        with pytest.raises(InvalidInputError, match=problem):
            ctx.accept_web_socket(ws, **options)
        ctx.accept_web_socket(ws, "one tag", subprotocol="v2")

    async with serving(sim, on_open=on_open) as site:
        ann = await site.connect(subprotocols=["v1", "v2"])
        assert (ann.status, ann.subprotocol) == (101, "v2")
        assert await site.listed() == [["one tag"]]


async def test_a_socket_is_accepted_once_and_before_it_is_used(sim):
    async def on_open(ctx, ws):
        for too_soon in (lambda: ws.send("hi"), ws.close, lambda: ctx.get_tags(ws)):
            with pytest.raises(UsageError, match="accept"):
                too_soon()
        ctx.accept_web_socket(ws)
        with pytest.raises(UsageError, match="already"):
            ctx.accept_web_socket(ws)

    async with serving(sim, on_open=on_open) as site:
        assert (await site.connect()).is_open


async def test_a_refused_socket_cannot_be_accepted_later(sim):
    kept = []

    async def on_open(ctx, ws):
        kept.append(ws)

    async with serving(sim, on_open=on_open) as site:
        await site.connect()
        with pytest.raises(UsageError, match="refused"):
            await site.inside(lambda ctx: ctx.accept_web_socket(*kept))


async def test_an_object_hears_of_an_accepted_upgrade_that_the_server_gave_up(sim):
    async def on_open(ctx, ws):
        ctx.accept_web_socket(ws)
        await trio.sleep(1)

    async with serving(sim, on_open=on_open) as site:
        (await site.connect()).scope.cancel()
        await sim.advance(2)
        assert (site.script.closes, await site.listed()) == ([(1006, "", False)], [])


@pytest.mark.parametrize(
    ("allowed", "origin", "status"),
    [
        ([], None, 101),
        ([], "https://site.test", 101),
        ([], "https://other.test", 403),
        ([], "https://site.test:8443", 403),
        ([], "https://site.test.other.test", 403),
        ([], "null", 403),
        (["https://Other.test:443/"], "https://other.test", 101),
        (["https://other.test"], "http://other.test", 403),
        ("*", "https://other.test", 101),
    ],
)
async def test_another_origin_is_refused_unless_allowed(sim, allowed, origin, status):
    async with serving(sim, allow_origins=allowed) as site:
        assert (await site.connect(origin=origin)).status == status
        assert site.host.is_resident(site.room) == (status == 101)


@pytest.mark.parametrize(
    ("verdict", "status"), [(True, 101), (False, 403), (None, 403), ("yes", 403), (PlainTextResponse("", 401), 401)]
)
async def test_authorize_decides_before_anything_wakes(sim, verdict, status):
    asked = []

    async def authorize(connection, id):
        asked.append((connection.query_params["token"], id.name, len(site.script.wakes)))
        return verdict

    async with serving(sim, authorize=authorize) as site:
        assert (await site.connect("/Room/a?token=t")).status == status
        assert asked == [("t", "a", 0)]
        assert site.host.is_resident(site.room) == (status == 101)
