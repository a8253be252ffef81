"""The installed program on a terminal."""

import base64
import os
import re
import shutil
import signal
import subprocess
import termios
import threading

import pytest
from support.endpoint import Http, run, say, stream
from support.processes import eventually, running


def last_request(endpoint):
    return [each for each in endpoint.requests[-1]["messages"] if each["role"] == "user"][-1]["content"]


def test_yes_no_enter_memory_and_the_folder(endpoint, terminal, work):
    endpoint.play(
        run("mkdir sub && cd sub"), "Made **it**.", run("touch no", "touch enter", "touch yes"), "Second."
    )
    user = terminal("--model", "nemotron", "--base-url", endpoint.url, "--loop", "agent")
    user.ask("建一个文件夹").shows("$ mkdir sub && cd sub").question()
    assert not (work / "sub").exists()
    user.answer("y").shows("Made it.").prompt()
    assert user.cursor_line == "sub>"
    user.ask("now the files").answer("n").answer("").answer("y").shows("Second.")
    assert user.quit() == 0
    assert os.listdir(work / "sub") == ["yes"]
    system, first, *_ = endpoint.requests[-1]["messages"]
    assert (
        first["content"] == "建一个文件夹" and "bash " in system["content"] and str(work) in system["content"]
    )
    assert ["error" in result for result in endpoint.results()] == [False, True, True, False]


def test_preview_yes_undo_redo(endpoint, terminal, work, need):
    need("bwrap")
    for name in ("a.JPG", "b.JPG", "b.jpg"):
        (work / name).write_text(name)
    endpoint.play(run('for f in *.JPG; do mv "$f" "${f%.JPG}.jpg"; done'), "Renamed.", "Noted.")
    user = terminal()
    user.ask("rename").question()
    assert (
        0
        < user.text.index("OVERWRITES 1 file")
        < user.text.index("moves 2 files")
        < user.text.index("can be undone")
    )
    user.answer("d").shows("    b.JPG -> b.jpg").answer("y").shows("Renamed.")
    user.ask("/changes").shows("OVERWROTE 1 file").ask("/undo").shows("Undid").prompt()
    assert {path.name: path.read_text() for path in work.iterdir()} == {
        n: n for n in ("a.JPG", "b.JPG", "b.jpg")
    }
    user.ask("and now?").shows("Noted.")
    assert "I used undo" in last_request(endpoint)
    user.ask("/redo").shows("Redid").prompt()
    assert sorted(os.listdir(work)) == ["a.jpg", "b.jpg"]


def test_edit_reason_and_explain(endpoint, terminal, work):
    endpoint.play(run("touch a", "touch c"), "- touch: makes a file", "Fine.")
    user = terminal()
    user.ask("go").answer("x").shows("touch: makes a file").answer("e").until(
        lambda: user.cursor_line == "$ touch a"
    )
    user.enter("b").answer("y").answer("r").shows("Why not?").enter("wrong name").shows("Fine.")
    assert os.listdir(work) == ["ab"] and "wrong name" in endpoint.results()[1]["error"]
    assert "tools" not in endpoint.requests[1]


def test_grants_name_the_program_and_can_be_kept_and_revoked(endpoint, terminal, work):
    (work / "gen").write_text("#!/bin/sh\necho made-it\n")
    (work / "gen").chmod(0o755)
    endpoint.play(
        lambda request: "Over." if request["messages"][-1]["role"] == "tool" else run("./gen | sort")
    )
    user = terminal()
    user.ask("go").question()
    assert user.cursor_line == "(? for more) Run it? [y/N]" and "allowlist" in user.text
    user.answer("n").shows("Over.")
    assert "made-it" not in user.text
    user.ask("go").answer("y").shows("made-it").ask("/grants").shows("No grants")
    user.ask("go").answer("a").shows("allowed from now on in this conversation: ./gen")
    user.shows("made-it").ask("/grants").shows("this session")
    assert user.ask("/grants keep all").shows("for good").quit() == 0
    user = terminal()
    user.ask("go").shows("made-it").ask("/grants revoke all").shows("No grants")
    assert user.ask("go").question().cursor_line.endswith("[y/N]")


@pytest.mark.parametrize(
    "paste", ["\x1b[200~one\rtwo\rthree\x1b[201~\r", "one\rtwo\rthree\r", "one\x1b\rtwo \\\rthree\r"]
)
def test_three_lines_are_one_request(endpoint, terminal, paste):
    endpoint.play("Got it.")
    terminal().prompt().send(paste).shows("Got it.")
    assert len(endpoint.requests) == 1 and last_request(endpoint).replace(" \\", "") == "one\ntwo\nthree"


