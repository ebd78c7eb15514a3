"""Times a cluster's node, and any peers asked for, in the same run: `python -m tests.benchmarks.cluster`.

It starts a PostgreSQL that syncs each commit, which DBOS uses too. Our calls come from another process, as Restate's
do; DBOS runs in its caller's. Peers are installed in a temporary folder. Only the ratios within one run mean much.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import trio

from actorhost import connect
from objects.counter import Counter
from tests.benchmarks.cluster_node import nodes
from tests.benchmarks.run_actorhost import Composer, Runner, rate
from tests.benchmarks.table import print_table
from tests.benchmarks.workloads import COMPOSING_LOADS, warm_rates
from tests.cluster import postgres

TOOLS = Path(tempfile.gettempdir()) / "actorhost-cluster-peers"
RESTATE_SERVER = "@restatedev/restate-server@1.8.1"
PACKAGES = {"restate": ["restate-sdk==1.5.5", "granian==3.0.0", "aiohttp==3.14.5"], "dbos": ["dbos==3.9.0"]}
SHARING_SECONDS = 3
"""How long several nodes are given to share out the shards."""
GOALS = {
    "restate": {
        "read_1x1": 10,
        "read_64x64": 10,
        "write_1x1": 4,
        "write_64x1": 30,
        "write_64x64": 7,
        "steps_1x1": 1.5,
        "steps_64x1": 1.5,
        "steps_64x64": 1.5,
        **dict.fromkeys(COMPOSING_LOADS, 2),
    },
    "dbos": {"steps_1x1": 2, "steps_64x1": 10, "steps_64x64": 5, **dict.fromkeys(COMPOSING_LOADS, 2)},
}


@functools.cache
def python_of(peer):
    if not (python := TOOLS / peer / "bin" / "python").exists():
        venv.create(TOOLS / peer, with_pip=True, symlinks=True)
    install = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *PACKAGES[peer]]
    subprocess.run(install, check=True)
    return python


@functools.cache
def restate_server():
    # The only script is a dependency's, which reports the installation.
    install = ["npm", "install", "--ignore-scripts", "--no-audit", "--prefix", TOOLS, RESTATE_SERVER]
    subprocess.run(install, check=True, stdout=subprocess.DEVNULL)
    return next(TOOLS.glob("node_modules/@restatedev/restate-server-*/bin/restate-server"))


def time_peer(peer, driver, argument, labels):
    command = [python_of(peer), "-m", f"tests.benchmarks.{driver}", argument, *labels]
    return json.loads(subprocess.check_output(command))


def time_actorhost(location, labels, count):
    async def measure():
        async with connect(location) as client:
            await trio.sleep(SHARING_SECONDS * (count > 1))
            return await warm_rates(functools.partial(rate, client), labels)

    with nodes(location, [Counter, Runner, Composer], count, rebalance_at_once=True):
        return trio.run(measure)


def time_round(options, server, folder):
    """Yields each system's name and rates. On a directory, DBOS uses SQLite."""
    labels = [label for label in GOALS["restate"] if label.startswith(tuple(options.only or [""]))]
    location = f"{folder}/data" if options.directory else server.new_url()
    yield "actorhost", time_actorhost(location, labels, options.nodes)
    if options.restate:
        yield "restate", time_peer("restate", "run_restate", restate_server(), labels)
    if options.dbos:
        url = f"sqlite:///{folder}/dbos.sqlite" if options.directory else server.url()
        yield "dbos", time_peer("dbos", "run_dbos_postgres", url, [each for each in labels if each in GOALS["dbos"]])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--restate", action="store_true", help="time Restate too; needs npm, and Linux's unshare")
    parser.add_argument("--dbos", action="store_true", help="time DBOS too")
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--nodes", type=int, default=1, help="each uses one core, whereas Restate uses all")
    size.add_argument("--directory", action="store_true", help="time a host on a directory, and DBOS on SQLite")
    parser.add_argument("--only", nargs="+", metavar="START", help="the workloads whose names start like this")
    parser.add_argument("--rounds", type=int, default=3, help="report the median of this many rounds")
    options = parser.parse_args()
    if min(options.rounds, options.nodes) < 1:
        parser.error("--rounds and --nodes must be at least 1")
    if postgres.programs() is None:
        parser.error("PostgreSQL's initdb is not installed")
    for peer in (peer for peer in GOALS if getattr(options, peer)):  # Now, so that the turns are close together.
        python_of(peer)

    rounds = []
    with postgres.running(fsync="on", synchronous_commit="on") as server:
        print("PostgreSQL", server.sql("SHOW server_version")[0][0])
        for number in range(1, options.rounds + 1):
            rounds.append({})
            with tempfile.TemporaryDirectory() as folder:
                for system, rates in time_round(options, server, folder):
                    rounds[-1][system] = rates
                    print(f"round {number}, {system}: load average {os.getloadavg()[0]:.1f}", file=sys.stderr)
    print_table(rounds, GOALS)


if __name__ == "__main__":
    main()
