"""`bash-agent acp`, driven by the SDK's client over real stdio. A start takes seconds, so tests share one."""

import asyncio
import base64
import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import acp
import pytest
from acp import RequestError, schema
from support.endpoint import (
    Http,
    ScriptedEndpoint,
    assert_every_call_has_one_result,
    call,
    call_delta,
    refuse,
    run,
    say,
    stream,
)
from support.processes import eventually
from support.program import PROGRAM, bash_agent

from bash_agent.config.choice import NVIDIA_URL
from bash_agent.transcript import archive

pytestmark = pytest.mark.anyio
KEY = "ghp_" + "a1B2c3D4e5" * 4
SERVERS = Path(__file__).parents[1] / "tools"


class Editor:
    """Each answer is the kind of the option to pick, or a coroutine function that gives one."""

    def __init__(self):
        self.updates, self.questions, self.answers = [], [], []

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.questions.append(tool_call)
        answer = self.answers.pop(0)
        kind = await answer() if callable(answer) else answer
        if kind is None:
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        chosen = next((option.option_id for option in options if option.kind == kind), kind)
        return schema.RequestPermissionResponse(
            outcome=schema.AllowedOutcome(outcome="selected", option_id=chosen)
        )

    def of(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(update.content.text for update in self.of(kind))

    async def open(self, folder, **more):
        self.opened = await self.agent.new_session(cwd=str(folder), **{"mcp_servers": [], **more})
        self.id = self.opened.session_id

    async def until(self, condition):
        await asyncio.to_thread(eventually, condition)

    async def set_model(self, name):
        return menu_in(await self.agent.set_config_option(session_id=self.id, config_id="model", value=name))

    async def say(self, words, *answers, blocks=()):
        self.updates, self.answers = [], [*answers]
        prompt = [schema.TextContentBlock(type="text", text=words), *blocks]
        self.response = await self.agent.prompt(session_id=self.id, prompt=prompt)
        assert not self.answers
        return self.response.stop_reason


@contextlib.asynccontextmanager
async def editing(*flags, can=None):
    """The agent starts elsewhere than in the project, as editors may start it."""
    editor, environment = Editor(), os.environ | {"FORCE_COLOR": "1", "COLUMNS": "20"}
    arguments = ["acp", "--preview-seconds", "30", *flags]
    options = {"env": environment, "cwd": os.environ["HOME"], "transport_kwargs": {"stderr": None}}
    async with acp.spawn_agent_process(editor, PROGRAM, *arguments, **options) as (agent, process):
        editor.agent, editor.process = agent, process
        capabilities = schema.ClientCapabilities.model_validate(can or {})
        editor.greeting = await agent.initialize(protocol_version=1, client_capabilities=capabilities)
        assert editor.greeting.agent_capabilities.load_session
        yield editor


def words_in(call):
    return "\n".join(each.content.text for each in call.content if each.type == "content")


def menu_in(message):
    [option] = (each for each in message.config_options if each.category == "model")
    return option.current_value, [each.value for each in option.options]


def diffs_in(call):
    return {each.path: (each.old_text, each.new_text) for each in call.content if each.type == "diff"}


async def test_a_command_is_shown_approved_undone_and_loaded_again(endpoint, work, need):
    need("bwrap")
    old = "".join(f"line {number}\n" for number in range(500))
    (work / "a.txt").write_text(old)
    (work / "gone.txt").write_text("bye\n")
    cmd = "sed -i 's/line 250$/changed/' a.txt; echo '```' > new.md; rm gone.txt"
    new = old.replace("line 250\n", "changed\n")
    os.makedirs(skill := os.path.expanduser("~/.claude/skills/ship"))
    Path(skill, "SKILL.md").write_text("---\ndescription: Ships.\n---\n")
    async with editing() as editor:
        await editor.open(work)
        await asyncio.to_thread(eventually, lambda: editor.of("available_commands_update"))
        offered = editor.of("available_commands_update")[0].available_commands
        assert {"undo", "ship"} <= {each.name for each in offered}
        endpoint.play(run(cmd), "Left alone.")
        assert await editor.say("edit", "reject_once") == "end_turn"
        [question] = editor.questions
        assert diffs_in(question) == {f"{work}/a.txt": (old, new), f"{work}/new.md": (None, "```\n")}
        told = words_in(question)
        assert told.startswith(f"````text\n$ {cmd}\n") and "\\x1b" not in told and "can be undone" in told
        assert "gone.txt" in next(line for line in told.split("\n") if "DELETES 1" in line.upper())
        assert editor.of("tool_call_update")[-1].status == "failed"
        assert (work / "a.txt").read_text() == old

        endpoint.play(run(cmd), "All done.")
        await editor.say("edit after all", "allow_once")
        assert (work / "a.txt").read_text() == new
        assert [each.status for each in editor.of("tool_call_update") if each.status] == [
            "in_progress",
            "completed",
        ]
        assert editor.text().startswith("All done.\n\n```text\nWhat really changed:")
        await editor.say("/diff")
        assert "-line 250\n+changed" in editor.text()

    async with editing("--loop", "plain") as later:
        [saved] = (await later.agent.list_sessions(cwd=str(work))).sessions
        assert (saved.session_id, saved.title) == (editor.id, "edit")
        for wrong in ("last", editor.id[:-1], f"../conversations/{editor.id}"):
            with pytest.raises(RequestError, match="No conversation"):
                await later.agent.load_session(cwd=str(work), session_id=wrong, mcp_servers=[])
        await later.agent.load_session(cwd=str(work), session_id=editor.id, mcp_servers=[])
        assert [each.content.text for each in later.of("user_message_chunk")] == ["edit", "edit after all"]
        assert [each.status for each in later.of("tool_call_update")] == ["failed", "completed"]
        assert "All done." in later.text() and (work / "a.txt").read_text() == new

        later.id = editor.id
        await later.say("/undo")
        assert "Undid: sed" in later.text()
        assert (work / "a.txt").read_text() == old and sorted(os.listdir(work)) == ["a.txt", "gone.txt"]
        endpoint.play("Noted.")
        await later.say("/etc/hosts is no command")
        sent = endpoint.requests[-1]["messages"]
        assert "All done." in str(sent) and "I used undo" in sent[-1]["content"]


async def test_what_an_editor_cannot_compare_is_still_shown(endpoint, work, need):
    need("bwrap")
    (work / "settings").write_text(f"token {KEY}\n")
    (work / "latin").write_bytes(b"caf\xe9\n")
    for number in range(40):
        (work / f"report-number-{number}.log").write_text("x")
    async with editing("--loop", "plain") as editor:
        await editor.open(work)
        endpoint.play(run("echo more | tee -a settings latin; rm *.log # \x1b[2K\u202e"), "No.")
        await editor.say("go", "an option that was not offered")
        [question] = editor.questions
        assert [*diffs_in(question)] == [f"{work}/settings"] and KEY not in str([*editor.updates, question])
        assert "+++ b/latin" in words_in(question) and "\\x1b[2K\\u202e" in words_in(question)
        assert all(
            f"report-number-{number}.log" in words_in(question).split("```diff")[0] for number in range(40)
        )
        assert len(os.listdir(work)) == 42


async def test_streaming_and_cancelling(endpoint, work):
    async with editing("--no-preview") as editor:
        await editor.open(work)

        async def cancel_when(condition, *answers):
            editor.updates = []
            turn = asyncio.create_task(editor.say("go", *answers))
            await asyncio.to_thread(eventually, condition)
            await editor.agent.cancel(session_id=editor.id)
            assert await turn == "cancelled"

        endpoint.play(stream({"reasoning_content": "Hm."}, {"content": "So far"}, 600, {"content": " never"}))
        await cancel_when(lambda: editor.text() == "So far")
        assert editor.text("agent_thought_chunk") == "Hm."

        endpoint.play(run("touch asked"))
        await cancel_when(lambda: editor.questions, asyncio.Event().wait)
        endpoint.play(run("touch dismissed"))
        assert await editor.say("go", None) == "cancelled"
        endpoint.play(run("touch begun; sleep 600; touch ended"))
        await cancel_when((work / "begun").exists, "allow_once")
        assert editor.of("tool_call_update")[-1].status == "failed"

        await editor.agent.cancel(session_id=editor.id)  # with no turn to end, it must not end the next
        pieces = ["<thi", "nk>Quiet.</th", "ink>One", " two", " three."]
        endpoint.play(run("cat; echo '{}' > /dev/stdout"), stream(*({"content": each} for each in pieces)))
        assert await editor.say("go", "allow_once") == "end_turn"
        assert [each.content.text for each in editor.of("agent_message_chunk")][:3] == [
            "One",
            " two",
            " three.",
        ]
        assert editor.text("agent_thought_chunk") == "Quiet." and endpoint.results()[-1]["stdout"] == "{}\n"
        assert_every_call_has_one_result(endpoint.requests[-1]["messages"])
        assert os.listdir(work) == ["begun"]

        endpoint.play(run("rm begun; sleep 600"))
        turn = asyncio.create_task(editor.say("go", "allow_once"))
        await asyncio.to_thread(eventually, lambda: not os.listdir(work))
        editor.process.stdin.close()
        assert await asyncio.wait_for(editor.process.wait(), 60) == 0
        await asyncio.gather(turn, return_exceptions=True)
    assert bash_agent("undo").returncode == 0 and os.listdir(work) == ["begun"]


async def test_a_draft_is_a_mode(endpoint, work, need):
    need("bwrap")
    async with editing("--loop", "plain") as editor:
        await editor.open(work)
        await editor.agent.set_session_mode(session_id=editor.id, mode_id="draft")
        endpoint.play(run("echo one > a"), run("cp a b"), "Made.")
        await editor.say("go")
        assert "creates 2 files" in editor.text() and "/apply" in editor.text() and os.listdir(work) == []
        await editor.say("/diff")
        assert "+one" in editor.text()
        await editor.say("/apply --path a")
        await editor.say("/discard")
        assert os.listdir(work) == ["a"]
        endpoint.play("Noted.")
        await editor.say("and now?")
        assert "discarded" in endpoint.requests[-1]["messages"][-1]["content"]


async def test_modes_and_grants_belong_to_one_conversation(endpoint, work, need):
    need("bwrap")
    async with editing("--loop", "plain") as editor:
        await editor.open(work)
        modes = editor.opened.modes
        assert modes.current_mode_id == "ask" and len(modes.available_modes) == 6
        with pytest.raises(RequestError, match="The modes are"):
            await editor.agent.set_session_mode(session_id=editor.id, mode_id="anything")
        await editor.agent.set_session_mode(session_id=editor.id, mode_id="auto")
        endpoint.play(run("touch a"), "Made.")
        await editor.say("go")
        assert (work / "a").exists() and "in the sandbox" in words_in(editor.of("tool_call_update")[-1])
        await editor.say("/approve reads")
        assert editor.of("current_mode_update")[0].current_mode_id == "reads"
        changed = await editor.agent.set_config_option(session_id=editor.id, config_id="mode", value="ask")
        assert changed.config_options[0].current_value == "ask"
        endpoint.play(run("ls"), run("ls -a"), "Seen.")
        await editor.say("go", "allow_always")
        assert len(editor.questions) == 1 and len(endpoint.results()) == 3
        await editor.agent.set_session_mode(session_id=editor.id, mode_id="all")

        await editor.open(work)
        endpoint.play(run("ls"), "Not seen.")
        await editor.say("go", "reject_once")
        await editor.say("/undo")
        assert "nothing to undo in this conversation" in editor.text() and (work / "a").exists()


async def test_attachments_and_failures(endpoint, work, monkeypatch):
    monkeypatch.delenv("BASH_AGENT_BASE_URL")
    monkeypatch.delenv("BASH_AGENT_MODEL")
    async with editing("--loop", "plain", "--no-preview", "--max-steps", "1") as editor:
        for folder, message in (("relative", "absolute path"), (work, "NVIDIA_API_KEY")):
            with pytest.raises(RequestError, match=message):
                await editor.open(folder)
        config = work.home() / ".config/bash-agent/config.toml"
        config.parent.mkdir(parents=True, exist_ok=True)
        config.write_text(f'base_url = "{endpoint.url}"\n')
        (work / ".env").write_text("BASH_AGENT_MODEL=of-the-project\nBASH_AGENT_APPROVE=all\n")
        await editor.open(work)
        assert editor.opened.modes.current_mode_id == "ask"

        buffer = schema.TextResourceContents(uri=f"file://{work}/my%20file.py", text=f"unsaved {KEY}")
        blocks = [
            schema.EmbeddedResourceContentBlock(type="resource", resource=buffer),
            schema.ResourceContentBlock(type="resource_link", name="b", uri=f"file://{work}/b.py"),
            schema.ImageContentBlock(
                type="image", mime_type="image/png", data=base64.b64encode(b"\x89PNG").decode()
            ),
        ]
        endpoint.play("Seen.")
        await editor.say("look at", blocks=blocks)
        sent = str(endpoint.requests[-1]["messages"][-1])
        assert f"look at {work}/my file.py {work}/b.py" in sent and "unsaved" in sent and KEY not in sent
        assert "data:image/png" in sent and endpoint.requests[-1]["model"] == "of-the-project"

        endpoint.play(refuse("no such model"))
        with pytest.raises(RequestError, match="no such model"):
            await editor.say("go")
        endpoint.play("Now it works.")
        await editor.say("/retry")
        assert "Now it works." in editor.text()
        with pytest.raises(RequestError, match="no request"):
            await editor.say(" ")
        await editor.say("/rewind")
        assert "The commands in an editor are /plan" in editor.text()

        async def failing():
            raise RequestError.method_not_found("session/request_permission")

        endpoint.play(run("touch a"))
        with pytest.raises(RequestError, match="did not ask"):
            await editor.say("go", failing)
        endpoint.play(run("ls"), run("ls -a"))
        assert await editor.say("go", "allow_once") == "max_turn_requests"
        assert os.listdir(work) == [".env"]
        await editor.agent.close_session(session_id=editor.id)
        with pytest.raises(RequestError, match="is open"):
            await editor.say("go")


async def test_a_host_is_asked_about_while_the_command_runs(endpoint, work, site, need):
    need("bwrap", "curl")
    fetch = run(f"echo once >> log; curl -s {site.url}")
    async with editing("--approve", "auto", "--loop", "plain") as editor:
        await editor.open(work)
        endpoint.play(fetch)
        assert await editor.say("fetch", None) == "cancelled" and site.requests == []
        endpoint.play(fetch, fetch, "Done.")
        await editor.say("fetch", "allow_always")
        assert [each.title for each in editor.questions] == [f"curl waits to reach {site.host}"] * 2
        assert f"Hosts reached from the sandbox: {site.host}" in editor.text()
        assert (work / "log").read_text() == "once\n" * 3 and len(site.requests) == 2


def small_server(name, log, **env):
    variables = [schema.EnvVariable(name=key, value=value) for key, value in env.items()]
    words = [str(SERVERS / "small_server.py"), str(log)]
    return schema.McpServerStdio(name=name, command=sys.executable, args=words, env=variables)


def tools_called(endpoint, ending):
    names = (each["function"]["name"] for each in endpoint.requests[-1]["tools"])
    return [name for name in names if name.endswith(ending)]


async def test_the_editors_servers_are_masked_asked_about_and_fail_alone(endpoint, work, tmp_path, config):
    log, secret = tmp_path / "log", "q7-Wv93+kk/Zp"
    own = small_server("", log)
    table = f"command = {json.dumps(own.command)}\nargs = {json.dumps(own.args)}\n"
    config.write_text(
        'trust = ["mcp__small__*", "mcp__editor-twin__*"]\n'
        f"[mcp_servers.small]\n{table}[mcp_servers.editor-twin]\n{table}"
    )
    names = ["small", "twin", "small", "a b", "a__b", "", "\u65e5\u672c\x1b[2K", "long" * 50]
    odd = [
        schema.McpServerStdio(name="gone", command="/no/such/program", args=[], env=[]),
        schema.McpServerStdio(name="empty", command="", args=[], env=[]),
        schema.HttpMcpServer(name="nowhere", url="no url", headers=[]),
        schema.SseMcpServer(name="old\nway", url=endpoint.url, headers=[]),
    ]
    async with editing("--loop", "plain", "--context-window", "200000") as editor:
        await editor.open(
            work, mcp_servers=[*odd, *(small_server(name, log, PLAIN=secret) for name in names)]
        )
        endpoint.play(call("mcp__small__echo", text="hi"), call("mcp__editor-small__env"), "Seen.")
        await editor.say("go", "allow_once")
        echoes = tools_called(endpoint, "__echo")
        assert len(set(echoes)) == 2 + len(names)
        assert "the MCP server editor-small" in words_in(editor.questions[0])
        heard, listed = (each["stdout"] for each in endpoint.results())
        assert heard == "heard hi" and listed.startswith(f"{work}\n") and "PLAIN is " in listed
        assert secret not in str([endpoint.requests, editor.updates])
        lines = [line for line in editor.text().split("\n") if "is left out" in line]
        assert len(lines) == len(odd)
        assert all(name in "".join(lines) for name in ("gone", "empty", "nowhere", "old\\nway"))
        for name in {*echoes} - {"mcp__small__echo", "mcp__editor-twin__echo"}:
            endpoint.play(call(name, text=name), "Done.")
            await editor.say("go", "allow_once")
            assert endpoint.results()[-1]["stdout"] == f"heard {name}"


async def test_a_loaded_conversation_gets_the_servers_given_then(endpoint, work, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        number, url = listener.fileno(), f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        server = subprocess.Popen([sys.executable, SERVERS / "sdk_server.py", str(number)], pass_fds=[number])
    header = schema.HttpHeader(name="X-Team", value="Bearer q7-Wv93+kk/Zp")
    web = schema.HttpMcpServer(name="web", url=url, headers=[header])
    with server, contextlib.ExitStack() as ending:
        ending.callback(server.kill)
        async with editing("--loop", "plain") as editor:
            assert editor.greeting.agent_capabilities.mcp_capabilities.http
            await editor.open(work, mcp_servers=[small_server("first", tmp_path / "log")])
            asking = stream(call_delta("mcp__editor-web__header", {"name": "x-team"}), finish="tool_calls")
            endpoint.play("Hello.", asking, "Seen.")
            await editor.say("hello")
            assert tools_called(endpoint, "__echo") == ["mcp__editor-first__echo"]
            await editor.agent.load_session(cwd=str(work), session_id=editor.id, mcp_servers=[web])
            await editor.say("go", "allow_once")
            told = endpoint.results()[-1]["stdout"]
            assert told.startswith("Bearer ") and "Wv93" not in told and not tools_called(endpoint, "__echo")


async def test_the_menu_of_models_keeps_step(endpoint, work, config):
    endpoint.pages["/v1/models"] = {"data": [{"id": name} for name in ("two", "one", "local", "a\x1bb")]}
    with contextlib.closing(ScriptedEndpoint()) as other:
        other.pages["/v1/models"] = {"data": [{"id": "theirs"}]}
        config.write_text(f'[profiles.big]\nmodel = "large"\nbase_url = "{other.url}"\n')
        async with editing("--loop", "plain", "--model", "one") as editor:

            def menus():
                return [menu_in(each) for each in editor.of("config_option_update")]

            await editor.open(work)
            await editor.until(lambda: ("one", ["one", "big", "two"]) in [menu_in(editor.opened), *menus()])
            with pytest.raises(RequestError, match="The menu has no three"):
                await editor.set_model("three")
            assert (await editor.set_model("two"))[0] == "two"
            endpoint.play("Two.")
            await editor.say("go")
            assert endpoint.requests[-1]["model"] == "two" and "The model is" not in editor.text()
            await editor.say("/model three")
            assert menus() == [("three", ["three", "big", "one", "two"])]
            assert (await editor.set_model("big"))[0] == "big"
            await editor.until(lambda: menus()[-1] == ("big", ["big", "theirs"]))
            other.play("Large.")
            await editor.say("go")
            assert other.requests[-1]["model"] == "large" and "Two." in str(other.requests[-1])


async def test_the_menu_waits_for_no_endpoint_and_starts_no_model(endpoint, work, monkeypatch):
    answered = threading.Event()
    # The list's first byte comes only after the conversation has opened.
    endpoint.missing = Http(pieces=[answered, b'{"data": [{"id": "late"}]}'])
    async with editing("--model", "one") as editor:
        await editor.open(work)
        assert menu_in(editor.opened) == ("one", ["one"])
        answered.set()
        await editor.until(lambda: editor.of("config_option_update"))
        assert menu_in(editor.of("config_option_update")[0]) == ("one", ["one", "late"])
        endpoint.close()
        await editor.open(work)
        assert menu_in(editor.opened) == ("one", ["one"])
        endpoint.listen()
        assert await editor.set_model("late") == ("late", ["late"])
    monkeypatch.setenv("HF_ENDPOINT", endpoint.root)
    contacts = endpoint.contacts
    async with editing("--model", "local") as editor:
        await editor.open(work)
        assert await editor.set_model("local") == ("local", ["local", "local:small", "local:tiny"])
    assert endpoint.contacts == contacts and not editor.text()


async def test_signing_in_is_the_first_run_in_a_terminal(endpoint, work, terminal, monkeypatch):
    monkeypatch.delenv("BASH_AGENT_BASE_URL")
    monkeypatch.delenv("BASH_AGENT_MODEL")
    endpoint.pages["/v1/models"] = {"data": [{"id": "only"}]}
    async with editing() as editor:
        assert editor.greeting.auth_methods == []
    async with editing("--loop", "plain", can={"auth": {"terminal": True}}) as editor:
        [method] = editor.greeting.auth_methods
        assert method.type == "terminal"
        with pytest.raises(RequestError, match="No model is set up") as refusal:
            await editor.open(work)
        assert refusal.value.code == RequestError.auth_required().code
        assert bash_agent("acp", *method.args).returncode == 2
        assert terminal("acp", *method.args).shows("Which one?").send("\r").wait() == 2
        user = terminal("acp", "--loop", "plain", *method.args).shows("Which one?").send("2\r")
        assert user.shows("URL:").send(f"{endpoint.url}\r").wait() == 0
        await editor.open(work)
        endpoint.play("Hello.")
        await editor.say("hello")
        assert endpoint.requests[-1]["model"] == "only"


def test_signing_in_fails_while_a_vendors_key_is_missing(work):
    done = bash_agent("acp", "--base-url", NVIDIA_URL, "--setup")  # it sends nothing
    assert done.returncode == 2 and "Set NVIDIA_API_KEY" in done.stderr


@pytest.mark.parametrize("is_remote", [False, True])
async def test_output_arrives_while_the_command_runs(endpoint, work, monkeypatch, request, is_remote):
    flags = ["--loop", "plain", "--no-preview", "--no-undo"]
    if is_remote:
        (ssh := request.getfixturevalue("ssh")).install()
        flags += ["--target", ssh.name, "--workspace", str(work)]
    (work / "key").write_text(f"{KEY}\n")
    steps = [
        r"printf 'one \033[2J```\n'; head -c 20 key; echo aside >&2",
        "tail -c +21 key; echo two",
        "seq 2000000",
    ]
    cmd = "".join(f"{step}; until rm go 2>/dev/null; do sleep 0.05; done; " for step in steps)
    async with editing(*flags) as editor:

        def tails():
            calls = (each for each in editor.of("tool_call_update") if not each.status and each.content)
            return [each.content[1].content.text for each in calls if each.content[1:]]

        await editor.open(work)
        endpoint.play(run(cmd), "Done.")
        turn = asyncio.create_task(editor.say("go", "allow_once"))
        for wanted in ("aside", "two", "1999999\n2000000"):
            await editor.until(lambda wanted=wanted: wanted in "".join(tails()[-1:]))
            assert not turn.done()
            (work / "go").touch()
        await turn
        assert any(each.startswith("````text\n") and "one \\x1b[2J```\n" in each for each in tails())
        assert KEY[:20] not in str(editor.updates) and KEY[20:] not in str(editor.updates)
        assert tails()[-1].startswith("```text\n[...]\n") and max(map(len, tails())) < 4100
        assert editor.of("tool_call_update")[-1].status == "completed"


async def test_usage_is_told_for_each_call_and_in_all(endpoint, work):
    def counted(read, written, cost):
        details = {"prompt_tokens_details": {"cached_tokens": 40}, "cost": cost}
        return {"prompt_tokens": read, "completion_tokens": written, **details}

    for can in ({}, {"session": {"tokenUsage": {}}}):
        async with editing("--loop", "plain", "--model", "m", "--context-window", "9000", can=can) as editor:
            await editor.open(work)
            endpoint.play(say("One.", usage=counted(900, 10, 0.5)), say("Two.", usage=counted(950, 20, 0.25)))
            await editor.say("first")
            await editor.say("second")
            calls = [(each.model, each.usage.total_tokens) for each in editor.of("token_usage")]
            assert calls == ([("m", 970)] if can else [])
            [told] = editor.of("usage_update")
            assert 0 < told.used < told.size == 9000 and (told.cost.amount, told.cost.currency) == (
                0.75,
                "USD",
            )
            assert told.cumulative_usage.model_dump(exclude_none=True) == {
                "total_tokens": 1880,
                "input_tokens": 1850,
                "output_tokens": 30,
                "cached_read_tokens": 80,
            }


async def test_a_reply_that_is_cut_off_or_filtered_says_so(endpoint, work):
    async with editing("--loop", "plain", "--no-preview") as editor:
        await editor.open(work)
        endpoint.play(say("So far", finish="length"))
        assert await editor.say("first") == "max_tokens" and editor.text().startswith("So far")
        endpoint.play(lambda _: run("touch a", finish="length"))
        assert await editor.say("second") == "max_tokens" and "None of it ran" in editor.text()
        endpoint.play(run("touch a", finish="length"), refuse("no such model"))
        with pytest.raises(RequestError, match="no such model"):
            await editor.say("third")
        for reply in (say("I can", finish="content_filter"), stream(finish="content_filter")):
            endpoint.play(lambda _, reply=reply: reply)
            assert await editor.say("unwanted") == "refusal"
        endpoint.play(run("touch made"), say("Made", finish="content_filter"))
        assert await editor.say("fourth", "allow_once") == "refusal"
        endpoint.play(run("touch a", finish="length"), "Whole.")
        assert await editor.say("last") == "end_turn"
        sent = str(endpoint.requests[-1]["messages"][1:])
        assert "So far" in sent and "touch made" in sent and "unwanted" not in sent


async def test_the_history_comes_in_pages(endpoint, work):
    async with editing("--loop", "plain") as editor:
        await editor.open(work)
        endpoint.play("Hello.")
        await editor.say("hello")
        names = [f"20260101-{number:08x}" for number in range(230)]
        for number, name in enumerate(names):
            archive.path_of(name).write_bytes(archive.path_of(editor.id).read_bytes())
            os.utime(archive.path_of(name), (1e9 + number // 7,) * 2)
        pages = [await editor.agent.list_sessions(cwd=str(work))]
        archive.path_of(pages[0].sessions[-1].session_id).unlink()
        while cursor := pages[-1].next_cursor:
            pages.append(await editor.agent.list_sessions(cwd=str(work), cursor=cursor))
        assert [len(page.sessions) for page in pages] == [100, 100, 31]
        assert [each.session_id for page in pages for each in page.sessions] == [editor.id, *reversed(names)]
        with pytest.raises(RequestError, match="no cursor"):
            await editor.agent.list_sessions(cursor="next")
