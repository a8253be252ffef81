"""Reasoning: asking for it, reading it, and leaving it room. The replies are ours, in the vendors' shapes."""

import pytest
from support.endpoint import Http, event, output_text, refuse, response, run, say, stream
from support.program import bash_agent

from bash_agent.events import Streamed
from bash_agent.model import providers

pytestmark = pytest.mark.usefixtures("waits")

NVIDIA, OPENROUTER, ANTHROPIC = "integrate.api.nvidia.com", "openrouter.ai", "api.anthropic.com"
CUT = stream({"reasoning": "Let me think"}, finish="length", usage=(50, 1024))


def extras(request):
    usual = {"model", "stream", "stream_options", "messages", "input", "tools", "store", "include"}
    return {name: request[name] for name in request.keys() - usual - {"max_tokens", "prompt_cache_key"}}


@pytest.mark.parametrize(
    ("host", "options", "sent"),
    [
        (None, {}, {}),
        (None, {"effort": "low"}, {"reasoning_effort": "low"}),
        (None, {"effort": "low", "thinking": False}, {"chat_template_kwargs": {"enable_thinking": False}}),
        (OPENROUTER, {"thinking": True}, {"reasoning": {"enabled": True}}),
        (OPENROUTER, {"thinking": False}, {"reasoning": {"enabled": False}}),
        (OPENROUTER, {"effort": "max"}, {"reasoning": {"effort": "max"}}),
        ("api.deepseek.com", {"thinking": False}, {"thinking": {"type": "disabled"}}),
        ("api.deepseek.com", {"effort": "max"}, {"thinking": {"type": "enabled"}, "reasoning_effort": "max"}),
        (ANTHROPIC, {"effort": "high"}, {"thinking": {"type": "enabled", "budget_tokens": 16_000}}),
        (
            ANTHROPIC,
            {"effort": "max", "max_tokens": 4000},
            {"thinking": {"type": "enabled", "budget_tokens": 3000}},
        ),
        ("generativelanguage.googleapis.com", {"effort": "low"}, {"reasoning_effort": "low"}),
    ],
)
def test_each_server_gets_its_own_field(endpoint, client, vendor, host, options, sent):
    if host:
        vendor(host)
    endpoint.play("a")
    client(**options).ask()
    assert extras(endpoint.requests[0]) == sent


def test_a_list_of_parameters_gives_openrouter_away(endpoint, client):
    endpoint.pages["/v1/models"] = {"data": [{"id": "scripted", "supported_parameters": ["reasoning"]}]}
    endpoint.play("a")
    client(effort="low").ask()
    assert extras(endpoint.requests[0]) == {"reasoning": {"effort": "low"}}


def test_the_highest_effort_is_the_highest_that_the_server_takes(endpoint, client):
    allowed = {"low", "medium", "high"}
    endpoint.play(lambda it: "a" if it["reasoning_effort"] in allowed else refuse("invalid reasoning value"))
    user = client(effort="max")
    user.ask(), user.ask()
    assert [each["reasoning_effort"] for each in endpoint.requests] == ["max", "xhigh", "high", "high"]


def test_an_effort_that_cannot_be_set_is_told(endpoint, client):
    endpoint.play(refuse("Unknown parameter: reasoning_effort"), "a")
    user = client(effort="low")
    assert user.ask().content == "a" and "--effort does nothing" in user.notices[0]


def test_a_newer_claude_gets_adaptive_thinking(endpoint, client, vendor):
    vendor(ANTHROPIC)
    endpoint.play(refuse('"thinking.type.enabled" is not supported. Use "thinking.type.adaptive"'), "a")
    client(effort="low").ask()
    assert extras(endpoint.requests[1]) == {
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "low"},
    }


def test_openai_is_asked_for_a_summary_only_while_it_is_shown(endpoint, chat):
    unverified = refuse("Your organization must be verified to generate reasoning summaries")
    endpoint.play(*[response(output_text("a"))] * 2, unverified, response(output_text("b")))
    conversation = chat(api="responses", effort="high")
    conversation.turn("one")
    conversation.session.settings.show_reasoning = True
    conversation.turn("two")
    assert conversation.turn("three").answer == "b" and "no summary" in conversation.notices()
    plain, shown = {"effort": "high"}, {"effort": "high", "summary": "auto"}
    assert [each["reasoning"] for each in endpoint.requests] == [plain, shown, shown, plain]


