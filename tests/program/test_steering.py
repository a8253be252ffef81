"""The keyboard and the screen while a turn runs, on a terminal."""

import fcntl
import json
import os
import re
import shlex
import threading
import time

import pytest
from support.endpoint import Http, assert_every_call_has_one_result, run, say, stream
from support.program import PROGRAM, bash_agent

from bash_agent.model.embedded.catalog import MODELS
from bash_agent.ui.terminal import ESCAPE_SECONDS

UNTIL_GO = "echo be''gun; until [ -e ../go ]; do sleep 0.05; done"
UNASKED = ("--approve", "all", "--no-preview")
AGENT = ("--loop", "agent")
TO_AGENT, TO_COMMAND = "to the agent:", "keys go to the command"


@pytest.fixture
def go(work):
    """Lets `UNTIL_GO` end."""
    return (work.parent / "go").touch


@pytest.fixture
def held(endpoint):
    """Plays replies, of which the first waits until the returned function is called."""
    released = threading.Event()

    def play(*replies):
        script = iter(replies)
        endpoint.play(lambda _: released.wait(60) and next(script))
        return released.set

    yield play
    released.set()


def said(endpoint, request=-1):
    return [each["content"] for each in endpoint.requests[request]["messages"] if each["role"] == "user"]


def thinking(user, endpoint):
    return user.until(lambda: endpoint.requests and TO_AGENT in user.cursor_line)


@pytest.mark.parametrize("loop", ["agent", "graph", "plain"])
def test_words_reach_the_model_before_the_queued_calls(endpoint, terminal, work, go, loop):
    endpoint.play(run(f"{UNTIL_GO}; touch a", "touch b"), run("touch c"), "Over.")
    user = terminal(*UNASKED, "--loop", loop).ask("go").shows("\nbegun")
    user.send("c, not b\r").shows("for the next step: c, not b")
    go()
    user.shows("Over.").prompt()
    assert sorted(os.listdir(work)) == ["a", "c"] and said(endpoint, 1) == ["go", "c, not b"]
    assert user.text.count("c, not b") == 1 and TO_AGENT not in user.text
    user.send("\x1b[A").shows("work> c, not b")
    assert_every_call_has_one_result(endpoint.requests[-1]["messages"])


def test_words_are_masked_saved_resumed_and_rewound(endpoint, terminal, work, held, scratch_home):
    (work / "n.txt").write_text("in the file")
    secret, release = "s3cr3t-Zx81kq77abcd", held(run("touch b"), "One.", "Two.", "Three.")
    user = thinking(terminal(*UNASKED, env={"MY_TOKEN": secret}).ask("first"), endpoint)
    user.send(f"use {secret} and @n.txt\r").shows("next step")
    release()
    assert user.shows("One.").quit() == 0
    saved = str([path.read_bytes() for path in scratch_home.rglob("*") if path.is_file()])
    assert secret not in saved + json.dumps(endpoint.requests) and "in the file" in said(endpoint)[1]
    assert "added    use [" in bash_agent("trace", "last").stdout
    before = said(endpoint)
    user = terminal("-c").ask("second").shows("Two.").ask("/rewind").shows("Rewound")
    user.until(lambda: user.cursor_line == "work> second").send("\r").shows("Three.")
    assert said(endpoint) == [*before, "second"]
    user.ask("/rewind 2").shows("work> first\n  use [")


def test_what_the_turn_did_not_get_to_is_done_next_and_a_half_line_carries_over(endpoint, terminal, held):
    release = held("One.", "Two.")
    user = thinking(terminal().ask("first"), endpoint)
    user.send("second\r").shows("next step").send("/jobs\r").shows("after this turn: /jobs")
    user.send("half typed").shows("half typed")
    release()
    user.shows("Two.").shows("No background jobs").until(lambda: user.cursor_line == "work> half typed")
    assert said(endpoint) == ["first", "second"] and len(endpoint.requests) == 2


