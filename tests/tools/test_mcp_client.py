"""Tools from MCP servers, against real ones over stdio and loopback HTTP."""

import asyncio
import gc
import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from support.endpoint import Http, ScriptedEndpoint, call, call_delta, run, say, stream
from support.processes import eventually
from support.program import PROGRAM, bash_agent, json_lines
from support.words import remarks

from bash_agent import Answer, Settings, build_agent, load_settings
from bash_agent.config.sources import load
from bash_agent.errors import UsageError

HERE = Path(__file__).parent
ECHO, ALL = "mcp__small__echo", ["mcp__*"]
SECRET = "q7-Wv93+kk/Zp"


class Small:
    def __init__(self, log):
        self.log = log

    def table(self, *habits, tools=None, **more):
        if tools is not None:
            Path(f"{self.log}.tools").write_text(json.dumps(tools))
        return {
            "command": sys.executable,
            "args": [str(HERE / "small_server.py"), str(self.log), *habits],
            **more,
        }

    def toml(self, *habits):
        lines = [f"{key} = {json.dumps(value)}" for key, value in self.table(*habits).items()]
        return "\n".join(["[mcp_servers.small]", *lines, ""])

    def entries(self):
        return json_lines(self.log.read_text()) if self.log.exists() else []

    def heard(self, method="tools/call"):
        return [each.get("params", {}) for each in self.entries() if each.get("method") == method]

    def pids(self):
        return [each["pid"] for each in self.entries() if "pid" in each]

    def alive(self):
        states = subprocess.run(
            ["ps", "-o", "stat=", "-p", ",".join(map(str, self.pids()))], capture_output=True
        )
        return [state for state in states.stdout.split() if not state.startswith(b"Z")]


@pytest.fixture
def small(tmp_path):
    return Small(tmp_path / "small.log")


def use(tool, arguments):
    return stream(call_delta(tool, arguments), finish="tool_calls")


def offered(endpoint):
    return {each["function"]["name"]: each["function"] for each in endpoint.requests[-1]["tools"]}


def system_prompt(endpoint):
    return endpoint.requests[-1]["messages"][0]["content"]


def tool(name, **more):
    return {"name": name, "inputSchema": {"type": "object"}, **more}


def warnings_of(conversation):
    return [event.text for event in conversation.events if getattr(event, "warning", False)]


@pytest.mark.parametrize("loop", ["agent", "graph", "plain"])
def test_each_call_is_asked_about_under_every_loop(chat, endpoint, small, loop):
    questions, answers = [], [Answer("yes"), Answer("no")]
    talk = chat(
        lambda q: questions.append(q) or answers.pop(0), loop=loop, mcp_servers={"small": small.table()}
    )
    endpoint.play(call(ECHO, text="one"), call(ECHO, text="two"), say("Done."))
    assert talk.turn("go").answer == "Done."
    assert [each.cmd for each in questions] == [f'{ECHO} {{"text": "one"}}', f'{ECHO} {{"text": "two"}}']
    assert "no preview, and cannot be undone" in remarks(questions[0].proposal.effect)
    assert small.heard() == [{"name": "echo", "arguments": {"text": "one"}}]
    first, second = endpoint.results()
    assert (first["stdout"], first["exit_code"]) == ("heard one", 0)
    assert "declined" in second["error"]
    assert offered(endpoint)[ECHO]["description"] == "Says it back."


@pytest.mark.parametrize("mode", ["ask", "reads", "safe", "auto", "all"])
def test_no_mode_and_no_read_only_hint_approves_a_call(chat, endpoint, small, mode):
    talk = chat(approve=mode, allow=["*"], trust=["echo", "*"], mcp_servers={"small": small.table()})
    endpoint.play(call(ECHO, text="one"), say("Done."))
    assert talk.turn("go").exit_code == 3
    assert f"--trust {ECHO}" in endpoint.results()[0]["error"]
    assert small.heard() == []


