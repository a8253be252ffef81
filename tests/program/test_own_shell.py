"""`bash-agent init` in each real shell."""

import os

import pytest
from support.endpoint import Http, run
from support.program import PROGRAM, bash_agent

SHELLS = {
    "bash": (["--norc"], 'PS1="ready> "; eval "$(bash-agent init bash)"'),
    "zsh": (["-f"], 'PS1="ready> "; eval "$(bash-agent init zsh)"'),
    "fish": (["-N"], "function fish_prompt; echo 'ready> '; end; bash-agent init fish | source"),
}


@pytest.fixture(params=SHELLS)
def shell(request, terminal, need, endpoint):
    need(request.param)
    arguments, setup = SHELLS[request.param]
    env = {"PATH": f"{os.path.dirname(PROGRAM)}:{os.environ['PATH']}"}
    user = terminal(*arguments, program=request.param, env=env, size=(40, 200))
    user.until(lambda: user.cursor_line).send(setup + "\r")
    return user.until(lambda: user.cursor_line == "ready>")


def test_the_hotkey_leaves_a_command_unrun_and_an_error_keeps_the_words(shell, endpoint, work):
    endpoint.play(Http(401, {}), run("touch 'new file'"))
    words = "-make it's $(touch MARK) file"
    shell.send(words + "\x07").shows("API key").until(lambda: shell.cursor_line.endswith(words))
    shell.send("\x07").until(lambda: shell.cursor_line == "ready> touch 'new file'")
    assert os.listdir(work) == [] and endpoint.requests[1]["messages"][-1]["content"] == words
    shell.send("s\r").until((work / "new files").exists)


def test_tab_completion(shell):
    shell.send("bash-agent prev\t").shows("bash-agent preview")
    shell.send("--appr\t").shows("preview --approve").send("sa\t").shows("--approve safe")
    shell.send("--js\t").shows("safe --json")


@pytest.mark.parametrize("cmd", ["ls\rrm a", "rm -rf /"])
def test_a_deceptive_or_denied_suggestion_is_not_offered(endpoint, cmd):
    endpoint.play(run(cmd))
    done = bash_agent("suggest", "x")
    assert (done.returncode, done.stdout) == (1, "")
