"""Which object a URL leads to."""

import pytest
from fastapi import FastAPI
from starlette.applications import Starlette

from actorhost.web import App
from tests.web.http.site import Site, client_of, simulated, wakes, where

pytestmark = pytest.mark.usefixtures("either_process")


@pytest.mark.parametrize(
    ("url", "name", "rest"),
    [
        ("/Site/a", "a", ""),
        ("/Site/a/", "a", ""),
        ("/Site/a/b/c/?d=/e", "a", "b/c/"),
        ("/site/Alice", "Alice", ""),
        ("/Site/a%2Fb/c", "a/b", "c"),
        ("/Site/a%252Fb", "a%2Fb", ""),
        ("/Site/a b+c", "a b+c", ""),
        ("/Site/a%3Fb%23", "a?b#", ""),
        ("/Site/🦀/é", "🦀", "é"),
        ("/Site/%2E%2E", "..", ""),
        ("/Site/..%2F..%2Fa.db", "../../a.db", ""),
        ("/Site/%00", "\0", ""),
        pytest.param("/Site/" + "é" * 1024, "é" * 1024, "", id="longest"),
    ],
)
async def test_a_url_names_the_same_object_as_a_stub(sim, url, name, rest):
    async with simulated(sim, where) as (host, client):
        assert (await client.get(url)).json() == [name, rest]
        assert host.is_resident(host.get(Site, name))


async def test_a_url_that_names_no_object_creates_nothing(sim):
    urls = dict.fromkeys(["/", "/Site", "/Site/", "/Site//a", "/Other/a", "/Site%2Fa", "/Site/%FF"], 404)
    urls["/Site/" + "a" * 1025] = 414
    async with simulated(sim, where) as (_, client):
        assert {url: (await client.get(url)).status_code for url in urls} == urls
    assert wakes(sim) == []


async def test_letter_case_decides_between_namespaces_that_differ_in_nothing_else(sim):
    class Loud(Site, namespace="SITE"):
        pass

    async with simulated(sim, where, [Site, Loud]) as (host, client):
        assert (await client.get("/site/a")).status_code == 404
        await client.get("/SITE/a")
        assert host.is_resident(host.get(Loud, "a")) and not host.is_resident(host.get(Site, "a"))


@pytest.mark.parametrize("framework", [Starlette, FastAPI])
@pytest.mark.parametrize(
    ("root", "mount", "prefix"),
    [
        ("", "/objects", "/objects"),
        ("", "/", ""),
        ("", "/v1/{tenant}/é", "/v1/acme/é"),
        ("/proxy", "/objects", "/proxy/objects"),
        ("/proxy", "/objects", "/objects"),
    ],
)
async def test_the_app_can_be_mounted_before_its_host_is_open(sim, framework, root, mount, prefix):
    outer = framework()
    outer.mount(mount, App(lambda: host))
    async with sim.open_host([Site], env=where) as host, client_of(outer, root_path=root) as client:
        assert (await client.get(f"{prefix}/Site/a%2Fb/c")).json() == ["a/b", "c"]


@pytest.mark.parametrize(
    ("root", "prefix"), [("/api", "/api"), ("/api", ""), ("/api/", "/api"), ("/api/", "/api/"), ("/", ""), ("/Si", "")]
)
async def test_the_path_may_or_may_not_begin_with_the_root_path(sim, root, prefix):
    async with sim.open_host([Site], env=where) as host, client_of(App(host), root_path=root) as client:
        assert (await client.get(f"{prefix}/Site/a%2Fb/c")).json() == ["a/b", "c"]


async def test_an_escaped_slash_in_the_prefix_leads_nowhere_that_the_outer_app_did_not_see(sim):
    outer = Starlette()
    async with sim.open_host([Site], env=where) as host, client_of(outer) as client:
        outer.mount("/objects", App(host))
        assert (await client.get("/objects%2Fpublic/Site/a")).status_code == 404


async def test_a_path_that_middleware_has_rewritten_is_followed(sim):
    async def rewriting(scope, receive, send):
        await App(host)({**scope, "path": "/Site/alice/inbox"}, receive, send)

    async with sim.open_host([Site], env=where) as host, client_of(rewriting) as client:
        assert (await client.get("/Site/bob")).json() == ["alice", "inbox"]
