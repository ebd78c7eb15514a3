"""Counts the false alarms of `test_correct.py` on a busy machine: `python -m tests.testing.corpus.under_load`.

Each round runs under xdist, coverage and pytest-timeout, with a hash seed of its own.
With `THOROUGH=1`, every search has all the default faults.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

TESTS = Path(__file__).with_name("test_correct.py")
ROOT = Path(__file__).parents[3]
SPIN = "import os, sys\nwhile os.getppid() == int(sys.argv[1]): pass"
"""It ends by itself if this process is killed."""


@contextlib.contextmanager
def busy_cores(count):
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", SPIN, str(os.getpid())]))
            stack.callback(spinner.kill)
        yield


def run_round(hash_seed):
    """How many tests passed, and how many did not."""
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.xml")
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-n", "2", "--timeout=300"]
        command += ["--cov=actorhost", f"--cov={TESTS.parent}", "--cov-report=", f"--junitxml={results}", str(TESTS)]
        environment = os.environ | {"PYTHONHASHSEED": str(hash_seed), "COVERAGE_FILE": str(Path(folder, "coverage"))}
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        if done.returncode:
            print(done.stdout, done.stderr, sep="", flush=True)
        if done.returncode not in (0, 1) or not results.exists():
            sys.exit(f"pytest could not run the tests, and exited with {done.returncode}")
        outcomes = [{child.tag for child in case} for case in ElementTree.parse(results).iter("testcase")]
    failed = sum(bool(tags & {"failure", "error", "skipped"}) for tags in outcomes)
    return len(outcomes) - failed, max(failed, done.returncode)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, default=20, help="how many rounds to run")
    parser.add_argument("--spinners", type=int, default=os.cpu_count(), help="fewer, if other work keeps cores busy")
    options = parser.parse_args()
    times = options.times
    if times < 1:
        parser.error("--times must be at least 1")
    alarms = 0
    with busy_cores(options.spinners):
        for hash_seed in range(1, times + 1):
            start = time.monotonic()
            passed, failed = run_round(hash_seed)
            alarms += failed
            counts = f"{passed} passed, {failed} false alarms, at a load of {os.getloadavg()[0]:.1f}"
            print(f"PYTHONHASHSEED={hash_seed}: {counts}, in {time.monotonic() - start:.0f} s", flush=True)
    print(f"{alarms} false alarms in {times} round{'s' * (times > 1)}")
    return 1 if alarms else 0


if __name__ == "__main__":
    sys.exit(main())
