"""Files of one size and date, as an archive or a checkout leaves them, are still told apart."""

import os
import random

import pytest
from effects.steps import BOTH_WAYS, SURE
from effects.trees import picture

from bash_agent.undo.selection import Selection

pytestmark = BOTH_WAYS
SEEDS = sorted({*range(int(os.environ.get("EFFECTS_SEEDS", "12"))), 140, 295})  # these two reuse an inode
NAMES = "abcdef"
TURN = Selection(last_turn=True, with_doubts=True)


def make(work, names, size):
    for name in names:
        (work / name).write_text(name * size)
        os.utime(work / name, ns=(10**18, 10**18))


def contents(work):
    return {name: node.content[:1] for name, node in picture(work).items() if name != "."}


def test_two_files_that_changed_places_over_two_steps_change_back(work, run, store):
    make(work, "ab", 2)
    for cmd in ("mv a t; mv b a", "mv t b"):
        run(cmd, turn="t")
    assert store.undo(TURN).complete
    assert contents(work) == {"a": b"a", "b": b"b"}


@pytest.mark.parametrize("seed", SEEDS)
def test_any_shuffle_goes_back_and_forth(work, run, store, seed):
    chance = random.Random(seed)
    make(work, NAMES[:4], chance.choice([2, 2, 100_000, 1_200_000]))
    history = [contents(work)]
    while len(history) < 5 and (present := set(history[-1])):
        words = []
        for _ in range(chance.randint(1, 3)):
            if present:
                source = chance.choice(sorted(present))
                target = chance.choice([name for name in NAMES if name != source])
                verb = chance.choice(["mv", "mv", "mv", "mv", "cp -p", "rm"])
                words.append(f"rm {source}" if verb == "rm" else f"{verb} {source} {target}")
                present = (present - ({source} if verb != "cp -p" else set())) | (
                    {target} if verb != "rm" else set()
                )
        if run("; ".join(words), turn="t").step:
            history.append(contents(work))
    for _ in range(2):
        if chance.random() < 0.5:
            assert (done := store.undo(TURN)).complete and contents(work) == history[0], done
            assert (done := store.redo()).complete and contents(work) == history[-1], done
            continue
        back = chance.randint(1, len(history) - 1)
        for expected in reversed(history[-back - 1 : -1]):
            assert (done := store.undo(SURE)).complete and contents(work) == expected, done
        if back < len(history) - 1 and chance.random() < 0.5:
            assert (done := store.undo(TURN)).complete and contents(work) == history[0], done
            assert (done := store.redo()).complete and contents(work) == history[-back - 1], done
        for expected in history[-back:]:
            assert (done := store.redo()).complete and contents(work) == expected, done
