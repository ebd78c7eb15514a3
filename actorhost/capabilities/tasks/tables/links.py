"""How a run and a step name what is at the other end of a call or a child."""

from __future__ import annotations

from typing import NamedTuple

from actorhost.core import json_text
from actorhost.core.ids import ObjectId


class Link(NamedTuple):
    """A step's callee or child, or a child's parent."""

    id: ObjectId
    method: str | None = None
    run_id: str | None = None
    tag: str | None = None
    """For a parent that waits, what its reply is to be sent under."""

    def to_json(self) -> str:
        return json_text.dumps([self.id.namespace, self.id.hex, self.id.name, self.method, self.run_id, self.tag])

    @classmethod
    def from_json(cls, text: str) -> Link:
        namespace, digits, name, *rest = json_text.loads(text)
        return cls(ObjectId(namespace, digits, name), *rest)
