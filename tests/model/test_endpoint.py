import json
import random
import socket
from pathlib import Path

import pytest
from support.endpoint import Http, call_delta, event, run, say, stream

from bash_agent.model import providers

STREAMS = Path(__file__).parent / "streams"


pytestmark = pytest.mark.usefixtures("waits")


def recorded(name, status=200):
    return Http(status, (STREAMS / name).read_bytes())


def test_recorded_call_and_answer(endpoint, chat, work):
    (work / "a.txt").touch()
    endpoint.pages["/v1/models"] = json.loads((STREAMS / "models.json").read_text())
    endpoint.play(recorded("tool-call.sse"), recorded("after-tool.sse"), recorded("plain.sse"))
    conversation = chat()
    turn = conversation.turn("list the files")
    assert endpoint.results() == [{"stdout": "a.txt\n", "stderr": "", "exit_code": 0, "cwd": str(work)}]
    assert turn.answer and turn.exit_code == 0 and turn.usage.prompt_tokens > 1158
    assert conversation.context_used[1] == 4096
    assert conversation.turn("hello").answer


def test_the_recorded_cut_off_call_never_runs(endpoint, chat, work):
    (work / "app").touch()
    endpoint.play(lambda _: recorded("tool-call-truncated.sse"))
    turn = chat().turn("remove app.log")
    assert (turn.exit_code, len(endpoint.requests)) == (1, 3) and "cut off" in turn.error
    assert (work / "app").exists()


def test_a_stream_reads_the_same_however_it_is_cut(endpoint, chat):
    rng, text = random.Random(4), "a\u2028b \x85 你好 data: [DONE]"
    whole = b": keep-alive\n\n" + b"".join(say(text, piece=3).pieces).replace(b"\n", b"\r\n")
    conversation = chat()
    for _ in range(10):
        cuts = sorted(rng.sample(range(len(whole)), 30))
        endpoint.play(Http(pieces=[whole[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]))
        assert conversation.turn("hi").answer == text


@pytest.mark.parametrize(
    "reshape",
    [lambda whole: whole.replace(b"\n\n", b"\n"), lambda whole: whole.removesuffix(b"\n\ndata: [DONE]\n\n")],
    ids=["no blank lines", "no last newline"],
)
def test_a_stream_with_loose_line_ends_is_read(endpoint, chat, reshape):
    endpoint.play(Http(body=reshape(b"".join(say("a long answer").pieces))))
    assert chat().turn("hi").answer == "a long answer"


def test_a_server_that_does_not_stream(endpoint, chat):
    calls = [{"function": {"name": "exec_bash_command", "arguments": {"cmd": f"echo {n}"}}} for n in (1, 2)]
    messages = [{"content": None, "tool_calls": calls}, {"content": "done"}]
    endpoint.play(*(Http(body={"choices": [{"message": message}]}) for message in messages))
    assert chat().turn("hi").answer == "done"
    assert [result["stdout"] for result in endpoint.results()] == ["1\n", "2\n"]


@pytest.mark.parametrize(
    "failure",
    [
        Http(429, {"error": {"message": "slow down"}}),
        Http(503, {"error": {"message": "Loading model"}}),
        Http(502, b"<html>Bad gateway</html>"),
        Http(200, {"error": {"code": 502, "message": "upstream"}}),
        Http(pieces=[event({"error": {"code": 429, "message": "busy"}})]),
        Http(pieces=[event({"choices": [{"delta": {}, "finish_reason": "error"}]})]),
        Http(pieces=run("echo twice >> log").pieces[:1], drop=True),
        Http(pieces=[b'data: {"choi']),
        Http(pieces=[say("half").pieces[0], b'error: {"code": 500}\n\n', b"data: [DONE]\n\n"]),
        Http(pieces=[600]),
        Http(pieces=[b": still here\n\n", 0.1] * 6000),
        stream(),
    ],
)
def test_a_passing_failure_is_retried_visibly_and_runs_nothing_twice(endpoint, chat, work, failure):
    endpoint.play(run("echo once >> log"), failure, "done")
    stalls = any(not isinstance(piece, bytes) for piece in failure.pieces or ())
    conversation = chat(request_timeout=2 if stalls else 60)
    assert conversation.turn("hi").answer == "done"
    assert "Retrying" in conversation.notices()
    assert (work / "log").read_text() == "once\n"


def test_backoff_grows_follows_retry_after_and_ends(endpoint, chat, waits):
    endpoint.play(Http(429, {}, {"Retry-After": "7"}), lambda _: Http(500, {}))
    assert "Gave up" in chat().turn("hi").error
    assert waits[0] == 7 and 1 <= waits[1] < waits[2] < waits[3] and len(endpoint.requests) == 5


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (recorded("wrong-key.json", 401), ["refused the API key", "--api-key"]),
        (
            Http(403, {"status": 403, "title": "Forbidden", "detail": "bad key own-key-1234"}),
            ["bad key [key]"],
        ),
        (Http(200, {"error": {"code": 401, "message": "No auth"}}), ["--api-key"]),
        (Http(200, {"error": "model not found"}), ["--model", "other"]),
        (Http(402, {"error": {"message": "pay"}}), ["credit"]),
        (Http(429, {"error": {"code": "insufficient_quota"}}), ["credit"]),
        (Http(429, {}, {"Retry-After": "3600"}), ["3600 s"]),
        (
            Http(410, {"status": 410, "title": "Gone", "detail": "end of life"}),
            ["retired", "--model", "other"],
        ),
        (Http(404, {"error": {"message": "model 'scripted' not found"}}), ["--model", "other"]),
        (
            Http(400, {"message": '"auto" tool choice requires --enable-auto-tool-choice'}),
            ["--tool-calls text"],
        ),
        (Http(400, {"error": {"message": "gemma does not support tools"}}), ["--tool-calls text"]),
        (Http(307, b"", {"Location": "http://127.0.0.1:9/x"}), ["redirects"]),
        (Http(body={"choices": "nonsense"}), ["OpenAI-compatible"]),
    ],
)
def test_a_lasting_failure_names_its_fix_at_once(endpoint, chat, reply, words):
    endpoint.pages["/v1/models"] = {"data": [{"id": "other"}]}
    endpoint.play(reply, "fine now")
    conversation = chat(api_key="own-key-1234")
    turn = conversation.turn("the request")
    assert (turn.exit_code, len(endpoint.requests)) == (1, 1) and "\n" not in turn.error
    assert [word for word in words if word not in turn.error] == []
    assert conversation.turn(None).answer == "fine now"
    assert endpoint.requests[-1]["messages"][-1]["content"] == "the request"


