"""Tells `actorhost serve --reload` when the program's source has changed."""

from __future__ import annotations

import contextlib
import importlib.util
import os
from collections.abc import Callable
from pathlib import Path

import trio
import watchfiles

SETTLE_MILLISECONDS = 400
"""The longest that changes are gathered for. Writes to the data directory can keep the folder from ever being quiet."""


async def watch_sources(root: Path, data: Path, changed: Callable[[], None], stop: trio.Event) -> None:
    """Call `changed` for each batch of changes to the .py files below `root`, until `stop` is set."""
    async for changes in watchfiles.awatch(
        root,
        watch_filter=lambda _, path: _is_source(Path(path), root, data),
        debounce=SETTLE_MILLISECONDS,
        stop_event=stop,
        ignore_permission_denied=True,
    ):
        for _, path in changes:
            # Python would trust the old bytecode after an edit that keeps the size, within the same second.
            with contextlib.suppress(OSError):
                os.unlink(importlib.util.cache_from_source(path))
        changed()


def _is_source(path: Path, root: Path, data: Path) -> bool:
    if path.suffix != ".py" or path.name.startswith("."):
        return False
    folders = (folder for folder in path.parents if root in folder.parents)
    return not any(folder == data or _holds_other_code(folder) for folder in folders)


def _holds_other_code(folder: Path) -> bool:
    if folder.name.startswith(".") or folder.name in ("node_modules", "site-packages"):
        return True
    return any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))
