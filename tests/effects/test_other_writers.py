"""Undo takes back only what the command did, and never destroys an only copy."""

import os
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from effects.trees import picture, sh, summary, texts
from support.processes import eventually

from bash_agent.cancel import Cancel
from bash_agent.effects.undo import Selection, UndoStore, processes

HOLDS_IT_OPEN = """
    import time
    log = open("app.log", "a", buffering=1)
    print()
    while True:
        log.write("line\\n"), time.sleep(0.002)
"""
REOPENS_IT = """
    import time
    print()
    while True:
        with open("app.log", "a") as log:
            log.write("line\\n")
        time.sleep(0.002)
"""


@pytest.fixture(autouse=True)
def tree(work):
    sh("echo one > a; echo bee > b; echo start > app.log", work)


def editor(work):
    """Saves as editors do: one file in place, one by a rename, and one new."""

    def save():
        eventually((work / "out").exists)
        (work / "a").write_text("saved a")
        (work / "b~").write_text("saved b")
        (work / "b~").rename(work / "b")
        (work / "new").write_text("saved new")

    return save


@pytest.fixture
def nap(work, tmp_path, monkeypatch):
    """`.cmd` sleeps until `.editor` has saved, and undo has looked at it before and after that."""
    os.mkfifo(fifo := tmp_path / "wake")
    looks, sample = [], processes.SleepLog.sample
    monkeypatch.setattr(processes.SleepLog, "sample", lambda log: (sample(log), looks.append(log)))

    def after_some_looks():
        seen = len(looks)
        eventually(lambda: len(looks) > seen + 3)

    def save():
        with fifo.open("w"):
            after_some_looks(), editor(work)(), after_some_looks()

    return SimpleNamespace(cmd=f"read -r < {fifo}", editor=save)


SAVED = {"a": "saved a", "b": "saved b", "new": "saved new", "app.log": "start\n"}


@pytest.mark.parametrize("previewed", [True, False])
def test_what_an_editor_saves_during_the_command_stays(work, run, rehearse, store, nap, previewed):
    preview = rehearse("echo x > out") if previewed else None
    recording = run(f"echo x > out; {nap.cmd}", preview, meanwhile=nap.editor)
    assert summary(recording.changes, work) == ["created out"]
    outcome = store.undo(force=True)
    assert outcome.complete and [line.split()[0] for line in outcome.left_alone] == ["a", "b", "new"]
    run("touch later")
    assert texts(work) == SAVED | {"later": ""}


BUSY = "echo x > out; until [ -e new ]; do :; done"


def test_a_preview_tells_even_while_the_command_is_busy(work, run, rehearse, store):
    recording = run(BUSY, rehearse("echo x > out"), meanwhile=editor(work))
    assert "not in the preview" in recording.notes[0]
    assert store.undo().complete and texts(work) == SAVED
    assert store.undo(Selection(1, path=f"{work}/a"), force=True).complete
    assert texts(work) == SAVED | {"a": "one\n"}


def test_where_nothing_can_tell_the_files_are_listed_and_kept_whatever_runs_next(work, run):
    store = UndoStore(work, max_bytes=1_000_000)
    run(BUSY, meanwhile=editor(work), store=store)
    outcome = store.undo()
    assert [os.path.basename(path) for path in outcome.unsure] == ["a", "b", "new", "out"]
    for _ in range(4):
        run("head -c 400k /dev/urandom > big", store=store)
    store.clear()
    assert {file.id for file in store.kept.list()} == {outcome.kept_id}
    written = [Path(path) for path in store.kept.restore(outcome.kept_id[-4:])]
    assert [file.read_text() for file in written] == ["saved a", "saved b", "saved new", "x\n"]
    assert written[2] == work / "new" and (work / "a").read_text() == "one\n"


def test_kept_versions_expire_but_those_of_force_do_not(work, run, store, monkeypatch):
    run("echo new > a; echo new > b")
    (work / "a").write_text("mine")
    store.undo(force=True)
    now = time.time()
    for days, expected in ((13, ["a", "b"]), (15, ["a"])):
        monkeypatch.setattr(time, "time", lambda days=days: now + days * 86_400)
        run("true", store=UndoStore(work))
        assert sorted(os.path.basename(file.path) for file in store.kept.list()) == expected


def test_a_save_over_the_commands_own_change_is_a_conflict(work, run, rehearse, store, nap):
    run(f"echo x > out; echo x > a; {nap.cmd}", rehearse("echo x > out; echo x > a"), meanwhile=nap.editor)
    assert store.undo().conflicts == ["a changed while the command was asleep"]
    assert texts(work) == SAVED


def test_a_command_that_waits_on_a_socket_may_have_a_server_work_for_it(work, run, store, neighbours, nap):
    port = neighbours.commands[0].rpartition("/")[2]
    recording = run(f"exec 3<>/dev/tcp/127.0.0.1/{port}; echo x > out; {nap.cmd}", meanwhile=nap.editor)
    assert len(recording.changes) == 4


