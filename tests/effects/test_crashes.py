"""A kill -9, a full disk or a damaged store loses nothing."""

import itertools
import os
import signal
import sqlite3
import time

import pytest
from effects.trees import picture, sh
from support.processes import eventually

from bash_agent import paths
from bash_agent.effects.undo import Selection, UndoError, UndoStore

SET_UP = "echo a > a; echo b > b; seq 30000 > big; mkdir d ro; echo c > d/c; echo r > ro/r; chmod 555 ro"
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


def test_a_kill_during_the_command_leaves_a_step(work, python, store):
    before = picture(work)
    python(f"with step('killed'): sh({CMD!r}, work); os.kill(os.getpid(), 9)", status=-signal.SIGKILL)
    outcome = store.undo()
    assert (outcome.cmd, outcome.complete) == ("killed", True)
    assert picture(work) == before


def test_what_changes_well_after_the_kill_may_be_the_users(work, python, store):
    python("with step('killed'): sh('rm a', work); os.kill(os.getpid(), 9)", status=-signal.SIGKILL)
    killed = time.time()
    eventually(lambda: time.time() > killed + 0.4)  # undo takes the first 0.3 s for the command's
    (work / "b").write_text("mine")
    assert store.undo().conflicts == ["b changed after bash-agent was killed"]
    assert [(work / name).read_text() for name in "ab"] == ["a\n", "mine"]


def test_a_kill_at_any_point_of_undo_is_finished_by_the_next(python):
    script = f"""
        before = picture(work)
        with step("cmd"):
            sh({CMD!r}, work)
        after = picture(work)
        del store
        for number in range(1, 1000):
            if not killed(number, lambda: UndoStore(work).undo()):
                break
            assert (done := UndoStore(work).undo()).complete and picture(work) == before, (number, done)
            assert UndoStore(work).redo().complete and picture(work) == after, number
        print(number)
    """
    assert int(python(KILL_AT_EVENT + script)) > 20


def test_a_killed_undo_of_a_turn_is_finished_by_a_plain_undo(python):
    script = """
        from bash_agent.effects.undo import Selection
        before = picture(work)
        for cmd in ("mv a t; mv b a", "mv t b; rm -r d; echo x >> big"):
            with store.record(cmd, store.plan(str(work), None, Cancel()), Cancel(), turn="t"):
                sh(cmd, work)
        after = picture(work)
        del store
        for number in range(1, 1000, 3):
            if not killed(number, lambda: UndoStore(work).undo(Selection(last_turn=True))):
                break
            has_begun = picture(work) != after
            assert UndoStore(work).undo(Selection(last_turn=not has_begun)).complete, number
            assert picture(work) == before, number
            assert UndoStore(work).redo().complete and picture(work) == after, number
        print(number)
    """
    assert int(python(KILL_AT_EVENT + script)) > 20


def test_a_kill_at_any_point_of_recording_loses_nothing(python):
    script = """
        def record():
            with step("cmd"):
                os.unlink("big")
                os.rename("a", "b")
        before = picture(work)
        for number in range(1, 1000):
            was_killed = killed(number, record)
            assert UndoStore(work).undo().complete and picture(work) == before, number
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
        from bash_agent.effects.changes import Change
        from bash_agent.effects.preview import Preview
        with step("rm a", Preview(True, "", [Change("deleted", f"{work}/a")])) as recording:
            os.unlink("a")
        assert store.undo().complete and os.path.exists("a")
        print(recording.notes)
    """
    assert "nearly full" in on_small_disk(script, paths.data_dir())


@pytest.mark.also_as_root
def test_a_command_that_fills_the_disk_can_be_undone(work, on_small_disk):
    script = """
        os.environ["XDG_DATA_HOME"] = str(work / "data")
        store = UndoStore(work)
        sh("echo a > a", work)
        with step("fill"):
            sh("rm a; cat /dev/urandom > junk || true", work)
        outcome = store.undo()
        assert outcome.complete, outcome
        print(sorted(os.listdir()))
    """
    assert on_small_disk(script, work) == "['a', 'data']\n"


def test_an_undo_that_runs_out_of_space_can_be_repeated(work, on_small_disk):
    script = """
        sh("head -c 2M /dev/urandom > large; echo a > a", work)
        before = picture(work)
        with step("shrink"):
            sh("echo short > large; rm a", work)
        sh("head -c 2M /dev/urandom > junk", work)
        print(store.undo().problems)
        assert sorted(os.listdir()) == ["a", "junk", "large"] and Path("large").read_text() == "short\\n"
        os.unlink("junk")
        assert store.undo().complete and picture(work) == before
    """
    assert "large could not be restored: No space left" in on_small_disk(script, work)


def test_a_damaged_copy_is_never_restored(work, run, store):
    run("echo new > big")
    next(paths.data_dir().glob("undo/*/contents/*")).write_text("rot")
    assert store.undo().problems == ["big could not be restored: its saved copy is damaged"]
    assert (work / "big").read_text() == "new\n"


def test_a_newer_or_broken_store_is_refused_and_can_be_cleared(work, python):
    python("with step('rm'): os.unlink('a')")
    [file] = paths.data_dir().glob("undo/*/store.db")
    with sqlite3.connect(file) as database:
        database.execute("PRAGMA user_version = 3")
    database.close()
    with pytest.raises(UndoError, match="format 3"):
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
                with own.record("rm", own.plan(str(work), None, Cancel()), Cancel()):
                    os.unlink(f"f{name}{number}")
        list(ThreadPoolExecutor(4).map(agent, range(4)))
    """)
    for step in reversed(store.steps()):
        assert store.undo(Selection(step.number)).complete
    assert [(work / name).read_text() for name in names] == [f"{name}\n" for name in names]
