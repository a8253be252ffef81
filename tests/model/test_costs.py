"""Caching, prices and --max-cost."""

import json

import pytest
from support.endpoint import Http, event, output_text, refuse, response, run, say
from support.program import bash_agent, json_lines

from bash_agent.model.draft import Billed
from bash_agent.model.known_models import look_up

pytestmark = pytest.mark.usefixtures("plain_loop")

CLAUDE = "anthropic/claude-sonnet-4.5"
COUNTS = {"prompt_tokens": 1000, "completion_tokens": 100}


def marks(request):
    return [at for at, each in enumerate(request["messages"]) if "cache_control" in json.dumps(each)]


def unmarked(request):
    return [
        each | {"content": each["content"][0]["text"]} if isinstance(each["content"], list) else each
        for each in request["messages"]
    ]


def test_each_request_to_claude_starts_with_what_the_last_one_cached(endpoint, chat):
    endpoint.play(run("echo 1"), run("echo 2", "echo 3"), "done")
    chat(model=CLAUDE).turn("go")
    assert [marks(each) for each in endpoint.requests] == [[0, 1], [0, 1, 3], [0, 3, 6]]
    first, second, third = map(unmarked, endpoint.requests)
    assert second[:2] == first and third[:4] == second


def test_other_models_get_no_marks_and_a_refusal_ends_them(endpoint, chat):
    endpoint.play("a", refuse("Extra inputs are not permitted: cache_control"), run("echo"), "b")
    chat().turn("go")
    (claude := chat(model=CLAUDE)).turn("go")
    assert [marks(each) for each in endpoint.requests] == [[], [0, 1], [], []]
    assert claude.notices().count("refuses cache_control") == 1


def test_an_endpoint_that_never_caches_is_told_of_once(endpoint, chat, vendor):
    vendor("api.anthropic.com")
    endpoint.play(run("echo"), "a", "b")
    conversation = chat(model="claude-sonnet-4-5")
    conversation.turn("one"), conversation.turn("two")
    assert conversation.notices().count("never caches") == 1 and not any(map(marks, endpoint.requests))


def test_openai_gets_one_cache_key_for_a_conversation(endpoint, chat, vendor):
    vendor("api.openai.com")
    endpoint.play(lambda _: response(output_text("a")))
    conversation = chat()
    conversation.turn("one"), conversation.turn("two"), chat().turn("other")
    first, second, other = (each["prompt_cache_key"] for each in endpoint.requests)
    assert first == second != other


@pytest.mark.parametrize(
    ("model", "usage", "cached", "cost"),
    [
        ("scripted", {}, 0, None),
        ("scripted", {"cost": 0.25, "prompt_tokens_details": {"cached_tokens": 800}}, 800, 0.25),
        (
            "scripted",
            {"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 1}},
            0,
            1.01,
        ),
        ("scripted", {"cost_in_usd_ticks": 5 * 10**9, "prompt_cache_hit_tokens": 64}, 64, 0.5),
        ("scripted", {"cost": "free", "prompt_tokens_details": None}, 0, None),
        ("gpt-4o", {"cost": 0}, 0, 0),
        # By the million: $2.50 in, $1.25 from the cache, and $10 out.
        ("gpt-4o", {"prompt_tokens_details": {"cached_tokens": 800}}, 800, 0.0025),
        ("gpt-4o", {"total_tokens": 2000}, 0, 0.0125),
        ("deepseek-r1:8b", {}, 0, None),
    ],
)
def test_the_servers_figure_comes_before_the_list_price(endpoint, client, model, usage, cached, cost):
    endpoint.play(say("a", usage=COUNTS | usage))
    counted = client(model=model).ask().usage
    assert (counted.cached_tokens, counted.cost) == (cached, pytest.approx(cost))


def test_groq_counts_in_a_field_of_its_own(endpoint, client):
    last = {"choices": [{"delta": {"content": "a"}, "finish_reason": "stop"}], "x_groq": {"usage": COUNTS}}
    endpoint.play(Http(pieces=[event(last)]))
    assert client().ask().usage.total_tokens == 1100


def test_a_price_in_the_model_list_is_used(endpoint, client):
    endpoint.pages["/v1/models"] = {
        "data": [{"id": "scripted", "pricing": {"prompt": "0.001", "completion": "0.01"}}]
    }
    endpoint.play(say("a", usage=COUNTS))
    assert client().ask().usage.cost == pytest.approx(2)


@pytest.mark.parametrize(
    ("model", "url", "window", "is_priced"),
    [
        ("gpt-5", "https://api.openai.com/v1", 400_000, True),
        ("gpt-4", "https://gateway.invalid/v1", 8192, True),
        ("gemini-2.5-pro", "https://generativelanguage.googleapis.com/v1beta/openai", 1_048_576, True),
        ("openai/gpt-oss-120b", "https://api.groq.com/openai/v1", 131_072, True),
        ("nvidia/nemotron-3-ultra-550b-a55b", "https://integrate.api.nvidia.com/v1", 1_000_000, False),
        ("mistral-large", "http://localhost:8000/v1", None, False),
    ],
)
def test_what_is_known_of_a_model(model, url, window, is_priced):
    known = look_up(model, url)
    assert (known.window, bool(known.price and known.price(Billed(10, 10)))) == (window, is_priced)


def test_a_server_that_runs_the_model_itself_is_believed_over_the_tables(endpoint, client):
    endpoint.pages["/v1/models"] = {"data": [{"id": "gpt-4o", "max_model_len": 9000}]}
    endpoint.play(say("a", usage=COUNTS))
    user = client(model="gpt-4o")
    assert user.ask().usage.cost is None and user.endpoint.window == 9000


@pytest.mark.parametrize("loop", ["agent", "graph", "plain"])
def test_max_cost_ends_the_turn(endpoint, loop):
    endpoint.play(lambda _: run("echo", usage=COUNTS | {"cost": 0.4, "cached_tokens": 500}))
    done = bash_agent(
        "-p", "go", "--json", "--model", CLAUDE, "--approve", "all", "--max-cost", 1, "--loop", loop
    )
    *_, error, end = json_lines(done.stdout)
    assert done.returncode == 4 and len(endpoint.requests) == 3 and "$1.20" in error["message"]
    assert (end["usage"]["cost"], end["usage"]["cached_tokens"]) == (1.2, 1500)


def test_max_cost_holds_for_each_turn_and_for_replies_without_counts(endpoint, chat):
    endpoint.play(lambda _: run("echo"))
    conversation = chat(model="gpt-4o", max_cost=0.004)
    first, second = conversation.turn("one"), conversation.turn("two")
    assert first.exit_code == second.exit_code == 4 and 1 < second.steps <= first.steps < 6


def test_max_cost_is_refused_without_a_price(endpoint):
    done = bash_agent("-p", "go", "--max-cost", "1")
    assert done.returncode == 2 and "price of scripted is not known" in done.stderr and not endpoint.requests


def test_the_status_line_and_usage_show_cost_and_cached_share(endpoint, terminal):
    endpoint.play(say("One.", usage=COUNTS | {"cost": 0.25, "cached_tokens": 900}), say("Two.", usage=COUNTS))
    user = terminal().ask("go").shows("| $0.25 | 90% cached")
    user.ask("more").shows("Two.").ask("/usage").shows("$0.25, and 1 call of unknown price")
    assert "900 tokens, 45% of those in" in user.text