@pytest.mark.parametrize(
    ("options", "called"),
    [
        ({"trust": [ECHO]}, ["echo"]),
        ({"trust": ["mcp__small__*"]}, ["echo", "env"]),
        ({"trust": ["mcp__small__*"], "deny": ["mcp__*__env"]}, ["echo"]),
        ({"trust": [ECHO], "deny": [ECHO]}, []),
    ],
)
def test_trust_and_deny_name_tools(chat, endpoint, small, options, called):
    talk = chat(approve="ask", mcp_servers={"small": small.table()}, **options)
    endpoint.play(call(ECHO, text="one"), call("mcp__small__env"), say("Done."))
    talk.turn("go")
    assert [each["name"] for each in small.heard()] == called


def test_always_covers_one_tool_and_a_new_conversation_keeps_the_server(chat, endpoint, small):
    asked = []
    talk = chat(
        lambda q: asked.append(q.cmd.split()[0]) or Answer("always"), mcp_servers={"small": small.table()}
    )
    endpoint.play(call(ECHO, text="1"), call(ECHO, text="2"), say("."), call("mcp__small__env"), say("."))
    talk.turn("go")
    talk.start_over()
    talk.turn("again")
    assert (asked, len(small.heard()), len(small.pids())) == ([ECHO, "mcp__small__env"], 3, 1)


def test_a_mistyped_entry_is_pointed_out(chat, endpoint, small):
    talk = chat(
        deny=["mcp__small__ecko", "rm"], mcp_servers={"small": small.table() | {"tools": ["echo", "nope"]}}
    )
    endpoint.play(say("."))
    talk.turn("go")
    assert [*offered(endpoint)] == ["exec_bash_command", ECHO]
    assert warnings_of(talk) == [
        "The MCP server small has no tool nope.",
        "deny: no tool on offer is called mcp__small__ecko.",
    ]


def test_a_server_gets_no_key_and_its_own_values_are_masked(chat, endpoint, small, monkeypatch, scratch_home):
    monkeypatch.setenv("OPENAI_API_KEY", "model-key-12345")
    schema = {"type": "object", "properties": {"a": {"default": SECRET}}}
    tools = [
        {"name": name, "description": f"Uses {SECRET}", "inputSchema": schema} for name in ("env", SECRET)
    ]
    talk = chat(trust=ALL, mcp_servers={"small": small.table(tools=tools, env={"PLAIN": SECRET, "PORT": 80})})
    Path("note").write_text(SECRET)
    endpoint.play(call("mcp__small__env"), run("cat note"), say("."))
    talk.turn("go")
    seen = endpoint.results()[0]["stdout"].splitlines()
    assert seen[0] == os.path.realpath(scratch_home)
    assert "PORT is 80" in seen
    assert any(line.startswith("PLAIN is") for line in seen)
    assert not any(line.startswith(("OPENAI", "BASH_AGENT")) for line in seen)
    stored = "".join(path.read_text() for path in scratch_home.rglob("*.jsonl"))
    assert "PORT is 80" in stored
    assert "Wv93" not in json.dumps(endpoint.requests) + stored + repr(talk.settings) + talk.notices()


def test_results_are_bounded_text(chat, endpoint, small):
    talk = chat(trust=ALL, mcp_servers={"small": small.table(env={"PLAIN": SECRET})})
    blocks = [
        {"type": "image", "data": "AAAA" * 1000, "mimeType": "image/png"},
        {"type": "resource", "resource": {"uri": "a://b", "text": "inside"}},
    ]
    endpoint.play(
        call("mcp__small__flood", lines=20_000),
        call("mcp__small__raw", result={"content": blocks, "isError": True}),
        call("mcp__small__raw", result={"content": [], "structuredContent": {"n": 1}}),
        call("mcp__small__raw", error={"code": -32602, "message": "no such thing"}),
        call("mcp__small__raw", result={"content": 5}),
        call("mcp__small__flood", lines=1_000_000),
        call(ECHO, text="again"),
        say("Done."),
    )
    assert talk.turn("go").answer == "Done."
    flood, mixed, structured, refused, invalid, huge, again = endpoint.results()
    assert len(flood["stdout"]) < 49_000
    whole = Path(re.search(r"the whole output in (\S+)", flood["stdout"])[1]).read_text()
    assert whole.count("and so on") == 20_000
    assert "Wv93" not in flood["stdout"] + whole
    assert mixed["stdout"] == "[image/png, left out: only text is passed on]\n[a://b]\ninside"
    assert json.loads(structured["stdout"]) == {"n": 1}
    assert (mixed["exit_code"], refused["exit_code"], refused["stdout"]) == (1, 1, "no such thing")
    assert "not valid MCP" in invalid["note"]
    assert "over 16 MB" in huge["note"]
    assert again["stdout"] == "heard again"


