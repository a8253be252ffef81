import itertools
import json
import random
from pathlib import Path

import pytest
from support.endpoint import Http, assert_every_call_has_one_result, run

from bash_agent.model.context import Context

OVERFLOWS = [
    (400, {"status": 400, "detail": "max_tokens must be at least 1, got -312"}),
    (400, {"object": "error", "message": "This model's maximum context length is 2048 tokens."}),
    (400, {"error": {"message": "Too long", "code": "context_length_exceeded"}}),
    (400, json.loads((Path(__file__).parent / "streams/context-overflow.json").read_text())),
    (400, {"error": "The number of tokens to keep is greater than the context length"}),
    (400, [{"error": {"message": "The input token count exceeds the maximum number of tokens allowed"}}]),
    (400, {"error": {"message": "the prompt is longer than the context length"}}),
    (500, {"error": {"message": "no user query found in messages"}}),
    (200, {"error": {"code": 400, "message": "This endpoint's maximum context length is 2048 tokens"}}),
]


@pytest.mark.parametrize(("status", "body"), OVERFLOWS)
def test_every_wording_of_too_long_shrinks_the_newest_output(endpoint, chat, status, body):
    endpoint.play(
        run("seq 9000"), lambda request: Http(status, body) if len(json.dumps(request)) > 5000 else "done"
    )
    assert chat().turn("the task").answer == "done"
    assert endpoint.requests[-1]["messages"][1]["content"] == "the task"
    assert endpoint.results()[0]["stdout"].endswith("9000\n") and endpoint.results()[0]["exit_code"] == 0


def test_a_result_of_nothing_but_open_brackets_is_cut_as_text():
    call = {"id": "1", "function": {"name": "other", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "go"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "[" * 1_000_000},
    ]
    context = Context()
    assert context.fit(messages, lambda _record, _words: "") and context.tokens(messages) < context.window


def test_an_overflow_that_no_cut_cures_is_reported_and_forgotten(endpoint, chat):
    endpoint.play(Http(*OVERFLOWS[2]), Http(*OVERFLOWS[2]), "fine")
    conversation = chat()
    assert "--context-window" in conversation.turn("hi").error
    assert conversation.turn("word " * 2000).answer == "fine"
    assert "cut" not in endpoint.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize("told", [True, False])
def test_a_long_task_in_a_4k_window(endpoint, chat, told):
    steps, accepted = itertools.count(1), []

    def reply(request):
        if len(json.dumps(request)) > 4096 * 3.5:
            return Http(*OVERFLOWS[2])
        if "tools" not in request:
            return "THE SUMMARY"
        accepted.append(request["messages"])
        return run(f"seq {step} {step + 300}") if (step := next(steps)) <= 60 else "done"

    endpoint.pages["/v1/models"] = {"data": [{"id": "scripted", "max_model_len": 4096 if told else None}]}
    endpoint.play(reply)
    assert chat(max_steps=99).turn("the original task").answer == "done"
    for messages in accepted:
        assert_every_call_has_one_result(messages)
        assert "the original task" in messages[1]["content"]
    assert "THE SUMMARY" in accepted[-1][1]["content"]
    grew_at_its_end = [after[: len(before)] == before for before, after in itertools.pairwise(accepted)]
    assert sum(grew_at_its_end) > len(accepted) / 2


def test_old_output_goes_before_any_turn_is_summarised(endpoint, chat):
    endpoint.play(*[run("seq 700")] * 4, "done")
    assert chat(context_window=4096).turn("task").answer == "done"
    outputs = [result["stdout"] for result in endpoint.results()]
    assert len(outputs) == 4 and "cut" in outputs[0] and "cut" not in outputs[-1]


def test_compact_on_demand_survives_a_resume(endpoint, chat):
    endpoint.play(run("echo detail"), "one", "THE SUMMARY", "two")
    first = chat()
    first.turn("first task")
    first.compact()
    first.close()
    chat(resume="last").turn("second task")
    sent = json.dumps(endpoint.requests[-1]["messages"])
    assert all(word in sent for word in ("THE SUMMARY", "first task", "second task")) and "detail" not in sent


def test_any_conversation_fits_and_keeps_its_shape():
    rng = random.Random(5)
    for _ in range(15):
        context, messages = Context(), []
        context.window = rng.choice([2048, 4096, 16_000])

        def text():
            return rng.choice("a你") * rng.choice([5, 300, 3000, 40_000])

        for turn in range(8):
            messages.append({"role": "user", "content": f"task-{turn} " + text()})
            for step in range(rng.randrange(1, 6)):
                context.fit(messages, lambda story, _words: rng.choice(["", "summary", story]))
                view = context.view(messages)
                assert context.tokens(messages) <= context.window
                assert view[0]["role"] == "user" and f"task-{turn}" in json.dumps(view)
                assert_every_call_has_one_result(view)
                ids = [f"{turn}.{step}.{n}" for n in range(rng.randint(1, 3))]
                calls = [{"id": each, "function": {"arguments": text()[:5000]}} for each in ids]
                messages.append({"role": "assistant", "content": "", "tool_calls": calls})
                messages += [
                    {"role": "tool", "tool_call_id": i, "content": json.dumps({"stdout": text()})}
                    for i in ids
                ]
            messages.append({"role": "assistant", "content": text()})
