import os
import time
from dataclasses import replace

import pytest
from effects.steps import BOTH_WAYS, ONLY_SCANNED, RECORDED, SCANNED, SURE, first_cmd
from effects.trees import picture, settle, sh, summary
from support.words import problems, said

from bash_agent import paths
from bash_agent.cancel import Cancel
from bash_agent.core import Caveat
from bash_agent.errors import Interrupted
from bash_agent.undo import coverage
from bash_agent.undo.errors import UndoError
from bash_agent.undo.selection import Selection
from bash_agent.undo.store import UndoStore
from bash_agent.wording.caveats import say


@pytest.fixture
def store(work):
    return UndoStore(work, max_bytes=1_000_000)


@pytest.fixture
def big(work):
    (work / "big.iso").write_bytes(os.urandom(2_000_000))
    (work / "small").write_text("small")


def agreed(*obstacles):
    return replace(RECORDED, obstacles=[*obstacles])


def held_files():
    return [file for file in paths.data_dir().glob("undo/*/held/*/*") if file.is_file()]


@ONLY_SCANNED
def test_a_file_that_no_snapshot_takes_is_named_before_and_after(work, big, run, store, rehearse, way):
    previews = (None, rehearse("rm big.iso"), rehearse("rm small"))
    plans = [store.plan(str(work), seen, Cancel(), way) for seen in previews]
    assert [(said(plan.gaps), [each.kind for each in plan.obstacles]) for plan in plans] == [
        (["big.iso (2.0 MB) is over the size budget"], []),
        ([], ["undo.budget"]),
        ([], []),
    ]
    assert said(run("rm big.iso small").notes) == ["big.iso is not saved, so that part cannot be undone."]
    outcome = store.undo()
    assert problems(outcome) == ["big.iso was not saved, so its content cannot be restored"]
    assert os.listdir(work) == ["small"]
    assert first_cmd(store.undo()) is None


def test_a_deletion_over_the_budget_costs_no_copy_either_way(work, big, run, store):
    before, inode = picture(work), (work / "big.iso").stat().st_ino
    assert run("rm big.iso").held_bytes == 2_000_000
    assert [file.stat().st_ino for file in held_files()] == [inode]
    run("echo more >> small")
    assert store.undo().complete and store.undo().complete and picture(work) == before
    assert ((work / "big.iso").stat().st_ino, (work / "big.iso").stat().st_nlink) == (inode, 1)
    assert store.redo().complete and store.undo().complete and picture(work) == before


@BOTH_WAYS
def test_a_file_over_the_budget_can_still_be_moved_back(work, big, run, store):
    before = picture(work)
    run("mkdir d; mv big.iso d/x; mv small big.iso")
    assert store.undo(SURE).complete
    assert picture(work) == before
    assert store.size() < 1_000_000


def test_a_copy_over_the_budget_stops_the_command_until_it_has_a_yes(work, big, run, store):
    before = picture(work)
    recording = run(cmd := "echo x > big.iso || rm small")
    assert (
        recording.stopped_by == [Caveat("undo.budget", (f"{work}/big.iso",), 2_000_000)]
        and picture(work) == before
    )
    assert not run(cmd, way=agreed(*recording.stopped_by)).stopped_by
    assert store.undo().complete and picture(work) == before


@ONLY_SCANNED
def test_the_only_remains_of_an_unsaved_file_are_not_removed(work, big, run, store):
    run("gzip -1 big.iso")
    assert said(store.undo().doubts) == ["big.iso.gz may be all that is left of a file that was not saved"]
    assert (work / "big.iso.gz").exists()


@BOTH_WAYS
def test_a_new_file_over_the_budget_can_be_undone_and_redone(work, run, store):
    run("head -c 2M /dev/urandom > new")
    after = picture(work)
    assert store.undo(SURE).complete and os.listdir(work) == []
    assert store.redo().complete and picture(work) == after


def test_a_file_that_outgrows_the_snapshot_during_the_question_stops_the_command(work, store):
    plan = store.plan(str(work), None, Cancel(), SCANNED)
    (work / "grown").write_bytes(bytes(2_000_000))
    with pytest.raises(UndoError, match="grown"), store.record("rm", plan, Cancel()):
        pytest.fail("ran unprotected")


REWRITE = "head -c 1600k /dev/urandom > f"


@pytest.fixture
def roomy(work):
    sh(f"echo thesis > thesis; {REWRITE}", work)
    return UndoStore(work, max_bytes=4_000_000)


def test_versions_that_the_same_turn_made_go_first_and_the_turn_still_comes_back(work, run, roomy):
    before = picture(work)
    recordings = [run(cmd, store=roomy, turn="t") for cmd in ("rm thesis", *[REWRITE] * 5)]
    assert (
        not any(each.stopped_by for each in recordings)
        and "versions between" in said(recordings[-1].notes)[0]
    )
    assert sum(file.stat().st_size for file in held_files()) < 4_000_000
    assert roomy.undo(Selection(last_turn=True)).complete and picture(work) == before


def test_versions_of_other_turns_stay_and_the_next_large_copy_is_asked_about(work, run, roomy):
    before = picture(work)
    stops = [bool(run(REWRITE, store=roomy, turn=str(turn)).stopped_by) for turn in range(3)]
    assert stops == [False, False, True] and not run("echo more >> thesis", store=roomy).stopped_by
    assert all(roomy.undo().complete for _ in range(3)) and picture(work) == before