def test_the_line_can_be_edited_and_pasted_into(endpoint, terminal, held):
    release = held(run("true"), "Over.")
    user = thinking(terminal(size=(24, 30)).ask("go"), endpoint)
    user.send("junk\x15bc wrong\x17\x7f\x01a\x05 你好x\x1b[D\x1b[3~\x1b[13;2u").shows("abc 你")
    user.send(f"\x1b[200~!one\r{'two ' * 40}\x1b[2J\x1b[201~").shows(r"\x1b[2J").send("\r").shows("next step")
    release()
    user.shows("Over.")
    assert said(endpoint)[1] == f"abc 你好\n!one\n{'two ' * 40}\x1b[2J" and b"\x1b[2J" not in user.raw


def test_a_file_that_cannot_be_attached_stops_the_turn_and_keeps_the_words(endpoint, terminal, work, held):
    (work / "blob").write_bytes(b"\0")
    release = held(run("touch b"))
    user = thinking(terminal(*UNASKED).ask("go"), endpoint).send("see @blob\r").shows("next step")
    release()
    user.shows("blob is binary").until(lambda: user.cursor_line == "work> see @blob")
    assert os.listdir(work) == ["blob"]


def test_escape_ends_the_turn_wherever_it_is_and_other_sequences_do_not(endpoint, terminal, work):
    endpoint.play(stream({"content": "Slow"}, 60), run(UNTIL_GO, "touch b"), run("touch c"), "Alive.")
    others = "\x1b[A\x1bOB\x1b[1;5C\x1b[15~\x1bx\x1b[I\x1b\x1b[D"
    user = terminal("--no-preview", *AGENT).ask("go").shows("Slow").send("!ls\r").shows("turn: !ls")
    user.send(others + "later\r").shows("next step: later")
    time.sleep(3 * ESCAPE_SECONDS)  # a pause in typing, after which a lone Esc would count
    user.send("still").shows("agent: still")
    assert "Interrupted" not in user.text
    user.send("\x1b").shows("Interrupted").shows("work> later\n  still\n  !ls").send("\x03")
    user.ask("run").answer("y").shows("\nbegun").send("\x1b\x1b").shows("Interrupted", 2)
    user.ask("ask").question().send("\x1b[A").shows("^[[A")
    time.sleep(3 * ESCAPE_SECONDS)  # a pause in typing, after which a lone Esc would count
    user.send("z").shows("^[[Az").send("\x1b").shows("Interrupted", 3).ask("there?").shows("Alive.")
    assert os.listdir(work) == [] and said(endpoint) == ["go\n\nrun", "ask", "there?"]


def test_an_entered_y_is_no_answer(endpoint, terminal, work, held):
    release = held(run("touch made"), "Over.")
    user = thinking(terminal().ask("go"), endpoint).send("y\r").shows("next step: y")
    release()
    user.shows("Over.")
    assert os.listdir(work) == [] and said(endpoint) == ["go", "y"]


def test_a_question_waits_for_the_end_of_a_sentence(endpoint, terminal, work, held):
    release = held(run("touch made"), "Over.")
    user = thinking(terminal("--no-preview").ask("go"), endpoint).send("use the ke").shows("the ke")
    release()
    user.until(lambda: user.send("x\x7f") and "A question waits" in user.text)
    user.send("y\r").shows("Over.")
    assert os.listdir(work) == [] and said(endpoint)[1] == "use the key" and "[y/N]" not in user.text


def test_a_half_line_outlasts_a_question_which_rings(endpoint, terminal, work, held):
    release = held(run("touch made"), "Over.")
    user = thinking(terminal("--no-preview", *AGENT).ask("go"), endpoint).send("y").shows("agent: y")
    assert b"\a" not in user.raw
    release()
    assert user.question().raw.count(b"\a") == 1
    user.answer("").shows("Over.").until(lambda: user.cursor_line == "work> y")
    assert os.listdir(work) == []


def test_the_end_of_a_long_turn_rings(endpoint, terminal):
    endpoint.play(Http(pieces=[10, *say("Over.").pieces]))
    assert terminal().ask("go").shows("Over.").prompt().raw.count(b"\a") == 1


