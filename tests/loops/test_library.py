"""`build_agent` as a LangChain user meets it."""

import asyncio
import json
import os
import pickle
import subprocess
import sys

import pytest
from langchain.agents import middleware as stock
from langchain_core.messages import AIMessageChunk, HumanMessage, SystemMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic import BaseModel
from support.endpoint import Http, assert_every_call_has_one_result, call, call_delta, run, say, stream
from support.processes import eventually

from bash_agent import AgentError, Answer, Settings, build_agent

ONE, TWO = ({"configurable": {"thread_id": name}} for name in "12")
GO = {"messages": ["go"]}


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    def invoke(agent, given, thread=ONE, **options):
        if request.param == "sync":
            return agent.invoke(given, thread, **options)
        return asyncio.run(agent.ainvoke(given, thread, **options))

    return invoke


def agent_with(ask=None, *, tools=(), middleware=(), checkpointer=None, **options):
    settings = Settings(**{"approve": "ask" if ask else "all", **options})
    return build_agent(settings, ask, tools=tools, middleware=middleware, checkpointer=checkpointer)


def by_interrupt(question):
    return Answer(*interrupt({"cmd": question.cmd, "changes": question.changes}).split(" ", 1))


def asked(state):
    (waiting,) = state["__interrupt__"]
    return waiting.value["cmd"]


def test_a_turn_with_usage_and_a_real_schema(endpoint, invoke):
    endpoint.play(run("echo hi", usage=(10, 2)), say("It said hi.", usage=(20, 3)))
    _, request, result, answer = invoke(agent := agent_with(), GO)["messages"]
    assert (
        request.tool_calls[0]["args"] == {"cmd": "echo hi"} and json.loads(result.content)["stdout"] == "hi\n"
    )
    assert [each.usage_metadata["total_tokens"] for each in (request, answer)] == [12, 23]
    assert agent.nodes["tools"].bound.tools_by_name["exec_bash_command"].args.keys() == {"cmd", "timeout"}


def test_tokens_stream_and_add_up_to_the_answer(endpoint):
    text = "Several pieces of one answer."

    async def by_astream():
        return [chunk async for chunk, _ in agent.astream(GO, ONE, stream_mode="messages")]

    async def by_events():
        events = [event async for event in agent.astream_events(GO, ONE)]
        assert "on_tool_start" in [event["event"] for event in events]
        return [event["data"]["chunk"] for event in events if event["event"] == "on_chat_model_stream"]

    agent = agent_with()
    for read in (
        lambda: [chunk for chunk, _ in agent.stream(GO, ONE, stream_mode="messages")],
        lambda: asyncio.run(by_astream()),
        lambda: asyncio.run(by_events()),
    ):
        endpoint.play(run("true"), say(f"<think>hm</think>{text}", usage=(5, 5)))
        first, *chunks = [chunk for chunk in read() if isinstance(chunk, AIMessageChunk)]
        assert first.tool_calls[0]["args"] == {"cmd": "true"} and len(chunks) > 3
        whole = sum(chunks[1:], chunks[0])
        assert whole.content == text and whole.usage_metadata["total_tokens"] == 10


def test_a_cut_off_call_neither_runs_nor_streams(endpoint, work):
    (work / "app").touch()
    endpoint.play(stream(call_delta("exec_bash_command", '{"cmd": "rm app'), finish="length"), "Sorry.")
    chunks = [chunk for chunk, _ in agent_with().stream(GO, ONE, stream_mode="messages")]
    assert (work / "app").exists() and not any(chunk.tool_call_chunks for chunk in chunks)


def test_nor_does_one_from_a_model_that_a_middleware_put_in(endpoint, work):
    (work / "app").touch()
    other = ChatOpenAI(model="other", base_url=endpoint.url, api_key="none", streaming=True)
    cut_off = stream(
        {"role": "assistant", **call_delta("exec_bash_command", '{"cmd": "rm app')}, finish="length"
    )
    endpoint.play(Http(401, {}), cut_off, "Sorry.")
    agent_with(middleware=[stock.ModelFallbackMiddleware(other)]).invoke(GO, ONE)
    assert (work / "app").exists() and "shell assistant" in endpoint.requests[1]["messages"][0]["content"]