@pytest.mark.parametrize(
    ("options", "kwargs"),
    [
        ({}, {}),
        ({"thinking": False}, {"enable_thinking": False}),
        ({"effort": "medium"}, {"enable_thinking": True, "medium_effort": True}),
    ],
)
def test_nemotron_is_told_to_keep_calls_out_of_its_reasoning(endpoint, chat, options, kwargs):
    endpoint.play("a")
    chat(model="nemotron", **options).turn("go")
    assert endpoint.requests[0]["chat_template_kwargs"] == {"force_nonempty_content": True, **kwargs}


@pytest.mark.parametrize(
    "best_first",
    [
        [
            *providers.NEMOTRON_IDS,
            "nvidia/nemotron-3-nano-30b-a3b",
            "nvidia/llama-3.3-nemotron-super-49b-v1.5",
        ],
        [
            "nvidia/NVIDIA-Nemotron-3-Super-120B-A12B-FP8",
            "nemotron-3-nano:30b",
            "nemotron-3-nano:4b",
            "nemotron-mini",
        ],
        ["nemotron-3-nano:latest", "nemotron-70b"],
    ],
)
def test_the_alias_takes_the_best_chat_model(endpoint, client, best_first):
    others = ["nemotron-3-embed", "nvidia/nemotron-3.5-content-safety", "llama-nemotron-rerank-1b", "qwen3"]
    served = [*others, *reversed(best_first)]
    assert providers.nemotron_candidates(served) == best_first
    endpoint.pages["/v1/models"] = {"data": [{"id": name} for name in served]}
    endpoint.play("a")
    client(model="nemotron").ask()
    assert endpoint.requests[0]["model"] == best_first[0]


def test_extra_body_is_merged_last(endpoint, config):
    config.write_text(
        f'[extra_body]\ntop_k = 5\n[profiles.p]\nmodel = "nemotron"\nbase_url = "{endpoint.url}"\n'
        "extra_body = { max_tokens = 7, chat_template_kwargs = { budget = 9 } }\n"
    )
    endpoint.play("a", "b")
    assert bash_agent("-p", "go").returncode == bash_agent("-p", "go", "--profile", "p").returncode == 0
    plain, profiled = endpoint.requests
    assert plain["top_k"] == 5 and "top_k" not in profiled and profiled["max_tokens"] == 7
    assert profiled["chat_template_kwargs"] == {"force_nonempty_content": True, "budget": 9}


@pytest.mark.parametrize(
    ("table", "told"),
    [("{ messages = [] }", "sets messages itself"), ("{ a = 2026-01-01 }", "no dates"), ("3", "extra_body")],
)
def test_a_wrong_extra_body_is_named(endpoint, config, table, told):
    config.write_text(f"extra_body = {table}\n")
    done = bash_agent("-p", "go")
    assert done.returncode == 2 and told in done.stderr and not endpoint.requests


def test_a_projects_dotenv_loosens_nothing(endpoint, work, config):
    config.write_text("max_cost = 1\n")
    lines = ['EXTRA_BODY={"a": 1}', "KEEP_JOBS=true", "MAX_COST=50", "MAX_OUTPUT=900000", "EFFORT=low"]
    (work / ".env").write_text("".join(f"BASH_AGENT_{line}\n" for line in lines))
    endpoint.play("a")
    done = bash_agent("-p", "go", "--model", "gpt-4o")
    assert all(line.partition("=")[0] in done.stderr for line in lines[:4])
    assert extras(endpoint.requests[0]) == {"reasoning_effort": "low"}


