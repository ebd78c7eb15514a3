"""Watch a task finish on another node, after its own is killed in the middle of a step.

    python -m examples.cluster [postgresql://user:password@host/database]

This program starts three nodes in child processes, places an order, and sends SIGKILL to the node that is charging the
card. Nobody calls the order after that, and no node is restarted. With no URL, it starts a PostgreSQL of its own. With
one, it leaves its tables in the schema `actorhost_demo`, unless the URL names another.
"""

import contextlib
import os
import secrets
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from queue import Empty, SimpleQueue

from actorhost import ActorHostError, Event, blocking
from examples.survive_kill import Order, narrate, say

NODES = "A", "B", "C"
PATIENCE_SECONDS = 60
FAILED = "has failed"


def be_a_node(url: str) -> None:
    """All that differs from one machine is the URL."""

    def narrate_the_run(event: Event) -> None:
        if event.type.startswith("task:"):
            narrate(event)

    with blocking.open_host(url, [Order], on_event=narrate_the_run):
        say(f"has joined, as process {os.getpid()}")
        sys.stdin.read()  # Until the parent has gone.


class Story:
    """What the nodes print, in order."""

    def __init__(self) -> None:
        self.lines: list[tuple[str, str]] = []
        self._unread: SimpleQueue[tuple[str, str]] = SimpleQueue()
        self._began = time.monotonic()

    def follow(self, name: str, node: subprocess.Popen[str]) -> None:
        def read() -> None:
            with contextlib.suppress(ValueError):  # The pipe has been closed.
                for line in node.stdout or ():
                    self._unread.put((name, line.rstrip()))
                if node.wait() > 0:
                    self._unread.put((name, FAILED))

        threading.Thread(target=read, daemon=True).start()

    def show(self, name: str, line: str) -> None:
        self.lines.append((name, line))
        say(f"{time.monotonic() - self._began:5.2f}s  node {name}  {line}")

    def until(self, text: str) -> str:
        """Show lines until one has `text` in it, and give the name of its node."""
        while True:
            try:
                name, line = self._unread.get(timeout=PATIENCE_SECONDS)
            except Empty:
                sys.exit(f"no node has said {text!r}")
            self.show(name, line)
            if line == FAILED:
                sys.exit(1)
            if text in line:
                return name


@contextlib.contextmanager
def node_process(url: str) -> Iterator[subprocess.Popen[str]]:
    # Other users can see a process's arguments, so the password goes in its environment.
    command, env = [sys.executable, "-m", __spec__.name], os.environ | {"DEMO_NODE_OF": url}
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as node:
        assert node.stdin is not None
        try:
            yield node
        finally:
            node.stdin.close()
            node.wait()


def demonstrate(url: str) -> int:
    story = Story()
    with blocking.connect(url) as client, contextlib.ExitStack() as stack:
        nodes = {name: stack.enter_context(node_process(url)) for name in NODES}
        for name, node in nodes.items():
            story.follow(name, node)
        for _ in nodes:
            story.until("has joined")
        client.call(client.get(Order, secrets.token_hex()).place, "teapot")
        nodes[first := story.until("calling the bank")].kill()
        story.show(first, "gets kill -9, in the middle of the step")
        last = story.until("run is complete")

    keys = [line.split()[-1] for _, line in story.lines if "idempotency key" in line]
    checks = {
        f"the run began on node {first}, and finished on node {last}": first != last,
        "the finished step did not run again": sum("'reserve'" in line for _, line in story.lines) == 1,
        "the cut step ran again, under the same idempotency key": len(keys) == 2 and keys[0] == keys[1],
    }
    say("")
    for claim, held in checks.items():
        say(f"{'ok' if held else 'FAILED':>6}  {claim}")
    return 0 if all(checks.values()) else 1


def main(arguments: list[str]) -> int | str:
    try:
        match arguments:
            case [url] if "://" in url:
                schema = "" if "schema=" in url else f"{'&' if '?' in url else '?'}schema=actorhost_demo"
                return demonstrate(url.strip() + schema)
            case []:
                from examples.throwaway_postgres import Server

                with Server.running(secrets.token_hex()) as server:
                    say(f"a PostgreSQL starts, on port {server.port}")
                    return demonstrate(server.url())
    except ActorHostError as error:
        return str(error)
    except (FileNotFoundError, ImportError) as error:
        return f"{error}. This needs actorhost's extra `postgres`, and either PostgreSQL's programs or a URL."
    return __doc__


if __name__ == "__main__":
    if "DEMO_NODE_OF" in os.environ:
        be_a_node(os.environ["DEMO_NODE_OF"])
    else:
        sys.exit(main(sys.argv[1:]))
