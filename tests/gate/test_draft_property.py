"""Over random trees, commands and edits: a draft changes nothing until its apply, which loses nothing."""

import os
import random
import re
import stat
import subprocess

import pytest
from effects.test_property import AGAIN, grow, invent
from effects.trees import picture, settle

SEEDS = range(int(os.environ.get("EFFECTS_SEEDS", "24")))
MARKED = [*(pytest.param(seed, marks=AGAIN) for seed in SEEDS[:4]), *SEEDS[4:]]
_LONG_AGO = 1.5e18
_COPIES_INTO_ITSELF = r"(?s)cp -aT '?(\./.*?)'? '?\1/"
"""How far that gets depends on the order of a folder's entries."""


def outline(tree):
    """Two runs give a file the same date only if they have kept or set it."""
    return {
        name: node._replace(mtime=node.mtime < _LONG_AGO and not stat.S_ISDIR(node.mode) and node.mtime)
        for name, node in tree.items()
    }


def directly(cmd, folder):
    return subprocess.run(["bash", "-c", cmd], cwd=folder, capture_output=True, stdin=subprocess.DEVNULL)


@pytest.fixture
def twin(tmp_path):
    (folder := tmp_path / "twin").mkdir()
    return folder


def drafted(seed, session, work, twin):
    """Runs the same commands in a draft of `work`, and directly in its `twin`."""
    for folder in (work, twin):
        grow(folder, chance := random.Random(seed))
    settle(work)
    before = picture(work)
    for _ in range(4):
        while re.search(_COPIES_INTO_ITSELF, cmd := invent(picture(twin), chance)):
            pass
        directly(cmd, twin)
        result = session.execute(cmd)
        assert result.draft and "refused" not in result.note and not session.asked, ascii(cmd)
        assert picture(work) == before, ascii(cmd)
    return result.draft, before, chance


@pytest.mark.parametrize("seed", MARKED)
def test_a_draft_and_its_apply_give_the_tree_of_a_direct_run(seed, auto, work, twin):
    session = auto(approve="draft")
    draft, before, _ = drafted(seed, session, work, twin)
    applied = session.drafts.apply(draft)
    assert applied.is_all, applied.outcome
    assert outline(picture(work)) == outline(picture(twin))
    if applied.outcome.steps:
        assert session.undo_store.undo().complete
    assert outline(picture(work)) == outline(before)


@pytest.mark.parametrize("seed", SEEDS[:6])
def test_a_discarded_draft_changes_nothing(seed, auto, work, twin):
    session = auto(approve="draft")
    draft, before, _ = drafted(seed, session, work, twin)
    session.drafts.discard(draft)
    assert picture(work) == before and session.drafts.waiting() == []
    assert (
        session.execute("find . | wc -c; touch x").stdout == directly("find . | wc -c", work).stdout.decode()
    )


@pytest.mark.parametrize("seed", MARKED)
def test_what_the_user_writes_in_between_always_survives(seed, auto, work, twin):
    session, chance = auto(approve="draft"), random.Random(seed)
    grow(work, chance)
    for name in ("one", "two", "three"):
        (work / name).write_text("".join(f"{name} {line}\n" for line in range(30)))
    settle(work)
    session.execute("sed -i '1s/^/drafted /' one two")
    draft, marks = session.execute(invent(picture(work), chance)).draft, []
    for number in range(3):
        tree, mark = picture(work), f"the user's {number}\n".encode()
        files = [name for name, node in tree.items() if stat.S_ISREG(node.mode) and os.access(name, os.W_OK)]
        folders = [
            name for name, node in tree.items() if stat.S_ISDIR(node.mode) and os.access(name, os.W_OK)
        ]
        path = work / chance.choice([chance.choice(files), "one", f"{chance.choice(folders)}/new{number}"])
        content = (path.read_bytes() if path.exists() else b"") + mark
        if chance.random() < 0.5 or not os.access(path.parent, os.W_OK):
            path.write_bytes(content)
        else:  # as many editors save
            (saved := path.with_name("saving")).write_bytes(content)
            saved.replace(path)
        marks.append(mark)
        # Further work that does not itself set out to destroy what the user has just written.
        session.execute(
            chance.choice(["echo more >> two", "sed -i '15s/$/ again/' one", "cat three", "mkdir z"])
        )
    before = picture(work)
    applied = session.drafts.apply(draft)
    after = picture(work)
    if not applied.is_all:
        assert after == before and (applied.outcome.conflicts or applied.outcome.problems)
    contents = [node.content for node in after.values() if stat.S_ISREG(node.mode)]
    for mark in marks:  # the draft may have moved its file
        assert any(mark in content for content in contents)
