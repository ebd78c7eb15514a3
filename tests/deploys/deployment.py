"""Real servers on one directory, and clients that keep them busy."""

import contextlib
import http.client
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import attrs
from websockets.exceptions import ConnectionClosed, InvalidMessage, InvalidStatus
from websockets.sync.client import connect

from actorhost import blocking
from tests.chaos.soak_load import Log
from tests.deploys.ledger import Ledger

PATIENCE = 90
PAUSE_SECONDS = 0.05
OBJECT = "/objects/Ledger/main"
SERVICE_RESTART = 1012
UVICORN = "tests.deploys.run_uvicorn"


@attrs.define
class Process:
    popen: subprocess.Popen
    output: Path
    port: int | None = None
    size: int = 0
    """How many workers it keeps."""


class Deployment:
    """Every process and every client writes to one log, and the test waits on what that says."""

    def __init__(self, folder, bytecode):
        self.folder = folder
        # Where bytecode is not kept, most of a worker's start goes on compiling.
        compile_once = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(bytecode)}
        self._env = {**os.environ, "DEPLOYMENT": str(folder), **(compile_once if sys.dont_write_bytecode else {})}
        (folder / "log").touch()
        self.holder = None
        """The pid in the latest answer."""
        self._stack = contextlib.ExitStack()
        self._tell = self._stack.enter_context(contextlib.closing(Log(folder / "log")))
        self._log, self._unread = self._stack.enter_context((folder / "log").open("rb", buffering=0)), b""
        self._stopping = threading.Event()
        self._threads = self._stack.enter_context(ThreadPoolExecutor(32))
        self._stack.callback(self._stopping.set)
        self._processes, self._scripts, self._writers, self._readers = [], [], {}, []
        self._workers = defaultdict(list)
        self._answered, self._answers = [], Counter()
        self._arrived, self._dropped, self._in_doubt = set(), set(), set()

    def close(self):
        for process in self._processes:
            print(process.output.read_text())
        self._stack.close()

    # Processes

    def uvicorn(self, workers):
        options = f"--workers {workers} --port 0 --no-access-log --timeout-worker-healthcheck {PATIENCE}"
        return self._serve(workers, UVICORN, "tests.deploys.fastapi_app:app", *options.split())

    def gunicorn(self, workers, *more):
        options = f"--workers {workers} --bind 127.0.0.1:0 --no-control-socket --timeout {PATIENCE}"
        config = "--config=python:tests.deploys.gunicorn_config"
        return self._serve(workers, "gunicorn", "tests.deploys.flask_app:app", config, *options.split(), *more)

    def script(self):
        self._scripts.append(self._start("tests.deploys.script"))

    def _start(self, *arguments):
        output = self.folder / f"output-{len(self._processes)}"
        with output.open("w") as file:
            popen = subprocess.Popen(
                [sys.executable, "-m", *arguments],
                cwd=Path(__file__).parents[2],
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        self._stack.callback(_kill_with_workers, popen)
        self._processes.append(process := Process(popen, output))
        return process

    def _serve(self, workers, *arguments):
        server = self._start(*arguments)
        server.size = workers
        self.until(lambda: len(self.workers(server)) == workers)
        server.port = int(re.findall(r"//127\.0\.0\.1:(\d+)", server.output.read_text())[0])
        return server

    def workers(self, server):
        """Those that have started, and not yet ended."""
        return [pid for pid in self._workers[server.popen.pid] if _exists(pid)]

    def hang_up(self, server):
        old = self.workers(server)
        server.popen.send_signal(signal.SIGHUP)
        self._until_replaced(server, old)

    def restart(self, server, worker):
        os.kill(worker, signal.SIGTERM)
        self._until_replaced(server, [worker])

    def stop(self, process):
        process.popen.terminate()
        assert process.popen.wait(PATIENCE) == 0

    def _until_replaced(self, server, old):
        self.until(lambda: not any(map(_exists, old)) and len(self.workers(server)) == server.size)
        self.until_all_are_answered()

    # Clients

    def post(self, server, path):
        """Gives a function that ends this client."""
        return self._write(self._post, server, path)

    def chat(self, server):
        return self._write(self._chat, server)

    def follow(self, server):
        self._readers.append(self._threads.submit(self._follow, server))

    @contextlib.contextmanager
    def forwarded_socket(self, server):
        """An idle socket, on a worker that does not hold the objects."""
        for _ in range(10_000):
            with _socket(server) as socket:
                if int(socket.response.headers["worker"]) != self.holder:
                    yield socket
                    return
        raise AssertionError("the holder took every socket")

    def _write(self, client, *arguments):
        name, ended = f"{client.__name__}{len(self._writers)}", threading.Event()

        def entries():
            for number in itertools.count():
                if self._stopping.wait(PAUSE_SECONDS) or ended.is_set():
                    return
                yield f"{name}.{number}"

        def end():
            ended.set()
            self._writers[name][0].result(PATIENCE)

        self._writers[name] = self._threads.submit(client, entries(), *arguments), end
        return end

    def _post(self, entries, server, path):
        for entry in entries:
            with _connection(server) as connection:
                try:
                    connection.request("POST", f"{path}?{entry}", entry.encode())
                    response = connection.getresponse()
                except (ConnectionResetError, BrokenPipeError):
                    # As a worker of uvicorn's stops, it closes the connections whose requests it has not yet read.
                    if UVICORN not in server.popen.args:
                        raise
                    self._dropped.add(entry)
                    continue
                body = response.read()
                assert response.status == 200, (entry, response.status, body)
                self._tell("answered", entry, int(body))

    def _chat(self, entries, server):
        for entry in entries:
            closing = contextlib.ExitStack()
            try:
                socket = closing.enter_context(_socket(server))
            except (ConnectionResetError, BrokenPipeError, InvalidMessage, ConnectionClosed):
                continue
            except InvalidStatus as refusal:
                # That is uvicorn's answer to the upgrades under way as it stops. A 500 of ours is logged as an error.
                assert refusal.response.status_code == 500
                continue
            with closing:
                try:
                    for sent in itertools.chain([entry], entries):
                        socket.send(sent)
                        echo, holder = socket.recv(PATIENCE).split()
                        assert echo == sent
                        self._tell("answered", sent, int(holder))
                except ConnectionClosed as closed:
                    self._in_doubt.add(sent)
                    # The close frame of a worker that stops is lost if the kernel answers our message with a reset.
                    assert closed.rcvd is None or closed.rcvd.code == SERVICE_RESTART

    def _follow(self, server):
        """Reads the ledger to its end as an EventSource would."""
        entries = []
        while not self._stopping.wait(PAUSE_SECONDS):
            with _connection(server) as connection:
                headers = {"Accept": "text/event-stream", "Last-Event-ID": str(len(entries) - 1)}
                try:
                    connection.request("GET", OBJECT, headers=headers)
                    response = connection.getresponse()
                except (ConnectionResetError, BrokenPipeError):
                    continue
                assert response.status == 200
                text = response.read().decode()
            entries += map(json.loads, re.findall(r"^id: \d+\ndata: (.*)\n\n", text, re.MULTILINE))
            if "event: done\n" in text:
                break
        return entries

    # What has happened

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while self._read_log() or not condition():
            for client in [*self._readers, *(future for future, _ in self._writers.values())]:
                if client.done():
                    client.result()
            assert all(process.popen.returncode == 0 or process.popen.poll() is None for process in self._processes)
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.02)

    def until_all_are_answered(self):
        """Wait until each client has had an answer to an entry that it sent after now."""
        self._read_log()
        names = [name for name, (future, _) in self._writers.items() if not future.done()]
        enough = {name: self._answers[name] + 2 for name in names + ["script"] * bool(self._scripts)}
        self.until(lambda: all(self._answers[name] >= count for name, count in enough.items()))

    def _read_log(self):
        *lines, self._unread = (self._unread + self._log.read()).split(b"\n")
        for line in lines:
            match json.loads(line):
                case ["worker", server, pid]:
                    self._workers[server].append(pid)
                case ["arrived", entry]:
                    self._arrived.add(entry)
                case ["answered", entry, holder]:
                    self.holder = holder
                    self._answered.append(entry)
                    self._answers[entry.partition(".")[0]] += 1

    def stop_and_check(self):
        for _, end in self._writers.values():
            end()
        for script in self._scripts:
            self.stop(script)
        with blocking.connect(self.folder / "data", wait=PATIENCE) as client:
            stored = client.call(client.get(Ledger, "main").close)
        for reader in self._readers:
            assert reader.result(PATIENCE) == stored
        for process in self._processes:
            self.stop(process)
            assert not re.search("Traceback|Warning|WARNING|ERROR|CRITICAL", process.output.read_text())

        self._read_log()
        assert not self._dropped & self._arrived, "requests reached the app, and got no answer"
        assert [entry for entry, times in Counter(stored).items() if times > 1] == []
        assert set(stored) - self._in_doubt == set(self._answered)


def _connection(server):
    return contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE))


def _socket(server):
    return connect(f"ws://127.0.0.1:{server.port}{OBJECT}", proxy=None, open_timeout=PATIENCE, ping_interval=None)


def _exists(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def _kill_with_workers(popen):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(popen.pid, signal.SIGKILL)
    popen.wait()
