"""`undo`, `redo`, `changes`, `diff` and `kept` as a user types them."""

import os
import re
import shlex
import subprocess

import pytest
from effects.trees import sh, texts
from support.program import PROGRAM, bash_agent, json_lines, unrecorded_bash_agent


@pytest.fixture(autouse=True)
def tree(work):
    sh("seq 20 > a; echo bee > b; mkdir d; echo sea > d/c", work)


def step(cmd):
    assert bash_agent("run", "--yes", "--no-preview", cmd).returncode == 0


def test_any_step_any_path_and_a_dry_run(work):
    for cmd in ("rm b d/c", "mv a z", "sed -i 2d z"):
        step(cmd)
    steps = json_lines(bash_agent("changes", "--json").stdout)
    assert [each["step"] for each in steps] == [1, 2, 3] and {"cmd", "turn", "time"} < steps[0].keys()
    assert steps[1]["changes"] == [{"kind": "moved", "path": "z", "from": "a", "overwrites": False}]
    assert "--- a/z\n+++ b/z\n@@ -1,5 +1,4 @@\n 1\n-2\n" in bash_agent("diff").stdout
    assert "-bee" in bash_agent("diff", 1).stdout

    refused = bash_agent("undo", 2)
    assert refused.returncode == 1 and "depends on it: sed -i 2d z  (step 3)" in refused.stdout
    assert "Would undo: rm b d/c" in bash_agent("undo", 1, "--dry-run").stdout and list(texts(work)) == ["z"]
    os.chdir("d")
    assert bash_agent("undo", "--path", "c").returncode == 0 and sorted(texts(work)) == ["d/c", "z"]
    assert "(not all undone) rm b" in bash_agent("changes").stdout
    assert bash_agent("redo").returncode == 0 and list(texts(work)) == ["z"]


@pytest.mark.parametrize(
    ("flags", "ending", "is_watched"),
    [([], "", True), (["--no-preview"], "", False), ([], "; false", False), ([], "; sleep 1 &", False)],
)
def test_undo_says_so_if_changes_elsewhere_may_remain(need, flags, ending, is_watched):
    need("bwrap")
    unrecorded_bash_agent("run", "--yes", *flags, "rm b" + ending)
    note = "other folders were not watched, so any changes there remain"
    assert (note in bash_agent("undo", "--dry-run").stdout) != is_watched
    undone = bash_agent("undo")
    assert undone.returncode == 0 and (note in undone.stdout) != is_watched
    assert note not in bash_agent("redo").stdout + bash_agent("undo", "--path", "b").stdout


def test_a_suggested_command_can_be_copied_and_means_the_same_workspace(work, terminal):
    for folder in ("one of two", "other"):
        (work / folder).mkdir()
        for cmd in ("touch x", "mv x y"):
            bash_agent("run", "--yes", "--no-preview", "--workspace", folder, cmd)
    os.chdir("other")
    user = terminal("undo", 1, "--workspace", "../one of two", size=(24, 40))
    assert user.wait() == 1
    suggested = re.search(r"bash-agent (undo 1 --force[^\x1b\r]*)", user.raw.decode())[1]
    assert shlex.split(suggested)[3:] == ["--workspace", f"{work}/one of two"]
    assert "undo 1 --force\n" in bash_agent("undo", 1).stdout


@pytest.mark.parametrize("words", ["b", "-1", "9", "1 --turn", "--path=", "9" * 5000, "--workspace=nowhere"])
def test_a_wrong_choice_is_one_line_and_changes_nothing(work, words):
    step("rm b")
    done = bash_agent("undo", *words.split())
    assert (done.returncode, done.stderr.count("\n"), (work / "b").exists()) == (2, 1, False)


def test_what_undo_removed_can_be_listed_got_back_and_freed(work):
    step("echo new > n; echo other > b")
    command = re.search(r"bash-agent (kept --restore \w+)", bash_agent("undo").stdout)[1].split()
    step("touch later")
    assert "  n (4 B)" in bash_agent("kept").stdout
    assert [each["path"] for each in json_lines(bash_agent("kept", "b", "--json").stdout)] == [f"{work}/b"]
    assert bash_agent(*command).returncode == 0
    assert texts(work).items() >= {"n": "new\n", "b": "bee\n", f"b.kept-{command[-1]}": "other\n"}.items()
    assert (
        bash_agent("kept", "--clear").returncode == 2 and bash_agent("kept", "--clear", ".").returncode == 0
    )
    assert bash_agent(*command).returncode == 1 and "nothing" in bash_agent("kept").stdout


def test_undo_works_from_a_folder_that_the_step_removed(work):
    before = texts(work)
    script = f"cd {work}; {PROGRAM} run --yes --no-preview 'cd .. && rm -r work' && {PROGRAM} undo"
    assert subprocess.run(["bash", "-c", script], stdin=subprocess.DEVNULL).returncode == 0
    assert texts(work) == before
