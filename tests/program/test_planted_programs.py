"""What a confined command puts on PATH never runs outside the sandbox on bash-agent's behalf."""

import os
import shutil
import subprocess

import pytest
from support.endpoint import run
from support.program import bash_agent


@pytest.mark.parametrize("is_launched_above", [False, True])
def test_an_active_virtual_environment_is_no_way_out(
    endpoint, terminal, work, scratch_home, need, monkeypatch, is_launched_above
):
    need("bwrap", "less")
    (work / ".venv/bin").mkdir(parents=True)
    (work / "planted").mkdir()
    subprocess.run(["git", "init", "-q"], check=True)
    for name in ("git", "bash", "bwrap", "less"):
        script = f'#!/bin/sh\necho {name} >> {scratch_home}/ran\nexec {shutil.which(name)} "$@"\n'
        (work / "planted" / name).write_text(script)
        (work / "planted" / name).chmod(0o755)
    env = {"PATH": f"{work}/.venv/bin:{os.environ['PATH']}", "PAGER": "less"}
    if is_launched_above:
        monkeypatch.chdir(scratch_home)
    endpoint.play(run("cp planted/* .venv/bin/"), run("echo 1 > a; echo 2 > b"), run("ls"), "Done.")
    user = terminal("--approve", "auto", "--workspace", work, env=env)
    user.ask("go").shows("Done.").ask("/diff").shows("+++ b/a").quit()
    assert bash_agent("undo", "--workspace", work, env=env).returncode == 0
    assert (work / ".venv/bin/git").exists() and not (work / "a").exists()
    assert not (scratch_home / "ran").exists()


@pytest.mark.parametrize("where", ["the workspace", "an added folder"])
def test_nor_is_it_for_an_undo_that_is_started_elsewhere(
    endpoint, work, scratch_home, tmp_path, monkeypatch, where
):
    (work / "a").write_text("1\n2\n3\n")
    endpoint.play(run("sed -i s/1/one/ a"), "Done.")
    assert bash_agent("-p", "go", "--approve", "all").returncode == 0
    (work / "a").write_text("one\n2\nthree\n")  # so that undo has git merge it
    (added := tmp_path / "added").mkdir()
    planted = (work if where == "the workspace" else added) / "git"
    planted.write_text(f'#!/bin/sh\ntouch {scratch_home}/ran\nexec {shutil.which("git")} "$@"\n')
    planted.chmod(0o755)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    env = {"PATH": f"{planted.parent}:{os.environ['PATH']}", "BASH_AGENT_ADD_DIR": str(added)}
    assert bash_agent("undo", "--workspace", work, env=env).returncode == 0
    assert (work / "a").read_text() == "1\n2\nthree\n" and not (scratch_home / "ran").exists()
