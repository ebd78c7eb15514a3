"""A plain object's alarm, and its retries."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from typing import Any

from actorhost.core.calling import call
from actorhost.core.errors import UsageError, contain, is_storage_fault
from actorhost.core.retry import outage_wait
from actorhost.core.times import SECOND, Instant, instant_us, to_datetime
from actorhost.host.ending import Ending
from actorhost.host.object import AlarmInfo, DurableObject, overrides
from actorhost.host.port import Port

RETRIES = 6
FIRST_RETRY = 2 * SECOND
JITTER = 0.25
HANDLER_SECONDS = 15 * 60

_TIME, _FAILURES, _SERIAL = "alarm:time", "alarm:failures", "alarm:serial"


def retry_wait(failures: int, chance: float) -> int | None:
    """How long after its nth failure the handler runs again; None if it does not."""
    return None if failures > RETRIES else int(FIRST_RETRY * 2 ** (failures - 1) * (1 + JITTER * chance))


class Alarm:
    """Every setting gets a new serial number, which is how a handler's end tells whether its alarm is still the one."""

    def __init__(self, port: Port, cls: type[DurableObject[Any]], instance: Callable[[], Any]) -> None:
        self._port = port
        self._file = port.file
        self._class = cls
        self._instance = instance
        self._shown: Callable[[], int | None] | None = None
        self._posted = False
        self._running: int | None = None
        port.attach(self)

    # For storage

    def hand_over(self, shown: Callable[[], int | None]) -> None:
        if self._shown is not None:
            raise UsageError("this object already has a Lifecycle. Add to it with self.lifecycle.use(...).")
        self._shown = shown

    def get(self) -> datetime | None:
        own = None if self._is_running() else self._file.facts.get(_TIME)
        times = [when for when in (own, self._shown and self._shown()) if when is not None]
        return to_datetime(min(times)) if times else None

    def set(self, when: Instant) -> None:
        self._check_is_ours()
        if not self._has_handler():
            raise UsageError(f"{self._class.__name__} needs `async def alarm(self, info)` before it can set an alarm")
        now = self._port.now()
        time = max(instant_us(when, now, "an alarm's time"), now)
        self._write(time, time, serial=max(self._file.facts.get(_SERIAL, 0), self._running or 0) + 1)

    def delete(self) -> None:
        if _TIME not in self._file.facts:  # One that was set before the class had a Lifecycle can still be removed.
            self._check_is_ours()
        self._write(None, None)

    def wiped(self) -> None:
        self._port.changed()

    def announce_wipe(self) -> None:
        self._port.wipe_clients()

    # For the host

    async def start(self) -> None:
        pass

    def next_wake(self) -> int | None:
        return None if self._posted else self._port.wake

    def wake(self) -> None:
        if self._has_handler():
            self._posted = True
            self._port.post(self._run)
        else:
            self._port.store_wake(None, held=True)
            self._port.changed()
            reason = f"{self._class.__name__} has an alarm that is due, and no alarm() method. It is kept."
            self._port.emit("alarm:held", {}, UsageError(reason))

    def save(self) -> None:
        pass

    def stop(self, ending: Ending) -> None:
        if ending is Ending.ABORTED:
            self._finish(failed=True)
        elif ending is Ending.ABORTED_FOR_GOOD:
            self._finish(failed=False)

    async def _run(self) -> None:
        try:
            await self._run_handler()
        except Exception as error:
            if not self._file.revoked:  # Otherwise the alarm would count as running, and never be looked at again.
                self._file.fail_for(error, "its alarm could not be read or recorded")

    async def _run_handler(self) -> None:
        port, facts = self._port, self._file.facts
        # An event that was ahead of this one may have moved the alarm.
        if port.wake is not None and port.wake <= port.now():
            self._running = facts[_SERIAL]
            info = AlarmInfo(to_datetime(facts[_TIME]), facts.get(_FAILURES, 0))
            port.emit("alarm:started", {"retry_count": info.retry_count})
            try:
                with port.time_limit(HANDLER_SECONDS, "alarm()"):
                    await call(self._instance().alarm, info)
            except BaseException as error:
                failure = contain(error)
                self._finish(failed=True, outage=is_storage_fault(failure))
                port.emit("alarm:failed", {"retry_count": info.retry_count, "dropped": port.wake is None}, failure)
            else:
                self._finish(failed=False)
                port.progressed()
        self._posted = False
        port.changed()

    def _finish(self, *, failed: bool, outage: bool = False) -> None:
        """An `outage` of the disk of an object that the handler called spends no retry."""
        self._file.check()
        if self._is_running():
            facts = self._file.facts
            failures = facts.get(_FAILURES, 0) + 1
            if outage:
                wake = self._port.now() + outage_wait(self._port.now() - facts[_TIME])
                self._write(facts[_TIME], wake, serial=self._running, failures=facts.get(_FAILURES))
            elif failed and (wait := retry_wait(failures, self._port.random.random())) is not None:
                self._write(facts[_TIME], self._port.now() + wait, serial=self._running, failures=failures)
            else:
                self._write(None, None)
        self._running = None

    def _write(
        self, time: int | None, wake: int | None, *, serial: int | None = None, failures: int | None = None
    ) -> None:
        self._file.check()
        self._file.set_fact(_SERIAL, serial)
        self._file.set_fact(_TIME, time)
        self._file.set_fact(_FAILURES, failures)
        self._port.store_wake(wake)
        self._port.changed()

    def _is_running(self) -> bool:
        return self._running is not None and self._running == self._file.facts.get(_SERIAL)

    def _has_handler(self) -> bool:
        return overrides(self._class, "alarm")

    def _check_is_ours(self) -> None:
        if self._shown is not None:
            raise UsageError("Lifecycle owns this object's alarm. Use a Scheduler: scheduler.set(when, callback).")
