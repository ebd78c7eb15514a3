"""The attempts that are running."""

from actorhost.capabilities.tasks.attempt.attempt import Attempt
from actorhost.capabilities.tasks.tables.runs import Run


class LiveAttempts(dict[str, Attempt]):
    """By their runs' tokens. Each takes one of the `max_concurrent` slots."""

    def stop(self, run: Run, reason: Exception) -> None:
        if attempt := self.pop(run.token, None):
            attempt.stop(reason)

    def stop_all(self, reason: Exception) -> None:
        attempts = list(self.values())
        self.clear()
        for attempt in attempts:
            attempt.stop(reason)
