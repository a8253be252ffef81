"""`bash-agent init` in each real shell."""

import json
import os
import threading

import pytest
from support.endpoint import Http, run, say
from support.program import PROGRAM, bash_agent

CTRL_G, ALT_G, UP = "\x07", "\x1bg", "\x1b[A"
SHELLS = {
    "bash": (["--norc"], 'PS1="ready> "; eval "$(bash-agent init bash)"'),
    "zsh": (["-f"], 'PS1="ready> "; eval "$(bash-agent init zsh)"'),
    "fish": (
        ["-N"],
        "set fish_autosuggestion_enabled 0; function fish_prompt; echo 'ready> '; end; "
        "bash-agent init fish | source",
    ),
}


@pytest.fixture(params=SHELLS)
def shell(request, terminal, need, endpoint):
    need(request.param)
    arguments, setup = SHELLS[request.param]
    env = {"PATH": f"{os.path.dirname(PROGRAM)}:{os.environ['PATH']}"}
    user = terminal(*arguments, program=request.param, env=env, size=(60, 200))
    user.name = request.param
    user.until(lambda: user.cursor_line).send(setup + "\r")
    return ready(user)


@pytest.fixture
def sandbox(need):
    need("bwrap")


def ready(user, line=""):
    return user.until(lambda: user.cursor_line == f"ready> {line}".strip())


def typed(user, line, key="\r"):
    """Returns once the shell has taken the line, and prompts again or asks."""
    ready(user).send(line)
    row = ready(user, line).screen.cursor.y
    user.send(key)
    return user.until(lambda: user.screen.cursor.y > row and user.cursor_line.endswith(("ready>", "/N]")))


def status(user):
    typed(user, "echo is $status" if user.name == "fish" else "echo is $?")
    return int(user.screen.display[user.screen.cursor.y - 1].split()[1])


def test_the_hotkey_leaves_a_command_unrun_and_an_error_keeps_the_words(shell, endpoint, work):
    endpoint.play(Http(401, {}), run("touch 'new file'"))
    words = "-make it's $(touch MARK) file"
    shell.send(words + CTRL_G).shows("API key").until(lambda: shell.cursor_line.endswith(words))
    ready(shell.send(CTRL_G), "touch 'new file'")
    assert os.listdir(work) == [] and endpoint.requests[1]["messages"][-1]["content"] == words
    assert f"single {shell.name} command" in endpoint.requests[1]["messages"][0]["content"]
    shell.send("s\r").until((work / "new files").exists)


def test_progress_shows_and_keys_typed_meanwhile_are_dropped(shell, endpoint, work, sandbox):
    (work / "old.log").write_text("kept")
    answer = threading.Event()
    endpoint.play(lambda _request: answer.wait(60) and run("rm old.log"))
    shell.send(f"delete the log{CTRL_G}\r").shows("Thinking").send("xyz\r\r")
    answer.set()
    ready(shell, "rm old.log").send(" #").until(lambda: shell.cursor_line.endswith("old.log #"))
    command, effect, keys, _prompt = shell.text.splitlines()[-4:]
    assert command == "$ rm old.log" and "DELETES" in effect and "old.log" in effect and "no undo" in keys
    assert (work / "old.log").exists() and "Thinking" not in shell.text and "xyz" not in shell.text


@pytest.mark.parametrize("key", ["\x03", "\x1b"])
def test_the_wait_can_be_ended_and_the_words_stay(shell, endpoint, key):
    answer = threading.Event()
    endpoint.play(lambda _request: answer.wait(60) and run("touch late"))
    shell.send(f"words{CTRL_G}").until(lambda: endpoint.requests).shows("Thinking").send(key)
    ready(shell, "words")
    answer.set()
    shell.send("\x15echo al''ive\r").shows("alive")
    assert "touch late" not in shell.text


def test_it_knows_the_last_command_and_an_explanation_stays_off_the_line(shell, endpoint):
    explanation = "make failed because nothing was there"
    endpoint.play(say(explanation), run("ls -a"))
    typed(shell, "export MY_TOKEN=tok-3f9a71c2d8e4")
    typed(shell, "sh -c 'exit 7' tok-3f9a71c2d8e4")
    typed(shell, "why did that fail?", CTRL_G).shows(explanation)
    ready(shell.send(CTRL_G), "ls -a")
    for request in endpoint.requests:
        told = request["messages"][0]["content"]
        assert "exit code 7" in told and "\nsh -c 'exit 7' [masked-secret]\n" in told
    assert len(endpoint.requests) == 2 and "3f9a71" not in json.dumps(endpoint.requests)