@pytest.mark.parametrize("loop", ["agent", "graph", "plain"])
def test_odd_names_and_schemas_are_made_fit_for_an_endpoint(chat, endpoint, small, loop):
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}, "list": {"type": "array"}}}
    odd = {
        "type": "object",
        "$defs": {"node": node},
        "properties": {
            "config": {"$ref": "#/$defs/node"},
            "title": {"$ref": "http://127.0.0.1:9/x"},
            "self": True,
        },
        "oneOf": [{"properties": {"run_manager": {"type": "string"}}}],
    }
    names = ["a.b", "a_b", "a b", "é", "x" * 100, "x" * 101, "exec_bash_command"]
    tools = [{"name": name, "description": "d" * 50_000, "inputSchema": odd} for name in [*names, "a_b"]]
    talk = chat(loop=loop, trust=ALL, mcp_servers={"small": small.table(tools=tools)})
    endpoint.play(say("."))
    talk.turn("go")
    given = [*offered(endpoint)][1:]
    arguments = {"config": {"next": {}}, "title": 1, "self": 2, "run_manager": "x"}
    endpoint.play(*(use(name, arguments) for name in given), say("Done."))
    assert talk.turn("go").answer == "Done."
    assert small.heard() == [{"name": name, "arguments": arguments} for name in names]
    assert all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in given)
    sent = json.dumps(offered(endpoint)["mcp__small__a_b"])
    assert len(sent) < 3000
    assert '"items"' in sent
    assert not re.search(r"\$ref|\$defs|oneOf", sent)


def test_a_long_list_is_bounded_and_leaves_room_for_other_servers(chat, endpoint, small, tmp_path):
    levels = {f"l{n}": {"anyOf": [{"$ref": f"#/$defs/l{n + 1}"}] * 9} for n in range(12)}
    bomb = {"type": "object", "$defs": levels, "properties": {"a": {"$ref": "#/$defs/l0"}}}
    many = [{"name": f"t{n}", "inputSchema": {"type": "object"} if n else bomb} for n in range(500)]
    other = Small(tmp_path / "other.log")
    talk = chat(mcp_servers={"small": small.table("endless", tools=many), "other": other.table()})
    endpoint.play(say("."))
    talk.turn("go")
    assert len(offered(endpoint)) == 101
    assert "mcp__other__flood" in offered(endpoint)
    (line,) = warnings_of(talk)
    assert re.search(r"small.* 406 .*\(t0, t95", line)


def test_servers_that_do_not_start_cost_a_line_each(chat, endpoint, small, tmp_path):
    broken = Small(tmp_path / "broken.log")
    endpoint.play(say("Done."))
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        causes = {
            "missing": ({"command": "no-such-program --stdio"}, "put its arguments in args"),
            "crash": (broken.table("crash", env={"PLAIN": SECRET}), "code 1: RuntimeError: bad token"),
            "mute": (broken.table("mute", start_timeout=1), "no answer in 1 s"),
            "babble": (broken.table("babble", start_timeout=60), "keeps printing"),
            "one-line": (broken.table("one-line", start_timeout=60), "over 16 MB"),
            "nobody": ({"url": f"http://127.0.0.1:{unused.getsockname()[1]}/mcp"}, "connection"),
        }
        talk = chat(mcp_servers={"small": small.table()} | {name: each[0] for name, each in causes.items()})
        assert talk.turn("go").answer == "Done."
    assert ECHO in offered(endpoint)
    for line, (name, (_, cause)) in zip(warnings_of(talk), causes.items(), strict=True):
        assert re.fullmatch(f"The MCP server {name} is left out: .*{cause}.*", line)
    assert "Wv93" not in talk.notices()
    eventually(lambda: not broken.alive(), 30)


def test_a_url_that_refuses_says_how(chat, endpoint):
    refusing = ScriptedEndpoint().play(lambda _: Http(401, {"error": "who?"}))
    talk = chat(mcp_servers={"web": {"url": f"{refusing.url}/mcp"}})
    endpoint.play(say("."))
    talk.turn("go")
    refusing.close()
    (line,) = warnings_of(talk)
    assert line.startswith("The MCP server web is left out: it answered HTTP 401; check its headers.")