def test_a_dead_port_and_a_missing_v1(endpoint, chat, waits):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert (
            "Start the server"
            in chat(base_url=f"http://127.0.0.1:{unused.getsockname()[1]}/v1").turn("hi").error
        )
    assert f"--base-url {endpoint.url}" in chat(base_url=endpoint.root).turn("hi").error
    assert waits == []


def test_the_alias_falls_back_and_says_which_it_took(endpoint, chat, monkeypatch):
    monkeypatch.setitem(providers._BY_HOST, "127.0.0.1", providers._BY_HOST["integrate.api.nvidia.com"])
    endpoint.play(Http(410, {"status": 410, "title": "Gone"}), Http(404, {}), "one", "two")
    conversation = chat(model="nemotron")
    assert [conversation.turn("hi").answer for _ in range(2)] == ["one", "two"]
    assert [request["model"] for request in endpoint.requests] == [
        *providers.NEMOTRON_IDS,
        providers.NEMOTRON_IDS[2],
    ]
    assert conversation.notices() == f"Using {providers.NEMOTRON_IDS[2]}."
    assert (endpoint.requests[0]["temperature"], endpoint.requests[0]["top_p"]) == (1.0, 0.95)


@pytest.mark.parametrize(
    ("served", "chosen"),
    [(["a", "my-Nemotron-q4"], "my-Nemotron-q4"), (["x-nemotron", "nemotron"], "nemotron")],
)
def test_the_alias_on_another_server(endpoint, chat, served, chosen):
    endpoint.pages["/v1/models"] = {"data": [{"id": name, "max_model_len": 9000} for name in served]}
    endpoint.play("hi")
    conversation = chat(model="nemotron")
    conversation.turn("hi")
    assert (endpoint.requests[0]["model"], conversation.context_used[1]) == (chosen, 9000)


