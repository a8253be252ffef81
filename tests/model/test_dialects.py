"""Servers that want a request put another way. Each is known only by what it answers."""

import itertools
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.endpoint import Http, event, output_text, refuse, response, run, say, stream
from support.program import bash_agent

from bash_agent.events import Drafting, Streamed, Waiting
from bash_agent.model import providers
from bash_agent.model.failures import ContextOverflow, EndpointError

pytestmark = pytest.mark.usefixtures("waits")

SCHEMA = {"type": "object", "$defs": {"n": {"enum": [1, None]}}, "anyOf": [{"$ref": "#/$defs/n"}]}
TOOL = {"name": "look", "description": "Looks.", "parameters": SCHEMA}
IMAGE = "data:image/png;base64,AAAA"
PICTURED = {"role": "user", "content": "what is it?", "images": [IMAGE]}
USE_RESPONSES = (
    "Function tools with reasoning_effort are not supported for scripted in /v1/chat/completions. "
    "Please use /v1/responses instead."
)


def tool_round(call_id, text=""):
    call = {"id": call_id, "type": "function", "function": {"name": "look", "arguments": "{}"}}
    return [
        {"role": "assistant", "content": text, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": "seen"},
    ]


def arguments(piece, **function):
    return {"tool_calls": [{"index": 0, "function": {"arguments": piece, **function}}]}


def test_a_call_shows_progress_with_few_events(endpoint, client):
    endpoint.play(stream(arguments("", name="look"), *[arguments("x" * 10)] * 2000))
    user = client()
    assert len(user.ask().calls[0].arguments) == 20_000
    sizes = [each.characters for each in user.events if isinstance(each, Drafting)]
    assert sizes == sorted(sizes) and sizes[0] == 0 and sizes[-1] > 19_000 and 50 < len(sizes) < 300


@pytest.mark.parametrize(
    ("api", "piece"),
    [
        ("chat", {"choices": [{"delta": arguments("{}}" * 99 + "{" * 100, name="look")}]}),
        ("chat", {"choices": [{"delta": arguments("{}", name="look")}]}),
        ("chat", {"choices": [{"delta": {"content": "again " * 99}}]}),
        ("chat", {"choices": [{"delta": {"reasoning": "again " * 99}}]}),
        ("responses", {"type": "response.function_call_arguments.delta", "delta": "x" * 500}),
    ],
)
def test_an_endless_reply_is_stopped_and_not_asked_for_again(endpoint, client, api, piece):
    endpoint.play(lambda _: Http(pieces=itertools.repeat(event(piece))))
    with pytest.raises(EndpointError, match="stopped at 1,000,000 characters"):
        client(api=api).ask()
    with pytest.raises(EndpointError, match="stopped at 64,000 characters"):
        client(api=api, max_tokens=4000).ask()
    assert len(endpoint.requests) == 2


@pytest.mark.parametrize("status", [200, 500])
def test_an_endless_line_is_stopped(endpoint, client, status):
    endpoint.play(Http(status, pieces=itertools.repeat(b"x" * 2**16)))
    with pytest.raises(EndpointError, match="stopped at 64 MB"):
        client().ask()


@pytest.mark.parametrize("size", [1, 2, 5, 100])
def test_calls_that_share_an_index_and_repeat_their_name_are_told_apart(endpoint, client, size):
    whole = [json.dumps({"cmd": cmd}) for cmd in ('echo "}" \\', "awk '{print}' {", '\\"}')]
    pieces = [text[at : at + size] for text in whole for at in range(0, len(text), size)]
    endpoint.play(stream(*(arguments(piece, name="look") for piece in pieces)))
    assert [call.arguments for call in client().ask().calls] == whole


def test_a_limit_by_the_minute_is_waited_out_visibly(endpoint, client, waits):
    endpoint.play(lambda _: "in" if sum(waits) >= 60 else Http(429, {"status": 429, "title": "Too Many"}))
    user = client()
    assert user.ask().content == "in" and sum(waits) < 75
    assert len(user.notices) == len(waits) == user.events.count(Waiting("Waiting to try again"))


@pytest.mark.parametrize("headers", [{}, {"Retry-After": "0.01"}, {"Retry-After": "50"}])
def test_a_limit_that_lasts_is_given_up_on(endpoint, client, waits, headers):
    endpoint.play(lambda _: Http(429, {}, headers))
    with pytest.raises(EndpointError, match="Gave up"):
        client().ask()
    assert 120 < sum(waits) < 180 and len(waits) < 20


def test_geminis_delay_is_read_from_the_body(endpoint, client, waits):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "31.5s"}]
    endpoint.play(Http(429, [{"error": {"code": 429, "message": "Over quota", "details": details}}]), "in")
    assert client().ask().content == "in" and waits == [31.5]


