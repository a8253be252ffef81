"""A repository is told of, and goes back, alike however git stores it."""

import json
import os
import subprocess
import sys

import pytest
from effects.steps import BOTH_WAYS
from effects.trees import settle, sh, texts
from support.program import bash_agent

from bash_agent.wording.changes import change_rows

LAYOUTS = {
    "plain": "git init -q",
    "split index": "git init -q; git config core.splitIndex true; git config splitIndex.maxPercentChange 0",
    "separate": "git init -q --separate-git-dir ~/store",
    "separate, inside": "git init -q --separate-git-dir store; echo /store >> store/info/exclude",
    "sha256": "git init -q --object-format=sha256",
    "reftable": "git init -q --ref-format=reftable",
    "reftable, split and separate": (
        "git init -q --ref-format=reftable --separate-git-dir ~/store; git config core.splitIndex true"
    ),
}
HISTORY = "seq 9 > a; echo bee > b; git add a b; git commit -qm first; echo more >> b; git commit -qam second"
DIRTY = "echo mine >> a"
RESET = "git reset -q --hard HEAD~"
LOSSES = ["LOSES WORK discards uncommitted changes to a", "LOSES WORK drops 1 commit from main"]


def only(*layouts):
    return pytest.mark.parametrize("layout", layouts)


@pytest.fixture(params=[*LAYOUTS][1:])
def layout(request):
    return request.param


@pytest.fixture(autouse=True)
def repository(layout, git, work, tmp_path, monkeypatch):
    if "reftable" in layout:
        monkeypatch.setenv("PATH", f"{sys.prefix}/newer-git/bin:{os.environ['PATH']}")  # see .ci/run
        probe = ["git", "init", "--ref-format=reftable", tmp_path / "probe"]
        if subprocess.run(probe, capture_output=True).returncode:
            pytest.skip("not installed: git 2.45 or later")
    sh(f"{LAYOUTS[layout]}; {HISTORY}", work)


@pytest.fixture
def state(git, work):
    def state():
        git("fsck --strict")
        asked = ("log --all --format=%H%d", "reflog", "ls-files -s", "status -sb")
        return [*map(git, asked), (work / "a").read_text(), (work / "b").read_text()]

    return state


@pytest.fixture
def told(rehearse, run, work):
    """The lines of the preview, which must also be those of the real run. Less the git directory's name."""

    def lines(changes):
        rows = (f"{row.text} {', '.join(row.items)}".strip() for row in change_rows(changes, str(work)))
        return [row.replace("~/", "").replace(" in store:", "").replace(" in store", "") for row in rows]

    def told(cmd, setup=":", cwd=work):
        sh(setup, work)
        settle(work)
        foreseen = lines((preview := rehearse(cmd, cwd=cwd)).changes)
        assert lines(run(cmd, preview, cwd=cwd).changes) == foreseen
        return foreseen

    return told


@BOTH_WAYS
def test_a_hard_reset_is_told_and_goes_back_whole(told, state, store, work):
    sh(DIRTY, work)
    before = state()
    assert told(RESET) == [*LOSSES, "modifies 1 file b"]
    after = state()
    assert store.undo().complete and state() == before
    assert store.redo().complete and state() == after != before


@pytest.mark.parametrize(
    ("setup", "cmd", "expected"),
    [
        (DIRTY, "git add a", "git stages a"),
        (DIRTY, "git commit -qam x --amend", "git rewrites 1 commit on main"),
        (":", "git switch -q --detach; git switch -qc side", "git new branch side"),
        (f"{DIRTY}; git stash -q; echo > a; git stash -q", "git stash clear", "LOSES WORK drops 2 stashes"),
        (f"{DIRTY}; git commit -qam x; git revert -n HEAD", "git revert --quit", "git aborts the revert"),
    ],
)
def test_other_commands_name_none_of_its_files(told, state, store, work, setup, cmd, expected):
    sh(setup, work)
    before = state()
    first, *rest = told(cmd)
    assert first == expected and rest in ([], ["switches to branch side"])
    assert store.undo().complete and state() == before


def test_a_linked_work_tree(told, git, work):
    sh("git worktree add -q w; git reset -q --hard HEAD~", work)
    assert told(RESET, "echo mine >> w/a", work / "w") == [
        "LOSES WORK discards uncommitted changes to w/a",
        "LOSES WORK drops 1 commit from w",
        "modifies 1 file w/b",
    ]


@pytest.mark.parametrize(
    ("cmd", "since"),
    [
        (RESET, "git commit -qm user --allow-empty"),
        (RESET, "echo user >> a"),
        ("git add a", "git commit -qm x"),
    ],
)
def test_it_goes_back_with_its_files_or_not_at_all(told, state, store, work, cmd, since):
    told(cmd, DIRTY)
    sh(since, work)
    before = state()
    assert not store.undo().complete and state() == before


def test_a_look_at_the_status_does_not_bar_the_undo(told, state, store, work):
    before = state()
    told(RESET)
    sh("touch -d 2001-01-01 a; git status", work)
    assert store.undo().complete and state() == before


@only("split index")
def test_undo_leaves_no_index_without_its_shared_part(told, state, store, work):
    before = state()
    told("touch -d 2001-01-01 a; git status")
    assert store.undo().complete and state() == before
    told("git rm -q --cached b")
    sh("touch -d 2002-01-01 a; git -c splitIndex.sharedIndexExpire=now status", work)
    after = state()
    assert state() == (before if store.undo().complete else after)


@only("reftable")
@pytest.mark.parametrize("cmd", ["rm .git/reftable/*.ref", "echo junk > .git/reftable/tables.list"])
def test_damage_is_listed_plainly(told, cmd):
    [line] = told(cmd)
    assert line.startswith(("DELETES", "OVERWRITES")) and ".git/reftable/" in line


@only("plain")
def test_a_users_folder_does_not_pass_for_a_git_directory(told, work):
    sh("git clone -q --bare . bare; git -C bare worktree add -q main; mkdir own; touch own/index", work)
    assert told(RESET, "echo mine >> bare/main/a", work / "bare/main")[:2] == [
        "LOSES WORK discards uncommitted changes to bare/main/a",
        "LOSES WORK in bare: drops 1 commit from main",
    ]
    assert "own/index" in str(told("git init -q --bare --template= own; echo x > own/index"))


@only("separate", "reftable, split and separate")
def test_from_the_command_line(state, work, need):
    need("bwrap")
    sh(DIRTY, work)
    before = state()
    seen = json.loads(bash_agent("preview", "--json", RESET).stdout)
    assert seen["undoable"] and [each["path"] for each in seen["changes"] if each.get("role") != "git"] == [
        "a",
        "b",
    ]
    ran = bash_agent("run", "-y", RESET)
    assert "drops 1 commit from main" in ran.stderr and "discards uncommitted changes to a" in ran.stderr
    assert "mine" not in texts(work)["a"] and bash_agent("undo").returncode == 0 and state() == before
