import os
import random

import pytest
from effects.trees import picture, sh, summary
from support.words import why_incomplete

from bash_agent.sandbox import rehearsal
from bash_agent.wording.changes import say_details

pytestmark = [
    pytest.mark.older_systems,
    pytest.mark.also_as_root,
    pytest.mark.usefixtures("each_layer_store"),
]
HUGE = 3 * 10**9


@pytest.fixture
def huge(work):
    (work / "d").mkdir()
    (work / "d/big").write_text("start\n" * 5000)
    os.truncate(work / "d/big", HUGE)
    (work / "d/big").chmod(0o644)
    os.setxattr(work / "d/big", "user.note", b"kept")
    yield work / "d/big"
    (work / "d/big").unlink()


@pytest.fixture
def little_room(monkeypatch):
    """So that files of real data need not be large."""
    monkeypatch.setattr(rehearsal, "DISK_BYTES", 4 << 20)


@pytest.mark.parametrize(
    ("cmd", "expected", "detail", "replaced"),
    [
        ("rm d/big", "deleted d/big", "", False),
        ("mv d/big b", "moved d/big -> b", "", False),
        ("mv d e; mv e f", "moved d/big -> f/big", "", False),
        ("mv d/big b; chmod 0 b", "moved d/big -> b", "mode 644 -> 000", False),
        ("echo more >> d/big; echo again | tee -a d/big", "modified d/big", "", False),
        ("chmod 600 d/big", "modified d/big", "mode 644 -> 600", False),
        ("touch d/big", "modified d/big", "date only", False),
        ("ln d/big twin", "created twin", "", False),
        ("touch d/big; echo new > d/big; cat d/big", "modified d/big", "", True),
        ("truncate -s 12 d/big; [ $(wc -l < d/big) = 2 ]", "modified d/big", "", True),
        (f"truncate -s 0 d/big; truncate -s {HUGE} d/big", "modified d/big", "", True),
    ],
)
def test_a_huge_file_gets_a_whole_preview(cmd, expected, detail, replaced, work, huge, rehearse):
    before = huge.stat()
    preview = rehearse(cmd)
    assert (why_incomplete(preview), preview.exit_code) == ("", 0)
    assert summary(preview.changes, work) == [expected]
    assert (say_details(preview.changes[0]), preview.changes[0].replaced) == (detail, replaced)
    assert huge.stat() == before


@pytest.mark.parametrize(
    "cmd",
    [
        "mv d/big {far}/big",
        "mv d/big b; mv b /dev/shm/; mv /dev/shm/b {far}/big",
        "mv d {far}/e; mv {far}/e/big {far}; mv {far}/e d",
        "perl -e 'rename q(d/big), q({far}/big) or die'",
    ],
)
def test_it_moves_to_another_overlay(cmd, work, huge, outside, rehearse, need):
    need("perl")
    if "perl" in cmd and outside.stat().st_dev != work.stat().st_dev:
        outside = work.parent
    preview = rehearse(cmd.format(far=outside))
    assert (why_incomplete(preview), preview.exit_code) == ("", 0)
    assert [
        (each.source, each.path, say_details(each)) for each in preview.changes if not each.is_folder
    ] == [(str(huge), f"{outside}/big", "")]


def test_it_moves_in_from_a_folder_that_has_no_overlay_at_first(work, outside, rehearse):
    sh(f"truncate -s {HUGE} big", outside)
    preview = rehearse(f"mv {outside}/big .")
    assert (why_incomplete(preview), [each.source for each in preview.changes]) == ("", [f"{outside}/big"])


@pytest.mark.parametrize(
    "cmd",
    [
        "mv d/big b; head -1 b > first",
        "exec 3>> d/big; head -1 /dev/fd/3 > first",
        "printf x | dd of=d/big conv=notrunc",
        "head -c 9 /dev/zero | dd of=d/big conv=notrunc",
        "echo x 1<> d/big",
        "touch d/big; fallocate -p -l 4096 d/big",
    ],
)
def test_content_that_is_not_there_makes_it_incomplete(cmd, huge, rehearse):
    assert "too large for a preview" in why_incomplete(rehearse(f"{cmd}; true"))


@pytest.mark.usefixtures("little_room")
@pytest.mark.parametrize(
    "cmd",
    [
        "mv d e",
        "mv d e; cat e/9 e/19 | cksum > sum",
        "chmod 600 d/*; echo x >> d/9; cksum d/9 > sum; cp -a d/19 copy",
        "touch d/*; printf x | dd of=d/9 conv=notrunc; cksum d/9 > sum",
        "for f in d/*; do echo x >> $f; done; truncate -s 5000 d/9; echo y >> d/9; cksum d/9 > sum",
        "touch d/*; echo x >> d/twin; cksum d/9 > sum",
        "mv d e; e/script > sum",
        "mv d e; mv e/9 t; mv e/8 e/9; mv t e/8; cksum e/8 e/9 > sum",
    ],
)
def test_files_of_real_data_are_previewed_as_they_turn_out(cmd, work, rehearse):
    (work / "d").mkdir()
    for number in range(30):
        (work / f"d/{number}").write_bytes(random.Random(number).randbytes(300_001))
    os.link(work / "d/9", work / "d/twin")
    sh("cp /bin/echo d/echo; echo '#!e/echo' > d/script; chmod +x d/script", work)
    before = picture(work)
    preview = rehearse(cmd)
    assert (why_incomplete(preview), preview.exit_code, picture(work)) == ("", 0, before)
    sh(cmd, work)
    after = picture(work)
    changed = {name for name in {*before, *after} if before.get(name) != after.get(name)} - {
        "",
        ".",
        "d",
        "e",
    }
    assert {os.path.relpath(path, work) for each in preview.changes for path in each.paths} == changed
    assert not any("attributes" in say_details(each) for each in preview.changes)
    for change in preview.changes:
        if change.diff and change.diff.texts and change.kind != "deleted":
            assert change.diff.texts[1].encode() == (work / change.path).read_bytes(), change.path
