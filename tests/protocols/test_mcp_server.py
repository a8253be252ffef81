"""`bash-agent mcp`, driven by the SDK's client over real stdio. A start takes seconds, so tests share one."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess

import pytest
from mcp import Client, MCPError, StdioServerParameters, types
from support.processes import eventually
from support.program import PROGRAM, bash_agent, json_lines

pytestmark = pytest.mark.anyio
VERSIONS = {"2025-11-25": "legacy", "2026-07-28": "auto"}
YES = types.ElicitResult(action="accept", content={"approve": True})
NOES = [
    types.ElicitResult(action="decline"),
    types.ElicitResult(action="cancel", content={"approve": True}),
    types.ElicitResult(action="accept"),
    types.ElicitResult(action="accept", content={"approve": False}),
    types.ElicitResult(action="accept", content={"approve": "false"}),
]
KEY = "ghp_" + "a1B2c3D4e5" * 4


class Person:
    """Each answer is a result, or a function that gives one. A question beyond those fails the call."""

    def __init__(self):
        self.answers, self.questions = [], []

    async def __call__(self, _context, question):
        self.questions.append(question)
        answer = self.answers.pop(0)
        return answer() if callable(answer) else answer


@contextlib.asynccontextmanager
async def serving(*flags, version="2026-07-28", person=None):
    arguments = ["mcp", *flags]
    server = StdioServerParameters(command=PROGRAM, args=arguments, env=dict(os.environ), cwd=os.getcwd())
    async with Client(server, mode=VERSIONS[version], elicitation_callback=person) as client:
        assert client.protocol_version == version

        async def call(tool, *answers, **arguments):
            if person:
                person.answers = [*answers]
            result = await client.call_tool(tool, arguments)
            assert json.loads(result.content[0].text) == result.structured_content
            assert result.is_error == ("error" in result.structured_content)
            assert not (person and person.answers)
            return result.structured_content

        call.client = client
        yield call


@pytest.mark.parametrize("version", VERSIONS)
async def test_the_person_decides(work, need, version):
    need("bwrap")
    (work / "notes.txt").write_text("old\n")
    (work / "a.log").write_text("a\n")
    person, edit = Person(), "echo new >> notes.txt"
    async with serving("--deny", "whoami", version=version, person=person) as call:
        for no in NOES:
            assert (await call("run", no, cmd="cat notes.txt"))["status"] == "declined"
        assert (await call("run", NOES[0], cmd=edit))["status"] == "declined"
        question = person.questions[-1]
        assert f"$ {edit}\n" in question.message and "modifies 1" in question.message
        assert "can be undone" in question.message and " old\n+new" in question.message
        assert question.requested_schema["properties"]["approve"]["default"] is False
        assert (work / "notes.txt").read_text() == "old\n"

        ran = await call("run", YES, cmd=edit)
        assert (ran["status"], ran["changes"]) == ("ran", "modified 1: notes.txt")
        assert (work / "notes.txt").read_text() == "old\nnew\n"

        def late_yes():
            (work / "b.log").write_text("precious\n")
            return YES

        assert (await call("run", late_yes, NOES[0], cmd="rm *.log"))["status"] == "declined"
        first, second = (each.message for each in person.questions[-2:])
        assert "b.log" not in first and "b.log" in second and "The effect has changed" in second
        assert (work / "a.log").exists()

        [step] = (await call("changes"))["steps"]
        assert (step["cmd"], step["own"]) == (edit, True)
        assert (await call("undo", step=step["step"]))["status"] == "undone"
        assert (work / "notes.txt").read_text() == "old\n"
        assert (await call("run", cmd="whoami"))["status"] == "denied"


@pytest.mark.parametrize("version", VERSIONS)
async def test_with_nobody_to_ask_no_argument_approves(work, need, version):
    need("bwrap")
    (work / "a").write_text("confidential\n")
    (work / ".env").write_text("PASSWORD=hunter2hunter2\n")
    async with serving("--approve", "reads", version=version) as call:
        tools = (await call.client.list_tools()).tools
        arguments = {tool.name: [*tool.input_schema.get("properties", ())] for tool in tools}
        assert arguments == {"run": ["cmd"], "preview": ["cmd"], "changes": [], "undo": ["step"]}
        claims = {"approve": True, "yes": True, "context": {"request_state": "x"}, "reply": [None, True]}
        for extra in ({}, claims):
            refused = await call("run", cmd="rm a", **extra)
            assert refused["status"] == "declined" and "--approve auto" in refused["error"]
        assert (await call("run", cmd="cat a"))["stdout"] == "confidential\n"

        seen = await call("preview", cmd="cp a b; rm a")
        assert seen["complete"] and seen["changes"] and "confidential" not in str(seen)
        assert "not previewed" in (await call("preview", cmd='touch "$(rev .env)"'))["error"]
        assert sorted(os.listdir(work)) == [".env", "a"]
        assert "nothing to undo" in (await call("undo"))["error"]
        assert (await call("run", cmd=" "))["status"] == "failed"


async def test_an_answer_counts_once_and_only_for_its_call(work):
    async with serving("--no-preview", person=Person()) as call:

        def send(cmd, state=None, key="approve"):
            answers = {"input_responses": {key: YES}} if key else {}
            return call.client.session.call_tool(
                "run", {"cmd": cmd}, request_state=state, allow_input_required=True, **answers
            )

        asked = await send("echo x >> count")
        [key] = asked.input_requests
        assert not os.listdir(work)
        for cmd, state in (("touch other", asked.request_state), ("echo x >> count", key)):
            with pytest.raises(MCPError):
                await send(cmd, state, key)
        assert not (await send("echo x >> count", asked.request_state, key)).is_error
        again = await send("echo x >> count", asked.request_state, key)
        assert "no longer open" in again.structured_content["error"]
        assert os.listdir(work) == ["count"] and (work / "count").read_text() == "x\n"
        await send("touch never")
    assert not [*(work.home() / ".local/share/bash-agent/proposals").iterdir()]


async def test_undoing_the_users_own_step_is_asked_about(work):
    assert bash_agent("run", "--yes", "--no-preview", "echo mine > mine").returncode == 0
    person = Person()
    async with serving(person=person) as call:
        assert (await call("undo", NOES[0], step=1))["status"] == "declined"
        assert "echo mine > mine" in person.questions[0].message and (work / "mine").exists()
        assert (await call("undo", YES, step=1))["status"] == "undone"
        assert not (work / "mine").exists()


async def test_one_shell_that_keeps_off_the_protocol(work):
    (work / "sub").mkdir()
    (work / os.fsdecode(b"caf\xe9")).write_text(KEY)
    async with serving("--approve", "all", "--allow", "*", "--no-preview") as call:
        shown = await call("run", cmd="cat caf*; mv caf* sub; cd sub; export A=1")
        assert KEY not in str(shown) and "caf" in shown["changes"]
        assert len((await call("changes"))["steps"]) == 1
        noisy = await call("run", cmd="cat; echo '{\"id\": 1}' > /dev/stdout; echo $A $PWD; exit 3")
        assert (noisy["stdout"], noisy["exit_code"]) == (f'{{"id": 1}}\n1 {work}/sub\n', 3)

        slow = asyncio.create_task(call("run", cmd="touch begun; sleep 600; touch ended"))
        await asyncio.to_thread(eventually, (work / "sub/begun").exists)
        queued = asyncio.create_task(call("run", cmd="touch queued"))
        for task in (queued, slow):
            await call.client.list_tools()  # messages are taken in order, so the one before has arrived
            task.cancel()
            await asyncio.wait([task])
        listings = await asyncio.gather(*(call("run", cmd="ls | grep -v caf") for _ in range(3)))
        assert [each["stdout"] for each in listings] == ["begun\n"] * 3


async def test_a_signal_ends_the_command_and_leaves_it_undoable(work):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {
            "id": 2,
            "method": "tools/call",
            "params": {"name": "run", "arguments": {"cmd": "touch a; sleep 600"}},
        },
    ]
    argv = [PROGRAM, "mcp", "--approve", "all", "--no-preview"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        for message in messages:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
        await asyncio.to_thread(eventually, (work / "a").exists)
        server.terminate()
        assert server.wait(60) == 128 + signal.SIGTERM
        assert {line["jsonrpc"] for line in json_lines(server.stdout.read())} == {"2.0"}
    assert bash_agent("undo").returncode == 0 and not os.listdir(work)


@pytest.mark.parametrize("version", VERSIONS)
async def test_a_host_is_asked_about_while_the_command_runs(work, site, need, version):
    need("bwrap", "curl")
    async with serving("--approve", "auto", version=version, person=(person := Person())) as call:
        ran = await call("run", YES, cmd=f"echo once >> log; curl -s {site.url}")
        assert (ran["stdout"], ran["hosts"]) == ("served", [site.host])
        assert f"waits to reach {site.host}" in person.questions[0].message
        assert (work / "log").read_text() == "once\n"