def test_a_call_that_hangs_or_kills_the_server_is_not_repeated_and_the_turn_goes_on(chat, endpoint, small):
    talk = chat(trust=ALL, mcp_servers={"small": small.table(timeout=2)})
    endpoint.play(call("mcp__small__hang"), call("mcp__small__die"), call(ECHO, text="again"), say("Done."))
    assert talk.turn("go").answer == "Done."
    hung, died, again = endpoint.results()
    assert "did not answer in 2 s" in hung["note"]
    assert "exited with code 1: Error: out of cheese" in died["note"]
    assert again["stdout"] == "heard again"
    assert [each["name"] for each in small.heard()] == ["hang", "die", "echo"]
    assert len(small.heard("notifications/cancelled")) == 1


def test_a_server_that_speaks_only_the_newer_protocol(chat, endpoint, small):
    talk = chat(trust=ALL, mcp_servers={"small": small.table("modern")})
    endpoint.play(call(ECHO, text="hi"), say("."))
    talk.turn("go")
    assert endpoint.results()[0]["stdout"] == "heard hi"


def test_the_sdks_server_over_stdio_and_http(chat, endpoint, monkeypatch):
    listener = socket.create_server(("127.0.0.1", 0))
    argv = [sys.executable, str(HERE / "sdk_server.py")]

    def serve():
        return subprocess.Popen([*argv, str(listener.fileno())], pass_fds=[listener.fileno()])

    web = {
        "url": f"http://127.0.0.1:{listener.getsockname()[1]}/mcp",
        "headers": {"X-Pass": f"Bearer {SECRET}"},
    }
    servers = {"near": {"command": argv[0], "args": argv[1:]}, "web": web}
    talk = chat(trust=ALL, mcp_servers={name: each | {"start_timeout": 60} for name, each in servers.items()})
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:9")
    process = serve()
    try:
        endpoint.play(call("mcp__near__add", a=2, b=3), use("mcp__web__header", {"name": "x-pass"}), say("."))
        talk.turn("go")
        process.kill()
        process.wait()
        process = serve()
        endpoint.play(call("mcp__web__add", a=4, b=5), say("."))
        talk.turn("after a restart")
        endpoint.play(call("mcp__web__learn"), call("mcp__web__negate", a="7"), say("."))
        talk.turn("with a new tool")
    finally:
        process.kill()
        process.wait()
        listener.close()
    near, header, restarted, _, negated = endpoint.results()
    assert (near["stdout"], restarted["stdout"], negated["stdout"]) == ("5", "9", "-7")
    assert system_prompt(endpoint).count("Never add by hand.") == 2
    assert header["stdout"].startswith("Bearer ")
    assert "Wv93" not in header["stdout"]


@pytest.mark.parametrize(
    ("texts", "structured", "told"),
    [
        (["2 rows"], {"rows": [1, 2]}, '2 rows\n{"rows": [1, 2]}'),
        (["ok", '{"b":2,\n"a":1}'], {"a": 1, "b": 2}, 'ok\n{"b":2,\n"a":1}'),
        (['{"a": 1}'], {"a": 1, "b": 2}, '{"a": 1}\n{"a": 1, "b": 2}'),
        (["x", "y"], {"result": ["x", "y"]}, "x\ny"),
        ([], {"result": []}, '{"result": []}'),
    ],
)
def test_structured_content_is_passed_on_once(chat, endpoint, small, texts, structured, told):
    talk = chat(trust=ALL, mcp_servers={"small": small.table()})
    content = [{"type": "text", "text": each} for each in texts]
    endpoint.play(call("mcp__small__raw", result={"content": content, "structuredContent": structured}), ".")
    talk.turn("go")
    assert endpoint.results()[0]["stdout"] == told