@pytest.mark.parametrize("writer", [HOLDS_IT_OPEN, REOPENS_IT], ids=["open", "reopened"])
@pytest.mark.parametrize("previewed", [True, False])
def test_a_busy_log_joins_no_step(work, run, rehearse, store, program, writer, previewed):
    program(writer)
    size = lambda: (work / "app.log").stat().st_size  # noqa: E731

    def let_it_grow():
        before = size()
        eventually(lambda: size() > before)

    for cmd in ("rm a", "mv b c"):
        run(cmd, rehearse(cmd) if previewed else None, meanwhile=let_it_grow)
        let_it_grow()
    inode, length = (work / "app.log").stat().st_ino, size()
    for cmd in ("mv b c", "rm a"):
        outcome = store.undo()
        assert (outcome.cmd, outcome.complete) == (cmd, True) and outcome.left_alone[0].startswith("app.log")
    assert sorted(os.listdir(work)) == ["a", "app.log", "b"]
    assert (work / "app.log").stat().st_ino == inode and size() >= length


@pytest.mark.parametrize("source", ["proc", "lsof"])
def test_an_open_file_is_not_replaced(work, run, rehearse, store, program, need, monkeypatch, source):
    if source == "lsof":
        need("lsof")
        monkeypatch.setattr(processes, "_PROC", "/nowhere")
    run("echo new > a; echo new > b")
    holder = program("files = open('a', 'a'), open('b'); print(); input()")
    for cmd in ("echo more >> a", "echo more >> a; chmod 700 a", "chmod 700 a; mv a moved"):
        plan = store.plan(str(work), rehearse(cmd), Cancel())
        assert not plan.undoable and f"process {holder.pid}" in plan.gaps[0]
    assert store.plan(str(work), rehearse("chmod 700 a"), Cancel()).undoable
    outcome = store.undo()
    assert f"process {holder.pid}" in outcome.problems[0] and f"process {holder.pid}" in outcome.conflicts[0]
    assert not store.undo(force=True).complete
    assert (texts(work)["a"], texts(work)["b"]) == ("new\n", "bee\n")
    holder.kill(), holder.wait()
    assert store.undo().complete and texts(work)["a"] == "one\n"


def test_a_file_that_arrived_after_the_preview_is_not_removed(work, run, rehearse, store, scratch_home):
    sh("mkdir Downloads; echo a > Downloads/a.pdf", scratch_home)
    preview = rehearse(cmd := "mv ~/Downloads/*.pdf .")
    sh("echo only > Downloads/b.pdf", scratch_home)
    run(cmd, preview)
    assert store.undo().left_alone == ["b.pdf was not in the command's preview"]
    run("touch later")
    assert (work / "b.pdf").read_text() == "only\n" and os.listdir(scratch_home / "Downloads") == ["a.pdf"]


@pytest.mark.parametrize(
    "cmd",
    [
        "mv ~/c/app ~/c/app.$(date +%s%N)",
        "mv ~/c/app/rc ~/c/app/rc.$RANDOM$RANDOM",
        "cp -a ~/c/app ~/c/app.$(date +%s%N)",
        "d=~/c/old/$(date +%s%N); mkdir -p $d; mv ~/c/app a $d",
        "mv ~/c/app app.$(date +%s%N)",
        "tar czf $(date +%s%N).tgz a; echo x > $(mktemp -p .)",
    ],
)
def test_a_name_that_depends_on_the_clock_is_undone_as_promised(
    cmd, work, run, rehearse, store, scratch_home
):
    sh("mkdir -p c/app/sub; echo rc > c/app/rc; echo deep > c/app/sub/f", scratch_home)
    look = lambda: (picture(work), picture(scratch_home / "c"))  # noqa: E731
    before, preview = look(), rehearse(cmd)
    assert store.plan(str(work), preview, Cancel()).undoable
    run(cmd, preview)
    after = look()
    assert store.undo().complete and look() == before
    assert store.redo().complete and look() == after


def test_a_command_that_changed_only_what_is_not_watched_bars_a_plain_undo(work, run, store, outside):
    run("rm a")
    run(cmd := f"touch {outside}/x")
    for _ in range(2):
        outcome = store.undo()
        assert (outcome.steps, outcome.unrecorded.cmd, outcome.next) == ([], cmd, (1, "rm a"))
    run("rm b")
    assert store.undo().cmd == "rm b" and store.undo().unrecorded and not (work / "a").exists()
    assert store.undo(Selection(1)).complete and (work / "a").exists()


def test_it_does_so_also_after_an_undone_step(work, run, store):
    run("rm a"), run("rm b"), store.undo(), run("true")
    assert store.undo().unrecorded.cmd == "true" and not (work / "a").exists()


def test_a_command_that_is_known_to_change_nothing_does_not(work, run, rehearse, store):
    run("rm a", turn="t")
    run("true", turn="t")
    run("rm b", turn="t")
    run("true", rehearse("true"))
    run("true", confined=True)
    assert [store.undo().cmd for _ in range(3)] == ["rm b", "rm a", None]
