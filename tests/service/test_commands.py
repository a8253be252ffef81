import json
import os
import shlex

import pytest
from support.program import bash_agent, json_lines
from support.service import TOKEN, free_port


@pytest.fixture(autouse=True)
def pointed_at_the_server(server, work, monkeypatch):
    monkeypatch.setenv("BASH_AGENT_SERVE_TOKEN", TOKEN)
    monkeypatch.setenv("BASH_AGENT_SERVER", server.url)


def test_submit_list_answer_follow_and_undo(server):
    name = bash_agent("tasks", "submit", "--workspace", server.folder, "touch 'a\x1b[2Jb'").stdout.strip()
    question = server.question(name)["id"]
    assert f"{name}  waiting" in bash_agent("tasks").stdout
    unasked = bash_agent("tasks", "answer", name, stdin="y\n")
    assert unasked.returncode == 2 and f"answer {name} {question}" in unasked.stderr
    assert "$ touch 'a\\x1b[2Jb'" in unasked.stderr and "\x1b" not in unasked.stderr
    assert [bash_agent("tasks", "answer", name, question, "yes").returncode for _ in range(2)] == [0, 1]
    followed = bash_agent("tasks", "follow", name, "--json")
    assert followed.returncode == 0 and json_lines(followed.stdout) == list(server.stream(name))
    assert "Would undo:" in bash_agent("tasks", "undo", name, "--dry-run").stdout and os.listdir(
        server.folder
    )
    undone = bash_agent("tasks", "undo", name).stdout
    assert undone.startswith("Undid:\n  touch 'a\\x1b[2Jb' (step 1)\n  removed 1 file\n    a\\x1b[2Jb\n")
    assert os.listdir(server.folder) == [] and f"{name}  undone" in bash_agent("tasks").stdout
    assert bash_agent("tasks", "redo", name).returncode == 0 and os.listdir(server.folder) == ["a\x1b[2Jb"]


def test_reply_and_search(server):
    name = server.until(server.ask("echo Zanzibar"), "done")["id"]
    replied = bash_agent("tasks", "reply", name, "echo second", "--follow")
    assert replied.returncode == 0 and json.loads(replied.stdout)["stdout"] == "second\n"
    assert "(no files were changed)" in replied.stderr
    assert [line.split()[0] for line in bash_agent("tasks", "list", "zanzibar").stdout.splitlines()] == [name]


def test_a_socks_proxy_is_named_or_passed_by(server):
    env = {"ALL_PROXY": f"socks://127.0.0.1:{free_port()}", "NO_PROXY": "", "no_proxy": ""}
    assert bash_agent("tasks", "workers", env=env).returncode == 0
    env |= dict.fromkeys(("http_proxy", "HTTP_PROXY", "all_proxy"), env["ALL_PROXY"])
    far = bash_agent("tasks", "--server", "http://agent.test", env=env)
    assert far.returncode == 1 and far.stderr.startswith("No answer") and far.stderr.count("\n") == 1


def test_a_question_tells_an_overwrite_from_an_edit(server, need):
    need("bwrap")
    for name in ("edited", "lost"):
        (server.folder / name).write_text("a first line\n" * 20)
    server.question(name := server.ask("echo more >> edited; cp /dev/null lost"))
    shown = bash_agent("tasks", "answer", name).stderr
    assert "  OVERWRITES 1 file\n    lost (260 B)\n  modifies 1 file\n    edited\n" in shown


def test_the_hint_reaches_the_server_that_was_named(server, monkeypatch):
    name = bash_agent("tasks", "submit", "--workspace", server.folder, "touch a").stdout.strip()
    server.question(name)
    monkeypatch.setenv("BASH_AGENT_SERVER", f"127.0.0.1:{free_port()}")
    hint = bash_agent("tasks", "show", name, "--server", server.url).stdout.splitlines()[-1]
    assert bash_agent(*shlex.split(hint)[1:], "yes").returncode == 0
    server.until(name, "done")
    assert os.listdir(server.folder) == ["a"]


def test_following_at_a_terminal_asks(server, terminal):
    request = "touch a; echo made$((1 + 1))\ntouch b"
    screen = terminal("tasks", "submit", request, "--follow", "--workspace", server.folder, size=(40, 80))
    screen.answer("y").shows("made2").shows("[y/N]", 2).answer("leave b alone")
    assert screen.wait() == 3 and os.listdir(server.folder) == ["a"]
    assert "leave b alone" in server.endpoint.results()[1]["error"]


def test_a_batch_is_asked_about_and_goes_on_after_an_interrupt(server, work, terminal):
    lines = [
        {"id": "read", "request": "echo one", "worker": "local"},
        {"id": "write", "request": "echo 1 >> log", "workspace": str(server.folder)},
        {"id": "lost", "request": "ls", "worker": "nobody"},
        {"id": "far", "request": "ls", "target": "ssh://web1"},
    ]
    (work / "chores.jsonl").write_text("\n".join(map(json.dumps, lines)))
    arguments = ["batch", "chores.jsonl", "--server", server.url]
    first = terminal(*arguments).shows("Questions are open").shows('"id": "read"')
    assert first.send("\x03").wait() == 130
    (waiting,) = server.get("/tasks", status="waiting")
    server.answer(waiting["id"])
    results = json_lines(bash_agent(*arguments).stdout)
    assert {each["id"]: each["exit_code"] for each in results} == {"write": 0, "lost": 2, "far": 2}
    assert (server.folder / "log").read_text() == "1\n"


def test_each_failure_names_its_fix():
    cases = {
        "refused the token": (["tasks"], {"BASH_AGENT_SERVE_TOKEN": "wrong"}),
        "Set BASH_AGENT_SERVE_TOKEN": (["tasks"], {"BASH_AGENT_SERVE_TOKEN": ""}),
        "Is bash-agent serve running?": (["tasks", "--server", f"127.0.0.1:{free_port()}"], {}),
        "its own settings": (["tasks", "submit", "ls", "--approve", "all"], {}),
        "in quotes": (["tasks", "submit", "list", "files"], {}),
        "Only undo and redo": (["tasks", "apply", "abc", "--dry-run"], {}),
        "There is no task abc": (["tasks", "cancel", "abc"], {}),
    }
    for fix, (arguments, env) in cases.items():
        done = bash_agent(*arguments, env=env)
        assert done.returncode and fix in done.stderr and done.stderr.count("\n") == 1
