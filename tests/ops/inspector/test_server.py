"""The inspector's command and its HTTP."""

import contextlib
import json
import shutil
import signal
import sqlite3
import subprocess
import sys

import pytest
from click.testing import CliRunner

from actorhost.cli import main
from actorhost.core.ids import named_id
from actorhost.ops.inspector import scan
from actorhost.ops.local.directory import Directory
from tests.ops.inspector.scene import MARKUP, inspecting, request
from tests.web.browser.test_chat_page import wait_until

OBJECTS = "/api/objects?namespace=Shop"


@pytest.fixture
def url(stopped):
    return stopped.url


def ask(inspector, question):
    return json.loads(request(inspector.url, f"/api/{question}")[2])


@pytest.mark.parametrize(
    "headers",
    [{}, {"Host": "localhost:9"}, {"Host": "[::1]"}, {"Sec-Fetch-Site": "same-origin"}, {"Sec-Fetch-Site": "none"}],
)
def test_its_own_page_and_a_tunnel_are_answered(url, headers):
    status, _, body = request(url, OBJECTS, headers=headers)
    assert status == 200 and "alice" in body


@pytest.mark.parametrize(
    ("path", "headers"),
    [
        *((path, {"Host": "other.example"}) for path in ("/", OBJECTS)),
        *((OBJECTS, {"Host": host}) for host in ("", "localhost.other.example", "127.0.0.1.other.example:80")),
        *((OBJECTS, {"Sec-Fetch-Site": site}) for site in ("cross-site", "same-site")),
        *((OBJECTS, {"Origin": origin}) for origin in ("http://other.example", "http://127.0.0.1:1", "null")),
    ],
)
def test_another_site_is_refused(url, path, headers):
    status, _, body = request(url, path, headers=headers)
    assert status == 403 and "alice" not in body


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE", "OPTIONS", "HEAD"])
def test_only_get_is_allowed(url, method):
    status, headers, _ = request(url, OBJECTS, method)
    assert (status, headers["Allow"]) == (405, "GET")


@pytest.mark.parametrize(("method", "path"), [("GET", "/"), ("GET", OBJECTS), ("OPTIONS", OBJECTS), ("BREW", "/")])
def test_no_answer_can_be_framed_sniffed_or_shared(url, method, path):
    _, headers, _ = request(url, path, method)
    policy = headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    assert headers["X-Content-Type-Options"] == "nosniff"
    assert not [name for name in headers if name.lower().startswith("access-control")]


@pytest.mark.parametrize(
    "path",
    [
        "/server.py",
        "/../check.py",
        "/api/nothing",
        "/api/object",
        "/api/object?namespace=..&id=index",
        "/api/object?namespace=Shop&id=nobody",
        "/api/run?namespace=Shop&id=alice&run=%ff%00",
        "/api/runs?state=lost",
    ],
)
def test_what_is_not_there_gets_a_message(url, path):
    status, _, body = request(url, path)
    assert status == 404 and json.loads(body)["error"]


def test_the_scan_reads_only_changed_files_and_outlives_a_damaged_one(data, tmp_path, monkeypatch):
    directory, read, tally = Directory(shutil.copytree(data, tmp_path / "copy")), [], scan.tally_runs
    monkeypatch.setattr("actorhost.ops.local.directory.FRESH_NANOSECONDS", 0)
    with inspecting(directory.path) as inspector:
        wait_until(lambda: ask(inspector, "overview")["scan"]["complete"])
        assert ask(inspector, "overview")["scan"]["runs"]["failed"] == 2
        monkeypatch.setattr(scan, "tally_runs", lambda *args: read.append(args[1].name) or tally(*args))
        directory.file(named_id("Shop", MARKUP)).write_bytes(b"x" * 8192)
        wait_until(lambda: ask(inspector, "overview")["scan"]["runs"]["failed"] == 1)
        assert set(read) == {MARKUP}
        found = ask(inspector, "runs?state=failed")
        assert [run["run_id"] for run in found["runs"]] == ["order-1"] and len(found["problems"]) == 1


def test_a_run_whose_journal_cannot_be_read_is_reported(data, tmp_path):
    directory = Directory(shutil.copytree(data, tmp_path / "copy"))
    with contextlib.closing(sqlite3.connect(file := directory.file(named_id("Shop", MARKUP)))) as connection:
        connection.execute("DROP TABLE _ah_steps")
    with inspecting(directory.path) as inspector:
        wait_until(lambda: ask(inspector, "overview")["scan"]["complete"])
        found = ask(inspector, "runs?state=failed")
    assert [run["run_id"] for run in found["runs"]] == ["order-1"] and str(file) in found["problems"][0]


def test_a_wake_in_a_damaged_file_is_listed_with_its_problem(data, tmp_path):
    directory = Directory(shutil.copytree(data, tmp_path / "copy"))
    directory.file(named_id("Shop", "alice")).write_bytes(b"x" * 8192)
    with inspecting(directory.path) as inspector:
        (shown,) = ask(inspector, "wakes")["objects"]
    assert shown["name"] == "alice" and shown["problem"]


@pytest.mark.parametrize(("name", "message"), [("", "holds no actorhost data"), ("missing", "is not a directory")])
def test_a_wrong_directory_gets_a_message_and_nothing_is_created(tmp_path, name, message):
    result = CliRunner().invoke(main, ["inspect", str(tmp_path / name)])
    assert result.exit_code == 1 and message in result.output
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("path", ["/", OBJECTS, "/api/overview"])
@pytest.mark.parametrize("query", ["", "token=", "token=wrong", "token=%C3%A9"])
def test_another_user_of_the_machine_is_refused(url, path, query):
    status, _, body = request(f"{url.partition('?')[0]}?{query}", path)
    assert status == 403 and "token" in body


def test_a_port_in_use_gets_a_message(data, stopped):
    port = stopped.server_address[1]
    result = CliRunner().invoke(main, ["inspect", str(data), "--port", str(port)])
    assert result.exit_code == 1 and f"cannot listen on port {port}" in result.output


def test_the_command_serves_on_loopback_writes_nothing_and_ends_quietly_on_ctrl_c(data):
    def files():
        return {path: path.stat().st_mtime_ns for path in data.rglob("*")}

    before = files()
    with subprocess.Popen(
        [sys.executable, "-m", "actorhost", "inspect", data],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job inherits it as ignored.
    ) as process:
        try:
            url = process.stdout.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            assert "cooling-off" in request(url, "/api/object?namespace=Shop&id=alice")[2]
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=20) == ("", "")
        finally:
            process.kill()
    assert process.returncode == 0 and files() == before
