"""What the screen and the model are told of changes, and of what cannot be taken back."""

import os

import pytest
from effects.trees import sh
from support.endpoint import run
from support.program import bash_agent, unrecorded_bash_agent


def question(cmd):
    """The lines below the command."""
    return [
        line.strip() for line in bash_agent("preview", cmd, env={"COLUMNS": "200"}).stdout.splitlines()[1:]
    ]


@pytest.mark.parametrize(
    "cmd",
    [
        "psql -h 127.0.0.1 -p 9 -c 'drop table users'",
        "curl -X DELETE http://db.invalid/users",
        "curl -sd a=b http://db.invalid/users",
        "git push --force",
        "kill 1",
        "echo > /dev/tcp/192.0.2.1/9",
    ],
)
def test_what_may_destroy_something_out_of_reach_comes_first_in_capitals(cmd, work, need):
    need("bwrap")
    lines = question(cmd)
    assert lines[0].startswith("CANNOT BE PREVIEWED OR UNDONE: what it does")
    assert not any("can be undone" in line or "no changes to files" in line for line in lines)


@pytest.mark.parametrize("cmd", ["curl -O http://db.invalid/users", "git fetch", "pip install nothing"])
def test_a_mere_download_does_not_shout(cmd, work, need):
    need("bwrap")
    assert question(cmd)[0].startswith("cannot be previewed or undone: what it does over the network")


def test_a_named_file_that_no_snapshot_reaches_comes_first_and_fails_the_undo(work):
    sh("echo a > a; echo f > ../f", work)
    cmd = "setsid -f true; rm a ../f"
    said = bash_agent("run", "--yes", "--allow", "setsid", "--no-preview", cmd, env={"COLUMNS": "200"})
    assert (
        (said.stdout + said.stderr).splitlines()[1].strip().startswith("CANNOT BE UNDONE: what it does to ")
    )
    undone = bash_agent("undo")
    assert undone.returncode == 1 and "f is outside the snapshot" in " ".join(undone.stdout.split())
    assert (work / "a").exists()


def test_the_turns_end_says_what_is_still_held_and_how_to_free_it(endpoint, work):
    sh("truncate -s 30M a b", work)
    endpoint.play(run("rm a"), run("rm b"), "Done.")
    said = " ".join(bash_agent("-p", "go", "--approve", "all").stderr.split())
    assert said.endswith(
        "Undo holds 63 MB removed or replaced. To free it and give up undo: bash-agent changes --clear"
    )
    assert "Freed 63 MB" in bash_agent("changes", "--clear").stdout


def test_a_file_that_a_turn_overwrote_and_put_back_is_not_in_its_account(endpoint, work):
    sh("seq 100 > a", work)
    endpoint.play(run("cp a copy"), run("echo x > a"), run("cp copy a; rm copy"), "Done.")
    assert bash_agent("-p", "go", "--approve", "all").stderr.splitlines()[-1] == "(no files were changed)"


def test_the_diff_of_an_interrupted_command_is_shown(work):
    sh("echo one > a", work)
    bash_agent("run", "--yes", "--no-preview", "--timeout", "1", "echo x >> a; sleep 60")
    assert "+x" in bash_agent("diff").stdout.splitlines()


def test_the_model_gets_paths_that_fit_its_folder_and_the_whole_of_an_undo(endpoint, work):
    sh("mkdir d", work)
    endpoint.play(run("cd d && touch {1..130} ../up"), "Done.", "Yes.", "Yes.")
    bash_agent("-p", "go", "--approve", "all")
    assert "created 131: 1, 10, " in endpoint.requests[-1]["messages"][-1]["content"]
    bash_agent("undo", "--path", "up")
    bash_agent("-c", "-p", "and?")
    assert f"I used undo for {work}/up alone" in endpoint.requests[-1]["messages"][-1]["content"]
    bash_agent("undo")
    bash_agent("-c", "-p", "and?")
    told = endpoint.requests[-1]["messages"][-1]["content"]
    assert f"That changed 130 files: {work}/d/1, " in told and "and 110 more" in told


def test_undo_after_the_users_own_command_waits(endpoint, terminal, work):
    sh("touch a b", work)
    endpoint.play(run("rm b"), "Done.")
    screen = terminal("--approve", "all").ask("go").shows("takes it back").ask("!rm a").ask("/undo")
    screen.shows("The last command was yours").shows("/undo 1 would undo")
    assert os.listdir(work) == []


@pytest.mark.parametrize("answer", ["y", "n"])
def test_at_a_terminal_undo_asks_about_what_is_in_doubt(terminal, work, answer):
    assert unrecorded_bash_agent("run", "--yes", "--no-preview", "touch new").returncode == 0
    screen = terminal("undo").shows("new may be another program's work").answer(answer)
    assert (screen.wait(), (work / "new").exists()) == ((0, False) if answer == "y" else (1, True))
