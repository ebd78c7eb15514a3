"""`actorhost serve`."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import importlib
import ipaddress
import os
import re
import resource
import signal
import socket
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import click

from actorhost import aio
from actorhost.core.errors import ActorHostError
from actorhost.core.forking import closed_in_children
from actorhost.host.api.object import DurableObject
from actorhost.host.handle import node_of

YOUNG_OBJECTS = 20_000


@click.command()
@click.argument("module")
@click.option("--data", required=True, type=click.Path(file_okay=False, path_type=Path), help="The data directory.")
@click.option("--port", default=8000, show_default=True, type=click.IntRange(0, 65535), help="0 picks a free one.")
@click.option("--host", "address", default="127.0.0.1", show_default=True, help="The address to listen on.")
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
def serve(
    module: str,
    data: Path,
    port: int,
    address: str,
    allow_origin: tuple[str, ...],
    allow_host: tuple[str, ...],
    max_connections: int | None,
    hibernate_after: str,
    drain: str,
    retired: tuple[str, ...],
) -> None:
    """Serve the objects of MODULE at /<namespace>/<name>/...

    MODULE is a dotted name or the path of a file below the current folder. If it has `env` or `authorize`, those are
    used.
    """
    try:
        import uvloop
        from starlette.middleware.trustedhost import TrustedHostMiddleware

        from actorhost.web import App
        from actorhost.web.connections import connection_limit
        from actorhost.web.server import Server
    except ImportError as error:
        raise click.ClickException(f"serving needs actorhost's extra `web`: {error}") from None

    known_hosts = [_host_pattern(text) for text in allow_host]
    loaded = _load(module)
    classes = _classes_in(loaded)
    with contextlib.suppress(ValueError):  # Sockets and objects both need descriptors.
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    async def run(listener: socket.socket) -> None:
        bound, bound_port = listener.getsockname()[:2]
        env = getattr(loaded, "env", None)
        # These come first, so that a bad option leaves no data directory behind.
        limit = connection_limit(max_connections)
        app: Any = App(lambda: host, authorize=getattr(loaded, "authorize", None), allow_origins=allow_origin)
        async with aio.open_host(
            data, classes, env=env, hibernate_after=hibernate_after, drain=drain, retired=retired
        ) as host:
            shown = f"[{bound}]" if ":" in bound else bound
            if ipaddress.ip_address(bound).is_loopback:
                # Otherwise a page could point its own name at this address, and pass for the same origin.
                app = TrustedHostMiddleware(app, ["localhost", shown, *known_hosts], www_redirect=False)
            # The server's wait for requests and the host's for calls and steps begin together, and so end together.
            node = node_of(host)
            server = Server(
                app,
                listener,
                limit,
                node.stop_starting_work,
                log_level="warning",
                timeout_graceful_shutdown=node.settings.drain,
            )
            # uvicorn raises a signal again once it has stopped, and the host has yet to close then.
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: setattr(server, "should_exit", True))
            names = ", ".join(cls.__namespace__ for cls in classes)
            click.echo(f"Serving {names} at http://{shown}:{bound_port}/")
            # All that is loaded by now stays, and each request in flight would otherwise set off a collection.
            gc.freeze()
            gc.set_threshold(YOUNG_OBJECTS)
            await server.serve()

    try:
        with (
            _listen(address, port) as listener,
            closed_in_children(listener.fileno()),
            asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner,
        ):
            runner.run(run(listener))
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


def _load(name: str) -> ModuleType:
    if name.endswith(".py") or os.sep in name:
        name = os.path.relpath(name).removesuffix(".py").replace(os.sep, ".")
    sys.path.insert(0, os.getcwd())
    if not name or name.startswith("."):
        raise click.ClickException("the module must be below the current folder, or installed")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name is None or not f"{name}.".startswith(f"{error.name}."):
            raise
        raise click.ClickException(f"there is no module {name!r} here or installed") from None


def _classes_in(module: ModuleType) -> list[type[DurableObject[Any]]]:
    classes = [
        value
        for value in dict.fromkeys(value for value in vars(module).values() if isinstance(value, type))
        if issubclass(value, DurableObject) and not value.__module__.startswith("actorhost.")
    ]
    if not classes:
        raise click.ClickException(f"{module.__name__} has no subclass of DurableObject")
    return classes