@pytest.mark.parametrize("together", [True, False])
def test_typed_ahead_text_never_answers(endpoint, terminal, work, together):
    typed = threading.Event()
    endpoint.play(Http(pieces=[typed, *run("touch made").pieces]), "Over.")
    user = terminal().prompt().send("go\ry\r" if together else "go\r").until(lambda: endpoint.requests)
    user.send("y\ry").shows("agent: y")
    typed.set()
    user.shows("Over.").shows("work> y").send("\x03")
    assert user.quit() == 0 and os.listdir(work) == [] and len(endpoint.requests) == 2


def test_output_is_live_and_a_flood_is_folded(endpoint, terminal, work):
    endpoint.play(run("echo ear''ly; until [ -e go ]; do sleep 0.05; done; rm go; seq 1000000"), "Over.")
    user = terminal("--approve", "all", "--no-preview").ask("go").shows("early")
    (work / "go").touch()
    # Rebuilding the screen's text after every read is too slow for a flood.
    user.until(lambda: b"Over." in user.raw)
    assert "\n1000000\n" in user.text and "999,989 earlier lines" in user.text


def test_the_users_own_command_shares_the_shell_and_the_screen(endpoint, terminal, work, need):
    need("vi")
    endpoint.play(run("echo $K"), "Over.")
    user = terminal("--approve", "all")
    user.ask("!export K=7; test -t 1 && echo on-a-$((1+1))").shows("on-a-2")
    user.ask("!vi note").shows("\n~").send("ihello\x1b:wq\r").until((work / "note").exists)
    # Bash can lose a Ctrl-C that comes while it is starting a program.
    sleep = f"sleep 300.{os.getpid()}"
    user.ask(f"!echo nap$K; {sleep}").shows("nap7").until(lambda: running(sleep))
    user.send("\x03").shows("exit code 130")
    user.ask("go").shows("Over.")
    assert (work / "note").read_text() == "hello\n" and endpoint.results()[0]["stdout"] == "7\n"
    assert "on-a-2" in last_request(endpoint) and "\x1b" not in last_request(endpoint)


def test_jobs_are_listed_and_stopped(endpoint, terminal):
    sleep = f"sleep 500.{os.getpid()}"
    endpoint.play(run(f"{sleep} & echo up"), "Over.")
    user = terminal("--approve", "all").ask("go").shows("Over.").ask("/jobs").shows(f"running  {sleep}")
    assert running(sleep)
    user.ask("/jobs stop 1").shows("ended")
    eventually(lambda: not running(sleep))


@pytest.mark.parametrize("moment", ["prompt", "question", "command", "reply"])
@pytest.mark.parametrize(("way", "loop"), [(signal.SIGTERM, "agent"), (signal.SIGHUP, "plain")])
def test_every_way_out_ends_jobs_and_restores_the_terminal(endpoint, terminal, moment, way, loop):
    sleep = f"sleep 999.{os.getpid()}"
    then = {"prompt": "Over.", "reply": stream({"content": "Slow"}, 60)}.get(
        moment, run(f"echo be''gun; {sleep}")
    )
    endpoint.play(run(f"{sleep} &"), then)
    user = terminal("--no-preview", "--loop", loop).ask("go").answer("y").shows("Background job")
    {"prompt": user.prompt, "reply": lambda: user.shows("Slow")}.get(moment, user.question)()
    if moment == "command":
        user.answer("y").shows("begun")
    user.child.kill(way)
    assert user.wait() == 128 + way
    modes = termios.tcgetattr(user.child.child_fd)[3]
    assert modes & termios.ECHO and modes & termios.ICANON and not user.screen.cursor.hidden
    eventually(lambda: not running(sleep))


def test_control_characters_are_shown_harmlessly(endpoint, terminal, work):
    evil = "\x1b[2J\x1b]0;title\x07\u202e\x9b2J"
    endpoint.play(run(f"touch 'x\r{evil}'; ls; echo '[bold]b[/bold]'"), f"Answer {evil} &#x202e; <file>")
    user = terminal().ask("go").answer("y").shows("Answer").prompt()
    assert r"touch 'x\r\x1b[2J\x1b]0;title\x07\u202e\x9b2J'" in user.text
    assert "\n[bold]b[/bold]\n" in user.text and "<file>" in user.text
    assert [code for code in ("\x1b[2J", "\x1b]0;", "\u202e", "\x9b") if code.encode() in user.raw] == []


def test_reasoning_stays_out_unless_asked_for_and_an_invented_result_is_marked(endpoint, terminal):
    thinking = stream(
        {"reasoning_content": "private"}, {"content": "<thi"}, {"content": "nk>inline</think>I did it."}
    )
    endpoint.play(lambda _: thinking)
    user = terminal().ask("go").shows("I did it.\n(no command was run)")
    assert b"private" not in user.raw and b"inline" not in user.raw
    user.ask("/reasoning").ask("go").shows("privateinline")


def test_the_reply_streams(endpoint, terminal):
    seen = threading.Event()
    endpoint.play(stream(seen, {"content": "First **part** " + "word " * 40 + "wrapped"}, 60))
    user = terminal().ask("go").shows("Thinking")
    seen.set()
    user.shows("First part").shows("wrapped")


