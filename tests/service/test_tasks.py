import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.endpoint import refuse
from support.processes import eventually, running


def test_a_task_asks_runs_and_is_undone(server, need):
    need("bwrap")
    (notes := server.folder / "notes.txt").write_text("old\n")
    name = server.ask("echo new > notes.txt")
    question = server.question(name)
    assert (question["cmd"], question["verdict"], question["undoable"]) == (
        "echo new > notes.txt",
        "confirm",
        True,
    )
    assert (
        question["changes"] == [{"kind": "modified", "path": "notes.txt"}]
        and "-old\n+new" in question["diff"]
    )
    assert server.post(f"/tasks/{name}/undo").status_code == 409
    assert notes.read_text() == "old\n"
    server.answer(name)
    task = server.until(name, "done")
    assert json.loads(task["answer"])["exit_code"] == 0 and task["question"] is None
    assert notes.read_text() == "new\n"

    events = list(server.stream(name))
    assert [event["type"] for event in events] == ["start", "proposal", "result", "answer", "end"]
    assert {event["trace_id"] for event in events} == {task["trace_id"]}
    assert events[-1]["changes"] == question["changes"]
    assert list(server.stream(name, {"Last-Event-ID": "3"})) == events[3:]

    undo = server.post(f"/tasks/{name}/undo").json()["undo"]
    assert undo["status"] == "done" and notes.read_text() == "old\n"
    notes.write_text("later\n")
    assert server.post(f"/tasks/{name}/undo").json()["undo"] == undo
    assert notes.read_text() == "later\n"


def test_the_shell_and_the_account_carry_across_questions(server):
    name = server.ask("mkdir sub && cd sub && WORD=kept\necho $WORD > a.txt\ncat a.txt")
    server.answer(name), server.answer(name)
    assert json.loads(server.until(name, "done")["answer"])["stdout"] == "kept\n"
    assert {each["path"] for each in [*server.stream(name)][-1]["changes"]} == {"sub", "sub/a.txt"}
    server.post(f"/tasks/{name}/undo")
    assert os.listdir(server.folder) == []


def test_after_a_no_nothing_more_of_that_reply_runs_unasked(server):
    name = server.ask("touch a\ntouch b\nls")
    server.answer(name, "no", text="not that one")
    assert [server.answer(name)["cmd"] for _ in range(2)] == ["touch b", "ls"]
    assert server.until(name, "done")["exit_code"] == 3
    assert "not that one" in server.endpoint.results()[0]["error"]
    assert os.listdir(server.folder) == ["b"]


def test_a_doubled_or_late_answer_does_nothing(server):
    name = server.ask("echo 1 >> log\necho 2 >> log")
    first = server.question(name)["id"]
    send = lambda _=None: server.post(f"/tasks/{name}/answer", question=first, choice="yes").status_code  # noqa: E731
    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(send, range(8))) == [200] + [409] * 7
    second = server.question(name)
    assert send() == 409 and server.question(name) == second
    assert (server.folder / "log").read_text() == "1\n"


def test_an_effect_that_has_changed_is_asked_about_again(server, need):
    need("bwrap")
    (server.folder / "a.log").touch()
    name = server.ask("rm *.log")
    server.question(name)
    (server.folder / "b.log").touch()
    first, second = server.answer(name), server.question(name)
    assert [len(each["changes"]) for each in (first, second)] == [1, 2] and first["id"] != second["id"]
    assert len(os.listdir(server.folder)) == 2
    server.answer(name)
    server.until(name, "done")
    assert os.listdir(server.folder) == []


def test_a_yes_runs_an_unlisted_program(server):
    (script := server.folder / "tool").write_text("#!/bin/sh\necho ran\n")
    script.chmod(0o755)
    name = server.ask("./tool")
    assert server.answer(name)["verdict"] == "unlisted"
    assert [each["stdout"] for each in server.results(name)] == ["ran\n"]


def test_cancel_ends_the_command_whose_output_was_live(server):
    name = server.ask("echo begun; sleep 271.8; echo ended")
    assert (
        next(each for each in server.stream(name, live=True) if each["type"] == "output")["text"] == "begun\n"
    )
    server.post(f"/tasks/{name}/cancel").raise_for_status()
    server.until(name, "cancelled")
    assert not running("sleep 271.8")
    assert [each["status"] for each in server.results(name)] == ["interrupted"]


