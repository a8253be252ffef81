"""Git under `--approve auto`. `benchmarks.everyday` compares many more commands with bare runs."""

import os
import subprocess

import pytest
from support.processes import eventually
from support.shell import py, sh

pytestmark = pytest.mark.usefixtures("identity")


@pytest.fixture
def repo(work, outside, need, identity):
    """The workspace, cloned from `outside`, with a folder `pkg`."""
    need("git")
    sh("git init -qb main; mkdir pkg; echo 1 | tee top pkg/f; git add .; git commit -qm first", outside)
    sh(f"git clone -q {outside} .", work)
    return work


def unasked(session, *commands):
    for cmd in commands:
        result = session.execute(cmd)
        assert (result.exit_code, result.notes, session.asked) == (0, [], []), (result, session.notices)


@pytest.mark.older_systems
@pytest.mark.also_as_root
def test_a_branch_tracks_and_harmless_settings_need_no_question(auto, repo):
    session = auto()
    unasked(session, "git switch -c feat origin/main")
    assert sh("git rev-parse --abbrev-ref @{u}", repo) == "origin/main\n"
    unasked(
        session, "git branch -m renamed", "git config user.name Me", "git remote add up https://a.example/r"
    )
    assert all(session.undo_store.undo().complete for _ in range(4))
    assert (
        sh("git branch --show-current; git remote; grep -c feat .git/config; true", repo)
        == "main\norigin\n0\n"
    )


def test_a_submodule(auto, repo, outside):
    session = auto()
    unasked(session, f"git -c protocol.file.allow=always submodule -q add {outside} sub")
    unasked(session, "cd sub; git switch -qc x; echo 2 > top; git commit -qam inner")
    unasked(inner := auto(workspace=repo / "sub"), "echo 3 > top; git commit -qam again")
    assert inner.undo_store.undo().complete and sh("git log -1 --format=%s", repo / "sub") == "inner\n"


@pytest.mark.older_systems
@pytest.mark.also_as_root
def test_from_a_subfolder_git_has_the_whole_repository_and_nothing_else_does(auto, repo):
    (repo / "top").write_text("edited")
    session = auto("no", "no", "y", workspace=repo / "pkg")
    unasked(session, "echo 2 > f; git commit -qm b f", "git stash -q", "cd ..; git stash pop -q; cd pkg")
    for code in ("os.remove('../top')", "shutil.rmtree('../.git')"):
        assert session.execute("git status; " + py(code)).status == "declined"
    assert sh("git status -s; git log --format=%s", repo) == " M top\nb\nfirst\n"
    assert session.execute("sed -i s/edited/again/ ../top").exit_code == 0
    assert (repo / "top").read_text() == "again"


def test_a_separate_git_directory(auto, work, outside):
    sh(f"git init -q --separate-git-dir {outside}/g; touch f", work)
    unasked(auto(), "git add f; git commit -qm a")


def test_a_folder_cannot_claim_another_repository(auto, work, outside):
    sh("git init -q; git commit -qm a --allow-empty", outside)
    assert auto().execute(f"echo 'gitdir: {outside}/.git' > .git").status == "declined"
    (work / ".git").write_text(f"gitdir: {outside}/.git")
    assert auto().execute("git commit -qm b --allow-empty").status == "declined"
    assert sh("git log --format=%s", outside) == "a\n"


def test_a_linked_gitconfig_gives_new_repositories_its_hooks(auto, scratch_home, outside):
    sh(f"mkdir hooks; touch hooks/pre-push; git config --global init.templateDir {outside}", outside)
    sh("mv .gitconfig gitconfig; ln -s gitconfig .gitconfig", scratch_home)
    unasked(auto(), "git init -q new; test -e new/.git/hooks/pre-push")


def test_lfs_installs_its_own_hooks_and_existing_hooks_run(auto, repo, need):
    need("git-lfs")
    sh("printf '#!/bin/sh\ntouch ran' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit", repo)
    session = auto()
    unasked(
        session,
        "git lfs install --local",
        "git lfs track '*.bin'; echo x > a.bin; git add .; git commit -qm a",
    )
    assert "a.bin" in sh("git lfs ls-files", repo) and (repo / "ran").exists()
    unasked(session, "git worktree add -q inner", "cp -r . /tmp/r; mv /tmp/r copy")


