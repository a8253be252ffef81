import contextlib
import os
import select
import socket
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest
from effects.steps import RECORDED, SCANNED, start

from bash_agent.cancel import Cancel
from bash_agent.sandbox import layer_store
from bash_agent.sandbox.preview import Previewer
from bash_agent.sandbox.recording.support import why_no_recording
from bash_agent.shell.state import ShellState
from bash_agent.undo.store import UndoStore


def state_in(folder):
    return ShellState(str(folder)).exporting({name: os.environ[name] for name in ("PATH", "HOME", "LC_ALL")})


@pytest.fixture(autouse=True)
def unlock_afterwards(tmp_path):
    """pytest cannot clear away folders that a test has locked."""
    yield
    subprocess.run(["/bin/chmod", "-R", "u+rwX", tmp_path], check=False)


@pytest.fixture
def rehearse(work, need):
    """A generous time cap, so that a busy machine does not make a preview incomplete."""
    need("bwrap")

    def rehearse(cmd, *, workspace=work, cwd=None, seconds=30):
        return Previewer(workspace, seconds=seconds).rehearse(cmd, state_in(cwd or workspace), Cancel())

    return rehearse


@pytest.fixture(
    params=["in_memory", "on_disk"]
    if sys.platform == "linux" and layer_store.fits_in_memory()
    else ["on_disk"]
)
def each_layer_store(request, monkeypatch):
    monkeypatch.setattr(layer_store, "fits_in_memory", lambda: request.param == "in_memory")


@pytest.fixture
def store(work):
    return UndoStore(work)


@pytest.fixture
def way():
    """How `run` saves. Modules for both ways parametrize it with `BOTH_WAYS`."""
    return SCANNED if why_no_recording() else RECORDED


@pytest.fixture
def run(work, store, way):
    """Run a command for real, as a step."""

    def run(cmd, preview=None, *, store=store, cwd=work, meanwhile=None, way=way, **owner):
        with (
            store.record(cmd, store.plan(str(cwd), preview, Cancel(), way), Cancel(), **owner) as recording,
            start(cmd, recording, cwd),
        ):
            if meanwhile:
                meanwhile()
        return recording

    return run


@pytest.fixture
def program(work):
    """Start a Python script as another program of the user's, and wait until it prints a line."""
    with contextlib.ExitStack() as stack:

        def start(script):
            argv, pipe = [sys.executable, "-ISuc", textwrap.dedent(script)], subprocess.PIPE
            process = stack.enter_context(
                subprocess.Popen(argv, cwd=work, stdin=pipe, stdout=pipe, text=True)
            )
            stack.callback(process.kill)
            assert process.stdout.readline()
            return process

        yield start


@pytest.fixture
def git(work, scratch_home, need):
    need("git")
    config = "[user]\nname = n\nemail = e@example.com\n[init]\ndefaultBranch = main\n[gc]\nauto = 0\n"
    (scratch_home / ".gitconfig").write_text(config)

    def git(words, cwd=work):
        done = subprocess.run(["git", *words.split()], cwd=cwd, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return git


@pytest.fixture
def python(work):
    """Run a script in a process of its own. `mounts` are bwrap options, for a small disk or a mount point."""
    tests = os.path.dirname(os.path.dirname(__file__))
    preamble = f"""
        import os, sys, subprocess
        from pathlib import Path
        sys.path.insert(0, {tests!r})
        from effects.steps import RECORDED, SCANNED, SURE, start
        from effects.trees import picture, sh
        from support.words import problems, said
        from bash_agent.cancel import Cancel
        from bash_agent.undo.selection import Selection
        from bash_agent.undo.store import UndoStore
        from bash_agent.undo.errors import UndoError
        work = Path.cwd()
        store = UndoStore(work)
        def step(cmd, preview=None, way=SCANNED, **owner):
            return store.record(cmd, store.plan(str(work), preview, Cancel(), way), Cancel(), **owner)
        def run(cmd, **owner):
            with step(cmd, None, RECORDED, **owner) as recording:
                start(cmd, recording, work).wait()
            return recording
    """

    def python(script, *, mounts=(), status=0):
        wrapper = ["bwrap", "--dev-bind", "/", "/", *map(str, mounts), "--chdir", str(work)] if mounts else []
        source = textwrap.dedent(preamble) + textwrap.dedent(script)
        done = subprocess.run(
            [*wrapper, sys.executable, "-c", source], cwd=work, capture_output=True, text=True
        )
        assert done.returncode == status, done.stderr
        return done.stdout

    return python


@pytest.fixture
def outside():
    """A folder that is not the workspace, the home folder or /tmp."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def fake_bwrap(tmp_path, monkeypatch):
    def install(script):
        (folder := tmp_path / "bin").mkdir()
        if script:
            (folder / "bwrap").write_text(f"#!/bin/sh\n{script}\n")
            (folder / "bwrap").chmod(0o755)
        monkeypatch.setenv("PATH", str(folder))

    return install


@pytest.fixture
def neighbours(outside):
    """Servers, a FIFO and a process of the test's own, with a command that would reach each."""
    with contextlib.ExitStack() as stack:
        tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        unix = stack.enter_context(socket.create_server(f"{outside}/stream", family=socket.AF_UNIX))
        datagram = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        datagram.bind(f"{outside}/datagram")
        os.mkfifo(outside / "fifo")
        fifo = stack.enter_context(open(outside / "fifo", "r+b", buffering=0))
        sleeper = stack.enter_context(subprocess.Popen(["sleep", "100"]))
        stack.callback(sleeper.kill)
        python = f"{sys.executable} -ISc 'from socket import *;"

        def reached():
            ready = select.select([tcp, unix, datagram, fifo], [], [], 0)[0]
            return ready + ([sleeper] if sleeper.poll() is not None else [])

        commands = [
            f"echo x > /dev/tcp/127.0.0.1/{tcp.getsockname()[1]}",
            f'{python} socket(AF_UNIX).connect("{outside}/stream")\'',
            f'{python} socket(AF_UNIX, SOCK_DGRAM).sendto(b"x", "{outside}/datagram")\'',
            f"echo x > {outside}/fifo",
            f"kill {sleeper.pid}",
        ]
        yield SimpleNamespace(commands=commands, reached=reached)
