"""`actorhost serve`: its options, its socket, and the choice between one process and several."""

from __future__ import annotations

import contextlib
import re
import socket
from pathlib import Path

import click

from actorhost.core.errors import ActorHostError
from actorhost.core.times import SECOND, duration_us
from actorhost.locations import Url, parse_location


@click.command()
@click.argument("module")
@click.option("--data", required=True, metavar="LOCATION", help="The data directory, or a cluster's postgresql:// URL.")
@click.option("--port", default=8000, show_default=True, type=click.IntRange(0, 65535), help="0 picks a free one.")
@click.option("--host", "address", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--health-port",
    type=click.IntRange(0, 65535),
    help="Also answer /livez and /readyz on this port, which stays open through a drain. 0 picks a free one.",
)
@click.option("--allow-origin", multiple=True, help="Another origin whose pages may open WebSockets.")
@click.option("--allow-host", multiple=True, help="On loopback, another Host header to accept, such as a proxy's.")
@click.option(
    "--max-connections",
    type=click.IntRange(min=1),
    help="HTTP and WebSocket together. By default 10,000, or as many as `ulimit -n` leaves room for.",
)
@click.option("--hibernate-after", default="10 seconds", show_default=True, help="How long an idle object stays awake.")
@click.option("--drain", default="10 seconds", show_default=True, help="How long a shutdown waits for work in flight.")
@click.option("--retired", multiple=True, metavar="NAMESPACE", help="One that has lost its class on purpose.")
@click.option("--listen", metavar="HOST[:PORT]", help="In a cluster: where the other nodes reach this one.")
@click.option("--cache", type=click.Path(file_okay=False), help="In a cluster: a folder for large objects.")
@click.option("--retention", metavar="DURATION", help="In a cluster: for how long past states are kept from now on.")
@click.option("--shared", is_flag=True, help="Let other shared processes open the directory too, and take over.")
@click.option(
    "--workers",
    type=click.IntRange(min=1),
    help="Serve from this many processes, which in a cluster are nodes. SIGHUP replaces them with no request lost.",
)
@click.option("--reload", is_flag=True, help="Replace the workers when a .py file below the current folder changes.")
def serve(
    module: str,
    data: str,
    port: int,
    address: str,
    health_port: int | None,
    allow_origin: tuple[str, ...],
    allow_host: tuple[str, ...],
    max_connections: int | None,
    hibernate_after: str,
    drain: str,
    retired: tuple[str, ...],
    listen: str | None,
    cache: str | None,
    retention: str | None,
    shared: bool,
    workers: int | None,
    reload: bool,
) -> None:
    """Serve the objects of MODULE at /<namespace>/<name>/...

    MODULE is a dotted name or the path of a file below the current folder. If it has `env` or `authorize`, those are
    used.
    """
    supervised = reload or workers is not None
    try:
        from actorhost.cli.serving import Listeners, Options, Owner, load, serve_module

        if supervised:
            from actorhost.cli.supervisor import supervise
    except ImportError as error:
        raise click.ClickException(f"serving needs actorhost's extra `web`: {error}") from None

    try:
        if port and health_port == port:
            raise click.ClickException(f"--health-port must differ from --port, which is {port} and has the probes too")
        location = parse_location(data)
        if isinstance(location, Path):
            click.Path(file_okay=False).convert(location, None, click.get_current_context())
        if supervised and (port_named := re.fullmatch(r"(\[.*\]|[^:]*):0*[1-9]\d*", (listen or "").strip())):
            raise click.ClickException(
                f"workers are separate nodes, and cannot listen on one port. Write --listen {port_named[1]}."
            )
        options = Options(
            module,
            location.text if isinstance(location, Url) else str(location),
            shared or supervised or isinstance(location, Url),
            list(allow_origin),
            [_host_pattern(text) for text in allow_host],
            max_connections,
            hibernate_after,
            duration_us(drain, "drain") / SECOND,
            list(retired),
            listen,
            cache and str(Path(cache).expanduser().absolute()),
            retention,
        )
        loaded = None if supervised else load(module)
        with contextlib.ExitStack() as stack:
            ports = [port] if health_port is None else [port, health_port]
            listeners = Listeners(*(stack.enter_context(_listen(address, each)) for each in ports))
            if loaded is None:
                raise SystemExit(supervise(options, listeners, workers or 1, reload=reload))
            serve_module(loaded, options, listeners, Owner())
    except ActorHostError as error:
        raise click.ClickException(str(error)) from None


def _host_pattern(text: str) -> str:
    """A Host header is matched without its port."""
    match = re.fullmatch(r"(\*|(?:\*\.)?[\w.-]+|\[[0-9a-f:.]+\])(?::\d+)?", text.strip().lower())
    if match is None:
        raise click.ClickException(f"--allow-host takes a name such as example.com or *.example.com, not {text!r}")
    return match[1]


def _listen(address: str, port: int) -> socket.socket:
    if not address.strip("[]"):  # Such as an unset variable. To a socket it would mean every interface.
        raise click.ClickException("--host is empty. Give an address, or leave it out for loopback.")
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        return socket.create_server((address.strip("[]"), port), family=family, backlog=2048)
    except OSError as error:
        raise click.ClickException(f"cannot listen on {address}, port {port}: {error.strerror or error}") from None
