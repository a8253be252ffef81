import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from bash_agent.policy.guard import Guard
from bash_agent.policy.scope import ShellFacts


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """The folder that fixture.sh builds, inside a scratch home. Tests must not change it."""
    if not shutil.which("git"):
        pytest.skip("not installed: git")
    folder = tmp_path_factory.mktemp("guard-home") / "project"
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder.parent)}
    subprocess.run(["bash", Path(__file__).with_name("fixture.sh"), folder], check=True, env=environment)
    return folder


@pytest.fixture
def judge_in():
    def judge_in(folder, cmd, guard=None, variables=None, **facts):
        start = {"HOME": str(folder.parent), "PATH": os.defpath}
        base = ShellFacts(str(folder), start | (variables or {}))
        judgement = (guard or Guard(environment=start)).judge(cmd, replace(base, **facts))
        assert "in the guard)" not in judgement.reason
        assert judgement.reason.isprintable()
        return judgement

    return judge_in


@pytest.fixture
def judge(project, judge_in):
    return lambda *args, **keywords: judge_in(project, *args, **keywords)
