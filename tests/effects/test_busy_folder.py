"""An agent shares its folders with a user and a live program, and then its steps are undone."""

import contextlib
import os
import random
import re
import sqlite3
import sys
import threading
from pathlib import Path

import pytest
from effects.steps import RECORDED, SCANNED
from effects.trees import picture, sh
from support.processes import eventually

from bash_agent import Answer, Settings
from bash_agent.app.session import Session
from bash_agent.core import Action, Origin, Request
from bash_agent.undo.selection import Selection

SEEDS = range(int(os.environ.get("EFFECTS_SEEDS", "8")))
FILES = ["a", "b", "c", "d/e", "d/f", "n"]
COMMANDS = [
    "rm {file}",
    "rm -r d",
    "mv {file} {other}",
    "cp {file} {other}",
    "mkdir -p d; seq 30 > {file}",
    "sed -i {line}s/$/x/ {file}",
    "echo more >> {file}",
    "sed -i {line}s/$/x/ {file}; git commit -qam agent",
    "git add -A; git commit -qm agent",
    "git add {file}",
    "git stash -q",
    "git reset -q --hard",
    "git checkout -qb branch{line}",
    "git tag tag{line}",
    "git gc -q --prune=now",
    "{python} -ISc \"import sqlite3; sqlite3.connect('app.db').executescript('INSERT INTO own VALUES (1)')\"",
]
WRITER = """
    import itertools, select, sqlite3, sys
    database = sqlite3.connect("app.db", isolation_level=None, timeout=60)
    database.executescript('''
        PRAGMA journal_mode = {mode}; PRAGMA wal_autocheckpoint = 20; PRAGMA synchronous = OFF;
        CREATE TABLE live (n); CREATE TABLE own (n)
    ''')
    print()
    for n in itertools.count(1):
        database.execute("INSERT INTO live VALUES (?)", (n,))
        with open("app.log", "a") as log:
            print(n, file=log)
        if select.select([sys.stdin], [], [], 0.01)[0]:
            break
    print(n)
"""


class User:
    def __init__(self, work, chance, git):
        self.work, self.chance, self.git = work, chance, git
        self.written, self.commits = set(), set()

    def edit(self):
        path = self.work / self.chance.choice(FILES)
        path.parent.mkdir(exist_ok=True)
        lines = path.read_text().splitlines() if path.exists() else []
        self.written.add(mark := f"user-{len(self.written)}.")
        lines.insert(self.chance.randint(0, len(lines)), mark)
        saved = self.chance.choice([path, path.with_suffix(".new")])
        saved.write_text("\n".join(lines) + "\n")
        saved.rename(path)

    def commit(self):
        self.git("add -A"), self.git("commit -q --allow-empty -m user")
        self.commits.add(self.git("rev-parse HEAD").strip())

    def act(self):
        prune = lambda: (self.git("reflog expire --expire=now --all"), self.git("gc -q --prune=now"))  # noqa: E731
        acts = [self.edit, self.commit, lambda: self.git("status"), prune, lambda: None]
        self.chance.choices(acts, [8, 2, 3, 1, 4])[0]()


def marks_in(files):
    return {mark for file in files for mark in re.findall(rb"user-\d+\.", Path(file).read_bytes())}