@pytest.mark.parametrize("protocol", ["legacy", "modern"])
def test_instructions_are_masked_bounded_and_only_for_tools_on_offer(
    chat, endpoint, small, tmp_path, protocol
):
    # A value that starts like a path is not itself masked.
    advice = {"PLAIN": SECRET, "ADVICE": f"./ Echo first, with {SECRET}. " + "And so on. " * 5000}
    idle = Small(tmp_path / "idle.log").table(tools=[], env={"ADVICE": "./ Of no use."})
    talk = chat(mcp_servers={"small": small.table(protocol, env=advice), "idle": idle})
    endpoint.play(say("."))
    talk.turn("go")
    told = system_prompt(endpoint)
    assert re.search(r"MCP server small .*\n\./ Echo first, with \[masked-secret\]", told)
    assert 10 < told.count("And so on.") < 400
    assert "Of no use" not in told


@pytest.mark.parametrize("habits", [["empty-cursor"], ["ends-empty"], ["ends-empty", "refuses-empty"]])
def test_an_empty_cursor_is_followed(chat, endpoint, small, habits):
    talk = chat(mcp_servers={"small": small.table(*habits)})
    endpoint.play(say("."))
    talk.turn("go")
    assert (len(offered(endpoint)), warnings_of(talk)) == (7, [])
    assert [each.get("cursor") for each in small.heard("tools/list")] == [None, ""]


def test_a_whole_float_is_an_integer(chat, endpoint, small):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    talk = chat(trust=ALL, mcp_servers={"small": small.table(tools=[tool("count", inputSchema=schema)])})
    for number in (5.0, 5.5, "6.0", 1e30, 7):
        endpoint.play(call("mcp__small__count", n=number), say("."))
        talk.turn("go")
    assert [repr(each["arguments"]["n"]) for each in small.heard()] == ["5", "6", "7"]


@pytest.mark.parametrize("protocol", ["legacy", "modern"])
@pytest.mark.parametrize("loop", ["agent", "graph", "plain"])
def test_a_tool_that_a_call_adds_is_called_in_the_same_turn(chat, endpoint, small, loop, protocol):
    before = [tool("become"), tool("old"), {"name": "broken"}]
    after = [tool("become", description="Now more."), tool("new"), {"name": "broken"}]
    servers = {"small": small.table(protocol, tools=before), "gone": {"command": "no-such-program"}}
    asked = []
    talk = chat(lambda q: asked.append(q.cmd.split()[0]) or Answer("always"), loop=loop, mcp_servers=servers)
    become = call("mcp__small__become", tools=after)
    endpoint.play(become, call("mcp__small__new", a=1), become, say("Done."))
    assert talk.turn("go").answer == "Done."
    assert endpoint.results()[1]["stdout"] == 'new got {"a": 1}'
    assert [*offered(endpoint)][1:] == asked == ["mcp__small__become", "mcp__small__new"]
    assert len(endpoint.requests) == 4
    broken, gone, changed = warnings_of(talk)
    assert ("broken" in broken, "gone is left out" in gone) == (True, True)
    assert changed == "MCP tools new: mcp__small__new; changed: mcp__small__become; gone: mcp__small__old."


@pytest.mark.parametrize("protocol", ["legacy", "modern"])
def test_a_change_that_is_announced_between_turns_is_taken_up(chat, endpoint, small, protocol):
    talk = chat(mcp_servers={"small": small.table(protocol)})
    endpoint.play(lambda _: say("."))
    talk.turn("go")
    if protocol == "modern":  # it lists again once it listens
        eventually(lambda: not talk.session.toolbox.has_changed and len(small.heard("tools/list")) == 2, 30)
    small.table(tools=[tool("late")])
    assert not talk.session.toolbox.has_changed
    os.kill(small.pids()[-1], signal.SIGUSR1)
    eventually(lambda: talk.session.toolbox.has_changed, 30)
    talk.turn("again")
    assert [*offered(endpoint)] == ["exec_bash_command", "mcp__small__late"]


def test_a_server_that_keeps_changing_does_not_hold_up_the_turn(chat, endpoint, small):
    talk = chat(trust=ALL, mcp_servers={"small": small.table("restless")})
    endpoint.play(call(ECHO, text="hi"), say("Done."))
    assert talk.turn("go").answer == "Done."
    assert len(small.heard("tools/list")) == 3