def test_keys_go_to_a_command_only_while_the_screen_says_so(endpoint, terminal, go, scratch_home):
    password = "printf 'Pass: ' >/dev/tty; read -rs p </dev/tty; echo ${#p}; unset p"
    endpoint.play(run(f"{UNTIL_GO}; {password}", "read -p 'Go on? [Y/n] ' a; echo got-$a", "cat"), "Over.")
    user = (
        terminal(*UNASKED, *AGENT)
        .ask("go")
        .shows("\nbegun")
        .shows(TO_AGENT)
        .send("half")
        .shows("agent: half")
    )
    go()
    user.shows(TO_COMMAND).until(lambda: user.cursor_line == "Pass:")
    assert TO_AGENT not in user.text
    # The half line is still there, and keeps the keys from a command that asks in the open.
    user.send("hunter2\r").shows("\nGo on?").shows("may be waiting for input").shows("agent: half")
    user.send("\x15").shows(TO_COMMAND).send("x\x7fY\r").shows("Go on? [Y/n] Y\ngot-Y")
    user.shows("$ cat").shows(TO_COMMAND).send("typed\r\x14").shows(TO_AGENT).send("words\r")
    user.shows("next step: words").shows(TO_COMMAND).send("\x04").shows("Over.")
    assert [each["stdout"] for each in endpoint.results()] == ["begun\n7\n", "got-Y\n", "typed\n"]
    saved = "".join(path.read_text() for path in scratch_home.rglob("*.jsonl"))
    assert "hunter2" not in user.raw.decode() + json.dumps(endpoint.requests) + saved
    assert said(endpoint) == ["go", "words"]


def test_ssh_gets_the_keys_when_it_asks_for_a_password_in_the_middle_of_a_turn(
    endpoint, terminal, tmp_path, work, held
):
    # A stand-in for the client, which asks when it opens the shared connection and then runs commands here.
    (ssh := tmp_path / "ssh").write_text(f"""#!/bin/bash
        case "$*" in
          *ControlMaster=yes*) read -rsp 'password: ' p </dev/tty 2>/dev/tty; echo >/dev/tty
            echo "$p" >>{tmp_path}/heard; ln -sf "$3" {tmp_path}/socket; touch "$3";;
          *-Oexit*) ;;
          *) exec bash -c "${{@: -1}}";;
        esac""")
    ssh.chmod(0o755)
    release = held(run("true"), "Over.")
    options = "--target", "ssh://stand-in", "--workspace", work
    user = terminal(*UNASKED, *options, env={"PATH": f"{tmp_path}:/usr/bin:/bin"})
    thinking(user.shows("password:").send("first\r").ask("go"), endpoint)
    (tmp_path / "socket").resolve().unlink()
    release()
    user.shows("password:", 2)
    assert TO_AGENT not in user.text
    user.send("hunter2\r").shows("Over.")
    assert (tmp_path / "heard").read_text() == "first\nhunter2\n" and said(endpoint) == ["go"]


def test_keys_can_be_given_to_a_command_that_shows_no_sign_of_asking(endpoint, terminal, go):
    endpoint.play(
        run(f"{UNTIL_GO}; read a; stty -icanon; echo rea''dy; read -sn1 b; printf '%s %q' $a $b"), "Over."
    )
    user = (
        terminal(*UNASKED, "--allow", "stty")
        .ask("go")
        .shows("\nbegun")
        .send("\x14")
        .shows(TO_COMMAND)
        .send("early\r")
    )
    user.shows("\nearly")
    go()
    # A command that takes every key gets Esc too.
    user.shows("ready").send("\x1b").shows("Over.")
    assert endpoint.results()[0]["stdout"] == "begun\nready\nearly $'\\E'"


def test_long_output_is_folded_and_can_be_shown(endpoint, terminal, work):
    lines = [f"line {number} \x1b[31mof\x1b[0m the log" for number in range(1, 901)]
    (work / "app.log").write_text("\n".join(lines) + "\n")
    endpoint.play(run("tee copy < app.log", "seq 701 730 >&2", "printf 'wide%.0s' {1..2000}"), "Over.")
    user = (
        terminal(*UNASKED).ask("/output").shows("No output has been folded").ask("go").shows("Over.").prompt()
    )
    assert "[... 888 earlier lines: /output shows it all]\nline 889 of" in user.text
    assert "line 900 of" in user.text and "line 888" not in user.text and "\n701\n" in user.text
    assert user.text.count("wide") < 400
    user.ask("/output").until(lambda: user.text.count("wide") > 2000)
    user.ask("/output 1").until(lambda: b"line 1 of" in user.raw).prompt()
    assert "\n".join(f"line {number} of the log" for number in range(1, 901)) in user.text
    user.ask("/output 7").shows("from 1 to 2")


