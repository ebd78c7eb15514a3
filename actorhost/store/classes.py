"""Tells that a class has been renamed. Unless its namespace is pinned, its objects would all look empty."""

from __future__ import annotations

import attrs

from actorhost.core.errors import UsageError
from actorhost.core.events import logger


@attrs.frozen
class ClassOutline:
    name: str
    methods: list[str]


def check_not_renamed(namespace: str, old: str, methods: list[str] | None, new: list[ClassOutline]) -> None:
    """`old` says where a namespace is that has objects and no class, and `methods` is what is on record for it."""
    for cls in new:
        advice = (
            f'If {cls.name} is that class renamed, keep its objects with `namespace="{namespace}"` in its class '
            f'statement. If not, pass `retired=["{namespace}"]` to open_host.'
        )
        if methods is None:  # Its objects are older than the record.
            logger.warning("%s has objects and no class. %s", old, advice)
            return
        if methods and methods == cls.methods:
            raise UsageError(
                f"{old} has objects and no class, and the new class {cls.name} has the same methods. {advice}"
            )
