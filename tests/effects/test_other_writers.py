"""Undo takes back only what the command did, and never destroys an only copy."""

import os
import time
from pathlib import Path

import pytest
from effects.steps import BOTH_WAYS, ONLY_SCANNED, RECORDED, SURE, first_cmd
from effects.trees import picture, sh, summary, texts
from support.processes import eventually
from support.words import problems, said

from bash_agent import paths
from bash_agent.cancel import Cancel
from bash_agent.undo import processes
from bash_agent.undo.selection import Selection
from bash_agent.undo.store import UndoStore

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


SAVED = {"a": "saved a", "b": "saved b", "new": "saved new", "app.log": "start\n"}
BUSY = "echo x > out; until [ -e new ]; do :; done"


def test_what_an_editor_saves_during_the_command_is_not_its_work(work, run, store):
    recording = run(BUSY, meanwhile=editor(work))
    assert summary(recording.changes, work) == ["created out"] and not said(recording.notes)
    assert store.undo(force=True).complete and texts(work) == SAVED


@ONLY_SCANNED
def test_a_scan_leaves_in_doubt_what_the_preview_did_not_name(work, run, rehearse, store):
    recording = run(BUSY, rehearse("echo x > out"), meanwhile=editor(work))
    assert [os.path.basename(path) for path in recording.in_doubt] == ["a", "b", "new"]
    outcome = store.undo()
    assert said(outcome.doubts) == [f"{name} may be another program's work" for name in ("a", "b", "new")]
    assert not outcome.complete and texts(work) == SAVED
    assert store.undo(Selection(1, path=f"{work}/a", with_doubts=True)).complete
    assert texts(work) == SAVED | {"a": "one\n"}


@ONLY_SCANNED
def test_what_goes_after_a_yes_to_the_doubts_is_kept_whatever_runs_next(work, run):
    store = UndoStore(work, max_bytes=1_000_000)
    run(BUSY, meanwhile=editor(work), store=store)
    outcome = store.undo(SURE)
    assert [os.path.basename(path) for path in outcome.unsure] == ["a", "b", "new", "out"]
    for _ in range(4):
        run("head -c 400k /dev/urandom > big", store=store)
    store.clear()
    assert {file.id for file in store.kept.list()} == {outcome.kept_id}
    written = [Path(path) for path in store.kept.restore(outcome.kept_id[-4:])]
    assert [file.read_text() for file in written] == ["saved a", "saved b", "saved new", "x\n"]
    assert written[2] == work / "new" and (work / "a").read_text() == "one\n"


@ONLY_SCANNED
def test_force_takes_a_repository_in_doubt_back_whole(work, git, run, store):
    sh("git init -q; git add .; git commit -qm one", work)
    run("echo two > a; git commit -qam two")
    assert said(store.undo().doubts) and git("log --format=%s") == "two\none\n"
    assert store.undo(force=True).complete and git("log --format=%s") == "one\n"


def test_kept_versions_expire_but_those_of_force_do_not(work, run, store, monkeypatch):
    run("echo new > a; echo new > b")
    (work / "a").write_text("mine")
    store.undo(force=True)
    now = time.time()
    for days, expected in ((13, ["a", "b"]), (15, ["a"])):
        monkeypatch.setattr(time, "time", lambda days=days: now + days * 86_400)
        run("true", store=UndoStore(work))
        assert sorted(os.path.basename(file.path) for file in store.kept.list()) == expected


def once_settled(work, name, script):
    """The user's hand, once the monitor has written down how the command left `name`."""

    def act():
        mark = f'["left", "{work / name}"'.encode()
        eventually(
            lambda: any(
                mark in file.read_bytes() for file in paths.data_dir().glob("undo/*/watches/*/journal")
            )
        )
        sh(f"{script}; touch ../saved", work)

    return act


WAIT = "until [ -e ../saved ]; do :; done"
LINES = "".join(f"{number}\n" for number in range(1, 21))


@pytest.mark.parametrize("save", ["sed -i s/^19/mine/ a", "sed s/^19/mine/ a > ../t; cat ../t > a"])
@pytest.mark.parametrize("then", ["true", "sed -i s/^10/y/ a", "rm a"])
def test_a_save_to_the_very_file_that_the_command_changes_stays(work, run, store, save, then):
    (work / "a").write_text(LINES)
    run(f"sed -i s/^2$/x/ a; {WAIT}; {then}", meanwhile=once_settled(work, "a", save))
    assert store.undo().complete and texts(work)["a"] == LINES.replace("19", "mine")


def test_a_save_that_cannot_be_merged_is_a_conflict(work, run, store):
    run(f"rm b; echo x > a; {WAIT}", meanwhile=once_settled(work, "a", "echo mine > a; echo mine > b"))
    assert said(store.undo().conflicts) == ["a has changed since", "b has changed since"]
    assert (texts(work)["a"], texts(work)["b"]) == ("mine\n", "mine\n")


