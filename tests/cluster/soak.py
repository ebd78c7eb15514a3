"""Runs three real nodes under load on a real PostgreSQL, breaks things, and checks that nothing promised was lost.

    python -m tests.cluster.soak --faults 300 --seed 1

Beside the checks of tests.chaos.soak: no read is stale; no call begins twice, or at all if it has raised
HostUnavailableError; only calls that meet a fault fail; and after each fault the cluster recovers by itself. A failover
lasts from a SIGKILL until an object of that node has acknowledged a write. It is timed where no other fault overlaps.
"""

import argparse
import contextlib
import functools
import math
import os
import shutil
import signal
import time

import pytest
import trio

from actorhost import open_host
from actorhost.core.ids import named_id
from actorhost.store.log.database import SLOTS, shard_of
from tests.chaos.soak import STUCK_SECONDS, has_ended, paused, report
from tests.cluster import postgres, soak_mechanisms
from tests.cluster.proxy import REFUSING, SWALLOWING, Proxy
from tests.cluster.soak_checks import Checks
from tests.cluster.soak_load import (
    BUMP_QUIET,
    BUSY,
    CLASSES,
    QUIET,
    REGISTERS,
    SHOW_STACKS,
    STALL,
    be_a_client,
    be_a_node,
)

NODES = range(3)
CLIENTS = 2
FAULTS = {
    "kill": 30,
    "short_pause": 10,
    "long_pause": 10,
    "links_refused": 7,
    "links_swallowed": 7,
    "database_refused": 8,
    "database_swallowed": 8,
    "database_crash": 8,
    "database_restart": 4,
    "leaving": 5,
    "blocking_step": 0.7,
}
"""How often each comes. There is also one `promotion`, two thirds of the way through."""
OVERLAP = 0.15
"""The chance that a second fault comes while one lasts."""
LONE = ("blocking_step", "promotion")