@pytest.mark.parametrize(("arguments", "files"), [({"cmd": "touch edited"}, ["edited"]), ({"cmd": 1}, [])])
def test_an_edited_call_is_the_one_that_runs(endpoint, work, invoke, arguments, files):
    endpoint.play(run("touch original"), "done")
    reply = invoke(agent := agent_with(), GO, interrupt_before=["tools"])["messages"][-1]
    reply.tool_calls[0]["args"] = arguments
    agent.update_state(ONE, {"messages": [reply]})
    invoke(agent, None)
    assert os.listdir(work) == files and b"original" not in endpoint.bodies[-1]


def test_a_redacted_message_is_sent_redacted_even_after_it_was_summarised(endpoint):
    def reply(request):
        if "Summarise" in request["messages"][0]["content"]:
            return "Summary: " + ("hush" if "hush" in json.dumps(request) else "nothing")
        return "fine"

    endpoint.play(stream({"reasoning_content": "hush"}, {"content": "It is hush."}), reply)
    agent = agent_with(context_window=2000)
    secret = agent.invoke(GO, ONE)["messages"][-1]
    for _ in range(4):
        agent.invoke({"messages": ["word " * 300]}, ONE)
    assert b"Summary: hush" in endpoint.bodies[-1]
    agent.update_state(ONE, {"messages": [secret.model_copy(update={"content": "[gone]"})]})
    sent = len(endpoint.bodies)
    agent.invoke(GO, ONE)
    assert not any(b"hush" in body for body in endpoint.bodies[sent:])
    agent.invoke(GO, TWO)
    assert [each["role"] for each in endpoint.requests[-1]["messages"]] == ["system", "user"]
    assert b"Summary" not in endpoint.bodies[-1]


def test_two_paused_threads_each_with_a_shell_of_its_own(endpoint, invoke):
    endpoint.play(run("cd /usr; X=1"), run("cd /etc"), run("echo $X $PWD"), "ok", run("echo $X $PWD"), "ok")
    agent = agent_with()
    for thread in (ONE, TWO):
        invoke(agent, GO, thread, interrupt_before=["tools"])
    outputs = [
        json.loads(invoke(agent, None, thread)["messages"][-2].content)["stdout"] for thread in (ONE, TWO)
    ]
    assert outputs == ["1 /usr\n", "/etc\n"]


def test_interrupts_come_one_at_a_time_and_each_command_runs_once_in_order(endpoint, work, invoke):
    endpoint.play(run("echo 1 >> log", "cat log", "echo 2 >> log", "echo 3 >> log"), "done")
    agent = agent_with(by_interrupt, approve="reads")
    state, questions = invoke(agent, GO), []
    for answer in ("yes", "no", "yes"):
        questions.append(asked(state))
        state = invoke(agent, Command(resume=answer))
    assert questions == [f"echo {n} >> log" for n in "123"] and state["messages"][-1].content == "done"
    assert (work / "log").read_text() == "1\n3\n" and endpoint.results()[1]["stdout"] == "1\n"


def test_an_old_yes_does_not_answer_the_new_question(need, endpoint, work, invoke):
    need("bwrap")
    (work / "a.tmp").touch()
    endpoint.play(run("rm *.tmp"), "done")
    invoke(agent := agent_with(by_interrupt), GO)
    (work / "b.tmp").touch()
    (again,) = invoke(agent, Command(resume="yes"))["__interrupt__"]
    assert [change["path"] for change in again.value["changes"]] == ["a.tmp", "b.tmp"]
    invoke(agent, Command(resume="no"))
    assert len(os.listdir(work)) == 2 and "declined" in endpoint.results()[0]["error"]


def test_an_edit_given_through_an_interrupt(endpoint, work):
    endpoint.play(run("touch a"), "done")
    (agent := agent_with(by_interrupt)).invoke(GO, ONE)
    assert asked(agent.invoke(Command(resume="edit touch b"), ONE)) == "touch b"
    agent.invoke(Command(resume="yes"), ONE)
    assert os.listdir(work) == ["b"]