def test_a_save_that_the_command_then_destroys_comes_back_and_the_first_version_is_kept(work, run, store):
    recording = run(f"echo x > a; {WAIT}; rm a", meanwhile=once_settled(work, "a", "echo mine > a"))
    assert "Another program changed a" in said(recording.notes)[0]
    assert store.undo().complete and texts(work)["a"] == "mine\n"
    assert [Path(file.copy).read_text() for file in store.kept.list()] == ["one\n"]


@pytest.mark.parametrize("writer", [HOLDS_IT_OPEN, REOPENS_IT], ids=["open", "reopened"])
def test_a_busy_log_joins_no_step(work, run, store, program, writer):
    program(writer)
    size = lambda: (work / "app.log").stat().st_size  # noqa: E731

    def let_it_grow():
        before = size()
        eventually(lambda: size() > before)

    for cmd in ("rm a", "mv b c"):
        assert len(run(cmd, meanwhile=let_it_grow).changes) == 1
    inode, length = (work / "app.log").stat().st_ino, size()
    assert store.undo().complete and store.undo().complete
    assert sorted(os.listdir(work)) == ["a", "app.log", "b"]
    assert (work / "app.log").stat().st_ino == inode and size() >= length


def test_a_removed_file_is_not_changed_through_a_descriptor_or_another_name(
    work, run, store, program, outside
):
    os.link(work / "b", outside / "twin")
    holder = program("file = open('a', 'r+b', 0); print(); input(); file.write(b'two'); print()")
    run("rm a b")
    holder.communicate("\n"), (outside / "twin").write_text("changed")
    assert store.undo().complete and (texts(work)["a"], texts(work)["b"]) == ("one\n", "bee\n")
    assert (outside / "twin").read_text() == "changed"


@pytest.mark.parametrize("source", ["proc", "lsof"])
def test_an_open_file_is_not_replaced(work, run, rehearse, store, program, need, monkeypatch, source):
    if source == "lsof":
        need("lsof")
        monkeypatch.setattr(processes, "_PROC", "/nowhere")
    run("echo new > a; echo new > b")
    holder = program("files = open('a', 'a'), open('b'); print(); input()")
    for cmd in ("echo more >> a", "echo more >> a; chmod 700 a", "chmod 700 a; mv a moved"):
        plan = store.plan(str(work), rehearse(cmd), Cancel())
        assert not plan.undoable and f"process {holder.pid}" in said(plan.gaps)[0]
    assert store.plan(str(work), rehearse("chmod 700 a"), Cancel()).undoable
    outcome = store.undo()
    assert (
        f"process {holder.pid}" in problems(outcome)[0]
        and f"process {holder.pid}" in said(outcome.conflicts)[0]
    )
    assert not store.undo(force=True).complete
    assert (texts(work)["a"], texts(work)["b"]) == ("new\n", "bee\n")
    holder.kill(), holder.wait()
    assert store.undo().complete and texts(work)["a"] == "one\n"


def test_a_file_that_arrived_after_the_preview_goes_back_too(work, run, rehearse, store, scratch_home):
    sh("mkdir Downloads; echo a > Downloads/a.pdf", scratch_home)
    preview = rehearse(cmd := "mv ~/Downloads/*.pdf .")
    sh("echo only > Downloads/b.pdf", scratch_home)
    run(cmd, preview)
    assert store.undo().complete and texts(scratch_home / "Downloads") == {"a.pdf": "a\n", "b.pdf": "only\n"}


@BOTH_WAYS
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
    assert store.undo(SURE).complete and look() == before
    assert store.redo().complete and look() == after


@ONLY_SCANNED
def test_a_command_that_changed_only_what_is_not_watched_bars_a_plain_undo(work, run, store, outside):
    run("rm a")
    run(cmd := f"touch {outside}/x")
    for _ in range(2):
        outcome = store.undo()
        assert (outcome.steps, outcome.unrecorded.cmd, outcome.next) == ([], cmd, (1, "rm a"))
    run("rm b")
    assert first_cmd(store.undo()) == "rm b" and store.undo().unrecorded and not (work / "a").exists()
    assert store.undo(Selection(1)).complete and (work / "a").exists()


@ONLY_SCANNED
def test_it_does_so_also_after_an_undone_step(work, run, store):
    run("rm a"), run("rm b"), store.undo(), run("true")
    assert store.undo().unrecorded.cmd == "true" and not (work / "a").exists()


@ONLY_SCANNED
def test_a_command_that_is_known_to_change_nothing_does_not(work, run, rehearse, store):
    run("rm a", turn="t")
    run("true", turn="t")
    run("rm b", turn="t")
    run("true", rehearse("true"))
    run("true", way=RECORDED)
    assert [first_cmd(store.undo()) for _ in range(3)] == ["rm b", "rm a", None]
