"""SIGKILLs real hosts under load, at random moments, and checks that nothing promised was lost.

    python -m tests.chaos.soak --kills 1000 --seed 1

Between kills it also sends other signals, swaps the directory, removes the index and holds a file open for reading.
The files go where TMPDIR says. The seed decides the load and the waits, but timing is real, so no two runs are alike.
"""

import argparse
import contextlib
import functools
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from random import Random

from tests.chaos.soak_load import serve

STUCK_SECONDS = 30
CHILD_SECONDS = 600
"""A child ends itself after this long, even if its parent is gone."""


class Soak:
    """The parent has no threads and opens no host, so it can fork, and a child is up within milliseconds."""

    child_seconds = CHILD_SECONDS

    def __init__(self, directory, log, seed, only):
        self.problems = []
        self.totals = Counter()
        self._data = directory / "data"
        self._log = log
        self._random = Random(seed)
        self._unread = b""
        self._acknowledged, self._done = set(), set()
        self._furthest = {}
        self._versions = set()
        self._only = only
        self._swapped = False

    def run(self, lives):
        for life in lives:
            self.stop_one(life)
            self.kill_one(life)

    def kill_one(self, life):
        random, started = self._random, self.totals["started"]
        if self._wants("index", 0.03):
            for path in self._data.glob("index.sqlite*"):
                path.unlink()
        with self._child(life) as pid, contextlib.ExitStack() as reader:
            if random.random() < 0.25:  # As it starts, or recovers from the last kill.
                time.sleep(random.uniform(0, 0.03))
            else:
                self._let_run(life)
                if self._wants("pause", 0.1):
                    with paused(pid):
                        time.sleep(random.uniform(0, 0.05))
                    self._let_run(life)
                if self._wants("reader", 0.1):
                    self._hold_a_file(reader)
                    self._let_run(life)
        self._read_log()
        self.totals["kills"] += 1
        self.totals["kills before the host had opened"] += self.totals["started"] == started

    def stop_one(self, life):
        """Now and then, a host ends in some other way."""
        ways = [
            way for way, chance in {"SIGINT": 0.2, "SIGTERM": 0.05, "swap": 0.02}.items() if self._wants(way, chance)
        ]
        for number, way in enumerate(ways, 1):
            interrupted = self.totals["hosts stopped by Ctrl-C"]
            with self._child(life + number / 10, ends_by_itself=True) as pid:
                self._let_run(life)
                self._swap_directory(pid) if way == "swap" else os.kill(pid, getattr(signal, way))
                if not self._wait_until(lambda: has_ended(pid), STUCK_SECONDS, at_most=STUCK_SECONDS):
                    self.problems.append(f"host {life} went on after {way}")
            self._read_log()
            self._swapped = False
            if way == "SIGINT" and self.totals["hosts stopped by Ctrl-C"] == interrupted:
                self.problems.append(f"host {life} did not raise KeyboardInterrupt")

    def _wants(self, disturbance, chance):
        wanted = self._random.random() < chance and (not self._only or disturbance in self._only)
        self.totals[f"disturbances: {disturbance}"] += wanted
        return wanted

    def _let_run(self, life):
        enough = self.totals["calls acknowledged"] + self._random.randint(1, 60)
        if not self._wait_until(lambda: self.totals["calls acknowledged"] >= enough or self.problems, STUCK_SECONDS):
            self.problems.append(f"host {life} stopped answering")
        time.sleep(self._random.uniform(0, 0.02))

    def _hold_a_file(self, stack):
        for wal in list(self._data.glob("objects/*/*-wal"))[:1]:
            with contextlib.suppress(sqlite3.OperationalError):  # Its object may be closing.
                uri = f"{wal.as_uri().removesuffix('-wal')}?mode=ro"
                connection = stack.enter_context(contextlib.closing(sqlite3.connect(uri, uri=True)))
                connection.executescript("BEGIN; SELECT * FROM sqlite_master")

    def _swap_directory(self, pid):
        """From then on the host must refuse, which ends its clients and so the process."""
        with paused(pid):
            self._read_log()
            self._swapped = True
            script = "rm -rf old && cp -a data new && mv data old && mv new data"
            subprocess.run(script, shell=True, cwd=self._data.parent, check=True)

    def finish(self, patience):
        """A last host, which nobody calls, has to do all that is owed."""
        # Even reading would recover the files, which is the host's job.
        copy = shutil.copytree(self._data, self._data.with_name("as-killed"))
        owed = {id for id, (_, done) in self._read_files(copy).items() if not done}
        self.totals["wakes left to the last host"], started = len(owed), self.totals["started"]
        self._done.clear()
        with self._child(None, ends_by_itself=True) as pid:
            self._wait_until(lambda: self.totals["started"] > started, STUCK_SECONDS)
            self._wait_until(lambda: owed <= self._done, patience)
            os.kill(pid, signal.SIGTERM)
            if not self._wait_until(lambda: has_ended(pid), STUCK_SECONDS):
                self.problems.append("the last host did not shut down")
        self._check_work(self._read_files(self._data))
        self.totals["objects"] = len(list(self._data.glob("objects/*/*.sqlite")))

    def _check_work(self, work):
        self.problems += [f"acknowledged write lost: {id}" for id in sorted(self._acknowledged - work.keys())]
        for id, (kind, done) in work.items():
            self.totals[f"{kind}s committed"] += 1
            if done != 1:
                self.problems.append(f"{'done twice' if done else 'wake lost'}: {kind} {id}")

    def _child(self, life, *, ends_by_itself=False):
        run = functools.partial(serve, self._data, self._log.name, life, only=self._only)
        return self._process(f"host {life}", run, ends_by_itself=ends_by_itself)

    @contextlib.contextmanager
    def _process(self, name, run, *, ends_by_itself=False):
        """Calls `run(random)` in a child, which is killed at the end of the block."""
        random = Random(self._random.random())
        if not (pid := os.fork()):
            try:
                signal.alarm(self.child_seconds)
                run(random)
            finally:
                os._exit(0)
        try:
            yield pid
        finally:
            os.kill(pid, signal.SIGKILL)  # It has not been waited for, so the id is still our child's.
            _, status = os.waitpid(pid, 0)
        if not ends_by_itself and os.waitstatus_to_exitcode(status) != -signal.SIGKILL:
            self.problems.append(f"{name} ended by itself, with status {status}")

    def _wait_until(self, condition, patience, at_most=CHILD_SECONDS):
        """Give up once the log has been silent for `patience` seconds."""
        limit = time.monotonic() + at_most
        heard = time.monotonic()
        while not condition():
            if self._read_log():
                heard = time.monotonic()
            if time.monotonic() > min(heard + patience, limit):
                return False
            time.sleep(0.001)
        return True

    def _read_log(self):
        *lines, self._unread = (self._unread + self._log.read()).split(b"\n")
        for line in lines:
            self._note(json.loads(line))
        return bool(lines)

    def _note(self, entry):
        match entry:
            case ["acknowledged", method, id, version]:
                if version in self._versions:
                    self.problems.append(f"acknowledged write lost: {version} was given twice")
                self._versions.add(version) if version else self._acknowledged.add(id)
                self.totals.update(["calls acknowledged", f"calls acknowledged: {method}"])
            case ["problem", problem] if self._swapped and "StorageFaultError" in problem:
                self.totals["refusals after a swap"] += 1
            case ["done", id]:
                self._done.add(id)
            case ["step", id, place]:
                # A step begins only once the result of the one before it is durable.
                furthest = self._furthest.get(id, -1)
                if place < furthest:
                    self.problems.append(f"completed step repeated: {place} of run {id}")
                self._furthest[id] = max(place, furthest)
                self.totals["steps begun again after a cut" if place == furthest else "steps begun"] += 1
            case ["problem", problem]:
                self.problems.append(problem)
            case [other]:
                self.totals[other] += 1

    def _read_files(self, data):
        work = {}
        for path in data.rglob("*.sqlite"):
            with contextlib.closing(sqlite3.connect(path)) as connection:
                if (findings := connection.execute("PRAGMA integrity_check").fetchall()) != [("ok",)]:
                    self.problems.append(f"{path} fails integrity_check: {findings}")
                if connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'work'").fetchall():
                    rows = connection.execute("SELECT id, kind, done FROM work").fetchall()
                    total = connection.execute("SELECT value FROM _ah_kv WHERE key = 'total'").fetchall()
                    if total != [(str(len(rows)),)]:
                        self.problems.append(f"half a turn: {path} has {len(rows)} rows and a total of {total}")
                    if (notes := connection.execute("SELECT count(*) FROM notes").fetchone()[0]) != len(rows):
                        self.problems.append(f"rows lost in a migration: {path} has {notes} of {len(rows)}")
                    work.update((id, (kind, done)) for id, kind, done in rows)
                elif path.parent.name == "Queue":
                    work.update((key[5:], ("item", 1)) for (key,) in connection.execute("SELECT key FROM _ah_kv"))
        return work