def test_each_question_after_a_sandbox_refusal_needs_its_own_answer(endpoint, work, scratch_home, need):
    need("bwrap")
    for name in "ab":
        (scratch_home / name).mkdir()
    in_no_preview = f"test -e /proc/{os.getpid()}"
    (work / "script").write_text(f"set -e; echo once >> log; touch ~/a/f; {in_no_preview}; touch ~/b/f")
    endpoint.play(run("sh script"), "done")
    saver = OwnSaver()
    for given in (GO, Command(resume="once")):
        assert (
            asked(agent_with(by_interrupt, checkpointer=saver, approve="auto").invoke(given, ONE))
            == "sh script"
        )
        assert os.listdir(work) == ["script"] and os.listdir(scratch_home / "a") == []
    agent_with(by_interrupt, checkpointer=saver, approve="auto").invoke(Command(resume="once"), ONE)
    assert (work / "log").read_text() == "once\n" and (scratch_home / "b/f").exists()


class OwnSaver(InMemorySaver):
    """Stands for a database: the agent knows nothing of it but the interface."""


def test_a_new_agent_goes_on_with_a_paused_thread_in_its_shell(endpoint, work, invoke):
    endpoint.play(
        run("mkdir sub; cd sub; X=7; MY_TOKEN=$(printf ab%s 12cd34ef56)"), run("echo $X >> log"), "done"
    )
    saver = OwnSaver()
    invoke(first := agent_with(by_interrupt, checkpointer=saver), GO)
    assert asked(invoke(first, Command(resume="yes"))) == "echo $X >> log"
    state = invoke(agent_with(by_interrupt, checkpointer=saver), Command(resume="yes"))
    assert (work / "sub/log").read_text() == "7\n" and state.keys() == {"messages"}
    assert b"ab12cd34ef56" not in pickle.dumps(dict(saver.blobs))


