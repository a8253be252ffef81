"""A command that is cut short gets an interrupt, and time to put things back."""

import os
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import pytest
from support.processes import eventually, running

from bash_agent import Settings
from bash_agent.app.session import Session
from bash_agent.cancel import Cancel
from bash_agent.shell import bash as bash_module
from bash_agent.shell import process
from bash_agent.shell.bash import Bash

PYTHON = f"{os.path.realpath(sys.executable)} -IS"
WAIT = "(: >ready; exec sleep 600)"
# Each takes longer to put the work back than SIGTERM would leave it.
HOOKS = {
    "bash": f"""#!/bin/bash
mv work.txt ~/.cache/parked
trap 'trap "" INT; sleep 1.5; mv ~/.cache/parked work.txt; exit 1' INT
{WAIT}
""",
    "python": f"""#!{PYTHON}
import os, shutil, time
os.closerange(3, 256)
parked = shutil.move("work.txt", os.path.expanduser("~/.cache/parked"))
try:
    open("ready", "w").close()
    time.sleep(600)
finally:
    time.sleep(1.5)
    shutil.move(parked, "work.txt")
""",
}


@pytest.fixture
def late_when_ready(work, monkeypatch):
    """The time limit passes when the command has made the file `ready`, however busy the machine is."""
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + 1000 * (work / "ready").exists())
    monkeypatch.setattr(bash_module, "time", clock)


@pytest.fixture
def repository(work, need, scratch_home):
    need("git")
    (scratch_home / ".cache").mkdir()

    def make(hook):
        script = "git init -q; git config user.name n; git config user.email n@localhost; touch a; git add a"
        subprocess.run(script, shell=True, check=True)
        (work / "work.txt").write_text("unstaged")
        (work / ".git/hooks/pre-commit").write_text(HOOKS[hook])
        (work / ".git/hooks/pre-commit").chmod(0o755)

    return make


@pytest.mark.parametrize("hook", HOOKS)
@pytest.mark.parametrize("mode", ["all", "auto"])
def test_a_hook_outlives_git_and_puts_the_work_back(repository, late_when_ready, work, need, hook, mode):
    need("bwrap")
    repository(hook)
    with Session(Settings(approve=mode, allow=["*"], timeout=100, preview=False)) as session:
        result = session.execute("git commit -m one")
    assert (result.status, result.exit_code) == ("timeout", 124)
    assert (work / "work.txt").read_text() == "unstaged"


@pytest.mark.parametrize("hook", HOOKS)
def test_so_it_does_after_a_key(repository, work, hook):
    repository(hook)
    cancel = Cancel()
    threading.Thread(target=lambda: eventually((work / "ready").exists) and cancel.request()).start()
    with Bash() as bash:
        assert bash.run("git commit -m one", cancel=cancel).status == "interrupted"
    assert (work / "work.txt").read_text() == "unstaged"


def test_a_shell_that_cleans_up_beside_a_job_is_waited_for(late_when_ready):
    cmd = f"trap 'for i in 1 2 3 4 5; do sleep 0.3; done; echo cleaned; exit' INT; sleep 600 & {WAIT}"
    with Bash() as bash:
        assert bash.run(cmd, timeout=100).stdout == "cleaned\n"


@pytest.mark.parametrize(
    "cmd",
    [
        WAIT,
        f"sleep 600 & {WAIT}",
        f"trap '' INT; {WAIT}",
        f"(trap '' INT; {WAIT}); :",
        f"sh -c \"(trap '' INT; {WAIT}); :\" | cat",
        "trap '' INT; touch ready; while :; do sleep 0.01; done",
    ],
)
def test_nothing_else_is_waited_for(late_when_ready, monkeypatch, cmd):
    """A wait would outlast the test's own limit."""
    monkeypatch.setattr(process, "_CLEANUP_SECONDS", 600)
    with Bash() as bash:
        assert bash.run(cmd, timeout=100).status == "timeout"


def test_a_cleanup_that_never_ends_is_ended(late_when_ready, monkeypatch):
    monkeypatch.setattr(process, "_CLEANUP_SECONDS", 0.2)
    endless = f"sleep 700.{os.getpid()}"
    with Bash() as bash:
        assert bash.run(f"trap \"trap '' TERM; {endless}\" INT; {WAIT}", timeout=100).status == "timeout"
    eventually(lambda: not running(endless))
