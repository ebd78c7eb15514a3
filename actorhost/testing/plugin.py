"""The pytest plugin. Every pytest beside the package loads it, however old."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from actorhost.core.errors import InvalidInputError
from actorhost.testing.chaos import REPORT_PROPERTY
from actorhost.testing.plans import Plan
from actorhost.testing.sim import Sim


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("actorhost").addoption(
        "--chaos-replay", metavar="TOKEN", help="run the selected @chaos test once, as in the failure that gave TOKEN"
    )


def pytest_configure(config: pytest.Config) -> None:
    if (token := config.getoption("--chaos-replay")) is not None:
        try:
            Plan.from_token(token)
        except InvalidInputError as error:
            raise pytest.UsageError(f"--chaos-replay: {error}") from None


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """A search that stopped at its bound is always listed. With -v, all are."""
    searches = [
        (report.nodeid, str(text))
        for report in terminalreporter.stats.get("passed", ())
        for name, text in report.user_properties
        if name == REPORT_PROPERTY and ("incomplete" in str(text) or terminalreporter.verbosity > 0)
    ]
    if searches:
        terminalreporter.section("chaos")
        for test, text in searches:
            terminalreporter.line(f"{test}: {text}", yellow="incomplete" in text)


@pytest.fixture
def sim() -> Iterator[Sim]:
    """A simulated machine for a pytest-trio test. The test runs on its virtual time."""
    with Sim.fresh() as fresh:
        yield fresh
        fresh._machine.check_all_points_were_reached()