def test_a_degraded_model_gives_way_to_the_next_and_is_tried_again_after_the_last(endpoint, client):
    endpoint.pages["/v1/models"] = {"data": [{"id": name} for name in providers.NEMOTRON_IDS]}
    down = Http(400, {"status": 400, "detail": "Function id 'f': DEGRADED function cannot be invoked"})
    endpoint.play(down, "second", down, down, "first")
    user = client(model="nemotron")
    assert user.ask().content == "second" and user.notices == [f"Using {providers.NEMOTRON_IDS[1]}."]
    with pytest.raises(EndpointError, match=r"is down .* --model"):
        user.ask()
    user.ask()
    assert [providers.NEMOTRON_IDS.index(each["model"]) for each in endpoint.requests] == [0, 1, 1, 2, 0]


def gemini(request):
    if "chat_template_kwargs" in request:
        return Http(400, [{"error": {"message": 'Unknown name "chat_template_kwargs": Cannot find field.'}}])
    if "pro" in request["model"] and request.get("reasoning_effort") == "none":
        return Http(
            400, [{"error": {"message": "Budget 0 is invalid. This model only works in thinking mode."}}]
        )
    return "ok"


@pytest.mark.parametrize(("model", "effort", "notices"), [("flash", "none", 0), ("pro", None, 1)])
def test_thinking_off_becomes_an_effort_or_a_notice(endpoint, client, model, effort, notices):
    endpoint.play(gemini)
    user = client(model=model, thinking=False)
    assert [user.ask().content, user.ask().content] == ["ok", "ok"]
    assert endpoint.requests[-1].get("reasoning_effort") == effort
    assert ["--thinking" in notice for notice in user.notices] == [True] * notices


@pytest.mark.parametrize(
    ("delta", "notices"),
    [({"reasoning": "hm"}, 1), ({"content": "<think>hm</think>"}, 1), ({"content": "<think>\n</think>"}, 0)],
)
def test_a_switch_that_is_ignored_is_noticed_once(endpoint, client, delta, notices):
    endpoint.play(lambda _: stream(delta, {"content": "ok"}))
    user = client(thinking=False)
    user.ask(), user.ask()
    assert len(user.notices) == notices


def test_the_limit_goes_by_the_name_that_the_server_wants(endpoint, client):
    wanted = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
    endpoint.play(lambda request: refuse(wanted) if "max_tokens" in request else "ok")
    user = client(max_tokens=77)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: user.ask().content, range(4))) == {"ok"}
    assert endpoint.requests[-1]["max_completion_tokens"] == 77 and user.notices == []


def test_flags_and_profiles_carry_the_api_and_the_limit(endpoint, config):
    endpoint.play(lambda _: response(output_text("done")))
    profile = f'model = "m"\nbase_url = "{endpoint.url}"\napi = "responses"\nmax_tokens = 88\n'
    config.write_text(f"[profiles.own]\n{profile}")
    for options in (["--api", "responses", "--max-tokens", "77"], ["--profile", "own"]):
        assert bash_agent("-p", "hi", "--loop", "plain", *options).stdout == "done\n"
    assert [(each["max_output_tokens"], "max_tokens" in each) for each in endpoint.requests] == [
        (77, False),
        (88, False),
    ]


@pytest.mark.parametrize(
    ("name", "refusal"),
    [
        ("grammar", refuse("Unknown field: grammar")),
        ("tool_choice", refuse("Invalid tool_choice type: 'object'.")),
        ("tool_choice", refuse("No endpoints found that support the provided 'tool_choice' value.", 404)),
        ("seed", refuse("Unsupported parameter: seed")),
    ],
)
def test_a_field_of_one_request_is_left_out_if_refused(endpoint, client, name, refusal):
    endpoint.play(refusal, "ok")
    assert client().ask(tools=[TOOL], **{name: "value"}).content == "ok"
    assert [name in request for request in endpoint.requests] == [True, False]


