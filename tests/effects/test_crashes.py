"""A kill -9, a full disk or a damaged store loses nothing."""

import itertools
import os
import signal
import sqlite3
from pathlib import Path

import pytest
from effects.steps import first_cmd
from effects.trees import picture, sh
from support.processes import eventually
from support.words import problems, said

from bash_agent import paths
from bash_agent.sandbox.recording.journal import is_locked
from bash_agent.undo.errors import UndoError
from bash_agent.undo.selection import Selection
from bash_agent.undo.store import UndoStore

SET_UP = "echo a > a; echo b > b; seq 30000 > big; mkdir d ro; echo c > d/c; echo r > ro/r; chmod 555 ro"
SET_UP += "; touch -r a b"  # or only chance would make them look alike
CMD = "mv a t; mv b a; mv t b; echo x >> big; rm -r d; echo f > d; chmod 755 ro; mv ro/r r; chmod 555 ro"
# Forks, so that dying at each of many points costs no start-up.
KILL_AT_EVENT = """
        import signal
        def killed(number, action):
            if not (child := os.fork()):
                left = [number]
                def count(event, _):
                    if event.startswith(("os.", "open")) and not event.startswith(("os.kill", "os.list")):
                        left[0] -= 1
                        if left[0] == 0:
                            os.kill(os.getpid(), signal.SIGKILL)
                sys.addaudithook(count)
                action()
                os._exit(0)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            assert status in (0, -signal.SIGKILL)
            return status != 0
"""


@pytest.fixture(autouse=True)
def tree(work):
    sh(SET_UP, work)


def test_after_a_kill_the_journal_becomes_a_step_and_later_work_is_not_in_it(work, python, store):
    before = picture(work)
    script = (
        f"with step('killed', None, RECORDED) as it: start({CMD!r}, it, work).wait(); os.kill(os.getpid(), 9)"
    )
    python(script, status=-signal.SIGKILL)
    (work / "mine").write_text("mine")
    outcome = store.undo()
    assert (first_cmd(outcome), outcome.complete) == ("killed", True)
    assert {**picture(work), ".": 0, "mine": 0} == {**before, ".": 0, "mine": 0} and (work / "mine").exists()


def test_after_a_kill_all_that_a_scan_finds_is_in_doubt(work, python, store):
    python("with step('killed'): sh('rm a', work); os.kill(os.getpid(), 9)", status=-signal.SIGKILL)
    (work / "b").write_text("mine")
    assert said(store.undo().doubts) == ["b may be another program's work"]
    assert [(work / name).read_text() for name in "ab"] == ["a\n", "mine"]


def test_a_file_whose_line_a_power_cut_took_from_the_journal_is_kept(work, python, store):
    script = "with step('cut', None, RECORDED) as it: start('rm a', it, work).wait(); os.kill(os.getpid(), 9)"
    python(script, status=-signal.SIGKILL)
    [journal] = paths.data_dir().glob("undo/*/watches/*/journal")
    eventually(lambda: not is_locked(str(journal.with_name("scribe"))))
    journal.write_bytes(journal.read_bytes()[:60])
    assert store.steps() == [] and [Path(file.copy).read_text() for file in store.kept.list()] == ["a\n"]


@pytest.mark.parametrize(
    ("set_up", "cmd"),
    [
        ("true", CMD),
        ("ln big twin; ln a ../far", "echo x > big; echo y >> a"),
        ("head -c 2M /dev/urandom | tee one > two", "rm one; echo x > two"),
        ("truncate -s 17M long; echo end >> long", "echo more >> long"),
    ],
    ids=["moves", "hard links", "large", "appended"],
)
def test_a_kill_at_any_point_of_undo_is_finished_by_the_next(work, python, set_up, cmd):
    sh(set_up, work)
    script = f"""
        before = picture(work)
        run({cmd!r})
        after = picture(work)
        del store
        for number in range(1, 1000):
            if not killed(number, lambda: UndoStore(work).undo()):
                break
            assert (done := UndoStore(work).undo()).complete and picture(work) == before, (number, done)
            assert (done := UndoStore(work).redo()).complete and picture(work) == after, (number, done)
        print(number)
    """
    assert int(python(KILL_AT_EVENT + script)) > 15


