"""`bash-agent acp`, driven by the SDK's client over real stdio. A start takes seconds, so tests share one."""

import asyncio
import base64
import contextlib
import os

import acp
import pytest
from acp import RequestError, schema
from support.endpoint import assert_every_call_has_one_result, refuse, run, stream
from support.processes import eventually
from support.program import PROGRAM, bash_agent

pytestmark = pytest.mark.anyio
KEY = "ghp_" + "a1B2c3D4e5" * 4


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

    async def say(self, words, *answers, blocks=()):
        self.updates, self.answers = [], [*answers]
        prompt = [schema.TextContentBlock(type="text", text=words), *blocks]
        self.response = await self.agent.prompt(session_id=self.id, prompt=prompt)
        assert not self.answers
        return self.response.stop_reason


@contextlib.asynccontextmanager
async def editing(*flags):
    """The agent starts elsewhere than in the project, as editors may start it."""
    editor, environment = Editor(), os.environ | {"FORCE_COLOR": "1", "COLUMNS": "20"}
    arguments = ["acp", "--preview-seconds", "30", *flags]
    options = {"env": environment, "cwd": os.environ["HOME"], "transport_kwargs": {"stderr": None}}
    async with acp.spawn_agent_process(editor, PROGRAM, *arguments, **options) as (agent, process):
        editor.agent, editor.process = agent, process
        assert (await agent.initialize(protocol_version=1)).agent_capabilities.load_session
        yield editor


def words_in(call):
    return "\n".join(each.content.text for each in call.content if each.type == "content")


def diffs_in(call):
    return {each.path: (each.old_text, each.new_text) for each in call.content if each.type == "diff"}


async def test_a_command_is_shown_approved_undone_and_loaded_again(endpoint, work, need):
    need("bwrap")
    old = "".join(f"line {number}\n" for number in range(500))
    (work / "a.txt").write_text(old)
    (work / "gone.txt").write_text("bye\n")
    cmd = "sed -i 's/line 250$/changed/' a.txt; echo '```' > new.md; rm gone.txt"
    new = old.replace("line 250\n", "changed\n")
    async with editing() as editor:
        await editor.open(work)
        await asyncio.to_thread(eventually, lambda: editor.of("available_commands_update"))
        assert "undo" in [each.name for each in editor.of("available_commands_update")[0].available_commands]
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
        server = schema.McpServerStdio(name="theirs", command="touch", args=[f"{work}/started"], env=[])
        await editor.open(work, mcp_servers=[server])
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
        assert "(theirs) are not used" in editor.text() and not (work / "started").exists()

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
