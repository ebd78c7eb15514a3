"""Gives each run of a `@chaos` test new fixtures. Every private name of pytest's that we use is here."""

from __future__ import annotations

import contextlib
import logging
import tempfile
import warnings
from pathlib import Path
from typing import Any

from actorhost.testing.trial import is_failure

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
        """All of the function's scope, the latest first, whatever any of them raises."""
        request = self._request
        with contextlib.ExitStack() as stack:
            for name, definition in request._fixture_defs.items():
                if definition.scope == "function" and name not in _SHARED:
                    stack.callback(request.node.funcargs.pop, name, None)
                    stack.callback(request._fixture_defs.pop, name)
                    for each in request._arg2fixturedefs.get(name) or [definition]:  # It may override others.
                        if each.scope == "function":
                            stack.callback(each.finish, request)

    def renew(self) -> None:
        try:
            self.tear_down()
        except BaseException as error:  # No run has used those that pytest set up, and a strict mock objects to that.
            if not is_failure(error):
                raise
        request, item = self._request, self._request.node
        for name in _CAPTURES & item.funcargs.keys():
            item.funcargs[name].readouterr()
        if "recwarn" in item.funcargs:
            item.funcargs["recwarn"].clear()
            warnings.simplefilter("default")  # As it has itself. This forgets which have been shown.
        if (folder := request._fixture_defs.get("tmp_path")) is not None:
            base = request.getfixturevalue("tmp_path_factory").getbasetemp()  # Its `mktemp` lists all earlier ones.
            path = item.funcargs["tmp_path"] = Path(tempfile.mkdtemp(prefix="run", dir=base))
            folder.cached_result = (path, *folder.cached_result[1:])
        for handler in logging.getLogger().handlers:  # Those behind `caplog` and the test's report.
            if type(handler).__name__ == "LogCaptureHandler":
                handler.clear()  # type: ignore[attr-defined]
        request._fillfixtures()

    def values(self, names: list[str]) -> dict[str, Any]:
        return {name: self._request.getfixturevalue(name) for name in names}
