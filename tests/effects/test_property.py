"""Over random trees and commands: the preview is the real effect, changes nothing, and undo is exact."""

import os
import random
import stat
from shlex import quote

import pytest
from effects.steps import SCANNED, SURE, first_cmd
from effects.trees import picture
from support.words import why_incomplete

from bash_agent.sandbox import layer_store
from bash_agent.undo.selection import Selection
from bash_agent.undo.store import UndoStore

SEEDS = range(int(os.environ.get("EFFECTS_SEEDS", "24")))
AGAIN = [pytest.mark.older_systems, pytest.mark.also_as_root]
NAMES = [
    "a",
    "b.txt",
    "c d",
    "-rf",
    "é☃",
    "new\nline",
    os.fsdecode(b"\xff\xfe"),
    "*",
    ".git",
    "it's",
    "x" * 20,
]
COMMANDS = [
    "rm -f {file}",
    "rm -rf {any}",
    "mv -f {file} {other}",
    "mv -fT {any} {new}",
    "mv -f {any} {folder}/",
    "mv -fT {any} spare && mv -fT {other} {any} && mv -fT spare {other}",
    "cp -f {file} {other}",
    "cp -aT {any} {new}",
    "echo more >> {file}",
    ": > {file}",
    "echo new > {new}",
    "printf Z | dd of={file} conv=notrunc",
    "sed -i s/1/2/ {file}",
    "sed -i.bak s/0/9/ {file}",
    "chmod {mode} {any}",
    "chmod -R go-rx {folder}",
    "touch -h -d 2001-02-03 {any}",
    "mkdir -p {new}/deep/er",
    "ln -sfT nowhere {file}",
    "ln -f {file} {new}",
    "mkfifo {new}.fifo",
    "rm -rf {any} && mkdir {any} && echo inner > {any}/a",
    "rm -rf {folder} && echo flat > {folder}",
    "rm -rf {folder} && ln -s . {folder}",
    "gzip -n {file}",
    "find {folder} -type f -size -2 -delete",
]


def grow(folder, chance, depth=0):
    files = []
    for name in chance.sample(NAMES, chance.randint(0 if depth else 5, 6)):
        path, kind = folder / name, chance.random()
        if kind < 0.3 and depth < 3:
            path.mkdir()
            grow(path, chance, depth + 1)
            path.chmod(chance.choice([0o755, 0o755, 0o700, 0o555]))
        elif kind < 0.4:
            path.symlink_to(chance.choice(["a", "missing"]))
        elif kind < 0.5 and files:
            os.link(chance.choice(files), path)
        else:
            path.write_bytes(chance.choice([b"", b"twin 10\n", b"line %d\n" % chance.getrandbits(40) * 9000]))
            path.chmod(chance.choice([0o644, 0o644, 0o755, 0o600, 0o444]))
            files.append(path)
        os.utime(path, ns=(0, 10**18 + chance.getrandbits(50)), follow_symlinks=False)


def invent(tree, chance):
    def pick(test):
        return "./" + chance.choice([n for n in sorted(tree) if n != "." and test(tree[n].mode)] or ["none"])

    def one():
        folder = pick(stat.S_ISDIR)
        return chance.choice(COMMANDS).format(
            file=quote(pick(stat.S_ISREG)),
            other=quote(pick(stat.S_ISREG)),
            any=quote(pick(lambda mode: not stat.S_ISFIFO(mode))),
            folder=quote(folder),
            new=quote(f"{chance.choice(['.', folder])}/{chance.choice(NAMES)}"),
            mode=chance.choice(["700", "555", "644", "u+s", "000"]),
        )

    return "; ".join(one() for _ in range(chance.randint(1, 3))) + "; true"


def files_that_differ(before, after):
    def files(tree):
        return {name: node[:4] for name, node in tree.items() if not stat.S_ISDIR(node.mode)}

    old, new = files(before), files(after)
    return {name for name in old.keys() | new.keys() if old.get(name) != new.get(name)}


def check(changes, before, after, root):
    """Every entry is true, and every file that differs has one."""
    files = [change for change in changes if not change.is_folder]
    moved_away = {os.path.relpath(change.source, root) for change in files if change.source}
    named, overwritten = set(moved_away), set()
    for change in changes:
        name = os.path.relpath(change.path, root)
        if not change.is_folder:
            named.add(name)
        was, now = (
            name in tree and stat.S_ISDIR(tree[name].mode) == change.is_folder for tree in (before, after)
        )
        was = was and name not in moved_away
        if change.source:
            assert before[os.path.relpath(change.source, root)].content == after[name].content
            assert change.is_folder or change.overwrites == was
            overwritten.add(name)  # perhaps by its twin, so that it looks the same
        else:
            assert (
                change.kind
                == {(True, True): "modified", (True, False): "deleted", (False, True): "created"}[was, now]
            )
    assert named - overwritten <= files_that_differ(before, after) <= named


@pytest.mark.parametrize("seed", [*(pytest.param(seed, marks=AGAIN) for seed in SEEDS[:6]), *SEEDS[6:]])
def test_preview_and_undo_agree_with_what_really_happens(seed, work, rehearse, run, way, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(layer_store, "fits_in_memory", lambda: False)
    chance = random.Random(seed)
    grow(work, chance)
    history = [picture(work)]
    for _ in range(3):
        before = history[-1]
        print(ascii(cmd := invent(before, chance)))
        preview = rehearse(cmd)
        assert picture(work) == before, cmd
        # In a pause, the monitor writes down how the command has left each path so far.
        cmd = cmd.replace("; ", "; sleep 0.05; ") if seed % 4 == 1 else cmd
        recording = run(cmd, chance.choice([preview, None]), way=way if seed % 3 else SCANNED)
        after = picture(work)
        check(recording.changes, before, after, work)
        if all(node.mode & stat.S_IRUSR for node in before.values()):
            assert preview.is_complete, (cmd, why_incomplete(preview))
            check(preview.changes, before, after, work)
        if recording.changes:
            history.append(after)
        elif after != before:  # a file came and went, which moved only a folder's date
            break

    def without_folder_dates(tree):
        return {
            name: node._replace(mtime=0) if stat.S_ISDIR(node.mode) else node for name, node in tree.items()
        }

    view = without_folder_dates if after != history[-1] else dict
    store = UndoStore(work)
    for expected in history[-2::-1]:
        outcome = store.undo(SURE)
        if outcome.unrecorded:  # a command that had no preview, and changed nothing
            outcome = store.undo(Selection(step=outcome.next.number, with_doubts=True))
        assert outcome.complete, outcome
        assert view(picture(work)) == view(expected), first_cmd(outcome)
    assert first_cmd(store.undo()) is None
    for expected in history[1:]:
        outcome = store.redo()
        assert outcome.complete, outcome
        assert view(picture(work)) == view(expected), first_cmd(outcome)
    assert first_cmd(store.redo()) is None