class ClusterSoak(Checks):
    """Each fault is a context manager, which takes a node and gives the seconds for which it should last."""

    child_seconds = 7200

    def __init__(self, directory, log, seed, only, without):
        super().__init__(directory, log, seed)
        self._only, self._without = only, without
        self._nodes, self._clients = {}, []
        """For each node, its pid and the stack whose closing kills it."""
        self._alone = True

    def run(self, count, patience):
        with contextlib.ExitStack() as self._stack:
            plan = self._plan(count)
            self._set_up(with_standby=["promotion"] in plan)
            for faults in plan:
                if not self.problems:
                    self._inflict(faults)
            if not self.problems:
                self._finish(patience)
            else:
                self._show_silent_nodes()

    def _plan(self, count):
        if self._only:
            return [[self._only[number % len(self._only)]] for number in range(count)]
        plan = []
        for fault in self._random.choices(list(FAULTS), list(FAULTS.values()), k=count - 1):
            can_overlap = plan and len(plan[-1]) == 1 and not {fault, *plan[-1]} & set(LONE)
            plan[-1].append(fault) if can_overlap and self._random.random() < OVERLAP else plan.append([fault])
        plan.insert(len(plan) * 2 // 3, ["promotion"])
        return plan

    # The processes

    def _set_up(self, with_standby):
        self._servers = [primary := self._stack.enter_context(postgres.running(wal_keep_size="1GB"))]
        if with_standby:
            self._servers.append(self._stack.enter_context(postgres.synchronous_standby_of(primary)))
        self._server, self._ports = primary, [postgres.free_port() for _ in NODES]
        self._to_database = [[Proxy(server.port) for server in self._servers] for _ in NODES]
        self._links = {(near, far): Proxy(self._ports[far]) for near in NODES for far in NODES if near != far}
        self._stack.enter_context(self._process("the proxies", lambda _: trio.run(self._run_proxies)))
        if self._without:
            with self._process("the first node", lambda _: trio.run(self._make_tables), ends_by_itself=True) as pid:
                self._expect(lambda: has_ended(pid), "the tables were not made")
            getattr(soak_mechanisms, self._without)(primary, pytest.MonkeyPatch())
        for node in NODES:
            self._start(node)
        self._expect(lambda: len(self._joined) == len(NODES), "the nodes did not come up")
        for _ in range(CLIENTS):
            run = functools.partial(be_a_client, self._url(self._servers), self._log.name)
            self._clients.append(self._stack.enter_context(self._process("a client", run, ends_by_itself=True)))
        self._recover("the start")

    async def _run_proxies(self):
        async with trio.open_nursery() as nursery:
            for proxy in (*self._links.values(), *(each for proxies in self._to_database for each in proxies)):
                nursery.start_soon(proxy.run)

    async def _make_tables(self):
        async with open_host(self._url(self._servers), CLASSES):
            pass

    def _url(self, places):
        return postgres.url_at(*(place.port for place in places))

    def _start(self, node):
        detours = {self._ports[far]: proxy.port for (near, far), proxy in self._links.items() if near == node}
        url, stack = self._url(self._to_database[node]), self._stack.enter_context(contextlib.ExitStack())
        run = functools.partial(be_a_node, url, self._log.name, self._ports[node], detours, self._cache(node))
        self._nodes[node] = stack.enter_context(self._process(f"node {node}", run, ends_by_itself=True)), stack

    def _cache(self, node):
        return self._data.with_name(f"cache-{node}")

    def _members(self):
        """By pid, the id of each member, and the registers that it has."""
        rows = self._server.sql("""
            SELECT (details ->> 'pid')::int, node, array(
                SELECT slot FROM actorhost.shards WHERE owner = node AND namespace = 'Register'
            ) FROM actorhost.members ORDER BY joined
        """)
        slots = {name: shard_of(named_id("Register", name), SLOTS)[1] for name in REGISTERS}
        return {pid: (id, {name for name in REGISTERS if slots[name] in own}) for pid, id, own in rows}

    def _let_pass(self, seconds):
        self._wait_until(lambda: False, seconds, at_most=seconds)

    # The faults

    def _inflict(self, faults):
        members, self._alone = self._members(), len(faults) == 1
        # The first is a node that has something to lose.
        nodes = self._random.sample(NODES, len(NODES))
        has = {node: members.get(self._nodes[node][0], (0, set()))[1] for node in NODES}
        nodes.sort(key=lambda node: (has[node].isdisjoint(BUSY), has[node].isdisjoint(QUIET)))
        with contextlib.ExitStack() as lasting:
            for fault, node in zip(faults, nodes, strict=False):
                self._tell("fault", fault, self._nodes[node][0], time.monotonic())
                self.totals.update(["faults", f"faults: {fault}"])
                seconds = lasting.enter_context(getattr(self, f"_{fault}")(node))
                self._let_pass(seconds * (0.85 if node == nodes[len(faults) - 1] else self._random.random()))
            os.kill(self._clients[0], BUMP_QUIET)
            self._let_pass(seconds * 0.15)
        self._recover(" with ".join(faults))
        self._let_pass(self._random.uniform(0, 0.2))

    def _recover(self, cause):
        def is_whole():
            time.sleep(0.05)
            pids = {pid for pid, _ in self._nodes.values()}
            return pids <= self._joined and pids == self._members().keys()

        self._tell("healed")
        self._read_log()
        self._expect(lambda: not self._unwritten or self.problems, f"after {cause}, some objects take no writes")
        self._expect(lambda: self.problems or is_whole(), f"after {cause}, the members are not the nodes that run")
        self._tell("recovered")

    @contextlib.contextmanager
    def _kill(self, node):
        pid, process = self._nodes[node]
        killed_at = time.monotonic()
        process.close()
        shutil.rmtree(self._cache(node), ignore_errors=True)
        self._tell("healed")  # From here on, only its successor can acknowledge a write.
        orphans = sorted(self._members().get(pid, (0, set()))[1].intersection(BUSY)) if self._alone else []
        self._tell("killed", pid, killed_at, orphans)
        if at_once := self._random.random() < 0.5:
            self._start(node)
        yield 2.5
        if not at_once:
            self._start(node)
        self._expect(lambda: not self._orphans or self.problems, "nobody took over")

    @contextlib.contextmanager
    def _leaving(self, node):
        pid, process = self._nodes[node]
        os.kill(pid, signal.SIGTERM)
        yield 0.2
        self._expect(lambda: has_ended(pid), f"node {node} went on after SIGTERM", 2 * STUCK_SECONDS)
        process.close()
        self._start(node)

    @contextlib.contextmanager
    def _short_pause(self, node):
        with paused(self._nodes[node][0]):
            yield self._random.uniform(0.05, 3.2)

    @contextlib.contextmanager
    def _long_pause(self, node):
        with paused(self._nodes[node][0]):
            yield self._random.uniform(4.4, 5)

    @contextlib.contextmanager
    def _cut(self, proxies, how, seconds):
        with contextlib.ExitStack() as stack:
            for proxy in proxies:
                stack.enter_context(proxy.cut(how))
            yield seconds

    def _cut_links(self, node, how):
        """Some or all of those to and from a node."""
        links = [proxy for ends, proxy in self._links.items() if node in ends]
        return self._cut(
            self._random.sample(links, self._random.choice([1, 2, 4, 4])), how, self._random.uniform(0.3, 2)
        )

    def _cut_database(self, node, how):
        seconds = (
            self._random.uniform(4.5, 5.5)
            if self._only or self._random.random() < 0.6
            else self._random.uniform(0.1, 3.3)
        )
        return self._cut(self._to_database[node], how, seconds)

    _links_refused = functools.partialmethod(_cut_links, how=REFUSING)
    _links_swallowed = functools.partialmethod(_cut_links, how=SWALLOWING)
    _database_refused = functools.partialmethod(_cut_database, how=REFUSING)
    _database_swallowed = functools.partialmethod(_cut_database, how=SWALLOWING)

    @contextlib.contextmanager
    def _stop_database(self, node, cleanly):
        self._server.stop(cleanly=cleanly)
        yield self._random.choice([0, 0, 0, 0.5, 1, 4])
        if self._server.process.poll() is not None:
            self._server.start()

    _database_crash = functools.partialmethod(_stop_database, cleanly=False)
    _database_restart = functools.partialmethod(_stop_database, cleanly=True)

    @contextlib.contextmanager
    def _promotion(self, node):
        self._server.stop()
        yield 0.3
        self._server = self._servers[1]
        self._server.sql("SELECT pg_promote()")

    @contextlib.contextmanager
    def _blocking_step(self, node):
        """No call may fail, and no member may change."""
        self._tell("recovered")
        total, members = "steps that blocked a node for 10 s", {id for id, _ in self._members().values()}
        before = self.totals[total]
        os.kill(self._clients[0], STALL)
        yield 0
        self._expect(lambda: self.totals[total] > before, "a blocking step did not end")
        if members != {id for id, _ in self._members().values()}:
            self.problems.append("a node was evicted for a blocking step")

    # The end

    def _finish(self, patience):
        """The nodes that have been through it all have to do what is owed, with no call or restart to prompt them."""
        self._stop(self._clients, "a client's call was never answered")
        url, deadline = self._url(self._servers), time.monotonic() + patience
        while not self.problems and time.monotonic() < deadline:
            if all(done for _, done in self._stored_work(url).values()):
                break
        self._tell("fault", "the end")  # The nodes call each other, and the last of those calls find no host.
        self._stop([pid for pid, _ in self._nodes.values()], "a node did not shut down")
        self._check_stored(self._stored_work(url))
        self.totals["failovers timed"] = len(self._failovers)
        for name, share in {"p50": 0.5, "p99": 0.99, "most": 1}.items() if self._failovers else ():
            seconds = sorted(self._failovers)[math.ceil(share * len(self._failovers)) - 1]
            self.totals[f"ms for a failover, at {name}"] = round(1000 * seconds)

    def _show_silent_nodes(self):
        """Say how each node that is no member has ended, or have it print where it is."""
        for pid in {pid for pid, _ in self._nodes.values()} - self._members().keys():
            if ended := os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                self.problems.append(f"node {pid} has ended, with status or signal {ended.si_status}")
            elif pid in self._joined:
                os.kill(pid, SHOW_STACKS)
                time.sleep(0.2)

    def _stop(self, pids, problem):
        for pid in pids:
            os.kill(pid, signal.SIGTERM)
        self._expect(lambda: all(map(has_ended, pids)), problem)
        self._read_log()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--faults", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=[*FAULTS, "promotion"], help="take these faults in turn")
    parser.add_argument("--without", choices=["fence", "lease"], help="remove this, to see the checks fail")
    parser.add_argument("--patience", type=float, default=60, help="how long the wakes that are owed may take")
    options = parser.parse_args()
    make_soak = functools.partial(ClusterSoak, seed=options.seed, only=options.only, without=options.without)
    report(make_soak, lambda soak: soak.run(options.faults, options.patience))


if __name__ == "__main__":
    main()
