"""A worker of `actorhost serve`, and what it and its supervisor say to each other over a pair of sockets.

The worker sends `Report`s, each as a line of JSON with a text. The supervisor sends the options and one `Order`, and
later ends its side, which lets a worker that holds the objects hand them over. An end with no order means that it has
died.
"""

from __future__ import annotations

import asyncio
import contextlib
import enum
import json
import os
import signal
import socket
import sys
import threading
import time
import traceback

import attrs
import click

from actorhost.cli.serving import Listeners, Options, Owner, load, serve_module
from actorhost.core.errors import ActorHostError
from actorhost.core.forking import closed_in_children

CLOSING_SECONDS = 10
POLL_SECONDS = 0.01


class Report(enum.StrEnum):
    READY = "ready"
    """It is serving. The text says what, and where."""
    REFUSED = "refused"
    """It cannot start, because of an option or the directory."""
    BROKEN = "broken"
    """It cannot start, because importing the module has raised."""
    HOLDING = "holding"
    """It has stopped serving, and holds the objects until it is let go."""


class Order(bytes, enum.Enum):
    RETIRE = b"r"
    """Stop, while other workers go on."""
    STOP = b"s"
    """Stop, as all the others do."""


def stopping_seconds(options: Options) -> float:
    """How long a worker may take to stop: a drain for its requests, one for the objects, and time to close files."""
    return 2 * options.drain + CLOSING_SECONDS


def command_line(control: int, *listeners: int) -> list[str]:
    """What starts a worker that has inherited these descriptors."""
    # The current folder may hide a library, so it is on a worker's path from the start only if it is on ours.
    flags = [] if {"", os.getcwd()} & set(sys.path) else ["-P"]
    program = f"from {__name__} import main; main()"
    return [sys.executable, *flags, "-c", program, *map(str, (control, *listeners))]


def send_options(options: Options, control: socket.socket) -> None:
    """They are not on the command line, where any user of the machine could read a URL's password."""
    text = json.dumps(attrs.asdict(options)).encode()
    control.sendall(len(text).to_bytes(4) + text)


def _receive_options(control: socket.socket) -> Options:
    size = int.from_bytes(control.recv(4, socket.MSG_WAITALL))
    return Options(**json.loads(control.recv(size, socket.MSG_WAITALL)))


class _Supervisor(Owner):
    """The worker's end. A thread listens, so that an import that hangs or a blocked loop cannot outlive it."""

    def __init__(self, control: socket.socket, patience: float) -> None:
        self.is_ready = False
        self._control = control
        self._patience = patience
        self._must_hold = False
        threading.Thread(target=self._listen, name="actorhost supervisor", daemon=True).start()

    @property
    def keeps_ports(self) -> bool:
        return not self.stops_all

    def report(self, report: Report, text: str = "") -> None:
        with contextlib.suppress(OSError):
            self._control.sendall(json.dumps([report, text]).encode() + b"\n")

    def ready(self, announcement: str) -> None:
        self.is_ready = True
        self.report(Report.READY, announcement)

    async def wait_to_hand_over(self) -> None:
        self.report(Report.HOLDING)
        while self._must_hold:
            await asyncio.sleep(POLL_SECONDS)

    def _listen(self) -> None:
        self.stops_all = self._receive() != Order.RETIRE
        self._must_hold = True
        os.kill(os.getpid(), signal.SIGTERM)
        self._receive()
        self._must_hold = False
        time.sleep(self._patience)
        os._exit(1)

    def _receive(self) -> bytes:
        try:
            return self._control.recv(1)
        except OSError:
            return b""


def main() -> None:
    control, *listening = (socket.socket(fileno=int(number)) for number in sys.argv[1:])
    options, listeners = _receive_options(control), Listeners(*listening)
    for inherited in (control, *listening):
        inherited.set_inheritable(False)
    signal.signal(signal.SIGHUP, lambda *_: None)  # It is for the supervisor, but may be sent to all by name.
    supervisor = _Supervisor(control, stopping_seconds(options))
    with closed_in_children(control.fileno()), listeners.closed_in_children():
        try:
            module = load(options.module)
        except click.ClickException as error:
            supervisor.report(Report.REFUSED, f"Error: {error}")
            sys.exit(1)
        except Exception:
            supervisor.report(Report.BROKEN, traceback.format_exc().rstrip())
            sys.exit(1)
        try:
            serve_module(module, options, listeners, supervisor)
        except (click.ClickException, ActorHostError) as error:
            if supervisor.is_ready:
                raise
            supervisor.report(Report.REFUSED, f"Error: {error}")
            sys.exit(1)
