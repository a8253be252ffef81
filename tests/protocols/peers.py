"""`acp` and `mcp` against other people's clients. It needs Node, so it runs only when it is named:

npm install --global acpx @modelcontextprotocol/inspector
./test tests/protocols/peers.py
"""

import json
import os
import shlex

from support.endpoint import run
from support.program import PROGRAM, bash_agent, json_lines


def acpx(*arguments):
    agent = shlex.join([PROGRAM, "acp", "--preview-seconds", "30"])
    return bash_agent("--agent", agent, "--ttl", "60", *arguments, program="acpx")


def inspect(*arguments, mode="ask"):
    settings = ["-e", f"BASH_AGENT_APPROVE={mode}", "-e", "BASH_AGENT_PREVIEW_SECONDS=30"]
    return bash_agent("--cli", PROGRAM, "mcp", *settings, *arguments, program="mcp-inspector")


def call(tool, *arguments, **options):
    given = ["--tool-arg", *arguments] if arguments else []
    done = inspect("--method", "tools/call", "--tool-name", tool, *given, **options)
    return json.JSONDecoder().raw_decode(done.stdout)[0]["structuredContent"]


def test_acpx_approves_and_denies(endpoint, work, need):
    need("acpx", "bwrap")
    (work / "a.txt").write_text("old\n")
    for flag in ("--deny-all", "--approve-reads"):
        endpoint.play(run("echo new > a.txt"), "Left alone.")
        assert acpx(flag, "exec", "edit it").returncode == 5
        assert (work / "a.txt").read_text() == "old\n"
    endpoint.play(run("echo new > a.txt"), "Edited.")
    done = acpx("--approve-all", "--format", "json", "exec", "edit it")
    assert done.returncode == 0 and (work / "a.txt").read_text() == "new\n", done.stderr
    [asked] = (each for each in json_lines(done.stdout) if each.get("method") == "session/request_permission")
    diff = {"type": "diff", "path": f"{work}/a.txt", "oldText": "old\n", "newText": "new\n"}
    assert diff in asked["params"]["toolCall"]["content"]


def test_acpx_keeps_a_conversation(endpoint, work, need):
    need("acpx", "bwrap")
    endpoint.play(run("touch made"), "Made.")
    assert acpx("sessions", "new").returncode == 0
    try:
        assert acpx("set-mode", "auto").returncode == 0
        assert "Made." in acpx("--deny-all", "prompt", "make it").stdout and os.listdir(work) == ["made"]
        assert "Undid: touch made" in acpx("prompt", "/undo").stdout and not os.listdir(work)
    finally:
        acpx("sessions", "close")


def test_the_inspector(work, need):
    need("mcp-inspector", "bwrap")
    (work / "a.txt").write_text("old\n")
    listed = inspect("--method", "tools/list", "--strict")
    assert (listed.returncode, listed.stderr) == (0, "")
    assert [tool["name"] for tool in json.loads(listed.stdout)["tools"]] == [
        "run",
        "preview",
        "changes",
        "undo",
    ]
    assert call("preview", "cmd=rm a.txt")["changes"] == [{"kind": "deleted", "path": "a.txt"}]
    assert call("run", "cmd=rm a.txt", "approve=true")["status"] == "declined" and os.listdir(work)
    assert call("run", "cmd=rm a.txt", mode="auto")["status"] == "ran" and not os.listdir(work)
    assert [step["step"] for step in call("changes")["steps"]] == [1]
    assert call("undo", "step=1")["status"] == "declined"
    assert call("undo", "step=1", mode="auto")["status"] == "undone"
    assert (work / "a.txt").read_text() == "old\n"