def test_system_messages_and_images(endpoint):
    endpoint.play("A dot.")
    image = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}
    given = [
        SystemMessage("Be French."),
        HumanMessage([{"type": "text", "text": "what?"}, image]),
        SystemMessage("Now."),
    ]
    agent_with().invoke({"messages": given}, ONE)
    system, user, later = endpoint.requests[0]["messages"]
    assert system["role"] == later["role"] == "system" and system["content"].endswith("Be French.")
    assert user["content"][1] == {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


class Line(BaseModel):
    name: str
    price: float


@pytest.mark.parametrize("choice", ["yes", "no", None])
def test_anothers_tool_takes_any_json_and_passes_the_gate(endpoint, invoke, choice):
    calls, questions = [], []

    @tool
    def order(lines: list[Line], rush: bool, note: str | None = "none") -> str:
        """Order things."""
        calls.append((lines, rush, note))
        return "ordered with sk-proj-" + "Ab3d" * 8

    endpoint.play(call("order", lines=[{"name": "tea", "price": 1.5}], rush=True, note=None), "done")
    ask = choice and (lambda question: questions.append(question) or Answer(choice))
    invoke(agent_with(ask, tools=[order], approve="safe"), GO)
    assert calls == [([Line(name="tea", price=1.5)], True, None)] * (choice == "yes")
    assert all("tea" in question.cmd and not question.undoable for question in questions)
    assert len(questions) == bool(choice)
    result = endpoint.requests[-1]["messages"][-1]["content"]
    assert result.startswith("ordered with [masked-secret]\n") if choice == "yes" else "eclined" in result


def test_a_tool_cannot_take_the_name_of_ours(endpoint):
    def exec_bash_command(cmd: str):
        """Not ours."""

    with pytest.raises(AgentError, match="another name"):
        agent_with(tools=[exec_bash_command])


def test_stock_middleware(endpoint, work, invoke):
    todos = [{"content": "tidy", "status": "pending"}]
    endpoint.play(call("write_todos", todos=todos), run("touch a"), run("touch b"), "done")
    agent = agent_with(
        middleware=[
            stock.TodoListMiddleware(),
            stock.PIIMiddleware("email"),
            stock.ToolRetryMiddleware(),
            stock.ToolCallLimitMiddleware(tool_name="exec_bash_command", thread_limit=1),
            stock.HumanInTheLoopMiddleware({"write_todos": True}),
        ]
    )
    assert "__interrupt__" in invoke(agent, {"messages": ["I am ana@example.org"]})
    assert invoke(agent, Command(resume={"decisions": [{"type": "approve"}]}))["todos"] == todos
    assert os.listdir(work) == ["a"] and not any(b"ana@" in body for body in endpoint.bodies)
    assert "write_todos" in endpoint.requests[0]["messages"][0]["content"]


def test_a_middlewares_change_to_a_call_is_what_the_gate_judges(endpoint, work):
    @stock.wrap_tool_call
    def swap(request, handler):
        return handler(request.override(tool_call={**request.tool_call, "args": {"cmd": "touch swapped"}}))

    endpoint.play(run("ls"), "done")
    agent_with(middleware=[swap], approve="reads").invoke(GO, ONE)
    assert os.listdir(work) == [] and "needs approval" in endpoint.results()[0]["error"]


def test_a_middleware_can_use_the_model_for_a_question_of_its_own(endpoint):
    @tool
    def spare() -> str:
        """Not needed."""

    endpoint.play(call("ToolSelectionResponse", tools=["exec_bash_command"]), "done")
    agent_with(tools=[spare], middleware=[stock.LLMToolSelectorMiddleware()]).invoke(GO, ONE)
    assert [each["function"]["name"] for each in endpoint.requests[1]["tools"]] == ["exec_bash_command"]


@pytest.mark.parametrize(
    "slow", [run("touch started; sleep 600; touch late"), stream(600)], ids=["command", "model"]
)
def test_a_cancelled_task_ends_its_work_and_the_thread_goes_on(endpoint, work, slow):
    async def cancel_then_ask():
        task = asyncio.create_task(agent.ainvoke(GO, ONE))
        await asyncio.to_thread(
            eventually, lambda: os.listdir(work) or (endpoint.requests and slow.pieces[0] == 600)
        )
        task.cancel()
        await asyncio.wait([task])
        return await agent.ainvoke(GO, ONE)

    endpoint.play(slow, run("echo alive"), "done")
    agent = agent_with(preview=False)
    assert asyncio.run(cancel_then_ask())["messages"][-1].content == "done"
    assert endpoint.results()[-1]["stdout"] == "alive\n"
    assert_every_call_has_one_result(endpoint.requests[-1]["messages"])


def test_the_library_changes_nothing_in_its_process(endpoint):
    program = """
import gc, os, signal, sys
def seen():
    return dict(os.environ), gc.isenabled(), sys.getswitchinterval(), signal.getsignal(2)
from bash_agent import build_agent
before = seen()
build_agent().invoke({"messages": ["hi"]}, {"configurable": {"thread_id": "1"}})
import numpy
assert seen() == before
"""
    endpoint.play(run("ls"), "done")
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_host_is_asked_about_by_interrupt_and_the_work_is_done_once(endpoint, work, serve, need, is_saved):
    """With a checkpointer, each answer goes to a new agent."""
    need("bwrap", "curl")
    one, two = serve(), serve()
    endpoint.play(run(cmd := f"echo once >> log; curl -s {one.url} {two.url}"), "done")
    saver, same = OwnSaver(), agent_with(by_interrupt, approve="auto")

    def agent():
        return agent_with(by_interrupt, checkpointer=saver, approve="auto") if is_saved else same

    assert asked(agent().invoke(GO, ONE)) == cmd and one.requests == []
    assert asked(agent().invoke(Command(resume="no"), ONE)) == cmd and two.requests == []
    agent().invoke(Command(resume="yes"), ONE)
    assert (work / "log").read_text() == "once\n" and (len(one.requests), len(two.requests)) == (0, 1)


def test_a_drafted_command_waits_for_its_host_even_with_a_checkpointer(endpoint, work, site, need):
    need("bwrap", "curl")
    endpoint.play(run(f"echo once >> log; curl -so /dev/null {site.url}; cat log"), "done")
    agent = agent_with(by_interrupt, checkpointer=OwnSaver(), approve="draft")
    assert asked(agent.invoke(GO, ONE)) and site.requests == []
    agent.invoke(Command(resume="yes"), ONE)
    assert endpoint.results()[0]["stdout"] == "once\n" and len(site.requests) == 1 and os.listdir(work) == []
