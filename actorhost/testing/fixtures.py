"""Gives each run of a `@chaos` test new fixtures. Every private name of pytest's that we use is here."""

from __future__ import annotations

import logging
import warnings
from typing import Any

_CAPTURES = {"capsys", "capsysbinary", "capfd", "capfdbinary"}
_SHARED = {"request", "tmp_path", "caplog", "recwarn", *_CAPTURES}
"""pytest's own, which last until their test has ended. They are renewed in other ways."""


class Fixtures:
    def __init__(self, request: Any) -> None:
        self._request = request

    @property
    def are_its_own(self) -> bool:
        """Whether it shares none with other tests, apart from pytest's."""
        definitions = self._request._fixture_defs.values()
        return all(each.scope == "function" or each.func.__module__.startswith("_pytest.") for each in definitions)

    def tear_down(self) -> None:
        """Those of the function's scope."""
        request, item = self._request, self._request.node
        for name, definition in reversed(list(request._fixture_defs.items())):
            if definition.scope == "function" and name not in _SHARED:
                for each in reversed(request._arg2fixturedefs.get(name) or [definition]):  # It may override others.
                    if each.scope == "function":
                        each.finish(request)
                del request._fixture_defs[name]
                item.funcargs.pop(name, None)

    def renew(self) -> None:
        self.tear_down()
        request, item = self._request, self._request.node
        for name in _CAPTURES & item.funcargs.keys():
            item.funcargs[name].readouterr()
        if "recwarn" in item.funcargs:
            item.funcargs["recwarn"].clear()
            warnings.simplefilter("default")  # As it has itself. This forgets which have been shown.
        if (folder := request._fixture_defs.get("tmp_path")) is not None:
            path = item.funcargs["tmp_path"] = request.getfixturevalue("tmp_path_factory").mktemp("run")
            folder.cached_result = (path, *folder.cached_result[1:])
        for handler in logging.getLogger().handlers:  # Those behind `caplog` and the test's report.
            if type(handler).__name__ == "LogCaptureHandler":
                handler.clear()  # type: ignore[attr-defined]
        request._fillfixtures()

    def values(self, names: list[str]) -> dict[str, Any]:
        return {name: self._request.getfixturevalue(name) for name in names}