def test_a_forced_call_is_put_in_the_terms_of_responses(endpoint, client):
    endpoint.play(response())
    client(api="responses").ask(tools=[TOOL], tool_choice={"type": "function", "function": {"name": "look"}})
    assert endpoint.requests[0]["tool_choice"] == {"type": "function", "name": "look"}


def test_a_server_that_asks_for_responses_gets_them_unless_the_user_chose(endpoint, client):
    endpoint.play(
        lambda request: response(output_text("ok")) if "input" in request else refuse(USE_RESPONSES)
    )
    user = client(thinking=False)
    assert [user.ask(tools=[TOOL]).content for _ in range(2)] == ["ok", "ok"]
    assert endpoint.paths == ["/v1/chat/completions", "/v1/responses", "/v1/responses"]
    assert endpoint.requests[-1]["reasoning"] == {"effort": "none"}
    assert endpoint.requests[0]["tools"][0]["function"] == TOOL
    assert endpoint.requests[1]["tools"][0]["parameters"] == SCHEMA
    with pytest.raises(EndpointError, match="Use --api responses"):
        client(api="chat").ask(tools=[TOOL])
    assert providers.provider_for("https://eu.api.openai.com/v1").api == "responses"


def test_phases_go_back_and_commentary_stays_out_of_the_answer(endpoint, chat):
    call = {
        "type": "function_call",
        "call_id": "c",
        "name": "exec_bash_command",
        "arguments": '{"cmd": "ls"}',
    }
    endpoint.play(
        response(output_text("I will look.", phase="commentary"), call),
        response(output_text("Adding up.", phase="commentary"), output_text("None.", phase="final_answer")),
        response(output_text("Bye.")),
    )
    conversation = chat(api="responses")
    assert conversation.turn("how many?").answer == "None." and "Adding up." in conversation.notices()
    conversation.turn("thanks")
    said = [item for item in endpoint.requests[-1]["input"] if item.get("role") == "assistant"]
    assert [(item["content"], item["phase"]) for item in said] == [
        ("I will look.", "commentary"),
        ("Adding up.", "commentary"),
        ("None.", "final_answer"),
    ]


def test_phases_stream_apart_and_never_bring_back_edited_text(endpoint, client):
    deltas = [{"type": "response.output_text.delta", "output_index": n, "delta": "ab"[n]} for n in (0, 1)]
    endpoint.play(response(output_text("secret", phase="final_answer"), before=deltas), response(), "ok")
    user = client(api="responses")
    echo = {"origin": user.endpoint.origin, **user.ask().echo}
    assert "".join(each.text for each in user.events if isinstance(each, Streamed)) == "a\n\nb"
    edited = {"role": "assistant", "content": "[redacted]", "echo": echo}
    user.ask("hi", edited, "more"), client().ask("hi", edited, "more")
    assert endpoint.requests[1]["input"][1]["phase"] == "final_answer"
    assert "secret" not in json.dumps(endpoint.requests[1:])


def mistral(request):
    """The rules of Mistral's request validator."""
    messages = request["messages"]
    if "stream_options" in request:
        detail = {
            "loc": ["body", "stream_options"],
            "msg": "Extra inputs are not permitted",
            "input": messages,
        }
        return Http(422, {"object": "error", "message": {"detail": [detail]}})
    for before, after in itertools.pairwise(message["role"] for message in messages):
        if (before, after) in [("tool", "user"), ("tool", "system"), ("assistant", "system")]:
            return refuse(f"Unexpected role '{after}' after role '{before}'")
    for message in messages:
        if message["content"] and message.get("tool_calls"):
            return refuse("Assistant message must have either content or tool_calls, but not both.")
        for each in [call["id"] for call in message.get("tool_calls", [])] + [message.get("tool_call_id")]:
            if each and not re.fullmatch("[a-zA-Z0-9]{9}", each):
                return refuse(f"Tool call id was {each} but must be a-z, A-Z, 0-9, with a length of 9.")
    return "ok"


def test_mistrals_rules_are_learnt_once_and_the_conversation_is_left_alone(endpoint, client):
    endpoint.play(mistral)
    history = [{"role": "user", "content": "the prompt is too long"}, *tool_round("call_1", "Looking.")]
    history += [{"role": "user", "content": "go on"}, *tool_round("abcDEF123")]
    history += [{"role": "system", "content": "Be brief."}]
    before, user = json.dumps(history), client()
    assert user.ask(*history).content == "ok"
    asked, sent = len(endpoint.requests), endpoint.requests[-1]["messages"]
    assert user.ask(*history, "more").content == "ok" and len(endpoint.requests) == asked + 1
    assert endpoint.requests[-1]["messages"][:-1] == sent and json.dumps(history) == before
    assert (
        sent[1]["tool_calls"][0]["id"] == sent[2]["tool_call_id"] and sent[6]["tool_call_id"] == "abcDEF123"
    )