@pytest.mark.parametrize(
    "deltas",
    [
        [{"content": [{"type": "thinking", "thinking": [{"type": "text", "text": each}]}]} for each in "hm"],
        [{"reasoning_details": [{"type": "reasoning.text", "text": each}]} for each in "hm"],
        [{"reasoning_details": [{"type": "reasoning.summary", "summary": each}]} for each in "hm"],
        [
            {"reasoning": each, "reasoning_details": [{"type": "reasoning.text", "text": each}]}
            for each in "hm"
        ],
    ],
)
def test_reasoning_is_read_once_wherever_it_stands(endpoint, client, deltas):
    endpoint.play(stream(*deltas, {"content": [{"type": "text", "text": "4"}]}))
    user = client()
    draft = user.ask()
    assert (draft.reasoning, draft.content) == ("hm", "4")
    assert [each.text for each in user.events if isinstance(each, Streamed) and each.reasoning] == ["h", "m"]


def test_nvidia_gets_a_limit_that_fits_the_window(endpoint, client, vendor):
    vendor(NVIDIA)
    endpoint.play("a", "b", "c")
    client(model="nemotron").ask()
    client(context_window=16_000).ask("word " * 7000)
    client(model="nemotron", max_tokens=99).ask()
    usual, fitted, chosen = (each["max_tokens"] for each in endpoint.requests)
    assert (usual, chosen) == (32_000, 99) and 3000 < fitted < 6000


def test_the_limit_is_raised_after_each_cut_and_stays(endpoint, chat):
    endpoint.play(CUT, run("echo", finish="length"), run("echo 1"), "done")
    assert chat().turn("go").answer == "done"
    assert [each.get("max_tokens") for each in endpoint.requests] == [None, 32_000, 64_000, 64_000]


@pytest.mark.parametrize(("limit", "advice"), [(None, "lower --effort"), (64, "Raise --max-tokens")])
def test_cuts_without_end_get_the_right_advice(endpoint, chat, limit, advice):
    echoed = stream({"reasoning": "So"}, {"content": "So"}, finish="length")
    endpoint.play(CUT, CUT, echoed)
    error = chat(max_tokens=limit).turn("go").error
    assert advice in error and "--tool-calls" not in error
    assert not limit or {each["max_tokens"] for each in endpoint.requests} == {limit}


@pytest.mark.parametrize(
    ("refusal", "sent"),
    [
        (refuse("max_tokens: 32000 is too large, the valid range is [1, 8192]"), [32_000, 8192, 8192]),
        (
            refuse("Needs more credits, or fewer max_tokens. You can only afford 4,000", 402),
            [32_000, 4000, 4000],
        ),
        (refuse("max_tokens is too large"), [32_000, 8000, 8000]),
        (refuse("This model's maximum context length is 16384 tokens."), [32_000, None, 12_284]),
    ],
)
def test_a_limit_of_our_own_never_fails_a_request(endpoint, client, refusal, sent):
    endpoint.play(refusal, "a", "b")
    user = client(model="nemotron")
    assert (user.ask().content, user.ask().content) == ("a", "b")
    assert [each.get("max_tokens") for each in endpoint.requests] == sent


def reasoner(request):
    """Refuses a second step without the first one's reasoning, and answers from the result."""
    *_, reply, last = request["messages"]
    if last["role"] != "tool":
        return Http(
            pieces=[event({"choices": [{"delta": {"reasoning_content": "hm"}}]}), *run("rm x").pieces]
        )
    return say(last["content"]) if reply.get("reasoning_content") == "hm" else refuse("no")


def test_doctor_takes_two_steps_with_reasoning(endpoint, work):
    (work / "x").touch()
    endpoint.play(reasoner)
    done = bash_agent("doctor")
    assert done.returncode == 0 and (work / "x").exists()
    assert "answered from the command's result" in done.stdout and "2 characters" in done.stdout
    assert endpoint.requests[0]["chat_template_kwargs"] == {"enable_thinking": True}


def test_doctor_tells_of_a_second_step_that_fails(endpoint):
    endpoint.play(run("ls"), refuse("thought signature is missing"), run("ls"), "No idea.")
    refused, deaf = bash_agent("doctor"), bash_agent("doctor")
    assert refused.returncode == 1 and "FAIL  second step" in refused.stdout and "signature" in refused.stdout
    assert deaf.returncode == 0 and "warn  second step" in deaf.stdout
