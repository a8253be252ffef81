"""Ctrl-C ends a wait or a long piece of work, where the endpoint would go on for minutes."""

import json
import socket
import subprocess
import sys

import pytest
from support.endpoint import Http, call_delta, run, stream
from support.program import bash_agent

LOOPS = ["agent", "graph", "plain"]


@pytest.mark.parametrize("loop", LOOPS)
def test_while_a_silent_endpoint_is_asked_to_explain(endpoint, terminal, work, loop):
    endpoint.play(run("touch made"), Http(pieces=[600]), "Still here.")
    user = terminal("--loop", loop).ask("go").answer("x").until(lambda: len(endpoint.requests) == 2)
    user.send("\x03").shows("Interrupted")
    assert user.ask("again").shows("Still here.").quit() == 0 and not (work / "made").exists()


def _call_in_pieces(lines):
    arguments = json.dumps({"cmd": "cat >made <<EOF\n" + "a line of text\n" * lines + "EOF"})
    more = (
        {"tool_calls": [{"index": 0, "function": {"arguments": arguments[at : at + 2000]}}]}
        for at in range(0, len(arguments), 2000)
    )
    return stream(call_delta("exec_bash_command", ""), *more, finish="tool_calls")


def test_a_call_of_10_mb_ends_by_itself(endpoint, work):
    endpoint.play(_call_in_pieces(700_000))
    done = bash_agent("-p", "go", "--approve", "all")
    assert done.returncode == 1 and "1,000,000 characters" in done.stderr and not (work / "made").exists()


@pytest.mark.parametrize("loop", LOOPS)
def test_while_the_longest_call_is_shown_no_line_of_it_is_lost(endpoint, terminal, work, loop):
    """A terminal that drops lines may leave the writer blocked. Unbuffered Python drops them by itself."""
    endpoint.play(_call_in_pieces(60_000))
    # Straight from the terminal, since emulating a screen takes longer than the program does.
    child = terminal("--loop", loop, env={"PYTHONUNBUFFERED": "1"}).ask("go").child
    child.maxread = 2**16
    child.expect_exact("> a line of text")
    child.sendintr()
    child.expect_exact("Interrupted")
    assert child.before.count(b"> a line of text") == 60_000 - 1
    assert not (work / "made").exists()


def test_while_llama_cpp_is_tried_it_is_not_called_broken(terminal, work, tmp_path):
    slow_import = f"import os\nos.mkdir('{work}/trying')\nwhile not os.path.exists('{work}/go'): pass"
    (tmp_path / "xllamacpp.py").write_text(slow_import)
    user = terminal("--model", "local:tiny", env={"PYTHONPATH": str(tmp_path), "HF_HUB_OFFLINE": "1"})
    user.until((work / "trying").exists).send("\x03typed").shows("agent: typed")
    (work / "go").touch()
    assert user.wait() == 130 and "Reinstall" not in user.text


def test_while_ssh_connects_the_host_is_not_called_unreachable(terminal, need):
    need("ssh")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        user = terminal("run", "true", "--target", f"ssh://127.0.0.1:{silent.getsockname()[1]}")
        with silent.accept()[0]:
            assert user.send("\x03").wait() == 130, user.text


def test_while_the_guard_parses_the_command_is_not_called_invalid(tmp_path):
    """This bash presses Ctrl-C for the program that started it, which lives on as the agent does."""
    # An orphan's parent is 1, and -1 would mean every process.
    (bash := tmp_path / "bash").write_text("#!/bin/sh\n[ $PPID -gt 1 ] && kill -s INT -- -$PPID\n")
    bash.chmod(0o755)
    program = (
        "import signal; signal.signal(signal.SIGINT, lambda *_: print('pressed'))\n"
        "from bash_agent.policy.syntax import _check_with_bash; _check_with_bash(b'true')"
    )
    argv, env = [sys.executable, "-c", program], {"PATH": str(tmp_path)}
    done = subprocess.run(argv, env=env, capture_output=True, text=True, start_new_session=True)
    assert (done.returncode, done.stdout) == (0, "pressed\n"), done.stderr
