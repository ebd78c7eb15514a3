"""A plain object's alarm, and its retries."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from typing import Any

from actorhost.core.calling import call
from actorhost.core.errors import UsageError, is_storage_fault
from actorhost.core.failures import as_object_error
from actorhost.core.retry import outage_wait, with_jitter
from actorhost.core.times import SECOND, Instant, instant_us, to_datetime
from actorhost.host.api.ending import Ending
from actorhost.host.api.extension import Running, WakeSlot
from actorhost.host.api.object import AlarmInfo, DurableObject, overrides

RETRIES = 6
FIRST_RETRY = 2 * SECOND
HANDLER_SECONDS = 15 * 60

_TIME, _FAILURES, _SERIAL = "alarm:time", "alarm:failures", "alarm:serial"


def retry_wait(failures: int, chance: float) -> int | None:
    """How long after its nth failure the handler runs again; None if it does not."""
    return None if failures > RETRIES else with_jitter(FIRST_RETRY << (failures - 1), chance)


class Alarm:
    """The wake source of a plain object. It stays due while its handler runs, so a death has it run again.

    Every setting gets a new serial number, which is how a handler's end tells whether its alarm is still the one.
    """

    def __init__(
        self, host: Running, slot: WakeSlot, cls: type[DurableObject[Any]], instance: Callable[[], Any]
    ) -> None:
        self._host = host
        self._slot = slot
        self._file = host.file
        self._class = cls
        self._instance = instance
        self._shown: Callable[[], int | None] | None = None
        self._posted = False
        self._running: int | None = None
        slot.attach(self)

    # For storage

    def hand_over(self, shown: Callable[[], int | None]) -> None:
        if self._shown is not None:
            raise UsageError("this object already has a Lifecycle. Add to it with self.lifecycle.use(...).")
        self._shown = shown

    def get(self) -> datetime | None:
        own = None if self._is_running() else self._file.metadata.get(_TIME)
        times = [when for when in (own, self._shown and self._shown()) if when is not None]
        return to_datetime(min(times)) if times else None

    def set(self, when: Instant) -> None:
        self._check_is_ours()
        if not self._has_handler():
            raise UsageError(f"{self._class.__name__} needs `async def alarm(self, info)` before it can set an alarm")
        now = self._host.now()
        time = max(instant_us(when, now, "an alarm's time"), now)
        self._write(time, time, serial=max(self._file.metadata.get(_SERIAL, 0), self._running or 0) + 1)

    def delete(self) -> None:
        if _TIME not in self._file.metadata:  # One that was set before the class had a Lifecycle can still be removed.
            self._check_is_ours()
        self._write(None, None)

    def wiped(self) -> None:
        self._slot.changed()

    # For the host

    async def start(self) -> None:
        pass

    def next_wake(self) -> int | None:
        return None if self._posted else self._slot.stored

    def start_due_work(self) -> None:
        if self._has_handler():
            self._posted = True
            self._host.post(self._run)
        else:
            self._slot.store(None, held=True)
            self._slot.changed()
            reason = f"{self._class.__name__} has an alarm that is due, and no alarm() method. It is kept."
            self._host.emit("alarm:held", {}, UsageError(reason))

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
        host, slot, metadata = self._host, self._slot, self._file.metadata
        # An event that was ahead of this one may have moved the alarm.
        if slot.stored is not None and slot.stored <= host.now():
            self._running = metadata[_SERIAL]
            info = AlarmInfo(to_datetime(metadata[_TIME]), metadata.get(_FAILURES, 0))
            if host.meter is not None:
                host.meter.woke("alarm", slot.stored)
            host.emit("alarm:started", {"retry_count": info.retry_count})
            try:
                with host.time_limit(HANDLER_SECONDS, "alarm()"):
                    await call(self._instance().alarm, info)
            except BaseException as error:
                failure = as_object_error(error)
                self._finish(failed=True, outage=is_storage_fault(failure))
                host.emit("alarm:failed", {"retry_count": info.retry_count, "dropped": slot.stored is None}, failure)
            else:
                self._finish(failed=False)
                host.progressed()
        self._posted = False
        slot.changed()

    def _finish(self, *, failed: bool, outage: bool = False) -> None:
        """An `outage` of the disk of an object that the handler called spends no retry."""
        self._file.check()
        if self._is_running():
            metadata = self._file.metadata
            failures = metadata.get(_FAILURES, 0) + 1
            if outage:
                wake = self._host.now() + outage_wait(self._host.now() - metadata[_TIME])
                self._write(metadata[_TIME], wake, serial=self._running, failures=metadata.get(_FAILURES))
            elif failed and (wait := retry_wait(failures, self._host.chance(self._host.id.hex))) is not None:
                self._write(metadata[_TIME], self._host.now() + wait, serial=self._running, failures=failures)
            else:
                self._write(None, None)
        self._running = None

    def _write(
        self, time: int | None, wake: int | None, *, serial: int | None = None, failures: int | None = None
    ) -> None:
        self._file.check()
        self._file.set_metadata(_SERIAL, serial)
        self._file.set_metadata(_TIME, time)
        self._file.set_metadata(_FAILURES, failures)
        self._slot.store(wake)
        self._slot.changed()

    def _is_running(self) -> bool:
        return self._running is not None and self._running == self._file.metadata.get(_SERIAL)

    def _has_handler(self) -> bool:
        return overrides(self._class, "alarm")

    def _check_is_ours(self) -> None:
        if self._shown is not None:
            raise UsageError("Lifecycle owns this object's alarm. Use a Scheduler: scheduler.set(when, callback).")