def test_cancel_closes_a_question(server):
    name = server.ask("touch a")
    question = server.question(name)["id"]
    assert server.post(f"/tasks/{name}/cancel").json()["status"] == "cancelled"
    assert server.post(f"/tasks/{name}/answer", question=question, choice="yes").status_code == 409
    assert [event["type"] for event in server.stream(name)] == ["start", "proposal", "result", "error", "end"]
    assert os.listdir(server.folder) == [] and not [*server.home.rglob(f"*{question}.json")]


def test_no_more_than_jobs_run_and_a_queued_task_can_be_cancelled(server):
    busy = [server.ask("sleep 272") for _ in range(4)]
    for each in busy:
        server.until(each, "running")
    extra, last = server.ask("echo extra"), server.ask("echo last")
    eventually(lambda: server.get("/workers")[0]["running"] == 4)
    assert server.get(f"/tasks/{extra}")["status"] == "queued"
    assert server.post(f"/tasks/{extra}/cancel").json()["status"] == "cancelled"
    server.post(f"/tasks/{busy[0]}/cancel")
    server.until(last, "done")
    assert list(server.stream(extra)) == []
    assert server.post(f"/tasks/{last}/cancel").status_code == 409


def test_undo_leaves_what_another_task_did_meanwhile(server, need):
    need("bwrap")
    slow = server.ask("echo 1 > slow.txt; until [ -e quick.txt ]; do sleep 0.1; done")
    quick = server.ask("echo 2 > quick.txt")
    server.question(quick), server.answer(slow)
    eventually((server.folder / "slow.txt").exists)
    server.answer(quick)
    server.until(slow, "done"), server.until(quick, "done")
    assert server.post(f"/tasks/{slow}/undo").json()["undo"]["status"] == "done"
    assert os.listdir(server.folder) == ["quick.txt"]


def test_a_task_does_not_go_on_in_another_folder(server):
    for name in ("a", "b"):
        (server.folder / name).mkdir()
    (link := server.folder / "current").symlink_to("a")
    name = server.submit("touch made", workspace=str(link))
    server.question(name)
    link.unlink(), link.symlink_to("b")
    server.answer(name)
    assert "The task began in" in server.until(name, "failed")["error"]
    assert not [*server.folder.rglob("made")]


def test_a_key_makes_one_task(server):
    key = os.urandom(4).hex()
    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(lambda _: server.submit("true", key=key), range(6)))) == 1
    assert server.post("/tasks", request="false", key=key).status_code == 409


def test_a_failing_endpoint_fails_the_task(server):
    server.endpoint.play(lambda _: refuse("no such luck", 403))
    task = server.until(server.ask("ls"), "failed")
    assert task["exit_code"] == 1 and "no such luck" in task["error"]


def test_a_file_name_that_is_not_text(server, need):
    need("bwrap")
    (server.folder / os.fsdecode(b"caf\xe9")).touch()
    name = server.ask("rm caf*; printf 'a\\0b'")
    assert server.answer(name)["changes"] == [{"kind": "deleted", "path": "caf\udce9"}]
    server.until(name, "done")


@pytest.mark.parametrize(
    "fields",
    [
        {"approve": "all"},
        {"base_url": "http://127.0.0.1:9/v1"},
        {"worker": "mistyped"},
        {"workspace": ".."},
        {"workspace": "/etc"},
        {"workspace": "~"},
        {"workspace": "app/.git/hooks"},
        {"request": " \n"},
        {"request": "x" * 100_001},
    ],
    ids=lambda fields: str(fields)[:30],
)
def test_a_request_cannot_widen_the_workers_bounds(server, fields):
    before = server.get("/tasks", limit=1)
    response = server.post("/tasks", **{"request": "ls", **fields})
    assert response.status_code == 422 and len(response.json()["detail"]) < 200
    assert [each["id"] for each in server.get("/tasks", limit=1)] == [each["id"] for each in before]


def test_a_symlink_does_not_lead_out_of_the_workspace(server, tmp_path):
    (server.folder / "out").symlink_to(tmp_path)
    task = server.until(server.submit("ls", workspace=f"{server.folder}/out"), "failed")
    assert "not within this worker's workspace" in task["error"] and task["trace_id"] is None