def test_the_tools_stay_if_a_new_list_fails(chat, endpoint, small):
    talk = chat(trust=ALL, mcp_servers={"small": small.table(tools=[tool("become")])})
    become = call("mcp__small__become", tools="not a list")
    endpoint.play(become, become, say("Done."))
    assert talk.turn("go").answer == "Done."
    assert len(small.heard()) == 2
    assert warnings_of(talk) == [
        "The MCP server small did not list its tools again, so they may be outdated."
    ]


@pytest.mark.parametrize("protocol", ["legacy", "modern"])
def test_an_odd_tool_costs_only_itself(chat, endpoint, small, protocol):
    invalid = [
        {"name": "none"},
        tool("text", inputSchema="{}"),
        tool("array", inputSchema={"type": "array"}),
        tool("listed", inputSchema={"properties": ["a"]}),
        tool("sample", inputSchema={"path": "..."}),
        tool(7),
        tool("a\nb"),
        None,
    ]
    properties = {
        "ids[]": {"type": "array", "items": [{"type": "int"}], "minItems": "1", "required": True},
        "$ref": {"type": "String", "pattern": "^\\p{L}+$", "description": "half \ud83d", "enum": []},
        "n": {"type": ["number", "number", "null"], "exclusiveMinimum": True, "maximum": float("inf")},
        "word": "string",
        "deep": {"type": "object", "properties": [], "anyOf": [], "default": {"type": "array"}},
    }
    usable = [
        tool("sloppy", inputSchema={"properties": properties, "required": ["ids[]", 5, "ids[]"]}),
        tool("extras", description=5, annotations=[], outputSchema={"type": "list"}, icons="x", _meta=1),
        tool("bare", inputSchema={"properties": None, "required": None}, description="half \ud83d"),
    ]
    talk = chat(trust=ALL, mcp_servers={"small": small.table(protocol, tools=[*invalid, *usable])})
    endpoint.play(say("."))
    talk.turn("go")
    assert [*offered(endpoint)][1:] == [f"mcp__small__{each['name']}" for each in usable]
    assert warnings_of(talk) == [
        "The MCP server small: left out, since the definition is not valid: "
        "none, text, array, listed, sample, 7, a b, one without a name."
    ]
    json.dumps(offered(endpoint), allow_nan=False, ensure_ascii=False).encode()
    sent = offered(endpoint)["mcp__small__sloppy"]["parameters"]
    Draft202012Validator.check_schema(sent)
    assert all(re.fullmatch(r"[\w.-]{1,64}", name) for name in sent["properties"])
    ids, reference, *_ = sent["properties"]
    assert sent["properties"][reference] == {"type": "string", "description": "half ? Pattern: ^\\p{L}+$"}
    assert (sent["required"], sent["properties"]["deep"]["default"]) == ([ids], {"type": "array"})
    endpoint.play(use("mcp__small__sloppy", {ids: [1], reference: "x"}), say("."))
    talk.turn("go")
    assert small.heard()[0]["arguments"] == {"ids[]": [1], "$ref": "x"}


def test_variables_are_expanded_and_masked(endpoint, small, config, scratch_home, monkeypatch):
    refusing = ScriptedEndpoint().play(lambda _: Http(401, {"error": "who?"}))
    config.write_text(f"""
        [mcp_servers.small]
        command = "${{PY}}"
        args = ["${{HERE}}/small_server.py", "${{LOG:-{small.log}}}"]
        cwd = "${{HERE}}"
        env = {{ PLAIN = "a/${{PLAIN}}/b", EMPTY = "${{EMPTY:-8}}" }}
        [mcp_servers.web]
        url = "${{WEB}}/mcp"
        headers = {{ Authorization = "Bearer ${{PASS}}" }}
        [mcp_servers.unset]
        url = "${{WEB}}/mcp"
        headers = {{ Authorization = "Bearer ${{FROM_PROJECT}}" }}
        [mcp_servers.unfit]
        url = "${{PLAIN}}"
    """)
    Path(".env").write_text("FROM_PROJECT=abcdefgh\nLOG=elsewhere\nBASH_AGENT_MAX_STEPS=9\n")
    Path("note").write_text(f"{SECRET} and z8-Wv93+hh")
    endpoint.play(call("mcp__small__env"), run("cat note"), say("Done."))
    variables = {"PY": sys.executable, "HERE": str(HERE), "PLAIN": SECRET, "PASS": "z8-Wv93+hh", "EMPTY": ""}
    options = ["--loop", "plain", "--approve", "all", "--trust", "mcp__*"]
    done = bash_agent("-p", "go", *options, env=variables | {"WEB": refusing.url})
    refusing.close()
    seen, note = (each["stdout"].splitlines() for each in endpoint.results())
    assert (seen[0], note) == (str(HERE), ["[masked-secret] and [masked-secret]"])
    assert {"EMPTY is 8", "PLAIN is [masked-secret]"} <= {*seen}
    assert {each["authorization"] for each in refusing.headers} == {"Bearer z8-Wv93+hh"}
    assert "unset is left out: set the variable FROM_PROJECT," in done.stderr
    assert "unfit is left out: with PLAIN filled in, url: give a URL" in done.stderr
    stored = "".join(path.read_text() for path in scratch_home.rglob("*.jsonl"))
    assert "Wv93" not in json.dumps(endpoint.requests) + stored + done.stderr


