"""`@chaos`: `explore` as a pytest test."""

from __future__ import annotations

import contextlib
import functools
import inspect
import shlex
from collections.abc import Awaitable, Callable
from typing import Any, Unpack

from actorhost.core import annotations as hints
from actorhost.core.errors import InvalidInputError
from actorhost.testing.explore import search
from actorhost.testing.failure import ChaosFailure
from actorhost.testing.fixtures import Fixtures
from actorhost.testing.options import Options, check_options
from actorhost.testing.progress import progress
from actorhost.testing.sim import Sim
from actorhost.testing.simulate import simulate
from actorhost.testing.trial import Prepared

REPORT_PROPERTY = "chaos"


def chaos(*bare: Any, **options: Unpack[Options]) -> Callable[[Callable[..., Awaitable[object]]], Callable[..., None]]:
    """Make a test of `async def test_...(sim)` that runs once for each point at which something can die.

    It takes `explore`'s options. Each run has a new `sim`, and new fixtures of the function's scope.
    """
    if bare:
        raise InvalidInputError("chaos needs its parentheses, and takes its options by name: @chaos(), @chaos(kills=2)")
    checked = check_options(options)

    def decorate(scenario: Callable[..., Awaitable[object]]) -> Callable[..., None]:
        parameters = dict(hints.signature(scenario).parameters)
        if not inspect.iscoroutinefunction(scenario) or parameters.pop("sim", None) is None:
            raise InvalidInputError(f"@chaos() goes on an `async def {scenario.__name__}(sim)`")

        @functools.wraps(scenario)
        def test(*args: object, **fixtures: Any) -> None:
            __tracebackhide__ = True
            request = fixtures["request"] if "request" in parameters else fixtures.pop("request")

            renewed = Fixtures(request)

            async def bound(sim: Sim) -> None:
                own = {name: value for name, value in fixtures.items() if name not in request.fixturenames}
                await scenario(*args, sim=sim, **own, **renewed.values([name for name in fixtures if name not in own]))

            prepared = Prepared(bound, renewed.renew, renewed.tear_down, renewed.are_its_own)
            try:
                if token := request.config.getoption("--chaos-replay", None):
                    simulate(prepared, replay=token)
                else:
                    report = search(prepared, checked, progress(request.node.name, _terminal_of(request.config)))
                    request.node.user_properties.append((REPORT_PROPERTY, str(report)))
            except ChaosFailure as failure:
                node = request.config.cwd_relative_nodeid(request.node.nodeid)
                failure.command = f"pytest {shlex.quote(node)} --chaos-replay {failure.replay}"
                raise failure.with_traceback(None) from failure.__cause__

        wanted = {**parameters, "request": inspect.Parameter("request", inspect.Parameter.KEYWORD_ONLY)}
        signature = inspect.Signature(sorted(wanted.values(), key=lambda parameter: parameter.kind))
        # The second keeps pytest-trio's hands off, even where a whole module is marked for it.
        test.__dict__.update(__signature__=signature, _trio_test_runner_wrapped=True)
        return test

    return decorate


def _terminal_of(config: Any) -> Callable[[str], None]:
    def write(line: str) -> None:
        reporter, capture = map(config.pluginmanager.get_plugin, ("terminalreporter", "capturemanager"))
        if reporter is not None and (reporter.isatty or reporter.verbosity > 0):
            with contextlib.nullcontext() if capture is None else capture.global_and_fixture_disabled():
                reporter.write_line(line)

    return write