def test_the_second_key_previews_asks_and_can_be_undone(shell, work, sandbox):
    (work / "it's.log").write_text("kept")
    typed(shell, 'rm "it\'s.log"', ALT_G).shows("DELETES").answer("n")
    assert (work / "it's.log").exists()
    ready(shell).send(UP).until(lambda: "agent-run" in shell.cursor_line)
    shell.send(ALT_G).answer("y").shows("undo takes it back")
    assert status(shell) == 0 and os.listdir(work) == []
    assert bash_agent("undo").returncode == 0 and (work / "it's.log").read_text() == "kept"


def test_the_shell_follows_a_line_that_ran_there(shell, work):
    (work / "a b").mkdir()
    typed(shell, "cd 'a b' && export K=\"it's\" && grep -q x /dev/null", ALT_G)
    if shell.cursor_line.endswith("/N]"):
        shell.answer("y")
    assert status(shell) == 1
    typed(shell, "printenv K PWD").shows(f"it's\n{work}/a b\n")


def test_the_line_has_the_shells_own_syntax_variables_and_aliases(shell, work, sandbox):
    define, line = {
        "bash": ("n=(x 'y z')", 'for f in "${n[@]}"; do mk "$f"; done; cd x; false'),
        "zsh": ("n=(x 'y z')", "for f ($n) mk $f; cd x; false"),
        "fish": ("set n x 'y z'", "for f in $n; mk $f; end; cd x; false"),
    }[shell.name]
    typed(typed(shell, "alias mk='mkdir -p'"), define)
    typed(shell, line, ALT_G).shows("y z/").answer("y")
    assert "incomplete" not in shell.text
    assert status(shell) == 1 and sorted(os.listdir(work)) == ["x", "y z"]
    typed(shell, "pwd").shows(f"{work}/x\n")
    assert bash_agent("undo").returncode == 0 and os.listdir(work) == []


@pytest.mark.parametrize("shell", ["bash", "zsh"], indirect=True)
def test_history_is_expanded_before_the_line_is_wrapped(shell):
    typed(shell, "echo o''ne")
    typed(shell, "!! two", ALT_G).shows("\none two")


def test_an_unlisted_interactive_program_gets_the_terminal(shell, work):
    (work / "ask").write_text(
        '#!/bin/sh\n[ -t 0 ] && [ -t 1 ] && printf "name? " && read n && echo "hi $n"\n'
    )
    (work / "ask").chmod(0o755)
    typed(shell, "./ask", ALT_G).shows("not on the allowlist").answer("y")
    shell.shows("name?").send("you\r").shows("hi you")
    assert status(shell) == 0


def test_a_line_that_the_guard_denies_does_not_run(shell, work):
    typed(shell, "export BASH_AGENT_DENY=touch")
    typed(shell, "touch $PWD/a", ALT_G).shows("Denied")
    assert status(shell) != 0 and os.listdir(work) == []


def test_tab_completion(shell):
    shell.send("bash-agent prev\t").shows("bash-agent preview")
    shell.send("--appr\t").shows("preview --approve").send("sa\t").shows("--approve safe")
    shell.send("--js\t").shows("safe --json")


@pytest.mark.parametrize(
    "reply", [run("ls\rrm a"), run("rm -rf /"), say("I cannot do that."), say("无法完成")]
)
def test_a_deceptive_or_denied_suggestion_or_a_sentence_is_not_offered(endpoint, reply):
    endpoint.play(reply)
    done = bash_agent("suggest", "x")
    assert (done.returncode, done.stdout) == (1, "")


@pytest.mark.parametrize(
    "reply", [run("du -s ."), say("du -s ."), say("`du -s .`"), say("So:\n```sh\ndu -s .\n```")]
)
def test_suggest_prints_only_the_command(endpoint, reply):
    endpoint.play(reply)
    assert bash_agent("suggest", "x").stdout == "du -s .\n"


def test_a_tiny_model_is_told_the_shell(endpoint):
    endpoint.play(say("```bash\nls\n```"))
    assert bash_agent("suggest", "x", "--shell", "fish", "--tool-calls", "single").stdout == "ls\n"
    assert "The shell is fish" in endpoint.requests[0]["messages"][0]["content"]
