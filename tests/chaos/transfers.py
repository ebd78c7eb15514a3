"""SIGKILLs real hosts while they move money between the accounts of objects/bank.py, and then audits the bank.

    python -m tests.chaos.transfers
    python -m tests.chaos.transfers --postgres

Money is conserved, each balance is what the account's completed transfers imply, each transfer has settled as its
client was told, no message or receipt is left, and the catalog is equal to the objects.
Some transfers are refused, and some are cancelled on their way.
A transfer is sent again only if it was not acknowledged. With --postgres there are three nodes and a real PostgreSQL.
"""

import argparse
import contextlib
import functools
import json
import os
import shutil
import signal
import sqlite3
import time
from collections import Counter

import attrs
import pytest

from actorhost.core.ids import named_id
from actorhost.host.messaging import inbox
from actorhost.ops.check import problems
from actorhost.ops.opening import open_site
from objects.bank import Account
from tests.chaos.soak import STUCK_SECONDS, has_ended, report
from tests.chaos.transfers_load import REFUSALS, plan, serve
from tests.cluster import postgres
from tests.cluster.soak_checks import Checks

SETTLED = ("completed", "failed", "cancelled")
BURST = 5


@attrs.define
class Books:
    """What the accounts' files hold."""

    balances: dict = attrs.Factory(dict)
    """By the hexadecimal id of the account."""
    runs: dict = attrs.Factory(dict)
    """By its id, the state and the outcome of each."""
    rows: Counter = attrs.Factory(Counter)
    """How many messages and receipts there are, by table."""

    def read(self, path):
        with contextlib.closing(sqlite3.connect(path)) as connection:
            tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
            for table in tables & {"_ah_outbox", "_ah_receipts"}:
                self.rows[table] += connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
            if "_ah_runs" in tables:
                runs = connection.execute("SELECT run_id, state, outcome FROM _ah_runs")
                self.runs.update((id, (state, outcome)) for id, state, outcome in runs)
            if "_ah_kv" in tables:
                for (balance,) in connection.execute("SELECT value FROM _ah_kv WHERE key = 'balance'"):
                    self.balances[path.stem] = json.loads(balance)

    @property
    def at_rest(self):
        return not self.rows.total() and all(state in SETTLED for state, _ in self.runs.values())


