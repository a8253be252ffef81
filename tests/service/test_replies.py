"""Replies, redo and search, through the API."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.endpoint import assert_every_call_has_one_result
from support.service import words_of


def test_a_reply_has_the_history_and_the_shell_also_after_a_restart(launch, endpoint, work):
    server = launch("serve", "--approve", "reads", "--loop", "plain")
    first = server.approve(server.submit("mkdir sub; cd sub; WORD=kept"))
    server.stop(signal.SIGKILL)
    second = server.start().reply(first["id"], "echo $WORD > a; pwd")
    server.question(second)
    server.stop(signal.SIGKILL)
    task = server.start().approve(second)
    assert (
        json.loads(task["answer"])["stdout"] == f"{work}/sub\n" and (work / "sub/a").read_text() == "kept\n"
    )
    assert_every_call_has_one_result(messages := endpoint.requests[-1]["messages"])
    assert [each["content"] for each in messages if each["role"] == "user"] == [
        first["request"],
        task["request"],
    ]
    events = list(server.stream(second))
    assert [each["type"] for each in events] == ["start", "proposal", "result", "answer", "end"]
    assert {each["trace_id"] for each in events} == {task["trace_id"]} != {first["trace_id"]}
    assert server.get(f"/tasks/{first['id']}") == first

    # Each is undone by itself, and the model hears of it.
    blocked = server.post(f"/tasks/{first['id']}/undo").json()["undo"]
    assert blocked["status"] == "failed" and "a later step depends on it" in words_of(blocked["rows"])
    server.post(f"/tasks/{second}/undo")
    assert os.listdir(work / "sub") == []
    endpoint.play("Yes.")
    server.until(server.reply(first["id"], "is it gone?"), "done")
    assert "I used undo on this command: echo $WORD > a" in endpoint.requests[-1]["messages"][-1]["content"]


def test_one_task_of_a_conversation_is_at_work_at_a_time(server):
    first = server.approve(server.ask("touch made"))["id"]
    send = lambda number: server.post(f"/tasks/{first}/reply", request=f"touch {number}")  # noqa: E731
    with ThreadPoolExecutor(6) as pool:
        assert sorted(each.status_code for each in pool.map(send, range(6))) == [200] + [409] * 5
    second, _ = server.get("/tasks", thread=first)
    server.question(second["id"])
    refused = server.post(f"/tasks/{first}/undo")
    assert refused.status_code == 409 and f"{second['id']} has not ended" in refused.text
    server.post(f"/tasks/{second['id']}/cancel")
    third = server.reply(first, "ls", key=(key := os.urandom(4).hex()))
    assert server.reply(second["id"], "ls", key=key) == third
    assert json.loads(server.until(third, "done")["answer"])["stdout"] == "made\n"
    assert_every_call_has_one_result(server.endpoint.requests[-1]["messages"])
    [row] = [each for each in server.get("/requests") if each["id"] == first]
    assert (row["request"], row["replies"], [each["id"] for each in row["tasks"]]) == (
        "touch made",
        2,
        [third],
    )


def test_a_reply_to_a_task_that_never_started(server):
    failed = server.until(server.submit("ls", workspace=f"{server.folder}/later"), "failed")["id"]
    (server.folder / "later").mkdir()
    answer = server.until(server.reply(failed, "pwd"), "done")["answer"]
    assert json.loads(answer)["stdout"] == f"{server.folder}/later\n"


def test_undo_in_parts_and_redo(server, need):
    need("bwrap")
    (edited := server.folder / "a").write_text("old\n")
    name = server.approve(server.ask("echo new > a; echo b > b"))["id"]

    def post(action):
        return server.post(f"/tasks/{name}/{action}").raise_for_status().json()

    assert post("redo")["redo"]["status"] == "nothing"
    edited.write_text("mine\n")
    task = post("undo?dry_run=true")
    assert "Would partly undo" in words_of(task["plan"]["rows"]) and task["undo"] is None
    assert sorted(os.listdir(server.folder)) == ["a", "b"]
    task = post("undo")
    assert (task["outcome"], task["can_undo"], task["can_redo"]) == ("partly_undone", True, True)
    assert "conflict: a has changed" in words_of(task["undo"]["rows"]) and edited.read_text() == "mine\n"
    assert post("undo")["undo"] == task["undo"]
    edited.write_text("new\n")
    whole = post("undo")
    assert whole["outcome"] == "undone" and {each["path"] for each in whole["undo"]["changes"]} == {"a", "b"}
    task = post("redo")
    assert (task["outcome"], task["undo"], task["redo"]["status"]) == ("done", None, "done")
    assert post("redo")["redo"] == task["redo"]
    assert (edited.read_text(), (server.folder / "b").read_text()) == ("new\n", "b\n")


@pytest.mark.parametrize(
    ("commands", "answers", "outcome"),
    [
        ("mkdir a/b\nls", ["yes"], "command_failed"),
        ("mkdir a/b\nmkdir -p a/b\ngrep -r x a", ["yes", "yes"], "done"),
        ("touch a\ntouch b", ["yes", "no"], "partly_refused"),
        ("ls\ntouch b", ["no"], "refused"),
    ],
)
def test_outcomes(server, commands, answers, outcome):
    name = server.ask(commands)
    for answer in answers:
        server.answer(name, answer)
    assert server.approve(name)["outcome"] == outcome
    assert server.get("/tasks", id=name, outcome=outcome.rpartition("_")[2]) != []


def test_search_takes_words_as_text_in_any_case(server):
    mark = server.folder.name
    server.endpoint.play(
        lambda request: "ΣΊΣΥΦΟΣ 日本語" if "École" in request["messages"][1]["content"] else "No."
    )
    french, signs = (
        server.until(server.ask(f"{each} {mark}"), "done")["id"] for each in ("École\nb", "5%_'\\")
    )
    cases = {"éCOLE": [french], "e\u0301cole": [french], "σίσυφος école": [french], "本": [french]}
    cases |= {"%": [signs], "_'\\": [signs], "u00c9": [], "\0": [], "école 5%": [], "": [signs, french]}
    assert {q: [each["id"] for each in server.get("/tasks", q=f"{q} {mark}")] for q in cases} == cases


def test_long_output_keeps_its_start_and_end_with_no_secret(server):
    secret = "ghp_" + "a1B2" * 9
    (server.folder / "long").write_text("".join(f"{number} {secret}\n" for number in range(40_000)))
    name = server.ask("cat long")
    text = "".join(each["text"] for each in server.stream(name, live=True) if each["type"] == "output")
    assert text.startswith("0 [masked-secret]\n") and text.endswith("\n39999 [masked-secret]\n")
    assert "The middle is left out" in text and "a1B2" not in text and "ghp_" not in text
