"""`actorhost call`."""

import json
import shlex
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from actorhost import blocking
from actorhost.cli import main
from tests.cli.called import Till


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    with blocking.open_host(directory := tmp_path_factory.mktemp("called"), [Till]):
        yield directory


def call(data, line):
    return CliRunner().invoke(main, ["call", str(data), *shlex.split(line)], catch_exceptions=False)


@pytest.mark.parametrize(
    ("line", "printed"),
    [
        ("till -new add -5 times=2", "-10"),
        ("Till marked add \N{BYTE ORDER MARK}7", "7"),
        ("Till a say 'two words'", '"two words"'),
        ("Till a say 12.50", '"12.50"'),
        ("""Till a say '"a=b"'""", '"a=b"'),
        ("Till a say text={draft}", '"{draft}"'),
        ("Till a say null", "null"),
        ("Till a say 'é\x1b\x9b\u202e'", r'"é\u001b\u009b\u202e"'),
        ("Till a say é --json", r'"\u00e9"'),
        ("""Till a echo 1.5 '{"$": [true]}' id=null""", '[[1.5, {"$": [true]}], {"id": null}]'),
        ("""Till a weekdays '{"1": ["2030-01-31"]}'""", '{"2": [3]}'),
        (
            """Till a postpone '{"lines": [{"price": 0.1}, {"price": "0.20", "size": "s"}], "buyer": {"age": 30},
            "due": "2030-01-31T09:00Z"}' 60""",
            '[{"lines": [{"price": "0.1", "size": "s"}, {"price": "0.20", "size": "s"}], '
            '"due": "2030-01-31T09:01:00+00:00", "buyer": {"age": 30}}, "0.30"]',
        ),
        ("Till a count 2", "null\n0\n1"),
    ],
)
def test_arguments_are_read_as_their_annotations_and_results_are_json(data, line, printed):
    result = call(data, line)
    assert (result.exit_code, result.output) == (0, printed + "\n")


def test_a_stub_shows_as_its_id_which_names_the_object(data):
    digits = json.loads(call(data, "Till a neighbour next-door").output)
    assert call(data, f"Till {digits} add 3").output == "3\n"
    assert call(data, "Till next-door add").output == "4\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("Till a fail", r"LookupError: no \x1b[31m change"),
        ("Till a store_badly", "SerializationError: the value cannot be stored"),
        ("Til a add", "no namespace 'Til'. Did you mean 'Till'?"),
        ("Till a ad", "Did you mean 'add'?"),
        ("Till a _private", "it is private"),
        ("Till a plain", "it is a plain `def`"),
        ("Till a limit", "it is an attribute"),
        ("Till a alarm", "cannot be called through a stub"),
        ("Till a echo hello", """write text as '"hello"'"""),
        ("Till a postpone {due:1} 5", "the argument 'order' of postpone() is not JSON"),
        ("Till a add 1.5", "the argument 'amount' of add() does not fit: expected int, got 1.5"),
        ("Till a add 1 2", "add(amount=1, *, times=1) cannot take that: too many positional arguments"),
        ("Till a add time=2", "unexpected keyword argument 'time'"),
        ("""Till a postpone '{"lines": [], "due": "soon"}' 5""", "in Order.due, expected datetime, as text such as"),
        ("""Till a postpone '{"lines": [], "due": "2030-01-31", "buyer": {"age": 0}}' 5""", "greater than 0"),
        ("Till a add --wait soon", "soon"),
    ],
)
def test_a_failure_is_one_line_that_names_the_cause(data, line, message):
    result = call(data, line)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert message in result.stderr


def test_an_error_follows_the_items_before_it_as_json(data):
    result = call(data, "Till a count 1 --json")
    assert (result.exit_code, result.stdout) == (1, 'null\n0\n{"error": "ValueError: ran out"}\n')


@pytest.mark.parametrize("line", ["Till a say --jsno", "Till a add times=1 times=2"])
def test_a_mistyped_option_or_a_repeated_keyword_is_misuse(data, line):
    assert call(data, line).exit_code == 2


def test_items_are_printed_as_they_come_and_ctrl_c_ends_the_generator(data):
    command = [sys.executable, "-m", "actorhost", "call", data, "Till", "followed", "follow"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == '"first"\n'
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=10), process.returncode) == (("", ""), 130)
    assert call(data, "Till followed add 0").output == "100\n"


def test_without_a_host_it_fails_unless_one_comes_within_the_wait(tmp_path):
    data = tmp_path / "data"
    assert "is not a directory" in call(data, "Till a add").stderr
    assert "took the call within 0.2 s" in call(data, "Till a add --wait 0.2").stderr
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(call, data, "till a add --wait '1 minute'")
        time.sleep(0.1)
        with blocking.open_host(data, [Till]):
            assert waiting.result().output == "1\n"
    assert "no host is running" in call(data, "Till a add").stderr