@pytest.mark.parametrize(
    ("table", "args"),
    [
        (
            {"args": ["$SET", "$$", "${1}", "${SET%x}", "$${SET}"]},
            ["$SET", "$$", "${1}", "${SET%x}", "${SET}"],
        ),
        (
            {"args": ["Auth:${SET}", "${OWN}"], "env": {"SET": "a", "OWN": "${SET}"}},
            ["Auth:${SET}", "${OWN}"],
        ),
        ({"args": ["${SET}"], "env": {"SET": "${SET}"}}, ["${OTHER}"]),
        ({"command": "/bin/sh", "args": ["-ec", "f=1; x ${f} ${SET}"]}, ["-ec", "f=1; x ${f} ${OTHER}"]),
    ],
)
def test_what_is_the_servers_to_expand_stays_as_written(config, work, monkeypatch, table, args):
    monkeypatch.setenv("SET", "${OTHER}")
    env = ", ".join(f"{name} = {json.dumps(value)}" for name, value in table.get("env", {}).items())
    command, written = json.dumps(table.get("command", "x")), json.dumps(table["args"])
    config.write_text(f"[mcp_servers.a]\ncommand = {command}\nargs = {written}\nenv = {{ {env} }}")
    assert load_settings().mcp_servers["a"].args == args
    assert load_settings(mcp_servers={"b": {"command": "${SET}"}}).mcp_servers["b"].command == "${SET}"


def test_at_the_terminal(terminal, endpoint, small, config):
    config.write_text(small.toml("noisy", "stubborn"))
    endpoint.play(
        call(ECHO, text="\x1b[2J\u202ehi"),
        say("First."),
        call("mcp__small__hang"),
        call(ECHO, text="2"),
        say("Last."),
    )
    screen = terminal("--loop", "plain").ask("go").question()
    assert f'* {ECHO} {{"text": "\\u001b[2J\\u202ehi"}}' in screen.text
    assert "no preview, and cannot be undone" in screen.text
    screen.answer("a").shows("heard \\x1b[2J\\u202ehi").shows("First.").ask("hang").answer("y")
    screen.until(lambda: len(small.heard()) == 2).send("\x03").shows("Interrupted", 1)
    screen.ask("more").shows("heard 2").shows("Last.")
    assert screen.quit() == 0
    assert b"NOISE" not in screen.raw
    assert (len(small.pids()), len(small.heard("notifications/cancelled"))) == (2, 1)
    eventually(lambda: not small.alive(), 30)


def test_one_shot_and_batch(endpoint, small, config):
    config.write_text(small.toml("noisy"))
    endpoint.play(
        lambda body: say("Done.") if body["messages"][-1]["role"] == "tool" else call(ECHO, text="hi")
    )
    done = bash_agent("-p", "go", "--loop", "plain", "--trust", ECHO)
    assert (done.returncode, done.stdout) == (0, "Done.\n")
    assert "heard hi" in done.stderr
    assert "NOISE" not in done.stderr
    Path("requests.jsonl").write_text('{"id": "a", "request": "go"}\n{"id": "b", "request": "go"}\n')
    assert bash_agent("batch", "requests.jsonl", "--loop", "plain", "--trust", ECHO).returncode == 0
    assert (len(small.heard()), small.alive()) == (3, [])


