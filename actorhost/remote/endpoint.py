"""Where messages that were meant to cross a link meet the node."""

from __future__ import annotations

import os
from collections.abc import Callable

import attrs

from actorhost.core.errors import UsageError
from actorhost.host.calling.client import Client
from actorhost.host.calling.exceptions import encode_error
from actorhost.host.calling.message import Answer, Kind, Message, Pending
from actorhost.host.node import Node
from actorhost.host.stats import statistics

_SOCKET, _STATS = Kind.SOCKET, Kind.STATS


class Endpoint:
    """A `Router` to this process's node. It adds the kinds of message that only another process has need of."""

    def __init__(self, client: Client, node: Callable[[], Node]) -> None:
        self.node = node
        self._client = client

    def send(self, message: Message, answer: Answer) -> Pending | None:
        if message.kind is _SOCKET:
            return self._relay(message, answer)
        if message.kind is _STATS:
            answer.finish({"pid": os.getpid(), **attrs.asdict(statistics(self.node()))}, None)
            return None
        return self.node().send(message, answer)

    def _relay(self, message: Message, answer: Answer) -> Pending | None:
        try:
            from actorhost.remote.relay import Relay
        except ImportError as error:
            answer.finish(None, encode_error(lacks_web(error), self._client))
            return None
        return Relay(message, answer, self._client, self.node())


def lacks_web(error: ImportError) -> UsageError:
    return UsageError(f"the process that holds the objects lacks actorhost's extra `web`: {error}")