@pytest.mark.parametrize("keys", ["\x1b[27;2;13~", "\x1b[13;2u"])
def test_shift_enter_starts_a_new_line(endpoint, terminal, keys):
    endpoint.play("Over.")
    user = terminal().prompt().send(f"one{keys}")
    user.until(lambda: user.cursor_line == "").send("two\r").shows("Over.")
    assert said(endpoint) == ["one\ntwo"]


def test_a_request_as_argument_opens_the_repl_and_leaving_tells_how_to_resume(endpoint, terminal):
    endpoint.play("One.", "Two.", "Three.", "Four.")
    user = terminal("say one", "--approve", "reads", "--api-key", "hush").shows("work> say one\nOne.")
    assert user.ask("two").shows("Two.").quit() == 0
    words = shlex.split(re.search("this conversation: (.*)", user.text.replace("\n", ""))[1])
    assert words[-2:] == ["--approve", "reads"] and "hush" not in user.text
    terminal(*words[1:], "three").shows("Three.")
    assert said(endpoint) == ["say one", "two", "three"]
    for user in (terminal(), terminal("--no-save", "four").shows("Four.")):
        assert user.quit() == 0 and "--resume" not in user.text


def test_without_a_terminal_a_request_is_answered_once(endpoint):
    endpoint.play("Because.")
    done = bash_agent("why", stdin="the log")
    assert (done.returncode, done.stdout) == (0, "Because.\n") and "the log" in said(endpoint)[0]


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["udno"], "Did you mean undo?"),
        (["rnu", "rm x"], "Did you mean run?"),
        (["help"], "Did you mean --help?"),
        (["--model", "m", "undo"], "Options follow the command."),
        (["--aprove", "all", "a request"], "Did you mean --approve?"),
        (["list", "the", "files"], "in quotes"),
        (["-p", "list", "files"], "in quotes"),
    ],
)
def test_a_slip_is_not_sent_to_the_model(endpoint, arguments, hint):
    done = bash_agent(*arguments)
    assert done.returncode == 2 and hint in done.stderr and not endpoint.requests


def test_words_typed_while_the_embedded_model_loads_have_their_own_line(terminal):
    (lock := MODELS["local:tiny"].gguf.with_suffix(".lock")).parent.mkdir(parents=True)
    with lock.open("w") as another_download:
        fcntl.flock(another_download, fcntl.LOCK_EX)
        user = terminal("--model", "local:tiny", env={"HF_HUB_OFFLINE": "1"}).shows(TO_AGENT)
        user.send("first\r").shows("next step: first").send("early wordz\x7fs")
        user.until(lambda: user.cursor_line == f"{TO_AGENT} early words")
        assert user.text.count("early word") == 1
        assert user.send("\x03").wait() == 130, user.text


def test_ctrl_z_suspends_a_turn_and_the_line_comes_back(endpoint, terminal, held):
    release = held("Over.")
    user = terminal("--norc", program="bash").send(f"{PROGRAM} go --loop agent\r")
    thinking(user, endpoint).send("ab").shows("agent: ab").send("\x1a").shows("Stopped")
    user.send("echo $((6*7))\r").shows("42").send("fg\r").shows("agent: ab").send("c").shows("agent: abc")
    release()
    user.shows("Over.").shows("work> abc")


def test_a_dumb_terminal_steers_too(endpoint, terminal, work, held):
    release = held(run("touch b"), "Over.")
    user = terminal(*UNASKED, env={"TERM": "dumb"}).ask("go")
    user.until(lambda: endpoint.requests).send("not b\r").shows("not b")
    release()
    user.shows("Over.")
    assert os.listdir(work) == [] and said(endpoint) == ["go", "not b"] and b"\x1b" not in user.raw
