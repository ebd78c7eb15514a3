"""SIGKILLs the process that holds the objects, again and again, while shared hosts and clients call them.

    python -m tests.chaos.takeovers --kills 200 --seed 1

Beside the checks of tests.chaos.soak: no call begins twice, or out of order, or at all if it has raised
HostUnavailableError; only calls in flight at a kill are cut off; and each takeover is quick. A takeover lasts from the
kill until a call is answered by the next holder. Now and then there is an outage too, in which every host is killed.
"""

import contextlib
import functools
import itertools
import os
import signal
import statistics
import time

import attrs

from tests.chaos.soak import STUCK_SECONDS, Soak, common_options, has_ended, run_and_report
from tests.chaos.soak_load import Log
from tests.chaos.takeovers_load import take_part

HOSTS = 3
IMPATIENT = "impatient"
CLIENTS = {"client": STUCK_SECONDS, IMPATIENT: 0}
"""The `wait` of each."""
KILLS_PER_OUTAGE = 25
MOST_CALLS_BETWEEN_KILLS = 400


@attrs.define
class Call:
    caller: int
    sent_at: float
    met_a_kill: bool


class Takeovers(Soak):
    """The kills go in the log too, which so puts every event of every process in one order."""

    def __init__(self, directory, log, seed, slowest):
        super().__init__(directory, log, seed, only=None)
        self._tell = Log(log.name)
        self._slowest = slowest
        self._names = (f"host{number}" for number in itertools.count())
        self._hosts, self._clients = {}, {}
        """By pid, the stack whose closing kills each."""
        self._joined, self._dead = set(), set()
        self._holder = None
        self._killing = False
        self._killed_at = None
        """Until the next holder has answered."""
        self._takeovers, self._longest_call = [], 0
        self._in_flight = {}
        self._begun, self._unavailable = set(), set()
        self._latest = {}
        """By caller and object, the number of the last call to begin."""

    def run(self, lives):
        with contextlib.ExitStack() as self._children:
            for name, wait in CLIENTS.items():
                self._start(self._clients, name, wait)
            for life in lives:
                if life % KILLS_PER_OUTAGE == 1:
                    self._outage()
                self.kill_one(life)
            self._stop_clients()
            self._kill(*self._hosts)
        self.problems += [f"{id} was unavailable, but ran" for id in sorted(self._unavailable & self._begun)]
        self.totals["takeovers"] = len(self._takeovers)
        self.totals["ms for the longest call"] = round(1000 * self._longest_call)
        for name, figure in {"median": statistics.median, "longest": max}.items():
            self.totals[f"ms for the {name} takeover"] = round(1000 * figure(self._takeovers or [0]))

    def kill_one(self, life):
        self._fill_up()
        if self.problems:
            return
        self._kill(self._holder)
        self.totals["kills"] += 1
        self._start(self._hosts, next(self._names), None)  # It races the standbys for the lock.
        self._expect(lambda: self._holder in self._hosts, f"nobody took over after kill {life}")

    def _outage(self):
        self._fill_up()
        before = len(self._unavailable)
        self._kill(*self._hosts)
        self.totals["outages"] += 1
        self._expect(lambda: len(self._unavailable) > before, "no call gave up during an outage")

    def _fill_up(self):
        while len(self._hosts) < HOSTS:
            self._start(self._hosts, next(self._names), None)
        everyone = self._hosts.keys() | self._clients.keys()
        self._expect(lambda: everyone <= self._joined and self._holder in self._hosts, "the hosts did not come up")
        enough = self.totals["calls acknowledged"] + self._random.randint(1, MOST_CALLS_BETWEEN_KILLS)
        self._expect(lambda: self.totals["calls acknowledged"] >= enough, "the holder stopped answering")

    def _start(self, group, name, wait):
        stack = self._children.enter_context(contextlib.ExitStack())
        run = functools.partial(take_part, self._data, self._log.name, name, wait)
        group[stack.enter_context(self._process(name, run, ends_by_itself=wait is not None))] = stack

    def _kill(self, *pids):
        self._tell("killing", pids, time.monotonic())
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        for pid in pids:
            self._hosts.pop(pid).close()
        self._tell("killed")
        self._read_log()

    def _stop_clients(self):
        """Each waits for its calls first. Those of the hosts that live have to end as well."""
        owed = {id for id, call in self._in_flight.items() if call.caller not in self._dead}
        for pid in self._clients:
            os.kill(pid, signal.SIGTERM)
        self._expect(lambda: all(map(has_ended, self._clients)), "a client's call was never answered")
        self._expect(lambda: owed.isdisjoint(self._in_flight), "a host's call was never answered")

    def _expect(self, condition, problem):
        if not self._wait_until(lambda: condition() or self.problems, STUCK_SECONDS, at_most=STUCK_SECONDS):
            self.problems.append(problem)

    def _note(self, entry):
        match entry:
            case ["joined", pid]:
                self._joined.add(pid)
                self._dead.discard(pid)  # The system may give a pid again.
            case ["killing", pids, at]:
                self._killing = True
                self._killed_at = at if len(pids) == 1 else None
                self._dead.update(pids)
                for call in self._in_flight.values():
                    call.met_a_kill = True
            case ["killed"]:
                self._killing = False
                for id in [id for id, call in self._in_flight.items() if call.caller in self._dead]:
                    del self._in_flight[id]
                    self.totals["calls whose caller was killed"] += 1
            case ["sent", id, caller, at]:
                self._in_flight[id] = Call(caller, at, self._killing)
                self.totals["calls"] += 1
            case ["began", id, object]:
                self._began(id, object)
            case ["answered", id, method, holder, at]:
                self._answered(self._in_flight.pop(id), holder, at)
                super()._note(["acknowledged", method, id, None])
            case ["failed", id, error, text]:
                self._failed(id, self._in_flight.pop(id), error, text)
            case _:
                super()._note(entry)

    def _began(self, id, object):
        caller, number = id.split(".")
        if id in self._begun:
            self.problems.append(f"{id} ran twice")
        elif int(number) < (latest := self._latest.get((caller, object), 0)):
            self.problems.append(f"out of order: {id} began on {object} after {caller}.{latest}")
        self._begun.add(id)
        self._latest[caller, object] = int(number)

    def _answered(self, call, holder, at):
        self._longest_call = max(self._longest_call, at - call.sent_at)
        if holder in self._dead:
            return
        if self._holder in self._hosts and holder != self._holder:
            self.problems.append(f"two holders at once: {self._holder} and {holder}")
        self._holder = holder
        if self._killed_at is not None:
            self._takeovers.append(seconds := at - self._killed_at)
            self._killed_at = None
            if seconds > self._slowest:
                self.problems.append(f"a takeover took {seconds:.2f} s")

    def _failed(self, id, call, error, text):
        self.totals[f"calls failed: {error}"] += 1
        if error == "HostUnavailableError":
            self._unavailable.add(id)
        if not (id.startswith(IMPATIENT) if error == "HostUnavailableError" else call.met_a_kill):
            self.problems.append(f"{id} failed for no good reason, with {error}: {text}")


def main():
    parser = common_options(__doc__, kills=200)
    parser.add_argument("--slowest", type=float, default=1, help="fail if a takeover takes more seconds than this")
    options = parser.parse_args()
    run_and_report(options, functools.partial(Takeovers, seed=options.seed, slowest=options.slowest))


if __name__ == "__main__":
    main()
