"""One step out of the middle, one path, a whole turn: each can be foreseen, undone and redone."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from effects.steps import first_cmd
from effects.trees import picture, sh, summary, texts
from support.words import said

from bash_agent.errors import UsageError
from bash_agent.undo.opening import workspace_near
from bash_agent.undo.selection import Selection
from bash_agent.undo.store import UndoStore
from bash_agent.wording.effects import unified_diff

TURN = Selection(last_turn=True)


@pytest.fixture(autouse=True)
def tree(work):
    sh("seq 20 > a; echo bee > b; mkdir d; echo sea > d/c; echo dee > d/d", work)


def lines(work):
    return [line for line in (work / "a").read_text().split() if not line.isdecimal()]


def test_a_step_in_the_middle_keeps_the_later_ones_and_all_numbers(work, run, store):
    for cmd in ("rm b", "true", "echo x > x", "mv d e", "echo y > y"):
        run(cmd)
    assert summary(store.undo(Selection(1)).changes, work) == ["created b"]
    assert sorted(os.listdir(work)) == ["a", "b", "e", "x", "y"]
    assert first_cmd(store.undo(Selection(1))) is None
    run("touch z")
    assert [(step.number, step.undone) for step in store.steps()] == [(n, n == 1) for n in range(1, 6)]
    assert first_cmd(store.redo()) is None and store.redo(Selection(1)).complete and not (work / "b").exists()
    with pytest.raises(UsageError, match="no step 9"):
        store.undo(Selection(9))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("echo x > n", "echo y > n"),
        ("echo x > n", "mv n m"),
        ("echo x > n", "rm n"),
        ("rm b", "echo y > b"),
        ("mv b z", "echo more >> z"),
        ("mkdir n", "touch n/f"),
        ("rm d/c", "mv d e"),
        ("rm d/c", "rm -r d"),
        ("sed -i 5s/.*/x/ a", "sed -i 5s/.*/y/ a"),
        ("printf 'x\\0' >> a", "sed -i 1s/.*/y/ a"),
        ("chmod 600 b", "chmod 640 b"),
        ("chmod 700 d", "chmod 750 d"),
    ],
)
def test_a_later_step_that_depends_on_it_is_named_and_nothing_changes(work, run, store, first, second):
    before = picture(work)
    for cmd in (f"{first}; touch other", second):
        run(cmd)
    after = picture(work)
    outcome = store.undo(Selection(1))
    assert (outcome.blockers, outcome.complete, picture(work)) == ([(2, second)], False, after)
    assert store.undo().complete and store.undo().complete and picture(work) == before


def test_a_redo_names_the_undone_step_that_it_needs(work, run, store):
    run("mkdir n")
    run("touch n/f")
    store.undo(), store.undo()
    assert store.redo(Selection(2)).blockers == [(1, "mkdir n")]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_edits_to_other_lines_are_merged(work, run, store, need, ending):
    need("git")
    (work / "a").write_bytes("".join(f"{n}{ending}" for n in range(1, 21)).encode())
    run("sed -i 2s/2/first/ a")
    run("sed -i 10s/10/second/ a; chmod 755 a")
    sh("sed -i 19s/19/mine/ a", work)
    everything = (work / "a").read_bytes()
    outcome = store.undo(Selection(1))
    assert (outcome.complete, outcome.merged, lines(work)) == (True, [f"{work}/a"], ["second", "mine"])
    assert os.access(work / "a", os.X_OK)
    assert store.undo().complete and lines(work) == ["mine"] and not os.access(work / "a", os.X_OK)
    assert store.redo().complete and store.redo().complete and (work / "a").read_bytes() == everything


def test_without_git_an_edit_is_a_conflict(work, run, store, monkeypatch):
    run("sed -i 2s/2/first/ a")
    sh("sed -i 19s/19/mine/ a", work)
    monkeypatch.setenv("PATH", "/nowhere")
    assert said(store.undo().conflicts) == ["a has changed since"] and lines(work) == ["first", "mine"]


def test_a_turn_goes_back_and_forth_as_one(work, run, store):
    run("touch earlier", turn="1")
    before = picture(work)
    for cmd in ("mv d e; echo x >> a", "mv e f; rm b; touch t", "rm t f/c; mv a b"):
        run(cmd, turn="2")
    run("true", turn="3")
    after = picture(work)
    foreseen = store.undo(TURN, dry_run=True)
    assert picture(work) == after and list(store.kept.list()) == []
    outcome = store.undo(TURN)
    assert [step.number for step in outcome.steps] == [4, 3, 2] and outcome.changes == foreseen.changes
    assert picture(work) == before
    assert store.redo().complete and picture(work) == after
    assert store.undo(TURN).complete and first_cmd(store.undo(TURN)) == "touch earlier"


def test_the_users_edit_between_two_steps_of_a_turn_stays(work, run, store, need):
    need("git")
    run("sed -i 2s/2/first/ a", turn="t")
    sh("sed -i 19s/19/mine/ a; chmod 700 d", work)
    run("sed -i 10s/10/second/ a; rm d/c", turn="t")
    diff = unified_diff(store.diff(TURN).patches, str(work))
    assert "+first" in diff and "+second" in diff and "mine" not in diff
    assert store.undo(TURN).complete and lines(work) == ["mine"]
    assert (work / "d").stat().st_mode & 0o777 == 0o700


def test_the_users_version_that_a_turn_overwrote_is_kept_when_the_turn_is_forced_back(work, run, store):
    run("echo first > b", turn="t")
    (work / "b").write_text("mine")
    run("echo second > b", turn="t")
    assert said(store.undo(TURN).conflicts) and store.undo(TURN, force=True).complete
    assert "mine" in [Path(file.copy).read_text() for file in store.kept.list()]


def test_a_step_that_only_dates_a_folder_is_undone_and_redone(work, run, store):
    before = picture(work)
    run("touch -d 2001-02-03 d")
    after = picture(work)
    for _ in range(2):
        assert first_cmd(store.undo()) and picture(work) == before
        assert first_cmd(store.redo()) and picture(work) == after


def test_one_path_comes_from_the_last_step_that_changed_it(work, run, store):
    before = picture(work)
    run("rm -r d b")
    run("mv a z; mkdir -p n/m; touch n/m/f n/g")
    after = texts(work)
    for path, names in (("d/c", "d n z"), ("a", "a d n"), ("n/m", "a d n")):
        assert store.undo(Selection(path=f"{work}/{path}")).complete
        assert sorted(os.listdir(work)) == names.split()
    assert sorted(texts(work)) == ["a", "d/c", "n/g"]
    assert [step.partly_undone for step in store.steps()] == [True, True]
    assert first_cmd(store.undo(Selection(path=f"{work}/a"))) is None
    assert all(store.redo().complete for _ in range(3)) and texts(work) == after
    assert store.undo(Selection(path=f"{work}/d/c")).complete
    assert store.undo().complete and store.undo().complete and first_cmd(store.undo()) is None
    assert {name: node[:2] for name, node in picture(work).items()} == {n: v[:2] for n, v in before.items()}


def test_a_dry_run_foresees_conflicts(work, run, store):
    run("mkdir n; rm b d/c")
    sh("touch n/mine; rm -r d", work)
    foreseen, outcome = store.undo(dry_run=True), store.undo()
    assert (foreseen.changes, said(foreseen.conflicts)) == (outcome.changes, said(outcome.conflicts))
    assert len(said(outcome.conflicts)) == 2


def test_a_conversation_takes_back_its_own_steps(work, run, store):
    run("rm a", conversation="first")
    run("rm b", conversation="second")
    own = Selection(conversations={"first"})
    assert first_cmd(store.undo(own)) == "rm a" and (
        first_cmd(store.undo(own)),
        store.undo(own).next.number,
    ) == (None, 2)
    assert (
        first_cmd(store.redo(Selection(conversations={"second"}))) is None
        and first_cmd(store.redo(own)) == "rm a"
    )


def test_the_net_diff_applies_with_git(work, run, store, tmp_path, need):
    need("git")
    shutil.copytree(work, copy := tmp_path / "copy")
    for cmd in ("seq 5000 > long; echo x > gone", "sed -i 3d a; rm gone d/c", "printf 'no newline' >> b"):
        run(cmd, turn="t")
    subprocess.run(
        ["git", "apply"],
        cwd=copy,
        input=unified_diff(store.diff(TURN).patches, str(work)).encode(),
        check=True,
    )
    assert texts(copy) == texts(work) and "gone" in unified_diff(store.diff(Selection(1)).patches, str(work))


def found_from(folder):
    return UndoStore(Path(workspace_near(str(folder))))


def test_steps_are_found_from_a_subfolder_but_not_from_all_of_the_home_folder(work, run, scratch_home):
    run("rm b")
    assert found_from(work / "d").undo().complete and (work / "b").exists()
    sh("mkdir one two", scratch_home)
    run("touch one/f", store=UndoStore(scratch_home), cwd=scratch_home)
    assert [len(found_from(scratch_home / name).steps()) for name in ("one", "two")] == [1, 0]


def test_steps_follow_a_renamed_workspace(work, run, store):
    before = picture(work)
    run("rm -r b d/c")
    run("mv a d/z")
    work.rename(renamed := work.with_name('new "name" é'))
    found = found_from(renamed / "d")
    assert summary(found.steps()[1].changes, renamed) == ["moved a -> d/z"]
    assert found.undo().complete and found.undo().complete
    assert picture(renamed) == before and not work.exists()
    assert summary(run("rm a", store=found, cwd=renamed).changes, renamed) == ["deleted a"]


def test_a_new_folder_that_reuses_the_inode_is_another(work, run):
    run("rm b")
    shutil.rmtree(work)
    for number in range(20):
        (other := work.with_name(f"other{number}")).mkdir()
        assert found_from(other).steps() == []


@pytest.mark.parametrize(
    ("cmd", "start"), [("rm -r work", "."), ("rm -r work", "work/d"), ("mv work moved", "moved")]
)
def test_a_step_that_took_the_workspace_away_is_found(work, run, cmd, start):
    before = picture(work)
    run(f"cd .. && {cmd}")
    assert found_from(work.parent / start).undo().complete and picture(work) == before
    assert found_from(work.parent).redo().complete and not work.exists()