@pytest.mark.parametrize(
    ("env", "size"),
    [
        ({"NO_COLOR": "1"}, (24, 80)),
        ({}, (24, 24)),
        ({"TERM": "dumb"}, (24, 80)),
        ({"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}, (24, 80)),
    ],
)
def test_odd_terminals(endpoint, terminal, work, env, size):
    cmd = "echo 你好 > a-rather-long-file-name.txt"
    endpoint.play(run(cmd), "- 你好\n- Over.")
    user = terminal(env=env, size=size).ask("go").question()
    assert "a-rather-long-file-name.txt" in user.text.replace("\n", "")
    assert user.answer("y").shows("Over.").quit() == 0
    assert (work / "a-rather-long-file-name.txt").read_text() == "你好\n"
    if "NO_COLOR" in env:
        assert not re.search(rb"\x1b\[(\d+;)*(3|4|9)\d[;m]", user.raw)
    if "TERM" in env:
        assert b"\x1b" not in user.raw
    if "LC_ALL" in env:
        assert user.raw.isascii()


def test_an_error_keeps_the_request_and_a_profile_takes_over(endpoint, terminal, config):
    config.write_text(f'[profiles.second]\nbase_url = "{endpoint.url}"\nmodel = "other"\napi_key = "right"')
    endpoint.play(Http(401, {}), say("Answered.", usage=(1200, 34)))
    user = terminal().ask("the request").shows("/retry").ask("/model second").ask("/retry").shows("Answered.")
    assert (endpoint.requests[1]["model"], last_request(endpoint)) == ("other", "the request")
    assert endpoint.headers[1]["Authorization"] == "Bearer right"
    user.ask("/usage").shows("1,200 in, 34 out").shows("1 in 2 turns").prompt()
    assert user.lines[user.screen.cursor.y + len(user.screen.history.top) - 1].startswith("other | ")


def test_completion_attachments_and_history(endpoint, terminal, work):
    (work / "my notes.txt").write_bytes(b"\xef\xbb\xbfthe content\r\npassword=Zx81-kq77\r\n")
    endpoint.play(lambda _: "Read.")
    user = terminal().prompt().send("/hel\t")
    user.until(lambda: "/help" in user.cursor_line).send(" \r").shows("/undo")
    user.prompt().send("ask @bob about @my\t").shows("notes.txt").send(" \r").shows("Read.")
    assert "the content" in last_request(endpoint) and "Zx81" not in last_request(endpoint)
    assert user.ask("/udno").shows("Did you mean /undo?").quit() == 0
    user = terminal().shows("approve ask").send("\x1b[A\x1b[A")
    user.until(lambda: "ask @bob" in user.cursor_line)


def test_remember_export_copy_compact_and_clear(endpoint, terminal, work):
    endpoint.play(run("echo one > f", "touch declined", "cat f"), "The answer.", "Summary.", "Fresh.")
    user = terminal(env={"PATH": "/usr/bin:/bin", "DISPLAY": "", "WAYLAND_DISPLAY": ""})
    user.ask("first").answer("y").answer("n").answer("y").shows("The answer.")
    user.ask("/export out.md").ask("/export out.sh").ask("/export out.md").shows("File exists")
    assert all(text in (work / "out.md").read_text() for text in ("> first", "cat f", "The answer."))
    (work / "f").unlink()
    assert subprocess.check_output(work / "out.sh") == b"one\n" and not (work / "declined").exists()
    user.ask("/copy").until(lambda: base64.b64encode(b"The answer.") in user.raw or "Copied" in user.text)
    user.ask("/compact").shows("Compacted").ask("/remember I like tabs").ask("/clear").ask("second").shows(
        "Fresh."
    )
    system, request = endpoint.requests[-1]["messages"]
    assert "I like tabs" in system["content"] and request["content"] == "second"


@pytest.mark.parametrize("script", [None, "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1"])
def test_without_a_sandbox_it_says_so_once_asks_and_still_undoes(endpoint, terminal, work, tmp_path, script):
    programs = tmp_path / "bin"
    programs.mkdir()
    for name in ("bash", "rm", "sleep"):
        (programs / name).symlink_to(shutil.which(name))
    if script:
        (programs / "bwrap").write_text(f"#!/bin/sh\n{script}\n")
        (programs / "bwrap").chmod(0o755)
    (work / "a").write_text("kept")
    endpoint.play(run("rm a", "rm b"), "Over.")
    user = terminal("--approve", "safe", env={"PATH": str(programs)})
    user.ask("go").answer("y").answer("n").shows("Over.").ask("/undo").shows("Undid")
    assert user.text.count("Previews are off") == 1 and "no changes" not in user.text
    assert (work / "a").read_text() == "kept"
