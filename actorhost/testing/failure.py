"""How a failed exploration is told."""

from __future__ import annotations

import linecache
import os
import sysconfig
import textwrap
import traceback

from actorhost.core.errors import ObjectResetError, contains
from actorhost.testing.errors import FailedRunError, SimulationError
from actorhost.testing.faults import is_users
from actorhost.testing.trial import Trial

LINES_BEFORE_PARTING = 8

_LIBRARIES = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))
_BE_DETERMINISTIC = (
    "Make all its state, fakes too, inside the scenario or in a fixture of its own: globals, and fixtures of a wider "
    "scope, are shared by all runs. Under trio, fake real sockets and processes."
)


class ChaosFailure(SimulationError):
    """A scenario failed. The message is its timeline, and `replay` is the token that runs it again."""

    def __init__(self, story: str, replay: str) -> None:
        super().__init__(story, replay)
        self.story = story
        self.replay = replay
        self.command = f'simulate(scenario, replay="{replay}")'

    def __str__(self) -> str:
        return f"{self.story}\n\nRun it again with:\n  {self.command}"


class NondeterminismError(ChaosFailure):
    """Two runs of a scenario with the same seed and faults did not go the same way."""


def failure_of(trial: Trial, clean: Trial | None = None) -> ChaosFailure:
    assert trial.error is not None
    strikes = trial.plan.strikes
    told = trial.timeline.without_directory(", then ".join(strike.describe(trial.actions) for strike in strikes))
    count = f"{len(strikes)} fault{'s' * (len(strikes) > 1)}: {told}"
    key = "\n(+ is not in the run without faults, and - is only there)" * (clean is not None)
    story = "\n".join(trial.timeline.story(None if clean is None else clean.timeline))
    parts = [f"the scenario fails with {count if strikes else 'no fault at all'}{key}", story]
    errors = [trial.error.__cause__, trial.error] if isinstance(trial.error, FailedRunError) else [trial.error]
    parts += [trial.timeline.without_directory(_describe(error)) for error in filter(None, errors)]
    if contains(trial.error, ObjectResetError):
        parts.append("Any call can be cut off. Make it as a client would: `await sim.retry(stub.method, ...)`.")
    failure = ChaosFailure("\n\n".join(part for part in parts if part), trial.plan.token)
    failure.__cause__ = trial.error
    return failure


def parting(first: Trial, second: Trial, length: int | None = None) -> NondeterminismError | None:
    """Where two runs that should be alike, or alike for their first `length` lines, are not."""
    at = first.timeline.first_difference(second.timeline, length)
    if at is not None:
        lines = [[*trial.timeline.lines(), "(the end)"] for trial in (first, second)]
        shared = _indent(lines[0][max(0, at - LINES_BEFORE_PARTING) : at]) or "  (nothing)"
        how = f"After:\n{shared}\none run went on with:\n  {lines[0][at]}\nand the other with:\n  {lines[1][at]}"
    elif second.missed is not None:
        how = f"In one run {second.missed}"
    elif length is None and second.error is not None:
        how = f"It passed once, and then failed:\n{_describe(second.error)}"
    else:
        return None
    error = NondeterminismError(
        f"the scenario is not deterministic: two runs with the same seed parted.\n\n{how}\n\n{_BE_DETERMINISTIC}",
        second.plan.token,
    )
    error.__cause__ = second.error
    return error


def unconfirmed(trial: Trial, doubt: str) -> NondeterminismError:
    """A failure that cannot be put down to its faults."""
    error = NondeterminismError(
        f"the scenario is not deterministic: {doubt}. At first {failure_of(trial).story}\n\n{_BE_DETERMINISTIC}",
        trial.plan.token,
    )
    error.__cause__ = trial.error
    return error


def _describe(error: BaseException) -> str:
    """The error, under the line of the user's code that it came from."""
    if isinstance(error, BaseExceptionGroup):
        return "\n\n".join(dict.fromkeys(map(_describe, error.exceptions)))
    text = "".join(traceback.format_exception_only(error)).rstrip()
    frames = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__) if is_users(frame)]
    if not frames:
        return text
    # Not the line in pytest.fail or a mock that raised it, unless the scenario itself is installed as a library.
    code, line = ([each for each in frames if not each[0].co_filename.startswith(_LIBRARIES)] or frames)[-1]
    source = linecache.getline(code.co_filename, line).strip()
    return f"In {code.co_name} ({os.path.basename(code.co_filename)}, line {line}):\n  {source}\n{text}"


def _indent(lines: list[str]) -> str:
    return textwrap.indent("\n".join(lines), "  ")
