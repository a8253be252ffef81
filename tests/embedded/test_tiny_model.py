"""The real model, over real HTTP."""

import json

import httpx
import openai
import pytest

from bash_agent.cancel import Cancel
from bash_agent.model.embedded.catalog import MODELS
from bash_agent.model.embedded.server import start

BASH_TOOL = {
    "type": "function",
    "function": {
        "name": "exec_bash_command",
        "description": "Run a bash command.",
        "parameters": {"type": "object", "properties": {"cmd": {"type": "string"}}, "required": ["cmd"]},
    },
}
SYSTEM = {"role": "system", "content": "You are a shell agent on Linux, bash 5.2, in /home/ana."}


@pytest.fixture(scope="module")
def server():
    # Module fixtures come before the scratch home, so this uses the real caches.
    server = start("local:tiny", context_window=2048, progress=lambda *_: None, cancel=Cancel())
    yield server
    server.close()


@pytest.fixture
def http(server):
    headers = {"Authorization": f"Bearer {server.api_key}"}
    with httpx.Client(base_url=server.base_url.removesuffix("/v1"), headers=headers, trust_env=False) as http:
        yield http


def reply(server, messages, **options):
    with (
        openai.OpenAI(base_url=server.base_url, api_key=server.api_key) as client,
        client.chat.completions.stream(
            model=server.model, messages=messages, **server.sampling, **options
        ) as stream,
    ):
        return stream.get_final_completion().choices[0].message


def exchange(request, cmd, result):
    function = {"name": "exec_bash_command", "arguments": json.dumps({"cmd": cmd})}
    return [
        SYSTEM,
        {"role": "user", "content": request},
        {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": "1", "content": json.dumps(result)},
    ]


def ran(stdout="", stderr="", exit_code=0):
    return {"stdout": stdout, "stderr": stderr, "exit_code": exit_code, "cwd": "/home/ana"}


def test_a_request_becomes_one_call_and_its_result_an_answer(server):
    messages = exchange("show me secret.txt", "cat secret.txt", ran("The otter is in the garage\n"))

    (call,) = reply(server, messages[:2], tools=[BASH_TOOL]).tool_calls
    assert call.function.name == "exec_bash_command"
    assert json.loads(call.function.arguments) == {"cmd": "cat secret.txt"}

    answer = reply(server, messages, tools=[BASH_TOOL])
    assert not answer.tool_calls
    assert "otter" in answer.content


def test_without_tools_the_reply_is_prose(server):
    answer = reply(server, [{"role": "user", "content": "What is the capital of France? One sentence."}])
    assert "Paris" in answer.content
    assert not answer.tool_calls


@pytest.mark.parametrize(
    ("result", "shown"),
    [
        (ran('a\tb\n"c", "d"\n'), 'Output:\na\tb\n"c", "d"'),
        (ran(), "It worked."),
        (ran(stderr="no such file\n", exit_code=2), "It failed: no such file"),
        (ran('"exit_code": 0', "broken", 1), "It failed: broken"),
        (ran(exit_code=1), "It failed: nothing found"),
        (ran("x" * 5000), f"Output:\n{'x' * 1500}\n(cut short)"),
        ({"error": "Declined."}, 'It failed: {"error": "Declined."}'),
        (42, "Output:\n42"),
    ],
    ids=range(8),
)
def test_results_reach_the_model_as_plain_text(http, result, shown):
    body = {"messages": exchange("go", "true", result), "tools": [BASH_TOOL]}
    prompt = http.post("/apply-template", json=body).json()["prompt"]
    assert prompt.split("<|im_start|>user\n")[-1].startswith(f"{shown}\n\nNow answer")


def test_the_worked_examples_take_nothing_from_the_reported_context(server, http):
    body = {"messages": [{"role": "user", "content": "hi"}], "tools": [BASH_TOOL]}
    prompt = http.post("/apply-template", json=body).json()["prompt"]
    examples = len(http.post("/tokenize", json={"content": prompt}).json()["tokens"])
    allocated = http.get("/props").json()["default_generation_settings"]["n_ctx"]
    assert 500 < examples <= MODELS["local:tiny"].template_tokens
    assert server.context_window == 2048 <= allocated - examples


def test_the_server_says_that_the_template_takes_tools(http):
    assert http.get("/props").json()["chat_template_caps"]["supports_tools"]


def test_the_label_warns_that_it_is_a_demo(server):
    assert server.label == "SmolLM2-360M (a demo that is often wrong)"


def test_it_listens_on_loopback_and_wants_its_key(server, http):
    assert server.base_url.startswith("http://127.0.0.1:")
    body = {"messages": [{"role": "user", "content": "hi"}]}
    assert (
        http.post("/v1/chat/completions", json=body, headers={"Authorization": "Bearer x"}).status_code == 401
    )
