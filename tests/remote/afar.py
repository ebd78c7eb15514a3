"""Runs a test that was written for a host through `connect`, over a real socket and on virtual time."""

import contextlib
import functools

from actorhost import HostClient, connect
from actorhost.host.handle import client_of, node_of
from actorhost.remote.endpoint import Endpoint
from actorhost.remote.server import Server
from actorhost.remote.unix import UnixListener
from actorhost.testing import Sim


class Afar(HostClient):
    """All that a client can do goes through the link. The rest looks into the host."""

    def __init__(self, client, host):
        super().__init__(client_of(client))
        self.host, self.is_resident, self.stats, self.path = host, host.is_resident, host.stats, host.path


def reach_simulated_hosts_through_links(monkeypatch):
    open_host = Sim.open_host

    @contextlib.asynccontextmanager
    async def open_and_connect(sim, *args, **options):
        async with contextlib.AsyncExitStack() as outlasting_the_host, open_host(sim, *args, **options) as host:
            client_of(host).location = str(sim.directory.resolve())
            endpoint = Endpoint(client_of(host), functools.partial(node_of, host))
            server = Server(UnixListener(sim.directory), client_of(host), endpoint)
            client = await outlasting_the_host.enter_async_context(connect(sim.directory))
            outlasting_the_host.push_async_callback(server.close)
            yield Afar(client, host)

    monkeypatch.setattr(Sim, "open_host", open_and_connect)
