"""Follows a page as its reader would, in an empty folder.

- A block whose first line is a comment such as `# shop.py` is saved as that file, and a `diff` block edits it.
- Any other `python` block is a whole program. It must print what the `output` block after it shows, or else nothing.
- In a `console` block each `$` line is run, and must print what follows it. It must succeed, unless it ends in
  `# fails`. A server ends in `&`, and gets a free port in place of the one shown.
- Every line of Python must have run by the end.

In what is shown, `...` stands for any text. Ids, times, sizes and the widths of columns may differ.
"""

import multiprocessing
import os
import re
import shlex
import signal
import time
from types import CodeType

from tests.docs import child

PATIENCE_SECONDS = 60
ADDRESS = r"(?:127\.0\.0\.1|localhost):\d+"
VARYING = {
    ADDRESS: "<address>",
    r"\b(?:task_)?[0-9a-f]{12,}\b": "<id>",
    r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\dZ \([^)]+\)": "<time>",
    r"\b\d+(?:ms|\.\d\ds)\b": "<duration>",
    r"\b[\d.]+ kB\b": "<size>",
    r"\s+": " ",
}

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(child.PRELOADED)


def fits(shown, printed):
    for pattern, mark in VARYING.items():
        shown, printed = (re.sub(pattern, mark, text).strip() for text in (shown, printed))
    return re.fullmatch(".*".join(re.escape(part.strip()) for part in shown.split("...")), printed) is not None


class Reader:
    def __init__(self, scratch):
        self._scratch = scratch.resolve()
        self._folder = self._scratch / "folder"
        self._folder.mkdir()
        self._lines_run = self._scratch / "lines"
        self._unrun = {}
        self._started = []
        self._servers = []
        self._addresses = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
            process.join()
            process.close()

    def run_program(self, block, shown):
        self._save("main.py", block.text)
        self._run(block, "python main.py", shown)
        self._finish()

    def follow(self, blocks):
        for block in blocks:
            if block.language == "console":
                before, *commands = re.split(r"^\$ ", block.text, flags=re.MULTILINE)
                assert not before, f"{block} does not begin with a command"
                for command in commands:
                    self._run(block, *command.split("\n", 1))
            elif block.language == "diff":
                self._edit(block)
            else:
                self._save(block.file, block.text)
        self._finish()

    def _save(self, name, text, changed=None):
        self._check_all_ran(name)
        (self._folder / name).write_text(text)
        if name.endswith(".py"):
            lines = _lines_of(compile(text, name, "exec"))
            self._unrun[name] = lines if changed is None else lines & changed

    def _edit(self, block):
        lines = block.text.splitlines(keepends=True)[1:]
        old, new = ("".join(line[1:] or "\n" for line in lines if line[0] != sign) for sign in "+-")
        text = (self._folder / block.file).read_text()
        assert text.count(old) == 1, f"{block} does not apply to {block.file}"
        first = text[: text.index(old)].count("\n") + 1
        self._save(block.file, text.replace(old, new), set(range(first, first + new.count("\n"))))

    def _run(self, block, command, shown):
        words = shlex.split(re.sub(ADDRESS, lambda match: self._addresses[match[0]], command), comments=True)
        if words[-1] == "&":
            return self._serve(block, command, words[:-1], shown)
        if words == ["kill", "$!"]:
            return self._stop(*self._servers.pop(), shown)
        process, output = self._start(words)
        process.join(PATIENCE_SECONDS)
        printed = output.read_text() + "Killed\n" * (process.exitcode == -signal.SIGKILL)
        story = f"{block}: `{command}` ended with {process.exitcode}, and printed:\n{printed}"
        assert process.exitcode is not None, story
        assert (process.exitcode != 0) == command.endswith("# fails"), story
        assert fits(shown, printed), story
        return None

    def _serve(self, block, command, words, shown):
        process, output = self._start([*words, "--port", "0"])
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (
            not re.search(f"{ADDRESS}.*\n", output.read_text()) and process.is_alive() and time.monotonic() < deadline
        ):
            time.sleep(0.01)
        printed = output.read_text()
        assert fits(shown, printed), f"{block}: `{command}` printed:\n{printed}"
        self._addresses[re.search(ADDRESS, shown)[0]] = re.search(ADDRESS, printed)[0]
        self._servers.append((process, output))

    def _stop(self, process, output, shown):
        assert not shown, "kill prints nothing"
        assert process.is_alive(), output.read_text()
        process.terminate()
        process.join(PATIENCE_SECONDS)
        assert "Traceback" not in output.read_text()

    def _start(self, words):
        environment = {name: value for name, value in os.environ.items() if not re.match("PYTEST_|.*COLOR|CI$", name)}
        # Only the plugins that the extra `testing` brings.
        plugins = "actorhost.testing.plugin,pytest_trio.plugin"
        environment.update(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", PYTEST_PLUGINS=plugins, COLUMNS="80", no_proxy="*")
        output = self._scratch / f"output-{len(self._started)}"
        output.touch()
        self._lines_run.touch()
        unrun = {f"{name} {number}\n" for name, numbers in self._unrun.items() for number in numbers}
        unrun -= set(self._lines_run.read_text().splitlines(keepends=True))
        arguments = words, self._folder, environment, output, self._lines_run, unrun
        process = _processes.Process(target=child.run, args=arguments)
        process.start()
        self._started.append(process)
        return process, output

    def _finish(self):
        while self._servers:
            self._stop(*self._servers.pop(), "")
        for name in self._unrun:
            self._check_all_ran(name)

    def _check_all_ran(self, name):
        if name in self._unrun:
            log = self._lines_run.read_text().splitlines() if self._lines_run.exists() else []
            source = (self._folder / name).read_text().splitlines()
            missed = [source[number - 1] for number in sorted(self._unrun[name]) if f"{name} {number}" not in log]
            assert not missed, f"these lines of {name} never ran:\n" + "\n".join(missed)
            self._lines_run.write_text("".join(f"{line}\n" for line in log if not line.startswith(f"{name} ")))


def _lines_of(code):
    inner = [_lines_of(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return {line for _, _, line in code.co_lines() if line}.union(*inner)
