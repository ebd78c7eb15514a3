"""Times actorhost, and any peers asked for, on the same workloads in the same run: `python -m tests.benchmarks`.

Rates move a good deal between runs, so only the ratios within one run mean much.
"""

import argparse
import json
import subprocess
import sys

from tests.benchmarks.table import print_table

# The least ratio that we aim for; for memory, the most.
GOALS = {
    "workerd": {
        "read_1x1": 2.5,
        "read_64x64": 2.5,
        "write_1x1": 1.2,
        "write_64x1": 10,
        "write_64x64": 2.5,
        "steps_1x1": 1.5,
        "steps_64x1": 6,
        "steps_64x64": 3,
        "http_read": 1.5,
        "http_write": 3,
        "connect_read_1": 1,
        "connect_read_64": 1,
        "connect_write_64": 3,
        "create": 2,
        "wake": 1.5,
        "kib_per_object": 0.6,
    },
    "dbos": {"steps_1x1": 10, "steps_64x1": 40},
}


def measure(system):
    return json.loads(subprocess.check_output([sys.executable, "-m", f"tests.benchmarks.run_{system}"]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workerd", action="store_true", help="time workerd too; needs npm")
    parser.add_argument("--dbos", action="store_true", help="time DBOS too; needs `pip install dbos`")
    parser.add_argument("--rounds", type=int, default=3, help="report the median of this many rounds")
    options = parser.parse_args()
    peers = [peer for peer in ("workerd", "dbos") if getattr(options, peer)]
    rounds = [{system: measure(system) for system in ["actorhost", *peers]} for _ in range(options.rounds)]
    print_table(rounds, GOALS)


if __name__ == "__main__":
    main()
