"""Whatever drives the turn, the same things happen."""

import functools
import json
import subprocess
import sys
import threading

import pytest
from support.endpoint import Http, ScriptedEndpoint, assert_every_call_has_one_result, call_delta, run, stream
from support.processes import eventually
from support.program import bash_agent

from bash_agent import Answer

LOOPS = ["agent", "graph", "plain"]


@pytest.fixture(params=LOOPS)
def loop(request):
    return request.param


@pytest.fixture
def start(chat, loop):
    return functools.partial(chat, loop=loop)


def test_calls_run_one_at_a_time_in_order(endpoint, start, work):
    endpoint.play(run("sleep 0.3; echo 1 >> log", *(f"echo {n} >> log" for n in range(2, 7))), "done")
    assert start(preview=False).turn("go").answer == "done"
    assert (work / "log").read_text().split() == [*"123456"]
    assert_every_call_has_one_result(endpoint.requests[-1]["messages"])


def test_turns_remember_each_other_and_only_grow_at_the_end(endpoint, start):
    thinking = stream({"reasoning_content": "hm"}, call_delta("exec_bash_command", {"cmd": "cd /usr"}))
    endpoint.play(thinking, "one", run("pwd"), "two")
    conversation = start()
    assert [conversation.turn(text).answer for text in ("first", "second")] == ["one", "two"]
    last = endpoint.requests[-1]["messages"]
    assert [each["role"][0] for each in last] == [*"suatauat"] and last[2]["reasoning_content"] == "hm"
    assert all(last[: len(each["messages"])] == each["messages"] for each in endpoint.requests)
    assert endpoint.results()[-1]["stdout"] == "/usr\n"


def test_after_a_decline_both_calls_are_answered(endpoint, start, work):
    answers = iter([Answer("no", "wrong name"), Answer("yes")])
    endpoint.play(run("touch a", "touch b"), "done")
    assert start(lambda _: next(answers), approve="ask").turn("go").exit_code == 3
    assert [path.name for path in work.iterdir()] == ["b"]
    assert "wrong name" in endpoint.results()[0]["error"] and endpoint.results()[1]["exit_code"] == 0


def test_an_interrupt_stops_the_queue_and_every_call_has_one_result(endpoint, start, work):
    endpoint.play(run("touch started; sleep 30", "touch b", "touch c"), "next")
    conversation = start(preview=False)
    cancel = conversation.session.cancel
    threading.Thread(
        target=lambda: setattr(cancel, "requested", eventually((work / "started").exists))
    ).start()
    assert conversation.turn("go").exit_code == 130
    cancel.reset()
    assert conversation.turn("anything").answer == "next"
    assert [path.name for path in work.iterdir()] == ["started"]
    assert_every_call_has_one_result(endpoint.requests[-1]["messages"])
    assert ["error" in result for result in endpoint.results()] == [False, True, True]


def test_ctrl_c_ends_the_turn_and_never_the_repl(endpoint, terminal, work, loop):
    endpoint.play(
        stream({"content": "Slow answer"}, 60),
        run("echo begun; sleep 30", "touch b"),
        run("touch c"),
        "alive",
    )
    user = terminal("--loop", loop)
    user.ask("while streaming").shows("Slow answer").send("\x03").shows("Interrupted")
    user.ask("while running").answer("y").shows("\nbegun").send("\x03\x03").shows("Interrupted", 2)
    user.ask("while asking").question().send("\x03").shows("Interrupted", 3)
    user.ask("still there?").shows("alive")
    assert user.quit() == 0 and list(work.iterdir()) == []
    assert_every_call_has_one_result(endpoint.requests[-1]["messages"])


@pytest.mark.parametrize(
    "bad",
    [
        run("rm app", finish="length"),
        stream(call_delta("exec_bash_command", '{"cmd": "rm app'), finish="tool_calls"),
        stream(call_delta("exec_bash_command", {"cmd": "rm app"}), call_delta("rm", {}, 1)),
        Http(pieces=run("rm app").pieces[:1]),
    ],
)
def test_a_bad_reply_never_runs(endpoint, start, work, bad):
    (work / "app").touch()
    endpoint.play(bad, "recovered")
    assert start().turn("go").answer == "recovered"
    assert (work / "app").exists() and endpoint.results() == []


def test_the_step_limit_ends_a_runaway_turn(endpoint, start):
    endpoint.play(*[run("true")] * 3, "went on")
    conversation = start(max_steps=3)
    assert (conversation.turn("go").exit_code, len(endpoint.requests)) == (4, 3)
    assert conversation.turn(None).answer == "went on"
    assert_every_call_has_one_result(endpoint.requests[-1]["messages"])


def test_an_overflow_is_survived(endpoint, start):
    too_long = Http(400, {"error": {"code": "context_length_exceeded"}})
    endpoint.play(run("seq 9000"), lambda request: too_long if len(json.dumps(request)) > 6000 else "done")
    assert start().turn("go").answer == "done"


def test_nothing_queued_runs_elsewhere_when_the_folder_is_gone(endpoint, start, work):
    (work / "a.txt").touch()
    endpoint.play(run("mkdir z; cd z; rmdir ../z", "rm -f *.txt", "rm -f a.txt"), "oh")
    start().turn("go")
    assert (work / "a.txt").exists()
    assert all("gone" in json.dumps(result) for result in endpoint.results())


@pytest.mark.parametrize("shift", [1, 2])
def test_resuming_under_another_loop(endpoint, start, chat, loop, shift):
    endpoint.play(run("export K=7; cd /usr"), "one", run("echo $K $PWD"), "two")
    first = start()
    first.turn("first")
    first.close()
    assert chat(loop=LOOPS[(LOOPS.index(loop) + shift) % 3], resume="last").turn("second").answer == "two"
    assert endpoint.requests[-1]["messages"][1]["content"] == "first"
    assert endpoint.results()[-1]["stdout"] == "7 /usr\n"


def test_inherited_tracing_uploads_nothing(endpoint, loop):
    tracer = ScriptedEndpoint()
    tracing = dict.fromkeys(["LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2", "LANGCHAIN_TRACING"], "true")
    env = tracing | {"LANGSMITH_ENDPOINT": tracer.url, "LANGSMITH_API_KEY": "k"}
    endpoint.play(run("sleep 1"), "done")
    done = bash_agent("-p", "hi", "--approve", "all", "--loop", loop, env=env)
    tracer.close()
    assert (done.stdout, tracer.contacts) == ("done\n", 0)


def test_the_plain_loop_imports_no_langchain(endpoint):
    endpoint.play(run("true"), "done")
    argv = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "bash_agent",
        "-p",
        "hi",
        "--loop",
        "plain",
        "--approve",
        "all",
    ]
    done = subprocess.run(argv, capture_output=True, text=True, input="")
    assert done.stdout == "done\n" and " httpx2\n" in done.stderr
    assert "langchain" not in done.stderr and "langgraph" not in done.stderr
