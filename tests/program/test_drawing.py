"""What the terminal is left holding."""

import os
import re
import subprocess
import threading

import pytest
from support.endpoint import Http, run, say, stream
from support.processes import eventually
from support.program import PROGRAM


def test_a_long_command_reaches_the_terminal_as_one_line(endpoint, terminal):
    command = "tar czf backup.tgz " + " ".join(f"folder{number}" for number in range(30))
    endpoint.play(say(f"Remove __pycache__, then:\n\n```\n{command}\n```", piece=500))
    user = terminal(size=(24, 60)).ask("go").shows("no command was run")
    assert f"{command}\r\n".encode() in user.raw and "Remove __pycache__, then:" in user.lines


def test_the_spinner_turns_without_drawing_the_answer_again(endpoint, terminal):
    endpoint.play(stream({"content": "First paragraph.\n\nSecond paragraph."}, 60))
    user = terminal().ask("go").shows("Second paragraph.")
    turns = user.raw.count("⠋".encode())
    user.until(lambda: user.raw.count("⠋".encode()) > turns + 1)
    assert user.raw.count(b"First paragraph.") == 1


@pytest.fixture
def tmux(work, need):
    """Unlike pyte, it wraps its lines anew when it is resized, as most terminals do."""
    need("tmux")

    def tmux(*arguments):
        argv = ["tmux", "-f", os.devnull, "-L", f"bash-agent-test-{os.getpid()}", *map(str, arguments)]
        return subprocess.run(argv, capture_output=True, text=True).stdout

    yield tmux
    tmux("kill-session")


@pytest.mark.parametrize(
    ("wide", "narrow", "pane"),
    [
        (100, 90, "full"),
        (100, 50, "full"),
        (200, 40, "full"),
        (100, 49, "new"),
        (200, 40, "new"),
        (120, 45, "cleared"),
    ],
)
def test_an_answer_is_drawn_once_when_the_window_narrows(endpoint, tmux, wide, narrow, pane):
    words = [f"w{number:03}" for number in range(600)]
    text = "\n\n".join(" ".join(words[at : at + 100]) for at in range(0, 600, 100))
    resized, pieces = threading.Event(), say(text, piece=len(text) // 2 + 1).pieces

    def screen():
        return tmux("capture-pane", "-p", "-J", "-S", "-")

    endpoint.play(Http(pieces=[pieces[0], resized, *pieces[1:]]))
    tmux("new-session", "-d", "-x", wide, "-y", 30, f"COLUMNS={wide} {PROGRAM}")
    eventually(lambda: "work>" in screen())
    if pane != "new":
        tmux("send-keys", "/help", "Enter")
        eventually(lambda: "/exit" in screen() and screen().rstrip().endswith("work>"))
    if pane == "cleared":
        tmux("send-keys", "C-l")
        eventually(lambda: "/exit" not in tmux("capture-pane", "-p"))
    tmux("send-keys", "my request", "Enter")
    eventually(lambda: "w299" in screen())
    tmux("resize-window", "-x", narrow)
    eventually(lambda: any("w299" in line and len(line) <= narrow for line in screen().split("\n")))
    resized.set()
    eventually(lambda: "no command was run" in screen())
    assert re.findall(r"w\d{3}", screen()) == words and "work> my request" in screen()


def _stopped_and_resumed(user, times=1):
    user.send("\x1a").shows("Stopped", times).until(lambda: user.cursor_line == "own$")
    return user.enter("fg")


@pytest.fixture
def own_shell(terminal):
    shell = terminal("--norc", "-i", program="bash", env={"PS1": "own$ "})
    return shell.until(lambda: shell.cursor_line == "own$")


def test_fg_shows_the_command_and_its_question_again(endpoint, own_shell, work):
    (work / "old").touch()
    endpoint.play(run("rm old"), "Gone.")
    user = _stopped_and_resumed(own_shell.enter(PROGRAM).ask("go").question().send("y")).question()
    since = user.text.partition("own$ fg")[2]
    assert since.count("$ rm old") == since.count("[y/N]") == 1 and "undone" in since
    assert (work / "old").exists()
    user.answer("y").shows("Gone.").prompt()
    assert not (work / "old").exists()


def test_a_key_is_still_hidden_after_fg(own_shell):
    user = own_shell.enter(PROGRAM).shows("[1/2/3]").enter("1").shows("(hidden)")
    _stopped_and_resumed(user).shows("(hidden)", 2).enter("nvapi-typed").shows("Remembered")
    assert "nvapi-typed" not in user.text