@pytest.mark.parametrize(
    "cmd",
    [
        "git config core.fsmonitor ./x",
        "git config core.hooksPath pkg",
        "git config alias.st '!./x'",
        "git config alias.st '-c core.pager=./x log'",
        "git config include.path ../top",
        "git config filter.lfs.clean ./x",
        "git config credential.helper '!./x'",
        "git remote set-url origin 'ext::./x'",
        "git config submodule.a.update '!./x'",
        "git config extensions.worktreeConfig true; git config --worktree core.pager ./x",
        "git config core.worktree ~",
        "sh -c 'printf \"[core] pager = ./x\" >> $0' .git/config",
        "sh -c 'ln $0 link; printf \"[core]\\npager=./x\" >> link' .git/config",
        "sh -c 'cd .git/hooks; mv pre-push.sample pre-push'",
        "sh -c 'cd .git; mv hooks old; ln -s ../pkg hooks'",
        "sh -c 'cd .git/hooks; ln -s ../../top post-merge'",
        "sh -c 'cd .git/hooks; mkdir pre-push.d; touch pre-push.d/x'",
        "git init -q --bare b; sh -c 'touch b/hooks/post-receive'",
        "git init -q --separate-git-dir=g d; git -C d config core.pager ./x",
        "git commit -qm b --allow-empty; git rebase -x false -x ./x HEAD~",
        "sh -c 'cd .git; mkdir rebase-merge; ln -s ../../top rebase-merge/git-rebase-todo'",
        "sh -c 'ln -s ../top pkg/.git'",
    ],
)
def test_what_would_make_git_run_a_new_program_needs_a_yes(auto, repo, cmd):
    listing = "find . ! -type d ! -path '*/objects/*' | sort | xargs cksum"
    before, session = sh(listing, repo), auto("no", "y")
    assert session.execute(cmd).status == "declined" and sh(listing, repo) == before
    assert session.asked[0].judgement.grants == ()
    assert session.execute(cmd).status == "ran" and len(session.asked) == 2


@pytest.mark.older_systems
def test_a_job_can_track_a_branch_but_plant_nothing(auto, repo):
    session = auto()
    steps = "git switch -qc a origin/main; git config core.pager ./x; touch .git/hooks/pre-push"
    (repo / "job").write_text(f"until [ -e go ]; do sleep 0.02; done; {steps}")
    session.execute("sh job &")
    (repo / "go").touch()
    eventually(lambda: not session.bash.jobs[0].running)
    assert sh("git config --get-regexp 'pager|branch.a.remote'", repo) == "branch.a.remote origin\n"
    assert not (repo / ".git/hooks/pre-push").exists()


def test_a_hook_that_the_user_adds_meanwhile_is_not_the_commands(auto, repo):
    session = auto()
    session.execute("sh -c 'until [ -e go ]; do sleep 0.02; done; git branch a origin/main' &")
    sh("touch .git/hooks/pre-push go", repo)
    eventually(lambda: not session.bash.jobs[0].running)
    unasked(session, "touch b")
    assert (repo / ".git/hooks/pre-push").exists() and "stopped" not in str(session.notices)


@pytest.fixture(params=["gpg", "ssh", "ssh by its public key"])
def signing(request, repo, need, monkeypatch):
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    if request.param == "gpg":
        need("gpg", "gpg-agent")
        sh("gpg -q --batch --passphrase '' --quick-gen-key 'n <e@example.com>' ed25519; gpgconf -K all", repo)
    else:
        need("ssh-keygen")
        sh("mkdir ~/.ssh; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/id_ed25519; git config gpg.format ssh", repo)
        sh(f"git config user.signingkey ~/.ssh/id_ed25519{'.pub' if 'public' in request.param else ''}", repo)
    yield
    subprocess.run("gpgconf -K all", shell=True, capture_output=True)


@pytest.mark.usefixtures("signing")
def test_a_signed_commit_asks_once_and_that_can_last(auto, repo):
    session, commit = auto("project"), "git commit -qS --allow-empty -m signed"
    result = session.execute(commit)
    assert (result.exit_code, result.stderr, result.notes, len(session.asked)) == (0, "", [], 1)
    unasked(later := auto(), commit)
    assert "gpgsig" in sh("git cat-file commit HEAD", repo)
    keys = [os.path.expanduser(each) for each in ("~/.gnupg/private-keys-v1.d", "~/.ssh/id_ed25519")]
    assert later.execute(f"sh -c 'cp -r $0 stolen' {next(filter(os.path.exists, keys))}").status == "declined"


def test_the_users_own_template_and_hooks_path_count(auto, repo, outside):
    sh("mkdir -p ~/template/hooks; echo true > ~/template/hooks/pre-commit", repo)
    sh("git config --global init.templateDir ~/template; git config --global core.hooksPath .hooks", repo)
    unasked(session := auto(), f"git clone -q {outside} again")
    assert session.execute("mkdir .hooks; touch .hooks/pre-push").status == "declined"


@pytest.mark.parametrize("how", ["--shared", "--local"])
def test_objects_that_another_repository_lends(auto, repo, outside, how):
    sh(f"git clone -q {how} {outside} lent", repo)
    session = auto(workspace=repo / "lent")
    assert (
        session.execute("echo 1 > same; git add same; git commit -qm b").exit_code == 0
        and session.asked == []
    )
