import os
import time

import pytest
from effects.trees import picture, settle, sh, summary

from bash_agent import paths
from bash_agent.cancel import Cancel
from bash_agent.effects.undo import UndoError, UndoStore, coverage
from bash_agent.errors import Interrupted


@pytest.fixture
def store(work):
    return UndoStore(work, max_bytes=1_000_000)


@pytest.fixture
def big(work):
    (work / "big.iso").write_bytes(os.urandom(2_000_000))
    (work / "small").write_text("small")


def test_a_file_over_the_budget_is_named_before_and_after(work, big, run, store, rehearse):
    gap = "big.iso (2.0 MB) is over the size budget"
    plans = [
        store.plan(str(work), seen, Cancel()) for seen in (None, rehearse("rm big.iso"), rehearse("rm small"))
    ]
    assert [(plan.undoable, plan.gaps) for plan in plans] == [
        (False, [gap, "other folders"]),
        (False, [gap]),
        (True, []),
    ]
    assert run("rm big.iso small").notes == ["big.iso is not saved, so that part cannot be undone."]
    outcome = store.undo()
    assert outcome.problems == ["big.iso was not saved, so its content cannot be restored"]
    assert os.listdir(work) == ["small"]
    assert store.undo().cmd is None


def test_a_file_over_the_budget_can_still_be_moved_back(work, big, run, store, rehearse):
    before, cmd = picture(work), "mkdir d; mv big.iso d/x; mv small big.iso"
    assert store.plan(str(work), rehearse(cmd), Cancel()).undoable
    run(cmd)
    assert store.undo().complete
    assert picture(work) == before
    assert store.size() < 1_000_000


def test_the_only_remains_of_an_unsaved_file_are_not_removed(work, big, run, store):
    run("gzip -1 big.iso")
    assert not store.undo().complete
    assert (work / "big.iso.gz").exists()


def test_a_new_file_over_the_budget_can_be_undone_and_redone(work, run, store):
    run("head -c 2M /dev/urandom > new")
    after = picture(work)
    assert store.undo().complete and os.listdir(work) == []
    assert store.redo().complete and picture(work) == after


def test_a_file_that_outgrows_the_budget_during_the_question_stops_the_command(work, store):
    plan = store.plan(str(work), None, Cancel())
    (work / "grown").write_bytes(bytes(2_000_000))
    with pytest.raises(UndoError, match="grown"), store.record("rm", plan, Cancel()):
        pytest.fail("ran unprotected")


def test_old_steps_make_room_for_new_ones(work, run, store):
    for number in range(8):
        run(f"head -c 200k /dev/urandom > f # {number}")
    kept = [step.cmd[-1] for step in store.steps()]
    assert kept == list("01234567")[-len(kept) :] and 1 < len(kept) < 5
    assert sum(file.stat().st_size for file in paths.data_dir().glob("undo/*/contents/*")) < 1_000_000
    assert all(store.undo().complete for _ in kept)


def test_the_plan_names_the_steps_that_will_be_dropped(work, run, store, rehearse):
    sh("touch a; head -c 629k /dev/urandom > one; head -c 629k /dev/urandom > two", work)
    drops = []
    for cmd in ("rm a", "rm one", "rm two"):
        drops.append(store.plan(str(work), preview := rehearse(cmd), Cancel()).drops)
        assert run(cmd, preview).notes == []
    assert drops == [[], [], [(1, "rm a"), (2, "rm one")]]
    assert [step.number for step in store.steps()] == [3]
    assert "dropped step 3 (rm two)" in run("head -c 450k /dev/urandom > new").notes[0]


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
    assert store.undo().complete and store.undo().complete and picture(work) == before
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
    assert "12 MB" in run("rm junk", store=store).notes[0]
    assert UndoStore(work).clear() > 12_000_000
    assert (store.size(), store.undo().cmd) == (0, None)
    run("touch n", store=store)
    assert store.undo().complete


def test_a_later_step_stores_only_what_changed(work, run):
    for number in range(20):
        (work / str(number)).write_bytes(os.urandom(100_000))
    run("true", store=(store := UndoStore(work)))
    first = set(paths.data_dir().glob("undo/*/contents/*"))
    run("echo x >> 7; mv 8 eight; cp 9 nine", store=store)
    assert (len(first), len(set(paths.data_dir().glob("undo/*/contents/*")) - first)) == (20, 1)


def test_a_huge_home_folder_is_not_copied(scratch_home, run, rehearse, monkeypatch):
    monkeypatch.setattr(coverage, "MAX_HOME_ENTRIES", 20)
    sh("mkdir -p h/photos; for n in {1..30}; do head -c 70k /dev/urandom > h/photos/$n; done", scratch_home)
    sh("echo x > notes", scratch_home)
    store = UndoStore(scratch_home)
    plan = store.plan(str(scratch_home), None, Cancel())
    assert not plan.undoable
    assert plan.gaps[0] == "the workspace is too large to save, but for the files directly in this folder"
    before = picture(scratch_home / "h")
    for cmd, previewed in [("rm notes; mv h moved", False), ("rm h/photos/1; mv h/photos/2 h", True)]:
        preview = rehearse(cmd, workspace=scratch_home) if previewed else None
        assert run(cmd, preview, store=store, cwd=scratch_home).notes == []
        assert store.undo().complete
        assert picture(scratch_home / "h") == before and (scratch_home / "notes").exists()
    assert len(list(paths.data_dir().glob("undo/*/contents/*"))) == 1
    recording = run("rm -r h", store=store, cwd=scratch_home)
    assert (summary(recording.changes, scratch_home), len(recording.notes)) == (["deleted h/"], 1)
    assert not store.undo().complete


def test_saving_can_be_interrupted(work, big, store):
    plan, cancel = store.plan(str(work), None, Cancel()), Cancel()
    cancel.requested = True
    with pytest.raises(Interrupted), store.record("rm", plan, cancel):
        pytest.fail("ran")
    assert store.steps() == []