def test_the_librarys_threads_share_servers_that_end_with_the_agent(endpoint, small):
    servers = {"small": small.table(), "gone": {"command": "no-such-program"}}
    with pytest.warns(UserWarning, match="gone is left out"):
        agent = build_agent(Settings(mcp_servers=servers), lambda _: Answer("yes"))
    endpoint.play(call(ECHO, text="1"), say("."), call(ECHO, text="2"), say("."))
    first = agent.invoke({"messages": ["go"]}, {"configurable": {"thread_id": "1"}})
    second = asyncio.run(agent.ainvoke({"messages": ["go"]}, {"configurable": {"thread_id": "2"}}))
    assert [json.loads(each["messages"][2].content)["stdout"] for each in (first, second)] == [
        "heard 1",
        "heard 2",
    ]
    assert len(small.pids()) == 1
    del agent
    eventually(lambda: gc.collect() is None or not small.alive(), 30)


def test_a_project_cannot_name_a_server_and_then_nothing_is_imported(endpoint, small):
    Path(".env").write_text(f"BASH_AGENT_MCP_SERVERS='{json.dumps({'small': small.table()})}'\n")
    Path(".mcp.json").write_text(json.dumps({"mcpServers": {"small": small.table()}}))
    Path("config.toml").write_text(small.toml())
    endpoint.play(say("."))
    argv = [sys.executable, "-X", "importtime", PROGRAM, "-p", "go", "--loop", "plain"]
    done = subprocess.run(argv, capture_output=True, text=True, check=True, stdin=subprocess.DEVNULL)
    assert "Ignored BASH_AGENT_MCP_SERVERS" in done.stderr
    assert ([*offered(endpoint)], small.pids()) == (["exec_bash_command"], [])
    assert not re.search(r"\bmcp\b", done.stderr)


def test_without_the_extra_one_line_says_how_to_install_it(chat, endpoint, small, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    talk = chat(mcp_servers={"small": small.table()})
    endpoint.play(say("Done."))
    assert talk.turn("go").answer == "Done."
    (line,) = warnings_of(talk)
    assert re.fullmatch(r".*extra mcp:\n.* install .*\[mcp\].*", line)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[mcp_servers.a]", "mcp_servers.a: give either command or url"),
        ('[mcp_servers.a]\ncommand = "x"\nurl = "http://127.0.0.1:9"', "either command or url"),
        ('[mcp_servers.a]\ncomand = "x"', "Did you mean command"),
        ('[mcp_servers.a]\ncommand = "x"\nargs = "-y hush"', "mcp_servers.a.args: it should be a valid list"),
        ('[mcp_servers.a]\ncommand = "x"\nenv = ["A=hush"]', "mcp_servers.a.env"),
        ('[mcp_servers.a]\nurl = "localhost/?hush"', "give a URL such as"),
        ('[mcp_servers.a]\nurl = "http://127.0.0.1:9"\nenv = { A = "hush" }', "env go with command"),
        ('[mcp_servers.a__b]\ncommand = "x"', "letters and digits"),
    ],
)
def test_a_mistake_in_the_config_is_named_without_its_values(config, work, text, words):
    config.write_text(text)
    with pytest.raises(UsageError, match=words) as raised:
        load({}, None)
    assert "hush" not in str(raised.value)


def test_the_public_settings_hold_servers(config, work):
    config.write_text(
        '[mcp_servers.a]\ncommand = "x"\nargs = [8080, "a,b"]\n[mcp_servers.b]\nurl = "http://h/mcp/"'
    )
    settings = load_settings()
    assert (settings.mcp_servers["a"].args, settings.mcp_servers["b"].url) == (
        ["8080", "a,b"],
        "http://h/mcp/",
    )
    assert Settings(**settings.model_dump()) == settings


def test_with_a_remote_target_the_server_is_still_called_here(chat, endpoint, small, ssh):
    questions = []
    talk = chat(
        lambda q: questions.append(q) or Answer("yes"), target=ssh.name, mcp_servers={"small": small.table()}
    )
    endpoint.play(call(ECHO, text="hi"), say("."))
    talk.turn("go")
    assert ([each.target for each in questions], endpoint.results()[0]["stdout"]) == (["local"], "heard hi")
