"""Random turns on files too long to be copied lightly: appends, hard links, moves and dates."""

import os
import random
import zlib

import pytest
from effects.steps import SURE
from effects.trees import sh

from bash_agent.undo.selection import Selection

TURN = Selection(turns=["t"], with_doubts=True)
OPERATIONS = [
    *("echo $RANDOM >> {f}", "echo new > {f}", "printf x{n} | dd of={f} conv=notrunc", "rm {f}"),
    *("mv {f} {g}", "mv {f} {g}; echo new > {f}", "ln {f} {g}", "ln {f} {g}", "cp {f} {g}"),
    *("chmod 6{n}0 {f}", "touch {f}", "touch -h -d 200{n}-01-01 {f}"),
]


def files_in(folder):
    stats = {path: path.stat() for path in folder.iterdir()}
    return {
        path.name: (each.st_mode, each.st_mtime_ns, each.st_nlink, zlib.crc32(path.read_bytes()))
        for path, each in stats.items()
    }


def play(seed, work, run):
    """The files before the turn, and after each of its steps."""
    chance = random.Random(seed)
    sh("echo s > a; truncate -s 17M a; echo e >> a; head -c 1100k /dev/urandom > b", work)
    history = [files_in(work)]
    for _ in range(3):
        parts = [chance.choice(OPERATIONS) for _ in range(chance.randint(1, 2))]
        names = [*sorted(history[-1]), "a"]
        cmd = "; ".join(
            each.format(f=chance.choice(names), g=chance.choice("abc"), n=chance.randint(0, 6))
            for each in parts
        )
        if run(cmd, turn="t").step:
            history.append(files_in(work))
    return history


@pytest.mark.parametrize("seed", range(int(os.environ.get("EFFECTS_SEEDS", "20"))))
def test_undo_and_redo_are_exact(seed, work, run, store):
    history = play(seed, work, run)
    if seed % 2:
        moves = [(store.undo, TURN, history[0]), (store.redo, Selection(), history[-1])] * 2
    else:
        moves = [(store.undo, SURE, files) for files in reversed(history[:-1])]
        moves += [(store.redo, Selection(), files) for files in history[1:]]
        moves += [(store.undo, TURN, history[0])]
    for act, selection, expected in moves:
        assert (outcome := act(selection)).complete and files_in(work) == expected, outcome


@pytest.mark.parametrize("seed", range(100, 115))
def test_a_turns_account_leads_from_its_first_files_to_its_last(seed, work, run, store):
    first, *_, last = [*play(seed, work, run), files_in(work)]
    changes = store.net_changes([step.number for step in store.steps()])

    def names(paths):
        return {path.removeprefix(f"{work}/") for path in paths}

    gone = names(each.source or each.path for each in changes if each.kind in ("moved", "deleted"))
    told = names(each.path for each in changes if each.kind != "deleted")
    assert gone <= first.keys() and first.keys() - gone | told == last.keys(), changes
    assert {name for name in last if name not in first or first[name][3] != last[name][3]} <= told, changes


@pytest.mark.parametrize("first", ["mv a b; touch b", "echo x >> a; mv a b", "mv a b; touch b; cp other a"])
def test_a_long_file_that_one_step_moved_and_another_deleted_comes_back(first, work, run, store):
    sh("truncate -s 17M a; head -c 18M /dev/urandom > other", work)
    before = files_in(work)
    for cmd in (first, "rm -f a b"):
        run(cmd, turn="t")
    assert (outcome := store.undo(TURN)).complete and files_in(work) == before, outcome