def test_a_refusal_that_no_rewrite_cures_ends(endpoint, client):
    endpoint.play(lambda _: refuse("Unexpected role 'user' after role 'tool'"))
    with pytest.raises(EndpointError, match="rejected"):
        client().ask("hi", *tool_round("a"), "more")
    assert len(endpoint.requests) == 2


def test_reasoning_content_is_supplied_where_it_is_demanded(endpoint, client):
    endpoint.play(
        refuse("The `reasoning_content` in the thinking mode must be passed back to the API."), "ok"
    )
    client().ask("hi", *tool_round("a"))
    assert endpoint.requests[1]["messages"][1]["reasoning_content"] == ""


@pytest.mark.parametrize("streamed", [False, True])
def test_a_call_that_groq_could_not_read_is_asked_for_again(endpoint, chat, work, streamed):
    failure = refuse(
        "Failed to call a function.",
        type="invalid_request_error",
        code="tool_use_failed",
        failed_generation="echo the prompt is too long",
    )
    endpoint.play(Http(pieces=[event(failure.body)]) if streamed else failure, run("echo a >> log"), "done")
    assert chat().turn("hi").answer == "done" and (work / "log").read_text() == "a\n"


@pytest.mark.parametrize("raw", ["the region is closed", '{"error": {"message": "the region is closed"}}'])
def test_openrouters_cause_is_shown(endpoint, client, raw):
    endpoint.play(refuse("Provider returned error", code=400, metadata={"raw": raw}))
    with pytest.raises(EndpointError, match=r"Provider returned error: the region is closed\)"):
        client().ask()


@pytest.mark.parametrize(
    "message",
    [
        "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
        "Requested token count exceeds the model's maximum context length of 8192 tokens.",
    ],
)
def test_sglangs_overflow_tells_the_window_also_through_a_router(endpoint, client, message):
    body = {"object": "error", "message": message}
    for reply in (Http(400, body), refuse("Provider returned error", metadata={"raw": json.dumps(body)})):
        endpoint.play(reply)
        with pytest.raises(ContextOverflow) as overflow:
            client().ask()
        assert overflow.value.window == 8192


def test_images_and_later_system_messages_go_in_each_apis_form(endpoint, client):
    later = {"role": "system", "content": "Be brief."}
    endpoint.play("ok", response(output_text("ok")))
    client().ask(PICTURED, later), client(api="responses").ask(PICTURED, later)
    chat = [{"type": "text", "text": "what is it?"}, {"type": "image_url", "image_url": {"url": IMAGE}}]
    assert endpoint.requests[0]["messages"] == [{"role": "user", "content": chat}, later]
    parts = [
        {"type": "input_text", "text": "what is it?"},
        {"type": "input_image", "image_url": IMAGE, "detail": "auto"},
    ]
    assert endpoint.requests[1]["input"] == [{"role": "user", "content": parts}, later]


@pytest.mark.parametrize(
    "refusal",
    [
        refuse("image input is not supported - hint: you may need to provide the mmproj", 500),
        refuse("No endpoints found that support image input", 404),
        refuse("scripted is not a multimodal model"),
        refuse("messages[0].content must be a string"),
        Http(413, b"<html>Too large</html>"),
    ],
)
def test_refused_images_are_left_out_with_one_warning(endpoint, client, refusal):
    endpoint.play(lambda request: refusal if IMAGE in json.dumps(request) else say("ok"))
    user = client()
    assert [user.ask(PICTURED).content for _ in range(2)] == ["ok", "ok"] and len(endpoint.requests) == 3
    assert re.fullmatch(r"what is it\?\n\[An image .*\]", endpoint.requests[-1]["messages"][0]["content"])
    assert len(user.notices) == 1 and "refuses images" in user.notices[0]


def test_a_models_name_is_no_refusal_of_images(endpoint, client):
    endpoint.play(refuse("model 'llama-vision' not found", 404))
    with pytest.raises(EndpointError, match="was not found"):
        client(model="llama-vision").ask(PICTURED)
