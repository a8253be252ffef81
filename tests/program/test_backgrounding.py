"""Moving a running command into the background, and what undo makes of it."""

import os

import pytest
from support.endpoint import run
from support.processes import eventually, running

TO_GO = "echo be''gun; until [ -e ../go ]; do sleep 0.05; done"
MODES = {"outside": ("--approve", "all", "--no-preview"), "confined": ("--approve", "auto")}


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.is_file()}


@pytest.fixture(params=MODES)
def mode(request, need, work):
    if request.param == "confined":
        need("bwrap")
    (work / "early").write_text("1")
    (work / "late").write_text("2")
    (work / "flags").mkdir()
    return MODES[request.param]


@pytest.mark.parametrize("key", ["\x02", "\x1a"])
def test_the_turn_goes_on_and_the_model_learns_how_the_job_ended(endpoint, terminal, work, key):
    endpoint.play(
        run(f"cd /usr; (cd {work}; {TO_GO}); echo last; exit 3", "touch deployed"), "Moved.", "Seen."
    )
    user = (
        terminal(*MODES["outside"], "--loop", "agent")
        .ask("go")
        .shows("\nbegun")
        .send(key)
        .shows("Moved.")
        .prompt()
    )
    moved, queued = endpoint.results()
    assert (moved["stdout"], moved["exit_code"], moved["cwd"]) == ("begun\n", None, str(work))
    assert "still running" in queued["error"] and os.listdir(work) == []
    assert "| 1 job" in user.text
    (work.parent / "go").touch()
    log = moved["note"].partition("goes to ")[2].partition(".log")[0] + ".log"
    with open(log) as file:
        eventually(
            lambda: file.seek(0) or file.read() == "last\n\n[The command has ended with exit code 3.]\n"
        )
    user.ask("and?").shows("Seen.").shows("job 1 has ended with exit code 3")
    assert "exit code 3" in endpoint.requests[-1]["messages"][-1]["content"]


def test_all_that_it_changes_can_be_undone_and_no_older_step_is_taken_for_it(endpoint, terminal, work, mode):
    slow = "rm early; echo be''gun; until [ -e flags/go ]; do sleep 0.05; done; echo 3 >late; echo fini''shed"
    endpoint.play(run("echo 0 >older"), "One.", run(slow), "Moved.")
    user = terminal(*mode).ask("first").shows("One.").ask("second").shows("\nbegun").send("\x02")
    assert "no files were changed" not in user.shows("once it has ended").text
    for times, words in enumerate(["/undo", "/undo turn", "/rewind"], 1):
        user.ask(words).shows("Nothing was undone: job 1", times)
    user.ask("/changes").shows("Job 1 is still running")
    (work / "flags/go").touch()
    user.until(lambda: "has ended with" in user.ask("/jobs").prompt().text)
    assert contents(work) == {"older": "0\n", "late": "3\n"}
    assert "late" in user.ask("/jobs").prompt().text.partition("has ended with")[2]
    user.ask("/undo turn").shows("Undid").prompt()
    assert contents(work) == {"older": "0\n", "early": "1", "late": "2"}


def test_a_later_command_has_its_own_step_and_quitting_keeps_the_jobs(endpoint, terminal, work, mode):
    sleep = f"sleep 600.{os.getpid()}"
    endpoint.play(run(f"rm early; echo be''gun; {sleep}"), run("rm late"), "Over.")
    user = terminal(*mode).ask("go").shows("\nbegun").send("\x02").shows("Over.")
    user.ask("/undo").shows("Undid").prompt()
    assert contents(work) == {"late": "2"} and running(sleep)
    assert user.quit() == 0 and not running(sleep)
    assert terminal("undo").wait() == 0 and contents(work) == {"early": "1", "late": "2"}


def test_a_confined_command_is_not_blamed_for_what_the_job_does_meanwhile(endpoint, terminal, work, need):
    need("bwrap")
    (work / "late").write_text("2")
    job = "echo be''gun; until [ -e cue ]; do sleep 0.05; done; rm late; sleep 600"
    endpoint.play(run(job), "Moved.", run("touch cue; while [ -e late ]; do sleep 0.05; done"), "Over.")
    user = terminal(*MODES["outside"]).ask("go").shows("\nbegun").send("\x02").shows("Moved.")
    user.ask("/approve auto").ask("again").shows("Over.").ask("/jobs stop 1").shows("job 1:").prompt()
    user.ask("/undo").shows("Undid").prompt()
    assert contents(work) == {"cue": "", "late": "2"}
