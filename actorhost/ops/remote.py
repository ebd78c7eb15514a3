"""An operator's commands to the host of a directory."""

from __future__ import annotations

import contextlib
import json
import os
import pickle
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from random import SystemRandom
from typing import Any

import trio

from actorhost.core.checks import suggest
from actorhost.core.errors import (
    HostClosedError,
    HostLockedError,
    HostUnavailableError,
    InvalidInputError,
    ObjectResetError,
    StorageFaultError,
    UsageError,
)
from actorhost.core.ids import ObjectId, named_id, parse_id
from actorhost.host.calling.calls import make_call
from actorhost.host.calling.client import Client
from actorhost.host.calling.encoding import Pickled
from actorhost.host.calling.message import NO_OBJECT, Kind, Message
from actorhost.host.calling.streams import Stream
from actorhost.host.calling.stub import Stub
from actorhost.host.handle import Host, client_of
from actorhost.host.settings import check_settings
from actorhost.opening import WAIT, hosting, linked
from actorhost.remote.peer import CommandFailedError, Role
from actorhost.remote.unix import SAME_TMP, dial
from actorhost.storage.errors import translating_errors
from actorhost.store.files.disk import Disk, exists
from actorhost.store.files.layout import LOCK_FILE, object_path
from actorhost.store.local.store import locked

PATIENCE_SECONDS = 60
TAKEOVER_SECONDS = 0.5
"""How long a command waits for a successor, where a host has left its socket behind."""


def message(kind: Kind, id: ObjectId = NO_OBJECT, name: str = "", /, *args: object, **kwargs: object) -> Message:
    return Message(id, kind, name, Pickled(pickle.dumps((args, kwargs)), "the command's arguments", []))


def ask(directory: Path, message: Message, *, patience: float = PATIENCE_SECONDS) -> Any:
    """Have the running host do something. `HostClosedError` means that there is none."""

    async def run() -> Any:
        await _check_running(directory)
        try:
            with trio.fail_after(patience):
                return await send(directory, message, min(patience, WAIT))
        except (trio.TooSlowError, ObjectResetError):
            raise CommandFailedError(
                "the host did not answer. The command may or may not have been carried out."
            ) from None
        except HostUnavailableError as error:
            raise CommandFailedError(str(error)) from None

    return trio.run(run)


async def send(directory: Path, message: Message, wait: float) -> Any:
    """Send a message as an operator, to whichever host takes it within `wait`."""
    client = Client(None, SystemRandom(), Stub, str(directory))
    async with linked(client, directory, wait, Role.OPERATOR):
        return await make_call(client, message)


def call(
    directory: Path,
    namespace: str,
    name: str,
    method: str,
    args: Sequence[str],
    kwargs: Mapping[str, str],
    *,
    wait: float | None,
    on_result: Callable[[object], None],
) -> None:
    """Call a method with arguments in JSON text. `on_result` gets its result, or each item that it generates.

    Without `wait`, a host must be running now. The method itself may take any time.
    """

    async def run() -> None:
        if wait is None:
            await _check_running(directory)
        client = Client(None, SystemRandom(), Stub, str(directory))
        async with linked(client, directory, WAIT if wait is None else wait, Role.OPERATOR):
            await make_call(client, message(Kind.PING))  # The host names its classes as it greets.
            id = _address(directory, _namespace_among(client.outlines, namespace), name)
            sent = message(Kind.JSON_CALL, id, method, *args, **kwargs)
            async with contextlib.aclosing(Stream(client, sent, None)) as results:
                try:
                    async for text in results:
                        on_result(json.loads(text))
                except ObjectResetError as error:
                    raise CommandFailedError(f"{error}. The call may or may not have taken effect.") from None

    trio.run(run)


def _namespace_among(known: Collection[str], written: str) -> str:
    alike = [written] if written in known else [name for name in known if name.lower() == written.strip().lower()]
    if len(alike) != 1:
        raise InvalidInputError(f"the running host has no namespace {written!r}. {suggest(written, known)}")
    return alike[0]


def _address(directory: Path, namespace: str, name_or_id: str) -> ObjectId:
    """The digits of an id mean that id, unless an object has them as its name. Neither need exist yet."""
    id = named_id(namespace, name_or_id)
    if not exists(object_path(directory, id)):
        with contextlib.suppress(InvalidInputError):
            return parse_id(namespace, name_or_id)
    return id


async def _check_running(directory: Path) -> None:
    with trio.move_on_after(TAKEOVER_SECONDS), contextlib.suppress(FileNotFoundError):
        while True:
            with contextlib.suppress(ConnectionRefusedError), dial(directory, as_operator=True):
                return
            await trio.sleep(TAKEOVER_SECONDS / 25)
    raise HostClosedError(f"no host is running on {directory}. Start the program, and ask again. {SAME_TMP}")


def ask_any_host(directory: Path, message: Message) -> Any:
    """For a command that runs none of the program's code: if no host is running, one with no classes will do."""

    async def alone() -> Any:
        async with _host_without_classes(directory) as host:
            return await make_call(client_of(host), message)

    with contextlib.suppress(HostClosedError):
        return ask(directory, message)
    check_owner(directory)
    try:
        return trio.run(alone)
    except HostLockedError:
        raise HostLockedError(
            f"a host has {directory} open and cannot be reached. If it is starting or stopping, ask again. {SAME_TMP}"
        ) from None


def _host_without_classes(directory: Path) -> contextlib.AbstractAsyncContextManager[Host]:
    """Clients that are waiting for the program must not find this one."""
    return hosting(directory, check_settings([]), reachable=False)


def delete(directory: Path, id: ObjectId) -> None:
    """Remove an object. On a full disk no host can start, and this is how an operator makes room."""
    try:
        ask_any_host(directory, message(Kind.DELETE, id))
    except StorageFaultError:
        disk, path = Disk(), object_path(directory, id)
        with locked(directory, disk), translating_errors(path):
            disk.remove(path)
        with contextlib.suppress(StorageFaultError, HostLockedError):  # An entry without a file does no harm.
            trio.run(_forget, directory, id)


async def _forget(directory: Path, id: ObjectId) -> None:
    async with _host_without_classes(directory) as host:
        if not exists(host.path(id)):
            await host.delete(id)


def check_owner(directory: Path) -> None:
    """Root could go ahead, and would leave files that the host cannot open."""
    with contextlib.suppress(FileNotFoundError):
        if (owner := (directory / LOCK_FILE).stat().st_uid) != os.geteuid():
            raise UsageError(f"the host of {directory} runs as user {owner}. Run this command as that user.")
