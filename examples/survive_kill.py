"""Watch a task finish although its process is killed in the middle of a step.

This program starts a host in a child process, sends it SIGKILL while a card is being charged, and starts another.
Nobody calls the object in the second host: all that happens there comes from the files that the first one left.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import trio

from actorhost import Context, DurableObject, Event, Lifecycle, Schedule, Scheduler, Step, Tasks, open_host


def say(text: str) -> None:
    print(text, flush=True)


class Order(DurableObject):
    def __init__(self, ctx: Context, env: None) -> None:
        super().__init__(ctx, env)
        self.tasks = Tasks({"fulfil@v1": self._fulfil})
        self.scheduler = Scheduler({"follow-up": self._follow_up})
        self.lifecycle = Lifecycle.install(self).use(self.tasks).use(self.scheduler)

    async def place(self, item: str) -> None:
        self.tasks.run(self._fulfil, item)
        self.scheduler.set("4 seconds", self._follow_up, item)

    async def _fulfil(self, item: str, step: Step) -> None:
        await step.do("reserve", say, f"step 'reserve': one {item} reserved")
        await step.do("charge", self._charge, step.idempotency_key("charge"))
        await step.sleep("cooling-off", "1.5 seconds")
        await step.do("ship", say, f"step 'ship': the {item} is on its way")

    async def _charge(self, key: str) -> None:
        say(f"step 'charge': calling the bank with idempotency key {key}")
        await trio.sleep(0.5)
        say("step 'charge': the bank has answered")

    async def _follow_up(self, item: str, schedule: Schedule) -> None:
        say(f"schedule 'follow-up': how do you like the {item}?")


def narrate(event: Event) -> None:
    match event.type:
        case "object:started":
            say("the object wakes")
        case "object:hibernated":
            say("the object hibernates: no instance, no open file")
        case "task:attempt:interrupted":
            say(f"the run replays; it was cut off in step {event.payload['step']!r}")
        case "task:waiting":
            say("the run parks for its sleep")
        case "task:completed":
            say("the run is complete")


async def serve(directory: str, job: str) -> None:
    async with open_host(directory, [Order], hibernate_after="300 ms", on_event=narrate) as host:
        if job == "place":
            await host.get(Order, "order-1").place("teapot")
        await trio.sleep(30)


def watch_host(directory: str, job: str, until: list[str]) -> Iterator[str]:
    """Give what a host in a child process prints, and SIGKILL it once it has said all of `until`."""
    command = [sys.executable, "-m", __spec__.name, directory, job]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            yield f"a host starts, as process {child.pid}"
            for line in child.stdout or ():
                yield f"  {line.rstrip()}"
                if not (until := [text for text in until if text not in line]):
                    return
        finally:
            child.kill()


def main() -> int:
    started = time.monotonic()
    lines: list[str] = []

    def show(line: str) -> None:
        lines.append(line)
        say(f"{time.monotonic() - started:5.2f}s  {line}")

    with tempfile.TemporaryDirectory() as directory:
        for line in watch_host(directory, "place", until=["calling the bank"]):
            show(line)
        show("kill -9, in the middle of the step")
        for line in watch_host(directory, "resume", until=["run is complete", "follow-up"]):
            show(line)

    def happened(*texts: str) -> bool:
        """Whether these were said, in this order."""
        remaining = iter(lines)
        return all(any(text in line for line in remaining) for text in texts)

    keys = [line.split()[-1] for line in lines if "idempotency key" in line]
    checks = {
        "the finished step did not run again": happened("'reserve'") and not happened("'reserve'", "'reserve'"),
        "the cut step ran again, under the same idempotency key": len(keys) == 2 and keys[0] == keys[1],
        "the object hibernated during its sleep, and the alarm woke it": happened(
            "parks", "hibernates", "wakes", "ship"
        ),
        "the run and the schedule both outlived the kill": happened("kill", "complete")
        and happened("kill", "follow-up"),
    }
    say("")
    for claim, held in checks.items():
        say(f"{'ok' if held else 'FAILED':>6}  {claim}")
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    if len(sys.argv) == 3:
        trio.run(serve, sys.argv[1], sys.argv[2])
    else:
        sys.exit(main())
