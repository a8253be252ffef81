import json
import os
import signal
import sqlite3
import threading

import pytest
from support.endpoint import Http, run
from support.processes import eventually, running
from support.program import bash_agent
from support.service import obedient


@pytest.mark.usefixtures("short_previews")
def test_kill_9_at_a_question_in_a_command_and_in_a_model_call(launch, endpoint, work):
    released = threading.Event()

    def model(request):
        first, last = request["messages"][1]["content"], request["messages"][-1]
        if first == "echo slow model":
            released.wait(60)
        if "insist" in first and last["role"] == "tool":
            return run(first)
        return obedient(request)

    endpoint.play(model)
    server = launch("serve", "--approve", "reads", "--trust", "tee", "--jobs", 3)
    waiting = server.submit("echo once >> asked")
    question = server.question(waiting)
    cut = server.submit("echo once | tee -a cut; sleep 273.1\necho after | tee -a cut")
    insistent = server.submit("echo once | tee -a insist; sleep 273.2")
    thinking = server.submit("echo slow model")
    eventually(lambda: (work / "cut").exists() and (work / "insist").exists())
    eventually(lambda: running("sleep 273.1") and running("sleep 273.2"))
    trace = eventually(lambda: server.get(f"/tasks/{thinking}")["trace_id"])
    queued = server.submit("echo queued")

    server.stop(signal.SIGKILL)
    eventually(lambda: not running("sleep 273.1"))
    released.set()
    server.start()

    assert server.answer(waiting) == question
    server.until(waiting, "done")
    assert [each["status"] for each in server.results(cut)] == ["unknown"]
    assert "Not run again unasked" in server.until(insistent, "failed")["error"]
    assert server.until(thinking, "done")["trace_id"] == trace
    assert json.loads(server.until(queued, "done")["answer"])["stdout"] == "queued\n"
    assert {(work / name).read_text() for name in ("asked", "cut", "insist")} == {"once\n"}
    assert [*server.stream(cut)][-1]["changes"] is None
    undo = server.post(f"/tasks/{cut}/undo").json()["undo"]
    assert undo["status"] != "done" and "changes may remain" in " ".join(undo["problems"])


@pytest.mark.usefixtures("short_previews")
def test_a_stop_lets_a_short_command_finish_and_the_task_go_on(launch, endpoint, work, scratch_home):
    thinking, hung_up = threading.Event(), threading.Event()

    def until_hung_up():
        thinking.set()
        try:
            while True:
                yield from (b": thinking\n\n", 0.02)
        finally:
            hung_up.set()

    def model(request):
        is_slow = request["messages"][1]["content"] == "echo slow" and not thinking.is_set()
        return Http(pieces=until_hung_up()) if is_slow else obedient(request)

    endpoint.play(model)
    server = launch("serve", "--approve", "reads", "--trust", "tee", "--loop", "plain", token=None)
    token = server.printed_token
    server.http.headers["Authorization"] = f"Bearer {token}"
    old = server.until(server.submit("echo old"), "done")["id"]
    orphan = server.submit("touch never")
    server.question(orphan)
    conversation = next(server.stream(orphan))["conversation"]
    name = server.submit("until [ -e ../go ]; do sleep 0.02; done; echo 1 | tee -a log\necho 2 | tee -a log")
    server.submit("echo slow")
    eventually(lambda: _runs(scratch_home) and thinking.is_set())
    server.popen.terminate()
    assert hung_up.wait(60)  # which shows that the worker has begun to stop
    (work.parent / "go").touch()
    assert server.popen.wait(60) == 0
    assert (work / "log").read_text() == "1\n"

    data = scratch_home / ".local/share/bash-agent"
    (data / f"conversations/{conversation}.jsonl").unlink()
    with sqlite3.connect(next(data.rglob("tasks.sqlite"))) as database:
        database.execute("update bash_agent_tasks set updated = 1")
        database.execute("update workflow_status set created_at = 1")
    assert server.start().printed_token is None
    eventually(lambda: server.http.get(f"/tasks/{old}").status_code == 404)
    eventually(
        lambda: (
            not database.execute(
                "select 1 from workflow_status where workflow_uuid like ?", [f"{old}%"]
            ).fetchall()
        )
    )
    assert [each["status"] for each in server.results(name)] == ["ran", "ran"]
    assert (work / "log").read_text() == "1\n2\n"
    server.answer(orphan)
    assert "lost the task's transcript" in server.until(orphan, "failed")["error"]
    assert os.listdir(work) == ["log"]
    assert not any(token.encode() in path.read_bytes() for path in data.rglob("*") if path.is_file())

    second = bash_agent("serve", "--port", 0)
    assert second.returncode == 2 and "A worker named local is already running" in second.stderr
    server.stop()
    with sqlite3.connect(next(data.rglob("tasks.sqlite"))) as database:
        assert {*database.execute("select application_version from workflow_status")} == {("format-1",)}
        database.execute("update bash_agent_format set version = version + 1")
    assert "newer bash-agent" in bash_agent("serve", "--port", 0).stderr


def _runs(home):
    lines = (line for path in home.rglob("conversations/*.jsonl") for line in path.read_text().splitlines())
    return any('"type": "running"' in line and "sleep" in line for line in lines)


def test_a_command_that_the_sandbox_stopped_waits_like_any_other(launch, endpoint, work, scratch_home, need):
    need("bwrap")
    outside = scratch_home / "outside.txt"
    server = launch("serve", "--approve", "auto", "--loop", "graph")
    name = server.submit(f"echo 1 >> inside; sh -c 'echo 1 >> \"$0\"' {outside}\necho 2 >> inside")
    server.question(name)
    assert not (work / "inside").exists()
    server.answer(name)
    assert [each["status"] for each in server.results(name)] == ["ran", "ran"]
    assert ((work / "inside").read_text(), outside.read_text()) == ("1\n2\n", "1\n")
