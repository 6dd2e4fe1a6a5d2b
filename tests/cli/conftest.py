import json
import os
import pty
import select
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.bundles import BUNDLE, FLOW

# With -P the working directory stays off the path, as it does for the installed script.
FLOWC = [sys.executable, "-P", "-m", "flowc"]
PATIENCE = 120


class Finished:
    def __init__(self, process):
        self.code, self.out, self.err = process.returncode, process.stdout, process.stderr

    @property
    def json(self):
        return json.loads(self.out)

    def __repr__(self):
        return f"exit {self.code}\n--- stdout\n{self.out}\n--- stderr\n{self.err}"


class Terminal:
    """A process whose controlling terminal is a pty."""

    def __init__(self, command, folder):
        self.keyboard, screen = pty.openpty()
        self.seen, self._matched = b"", 0
        self.process = subprocess.Popen(
            [
                sys.executable,
                "-c",
                "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])",
                *command,
            ],
            cwd=folder,
            stdin=screen,
            env=os.environ | {"TERM": "xterm", "COLUMNS": "100"},
        )
        os.close(screen)

    @property
    def text(self):
        return self.seen.decode(errors="replace")

    def expect(self, text):
        while (at := self.seen.find(text.encode(), self._matched)) < 0:
            assert self._read(), f"{text!r} never came:\n{self.text}"
        self._matched = at + len(text.encode())

    def type(self, keys, after):
        self.expect(after)
        os.write(self.keyboard, keys.encode())

    def wait(self):
        while self._read():
            pass
        return self.process.wait(PATIENCE)

    def _read(self):
        assert select.select([self.keyboard], [], [], PATIENCE)[0], f"It hangs:\n{self.text}"
        try:
            chunk = os.read(self.keyboard, 65536)
        except OSError:
            return False
        self.seen += chunk
        return bool(chunk)


class Project:
    """A user's folder with flows.py in it. Calling it runs flowc there."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []

    def __call__(self, *args, code=0, stdin=""):
        how = {"cwd": self.folder, "capture_output": True, "text": True, "timeout": PATIENCE}
        finished = Finished(subprocess.run([*FLOWC, *args], input=stdin, **how))
        assert finished.code == code, finished
        return finished

    def start(self, *args):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen([*FLOWC, *args], cwd=self.folder, text=True, **pipes)
        self.processes.append(process)
        return process

    def terminal(self, *args, command=FLOWC):
        terminal = Terminal([*command, *args], self.folder)
        self.processes.append(terminal.process)
        return terminal

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def read(self, name):
        return (self.folder / name).read_text()

    def wait_for(self, name):
        deadline = time.monotonic() + PATIENCE
        while not (self.folder / name).exists():
            assert time.monotonic() < deadline, f"{name} never appeared"
            time.sleep(0.01)


@pytest.fixture
def flowc(tmp_path, monkeypatch):
    monkeypatch.delenv("FLOWC_STORE", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent.parent))  # for `support`
    project = Project(tmp_path / "my project")
    project.folder.mkdir()
    shutil.copy(Path(__file__).with_name("flows.py"), project.folder)
    yield project
    for process in project.processes:
        process.kill()
        process.communicate()


@pytest.fixture
def quick(flowc, monkeypatch, capfd):
    """Runs a command in this process, which is quicker, and leaves no import behind."""
    from flowc.cli import execute

    monkeypatch.chdir(flowc.folder)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def forget_the_users_modules():
        for name, module in sys.modules.copy().items():
            if str(flowc.folder.parent) in str(vars(module).get("__file__")):
                del sys.modules[name]

    def run(*args, code=0):
        capfd.readouterr()
        try:
            finished = Finished(
                subprocess.CompletedProcess(args, execute(args), *capfd.readouterr())
            )
        finally:
            forget_the_users_modules()
        assert finished.code == code, finished
        return finished

    return run


@pytest.fixture
def job(flowc, quick):
    """Writes job.py and other files, and bundles it."""

    def bundle(*options, read='""', top="", end="", files=(), file="job.py", code=0):
        for name, text in dict(files).items():
            flowc.write(name, text)
        *before, value = read.split("; ")
        body = "; ".join([*before, f'return {{"text": {value}}}'])
        flowc.write(file, FLOW.format(top=top, body=body, end=end))
        return quick("compile", file, *BUNDLE, *options, code=code)

    return bundle