def test_a_killed_undo_of_a_turn_is_finished_by_a_plain_undo(python):
    script = """
        before = picture(work)
        for cmd in ("mv a t; mv b a", "mv t b; rm -r d; echo x >> big"):
            run(cmd, turn="t")
        after = picture(work)
        del store
        for number in range(1, 1000):
            if not killed(number, lambda: UndoStore(work).undo(Selection(last_turn=True))):
                break
            has_begun = picture(work) != after
            assert UndoStore(work).undo(Selection(last_turn=not has_begun)).complete, number
            assert picture(work) == before, number
            assert UndoStore(work).redo().complete and picture(work) == after, number
        print(number)
    """
    assert int(python(KILL_AT_EVENT + script)) > 20


@pytest.mark.parametrize("way", ["RECORDED", "SCANNED"])
def test_a_kill_at_any_point_of_saving_loses_nothing(python, way):
    script = f"""
        def record():
            with step("cmd", None, {way}) as recording:
                start("rm big; mv a b", recording, work).wait()
        before = picture(work)
        for number in range(1, 1000):
            was_killed = killed(number, record)
            assert UndoStore(work).undo(SURE).complete and picture(work) == before, number
            UndoStore(work).clear()
            if not was_killed:
                break
        print(number)
    """
    assert int(python(KILL_AT_EVENT + script)) > 20


@pytest.fixture
def on_small_disk(python, need):
    need("bwrap")

    def run(script, folder):
        folder.mkdir(parents=True, exist_ok=True)
        return python(script, mounts=["--size", 3 << 20, "--tmpfs", folder])

    return run


@pytest.mark.also_as_root
def test_a_command_does_not_start_if_the_store_is_full(work, on_small_disk):
    (work / "large").write_bytes(os.urandom(4 << 20))
    script = """
        try:
            with step("rm large"):
                os.unlink("large")
        except UndoError as error:
            print(error)
        os.rename("large", "../large")
        with step("rm a"):
            os.unlink("a")
        assert store.undo().complete and os.path.exists("a")
    """
    assert "is full" in on_small_disk(script, paths.data_dir())


def test_a_full_store_still_saves_what_the_preview_names(work, on_small_disk):
    (work / "large").write_bytes(os.urandom(4 << 20))
    script = """
        from bash_agent.core import Change, Effect
        with step("rm a", Effect(work, True, [Change("deleted", f"{work}/a")])) as recording:
            os.unlink("a")
        assert store.undo().complete and os.path.exists("a")
        print(said(recording.notes))
    """
    assert "nearly full" in on_small_disk(script, paths.data_dir())


@pytest.mark.also_as_root
def test_a_command_that_fills_the_disk_can_be_undone(work, on_small_disk):
    script = """
        os.environ["XDG_DATA_HOME"] = str(work / "data")
        store = UndoStore(work)
        sh("echo a > a", work)
        run("rm a; cat /dev/urandom > junk")
        outcome = store.undo()
        assert outcome.complete, outcome
        print(sorted(os.listdir()))
    """
    assert on_small_disk(script, work) == "['a', 'data']\n"


@pytest.mark.parametrize("store_is_there", [True, False])
def test_a_file_that_was_overwritten_until_the_disk_was_full_comes_back(work, on_small_disk, store_is_there):
    script = f"""
        if {store_is_there}:
            os.environ["XDG_DATA_HOME"] = str(work / "data")
        store = UndoStore(work)
        sh("head -c 700k /dev/urandom > a.bin", work)
        before = picture(work)["a.bin"]
        assert run("head -c 9M /dev/zero > a.bin").is_stored
        outcome = store.undo()
        assert outcome.complete and picture(work)["a.bin"] == before, outcome
    """
    on_small_disk(script, work)