def live_rows(path):
    with contextlib.closing(sqlite3.connect(path, timeout=60)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return [n for (n,) in database.execute("SELECT n FROM live")]


@pytest.mark.parametrize("seed", SEEDS)
def test_undo_never_harms(seed, work, tmp_path, git, program, run, rehearse, store):
    chance = random.Random(seed)
    sh("git init -q; mkdir d; for f in a b c d/e d/f; do seq 30 > $f; done; echo 'app.*' > .gitignore", work)
    user, writer = User(work, chance, git), program(WRITER.format(mode=chance.choice(["WAL", "DELETE"])))
    user.commit()
    on_disk = lambda: marks_in(work / name for name in FILES if (work / name).exists())  # noqa: E731

    def edit_meanwhile():
        eventually((tmp_path / "done").exists)
        user.edit()
        (tmp_path / "done").unlink()

    for number in range(8):
        user.act()
        names = dict(zip(("file", "other"), chance.sample(FILES, 2), strict=True))
        cmd = chance.choice(COMMANDS).format(**names, line=chance.randint(1, 30), python=sys.executable)
        preview, overlaps = rehearse(f"{cmd}; true") if chance.random() < 0.5 else None, chance.random() < 0.3
        print(cmd, bool(preview), overlaps)
        cmd += "; touch ../done; while [ -e ../done ]; do :; done" * overlaps
        way = chance.choice([RECORDED, RECORDED, SCANNED])
        run(cmd, preview, meanwhile=edit_meanwhile if overlaps else None, turn=str(number // 3), way=way)

    def check(act, selection, force):
        before, rows = on_disk(), live_rows(work / "app.db")
        print(act.__name__, selection, force, outcome := act(selection, force=force))
        git("fsck --strict")
        assert user.commits <= set(git("rev-list --all").split())
        kept = [file.copy for file in store.kept.list()]
        assert before <= on_disk() | marks_in(kept)
        # Only --force, once the writer has gone, may take rows away, and it keeps that database whole.
        moved = [path for path in outcome.kept if path.endswith("app.db")]
        assert live_rows(moved[0] if moved else work / "app.db")[: len(rows)] == rows
        assert not [name for name in picture(work / ".git") if ".bash-agent" in name]
        assert not list(work.glob(".bash-agent*"))

    numbers = [step.number for step in store.steps()]
    for _ in range(10):
        user.act()
        path = str(work / chance.choice([*FILES, "d"]))
        choices = [Selection(), Selection(last_turn=True), Selection(path=path)]
        selection = chance.choice([*choices, *map(Selection, numbers)])
        check(chance.choice([store.undo, store.undo, store.redo]), selection, chance.random() < 0.3)

    committed = int(writer.communicate("stop\n")[0])
    assert live_rows(work / "app.db") == list(range(1, committed + 1))
    for number in chance.sample(numbers, len(numbers)):
        check(store.undo, Selection(number), chance.random() < 0.5)
    # What a command itself destroyed comes back with its step.
    for number in reversed(numbers):
        check(store.undo, Selection(number), True)
    restored = [path for each in {file.id for file in store.kept.list()} for path in store.kept.restore(each)]
    assert {mark.decode() for mark in on_disk() | marks_in(restored)} == user.written


OURS = """
    mkdir -p own/deep; for n in 1 2 3 4 5; do seq $n 40 > own/$n; seq $n > own/deep/$n; done
    head -c 1500k /dev/urandom > own/large; truncate -s 17M own/long; echo end >> own/long; ln own/1 own/twin
"""
ANYWHERE = [
    "rm {pick}",
    "find {top}/own -type f | {shuffle} -n 3 | xargs rm",
    "mv {pick} {other}/own/moved$RANDOM",
    "cp {pick} {top}/own/$RANDOM",
    "echo $RANDOM > {pick}",
    "echo $RANDOM >> {pick}",
    "sed -i 1s/^/x/ {top}/own/[1-5]",
    "echo more >> {top}/own/twin; rm {top}/own/twin",
    "ln {pick} {top}/own/link$RANDOM",
    "chmod 600 {pick}; touch {pick}",
    "rm {top}/own/large",
    "printf x | dd of={top}/own/large conv=notrunc",
    "echo more >> {top}/own/long",
    "mv {top}/own/long {top}/own/long.1; echo new > {top}/own/long",
    "mv {top}/own/deep {top}/own/deep$RANDOM",
    "rm -r {top}/own/deep",
]


class Editor(threading.Thread):
    """Saves, makes and removes files of its own beside the command's, for as long as it runs."""

    def __init__(self, tops, seed):
        super().__init__()
        self.tops, self.chance, self.files, self.stop = tops, random.Random(seed), {}, threading.Event()

    def run(self):
        while not self.stop.wait(0.005):
            path = self.chance.choice(self.tops) / f"theirs{self.chance.randrange(4)}"
            self.files[path] = text = self.chance.choice([None, *[str(self.chance.random())] * 3])
            if text is None:
                path.unlink(missing_ok=True)
            else:
                (saved := self.chance.choice([path, path.with_suffix(".new")])).write_text(text)
                saved.rename(path)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_commands_changes_are_undone_and_everyone_elses_stay(
    seed, work, outside, need, monkeypatch, tmp_path
):
    """Through the gate, with a budget of 1 MB. Every third system has no namespaces."""
    need("bwrap")
    chance, tops = random.Random(seed), [work, outside]
    if seed % 3 == 0:
        (bwrap := tmp_path / "bwrap").write_text(
            "#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2"
        )
        bwrap.chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    for top in tops:
        sh(OURS, top)
    look = lambda: [picture(top / "own") for top in tops]  # noqa: E731
    mode = "auto" if seed % 3 == 1 else "ask"
    settings = Settings(approve=mode, undo_megabytes=1, preview_seconds=0.2)
    history, editor = [look()], Editor(tops, seed)
    editor.start()
    with Session(settings, ask=lambda question: Answer(question.approvals[0])) as session:
        try:
            for number in range(4):
                top, other = chance.choice(tops), chance.choice(tops)
                (dice := tmp_path / "dice").write_bytes(chance.randbytes(100))
                shuffle = f"sort | shuf --random-source={dice}"
                words = {"top": top, "other": other, "pick": f"$(find {top}/own -type f | {shuffle} -n 1)"}
                parts = [each.format(**words, shuffle=shuffle) for each in chance.sample(ANYWHERE, 2)]
                print(cmd := f"RANDOM={number}; " + chance.choice(["; ", "; sleep 0.3; "]).join(parts))
                result = session.confirm().carry_out(Request(Action.bash(cmd), Origin(str(number), "turn")))
                assert result.status == "ran" and "theirs" not in result.changes
                history += [look()] * (len(session.undo_store.steps()) == len(history))
            store, after = session.undo_store, look()
            dated = lambda trees: [{n: e for n, e in tree.items() if e.content is not None} for tree in trees]  # noqa: E731
            if chance.random() < 0.5:
                assert (outcome := store.undo(Selection(last_turn=True))).complete, outcome
                assert dated(look()) == dated(history[0])
                assert (outcome := store.redo()).complete and dated(look()) == dated(after), outcome
                assert (outcome := store.undo(Selection(last_turn=True))).complete, outcome
            else:
                for expected in history[-2::-1]:
                    assert (outcome := store.undo()).complete and dated(look()) == dated(expected), outcome
            assert [[*sorted(tree)] for tree in look()] == [[*sorted(tree)] for tree in history[0]]
        finally:
            editor.stop.set(), editor.join()
    assert {path: path.read_text() if path.exists() else None for path in editor.files} == editor.files
    assert not [file for file in store.kept.list() if "theirs" in file.path]
