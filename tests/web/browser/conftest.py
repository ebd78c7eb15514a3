import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


class Server:
    """`actorhost serve` with the chat room. It comes back on the port that it first had."""

    def __init__(self, folder):
        self.data, self.errors, self.port = folder / "data", folder / "stderr", 0

    def start(self):
        command = [sys.executable, "-m", "actorhost", "serve", "objects.chat_room", "--data", self.data]
        command += ["--port", str(self.port), "--hibernate-after", "300ms"]
        with self.errors.open("a") as errors:
            self.process = subprocess.Popen(
                command, cwd=Path(__file__).parents[3], stdout=subprocess.PIPE, stderr=errors, text=True
            )
        with self.process.stdout as output:
            banner = output.readline()
        assert banner, self.errors.read_text()
        self.port = int(banner.rpartition(":")[2].strip("/\n"))

    def kill(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()

    def url(self, path, scheme="http"):
        return f"{scheme}://127.0.0.1:{self.port}/ChatRoom/{path}"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("chat"))
    server.start()
    yield server
    server.kill()
    assert server.errors.read_text() == ""


# Playwright keeps an asyncio loop running in this thread, so it must be gone before another module's tests begin.
@pytest.fixture(scope="module")
def browser():
    if (path := shutil.which("chromium")) is None:
        pytest.skip("there is no `chromium` on PATH; install it to run the browser tests")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=FLAGS) as browser:
        yield browser


@pytest.fixture
def context(browser):
    errors = []
    with browser.new_context() as context:
        context.set_default_timeout(20_000)
        context.on("weberror", lambda event: errors.append(event.error))
        yield context
    assert errors == []