def test_without_room_for_a_copy_the_file_is_not_changed_unless_that_has_a_yes(work, on_small_disk):
    script = """
        from dataclasses import replace
        os.environ["XDG_DATA_HOME"] = str(work / "data")
        store = UndoStore(work)
        sh("head -c 2M /dev/urandom > large", work)
        met = run("echo x > large").stopped_by
        assert [each.kind for each in met] == ["undo.disk"] and os.path.getsize("large") == 2 << 20
        with step("again", None, replace(RECORDED, obstacles=met)) as recording:
            start("echo x > large", recording, work).wait()
        print(said(recording.notes), store.undo().complete)
    """
    assert on_small_disk(script, work) == "['large is not saved, so that part cannot be undone.'] False\n"


def test_on_another_disk_a_large_deleted_file_waits_there(work, on_small_disk):
    script = """
        sh("head -c 2M /dev/urandom > large; echo a > a", work)
        before = picture(work)
        run("rm a")
        assert os.listdir() == ["large"]
        run("rm large"), run("rm -rf .[!.]*")
        [side] = os.listdir()
        assert store.undo().complete and store.undo().complete
        store.clear()
        assert {**picture(work), ".": 0} == {**before, ".": 0}
        print(side)
    """
    assert on_small_disk(script, work).startswith(".bash-agent-held-")


def test_an_undo_that_runs_out_of_space_can_be_repeated(work, on_small_disk):
    script = """
        sh("head -c 2M /dev/urandom > large; echo a > a", work)
        before = picture(work)
        run("echo short > large; rm a")
        sh("head -c 2M /dev/urandom > junk", work)
        print(problems(store.undo()))
        assert sorted(os.listdir()) == ["a", "junk", "large"] and Path("large").read_text() == "short\\n"
        os.unlink("junk")
        assert store.undo().complete and picture(work) == before
    """
    assert "large could not be restored: No space left" in on_small_disk(script, work)


def test_a_damaged_copy_is_never_restored(work, run, store):
    run("echo new > big")
    next(paths.data_dir().glob("undo/*/held/*/*")).write_text("rot")
    assert problems(store.undo()) == ["big could not be restored: its saved copy is damaged"]
    assert (work / "big").read_text() == "new\n"


def test_a_newer_or_broken_store_is_refused_and_can_be_cleared(work, python):
    python("with step('rm'): os.unlink('a')")
    [file] = paths.data_dir().glob("undo/*/store.db")
    with sqlite3.connect(file) as database:
        database.execute("PRAGMA user_version = 99")
    database.close()
    with pytest.raises(UndoError, match="format 99"):
        UndoStore(work).undo()
    file.write_bytes(b"rubbish" * 1000)
    with pytest.raises(UndoError, match="Delete"):
        UndoStore(work).undo()
    assert UndoStore(work).clear() > 0


def test_many_agents_at_once_lose_nothing(work, python, store):
    names = [f"f{agent}{number}" for agent, number in itertools.product(range(4), range(5))]
    sh(f"for name in {' '.join(names)}; do echo $name > $name; done", work)
    python("""
        from concurrent.futures import ThreadPoolExecutor
        def agent(name):
            own = UndoStore(work)
            for number in range(5):
                way = SCANNED if name % 2 else RECORDED
                with own.record("rm", own.plan(str(work), None, Cancel(), way), Cancel()) as recording:
                    start(f"rm f{name}{number}", recording, work).wait()
        list(ThreadPoolExecutor(4).map(agent, range(4)))
    """)
    for step in reversed(store.steps()):
        assert store.undo(Selection(step.number)).complete
    assert [(work / name).read_text() for name in names] == [f"{name}\n" for name in names]
