"""Git can read a repository at whichever point an undo of it is killed."""

import pytest
from effects.test_crashes import KILL_AT_EVENT
from effects.trees import sh


@pytest.mark.parametrize(
    "cmd",
    [
        "git checkout -qb new; echo two > a; git commit -qam second",
        "git pack-refs --all",
        "rm -rf .git",
    ],
)
def test_a_repository_is_sound_or_absent_after_every_kill(work, git, python, cmd):
    sh("git init -q --template=; echo one > a; git add a; git commit -qm first", work)
    script = f"""
        def works(words):
            return not subprocess.run(["git", "--git-dir=.git", *words.split()]).returncode
        run({cmd!r})
        del store
        for first, second in (("undo", "redo"), ("redo", "undo")):
            for number in range(1, 2000, 7):
                if not killed(number, lambda: getattr(UndoStore(work), first)()):
                    break
                if works("rev-parse"):
                    assert works("fsck") and works("log --quiet --format="), (first, number)
                assert getattr(UndoStore(work), first)().complete, (first, number)
                assert getattr(UndoStore(work), second)().complete, (first, number)
            assert number > 20
    """
    python(KILL_AT_EVENT + script)
