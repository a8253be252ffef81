import os
import subprocess

import pytest


@pytest.fixture
def prepare(tmp_path, need):
    need("git")
    folder = tmp_path / "repository"
    folder.mkdir()

    def prepare(script):
        start = (
            "repo() { git init -q; git -c user.name=a -c user.email=a@b commit -q --allow-empty -m x; }; repo"
        )
        environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "GIT_CONFIG_NOSYSTEM": "1"}
        subprocess.run(["bash", "-ec", f"{start}; {script}"], cwd=folder, env=environment, check=True)
        return folder

    return prepare


NESTED = "mkdir inner; (cd inner; repo); git add inner 2>/dev/null"


@pytest.mark.parametrize(
    ("script", "verdict"),
    [
        ("git remote add origin ../other; git config branch.main.remote origin", "read_only"),
        ("touch .git/hooks/pre-commit", "read_only"),
        (NESTED, "read_only"),
        ("git config core.fsmonitor ./x", "confirm"),
        ("git config filter.a.clean ./x", "confirm"),
        ("git config diff.a.textconv ./x", "confirm"),
        ("git config include.path ../more", "confirm"),
        ("git config remote.origin.promisor true", "confirm"),
        ("echo '[core] fsmonitor = ./x' >> .git/config", "confirm"),
        ("printf '[core]\\nfsmonitor = ./x\\n' > .git/config.worktree", "confirm"),
        ("touch .git/hooks/post-index-change", "confirm"),
        ("git config core.hooksPath h; mkdir h; touch h/post-index-change", "confirm"),
        (f"{NESTED}; git -C inner config core.fsmonitor ./x", "confirm"),
        (
            "git config core.fsmonitor ./x; mv .git ../elsewhere; echo 'gitdir: ../elsewhere' > .git",
            "confirm",
        ),
        ("git config core.pager ./x; mv .git/* .; rmdir .git", "confirm"),
        ("rm .git/config; mkfifo .git/config", "confirm"),
    ],
)
def test_a_repository_that_could_start_a_program(prepare, judge_in, script, verdict):
    assert judge_in(prepare(script), "git status").verdict == verdict


def test_a_false_repository_does_not_hide_the_real_one_above(prepare, judge_in):
    folder = prepare("git config core.fsmonitor ./x; mkdir -p sub/.git")
    assert judge_in(folder / "sub", "git status").verdict == "confirm"


def test_the_narrow_grant_for_commits_ends_where_hooks_would_run(prepare, judge_in):
    folder = prepare(":")
    assert [grant.sort for grant in judge_in(folder, "git commit -m x").grants] == ["kind"]
    (folder / ".git/hooks").mkdir(exist_ok=True)
    (folder / ".git/hooks/pre-commit").touch()
    assert [grant.sort for grant in judge_in(folder, "git commit -m x").grants] == ["words"]
