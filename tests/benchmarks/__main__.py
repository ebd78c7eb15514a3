"""Times actorhost, and any peers asked for, on the same workloads in the same run: `python -m tests.benchmarks`.

Rates move a good deal between runs, so only the ratios within one run mean much.
"""

import argparse
import json
import statistics
import subprocess
import sys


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

    print(f"{'per second':22}{'actorhost':>10}" + "".join(f"{peer:>10}{'ratio':>8}" for peer in peers))
    for label in rounds[0]["actorhost"]:
        ours = statistics.median(result["actorhost"][label] for result in rounds)
        line = f"{label:22}{ours:10,.0f}"
        for peer in peers:
            theirs = statistics.median(result[peer].get(label, 0) for result in rounds)
            line += f"{theirs:10,.0f}{ours / theirs:7.2f}x" if theirs else " " * 18
        print(line.rstrip())


if __name__ == "__main__":
    main()