def test_nothing_of_the_environment_leaks_to_ones_own_server(endpoint, chat, monkeypatch):
    for name in ("OPENAI_API_KEY", "NVIDIA_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "private-value")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: private-value")
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:9")
    endpoint.play("hi")
    assert chat().turn("hi").answer == "hi"
    assert "private-value" not in str(endpoint.headers[0]) and "Authorization" not in endpoint.headers[0]
    assert endpoint.requests[0].keys() == {"model", "stream", "stream_options", "messages", "tools"}


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_reasoning_and_signatures_go_back_unchanged_to_their_own_model(endpoint, chat, field):
    signed = {"google": {"thought_signature": "c2ln"}}
    details = [
        {"type": "reasoning.text", "index": 0, **part}
        for part in ({"text": "a"}, {"text": "b", "signature": "s"})
    ]
    details.append({"type": "reasoning.encrypted", "data": "x"})
    deltas = [{field: "I should "}, {field: "look."}, *({"reasoning_details": [each]} for each in details)]
    endpoint.play(
        stream(*deltas, call_delta("exec_bash_command", {"cmd": "ls"}, extra_content=signed)), "done", "ok"
    )
    conversation = chat()
    assert conversation.turn("hi").answer == "done"
    sent = endpoint.requests[1]["messages"][2]
    assert sent[field] == "I should look." and sent["tool_calls"][0]["extra_content"] == signed
    assert sent["reasoning_details"] == [{**details[1], "text": "ab"}, details[2]]
    conversation.switch(conversation.settings.model_copy(update={"model": "another"}))
    conversation.turn("more")
    assert endpoint.requests[2]["messages"][2].keys() == {"role", "content", "tool_calls"}
    assert "c2ln" not in json.dumps(endpoint.requests[2])


def test_a_refused_field_is_left_out(endpoint, chat):
    endpoint.play(Http(400, {"error": {"message": "Unsupported parameter: 'temperature'"}}), "ok")
    conversation = chat(temperature=0.2, thinking=False)
    assert conversation.turn("hi").answer == "ok" and "refuses temperature" in conversation.notices()
    assert ["temperature" in request for request in endpoint.requests] == [True, False]
    assert endpoint.requests[1]["chat_template_kwargs"] == {"enable_thinking": False}


def test_a_template_that_drops_tools_is_named(endpoint, chat):
    endpoint.pages["/v1/models"] = json.loads((STREAMS / "models.json").read_text())
    endpoint.pages["/props"] = {"chat_template_caps": {"supports_tools": False}}
    endpoint.play("hi")
    conversation = chat()
    conversation.turn("hi")
    assert "--tool-calls text" in conversation.notices()


@pytest.mark.parametrize(("counted", "warned"), [(500, True), (3000, False)])
def test_a_server_that_cuts_the_context_is_noticed(endpoint, chat, counted, warned):
    endpoint.play(say("ok", usage=(counted, 1)))
    conversation = chat()
    conversation.turn("word " * 3000)
    assert ("cutting the context" in conversation.notices()) == warned


def test_openai_is_spoken_to_in_responses(endpoint, chat, monkeypatch):
    monkeypatch.setitem(providers._BY_HOST, "127.0.0.1", providers._BY_HOST["api.openai.com"])
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "e"}
    call = {
        "type": "function_call",
        "call_id": "c1",
        "name": "exec_bash_command",
        "arguments": '{"cmd": "echo hi"}',
    }
    answer = {"type": "message", "content": [{"type": "output_text", "text": "done"}]}

    def response(kind, *output):
        return Http(
            pieces=[b"event: x\n", event({"type": f"response.{kind}", "response": {"output": output}})]
        )

    endpoint.play(
        response("incomplete", call), response("completed", thought, call), response("completed", answer)
    )
    assert chat().turn("hi").answer == "done"
    assert (
        set(endpoint.paths) == {"/v1/responses"} and endpoint.requests[0]["tools"][0]["name"] == call["name"]
    )
    *_, sent_thought, sent_call, output = endpoint.requests[-1]["input"]
    assert (sent_thought, sent_call, json.loads(output["output"])["stdout"]) == (thought, call, "hi\n")


def test_text_mode_sends_no_tools_and_reads_an_action(endpoint, chat):
    endpoint.play('Looking.\n{"tool": "exec_bash_command", "arguments": {"cmd": "echo hi"}}', "done")
    assert chat(tool_calls="text").turn("hi").answer == "done"
    system, *rest = endpoint.requests[1]["messages"]
    assert "tools" not in endpoint.requests[1] and "exec_bash_command" in system["content"]
    assert [(each["role"], "tool_calls" in each) for each in rest] == [
        ("user", False),
        ("assistant", False),
        ("user", False),
    ]
    assert '"stdout": "hi\\n"' in rest[-1]["content"]


def test_a_tagged_call_is_stored_as_a_real_one(endpoint, chat):
    endpoint.play(
        '<tool_call>{"name": "exec_bash_command", "arguments": {"cmd": "echo hi"}}</tool_call>', "done"
    )
    chat().turn("hi")
    stored = endpoint.requests[1]["messages"][2]
    assert (
        stored["content"] == "" and stored["tool_calls"][0]["function"]["arguments"] == '{"cmd": "echo hi"}'
    )