def test_what_a_turn_only_moved_is_not_its_own_version(work, run, roomy):
    before = picture(work)
    for cmd in ("mv f g", "rm g", "head -c 5M /dev/urandom > h", "rm h", "touch n"):
        run(cmd, store=roomy, turn="t")
    assert roomy.undo(Selection(last_turn=True)).complete and picture(work) == before


def test_generated_files_make_room_and_their_undo_then_says_so(work, big, run, store):
    sh("mkdir -p node_modules/p; mv big.iso node_modules/p/index.js; touch node_modules/p/more.js", work)
    run("rm -r node_modules"), run("rm small")
    assert [file.stat().st_size for file in held_files()] == [5]
    assert store.undo().complete and not store.undo().complete


def test_steps_over_a_day_old_make_room_and_are_named(work, big, run, store, monkeypatch):
    run("rm big.iso")
    assert said(run("touch today").notes) == []
    later = time.time() + 25 * 3600
    monkeypatch.setattr(time, "time", lambda: later)
    assert "dropped step 1 (rm big.iso)" in said(run("touch tomorrow").notes)[0]
    assert [step.number for step in store.steps()] == [2, 3] and not held_files()


@ONLY_SCANNED
def test_bundled_files_come_back_and_an_early_snapshot_is_no_step(work, run, store):
    sh("mkdir d; for n in {1..300}; do echo $n > d/$n; done; chmod 400 d/7; ln d/8 twin", work)
    os.setxattr(work / "d/9", "user.tag", b"red")
    settle(work)  # or they would be too fresh to bundle
    store.snapshot_early(str(work), Cancel())
    sh("echo mine > d/1; rm d/200; echo new > d/150a", work)
    before = picture(work)
    assert store.steps() == [] and store.size() > 0
    assert summary(run("echo x > d/55").changes, work) == ["modified d/55"]
    run("rm -r d")
    assert store.undo(SURE).complete and store.undo(SURE).complete and picture(work) == before
    assert os.getxattr(work / "d/9", "user.tag") == b"red"


def test_steps_and_idle_stores_expire(work, run, outside, monkeypatch):
    idle = UndoStore(outside)
    run("touch old", store=idle, cwd=outside)
    run("touch old")
    later = time.time() + 3 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    run("touch new", store=(store := UndoStore(work, max_days=2)))
    assert [step.cmd for step in store.steps()] == ["touch new"]
    assert idle.size() == 0


def test_says_when_it_holds_space_and_clear_frees_it(work, run):
    store = UndoStore(work)
    (work / "junk").write_bytes(b"x" * 12_000_000)
    assert run("rm junk", store=store).held_bytes == 12_000_000
    assert UndoStore(work).clear() > 12_000_000
    assert (store.size(), first_cmd(store.undo())) == (0, None)
    run("touch n", store=store)
    assert store.undo().complete


@ONLY_SCANNED
def test_a_later_step_stores_only_what_changed(work, run):
    for number in range(20):
        (work / str(number)).write_bytes(os.urandom(100_000))
    run("true", store=(store := UndoStore(work)))
    first = set(paths.data_dir().glob("undo/*/contents/*"))
    run("echo x >> 7; mv 8 eight; cp 9 nine", store=store)
    assert (len(first), len(set(paths.data_dir().glob("undo/*/contents/*")) - first)) == (20, 1)


@ONLY_SCANNED
def test_a_huge_home_folder_is_not_copied(scratch_home, run, rehearse, monkeypatch):
    monkeypatch.setattr(coverage, "MAX_HOME_ENTRIES", 20)
    sh("mkdir -p h/photos; for n in {1..30}; do head -c 70k /dev/urandom > h/photos/$n; done", scratch_home)
    sh("echo x > notes", scratch_home)
    store = UndoStore(scratch_home)
    plan = store.plan(str(scratch_home), None, Cancel(), SCANNED)
    assert not plan.undoable
    assert (
        say(plan.gaps[0], store.workspace)
        == "the workspace is too large to save, but for the files directly in this folder"
    )
    before = picture(scratch_home / "h")
    for cmd, previewed in [("rm notes; mv h moved", False), ("rm h/photos/1; mv h/photos/2 h", True)]:
        preview = rehearse(cmd, workspace=scratch_home) if previewed else None
        assert said(run(cmd, preview, store=store, cwd=scratch_home).notes) == []
        assert store.undo(SURE).complete
        assert picture(scratch_home / "h") == before and (scratch_home / "notes").exists()
    assert len(list(paths.data_dir().glob("undo/*/contents/*"))) == 1
    recording = run("rm -r h", store=store, cwd=scratch_home)
    assert (summary(recording.changes, scratch_home), len(said(recording.notes))) == (["deleted h/"], 1)
    assert not store.undo().complete


def test_saving_can_be_interrupted(work, big, store):
    plan, cancel = store.plan(str(work), None, Cancel(), SCANNED), Cancel()
    cancel.requested = True
    with pytest.raises(Interrupted), store.record("rm", plan, cancel):
        pytest.fail("ran")
    assert store.steps() == []


def test_an_old_turn_goes_whole(work, big, run, store, monkeypatch):
    run("rm big.iso", turn="t"), run("rm small", turn="t")
    later = time.time() + 25 * 3600
    monkeypatch.setattr(time, "time", lambda: later)
    run("touch tomorrow", turn="u")
    assert [step.number for step in store.steps()] == [3]


def test_a_turn_with_a_command_that_ran_without_undo_does_not_all_come_back(work, big, run, store):
    run("rm small", turn="t")
    store.record_nothing("rm big.iso", turn="t")
    assert problems(store.undo(Selection(last_turn=True))) == [
        "rm big.iso was not saved: it ran without undo"
    ]
    assert (work / "small").exists()
