"""An agent, a user and a live program share a folder, and then steps are undone in random order."""

import contextlib
import os
import random
import re
import sqlite3
import sys
from pathlib import Path

import pytest
from effects.trees import picture, sh
from support.processes import eventually

from bash_agent.effects.undo import Selection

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
        run(cmd, preview, meanwhile=edit_meanwhile if overlaps else None, turn=str(number // 3))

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