class Transfers(Checks):
    child_seconds = 7200
    classes = (Account,)

    def __init__(self, directory, log, seed, jobs):
        super().__init__(directory, log, seed)
        self._jobs, self._seen = jobs, {}
        self._unsent = {job.id: (number, job) for number, job in enumerate(jobs)}
        self._url, self._hosts = None, {}
        """For each host, its pid and the stack whose closing kills it."""

    def run(self, kills, on_postgres, patience):
        with contextlib.ExitStack() as self._stack:
            if on_postgres:
                self._url = self._stack.enter_context(postgres.running()).url()
            self._places = range(3 if on_postgres else 1)
            for place in self._places:
                self._start(place)
            for left in self._moments(kills):
                self._load_until(left)
                if not self.problems:
                    time.sleep(self._random.uniform(0, 0.02))
                    self._kill(self._random.choice(self._places))
            self._load_until(0)
            if not self.problems:
                self._audit(self._finish(patience))

    def _moments(self, kills):
        """How many jobs are unsent at each kill. Kills come in bursts, so that some meet a host that is recovering."""
        moments = []
        for number in range(kills):
            if number % BURST == 0:
                moments.append(self._random.randrange(len(self._jobs)))
            else:
                moments.append(max(0, moments[-1] - self._random.randrange(60)))
        return sorted(moments, reverse=True)

    def _start(self, place):
        """A host's clients have a share of the jobs, whichever node has the accounts."""
        self._read_log()
        jobs = [job for number, job in self._unsent.values() if number % len(self._places) == place]
        shutil.rmtree(cache := self._data.with_name(f"cache-{place}"), ignore_errors=True)
        options = {"listen": "127.0.0.1:0", "cache": cache} if self._url else {}
        run = functools.partial(serve, self._url or self._data, options, self._log.name, jobs)
        stack = self._stack.enter_context(contextlib.ExitStack())
        self._hosts[place] = stack.enter_context(self._process(f"host {place}", run, ends_by_itself=True)), stack

    def _kill(self, place):
        self._hosts[place][1].close()
        self.totals["kills"] += 1
        self._start(place)

    def _load_until(self, left):
        def is_there():
            time.sleep(0.01)  # The hosts need the processor more.
            return len(self._unsent) <= left or self.problems

        if not self._wait_until(is_there, 4 * STUCK_SECONDS, at_most=self.child_seconds):
            self.problems.append("the hosts stopped answering")

    def _note(self, entry):
        match entry:
            case ["accepted", id]:
                del self._unsent[id]
            case ["seen", id, state]:
                if self._seen.setdefault(id, state) != state:
                    self.problems.append(f"{id} was {self._seen[id]}, and then {state}")
            case _:
                super()._note(entry)

    def _finish(self, patience):
        """Hosts that nobody calls have to settle what is in flight, and to clear up after it."""
        for _, process in self._hosts.values():
            process.close()
            self.totals["kills"] += 1
        self._read_log()
        self.totals["runs whose end no client saw"] = len(self._jobs) - len(self._seen)
        enough, deadline = self.totals["started"] + len(self._places), time.monotonic() + patience
        for place in self._places:
            self._start(place)
        self._expect(lambda: self.totals["started"] >= enough, "the last hosts did not start")
        while time.monotonic() < deadline and not self._look_while_running().at_rest:
            time.sleep(0.2)
        pids = [pid for pid, _ in self._hosts.values()]
        for pid in pids:
            os.kill(pid, signal.SIGTERM)
        self._expect(lambda: all(map(has_ended, pids)), "the last hosts did not shut down")
        self._read_log()
        with open_site(str(self._url or self._data)) as site:
            self.problems += problems(site.objects)
            self.totals["objects that the catalog has yet to read again"] = len(site.objects.uncataloged())
        return self._stored_work(self._url) if self._url else self._read_files(self._data)

    def _look_while_running(self):
        if self._url:
            return self._stored_work(self._url)
        # A copy, since even reading would recover the files, which is the host's job. It may be torn.
        shutil.rmtree(copy := self._data.with_name("copy"), ignore_errors=True)
        try:
            return self._read_files(shutil.copytree(self._data, copy))
        except (shutil.Error, sqlite3.DatabaseError):
            return Books(rows=Counter(unreadable=1))

    def _read_files(self, data):
        books = Books()
        for path in data.glob("**/Account/*.sqlite"):
            books.read(path)
        return books

    def _audit(self, books):
        paid_in, held = sum(job.cents for job in self._jobs if not job.payer), sum(books.balances.values())
        self.totals.update({"cents paid in": paid_in, "cents held": held, "accounts": len(books.balances)})
        if held != paid_in:
            self.problems.append(f"money is not conserved: {paid_in:,} cents were paid in, and {held:,} are held")
        for table in ("_ah_outbox", "_ah_receipts"):
            self.totals[f"rows left in {table}"] = books.rows[table]
            if books.rows[table]:
                self.problems.append(f"{books.rows[table]:,} rows are left in {table}")
        implied = Counter()
        for job in self._jobs:
            state, outcome = books.runs.get(job.id, ("lost", None))
            self._check_ending(job, state, outcome)
            implied[job.payee] += job.cents * (state == "completed")
            if job.payer:
                implied[job.payer] -= job.cents * (state == "completed")
                self.totals.update(["transfers", f"transfers {state}"])
        for name, cents in implied.items():
            if (balance := books.balances.get(named_id("Account", name).hex)) != cents:
                self.problems.append(f"account {name} has {balance} cents, and its transfers imply {cents}")

    def _check_ending(self, job, state, outcome):
        is_refusal = state == "failed" and any(words in json.loads(outcome)["message"] for words in REFUSALS)
        if not (state == "completed" or is_refusal or (state == "cancelled" and job.cancel_after is not None)):
            self.problems.append(f"{job.id} was acknowledged, and is {state}: {outcome}")
        elif self._seen.get(job.id, state) != state:
            self.problems.append(f"{job.id} is {state}, and its client was told {self._seen[job.id]}")


def receipts(patch):
    """A receiver stores none, so a message that is delivered again runs again."""
    patch.setattr(inbox, "_INSERT", "SELECT ?, ?, ?")


def acknowledgements(patch):
    """A sender never says that it has an outcome, so receipts stay for ever."""
    patch.setattr("actorhost.host.messaging.lanes.acknowledge", lambda *_: None)


def main():
    mechanisms = {"receipts": receipts, "acknowledgements": acknowledgements}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--transfers", type=int, default=100_000)
    parser.add_argument("--accounts", type=int, default=1_000)
    parser.add_argument("--kills", type=int, help="100, or 30 with --postgres. At the end each host is killed too")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--without", choices=mechanisms, help="remove this, to see the checks fail")
    parser.add_argument("--patience", type=float, default=120, help="how long the last hosts may take")
    options = parser.parse_args()
    if options.without:
        mechanisms[options.without](pytest.MonkeyPatch())
    kills = (30 if options.postgres else 100) if options.kills is None else options.kills
    jobs = plan(options.accounts, options.transfers, options.seed)
    make_soak = functools.partial(Transfers, seed=options.seed, jobs=jobs)
    report(make_soak, lambda soak: soak.run(kills, options.postgres, options.patience))


if __name__ == "__main__":
    main()
