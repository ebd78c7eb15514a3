"""Gives each run of a `@chaos` test new fixtures. Every private name of pytest's that we use is here."""

from __future__ import annotations

import logging
from typing import Any

_SHARED = {"request", "tmp_path", "caplog", "capsys", "capsysbinary", "capfd", "capfdbinary", "recwarn"}
"""pytest's own, which last until their test has ended. `tmp_path` and `caplog` are renewed in other ways."""


class Fixtures:
    def __init__(self, request: Any) -> None:
        self._request = request

    def renew(self) -> None:
        """Tear down those of the function's scope, and set them up again."""
        request, item = self._request, self._request.node
        for name, definition in reversed(list(request._fixture_defs.items())):
            if definition.scope == "function" and name not in _SHARED:
                for each in reversed(request._arg2fixturedefs.get(name) or [definition]):  # It may override others.
                    if each.scope == "function":
                        each.finish(request)
                del request._fixture_defs[name]
                item.funcargs.pop(name, None)
        if (folder := request._fixture_defs.get("tmp_path")) is not None:
            path = item.funcargs["tmp_path"] = request.getfixturevalue("tmp_path_factory").mktemp("run")
            folder.cached_result = (path, *folder.cached_result[1:])
        for handler in logging.getLogger().handlers:  # Those behind `caplog` and the test's report.
            if type(handler).__name__ == "LogCaptureHandler":
                handler.clear()  # type: ignore[attr-defined]
        request._fillfixtures()

    def values(self, names: list[str]) -> dict[str, Any]:
        return {name: self._request.getfixturevalue(name) for name in names}