@contextlib.contextmanager
def paused(pid):
    os.kill(pid, signal.SIGSTOP)
    os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def has_ended(pid):
    return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def common_options(description, kills):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=kills)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=1800, help="fail if the kills take longer than this")
    parser.add_argument("--patience", type=float, default=10, help="how long the last host may be silent")
    parser.add_argument("--without", help="one of tests/promises/mechanisms.py to remove, to see the checks fail")
    return parser


def run_and_report(options, make_soak):
    def run(soak):
        soak.run(lives(soak))
        soak.finish(options.patience)

    def lives(soak):
        began = time.monotonic()
        for life in range(options.kills):
            yield life
            if time.monotonic() > began + options.seconds:
                soak.problems.append("out of time")
            if soak.problems:
                return

    if options.without:
        import pytest

        from tests.promises import mechanisms

        getattr(mechanisms, options.without)(pytest.MonkeyPatch())
    report(make_soak, run)


def report(make_soak, run):
    """`make_soak` takes a directory and its log, and `run` takes what that gives."""
    began, directory = time.monotonic(), Path(tempfile.mkdtemp(prefix="actorhost-soak-"))
    (directory / "data").mkdir()
    (directory / "log").touch()
    with (directory / "log").open("rb", buffering=0) as log:
        run(soak := make_soak(directory, log))

    for name, total in sorted(soak.totals.items()):
        print(f"{total:>9,}  {name}")
    print(f"{len(soak.problems):>9,}  problems, in {time.monotonic() - began:.0f} s", *soak.problems[:20], sep="\n")
    if soak.problems:
        sys.exit(f"The files and the log are in {directory}")
    shutil.rmtree(directory)


def main():
    parser = common_options(__doc__, kills=1000)
    parser.add_argument("--only", nargs="+", help="the methods and disturbances to keep to, as the totals name them")
    options = parser.parse_args()
    run_and_report(options, functools.partial(Soak, seed=options.seed, only=options.only))


if __name__ == "__main__":
    main()
