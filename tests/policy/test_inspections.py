"""Programs off the allowlist that are `read_only` when they only inspect."""

import os

import pytest

from bash_agent import Settings
from bash_agent.app.session import Session
from bash_agent.policy.guard import Guard
from bash_agent.shell.bash import Bash


@pytest.mark.parametrize("cmd", ["docker run x", "docker ps; docker rm x", "python3 -V && python3 x.py"])
def test_other_uses_stay_unlisted(judge, cmd):
    assert judge(cmd).verdict == "unlisted"


def test_a_replaced_allowlist_and_the_denylist_hold(tmp_path, judge_in):
    start = {"HOME": str(tmp_path.parent)}
    rules = [{}, {"allowlist": ["ls"]}, {"deny": ["docker"]}]
    verdicts = [judge_in(tmp_path, "docker ps", Guard(environment=start, **each)).verdict for each in rules]
    assert verdicts == ["read_only", "unlisted", "denied"]


@pytest.mark.parametrize(
    ("cmd", "name"),
    [
        ("pip list", "PYTHONPATH"),
        ("npm ls", "NODE_OPTIONS"),
        ("kubectl get pods", "KUBECONFIG"),
        ("docker ps", "DOCKER_HOST"),
        ("java -version", "JAVA_TOOL_OPTIONS"),
        ("python3 -V", "LD_PRELOAD"),
    ],
)
def test_not_once_an_earlier_command_steers_it(judge, cmd, name):
    assert judge(cmd).verdict == "read_only"
    assert judge(cmd, variables={name: "src"}).verdict != "read_only"


@pytest.mark.parametrize(("cmd", "file"), [("cargo -V", "rust-toolchain.toml"), ("go version", "go.mod")])
def test_not_where_the_project_chooses_the_toolchain(tmp_path, judge_in, cmd, file):
    assert judge_in(tmp_path, cmd).verdict == "read_only"
    (tmp_path / file).touch()
    assert judge_in(tmp_path, cmd).verdict == "unlisted"


def test_not_for_the_workspaces_own_program_even_from_a_subfolder(tmp_path, judge_in):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/pip").touch(0o755)
    start = {"HOME": "/nonexistent", "PATH": f"{tmp_path}/bin:{os.defpath}"}
    judgement = judge_in(
        tmp_path / "src", "pip list", Guard(environment=start), start, workspace=str(tmp_path)
    )
    assert judgement.verdict == "unlisted"


@pytest.mark.parametrize(
    "cmd", ["python3 --version", "pip3 list", "dpkg -l bash", "apt-cache policy bash", "ssh -V", "perl -v"]
)
def test_it_runs_unasked_and_prints_what_it_prints_bare(need, work, cmd):
    need(cmd.split()[0])
    with Session(Settings(approve="reads")) as session, Bash(cwd=work) as bash:
        walled, bare = session.execute(cmd), bash.run(cmd)
    assert (walled.status, walled.exit_code, walled.stdout) == ("ran", 0, bare.stdout)
    assert walled.stdout or walled.stderr
